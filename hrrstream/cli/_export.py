"""Write a capture in another format.

{formats}

The output appears whole or not at all. Add .gz to the name to compress any of
{compressible}.

  hrrstream export run -o run.pftrace --last 60s
  hrrstream export run --format parquet --partition 1h -o dataset
"""

import argparse
import sys
from pathlib import Path

from hrrstream.cli._cleanup import unwind_when_terminated
from hrrstream.cli._messages import say
from hrrstream.cli._reading import add_reading_arguments, reading, say_open_spans
from hrrstream.formats.exporters._catalog import EXPORTERS
from hrrstream.formats.exporters._export import export, format_of
from hrrstream.model._errors import UsageError
from hrrstream.model._text import counted, format_size, parse_duration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    exporters = EXPORTERS.values()
    parser.description = str(parser.description).format(
        formats="\n".join(f"  {e.name:9} {e.description} ({e.suffixes[0]})" for e in exporters),
        compressible=", ".join(e.name for e in exporters if e.compressible),
    )
    add_reading_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="where; - is stdout"
    )
    parser.add_argument(
        "-f", "--format", choices=EXPORTERS, metavar="F", help="default: by the output's suffix"
    )
    parser.add_argument(
        "--partition",
        nargs="?",
        const="1h",
        metavar="PERIOD",
        help="make the output a directory of Parquet files, by host and period (default: 1h)",
    )
    parser.add_argument(
        "--jobs",
        type=int,
        metavar="N",
        help="processes written at once with --partition (default: one a core, up to 4)",
    )


def run(arguments: argparse.Namespace) -> None:
    output: Path = arguments.output
    inputs = [Path(capture) for capture in arguments.captures]
    partitioned = arguments.partition is not None
    format = arguments.format or ("parquet" if partitioned else format_of(output))
    if partitioned and (format != "parquet" or str(output) == "-"):
        raise UsageError(
            "--partition writes a directory of Parquet files; use --format parquet -o DIR"
        )
    if arguments.jobs is not None and (not partitioned or arguments.jobs < 1):
        raise UsageError("--jobs takes a number from 1 up, and goes with --partition")
    if str(output) == "-" and sys.stdout.isatty():
        raise UsageError("an export is not for a terminal; pipe it, or give -o a file")
    unwind_when_terminated()
    with reading(arguments, "exporting") as selection:
        if partitioned:
            from hrrstream.formats.exporters._parquet import export_dataset

            period = parse_duration(arguments.partition)
            export_dataset(selection, output, inputs, period, arguments.jobs)
        else:
            export(selection, format, output, inputs)
    if EXPORTERS[format].table:
        say_open_spans(selection)
    if partitioned:
        files = sum(1 for _ in output.rglob("*.parquet"))
        say(f"wrote {output} ({counted(files, 'file')})")
    elif str(output) != "-" and output.is_file():
        say(f"wrote {output} ({format_size(output.stat().st_size)})")
