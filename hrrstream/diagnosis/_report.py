"""The report with all that the diagnosis adds to it: the findings, and the ranks' steps."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator

from hrrstream.analysis._selection import Selection
from hrrstream.analysis._summary import Tallier, Tally, merge_tallies
from hrrstream.analysis.report._report import Analysis, render_report
from hrrstream.analysis.report._steps import StepGrid, StepRow
from hrrstream.diagnosis._diagnose import diagnose_selection
from hrrstream.diagnosis._digest import Digest, Period, Role
from hrrstream.diagnosis._digester import SCAN, Budget, Digester
from hrrstream.diagnosis._job import Job, jobs_of
from hrrstream.diagnosis._periods import common_shift, comparable_ranks
from hrrstream.diagnosis._subject import Subject
from hrrstream.live._states import ProcessState, Snapshot

_MOST_LAUNCHES = 4
_MOST_CELLS, _FEWEST_COLUMNS = 100_000, 8


def diagnosed_report(selection: Selection, title: str) -> str:
    return render_report(selection, title, analyse)


def analyse(selection: Selection, states: list[ProcessState]) -> Analysis:
    """The findings, the steps and the summary all come from one pass over the rows."""
    whole, budget = selection.widened(), Budget.shared_by(len(selection.processes))
    read = list(selection.map(functools.partial(_digests_and_tally, budget)))
    digests = [x for x in read if isinstance(x, Digest)]
    findings = diagnose_selection(whole, [Snapshot(states)], digests)
    chosen = {process.process for process in selection.processes}
    grids = [grid for job in jobs_of(states, digests) if (grid := _grid(job, chosen))]
    grids = sorted(grids, key=lambda grid: max(grid.rows[0].starts))[-_MOST_LAUNCHES:]
    summary = merge_tallies(selection, (x for x in read if isinstance(x, Tally)))
    return Analysis(findings, grids, summary)


def _digests_and_tally(budget: Budget, selection: Selection) -> Iterator[Digest | Tally]:
    whole, tallier = selection.widened(), Tallier(selection.filter)
    scan = SCAN.union(tallier.scan)
    for process in selection.processes:
        digester = Digester(process, budget)
        for batch in whole.batches(process, scan=scan):
            digester.add(batch)
            tallier.add(batch)
        if open_spans := whole.open_spans(process):
            digester.add(open_spans)
        tallier.end_process(process, selection.open_spans(process))
        yield digester.finish()
    yield tallier.finish()


def _grid(job: Job, chosen: set[int]) -> StepGrid | None:
    subjects = [x for x in comparable_ranks(job) if x.digest.periods]
    if not (knows_waiting := bool(subjects)):
        stepping = [x for x in job.principals if x.digest.periods and x.digest.cadence]
        usual = Counter(x.digest.cadence for x in stepping).most_common(1)
        subjects = [x for x in stepping if x.digest.cadence == usual[0][0]]
    if not subjects:
        return None
    keys, shift = {x.key for s in subjects for x in s.digest.periods}, common_shift(subjects)
    while len({key >> shift for key in keys}) > max(_MOST_CELLS // len(subjects), _FEWEST_COLUMNS):
        shift += 1
    columns = sorted({key >> shift for key in keys})
    if len(columns) * len(subjects) < 2:
        return None
    cells = [_cells(subject, shift, columns) for subject in subjects]
    shown = set(subjects)
    return StepGrid(
        unit="step" if subjects[0].digest.cadence == Role.STEP else "collective",
        firsts=[min(x[0].step for x in column if x) for column in zip(*cells, strict=True)],
        rows=list(map(_row, subjects, cells)),
        knows_waiting=knows_waiting,
        left_out=[
            rank for rank, x in job.ranks.items() if x not in shown and x.process.process in chosen
        ],
    )


def _cells(subject: Subject, shift: int, columns: list[int]) -> list[list[Period]]:
    found = defaultdict(list)
    for period in subject.digest.periods:
        found[period.key >> shift].append(period)
    return [found[column] for column in columns]


def _row(subject: Subject, cells: list[list[Period]]) -> StepRow:
    return StepRow(
        process=subject.process.process,
        steps=[sum(x.steps for x in cell) for cell in cells],
        starts=[cell[0].start if cell else 0 for cell in cells],
        lengths=[sum(x.length for x in cell) for cell in cells],
        waits=[sum(x.waited for x in cell) for cell in cells],
    )
