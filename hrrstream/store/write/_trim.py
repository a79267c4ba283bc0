"""Cutting an events file back to its last whole batch."""

import contextlib
import dataclasses
import os
from collections import deque
from collections.abc import Reversible

from hrrstream.model._frame import DamagedFrame
from hrrstream.store.format._index import Extent, pack_entry
from hrrstream.store.format._layout import READABLE, index_file, name_index_file, time_index_file
from hrrstream.store.read._events_file import EventsFile, IndexedFile, ignore
from hrrstream.system._directory import Directory, write_at

_USUAL_TAIL = 1024
# No batch in a sync log has more rows than this. The limit is not in bytes, because a batch is many
# times larger as JSON.
_SMALL_BATCH_ROWS = 4096


@dataclasses.dataclass
class Trimmed:
    size: int
    index_size: int
    removed_bytes: int = 0
    sealed: bool = False
    """The file has a trailer, or must not be appended to for another reason."""
    torn: frozenset[int] = frozenset()
    """The offsets of damaged small batches near the end, which a sync log may have whole."""


def trim(directory: Directory, file: EventsFile) -> Trimmed:
    """Trimming is safe to interrupt and repeat. A file without one whole batch is deleted."""
    name = file.data.path.name
    index = file.index if isinstance(file, IndexedFile) else None
    index_name = index_file(file.number, file.suffix)
    directory.check(name)
    directory.check(index_name)
    tail = deque(file.scan(ignore), _USUAL_TAIL)
    if file.was_replaced:  # Its writer has packed it just now, which leaves no torn tail.
        return Trimmed(file.data.size, 0, sealed=True)
    if file.sealed_at is not None:
        holder = index or file.data
        extra = holder.size - file.sealed_at
        if extra:
            _cut(directory, holder.path.name, file.sealed_at)
        return Trimmed(
            file.data.size - extra * (not index), index.size if index else 0, extra, True
        )
    if not index and file.suffix not in READABLE:
        return Trimmed(file.data.size, 0, sealed=True)
    # Other rows may take the place of those that the name index tells of.
    directory.remove(name_index_file(file.number, file.suffix))
    # After a power cut, any number of batches at the end can be there in name only.
    last = _last_whole(file, tail) or _last_whole(file, list(file.scan(ignore)))
    if not last:
        directory.remove(name)
        directory.remove(index_name)
        directory.remove(time_index_file(file.number, file.suffix))
        return Trimmed(0, 0, file.data.size, sealed=True)
    size = last.offset + last.size
    # The index is cut first: an entry that outlived its batch would be taken for the next one's.
    index_size = _mend_index(directory, file, last) if isinstance(file, IndexedFile) else 0
    if size < file.data.size:
        _cut(directory, name, size)
    torn = frozenset(x.offset for x in tail if x.offset < last.offset and is_torn(file, x))
    return Trimmed(size, index_size, file.data.size - size, torn=torn)


def is_torn(file: EventsFile, extent: Extent) -> bool:
    """Whether a batch is damaged, and small enough for a sync log to have it whole."""
    return extent.rows <= _SMALL_BATCH_ROWS and not _last_whole(file, [extent])


def _last_whole(file: EventsFile, extents: Reversible[Extent]) -> Extent | None:
    for extent in reversed(extents):
        with contextlib.suppress(DamagedFrame):
            file.verify(extent)
            return extent
    return None


def _mend_index(directory: Directory, file: IndexedFile, last: Extent) -> int:
    """Ends the index with the entry of `last`, adding entries for whole batches that have none."""
    end, additions = 0, bytearray()
    if last.state_offset:
        end = last.state_offset + last.state_size
    else:
        for extent in file.scan(ignore):
            if extent.state_offset:
                end, additions = extent.state_offset + extent.state_size, bytearray()
            elif extent.offset <= last.offset:
                additions += pack_entry(extent)
        if not end and file.header:
            additions[:0] = pack_entry(file.header)
    name = index_file(file.number, file.suffix)
    if not file.index:
        os.close(directory.create_file(name))
    if additions or (file.index and end < file.index.size):
        _cut(directory, name, end, bytes(additions))
    return end + len(additions)


def _cut(directory: Directory, name: str, size: int, then: bytes = b"") -> None:
    descriptor = directory.open_file(name)
    try:
        os.ftruncate(descriptor, size)
        write_at(descriptor, then, size)
        os.fdatasync(descriptor)
    finally:
        os.close(descriptor)
