"""The report: one HTML file with its style, script and data inside."""

import base64
import gzip
import hashlib
from collections.abc import Callable, Sequence
from importlib import resources
from typing import NamedTuple

from hrrstream.analysis._caveats import name_ranks, process_label, short_command
from hrrstream.analysis._selection import Selection
from hrrstream.analysis._status import assess, fate
from hrrstream.analysis._summary import SummaryTables
from hrrstream.analysis.report import _causes as causes
from hrrstream.analysis.report._background import in_background
from hrrstream.analysis.report._drawing import BLOCKS, Drawing
from hrrstream.analysis.report._markup import text
from hrrstream.analysis.report._outcome import facts, outcome, scope, tone
from hrrstream.analysis.report._steps import StepGrid
from hrrstream.analysis.report._tables import Tables
from hrrstream.live._states import ProcessState
from hrrstream.live._stored import current_states
from hrrstream.model import _categories as categories
from hrrstream.model._finding import Finding
from hrrstream.model._json import to_json
from hrrstream.model._roles import title as role_title
from hrrstream.model._text import printable, valid_text

_SCRIPTS = (
    *("words", "view", "gestures", "events", "panel", "details", "paint", "timeline", "find"),
    *("counters", "heat", "tables", "start"),
)


class Analysis(NamedTuple):
    """What the report says of the rows, apart from drawing them."""

    findings: Sequence[Finding]
    steps: Sequence[StepGrid]
    summary: SummaryTables


def render_report(
    selection: Selection,
    title: str,
    analyse: Callable[[Selection, list[ProcessState]], Analysis],
    most_blocks: int = BLOCKS,
) -> str:
    """`analyse` is given the state of every process, and may be called in another thread."""
    everyone = current_states(selection.capture)
    by_process = {state.process.process: state for state in everyone}
    states = [by_process[p.process] for p in selection.processes if p.process in by_process]
    start, end = selection.window()
    if selection.filter.end_ts is None:  # A hang goes on after the last event.
        end = max([end, *(state.as_of_ts for state in states if state.open)])
    # The axis counts from here, as `--start` does.
    origin = (selection.capture.time_range() or (start,))[0]

    with in_background(selection, lambda part: analyse(part, everyone)) as (own, analysis):
        drawing = Drawing(
            own, states, lambda: _blame(analysis().findings), (start, end), most_blocks
        )
        findings, steps, summary = analysis()
    status, blame = assess(everyone, findings), _blame(findings)
    tables = Tables({state.process.process for state in drawing.states})
    sections = (
        causes.crashes(states)
        + causes.stacks(states)
        + tables.processes(states, blame)
        + tables.times(summary)
        + tables.losses(selection, drawing.losses)
    )
    about = {
        "startTs": str(start),
        "offset": start - origin,
        "length": end - start,
        "processes": [_heading(x, blame.get(x.process.process), start) for x in states],
        "findings": [_landmark(finding, start) for finding in findings],
        "steps": [_heat_map(grid, start) for grid in steps],
        "pauses": _pauses(summary, states),
        "gpuWork": sorted(categories.GPU_WORK),
        "hasEarlierCounters": drawing.has_earlier_counters,
        "laterRows": tables.later_rows,
    }
    data = gzip.compress(to_json(about) + b"\n" + drawing.lines, 4, mtime=0)

    script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    return _asset("report.html").format(
        title=text(title),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=_asset("report.css"),
        facts=facts(selection, start, end) + scope(selection, origin, is_empty=drawing.is_empty),
        outcome=outcome(status, selection.caveats() + summary.caveats(), findings),
        timeline_hidden=" hidden" * drawing.is_empty,
        sections=sections,
        data=base64.b64encode(data).decode(),
        script=script,
    )


def _blame(findings: Sequence[Finding]) -> dict[int, Finding]:
    return {p: x for x in reversed(findings) if x.severity != "note" for p in x.processes}


def _heading(state: ProcessState, blame: Finding | None, start: int) -> dict[str, object]:
    process = state.process
    parts = blame.kind if blame else "", fate(state), process.host, short_command(process)
    return {
        "process": process.process,
        "label": printable(process_label(process)),
        "shortLabel": printable(role_title(process) or process_label(process)),
        "caption": printable(" · ".join(filter(None, parts))),
        "tone": tone(state),
        "blame": blame and blame.severity,
        "end": state.as_of_ts - start,
    }


def _landmark(finding: Finding, start: int) -> dict[str, object]:
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        "summary": printable(finding.summary),
        "time": None if finding.ts is None else finding.ts - start,
        "processes": finding.processes,
    }


def _heat_map(grid: StepGrid, start: int) -> dict[str, object]:
    # A stretch of steps mostly begins where the one before it ended, and zeros take no room.
    rows = []
    for row in grid.rows:
        gaps, end = [], start
        for begins, length, count in zip(row.starts, row.lengths, row.steps, strict=True):
            gaps.append(begins - end if count else 0)
            end += gaps[-1] + length
        columns = {"steps": row.steps, "gaps": gaps, "lengths": row.lengths, "waits": row.waits}
        rows.append({"process": row.process, **columns})
    return {
        "unit": grid.unit,
        "firsts": grid.firsts,
        "knowsWaiting": grid.knows_waiting,
        "leftOut": name_ranks(grid.left_out) if grid.left_out else "",
        "rows": rows,
    }


def _pauses(summary: SummaryTables, states: list[ProcessState]) -> list[tuple[str, str]]:
    """The timeline draws these in grey, so that a rank's own work stands out."""
    names = {(row["category"], row["name"]) for row in summary.spans}
    names |= {(span.category, span.name) for state in states for span in state.open}
    return sorted((valid_text(c), valid_text(n)) for c, n in names if categories.is_pause(c, n))


def _asset(name: str) -> str:
    return (resources.files("hrrstream.analysis.report") / "page" / name).read_text(
        encoding="utf-8"
    )
