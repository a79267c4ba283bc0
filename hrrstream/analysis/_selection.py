"""The part of a capture that a reader asked for, a process at a time."""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Self, TypeVar

from msgspec.structs import replace

from hrrstream.analysis._capture import SqlCapture
from hrrstream.analysis._caveats import losses, missing_ranks
from hrrstream.model._batch import Batch
from hrrstream.model._filter import Filter
from hrrstream.model._structs import Process, with_valid_text
from hrrstream.store.read._forks import read_in_shares
from hrrstream.store.read._recording import Recording
from hrrstream.store.read._scan import Scan

_T = TypeVar("_T")
_PIECE_BYTES = 16 << 20
_SORT_MEMORY = 96 << 20


class Selection:
    def __init__(
        self, capture: SqlCapture, filter: Filter | None = None, *, sort_memory: int = _SORT_MEMORY
    ) -> None:
        self.capture = capture
        self.filter = filter or Filter()
        self.sort_memory = sort_memory
        """A timeline sorts a process through a scratch file if its events exceed these bytes."""
        self.advance: Callable[[float], None] = lambda rows: None
        """It is called with the number of rows just read, for the progress bar."""
        self.readers = Scan().readers

    @functools.cached_property
    def processes(self) -> list[Process]:
        """Ranks in order, then the others, with text that UTF-8 can hold."""
        admitted = map(with_valid_text, filter(self.filter.admits, self.capture.processes))
        return sorted(admitted, key=lambda p: (p.rank is None, p.rank or 0, p.start_ts or 0, p.pid))

    def as_capture(self) -> SqlCapture:
        return self.capture._filtered(self.filter) if self.filter else self.capture

    def widened(self) -> Self:
        """The same processes and window, with every row in them."""
        wider = copy.copy(self)
        wider.filter = self.filter.widened()
        return wider

    def with_share(self, share: float) -> Self:
        """For one of several passes, which is this share of the whole work."""
        part = copy.copy(self)
        part.advance = lambda rows: self.advance(rows * share)
        return part

    def map(self, read: Callable[["Selection"], Iterable[_T]]) -> Iterable[_T]:
        """Yields what `read` gives, in the order of `processes`.

        `read` may be called on parts of the selection, in forked children or on Dask workers.
        """

        def read_part(processes: list[Process]) -> Iterable[_T]:
            # Forked children cannot report progress, so this process's part stands for all of them.
            part = self.with_share(len(self.processes) / len(processes) if processes else 1)
            part.processes = processes
            return read(part)

        return read_in_shares(read_part, self.processes, self.capture._inventory.warn)

    def caveats(self) -> list[str]:
        everyone = self.capture.processes
        unattributed = self.capture.lost - sum(process.lost for process in everyone)
        return [
            *losses(self.processes, unattributed),
            *missing_ranks(everyone),
            *self.capture._inventory.unaligned(),
        ]

    def batches(
        self, process: Process, *, with_open_spans: bool = False, scan: Scan | None = None
    ) -> Iterator[Batch]:
        for recording in self.capture._recordings_of(process):
            yield from self.batches_in(recording, scan)
        if with_open_spans and (open_spans := self.open_spans(process)):
            yield open_spans

    def batches_in(self, recording: Recording, scan: Scan | None = None) -> Iterator[Batch]:
        wanted = self.filter
        scan = scan and replace(scan.adding(wanted.columns()), readers=self.readers)
        for batch in recording.batches(start_ts=wanted.start_ts, end_ts=wanted.end_ts, scan=scan):
            self.advance(len(batch))
            if len(batch := batch._filter(wanted)):
                yield batch

    def pieces(self, process: Process) -> Iterator[Batch]:
        """Batches that stay small when written out as text."""
        for batch in self.batches(process):
            yield from batch.split(_PIECE_BYTES)

    def all_batches(self) -> Iterator[Batch]:
        for process in self.processes:
            yield from self.pieces(process)

    def open_spans(self, process: Process) -> Batch | None:
        """Those that have not become rows, because the process runs or its collector died."""
        recording = self.capture._recordings_of(process)[-1]
        if recording.survey.final:
            return None
        return recording.last_state()._filter(self.filter)._open_batch()

    def extent(self) -> tuple[int, int]:
        """From the capture's first start to its last end, open spans included."""
        times = list(self.capture.time_range() or ())
        for open_spans in filter(None, map(self.open_spans, self.processes)):
            times += (ts for ts in (open_spans.start_ts, open_spans.end_ts) if ts is not None)
        return min(times, default=0), max(times, default=0)

    def window(self) -> tuple[int, int]:
        """The part of `extent` that is selected."""
        first, last = self.extent()
        start, end = self.filter.start_ts, self.filter.end_ts
        return (
            first if start is None else max(first, start),
            last if end is None else min(last, end),
        )

    def estimated_rows(self) -> float:
        """Of those that have to be read, for a progress bar."""
        rows = sum(process.events for process in self.processes)
        if self.filter.start_ts is None and self.filter.end_ts is None:
            return rows
        (first, last), (start, end) = self.extent(), self.window()
        return rows * (end - start + 1) / (last - first + 1)
