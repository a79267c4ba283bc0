"""Run a command and collect its whole process tree.

  hrrstream capture -o run -- python train.py
  hrrstream capture --sink arrow --trace python,cuda -- torchrun train.py

The command keeps its stdin, stdout, terminal and signals, and its exit status is ours. With no
command, collect until Ctrl-C from programs started with the HRRSTREAM_CAPTURE that is printed.
"""

import argparse
import shlex
import signal

from hrrstream.cli._closing import report_failure, summarize
from hrrstream.cli._collecting import add_collector_arguments, asked_for, collecting
from hrrstream.cli._messages import say
from hrrstream.collector.launch._job import CannotRun, JobRunner
from hrrstream.collector.launch._supervisor import Supervisor
from hrrstream.model._text import parse_duration
from hrrstream.system._descriptors import raise_descriptor_limit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-o DIR] [--sink SINK]... [--trace LIST] [OPTION]... [-- COMMAND]"
    add_collector_arguments(parser, on_full="wait")
    parser.add_argument(
        "--grace",
        metavar="DURATION",
        default="2s",
        help="how long to wait for children that outlive the command (default: 2s)",
    )
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND", help="a program and its arguments"
    )


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command[arguments.command[:1] == ["--"] :]
    grace_seconds = parse_duration(arguments.grace) / 1e9
    try:
        job = JobRunner(command) if command else None
        with collecting(arguments, command) as collector:
            if job:
                status = collector.run(job, grace_seconds)
            else:
                status = _serve(collector, with_sources=bool(asked_for(arguments)))
    except CannotRun as error:
        say(str(error))
        return error.status
    if status:
        report_failure(collector.output)
    failed = summarize(collector.outcome(), collector.output, strict=arguments.strict)
    # Only SIGINT is raised again. SIGQUIT stays an exit status, since shells do not look for it and
    # our core dump could overwrite the job's.
    if job and job.fatal_signal == signal.SIGINT:
        raise KeyboardInterrupt
    return status or failed


def _serve(collector: Supervisor, *, with_sources: bool) -> int:
    raise_descriptor_limit()
    variables = {"HRRSTREAM_CAPTURE": str(collector.output)}
    if with_sources:
        variables |= {k: v for k, v in collector.env.items() if k != "HRRSTREAM_BUFFERS"}
    line = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    say(f"collecting until Ctrl-C from programs started with {line}")
    collector.serve()
    return int(collector.outcome().failed)
