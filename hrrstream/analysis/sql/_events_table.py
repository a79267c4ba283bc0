"""A capture's events as Arrow streams for DuckDB."""

from array import array
from collections.abc import Iterator, Sequence
from typing import Any

import nanoarrow

from hrrstream import _native
from hrrstream.model._batch import Batch
from hrrstream.model._coalesce import coalesced
from hrrstream.model._schema import COLUMNS, arrow_stream, events_schema
from hrrstream.store.read._capture import StoredCapture
from hrrstream.store.read._condition import Condition
from hrrstream.store.read._scan import Scan

# Each row has its own copy of these texts, so a batch may be too large for one array.
_REPEATED_TEXTS = {"track", "external", "args"}


class EventsTable:
    """With `numbered`, a last column `origin` tells which of the captures a row is from."""

    def __init__(self, capture: StoredCapture, *, numbered: bool) -> None:
        self.capture = capture
        self._width = len(COLUMNS) + numbered

    def __arrow_c_schema__(self) -> object:
        schema = events_schema()
        return (with_origin(schema) if self._width > len(COLUMNS) else schema).__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.stream(None, None)

    def stream(self, columns: Sequence[int] | None, condition: Condition | None) -> object:
        asked = range(self._width) if columns is None else columns
        own = [number for number in asked if number < len(COLUMNS)]
        origin_at = asked.index(len(COLUMNS)) if len(own) < len(asked) else None
        schema = events_schema(own)
        whole_schema = schema if origin_at is None else with_origin(schema, origin_at)
        scan = Scan(frozenset(COLUMNS[number] for number in own), condition)

        def arrays() -> Iterator[Any]:
            for batch in coalesced(filter(len, self.capture._batches(scan))):
                for piece in batch.split() if scan.columns & _REPEATED_TEXTS else (batch,):
                    table = _Projection(piece, own)
                    if origin_at is None:
                        yield table
                    else:
                        origins = self.capture._inventory.origins
                        origin = array("i", [origins[piece.process.process, piece.collector]])
                        yield insert_origin(whole_schema, table, origin * len(piece), origin_at)

        return arrow_stream(whole_schema, arrays())


class _Projection:
    def __init__(self, batch: Batch, columns: list[int]) -> None:
        self._batch, self._columns = batch, columns

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        table, who = self._batch._table, self._batch.process
        exported = _native.export_array(table, who.process, who.pid, who.rank, self._columns)
        return _native.export_schema(self._columns), exported


def with_origin(schema: Any, place: int | None = None) -> Any:
    fields = list(schema.fields)
    origin = nanoarrow.Schema(nanoarrow.int32(), name="origin")
    fields.insert(len(fields) if place is None else place, origin)
    return nanoarrow.struct(fields, nullable=False)


def insert_origin(schema: Any, table: Any, numbers: "array[int]", place: int | None = None) -> Any:
    columns = list(nanoarrow.c_array(table).children)
    origin = nanoarrow.c_array_from_buffers(nanoarrow.int32(), len(numbers), [None, numbers])
    columns.insert(len(columns) if place is None else place, origin)
    return nanoarrow.c_array_from_buffers(schema, len(numbers), [None], children=columns)
