"""Show where the time went: statistics for each span name, the longest total first.

Self time is what no child span covers. A GPU is busy while any kernel, copy or fill runs on it,
so overlapping streams count once. Percentiles are exact up to 1,000 calls, and within 0.4% above.

  hrrstream summary run
  hrrstream summary run --by rank --category kernel --last 60s
"""

import argparse
import itertools
from collections.abc import Sequence

from hrrstream.analysis._summary import (
    GPU_COLUMNS,
    GPU_PARTS,
    OWNER_COLUMNS,
    SPAN_COLUMNS,
    Row,
    format_cell,
    owner_label,
    summarize,
)
from hrrstream.cli._messages import say
from hrrstream.cli._reading import add_dask_argument, add_reading_arguments, reading
from hrrstream.cli._table import add_format_arguments, print_csv, print_json, print_table
from hrrstream.model._errors import UsageError
from hrrstream.model._json import to_wide_json_lines
from hrrstream.model._text import counted, printable
from hrrstream.store.format._import_record import gpu_time_warnings
from hrrstream.store.read._forks import on_all_cores

_TABLE_ROWS = 50
_SPAN_TABLE = ("percent", "total_ns", "self_ns", "calls", "mean_ns", "p50_ns", "p99_ns", "max_ns")
_GPU_TABLE = ("percent", "busy_ns", "wall_ns", "total_ns", "calls")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_reading_arguments(parser)
    parser.add_argument(
        "--by",
        choices=("name", "rank", "process", "category", "gpu"),
        default="name",
        help="a row for each name (the default), each name in each rank or process, "
        "each category, or each GPU",
    )
    parser.add_argument(
        "--top",
        type=int,
        metavar="N",
        help=f"rows to print for each rank or process; 0 for all (default: {_TABLE_ROWS} in a "
        "table, otherwise all)",
    )
    add_format_arguments(parser)
    add_dask_argument(parser)


@on_all_cores()
def run(arguments: argparse.Namespace) -> None:
    if arguments.top is not None and arguments.top < 0:
        raise UsageError("--top takes a number of rows, or 0 for all")
    by = arguments.by
    with reading(arguments, "summarizing", arguments.dask) as selection:
        summary = summarize(selection, "category" if by == "gpu" else by)
    rows = summary.gpus if by == "gpu" else summary.spans
    owned = by in ("rank", "process")
    owners = itertools.groupby(rows, lambda row: owned and (row["rank"], row["process"]))
    groups = [list(group) for _, group in owners]
    if arguments.json or arguments.csv:
        columns = GPU_COLUMNS if by == "gpu" else OWNER_COLUMNS * owned + SPAN_COLUMNS
        kept = (row for group in groups for row in group[: arguments.top or None])
        values = ([row[column] for column in columns] for row in kept)
        if arguments.json:
            print_json(columns, values, to_wide_json_lines)
        else:
            print_csv(columns, values)
    else:
        top = _TABLE_ROWS if arguments.top is None else arguments.top
        for number, group in enumerate(groups if by != "gpu" else []):
            if owned:
                print("\n" * bool(number) + printable(owner_label(group[0])))
            _print_rows(group, _SPAN_TABLE, ["category"] + ["name"] * (by != "category"), top)
        if summary.gpus:
            print("\n" * (by != "gpu") + "GPU busy time, with overlap removed")
            gpus = [row | {"process": owner_label(row)} for row in summary.gpus]
            _print_rows(gpus, _GPU_TABLE + GPU_PARTS * (by == "gpu"), ["device", "process"], top)
    paths = selection.capture._inventory.paths if summary.gpus else []
    if doubts := [warning for path in paths for warning in gpu_time_warnings(path)]:
        say(f"warning: {doubts[0]}" + f", and {len(doubts) - 1:,} more such" * (len(doubts) > 1))
    for caveat in summary.caveats():
        say(caveat)
    if not rows:
        say(f"no finished {'GPU work' if by == 'gpu' else 'span'} is selected")
    if count := summary.unfinished:
        spans = counted(count, "span has not ended and is", "spans have not ended and are")
        say(f"{spans} not counted; see `hrrstream status`")


def _print_rows(rows: list[Row], numbers: Sequence[str], texts: list[str], top: int) -> None:
    columns = [*numbers, *texts]
    cells = ([format_cell(row, column) for column in columns] for row in rows[: top or None])
    print_table([column.removesuffix("_ns") for column in columns], cells, range(len(numbers)))
    if 0 < top < len(rows):
        print(f"... and {len(rows) - top:,} more; --top 0 prints all")
