"""The thread that moves the backlogs of slow sinks from memory to disk."""

import threading
from collections.abc import Callable
from pathlib import Path

from hrrstream.collector.delivery._backlog import Backlog
from hrrstream.collector.delivery._limits import DeliveryLimits
from hrrstream.model._batch import Batch
from hrrstream.store.write._spool import Spool
from hrrstream.system._threads import Stopwatch, start_thread


class Spooler:
    """Moves queued batches to disk.

    It never holds the fan-out's lock while it writes, so a hung disk holds up nobody else.
    """

    def __init__(
        self,
        directory: Path,
        backlogs: list[Backlog],
        lock: threading.Condition,
        stopwatch: Stopwatch,
        limits: DeliveryLimits,
        *,
        on_progress: Callable[[], None],
    ) -> None:
        """`lock` guards the backlogs and the stopwatch, and is held for `on_progress`."""
        self._spool = Spool(directory, limits.reserved_disk_bytes)
        self._backlogs = backlogs
        self._lock = lock
        self._stopwatch = stopwatch
        self._limits = limits
        self._on_progress = on_progress
        self._woken = threading.Event()
        self._writing_since: float | None = None
        self._thread: threading.Thread | None = None
        self._stopping = False

    def start(self) -> None:
        self._thread = start_thread("spool", self._run)

    def wake(self) -> None:
        self._woken.set()

    def check_disk(self) -> None:
        """Lets the backlogs drop rows while a write hangs. The caller holds the lock."""
        since = self._writing_since
        if since is not None and self._stopwatch.seconds - since > self._limits.spool_stall_seconds:
            for backlog in self._backlogs:
                backlog.spool_fault = "the disk does not answer"
            self._on_progress()

    def stop(self) -> None:
        """The caller does not hold the lock, which the thread may need in order to end."""
        self._stopping = True
        self.wake()
        # A thread in the middle of a write is left, since its disk may never answer.
        if self._thread and self._writing_since is None:
            self._thread.join()

    def _run(self) -> None:
        while not self._stopping:
            self._woken.wait()
            self._woken.clear()
            # With a generator, `any` would stop early and not give every backlog its turn.
            while any([self._spool_one(backlog) for backlog in self._backlogs]):
                pass

    def _spool_one(self, backlog: Backlog) -> bool:
        with self._lock:
            entry = backlog.next_to_spool()
            if entry is None or not isinstance(batch := entry.content, Batch):
                return False
            self._writing_since = self._stopwatch.read()
        try:
            place = self._spool.store(batch)
        except (OSError, MemoryError) as error:
            with self._lock:
                self._writing_since = None
                backlog.spool_fault = getattr(error, "strerror", "out of memory")
                self._on_progress()
            return False
        with self._lock:
            self._writing_since = None
            for each in self._backlogs:
                each.spool_fault = None
            backlog.note_spooled(entry, place)
            self._on_progress()
        return True
