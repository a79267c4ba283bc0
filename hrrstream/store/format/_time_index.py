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
    Run,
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


class TimeIndexBuilder:
    """Takes a file's batches in order, and leaves the entries to append in `unwritten`."""

    def __init__(self) -> None:
        self.unwritten = bytearray()
        self._entries = 0
        self._levels: list[list[Extent]] = [[]]
        """The batches, and then the runs of each length, that no entry sums up yet."""
        self._start = 0

    def add(self, extent: Extent, start: int, stop: int) -> None:
        """`start` and `stop` say where the batch's frame, or else its index entry, lies."""
        batches = self._levels[0]
        if not batches:
            self._start = start
        batches.append(extent)
        if len(batches) == BATCHES_A_RUN:
            self._sum_up(0, Run(self._start, stop, last=start, number=self._entries, below=0))

    def _sum_up(self, level: int, run: Run) -> None:
        total = _total(self._levels[level], run)
        self._levels[level] = []
        self.unwritten += _pack(total, run)
        self._entries += 1
        if level + 1 == len(self._levels):
            self._levels.append([])
        siblings = self._levels[level + 1]
        siblings.append(total)
        if len(siblings) == _RUNS_A_RUN and (first := siblings[0].run):
            below = _RUNS_A_RUN * (run.below + 1)
            self._sum_up(level + 1, Run(first.start, run.stop, run.last, self._entries, below))


def _total(parts: list[Extent], run: Run) -> Extent:
    first, last = parts[0], parts[-1]
    timed = [part for part in parts if part.rows]
    return Extent(
        offset=first.offset,
        size=last.offset + last.size - first.offset,
        rows=sum(part.rows for part in timed),
        first_seq=min(part.first_seq for part in parts),
        next_seq=max(part.next_seq for part in parts),
        start_ts=min((part.start_ts for part in timed), default=0),
        end_ts=max((part.end_ts for part in timed), default=0),
        final=any(part.final for part in parts),
        unended=any(part.unended for part in parts),
        run=run,
    )


def _pack(total: Extent, run: Run) -> bytes:
    flags = FINAL * total.final | UNENDED * total.unended
    where = run.below, run.start, run.stop, run.last
    return checksummed(_ENTRY.pack(_MAGIC, VERSION, flags, *where, *total[:7]))


class TimeIndex:
    def __init__(self, path: Path) -> None:
        self._file = RawFile(path)
        self._read = self._file.buffered()

    def top(self, walked_size: int, data_size: int) -> list[Extent]:
        """The longest runs that lie within these sizes, which a reader noted earlier."""
        entries = self._file.size // _ENTRY_SIZE
        return [*self._backwards(0, entries, walked_size, data_size)][::-1]

    def parts(self, total: Extent, run: Run) -> list[Extent]:
        numbers = max(run.number - run.below, 0), run.number
        return [*self._backwards(*numbers, run.stop, total.offset + total.size)][::-1]

    def _backwards(self, first: int, number: int, stop: int, data_size: int) -> Iterator[Extent]:
        while (number := number - 1) >= first:
            data = self._read(number * _ENTRY_SIZE, _ENTRY_SIZE)
            if not (fields := checked_fields(data, _ENTRY, _MAGIC, self._file.path)):
                continue
            flags, below, start, end, last, offset, size, rows, *ranges = fields
            if start <= last < end <= stop and offset + size <= data_size:
                first_seq, next_seq, start_ts, end_ts = ranges
                yield Extent(
                    *(offset, size, rows, first_seq, next_seq, start_ts, end_ts),
                    final=bool(flags & FINAL),
                    unended=bool(flags & UNENDED),
                    run=Run(start, end, last, number, below),
                )
                number, stop = number - below, start
