"""The processes, counts and losses of a capture, finished or running.

It reads only the headers of batches, unless a filter or --verify needs their rows. With filters
or a window, `events` counts the rows that match.

  hrrstream info run
  hrrstream info run --json | jq 'select(.complete | not)'
"""

import argparse

import msgspec

from hrrstream.analysis import _info as info
from hrrstream.analysis._capture import SqlCapture
from hrrstream.cli._messages import say
from hrrstream.cli._progress import progress
from hrrstream.cli._reading import add_reading_arguments, selection_from
from hrrstream.cli._table import print_json, print_table
from hrrstream.model._errors import Error
from hrrstream.model._structs import Process, with_valid_text
from hrrstream.model._text import printable

_MOST_LISTED = 50
_NUMERIC = ("pid", "rank", "events", "lost")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="one JSON object for each process")
    parser.add_argument(
        "--all", action="store_true", help=f"list every process, not only {_MOST_LISTED}"
    )
    parser.add_argument(
        "--verify",
        action="store_true",
        help="check every batch and blob, and exit 1 if any is damaged or missing",
    )
    add_reading_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    capture = SqlCapture(*arguments.captures, raw_times=arguments.raw_times)
    info.read_every_header(capture)
    processes = info.matching_processes(capture, selection_from(arguments, capture))
    if arguments.json:
        rows = (msgspec.structs.astuple(with_valid_text(process)) for process in processes)
        print_json(Process.__struct_fields__, rows)
        for note in info.notes(capture):
            say(note)
    else:
        print(*map(printable, info.describe(capture)), sep="\n")
        _print_processes(capture, processes, len(processes) if arguments.all else _MOST_LISTED)
        if notes := info.notes(capture):
            print("", *map(printable, notes), sep="\n")
    if arguments.verify:
        with progress("verifying") as advance:
            if not info.verify(capture, advance):
                raise Error("the capture is damaged where the warnings say; the rest can be read")
        say("every batch and blob is intact")


def _print_processes(capture: SqlCapture, processes: list[Process], limit: int) -> None:
    if columns := info.process_columns(capture, info.most_telling(processes, limit)):
        numeric = [index for index, title in enumerate(columns) if title in _NUMERIC]
        print()
        print_table(list(columns), zip(*columns.values(), strict=True), numeric)
    if len(processes) > limit:
        print(f"and {len(processes) - limit:,} more; --all lists them")
