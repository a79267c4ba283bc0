"""Notices sinks that hang, warns of them, and cuts off those that would hold up the job."""

from hrrstream.collector.delivery._limits import DeliveryLimits
from hrrstream.collector.delivery._worker import SinkWorker
from hrrstream.system._threads import Stopwatch


class Watchdog:
    """Finds stalled sinks. It has no thread, and is called with the fan-out's lock held."""

    def __init__(self, stopwatch: Stopwatch, limits: DeliveryLimits, *, patient: bool) -> None:
        """A `patient` watchdog never finds a sink stalled."""
        self._stopwatch = stopwatch
        self._limits = limits
        self._patient = patient
        self._last_progress: dict[SinkWorker, tuple[int, float]] = {}
        """Each sink's count of calls, and the time at which it last changed or had no need to."""

    def check(self, workers: list[SinkWorker]) -> None:
        now = self._stopwatch.read()
        for worker in workers:
            # A sink that is emptying its own queue has until the deadline of `close`.
            excused = not worker.has_work or (worker.closing and worker.pending)
            if excused or worker.calls != self._last_progress.get(worker, (None,))[0]:
                self._last_progress[worker] = (worker.calls, now)
            if worker.cut_off_because or not self.is_stalled(worker):
                continue
            stuck = f"has not answered for {self._limit_for(worker):g} s"
            if worker.durable or worker.closing:
                worker.warn("stall", f"{stuck} and is cut off; its rows are counted as lost")
                worker.cut_off("stalled")
            else:
                worker.warn("stall", f"{stuck}; its rows wait for it until the capture ends")

    def is_stalled(self, worker: SinkWorker) -> bool:
        calls, since = self._last_progress.get(worker, (0, 0.0))
        stuck = calls == worker.calls and worker.has_work and not self._patient
        return stuck and self._stopwatch.seconds - since > self._limit_for(worker)

    def _limit_for(self, worker: SinkWorker) -> float:
        return self._limits.stall_seconds_by_sink.get(worker.name, self._limits.stall_seconds)
