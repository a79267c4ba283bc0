"""A capture as a notebook shows it: its findings, and under them the report in a frame."""

import html
import shlex
from collections.abc import Sequence
from pathlib import Path

from hrrstream.analysis._capture import SqlCapture
from hrrstream.analysis._selection import Selection
from hrrstream.analysis._summary import SummaryTables, summarize
from hrrstream.analysis.report._report import Analysis, render_report
from hrrstream.diagnosis._report import analyse
from hrrstream.live._stored import current_states
from hrrstream.model._filter import Filter
from hrrstream.model._text import counted, format_duration, printable

# Showing a capture must neither block the notebook's kernel for minutes nor swell its file.
_MOST_EVENTS = 20_000_000
_MOST_BYTES = 2 << 20
_BLOCKS = 40_000
_FEW_PROCESSES = 16
_MOST_FINDINGS = 10
_LONGEST_LINE = 1000

# The sandbox gives the report an origin of its own, so that it cannot reach the notebook.
_FRAME = (
    '<div style="height:760px;resize:vertical;overflow:hidden;border:1px solid #8886">'
    '<iframe title="hrrstream report" sandbox="allow-scripts" '
    'style="width:100%;height:100%;border:0" srcdoc="{}"></iframe></div>'
)
# Without this, a link within the report would lead to the notebook's own address.
_BASE = '<head><base href="about:srcdoc">'


class Display:
    def __init__(self, capture: SqlCapture, paths: Sequence[Path]) -> None:
        self._selection = Selection(capture)
        self._paths = [str(path) for path in paths]
        self._events = sum(process.events for process in capture.processes)
        self._is_read = self._events <= _MOST_EVENTS
        self._analysis = Analysis((), (), SummaryTables())
        if self._is_read:
            self._analysis = analyse(self._selection, current_states(capture))
        self._findings = self._analysis.findings

    def text(self) -> str:
        return "\n".join(self._lines(evidence=True))

    def html(self) -> str:
        # The report has the evidence. These lines also show where a viewer removes frames.
        frame, left_out = self._frame()
        title, *lines = map(html.escape, self._lines(evidence=not frame) + left_out)
        body = "".join(f'<div style="white-space:pre-wrap">{line}</div>' for line in lines)
        # These classes keep MathJax from reading dollar signs in a span's name as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{title}</b>{body}{frame}</div>'

    def _lines(self, *, evidence: bool) -> list[str]:
        start, end = self._selection.extent()
        facts = counted(len(self._selection.processes), "process"), counted(self._events, "event")
        lines = [f"{', '.join(self._paths)}: {', '.join(facts)}, {format_duration(end - start)}"]
        for finding in self._findings[:_MOST_FINDINGS]:
            lines.append(f"{finding.severity}  {finding.kind}: {finding.summary}")
            if evidence:
                lines += (f"  {line}" for fact in finding.evidence for line in fact.split("\n"))
                lines += [f"  next: {finding.advice}"] * bool(finding.advice)
        if (more := len(self._findings) - _MOST_FINDINGS) > 0:
            lines.append(f"and {more:,} more; .diagnose() gives all")
        if not self._is_read:
            lines.append(f"This is too large to show here; use .diagnose(), or {self._command()}")
        elif not self._findings:
            lines.append("There are no findings.")
        return [printable(x[:_LONGEST_LINE]) + "..." * (len(x) > _LONGEST_LINE) for x in lines]

    def _frame(self) -> tuple[str, list[str]]:
        """Returns the report, and a line on what it lacks."""
        if not (self._is_read and self._events):
            return "", []
        if frame := self._report(self._selection, self._analysis):
            return frame, []
        processes = self._selection.processes
        if len(processes) > _FEW_PROCESSES:
            blamed = {process for finding in self._findings for process in finding.processes}
            few = sorted(processes, key=lambda x: x.process not in blamed)[:_FEW_PROCESSES]
            ranks = tuple(x.rank for x in few if x.rank is not None)
            wanted = Filter(ranks=ranks) if ranks else Filter(pids=tuple(x.pid for x in few))
            some = Selection(self._selection.capture, wanted)
            if frame := self._report(some, Analysis(self._findings, (), summarize(some))):
                shown = f"{len(some.processes):,} of {len(processes):,} processes are shown"
                return frame, [f"Only {shown}; for all, use {self._command()}"]
        return "", [f"The timeline is too large to show here; use {self._command()}"]

    def _report(self, selection: Selection, analysis: Analysis) -> str | None:
        title = ", ".join(self._paths)
        page = render_report(selection, title, lambda *_: analysis, _BLOCKS)
        frame = _FRAME.format(html.escape(page.replace("<head>", _BASE, 1)))
        return frame if len(frame.encode()) <= _MOST_BYTES else None

    def _command(self) -> str:
        return printable(f"`hrrstream report {shlex.join(self._paths)}`")
