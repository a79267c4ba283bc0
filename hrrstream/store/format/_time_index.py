"""The index by time of a long events file: a tree whose entries sum up runs of its batches.

An entry is appended after those that it sums up, so the top of the tree is found from the file's
end. The index is never synced and may be missing, short or outdated. Readers then walk the batches.
"""

import struct
from collections.abc import Iterator
from pathlib import Path

from hrrstream.store.format._index import (
    FINAL,
    UNENDED,
    Extent,
    RunPosition,
    checked_fields,
    checksummed,
)
from hrrstream.store.format._layout import VERSION
from hrrstream.store.format._raw_file import RawFile

BATCHES_A_RUN = 128
_RUNS_A_RUN = 16
_MAGIC = b"HRRX"
_ENTRY = struct.Struct("<4sHHQQQQQQQQQqq")
_ENTRY_SIZE = _ENTRY.size + 4


class _Total:
    """The running total of the batches, or the runs of one level, that have no entry yet."""

    def __init__(self, first: Extent, start: int) -> None:
        self.start, self.parts = start, 0
        self._offset, self._first_seq = first.offset, first.first_seq
        self._end = self._rows = self._next_seq = self._start_ts = self._end_ts = 0
        self._final = self._unended = False

    def add(self, part: Extent) -> None:
        self.parts += 1
        self._end = part.offset + part.size
        self._first_seq = min(self._first_seq, part.first_seq)
        self._next_seq = max(self._next_seq, part.next_seq)
        self._final |= part.final
        self._unended |= part.unended
        if part.rows:
            self._start_ts = min(self._start_ts, part.start_ts) if self._rows else part.start_ts
            self._end_ts = max(self._end_ts, part.end_ts) if self._rows else part.end_ts
            self._rows += part.rows

    def extent(self) -> Extent:
        return Extent(
            *(self._offset, self._end - self._offset, self._rows, self._first_seq, self._next_seq),
            *(self._start_ts, self._end_ts, self._final, self._unended),
        )


class TimeIndexBuilder:
    """Takes a file's batches in order, and leaves the entries to append in `unwritten`."""

    def __init__(self) -> None:
        self.unwritten = bytearray()
        self._totals: dict[int, _Total] = {}

    def add(self, extent: Extent, start: int, stop: int) -> None:
        """`start` and `stop` say where the batch's frame, or else its index entry, lies."""
        last, level, below = start, 0, 0
        while True:
            if not (total := self._totals.get(level)):
                total = self._totals[level] = _Total(extent, start)
            total.add(extent)
            if total.parts < (_RUNS_A_RUN if level else BATCHES_A_RUN):
                return
            extent, start = self._totals.pop(level).extent(), total.start
            flags = FINAL * extent.final | UNENDED * extent.unended
            fields = flags, below, start, stop, last, *extent[:7]
            self.unwritten += checksummed(_ENTRY.pack(_MAGIC, VERSION, *fields))
            level, below = level + 1, _RUNS_A_RUN * (below + 1)


class TimeIndex:
    def __init__(self, path: Path) -> None:
        self._file = RawFile(path)
        self._read = self._file.buffered()

    def top(self, walked_size: int, data_size: int) -> list[Extent]:
        """The longest runs that lie within these sizes, which a reader noted earlier."""
        entries = self._file.size // _ENTRY_SIZE
        return [*self._backwards(0, entries, walked_size, data_size)][::-1]

    def parts(self, total: Extent, run: RunPosition) -> list[Extent]:
        numbers = max(run.number - run.below, 0), run.number
        return [*self._backwards(*numbers, run.stop, total.offset + total.size)][::-1]

    def _backwards(self, first: int, number: int, stop: int, data_size: int) -> Iterator[Extent]:
        while (number := number - 1) >= first:
            data = self._read(number * _ENTRY_SIZE, _ENTRY_SIZE)
            if not (fields := checked_fields(data, _ENTRY, _MAGIC, self._file.name)):
                continue
            flags, below, start, end, last, offset, size, rows, *ranges = fields
            if start <= last < end <= stop and offset + size <= data_size:
                first_seq, next_seq, start_ts, end_ts = ranges
                yield Extent(
                    *(offset, size, rows, first_seq, next_seq, start_ts, end_ts),
                    final=bool(flags & FINAL),
                    unended=bool(flags & UNENDED),
                    run=RunPosition(start, end, last, number, below),
                )
                number, stop = number - below, start
