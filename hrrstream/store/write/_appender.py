"""Adding whole batches to one events file and its index."""

import contextlib
import dataclasses
import os
import time
from typing import NamedTuple

from hrrstream.model._batch import Batch
from hrrstream.store.format._checksum import crc32
from hrrstream.store.format._index import (
    ENTRY_SIZE,
    Extent,
    Trailer,
    extent_of,
    frame_extent,
    pack_entry,
    pack_trailer,
)
from hrrstream.store.format._layout import (
    ARCHIVE,
    READABLE,
    events_file,
    index_file,
    name_index_file,
    time_index_file,
)
from hrrstream.store.format._name_index import NameIndexBuilder
from hrrstream.store.format._time_index import TimeIndexBuilder
from hrrstream.system._directory import Directory, WriteRefused, temporary_name, write_at

Buffer = bytes | bytearray | memoryview

# The end of a file stays in the page cache for live readers. The rest has been synced by then.
_CACHED_BYTES, _STEP = 64 << 20, 8 << 20
_LOOSE_ROWS = 128


class FileFormat(NamedTuple):
    suffix: str
    header: bytes = b""
    footer: bytes = b""
    commit_bytes: int = 0

    @property
    def indexed(self) -> bool:
        return self.suffix != ARCHIVE


@dataclasses.dataclass
class LooseFrames:
    """The small batches, not yet packed, that a file has received since its size was `since`."""

    since: int = 0
    frames: int = 0
    size: int = 0


@dataclasses.dataclass
class AidFile:
    """A time index or a name index on disk. Readers can do without either."""

    name: str
    size: int = 0

    def append(self, directory: Directory, entries: bytearray) -> None:
        """Empties `entries`. After an error they wait for the next call, which is harmless."""
        if not self.size:
            directory.remove(self.name)
        if entries:
            descriptor = (directory.open_file if self.size else directory.create_file)(self.name)
            try:
                write_at(descriptor, bytes(entries), self.size)
            finally:
                os.close(descriptor)
            self.size += len(entries)
            entries.clear()


class Appender:
    """Appends to one events file. It may be closed at any time, and resumed with `open`."""

    def __init__(self, format: FileFormat, number: int) -> None:
        self.number = number
        self.names = [events_file(number, format.suffix)]
        if format.indexed:
            self.names.append(index_file(number, format.suffix))
        self._times = AidFile(time_index_file(number, format.suffix))
        self._names = AidFile(name_index_file(number, format.suffix))
        self.aids = self._times, self._names
        self.size = self.index_size = 0
        self.rows = self.batches = self.next_seq = 0
        self.sealed = False
        self.given_up = False
        """Its rows have been counted as lost, or as rotated away."""
        self.loose = LooseFrames()
        self.time_index, self.name_index = TimeIndexBuilder(), NameIndexBuilder()
        self.blobs: dict[str, int] = {}
        """Under rotation, the size of each blob that came with this file, by digest."""
        self.first_write = self.last_write = time.monotonic_ns()
        self._format = format
        self._descriptors: list[int] = []
        self._links = 0
        """The link count of a file that still exists: 1, or 0 where links are not counted."""

    @property
    def is_open(self) -> bool:
        return bool(self._descriptors)

    @property
    def footprint(self) -> int:
        return self.size + self.index_size + self._times.size + self._names.size

    def is_intact(self) -> bool:
        """False if someone has deleted or cut the open files."""
        statuses = zip(map(os.fstat, self._descriptors), (self.size, self.index_size), strict=False)
        return all(x.st_nlink >= self._links and x.st_size >= size for x, size in statuses)

    def create(self, directory: Directory) -> None:
        header = self._format.header
        temporary = temporary_name() if header else self.names[0]
        created = []
        try:
            # The index comes first and the file is named last, so no reader finds half a file.
            for name in [*self.names[1:], temporary]:
                self._descriptors.insert(0, directory.create_file(name))
                created.append(name)
            self._links = min(os.fstat(self._descriptors[0]).st_nlink, 1)
            if header:
                write_at(self._descriptors[0], header, 0)
                entry = Extent(0, len(header), checksum=crc32(header), is_header=True)
                self._append_index(pack_entry(entry))
                directory.check(self.names[0])
                directory.rename(temporary, self.names[0])
                self.size = len(header)
        except BaseException:
            self.close()
            for name in created:
                directory.remove(name)
            raise

    def open(self, directory: Directory) -> None:
        try:
            for name in self.names:
                self._descriptors.append(directory.open_file(name))
            self._links = min(os.fstat(self._descriptors[0]).st_nlink, 1)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        while self._descriptors:
            # NFS reports late write errors here; syncing reports them too.
            with contextlib.suppress(OSError):
                os.close(self._descriptors.pop())

    def append(self, batch: Batch, data: Buffer, state: bytes) -> None:
        """Writes the whole batch, or after an error none of it."""
        try:
            self._write_body(data)
            if self._format.indexed:
                extent = extent_of(batch, self.size, data, len(state))
                extent = extent._replace(state_offset=self.index_size + ENTRY_SIZE)
                self._append_index(pack_entry(extent) + state)
            else:
                extent = frame_extent(data, self.size)
        except BaseException:
            self._roll_back()
            raise
        self._uncache(len(data))
        self.size += len(data)
        self.count(extent)
        if self._format.suffix in READABLE:
            self.name_index.add(batch)
        self.last_write = time.monotonic_ns()

    def count(self, extent: Extent) -> None:
        """Notes a batch that the file holds."""
        self.rows += extent.rows
        self.batches += 1
        self.next_seq = max(self.next_seq, extent.next_seq)
        if extent.rows < _LOOSE_ROWS:
            self.loose.frames += 1
            self.loose.size += extent.size
        if self._format.indexed:
            start, stop = extent.state_offset - ENTRY_SIZE, extent.state_offset + extent.state_size
        else:
            start, stop = extent.offset, extent.offset + extent.size
        self.time_index.add(extent, start, stop)

    def count_loose_afresh(self) -> None:
        self.loose = LooseFrames(since=self.size)

    def write_aids(self, directory: Directory) -> None:
        self._times.append(directory, self.time_index.unwritten)
        if self.name_index.unwritten:
            self._names.append(directory, self.name_index.unwritten)

    def start_copy(self, directory: Directory, name: str) -> "Appender":
        """An empty archive under a temporary name, which `replace_with` can take."""
        copy = Appender(self._format, self.number)
        copy.names = [name]
        copy.create(directory)
        return copy

    def append_frame(self, frame: Buffer) -> None:
        write_at(self._descriptors[0], frame, self.size)
        self.count(frame_extent(frame, self.size))
        self.size += len(frame)

    def sync(self) -> None:
        os.fdatasync(self._descriptors[0])

    def replace_with(self, copy: "Appender", directory: Directory) -> None:
        """Renames a copy with the same rows over this archive, which is left closed."""
        if (copy.rows, copy.next_seq) != (self.rows, self.next_seq):
            raise WriteRefused("the packed copy has other rows than the archive")
        directory.rename(copy.names[0], self.names[0])
        self.close()
        self.size, self.batches, self.loose = copy.size, copy.batches, copy.loose
        self.time_index, self._times.size = copy.time_index, 0
        with contextlib.suppress(OSError, WriteRefused):
            self.write_aids(directory)

    def seal(self, *, keep_open: bool = False) -> None:
        footer = self._format.footer
        trailer = pack_trailer(Trailer(self.rows, self.batches, self.size + len(footer)))
        try:
            if self._format.indexed:
                write_at(self._descriptors[0], footer, self.size)
                self._append_index(trailer)
                self.size += len(footer)
            else:
                write_at(self._descriptors[0], trailer, self.size)
                self.size += len(trailer)
        except BaseException:
            self._roll_back()
            raise
        else:
            self.sealed = True
        finally:
            if not keep_open:
                self.close()

    def _write_body(self, data: Buffer) -> None:
        descriptor, commit = self._descriptors[0], self._format.commit_bytes
        if not 0 < commit < len(data):
            write_at(descriptor, data, self.size)
            return
        # A long write shows to readers a page at a time. So the file grows in one step, and
        # until the first bytes go in, last, it reads as zeros: to Arrow, the end of the stream.
        view = memoryview(data)
        write_at(descriptor, view[-1:], self.size + len(view) - 1)
        write_at(descriptor, view[commit:-1], self.size + commit)
        write_at(descriptor, view[:commit], self.size)

    def _uncache(self, growth: int) -> None:
        """A fast writer would crowd the job's own files out of memory, and pay for fresh pages."""
        start, stop = ((size - _CACHED_BYTES) // _STEP for size in (self.size, self.size + growth))
        if 0 <= start < stop:
            with contextlib.suppress(OSError):
                span = start * _STEP, (stop - start) * _STEP
                os.posix_fadvise(self._descriptors[0], *span, os.POSIX_FADV_DONTNEED)

    def _append_index(self, data: bytes) -> None:
        write_at(self._descriptors[-1], data, self.index_size)
        self.index_size += len(data)

    def _roll_back(self) -> None:
        # If this fails too, the next batch is written over the remains.
        for descriptor, size in zip(self._descriptors, (self.size, self.index_size), strict=False):
            with contextlib.suppress(OSError):
                os.ftruncate(descriptor, size)
