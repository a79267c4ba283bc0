"""A query's answer as a stream of plain values, and its failures as one line."""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import duckdb
import msgspec

from hrrstream.analysis._capture import SqlCapture
from hrrstream.analysis.sql._connection import connect, explained, quoted
from hrrstream.model._errors import UsageError
from hrrstream.model._text import valid_text

_ROWS_AT_ONCE = 4096
# Python would need pytz for the first of these, and would round or misprint the others.
_BETTER_AS_TEXT = re.compile("TIME ZONE|TIMESTAMP_NS|INTERVAL|BLOB")
_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]*\)")
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


class QueryResult(msgspec.Struct):
    columns: list[str]
    numeric: set[int]
    rows: Iterator[Sequence[Any]]


def run_query(capture: SqlCapture, sql: str, *, for_json: bool) -> QueryResult | None:
    """None for a statement that gives no rows. `for_json` gives values as JSON lines have them."""
    with explained():
        connection = connect(capture)
        statements = connection.extract_statements(valid_text(sql).removeprefix("\ufeff"))
        if not statements:
            raise UsageError('the query is empty; try "select * from events limit 10"')
        for statement in statements[:-1]:
            connection.execute(statement)
        cursor = connection.execute(_printable_form(connection, statements[-1]))
        columns = _distinct([column[0] for column in cursor.description or ()])
        types = [str(column[1]) for column in cursor.description or ()]
        first = cursor.fetchmany(_ROWS_AT_ONCE) if columns else []
    if not first and statements[-1].type != duckdb.StatementType.SELECT:
        return None
    rows = _rows(cursor, first)
    documents = [n for n, pair in enumerate(zip(columns, types, strict=True)) if _is_json(*pair)]
    reals = [n for n, type in enumerate(types) if type in ("FLOAT", "DOUBLE")]
    if for_json and (documents or reals):
        rows = (_for_json(list(row), documents, reals) for row in rows)
    return QueryResult(
        columns, {n for n, type in enumerate(types) if _NUMERIC.fullmatch(type)}, rows
    )


def _printable_form(connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement) -> str:
    if statement.type != duckdb.StatementType.SELECT:
        return statement.query
    relation = connection.sql(statement.query)
    as_text = [bool(_BETTER_AS_TEXT.search(str(type))) for type in relation.types]
    if not any(as_text):
        return statement.query
    names = (name.replace('"', '""') for name in _distinct(relation.columns))
    columns = (f'#{n + 1}{"::varchar" * as_text[n]} as "{name}"' for n, name in enumerate(names))
    return f"select {', '.join(columns)} from query({quoted(statement.query)})"


def _rows(cursor: duckdb.DuckDBPyConnection, some: list[Any]) -> Iterator[Sequence[Any]]:
    while some:
        yield from some
        with explained():
            some = cursor.fetchmany(_ROWS_AT_ONCE)


def _is_json(column: str, type: str) -> bool:
    return type == "JSON" or (column, type) == ("args", "VARCHAR")


def _for_json(row: list[Any], documents: list[int], reals: list[int]) -> list[Any]:
    for index in reals:
        if not math.isfinite(row[index] or 0):
            row[index] = _NOT_FINITE[str(row[index])]
    for index in documents:
        if row[index] is not None:
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                row[index] = msgspec.json.decode(row[index])
    return row


def _distinct(columns: list[str]) -> list[str]:
    """A join repeats names, and a JSON object cannot."""
    names: list[str] = []
    for column in columns:
        name, number = column, 0
        while name in names:
            name = f"{column}_{(number := number + 1)}"
        names.append(name)
    return names
