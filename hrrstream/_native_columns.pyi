"""Types of the column half of `hrrstream._native`."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

MAX_DECODED_BYTES: int
FEW_IPC_ROWS: int
HISTOGRAM_BITS: int
PROCESS_CATEGORY: str
BURST: str
OBSERVED_CATEGORIES: list[str]
GPU_WORK_CATEGORIES: list[str]

# The earliest start, the latest end, and whether some span has no end.
_Extent: TypeAlias = tuple[int, int, bool]
# Category and name, then the fields of `Stats`.
_StatsRow: TypeAlias = tuple[str, str, int, int, int, int | None, int | None, dict[int, int]]

class DamagedContent(ValueError): ...

_ArgsOfInterest = tuple[Sequence[str], Sequence[str], bool]

class Table:
    """One process's rows as typed columns. It never changes; methods give new tables."""

    @property
    def nbytes(self) -> int: ...
    @property
    def first_seq(self) -> int: ...
    @property
    def next_seq(self) -> int: ...
    @property
    def shape_count(self) -> int: ...
    def __len__(self) -> int: ...
    def extent(self) -> _Extent: ...
    def latest_own_end(self) -> int | None: ...
    def last_progress(self, tid: int, /) -> int | None:
        """The end of the thread's last row that is not observed, GPU work or garbage collection."""

    def may_have_category(self, category: str, /) -> bool:
        """It looks at no row, so it can be true of a slice that has none."""

    def unended_spans(self) -> Table: ...
    def names(self) -> list[str]: ...
    def stats(self) -> list[_StatsRow]: ...
    def histograms(self, bounds: list[int], /) -> list[tuple[str, str, list[int], int]]: ...
    def of_kinds(self, kinds: list[str], /) -> Table: ...
    def spans_with_ids(self, ids: list[int], /) -> Table: ...
    def slice(self, start: int, stop: int, /) -> Table: ...
    def from_seq(self, seq: int, /) -> Table: ...
    def select(
        self,
        names: list[str] | None,
        categories: list[str] | None,
        externals: list[str] | None,
        slower_than: int | None,
        start_ts: int | None,
        end_ts: int | None,
    ) -> Table: ...
    def latest_counters(self) -> Table: ...
    def shift_time(self, offset: int, drift: float, origin: int, /) -> Table: ...
    def unnumbered(self) -> Table:
        """The same rows with a seq of -1."""

class JsonLines:
    def __init__(self, table: Table, process: int, pid: int, rank: int | None) -> None: ...
    def read(self, enough: int, /) -> bytes:
        """Whole lines, up to the one that reaches `enough` bytes. Empty at the end."""

class RowBuilder:
    def add(
        self,
        kind: str,
        category: str,
        name: str,
        ts: int,
        *,
        dur: int | None = None,
        tid: int = 0,
        track: str | None = None,
        id: int | None = None,
        parent: int | None = None,
        parent_process: int | None = None,
        external: str | None = None,
        value: float | None = None,
        args: dict[str, Any] | None = None,
    ) -> None:
        """Add a row, or raise ValueError and add nothing. An id or parent of 0 is null.

        Field values that are not JSON's types, tuples or bytes are stored as their `str`.
        """

    def __len__(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    def take_table(self, first_seq: int, /) -> Table: ...

class ContentWriter:
    """Keeps its memory between frames, for one thread at a time."""

    def write(
        self, description: bytes, rows: Table, open_spans: Table, /
    ) -> tuple[bytes | memoryview, bytes | memoryview]:
        """A frame's main and noise streams, uncompressed. ValueError if they are too large.

        They are views of the writer's memory: do not touch them after its next call.
        """

    def reset(self) -> None: ...

def ipc_body(
    table: Table, process: int, pid: int, rank: int | None
) -> tuple[list[int], list[tuple[int, bool, bytes | memoryview]]]:
    """A record batch: each column's count of nulls, and each buffer's size, state and bytes.

    The state tells whether the bytes are a zstd frame already. ValueError past 2 GiB a column.
    """

def empty_table(first_seq: int, /) -> Table: ...
def concat_tables(tables: list[Table], /) -> Table: ...
def read_content(
    main: bytes, noise: bytes, declared_rows: int, columns: int, args: _ArgsOfInterest | None
) -> tuple[bytes, Table, Table]:
    """The description, rows and open spans. Raises DamagedContent."""

def read_numbers_frame(message: bytes, start: int, stop: int, size: int, /) -> bytes | None:
    """What that zstd frame holds, or None if only the library can tell."""

def leading_description(start_of_main: bytes, /) -> bytes: ...

# These are described in native_ring/columns/scan/matching.hpp.
def matching_numbers(
    table: Table, column: int, edges: Sequence[int], holds_least: bool, holds_null: bool, /
) -> bytes: ...
def matching_texts(
    table: Table, column: int, edges: Sequence[str], holds_least: bool, holds_null: bool, /
) -> bytes: ...
def any_shape_matches(
    table: Table, column: int, edges: Sequence[str], holds_least: bool, /
) -> bool: ...
def keep_rows(table: Table, row_mask: bytes, /) -> Table: ...
def outline(table: Table, /) -> Table: ...

class OutlineBuilder:
    def __init__(self, most_bytes: int, /) -> None: ...
    def add(self, table: Table, /) -> None: ...
    def finish(self) -> Table: ...

def allow_vector_instructions(allowed: bool, /) -> bool:
    """Lets tests run the portable code. Returns whether vector instructions are now in use."""

def export_schema(columns: Sequence[int] | None = None) -> object: ...
def export_array(
    table: Table, process: int, pid: int, rank: int | None, columns: Sequence[int] | None = None
) -> object:
    """ValueError if a column would hold over 2 GiB of text."""

def export_stream(schema: object, arrays: Iterator[object], /) -> object: ...
def piece_ends(table: Table, max_bytes: int, /) -> list[int]: ...
def import_array(
    schema: object,
    array: object,
    columns: int = ...,
    row_mask: bytes | None = None,
    args: _ArgsOfInterest | None = None,
    first_seq: int = 0,
    outline: Table | None = None,
) -> Table:
    """Reads two capsules. ValueError if they do not hold an events table.

    The other arguments are the ImportOptions of native_ring/columns/arrow/arrow.hpp.
    """
