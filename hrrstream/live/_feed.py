"""The queue between the threads that read an endpoint and the one consumer of its batches."""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from hrrstream.model._batch import Batch
from hrrstream.model._filter import Filter
from hrrstream.model._structs import Process
from hrrstream.model._text import counted
from hrrstream.store.format._clocks import Clock, align

DEFAULT_CAPACITY = 128 << 20
TOO_SLOW = "this viewer could not keep up"
_BATCH_OVERHEAD = 2048
_EXIT_SECONDS = 0.5


class Gap(msgspec.Struct):
    """Events that this viewer will never get."""

    count: int
    exact: bool
    """If this is false, `count` was taken before the filter and is an upper bound."""
    cause: str

    def __str__(self) -> str:
        events = counted(self.count, "event")
        return f"missed {'' if self.exact else 'up to '}{events}: {self.cause}"


class LossNotices:
    """Says once that a process loses events, since a filter may hide the rows that count them."""

    def __init__(self) -> None:
        self._told: set[int] = set()

    def news(self, process: Process) -> str | None:
        if not process.lost or process.process in self._told:
            return None
        self._told.add(process.process)
        if process.end_ts is not None:
            return f"pid {process.pid} lost {process.lost:,} of its events"
        return f"pid {process.pid} is losing events, {process.lost:,} so far; `status` keeps count"


Item = Batch | Gap | str
"""A string is a notice for the user."""


class FeedClosed(Exception):
    """Unwinds an endpoint's threads once the consumer has left."""


class FeedEnded(Exception):
    """The endpoint has ended, and all it gave was taken."""


class Feed:
    def __init__(self, capacity: int = DEFAULT_CAPACITY, recent_ns: int = 0) -> None:
        self.recent_ns = recent_ns
        """How much of the past the consumer wants first, when it does not start from the start."""
        self.since_ts: int | None = None
        """When following from the start, the endpoint may skip batches that ended before this."""
        self.in_time_order = True
        """Whether stored batches that cover a long time are cut, so that processes interleave."""
        self.recent_whole = True
        """The endpoint makes this false if it cannot give all of the last `recent_ns`."""
        self.catching_up: set[object] = set()
        """The endpoint's readers that have not yet put all of the last `recent_ns`."""
        self.clocks: dict[str, Clock] = {}
        """Each collector's clock. The endpoint keeps them current, and `put` applies them."""
        self.ready = False
        """It stays false if the endpoint had ended before it could be joined."""
        self._capacity = capacity
        self._owner = os.getpid()
        self._changed = threading.Condition()
        self._notices: deque[Gap | str] = deque()
        self._batches: deque[Batch] = deque()
        self._bytes = 0
        self._lost: dict[int, int] = {}
        self._ended = False
        self._error: BaseException | None = None
        self._closed = threading.Event()
        self._wakers: set[Callable[[], object]] = set()
        self._interrupts: set[Callable[[], object]] = set()

    # The endpoint calls these.

    def start(self, produce: Callable[[], object]) -> None:
        """Runs `produce` on a thread. The feed ends when it returns, or with its exception."""

        def run() -> None:
            try:
                produce()
            except FeedClosed:
                pass
            except BaseException as error:
                self._error = error
            with self._changing():
                self._ended = True

        self.spawn(run)

    def spawn(self, work: Callable[[], object]) -> threading.Thread:
        """A thread that is waited for at exit. `work` has to end soon after `close`."""

        def run() -> None:
            try:
                with suppress(FeedClosed):
                    work()
            finally:
                del _running[thread]

        thread = threading.Thread(target=run, name="hrrstream-feed", daemon=True)
        _running[thread] = self
        thread.start()
        return thread

    def mark_ready(self) -> None:
        """Says that every event from now on will be seen."""
        with self._changing():
            self.ready = True

    def put(self, batch: Batch, *, wait: bool) -> None:
        """Makes room by waiting for the consumer, or else by dropping the oldest, counted."""
        batch = align(batch, self.clocks.get(batch.collector))
        with self._changing():
            while self._bytes > self._capacity and not self._closed.is_set():
                if wait:
                    self._changed.wait()
                elif dropped := len(self._pop()):
                    self.tell(Gap(dropped, True, TOO_SLOW))
            if self._closed.is_set():
                raise FeedClosed
            self._batches.append(batch)
            self._bytes += batch.nbytes + _BATCH_OVERHEAD

    def put_matching(self, batch: Batch, filter: Filter, *, wait: bool) -> None:
        """Filters as a collector does: a batch that is left empty is kept if it tells of losses."""
        chosen, process = batch._filter(filter), batch.process
        if lost_more := process.lost > self._lost.get(process.process, 0):
            self._lost[process.process] = process.lost
        if len(chosen) or lost_more:
            self.put(chosen, wait=wait)

    def tell(self, notice: Gap | str) -> None:
        with self._changing():
            last = self._notices[-1] if self._notices else None
            if isinstance(notice, Gap) and isinstance(last, Gap) and last.cause == notice.cause:
                last.count += notice.count
                last.exact &= notice.exact
            elif notice != last:
                self._notices.append(notice)

    def sleep(self, seconds: float) -> None:
        if self._closed.wait(seconds):
            raise FeedClosed

    @contextmanager
    def interrupting(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Calls `interrupt` if the consumer leaves meanwhile."""
        with self._changed:
            self.sleep(0)
            self._interrupts.add(interrupt)
        try:
            yield
        finally:
            with self._changed:
                self._interrupts.discard(interrupt)

    # The consumer calls these.

    def wait_ready(self, timeout: float | None = None) -> bool:
        """Raises what kept the endpoint from starting."""
        with self._changed:
            done = self._changed.wait_for(lambda: self.ready or self._over(), timeout)
            if self._error and not self.ready:
                raise self._error
            return done

    def take(self, timeout: float | None = None) -> Item | None:
        """Returns None after the timeout. At the end it raises FeedEnded, or what ended it."""
        with self._changed:
            self._changed.wait_for(lambda: self._notices or self._batches or self._over(), timeout)
            if self._notices:
                return self._notices.popleft()
            if self._batches:
                self._changed.notify_all()
                return self._pop()
            if self._over():
                error, self._error = self._error, None
                raise error or FeedEnded
            return None

    @contextmanager
    def waking(self, wake: Callable[[], object]) -> Iterator[None]:
        """Calls `wake` once, from any thread, at the next change."""
        with self._changed:
            self._wakers.add(wake)
        try:
            yield
        finally:
            with self._changed:
                self._wakers.discard(wake)

    def close(self) -> None:
        if os.getpid() != self._owner:
            return  # A forked child shares the connections, and its lock may be held for ever.
        with self._changing():
            self._closed.set()
            self._batches.clear()
            self._notices.clear()
            for interrupt in list(self._interrupts):
                interrupt()

    def _over(self) -> bool:
        return self._ended or self._closed.is_set()

    def _pop(self) -> Batch:
        batch = self._batches.popleft()
        self._bytes -= batch.nbytes + _BATCH_OVERHEAD
        return batch

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._changed:
            yield
            self._changed.notify_all()
            while self._wakers:
                self._wakers.pop()()


_running: dict[threading.Thread, Feed] = {}


@atexit.register
def _stop_threads() -> None:
    """Python kills a daemon thread as it returns from native code, which aborts in C++."""
    running = _running.copy()
    for feed in running.values():
        feed.close()
    deadline = time.monotonic() + _EXIT_SECONDS
    for thread in running:
        if thread.is_alive():
            thread.join(max(0.0, deadline - time.monotonic()))
