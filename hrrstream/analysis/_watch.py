"""What `top` shows, kept current: statistics from the stream, and states by asking."""

import fnmatch
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from hrrstream.analysis._rates import Rate, Rates
from hrrstream.analysis._status import Status, assess
from hrrstream.live._feed import FeedEnded, Gap
from hrrstream.live._states import ProcessState
from hrrstream.live.client._endpoint import Endpoint, open_feed
from hrrstream.model._batch import Batch
from hrrstream.model._categories import PROCESS
from hrrstream.model._errors import Error
from hrrstream.model._filter import Filter
from hrrstream.model._finding import Finding
from hrrstream.model._structs import Record

_CATCH_UP_SECONDS = 10.0
_POLL_SECONDS = 0.02


class Watch:
    def __init__(
        self,
        endpoint: Endpoint,
        filter: Filter,
        window: float,
        interval: float,
        find_failures: Callable[[list[ProcessState]], list[Finding]],
    ) -> None:
        self._find_failures = find_failures
        self.ended = False
        self.status = Status([], [], [])
        self._endpoint = endpoint
        self._filter = filter
        self._notices: list[str] = []
        self._state_notices: list[str] = []
        self._missed: Gap | None = None
        self._closed = threading.Event()
        self._until: float | None = None
        self._feed = open_feed(endpoint, filter, from_start=False, recent_ns=int(window * 1e9))
        self._feed.wait_ready()
        self._rates = Rates(time.monotonic(), window)
        if self._feed.ready:
            self._ask()
            self._read_recent(window, interval)
            # On a thread, so that a collector that does not answer cannot freeze the screen.
            self._feed.spawn(lambda: self._keep_asking(interval))
        else:
            self._read_whole()

    def absorb(self, seconds: float) -> None:
        """Takes in batches for this long, or until the capture ends."""
        deadline = time.monotonic() + seconds
        while not self.ended and (left := deadline - time.monotonic()) > 0:
            if (batch := self._take(left)) is not None:
                self._rates.add(batch)

    def _take(self, timeout: float) -> Batch | None:
        """The next batch. Gaps, notices and the end are noted on the way."""
        try:
            while isinstance(item := self._feed.take(timeout), Gap | str):
                self._note(item)
                timeout = 0
            return item
        except FeedEnded:
            self.ended = True
            self._closed.set()
            with suppress(Error):  # An address ends with its capture.
                self._ask()
            return None

    def _note(self, item: Gap | str) -> None:
        if isinstance(item, Gap):
            before = self._missed or Gap(0, True, "")
            self._missed = Gap(before.count + item.count, before.exact and item.exact, item.cause)
        else:
            self._notices = [*self._notices[-2:], item]

    def rates(self) -> tuple[list[Rate], float]:
        return self._rates.read(time.monotonic() if self._until is None else self._until)

    def warnings(self) -> list[str]:
        missed = [str(self._missed)] if self._missed else []
        return [*(self._state_notices or self._notices), *missed]

    def close(self) -> None:
        self._closed.set()
        self._feed.close()

    def _read_whole(self) -> None:
        self._until = 0.0
        self._rates = Rates(0.0, None)
        self._feed = open_feed(self._endpoint, self._filter, from_start=True, in_time_order=False)
        while not self.ended:
            self.absorb(1.0)
        self._until = self._capture_seconds()

    def _read_recent(self, window: float, interval: float) -> None:
        """Fills the window with what happened before this viewer joined."""
        now = time.monotonic()
        now_ts = max((state.as_of_ts for state in self.status.states), default=0)
        self._rates.extend_back(min(window, self._capture_seconds()), interval)
        queued_at = None  # From then on, only live batches join the queue.
        while not self.ended and time.monotonic() < now + _CATCH_UP_SECONDS:
            if not (queued_at or self._feed.catching_up):
                queued_at = time.monotonic()
            if (batch := self._take(0 if queued_at else _POLL_SECONDS)) is not None:
                at = now + ((batch.end_ts or now_ts) - now_ts) / 1e9
                self._rates.add(batch, at)
            if queued_at and (batch is None or at > queued_at):
                break
        if not self._feed.recent_whole:
            # Rates over a past that is only partly there would be too low.
            self._rates = Rates(time.monotonic(), window)
        elif self._feed.catching_up and not self.ended:
            self._note(f"rates are rough for {window:g} s, since the past was slow to read")

    def _capture_seconds(self) -> float:
        states = self.status.states
        start = min((state.process.start_ts or state.as_of_ts for state in states), default=0)
        return (max((state.as_of_ts for state in states), default=0) - start) / 1e9

    def _keep_asking(self, interval: float) -> None:
        while not self._closed.wait(interval):
            try:
                self._ask()
            except Error as error:
                self._state_notices = [str(error)]

    def _ask(self) -> None:
        ended = self.ended
        snapshot = self._endpoint.snapshot()
        status = assess(snapshot.states, self._find_failures(snapshot.states))
        status.states = [self._narrow(s) for s in status.states if self._filter.admits(s.process)]
        if ended or not self.ended:  # An answer from before the end must not replace the last.
            self.status, self._state_notices = status, snapshot.notices

    def _narrow(self, state: ProcessState) -> ProcessState:
        state.open = [span for span in state.open if self._matches(span)]
        state.counters = [c for c in state.counters if c.category == PROCESS or self._matches(c)]
        return state

    def _matches(self, record: Record) -> bool:
        names, categories = self._filter.names, self._filter.categories
        return (
            (
                not names
                or any(n == record.name or fnmatch.fnmatchcase(record.name, n) for n in names)
            )
            and (not categories or record.category in categories)
            and (not self._filter.externals or record.external in self._filter.externals)
        )
