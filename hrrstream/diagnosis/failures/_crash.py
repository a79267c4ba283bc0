"""`crash`, `oom` and `gpu-fault`: the first failure, and not those that followed it."""

import re
import signal
from collections.abc import Iterator

from hrrstream.analysis._causes import gist_of
from hrrstream.analysis._status import fate
from hrrstream.diagnosis._job import Job, culprits
from hrrstream.diagnosis._subject import Subject, field
from hrrstream.diagnosis._words import at_step, name_site, position, whereabouts, who
from hrrstream.diagnosis.failures import _gpu
from hrrstream.diagnosis.failures._deaths import (
    Death,
    deaths_of,
    first_failures,
    outlived_faults,
    was_told_to_end,
)
from hrrstream.model._categories import CRASH, PROCESS
from hrrstream.model._finding import Finding
from hrrstream.model._structs import Record
from hrrstream.model._text import format_duration, format_size, plural

_OUT_OF_MEMORY = re.compile(
    r"MemoryError|out.of.memory|RESOURCE_EXHAUSTED|can't allocate memory|bad_alloc"
    r"|ALLOC_FAILED|cudaErrorMemoryAllocation",
    re.IGNORECASE,
)
_ON_GPU = re.compile(r"\b(cuda|hip|gpu)|RESOURCE_EXHAUSTED|cublas|cudnn", re.IGNORECASE)
_GPU_FAULT = re.compile(
    r"^(cudaError|CUDA_ERROR_|hipError)|(CUDA|HIP) error: (an illegal|device-side|misaligned"
    r"|unspecified launch|uncorrectable|the launch timed out)"
)
_TRACEBACK_LINES, _CURVE_POINTS = 12, 6


def detect(job: Job) -> Iterator[Finding]:
    deaths = deaths_of(job)
    if first := first_failures(deaths):
        yield _describe(job, first, deaths)
    elif deaths:
        yield _ended_from_outside(job, deaths)
    reported = {death.subject for death in deaths}
    yield from _survived(job, reported)
    # An exception says more than the signal that follows it.
    faults = (x for x in outlived_faults(job) if x.subject not in reported)
    if untold := [x for x in faults if not x.subject.marks(CRASH)]:
        yield _outlived(job, untold)


def _exception(crash: Record) -> str:
    return f"{crash.name}: {gist}" if (gist := gist_of(crash)) else crash.name


def _traceback(crash: Record) -> list[str]:
    lines = (field(crash, "traceback", str) or "").rstrip().splitlines()
    return ["\n".join(lines[-_TRACEBACK_LINES:])] if lines else []


def _kind(job: Job, death: Death) -> str:
    text = _exception(death.crash) if death.crash else ""
    if death.subject.process.oom_killed or _OUT_OF_MEMORY.search(text):
        return "oom"
    # A library may report a fault in words of its own, such as CUBLAS_STATUS_EXECUTION_FAILED.
    faulted = _GPU_FAULT.search(text) or _gpu.has_faulted(job, death.subject, death.ts)
    return "gpu-fault" if faulted else "crash"


def _how(deaths: list[Death]) -> str:
    """Says how the first process ended, and where, if all of them ended in the same place."""
    death, subject = deaths[0], deaths[0].subject
    if death.crash:
        site = field(death.crash, "site", str)
        return f"failed with {_exception(death.crash)}" + (f" ({name_site(site)})" if site else "")
    where, *elsewhere = {position(x.subject, by_stack=not x.was_running) for x in deaths}
    return (
        f"{_was(deaths)} " * bool(subject.process.signal)
        + fate(subject.state)
        + (f" in {where}" if where and not elsewhere else "")
    )


def _was(deaths: list[Death]) -> str:
    return plural(len({x.subject.label for x in deaths}), "was", "were")


def _describe(job: Job, first: list[Death], deaths: list[Death]) -> Finding:
    death, subjects = first[0], [x.subject for x in first]
    ranks = {x.rank for x in subjects}
    others = [x for rank, x in job.ranks.items() if rank not in ranks]
    # If ranks end alike at one moment and record no reason, nothing shows which of them was first.
    silent = not death.crash and not death.subject.process.oom_killed
    undecided = silent and len(ranks) > 1 and (not others or not death.subject.process.signal)
    step = job.ranks.get(death.subject.rank or 0, death.subject).step_at(death.ts)
    kind, how = _kind(job, death), _how(first)
    unranked, host = death.subject.rank is None, death.subject.process.host
    is_child = len(ranks) == 1 and not unranked and death.subject not in job.ranks.values()
    label = "the child" if is_child else death.subject.label
    evidence = [f"{label} ran on {host}" if unranked else f"{label} is {death.subject.location}"]
    if kind == "gpu-fault":
        evidence += _gpu.fault_evidence(job, death.subject, death.ts)
    # A GPU's own row has no traceback, but the exception that follows it has.
    crashes = [death.crash, *death.subject.marks(CRASH)] if death.crash else []
    place = whereabouts(death.subject, by_stack=not death.was_running)
    evidence += next((x for x in map(_traceback, crashes) if x), place)
    if kind == "oom":
        evidence += _memory_curves(job, death)
    if followers := [x.subject for x in deaths if x.subject.rank not in ranks]:
        evidence.append(f"{who(followers)} failed only after that")
    return Finding(
        kind=kind,
        severity="error",
        **culprits([] if undecided else subjects),
        waiting=[rank for x in others if (rank := x.rank) is not None],
        step=step,
        ts=death.ts,
        summary=f"{'a child process of ' * is_child}{who(subjects)} {how}{at_step(step)}",
        evidence=evidence,
        advice=_advice(job, kind, death, undecided),
    )


def _memory_curves(job: Job, death: Death) -> list[str]:
    on_gpu = bool(death.crash and _ON_GPU.search(_exception(death.crash)))
    lines = []
    on_host = [x for x in death.subject.digest.curves if x[:2] == (PROCESS, "rss_bytes")]
    for curve in _gpu.memory_curves(death.subject) if on_gpu else on_host:
        points = [
            (ts, value) for ts, value in curve.points if ts <= death.ts and 0 <= value < 2**63
        ]
        if points:
            chosen = points[::-1][:: -(-len(points) // _CURVE_POINTS)][::-1]
            readings = (
                f"{format_size(x)} {format_duration(death.ts - ts)} before" for ts, x in chosen
            )
            lines.append(
                f"{f'{curve.track} {curve.name}' if on_gpu else 'memory'}: {', '.join(readings)}"
            )
    return lines[:4] + (list(_gpu.memory_left(job, death.subject, death.ts))[:4] if on_gpu else [])


def _advice(job: Job, kind: str, death: Death, undecided: bool) -> str:
    if kind == "oom":
        return (
            "a curve that climbs to the end is a leak; otherwise use smaller batches or more memory"
        )
    if kind == "gpu-fault":
        return _gpu.fault_advice(job, death.subject, death.ts)
    if death.was_killed:
        return "nothing shows who sent it: look in the scheduler's log, and in `dmesg` for an OOM"
    if undecided:
        return "nothing shows which rank failed first; see their output"
    if death.crash:
        return "mend that; the other failures follow from it"
    if death.subject.process.signal:
        return "run it with PYTHONFAULTHANDLER=1, or with core dumps on, to see where it died"
    return f"see the output of {death.subject.label}"


def _ended_from_outside(job: Job, deaths: list[Death]) -> Finding:
    asked = [x for x in deaths if x.was_asked_for]
    lost = [x for x in deaths if not x.was_asked_for]
    if was_told_to_end(job, deaths[0].ts):
        asked, lost = asked or lost, []
    # A rank that was told to end before any peer missed it, while others were not, is the cause.
    early = [x for x in asked if not lost or x.ts <= lost[0].ts]
    ranks = {x.subject.rank for x in early}
    spared = [x for rank, x in job.ranks.items() if rank not in ranks]
    alone = early and len(ranks) == 1 and any(x.subject in spared for x in lost)
    shown = early or lost
    death = shown[0]
    step = death.subject.step_at(death.ts)
    interrupted = death.subject.process.signal == signal.SIGINT or (
        death.crash and death.was_asked_for
    )
    how = f"{_was(shown)} interrupted" if interrupted else _how(shown)
    subjects = [x.subject for x in shown]
    return Finding(
        kind="crash",
        # A signal from outside is only a note, since that is how a server normally ends.
        severity="note" if not lost else "error",
        **culprits(subjects if alone else []),
        step=step,
        ts=death.ts,
        summary=f"{who(subjects)} {how}{at_step(step)}",
        evidence=_traceback(death.crash) if death.crash else whereabouts(death.subject),
        advice="the signal came from outside: a user, a launcher or a scheduler's time limit"
        if early
        else "these ranks lost a peer or the network, and nothing here shows a failure of its own; "
        "give `diagnose` the captures of all hosts",
    )


def _outlived(job: Job, deaths: list[Death]) -> Finding:
    """A server replaces a worker that dies, so nothing else shows that requests were lost."""
    death, subject = deaths[0], deaths[0].subject
    kind = _kind(job, death)
    owner = "" if subject.rank is None else f" of {subject.label}"
    return Finding(
        kind=kind,
        severity="warning",
        processes=[x.subject.process.process for x in deaths],
        ts=death.ts,
        summary=f"a child process{owner} {_how([death])}, and its parent went on"
        + f"; {len(deaths) - 1:,} more died later" * (len(deaths) > 1),
        evidence=[
            f"the child was {subject.location}",
            *whereabouts(subject, by_stack=not death.was_running),
            *(_memory_curves(job, death) if kind == "oom" else []),
        ],
        advice=_advice(job, kind, death, undecided=False),
    )


def _survived(job: Job, reported: set[Subject]) -> Iterator[Finding]:
    """An exception that ended only a thread or a helper, which may be why the job later hung."""
    crashes = [(row, x) for x in job.subjects if x not in reported for row in x.marks(CRASH)]
    crashes = [(row, x) for row, x in crashes if row.name != "KeyboardInterrupt"]
    if crashes:
        crash, subject = min(crashes, key=lambda pair: pair[0].ts)
        part = (
            "a thread of"
            if field(crash, "ends", str) == "thread"
            else "a process of"
            if subject.rank is not None
            else ""
        )
        yield Finding(
            kind="crash",
            severity="warning",
            processes=[subject.process.process],
            step=subject.step_at(crash.ts),
            ts=crash.ts,
            summary=f"{part} {subject.label} ended with {_exception(crash)}".lstrip()
            + (f", and {len(crashes) - 1:,} more did later" if len(crashes) > 1 else ""),
            evidence=_traceback(crash),
            advice="the job went on without it; whatever waits for it will wait for good",
        )
