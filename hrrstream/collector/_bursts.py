"""Bursts of GPU tracing outside the schedule: on request, at a stall, and when steps slow down."""

import collections
import contextlib
import threading
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import get_args

from hrrstream.model._batch import Batch
from hrrstream.model._categories import STEP
from hrrstream.model._errors import Error, UsageError
from hrrstream.model._text import format_duration
from hrrstream.sources.native._cuda_plan import LONGEST_BURST_NS, SHORTEST_BURST_NS, GpuPlan
from hrrstream.store.format._burst_request import (
    BurstRequest,
    Cause,
    read_burst_request,
    write_burst_request,
)
from hrrstream.store.format._collectors import collector_alive, read_collectors
from hrrstream.store.format._layout import holds_capture
from hrrstream.system._threads import start_thread

TAKES_NO_BURSTS = "takes no bursts; start it with `--cuda-sample 2s/60s` or `--cuda-graphs whole`"

_POLL_SECONDS = 0.2
# Every collector, and then every process, hears of a burst in this time, so all begin together.
_NOTICE_NS = 500_000_000
# A process hands over its GPU work, and the collector takes it, within this time.
_DELIVERY_NS = 1_000_000_000
# A job whose steps vary by nature must not be traced much more than its schedule says.
_SLOWDOWNS_APART_NS = 300 * 10**9
_SLOWER, _STEP_SAMPLES = 1.25, 10


def trigger(output: Path, length_ns: int) -> int:
    """Asks the collectors of a capture for a burst. Returns their number, once it has begun."""
    check_length(length_ns)
    if not holds_capture(output):
        raise Error(f"{output} is not a capture; give the directory that `capture -o` writes to")
    running = [info for info in read_collectors(output) if collector_alive(output, info)]
    if not running:
        raise Error(f"no collector is writing to {output}, so there is no job to trace")
    if not (takers := sum(info.bursts for info in running)):
        raise Error(f"the capture in {output} {TAKES_NO_BURSTS}")
    request = _request(_NOTICE_NS, length_ns, "trigger")
    write_burst_request(output, request)
    time.sleep(_seconds_until(request.start_ts))
    return takers


def check_length(length_ns: int) -> int:
    if not SHORTEST_BURST_NS <= length_ns <= LONGEST_BURST_NS:
        least, most = map(format_duration, (SHORTEST_BURST_NS, LONGEST_BURST_NS))
        raise UsageError(f"a burst lasts from {least} to {most}, not {format_duration(length_ns)}")
    return length_ns


def _request(delay_ns: int, length_ns: int, cause: Cause) -> BurstRequest:
    start = time.time_ns() + delay_ns
    return BurstRequest(start_ts=start, end_ts=start + length_ns, cause=cause)


def _seconds_until(ts: int) -> float:
    return max(ts - time.time_ns(), 0) / 1e9


class StepTimes:
    """Tells when one process's steps have become slower than they were at their best."""

    def __init__(self) -> None:
        self._latest: collections.deque[int] = collections.deque(maxlen=_STEP_SAMPLES)
        self._usual = float("inf")

    def has_slowed(self, step_ns: int) -> bool:
        self._latest.append(step_ns)
        if len(self._latest) < _STEP_SAMPLES:
            return False
        typical = median(self._latest)
        if typical < _SLOWER * self._usual:
            self._usual = min(self._usual, typical)
            return False
        self._latest.clear()  # The new pace becomes the usual one.
        self._usual = float("inf")
        return True


class Bursts:
    """One collector's bursts. It passes on the capture's requests, and makes some of its own."""

    def __init__(
        self,
        plan: GpuPlan,
        output: Path,
        tell_job: Callable[[int, int, int], None],
        warn: Callable[[str], None],
    ) -> None:
        self._plan, self._output, self._tell_job, self._warn = plan, output, tell_job, warn
        self._lock = threading.Lock()
        self._start_ts = self._end_ts = 0
        self._steps: dict[int, StepTimes] = collections.defaultdict(StepTimes)
        self._has_slowed = False
        self._slowdown_ts = 0
        self._stopped = threading.Event()

    def start(self) -> None:
        start_thread("bursts", self._watch)

    def stop(self) -> None:
        self._stopped.set()

    def trigger(self, length_ns: int) -> None:
        """Begins at once here, and a moment later under the capture's other collectors."""
        self._ask(_request(0, check_length(length_ns), "trigger"))

    def look_at_stall(self) -> None:
        """Returns once a burst has shown whether the job still gives its GPUs work."""
        if self._plan.burst_ns:
            request = _request(_NOTICE_NS, self._plan.burst_ns, "stall")
            self._ask(request)
            self._stopped.wait(_seconds_until(request.start_ts + 2 * _DELIVERY_NS))

    def note(self, batch: Batch) -> None:
        process = batch.process
        if process.end_ts is not None:
            self._steps.pop(process.process, None)
        elif self._plan.burst_ns and len(batch):
            steps = (x for key, x in batch._stats().items() if STEP in key and x.timed)
            typical = next((x.quantile(0.5) for x in steps), None)
            # A burst slows steps too, and that must not trigger another burst.
            if typical and not self._is_near_burst(batch.end_ts or 0, typical):
                self._has_slowed |= self._steps[process.process].has_slowed(typical)

    def _is_near_burst(self, ts: int, step_ns: int) -> bool:
        plan = self._plan
        if self._start_ts <= ts <= self._end_ts + step_ns:
            return True
        return bool(plan.period_ns) and ts % plan.period_ns <= plan.burst_ns + step_ns

    def _ask(self, request: BurstRequest) -> None:
        self._take(request)
        try:
            write_burst_request(self._output, request)
        except (OSError, Error) as error:
            self._warn(f"a burst could not be passed on to other collectors: {error}")

    def _take(self, request: BurstRequest) -> None:
        with self._lock:
            now, start, end = time.time_ns(), request.start_ts, request.end_ts
            if end <= now:  # The file keeps the latest request, however old.
                return
            if self._end_ts > now:  # A burst that is under way goes on without a break.
                start, end = min(start, self._start_ts), max(end, self._end_ts)
            if (start, end) == (self._start_ts, self._end_ts):
                return
            self._start_ts, self._end_ts = start, end
            if request.cause == "slowdown":
                self._slowdown_ts = request.start_ts
            self._tell_job(start, end, get_args(Cause).index(request.cause))

    def _watch(self) -> None:
        while not self._stopped.wait(_POLL_SECONDS):
            with contextlib.suppress(Error):  # A later release wrote it.
                if request := read_burst_request(self._output):
                    self._take(request)
            if self._has_slowed:
                self._has_slowed = False
                if time.time_ns() >= self._slowdown_ts + _SLOWDOWNS_APART_NS:
                    self._ask(_request(_NOTICE_NS, self._plan.burst_ns, "slowdown"))
