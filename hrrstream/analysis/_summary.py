"""Where the time went: span statistics by name, and how busy each GPU was."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from hrrstream import _native
from hrrstream.analysis._caveats import sampling
from hrrstream.analysis._selection import Selection
from hrrstream.model._batch import Batch
from hrrstream.model._categories import BURST, PROCESS, names_collective
from hrrstream.model._filter import Filter
from hrrstream.model._frame import ArgsOfInterest
from hrrstream.model._roles import serves_another
from hrrstream.model._schema import COLUMNS
from hrrstream.model._structs import Process
from hrrstream.model._text import format_duration
from hrrstream.store.read._scan import Scan

Grouping = Literal["name", "category", "rank", "process"]
Row = dict[str, Any]
_Owner = tuple[str, int] | None

SPAN_COLUMNS = (
    *("category", "name", "calls", "total_ns", "mean_ns", "min_ns", "max_ns", "stddev_ns"),
    *("self_ns", "p50_ns", "p99_ns", "percent"),
)
OWNER_COLUMNS = ("rank", "host", "pid", "process")
GPU_PARTS = ("compute_ns", "communication_ns", "overlap_ns", "idle_ns")
GPU_COLUMNS = (
    *OWNER_COLUMNS,
    *("device", "calls", "total_ns", "busy_ns", "wall_ns", "percent"),
    *GPU_PARTS,
)
_FOREVER = 2**63 - 1
_MOST_ROWS = 250_000
_LEAST_ROWS_AN_OWNER = 1000
# What native_ring/analysis/summary.cpp reads.
_SCAN = Scan(frozenset(COLUMNS) - {"tid", "external", "value"}, args_of=ArgsOfInterest((BURST,)))
_communicates = functools.lru_cache(maxsize=4096)(names_collective)


class SummaryTables(msgspec.Struct):
    spans: list[Row] = []
    """The longest total first, within each rank or process if so grouped."""
    gpus: list[Row] = []
    unfinished: int = 0
    """Spans that have not ended, and so are in no row."""

    def caveats(self) -> list[str]:
        return sampling(gpu["bursts"] for gpu in self.gpus)


class Tally(NamedTuple):
    """What some processes of one owner add to a summary."""

    owner: _Owner
    packed_groups: list[tuple[Any, ...]]
    gpus: list[Row]
    unfinished: int


class Tallier:
    """Adds up the processes of one owner, from the batches of the widened selection."""

    def __init__(self, wanted: Filter, by: Grouping = "name", most_rows: int = _MOST_ROWS) -> None:
        self.scan = _SCAN.adding(wanted.columns())
        """The columns and fields that `add` reads."""
        self._wanted, self._is_narrow = wanted, wanted != wanted.widened()
        self._totals, self._gpus = _new_totals(wanted, by, most_rows), list[Row]()

    def add(self, batch: Batch) -> None:
        # Children count against their parent's self time whether they are selected or not.
        chosen = batch._filter(self._wanted) if self._is_narrow else batch
        self._totals.add(batch._table, chosen._table)

    def end_process(self, process: Process, open_spans: Batch | None) -> None:
        if open_spans:
            self._totals.add(open_spans._table, open_spans._table)
        self._gpus += _gpu_rows(process, self._totals.end_process())

    def finish(self, owner: _Owner = None) -> Tally:
        return Tally(owner, self._totals.packed_groups(), self._gpus, self._totals.unfinished)


def summarize(
    selection: Selection, by: Grouping = "name", most_rows: int = _MOST_ROWS
) -> SummaryTables:
    tallies = selection.map(functools.partial(_tallies, by, most_rows))
    return merge_tallies(selection, tallies, by, most_rows)


def merge_tallies(
    selection: Selection,
    tallies: Iterable[Tally],
    by: Grouping = "name",
    most_rows: int = _MOST_ROWS,
) -> SummaryTables:
    summary = SummaryTables()
    owners = _owners(selection.processes, by)
    for owner, parts in itertools.groupby(tallies, lambda tally: tally.owner):
        room = max(most_rows - len(summary.spans), min(most_rows, _LEAST_ROWS_AN_OWNER))
        totals = _new_totals(selection.filter, by, room)
        for part in parts:
            totals.merge(part.packed_groups)
            summary.gpus += part.gpus
            summary.unfinished += part.unfinished
        columns = _identity(owners[owner]) | _role(owners[owner]) if owner else {}
        summary.spans += _span_rows(columns, totals, named=by != "category")
    return summary


def _tallies(by: Grouping, most_rows: int, selection: Selection) -> Iterator[Tally]:
    around = selection.widened()
    for owner, processes in _owners(selection.processes, by).items():
        tallier = Tallier(selection.filter, by, most_rows)
        for process in processes:
            for batch in around.batches(process, scan=tallier.scan):
                tallier.add(batch)
            tallier.end_process(process, selection.open_spans(process))
        yield tallier.finish(owner)


def _new_totals(wanted: Filter, by: Grouping, room: int) -> _native.Summary:
    start = -_FOREVER if wanted.start_ts is None else wanted.start_ts
    end = _FOREVER if wanted.end_ts is None else wanted.end_ts
    return _native.Summary(
        by != "category", PROCESS in wanted.categories, start, end, room, _communicates
    )


def _owners(processes: list[Process], by: Grouping) -> dict[_Owner, list[Process]]:
    if by in ("name", "category"):
        return {None: processes}
    groups: dict[_Owner, list[Process]] = defaultdict(list)
    for process in processes:
        if by == "rank" and process.rank is not None:
            groups["rank", process.rank].append(process)
        else:
            groups["process", process.process].append(process)
    return groups


def _role(processes: list[Process]) -> Row:
    """A lone worker's role, which is no column and only tells its label from its rank's."""
    first, *others = processes
    return {"role": first.role} if serves_another(first) and not others else {}


def _identity(processes: list[Process]) -> Row:
    """What these processes have in common."""
    values = {key: {getattr(process, key) for process in processes} for key in OWNER_COLUMNS}
    return {key: found.pop() if len(found) == 1 else None for key, found in values.items()}


def _span_rows(owner: Row, totals: _native.Summary, *, named: bool) -> Iterator[Row]:
    groups = sorted(totals.groups(), key=lambda group: (-group[3], group[0], group[1]))
    whole = sum(group[3] for group in groups)
    for category, name, calls, total, least, most, squares, *others in groups:
        pairs = calls * (calls - 1)
        stddev = math.sqrt((calls * squares - total * total) / pairs) if pairs else None
        spread = total / calls, least, most, stddev
        values = category, name if named else None, calls, total, *spread, *others
        percent = 100 * total / whole if whole else 0.0
        yield owner | dict(zip(SPAN_COLUMNS, (*values, percent), strict=True))


def _gpu_rows(process: Process, devices: list[tuple[Any, ...]]) -> Iterator[Row]:
    for device, calls, total, busy, wall, *parts, bursts in sorted(
        devices, key=lambda d: (len(d[0]), d[0])
    ):
        owner = _identity([process]).values()
        values = (
            *owner,
            device or None,
            calls,
            total,
            busy,
            wall,
            100 * busy / wall if wall else 0.0,
            *parts,
            wall - busy,
        )
        yield dict(zip(GPU_COLUMNS, values, strict=True)) | {"bursts": bursts}


def format_cell(row: Row, column: str) -> str:
    value = row[column]
    if value is None:
        return "-"
    if column.endswith("_ns"):
        return format_duration(value)
    if column == "percent":
        return f"{value:.1f}%"
    return f"{value:,}" if column == "calls" else str(value)


def owner_label(row: Row) -> str:
    """For a row that has OWNER_COLUMNS."""
    pid = f"pid {row['pid']}"
    rank = f"rank {row['rank']} {row.get('role', '')}".rstrip()
    who = pid if row["rank"] is None else rank + f" ({pid})" * bool(row["pid"])
    return who if row["host"] is None else f"{who} on {row['host']}"
