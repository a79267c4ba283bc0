"""What got slower or faster from one capture to another, for each step."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Literal, NamedTuple

import msgspec

from hrrstream.analysis._selection import Selection
from hrrstream.diagnosis._digest import WAITS, Cut, Digest
from hrrstream.diagnosis._history import digest_selection
from hrrstream.diagnosis._periods import warm
from hrrstream.model._categories import GPU_WORK
from hrrstream.model._errors import Error
from hrrstream.model._structs import Process

# Steps of one run are more alike than two runs are, so a change has to be far outside their
# scatter, and also be a fair part of the name's own time and of the whole.
_STANDARD_ERRORS = 4.0
_LEAST_OF_OWN, _LEAST_OF_OWN_UNTESTED, _LEAST_OF_WHOLE = 0.05, 0.2, 0.01
_FEWEST_SAMPLES = 3

_Key = tuple[str, str]


class Change(msgspec.Struct, kw_only=True):
    category: str
    name: str
    ranks: list[int] = []
    """The ranks on which the time changed. It is empty if that is all of them."""
    before_ns: int
    after_ns: int
    change_ns: int
    significant: bool
    waiting: bool = False
    """Whether this is time spent waiting for other ranks."""
    presence: Literal["added", "removed"] | None = None


class Comparison(NamedTuple):
    changes: list[Change]
    whole: Change
    """A step's length, or without steps the time in all spans."""
    steps: tuple[int, int] | None
    """How many steps were compared in each capture."""
    versions: list[tuple[str, str, str]]
    """Each version that differs: its name, its old value and its new value."""
    is_sampled: bool = False
    """Whether a side has GPU work only from bursts, so that none was compared."""


class _Mean(NamedTuple):
    value: float = 0.0
    variance: float | None = 0.0
    """The variance of the mean, or None if there are too few samples to tell."""

    @classmethod
    def of(cls, total: float, squares: float, count: int) -> "_Mean":
        mean = total / count
        spread = max(squares / count - mean * mean, 0)
        return cls(mean, spread / (count - 1) if count >= _FEWEST_SAMPLES else None)

    @classmethod
    def over_ranks(cls, means: list["_Mean"]) -> "_Mean":
        """Ranks move together, so more of them do not make the mean any surer."""
        variances = [x.variance for x in means if x.variance is not None]
        known = len(variances) == len(means)
        return cls(fmean(x.value for x in means), fmean(variances) if known else None)

    def stands_out_from(self, other: "_Mean") -> bool | None:
        if self.variance is None or other.variance is None:
            return None
        return abs(self.value - other.value) > _STANDARD_ERRORS * math.sqrt(
            self.variance + other.variance
        )


class _Run:
    """The times of one capture, by rank. The rank None stands for processes that have none."""

    def __init__(self, processes: list[Process], digests: list[Digest]) -> None:
        self.times: dict[_Key, dict[int | None, _Mean]] = defaultdict(dict)
        self.whole: dict[int | None, _Mean] = {}
        self.steps = 0
        by_rank = defaultdict(list)
        stepping = any(digest.cadence for digest in digests)
        for process, digest in zip(processes, digests, strict=True):
            if digest.periods and (digest.cadence or not stepping):
                by_rank[process.rank].append(digest)
        if len(by_rank) > 1:
            by_rank.pop(None, None)  # These are the ranks' launchers.
        for rank, own in by_rank.items():
            (self._add_steps if stepping else self._add_totals)(rank, own)
        self.waits = {x[:2] for digest in digests for x in digest.names if x.role in WAITS}

    def _add_steps(self, rank: int | None, digests: list[Digest]) -> None:
        sums: dict[_Key, list[float]] = defaultdict(lambda: [0.0, 0.0])
        lengths, steps = [], 0
        for digest in digests:
            periods = digest.periods
            for period in periods[warm(len(periods))] if len(periods) > 1 else periods:
                lengths.append(period.length / period.steps)
                steps += period.steps
                for name, _, nanoseconds in period.self_times():
                    pair = sums[digest.names[name][:2]]
                    pair[0] += nanoseconds / period.steps
                    pair[1] += (nanoseconds / period.steps) ** 2
        self.steps = max(self.steps, steps)
        self.whole[rank] = _Mean.of(sum(lengths), sum(x * x for x in lengths), len(lengths))
        for key, (total, squares) in sums.items():
            self.times[key][rank] = _Mean.of(total, squares, len(lengths))

    def _add_totals(self, rank: int | None, digests: list[Digest]) -> None:
        totals: dict[_Key, float] = defaultdict(float)
        for digest in digests:
            for name, _, nanoseconds in digest.periods[0].self_times():
                totals[digest.names[name][:2]] += nanoseconds
        self.whole[rank] = _Mean(sum(totals.values()), None)
        for key, total in totals.items():
            self.times[key][rank] = _Mean(total, None)

    def by_rank(self, key: _Key) -> dict[int | None, _Mean]:
        found = self.times.get(key, {})
        return {rank: found.get(rank, _Mean()) for rank in self.whole}


def compare(before: Selection, after: Selection) -> Comparison:
    sides = before, after
    digests = [digest_selection(side, Cut.AT_STEPS) for side in sides]
    stepping = [any(digest.cadence for digest in some) for some in digests]
    if stepping[0] != stepping[1]:
        digests[stepping[1]] = digest_selection(sides[stepping[1]], Cut.NOWHERE)
    old, new = (_Run(side.processes, some) for side, some in zip(sides, digests, strict=True))
    for run, which in ((old, "first"), (new, "second")):
        if not run.whole:
            raise Error(f"the {which} capture has no finished span; capture with `--trace auto`")
    wholes = [_Mean.over_ranks(list(run.whole.values())) for run in (old, new)]
    least = _LEAST_OF_WHOLE * wholes[0].value
    is_sampled = any(gpu.bursts for some in digests for digest in some for gpu in digest.gpus)
    left_out = {*GPU_WORK, "cuda"} if is_sampled else set()
    keys = (key for key in {**old.times, **new.times} if key[0] not in left_out)
    changes = [_change(key, old, new, least) for key in keys]
    changes.sort(
        key=lambda x: (not x.significant, x.waiting, -abs(x.change_ns), x.category, x.name)
    )
    whole = _row(("", ""), *wholes, significant=wholes[1].stands_out_from(wholes[0]) is not False)
    steps = (old.steps, new.steps) if all(stepping) else None
    versions = _versions(before.processes, after.processes)
    return Comparison(changes, whole, steps, versions, is_sampled)


def _is_significant(before: _Mean, after: _Mean, least: float) -> bool:
    change, stands_out = abs(after.value - before.value), after.stands_out_from(before)
    share = _LEAST_OF_OWN_UNTESTED if stands_out is None else _LEAST_OF_OWN
    return stands_out is not False and change > max(least, share * before.value)


def _change(key: _Key, old: _Run, new: _Run, least: float) -> Change:
    before, after = old.by_rank(key), new.by_rank(key)
    usual = _Mean.over_ranks(list(before.values()))  # It stands in for the ranks that are new.
    pairs = {rank: (before.get(rank, usual), mean) for rank, mean in after.items()}
    shifts = {rank: later.value - earlier.value for rank, (earlier, later) in pairs.items()}
    changed = [rank for rank, pair in pairs.items() if _is_significant(*pair, least)]
    chosen = list(pairs)
    if changed:
        largest = max((shifts[rank] for rank in changed), key=abs)
        # A rank that moved half as far the same way changed too, though its noise may hide that.
        chosen = [rank for rank in pairs if shifts[rank] / largest >= 0.5]
    means = (_Mean.over_ranks([pairs[rank][side] for rank in chosen]) for side in (0, 1))
    row = _row(key, *means, significant=bool(changed))
    if len(chosen) < len(pairs):
        row.ranks = sorted(rank for rank in chosen if rank is not None)
    row.waiting = key in old.waits or key in new.waits
    if (key in old.times) != (key in new.times):
        row.presence = "added" if key in new.times else "removed"
    return row


def _row(key: _Key, before: _Mean, after: _Mean, *, significant: bool) -> Change:
    old, new = round(before.value), round(after.value)
    return Change(
        category=key[0],
        name=key[1],
        before_ns=old,
        after_ns=new,
        change_ns=new - old,
        significant=significant,
    )


def _versions(before: Iterable[Process], after: Iterable[Process]) -> list[tuple[str, str, str]]:
    def found(processes: Iterable[Process]) -> dict[str, str]:
        values = defaultdict(set)
        for process in processes:
            for name, version in (
                process.versions | {"ranks": str(process.world_size or "")}
            ).items():
                values[name].add(version)
        return {name: ", ".join(sorted(some - {""})) for name, some in values.items()}

    old, new = found(before), found(after)
    return [
        (x, old[x], new[x]) for x in sorted(old.keys() & new.keys()) if "" != old[x] != new[x] != ""
    ]
