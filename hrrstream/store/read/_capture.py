"""Reading captures."""

import contextlib
import copy
import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from hrrstream.model._batch import Batch
from hrrstream.model._coalesce import coalesced
from hrrstream.model._errors import Error
from hrrstream.model._filter import Filter
from hrrstream.model._schema import arrow_stream, events_schema
from hrrstream.model._structs import Process, Record
from hrrstream.store.format._blobs import digests_in, read_blob
from hrrstream.store.format._clocks import Clock
from hrrstream.store.read._forks import read_in_shares
from hrrstream.store.read._inventory import Inventory
from hrrstream.store.read._losses import unattributed_losses
from hrrstream.store.read._read_ahead import ReadAhead
from hrrstream.store.read._recording import Recording
from hrrstream.store.read._scan import Scan

_T = TypeVar("_T")


class StoredCapture:
    """One or more captures, read as one. A running one is seen as it was when opened."""

    def __init__(self, *paths: str | os.PathLike[str], raw_times: bool = False) -> None:
        self._inventory = Inventory(paths, aligned=not raw_times)
        self._filter: Filter | None = None

    @classmethod
    def _of(cls, inventory: Inventory) -> Self:
        capture = cls.__new__(cls)
        capture._inventory, capture._filter = inventory, None
        return capture

    def __repr__(self) -> str:
        return f"Capture({', '.join(repr(str(path)) for path in self._inventory.paths)})"

    @functools.cached_property
    def processes(self) -> list[Process]:
        """The processes table, where `events` counts the rows that are stored."""
        groups = self._inventory.by_process.values()
        return [_joined(group) for group in groups if _selects(self._filter, group[0])]

    @property
    def lost(self) -> int:
        """Events that were emitted and are in none of the files that can be read."""
        ownerless = unattributed_losses(self._inventory) + self._inventory.lost_by_rotated
        # `processes` may date from before a read found damage that a time index had hidden.
        return sum(each.process.lost for each in self._recordings()) + ownerless

    @property
    def clocks(self) -> dict[int, Clock]:
        """By `process`: how its times were shifted, and how far off they may still be."""
        groups = self._inventory.by_process.items()
        return {process: clock for process, group in groups if (clock := group[-1].clock)}

    def batches(self) -> Iterator[Batch]:
        """Process by process, in `seq` order. A batch may have no rows, and has no blobs."""
        return self._batches(None)

    def _batches(self, scan: Scan | None) -> Iterator[Batch]:
        wanted = self._filter or Filter()
        scan = scan and scan.adding(wanted.columns())
        start_ts, end_ts = scan.window(wanted) if scan else (wanted.start_ts, wanted.end_ts)
        with contextlib.closing(ReadAhead()) as threads:
            for recording in self._recordings():
                # The rows are counted now. Later, a file that was read and then deleted would pass
                # for a loss.
                _ = recording.survey
                if scan and not recording.may_match(scan):
                    continue
                for batch in recording.batches(
                    start_ts=start_ts, end_ts=end_ts, scan=scan, read_ahead=threads
                ):
                    if not wanted or len(batch := batch._filter(wanted)):
                        yield batch

    def records(self) -> Iterator[Record]:
        """The rows of `batches`, one by one."""
        for batch in self.batches():
            yield from batch

    def open_spans(self, process: Process | int) -> list[Record]:
        """The spans that were open when this process's last batch was stored."""
        key = process.process if isinstance(process, Process) else process
        if key not in self._inventory.by_process:
            raise Error(f"there is no process {key} in this capture; pass one of `processes`")
        return self._inventory.by_process[key][-1].last_state().open_spans

    def time_range(self) -> tuple[int, int] | None:
        """The first start and the last end, or None if there are no rows."""
        ranges = [span for each in self._recordings() if (span := each.survey.time_range)]
        if not ranges:
            return None
        first, last = min(span[0] for span in ranges), max(span[1] for span in ranges)
        if self._filter and self._filter.start_ts is not None:
            first = max(first, self._filter.start_ts)
        if self._filter and self._filter.end_ts is not None:
            last = min(last, self._filter.end_ts)
        return (first, last) if first <= last else None

    def blob(self, digest: str) -> bytes:
        """The payload that `hrrstream.blob` returned this digest for, verified."""
        problem = Error(f"there is no blob {digest!r} here; it was lost, or rotated away")
        for directory in self._blob_directories.get(digest, ()):
            try:
                return read_blob(directory, digest)
            except Error as error:
                problem = error
        raise problem

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return arrow_stream(events_schema(), coalesced(filter(len, self.batches())))

    def _filtered(self, filter: Filter | None) -> Self:
        """A view of the same moment of the same files, with this filter in place of its own."""
        view = copy.copy(self)
        view._filter = filter
        vars(view).pop("processes", None)
        return view

    def _map(
        self, read: Callable[["StoredCapture", list[int]], Iterable[_T]], processes: list[int]
    ) -> Iterable[_T]:
        """Yields what `read` gives for these processes, in order.

        `read` may be called on parts of the list, in forked children or on Dask workers.
        """
        return read_in_shares(functools.partial(read, self), processes, self._inventory.warn)

    def _recordings(self) -> list[Recording]:
        return [each for each in self._inventory.recordings if _selects(self._filter, each)]

    @functools.cached_property
    def _blob_directories(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for recording in self._inventory.recordings:
            for directory in recording.directories:
                for digest in digests_in(directory.path) if directory.has_blobs else ():
                    found[digest].append(directory.path)
        return found


def _selects(filter: Filter | None, recording: Recording) -> bool:
    return not filter or not (filter.pids or filter.ranks) or filter.admits(recording.process)


def _joined(group: list[Recording]) -> Process:
    """One row for a process that collectors recorded one after another."""
    rows = [recording.process for recording in group]
    if len(rows) == 1:
        return rows[0]
    return msgspec.structs.replace(
        rows[-1],
        events=sum(row.events for row in rows),
        lost=sum(row.lost for row in rows),
        complete=all(row.complete for row in rows),
    )
