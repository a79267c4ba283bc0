"""What travels over NATS: batches cut to fit, and collectors' reports. See docs/protocol.md."""

import zlib
from collections.abc import Iterator, Mapping

import msgspec

from hrrstream.live._causes import Causes
from hrrstream.live._protocol import MOST_MESSAGE_BYTES, Liveness
from hrrstream.model._batch import Batch
from hrrstream.model._errors import UsageError
from hrrstream.model._frame import DamagedFrame, NewerFormat, read_header
from hrrstream.model._structs import Record
from hrrstream.store.format._clocks import Clock

VERSION = 1
SHARD_BITS = 6
SHARDS = 1 << SHARD_BITS
VERSION_HEADER, ROWS_HEADER, PART_HEADER = "Hrrs-Version", "Hrrs-Rows", "Hrrs-Part"
_MOST_UNJOINED_BYTES = 4 << 30

Headers = dict[str, str]


class ProcessReport(msgspec.Struct):
    spans: bytes
    """A frame whose rows are the open spans."""
    next_seq: int
    state: Liveness
    last_event_ts: int | None
    rss_bytes: int | None
    counters: list[Record]
    causes: bytes = b""
    """What `pack_causes` gives."""
    moved_ts: int | None = None


def pack_causes(causes: Causes) -> bytes:
    """Compresses the causes, since every heartbeat repeats them."""
    return zlib.compress(msgspec.msgpack.encode(causes)) if causes.stacks or causes.crashes else b""


def unpack_causes(packed: bytes) -> Causes:
    try:
        plain = zlib.decompressobj().decompress(packed, MOST_MESSAGE_BYTES)
        return msgspec.msgpack.decode(plain, type=Causes)
    except (zlib.error, msgspec.DecodeError, RecursionError):
        return Causes()


class Report(msgspec.Struct, kw_only=True):
    """One page of a collector's heartbeat. The broker keeps the latest of each."""

    collector: str
    host: str
    ts: int
    heartbeat: float
    ended: bool
    page: int = 0
    pages: int = 1
    clock: Clock | None = None
    undelivered: int = 0
    """The number of rows that the collector has given up sending."""
    last_messages: dict[int, int] = {}
    """For each shard, the stream's number of the last message that was acknowledged."""
    processes: list[msgspec.Raw] = []
    """ProcessReports, which only `status` has to decode."""


def token(text: str) -> str:
    """`text` as one token of a subject."""
    plain = text.isascii() and text.isalnum() and len(text) <= 32
    return text if plain else f"{zlib.crc32(text.encode(errors='replace')):08x}"


def shard_of(batch: Batch) -> int:
    """Shards go by pid, so that one worker sees all the processes that want the same directory."""
    place = f"{batch.process.host}/{batch.process.pid}"
    return zlib.crc32(place.encode(errors="replace")) % SHARDS


def process_tokens(batch: Batch) -> tuple[object, ...]:
    """A token for each bit of the shard lets one wildcard pick any worker's share."""
    return *f"{shard_of(batch):0{SHARD_BITS}b}", token(batch.collector), batch.process.process


class Share(msgspec.Struct, frozen=True):
    """The shards whose numbers start with these bits."""

    bits: str = ""

    @classmethod
    def of(cls, worker: int, workers: int) -> "Share":
        if not 0 <= worker < workers <= SHARDS:
            raise UsageError(f"--worker takes K/N with 0 <= K < N <= {SHARDS}, such as 0/4")
        depth = (workers - 1).bit_length()
        doubled = (1 << depth) - workers  # These workers take two of the smallest shares.
        number, depth = (worker, depth - 1) if worker < doubled else (worker + doubled, depth)
        return cls(f"{number:0{depth}b}" if depth else "")

    @property
    def shards(self) -> range:
        size = SHARDS >> len(self.bits)
        first = int(self.bits or "0", 2) * size
        return range(first, first + size)


def pack(batch: Batch) -> bytes:
    """The archive's frame, and then the blobs if there are any."""
    return batch.encode() + msgspec.msgpack.encode(batch.blobs) if batch.blobs else batch.encode()


def unpack(payload: bytes) -> Batch:
    size = read_header(payload).size
    batch = Batch.decode(frame := payload[:size])
    batch._frames[1] = frame  # This saves `collect` compressing it again.
    try:
        if len(payload) > size:
            batch.blobs = msgspec.msgpack.decode(payload[size:], type=dict[str, bytes])
    except msgspec.DecodeError as error:
        raise DamagedFrame(f"the blobs are damaged: {error}") from None
    return batch


def messages(payload: bytes, limit: int, name: str) -> Iterator[tuple[Headers, bytes]]:
    """Each message is a whole batch where one fits. The same arguments give the same ids."""
    pieces = (payload,) if len(payload) <= limit else _pieces(unpack(payload), limit)
    for number, piece in enumerate(pieces):
        header, parts = read_header(piece), -(-len(piece) // limit)
        whole = f"{name}.{limit}.{number}"
        for part in range(parts):
            headers = {"Nats-Msg-Id": f"{whole}.{part}", VERSION_HEADER: str(VERSION)}
            if parts > 1:
                headers[PART_HEADER] = f"{whole} {part} {parts}"
            if part == parts - 1:
                headers[ROWS_HEADER] = f"{header.first_seq} {header.next_seq} {header.final:d}"
            yield headers, piece[part * limit : (part + 1) * limit]


def _pieces(batch: Batch, limit: int) -> Iterator[bytes]:
    bare = batch._replace(open_table=None, blobs=None, final=False)
    for digest, data in batch.blobs.items():
        yield pack(bare.slice(0, 0)._replace(blobs={digest: data}))
    last = batch._replace(blobs=None)
    size, rows = len(last.encode()), len(batch)
    if size <= limit or rows <= 1:
        yield last.encode()
        return
    # Only the last piece has the open spans, so only the rows' own size says how to cut.
    count = max(2, len(bare.encode()) * 5 // (4 * limit) + 1)
    step = -(-rows // count)
    for start in range(0, rows, step):
        cut_from = last if start + step >= rows else bare
        yield from _pieces(cut_from.slice(start, start + step), limit)


def check_version(headers: Mapping[str, str]) -> None:
    version = headers.get(VERSION_HEADER, "")
    if version.isdecimal() and int(version) > VERSION:
        raise NewerFormat(
            f"the run has messages of version {version}, and this hrrstream reads version "
            f"{VERSION}; upgrade hrrstream"
        )


class Reassembler:
    """Makes batches of messages. Only a blob, row or list of open spans comes in parts."""

    def __init__(self) -> None:
        self._parts: dict[str, tuple[int, dict[int, bytes]]] = {}
        self._bytes = 0

    def first_unjoined(self) -> int | None:
        """The number of the oldest message that is part of no batch yet."""
        return min((first for first, _ in self._parts.values()), default=None)

    def add(self, number: int, headers: Mapping[str, str], payload: bytes) -> Batch | None:
        check_version(headers)
        if PART_HEADER not in headers:
            return unpack(payload)
        try:
            name, *numbers = headers[PART_HEADER].split()
            part, count = map(int, numbers)
        except ValueError:
            raise DamagedFrame("its headers make no sense") from None
        parts = self._parts.setdefault(name, (number, {}))[1]
        self._bytes += len(payload) - len(parts.get(part, b""))
        parts[part] = payload
        if len(parts) >= count:
            return unpack(b"".join(data for _, data in sorted(self._remove(name).items())))
        while self._bytes > _MOST_UNJOINED_BYTES:
            self._remove(next(iter(self._parts)))
        return None

    def _remove(self, name: str) -> dict[int, bytes]:
        parts = self._parts.pop(name)[1]
        self._bytes -= sum(map(len, parts.values()))
        return parts
