"""`imbalance`: every step waits for its slowest rank, and that is another one each time."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median

from hrrstream.diagnosis._digest import Role
from hrrstream.diagnosis._job import Job
from hrrstream.diagnosis._periods import (
    FEWEST_STEPS,
    Block,
    comparable_ranks,
    extra_work,
    latest_side_by_side,
    unevenness,
    warm,
)
from hrrstream.diagnosis._subject import Subject
from hrrstream.diagnosis.slowness._straggler import LEAST_DELAY_NS, LEAST_SHARE
from hrrstream.model._finding import Finding
from hrrstream.model._text import format_duration


def _longest_kind(subject: Subject, rows: list[list[Block]]) -> list[list[Block]]:
    """The rounds that end in one kind of collective, since only those hold the same work.

    There are none if transfers cut the time, as those do not make a rank wait for all others.
    """
    kinds = defaultdict(list)
    groups = [channel for channel in subject.digest.channels if not channel.direction]
    for row in rows:
        period = row[0].periods[0]
        for channel in groups:
            variant = channel.variant(period.step)
            if variant and 0 <= channel.start(period.step) - period.start <= period.length:
                kinds[channel.group, variant.name, variant.site].append(row)
    return max(kinds.values(), key=lambda kind: sum(row[0].length for row in kind), default=[])


def detect(job: Job) -> Iterator[Finding]:
    ranks = comparable_ranks(job)
    if len(ranks) < 2:
        return
    rows = latest_side_by_side(ranks)
    if ranks[0].digest.cadence == Role.COLLECTIVE:
        rows = _longest_kind(ranks[0], rows)
    if len(rows := rows[warm(len(rows))]) < 2 * FEWEST_STEPS:
        return
    # Work that a rank always has more of is left out: that is its role, or makes it a straggler.
    extras = extra_work(rows)
    loss, length = unevenness(extras), median(row[0].length for row in rows)
    if loss < max(1.5 * LEAST_SHARE * length, LEAST_DELAY_NS):
        return
    slowest = Counter(extra.index(max(extra)) for extra in extras)
    [(leader, times)] = slowest.most_common(1)
    has_steps = ranks[0].digest.cadence == Role.STEP
    unit, first = "step" if has_steps else "collective", rows[0][0].periods[0]
    yield Finding(
        kind="imbalance",
        severity="warning",
        waiting=list(job.ranks),
        step=first.step if has_steps else None,
        ts=first.start,
        summary=f"the ranks' work is uneven: each {unit} waits {format_duration(loss)} "
        f"({loss / length:.0%} of the time) for its slowest rank, which is another one each time",
        evidence=[
            f"over {len(rows):,} {unit}s of {format_duration(length)}, {len(slowest):,} of "
            f"{len(ranks):,} ranks were the slowest at some time",
            f"{ranks[leader].label} was the slowest most often, {times:,} times",
        ],
        advice="no rank is to blame: even out the batches, as by packing or sorting sequences by "
        "length, and look for garbage collection or other jobs on the same cores",
    )
