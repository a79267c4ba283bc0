"""The `crash` source."""

from hrrstream.model import _categories
from hrrstream.sources._routes import IN_PYTHON
from hrrstream.sources._source import Source

CRASH = Source(
    name="crash",
    records="the exception that ends a Python process or thread",
    manual="sources.md#crash",
    categories=(_categories.CRASH,),
    why_silent=None,
    default=True,
    routes=(IN_PYTHON,),
)
