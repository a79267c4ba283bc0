"""Makes the report's other pass over the rows on another core, while the timeline is drawn."""

import contextlib
import copy
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

from hrrstream.analysis._selection import Selection

_T = TypeVar("_T")
# Small processes are mostly work for Python, which two threads do more slowly than one.
_FEWEST_EVENTS_A_PROCESS = 20_000


@contextlib.contextmanager
def in_background(
    selection: Selection, read: Callable[[Selection], _T]
) -> Iterator[Callable[[], _T]]:
    """Gives a function that waits for what `read` returns.

    Leaving early, as on Ctrl-C, stops `read` at its next batch.
    """
    events = sum(process.events for process in selection.processes)
    if events <= _FEWEST_EVENTS_A_PROCESS * len(selection.processes):
        yield functools.cache(functools.partial(read, selection))
        return
    abandoned, part = threading.Event(), copy.copy(selection)

    def advance(rows: float) -> None:
        if abandoned.is_set():
            raise CancelledError
        selection.advance(rows)

    part.advance = advance
    with ThreadPoolExecutor(1, "hrrstream-report") as pool:
        try:
            yield pool.submit(read, part).result
        finally:
            abandoned.set()
