"""Makes the report's other passes over the rows on another core, while the timeline is drawn."""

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


class Background:
    """Runs passes one after another. They share only the files with the caller's thread."""

    def __init__(self, selection: Selection, pool: ThreadPoolExecutor | None) -> None:
        self._selection, self._pool = selection, pool
        self.abandoned = threading.Event()

    def start(self, read: Callable[[Selection], _T], share: float) -> Callable[[], _T]:
        """Returns a function that waits for the result.

        `share` is the fraction of the progress bar that this pass fills.
        """
        part = self._selection.with_share(share)
        if not self._pool:
            return functools.cache(functools.partial(read, part))
        report_progress = part.advance

        def advance(rows: float) -> None:
            if self.abandoned.is_set():
                raise CancelledError
            report_progress(rows)

        part.advance = advance
        return self._pool.submit(read, part).result


@contextlib.contextmanager
def background(selection: Selection) -> Iterator[Background]:
    """Leaving early, as on Ctrl-C, stops a pass at its next batch."""
    events = sum(process.events for process in selection.processes)
    is_large = events > _FEWEST_EVENTS_A_PROCESS * len(selection.processes)
    with ThreadPoolExecutor(1, "hrrstream-report") as pool:
        passes = Background(selection, pool if is_large else None)
        try:
            yield passes
        finally:
            passes.abandoned.set()
