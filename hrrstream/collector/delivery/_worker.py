"""One sink on a thread of its own, so that nothing it does can hold up another."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from hrrstream.collector.delivery._backlog import Backlog, QueuedBatch, SinkStats
from hrrstream.collector.delivery._limits import DeliveryLimits
from hrrstream.model._batch import Batch
from hrrstream.model._errors import Error
from hrrstream.model._sink import SinkContext, is_durable
from hrrstream.sinks._runner import NextWork, SinkRunner
from hrrstream.store.write._spool import Spooled
from hrrstream.system._threads import start_thread

# A sink's pause is taken in naps of this length, so that a flush or the end need not wait it out.
_NAP_SECONDS = 0.05
# A sink that was idle may work this long at once, so a quiet job's rows are never held up.
_BURST_SECONDS = 0.01


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


class SinkWorker:
    """Feeds a sink's runner from its backlog, and counts every row as written or lost."""

    def __init__(
        self,
        name: str,
        sink: Any,
        context: SinkContext,
        lock: threading.Condition,
        limits: DeliveryLimits,
        *,
        on_progress: Callable[[], None],
        when_stored: Callable[[Callable[[], object]], None],
    ) -> None:
        """`on_progress` is called with `lock` held."""
        self.name = name
        self.durable = is_durable(sink)
        self.backlog = Backlog(limits, self._warn_of_drops)
        self.opened = self.closing = self.closed = False
        self.refusal: Error | OSError | None = None
        self.cut_off_because: str | None = None
        self._runner = SinkRunner(
            sink,
            msgspec.structs.replace(
                context,
                count_lost=self._count_lost,
                start_thread=partial(start_thread, name),
                is_cut_off=lambda: self.cut_off_because is not None,
                pace=self._pace,
            ),
            on_error=self._warn_of_error,
            when_stored=when_stored,
        )
        self._warn = context.warn
        self._lock = lock
        self._on_progress = on_progress
        self._warned_of: set[str] = set()
        self._lost_by_sink = 0
        self._pending_is_counted = False
        self._limits, self._is_replay = limits, context.replaying
        self._paused_until = self._hurried_until = 0.0
        self._flush_ticket = 0

    @property
    def calls(self) -> int:
        return self._runner.calls

    def wake(self) -> None:
        self._runner.wake()

    @property
    def has_work(self) -> bool:
        """A sink can have work between calls too, where one of its tasks may block its loop."""
        waiting = self.closing or not self.opened or bool(self.backlog.batches)
        return not self.closed and (waiting or self.calls % 2 == 1)

    @property
    def pending(self) -> int:
        """Rows that a sink with a queue of its own has taken and not yet delivered."""
        rows = 0 if self.cut_off_because else getattr(self._runner.sink, "pending", 0)
        return rows if type(rows) is int else 0

    def stats(self) -> SinkStats:
        backlog, pending = self.backlog, self.pending
        return SinkStats(
            name=self.name,
            written=max(0, backlog.written - self._lost_by_sink - pending),
            queued=backlog.queued + pending,
            queued_bytes=backlog.memory_bytes,
            spooled_bytes=backlog.spooled_bytes,
            lost=dict(backlog.lost),
        )

    def cut_off(self, cause: str) -> None:
        """Counts what is queued, and all that follows, as lost."""
        with self._lock:
            if pending := self.pending:
                self._count_lost(cause, pending)
                self._pending_is_counted = True
            self.cut_off_because = self.cut_off_because or cause
            while self.backlog.batches:
                self.backlog.remove(cause)
            self.wake()
            self._on_progress()

    def hurry(self, ticket: int) -> None:
        """A flush waits for the batch with this ticket. The caller holds the lock."""
        self._flush_ticket = ticket
        self._hurried_until = time.monotonic() + self._limits.hurry_seconds

    def _pace(self, seconds: float) -> bool:
        share = 1 if self._is_replay else self._limits.python_share
        began = time.monotonic() - seconds
        self._paused_until = max(self._paused_until, began - _BURST_SECONDS / share)
        self._paused_until += seconds / share
        while not self._is_awaited():
            if (left := self._paused_until - time.monotonic()) <= 0:
                return True
            time.sleep(min(left, _NAP_SECONDS))
        self._paused_until = 0
        return False

    def _is_awaited(self) -> bool:
        with self._lock:
            self._runner.calls += 2  # A long write that paces itself has not stalled.
            batches = self.backlog.batches
            has_flush = bool(batches) and batches[0].ticket <= self._flush_ticket
            is_ending = self.closing or self.cut_off_because is not None
            return is_ending or (has_flush and time.monotonic() < self._hurried_until)

    def warn(self, topic: str, message: str) -> None:
        if topic not in self._warned_of:
            self._warned_of.add(topic)
            self._warn(f"the sink {self.name} {message}")

    def _warn_of_drops(self, reason: str) -> None:
        self.warn("overflow", f"is too slow and {reason}; what it misses is counted as lost")

    def _warn_of_error(self, error: BaseException) -> None:
        self.warn("error", f"failed ({_describe(error)}); what it misses is counted as lost")

    def _count_lost(self, cause: str, rows: int) -> None:
        with self._lock:
            if not self._pending_is_counted:
                self.backlog.count_lost(cause, rows)
                self._lost_by_sink += rows

    def run(self) -> None:
        """The body of the sink's thread."""
        try:
            self._runner.run(self._serve)
        except BaseException as error:
            self._warn_of_error(error)
            self.cut_off("error")
        finally:
            with self._lock:
                self.opened = self.closed = True
                self._on_progress()

    async def _serve(self) -> None:
        try:
            await self._runner.open()
        except (Error, OSError) as error:
            with self._lock:
                # Once the fan-out has stopped waiting, it is too late to refuse the capture.
                if self.opened or not (self.durable or isinstance(error, Error)):
                    raise
                self.refusal = error
            return
        with self._lock:
            self.opened = True
            self._on_progress()
        await self._runner.serve(self._next_work)

    def _next_work(self) -> NextWork:
        with self._lock:
            if not self.backlog.batches:
                return "close" if self.closing or self.cut_off_because else "wait"
            entry = self.backlog.batches[0]
            assert entry.content is not None
            return partial(self._deliver, entry, entry.content)

    async def _deliver(self, entry: QueuedBatch, content: Batch | Spooled) -> None:
        written = await self._runner.write(content)
        if entry.flush and not self.durable:
            await self._runner.flush()
        with self._lock:
            # If the sink was cut off meanwhile, the entry is already counted as lost.
            if self.backlog.batches and self.backlog.batches[0] is entry:
                self.backlog.remove(None if written else "error")
                self._on_progress()
