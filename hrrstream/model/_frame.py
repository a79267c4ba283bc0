"""A batch as bytes: a header, then its columns in zstd frames. See docs/frame-format.md."""

import collections
import struct
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import msgspec
import zstandard

from hrrstream import _native
from hrrstream.model._errors import Error, UsageError
from hrrstream.model._structs import Process, check_numbers, with_valid_text

Bytes: TypeAlias = bytes | bytearray | memoryview


class ArgsOfInterest(NamedTuple):
    """Marks and ended spans that have none of these field keys and categories need no `args`."""

    keys: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    keep_unparsed: bool = False
    """They keep them after all, perhaps as JSON that only native code's `TraceRows` can read."""


MAJOR, MINOR = 1, 0
MAX_ROWS = 2**22
MAX_FRAME_SIZE = _native.MAX_DECODED_BYTES + 2**24
"""The most content, and what zstd may add to content that does not compress."""
ALL_COLUMNS = 2**32 - 1
COMPACT_LEVEL = 15
"""The level for data that is written once, in no hurry, and kept."""

_FIELDS = struct.Struct("<12sBBHIIIIqqqq")
_CHECKSUM_SIZE = 4
HEADER_SIZE = _FIELDS.size + _CHECKSUM_SIZE
# To zstd the header is a skippable frame, which starts with one of 16 magic numbers and a length.
MAGIC = struct.pack("<II4s", 0x184D2A5B, HEADER_SIZE - 8, b"HRRZ")
_FINAL, _UNENDED = 1, 2
_USUAL_DESCRIPTION_BYTES = 64 << 10
_DAMAGE = zstandard.ZstdError, ValueError, RecursionError, msgspec.DecodeError


class DamagedFrame(Error):
    """Bytes that are not a whole, intact frame."""


class NewerFormat(Error):
    """Data in a later major version of a format than this release reads."""


class FrameHeader(msgspec.Struct, frozen=True):
    """What can be known of a frame without decompressing it."""

    size: int
    """Of the whole frame, this header included."""
    main_size: int
    rows: int
    open_spans: int
    first_seq: int
    next_seq: int
    start_ts: int | None
    end_ts: int | None
    final: bool
    unended: bool
    """Some row is a span that never ended, and so reaches past `end_ts`."""


class Description(msgspec.Struct, array_like=True):
    """Whose rows a frame holds."""

    process: Process
    collector: str
    sequence: int


class _Codec:
    """Contexts and scratch memory, which cost more to make than a frame does to encode."""

    def __init__(self) -> None:
        self._writer = _native.ContentWriter()
        self._fast = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self._decompressor = zstandard.ZstdDecompressor()

    def __enter__(self) -> "_Codec":
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.reset()
        _idle_codecs.append(self)

    def compress(
        self, description: bytes, rows: _native.Table, open_spans: _native.Table, level: int
    ) -> tuple[bytes, bytes]:
        main, noise = self._writer.write(description, rows, open_spans)
        compressor = self._fast
        if level != 1:
            compressor = zstandard.ZstdCompressor(level=level, write_checksum=True)
        return compressor.compress(main), compressor.compress(noise) if noise else b""

    def decompress(self, part: memoryview, limit: int) -> bytes:
        with part:
            if not part:
                return b""
            parameters = zstandard.get_frame_parameters(part)
            # zstandard allocates the declared size whatever limit it is given.
            if parameters.content_size > limit:
                raise ValueError("it declares more data than a frame may hold")
            if not parameters.has_checksum:
                raise ValueError("it has no checksum")
            return self._decompressor.decompress(part, allow_extra_data=False)

    def start_of(self, part: memoryview, size: int) -> bytes:
        with self._decompressor.stream_reader(part) as reader:
            return reader.read(size)


def _borrow_codec() -> _Codec:
    try:
        return _idle_codecs.pop()
    except IndexError:
        return _Codec()


_idle_codecs: collections.deque[_Codec] = collections.deque(maxlen=4)
_description_decoder = msgspec.msgpack.Decoder(Description)
_DEFAULT_PROCESS = Process(process=-1, host="", pid=-1)


def read_header(buffer: Bytes) -> FrameHeader:
    """The header at the start of `buffer`. Raises DamagedFrame or NewerFormat."""
    if len(buffer) < HEADER_SIZE:
        raise DamagedFrame("the frame is cut short inside its header")
    header = bytes(buffer[:HEADER_SIZE])
    magic, major, minor, flags, *numbers = _FIELDS.unpack_from(header)
    size, main_size, rows, open_spans, first_seq, next_seq, start_ts, end_ts = numbers
    if magic != MAGIC:
        raise DamagedFrame("no frame starts here")
    if header != _with_checksum(header[: _FIELDS.size]):
        raise DamagedFrame("the frame's header fails its checksum")
    if major > MAJOR:
        raise NewerFormat(
            f"the frame has format version {major}.{minor}, and this hrrstream reads "
            f"version {MAJOR}.{MINOR}; upgrade hrrstream"
        )
    if not HEADER_SIZE + main_size <= size <= MAX_FRAME_SIZE or max(rows, open_spans) > MAX_ROWS:
        raise DamagedFrame("the frame declares more data than a frame may hold")
    if not rows:
        start_ts = end_ts = None
    return FrameHeader(
        size=size,
        main_size=main_size,
        rows=rows,
        open_spans=open_spans,
        first_seq=first_seq,
        next_seq=next_seq,
        start_ts=start_ts,
        end_ts=end_ts,
        final=bool(flags & _FINAL),
        unended=bool(flags & _UNENDED),
    )


def checked_level(level: int) -> int:
    if not (isinstance(level, int) and 1 <= level <= 22):
        raise UsageError(f"{level!r} is not a compression level; give one from 1 to 22")
    return level


def encode_frame(
    description: Description,
    rows: _native.Table,
    open_spans: _native.Table,
    final: bool,
    level: int,
    extent: Callable[[], tuple[int, int, bool]],
) -> bytes:
    """`extent` is called last, because another sink's thread has usually computed it by then."""
    if max(len(rows), len(open_spans)) > MAX_ROWS:
        raise Error(f"a frame cannot hold more than {MAX_ROWS:,} rows; slice the batch")
    packed = _pack(description, final)
    try:
        with _borrow_codec() as codec:
            main, noise = codec.compress(packed, rows, open_spans, level)
    except ValueError as error:
        raise Error(f"{error}; slice the batch") from None
    start_ts, end_ts, unended = extent()
    flags = _FINAL * final | _UNENDED * unended
    sizes = (HEADER_SIZE + len(main) + len(noise), len(main), len(rows), len(open_spans))
    ranges = (rows.first_seq, rows.next_seq, start_ts, end_ts)
    header = _with_checksum(_FIELDS.pack(MAGIC, MAJOR, MINOR, flags, *sizes, *ranges))
    return b"".join((header, main, noise))


class FrameContent:
    """Exactly one frame, decompressed and so checked. Its methods raise DamagedFrame too."""

    def __init__(self, frame: Bytes) -> None:
        self.header = header = read_header(frame)
        if len(frame) != header.size:
            raise DamagedFrame(f"the frame has {len(frame):,} bytes, but declares {header.size:,}")
        main_end, limit = HEADER_SIZE + header.main_size, _native.MAX_DECODED_BYTES
        try:
            with memoryview(frame) as view, _borrow_codec() as codec:
                self._main = codec.decompress(view[HEADER_SIZE:main_end], limit)
                self._noise = codec.decompress(view[main_end:], limit - len(self._main))
        except _DAMAGE as error:
            raise DamagedFrame(f"the frame is damaged: {error}") from None

    def read(
        self, columns: int = ALL_COLUMNS, args: ArgsOfInterest | None = None
    ) -> tuple[Description, _native.Table, _native.Table]:
        """The description, rows and open spans. `columns` has a bit for each column to decode.

        With none, the rows' table has only their shapes.
        """
        declared = self.header.rows if columns else 0
        try:
            packed, rows, open_spans = _native.read_content(
                self._main, self._noise, declared, columns, args
            )
            description = _description_decoder.decode(packed)
            check_numbers(description.process)
        except _DAMAGE as error:
            raise DamagedFrame(f"the frame is damaged: {error}") from None
        # There are fewer rows than declared when those of unknown kinds were skipped.
        if len(rows) > declared or len(open_spans) > self.header.open_spans:
            raise DamagedFrame("the frame holds more rows than it declares")
        return description, rows, open_spans


def unchecked_description(frame: bytes) -> Description | None:
    """Decompresses only the start of a frame, where no checksum can tell whether it is intact."""
    try:
        with _borrow_codec() as codec:
            start = codec.start_of(memoryview(frame)[HEADER_SIZE:], _USUAL_DESCRIPTION_BYTES)
        return _description_decoder.decode(_native.leading_description(start))
    except _DAMAGE:
        return None


def _with_checksum(fields: bytes) -> bytes:
    return fields + zlib.crc32(fields).to_bytes(_CHECKSUM_SIZE, "little")


def _pack(description: Description, final: bool) -> bytes:
    def packed(process: Process) -> bytes:
        # Leaving out defaults matters to frames of a few rows, as a live viewer gets.
        given: dict[str, Any] = {
            name: value
            for name, value in msgspec.structs.asdict(process).items()
            if name in ("process", "host", "pid") or value != getattr(_DEFAULT_PROCESS, name)
        }
        if not final:  # Until the final frame, only the manifest has the versions.
            given.pop("versions", None)
        return msgspec.msgpack.encode((given, description.collector, description.sequence))

    try:
        return packed(description.process)
    except UnicodeEncodeError:
        return packed(with_valid_text(description.process))
