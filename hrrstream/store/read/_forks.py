"""Reading thousands of processes on several cores, in forked children.

The work is mostly Python code and small system calls, so threads would only contend for the GIL.
"""

import contextlib
import contextvars
import gc
import itertools
import os
import pickle
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, TypeVar

from hrrstream.model._errors import CaptureWarning
from hrrstream.store.read._events_file import Warn

_Process = TypeVar("_Process")
_Item = TypeVar("_Item")
_Read = Callable[[list[_Process]], Iterable[_Item]]

_LEAST_SHARE, _MOST_CORES = 256, 8
_OBJECTS_A_COLLECTION = 100_000
_may_fork = contextvars.ContextVar("may_fork", default=False)


@contextlib.contextmanager
def on_all_cores() -> Iterator[None]:
    """Allows `read_in_shares` to fork, and makes garbage collections rare.

    Only the command line uses this. The library must not fork a user's program, nor retune its
    garbage collector.
    """
    token, thresholds = _may_fork.set(True), gc.get_threshold()
    gc.set_threshold(_OBJECTS_A_COLLECTION)  # Most objects stay, so collections free little.
    try:
        yield
    finally:
        gc.freeze()  # Otherwise the collection at exit would take a tenth of the run time.
        gc.set_threshold(*thresholds)
        _may_fork.reset(token)


def read_in_shares(
    read: _Read[_Process, _Item], processes: list[_Process], warn: Warn
) -> Iterator[_Item]:
    """Yields the same items and warnings as `read(processes)`, in the same order."""
    cores = min(len(os.sched_getaffinity(0)), _MOST_CORES) if _may_fork.get() else 1
    count = max(min(cores, len(processes) // _LEAST_SHARE), 1)
    cuts = (len(processes) * number // count for number in range(count + 1))
    own, *others = (processes[start:stop] for start, stop in itertools.pairwise(cuts))
    with contextlib.ExitStack() as children:
        pipes = [_fork(read, share, children) for share in others]
        yield from read(own)
        for share, pipe in zip(others, pipes, strict=True):
            try:
                items, said = pickle.load(pipe)
            except (EOFError, pickle.UnpicklingError):
                # If an error ended the child, this raises it again.
                items, said = read(share), []
            for text in said:
                warn(text)
            yield from items


def _fork(
    read: _Read[_Process, _Item], share: list[_Process], children: contextlib.ExitStack
) -> BinaryIO:
    """Reads `share` in a child, and returns a pipe that carries its pickled answer.

    The answer is missing or cut short if the fork or the child fails. An orphaned child ends when
    it writes to the closed pipe.
    """
    reading, writing = os.pipe()
    pipe = children.enter_context(open(reading, "rb"))  # noqa: SIM115
    with open(writing, "wb") as answer, contextlib.suppress(OSError):  # The fork may fail.
        if pid := os.fork():
            children.callback(_end, pid)
            return pipe
        try:
            pipe.close()
            with warnings.catch_warnings(record=True) as said:
                warnings.simplefilter("ignore")
                warnings.simplefilter("always", CaptureWarning)
                items = list(read(share))
            answer.write(pickle.dumps((items, [str(warning.message) for warning in said])))
            answer.flush()
        finally:
            os._exit(0)
    return pipe


def _end(pid: int) -> None:
    # Where SIGCHLD is ignored, the child is gone as soon as it ends.
    with contextlib.suppress(ChildProcessError, ProcessLookupError):
        if os.waitpid(pid, os.WNOHANG) == (0, 0):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
