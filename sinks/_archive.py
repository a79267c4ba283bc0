"""The `archive` sink."""

from hrrstream.model._batch import Batch
from hrrstream.model._frame import checked_level
from hrrstream.sinks._file import FileSink


class ArchiveSink(FileSink):
    """Checksummed zstd frames of columns: the smallest and quickest kind of events file."""

    name = "archive"
    suffix = "hrrz"

    def __init__(self, level: int = 1) -> None:
        """`level` is zstd's. Those above 1 are smaller, and too slow for a busy job."""
        self._level = checked_level(level)

    def encode(self, batch: Batch) -> bytes:
        return batch.encode(self._level)
