"""What the collector itself costs: starting, and memory under load."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from bench.harness import (
    HRRSTREAM,
    PROGRAMS,
    Result,
    check_arrived,
    compile_program,
    count_user_rows,
    medians,
    output_of,
    scratch,
)

BUSY_PROCESSES = 8


def milliseconds(command: Sequence[str | Path], directory: Path) -> float:
    # An installed package has its bytecode, as the libraries that it is compared with do.
    env = {name: x for name, x in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, cwd=directory, env=env)
    return (time.perf_counter() - start) * 1e3


def start_up(directory: Path, rounds: int) -> Result:
    capture, imports = [*HRRSTREAM, "capture", "--", "true"], "import trio, msgspec, zstandard"
    milliseconds(capture, directory)
    times = medians(
        {
            "capture": lambda: milliseconds(capture, directory),
            "imports": lambda: milliseconds([sys.executable, "-c", imports], directory),
        },
        rounds,
    )
    return Result("capture -- true", times["capture"], "ms", times["imports"], imports, at_most=1.5)


def peak_mebibytes(program: Path, output: Path, events: int) -> float:
    """The job reports its parent's peak, which a wait status would mix with its own."""
    each = events // BUSY_PROCESSES // 16 * 16  # The program emits its 16 names in whole rounds.
    busy = f'"$0" marks {each} 1 >/dev/null &' * BUSY_PROCESSES
    script = f"{busy} wait; sleep 1; grep VmHWM /proc/$PPID/status"
    line = output_of([*HRRSTREAM, "capture", "-o", output, "--", "sh", "-c", script, program])
    check_arrived(count_user_rows(output), each * BUSY_PROCESSES)
    shutil.rmtree(output)
    return int(line.split()[1]) / 1024


def run(scale: float) -> list[Result]:
    with scratch() as directory:
        starting = start_up(directory, max(3, int(15 * scale)))
        program = compile_program(PROGRAMS / "events.cpp", directory / "events")
        few, many = (int(events * scale) for events in (10e6, 100e6))
        low, high = (peak_mebibytes(program, directory / "run", x) for x in (few, many))
    what = f"collector memory, {BUSY_PROCESSES} busy processes, {many:,} events"
    return [
        starting,
        Result(what, high, "MiB", at_most=150),
        Result(what, high, "MiB", low, f"{few:,} events", at_most=1.25),
    ]
