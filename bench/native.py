"""The C++ event, and the pipeline from it to disk, beside LTTng-UST and the floor."""

import json
import math
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from bench import lttng
from bench.harness import (
    HRRSTREAM,
    PROGRAMS,
    Result,
    check_arrived,
    compile_program,
    count_user_rows,
    output_of,
    scratch,
)

_ROUNDS = 3
Figures = dict[str, float]


def _completed(figures: Figures, events: int, directory: Path) -> Figures:
    stored = sum(path.stat().st_blocks * 512 for path in directory.rglob("*") if path.is_file())
    shutil.rmtree(directory)
    if "start_ns" in figures:
        figures["rate"] = events * 1e3 / (figures["end_ns"] - figures["start_ns"])
    return figures | {"bytes": stored / events}


def _ours(program: Path, sink: str, mode: str, events: int, threads: int = 1) -> Figures:
    output = program.parent / "run"
    capture = [*HRRSTREAM, "capture", "-o", str(output), "--sink", sink, "--"]
    figures = json.loads(output_of([*capture, program, mode, str(events), str(threads)]))
    figures["end_ns"] = time.time_ns()
    check_arrived(count_user_rows(output), events)
    return _completed(figures, events, output)


def _theirs(peer: lttng.Lttng, mode: str, events: int, threads: int = 1) -> Figures:
    trace, figures = peer.record(events, threads, mode)
    check_arrived(lttng.count_events(trace), events)
    return _completed(figures, events, trace)


def _alone(program: Path, mode: str, events: int) -> Figures:
    figures: Figures = json.loads(output_of([program, mode, str(events), "1"]))
    return figures


def _disk_rate(directory: Path, events: int, bytes_each: float) -> float:
    """Millions of events a second, were writing and syncing their bytes all that it took."""
    block = os.urandom(4 << 20)
    start = time.perf_counter()
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        for _ in range(math.ceil(events * bytes_each / len(block))):
            file.write(block)
        os.fdatasync(file.fileno())
        return events / (time.perf_counter() - start) / 1e6


def run(scale: float) -> list[Result]:
    # Each runs for a second or two, so that the time to stop weighs the same in both.
    few = max(int(scale * 10_000_000) // 32, 1) * 32
    many = 8 * few
    with scratch() as directory, lttng.session_daemon(directory) as peer:
        program = compile_program(PROGRAMS / "events.cpp", directory / "events")
        rounds = [
            {
                "nothing": _alone(program, "nothing", many),
                "disabled": _alone(program, "marks", many),
                "floor": _alone(program, "floor", many),
                "archive": _ours(program, "archive", "marks", many),
                "lttng": _theirs(peer, "marks", few),
                "archive, as few": _ours(program, "archive", "marks", few),
                "archive 2": _ours(program, "archive", "marks", many, 2),
                "lttng 2": _theirs(peer, "marks", few, 2),
                "arrow": _ours(program, "arrow", "marks", few),
                "spans": _ours(program, "archive", "spans", 2 * few),
            }
            for _ in range(_ROUNDS)
        ]
        disk = statistics.median(
            _disk_rate(directory, few, each["arrow"]["bytes"]) for each in rounds
        )
        tails = _ours(program, "archive", "percentiles", few // 4)
        their_tails = _theirs(peer, "percentiles", few // 4)

    def median(trial: str, figure: str = "cpu_ns") -> float:
        return statistics.median(each[trial][figure] for each in rounds)

    def rate(what: str, ours: str, theirs: str, target: float | None = None) -> Result:
        figures = median(ours, "rate"), "M events/s", median(theirs, "rate"), "LTTng"
        return Result(f"end to end into {what}", *figures, at_least=target)

    event = "C++ event with two integers"
    return [
        Result(event, median("archive"), "ns", median("floor"), "floor", at_most=1.3),
        Result(event, median("archive"), "ns", median("lttng"), "LTTng", at_most=0.25),
        *(
            Result(f"{event}, {key}", tails[key], "ns", their_tails[key], "LTTng")
            for key in ("p50", "p99", "p99.9")
        ),
        Result(
            "the same with no collector, over an empty loop",
            median("disabled") - median("nothing"),
            "ns",
            at_most=1,
        ),
        Result(
            "C++ span with two integers", median("spans"), "ns", 2 * median("floor"), "two floors"
        ),
        rate("the archive, one thread", "archive", "lttng", 5),
        rate("the archive, with as few events as LTTng", "archive, as few", "lttng"),
        rate("the archive, two threads", "archive 2", "lttng 2", 3),
        rate("Arrow", "arrow", "lttng", 1),
        Result(
            "the same", median("arrow", "rate"), "M events/s", disk, "writing and syncing as much"
        ),
        Result("Arrow size on disk", median("arrow", "bytes"), "bytes an event"),
        Result("archive size", median("archive", "bytes"), "bytes an event", at_most=3.5),
    ]
