"""The two fixed-size records that the store adds to events: index entries and trailers."""

import struct
import zlib
from pathlib import Path
from typing import NamedTuple

from hrrstream.model._batch import Batch
from hrrstream.model._frame import Bytes, read_header
from hrrstream.store.format._checksum import crc32
from hrrstream.store.format._layout import VERSION, newer_version

ENTRY_MAGIC = b"HRRI"
_ENTRY = struct.Struct("<4sHHQQIIQQQqqQ")
_CHECKSUM = struct.Struct("<I")
ENTRY_SIZE = _ENTRY.size + _CHECKSUM.size
FINAL, UNENDED, _HEADER = 1, 2, 4

_TRAILER = struct.Struct("<12sHxxQQQ")
TRAILER_SIZE = _TRAILER.size + _CHECKSUM.size
# To zstd this is a skippable frame.
TRAILER_MAGIC = struct.pack("<II4s", 0x184D2A5F, TRAILER_SIZE - 8, b"HRRT")


class RunPosition(NamedTuple):
    """The position of the consecutive batches that one entry of a time index summarizes."""

    start: int
    stop: int
    """`start` and `stop` are offsets in the file that readers walk: an archive, or else the index.
    """
    last: int
    """The offset of the last batch in that file."""
    number: int
    below: int
    """`number` is the entry's own, and the `below` entries just before it are its descendants."""


class Extent(NamedTuple):
    """Where one batch lies in an events file, and what is known of it without decoding."""

    offset: int
    size: int
    rows: int = 0
    first_seq: int = 0
    next_seq: int = 0
    start_ts: int = 0
    end_ts: int = 0
    final: bool = False
    unended: bool = False
    """Some row is a span that never ended, and so reaches past `end_ts`."""
    # The rest comes from an index.
    checksum: int | None = None
    sequence: int = 0
    state_size: int = 0
    """The length of the rowless frame after the entry, with the process row and open spans."""
    state_offset: int = 0
    is_header: bool = False
    """Whether this extent is the file's header, such as the Arrow schema, and not a batch."""
    run: RunPosition | None = None
    """Set if this extent is the total of a run of batches, taken from a time index."""

    @property
    def is_sparse(self) -> bool:
        return self.rows < self.next_seq - self.first_seq

    def overlaps(self, start_ts: int | None, end_ts: int | None) -> bool:
        reaches = start_ts is None or self.end_ts >= start_ts or self.unended
        return reaches and (end_ts is None or self.start_ts <= end_ts)


class Trailer(NamedTuple):
    rows: int
    batches: int
    size: int
    """The bytes of the events file, not counting this trailer."""


def checksummed(body: bytes) -> bytes:
    return body + _CHECKSUM.pack(zlib.crc32(body))


def checked_fields(
    data: bytes, layout: struct.Struct, magic: bytes, path: str | Path
) -> list[int] | None:
    size = layout.size
    if not data.startswith(magic) or data[: size + _CHECKSUM.size] != checksummed(data[:size]):
        return None
    _, version, *fields = layout.unpack_from(data)
    if version > VERSION:
        raise newer_version(path, version)
    return fields


def pack_entry(extent: Extent) -> bytes:
    e = extent
    where = e.offset, e.size, e.checksum, e.state_size
    what = e.rows, e.first_seq, e.next_seq, e.start_ts, e.end_ts, e.sequence
    flags = FINAL * e.final | UNENDED * e.unended | _HEADER * e.is_header
    return checksummed(_ENTRY.pack(ENTRY_MAGIC, VERSION, flags, *where, *what))


def unpack_entry(data: bytes, position: int, path: str | Path) -> Extent | None:
    if not (fields := checked_fields(data, _ENTRY, ENTRY_MAGIC, path)):
        return None
    flags, offset, size, checksum, state_size, rows, first, following, start, end, sequence = fields
    return Extent(
        *(offset, size, rows, first, following, start, end),
        final=bool(flags & FINAL),
        unended=bool(flags & UNENDED),
        checksum=checksum,
        sequence=sequence,
        state_size=state_size,
        state_offset=position + ENTRY_SIZE,
        is_header=bool(flags & _HEADER),
    )


def pack_trailer(trailer: Trailer) -> bytes:
    return checksummed(_TRAILER.pack(TRAILER_MAGIC, VERSION, *trailer))


def unpack_trailer(data: bytes, path: str | Path) -> Trailer | None:
    fields = checked_fields(data, _TRAILER, TRAILER_MAGIC, path)
    return Trailer(*fields) if fields else None


def frame_extent(header: Bytes, offset: int) -> Extent:
    """Raises DamagedFrame or NewerFormat."""
    h = read_header(header)
    times = h.start_ts or 0, h.end_ts or 0
    return Extent(offset, h.size, h.rows, h.first_seq, h.next_seq, *times, h.final, h.unended)


def extent_of(
    batch: Batch, offset: int, data: bytes | bytearray | memoryview, state_size: int
) -> Extent:
    return Extent(
        *(offset, len(data), len(batch), batch.first_seq, batch.next_seq),
        *(batch.start_ts or 0, batch.end_ts or 0),
        final=batch.final,
        unended=batch._has_unended_span,
        checksum=crc32(data),
        sequence=batch.sequence,
        state_size=state_size,
    )
