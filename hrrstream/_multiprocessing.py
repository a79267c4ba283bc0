"""Lets multiprocessing's forked children, which leave by `os._exit`, count as ending in order.

Imported for its effect, and only into a program that has imported multiprocessing itself.
"""

import os
import sys
import threading
from multiprocessing import process, util

from hrrstream import _producer

# A spawned child exits as any program does, and its exit handlers may still emit.
_SPAWNED_PID = os.getpid() if "--multiprocessing-fork" in sys.orig_argv else None


def _finalize_after_threads() -> None:
    if not threading.main_thread().is_alive():
        _producer._finalize()
        return

    # Before 3.12.4, finalizers run first and the child's other threads are joined afterwards.
    join_threads = threading._shutdown  # type: ignore[attr-defined]

    def join_and_finalize() -> None:
        join_threads()
        _producer._finalize()

    threading._shutdown = join_and_finalize  # type: ignore[attr-defined]


def _add_finalizer(_: object = None) -> None:
    if os.getpid() != _SPAWNED_PID:
        util.Finalize(None, _finalize_after_threads, exitpriority=-sys.maxsize)


util.register_after_fork(_producer, _add_finalizer)
if process.parent_process() is not None:
    _add_finalizer()
