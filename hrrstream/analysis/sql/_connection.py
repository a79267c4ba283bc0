"""A DuckDB connection whose tables stream from a capture."""

import contextlib
import functools
import os
import re
import tempfile
import uuid
from array import array
from collections.abc import Callable, Iterator
from typing import Any

import duckdb
import nanoarrow

from hrrstream.analysis._capture import SqlCapture
from hrrstream.analysis.sql._events_table import EventsTable, insert_origin, with_origin
from hrrstream.model._errors import Error, UsageError
from hrrstream.model._schema import processes_array, processes_schema
from hrrstream.model._text import valid_text

# What a signal's handler raises inside a table's stream comes back only as text.
_SIGNALLED = re.compile(r"failed.*: (?:KeyboardInterrupt|SystemExit: (\d+))")
# For an unknown table, DuckDB suggests the nearest name, which is mostly one from its own catalog.
_FOREIGN_TABLE = re.compile(r' Did you mean "(?!(?:events|processes)")[^"]*"\?')
# Pushdown uses a private class of these DuckDB releases. The job's environment chooses the release,
# so the others must work too, if more slowly.
_WITH_PUSHDOWN = re.compile(r"2\.0\.[1-9]\d*")


class RescannableStream:
    """DuckDB scans a table several times, and needs a fresh stream for each."""

    def __init__(self, open_stream: Callable[[], object]) -> None:
        self._open_stream = open_stream

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._open_stream()


class _LazyTable:
    """A table that is built only if a query reads it.

    `schema` is a nanoarrow Schema, and `make` returns a nanoarrow array.
    """

    def __init__(self, schema: Any, make: Callable[[], Any]) -> None:
        self._schema, self._make = schema, functools.cache(make)

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return nanoarrow.c_array_stream(self._make()).__arrow_c_stream__()


def new_connection(**settings: str | int | bool) -> duckdb.DuckDBPyConnection:
    """A private database that fetches no extension, and spills outside the working directory."""
    spill = os.path.join(tempfile.gettempdir(), f"hrrstream-sql-{uuid.uuid4().hex}")
    defaults = {"autoinstall_known_extensions": False, "temp_directory": spill}
    connection = duckdb.connect(config={**defaults, **settings})  # type: ignore[dict-item]
    # The bar would be drawn on stdout. In Jupyter without ipywidgets it is off already, and
    # DuckDB refuses even to turn it off.
    if connection.execute("select current_setting('enable_progress_bar')").fetchall()[0][0]:
        connection.execute("set enable_progress_bar = false")
    return connection


def connect(capture: SqlCapture) -> duckdb.DuckDBPyConnection:
    connection = new_connection()
    if len(capture._inventory.paths) == 1:
        connection.register("events", _events(capture, numbered=False))
        connection.register(
            "processes", _LazyTable(processes_schema(), lambda: processes_array(capture.processes))
        )
    else:
        _register_several(connection, capture)
    return connection


def _events(capture: SqlCapture, *, numbered: bool) -> object:
    table = EventsTable(capture, numbered=numbered)
    if not _WITH_PUSHDOWN.fullmatch(duckdb.__version__):
        return RescannableStream(table.__arrow_c_stream__)
    from hrrstream.analysis.sql._pushdown import EventsSource

    return EventsSource(table)


def as_relation(table: Any) -> duckdb.DuckDBPyRelation:
    """`table` is a nanoarrow Array."""
    connection = new_connection()
    connection.register("rows", _LazyTable(table.schema, lambda: table))
    return connection.sql("from rows")


def _register_several(connection: duckdb.DuckDBPyConnection, capture: SqlCapture) -> None:
    """Gives both tables the column `capture`.

    One process can be in several captures, as a notebook's kernel is, so a join on `process`
    could not tell the events apart.
    """
    origins, schema = capture._inventory.origins, with_origin(processes_schema())

    def processes() -> Any:
        first = (capture._recordings_of(process)[0] for process in capture.processes)
        firsts = array("i", (origins[each.process.process, each.collector] for each in first))
        return insert_origin(schema, processes_array(capture.processes), firsts)

    tables = {
        "events": _events(capture, numbered=True),
        "processes": _LazyTable(schema, processes),
    }
    names = ", ".join(quoted(valid_text(str(path))) for path in capture._inventory.paths)
    for name, table in tables.items():
        connection.register(f"_{name}", table)
        connection.execute(
            f"create temp view {name} as "
            f"select * exclude (origin), [{names}][origin + 1] as capture from _{name}"
        )


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turns DuckDB's errors, which run to many lines and quote the query, into ours."""
    try:
        yield
    except duckdb.Error as error:
        message = " ".join(str(error).split("\n\n")[0].split())
        signalled = _SIGNALLED.search(message)
        if signalled and signalled[1]:
            raise SystemExit(int(signalled[1])) from None
        if signalled or isinstance(error, duckdb.InterruptException):
            raise KeyboardInterrupt from None
        if isinstance(
            error, duckdb.ParserException | duckdb.BinderException | duckdb.CatalogException
        ):
            message = _FOREIGN_TABLE.sub("", message) if "Table with name" in message else message
            hint = "`hrrstream query --help` lists the tables and columns"
            raise UsageError(f"{message} ({hint})") from None
        raise Error(message) from None
    except RuntimeError as error:
        if "interrupted" in str(error):  # DuckDB's answer to Ctrl-C
            raise KeyboardInterrupt from None
        raise
