"""The `torch` source."""

from importlib.util import find_spec

from hrrstream.injected._oldest_versions import why_too_old
from hrrstream.sources._routes import IN_PYTHON, PYTHON_NOT_REACHED
from hrrstream.sources._source import Source, UnavailableError


def _find_torch() -> None:
    if find_spec("torch") is None:
        raise UnavailableError(
            "PyTorch is not installed in this Python; `pip install torch` adds it"
        )
    from importlib import metadata  # It is slow to load, and few commands get here.

    found = next(iter(metadata.distributions(name="torch")), None)
    if found and (reason := why_too_old("torch", found.version)):
        raise UnavailableError(reason)


TORCH = Source(
    name="torch",
    records="PyTorch ranges, optimizer steps, DataLoader waits and collectives",
    manual="sources.md#torch",
    categories=("torch",),
    why_silent="the program used no record_function, optimizer, DataLoader or collective of "
    f"PyTorch, or {PYTHON_NOT_REACHED}",
    auto=True,
    routes=(IN_PYTHON,),
    probe=_find_torch,
)
