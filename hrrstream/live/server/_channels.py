"""Bounded queues between the collector and its viewers.

A FilterChannel filters and encodes each batch once for the viewers that share a filter. Each of
them has a ViewerQueue. Neither ever makes its writer wait: they drop their oldest, and count it.
"""

from collections import deque
from collections.abc import Callable
from typing import TypeVar

import msgspec
import trio

from hrrstream.live import _protocol as protocol
from hrrstream.live._protocol import Positions, StreamKey
from hrrstream.model._batch import Batch
from hrrstream.model._filter import Filter

_Result = TypeVar("_Result")

_ITEM_OVERHEAD = 512
# A batch smaller than this is encoded in less time than it takes to hand it to a thread.
_MOST_INLINE_BYTES = 1 << 16


class EncodedBatch(msgspec.Struct):
    """One batch after a viewer's filter, ready to be sent."""

    stream: StreamKey
    next_seq: int
    rows: int
    data: bytes | None
    """None if the batch was dropped before the filter; `rows` then counts all its rows."""


class PublishedBatch(msgspec.Struct):
    batch: Batch
    tell_anyway: bool
    """The batch reports new losses, so it is sent even if none of its rows matches."""
    skipped: int
    """The number of rows just before this batch that never reached the live sink."""

    @property
    def stream(self) -> StreamKey:
        return self.batch.collector, self.batch.process.process


class ViewerQueue:
    def __init__(self, floor: Positions, capacity: int) -> None:
        self._capacity = capacity
        self.ended = False
        self.failure = ""
        self._changed = trio.Event()
        self.restart(floor)

    def restart(self, floor: Positions) -> None:
        """Forgets all that is queued, and takes only rows from `floor` on."""
        self._floor = floor
        self._batches: deque[EncodedBatch] = deque()
        self._bytes = 0
        self.forget_missed()

    def forget_missed(self) -> None:
        self.missed = 0
        self.missed_unfiltered = False
        self.missed_to: Positions = {}

    def put(self, encoded: EncodedBatch) -> None:
        if encoded.next_seq <= self._floor.get(encoded.stream, 0):
            return
        if encoded.data is None:
            # What is queued goes too, or positions would move backwards.
            self.drop_all()
            self._miss(encoded)
        else:
            while self._bytes > self._capacity:
                self._miss(self._pop())
            self._batches.append(encoded)
            self._bytes += len(encoded.data) + _ITEM_OVERHEAD
        self._changed.set()

    def drop_all(self) -> None:
        while self._batches:
            self._miss(self._pop())

    def end(self) -> None:
        self.ended = True
        self._changed.set()

    async def wait(self) -> None:
        while not (self._batches or self.missed_to or self.ended):
            self._changed = trio.Event()
            await self._changed.wait()

    def take(self) -> EncodedBatch | None:
        return self._pop() if self._batches else None

    def _pop(self) -> EncodedBatch:
        encoded = self._batches.popleft()
        self._bytes -= len(encoded.data or b"") + _ITEM_OVERHEAD
        return encoded

    def _miss(self, encoded: EncodedBatch) -> None:
        self.missed += encoded.rows
        self.missed_unfiltered |= encoded.data is None
        self.missed_to[encoded.stream] = encoded.next_seq


class FilterChannel:
    def __init__(self, filter: Filter, threads: trio.CapacityLimiter, capacity: int) -> None:
        self._capacity = capacity
        self.queues: set[ViewerQueue] = set()
        self._filter = filter
        self._threads = threads
        self._batches: deque[PublishedBatch] = deque()
        self._dropped: dict[StreamKey, EncodedBatch] = {}
        self._bytes = 0
        self._ending = False
        self._changed = trio.Event()

    def put(self, published: PublishedBatch) -> None:
        while self._bytes > self._capacity:
            old = self._pop()
            rows = old.skipped + len(old.batch)
            rows += self._dropped[old.stream].rows if old.stream in self._dropped else 0
            self._dropped[old.stream] = EncodedBatch(old.stream, old.batch.next_seq, rows, None)
        self._batches.append(published)
        self._bytes += published.batch.nbytes + _ITEM_OVERHEAD
        self._changed.set()

    def abandon(self) -> None:
        self._batches.clear()
        self.end()

    def end(self) -> None:
        self._ending = True
        self._changed.set()

    async def run(self) -> None:
        try:
            while self._batches or not self._ending:
                if self._batches:
                    await self._forward()
                else:
                    self._changed = trio.Event()
                    await self._changed.wait()
        finally:
            for queue in self.queues:
                queue.end()

    async def _forward(self) -> None:
        while self._dropped:
            self._offer(self._dropped.popitem()[1])
        published = self._pop()
        batch, tell_anyway = published.batch, published.tell_anyway
        if published.skipped:
            self._offer(EncodedBatch(published.stream, batch.first_seq, published.skipped, None))
        if batch.nbytes <= _MOST_INLINE_BYTES:
            encoded = encode_for_viewer(batch, self._filter, tell_anyway)
            await trio.lowlevel.checkpoint()
        else:
            encoded = await off_loop(
                lambda: encode_for_viewer(batch, self._filter, tell_anyway), self._threads
            )
        if encoded is not None:
            self._offer(encoded)

    def _offer(self, encoded: EncodedBatch) -> None:
        for queue in self.queues:
            queue.put(encoded)

    def _pop(self) -> PublishedBatch:
        self._bytes -= self._batches[0].batch.nbytes + _ITEM_OVERHEAD
        return self._batches.popleft()


def encode_for_viewer(
    batch: Batch, filter: Filter, tell_anyway: bool = False, stored: bool = False
) -> EncodedBatch | None:
    chosen = batch._filter(filter)
    if not (len(chosen) or tell_anyway):
        return None
    data = protocol.pack(protocol.Rows(batch.next_seq, stored), chosen.encode())
    return EncodedBatch((batch.collector, batch.process.process), batch.next_seq, len(chosen), data)


async def off_loop(work: Callable[[], _Result], threads: trio.CapacityLimiter) -> _Result:
    started = False

    def run() -> _Result:
        nonlocal started
        started = True
        return work()

    try:
        return await trio.to_thread.run_sync(run, limiter=threads, abandon_on_cancel=True)
    except RuntimeError:
        if started:
            raise
        return work()  # An exiting interpreter starts no threads.
