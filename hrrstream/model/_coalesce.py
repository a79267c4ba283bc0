"""Joining small batches, for readers and files that pay for each one, and parting them again."""

from collections.abc import Iterable, Iterator

from hrrstream.model._batch import Batch
from hrrstream.model._filter import Filter

SMALL_ROWS = 8192
_SMALL_BYTES = 4 << 20
_MOST_JOINED = 1024


def coalesced(batches: Iterable[Batch], *, keep_gaps: bool = False) -> Iterator[Batch]:
    """With `keep_gaps` nothing is joined across missing rows, which would pass for a filter."""
    held: list[Batch] = []
    rows = size = 0
    for batch in batches:
        rows, size = rows + len(batch), size + batch.nbytes
        if held and (
            rows > SMALL_ROWS
            or size > _SMALL_BYTES
            or len(held) >= _MOST_JOINED
            or held[-1].final
            or _stream(held[-1]) != _stream(batch)
            or (keep_gaps and held[-1].next_seq != batch.first_seq)
        ):
            yield Batch._concat(held)
            held, rows, size = [], len(batch), batch.nbytes
        held.append(batch)
    if held:
        yield Batch._concat(held)


def cut_by_time(batch: Batch, slice_ns: float) -> Iterator[Batch]:
    """Halves a batch until the rows of each piece ended at about the same time."""
    middle = len(batch) // 2
    first, second = batch.slice(0, middle), batch.slice(middle, len(batch))
    if middle and (second.end_ts or 0) - (first.end_ts or 0) > slice_ns:
        begun = Filter(end_ts=first.end_ts).select(first._open_table, still_open=True)
        yield from cut_by_time(first._replace(final=False, open_table=begun), slice_ns)
        yield from cut_by_time(second._replace(blobs={}), slice_ns)
    else:
        yield batch


def _stream(batch: Batch) -> tuple[int, int | None, str]:
    return batch.process.process, batch.process.rank, batch.collector
