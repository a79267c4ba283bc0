"""`hang`, in a capture without numbered collectives: who waits in a span named like one."""

from collections import defaultdict
from collections.abc import Iterator

from hrrstream.analysis._caveats import name_ranks
from hrrstream.analysis._status import place, waits_for_peers
from hrrstream.diagnosis._job import Job
from hrrstream.diagnosis._subject import Subject
from hrrstream.diagnosis._words import at_step
from hrrstream.diagnosis.failures._activity import is_in_rendezvous
from hrrstream.diagnosis.failures._roots import Wait, blame_roots
from hrrstream.diagnosis.failures._waiting import HALTED_NS, is_overdue
from hrrstream.model._categories import COLLECTIVE
from hrrstream.model._finding import Finding
from hrrstream.model._structs import Record
from hrrstream.model._text import format_duration, listed, plural


def detect(job: Job) -> Iterator[Finding]:
    spans = {rank: span for rank, x in job.ranks.items() if (span := _waiting_span(x))}
    if not spans or any(span.category == COLLECTIVE for span in spans.values()):
        return
    oldest = max(spans, key=lambda rank: job.ranks[rank].age(spans[rank]))
    waiter, span = job.ranks[oldest], spans[oldest]
    waited = waiter.age(span)
    others = [rank for rank in job.ranks if rank not in spans]
    if not _is_stuck(waiter, span):
        others = [rank for rank in others if job.ranks[rank].state.state == "stopped"]
        if not others or waited < HALTED_NS:
            return
    by_name = defaultdict(list)
    for rank, each in spans.items():
        by_name[each.name].append(rank)
    places = [f"{name_ranks(ranks)} in {name}" for name, ranks in by_name.items()]
    evidence = [f"waiting: {listed(places, 6)}, for up to {format_duration(waited)}"]
    if others:
        failure = f"never entered {span.name}"
        awaits = all(x.name.endswith(("broadcast", "recv", "_object_list")) for x in spans.values())
        yield blame_roots(
            job, Wait(others, list(spans), failure, waiter, span.ts, waited, evidence, awaits)
        )
        return
    # A job of one process gets no finding, since a single slow kernel also holds up a backward
    # pass.
    if len(spans) > 1 or (waiter.process.world_size or 1) > 1:
        step = waiter.step_at(span.ts)
        yield Finding(
            kind="hang",
            severity="error",
            waiting=list(spans),
            step=step,
            ts=span.ts,
            summary=f"{listed(places, 3)} {plural(len(spans), 'has', 'have')} waited for up to "
            f"{format_duration(waited)}{at_step(step)}, and no rank in the capture is elsewhere",
            evidence=evidence,
            advice="capture with `--trace auto`, whose numbered collectives tell who is behind",
        )


def _waiting_span(subject: Subject) -> Record | None:
    stack = place(subject.state) if not subject.was_stopped else []
    return stack[-1] if stack and waits_for_peers(stack[-1]) else None


def _is_stuck(waiter: Subject, span: Record) -> bool:
    overdue = is_overdue(waiter, span.category, span.name, waiter.age(span))
    return overdue and not is_in_rendezvous(waiter, span)
