"""How the OTLP sink turns rows into OpenTelemetry's spans, and sends them.

A process is a resource with `host.name`, `process.pid`, `hrrstream.rank` and `hrrstream.job`. Its
`service.name` is its script, unless OTEL_SERVICE_NAME or OTEL_RESOURCE_ATTRIBUTES say otherwise. A
span's attributes are its fields, `hrrstream.category`, `hrrstream.track`, `hrrstream.external`,
`thread.id` and `thread.name`. A span that never ended lasts until its process's end, has
`hrrstream.unended`, and is an error if the process failed.

An external id of 32 hex digits is the trace id, and any other is hashed. An `hs.span` joins the
trace of an OpenTelemetry span around it only if it names that as its parent. A span whose parent
has not come within 2 s is taken for a root. So a token that goes to another collector's process
keeps its trace only if it is a root's, or has an external id. A replay has no such limit.
"""
