"""Run DuckDB SQL over a capture's tables.

events:    ts, dur, kind, category, name, process, seq, pid, tid, rank, track, id, parent,
           parent_process, external, value, args
processes: process, host, pid, parent_pid, rank, world_size, job, step, attempt, command, threads,
           start_ts, end_ts, exit_code, signal, complete, events, lost, oom_killed,
           role, peak_rss_bytes, versions

Times are in ns, and `args` is JSON. Given several captures, both tables also have `capture`.

  hrrstream query run "select rank, max(dur) from events where name = 'step' group by rank"
  hrrstream query run --json "select args->>'step', dur from events order by dur desc limit 5"
  hrrstream query before after "select capture, count(*) from events group by capture"
"""

import argparse
import json
import os
import sys

from hrrstream.cli._progress import progress
from hrrstream.cli._reading import add_reading_arguments, open_selection, say_open_spans
from hrrstream.cli._table import add_format_arguments, print_csv, print_json, print_table
from hrrstream.model._errors import UsageError
from hrrstream.model._json import to_wide_json_lines
from hrrstream.model._text import printable, typed_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_reading_arguments(parser)
    parser.add_argument(
        "sql", metavar="SQL", type=typed_text, help="the query, or - to read it from stdin"
    )
    add_format_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from hrrstream.analysis._query import run_query

    if os.path.isdir(arguments.sql) and not all(map(os.path.exists, arguments.captures)):
        raise UsageError('the SQL comes last, as in `hrrstream query DIR "select ..."`')
    selection = open_selection(arguments)
    sql = _read_sql() if arguments.sql == "-" else arguments.sql
    with progress("querying"):
        result = run_query(selection.as_capture(), sql, for_json=arguments.json)
    say_open_spans(selection)
    if result is None:
        return
    if arguments.json:
        print_json(result.columns, result.rows, to_wide_json_lines)
    elif arguments.csv:
        print_csv(result.columns, result.rows)
    elif result.columns == ["explain_key", "explain_value"]:
        for _, plan in result.rows:
            print(*map(printable, plan.splitlines()), sep="\n")
    else:
        cells = (["NULL" if value is None else str(value) for value in row] for row in result.rows)
        print_table(result.columns, cells, result.numeric)


def _read_sql() -> str:
    data = sys.stdin.buffer.read()
    try:
        return data.decode(json.detect_encoding(data))  # It knows byte order marks and UTF-16.
    except UnicodeDecodeError as error:
        raise UsageError(f"the query is not text ({error}); save it as UTF-8") from None
