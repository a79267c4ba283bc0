"""A digest is a bounded summary of one process's rows, and is all that detectors read of them.

Digests are plain data and are made apart, so a job's state is merged by putting them in one list.
"""

import enum
import functools
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from hrrstream.model import _categories as categories
from hrrstream.model._structs import Record

EVIDENCE_CATEGORIES = categories.OBSERVED | {
    categories.CRASH,
    categories.STACK,
    categories.GPU_HEALTH,
}


class Role(enum.IntEnum):
    """What a span means to a digest. native_ring/analysis/digest/span.hpp has the same values."""

    WORK = 0
    NAMED_WAIT = 1
    COLLECTIVE = 2
    STEP = 3
    GPU_WORK = 4
    GPU_WAIT = 5
    BACKGROUND = 6
    EVIDENCE = 7


class Cut(enum.IntEnum):
    """Which spans may divide a process's time into periods. The values are digest/profile.cpp's."""

    AT_STEPS_OR_ROUNDS = 1
    AT_STEPS = 3
    NOWHERE = 4


WAITS = {Role.NAMED_WAIT, Role.COLLECTIVE, Role.GPU_WAIT}


@functools.lru_cache(maxsize=4096)
def role_of(category: str, name: str) -> Role:
    if category in EVIDENCE_CATEGORIES:
        return Role.EVIDENCE
    if category in categories.BACKGROUND:
        return Role.BACKGROUND
    if category == categories.COLLECTIVE:
        return Role.COLLECTIVE
    if category in categories.GPU_WORK:
        return Role.GPU_WAIT if categories.names_collective(category, name) else Role.GPU_WORK
    if category == categories.STEP or name in ("step", "ProfilerStep"):
        return Role.STEP
    awaits = category == categories.MPI_CALL and name.startswith("MPI_Wait")
    return Role.NAMED_WAIT if awaits or categories.names_collective(category, name) else Role.WORK


class Name(NamedTuple):
    """The finished spans of one category and name."""

    category: str
    name: str
    role: int
    calls: int
    total: int
    longest: int
    second_longest: int
    first_start: int


class Period(NamedTuple):
    """One step, or in a long run several. It starts where the one before it ended."""

    key: int
    """A number that rises with each step. Shifted right by `Digest.shift`, it names the period."""
    step: int
    steps: int
    start: int
    length: int
    inside: int
    """The part of `length` that the steps' own spans cover."""
    waited: int
    """The time for which the process was held up in collectives and transfers."""
    doubtful: int
    """The part of `waited` in which the host may have worked on, with a transfer open on a GPU."""
    unnamed: int
    """The time that was neither spent waiting nor inside any span."""
    loaded: int
    """The time for which the stepping thread waited for input data."""
    loaded_between: int
    """The part of `loaded` that lies outside the steps' own spans."""
    packed_self_times: bytes

    def self_times(self) -> Iterator[tuple[int, int, int]]:
        """Yields each name's index in `Digest.names`, its calls and its self time.

        Time spent waiting for other ranks counts only under the names of the waits.
        """
        words = memoryview(self.packed_self_times).cast("q")
        return zip(words[::3], words[1::3], words[2::3], strict=True)


class Variant(NamedTuple):
    name: str
    bytes: int | None
    dtype: str
    site: str
    uneven: bool


class Channel(NamedTuple):
    """The operations that are numbered together: a group's, or its transfers with one peer."""

    group: str
    members: str
    direction: str
    """`send`, `recv`, or empty for collectives."""
    peer: int | None
    last_issued: int
    last_completed: int
    last_queued: int
    """These three are operations' numbers, or -1. A queued operation's real end is not known."""
    first_number: int
    variants: list[tuple[str, int | None, str, str, bool]]
    packed_variants: bytes
    packed_signatures: bytes
    packed_starts: bytes

    @property
    def signatures(self) -> memoryview:
        """For each operation from `first_number`, a hash of what must agree, or 0 if unknown."""
        return memoryview(self.packed_signatures).cast("I")

    def variant(self, number: int) -> Variant | None:
        indexes, at = memoryview(self.packed_variants).cast("I"), number - self.first_number
        index = indexes[at] if 0 <= at < len(indexes) else 0
        return Variant(*self.variants[index - 1]) if index else None

    def start(self, number: int) -> int:
        """When an operation that has a `variant` began."""
        return memoryview(self.packed_starts).cast("q")[number - self.first_number]


class Curve(NamedTuple):
    """A counter that was observed from outside. Only its older readings are thinned out."""

    category: str
    name: str
    track: str
    points: list[tuple[int, float]]
    area: float
    """The sum, up to the last reading, of every reading times the nanoseconds that it stood."""


class Gpu(NamedTuple):
    """One device's work. Its times are those of `summary --by gpu`."""

    device: str
    calls: int
    wall: int
    busy: int
    compute: int
    communication: int
    overlap: int
    pauses: int
    paused: int
    """How often the device was idle for a second or more, and for how long in all."""
    stream: str
    """The track that ran the most work."""
    short_gaps: list[int]
    long_gaps: list[int]
    """That stream's idle time in gaps under a second and in the others, each by the causes in
    native_ring/analysis/digest/streams.hpp."""
    bursts: int = 0
    """The number of sampling bursts with work. The times above leave out the gaps between them."""


class Digest(msgspec.Struct, kw_only=True):
    process: int
    names: list[Name] = []
    """The totals of each name. The first entry stands for the time that is in no span."""
    cadence: int | None = None
    """The role of the spans that cut the time into periods: steps, or else one collective."""
    shift: int = 0
    periods: list[Period] = []
    latest_steps: list[Period] = []
    """The last periods one by one, without self times."""
    channels: list[Channel] = []
    curves: list[Curve] = []
    gpus: list[Gpu] = []
    marks: list[Record] = []
    """The latest crashes, stacks and GPU faults."""
    unfinished: list[Record] = []
    """The latest spans that never ended, steps that were cut short, and collectives that failed."""
    last_progress_ts: int | None = None
    """When the main thread last recorded work of its own."""

    def name_of(self, span: Record) -> Name | None:
        key = span.category, span.name
        return next((name for name in self.names if name[:2] == key and name.calls), None)

    def curve(self, category: str, name: str) -> list[tuple[int, float]]:
        return next((x.points for x in self.curves if x[:2] == (category, name)), [])
