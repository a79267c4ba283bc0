"""Finds the processes whose events are missed because a source, or the collector, is out of reach.

Such a process cannot say so itself, so it is judged from outside. Its user, environment and
options show whether anything is in the way. Its mapped files show whether that matters: a shell
with a cleared environment loses nothing.
"""

import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hrrstream import injected
from hrrstream.collector.processes._monitor import WatchedProcess
from hrrstream.model._roles import title
from hrrstream.model._structs import Process
from hrrstream.model._text import listed
from hrrstream.sources._catalog import SOURCES
from hrrstream.sources._routes import IN_PYTHON, ExclusiveVariable, ListVariable, Route
from hrrstream.sources._source import Source
from hrrstream.system import _image, _procfs

_OWN_EVENTS = "its own events"
# What is mapped once a Python has imported a package that a source waits for.
_LIBRARY_OF_PACKAGE = {"torch": "/libtorch"}
# torch.compile gives these a PYTHONPATH of their own. They load PyTorch, but run no model.
_COMPILE_WORKER = "torch/_inductor/compile_worker"
_REASONS_KEPT, _NAMED_AT_MOST = 20, 3


class Miss(NamedTuple):
    what: tuple[str, ...]
    reason: str

    def __str__(self) -> str:
        return f"{', '.join(self.what)}: {self.reason}"


class SuspectedMiss(NamedTuple):
    miss: Miss
    image: _image.Image
    ts: int
    """A ring that is opened after this refutes it: the program had yet to import hrrstream."""
    unconnected: list[str] | None
    """Its command, if it had no way to the collector. A ring of the same command refutes that too,
    since the program may have called `hs.connect` and closed the connection."""


class Reach:
    def __init__(
        self, buffers: Path, asked_for: Iterable[Source], if_used: Iterable[Source] = ()
    ) -> None:
        self._buffers = str(buffers)
        self._directory_name = buffers.name
        names = dict.fromkeys(name for x in asked_for for name in (x.name, *x.implies))
        self._if_used = [source.name for source in if_used if source.name not in names]
        self._routes = [
            (name, route) for name in (*names, *self._if_used) for route in SOURCES[name].routes
        ]
        self.attached_pid: int | None = None
        """A process that was running before, and so was never given the environment."""
        self._cleared: dict[int, _image.Image] = {}
        self._suspected: dict[int, SuspectedMiss] = {}
        self._named: dict[Miss, list[str]] = {}
        self._counts: dict[Miss, int] = {}
        self.processes = 0
        """How many processes had events that were missed."""

    def look(self, watched: WatchedProcess, *, is_new: bool = False) -> SuspectedMiss | None:
        """Why a process now seems to miss events, if it does. Call `forget` once it has ended."""
        pid, ts, image = watched.pid, time.time_ns(), _image.image(watched.pid)
        before = self._suspected.get(pid)
        if not image or image == self._cleared.get(pid):
            return before
        if pid in (os.getpid(), self.attached_pid):
            return None
        # A fork inherits its parent's connection and sources, and a new one may be about to exec.
        if image.is_fork and (is_new or watched.parent_pid not in self._suspected):
            return before
        obstacles = self._obstacles(pid)
        if not obstacles:
            self._cleared[pid] = image
            return before
        mapped = _image.mapped_files(pid)
        if not mapped or _image.image(pid) != image:  # It ended, or ran exec, while we looked.
            return before
        if None in obstacles and self._directory_name in mapped:
            # It has the buffers mapped, so it connected some other way, or its process title has
            # overwritten its environment.
            self._cleared[pid], obstacles = image, {}
        if miss := self._miss(pid, obstacles, mapped):
            unconnected = _procfs.command(pid) if None in obstacles else None
            self._suspected[pid] = SuspectedMiss(miss, image, ts, unconnected)
        elif before and before.image == image:
            del self._suspected[pid]
        return self._suspected.get(pid)

    def forget(self, watched: WatchedProcess) -> None:
        self._cleared.pop(watched.pid, None)
        self._suspected.pop(watched.pid, None)

    def _obstacles(self, pid: int) -> dict[Route | None, str]:
        """Why each route is closed. None stands for the way to the collector, which all need."""
        user = _image.user(pid)
        if user is not None and user != os.geteuid():
            return {None: f"it runs as another user (uid {user}); run hrrstream as that user"}
        environ = _image.environ(pid)
        if environ is None:
            return {}
        if self._buffers not in environ.get("HRRSTREAM_BUFFERS", "").split(":"):
            return {None: "its environment was cleared, or lacks HRRSTREAM_BUFFERS; pass it on"}
        reasons = {route: _why_closed(route, pid, environ) for _, route in self._routes}
        return {route: reason for route, reason in reasons.items() if reason}

    def _miss(self, pid: int, obstacles: dict[Route | None, str], mapped: str) -> Miss | None:
        missed = {_OWN_EVENTS: obstacles[None]} if None in obstacles and _emits(mapped) else {}
        for name, route in self._routes:
            reason = obstacles.get(None) or obstacles.get(route)
            if reason and name in self._if_used:
                reason = _if_in_use(name, route, reason, pid, mapped)
            if reason and _applies(name, route, mapped):
                loaded = "/hrrstream/_producer." if route == IN_PYTHON else route.path.name
                if None in obstacles or loaded not in mapped:
                    missed[name] = reason
        return Miss(tuple(missed), "; ".join(dict.fromkeys(missed.values()))) if missed else None

    def told(self, source: str, reason: str) -> Miss | None:
        """What a process says that it misses, if that was asked for.

        It names a source, or the variable of a route for all the sources that take it.
        """
        names = [
            name
            for name, route in self._routes
            if source == name or (source == route.variable and name not in self._if_used)
        ]
        return Miss(tuple(dict.fromkeys(names)), reason) if names else None

    def count(self, process: Process, misses: Iterable[Miss]) -> None:
        self.processes += 1
        for miss in misses:
            if miss not in self._counts and len(self._counts) >= _REASONS_KEPT:
                miss = Miss(("sources",), "further reasons, which their `process` spans give")
            self._counts[miss] = self._counts.get(miss, 0) + 1
            if len(named := self._named.setdefault(miss, [])) < _NAMED_AT_MOST:
                named.append(_name(process))

    def was_missed(self, source: str) -> bool:
        return any(source in miss.what for miss in self._counts)

    def warnings(self) -> Iterator[str]:
        for miss, count in self._counts.items():
            who = listed(self._named[miss], _NAMED_AT_MOST, count)
            yield f"not traced in {who}: {miss}"


def _name(process: Process) -> str:
    words = " ".join(os.path.basename(word) or word for word in process.command[:4])
    rank = f", {who}" if (who := title(process)) else ""
    return f"pid {process.pid} ({' '.join(words.split())[:60] or 'unknown'}{rank})"


def _emits(mapped: str) -> bool:
    return "/libhrrstream.so" in mapped


def _applies(source: str, route: Route, mapped: str) -> bool:
    if route != IN_PYTHON:
        return any(library in mapped for library in route.used_by)
    return _image.runs_python(mapped) and _library_of(source) in mapped


def _library_of(python_source: str) -> str:
    """The library whose mapping shows that the source's package is in use, or an empty string."""
    package = (injected.SOURCES.get(python_source) or "").partition(".")[0]
    return _LIBRARY_OF_PACKAGE.get(package, "")


def _if_in_use(source: str, route: Route, reason: str, pid: int, mapped: str) -> str | None:
    """The reason for a source that nobody named, which needs more evidence that it is missed."""
    if route == IN_PYTHON:
        compiles = any(_COMPILE_WORKER in word for word in _procfs.command(pid))
        return reason if _library_of(source) and not compiles else None
    if not isinstance(route, ExclusiveVariable):
        return reason
    # PyTorch maps NCCL whether or not it is used, but NCCL loads a plugin only once it is.
    value = (_image.environ(pid) or {}).get(route.variable, "")
    if route.has_loaded_another(value, mapped):
        return f"another tool is loaded in its place; remove that, or pass `--no-trace {source}`"
    return None


def _why_closed(route: Route, pid: int, environ: dict[str, str]) -> str | None:
    value = environ.get(route.variable, "")
    if not route.is_in(value):
        if isinstance(route, ListVariable) and route.why_unsafe and (reason := route.why_unsafe()):
            return reason  # It was never given the variable.
        return f"it has its own {route.variable}, or none; keep the one that it was given"
    if route != IN_PYTHON:
        return None
    remedy = "`import hrrstream` in the program starts them"
    if option := _isolating_option(_procfs.command(pid)):
        return f"Python ran with -{option}; {remedy}"
    for entry in value.split(":"):
        if route.is_in(entry):
            break
        module = os.path.join(f"/proc/{pid}/cwd", entry, "sitecustomize")
        if any(os.path.exists(module + end) for end in (".py", ".pyc", "/__init__.py")):
            return f"the sitecustomize in {entry or '.'} comes before ours; {remedy}"
    return None


def _isolating_option(command: list[str]) -> str | None:
    """The first of Python's own options with which it runs no sitecustomize from PYTHONPATH."""
    words = iter(command[1:])
    for word in words:
        if word == "--check-hash-based-pycs":
            next(words, None)
            continue
        # Letters without a value come first, and then at most one that takes a value.
        found = re.match(r"-(?=[^-])([^cmWX]*)(.?)(.*)", word, re.S)
        if not found:
            return None
        letters, with_value, value = found.groups()
        if option := next((x for x in letters if x in "IES"), None):
            return option
        if with_value in ("c", "m"):
            return None
        if with_value and not value:
            next(words, None)
    return None
