"""The values that the Prometheus sink keeps from batch to batch. The caller holds one lock."""

import collections
import time
from collections.abc import Iterator

from hrrstream.model._batch import Batch
from hrrstream.model._structs import Process, Record
from hrrstream.sinks._row_filter import RowFilter
from hrrstream.sinks.prometheus._series import Labels, SeriesLimit, label

_STEPS = RowFilter(kind="span,mark,counter", name=("step", "ProfilerStep#*"))
_SOURCE_STEPS = RowFilter(category="step", name="step")
_KEPT_AFTER_END_SECONDS = 60


def rank_of(process: Process) -> str:
    return "" if process.rank is None else str(process.rank)


class Histograms:
    def __init__(self, bounds_ns: list[int], limit: SeriesLimit) -> None:
        self.bounds_ns, self._limit = bounds_ns, limit
        self.series: dict[Labels, tuple[int, ...]] = {}
        """The count in each bucket, and last the total duration."""
        self.overflow = 0

    def add(self, batch: Batch) -> None:
        rank, parts = rank_of(batch.process), collections.defaultdict(list)
        for category, name, counts, total in self._of_whole_spans(batch):
            wanted = label(category), label(name), rank
            if (labels := self._limit.fold(*wanted)) != wanted:
                self.overflow += sum(counts)
            parts[labels].append((*counts, total))
        for labels, added in parts.items():
            if before := self.series.get(labels):
                added.append(before)
            self.series[labels] = tuple(map(sum, zip(*added, strict=True)))

    def _of_whole_spans(self, batch: Batch) -> Iterator[tuple[str, str, list[int], int]]:
        """The `step` source ends with a partial step, which would pass for a very quick one."""
        for histogram in batch.histograms(self.bounds_ns):
            if histogram[:2] == ("step", "step"):
                steps = _SOURCE_STEPS.apply(batch)
                if not all(map(_is_whole, steps.slice(-1))):
                    yield from steps.slice(0, -1).histograms(self.bounds_ns)
                    continue
            yield histogram


class Counters:
    def __init__(self, limit: SeriesLimit) -> None:
        self._limit = limit
        self._values: dict[int, dict[Labels, float]] = {}
        self._owners: dict[Labels, int] = {}
        self._ended: collections.deque[tuple[float, int]] = collections.deque()
        self.overflow = 0

    def add(self, batch: Batch) -> None:
        process, rank = batch.process.process, rank_of(batch.process)
        for row in batch.latest_counters():
            track = label(row.track or "")
            labels = label(row.category), label(row.name), rank, str(row.pid), track
            while not (admitted := self._limit.admit(labels)) and self._ended:
                self._forget(self._ended.popleft()[1])
            if not admitted:
                self.overflow += 1
                continue
            # After an exec, or on another host, the same labels belong to another process.
            if (owner := self._owners.get(labels, process)) != process:
                del self._values[owner][labels]
            self._owners[labels] = process
            self._values.setdefault(process, {})[labels] = row.value or 0.0
        if batch.final and process in self._values:
            # The job's own last readings stay for a scrape, but its memory and CPU are given back.
            self._forget(process, only=("process", "gpu"))
            self._ended.append((time.monotonic(), process))
        self._expire()

    def series(self) -> list[tuple[Labels, float]]:
        self._expire()
        return [item for values in self._values.values() for item in values.items()]

    def _expire(self) -> None:
        while self._ended and time.monotonic() - self._ended[0][0] > _KEPT_AFTER_END_SECONDS:
            self._forget(self._ended.popleft()[1])

    def _forget(self, process: int, only: tuple[str, ...] = ()) -> None:
        values = self._values.get(process, {})
        for labels in [x for x in values if not only or x[0] in only]:
            del values[labels], self._owners[labels]
            self._limit.release(labels)
        if not values:
            self._values.pop(process, None)


class _Running:
    def __init__(self, batch: Batch) -> None:
        self.latest = batch
        self.seen_at = time.monotonic()
        self.steps = 0


class Ranks:
    """The processes that run, and each rank's last step and progress."""

    def __init__(self) -> None:
        self._running: dict[int, _Running] = {}
        self._progressed_at: dict[str, float] = {}
        self._has_steps = False
        self.steps: dict[str, float] = {}

    def add(self, batch: Batch) -> None:
        key, rank = batch.process.process, rank_of(batch.process)
        running = self._running.setdefault(key, _Running(batch))
        running.latest = batch.slice(0, 0)
        if batch.final:
            del self._running[key]
        progress = batch.progress()
        # Once a job has steps or collectives only those count, since heartbeats outlive a hang.
        if progress == "step" and not self._has_steps:
            self._has_steps = True
            self._progressed_at.pop("", None)  # What a launcher did no longer counts.
        if progress == ("step" if self._has_steps else "work"):
            self._progressed_at[rank] = time.monotonic()
        if progress:
            self._note_steps(running, rank, _STEPS.apply(batch))

    def _note_steps(self, running: _Running, rank: str, steps: Batch) -> None:
        last = list(steps.slice(-2))
        whole = [row for row in last if _is_whole(row)]
        running.steps += len(steps) - len(last) + len(whole)
        if whole:
            number = _number_of(whole[-1])
            self.steps[rank] = running.steps if number is None else number

    def latest_batches(self) -> list[Batch]:
        """The latest batch of each running process, with its open spans and no rows."""
        return [running.latest for running in self._running.values()]

    def seconds_since_progress(self) -> Iterator[tuple[str, float]]:
        """For each running rank. One that has made no progress yet counts from its start."""
        started: dict[str, float] = {}
        for running in self._running.values():
            started.setdefault(rank_of(running.latest.process), running.seen_at)
        if len(started) > 1 and "" not in self._progressed_at:
            started.pop("", None)  # A launcher or a shell only waits.
        now = time.monotonic()
        for rank, since in started.items():
            yield rank, now - self._progressed_at.get(rank, since)


def _is_whole(step: Record) -> bool:
    has_ended = step.kind != "span" or step.dur is not None
    return has_ended and (step.args or {}).get("partial") is not True


def _number_of(step: Record) -> float | None:
    if (digits := step.name.partition("#")[2]).isdecimal():
        return float(digits)
    number = step.value if step.kind == "counter" else (step.args or {}).get("step")
    return number if isinstance(number, int | float) else None
