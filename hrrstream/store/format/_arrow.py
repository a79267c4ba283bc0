"""The framing of Arrow IPC streams, written and read.

nanoarrow decodes the columns. It can neither compress a message nor step over one, so this file
builds and parses the FlatBuffer at the start of each message itself.
"""

import functools
import io
import struct
from collections.abc import Iterable
from typing import Any

import zstandard

from hrrstream import _native
from hrrstream.model._batch import Batch
from hrrstream.model._errors import Error
from hrrstream.model._schema import events_schema
from hrrstream.store.format._raw_file import RawFile

_CONTINUATION = b"\xff\xff\xff\xff"
PREFIX_BYTES = 8
"""Each message starts with the continuation marker and the length of its FlatBuffer."""
END_OF_STREAM = _CONTINUATION + bytes(4)
_MAX_METADATA_BYTES = 1 << 20
# Fields of Message, RecordBatch and BodyCompression in Arrow's Message.fbs.
_HEADER, _BODY_LENGTH = 2, 3
_LENGTH, _NODES, _BUFFERS, _COMPRESSION = range(4)
_CODEC = 0
_ZSTD, _NOT_COMPRESSED = 1, -1
_LEVEL = 1
# This level is for the JSON in a busy job's `args`, which at level 1 would take longer than all
# other columns together. It shrinks only long repeats, and passes over the rest at the speed of a
# copy.
_QUICKEST_LEVEL = -1000

_Pairs = list[tuple[int, int]]


@functools.cache
def arrow_header() -> bytes:
    """The schema message that this release writes."""
    import nanoarrow
    from nanoarrow.ipc import StreamWriter

    out = io.BytesIO()
    with StreamWriter.from_writable(out) as writer:
        writer.write_stream(nanoarrow.c_array([], nanoarrow.c_schema(events_schema())))
    data = out.getvalue()
    return data[: PREFIX_BYTES + int.from_bytes(data[4:8], "little")]


def encode_batch(batch: Batch) -> bytes:
    """One record batch message, with each of its buffers compressed by zstd."""
    process, rows = batch.process, len(batch)
    try:
        null_counts, buffers = _native.ipc_body(
            batch._table, process.process, process.pid, process.rank
        )
    except ValueError as error:
        raise Error(f"{error}; convert each piece of batch.split()") from None
    *others, args = buffers
    args_level = _LEVEL if rows <= _native.FEW_IPC_ROWS else _QUICKEST_LEVEL
    body: list[bytes] = []
    places, end = [], 0
    for size, frame in (*_compressed(others, _LEVEL), *_compressed([args], args_level)):
        length = 8 + len(frame) if size else 0
        places.append((end, length))
        if size:
            body += (size.to_bytes(8, "little"), frame, bytes(-length % 8))
            end += length + -length % 8
    nodes = [(rows, nulls) for nulls in null_counts]
    return b"".join((_batch_message(rows, nodes, places, end), *body))


def _compressed(buffers: list[tuple[int, bool, Any]], level: int) -> list[tuple[int, Any]]:
    """The size and the zstd frame of each buffer."""
    sources = [data for _, is_compressed, data in buffers if not is_compressed]
    compressor: Any = zstandard.ZstdCompressor(level)
    frames = map(compressor.compress, sources)
    # One call compresses all buffers where zstandard's build allows it, since every call has to
    # wait for the GIL behind other threads.
    if len(sources) > 1 and "multi_compress_to_buffer" in zstandard.backend_features:
        frames = iter(compressor.multi_compress_to_buffer(sources))
    return [(size, data if is_done else next(frames)) for size, is_done, data in buffers]


def _batch_message(rows: int, nodes: _Pairs, buffers: _Pairs, body_size: int) -> bytes:
    """The FlatBuffer that announces a compressed record batch, which nanoarrow cannot write.

    Each table follows its vtable and starts with the distance back to it. The other distances
    count forward from where they stand. The fields are those of Arrow's Message.fbs.
    """
    version_5, record_batch, zstd = 4, 3, 1
    to_header, to_nodes, to_buffers, to_compression = 32, 40, 36 + 16 * len(nodes), 12
    message = b"".join(
        (
            struct.pack("<I", 16),
            # Message: version, header_type, header, bodyLength
            struct.pack("<6H", 12, 24, 4, 6, 8, 16),
            struct.pack("<ihBxI4xq", 12, version_5, record_batch, to_header, body_size),
            # RecordBatch: length, nodes, buffers, compression
            struct.pack("<6H4x", 12, 24, 8, 4, 16, 20),
            struct.pack("<iIqII", 16, to_nodes, rows, to_buffers, to_compression),
            # BodyCompression: codec
            struct.pack("<3H2x", 6, 8, 4),
            struct.pack("<ib3x", 8, zstd),
            _vector(nodes),
            _vector(buffers),
        )
    )
    return _CONTINUATION + struct.pack("<I", len(message)) + message


def _vector(pairs: _Pairs) -> bytes:
    return struct.pack("<4xI", len(pairs)) + b"".join(struct.pack("<qq", *pair) for pair in pairs)


class RecordBatch:
    """One record batch message, in a stream that starts with `header`.

    Columns are decompressed on demand, whereas nanoarrow would decompress them all and hold the GIL
    meanwhile. So nanoarrow reads only messages with a schema or codec that we do not write.
    """

    def __init__(self, header: bytes, data: bytes) -> None:
        _check_message(data)
        self._header, self._data = header, data
        self._decompressor = zstandard.ZstdDecompressor()
        self._arrays: dict[str, Any] = {}
        self._places: dict[str, tuple[int, _Pairs]] | None = None
        """For each column its count of nulls, and the offset and size of each of its buffers."""
        try:
            batch = _follow(data, _field(data, _follow(data, PREFIX_BYTES), _HEADER))
            length = _field(data, batch, _LENGTH)
            self.rows: int = struct.unpack_from("<I", data, length)[0] if length else 0
            if header == arrow_header() and _codec(data, batch) == _ZSTD:
                self._places = self._find_columns(batch)
        except struct.error:
            raise ValueError("its message is damaged") from None

    def array(self, columns: Iterable[str]) -> Any:
        """A struct array with at least these columns, except any that are null throughout."""
        import nanoarrow

        if self._places is None:
            return _arrow_array(self._header, self._data)
        present = tuple(name for name in sorted(columns) if self._places[name][0] < self.rows)
        for name in present:
            if name not in self._arrays:
                nulls, places = self._places[name]
                buffers = [self._buffer(*place) for place in places]
                self._arrays[name] = nanoarrow.c_array_from_buffers(
                    _fields()[name], self.rows, buffers, nulls
                )
        children = [self._arrays[name] for name in present]
        return nanoarrow.c_array_from_buffers(
            _struct(present), self.rows, [None], children=children
        )

    def _find_columns(self, batch: int) -> dict[str, tuple[int, _Pairs]]:
        nodes = _pairs(self._data, _field(self._data, batch, _NODES))
        buffers = _pairs(self._data, _field(self._data, batch, _BUFFERS))
        places, first = {}, 0
        for (name, field), (length, nulls) in zip(_fields().items(), nodes, strict=True):
            stop = first + 2 + (field.format == "u")
            if length != self.rows or nulls > length or stop > len(buffers):
                raise ValueError("its columns' lengths are damaged")
            places[name], first = (nulls, buffers[first:stop]), stop
        return places

    def _buffer(self, offset: int, size: int) -> bytes | memoryview | None:
        if not size:
            return None
        start = PREFIX_BYTES + int.from_bytes(self._data[4:8], "little") + offset
        if size < 8 or start + size > len(self._data):
            raise ValueError("a column lies outside it")
        declared = int.from_bytes(self._data[start : start + 8], "little", signed=True)
        stored = memoryview(self._data)[start + 8 : start + size]
        if declared == _NOT_COMPRESSED:
            return stored
        try:
            # zstandard allocates the size that a frame declares, whatever limit it is given.
            if not 0 <= declared < 2**31 or zstandard.frame_content_size(stored) not in (
                declared,
                -1,
            ):
                raise ValueError("a column's size is damaged")
            quick = _native.read_numbers_frame(self._data, start + 8, start + size, declared)
            return quick or self._decompressor.decompress(stored, declared)
        except zstandard.ZstdError as error:
            raise ValueError(str(error)) from None


@functools.cache
def _fields() -> dict[str, Any]:
    import nanoarrow

    return {field.name: field for field in nanoarrow.c_schema(events_schema()).children}


@functools.lru_cache(maxsize=256)
def _struct(columns: tuple[str, ...]) -> Any:
    import nanoarrow

    return nanoarrow.c_schema(nanoarrow.struct({name: _fields()[name] for name in columns}))


def _codec(message: bytes, batch: int) -> int | None:
    if not (compression := _field(message, batch, _COMPRESSION)):
        return None
    codec = _field(message, _follow(message, compression), _CODEC)
    return struct.unpack_from("<b", message, codec)[0] if codec else 0


def _numbers(message: bytes, field: int) -> tuple[int, ...]:
    """The content of a FlatBuffers vector of structs that have two 64-bit numbers."""
    start = _follow(message, field)
    count = struct.unpack_from("<I", message, start)[0]
    return struct.unpack_from(f"<{2 * count}Q", message, start + 4)


def _pairs(message: bytes, field: int) -> _Pairs:
    numbers = _numbers(message, field)
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def first_row(header: bytes, data: bytes) -> dict[str, Any]:
    array = _arrow_array(header, data)
    names = [field.name for field in array.schema.fields]
    return dict(zip(names, next(iter(array.iter_tuples())), strict=True))


def presumed_header(unchecked: bytes) -> bytes:
    """The schema to use for a file that has no checksum of its own.

    A damaged schema can crash nanoarrow, so ours replaces it. Damage never makes a schema
    longer, so a longer one comes from a release with more columns, and is kept.
    """
    return arrow_header() if len(unchecked) <= len(arrow_header()) else unchecked


def message_size(file: RawFile, offset: int) -> int:
    """nanoarrow cannot step over a message, so this reads `Message.bodyLength` itself."""
    prefix = file.read(offset, PREFIX_BYTES)
    length = int.from_bytes(prefix[4:], "little")
    if prefix[:4] != _CONTINUATION or not 0 < length <= _MAX_METADATA_BYTES:
        return 0
    message = file.read(offset + PREFIX_BYTES, length)
    try:
        field = _field(message, _follow(message, 0), _BODY_LENGTH)
        body: int = struct.unpack_from("<Q", message, field)[0] if field else 0
    except struct.error:
        return 0
    return PREFIX_BYTES + length + body


def _arrow_array(header: bytes, data: bytes) -> Any:
    import nanoarrow

    _check_message(data)
    with nanoarrow.ArrayStream.from_readable(_Joined(header, data)) as stream:
        return stream.read_next()


class _Joined(io.RawIOBase):
    """Two buffers as one file, without copying the large one."""

    def __init__(self, *parts: bytes) -> None:
        self._parts = [memoryview(part) for part in parts]

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        filled = 0
        for index, part in enumerate(self._parts):
            size = min(len(part), len(target) - filled)
            target[filled : filled + size] = part[:size]
            self._parts[index] = part[size:]
            filled += size
        return filled


def _check_message(data: bytes) -> None:
    """nanoarrow crashes on a message without a header, and on a length that overflows."""
    try:
        header = _field(data, _follow(data, PREFIX_BYTES), _HEADER)
        nodes = header and _field(data, _follow(data, header), _NODES)
        if not nodes or max(_numbers(data, nodes), default=0) >> 32:
            raise ValueError("its columns' lengths are damaged")
    except struct.error:
        raise ValueError("its message is damaged") from None


def _follow(message: bytes, position: int) -> int:
    """Where the FlatBuffers offset at `position` leads."""
    distance: int = struct.unpack_from("<I", message, position)[0]
    return position + distance


def _field(message: bytes, table: int, number: int) -> int:
    """Where a field of a FlatBuffers table lies, or 0 if it is absent."""
    vtable = table - struct.unpack_from("<i", message, table)[0]
    slot = 4 + 2 * number
    if struct.unpack_from("<H", message, vtable)[0] <= slot:
        return 0
    distance: int = struct.unpack_from("<H", message, vtable + slot)[0]
    return table + distance if distance else 0
