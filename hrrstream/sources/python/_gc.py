"""The `gc` source."""

from hrrstream.sources._routes import IN_PYTHON, PYTHON_NOT_REACHED
from hrrstream.sources._source import Source

GC = Source(
    name="gc",
    records="Python's garbage collection pauses",
    manual="sources.md#gc",
    categories=("gc",),
    why_silent=f"no garbage collection ran in Python, or {PYTHON_NOT_REACHED}",
    default=True,
    routes=(IN_PYTHON,),
)
