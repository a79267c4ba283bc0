"""`--stall-after`: notices that a job has stopped getting anywhere, and has it diagnosed."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from hrrstream.collector._bursts import Bursts
from hrrstream.model._batch import Batch
from hrrstream.model._finding import Finding
from hrrstream.model._json import to_json_lines
from hrrstream.model._text import format_duration
from hrrstream.system import _helpers
from hrrstream.system._directory import Directory
from hrrstream.system._threads import Stopwatch, start_thread

Diagnose = Callable[[Path], list[Finding]]
OnStall = str | Callable[[Finding], object]

# Nothing counts as stuck before 5 s, so a diagnosis would have nothing to say any sooner.
_LEAST_SECONDS = 6.0
_MOST_FILES = 100


class StallWatch:
    def __init__(
        self,
        seconds: float,
        on_stall: OnStall | None,
        diagnose: Diagnose,
        warn: Callable[[str], None],
    ) -> None:
        self._seconds = max(seconds, _LEAST_SECONDS)
        self._on_stall, self._diagnose, self._warn = on_stall, diagnose, warn
        self._paces_itself = False
        self._advances = self._stalls = 0
        self._stopped = threading.Event()

    def start(self, output: Path, collector: str, bursts: Bursts | None = None) -> None:
        self._output, self._collector, self._bursts = output, collector, bursts
        start_thread("stall", self._watch)

    def stop(self) -> None:
        self._stopped.set()

    def note(self, batch: Batch) -> None:
        """Notes progress. If a job has steps or collectives, only those count.

        Other events, such as heartbeats, go on during a hang.
        """
        progress = batch.progress()
        self._paces_itself |= progress == "step"
        if progress == ("step" if self._paces_itself else "work"):
            self._advances += 1

    def _watch(self) -> None:
        clock = Stopwatch()
        seen, since, due = 0, 0.0, self._seconds
        while not self._stopped.wait(0.25):
            now = clock.read()
            _helpers.sweep()
            if self._advances != seen:
                seen, since, due = self._advances, now, self._seconds
            elif now - since >= due:
                try:
                    told = self._tell(now - since, seen)
                except Exception as error:  # The job and its capture go on whatever happens here.
                    self._warn(f"a stall could not be handled: {type(error).__name__}: {error}")
                    told = True
                due = float("inf") if told else 2 * due

    def _tell(self, seconds: float, seen: int) -> bool:
        if self._bursts:
            self._bursts.look_at_stall()
        findings = self._diagnose(self._output)
        if self._stopped.is_set() or self._advances != seen:
            return False
        quiet = f"no progress for {format_duration(seconds * 1e9)}"
        if all(finding.severity == "note" for finding in findings):
            if not seen:  # A job that has never recorded anything may be doing well.
                return False
            ts = time.time_ns() - int(seconds * 1e9)
            advice = "`hrrstream status --stacks` shows where each process is"
            summary = f"the job has made {quiet}, and the evidence names no cause"
            findings.insert(
                0, Finding(kind="hang", severity="warning", ts=ts, summary=summary, advice=advice)
            )
        first = findings[0]
        name = f"stall-{self._collector}-{self._stalls % _MOST_FILES}.jsonl"
        self._stalls += 1
        self._warn(f"stall {self._stalls}, {quiet}. {first.kind}: {first.summary}")
        try:
            with Directory.open(self._output) as root:
                root.replace(name, to_json_lines(findings))
            self._warn(f"the evidence for stall {self._stalls} is in {self._output / name}")
        finally:
            if isinstance(self._on_stall, str):
                _helpers.start_shell_command(self._on_stall, to_json_lines([first]))
            elif self._on_stall:
                self._on_stall(first)
        return True
