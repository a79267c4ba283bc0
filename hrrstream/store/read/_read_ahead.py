"""The threads that decode large batches ahead of their reader."""

import concurrent.futures
import functools
import os
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import TypeVar

_T = TypeVar("_T")
_MOST_THREADS = 4


class ReadAhead:
    """Its threads start with the first task, and can serve many recordings until `close`."""

    def __init__(self) -> None:
        self.cores = len(os.sched_getaffinity(0))
        self.threads = min(self.cores, _MOST_THREADS)
        self._pool: Executor | None = None

    def start(self, task: Callable[[], _T]) -> Future[_T] | None:
        """None if the caller has to do the task itself."""
        try:
            if not self._pool:
                _raise_trim_threshold()
                self._pool = concurrent.futures.ThreadPoolExecutor(self.threads, "hrrstream-read")
            return self._pool.submit(task)
        except RuntimeError:  # At exit even the pool's import fails, and so may a thread's start.
            return None

    def close(self) -> None:
        if self._pool:  # This can run in any thread, one of the pool's own included.
            self._pool.shutdown(wait=False, cancel_futures=True)


@functools.cache
def _raise_trim_threshold() -> None:
    """Frees one large block, since glibc then keeps up to twice as much freed memory for reuse.

    Otherwise each batch's columns are faulted in anew, which costs a third of a query. Our command
    sets the threshold with `keep_freed_columns`, which would override a host program's own choice.
    This affects the host no more than freeing any large array does.
    """
    bytes(24 << 20)
