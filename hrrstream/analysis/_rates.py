"""Statistics by name over the last few seconds of a live stream."""

import bisect
import math
from collections import deque

import msgspec

from hrrstream.model._batch import Batch
from hrrstream.model._categories import GPU_HEALTH, OBSERVED
from hrrstream.model._stats import Stats

_MOST_NAMES = 10_000
OTHER_NAMES = "", "(other names)"

_ByName = dict[tuple[str, str], Stats]


class Rate(msgspec.Struct):
    category: str
    name: str
    per_second: float
    stats: Stats


class Rates:
    """A window of None keeps everything. Times are seconds on any one clock."""

    def __init__(self, now: float, window: float | None) -> None:
        self._window = window
        self._slices: deque[tuple[float, _ByName]] = deque([(now, {})])

    def extend_back(self, seconds: float, step: float) -> None:
        """Makes the statistics begin this much earlier, in slices that leave the window in turn."""
        start = self._slices[0][0]
        for number in range(1, math.ceil(seconds / step) + 1):
            self._slices.appendleft((start - min(number * step, seconds), {}))

    def add(self, batch: Batch, at: float = math.inf) -> None:
        """`at` is when the batch came, if that was not just now."""
        index = max(bisect.bisect(self._slices, at, key=lambda part: part[0]) - 1, 0)
        own = {key: x for key, x in batch._stats().items() if not _is_observed(key[0], x)}
        _merge(self._slices[index][1], own)

    def read(self, now: float) -> tuple[list[Rate], float]:
        """The rates, and the seconds that they cover. Each call moves the window."""
        while self._window and len(self._slices) > 1 and self._slices[1][0] <= now - self._window:
            self._slices.popleft()
        merged: _ByName = {}
        for _, part in self._slices:
            _merge(merged, part)
        seconds = now - self._slices[0][0]
        if self._window:
            self._slices.append((now, {}))
        rates = [
            Rate(category, name, stats.count / seconds if seconds > 0 else 0.0, stats)
            for (category, name), stats in merged.items()
        ]
        return rates, seconds


def _merge(into: _ByName, more: _ByName) -> None:
    for key, stats in more.items():
        if key not in into:
            key = key if len(into) < _MOST_NAMES else OTHER_NAMES
            into.setdefault(key, Stats())
        into[key].merge(stats)


def _is_observed(category: str, stats: Stats) -> bool:
    """Whether the collector wrote these rows. Spans of the category `gpu` are the job's own."""
    return category in OBSERVED and not (category == GPU_HEALTH and stats.timed)
