"""`leak`: memory, on the host or a GPU, that still grows steadily when the run ends."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from hrrstream.diagnosis._digest import Curve, Role
from hrrstream.diagnosis._job import Job, culprits
from hrrstream.diagnosis._subject import Subject
from hrrstream.diagnosis._words import who, who_and_where
from hrrstream.model._categories import GPU_HEALTH, PROCESS
from hrrstream.model._finding import Finding
from hrrstream.model._text import format_duration, format_size, plural

_SECOND, _HOUR = 10**9, 3600 * 10**9
_LEAST_BYTES = 16 << 20
_LEAST_SHARE = 0.1
"""The least growth, as a share of the memory in use: in an hour, or in all if it lasts longer."""
# Growth is looked for in these final fractions of a run. Each comes with its least length.
_STRETCHES = ((2 / 3, 6 * _SECOND), (1 / 2, 6 * _SECOND), (1 / 4, 30 * _SECOND))
_FEWEST_RISES = 4
_FEWEST_CALLS = 10
_EXIT_NS, _LATELY_NS = 2 * _SECOND, 3 * _SECOND
_MOST_DESCRIBED = 4
_WHOLE_DEVICE = "memory_used_bytes"


class _Leak(NamedTuple):
    subject: Subject
    curve: Curve
    start: int
    end: int
    floors: list[float]
    """At even times from `start` to `end`, the memory that was never given back."""

    @property
    def rate(self) -> float:
        return (self.floors[-1] - self.floors[0]) * _SECOND / (self.end - self.start)


def detect(job: Job) -> Iterator[Finding]:
    subjects = _long_lived(job)
    on_host = [(x, c) for x in subjects for c in x.digest.curves if c[:2] == (PROCESS, "rss_bytes")]
    on_gpu = [(x, curve) for x in subjects for curve in _gpu_curves(x)]
    users = Counter((x.process.host, curve.track) for x, curve in on_gpu)
    for curves in (on_host, on_gpu):
        if leaks := list(filter(None, itertools.starmap(_leak_in, curves))):
            leaks.sort(key=lambda leak: leak.rate, reverse=True)
            # A device's own figure does not say which of the processes on it grows.
            own = [
                x
                for x in leaks
                if x.curve.name != _WHOLE_DEVICE or users[x.subject.process.host, x.curve.track] < 2
            ]
            yield _describe(own or leaks, blames=bool(own))


def _long_lived(job: Job) -> list[Subject]:
    """Leaves out helpers that have exited, such as compilers, since their memory is free again."""
    end = max((x.state.as_of_ts for x in job.subjects), default=0)
    return [
        x
        for x in job.subjects
        if x.process.role == "data-loader"
        or (x.rank is not None and job.ranks.get(x.rank) is x)
        or x.digest.cadence
        or x.has_failed
        or end - x.state.as_of_ts <= _EXIT_NS
    ]


def _gpu_curves(subject: Subject) -> list[Curve]:
    """For each device, the process's own memory if that is known."""
    curves = [x for x in subject.digest.curves if x.category == GPU_HEALTH]
    names = _WHOLE_DEVICE, "process_memory_bytes"
    return list({x.track: x for name in names for x in curves if x.name == name}.values())


def _leak_in(subject: Subject, curve: Curve) -> _Leak | None:
    points = [point for point in curve.points if 0 <= point[1] < 2**63]
    if len(points) <= _FEWEST_RISES:
        return None
    # A reading stands until the next, so a curve that has levelled off has no late points.
    born, end = points[0][0], max(subject.state.as_of_ts, points[-1][0])
    if not subject.is_running:  # A process that exits stops growing, and then frees its memory.
        late = (b[0] for a, b in itertools.pairwise(points) if b[1] < a[1])
        end = next((ts - 1 for ts in late if end - ts <= _EXIT_NS), end)
        points = [point for point in points if point[0] <= end]
        if end - points[-1][0] <= _EXIT_NS:
            end = points[-1][0]
    warmed = _end_of_start_up(subject)
    times, values = [ts for ts, _ in points], [value for _, value in points]
    floor = list(itertools.accumulate(reversed(values), min))[::-1]
    for number, (part, shortest) in enumerate(_STRETCHES):
        start = max(born, warmed, end - int(part * (end - born)))
        if end - start < shortest:
            continue
        marks = [bisect.bisect(times, start + (end - start) * x // 4) - 1 for x in range(5)]
        floors = [floor[mark] for mark in marks]
        rises = len(set(floor[marks[0] :])) - 1
        # Memory that only returns to an earlier peak is no leak: it comes and goes, as with each
        # epoch.
        is_new = not number or floors[-1] >= max(values[: marks[0] + 1]) + _LEAST_BYTES
        lately = (
            floors[-1] - floor[bisect.bisect(times, end - max((end - start) // 8, _LATELY_NS)) - 1]
        )
        goes_on = lately >= (floors[-1] - floors[0]) / 32
        if rises >= _FEWEST_RISES and is_new and goes_on and _is_steady(floors, end - start):
            return _Leak(subject, curve, start, end, floors)
    return None


def _end_of_start_up(subject: Subject) -> int:
    """Imports from a slow disk can grow a process as steadily as a leak, and for minutes."""
    digest = subject.digest
    if digest.cadence == Role.STEP and digest.periods:
        first = digest.periods[0]
        return first.start + first.length // first.steps
    if any("importlib._bootstrap" in str(frame.file) for frame in subject.frames):
        return subject.stacks[-1].ts
    loop = (x for x in digest.names if x.calls >= _FEWEST_CALLS and x.role != Role.BACKGROUND)
    return min((name.first_start for name in loop), default=0)


def _is_steady(floors: list[float], length: int) -> bool:
    """Whether memory grew in every quarter, unlike a jump, and kept its pace, unlike warm-up."""
    growth = floors[-1] - floors[0]
    return (
        growth >= max(_LEAST_BYTES, _LEAST_SHARE * floors[0] * min(length / _HOUR, 1))
        and all(b - a >= growth / 16 for a, b in itertools.pairwise(floors))
        and floors[4] - floors[2] >= (floors[2] - floors[0]) / 2
    )


def _name_rate(rate: float) -> str:
    return (
        f"{format_size(rate)} a second" if rate >= 1 << 20 else f"{format_size(rate * 60)} a minute"
    )


def _evidence_line(leak: _Leak) -> str:
    subject, curve = leak.subject, leak.curve
    worker = "a DataLoader worker of " * (subject.process.role == "data-loader")
    what = f"all of {curve.track}" if curve.name == _WHOLE_DEVICE else curve.track or "resident"
    line = (
        f"{worker}{who_and_where(subject)}, {what}: "
        f"{', '.join(map(format_size, leak.floors))} over {format_duration(leak.end - leak.start)}"
    )
    for other in subject.digest.curves:
        room = other.points[-1][1] - leak.floors[-1]
        if other[:3] == (GPU_HEALTH, "memory_total_bytes", curve.track) and 0 < room < 2**63:
            line += f"; it fills the device within {format_duration(room / leak.rate * _SECOND)}"
    return line


def _describe(leaks: list[_Leak], *, blames: bool) -> Finding:
    worst = leaks[0]
    subjects = list(dict.fromkeys(leak.subject for leak in leaks))
    on_gpu = worst.curve.category == GPU_HEALTH
    in_loaders = all(subject.process.role == "data-loader" for subject in subjects)
    owner = "DataLoader workers of " * in_loaders + who(subjects)
    if not blames:
        memory = f"the memory in use on {worst.curve.track}, which {owner} share,"
    else:
        memory = f"the {'GPU' if on_gpu else 'host'} memory of {owner}"
    if on_gpu:
        advice = "look for tensors that outlive their step, as a loss kept without `.detach()`"
    elif in_loaders:
        advice = (
            "look for what the dataset keeps of each item; a worker also copies each Python "
            "object that it reads, so hold large lists as arrays"
        )
    else:
        advice = "look for a list or cache that only grows; `tracemalloc` or memray finds the line"
    more = len(leaks) - _MOST_DESCRIBED
    return Finding(
        kind="leak",
        severity="warning",
        **culprits(subjects if blames else []),
        step=worst.subject.step_at(worst.start),
        ts=worst.start,
        summary=f"{memory} keeps growing, by {'up to ' * (len(leaks) > 1)}{_name_rate(worst.rate)}"
        f", and has reached {format_size(worst.floors[-1])}",
        evidence=[
            *map(_evidence_line, leaks[:_MOST_DESCRIBED]),
            *([f"{more:,} more {plural(more, 'grows', 'grow')} no faster"] if more > 0 else []),
        ],
        advice=advice,
    )
