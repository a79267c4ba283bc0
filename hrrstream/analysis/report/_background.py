"""Summarizes on another core while the timeline is drawn."""

import contextlib
import copy
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor

from hrrstream.analysis._selection import Selection
from hrrstream.analysis._summary import SummaryTables, summarize

# Small processes are mostly work for Python, which two threads do more slowly than one.
_FEWEST_EVENTS_A_PROCESS = 20_000


@contextlib.contextmanager
def summarizing(selection: Selection) -> Iterator[Callable[[], SummaryTables]]:
    """Gives a function that waits for the summary. Leaving early stops it at its next batch."""
    processes = selection.processes
    if sum(process.events for process in processes) <= _FEWEST_EVENTS_A_PROCESS * len(processes):
        yield lambda: summarize(selection)
        return
    abandoned, watched = threading.Event(), copy.copy(selection)

    def advance(rows: float) -> None:
        if abandoned.is_set():
            raise CancelledError
        selection.advance(rows)

    watched.advance = advance
    with ThreadPoolExecutor(1, "hrrstream-summary") as pool:
        try:
            yield pool.submit(summarize, watched).result
        finally:
            abandoned.set()
