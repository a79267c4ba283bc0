from collections.abc import Sequence

from hrrstream._native_columns import Table

_StoredKey = int | bytes | None

class ScratchError(Exception):
    """A scratch file could not be made, written or read."""

class ScratchSpace:
    def __init__(self, directory: bytes, cache_bytes_per_file: int, /) -> None: ...
    def close(self) -> None: ...

class EventLog:
    """Staged events, numbered from 1."""

    def __init__(self, space: ScratchSpace, /) -> None: ...
    def __len__(self) -> int: ...
    def add(
        self,
        slot: int,
        role: int,
        lane: object,
        ts: int | None,
        dur: int | None,
        is_span: bool,
        tie: int,
        key: object,
        cause: object,
        fallback: object,
        body: bytes,
    ) -> int:
        """Returns the event's digest."""
    def update(self, number: int, /, **members: object) -> None:
        """Changes any of `body`, `slot`, `role`, `ts`, `dur`, `key` and `cause`."""
    def connect(self, number: int, family: str, id: int, starts: bool, ends: bool, /) -> None:
        """Says which flow a point belongs to."""
    def body(self, number: int, /) -> bytes: ...
    def outlines(
        self, first: int, stop: int, /
    ) -> list[tuple[int, int, int, int, int, _StoredKey, _StoredKey]]: ...
    def detached_spans(
        self, first: int, stop: int, categories: Sequence[str], /
    ) -> list[tuple[int, int, _StoredKey, int, int, _StoredKey]]:
        """Number, slot, track or else lane, ts, dur and cause of each such span that ended."""
    def discard_slots(self, first: int, /) -> None: ...

class LaunchFlows:
    def __init__(self, log: EventLog, /) -> None: ...
    def __len__(self) -> int: ...
    def add(self, id: int | str, ts: int, details: bytes, is_start: bool, /) -> None: ...
    def drop_correlated(self, after: int, /) -> None: ...
    def get(self, index: int, /) -> tuple[_StoredKey, int, bytes]: ...

class RepeatStager:
    def __init__(
        self,
        log: EventLog,
        flows: LaunchFlows,
        variable_members: Sequence[str],
        fixed_args: Sequence[str],
        /,
    ) -> None: ...
    def take(
        self, text: str, start: int, events_before: int, with_backslashes: bool, /
    ) -> tuple[int, int, int]:
        """Returns where it stopped, how many events it staged, and their latest time."""
    def learn(self) -> None: ...
    def tallies(self) -> list[tuple[int, int, int]]:
        """Each slot's number, and the count and the digest of its repeats."""

class Placement:
    def __init__(self, log: EventLog, owners: Sequence[tuple[int, int]], /) -> None:
        """`owners` has each slot's process and the shift of its times."""
    def processes(self) -> list[tuple[int, int, int, int, int, int]]:
        """Each one's number, first and last place, start, end and digest."""

class TableMaker:
    def __init__(self, placement: Placement, process_ids: Sequence[int], /) -> None: ...
    def make(
        self, place: int, first_seq: int, most_rows: int, most_bytes: int, /
    ) -> tuple[Table, int, list[float]]:
        """Returns the table, the place after its last event, and the values of its losses."""
