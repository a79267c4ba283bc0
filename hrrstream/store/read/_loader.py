"""Loading one recording's batches for a scan, the large ones ahead of time on other cores."""

import collections
import functools
from collections.abc import Iterator
from concurrent.futures import Future

from hrrstream.model._batch import Batch
from hrrstream.model._ranges import Ranges
from hrrstream.store.format._clocks import Clock
from hrrstream.store.format._index import Extent
from hrrstream.store.format._manifest import Manifest
from hrrstream.store.read._events_file import EventsFile, Warn
from hrrstream.store.read._read_ahead import ReadAhead
from hrrstream.store.read._scan import Decoder, Scan

# A smaller batch is mostly work for Python, which threads only slow down.
_WORTH_A_THREAD = 4096
_MOST_WAITING = 64
# A longer queue keeps the cores busier. A scan of few columns has the memory for one, unless
# its batches bring much text.
_VALUES_AHEAD, _BYTES_AHEAD = 2_000_000, 64 << 20

_Found = tuple[Extent, EventsFile]
_Loaded = tuple[Batch, list[str]]


class Loader:
    """Decodes batches ahead of the reader, in threads that share no mutable state.

    The threads only guess which batches will be asked for. The caller still decides which copy of a
    batch counts, and gives all warnings, in order.
    """

    def __init__(
        self, scan: Scan, manifest: Manifest, blank: Batch, clock: Clock | None, warn: Warn
    ) -> None:
        self._decoder = Decoder(scan, clock, manifest.rank)
        self._scan, self._manifest, self._clock = scan, manifest, clock
        self._blank, self._warn = blank, warn
        self._current: Future[_Loaded] | None = None
        self._largest_bytes = 0
        self._ruled_out: dict[EventsFile, Ranges] = {}

    def ahead(
        self,
        extents: Iterator[_Found],
        start_ts: int | None,
        end_ts: int | None,
        shared: ReadAhead | None,
    ) -> Iterator[_Found]:
        """Yields the same extents, and starts to load the large ones in the background.

        While this is in use, `load` must be called only for the extent that was yielded last.
        """
        waiting: collections.deque[tuple[_Found, Future[_Loaded] | None]] = collections.deque()
        pool, cursor = shared or ReadAhead(), 0
        is_wide = "args" in self._scan.columns  # One row's fields can be of any size.
        most_rows = 0 if is_wide else _VALUES_AHEAD // max(len(self._scan.columns), 2)

        def is_due() -> bool:
            rows = [found[0].rows for found, future in waiting if future]
            has_room = sum(rows) <= most_rows and 0 < len(rows) * self._largest_bytes < _BYTES_AHEAD
            is_full = len(rows) > pool.threads + 1 and not has_room
            return not waiting[0][1] or is_full or len(waiting) > _MOST_WAITING

        try:
            for extent, file in extents:
                future = None
                is_large = extent.rows >= _WORTH_A_THREAD and pool.cores > self._scan.readers()
                if is_large and extent.next_seq > cursor and extent.overlaps(start_ts, end_ts):
                    cursor = extent.next_seq
                    if self._may_match(extent, file):
                        future = pool.start(functools.partial(self._load, extent, file))
                waiting.append(((extent, file), future))
                while waiting and is_due():
                    found, self._current = waiting.popleft()
                    yield found
            while waiting:
                found, self._current = waiting.popleft()
                yield found
        finally:
            if not shared:
                pool.close()

    def load(self, extent: Extent, file: EventsFile) -> Batch:
        """Raises what `file.load` does."""
        if self._current:
            batch, warnings = self._current.result()
            self._largest_bytes = max(self._largest_bytes, batch.nbytes)
        elif self._may_match(extent, file):
            batch, warnings = self._load(extent, file)
        else:
            return self._blank
        for warning in warnings:
            self._warn(warning)
        return batch

    def _may_match(self, extent: Extent, file: EventsFile) -> bool:
        if not self._scan.condition:
            return True
        if file not in self._ruled_out:
            self._ruled_out[file] = self._scan.ruled_out(file.outlines())
        # This also skips the batches without rows, which a condition has no use for.
        if not self._ruled_out[file].absent(extent.first_seq, extent.next_seq):
            return False
        if self._clock:
            first, last = map(self._clock.aligned, (extent.start_ts, extent.end_ts))
            extent = extent._replace(start_ts=first, end_ts=last)
        return self._scan.may_match_in(self._manifest, extent)

    def _load(self, extent: Extent, file: EventsFile) -> _Loaded:
        warnings: list[str] = []
        batch = file.load(extent, self._blank, warnings.append, self._decoder)
        return self._decoder.finish(batch), warnings
