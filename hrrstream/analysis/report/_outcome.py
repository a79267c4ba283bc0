"""The top of the report: what was run, how it ended, and who broke or slowed it."""

import datetime
from collections import Counter
from collections.abc import Sequence

from hrrstream.analysis._caveats import process_label, short_command
from hrrstream.analysis._selection import Selection
from hrrstream.analysis._status import Status, fate
from hrrstream.analysis.report._markup import text
from hrrstream.live._states import ProcessState
from hrrstream.model._finding import Finding
from hrrstream.model._text import counted, format_duration, listed

_TONES = {"error": "bad", "warning": "warn", "note": "calm"}
_MOST_FATES = 3


def tone(state: ProcessState) -> str:
    process = state.process
    if process.signal or process.exit_code or process.oom_killed:
        return "bad"
    return "good" if process.complete or process.exit_code == 0 else "warn"


def facts(selection: Selection, start: int, end: int) -> str:
    processes = selection.processes
    began = datetime.datetime.fromtimestamp(start // 10**9, datetime.UTC)
    ranks = {process.rank for process in processes} - {None}
    parts = [
        f"{began:%Y-%m-%d %H:%M:%S} UTC" if began.year > 2000 else "",  # else a clock since boot
        format_duration(end - start),
        counted(len(ranks), "rank") if ranks else "",
        counted(len(processes), "process"),
        counted(len({process.host for process in processes}), "host"),
        counted(sum(process.events for process in processes), "event"),
    ]
    first = min(processes, key=lambda process: process.start_ts or 0, default=None)
    command = (
        f"<code>{text(short_command(first, 200))}</code> · " if first and first.command else ""
    )
    return f'<p class="faint">{command}{" · ".join(filter(None, parts))}</p>'


def scope(selection: Selection, origin: int, *, is_empty: bool) -> str:
    """Says which part of the capture the timeline and the tables show, if it is only a part."""
    wanted = selection.filter
    lists = {
        "name": wanted.names,
        "category": wanted.categories,
        "rank": wanted.ranks,
        "pid": wanted.pids,
        "external id": wanted.externals,
    }
    parts = [f"{what} {listed(values, 8)}" for what, values in lists.items() if values]
    if wanted.slower_than_ns is not None:
        parts.append(f"slower than {format_duration(wanted.slower_than_ns)}")
    if (wanted.start_ts, wanted.end_ts) != (None, None):
        start, end = selection.window()
        parts.append(f"{format_duration(end - start)} from {format_duration(start - origin)} on")
    if not parts:
        return ""
    what = "Nothing matched the selection" if is_empty else "This is a selection"
    return f'<p id="scope" class="notice">{what}: {text("; ".join(parts))}.</p>'


def outcome(status: Status, caveats: list[str], findings: Sequence[Finding]) -> str:
    """The root cause is the headline. How the job ended is often only what followed from it."""
    verdict, overall = _verdict(status.states)
    shown = [(number, x) for number, x in enumerate(findings) if x.kind != "incomplete"]
    if shown and shown[0][1].severity != "note":
        number, first = shown.pop(0)
        top = (
            f'<p class="verdict tone {overall}">{text(verdict)}</p>'
            f"<h2>{_claim(first)}</h2>{_support(number, first)}"
        )
        overall = _TONES[first.severity]
    else:
        top = f'<h2 class="tone">{text(verdict)}</h2>'
    others = "".join(
        f'<details class="finding {_TONES[x.severity]}"><summary>{_claim(x)}</summary>'
        f"{_support(number, x)}</details>"
        for number, x in shown
    )
    places = "".join(f"<p>{text(x)}</p>" for x in status.headlines if x not in caveats)
    return (
        f'<section id="outcome" class="{overall}">{top}{others}'
        + (f'<div class="places faint">{places}</div>' if places else "")
        + "".join(f'<p class="notice">{text(caveat)}</p>' for caveat in caveats)
        + "</section>"
    )


def _whole(words: str) -> str:
    return "<br>".join(text(line, len(line)) for line in words.split("\n"))


def _claim(finding: Finding) -> str:
    return f'<span class="kind">{text(finding.kind)}</span> {_whole(finding.summary)}'


def _support(number: int, finding: Finding) -> str:
    evidence = "".join(
        f"<li><pre>{_whole(fact)}</pre></li>" if "\n" in fact else f"<li>{_whole(fact)}</li>"
        for fact in finding.evidence
    )
    # Commands and flags are written between backticks.
    advice = "".join(
        f"<code>{part}</code>" if index % 2 else part
        for index, part in enumerate(_whole(finding.advice).split("`"))
    )
    return (
        f'<ul class="evidence">{evidence}</ul>' * bool(evidence)
        + f"<p><strong>Next:</strong> {advice}</p>" * bool(advice)
        + f'<button class="primary" data-finding="{number}" hidden>Show in the timeline</button>'
    )


def _verdict(states: list[ProcessState]) -> tuple[str, str]:
    if not states:
        return "Nothing was recorded", "warn"
    failed = [state for state in states if tone(state) == "bad"]
    alive = [state for state in states if state.state in ("alive", "stopped")]
    # A process can outlive its capture, as a notebook's kernel does.
    if not all(state.stored for state in alive):
        return (
            (f"Still running; {_failures(failed)}", "bad") if failed else ("Still running", "warn")
        )
    # A script may run a command that fails and carry on; a rank, or the job's root, may not.
    known = {(state.process.host, state.process.pid) for state in states}
    essential = [
        state
        for state in states
        if state.process.rank is not None
        or (state.process.host, state.process.parent_pid) not in known
    ]
    if any(tone(state) == "bad" for state in essential):
        return f"The job did not finish: {_failures(failed)}", "bad"
    if any(tone(state) == "warn" for state in essential):
        return "The capture does not show how the job ended", "warn"
    has_exited = not alive and any(state.process.exit_code is not None for state in states)
    ending = "The job finished" if has_exited else "The trace is complete"
    return (f"{ending}, but {_failures(failed)}", "warn") if failed else (ending, "good")


def _failures(failed: list[ProcessState]) -> str:
    """Names a failed process only if it is alone, as the first to die is seldom at fault."""
    if len(failed) == 1:
        return f"{process_label(failed[0].process)} {fate(failed[0])}"
    fates = Counter(map(fate, failed)).most_common()
    words = [f"{counted(count, 'process')} {how}" for how, count in fates[:_MOST_FATES]]
    others = sum(count for _, count in fates[_MOST_FATES:])
    return listed(words, _MOST_FATES, len(words) + others)
