"""Reading on in an archive that was packed after it was opened.

Packing renames a new file over the old one. That file has the same rows in other frames, and may
have later ones too. So a reader finds its rows again by their seq, and leaves out the rest.
"""

import bisect
import contextlib
from collections.abc import Iterator
from pathlib import Path

from hrrstream.model._batch import Batch
from hrrstream.model._frame import HEADER_SIZE, DamagedFrame
from hrrstream.store.format._index import Extent, frame_extent
from hrrstream.store.format._raw_file import RawFile


class Replacement:
    """Its methods raise FileNotFoundError once this file has been replaced in its turn."""

    def __init__(self, path: str | Path) -> None:
        self._file = RawFile(path)
        self._file.pin(HEADER_SIZE)
        self._extents: list[Extent] = []
        self._decoded: tuple[Extent, Batch] | None = None
        read, position = self._file.buffered(), 0
        with contextlib.suppress(DamagedFrame):  # The trailer, or a frame that is being written.
            while (extent := frame_extent(read(position, HEADER_SIZE), position)).size:
                position += extent.size
                if position <= self._file.size:
                    self._extents.append(extent)
        self._with_rows = [extent for extent in self._extents if extent.rows]

    @classmethod
    def of(cls, old: RawFile, owner: tuple[str, int] | None) -> "Replacement | None":
        """`owner` is the collector and process, since the pid may have come again too."""
        for path in old.places():
            with contextlib.suppress(FileNotFoundError, DamagedFrame):
                found = cls(path)
                first = found._extents and found._decode(found._extents[0])
                if first and (first.collector, first.process.process) == owner:
                    return found
        return None

    def extents(self, start: int, stop: int | None) -> Iterator[Extent]:
        """Its batches, cut down to the rows from `start` to `stop`."""
        for extent in self._extents:
            if stop is not None and extent.first_seq >= stop:
                return
            if start <= extent.first_seq and (stop is None or extent.next_seq < stop):
                yield extent
            elif start < extent.next_seq or extent.final:
                end = extent.next_seq if stop is None else min(stop, extent.next_seq)
                part = _between(self._decode(extent), start, end)
                final = part.final and stop is None
                yield frame_extent(part._replace(final=final).encode(), extent.offset)

    def frame(self, wanted: Extent) -> bytes:
        """The rows of a batch of the old file. The open spans are those of a later moment."""
        at = bisect.bisect_right(self._with_rows, wanted.first_seq, key=lambda x: x.next_seq)
        if not wanted.rows:
            state = self._decode(self._with_rows[at] if self._with_rows[at:] else self._extents[-1])
            parts = [_between(state, wanted.first_seq, wanted.first_seq)]
        else:
            end = bisect.bisect_left(self._with_rows, wanted.next_seq, key=lambda x: x.first_seq)
            batches = map(self._decode, self._with_rows[at:end])
            parts = [_between(batch, wanted.first_seq, wanted.next_seq) for batch in batches]
        if sum(map(len, parts)) != wanted.rows:
            raise DamagedFrame("its file was replaced by one that lacks it")
        return Batch._concat(parts)._replace(final=wanted.final).encode()

    def _decode(self, extent: Extent) -> Batch:
        # Many batches of the old file lie in one frame of this one.
        if not (decoded := self._decoded) or decoded[0] != extent:
            frame = self._file.read(extent.offset, extent.size)
            decoded = self._decoded = extent, Batch.decode(frame)
        return decoded[1]


def _between(batch: Batch, start: int, stop: int) -> Batch:
    part = batch._from_seq(start)
    return part.slice(0, len(part) - len(part._from_seq(stop)))
