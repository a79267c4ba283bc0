"""The events table as one Parquet file, or as a dataset partitioned by host and time."""

import os
import threading
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb

from hrrstream.analysis._output import check_output, replacing
from hrrstream.analysis._selection import Selection
from hrrstream.analysis.sql._connection import RescannableStream, explained, new_connection, quoted
from hrrstream.model._batch import Batch
from hrrstream.model._errors import UsageError
from hrrstream.model._json import to_json
from hrrstream.model._schema import arrow_stream, events_schema
from hrrstream.model._structs import Process

MOST_PERIODS = 10_000
_MOST_WORKERS = 4
_SECOND = 10**9
# Small flushes and row groups keep a worker small even when every name is thousands of bytes long.
_WORKER_SETTINGS: dict[str, str | int] = {
    "threads": 1,
    "preserve_insertion_order": False,
    "partitioned_write_flush_threshold": 8192,
}


def export_parquet(selection: Selection, path: Path) -> None:
    with new_connection(threads=min(_cores(), _MOST_WORKERS), memory_limit="500MB") as connection:
        _copy(connection, selection.all_batches, selection.processes, "from events", path)


def export_dataset(
    selection: Selection, output: Path, inputs: Sequence[Path], period: int, jobs: int | None = None
) -> None:
    """Writes `host=H/time=T/<process>-<n>.parquet`, a row being in the period of its `ts`."""
    if period < _SECOND or period % _SECOND:
        raise UsageError("--partition takes whole seconds, such as 30s, 10m or 1h")
    first_ts, last_ts = selection.window()
    if (last_ts - first_ts) // period > MOST_PERIODS:
        raise UsageError(f"that makes over {MOST_PERIODS:,} partitions; give a longer --partition")
    check_output(output, inputs)
    abandoned, worker = threading.Event(), threading.local()
    # DuckDB's integer division rounds toward zero, and imported times may be below it.
    start = f"(ts - (ts % {period} + {period}) % {period}) // {_SECOND}"
    time = f"strftime(make_timestamp({start} * 1000000), '%Y%m%dT%H%M%SZ')"
    query = f"select *, {time} as time from events"

    def until_abandoned(process: Process) -> Iterator[Batch]:
        for batch in selection.pieces(process):
            if abandoned.is_set():
                return
            yield batch

    def write(process: Process) -> None:
        host = draft / f"host={urllib.parse.quote(process.host, safe='')}"
        pattern = f"{process.process}-{{i}}"
        options = f", partition_by (time), overwrite_or_ignore, filename_pattern '{pattern}'"
        options += ", row_group_size_bytes '24MB'"
        host.mkdir(exist_ok=True)
        if not hasattr(worker, "connection"):
            worker.connection = new_connection(**_WORKER_SETTINGS)
        _copy(worker.connection, lambda: until_abandoned(process), [process], query, host, options)

    workers = jobs or min(_cores(), _MOST_WORKERS)
    with replacing(output, directory=True) as draft, ThreadPoolExecutor(workers) as pool:
        draft.mkdir()
        try:
            list(pool.map(write, selection.processes))
        finally:
            abandoned.set()


def _copy(
    connection: duckdb.DuckDBPyConnection,
    batches: Callable[[], Iterator[Batch]],
    processes: list[Process],
    query: str,
    path: Path,
    options: str = "",
) -> None:
    """The file's metadata holds its processes' rows, and so says what they lost."""
    rows = to_json(processes).decode()
    connection.register(
        "events", RescannableStream(lambda: arrow_stream(events_schema(), batches()))
    )
    with explained():
        connection.execute(
            f"copy ({query}) to {quoted(str(path))} (format parquet, compression zstd, "
            f"kv_metadata {{'hrrstream.processes': {quoted(rows)}}}{options})"
        )


def _cores() -> int:
    return len(os.sched_getaffinity(0))
