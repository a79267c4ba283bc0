"""What one collector stored of one process: each row once, from whichever file has it."""

import contextlib
import dataclasses
import functools
import heapq
import math
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from hrrstream.model._batch import Batch
from hrrstream.model._errors import Error
from hrrstream.model._frame import DamagedFrame
from hrrstream.model._ranges import Ranges
from hrrstream.model._structs import Process
from hrrstream.store.format._blobs import digests_in, read_blob
from hrrstream.store.format._clocks import Clock, align
from hrrstream.store.format._index import Extent
from hrrstream.store.format._layout import ARCHIVE, READABLE, is_excerpt
from hrrstream.store.read._events_file import EventsFile, TotalSuffices, Warn, size_on_disk
from hrrstream.store.read._loader import Loader
from hrrstream.store.read._logged_batches import LoggedBatches
from hrrstream.store.read._read_ahead import ReadAhead
from hrrstream.store.read._scan import Scan
from hrrstream.store.read._stored_directory import StoredDirectory

_BLOB_BYTES_A_BATCH = 16 << 20
_MOST_BATCHES_LISTED = 8
_PREFERENCE = {suffix: rank for rank, suffix in enumerate(READABLE)}
_Found = tuple[Extent, EventsFile]


@dataclasses.dataclass
class Survey:
    """What the batches' headers add up to."""

    rows: int = 0
    missing: int = 0
    """Rows that the collector numbered and no readable file holds."""
    rotated: int = 0
    """Earlier rows that were deleted on purpose."""
    first_seq: int = 0
    next_seq: int = 0
    final: bool = False
    time_range: tuple[int, int] | None = None


class Recording:
    """Several directories hold one recording when a capture is opened along with its copy."""

    def __init__(self, directory: StoredDirectory, warn: Warn) -> None:
        self.directories = [directory]
        self.collector = directory.manifest.collector
        self.clock: Clock | None = None
        """Set this before reading, and all times are given on the reference clock."""
        self.logged: list[bytes] = []
        """Its frames in its collector's sync log. Set this before reading."""
        self._warn = warn
        self._listed: list[_Found] | None = None
        """Its batches, if the survey found few. With thousands of ranks, a rescan is costly."""

    @property
    def running(self) -> bool:
        return any(directory.running for directory in self.directories)

    @property
    def size(self) -> int:
        return sum(size_on_disk(file) for each in self.directories for file in each.files)

    @functools.cached_property
    def survey(self) -> Survey:
        survey, stored, filtered = Survey(), Ranges(), False
        by_suffix: dict[str, Ranges] = defaultdict(Ranges)
        manifests = [directory.manifest for directory in self.directories]
        rotating = any(manifest.rotating for manifest in manifests)
        listed: list[_Found] | None = []
        for extent, file in self._extents(_has_no_gap):
            if listed is not None:
                listed.append((extent, file))
                listed = None if extent.run or len(listed) > _MOST_BATCHES_LISTED else listed
            survey.final |= extent.final
            survey.next_seq = max(survey.next_seq, extent.next_seq)
            if rotating and extent.rows:
                by_suffix[file.suffix].add(extent.first_seq, extent.next_seq)
            if extent.rows and extent.next_seq > stored.stop:
                filtered |= extent.is_sparse
                survey.rows += min(extent.rows, extent.next_seq - stored.stop)
                stored.add(extent.first_seq, extent.next_seq)
                first, last = survey.time_range or (extent.start_ts, extent.end_ts)
                survey.time_range = min(first, extent.start_ts), max(last, extent.end_ts)
        self._listed = listed
        if self.clock and survey.time_range:
            first, last = map(self.clock.aligned, survey.time_range)
            survey.time_range = first, last
        counts = [c for m in manifests for c in m.sinks.values() if c.suffix in READABLE]
        survey.next_seq = max([survey.next_seq, *(c.next_seq for c in counts)])
        kept_from = min(manifest.first_seq for manifest in manifests)
        if rotating:
            # A slow sink's oldest files can end before the foremost sink's files begin.
            foremost = max(by_suffix.values(), key=lambda x: (x.stop, -x.start), default=None)
            kept_from = foremost.start if foremost else survey.next_seq
            survey.final |= not survey.rows and any(manifest.final for manifest in manifests)
        survey.first_seq = min(kept_from, stored.start) if survey.rows else kept_from
        if is_excerpt(self.collector):
            given = max((c.rows + sum(c.lost.values()) for c in counts), default=0)
            survey.missing = max(given - survey.rows, 0)
        else:
            survey.rotated = stored.absent(0, kept_from)
            survey.missing = 0 if filtered else stored.absent(kept_from, survey.next_seq)
        return survey

    @functools.cached_property
    def process(self) -> Process:
        """The process's row, with the counts of what can really be read."""
        manifests = [directory.manifest for directory in self.directories]
        manifest = max(manifests, key=lambda manifest: manifest.final)
        survey = self.survey
        ended = self._blank
        if manifest is not manifests[0]:
            ended = Batch._empty(manifest.row(), self.collector, 0)
        row = (align(ended, self.clock) if manifest.final else self.last_state()).process
        return msgspec.structs.replace(
            row,
            versions=row.versions or manifest.versions,  # Only a final frame has them.
            events=survey.rows,
            lost=row.lost + survey.missing,
            complete=row.complete and survey.final and not survey.missing,
        )

    def count_without_index(self) -> None:
        """Walks every batch, so that `survey` allows for damage that a time index would hide."""
        for _ in self._merged():
            pass

    def has_gap_since(self, ts: int) -> bool:
        """Whether rows were rotated away or lost before a stored batch that begins after `ts`."""
        ts, cursor = self.clock.raw(ts) if self.clock else ts, 0

        def continues(total: Extent) -> bool:
            return total.first_seq <= cursor and not total.is_sparse

        for extent, _ in () if is_excerpt(self.collector) else self._extents(continues):
            if extent.rows:
                if extent.first_seq > cursor and extent.start_ts > ts:
                    return True
                cursor = max(cursor, extent.next_seq)
        return False

    def last_state(self) -> Batch:
        """A batch without rows that has the last stored process row and open spans."""
        states: list[Batch] = []
        for extent, file in self._extents_newest_first():
            with contextlib.suppress(DamagedFrame, OSError):
                states.append(file.load_state(extent))
                # A file can have later batches than the sync log, with no later rows.
                if not isinstance(file, LoggedBatches) or extent.next_seq < states[0].next_seq:
                    break
        last = max(states, key=lambda state: state.sequence, default=None)
        return align(self.directories[0].blank() if last is None else last, self.clock)

    def batches(
        self,
        *,
        from_seq: int = 0,
        start_ts: int | None = None,
        end_ts: int | None = None,
        scan: Scan | None = None,
        read_ahead: ReadAhead | None = None,
    ) -> Iterator[Batch]:
        """Yields batches in seq order, and skips unread those outside the window.

        They are whole, unless `scan` asks for less.
        """
        windowed = start_ts is not None or end_ts is not None
        if self.clock:  # The window is widened a little, to allow for rounding.
            start_ts = None if start_ts is None else self.clock.raw(start_ts) - 2
            end_ts = None if end_ts is None else self.clock.raw(end_ts) + 2
        cursor, sequence, ended = from_seq, -1, False

        def is_unwanted(total: Extent) -> bool:
            if windowed:
                return total.next_seq <= cursor or not total.overlaps(start_ts, end_ts)
            return total.next_seq < cursor and not total.final

        extents: Iterator[_Found] = (x for x in self._extents(is_unwanted) if not x[0].run)
        loader = None
        if scan:
            loader = self._loader(scan)
            extents = loader.ahead(extents, start_ts, end_ts, read_ahead)
        for extent, file in extents:
            if not extent.rows:
                wanted = not (windowed or ended) and (extent.final or extent.next_seq >= cursor)
            else:
                wanted = extent.next_seq > cursor and extent.overlaps(start_ts, end_ts)
            if not wanted or (batch := self._load(extent, file, loader)) is None:
                continue
            if extent.rows:
                batch = batch._from_seq(cursor) if extent.first_seq < cursor else batch
                cursor = extent.next_seq
            elif batch.sequence <= sequence and not batch.final:
                continue
            sequence, ended = batch.sequence, ended or batch.final
            yield batch

    def batches_newest_first(
        self, *, end_ts: int | None = None, scan: Scan | None = None
    ) -> Iterator[Batch]:
        """Yields the batches with rows, and skips unread those that start after `end_ts`.

        Where files were cut differently, two can overlap.
        """
        if self.clock and end_ts is not None:
            end_ts = self.clock.raw(end_ts) + 2
        cursor, loader = None, self._loader(scan) if scan else None
        for extent, file in self._extents_newest_first(end_ts):
            wanted = extent.rows and (cursor is None or extent.first_seq < cursor)
            wanted = wanted and (end_ts is None or extent.start_ts <= end_ts)
            if wanted and (batch := self._load(extent, file, loader)) is not None:
                cursor = extent.first_seq
                yield batch

    def logged_batches(self) -> list[Batch]:
        found = ((extent, file) for file in self._logs for extent in file.scan(self._warn))
        return [batch for each in found if (batch := self._load(*each)) is not None]

    def with_blobs(self, batch: Batch) -> Iterator[Batch]:
        """`batch` with the stored blobs. If they are large, rowless batches bring some first."""
        blobs: dict[str, bytes] = {}
        size = 0
        paths = [directory.path for directory in self.directories if directory.has_blobs]
        places = {digest: path for path in paths for digest in digests_in(path)}
        for digest, path in places.items():
            if size >= _BLOB_BYTES_A_BATCH:
                yield batch.slice(0, 0)._replace(blobs=blobs, final=False)
                blobs, size = {}, 0
            try:
                blobs[digest] = read_blob(path, digest)
            except Error as error:
                self._warn(f"{error}; skipped it")
            else:
                size += len(blobs[digest])
        yield batch._replace(blobs=blobs) if blobs else batch

    def may_match(self, scan: Scan) -> bool:
        """False if the manifest and the survey show that no row matches the scan's condition."""
        survey = self.survey
        if not scan.condition or not survey.time_range or len(self.directories) > 1:
            return True
        rows = Extent(0, 0, survey.rows, survey.first_seq, survey.next_seq, *survey.time_range)
        return scan.may_match_in(self.directories[0].manifest, rows)

    def _loader(self, scan: Scan) -> Loader:
        return Loader(scan, self.directories[0].manifest, self._blank, self.clock, self._warn)

    def _load(self, extent: Extent, file: EventsFile, loader: Loader | None = None) -> Batch | None:
        try:
            if loader:
                return loader.load(extent, file)
            return align(file.load(extent, self._blank, self._warn), self.clock)
        except DamagedFrame as error:
            self._warn(
                f"{file.data.path} has a damaged batch of {extent.rows:,} rows at byte "
                f"{extent.offset} ({error}); skipped it"
            )
        except OSError as error:
            self._unreadable(file, error)
        return None

    @functools.cached_property
    def _blank(self) -> Batch:
        return self.directories[0].blank()

    @functools.cached_property
    def _logs(self) -> list[EventsFile]:
        if not self.logged:
            return []
        files, directory, from_seq = self._files(), self.directories[0], 0
        if directory.manifest.rotating:  # What has been rotated away must not come back.
            firsts = (next(self._scan(file, None), None) for file in files)
            from_seq = min((found[0].first_seq for found in firsts if found), default=0)
        suffix = files[0].suffix if files else ARCHIVE
        return [LoggedBatches(directory.path, suffix, self.logged, from_seq)]

    def _files(self) -> list[EventsFile]:
        files = [f for each in self.directories for f in each.files if f.suffix in READABLE]
        return sorted(files, key=lambda file: _PREFERENCE[file.suffix])

    def _scan(self, file: EventsFile, suffices: TotalSuffices | None) -> Iterator[_Found]:
        had_damage = file.has_damage
        try:
            for extent in file.scan(self._warn, suffices):
                yield extent, file
        except OSError as error:
            self._unreadable(file, error)
        if file.has_damage and not had_damage:  # The counts may have come from the time index.
            for name in ("survey", "process"):
                vars(self).pop(name, None)

    def _unreadable(self, file: EventsFile, error: OSError) -> None:
        self._warn(f"cannot read {file.data.path}: {error.strerror}; skipped it")

    def _merged(self, suffices: TotalSuffices | None = None) -> Iterator[_Found]:
        # The merge is stable, so the preferred file's copy of a batch comes first.
        files = self._files() + self._logs if self.logged else self._files()
        if len(files) == 1:
            return self._scan(files[0], suffices)
        scans = (self._scan(file, suffices) for file in files)
        return heapq.merge(*scans, key=lambda found: (found[0].first_seq, found[0].rows > 0))

    def _extents(self, suffices: TotalSuffices | None = None) -> Iterator[_Found]:
        if self._listed is not None:
            return iter(self._listed)
        if len(self.directories) == 1:
            return self._merged(suffices)
        # A filtered copy must not hide the rows that lie between its own.
        dense = Ranges()
        for extent, _ in self._merged(_has_no_gap):
            if not extent.is_sparse:
                dense.add(extent.first_seq, extent.next_seq)
        return (
            (extent, file)
            for extent, file in self._merged(suffices)
            if not extent.is_sparse or dense.gaps(extent.first_seq, extent.next_seq)
        )

    def _extents_newest_first(self, end_ts: int | None = None) -> Iterator[_Found]:
        """Files can only be walked forwards, so each pass takes a longer tail than the last.

        Runs of batches that start after `end_ts` are left out.
        """
        if self._listed is not None:
            for _, found in sorted(enumerate(self._listed), key=_recency, reverse=True):
                yield found
            return
        # Packing can change the batches between two passes, so those already yielded are
        # remembered, and not just counted.
        taken: set[tuple[Extent, EventsFile]] = set()
        wanted, floor = 16, math.inf

        def is_late(total: Extent) -> bool:
            return end_ts is not None and total.start_ts > end_ts

        def is_unwanted(total: Extent) -> bool:
            return total.next_seq < floor or is_late(total)

        while True:
            rest = (
                found
                for found in self._extents(is_unwanted)
                if not (is_late(found[0]) if found[0].run else taken and found in taken)
            )
            newest = heapq.nlargest(wanted, enumerate(rest), key=_recency)
            for _, found in newest:
                if found[0].run:
                    floor = found[0].next_seq - wanted
                    break
                taken.add(found)
                yield found
            else:
                if len(newest) < wanted:
                    return
            wanted *= 8


def _recency(numbered: tuple[int, _Found]) -> tuple[int, bool, bool, bool, int, int]:
    number, (extent, file) = numbered
    state = bool(extent.run), extent.final, not extent.rows
    return extent.next_seq, *state, -_PREFERENCE[file.suffix], number


def _has_no_gap(total: Extent) -> bool:
    return not total.is_sparse
