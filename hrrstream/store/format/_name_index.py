"""The index by name of a large events file: which kinds, categories and names its rows have.

Each entry covers a range of seq, so packing leaves it valid. The index is never synced and may be
missing or short. Readers then look into the batches that it does not cover.
"""

import struct
from collections.abc import Iterator

from hrrstream import _native
from hrrstream.model._batch import Batch
from hrrstream.model._errors import Error
from hrrstream.model._structs import Process
from hrrstream.store.format._index import checked_fields, checksummed
from hrrstream.store.format._layout import VERSION
from hrrstream.store.format._raw_file import RawFile

_ROWS_AN_ENTRY = 1 << 18
# A file with fewer rows is quickly read, and an index would take another block of the disk.
_FEWEST_ROWS = 1 << 15
# This bounds memory, since each file that is being written has an unfinished entry.
_MOST_OUTLINE_BYTES = 256 << 10
_MAGIC = b"HRRN"
_ENTRY = struct.Struct("<4sHxxqI")
_ENTRY_SIZE = _ENTRY.size + 4


class NameIndexBuilder:
    """Takes a file's batches in order, and leaves the entries to append in `unwritten`."""

    def __init__(self) -> None:
        self.unwritten = bytearray()
        self._outline = _native.OutlineBuilder(_MOST_OUTLINE_BYTES)
        self._first_seq = self._rows = self._earlier_rows = 0
        self._owner = "", 0

    def add(self, batch: Batch) -> None:
        if not len(batch):
            return
        if not self._rows:
            self._first_seq, self._owner = batch.first_seq, (batch.collector, batch.process.process)
        self._outline.add(batch._table)
        self._rows += len(batch)
        if self._rows >= _ROWS_AN_ENTRY:
            self.end_entry()

    def end_entry(self) -> None:
        outline, rows = self._outline.finish(), self._rows
        self._rows, self._earlier_rows = 0, self._earlier_rows + rows
        if outline.shape_count and self._earlier_rows >= _FEWEST_ROWS:
            collector, process = self._owner
            frame = Batch(outline, Process(process=process, host="", pid=0), collector, 0).encode()
            entry = _ENTRY.pack(_MAGIC, VERSION, self._first_seq, len(frame))
            self.unwritten += checksummed(entry) + frame


def read_name_index(path: str, owner: tuple[str, int] | None) -> Iterator[tuple[int, Batch]]:
    """Each entry's first seq, and its outline, whose `next_seq` is where the entry's rows stop.

    It ends at anything but an intact entry of this collector and process.
    """
    try:
        file, position = RawFile(path), 0
        read = file.buffered()
        while fields := checked_fields(read(position, _ENTRY_SIZE), _ENTRY, _MAGIC, path):
            first_seq, size = fields
            outline = Batch.decode(read(position + _ENTRY_SIZE, size))
            if (outline.collector, outline.process.process) != owner:
                return
            yield first_seq, outline
            position += _ENTRY_SIZE + size
    except (OSError, Error):
        return
