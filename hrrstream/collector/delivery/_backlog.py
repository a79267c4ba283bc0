"""What waits for one sink, in memory and then on disk, and the count of what it lost."""

import collections
from collections.abc import Callable

import msgspec

from hrrstream.collector.delivery._limits import DeliveryLimits
from hrrstream.model._batch import Batch
from hrrstream.store.write._spool import Spooled

_BATCH_OVERHEAD = 2048


class SinkStats(msgspec.Struct, frozen=True, kw_only=True):
    """One sink's counts. Every row handed out is written, queued or lost."""

    name: str
    written: int
    queued: int
    queued_bytes: int
    """The size of the queued batches that wait in memory."""
    spooled_bytes: int
    """The size of those that wait on disk."""
    lost: dict[str, int]
    """The number of rows that were lost, by cause."""


class QueuedBatch:
    """A batch on its way to one sink. Tickets count up over all batches of a fan-out."""

    __slots__ = ("content", "flush", "rows", "size", "ticket")

    def __init__(self, ticket: int, batch: Batch, flush: bool) -> None:
        self.ticket = ticket
        self.content: Batch | Spooled | None = batch
        self.flush = flush
        self.rows = len(batch)
        self.size = batch.nbytes + _BATCH_OVERHEAD


class Backlog:
    """The queue of one sink. Every method is called with the fan-out's lock held."""

    def __init__(self, limits: DeliveryLimits, warn_of_drops: Callable[[str], None]) -> None:
        self._limits = limits
        self.batches: collections.deque[QueuedBatch] = collections.deque()
        self._in_memory: collections.deque[QueuedBatch] = collections.deque()
        self._warn_of_drops = warn_of_drops
        self.memory_bytes = self.spooled_bytes = self.written = self.queued = 0
        self.lost: collections.Counter[str] = collections.Counter()
        self.spool_fault: str | None = None

    @property
    def is_over_limit(self) -> bool:
        return self.memory_bytes > self._limits.queue_bytes

    def add(self, entry: QueuedBatch, *, may_drop: bool) -> None:
        if may_drop and (reason := self._why_full()):
            self.count_lost("overflow", entry.rows)
            self._warn_of_drops(reason)
            return
        self.batches.append(entry)
        self._in_memory.append(entry)
        self.memory_bytes += entry.size
        self.queued += entry.rows

    def _why_full(self) -> str | None:
        limits = self._limits
        if len(self.batches) >= limits.queue_batches or self.spooled_bytes >= limits.spool_bytes:
            return "its spool is full"
        if self.spool_fault and self.is_over_limit:
            return f"its rows cannot be spooled: {self.spool_fault}"
        return None

    def remove(self, lost_because: str | None = None) -> None:
        """Settles the oldest entry, which stays queued while the sink works on it."""
        entry = self.batches.popleft()
        if isinstance(entry.content, Spooled):
            self.spooled_bytes -= entry.content.size
        else:
            self._in_memory.popleft()
            self.memory_bytes -= entry.size
        entry.content = None
        self.queued -= entry.rows
        if lost_because:
            self.count_lost(lost_because, entry.rows)
        else:
            self.written += entry.rows
        if self.memory_bytes <= self._limits.queue_bytes // 2:
            self.spool_fault = None

    def count_lost(self, cause: str, rows: int) -> None:
        if rows:
            self.lost[cause] += rows

    def next_to_spool(self) -> QueuedBatch | None:
        """The newest entry in memory, since the sink needs it last; None if all may stay."""
        if self.is_over_limit and len(self._in_memory) > 1 and not self.spool_fault:
            return self._in_memory[-1]
        return None

    def note_spooled(self, entry: QueuedBatch, place: Spooled) -> None:
        if entry.content is not None:
            self._in_memory.remove(entry)
            self.memory_bytes -= entry.size
            self.spooled_bytes += place.size
            entry.content = place
