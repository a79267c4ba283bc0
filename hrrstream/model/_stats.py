"""Statistics of durations that can be added up across batches."""

import math

import msgspec

from hrrstream._native import HISTOGRAM_BITS


class Stats(msgspec.Struct):
    """The rows of one category and name. Times are in nanoseconds."""

    count: int = 0
    timed: int = 0
    """How many of the rows have a duration. What follows is about those."""
    total: int = 0
    min: int | None = None
    max: int | None = None
    histogram: dict[int, int] = {}
    """Counts by the least duration of each bucket."""

    def quantile(self, fraction: float) -> int | None:
        """The duration that this fraction of them do not exceed, to within 2%."""
        if self.min is None or self.max is None:
            return None
        rank = math.ceil(fraction * self.timed)
        if rank <= 1:
            return self.min
        if rank < self.timed:
            for least in sorted(self.histogram):
                rank -= self.histogram[least]
                if rank <= 0:
                    width = 1 << max(least.bit_length() - HISTOGRAM_BITS, 0)
                    return sorted((self.min, least + width // 2, self.max))[1]
        return self.max

    def merge(self, other: "Stats") -> None:
        """Add `other`'s rows to these."""
        self.count += other.count
        if other.min is None or other.max is None:
            return
        self.timed += other.timed
        self.total += other.total
        self.min = other.min if self.min is None else min(self.min, other.min)
        self.max = other.max if self.max is None else max(self.max, other.max)
        for least, count in other.histogram.items():
            self.histogram[least] = self.histogram.get(least, 0) + count
