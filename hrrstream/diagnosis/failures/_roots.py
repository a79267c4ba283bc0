"""Makes the finding for the ranks at the root of a wait: what they do, and who is to blame."""

from typing import NamedTuple

from hrrstream.analysis._caveats import name_ranks
from hrrstream.analysis._status import fate
from hrrstream.diagnosis._job import Job
from hrrstream.diagnosis._subject import Subject
from hrrstream.diagnosis._words import at_step, innermost_span, position, whereabouts
from hrrstream.diagnosis.failures._activity import (
    GRACE_NS,
    LAST_CALLS,
    has_finished,
    is_idle,
    visible_work,
    waiting_for_worker,
    worker_evidence,
)
from hrrstream.diagnosis.failures._waiting import HALTED_NS, STUCK_NS
from hrrstream.model._categories import STACK
from hrrstream.model._finding import Finding
from hrrstream.model._text import format_duration, plural

_MOST_ROOTS_DESCRIBED = 4


class Wait(NamedTuple):
    roots: list[int]
    """The ranks that the others wait for. They need not be in the capture."""
    waiting: list[int]
    failure: str
    """What the roots failed to do, as in "never entered all_reduce #7 of ranks 0-3"."""
    waiter: Subject
    start: int
    waited: int
    """`start` and `waited` are those of the waiter's operation."""
    evidence: list[str]
    awaits_request: bool = False
    """Whether the operation is one by which a server's first rank hands out work."""
    on_device: bool = False
    """Whether the roots did issue the operation, so that their hosts' code is not at fault."""
    timed_out: bool = False
    """Whether a waiter gave up, which makes even honest work the cause of a failure."""


def blame_roots(job: Job, wait: Wait) -> Finding:
    present = [job.ranks[rank] for rank in wait.roots if rank in job.ranks]
    excuses = {x: _innocent_reason(x, wait) for x in present}
    # A rank that lost events may have entered the operation unseen.
    doubtful = [x for x in present if x.process.lost and x.is_running and not x.frames]
    guilty = [x for x in present if not excuses[x] and x not in doubtful]
    missing = [rank for rank in wait.roots if rank not in job.ranks]
    named = sorted([x.rank for x in guilty if x.rank is not None] or ([] if present else missing))
    shown = guilty or present
    step = wait.waiter.step_at(wait.start)
    if not present:
        summary = (
            f"{name_ranks(missing)}, missing from the capture, probably {wait.failure}"
            f"{at_step(step)}: every other member waits there"
        )
    else:
        ranks = name_ranks(x.rank for x in shown if x.rank is not None)
        excuse = None if guilty else excuses[shown[0]]
        tense = plural(len(shown), "has", "have") if shown[0].is_running else "had"
        failure = wait.failure.replace("never", f"{tense} not yet", 1) if excuse else wait.failure
        summary = f"{ranks}{' seemingly' * (not guilty and not excuse)} {failure}{at_step(step)}"
        if not wait.on_device:
            pronoun = "it" if len(shown) == 1 else shown[0].label
            verb = "is" if shown[0].is_running else "was"
            summary += f"; {pronoun} {f'{verb} {excuse}' if excuse else _doing(shown[0], wait)}"
    evidence = list(wait.evidence)
    for index, subject in enumerate(shown[:_MOST_ROOTS_DESCRIBED]):
        doing = "" if wait.on_device or not index else f", and {_doing(subject, wait)}"
        evidence.append(f"{subject.label} is {subject.location}{doing}")
        if not index or position(subject) != position(shown[0]):
            evidence += [*whereabouts(subject), *worker_evidence(subject)]
    return Finding(
        kind="hang",
        severity="note" if present and all(excuses.values()) else "error",
        ranks=named,
        processes=[subject.process.process for subject in guilty],
        waiting=wait.waiting,
        step=step,
        ts=wait.start,
        summary=summary,
        evidence=evidence,
        advice=_advice(guilty, wait) if guilty else _advice_without_culprit(present, doubtful),
    )


def _innocent_reason(root: Subject, wait: Wait) -> str | None:
    if wait.on_device or wait.timed_out:
        return None
    if wait.awaits_request and root.step_at(root.state.as_of_ts) is None and is_idle(root):
        return "waiting for a request"
    if root.state.state == "dead":
        # What a rank records as it exits does not show what it did while the others waited.
        stood = any(row.ts > wait.start for row in root.marks(STACK))
        if wait.waited < STUCK_NS or (stood and not root.frames) or _left_early(root, wait):
            return None
    return visible_work(root) if wait.waited < GRACE_NS else None


def _left_early(root: Subject, wait: Wait) -> bool:
    """Whether the rank had finished its work, as opposed to being busy when the job was ended."""
    went_on_until = root.state.last_event_ts or 0
    return has_finished(root) and not root.frames and went_on_until < wait.start + STUCK_NS


def _doing(root: Subject, wait: Wait) -> str:
    where, span = position(root), innermost_span(root)
    age = root.age(span) if span and not root.frames else wait.waited
    has = "had" if root.state.state == "dead" else "has"
    if root.was_stopped:
        return f"{has} been stopped by a signal" + (f", in {where}" if where else "")
    if _left_early(root, wait):
        exited = root.process.exit_code == 0
        return f"{has} already " + (fate(root.state) if exited else "begun to shut down")
    if root.state.state == "dead" and root.has_failed:
        ending = "was " * bool(root.process.signal) + fate(root.state)
        if not where and root.state.as_of_ts < wait.start + HALTED_NS:
            return ending
        until = f" when it {ending}"
    else:  # If dead, it caught a signal, or nobody was left to see how it ended.
        until = " when the job ended" * (root.state.state == "dead")
    state = f"been in {where}{waiting_for_worker(root)}" if where else "recorded nothing"
    return f"{has} {state} for {format_duration(age)}{until}"


def _advice(guilty: list[Subject], wait: Wait) -> str:
    root = guilty[0]
    if wait.on_device:
        return f"suspect the GPU of {root.label}: look for Xid errors on {root.process.host}"
    if root.state.state == "stopped":
        return f"`kill -CONT {root.process.pid}` on {root.process.host} lets it go on"
    if _left_early(root, wait) or any(span.name in LAST_CALLS for span in root.open):
        return f"{root.label} ran out of work before its peers: give all ranks as many batches"
    if root.was_stopped:
        return f"find who stopped {root.label}: a debugger, a scheduler or a user"
    if root.is_running:
        return (
            f"find what holds {root.label} there; `hrrstream status --stacks` shows all its threads"
        )
    return f"find what held {root.label} up; the others failed only for want of it"


def _advice_without_culprit(present: list[Subject], doubtful: list[Subject]) -> str:
    if doubtful:
        return "events were lost there, so check with `hrrstream status --stacks`"
    if present:
        return "nothing, unless it lasts"
    return "give `diagnose` the captures of all hosts, or look at those ranks where they run"
