"""A query's answer as a stream of plain values, and its failures as one line."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import duckdb
import msgspec

from hrrstream.analysis._capture import Capture
from hrrstream.analysis._sql import explained
from hrrstream.model._errors import UsageError

_ROWS_AT_ONCE = 4096
# Python would need pytz for the first of these, and would round or misprint the others.
_BETTER_AS_TEXT = re.compile("TIME ZONE|TIMESTAMP_NS|INTERVAL|BLOB")
_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]*\)")


class Answer(msgspec.Struct):
    columns: list[str]
    numeric: set[int]
    rows: Iterator[Sequence[Any]]


def run_query(capture: Capture, sql: str, *, parse_json: bool) -> Answer | None:
    """None for a statement that gives no rows. `parse_json` makes objects of `args` and JSON."""
    if not sql.strip():
        raise UsageError('the query is empty; try "select * from events limit 10"')
    with explained():
        relation = capture.sql(sql.encode(errors="replace").decode().removeprefix("\ufeff"))
        if relation is None:
            return None
        columns, types = _distinct(relation.columns), list(map(str, relation.types))
        if any(map(_BETTER_AS_TEXT.search, types)):
            casts = ("::varchar" * bool(_BETTER_AS_TEXT.search(type)) for type in types)
            relation = relation.project(", ".join(f"#{n}{cast}" for n, cast in enumerate(casts, 1)))
        first = relation.fetchmany(_ROWS_AT_ONCE)
    rows = _rows(relation, first)
    documents = [n for n, pair in enumerate(zip(columns, types, strict=True)) if _is_json(*pair)]
    if parse_json and documents:
        rows = (_parsed(list(row), documents) for row in rows)
    return Answer(columns, {n for n, type in enumerate(types) if _NUMERIC.fullmatch(type)}, rows)


def _rows(relation: duckdb.DuckDBPyRelation, some: list[Any]) -> Iterator[Sequence[Any]]:
    while some:
        yield from some
        with explained():
            some = relation.fetchmany(_ROWS_AT_ONCE)


def _is_json(column: str, type: str) -> bool:
    return type == "JSON" or (column, type) == ("args", "VARCHAR")


def _parsed(row: list[Any], documents: list[int]) -> list[Any]:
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
