"""SQL on a large capture against DuckDB on its Parquet export, filters, and the report."""

import functools
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import duckdb

import hrrstream as hs
from bench.harness import (
    HRRSTREAM,
    PROGRAMS,
    Result,
    check_arrived,
    compile_program,
    medians,
    output_of,
    scratch,
)

_GROUPED = "select name, count(*), max(dur) from events {} group by name order by name"
_SINKS = {"archive": "archive", "Arrow": "arrow"}
_RANKS = 125
_QUIET = ["--no-trace", "process,nvtx,roctx,gc,crash,stack,gpu"]


def run(scale: float) -> list[Result]:
    events = max(int(2000 * scale), 1) * 10_000
    results: list[Result] = []
    with scratch() as directory:
        spans = compile_program(PROGRAMS / "events.cpp", directory / "events")
        ranks = compile_program(PROGRAMS / "rare.cpp", directory / "rare")
        with scratch() as place:
            captures = _captured(place, spans, "spans", events, 1)
            results += _grouping(captures, place / "spans.parquet", events)
            results += _report(captures, place / "report.html", events)
        with scratch() as place:
            # One after another, so that each has batches as large as a busy rank's.
            launch = f'for n in $(seq {_RANKS}); do RANK=$((n - 1)) WORLD_SIZE={_RANKS} "$@"; done'
            each = events // _RANKS
            results += _filters(_captured(place, "sh", "-c", launch, "sh", ranks, each), events)
    return results


def _captured(directory: Path, *command: object) -> dict[str, Path]:
    """The same rows, once in each sink's files alone."""
    both = directory / "archive"
    sinks = [word for sink in _SINKS.values() for word in ("--sink", sink)]
    output_of([*HRRSTREAM, "capture", *_QUIET, *sinks, "-o", both, "--", *map(str, command)])
    for file in [path for path in both.rglob("*") if path.is_file()]:
        copy = directory / "arrow" / file.relative_to(both)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if ".arrows" in file.suffixes or ".idx" in file.suffixes:
            file.rename(copy)
        elif ".hrrz" not in file.suffixes:
            copy.write_bytes(file.read_bytes())
    return {label: directory / sink for label, sink in _SINKS.items()}


def _timed(work: Callable[[], Any], expected: Any) -> Callable[[], float]:
    def trial() -> float:
        start = time.perf_counter()
        answer = work()
        milliseconds = 1000 * (time.perf_counter() - start)
        if answer != expected:
            raise RuntimeError(f"the answer is {answer}, and should be {expected}")
        return milliseconds

    return trial


def _answer(capture: hs.Capture, sql: str) -> list[Any]:
    return capture.sql(sql).fetchall()


def _grouping(captures: dict[str, Path], parquet: Path, events: int) -> Iterator[Result]:
    """All three times include opening the files and a new database."""
    output_of([*HRRSTREAM, "export", captures["archive"], "-f", "parquet", "-o", parquet])
    sql = _GROUPED.format("")

    def peer() -> list[Any]:
        return duckdb.connect().sql(sql.replace("events", f"'{parquet}'")).fetchall()

    expected = peer()
    check_arrived(sum(row[1] for row in expected), events)
    trials = {"peer": _timed(peer, expected)}
    for label, path in captures.items():
        trials[label] = _timed(lambda path=path: _answer(hs.open(path), sql), expected)
    times = medians(trials, 3)
    for label, target in (("archive", 2), ("Arrow", 4)):
        what = f"`group by name` on {events:,} spans, {label}"
        yield Result(what, times[label], "ms", times["peer"], "DuckDB on Parquet", at_most=target)


def _filters(captures: dict[str, Path], events: int) -> Iterator[Result]:
    """Each against the same query without its filter, which decodes as few columns."""
    # The ranks ran in turn, so the time of one holds as few rows as that rank has.
    one_turn = f"select min(ts), max(ts) from events where rank = {_RANKS // 2}"
    [(first, last)] = _answer(hs.open(captures["archive"]), one_turn)
    filters = {
        "`ts`": f"ts between {first} and {last}",
        "`rank`": "rank = 7",
        "a `name` in few batches": "name = 'checkpoint'",
        "a `category` in few batches": "category = 'io'",
        "a `name` in every batch": "name = 'flush'",
    }
    # DuckDB filters a plain stream of all rows and columns by itself.
    plain = duckdb.connect().register("events", hs.open(captures["archive"]))
    columns = ", ".join(f"count(*) filter ({x}), max(dur) filter ({x})" for x in filters.values())
    rows = plain.sql(
        f"select name, count(*), max(dur), {columns} from events group by 1 order by 1"
    )
    found = rows.fetchall()
    check_arrived(sum(row[1] for row in found), events)
    unfiltered = plain.sql(_GROUPED.format(""))
    streamed = _timed(unfiltered.fetchall, [row[:3] for row in found])()
    for label, path in captures.items():
        capture, trials = hs.open(path), {}
        for number, (what, where) in enumerate({"all": "true", **filters}.items()):
            expected = [(x[0], *x[1 + 2 * number :][:2]) for x in found if x[1 + 2 * number]]
            if number and not 0 < sum(row[1] for row in expected) < max(events // 100, 1000):
                raise RuntimeError(f"the filter on {what} should match some rows, and under 1%")
            sql = _GROUPED.format(f"where {where}")
            trials[what] = _timed(functools.partial(_answer, capture, sql), expected)
        times = medians(trials, 3)
        for what in filters:
            title = f"that query on {_RANKS} ranks, filtered by {what}, {label}"
            yield Result(title, times[what], "ms", times["all"], "unfiltered", at_most=0.2)
        slowest = max(times[what] for what in filters)
        title = f"the slowest of those, {label}"
        yield Result(title, slowest, "ms", streamed, "a stream of all the archive's columns")


def _report(captures: dict[str, Path], page: Path, events: int) -> Iterator[Result]:
    def summary(capture: Path) -> int:
        lines = output_of([*HRRSTREAM, "summary", capture, "--json"]).splitlines()
        return sum(json.loads(line)["calls"] for line in lines)

    def report(capture: Path) -> bool:
        output_of([*HRRSTREAM, "report", capture, "-o", page])
        return f"{events:,} events" in page.read_text()

    for label, path in captures.items():
        trials = {
            "summary": _timed(functools.partial(summary, path), events),
            "report": _timed(functools.partial(report, path), True),
        }
        times = medians(trials, 7)
        what = f"`report` of {events:,} spans, {label}"
        yield Result(what, times["report"], "ms", times["summary"], "`summary`", at_most=3)
