"""Turning the bytes of an Arrow or JSON Lines file into batches, whichever of the two it is."""

from collections.abc import Iterator

import msgspec

from hrrstream.model._batch import Batch
from hrrstream.model._errors import Error
from hrrstream.model._frame import DamagedFrame
from hrrstream.model._structs import Process, check_numbers
from hrrstream.store.format import _arrow, _jsonl
from hrrstream.store.format._index import Extent
from hrrstream.store.format._layout import ARROW
from hrrstream.store.format._raw_file import RawFile
from hrrstream.store.read._scan import FULL_DECODER, Decoder


def decode(
    suffix: str,
    header: bytes,
    data: bytes,
    template: Batch,
    decoder: Decoder = FULL_DECODER,
    extent: Extent | None = None,
) -> Batch:
    """The rows in `data`, with the process, open spans and the rest of `template`."""
    try:
        if suffix == ARROW:
            rows = decoder.record_batch(_arrow.RecordBatch(header, data), template, extent)
        else:
            rows = _jsonl.decode_lines(data, template)
    except (
        Error,
        RuntimeError,
        ValueError,
        OverflowError,
        StopIteration,
        msgspec.DecodeError,
    ) as error:
        raise DamagedFrame(f"it cannot be decoded: {error}") from error
    return template._replace(table=rows._table)


def identify(suffix: str, file: RawFile, host: str) -> Process | None:
    """What the rows themselves say of their process, for a file that lost its companions."""
    try:
        parts = split(suffix, file, 0, file.size)
        first = file.read(*next(parts))
        if suffix == ARROW:
            row = _arrow.first_row(_arrow.presumed_header(first), file.read(*next(parts)))
        else:
            row = _jsonl.first_row(first)
        known = {name: row[name] for name in ("process", "pid", "rank")}
        process = msgspec.convert(known | {"host": host}, Process)
        check_numbers(process)
        return process
    except (OSError, RuntimeError, ValueError, LookupError, StopIteration, msgspec.DecodeError):
        return None


def split(suffix: str, file: RawFile, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Offsets and sizes of whole Arrow messages, or of runs of whole lines."""
    while start < stop:
        if suffix == ARROW:
            size = _arrow.message_size(file, start)
        else:
            size = _jsonl.lines_size(file, start, stop)
        if size <= 0 or start + size > stop:
            return
        yield start, size
        start += size
