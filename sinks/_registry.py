"""From the text of `--sink` to a sink."""

import importlib
from typing import TYPE_CHECKING, Any

from hrrstream.model._errors import Error, UsageError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

_BUILT_IN = {"archive": "ArchiveSink", "arrow": "ArrowSink", "jsonl": "JsonlSink"}


def make_sink(spec: str) -> Any:
    """The sink called `NAME`, or the one for `NAME:ANYTHING`, which is given the whole text."""
    name, colon, _ = spec.partition(":")
    if name in _BUILT_IN:
        if colon:
            raise UsageError(f"the sink {name} takes no argument; choose its directory with -o")
        return getattr(importlib.import_module(f"hrrstream.sinks._{name}"), _BUILT_IN[name])()
    if name == "nats":
        return importlib.import_module("hrrstream.sinks._nats").NatsSink(spec)
    installed = _entry_points()
    if name not in installed.names:
        # Only the name is repeated: the rest of an address can hold a password.
        choices = ", ".join([*_BUILT_IN, "nats://HOST:PORT/RUN", *sorted(installed.names)])
        raise UsageError(f"there is no sink {name!r}; choose from {choices}")
    try:
        factory = installed[name].load()
        sink = factory(spec) if colon else factory()
    except Error:
        raise
    except Exception as error:
        raise Error(
            f"the sink {name} ({installed[name].value}) could not be made: "
            f"{type(error).__name__}: {error}"
        ) from error
    if not all(callable(getattr(sink, method, None)) for method in ("write", "close")):
        raise Error(f"the sink {name} ({installed[name].value}) lacks write(batch) or close()")
    return sink


def _entry_points() -> "EntryPoints":
    from importlib.metadata import entry_points  # Slow to import, and built-in sinks do without.

    return entry_points(group="hrrstream.sinks")
