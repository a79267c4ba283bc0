"""The events table as a source to which DuckDB hands each scan's columns and filters.

DuckDB's optimizer decides what may be handed over, so no SQL is interpreted here. It no longer
applies a filter that the source accepts. Its public ways to do this need pyarrow or Polars, so this
is the class behind those, and pyproject.toml pins the releases that it was tested with.
"""

from array import array
from collections.abc import Iterator, Sequence
from typing import Any

import nanoarrow
from duckdb._sources import ArrowScanSource, nodes

from hrrstream import _native
from hrrstream.model._batch import Batch
from hrrstream.model._coalesce import coalesced
from hrrstream.model._schema import COLUMNS, arrow_stream, events_schema
from hrrstream.store.read._capture import StoredCapture
from hrrstream.store.read._condition import NUMBERS, TEXTS, Condition, Junction, Test
from hrrstream.store.read._scan import Scan

_DEEPEST = 64
# Each row has its own copy of these texts, so a batch may be too large for one array.
_REPEATED_TEXTS = {"track", "external", "args"}


class _Refused(Exception):
    """DuckDB must apply this filter itself."""


class EventsSource(ArrowScanSource):
    """With `numbered`, a last column `origin` tells which of the captures a row is from."""

    schema_is_stable = True

    def __init__(self, capture: StoredCapture, *, numbered: bool) -> None:
        super().__init__(None)
        self._capture = capture
        self._width = len(COLUMNS) + numbered

    def __arrow_c_schema__(self) -> object:
        schema = events_schema()
        return (with_origin(schema) if self._width > len(COLUMNS) else schema).__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """DuckDB registers only objects that have this method."""
        return self.stream(None, ())[0]

    def rows(self) -> int:
        return sum(process.events for process in self._capture.processes)

    def accepts(self, predicate: nodes.Node) -> bool:
        try:
            _condition(predicate)
        except _Refused:
            return False
        return True

    def stream(
        self, columns: Sequence[int] | None, filters: Sequence[nodes.Node]
    ) -> tuple[object, bool]:
        asked = range(self._width) if columns is None else columns
        own = [number for number in asked if number < len(COLUMNS)]
        origin_at = asked.index(len(COLUMNS)) if len(own) < len(asked) else None
        schema = events_schema(own)
        whole_schema = schema if origin_at is None else with_origin(schema, origin_at)
        condition = Junction(tuple(map(_condition, filters))) if filters else None
        scan = Scan(frozenset(COLUMNS[number] for number in own), condition)

        def arrays() -> Iterator[Any]:
            for batch in coalesced(filter(len, self._capture._batches(scan))):
                for piece in batch.split() if scan.columns & _REPEATED_TEXTS else (batch,):
                    table = _Projection(piece, own)
                    if origin_at is None:
                        yield table
                    else:
                        origins = self._capture._inventory.origins
                        origin = array("i", [origins[piece.process.process, piece.collector]])
                        yield insert_origin(whole_schema, table, origin * len(piece), origin_at)

        return arrow_stream(whole_schema, arrays()), columns is not None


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


def _condition(node: nodes.Node, negated: bool = False, depth: int = 0) -> Condition:
    """It holds where `node` is true, or with `negated` where that is false; never where unknown."""
    if depth > _DEEPEST:
        raise _Refused
    match node:
        case nodes.Unary("NOT", operand):
            return _condition(operand, not negated, depth + 1)
        case nodes.Binary("AND" | "OR" as word, left, right):
            parts = tuple(_condition(side, negated, depth + 1) for side in (left, right))
            return Junction(parts, is_or=(word == "OR") != negated)
        case nodes.Postfix("IS NULL" | "IS NOT NULL" as words, nodes.Col([column])):
            wants_null = (words == "IS NULL") != negated
            if column in NUMBERS | TEXTS:
                return Test(column, (), holds_least=not wants_null, holds_null=wants_null)
        case nodes.In(nodes.Col([column]), values):
            test = Test.among(column, [_constant(column, value) for value in values])
            return test.opposite() if negated else test
        case nodes.Binary(operator, nodes.Col([column]), value):
            test = _comparison(column, operator, _constant(column, value))
            return test.opposite() if negated else test
    raise _Refused


def _comparison(column: str, operator: str, value: int | str) -> Test:
    if operator in ("=", "!="):
        test = Test.among(column, [value])
    elif operator in (">=", "<"):
        test = Test.at_least(column, value)
    elif operator in (">", "<="):
        test = Test.above(column, value)
    else:
        raise _Refused
    return test.opposite() if operator in ("!=", "<", "<=") else test


def _constant(column: str, node: nodes.Node) -> int | str:
    match node:
        case nodes.Lit(int(number), "BIGINT") if column in NUMBERS:
            return number
        case nodes.Lit(str(text), "VARCHAR") if column in TEXTS:
            return text
    raise _Refused
