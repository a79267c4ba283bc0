"""Takes one process's rows through the overview's writer, which needs them more than once."""

from collections.abc import Iterable, Iterator

from hrrstream import _native
from hrrstream.analysis._selection import Selection
from hrrstream.model._batch import Batch
from hrrstream.model._frame import ArgsOfInterest
from hrrstream.model._structs import Process
from hrrstream.store.read._condition import ColumnTest, Junction
from hrrstream.store.read._scan import Scan

_SURVEYED = Scan(frozenset({"ts", "dur", "category", "name", "tid", "track"}))
# Few events are drawn with their fields, so the writer itself parses those that it needs.
_DRAWN = Scan(args_of=ArgsOfInterest(keep_unparsed=True))
_SURVEY_SHARE = 0.2
# A small process is decoded once and kept in memory. These estimates of a row's size and of a
# table's overhead decide whether it fits.
_BYTES_A_ROW, _BYTES_A_TABLE = 128, 1024
_MOST_RANGES = 256

_Part = tuple[_native.Table, int]
"""A table and the index of its recording. The open spans count as one more recording."""


def feed(
    writer: _native.OverviewWriter, selection: Selection, process: Process, earlier: Iterable[Batch]
) -> None:
    """`earlier` gives batches from before the window, of which the counter readings are taken."""
    room = selection.sort_memory
    kept: list[_Part] | None = [] if process.events * _BYTES_A_ROW <= room else None
    first_scan, share = (_SURVEYED, _SURVEY_SHARE) if kept is None else (_DRAWN, 1)
    for table, part in _parts(selection.with_share(share), process, first_scan):
        writer.survey(table, part)
        if kept is not None and (room := room - table.nbytes - _BYTES_A_TABLE) > 0:
            kept.append((table, part))
        else:
            kept = None
    if late := writer.late_rows():
        for table, part in kept or _parts(selection.with_share(0), process, _scan_for(late)):
            writer.add_late(table, part)
    whole = _parts(selection.with_share(1 - share), process, _DRAWN) if kept is None else kept
    for table, part in whole:
        writer.add(table, part)
        _drain(writer)
    for batch in earlier:
        writer.add_counters(batch._table)
    writer.end_tables()
    _drain(writer)


def _parts(selection: Selection, process: Process, scan: Scan) -> Iterator[_Part]:
    recordings = selection.capture._recordings_of(process)
    for part, recording in enumerate(recordings):
        for batch in selection.batches_in(recording, scan):
            yield batch._table, part
    if open_spans := selection.open_spans(process):
        yield open_spans._table, len(recordings)


def _scan_for(late: list[tuple[int, int, int, int]]) -> Scan:
    """A scan that gives all the late rows and few others, which the writer ignores."""
    edges: list[int] = []
    for first, stop in sorted((first, stop) for _, first, stop, _ in late):
        if edges and (first <= edges[-1] or len(edges) >= 2 * _MOST_RANGES):
            edges[-1] = max(edges[-1], stop)
        else:
            edges += first, stop
    early_enough = ColumnTest.above("ts", max(until for *_, until in late)).opposite()
    return Scan(condition=Junction((ColumnTest("seq", tuple(edges)), early_enough)))


def _drain(writer: _native.OverviewWriter) -> None:
    while writer.drain():  # It returns now and then, so that Ctrl-C is noticed.
        pass
