"""The closing summary of `capture`, `attach` and `replay`."""

import os
import shlex
import signal
from collections.abc import Iterable, Iterator
from pathlib import Path

from hrrstream.cli._messages import say
from hrrstream.collector.delivery._backlog import SinkStats
from hrrstream.collector.launch._supervisor import Outcome
from hrrstream.model._roles import title
from hrrstream.model._structs import Process
from hrrstream.model._text import counted, format_lost, format_size, listed

_NAMED_AT_MOST = 5


def shown(output: Path) -> str:
    """A path as the user would type it here."""
    try:
        relative = str(output.relative_to(Path.cwd()))
    except (ValueError, OSError):
        return shlex.quote(str(output))
    return shlex.quote(f"./{relative}" if relative.startswith("-") else relative)


def _name(process: Process) -> str:
    program = os.path.basename(process.command[0])[:40] if process.command else "unknown"
    rank = f", {who}" if (who := title(process)) else ""
    return f"pid {process.pid} ({program}{rank})"


def _death(process: Process) -> str:
    names = {int(number): number.name for number in signal.Signals}
    cause = "the OOM killer" if process.oom_killed else names.get(process.signal or 0)
    return f"{_name(process)} by {cause or f'signal {process.signal}'}"


def report_waiting(sinks: list[SinkStats]) -> None:
    behind = [f"{sink.name} ({counted(sink.queued, 'row')})" for sink in sinks]
    say(f"waiting for the sink {listed(behind, _NAMED_AT_MOST)}; Ctrl-C gives up")


def report_sink_losses(sinks: Iterable[SinkStats]) -> None:
    for sink in sinks:
        if sink.lost:
            causes = ", ".join(f"{cause}: {rows:,}" for cause, rows in sink.lost.items())
            say(f"the sink {sink.name} lost {counted(sum(sink.lost.values()), 'row')} ({causes})")


def report_failure(directory: Path) -> None:
    """Gives the first finding on a job that has failed, if that says more than its exit status."""
    from hrrstream.diagnosis._now import first_failure

    if finding := first_failure(directory):
        say(f"{finding.kind}: {finding.summary}")
        say(f"the evidence: hrrstream diagnose {shown(directory)}")


def summarize(outcome: Outcome, directory: Path, *, strict: bool) -> int:
    """Prints the closing summary, and returns 1 if the capture counts as failed."""
    stats = outcome.stats
    if killed := sorted(outcome.killed, key=lambda x: (x.rank is None, x.rank or 0)):
        deaths = [_death(process) for process in killed]
        say(f"killed: {listed(deaths, _NAMED_AT_MOST, outcome.kills)}")
    if running := outcome.left_running:
        names = [_name(process) for process in running]
        say(f"still running, no longer collected: {listed(names, _NAMED_AT_MOST)}")
    report_sink_losses(stats.sinks.values())
    output = shown(directory)
    lost = format_lost(stats.lost + outcome.unstored, exact=not outcome.failed)
    if outcome.unreached:
        lost += f", {counted(outcome.unreached, 'process')} not fully traced"
    say(
        f"{counted(stats.processes, 'process')}, "
        f"{counted(stats.events, 'event')}, "
        f"{lost}, {format_size(outcome.bytes_written)} in {output}"
    )
    if stats.events > outcome.unstored and not stats.sinks.keys().isdisjoint(("archive", "arrow")):
        say(f"next: hrrstream summary {output}")
    if strict and (reasons := list(_shortcomings(outcome))):
        say(f"failing because of --strict: {'; '.join(reasons)}")
        return 1
    return 0


def _shortcomings(outcome: Outcome) -> Iterator[str]:
    """Each reason for which --strict fails."""
    stats = outcome.stats
    if outcome.failed:
        yield "the collector failed"
    if stats.lost or outcome.unstored:
        yield "events were lost"
    else:
        yield from (f"the sink {x.name} lost events" for x in stats.sinks.values() if x.lost)
    yield from outcome.faults
    if outcome.unreached:
        yield f"{counted(outcome.unreached, 'process was', 'processes were')} not fully traced"
    if stats.silent_sources:
        yield "a source recorded nothing"
