"""The `otel` source."""

from hrrstream.sources._routes import IN_PYTHON, PYTHON_NOT_REACHED
from hrrstream.sources._source import Source

OTEL = Source(
    name="otel",
    records="the spans of a program's OpenTelemetry SDK",
    manual="sources.md#otel",
    categories=("otel", "otel.event"),
    why_silent=f"OpenTelemetry's Python SDK recorded no span, or {PYTHON_NOT_REACHED}",
    auto=True,
    routes=(IN_PYTHON,),
)
