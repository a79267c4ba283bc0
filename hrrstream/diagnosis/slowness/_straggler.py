"""`straggler`: ranks that the others keep waiting for.

Ranks that work together take equally long over a step, so whoever holds the others up, at first
hand or through a pipeline, is the one who waits least. That needs only durations, each measured
on its own host's clock.
"""

from collections.abc import Iterator
from statistics import median, median_low
from typing import NamedTuple

from hrrstream.diagnosis._digest import WAITS, Role
from hrrstream.diagnosis._job import Job, culprits
from hrrstream.diagnosis._periods import (
    FEWEST_STEPS,
    Block,
    comparable_ranks,
    extra_work,
    latest_side_by_side,
    self_times,
    side_by_side,
    unevenness,
    warm,
)
from hrrstream.diagnosis._subject import Subject
from hrrstream.diagnosis._words import name_work, who
from hrrstream.model._categories import FROM_ONE_RANK
from hrrstream.model._finding import Finding
from hrrstream.model._text import format_duration, plural

LEAST_SHARE = 0.1
"""The least delay, as a share of a step. A smaller one is not worth draining a node for."""
LEAST_DELAY_NS = 3e6
"""An operating system's scheduler alone can set ranks this far apart."""
_PERSISTENCE = 0.8
_MOST_PEERS_COMPARED = 8


def detect(job: Job) -> Iterator[Finding]:
    ranks = comparable_ranks(job)
    if len(ranks) < 2:
        return
    rows = side_by_side(ranks)
    rows = rows[warm(len(rows))]
    # A rank may turn slow at any time, or recover, so each half and the last quarter count too.
    half, quarter = len(rows) // 2, max(len(rows) // 4, FEWEST_STEPS)
    for stretch in (rows, rows[half:], rows[:half], rows[-quarter:]):
        steps = sum(row[0].steps for row in stretch)  # In a long run, a row joins many.
        enough = len(stretch) >= FEWEST_STEPS and (stretch is rows or steps >= 2 * FEWEST_STEPS)
        if enough and (late := _late_ranks(ranks, stretch)):
            yield from _describe(ranks, late, _widened(rows, stretch, late), rows)
            return


def _delay(row: list[Block], late: list[int], others: list[int]) -> float:
    """How long the typical other rank surely waits for the least late of `late`, in this row."""
    surely = median_low(row[x].waited - row[x].doubtful for x in others)
    waited = surely - max(row[x].waited for x in late)
    worked = min(row[x].work for x in late) - median(row[x].work for x in others)
    return min(waited, worked)


def _threshold(rows: list[list[Block]]) -> float:
    return max(LEAST_SHARE * median(row[0].length for row in rows), LEAST_DELAY_NS)


def _late_ranks(ranks: list[Subject], rows: list[list[Block]]) -> list[int]:
    """Returns the indexes in `ranks` of those that the others keep waiting for."""
    waited = [median(row[index].waited for row in rows) for index in range(len(ranks))]
    order = sorted(range(len(ranks)), key=waited.__getitem__)
    threshold = _threshold(rows)
    # Most ranks can be the slow ones. But where ranks have different parts to play, one that
    # waits for all the others may only be their coordinator.
    parts = {frozenset(x.direction for x in rank.digest.channels) for rank in ranks}
    most = len(ranks) - 1 if parts <= {frozenset(), frozenset([""])} else len(ranks) // 2
    gaps = {count: waited[order[count]] - waited[order[count - 1]] for count in range(1, most + 1)}
    # The late ranks stand apart from the rest, and the widest gap is tried first.
    counts = [count for count, gap in gaps.items() if gap >= threshold / 2]
    for count in sorted(counts, key=gaps.__getitem__, reverse=True):
        late, others = order[:count], order[count:]
        delays = [_delay(row, late, others) for row in rows]
        often = sum(delay >= threshold / 2 for delay in delays) >= _PERSISTENCE * len(rows)
        if often and median(delays) >= threshold:
            # If half of the job is late, and another part of it latest in each step, then the
            # others wait for the work and not for these ranks.
            is_bulk = 2 * count >= len(ranks)
            uneven = is_bulk and _unevenness_among([ranks[x] for x in late]) >= threshold
            return [] if uneven else late
    return []


def _unevenness_among(ranks: list[Subject]) -> float:
    rows = latest_side_by_side(ranks)
    return unevenness(extra_work(rows)) if rows else 0.0


def _widened(
    rows: list[list[Block]], found: list[list[Block]], late: list[int]
) -> list[list[Block]]:
    """Returns the stretch of rows in which the delayed rows most outnumber the others."""
    others = sorted(set(range(len(rows[0]))).difference(late))
    half = median(_delay(row, late, others) for row in found) / 2
    best, score, start = (0, 0, 0), 0, 0
    for index, row in enumerate(rows):
        if score <= 0:
            score, start = 0, index
        score += 1 if _delay(row, late, others) >= half else -1
        best = max(best, (score, -start, index + 1))
    return rows[-best[1] : best[2]]


class _Excess(NamedTuple):
    """How much longer than its typical peer a rank spends in one name, in each step."""

    extra: float
    name: str
    usual: float


def _excesses(
    ranks: list[Subject], rows: list[list[Block]], own: int, others: list[int], *, waits: bool
) -> list[_Excess]:
    """Compares a rank's waits, or else its work, with its peers'. The largest excess is first."""

    def times(index: int) -> dict[tuple[str, str], float]:
        found = self_times(ranks[index], (row[index] for row in rows))
        return {name[:2]: ns for name, ns in found.items() if (name.role in WAITS) == waits}

    peers = [times(index) for index in others[:: -(-len(others) // _MOST_PEERS_COMPARED)]]
    excesses = []
    for key, time in times(own).items():
        usual = median(peer.get(key, 0.0) for peer in peers)
        excesses.append(_Excess(time - usual, key[1], usual))
    return sorted(excesses, reverse=True)


def _all_starve(excess: _Excess, rows: list[list[Block]]) -> bool:
    """Whether the peers too have used up what their workers load ahead.

    Those workers are then no faster, and the late rank's only happen to deliver last.
    """
    return "MultiProcessingDataLoader" in excess.name and excess.usual >= _threshold(rows) / 2


def _describe(
    ranks: list[Subject], late: list[int], rows: list[list[Block]], all_rows: list[list[Block]]
) -> Iterator[Finding]:
    """Yields the finding, which blames nobody if the delay has an innocent explanation."""
    others = sorted(set(range(len(ranks))).difference(late))
    slow, first = [ranks[index] for index in late], rows[0][late[0]].periods[0]
    delay = median(_delay(row, late, others) for row in rows)
    length = median(row[0].length for row in rows)
    has_steps = slow[0].digest.cadence == Role.STEP
    unit = "step" if has_steps else "collective"
    excesses = _excesses(ranks, rows, late[0], others, waits=False)
    excesses = [x for x in excesses[:3] if x.extra >= delay / 5]
    unnamed = not excesses or excesses[0].name == slow[0].digest.names[0].name
    awaited = [x.name for x in _excesses(ranks, rows, others[0], late, waits=True)[:1]]
    if excesses and _all_starve(excesses[0], rows):
        return
    waiters = [rank for index in others if (rank := ranks[index].rank) is not None]
    if late == [0] and unnamed and not has_steps and FROM_ONE_RANK.intersection(awaited):
        yield Finding(
            kind="straggler",
            severity="note",
            waiting=waiters,
            ts=first.start,
            summary=f"the others wait for {who(slow)} in {awaited[0]} for {delay / length:.0%} of "
            "the time; it may be slow, or a server that waits for requests",
            advice="record steps, or spans around its work, to tell which",
        )
        return
    where = "outside any span" if unnamed else f"in {name_work(excesses[0].name)}"
    before = [_delay(row, late, others) for row in all_rows[: all_rows.index(rows[0])]]
    began_later = has_steps and len(before) >= FEWEST_STEPS and median(before) < delay / 2

    def waiting(indexes: list[int]) -> str:
        return format_duration(median(median(row[x].waited for x in indexes) for row in rows))

    hosts = {subject.process.host for subject in slow}
    apart = len(hosts) == 1 and hosts.isdisjoint(ranks[index].process.host for index in others)
    yield Finding(
        kind="straggler",
        severity="warning",
        **culprits(slow),
        waiting=waiters,
        step=first.step if has_steps else None,
        ts=first.start,
        summary=f"{who(slow)} {plural(len(slow), 'keeps', 'keep')} the others waiting for "
        f"{format_duration(delay)} a {unit} ({delay / length:.0%} of the time)"
        + f" from step {first.step:,} on" * began_later
        + f", and {plural(len(slow), 'loses', 'lose')} it {where}",
        evidence=[
            f"over {sum(row[0].steps for row in rows):,} {unit}s of {format_duration(length)}, "
            f"{who(slow)} waited {waiting(late)} a {unit}, and the others {waiting(others)}"
            + "".join(f", mostly in {name}" for name in awaited),
            *(
                f"{name_work(name)}: {format_duration(excess + usual)} a {unit} on "
                f"{slow[0].label}, {format_duration(usual)} on the others"
                for excess, name, usual in excesses
            ),
            *([f"no other rank runs on {next(iter(hosts))}"] if apart else []),
        ],
        advice="capture with `--trace auto,python`, or add spans, to see where the time goes"
        if unnamed
        else f"see whether {name_work(excesses[0].name)} has more work on {who(slow)} or runs "
        f"slower there ({slow[0].location}); `hrrstream summary --by rank` compares the ranks",
    )
