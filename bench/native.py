"""The C++ event, and the pipeline from it to disk, beside LTTng-UST and the floor."""

import json
import math
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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


class _Trials:
    """Runs the workload. What arrived is counted later, on all cores, as that takes longest."""

    def __init__(self, program: Path, peer: lttng.Lttng) -> None:
        self._program, self._peer = program, peer
        self._unchecked: list[tuple[Callable[[Path], int], Path, int]] = []

    def ours(self, sink: str, mode: str, events: int, threads: int = 1) -> Figures:
        output = self._program.parent / f"run-{len(self._unchecked)}"
        capture = [*HRRSTREAM, "capture", "-o", str(output), "--sink", sink, "--"]
        figures = json.loads(output_of([*capture, self._program, mode, str(events), str(threads)]))
        figures["end_ns"] = time.time_ns()
        count = _count_with_pyarrow if sink == "arrow" else count_user_rows
        return self._completed(figures, events, output, count)

    def theirs(self, mode: str, events: int, threads: int = 1) -> Figures:
        trace, figures = self._peer.record(events, threads, mode)
        return self._completed(figures, events, trace, lttng.count_events)

    def check(self) -> None:
        def check_one(count: Callable[[Path], int], directory: Path, events: int) -> None:
            check_arrived(count(directory), events)
            shutil.rmtree(directory)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda trial: check_one(*trial), reversed(self._unchecked)))
        self._unchecked.clear()

    def _completed(
        self, figures: Figures, events: int, directory: Path, count: Callable[[Path], int]
    ) -> Figures:
        self._unchecked.append((count, directory, events))
        stored = sum(path.stat().st_blocks * 512 for path in directory.rglob("*") if path.is_file())
        if "start_ns" in figures:
            figures["rate"] = events * 1e3 / (figures["end_ns"] - figures["start_ns"])
        return figures | {"bytes": stored / events}


def _count_with_pyarrow(output: Path) -> int:
    """The workload's rows, as another program finds them in the files."""
    import pyarrow.compute
    import pyarrow.ipc

    return sum(
        pyarrow.compute.equal(batch["category"], "user").true_count
        for path in output.glob("*/*/*.arrows")
        for batch in pyarrow.ipc.open_stream(path)
    )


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
    few = max(int(scale * 10_000_000) // 32, 1) * 32
    equal, many = 2 * few, 8 * few
    with scratch() as directory, lttng.session_daemon(directory) as peer:
        program = compile_program(PROGRAMS / "events.cpp", directory / "events")
        trials, rounds = _Trials(program, peer), []
        for _ in range(_ROUNDS):
            # LTTng comes last, or our syncs would wait for the files that it leaves unsynced.
            figures = {
                "nothing": _alone(program, "nothing", many),
                "disabled": _alone(program, "marks", many),
                "floor": _alone(program, "floor", many),
                "event": trials.ours("archive", "marks", many),
                "archive 2": trials.ours("archive", "marks", many, 2),
                "archive": trials.ours("archive", "marks", equal),
                "spans": trials.ours("archive", "spans", equal),
                "arrow": trials.ours("arrow", "marks", equal),
                "lttng 2": trials.theirs("marks", few, 2),
                "lttng": trials.theirs("marks", equal),
            }
            trials.check()
            rounds.append(figures)
        disk = statistics.median(
            _disk_rate(directory, equal, each["arrow"]["bytes"]) for each in rounds
        )
        tails = trials.ours("archive", "percentiles", few // 4)
        their_tails = trials.theirs("percentiles", few // 4)
        trials.check()

    def median(trial: str, figure: str = "cpu_ns") -> float:
        return statistics.median(each[trial][figure] for each in rounds)

    def rate(what: str, ours: str, theirs: str, target: float) -> Result:
        figures = median(ours, "rate"), "M events/s", median(theirs, "rate"), "LTTng"
        return Result(f"end to end, {what}", *figures, at_least=target)

    event = "C++ event with two integers"
    return [
        Result(event, median("event"), "ns", median("floor"), "floor", at_most=1.3),
        Result(event, median("event"), "ns", median("lttng"), "LTTng", at_most=0.25),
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
        rate("marks into the archive, equal counts", "archive", "lttng", 5),
        rate("spans into the archive, equal counts", "spans", "lttng", 3),
        rate("marks into the archive, two threads, 8 times as many", "archive 2", "lttng 2", 3),
        rate("marks into Arrow, equal counts", "arrow", "lttng", 2),
        Result(
            "the same", median("arrow", "rate"), "M events/s", disk, "writing and syncing as much"
        ),
        Result("Arrow size on disk", median("arrow", "bytes"), "bytes an event", at_most=40),
        Result("archive size", median("archive", "bytes"), "bytes an event", at_most=3.5),
    ]
