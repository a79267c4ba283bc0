"""The summary and the status as tables, for Python."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import duckdb
import nanoarrow as na

from hrrstream.analysis._capture import SqlCapture
from hrrstream.analysis._caveats import missing_ranks
from hrrstream.analysis._selection import Selection
from hrrstream.analysis._status import Status, assess, fate, place
from hrrstream.analysis._summary import (
    GPU_COLUMNS,
    OWNER_COLUMNS,
    SPAN_COLUMNS,
    Grouping,
    Row,
    summarize,
)
from hrrstream.analysis.sql._connection import as_relation
from hrrstream.live._states import ProcessState
from hrrstream.model._errors import CaptureWarning, UsageError
from hrrstream.model._finding import Finding
from hrrstream.model._json import to_json
from hrrstream.model._schema import table_array
from hrrstream.model._structs import with_valid_text

_SUMMARY_COLUMNS = {
    "name": SPAN_COLUMNS,
    "category": SPAN_COLUMNS,
    "rank": OWNER_COLUMNS + SPAN_COLUMNS,
    "process": OWNER_COLUMNS + SPAN_COLUMNS,
    "gpu": GPU_COLUMNS,
}
_OF_PROCESS = ("role", "exit_code", "signal", "events", "lost")
_STATUS_COLUMNS = (
    *OWNER_COLUMNS,
    *("state", "fate", "odd", "category", "name", "args", "open_ns", "open"),
    *("as_of_ts", "last_event_ts", "rss_bytes", *_OF_PROCESS),
)
# Every other column holds integers.
_TYPES = {
    **dict.fromkeys(("host", "category", "name", "device", "args"), na.string()),
    **dict.fromkeys(("state", "fate", "role"), na.string()),
    **dict.fromkeys(("mean_ns", "stddev_ns", "percent"), na.float64()),
    "odd": na.bool_(),
    "open": na.list_(na.string()),
}


def summary_table(capture: SqlCapture, by: Grouping | Literal["gpu"]) -> duckdb.DuckDBPyRelation:
    if by not in _SUMMARY_COLUMNS:
        raise UsageError(f"by is one of {', '.join(map(repr, _SUMMARY_COLUMNS))}, not {by!r}")
    selection = Selection(capture)
    _warn(selection.caveats())
    summary = summarize(selection, "category" if by == "gpu" else by)
    return _table(_SUMMARY_COLUMNS[by], summary.gpus if by == "gpu" else summary.spans)


def status_table(states: list[ProcessState], failures: list[Finding]) -> duckdb.DuckDBPyRelation:
    _warn(missing_ranks([state.process for state in states]))
    status = assess(states, failures)
    return _table(_STATUS_COLUMNS, [_status_row(status, state) for state in status.states])


def _status_row(status: Status, state: ProcessState) -> Row:
    process, spans = with_valid_text(state.process), place(state)
    row = {column: getattr(process, column) for column in OWNER_COLUMNS + _OF_PROCESS}
    row |= {x: getattr(state, x) for x in ("state", "as_of_ts", "last_event_ts", "rss_bytes")}
    row |= {"fate": fate(state), "odd": status.is_odd(state), "open": [x.name for x in spans]}
    if spans:
        span = spans[-1]
        row |= {"category": span.category, "name": span.name, "open_ns": state.as_of_ts - span.ts}
        row["args"] = to_json(span.args).decode() if span.args else None
    return row


def _table(columns: Sequence[str], rows: Iterable[Row]) -> duckdb.DuckDBPyRelation:
    schema: Any = na.struct({x: _TYPES.get(x, na.int64()) for x in columns}, nullable=False)
    return as_relation(table_array(schema, [[row.get(x) for x in columns] for row in rows]))


def _warn(caveats: list[str]) -> None:
    for caveat in caveats:
        warnings.warn(caveat, CaptureWarning, stacklevel=4)
