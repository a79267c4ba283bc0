"""The `python` source."""

from hrrstream.sources._routes import IN_PYTHON, PYTHON_NOT_REACHED
from hrrstream.sources._source import Option, Source

PYTHON = Source(
    name="python",
    records="calls of your own Python functions",
    manual="sources.md#python",
    categories=("python",),
    why_silent=f"no Python function matched --include and --exclude, or {PYTHON_NOT_REACHED}",
    options=(
        Option(
            name="include",
            metavar="MODULES",
            help="modules whose calls `--trace python` records",
            variable="HRRSTREAM_PYTHON_INCLUDE",
        ),
        Option(
            name="exclude",
            metavar="MODULES",
            help="modules that `--trace python` leaves out",
            variable="HRRSTREAM_PYTHON_EXCLUDE",
        ),
    ),
    routes=(IN_PYTHON,),
)
