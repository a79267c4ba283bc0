"""A set of sequence numbers."""

import bisect
from collections.abc import Iterator

from hrrstream.model._batch import Batch


class Ranges:
    """Half-open ranges that merge as they touch: one, for a stream without gaps."""

    def __init__(self) -> None:
        self._edges: list[int] = []  # Starts and stops in turn.

    @property
    def start(self) -> int:
        return self._edges[0] if self._edges else 0

    @property
    def stop(self) -> int:
        return self._edges[-1] if self._edges else 0

    def absent(self, start: int, stop: int) -> int:
        """How many of `start` to `stop` are not in the set."""
        if start >= stop or self._edges == [start, stop]:
            return 0
        return sum(following - first for first, following in self.gaps(start, stop))

    def add(self, start: int, stop: int) -> None:
        if start < stop:
            left = bisect.bisect_left(self._edges, start)
            right = bisect.bisect_right(self._edges, stop)
            self._edges[left:right] = [start] * (left % 2 == 0) + [stop] * (right % 2 == 0)

    def gaps(self, start: int, stop: int) -> list[tuple[int, int]]:
        """The parts of `start` to `stop` that are not in the set."""
        left = bisect.bisect_right(self._edges, start)
        right = bisect.bisect_left(self._edges, stop)
        edges = [start] * (left % 2 == 0) + self._edges[left:right] + [stop] * (right % 2 == 0)
        pairs: Iterator[tuple[int, int]] = zip(edges[::2], edges[1::2], strict=False)
        return [(first, following) for first, following in pairs if first < following]

    def parts_outside(self, batch: Batch) -> Iterator[Batch]:
        """The rows of `batch` whose seq is not in the set."""
        for start, stop in self.gaps(batch.first_seq, batch.next_seq):
            part = batch._from_seq(start)
            if count := len(part) - len(part._from_seq(stop)):
                yield part.slice(0, count)._replace(final=batch.final and stop == batch.next_seq)
