"""Finds GPU work whose times cannot be true, as CUPTI and ROCTracer sometimes report them.

A single such kernel decides how busy the GPU seems to have been.
"""

import itertools

from hrrstream.formats.importers._stage import Stage
from hrrstream.formats.importers._values import LATEST
from hrrstream.formats.importers.reading._input import InputFile
from hrrstream.model._text import format_duration, printable
from hrrstream.store.format._import_record import GPU_TIME_IS_DOUBTFUL

_MINUTE = 60 * 10**9
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR
# A kernel that lets its successor start early may outlast that one.
_MOST_COVERED = 1


def check_gpu_times(stage: Stage, input_file: InputFile, first_event: int) -> None:
    database = stage.database
    database.execute("drop table if exists gpu_work")
    database.execute("create table gpu_work (n, slot, stream, ts, dur, cause)")
    database.executemany("insert into gpu_work values (?,?,?,?,?,?)", stage.gpu_work(first_event))
    _mark_unstamped(stage, input_file, first_event)
    _warn_of_overlong(stage, input_file)
    _warn_of_distant(stage, input_file)


def _mark_unstamped(stage: Stage, input_file: InputFile, first_event: int) -> None:
    """Work that got no timestamp starts at zero, long before all else. It becomes a mark."""
    database = stage.database
    if not database.execute("select 1 from gpu_work where ts <= 0").fetchone():
        return
    first, last = LATEST, 0
    for event in stage.outlines(first_event):
        if event.ts > 0:
            first, last = min(first, event.ts), max(last, event.ts)
    if not last or first < max(_MINUTE, last - first):
        return
    # Where a clock starts at zero, a real first kernel may fill the gap, but not for hours.
    unstamped = f"ts <= 0 and (ts + dur < {first // 2} or {first} > {_HOUR})"
    count, name = 0, ""
    for number, ts, dur in database.execute(f"select n, ts, dur from gpu_work where {unstamped}"):
        body = stage.body(number)
        body.kind = "mark"
        body.args = (body.args or {}) | {"recorded_ts_ns": ts, "recorded_dur_ns": dur}
        stage.update(number, body, ts=first, dur=-1)
        count, name = count + 1, name or body.name
    database.execute(f"delete from gpu_work where {unstamped}")
    if count:
        input_file.warn(
            f"GPU work without a start time is kept as marks, and not counted as busy time "
            f"({count:,}, such as {_short(name)})"
        )


def _warn_of_overlong(stage: Stage, input_file: InputFile) -> None:
    """A stream runs one thing at a time, except for the branches of one graph launch."""
    query = "select slot, stream, n, ts, dur, cause from gpu_work order by 1, 2, ts, dur desc"
    count, worst = 0, (0, 0, 0)
    for _, work in itertools.groupby(stage.database.execute(query), lambda row: row[:2]):
        number, length, end, launch, covered = 0, 0, -LATEST, None, 0
        for _, _, n, ts, dur, cause in work:
            if ts + dur >= end:
                number, length, end, launch, covered = n, dur, ts + dur, cause, 0
            elif dur and (cause is None or cause != launch):
                covered += 1
                if covered > _MOST_COVERED:
                    count += covered == _MOST_COVERED + 1
                    worst = max(worst, (covered, length, number))
    if count:
        covered, length, number = worst
        input_file.warn(
            f"some GPU work outlasts later work on its own stream, {GPU_TIME_IS_DOUBTFUL} "
            f"({count:,}, such as {_short(stage.body(number).name)}, whose "
            f"{format_duration(length)} cover {covered:,} others)"
        )


def _warn_of_distant(stage: Stage, input_file: InputFile) -> None:
    database = stage.database
    query = "select count(*), min(ts), max(ts) from gpu_work"
    total, first, last = database.execute(query).fetchone()
    if not total or last - first < _DAY:
        return
    query = "select ts from gpu_work order by ts limit 1 offset ?"
    quarter = total // 4
    low, high = (
        database.execute(query, (n,)).fetchone()[0] for n in (quarter, total - 1 - quarter)
    )
    reach = min(max(_DAY, 100 * (high - low)), LATEST)
    query = "select count(*), min(n) from gpu_work where ts not between ? and ?"
    count, number = database.execute(query, (low - reach, high + reach)).fetchone()
    if count:
        input_file.warn(
            f"some GPU work lies days away from the rest, {GPU_TIME_IS_DOUBTFUL} "
            f"({count:,}, such as {_short(stage.body(number).name)})"
        )


def _short(name: str) -> str:
    return printable(name[:60]) + "..." * (len(name) > 60)
