"""Steps side by side: the same steps of several ranks, and where a rank's time goes in some."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean, median
from typing import NamedTuple

from hrrstream.diagnosis._digest import WAITS, Name, Period, Role
from hrrstream.diagnosis._job import Job
from hrrstream.diagnosis._subject import Subject

FEWEST_STEPS = 5
"""With fewer steps than this, a lasting delay cannot be told from a chance one."""
# A job without steps is divided into rounds, one for each collective. Single rounds differ too much
# to compare, so they are joined into blocks.
_MOST_BLOCKS_OF_ROUNDS, _FEWEST_ROUNDS_A_BLOCK = 32, 4


class Block(NamedTuple):
    """Consecutive periods of one process."""

    periods: list[Period]
    steps: int
    length: float
    waited: float
    doubtful: float
    unnamed: float
    """These four times are means over the block's steps."""

    @classmethod
    def of(cls, periods: list[Period]) -> "Block":
        steps = length = waited = doubtful = unnamed = 0
        for x in periods:
            steps, length = steps + x.steps, length + x.length
            waited, unnamed = waited + x.waited, unnamed + x.unnamed
            doubtful += x.doubtful
        return cls(
            periods, steps, length / steps, waited / steps, doubtful / steps, unnamed / steps
        )

    @property
    def work(self) -> float:
        return self.length - self.waited


def comparable_ranks(job: Job) -> list[Subject]:
    """The ranks whose waiting is known, and whose time is cut up in the same way.

    A rank that lost events, or that no source reached, would seem never to wait.
    """
    known = [
        subject
        for subject in job.ranks.values()
        if subject.digest.cadence
        and not subject.process.lost
        and any(name.role in WAITS and name.total for name in subject.digest.names)
    ]
    usual = Counter(subject.digest.cadence for subject in known).most_common(1)
    return [subject for subject in known if subject.digest.cadence == usual[0][0]]


def side_by_side(subjects: Sequence[Subject]) -> list[list[Block]]:
    """Returns a row for each stretch of steps that all subjects have, with a block for each."""
    return _aligned([subject.digest.periods for subject in subjects], common_shift(subjects))


def common_shift(subjects: Sequence[Subject]) -> int:
    """Periods whose keys agree after this shift make a stretch that can be compared."""
    shift = max(subject.digest.shift for subject in subjects)
    if subjects[0].digest.cadence != Role.STEP:
        rounds = min(sum(x.steps for x in subject.digest.periods) for subject in subjects)
        a_block = max(rounds // _MOST_BLOCKS_OF_ROUNDS, _FEWEST_ROUNDS_A_BLOCK)
        shift = max(shift, (a_block - 1).bit_length())
    return shift


def latest_side_by_side(subjects: Sequence[Subject]) -> list[list[Block]]:
    """As `side_by_side`, for the latest steps one by one. They have no self times."""
    return _aligned([subject.digest.latest_steps for subject in subjects], 0)


def _aligned(series: list[list[Period]], shift: int) -> list[list[Block]]:
    columns: list[dict[int, list[Period]]] = [defaultdict(list) for _ in series]
    for column, periods in zip(columns, series, strict=True):
        for period in periods:
            column[period.key >> shift].append(period)
    keys = sorted(set(columns[0]).intersection(*columns[1:]))
    return [[Block.of(column[key]) for column in columns] for key in keys]


def warm(count: int) -> slice:
    """Selects the steps past start-up and compilation, which are all but the first tenth."""
    return slice(max(1, count // 10), None)


def extra_work(rows: list[list[Block]]) -> list[list[float]]:
    """For each row, how much more than usual each rank had to do.

    Time in no span may be waiting that nothing recorded, which would even the ranks out again. So
    it is left out wherever the ranks then differ more.
    """

    def extras(works: list[list[float]]) -> list[list[float]]:
        usual = [median(column) for column in zip(*works, strict=True)]
        return [[work - x for work, x in zip(row, usual, strict=True)] for row in works]

    whole = extras([[block.work for block in row] for row in rows])
    named = extras([[block.work - block.unnamed for block in row] for row in rows])
    return max(whole, named, key=unevenness)


def unevenness(extras: list[list[float]]) -> float:
    """How long a typical step waits for whichever rank has the most extra work in it."""
    return median(max(extra) - fmean(extra) for extra in extras)


def self_times(subject: Subject, blocks: Iterable[Block]) -> dict[Name, float]:
    """Returns each name's mean self time in one step."""
    totals: Counter[int] = Counter()
    steps = 0
    for block in blocks:
        steps += block.steps
        for period in block.periods:
            for name, _, nanoseconds in period.self_times():
                totals[name] += nanoseconds
    return {subject.digest.names[name]: total / steps for name, total in totals.items()}
