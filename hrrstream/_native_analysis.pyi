"""Types of the analysis part of `hrrstream._native`."""

from collections.abc import Callable
from typing import Any

from hrrstream._native_columns import Table

class Summary:
    """Span statistics, from tables given process by process."""

    def __init__(
        self,
        by_name: bool,
        process_spans: bool,
        start: int,
        end: int,
        most_groups: int,
        communicates: Callable[[str, str], bool],
        /,
    ) -> None:
        """Self and busy time count only what lies between `start` and `end`."""

    def add(self, table: Table, selected: Table, /) -> None:
        """Count `selected`, a part of `table`. The other rows still count as children."""

    def end_process(self) -> list[tuple[str, int, int, int, int, int, int, int, int]]:
        """By GPU: device, calls, total, busy, wall, compute, communication, overlap, bursts."""

    def groups(self) -> list[tuple[str, str, int, int, int, int, int, int, int, int]]:
        """Category, name, calls, total, min, max, the sum of squares, self, p50 and p99."""

    def packed_groups(self) -> list[tuple[Any, ...]]:
        """Plain data for `merge`."""

    def merge(self, groups: list[tuple[Any, ...]], /) -> None:
        """Take in the groups of other processes, as if their tables had been added now."""

    @property
    def unfinished(self) -> int: ...

DIGEST_KEYS: list[str]
"""The fields that a Digester looks at."""

class Digester:
    """Makes one process's digest. Its tuples are the fields of hrrstream/diagnosis/_digest.py."""

    def __init__(
        self,
        pid: int,
        periods: int,
        operations: int,
        window: int,
        least_precedence: int,
        role_of: Callable[[str, str], int],
        loads: Callable[[str], bool],
        /,
    ) -> None:
        """It keeps so many periods and operations, and puts spans in order within `window`."""

    def add(self, table: Table, /) -> Table:
        """Returns the rows to keep: marks that are evidence, unended spans, failed collectives."""

    def finish(self) -> None: ...
    def names(self) -> list[tuple[Any, ...]]: ...
    def channels(self) -> list[tuple[Any, ...]]: ...
    def gpus(self) -> list[tuple[Any, ...]]: ...
    def curves(self) -> list[tuple[Any, ...]]: ...
    def periods(self) -> list[tuple[Any, ...]]: ...
    def latest_steps(self) -> list[tuple[Any, ...]]: ...
    @property
    def shift(self) -> int: ...
    @property
    def cadence(self) -> int | None: ...
    @property
    def last_progress(self) -> int: ...

class WriterOptions:
    def __init__(self, scratch_fd: int, sort_memory: int, start: int, end: int, /) -> None: ...

class TraceWriter:
    """See native_ring/analysis/trace_writer.hpp for the order of calls."""

    def survey(self, table: Table, process: int, /) -> None: ...
    def begin_process(
        self, process: int, pid: int, label: str, threads: dict[int, str], /
    ) -> None: ...
    def add(self, table: Table, /) -> None: ...
    def drain(self) -> bool: ...
    def take(self) -> bytes: ...
    @property
    def drained(self) -> int: ...
    def left_out(self) -> dict[str, int]: ...

class OverviewWriter:
    """See native_ring/analysis/overview/writer.hpp for the order of calls."""

    def begin_process(
        self, process: int, threads: dict[int, str], budget: tuple[int, int, int], /
    ) -> None: ...
    def survey(self, table: Table, part: int, /) -> None: ...
    def late_rows(self) -> list[tuple[int, int, int, int]]: ...
    def add_late(self, table: Table, part: int, /) -> None: ...
    def add(self, table: Table, part: int, /) -> None: ...
    def add_counters(self, table: Table, /) -> None: ...
    def end_tables(self) -> None: ...
    def drain(self) -> bool: ...
    def take(self) -> bytes: ...

def csv_rows(table: Table, process: int, pid: int, rank: int | None, /) -> bytes: ...
def perfetto_writer(options: WriterOptions, /) -> TraceWriter: ...
def chrome_writer(options: WriterOptions, /) -> TraceWriter: ...
def overview_writer(options: WriterOptions, /) -> OverviewWriter: ...
