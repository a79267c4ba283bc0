"""One process's CPU, memory and I/O, and when to read them next."""

import signal
import time

from hrrstream.system import _procfs

# The first samples come quickly, since a child has its parent's command until it has run exec.
FIRST_SAMPLE_SECONDS = 0.1
SAMPLE_SECONDS = 1.0
_IDLE_SAMPLE_SECONDS = 2.0
# The kernel can take memory from a process that never runs, so even that is read now and then.
_MOST_SKIPPED_SAMPLES = 7


class Sampler:
    def __init__(self, pid: int, status: _procfs.ProcessStat, first_seconds: float) -> None:
        self.interval = first_seconds
        self.peak_rss_bytes = status.rss_bytes
        self._pid = pid
        self._readings: dict[str, float] = {}
        self._cpu_ticks = status.cpu_ticks
        self._sampled_at = time.monotonic()
        self._cpu_time_ns: int | None = None
        self._skipped = 0

    def is_due(self, now: float) -> bool:
        return now - self._sampled_at >= self.interval

    @property
    def is_new(self) -> bool:
        """Whether the process was found so lately that it may be about to run exec."""
        return self.interval < SAMPLE_SECONDS

    def skip_if_dormant(self, now: float) -> bool:
        """Counts a sample as taken if the process has not run since the last, which was idle.

        If this returns False, read the status and call `take`.
        """
        before, self._cpu_time_ns = self._cpu_time_ns, _procfs.cpu_time_ns(self._pid)
        was_idle = self.interval == _IDLE_SAMPLE_SECONDS and not self._readings.get("cpu_percent")
        is_dormant = was_idle and before is not None and before == self._cpu_time_ns
        if is_dormant and self._skipped < _MOST_SKIPPED_SAMPLES:
            self._skipped, self._sampled_at = self._skipped + 1, now
            return True
        self._skipped = 0
        return False

    def back_off(self) -> None:
        self.interval = min(2 * self.interval, SAMPLE_SECONDS)

    def take(self, status: _procfs.ProcessStat) -> dict[str, float]:
        """The readings that have changed since the last sample."""
        now = time.monotonic()
        readings: dict[str, float] = {}
        # Over a shorter time, whole clock ticks say too little of the CPU's use.
        if now - self._sampled_at >= FIRST_SAMPLE_SECONDS:
            busy_ns = (status.cpu_ticks - self._cpu_ticks) * _procfs.TICK_NS
            readings["cpu_percent"] = round(busy_ns / 1e7 / (now - self._sampled_at), 1)
            self._cpu_ticks, self._sampled_at = status.cpu_ticks, now
        if not status.exiting:
            readings["rss_bytes"] = status.rss_bytes
        if moved := _procfs.io_bytes(self._pid):
            readings["read_bytes"], readings["write_bytes"] = moved
        # SIGKILL wakes a stopped process, but only to die, which can take seconds with a GPU.
        is_killed = status.wait_status == signal.SIGKILL
        if status.stopped or ("stopped" in self._readings and not is_killed):
            readings["stopped"] = int(status.stopped)
        changed = {name: x for name, x in readings.items() if self._readings.get(name) != x}
        self._readings |= changed
        if changed:  # The kernel's own peak covers what came and went between two samples.
            peak = _procfs.peak_rss_bytes(self._pid)
            self.peak_rss_bytes = max(self.peak_rss_bytes, status.rss_bytes, peak)
        if not changed and self.interval == SAMPLE_SECONDS:
            self.interval = _IDLE_SAMPLE_SECONDS
        return changed
