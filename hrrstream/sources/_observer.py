"""Sources that run in the collector and look at the job from outside, at no cost to it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal

import msgspec

from hrrstream.model._batch import Batch
from hrrstream.model._structs import Process


class Observation(msgspec.Struct, frozen=True):
    """A row about a process. The kinds `begin` and `end` open and close the span of its life.

    Texts are cut at 255 bytes. There may be 8 fields, and those past 60 KiB in all are cut.
    """

    kind: Literal["mark", "counter", "begin", "end"]
    category: str
    name: str
    ts: int
    tid: int
    value: float = 0.0
    track: str | None = None
    fields: dict[str, object] = {}


AddRows = Callable[[int, Iterable[Observation]], None]
"""Adds rows to the stream of a `Process.process`. Any thread may call it, and it never blocks."""


class Observer:
    """The collector's own thread calls these methods, so none of them may block."""

    lists_processes = False
    """Whether a process that has no ring is to get a row of the processes table."""

    def began(self, process: Process) -> None:
        """Comes once for each row of the processes table, before the other calls about it."""

    def seen(self, process: Process, pid: int) -> None:
        """Comes before each `sampled`, with the pid by which the collector knows the process."""

    def sampled(self, process: Process, readings: Mapping[str, float]) -> None:
        """Comes every second or two while the process is seen, with the usage that changed."""

    def versions(self, process: Process) -> Mapping[str, str]:
        """Returns what the observer has found out for `Process.versions`."""
        return {}

    def recorded(self, batch: Batch) -> None:
        """Comes for each batch on its way to the sinks, also after `ended`."""

    def ended(self, process: Process, how: Mapping[str, object]) -> None:
        """Comes last for a process, and may still add rows. One that lives on has no `end_ts`."""

    def ticked(self) -> None:
        """Comes five times a second."""

    def warnings(self) -> list[str]:
        """What the closing summary should say."""
        return []

    def close(self) -> None:
        """Comes last, also if the collector fails. No rows may be added after it."""


MakeObserver = Callable[[AddRows], Observer]
