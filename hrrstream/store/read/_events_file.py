"""Finding and loading the intact batches of one events file."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from hrrstream.model._batch import Batch
from hrrstream.model._errors import Error
from hrrstream.model._frame import HEADER_SIZE, MAGIC, DamagedFrame, NewerFormat
from hrrstream.store.format._arrow import arrow_header, presumed_header
from hrrstream.store.format._checksum import crc32
from hrrstream.store.format._index import (
    ENTRY_MAGIC,
    ENTRY_SIZE,
    TRAILER_MAGIC,
    TRAILER_SIZE,
    Extent,
    Trailer,
    extent_of,
    frame_extent,
    unpack_entry,
    unpack_trailer,
)
from hrrstream.store.format._layout import (
    ARCHIVE,
    ARROW,
    READABLE,
    events_file,
    index_file,
    name_index_file,
    time_index_file,
)
from hrrstream.store.format._name_index import read_name_index
from hrrstream.store.format._raw_file import RawFile
from hrrstream.store.format._time_index import BATCHES_A_RUN, TimeIndex
from hrrstream.store.read import _decoding
from hrrstream.store.read._replacement import Replacement
from hrrstream.store.read._scan import FULL_DECODER, Decoder

Warn = Callable[[str], None]
TotalSuffices = Callable[[Extent], bool]
"""Tells whether a run's total is enough for the caller, so that its batches need not be walked."""
_Parse = Callable[[bytes, int], tuple[Extent, int] | None]
_Walk = Iterator[tuple[Extent | Trailer | int, int]]

_LAST_FRAME_BYTES = 16 << 10


def ignore(warning: str) -> None:
    """For scans whose caller deals with damage itself."""


class EventsFile:
    """An archive, whose frames describe themselves. `IndexedFile` is every other kind."""

    def __init__(self, directory: Path, number: int, suffix: str, running: bool) -> None:
        self.number = number
        self.suffix = suffix
        self.running = running
        """The file is still being written, so an unfinished end is no damage."""
        self.abandoned = False
        """Its writer is known to have died before closing it."""
        self.data = RawFile(f"{directory}/{events_file(number, suffix)}")
        self.sealed_at: int | None = None
        """Where the trailer ends, once a scan has found the file closed in order."""
        self.owner: tuple[str, int] | None = None
        """Its collector and process, by which it is found again after it has been packed."""
        self.has_damage = False
        """A scan has found damage, so the time index counts rows that cannot be read."""
        self._replacement: Replacement | None = None
        self._last = self._pin() if running and suffix == ARCHIVE else None
        self._next_seq: int | None = None
        """Where the rows of a file that may grow ended, once a scan has come that far."""

    def scan(self, warn: Warn, suffices: TotalSuffices | None = None) -> Iterator[Extent]:
        """Every batch whose description is intact, in seq order, or the totals that suffice."""
        cursor, final, batches = 0, False, self._scan(warn, suffices)
        while True:
            used = self._replacement
            try:
                for extent in self._scan_replacement(used, cursor) if used else batches:
                    cursor, final = max(cursor, extent.next_seq), final or extent.final
                    yield extent
            except FileNotFoundError:
                if not self._find_replacement():
                    raise
            else:
                self._next_seq = None if final or self.sealed_at else cursor
                return

    def _pin(self) -> tuple[Extent, bytes] | None:
        """Keeps the last frame if it is small, since packing would merge it with later rows."""
        ending = self.data.pin(_LAST_FRAME_BYTES)
        frame = ending[max(ending.rfind(MAGIC), 0) :]
        found = self._frame(frame, self.data.size - len(frame))
        return (found[0], frame) if found and found[1] == len(frame) else None

    @property
    def was_replaced(self) -> bool:
        """Whether a packed copy was found in its place, so that its offsets no longer hold."""
        return self._replacement is not None

    def _find_replacement(self) -> bool:
        found = Replacement.of(self.data, self.owner)
        self._replacement = found or self._replacement
        return bool(found)

    def _scan_replacement(self, replacement: Replacement, start: int) -> Iterator[Extent]:
        if self._last:
            yield from replacement.extents(start, self._last[0].first_seq)
            yield self._last[0]
        else:
            yield from replacement.extents(start, self._next_seq)

    def _read_frame(self, extent: Extent) -> bytes:
        if self._last and extent == self._last[0]:
            return self._last[1]
        while True:
            try:
                if replacement := self._replacement:
                    return replacement.frame(extent)
                return self.data.read(extent.offset, extent.size)
            except FileNotFoundError:
                if not self._find_replacement():
                    raise

    def _scan(self, warn: Warn, suffices: TotalSuffices | None) -> Iterator[Extent]:
        rows, damaged = 0, False
        for found, position in self._records(self.data, HEADER_SIZE, MAGIC, self._frame, suffices):
            if isinstance(found, Extent):
                rows += found.rows
                yield found
            elif isinstance(found, Trailer):
                self._check_trailer(found, self.data, position, None if damaged else rows, warn)
                return
            elif position < self.data.size:
                damaged = self.has_damage = True
                warn(f"{self.data.path} is damaged from byte {found} to {position}; skipped that")
            else:
                self._unfinished(self.data, found, warn)
                return
        self._unfinished(self.data, self.data.size, warn)

    def load(
        self, extent: Extent, template: Batch, warn: Warn, decoder: Decoder = FULL_DECODER
    ) -> Batch:
        """Raises DamagedFrame. `template` stands in where the file does not name the process.

        Several threads may call it at once.
        """
        return self._decode_frame(self._read_frame(extent), decoder)

    def outlines(self) -> Iterator[tuple[int, Batch]]:
        """The entries of its name index, if it has one."""
        directory = os.path.dirname(self.data.name)
        yield from read_name_index(
            f"{directory}/{name_index_file(self.number, self.suffix)}", self.owner
        )

    def load_state(self, extent: Extent) -> Batch:
        """The process row and open spans that came with a batch."""
        return self._decode_frame(self._read_frame(extent)).slice(0, 0)

    def verify(self, extent: Extent) -> None:
        self.load_state(extent)

    def _decode_frame(self, frame: bytes, decoder: Decoder = FULL_DECODER) -> Batch:
        try:
            return decoder.frame(frame)
        except NewerFormat as error:
            raise Error(f"{self.data.path}: {error}") from error

    def _frame(self, data: bytes, position: int) -> tuple[Extent, int] | None:
        try:
            extent = frame_extent(data, position)
        except NewerFormat as error:
            raise Error(f"{self.data.path}: {error}") from error
        except DamagedFrame:
            return None
        return extent, extent.size

    def _records(
        self,
        file: RawFile,
        header_size: int,
        magic: bytes,
        parse: _Parse,
        suffices: TotalSuffices | None,
    ) -> _Walk:
        """Like `_walk` over all of `file`, but a run whose total suffices yields only that."""
        if not suffices or self.has_damage or file.size < BATCHES_A_RUN * header_size:
            return self._walk(file, header_size, magic, parse, 0, file.size)

        def descend(totals: list[Extent], position: int, stop: int) -> _Walk:
            for total in totals:
                if (run := total.run) and run.start >= position:
                    yield from self._walk(file, header_size, magic, parse, position, run.start)
                    if suffices(total):
                        yield total, run.stop
                    else:
                        parts = []
                        with contextlib.suppress(OSError):
                            parts = index.parts(total, run)
                        yield from descend(parts, run.start, run.stop)
                    position = run.stop
            yield from self._walk(file, header_size, magic, parse, position, stop)

        top = []
        with contextlib.suppress(OSError):
            index = TimeIndex(file.path.with_name(time_index_file(self.number, self.suffix)))
            top = index.top(file.size, self.data.size)
        # A time index from before the file was packed or trimmed is stale. Its last run then does
        # not end with the batch that it names.
        if top and (run := top[-1].run):
            last = parse(file.read(run.last, header_size), run.last)
            if not last or (run.last + last[1], last[0].next_seq) != (run.stop, top[-1].next_seq):
                top = []
        return descend(top, 0, file.size)

    @staticmethod
    def _walk(
        file: RawFile, header_size: int, magic: bytes, parse: _Parse, position: int, stop: int
    ) -> _Walk:
        """Each record, or the start of a stretch of damage; and where that ends."""
        read = file.buffered()
        damage = None
        while position < stop:
            data = read(position, max(header_size, TRAILER_SIZE))
            record: tuple[Extent | Trailer, int] | None
            if trailer := unpack_trailer(data, file.name):
                record = trailer, TRAILER_SIZE
            else:
                record = parse(data, position) if len(data) >= header_size else None
            if record is None or position + record[1] > stop:
                damage = position if damage is None else damage
                position = file.find((magic, TRAILER_MAGIC), position + 1)
                continue
            if damage is not None:
                yield damage, position
                damage = None
            position += record[1]
            yield record[0], position
        if damage is not None:
            yield damage, stop

    def _check_trailer(
        self, trailer: Trailer, file: RawFile, end: int, rows: int | None, warn: Warn
    ) -> None:
        self.sealed_at = end
        if rows is not None and rows != trailer.rows:
            warn(f"{self.data.path} holds {rows:,} rows, but its trailer counts {trailer.rows:,}")
        if end < file.size:
            warn(f"{file.path} has {file.size - end:,} bytes after its trailer; ignored them")

    def _unfinished(self, file: RawFile, good: int, warn: Warn) -> None:
        if self.abandoned and good == file.size:
            # The same words for all of a capture's files, so that they are said once.
            warn(
                f"the collector of {file.path.parent.parent.parent} was killed, so the last rows "
                "may be missing; run `hrrstream repair`"
            )
        elif not self.running:
            how = (
                f"is cut short or damaged at byte {good}" if good < file.size else "has no trailer"
            )
            warn(
                f"{file.path} {how}, so its last rows may be missing; "
                "if the collector was killed, run `hrrstream repair`"
            )


class IndexedFile(EventsFile):
    """A file in a foreign format, with checksums and the rest in an index beside it."""

    def __init__(self, directory: Path, number: int, suffix: str, running: bool) -> None:
        # The index is measured first, because an entry is written after its batch.
        try:
            self.index: RawFile | None = RawFile(directory / index_file(number, suffix))
        except FileNotFoundError:
            self.index = None
        super().__init__(directory, number, suffix, running)
        self.header: Extent | None = None
        self.template: Batch | None = None
        """A rowless batch that names the process for the batches that the index lacks."""

    def scan(self, warn: Warn, suffices: TotalSuffices | None = None) -> Iterator[Extent]:
        covered = rows = 0
        damaged = False
        index = self.index
        entries = (
            self._records(index, ENTRY_SIZE, ENTRY_MAGIC, self._entry, suffices) if index else ()
        )
        for found, position in entries:
            assert self.index
            if isinstance(found, int):
                damaged = True
                if position < self.index.size:
                    self.has_damage = True
                    warn(f"{self.index.path} is damaged from byte {found} to {position}")
                continue
            start = found.offset if isinstance(found, Extent) else found.size
            if damaged and covered < start:
                yield from self._unindexed(covered, start, warn)
            covered = start + found.size if isinstance(found, Extent) else start
            if covered > self.data.size:
                if not self.running:  # Another host can see the index grow before the file does.
                    warn(
                        f"{self.data.path} is cut short at byte {self.data.size}, so its last rows "
                        "may be missing; `hrrstream repair` trims it for other readers"
                    )
                return
            if isinstance(found, Trailer):
                self._check_trailer(found, self.index, position, None if damaged else rows, warn)
                return
            if found.is_header:
                self.header = found
                if not self._intact(found):
                    warn(f"{self.data.path} has a damaged header; assuming the usual one")
            else:
                rows += found.rows
                yield found
        if not self.running:
            if self.index:
                self._unfinished(self.index, self.index.size, warn)
            elif self.suffix in READABLE:
                warn(f"{self.data.path} has no index, so damage in it can go unnoticed")
            yield from self._unindexed(covered, self.data.size, warn)

    def load(
        self, extent: Extent, template: Batch, warn: Warn, decoder: Decoder = FULL_DECODER
    ) -> Batch:
        if extent.state_size:
            try:
                template = self.load_state(extent)
            except DamagedFrame:
                if not extent.rows:
                    raise
                warn(f"the index of {self.data.path} is damaged at byte {extent.state_offset}")
                template = template._replace(sequence=extent.sequence, final=extent.final)
        if not decoder.may_match(template) or not (data := self._checked(extent)):
            return template
        return _decoding.decode(self.suffix, self._header_bytes(), data, template, decoder, extent)

    def load_state(self, extent: Extent) -> Batch:
        if not self.index or not extent.state_size:
            raise DamagedFrame("its index entry is missing")
        return self._decode_frame(self.index.read(extent.state_offset, extent.state_size))

    def verify(self, extent: Extent) -> None:
        self._checked(extent)

    def _checked(self, extent: Extent) -> bytes:
        data = self.data.read(extent.offset, extent.size)
        if len(data) != extent.size or crc32(data) != extent.checksum:
            raise DamagedFrame("its checksum is wrong")
        return data

    def _intact(self, extent: Extent) -> bool:
        return crc32(self.data.read(extent.offset, extent.size)) == extent.checksum

    def _header_bytes(self) -> bytes:
        if self.suffix != ARROW:
            return b""
        if self.header and self.header.checksum != _usual_header_checksum():
            data = self.data.read(0, self.header.size)
            if crc32(data) == self.header.checksum:
                return data
        return arrow_header()

    def _entry(self, data: bytes, position: int) -> tuple[Extent, int] | None:
        assert self.index
        extent = unpack_entry(data, position, self.index.name)
        return (extent, ENTRY_SIZE + extent.state_size) if extent else None

    def _unindexed(self, start: int, stop: int, warn: Warn) -> Iterator[Extent]:
        if self.suffix not in READABLE or self.template is None:
            return
        for offset, size in _decoding.split(self.suffix, self.data, start, stop):
            data = self.data.read(offset, size)
            if self.suffix == ARROW and offset == 0:
                checksum = crc32(presumed_header(data))
                self.header = Extent(0, size, checksum=checksum, is_header=True)
                continue
            try:
                batch = _decoding.decode(self.suffix, self._header_bytes(), data, self.template)
            except DamagedFrame as error:
                warn(f"{self.data.path} is damaged at byte {offset}: {error}")
                continue
            warn(f"{self.data.path} has rows that no index entry covers; read them unchecked")
            yield extent_of(batch, offset, data, 0)


@functools.cache
def _usual_header_checksum() -> int:
    return crc32(arrow_header())


def open_events(directory: Path, number: int, suffix: str, *, running: bool = False) -> EventsFile:
    kind = EventsFile if suffix == ARCHIVE else IndexedFile
    return kind(directory, number, suffix, running)


def size_on_disk(file: EventsFile) -> int:
    return file.data.size + (file.index.size if isinstance(file, IndexedFile) and file.index else 0)
