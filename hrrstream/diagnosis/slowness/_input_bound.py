"""`input-bound`: the job as a whole spends much of each step waiting for its data."""

from collections.abc import Iterator
from typing import NamedTuple

from hrrstream.diagnosis._digest import Name, Period, Role
from hrrstream.diagnosis._job import Job
from hrrstream.diagnosis._periods import FEWEST_STEPS, warm
from hrrstream.diagnosis._subject import Subject
from hrrstream.diagnosis._words import name_work
from hrrstream.diagnosis.slowness._gpu_use import gpu_uses
from hrrstream.diagnosis.slowness._straggler import LEAST_DELAY_NS, LEAST_SHARE
from hrrstream.model._categories import names_input_wait
from hrrstream.model._finding import Finding
from hrrstream.model._text import format_duration

_NOTABLE_SHARE, _COSTLY_SHARE = 0.2, 1 / 3
_LEAST_WAIT_NS = 1e6


class _Loading(NamedTuple):
    subject: Subject
    first: Period
    units: int
    """The number of steps or, in a job without steps, of batches."""
    waited: float
    share: float


def detect(job: Job, stragglers: list[Finding]) -> Iterator[Finding]:
    late = {rank for straggler in stragglers for rank in straggler.ranks}
    subjects = (subject for subject in job.principals if subject.rank not in late)
    found = sorted(filter(None, map(_loading_of, subjects)), key=lambda x: x.share)
    if not found:
        return
    # Ranks that work together all pay for the longest of their waits.
    typical, worst = found[(len(found) - 1) // 2], found[-1]
    subject = worst.subject
    if typical.share < LEAST_SHARE / 2 or worst.share < _NOTABLE_SHARE:
        return
    if typical.waited < _LEAST_WAIT_NS:
        return
    # A host that runs ahead of its GPU can wait for data at no cost.
    idle = max((use.share(use.idle) for use in gpu_uses([subject])), default=None)
    if idle is not None and idle < worst.share / 2:
        return
    has_steps = subject.digest.cadence == Role.STEP
    unit = "step" if has_steps else "collective" if subject.digest.cadence else "batch"
    costly = worst.share >= _COSTLY_SHARE and worst.waited >= LEAST_DELAY_NS
    evidence = [
        f"{subject.label} waited {format_duration(worst.waited * worst.units)} in all, not "
        "counting start-up and the longest wait"
    ]
    if len(found) > 1:
        least, most = f"{found[0].share:.0%}", f"{worst.share:.0%}"
        shares = most if least == most else f"from {least} to {most}"
        evidence.append(
            f"the {len(found):,} processes that load data wait for it {shares} of the time"
        )
    if idle is not None:
        evidence.append(f"its GPU is idle {idle:.0%} of the time")
    yield Finding(
        kind="input-bound",
        severity="warning" if costly else "note",
        step=worst.first.step if has_steps else None,
        ts=worst.first.start,
        summary=f"the job waits {format_duration(worst.waited)} a {unit} "
        f"({worst.share:.0%} of the time) for its data, in {name_work(_main_span(subject).name)}",
        evidence=evidence,
        advice="load ahead in more workers (a DataLoader's `num_workers` and `prefetch_factor`), "
        "prepare the data beforehand, or read it from faster storage",
    )


def _main_span(subject: Subject) -> Name:
    names = sorted(subject.digest.names, key=lambda name: name.total, reverse=True)
    return next(name for name in names if names_input_wait(name.name))


def _loading_of(subject: Subject) -> _Loading | None:
    """Measures the wait for data by its mean, since with prefetching only some steps wait."""
    periods = subject.digest.periods
    if not any(period.loaded for period in periods):
        return None
    if not subject.digest.cadence:
        [whole], span = periods, _main_span(subject)
        loaded, count = whole.loaded - span.longest, span.calls - 1
        if count < 2 * FEWEST_STEPS or loaded <= 0:
            return None
        share = loaded / max(whole.length - span.longest, loaded)
        return _Loading(subject, whole, count, loaded / count, share)
    # A profiler records only a few steps, and has let the job warm up before them.
    if len(periods) <= 2 * FEWEST_STEPS and _is_profiled(subject):
        fewest = 1
    else:
        periods, fewest = periods[warm(len(periods))], FEWEST_STEPS
    if len(periods) <= fewest:
        return None
    kept = sorted(periods, key=lambda period: period.loaded)[:-1]
    loaded, count = sum(x.loaded for x in kept), sum(x.steps for x in kept)
    share = loaded / sum(x.length for x in kept)
    return _Loading(subject, periods[0], count, loaded / count, share)


def _is_profiled(subject: Subject) -> bool:
    return any(name.name == "ProfilerStep" for name in subject.digest.names)
