"""Where readers put events, in any order, until every file has been read.

A parent can come long after its child, in another file even, and a trace's clock offset after its
last event. So events wait in scratch files, where `native_ring/importing/` sorts and joins them.
"""

import dataclasses
import enum
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from hrrstream._native import EventLog, ScratchSpace
from hrrstream.formats.importers._values import Fields, pack
from hrrstream.formats.importers.reading._input import InputFile
from hrrstream.model._categories import GPU_WORK, PROCESS

Key = int | str

_Row = TypeVar("_Row")

_PRAGMAS = """
pragma journal_mode = off;
pragma synchronous = off;
pragma cache_size = -16384;
"""
_CACHE_BYTES_PER_FILE = 4 << 20
_EVENTS_PER_READ = 1 << 13


class Parenting(enum.IntEnum):
    """How an event finds its parent when it names no cause."""

    NESTED = 0  # the innermost span around it in its lane
    DETACHED = 1  # it has none, unless a flow arrives: GPU work, counters
    LINK = 2  # a link from its `fallback` to its `cause`
    FLOW = 3  # a point of a flow, attached to the span around it
    FLOW_AHEAD = 4  # a point of a flow, attached to the next span


class EventBody(msgspec.Struct, array_like=True, gc=False):
    """The part of an event that sorting and joining do not look at."""

    kind: str
    category: str
    name: str
    tid: int | None
    track: str | None
    value: float | None
    external: str | None
    args: Fields | None


_DECODER = msgspec.msgpack.Decoder(EventBody)


@dataclasses.dataclass(eq=False)
class Slot:
    """Events that belong to one process. Several slots may turn out to be the same process."""

    number: int
    input: InputFile
    pid: int
    host: str | None = None
    parent_pid: int | None = None
    rank: int | None = None
    world_size: int | None = None
    job: str | None = None
    guid: str | None = None
    """The id that the tool gave the process, if any."""
    command: list[str] = dataclasses.field(default_factory=list)
    threads: dict[int, str] = dataclasses.field(default_factory=dict)
    blobs: dict[str, Path] = dataclasses.field(default_factory=dict)
    complete: bool = True
    shift: int = 0
    """Added to every timestamp."""
    events: int = 0
    part_of: "Slot | None" = None

    @property
    def owner(self) -> "Slot":
        slot = self
        while slot.part_of:
            slot = slot.part_of
        return slot

    def tally(self, events: int, digest: int) -> None:
        self.events += events
        self.input.events += events
        self.input.digest += digest

    def join(self, other: "Slot") -> None:
        if self.owner is not other.owner:
            self.owner.part_of = other.owner


class Outline(NamedTuple):
    """A staged event without its body. A key that was given as text comes back as a hash."""

    number: int
    slot: int
    role: int
    ts: int
    dur: int
    """-1 if the event is no span, and `LATEST` if it never ended."""
    key: int | bytes | None
    cause: int | bytes | None


class StagedSpan(NamedTuple):
    number: int
    slot: Slot
    ts: int
    dur: int
    body: EventBody


class Stage:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.slots: list[Slot] = []
        self._scratch = ScratchSpace(os.fsencode(directory), _CACHE_BYTES_PER_FILE)
        self.log = EventLog(self._scratch)
        self.database = sqlite3.connect(directory / "stage.db")
        """For tables of the readers' own."""
        self.database.executescript(_PRAGMAS)

    def close(self) -> None:
        self._scratch.close()
        self.database.close()

    @property
    def count(self) -> int:
        return len(self.log)

    def slot(self, input_file: InputFile, pid: int) -> Slot:
        self.slots.append(Slot(len(self.slots), input_file, pid))
        return self.slots[-1]

    def discard(self, input_file: InputFile) -> None:
        """Forgets the file read last, which turned out to be a copy, or not a trace."""
        while self.slots and self.slots[-1].input is input_file:
            self.slots.pop()
        self.log.discard_slots(len(self.slots))

    def add(
        self,
        slot: Slot,
        kind: str,
        category: str,
        name: str,
        ts: int | None,
        dur: int | None = None,
        *,
        tid: int | None = None,
        track: str | None = None,
        value: float | None = None,
        external: str | None = None,
        args: Fields | None = None,
        role: Parenting = Parenting.NESTED,
        lane: Key | None = None,
        tie: int = 0,
        key: Key | None = None,
        cause: Key | None = None,
        fallback: Key | None = None,
    ) -> int:
        """Stages an event and returns its number.

        Its parent is the event of its process whose `key` is its `cause`, or else its `fallback`.
        Without a `ts` or `tid` it takes that parent's. Of equal spans, the lower `tie` is outside.
        """
        body = pack([kind, category, name, tid, track, value, external, args or None])
        if lane is None:
            lane = track or tid or 0
        digest = self.log.add(
            slot.number, int(role), lane, ts, dur, kind == "span", tie, key, cause, fallback, body
        )
        slot.tally(1, digest)
        return len(self.log)

    def add_gpu_work(
        self,
        slot: Slot,
        category: str,
        name: str,
        ts: int,
        dur: int | None,
        device: object,
        stream: object,
        args: Fields,
        *,
        kind: str = "span",
        **options: Any,
    ) -> None:
        """Stages a kernel, copy or fill as the live GPU sources record them."""
        place = {"device": device, "stream": stream}
        args |= {key: value for key, value in place.items() if value is not None}
        options |= {"track": gpu_track(device, stream), "args": args, "role": Parenting.DETACHED}
        self.add(slot, kind, category, name, ts, dur, **options)

    def outlines(self, after: int) -> Iterator[Outline]:
        """Yields the events whose number is above `after`."""
        return map(Outline._make, self._in_pieces(self.log.outlines, after))

    def gpu_work(self, after: int) -> Iterator[tuple[int, int, object, int, int, object]]:
        """Yields number, slot, stream, ts, dur and cause of the finished GPU work `after`."""
        categories = list(GPU_WORK)
        return self._in_pieces(lambda a, b: self.log.detached_spans(a, b, categories), after)

    def _in_pieces(self, read: Callable[[int, int], list[_Row]], after: int) -> Iterator[_Row]:
        stop = self.count + 1
        for first in range(after + 1, stop, _EVENTS_PER_READ):
            yield from read(first, min(first + _EVENTS_PER_READ, stop))

    def nested_spans(self, slots: Iterable[Slot], after: int) -> Iterator[StagedSpan]:
        """Yields the slots' ordinary spans that were staged `after`, by start and duration."""
        numbers = {slot.number for slot in slots}
        spans = SortedSpool(self, "nested_spans")
        for event in self.outlines(after):
            if event.slot in numbers and event.role == Parenting.NESTED and event.dur >= 0:
                spans.put(event.ts, event.dur, [event.number, event.slot, event.ts, event.dur])
        for _, (number, slot, ts, dur) in spans:
            yield StagedSpan(number, self.slots[slot], ts, dur, self.body(number))

    def body(self, event: int) -> EventBody:
        return _DECODER.decode(self.log.body(event))

    def update(self, event: int, body: EventBody, **members: Key | None) -> None:
        """Changes a staged event, in the light of what the rest of its file said."""
        self.log.update(event, body=pack(body), **members)

    def add_loss(self, slot: Slot, cause: str, count: int) -> None:
        self.add(slot, "loss", PROCESS, cause, None, value=float(count), role=Parenting.DETACHED)


class SortedSpool:
    """Keeps values on disk, and gives them back sorted by group, then rank, then arrival."""

    def __init__(self, stage: Stage, name: str) -> None:
        self._database = stage.database
        self._name = name
        self._database.execute(f"drop table if exists {name}")
        self._database.execute(f"create table {name} (grouping, rank, value)")

    def put(self, group: Key, rank: int, value: object) -> None:
        self._database.execute(
            f"insert into {self._name} values (?, ?, ?)", (group, rank, pack(value))
        )

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        query = f"select grouping, value from {self._name} order by grouping, rank, rowid"
        for group, value in self._database.execute(query):
            yield group, msgspec.msgpack.decode(value)


def gpu_track(device: object, stream: object) -> str:
    return f"GPU {device or 0} stream {stream or 0}"
