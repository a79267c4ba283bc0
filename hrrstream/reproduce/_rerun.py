"""Runs a reproducer, and judges the result against the recording."""

import collections
import statistics
from typing import Literal

import msgspec

from hrrstream.model._text import counted, format_size
from hrrstream.reproduce._agent import FaultError
from hrrstream.reproduce._chunks import Chunks
from hrrstream.reproduce._divergence import Divergence, find_divergence
from hrrstream.reproduce._format import GLOBALS, Check, Ending, Launch, Reproducer
from hrrstream.reproduce._player import Difference, Player, Tolerance
from hrrstream.reproduce._refusals import short

Verdict = Literal["same", "within-tolerance", "differs-from-recording", "differs-from-itself"]


class KernelTime(msgspec.Struct):
    name: str
    launches: int
    """How often the kernel is launched in one run."""
    median_ns: int
    min_ns: int
    max_ns: int
    total_ns: int
    """The sum of its launches' medians."""


class Report(msgspec.Struct, kw_only=True):
    verdict: Verdict
    summary: str
    runs: int
    ending: Ending
    fault: str | None = None
    differing_bytes: int = 0
    launch: int | None = None
    """The first launch that diverges, or the one that faults or hangs, counted from 1."""
    kernel: str | None = None
    unsteady: list[str] = []
    """The kernels that give different bytes from the same state."""
    kernels: list[KernelTime] = []
    warnings: list[str] = []

    @property
    def is_same(self) -> bool:
        return self.verdict in ("same", "within-tolerance")


def rerun(
    reproducer: Reproducer,
    chunks: Chunks,
    *,
    timeout: float,
    repeat: int = 1,
    tolerance: Tolerance | None = None,
    is_quiet: bool = False,
) -> Report:
    with Player(reproducer, chunks, timeout, is_quiet=is_quiet) as player:
        runs = _Runs(player, tolerance or Tolerance())
        try:
            for _ in range(repeat):
                runs.run()
            report = runs.judge()
        except FaultError as fault:
            report = runs.judge_failure("fault", str(fault), f"failed with {fault}")
        except TimeoutError:
            report = runs.judge_failure("unfinished", None, f"still ran after {timeout:g} s")
    report.kernels, report.warnings = runs.kernel_times(), player.warnings
    return report


class _Runs:
    def __init__(self, player: Player, tolerance: Tolerance) -> None:
        self._player, self._reproducer, self._tolerance = player, player.reproducer, tolerance
        self._times: dict[int, list[int]] = collections.defaultdict(list)
        self._count = 0
        self._outcomes: set[tuple[object, ...]] = set()
        """For each distinct result, the pieces that differ from the recording, with digests."""
        self._worst: list[Difference] = []
        self._step: int | None = None

    def run(self) -> None:
        """Runs the steps once. The first run compares bytes, and so launches no kernel of ours.

        Later runs compare digests first.
        """
        player, is_repeat = self._player, self._count > 0
        self._count += 1
        outcome: list[object] = []
        differences: list[Difference] = []
        for index, step in enumerate(self._reproducer.steps):
            self._step = index
            if not isinstance(step, Check):
                self._times[index].append(player.perform(step, only_changed=is_repeat))
                continue
            suspects = player.changed(step.pieces) if is_repeat else step.pieces
            found = player.compare(suspects, self._tolerance)
            outcome += zip(found, player.digests(found), strict=True)
            differences += found.values()
        self._step = None
        self._outcomes.add(tuple(outcome))
        self._worst = max(self._worst, differences, key=_badness)

    def judge(self) -> Report:
        reproducer, (too_far, count) = self._reproducer, _badness(self._worst)
        report = Report(
            verdict="same", summary="", runs=self._count, ending="finished", differing_bytes=count
        )
        runs = f", in each of {self._count:,} runs" * (self._count > 1)
        if reproducer.ending != "finished":
            report.verdict = "differs-from-recording"
            what = f"failed with {reproducer.fault}" if reproducer.fault else "did not finish"
            report.summary = f"differs from the recording: it finished, but in the job it {what}"
        elif not count:
            checked = (x.pieces for x in reproducer.steps if isinstance(x, Check))
            size = sum(piece.size for pieces in checked for piece in pieces)
            report.summary = f"same: all {format_size(size)} of memory match the recording{runs}"
        elif not too_far:
            report.verdict = "within-tolerance"
            report.summary = f"within the tolerance{runs}: {self._extent()}"
        else:
            self._explain(report, find_divergence(self._player))
        return report

    def judge_failure(self, ending: Ending, fault: str | None, what: str) -> Report:
        reproducer, step = self._reproducer, self._step
        report = Report(verdict="same", summary="", runs=self._count, ending=ending, fault=fault)
        who = "a launch" if step is None else self._name_step(report, step)
        was = reproducer.ending, reproducer.fault, len(reproducer.steps) - 1
        if (ending, fault, step) == was:
            report.summary = f"same: {who} {what}, as in the job"
        elif self._outcomes:
            report.verdict = "differs-from-itself"
            report.summary = f"differs from itself: {who} {what}, after a run that finished"
        else:
            report.verdict = "differs-from-recording"
            before = f"the last failed with {was[1]}" if was[1] else "it did not"
            report.summary = f"differs from the recording: {who} {what}; in the job {before}"
        return report

    def kernel_times(self) -> list[KernelTime]:
        by_name = collections.defaultdict(list)
        for index, times in self._times.items():
            if times and isinstance(step := self._reproducer.steps[index], Launch):
                by_name[self._reproducer.kernels[step.kernel].name].append(times)
        rows = []
        for name, launches in by_name.items():
            times = [time for launch in launches for time in launch]
            median, total = statistics.median_low(times), sum(map(statistics.median_low, launches))
            rows.append(KernelTime(name, len(launches), median, min(times), max(times), total))
        return sorted(rows, key=lambda row: -row.total_ns)

    def _explain(self, report: Report, divergence: Divergence) -> None:
        first, unsteady = divergence
        steps, kernels = self._reproducer.steps, self._reproducer.kernels
        launches = (step for index in unsteady if isinstance(step := steps[index], Launch))
        report.unsteady = list(dict.fromkeys(kernels[x.kernel].name for x in launches))
        # A launch that steadily gives other bytes is wrong, even if a later one varies.
        varies = len(self._outcomes) > 1 and not unsteady
        if first is None or first in unsteady or varies or () in self._outcomes:
            report.verdict, headline = "differs-from-itself", "differs from itself"
        else:
            report.verdict, headline = "differs-from-recording", "differs from the recording"
        report.summary = f"{headline}: {self._extent()}"
        if first is not None:
            report.summary += f"; the first to diverge is {self._name_step(report, first)}"

    def _extent(self) -> str:
        too_far, count = _badness(self._worst)
        address, (kind, _) = self._worst[0].address, self._tolerance
        variables = (x for module in self._reproducer.modules for x in module.globals)
        inside = (x.symbol for x in variables if 0 <= address - x.address < x.size)
        where = f"in the global {next(inside)}" if address >= GLOBALS else f"at {address:#x}"
        text = f"{counted(count, 'byte differs', 'bytes differ')}, the first {where}"
        if kind == "bytes":
            return text
        largest = max(difference.largest for difference in self._worst)
        beyond = f"{counted(too_far, 'value is', 'values are')} beyond the tolerance, and "
        beyond *= bool(too_far)
        return f"{text}; as {kind}, {beyond}the largest error is {largest:.3g}"

    def _name_step(self, report: Report, index: int) -> str:
        """Returns words for a step. If the step is a launch, this also notes it in the report."""
        steps = self._reproducer.steps
        number = sum(isinstance(step, Launch) for step in steps[: index + 1])
        if not isinstance(step := steps[index], Launch):
            return f"the {type(step).__name__.lower()} after launch {number:,}"
        report.launch, report.kernel = number, self._reproducer.kernels[step.kernel].name
        return f"launch {number:,} ({short(report.kernel)})"


def _badness(differences: list[Difference]) -> tuple[int, int]:
    return sum(x.too_far for x in differences), sum(x.bytes for x in differences)
