"""Capture from a running program, then detach.

  hrrstream attach 4242 --duration 10s

The program must have imported or linked hrrstream. It needs no ptrace, root or signal. It connects
at its next event, and spans that began earlier are not seen. Ctrl-C detaches.
"""

import argparse
import time

from msgspec.structs import replace

from hrrstream.cli._closing import summarize
from hrrstream.cli._collecting import add_collector_arguments, asked_for, collecting
from hrrstream.cli._messages import say
from hrrstream.collector.launch._attach import Attachment
from hrrstream.model._text import parse_duration
from hrrstream.sources._catalog import named


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pid", type=int, metavar="PID", help="the process to collect from")
    parser.add_argument("--duration", metavar="DURATION", help="detach after this, such as 10s")
    add_collector_arguments(parser, on_full="drop")


def run(arguments: argparse.Namespace) -> int:
    seconds = (
        float("inf") if arguments.duration is None else parse_duration(arguments.duration) / 1e9
    )
    attachment = Attachment(arguments.pid)
    attachment.check_sources(named(asked_for(arguments)))
    with collecting(arguments) as collector:
        collector.attach(attachment)
        say(
            f"attached to pid {arguments.pid}, from its next event on; spans that began earlier "
            "are not seen. Ctrl-C detaches"
        )
        deadline = time.monotonic() + seconds
        collector.serve(lambda: attachment.is_over or time.monotonic() >= deadline)
    # An attached program is meant to keep running, so that gets no warning.
    outcome = replace(collector.outcome(), left_running=[])
    if not outcome.rings:
        say(
            f"pid {arguments.pid} never connected: it recorded nothing in that time, "
            "already feeds four collectors, or cannot see the buffer directory"
        )
    return summarize(outcome, collector.output, strict=arguments.strict)
