"""The processes, counts and losses of a capture, finished or running.

It reads only the headers of batches, unless a filter or --verify needs their rows. With filters
or a window, `events` counts the rows that match.

  hrrstream info run
  hrrstream info run --json | jq 'select(.complete | not)'
"""

import argparse
import sys

import msgspec

from hrrstream.analysis._capture import Capture
from hrrstream.analysis._overview import describe, matching_processes, notes, process_rows, verify
from hrrstream.cli._messages import say
from hrrstream.cli._progress import progress
from hrrstream.cli._reading import add_reading_arguments, selection_from
from hrrstream.model._errors import Error
from hrrstream.model._structs import with_valid_text
from hrrstream.model._text import printable

_MOST_LISTED = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="one JSON object for each process")
    parser.add_argument(
        "--all", action="store_true", help=f"list every process, not only {_MOST_LISTED}"
    )
    parser.add_argument(
        "--verify",
        action="store_true",
        help="check every batch and blob against its checksum, and exit 1 if any is damaged",
    )
    add_reading_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    capture = Capture(*arguments.captures)
    processes = matching_processes(capture, selection_from(arguments, capture))
    if arguments.json:
        rows = [with_valid_text(process) for process in processes]
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(rows))
        for note in notes(capture):
            say(note)
    else:
        table = process_rows(capture, processes, None if arguments.all else _MOST_LISTED)
        for section in (describe(capture), table, notes(capture)):
            print("".join(f"{printable(line)}\n" for line in section), end="\n" * bool(section))
    if arguments.verify:
        with progress("verifying") as advance:
            if not verify(capture, advance):
                raise Error("the capture is damaged where the warnings say; the rest can be read")
        say("every batch and blob is intact")
