"""The events table as a source to which DuckDB hands each scan's columns and filters.

DuckDB's optimizer decides what may be handed over, so no SQL is interpreted here. It no longer
applies a filter that the source accepts. Its public ways to do this need pyarrow or Polars, so this
is the private class behind those. It is imported only with the releases that it was tested with.
"""

from collections.abc import Sequence

from duckdb._sources import ArrowScanSource, nodes

from hrrstream.analysis.sql._events_table import EventsTable
from hrrstream.store.read._condition import NUMBERS, TEXTS, ColumnTest, Condition, Junction

_DEEPEST = 64


class _Refused(Exception):
    """DuckDB must apply this filter itself."""


class EventsSource(ArrowScanSource):
    schema_is_stable = True

    def __init__(self, table: EventsTable) -> None:
        super().__init__(None)
        self._table = table

    def __arrow_c_schema__(self) -> object:
        return self._table.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """DuckDB registers only objects that have this method."""
        return self._table.__arrow_c_stream__()

    def rows(self) -> int:
        return sum(process.events for process in self._table.capture.processes)

    def accepts(self, predicate: nodes.Node) -> bool:
        try:
            _condition(predicate)
        except _Refused:
            return False
        return True

    def stream(
        self, columns: Sequence[int] | None, filters: Sequence[nodes.Node]
    ) -> tuple[object, bool]:
        condition = Junction(tuple(map(_condition, filters))) if filters else None
        return self._table.stream(columns, condition), columns is not None


def _condition(node: nodes.Node, negated: bool = False, depth: int = 0) -> Condition:
    """Translates a filter, or with `negated` its negation.

    The result holds exactly where SQL finds that true, and so never where `node` is unknown.
    """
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
                return ColumnTest(column, (), holds_least=not wants_null, holds_null=wants_null)
        case nodes.In(nodes.Col([column]), values):
            test = ColumnTest.among(column, [_constant(column, value) for value in values])
            return test.opposite() if negated else test
        case nodes.Binary(operator, nodes.Col([column]), value):
            test = _comparison(column, operator, _constant(column, value))
            return test.opposite() if negated else test
    raise _Refused


def _comparison(column: str, operator: str, value: int | str) -> ColumnTest:
    if operator in ("=", "!="):
        test = ColumnTest.among(column, [value])
    elif operator in (">=", "<"):
        test = ColumnTest.at_least(column, value)
    elif operator in (">", "<="):
        test = ColumnTest.above(column, value)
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
