"""From the text of `--sink`, or the objects given to a collector, to named sinks."""

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from hrrstream.model._errors import Error, UsageError
from hrrstream.model._sink import is_sink

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints


class _BuiltIn(NamedTuple):
    class_name: str
    """The class is in `sinks/_<name>.py`, which is imported only when the sink is asked for."""
    writes_files: bool = False
    address: str | None = None
    """How help writes the sink's address, if it takes one. The class is given the whole text."""


_BUILT_IN = {
    "archive": _BuiltIn("ArchiveSink", writes_files=True),
    "arrow": _BuiltIn("ArrowSink", writes_files=True),
    "jsonl": _BuiltIn("JsonlSink", writes_files=True),
    "nats": _BuiltIn("NatsSink", address="nats://HOST:PORT/RUN"),
    "prometheus": _BuiltIn("PrometheusSink", address="prometheus://HOST:PORT"),
    "otlp": _BuiltIn("OtlpSink", address="otlp://HOST:PORT"),
}


def built_in_sinks(*, files_only: bool = False) -> list[str]:
    """Each as a user writes it. The default is first."""
    return [x.address or name for name, x in _BUILT_IN.items() if x.writes_files or not files_only]


def sink_choices(*, files_only: bool = False, mark_default: bool = True) -> str:
    """The built-in sinks for `--help`, as in "archive (the default), arrow or jsonl"."""
    default, *others, last = built_in_sinks(files_only=files_only)
    first = f"{default} (the default)" if mark_default else default
    return f"{', '.join([first, *others])} or {last}"


def build_sinks(sinks: Iterable[Any]) -> dict[str, Any]:
    """Sinks by name, from specs such as `arrow` and from objects."""
    named: dict[str, Any] = {}
    seen: list[Any] = []
    for given in [sinks] if isinstance(sinks, str) or hasattr(sinks, "write") else sinks:
        if any(given is other or (isinstance(given, str) and given == other) for other in seen):
            continue
        seen.append(given)
        sink = make_sink(given) if isinstance(given, str) else given
        if isinstance(sink, type):
            raise UsageError(f"the sink {sink.__name__} is a class; pass {sink.__name__}()")
        if not is_sink(sink):
            raise UsageError(f"{sink!r} is not a sink: it needs write(batch) and close()")
        # Only an address's scheme goes into the name, since the rest may hold a password.
        stem = given.partition(":")[0] if isinstance(given, str) else type(sink).__name__
        if isinstance(own_name := getattr(sink, "name", None), str):
            stem = own_name
        name, number = stem, 1
        while name in named:
            name = f"{stem}-{(number := number + 1)}"
        named[name] = sink
    return named


def make_sink(spec: str) -> Any:
    """The sink called `NAME`, or the one for `NAME:ANYTHING`, which is given the whole text."""
    name, colon, _ = spec.partition(":")
    if (stem := name.partition("?")[0]) in _BUILT_IN:
        name, colon = stem, spec[len(stem) :]  # Options may follow a name that has no address.
    if built_in := _BUILT_IN.get(name):
        if colon and not built_in.address:
            raise UsageError(f"the sink {name} takes no argument; choose its directory with -o")
        factory = getattr(importlib.import_module(f"hrrstream.sinks._{name}"), built_in.class_name)
        return factory(spec) if built_in.address else factory()
    installed = _entry_points()
    if name not in installed.names:
        # Only the name is repeated: the rest of an address can hold a password.
        choices = ", ".join([*built_in_sinks(), *sorted(installed.names)])
        hint = "repeat --sink for several, and " * ("," in name)
        raise UsageError(f"there is no sink {name!r}; {hint}choose from {choices}")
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
    if not is_sink(sink):
        raise Error(f"the sink {name} ({installed[name].value}) lacks write(batch) or close()")
    return sink


def _entry_points() -> "EntryPoints":
    from importlib.metadata import entry_points  # It is slow to import, and seldom needed.

    return entry_points(group="hrrstream.sinks")
