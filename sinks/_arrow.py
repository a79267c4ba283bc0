"""The `arrow` sink."""

from typing import Any

from hrrstream.model._batch import Batch
from hrrstream.sinks._file import FileSink
from hrrstream.store._bodies import arrow_header


class ArrowSink(FileSink):
    """Arrow IPC streams of the events table, which other programs can read at any moment."""

    name = "arrow"
    suffix = "arrows"
    footer = b"\xff\xff\xff\xff\0\0\0\0"
    commit_bytes = 8

    def __init__(self) -> None:
        self._buffer = _Buffer()
        self._ipc: Any = None

    def header(self) -> bytes:
        return arrow_header()

    def encode(self, batch: Batch) -> memoryview:
        if self._ipc is None:
            from nanoarrow.ipc import StreamWriter

            self._ipc = StreamWriter.from_writable(self._buffer)
        self._buffer.size = 0
        self._ipc.write_stream(batch, write_schema=False)
        return memoryview(self._buffer.data)[: self._buffer.size]

    def close(self) -> None:
        super().close()
        self._buffer, self._ipc = _Buffer(), None


class _Buffer:
    """Kept between batches, because touching fresh pages costs more than the copy."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.size = 0

    def write(self, part: Any) -> int:
        part = memoryview(part).cast("B")
        end = self.size + len(part)
        if end > len(self.data):
            # Replaced rather than resized, as a view of the last batch may still exist.
            kept, self.data = self.data[: self.size], bytearray(end + end // 8)
            self.data[: self.size] = kept
        memoryview(self.data)[self.size : end] = part
        self.size = end
        return len(part)
