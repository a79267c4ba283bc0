"""`slowdown`: steps that take longer from some step on, and stay so."""

import itertools
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from hrrstream.diagnosis._digest import WAITS, Period, Role
from hrrstream.diagnosis._job import Job, culprits
from hrrstream.diagnosis._periods import FEWEST_STEPS, Block, self_times, warm
from hrrstream.diagnosis._subject import Subject
from hrrstream.diagnosis._words import who
from hrrstream.diagnosis.slowness._straggler import LEAST_DELAY_NS
from hrrstream.model._finding import Finding
from hrrstream.model._text import format_duration

_LEAST_GROWTH = 0.25
_LEAST_LOSS_NS = 100e6
_PERSISTENCE = 0.8


class _Change(NamedTuple):
    subject: Subject
    earlier: list[Period]
    later: list[Period]
    before: float
    after: float
    """`before` and `after` are the times of a typical step."""
    own: float
    """The part of the growth that is not waiting for other ranks."""

    @property
    def growth(self) -> float:
        return self.after - self.before

    @property
    def is_own(self) -> bool:
        return self.own >= self.growth / 2


def detect(job: Job, stragglers: list[Finding]) -> Iterator[Finding]:
    stepping = [x for x in job.principals if x.digest.cadence == Role.STEP and not x.process.lost]
    changes = list(filter(None, map(_change_in, stepping)))
    if not changes or any(_explains(straggler, changes) for straggler in stragglers):
        return
    if job.ranks and 2 * len(changes) > len(stepping):
        yield _describe(changes, [])
    elif own := [change for change in changes if change.is_own]:
        yield _describe(own, [change.subject for change in own])


def _step_time(period: Period) -> float:
    """Between its steps a server is idle, so of that time only the wait for data counts."""
    return (period.inside + period.loaded_between) / period.steps


def _has_grown(before: float, after: float) -> bool:
    return after - before >= max(_LEAST_GROWTH * before, min(LEAST_DELAY_NS, before))


def _change_in(subject: Subject) -> _Change | None:
    periods = subject.digest.periods[warm(len(subject.digest.periods))]
    if len(periods) < 2 * FEWEST_STEPS:
        return None
    # The first steps may still be warming up, so the faster of the first two stretches is the base.
    some = max(FEWEST_STEPS, len(periods) // 10)
    first = min(median(map(_step_time, periods[at : at + some])) for at in (0, some))
    last = median(map(_step_time, periods[-some:]))
    if not _has_grown(first, last):
        return None
    times = list(map(_step_time, periods))
    slow = [time > (first + last) / 2 for time in times]
    # The change is where the fast steps so far most outnumber the slow ones.
    leads = list(itertools.accumulate((-1 if x else 1 for x in slow), initial=0))
    at = leads.index(max(leads))
    earlier, later = periods[:at], periods[at:]
    steps = sum(period.steps for period in later)
    if len(earlier) < FEWEST_STEPS or steps < 2 * FEWEST_STEPS:
        return None
    before, after = median(times[:at]), median(times[at:])
    stays = sum(slow[at:]) >= _PERSISTENCE * len(later)
    if not (stays and _has_grown(before, after) and steps * (after - before) >= _LEAST_LOSS_NS):
        return None
    waited = [median(min(x.waited, x.inside) / x.steps for x in part) for part in (earlier, later)]
    return _Change(subject, earlier, later, before, after, after - before - waited[1] + waited[0])


def _explains(straggler: Finding, changes: list[_Change]) -> bool:
    """Whether the straggler fell behind during the run, and all others only wait longer."""
    own = [change for change in changes if change.is_own]
    return bool(own) and all(
        x.subject.rank in straggler.ranks and (straggler.ts or 0) > x.earlier[0].start for x in own
    )


def _describe(changes: list[_Change], blamed: list[Subject]) -> Finding:
    change = max(changes, key=lambda x: x.own)
    subject, first = change.subject, change.later[0]
    before, after = (self_times(subject, [Block.of(x)]) for x in (change.earlier, change.later))
    growths = {name: ns - before.get(name, 0) for name, ns in after.items()}
    growths.pop(subject.digest.names[0], None)  # It includes the time between steps.
    grown = sorted(growths, key=growths.__getitem__, reverse=True)[:3]
    grown = [name for name in grown if growths[name] >= change.growth / 5]
    if not grown:
        advice = "capture with `--trace auto,python`, or add spans, to see where the time goes"
    elif grown[0].role in WAITS and not change.is_own:
        advice = "look at the network, and at whether more is sent from that step on"
    else:
        advice = (
            f"see what changed for {grown[0].name} then: more or larger inputs, state that grows, "
            "or other work on the same machine"
        )
    slowed = [x.subject for x in changes]
    return Finding(
        kind="slowdown",
        severity="warning",
        **culprits(blamed),
        step=first.step,
        ts=first.start,
        summary=f"from step {first.step:,} on, a step of {who(slowed)} takes "
        f"{format_duration(change.after)} instead of {format_duration(change.before)}, and the "
        f"time goes {f'into {grown[0].name}' if grown else 'outside any span'}",
        evidence=[
            f"these are the medians on {subject.label}, over "
            f"{sum(x.steps for x in change.later):,} steps from then on and "
            f"{sum(x.steps for x in change.earlier):,} before",
            *(
                f"{name.name}: {format_duration(before.get(name, 0))} a step before, "
                f"{format_duration(after[name])} after"
                for name in grown
            ),
            f"the latest steps take {format_duration(median(map(_step_time, change.later[-5:])))}",
        ],
        advice=advice,
    )
