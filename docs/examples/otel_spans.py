"""Records spans that are written with OpenTelemetry.

hrrstream capture -o run -- python otel_spans.py
hrrstream summary run --category otel
"""

from opentelemetry.sdk.trace import TracerProvider

from hrrstream.integrations.opentelemetry import TraceProcessor

provider = TracerProvider()
provider.add_span_processor(TraceProcessor())
tracer = provider.get_tracer("shop")

with tracer.start_as_current_span("checkout"):
    for item in ("tea", "milk"):
        with tracer.start_as_current_span("price", attributes={"item": item}):
            pass
