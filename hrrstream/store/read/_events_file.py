"""Finding and loading the intact batches of one events file."""

from collections.abc import Callable, Iterator
from pathlib import Path

from hrrstream.model._batch import Batch
from hrrstream.model._errors import Error
from hrrstream.model._frame import HEADER_SIZE, MAGIC, DamagedFrame, NewerFormat, read_header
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
    unpack_entry,
    unpack_trailer,
)
from hrrstream.store.format._layout import (
    ARCHIVE,
    ARROW,
    READABLE,
    events_file,
    index_file,
)
from hrrstream.store.format._raw_file import RawFile
from hrrstream.store.read import _decoding
from hrrstream.store.read._scan import WHOLE, Decoder

Warn = Callable[[str], None]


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
        self.data = RawFile(directory / events_file(number, suffix))
        self.sealed_at: int | None = None
        """Where the trailer ends, once a scan has found the file closed in order."""

    def scan(self, warn: Warn) -> Iterator[Extent]:
        """Every batch whose description is intact, in seq order."""
        rows, damaged = 0, False
        for found, position in self._walk(self.data, HEADER_SIZE, MAGIC, self._frame):
            if isinstance(found, Extent):
                rows += found.rows
                yield found
            elif isinstance(found, Trailer):
                self._check_trailer(found, self.data, position, None if damaged else rows, warn)
                return
            elif position < self.data.size:
                damaged = True
                warn(f"{self.data.path} is damaged from byte {found} to {position}; skipped that")
            else:
                self._unfinished(self.data, found, warn)
                return
        self._unfinished(self.data, self.data.size, warn)

    def load(self, extent: Extent, template: Batch, warn: Warn, decoder: Decoder = WHOLE) -> Batch:
        """Raises DamagedFrame. `template` stands in where the file does not name the process.

        Several threads may call it at once.
        """
        return self._decode_frame(self.data.read(extent.offset, extent.size), decoder)

    def load_state(self, extent: Extent) -> Batch:
        """The process row and open spans that came with a batch."""
        return self._decode_frame(self.data.read(extent.offset, extent.size)).slice(0, 0)

    def verify(self, extent: Extent) -> None:
        self.load_state(extent)

    def _decode_frame(self, frame: bytes, decoder: Decoder = WHOLE) -> Batch:
        try:
            return decoder.frame(frame)
        except NewerFormat as error:
            raise Error(f"{self.data.path}: {error}") from error

    def _frame(self, data: bytes, position: int) -> tuple[Extent, int] | None:
        try:
            h = read_header(data)
        except NewerFormat as error:
            raise Error(f"{self.data.path}: {error}") from error
        except DamagedFrame:
            return None
        times = h.start_ts or 0, h.end_ts or 0
        seqs = h.first_seq, h.next_seq
        return Extent(position, h.size, h.rows, *seqs, *times, h.final, h.unended), h.size

    @staticmethod
    def _walk(
        file: RawFile,
        header_size: int,
        magic: bytes,
        parse: Callable[[bytes, int], tuple[Extent, int] | None],
    ) -> Iterator[tuple[Extent | Trailer | int, int]]:
        """Each record, or the start of a stretch of damage; and where that ends."""
        read = file.buffered()
        position = 0
        damage = None
        while position < file.size:
            data = read(position, max(header_size, TRAILER_SIZE))
            record: tuple[Extent | Trailer, int] | None
            if trailer := unpack_trailer(data, file.path):
                record = trailer, TRAILER_SIZE
            else:
                record = parse(data, position) if len(data) >= header_size else None
            if record is None or position + record[1] > file.size:
                damage = position if damage is None else damage
                position = file.find((magic, TRAILER_MAGIC), position + 1)
                continue
            if damage is not None:
                yield damage, position
                damage = None
            position += record[1]
            yield record[0], position
        if damage is not None:
            yield damage, file.size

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

    def scan(self, warn: Warn) -> Iterator[Extent]:
        covered = rows = 0
        damaged = False
        entries = self._walk(self.index, ENTRY_SIZE, ENTRY_MAGIC, self._entry) if self.index else ()
        for found, position in entries:
            assert self.index
            if isinstance(found, int):
                damaged = True
                if position < self.index.size:
                    warn(f"{self.index.path} is damaged from byte {found} to {position}")
                continue
            start = found.offset if isinstance(found, Extent) else found.size
            if damaged and covered < start:
                yield from self._unindexed(covered, start, warn)
            covered = start + found.size if isinstance(found, Extent) else start
            if covered > self.data.size:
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

    def load(self, extent: Extent, template: Batch, warn: Warn, decoder: Decoder = WHOLE) -> Batch:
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
        if self.header:
            data = self.data.read(0, self.header.size)
            if crc32(data) == self.header.checksum:
                return data
        return arrow_header()

    def _entry(self, data: bytes, position: int) -> tuple[Extent, int] | None:
        assert self.index
        extent = unpack_entry(data, position, self.index.path)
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


def open_events(directory: Path, number: int, suffix: str, *, running: bool = False) -> EventsFile:
    kind = EventsFile if suffix == ARCHIVE else IndexedFile
    return kind(directory, number, suffix, running)


def size_on_disk(file: EventsFile) -> int:
    return file.data.size + (file.index.size if isinstance(file, IndexedFile) and file.index else 0)
