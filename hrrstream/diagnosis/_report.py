"""The report with all that the diagnosis adds to it: the findings, and the ranks' steps."""

from collections import Counter, defaultdict

from hrrstream.analysis._selection import Selection
from hrrstream.analysis.report._report import render_report
from hrrstream.analysis.report._steps import StepGrid, StepRow
from hrrstream.diagnosis._diagnose import diagnose_selection
from hrrstream.diagnosis._digest import Period, Role
from hrrstream.diagnosis._history import digest_selection
from hrrstream.diagnosis._job import Job, jobs_of
from hrrstream.diagnosis._periods import common_shift, comparable_ranks
from hrrstream.diagnosis._subject import Subject
from hrrstream.live._states import ProcessState, Snapshot
from hrrstream.model._finding import Finding

_MOST_LAUNCHES = 4
_MOST_CELLS, _FEWEST_COLUMNS = 100_000, 8


def diagnosed_report(selection: Selection, title: str) -> str:
    return render_report(selection, title, findings_and_steps)


def findings_and_steps(
    selection: Selection, states: list[ProcessState]
) -> tuple[list[Finding], list[StepGrid]]:
    """Both come from one pass over the rows."""
    whole = selection.widened()
    digests = digest_selection(whole)
    findings = diagnose_selection(whole, [Snapshot(states)], digests)
    chosen = {process.process for process in selection.processes}
    grids = [grid for job in jobs_of(states, digests) if (grid := _grid(job, chosen))]
    return findings, sorted(grids, key=lambda grid: max(grid.rows[0].starts))[-_MOST_LAUNCHES:]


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
