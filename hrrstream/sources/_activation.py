"""Switches sources on: in a command, through its environment, or in the collector's own process."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence

from hrrstream import _producer, injected
from hrrstream.sources._catalog import OPTIONS
from hrrstream.sources._routes import (
    IN_PYTHON,
    PACKAGE,
    ExclusiveVariable,
    Route,
    UnsafeRouteError,
    VariableTakenError,
)
from hrrstream.sources._source import Source

OptionValues = Mapping[str, Sequence[str]]
"""The values that the user gave, by the name of their `Option`."""
_Warn = Callable[[str], object]

_set_in_this_process: dict[str, str] = {}
"""The variables that `start_here` added to os.environ, each with the name of its source."""


def environment(
    sources: Iterable[Source],
    options: OptionValues,
    base: Mapping[str, str],
    warn: _Warn,
    if_used: Sequence[Source] = (),
) -> dict[str, str]:
    """The variables to add to `base` so that a command and its children use `sources`.

    Those in `if_used` give way to another tool without a warning, as the job may not use them.
    """
    added = _variables(_routes(sources), base, warn, if_used)
    given = (x for x in OPTIONS if options.get(x.name))
    return added | {x.variable: ",".join(options[x.name]) for x in given if x.variable}


def start_here(
    sources: Sequence[Source], options: OptionValues, warn: _Warn, if_used: Sequence[Source]
) -> None:
    """Starts those of `sources` that can reach this process, which is connected already.

    NVTX looks for a tool at a library's first call, so earlier users of it stay untraced.
    """
    injected.start(
        {
            source.name: {x.name: options[x.name] for x in source.options if options.get(x.name)}
            for source in sources
            if IN_PYTHON in source.routes
        }
    )
    # A native source reads its options from the environment.
    for source in sources:
        for option in () if IN_PYTHON in source.routes else source.options:
            if option.variable and (values := options.get(option.name)):
                _set_here(option.variable, ",".join(values), source.name)
    for route, name in _routes(sources).items():
        if isinstance(route, ExclusiveVariable):
            _take_route_here(route, name, warn, if_used)


def wake_here(sources: Iterable[Source]) -> None:
    """Makes the native sources in this process check now what their collectors ask for."""
    for route in _routes(sources):
        if isinstance(route, ExclusiveVariable) and route.is_in(os.environ.get(route.variable, "")):
            _start_late(route)


def finish_here(sources: Iterable[Source]) -> None:
    """Has `sources` end the spans that they keep open, before their collector disconnects."""
    injected.finish(source.name for source in sources)


def stop_here() -> None:
    """Undoes `start_here` for the sources that no connected collector asks for any more."""
    injected.stop_unrequested()
    for variable, name in _set_in_this_process.copy().items():
        if not _producer._source_enabled(name):
            _set_in_this_process.pop(variable, None)
            os.environ.pop(variable, None)


def _set_here(variable: str, value: str, source: str) -> None:
    if variable not in os.environ:
        _set_in_this_process[variable] = source
    os.environ[variable] = value


def _take_route_here(
    route: ExclusiveVariable, name: str, warn: _Warn, if_used: Sequence[Source]
) -> None:
    if added := _variables({route: name}, os.environ, warn, if_used):
        _set_here(route.variable, added[route.variable], name)
        _start_late(route)


def _start_late(route: ExclusiveVariable) -> None:
    if route.late_start:
        import ctypes

        ctypes.CDLL(str(route.path))[route.late_start]()


def _routes(sources: Iterable[Source]) -> dict[Route, str]:
    """Each route once, with the name of the first source that takes it."""
    routes: dict[Route, str] = {}
    for source in sources:
        for route in source.routes:
            routes.setdefault(route, source.name)
    return routes


def _variables(
    routes: Mapping[Route, str], base: Mapping[str, str], warn: _Warn, if_used: Sequence[Source]
) -> dict[str, str]:
    added: dict[str, str] = {}
    link_error = None
    for route, name in routes.items():
        present = added.get(route.variable, base.get(route.variable, ""))
        try:
            added[route.variable] = route.value(present)
        except VariableTakenError as error:
            if all(source.name != name for source in if_used):
                warn(f"{name} is not traced: {error}. Unset it first")
        except UnsafeRouteError as error:
            warn(f"{name} is not traced: {error}")
        except OSError as error:
            link_error = error
    if link_error:
        warn(
            f"some sources are off: the path {PACKAGE} has a space or a colon, and no link to it "
            f"could be made ({link_error}). Set TMPDIR to a plain, writable directory"
        )
    return added
