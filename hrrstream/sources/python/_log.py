"""The `log` source."""

from hrrstream.sources._routes import IN_PYTHON, PYTHON_NOT_REACHED
from hrrstream.sources._source import Source

LOG = Source(
    name="log",
    records="records of Python's logging",
    manual="sources.md#log",
    categories=("log",),
    why_silent=f"no logging record passed its logger's level, or {PYTHON_NOT_REACHED}",
    routes=(IN_PYTHON,),
)
