"""Makes the report's other pass over the rows on another core, while the timeline is drawn."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

from hrrstream.analysis._selection import Selection

_T = TypeVar("_T")
# Small processes are mostly work for Python, which two threads do more slowly than one.
_FEWEST_EVENTS_A_PROCESS = 20_000
_SHARE = 0.4  # of the progress bar


@contextlib.contextmanager
def in_background(
    selection: Selection, read: Callable[[Selection], _T]
) -> Iterator[tuple[Selection, Callable[[], _T]]]:
    """Gives the selection for the caller to read meanwhile, and a function that waits for `read`.

    Leaving early, as on Ctrl-C, stops `read` at its next batch.
    """
    own, other = selection.with_share(1 - _SHARE), selection.with_share(_SHARE)
    events = sum(process.events for process in selection.processes)
    if events <= _FEWEST_EVENTS_A_PROCESS * len(selection.processes):
        yield own, functools.cache(functools.partial(read, other))
        return
    abandoned, is_alone, report_progress = threading.Event(), threading.Event(), other.advance

    def advance(rows: float) -> None:
        if abandoned.is_set():
            raise CancelledError
        report_progress(rows)

    def result() -> _T:
        is_alone.set()
        return future.result()

    other.advance = advance
    own.readers = other.readers = lambda: 1 if is_alone.is_set() else 2
    with ThreadPoolExecutor(1, "hrrstream-report") as pool:
        try:
            future = pool.submit(read, other)
            future.add_done_callback(lambda _: is_alone.set())
            yield own, result
        finally:
            abandoned.set()
