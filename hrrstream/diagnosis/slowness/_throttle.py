"""`throttle`: GPUs whose clocks are held down. A busy GPU at its power cap is working as meant."""

import bisect
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from hrrstream.diagnosis._digest import Curve
from hrrstream.diagnosis._job import Job, culprits
from hrrstream.diagnosis._subject import Subject, field
from hrrstream.diagnosis._words import who, who_and_where
from hrrstream.model._categories import GPU_HEALTH
from hrrstream.model._finding import Finding
from hrrstream.model._text import format_duration, listed

_HEAT = re.compile(r"therm|heat|temperature", re.IGNORECASE)
_FAULT = re.compile(rf"{_HEAT.pattern}|hardware|(?<![a-z])hw|brake", re.IGNORECASE)
_LEAST_SHARE, _LEAST_NS = 0.1, 3 * 10**9
_FULLY_BUSY_PERCENT = 80
_LEAST_USUAL_CLOCK = 0.6
"""A share of the highest clock. The maker's default power cap does not push a GPU below it."""
_MOST_DESCRIBED = 4


class _Throttled(NamedTuple):
    subject: Subject
    track: str
    curves: dict[str, Curve]
    reasons: dict[str, float]
    """The nanoseconds for which each reason held."""
    since: int
    watched: int

    @property
    def time(self) -> float:
        return sum(self.reasons.values())

    def mean(self, name: str) -> float | None:
        if (curve := self.curves.get(name)) is None:
            return None
        return _area(curve, self.subject) / max(_watched(curve, self.subject), 1)

    def values(self, name: str) -> list[float]:
        return [value for _, value in self.curves[name].points] if name in self.curves else []


def detect(job: Job) -> Iterator[Finding]:
    if faulty := _throttled(job, by_fault=True):
        yield _describe(faulty, by_fault=True)
    elif capped := list(filter(_is_capped_low, _throttled(job, by_fault=False))):
        yield _describe(capped, by_fault=False)


def _watched(curve: Curve, subject: Subject) -> int:
    return max(subject.state.as_of_ts, curve.points[-1][0]) - curve.points[0][0]


def _area(curve: Curve, subject: Subject) -> float:
    ts, value = curve.points[-1]
    return curve.area + value * max(subject.state.as_of_ts - ts, 0)


def _throttled(job: Job, *, by_fault: bool) -> list[_Throttled]:
    found = []
    for subject in job.subjects:
        readings = [x for x in subject.digest.curves if x.category == GPU_HEALTH]
        for curve in (x for x in readings if x.name == "throttled"):
            watched, total = _watched(curve, subject), _area(curve, subject)
            least = max(_LEAST_SHARE * watched, _LEAST_NS)
            if not least <= total < 2**63:
                continue
            intervals = list(_throttled_intervals(subject, curve))
            whole = sum(length for _, _, length in intervals)
            intervals = [x for x in intervals if bool(_FAULT.search(x[0])) == by_fault]
            lengths: Counter[str] = Counter()
            for reason, _, length in intervals:
                lengths[reason] += length
            # Old readings are thinned out, so the intervals give only each reason's share.
            reasons = {reason: total * ns / whole for reason, ns in lengths.most_common()}
            if sum(reasons.values()) >= least:
                curves = {x.name: x for x in readings if x.track == curve.track}
                since = intervals[0][1]
                found.append(_Throttled(subject, curve.track, curves, reasons, since, watched))
    return sorted(found, key=lambda x: x.time / max(x.watched, 1), reverse=True)


def _throttled_intervals(subject: Subject, curve: Curve) -> Iterator[tuple[str, int, int]]:
    """Yields each reason with its start and length, up to the next reason or throttling's end."""
    marks = [x for x in subject.marks(GPU_HEALTH) if (x.name, x.track) == ("throttle", curve.track)]
    ends = sorted([*(ts for ts, value in curve.points if not value), *(x.ts for x in marks)])
    for mark in marks:
        index = bisect.bisect(ends, mark.ts)
        end = ends[index] if index < len(ends) else subject.state.as_of_ts
        yield field(mark, "reason", str) or "no given reason", mark.ts, max(end - mark.ts, 1)


def _is_capped_low(gpu: _Throttled) -> bool:
    clock, busy = gpu.mean("sm_clock_mhz"), gpu.mean("busy_percent")
    share = gpu.time / max(gpu.watched, 1)
    # The means are over the whole run, so they tell only of a cap that held for most of it.
    return share >= 0.8 and (
        (busy is not None and busy < _FULLY_BUSY_PERCENT * share)
        or (clock is not None and clock < _LEAST_USUAL_CLOCK * max(gpu.values("sm_clock_mhz")))
    )


def _evidence_line(gpu: _Throttled) -> str:
    facts = [f"{reason} for {format_duration(ns)}" for reason, ns in gpu.reasons.items()][:3]
    if clocks := gpu.values("sm_clock_mhz"):
        facts.append(f"clock from {min(clocks):,.0f} to {max(clocks):,.0f} MHz")
    for name, unit in (("temperature_c", "°C"), ("power_watts", "W")):
        if values := gpu.values(name):
            facts.append(f"up to {max(values):.0f} {unit}")
    if (busy := gpu.mean("busy_percent")) is not None:
        facts.append(f"{busy:.0f}% busy")
    return f"{gpu.track} of {who_and_where(gpu.subject)}: {', '.join(facts)}"


def _describe(gpus: list[_Throttled], *, by_fault: bool) -> Finding:
    worst = gpus[0]
    subjects, reason = list(dict.fromkeys(x.subject for x in gpus)), next(iter(worst.reasons))
    hosts = listed(sorted({subject.process.host for subject in subjects}), 4)
    if not by_fault:
        advice = f"compare the power limit on {hosts} with its default (`nvidia-smi -q -d POWER`)"
    elif _HEAT.search(reason):
        advice = f"have the cooling of {hosts} checked, or move the job away from there"
    else:
        advice = f"have the power supply and cooling of {hosts} checked (`nvidia-smi -q`)"
    several = len({(x.subject.process.host, x.track) for x in gpus}) > 1
    which = f"GPUs of {who(subjects)} are" if several else f"{worst.track} of {who(subjects)} is"
    return Finding(
        kind="throttle",
        severity="warning" if by_fault else "note",
        **culprits(subjects if by_fault else []),
        step=worst.subject.step_at(worst.since),
        ts=worst.since,
        summary=f"{which} throttled ({reason}) for {'up to ' * several}"
        f"{worst.time / max(worst.watched, 1):.0%} of the time",
        evidence=list(map(_evidence_line, gpus[:_MOST_DESCRIBED])),
        advice=advice,
    )
