"""Packing a slow job's archives in the background.

A frame takes some 400 bytes besides its rows, so a job with an event a second fills its archive
with little else. The packer writes a copy in which small frames are joined, syncs it, and renames
it over the archive. The name thus leads to all the rows, once each, at every moment: for a reader,
for a program that copies the capture, and after a kill or a power cut.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from hrrstream.model._batch import Batch
from hrrstream.model._coalesce import SMALL_ROWS, coalesced
from hrrstream.model._errors import Error
from hrrstream.model._frame import MAGIC, MINOR
from hrrstream.store.format._index import TRAILER_MAGIC, Extent, frame_extent
from hrrstream.store.write._appender import Appender
from hrrstream.store.write._process_directory import ProcessDirectory
from hrrstream.store.write._shared_output import SharedOutput
from hrrstream.store.write._worker import Worker
from hrrstream.system._directory import Directory, temporary_name

PACE_SECONDS = 2.0
"""At most one growing file is packed in this time, since a job's ranks all come due at once."""
# Each packing copies the whole file, so later rows go to a new one once it has this size.
_FULL_BYTES = 4 << 20
_LARGEST_FILE = 4 * _FULL_BYTES
_COPIED_BYTES_A_FRAME = 4096
_FEWEST_FRAMES, _FEWEST_AT_THE_END = 256, 8
# Packing is worth a copy if small frames are at least this fraction of a file, or of its growth.
_LEAST_SHARE = 1 / 16
_LARGEST_JOINED_FRAME = 1 << 20
_LEVEL = 9
# The collector cuts off a sink that takes 10 s to close. What is left unpacked is just as valid.
_CLOSING_SECONDS = 4.0
_LOCK_SECONDS = 0.1

Accounting = Callable[[ProcessDirectory, Appender], AbstractContextManager[None]]


class Packer:
    """`note_growth` and `note_sealed` are called with `lock` held, which guards the files."""

    def __init__(self, shared: SharedOutput, lock: threading.Lock, replacing: Accounting) -> None:
        self._shared, self._lock, self._replacing = shared, lock, replacing
        self._growing: dict[Appender, ProcessDirectory] = {}
        self._sealed: dict[Appender, ProcessDirectory] = {}
        self._deadline = float("inf")
        self.worker = Worker("hrrstream pack", self._work, PACE_SECONDS)

    def note_growth(self, directory: ProcessDirectory, file: Appender) -> bool:
        """Returns whether the file is too large to be packed again, and should be sealed."""
        frames = max(_FEWEST_FRAMES, min(file.loose.since, _FULL_BYTES) // _COPIED_BYTES_A_FRAME)
        if file.loose.frames < frames:
            return False
        if file.loose.size < (file.size - file.loose.since) * _LEAST_SHARE:
            file.count_loose_afresh()
            return False
        self._growing[file] = directory
        return file.size > _FULL_BYTES

    def note_sealed(self, directory: ProcessDirectory, file: Appender) -> None:
        self._growing.pop(file, None)
        enough = file.loose.frames >= _FEWEST_AT_THE_END
        if enough and file.size <= min(file.loose.size / _LEAST_SHARE, _LARGEST_FILE):
            self._sealed[file] = directory
            self.worker.ask()

    def close(self) -> None:
        """Packs the sealed files for as long as there is time."""
        self._deadline = time.monotonic() + _CLOSING_SECONDS
        self.worker.stop()
        self._work()

    def _work(self) -> None:
        self._pack_first(self._growing)
        while self._sealed and time.monotonic() < self._deadline:
            self._pack_first(self._sealed)

    def _pack_first(self, queue: dict[Appender, ProcessDirectory]) -> None:
        if not queue:
            return
        with self._lock:
            if not (file := next(iter(queue), None)):
                return
            directory = queue.pop(file)
        try:
            with directory.open() as opened:
                self._pack(directory, opened, file)
        except (OSError, Error):
            # The file is still whole. Its writer reports a full disk or a deletion, and readers
            # report damage, so this only waits for as many frames again before the next attempt.
            with self._lock:
                file.count_loose_afresh()
                self._growing.pop(file, None)

    def _pack(self, directory: ProcessDirectory, opened: Directory, file: Appender) -> None:
        name, temporary = file.names[0], temporary_name()
        with contextlib.ExitStack() as cleanup:
            source = opened.open_file(name)
            cleanup.callback(os.close, source)
            with self._lock:
                size, sealed = file.size, file.sealed
            frames = list(_joined(_read(source, 0, size)))
            self._shared.reserve.take(sum(map(len, frames)))
            packed = file.start_copy(opened, temporary)
            cleanup.callback(opened.remove, temporary)
            cleanup.callback(packed.close)
            for frame in frames:
                packed.append_frame(frame)
            packed.count_loose_afresh()
            if sealed:
                packed.seal(keep_open=True)

            def catch_up() -> None:
                nonlocal size
                start, size = size, file.size
                for frame, _ in _frames(_read(source, start, size)):
                    packed.append_frame(frame)

            while self._wait_for_writer():
                # Syncs are paused here. Otherwise a sync of the old file could promise rows that
                # the copy has not synced, and a power cut after the rename would lose them.
                with self._shared.syncer.paused():
                    catch_up()
                    packed.sync()
                    # A stuck write must not hold up the other sinks' syncs.
                    if not self._lock.acquire(timeout=_LOCK_SECONDS):
                        continue
                    try:
                        if file.sealed == sealed and _is_in_place(opened, file, source):
                            catch_up()
                            with self._replacing(directory, file):
                                file.replace_with(packed, opened)
                            self._growing.pop(file, None)
                    finally:
                        self._lock.release()
                    return

    def _wait_for_writer(self) -> bool:
        """Returns once no write is under way, or with False when time is up.

        Pausing the syncs again and again instead would starve them, as locks are not fair.
        """
        while time.monotonic() < self._deadline:
            if self._lock.acquire(timeout=_LOCK_SECONDS):
                self._lock.release()
                return True
        return False


def _is_in_place(directory: Directory, file: Appender, source: int) -> bool:
    """False if the file was rotated away meanwhile, or if someone deleted, replaced or cut it."""
    status = directory.check(file.names[0])
    if not status or file.given_up:
        return False
    return os.path.samestat(status, os.fstat(source)) and status.st_size >= file.size


def _read(descriptor: int, start: int, stop: int) -> memoryview:
    if stop > _LARGEST_FILE:  # The job has turned fast since its file came due.
        raise Error("the file is too large to be copied")
    data = os.pread(descriptor, stop - start, start)
    if len(data) < stop - start:
        raise Error("the file was cut")
    return memoryview(data)


def _frames(data: memoryview) -> Iterator[tuple[memoryview, Extent]]:
    """Raises an Error at damage, which a copy would hide from `info --verify`."""
    position = 0
    while position < len(data) and data[position : position + len(TRAILER_MAGIC)] != TRAILER_MAGIC:
        extent = frame_extent(data[position:], position)
        position += extent.size
        yield data[extent.offset : position], extent


def _joined(data: memoryview) -> Iterator[bytes | memoryview]:
    """The same rows in fewer frames. Frames that have nothing to join are not decoded."""
    for group in _groups(data):
        if len(group) == 1:
            yield group[0]
        else:
            yield from (batch.encode(_LEVEL) for batch in coalesced(map(Batch.decode, group)))


def _groups(data: memoryview) -> Iterator[list[memoryview]]:
    group: list[memoryview] = []
    rows = size = 0
    next_seq = None
    for frame, extent in _frames(data):
        joins = _can_join(frame, extent)
        rows, size = rows + extent.rows, size + extent.size
        fits = rows <= SMALL_ROWS and size <= _LARGEST_JOINED_FRAME
        # Nothing is joined across missing rows, which would pass for a filter.
        if group and not (joins and fits and extent.first_seq == next_seq):
            yield group
            group, rows, size = [], extent.rows, extent.size
        group.append(frame)
        next_seq = extent.next_seq if joins else None
    if group:
        yield group


def _can_join(frame: memoryview, extent: Extent) -> bool:
    # Re-encoding would drop what a later minor version added. A frame with a span that never ended
    # stays small, since every later time window has to read it.
    is_known = frame[len(MAGIC) + 1] <= MINOR
    return is_known and not extent.unended and not extent.is_sparse
