"""Writing the sync log, by which one sync covers the small batches of any number of processes.

The other way to do that is `syncfs`. It also writes out and waits for the job's own files, so a
checkpoint would be flushed early and would hold up our sync for as long as it takes.

The log has at most two segments. Batches go to the newer. Meanwhile the events files that the older
one stands in for are synced, a few at a time, and then it is deleted.
"""

import contextlib
import errno
import itertools
import os
import time
from collections.abc import Callable, Iterable

from hrrstream.store.format._sync_log import segment_file
from hrrstream.store.write._process_directory import ProcessDirectory
from hrrstream.system._directory import Directory, WriteRefused, write_at

File = tuple[ProcessDirectory, str]

_SEGMENT_BYTES = 8 << 20
_WRITES_A_SEGMENT = 8
# On a disk whose syncs keep failing, the segments that are left behind must not fill it. Most
# are far from full, so each counts for the share that it has used.
_MOST_KEPT, _LEAST_SHARE = 2, 1 / 32
# Linux writes a file back after about this long anyway, which leaves its sync little to do.
_SEGMENT_SECONDS = 30.0


class _Segment:
    def __init__(self, host: Directory, name: str) -> None:
        self.name = name
        self.descriptor = host.create_file(name)
        self.size = 0
        self.began = time.monotonic()
        self.files: dict[File, None] = {}
        """The files that have batches in this segment and have not been synced since."""
        self.is_needed = False
        """It may hold the only durable copy of some batches, since their file's sync failed."""


class SyncLog:
    """One collector's sync log. Only one thread at a time may use it."""

    def __init__(
        self, root: Directory, host: str, collector: str, take_room: Callable[[int], None]
    ) -> None:
        """`take_room` is given the size of each write, and raises OSError if it does not fit."""
        self.segment_bytes = _SEGMENT_BYTES
        self._root, self._host, self._collector = root, host, collector
        self._take_room = take_room
        self._numbers = itertools.count()
        self._newer: _Segment | None = None
        self._older: _Segment | None = None
        self._older_files, self._kept = 0, 0.0
        self._links = 0
        """The link count of a segment that still exists: 1, or 0 where links are not counted."""

    @property
    def most_bytes(self) -> int:
        return 2 * (self.segment_bytes + self.segment_bytes // _WRITES_A_SEGMENT)

    def add(self, records: bytes, files: Iterable[File]) -> bool:
        """Returns whether the records are on disk. If not, the files have to be synced."""
        if len(records) > self.segment_bytes // _WRITES_A_SEGMENT:
            return False
        try:
            self._take_room(len(records))
            segment = self._newer or self._begin_segment()
            write_at(segment.descriptor, records, segment.size)
            os.fdatasync(segment.descriptor)
            is_deleted = os.fstat(segment.descriptor).st_nlink < self._links
        except (OSError, WriteRefused):
            return False
        segment.size += len(records)
        segment.files |= dict.fromkeys(files)
        return not is_deleted

    def files_due(self) -> list[File]:
        """The files to sync now: at least one, and enough to empty the older segment in time.

        That is before the newer segment is full.
        """
        if not self._older:
            return []
        room = 1 - (self._newer.size if self._newer else 0) / self.segment_bytes
        count = max(len(self._older.files) - int(self._older_files * room), 1)
        return list(itertools.islice(self._older.files, count))

    def all_files(self) -> list[File]:
        return [file for segment in (self._older, self._newer) if segment for file in segment.files]

    def note_failed(self, files: list[File]) -> None:
        """Linux drops the pages that it could not write, so a later sync would prove nothing."""
        for segment in filter(None, (self._older, self._newer)):
            segment.is_needed |= any(file in segment.files for file in files)

    def note_synced(self, files: list[File]) -> None:
        for segment in filter(None, (self._older, self._newer)):
            for file in files:
                segment.files.pop(file, None)
        if self._older and not self._older.files:
            self._delete(self._older)
            self._older = None
        if not (newer := self._newer) or self._older:
            return
        is_old = time.monotonic() - newer.began >= _SEGMENT_SECONDS
        if not newer.files:
            self._delete(newer)
            self._newer = None
        elif is_old or newer.size >= self.segment_bytes:
            self._older, self._older_files, self._newer = newer, len(newer.files), None

    def _begin_segment(self) -> _Segment:
        with self._root.child(self._host) as host:
            segment = _Segment(host, segment_file(self._collector, next(self._numbers)))
            try:
                self._links = min(os.fstat(segment.descriptor).st_nlink, 1)
                os.fdatasync(host.descriptor)
            except OSError as error:
                if error.errno != errno.EINVAL:  # Some file systems cannot sync a directory.
                    self._delete(segment)
                    raise
        self._newer = segment
        return segment

    def _delete(self, segment: _Segment) -> None:
        with contextlib.suppress(OSError):
            os.close(segment.descriptor)
        if segment.is_needed and self._kept < _MOST_KEPT:
            self._kept += max(segment.size / self.segment_bytes, _LEAST_SHARE)
            return
        with contextlib.suppress(OSError, WriteRefused), self._root.child(self._host) as host:
            host.remove(segment.name)
