"""Feeds the spans of OpenTelemetry's SDK into hrrstream, under any collector.

Rows are those of the `otel` source, and a span is recorded once if both are on. Its parent is known
if that is open in this process, or among the last 10,000 to end; a root's is the enclosing
`hs.span`. The attributes `category`, `track` and `parent` get the prefix `otel.`. `update_name`
gives the field `renamed`, and a span that is dropped without `end` gives `abandoned`.

To put an event of your own under OpenTelemetry's current span, pass `parent=processor.current()`.
"""

# The SDK comes first: its import starts the `otel` source, which must not be half-way loaded then.
import opentelemetry.sdk.trace  # noqa: F401

from hrrstream.injected._otel import TraceProcessor

__all__ = ["TraceProcessor"]
