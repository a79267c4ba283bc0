"""Runs the detectors, and puts the root cause ahead of what follows from it."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from hrrstream.diagnosis import _incomplete
from hrrstream.diagnosis._digest import Digest
from hrrstream.diagnosis._job import Job, jobs_of
from hrrstream.diagnosis.failures import _crash, _hang, _mismatch, _named_hang, _standstill
from hrrstream.diagnosis.failures._waiting import STUCK_NS
from hrrstream.diagnosis.slowness import (
    _exposed_communication,
    _gpu_idle,
    _imbalance,
    _input_bound,
    _leak,
    _slowdown,
    _straggler,
    _throttle,
)
from hrrstream.live._states import ProcessState
from hrrstream.model._finding import Finding

Detector = Callable[[Job], Iterable[Finding]]

# Each of these detectors has weaker evidence than the one before, so only the first finding counts.
_HANGS: list[Detector] = [_hang.detect, _named_hang.detect, _standstill.detect]
# These detectors are given the straggler findings, so that they do not report the same delay again.
_BESIDE_STRAGGLERS = [_slowdown.detect, _input_bound.detect]
_SLOWNESS: list[Detector] = [
    _imbalance.detect,
    _leak.detect,
    _gpu_idle.detect,
    _exposed_communication.detect,
]
_SEVERITIES = ["error", "warning", "note"]


def judge(
    states: Sequence[ProcessState],
    digests: Iterable[Digest],
    caveats: Iterable[str] = (),
    *,
    failures_only: bool = False,
) -> list[Finding]:
    findings: list[Finding] = []
    for job in jobs_of(states, digests):
        failures = _failures(job)
        findings += failures if job.is_last else map(_as_overcome, failures)
        if not failures_only:
            findings += _slowness(job)
    findings += _incomplete.detect(caveats)
    return sorted(findings, key=lambda finding: _SEVERITIES.index(finding.severity))


def _slowness(job: Job) -> list[Finding]:
    stragglers = list(_straggler.detect(job))
    return [
        *_throttle.detect(job),  # It is the cause of any straggler that it makes.
        *stragglers,
        *(finding for detect in _BESIDE_STRAGGLERS for finding in detect(job, stragglers)),
        *(finding for detect in _SLOWNESS for finding in detect(job)),
    ]


def _failures(job: Job) -> list[Finding]:
    """Puts the first failure first. Failures that it caused become a part of its evidence."""
    mismatch = next(_mismatch.detect(job), None)
    hang = next((finding for detect in _HANGS for finding in detect(job)), None)
    crashes = list(_crash.detect(job))
    survived = [x for x in crashes if x.severity == "warning"]
    death = next((x for x in crashes if x.severity != "warning"), None)
    if mismatch and mismatch.severity == "error" and not _is_earlier(death, mismatch, 0):
        return [_with_sequel(mismatch, death), *survived]
    rest = [*survived, *filter(None, [mismatch])]
    if hang and hang.severity == "error" and not _explains(death, hang):
        return [_with_sequel(hang, death), *rest]
    if death and death.severity == "error":
        return [death, *rest]
    return [*filter(None, [hang, death]), *rest]


def _is_earlier(death: Finding | None, other: Finding, slack: int) -> bool:
    return bool(death and death.processes and (death.ts or 0) < (other.ts or 0) + slack)


def _explains(death: Finding | None, hang: Finding) -> bool:
    """Whether the others only wait for a rank that failed by itself."""
    if death is None or death.severity != "error":
        return False
    the_same = bool(death.ranks) and set(death.ranks) >= set(hang.ranks) != set()
    return _is_earlier(death, hang, STUCK_NS) or (the_same and death.kind != "crash")


def _with_sequel(finding: Finding, death: Finding | None) -> Finding:
    if death is None:
        return finding
    return replace(finding, evidence=[*finding.evidence, f"afterwards, {death.summary}"])


def _as_overcome(finding: Finding) -> Finding:
    severity = "warning" if finding.severity == "error" else finding.severity
    return replace(finding, severity=severity, summary=f"before a restart, {finding.summary}")
