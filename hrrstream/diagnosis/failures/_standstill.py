"""`hang`, where nobody waits for a peer: processes that stand still by themselves."""

import itertools
from collections.abc import Iterator

from hrrstream.diagnosis._digest import Role, role_of
from hrrstream.diagnosis._job import Job, culprits
from hrrstream.diagnosis._subject import Subject
from hrrstream.diagnosis._words import at_step, identify, position, whereabouts, who
from hrrstream.diagnosis.failures._activity import (
    idle_since,
    is_computing,
    is_idle,
    is_in_rendezvous,
    is_supervisor,
    visible_work,
    waiting_for_worker,
    worker_evidence,
)
from hrrstream.diagnosis.failures._waiting import STUCK_NS, failed_collectives, is_overdue
from hrrstream.live._causes import frames
from hrrstream.model._categories import is_collective
from hrrstream.model._finding import Finding, Severity
from hrrstream.model._text import format_duration, plural

_MOST_DESCRIBED = 4
_SEVERITIES: list[Severity] = ["error", "warning", "note"]


def detect(job: Job) -> Iterator[Finding]:
    subjects = list(job.ranks.values()) or _innermost(job)
    # On a GPU, a rank whose collective has failed goes on waiting for it in some later call.
    spans = (span for x in subjects for span in (*x.open, *failed_collectives(x)))
    if len(job.ranks) > 1 and any(map(is_collective, spans)):
        return
    still = {x: since for x in subjects if (since := _still_since(x)) is not None}
    # While other processes make progress, one that waits by itself may well be meant to.
    others_work = any(x.is_running and visible_work(x) for x in job.subjects)
    # Processes may learn their ranks only after the rendezvous.
    is_starting = any(is_in_rendezvous(x, span) for x in subjects for span in x.open)
    judged = {x: "note" if is_starting else _severity(x) for x in still}
    for severity in _SEVERITIES[: 1 if others_work else None]:
        if found := [x for x in still if judged[x] == severity]:
            yield _describe(found, still[found[0]], severity, len(subjects))
            return


def _innermost(job: Job) -> list[Subject]:
    """Leaves out the launchers, which have no span open and only wait for a busy child."""
    busy = (x for x in job.subjects if x.is_running and not is_idle(x))
    parents = {x.parent for x in busy}
    return [x for x in job.subjects if x.open or not (x in parents or is_supervisor(x))]


def _still_since(subject: Subject) -> int | None:
    process = subject.process
    if not process.signal and (process.exit_code is not None or process.complete):
        return None
    if visible_work(subject) or not (subject.open or subject.frames):
        return None
    own = [
        span.ts for span in subject.open if role_of(span.category, span.name) is not Role.BACKGROUND
    ]
    moves = [subject.digest.last_progress_ts or 0, *own]
    if subject.is_running:  # The files, and so the digest, lag behind the collector.
        moves.append(subject.state.moved_ts or 0)
    same = next((list(x) for _, x in itertools.groupby(subject.stacks[::-1], frames)), [])
    if same and (len(same) < len(subject.stacks) or not any(moves)):
        # The process reached this stack before its first reading, and at the latest when it fell
        # idle. That idle time counts only after the previous stack, as a process can move on with
        # next to no CPU.
        earlier = max((row.ts for row in subject.stacks[: -len(same)]), default=0)
        fell_idle = idle_since(subject) or 0
        moves.append(min(same[-1].ts, fell_idle) if fell_idle > earlier else same[-1].ts)
    since = max(moves) or subject.open[-1].ts
    return since if subject.state.as_of_ts - since >= STUCK_NS else None


def _severity(subject: Subject) -> Severity | None:
    """Only a span that has often ended much sooner shows that the process should have moved."""
    for span in subject.open:
        usual = subject.digest.name_of(span)
        overdue = is_overdue(subject, span.category, span.name, subject.age(span))
        # A server's loop may have a span around its wait for the next request.
        listens = is_idle(subject) and role_of(span.category, span.name) is not Role.STEP
        if usual and usual.calls >= 3 and overdue and not listens:
            return "error"
    if subject.state.state == "stopped":
        return "warning"
    if is_idle(subject):
        return None
    return "note" if is_computing(subject) or not subject.frames else "warning"


def _describe(found: list[Subject], since: int, severity: Severity, of: int) -> Finding:
    first = found[0]
    step = first.step_at(first.state.as_of_ts)
    verb = "stood" if first.state.state == "dead" else f"{plural(len(found), 'has', 'have')} stood"
    stopped = " and is stopped by a signal" * (first.state.state == "stopped")
    named = culprits(found)
    if severity != "error" or len(found) == of > 1:  # What holds up every rank is none's fault.
        named["ranks"] = []
    evidence = []
    for subject in found[:_MOST_DESCRIBED]:
        busy = "uses the CPU" if is_computing(subject) else "uses no CPU"
        evidence += [f"{identify(subject)}, and {busy}", *whereabouts(subject)]
        evidence += worker_evidence(subject)
    place = f"in {position(first)}{waiting_for_worker(first)}"
    if any(position(x) != position(first) for x in found):
        place = f"in different places, {first.label} {place.removesuffix(',')},"
    return Finding(
        kind="hang",
        severity=severity,
        **named,
        step=step,
        ts=since,
        summary=f"{who(found)} {verb} still {place} for "
        f"{format_duration(first.state.as_of_ts - since)}{at_step(step)}{stopped}",
        evidence=evidence,
        advice="`hrrstream status --stacks` shows every thread, and so what this one waits for",
    )
