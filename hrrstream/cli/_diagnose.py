"""Say who broke or slowed a job, and why: the root cause first.

  hrrstream diagnose run
  hrrstream diagnose run --last 10m --check
  hrrstream diagnose nats://broker:4222/run --json

It works on running, finished, killed and imported captures. A rank is named only for what it did
or failed to do. Where the evidence does not decide, the finding says so.
"""

import argparse
import os

from hrrstream.analysis._capture import SqlCapture
from hrrstream.analysis._window import resolve_window
from hrrstream.cli._findings import lines_of
from hrrstream.cli._listen import add_viewer_arguments, endpoint_from
from hrrstream.cli._messages import say
from hrrstream.cli._progress import progress
from hrrstream.cli._reading import add_dask_argument, add_window_arguments, select_all
from hrrstream.cli._terminal import Terminal, add_color_argument
from hrrstream.diagnosis._diagnose import diagnose_endpoint, diagnose_selection
from hrrstream.model._errors import UsageError
from hrrstream.model._filter import Filter
from hrrstream.model._finding import Finding
from hrrstream.model._json import to_json_lines
from hrrstream.model._text import parse_duration
from hrrstream.store.read._forks import on_all_cores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_viewer_arguments(parser, several=True)
    parser.add_argument("--check", action="store_true", help="exit with 1 if there is an error")
    parser.add_argument("--json", action="store_true", help="one JSON object for each finding")
    add_window_arguments(parser)
    add_color_argument(parser)
    add_dask_argument(parser)


@on_all_cores()
def run(arguments: argparse.Namespace) -> int:
    terminal = Terminal(arguments.color)
    findings = _diagnose(arguments)
    if arguments.json:
        terminal.write_json(to_json_lines(findings))
    elif findings:
        print("\n\n".join("\n".join(lines_of(finding, terminal)) for finding in findings))
    if not findings:
        say("no fault was found")
    return int(arguments.check and any(finding.severity == "error" for finding in findings))


def _diagnose(arguments: argparse.Namespace) -> list[Finding]:
    addresses = arguments.addresses
    is_local = arguments.dask is None
    if is_local and len(addresses) == 1 and not os.path.isdir(addresses[0]):
        endpoint = endpoint_from(arguments, addresses[0])
        if arguments.start or arguments.end:
            raise UsageError("--start and --end need a capture's directory; use --last here")
        return diagnose_endpoint(endpoint, arguments.last and parse_duration(arguments.last))
    if remote := next((x for x in addresses if "://" in x or x.startswith("unix:")), None):
        how = "one at a time" if is_local else "without --dask, which reads directories"
        raise UsageError(f"{remote.partition(':')[0]}: addresses are diagnosed {how}")
    capture = SqlCapture(*addresses, raw_times=arguments.raw_times)
    snapshots = None
    if any(recording.running for recording in capture._inventory.recordings):
        snapshots = [endpoint_from(arguments, x).snapshot(stacks=True) for x in addresses]
        capture = SqlCapture(*addresses, raw_times=arguments.raw_times)  # The files have grown.
    with select_all(capture, arguments.dask) as selection:
        window = arguments.start, arguments.end, arguments.last
        start_ts, end_ts = resolve_window(selection.capture, *window)
        selection.filter = Filter(start_ts=start_ts, end_ts=end_ts)
        with progress("diagnosing", selection.estimated_rows()) as selection.advance:
            return diagnose_selection(selection, snapshots)
