"""A thread for slow work on the disk, so that writers never wait for it."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager


class Worker:
    """Runs `work` when asked to, and otherwise at intervals of `seconds`."""

    def __init__(self, name: str, work: Callable[[], None], seconds: float) -> None:
        self._work, self._seconds = work, seconds
        self._working = threading.Lock()
        self._changed = threading.Condition()
        self._began = float("-inf")
        self._due = time.monotonic() + seconds
        self._stopped = False
        # The thread starts now, because a last flush from `atexit` may no longer start threads.
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def ask(self, *, apart: float = 0.0) -> None:
        """The work starts now, or once `apart` seconds have passed since it last started."""
        with self._changed:
            self._due = min(self._due, self._began + apart)
            self._changed.notify()

    def run_now(self) -> None:
        with self._working:
            self._work()

    def paused(self) -> AbstractContextManager[object]:
        return self._working

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        if producer := sys.modules.get("hrrstream._producer"):
            producer._mute_thread(True)
        while self._wait():
            self.run_now()

    def _wait(self) -> bool:
        with self._changed:
            while not self._stopped and (early := self._due - time.monotonic()) > 0:
                self._changed.wait(early)
            self._began = time.monotonic()
            self._due = self._began + self._seconds
            return not self._stopped
