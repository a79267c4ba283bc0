"""Make a capture from other tools' traces, which may be:

{formats}

The format is told from the content, also under gzip, zstd, bzip2 or xz. Give a run's files
together, so that kernels find their launches:

  hrrstream import rank*.pt.trace.json.gz -o run
  hrrstream import report.sqlite -o run
  hrrstream import rocprof-output/ -o run
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hrrstream.cli._cleanup import unwind_when_terminated
from hrrstream.cli._messages import say
from hrrstream.cli._progress import progress
from hrrstream.formats.importers._catalog import IMPORTERS
from hrrstream.model._text import counted

if TYPE_CHECKING:
    from hrrstream.formats.importers.reading._input import InputFile

_STEPS = 1000
_MOST_FILES_LISTED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    formats = "\n".join(f"  {importer.title}" for importer in IMPORTERS)
    parser.description = str(parser.description).format(formats=formats)
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="a trace, an HRR archive or a directory of traces"
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="DIR", help="a new or empty directory"
    )


def run(arguments: argparse.Namespace) -> None:
    from hrrstream.formats.importers._import import import_traces

    unwind_when_terminated()
    with progress("importing", _STEPS) as advance:
        input_files, processes = import_traces(
            arguments.files, arguments.output, lambda share: advance(share * _STEPS)
        )
    for line in _describe(input_files):
        say(line)
    events = sum(process.events for process in processes)
    say(
        f"imported {counted(events, 'event')} of {counted(len(processes), 'process')}; "
        f"try `hrrstream summary {arguments.output}`"
    )


def _describe(input_files: "list[InputFile]") -> Iterator[str]:
    """A line for each file or, if they are many, for each format."""
    groups = defaultdict(list)
    for file in input_files:
        groups[file.format if len(input_files) > _MOST_FILES_LISTED else id(file)].append(file)
    for first, *others in groups.values():
        notes: Counter[str] = sum((file.notes for file in others), first.notes)
        which = f"{first.path} and {len(others):,} more" if others else first.path
        yield f"{which}: {first.format}" + "".join(f"; {x}: {n:,}" for x, n in notes.items())
