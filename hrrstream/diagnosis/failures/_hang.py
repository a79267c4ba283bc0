"""`hang`: ranks wait in a collective or a transfer, for the ranks at the root or for each other."""

from collections.abc import Iterator

from hrrstream.analysis._caveats import name_ranks
from hrrstream.diagnosis._job import Job
from hrrstream.diagnosis._words import at_step, name_site
from hrrstream.diagnosis.failures._activity import has_finished
from hrrstream.diagnosis.failures._deaths import was_told_to_end
from hrrstream.diagnosis.failures._roots import Wait, blame_roots
from hrrstream.diagnosis.failures._wait_graph import WaitGraph
from hrrstream.diagnosis.failures._waiting import HALTED_NS, Operation, operations_by_rank
from hrrstream.model._categories import FROM_ONE_RANK
from hrrstream.model._finding import Finding
from hrrstream.model._text import format_duration, listed, plural

_MOST_OPERATIONS_NAMED = 6


def detect(job: Job) -> Iterator[Finding]:
    operations = operations_by_rank(job)
    overdue = any(operation.overdue for own in operations.values() for operation in own)
    if not overdue and not any(
        x.state.state == "stopped" or has_finished(x) for x in job.ranks.values()
    ):
        return
    graph = WaitGraph(job, operations, HALTED_NS)
    roots = graph.roots()
    if not overdue:
        roots = {rank: op for rank, op in roots.items() if _will_not_come(job, rank, op)}
    if roots:
        yield _rooted(job, graph, roots)
    elif overdue and (cycle := graph.cycle()):
        yield _deadlock(job, graph, cycle)
    elif overdue and graph.waiting and not graph.may_go_on:
        yield _unexplained(job, graph)


def _will_not_come(job: Job, rank: int, operation: Operation) -> bool:
    """Whether the rank clearly will not enter the operation, however short the wait has been."""
    if (root := job.ranks.get(rank)) is None:
        return False
    end = operation.start + operation.waited
    abandoned = bool(operation.error) and has_finished(root) and not was_told_to_end(job, end)
    return abandoned or root.state.state == "stopped"


def _named(operation: Operation) -> str:
    return f"{operation} ({name_site(operation.site)})" if operation.site else str(operation)


def _who_waits(graph: WaitGraph, roots: set[int]) -> list[str]:
    waits = graph.by_operation()
    direct = [(op, ranks) for op, ranks, peers in waits if roots.intersection(peers) or not roots]
    lines = [f"{name_ranks(ranks)} in {_named(op)}" for op, ranks in direct]
    lines = lines[:_MOST_OPERATIONS_NAMED]
    named = {rank for _, ranks in direct[:_MOST_OPERATIONS_NAMED] for rank in ranks}
    if behind := graph.waiting.keys() - named:
        lines.append(f"{name_ranks(behind)} {'behind them' if roots else 'elsewhere'}")
    return [f"waiting: {'; '.join(lines)}"] if lines else []


def _rooted(job: Job, graph: WaitGraph, roots: dict[int, Operation]) -> Finding:
    first, operation = next(iter(roots.items()))
    waiter = next((x for x, (op, _) in graph.waiting.items() if op is operation), first)
    alike = all(x.name == operation.name for x in roots.values())
    the_same = len({(x.channel, x.number) for x in roots.values()}) == 1
    what = (
        str(operation)
        if the_same
        else f"{plural(len(roots), 'its', 'their')} next "
        + (operation.name if alike else "collective")
    )
    extra = []
    if first in graph.left_behind:
        failure = f"never finished {what}, which {plural(len(roots), 'its', 'their')} peers did"
        extra = [
            f"{op} has ended on {name_ranks(passed)}, but not on rank {rank}"
            for rank, (op, passed) in list(graph.left_behind.items())[:_MOST_OPERATIONS_NAMED]
        ]
    elif operation.is_transfer and the_same:
        failure = f"never answered rank {waiter}'s {operation.name}" + f" #{operation.number}" * (
            operation.number is not None
        )
    else:
        failure = f"never {'finished' if graph.is_inside(first, operation) else 'entered'} {what}"
    wait = Wait(
        roots=list(roots),
        waiting=sorted(graph.waiting),
        failure=failure,
        waiter=job.ranks[waiter],
        start=operation.start,
        waited=operation.waited,
        evidence=[*_who_waits(graph, set(roots)), *extra],
        awaits_request=all(op.name in FROM_ONE_RANK for op in roots.values()),
        on_device=first in graph.left_behind,
        timed_out=any(op.timed_out for op, _ in graph.waiting.values()),
    )
    return blame_roots(job, wait)


def _deadlock(job: Job, graph: WaitGraph, cycle: list[int]) -> Finding:
    operations = [graph.waiting[rank][0] for rank in cycle]
    first = min(zip(operations, cycle, strict=True), key=lambda pair: pair[0].start)
    step = job.ranks[first[1]].step_at(first[0].start)
    links = [
        f"rank {rank} waits for rank {peer} in {_named(operation)}"
        for rank, peer, operation in zip(cycle, [*cycle[1:], cycle[0]], operations, strict=True)
    ]
    members = _deadlocked(graph, cycle)
    return Finding(
        kind="hang",
        severity="error",
        ranks=members,
        processes=[job.ranks[rank].process.process for rank in members],
        waiting=sorted(graph.waiting.keys() - set(members)),
        step=step,
        ts=first[0].start,
        summary=f"deadlock: {name_ranks(members)} have waited for each other for "
        f"{format_duration(min(operation.waited for operation in operations))}{at_step(step)}",
        evidence=[listed(links, _MOST_OPERATIONS_NAMED), *_who_waits(graph, set())],
        advice="these ranks issue their operations in different orders; compare the call sites. "
        "No host is at fault",
    )


def _deadlocked(graph: WaitGraph, cycle: list[int]) -> list[int]:
    """Returns all ranks that the cycle waits for. None is a root, so none of them can go on."""
    reached, unseen = set(cycle), list(cycle)
    while unseen:
        fresh = set(graph.waiting[unseen.pop()][1]).intersection(graph.waiting) - reached
        reached |= fresh
        unseen += fresh
    return sorted(reached)


def _unexplained(job: Job, graph: WaitGraph) -> Finding:
    operation, ranks, _ = min(graph.by_operation(), key=lambda wait: (bool(wait[2]), wait[0].start))
    step = job.ranks[ranks[0]].step_at(operation.start)
    # Ranks that all take requests from anyone are a service with nothing to do.
    idle = all(op.name == "recv" and op.peer is None for op, _ in graph.waiting.values())
    idle &= len(graph.waiting) < len(job.ranks)
    return Finding(
        kind="hang",
        severity="note" if idle else "error",
        waiting=sorted(graph.waiting),
        step=step,
        ts=operation.start,
        summary=f"{name_ranks(ranks)} {plural(len(ranks), 'has', 'have')} been in {operation} for "
        f"{format_duration(operation.waited)}{at_step(step)}, "
        "and no rank is known to be absent from it",
        evidence=_who_waits(graph, set()),
        advice="the evidence names no rank. Suspect the network or the library: run with "
        "NCCL_DEBUG=INFO or its like, and see `hrrstream status --stacks`",
    )
