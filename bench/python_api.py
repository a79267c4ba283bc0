"""What the Python API, `import hrrstream` and the `python` source cost the traced program."""

import importlib.util
import json
import os
import resource
import subprocess
import sys
import sysconfig
from collections import Counter
from pathlib import Path

import hrrstream as hs
from bench.harness import (
    HRRSTREAM,
    PROGRAMS,
    Result,
    Unavailable,
    check_arrived,
    medians,
    need_program,
    output_of,
    scratch,
)

ROUNDS = 25


def run(scale: float) -> list[Result]:
    if not importlib.util.find_spec("viztracer"):
        raise Unavailable("needs viztracer")
    count = max(10_000, int(100_000 * scale))
    events = count * ROUNDS
    with scratch() as directory:
        headers = f"-I{sysconfig.get_path('include')}"
        source, module = PROGRAMS / "python_floors.c", directory / "python_floors.so"
        output_of([need_program("cc"), "-O2", "-shared", "-fPIC", headers, source, "-o", module])

        idle = _loops(directory, "idle", count)
        ours = _captured(directory, "emitting", count, event=events, block=2 * events)
        calls = _captured(directory, "calling", count // 5, called=count // 5 * ROUNDS)
        peer = _loops(directory, "viztracer_spans", count // 10)
        bare, importing = _start_times(directory, rounds=max(5, int(60 * scale)))

    def result(what: str, value: float, reference: float, name: str, at_most: float) -> Result:
        return Result(what, value, "ns", reference, name, at_most=at_most)

    added = {name: time - calls["untraced"] for name, time in calls.items()}
    source_cost = "python source, added to a call"
    return [
        result("Python mark, two integers", ours["mark"], ours["mark_floor"], "floor", 2),
        result("Python span", ours["span"], ours["span_floor"], "floor", 1.7),
        result("Python span", ours["span"], peer["span"], "viztracer", 0.1),
        result("Python span, no collector", idle["span"], idle["floor"], "empty C block", 1.2),
        result("Python span in a task", ours["task"], ours["task_floor"], "floor", 1.5),
        result(source_cost, added["ours"], added["viztracer"], "viztracer", 0.6),
        Result(source_cost, added["ours"], "ns", added["floor"], "bare profile hook"),
        Result("import hrrstream, added", importing - bare, "ms", bare, "bare start", at_most=0.5),
    ]


def _loops(directory: Path, case: str, count: int, *launcher: str | Path) -> dict[str, float]:
    command = [sys.executable, PROGRAMS / "python_loops.py", case, str(count), str(ROUNDS)]
    environment = {**os.environ, "PYTHONPATH": str(directory)}
    return dict(json.loads(output_of([*launcher, *command], environment)))


def _captured(directory: Path, case: str, count: int, **expected: int) -> dict[str, float]:
    output = directory / case
    times = _loops(directory, case, count, *HRRSTREAM, "capture", "-o", output, "--")
    arrived: Counter[str] = Counter()
    for batch in hs.open(output).batches():
        arrived.update({name: stats.count for (_, name), stats in batch._stats().items()})
    for name, sent in expected.items():
        check_arrived(arrived[name], sent)
    return times


def _start_times(directory: Path, rounds: int) -> tuple[float, float]:
    """CPU ms, in an empty environment: the `.pth` files of a full one would flatter us."""
    output_of([sys.executable, "-m", "venv", "--without-pip", directory / "empty"])
    (directory / "empty/hrrstream").symlink_to(Path(hs.__file__).parent)
    # An installed package has its bytecode, whatever this shell's settings.
    environment = {"PYTHONPYCACHEPREFIX": str(directory / "bytecode")}

    def cpu_ms(code: str) -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(
            ["bin/python", "-c", code], cwd=directory / "empty", env=environment, check=True
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1e3

    trials = {"bare": lambda: cpu_ms("pass"), "importing": lambda: cpu_ms("import hrrstream")}
    times = medians(trials, rounds)
    return times["bare"], times["importing"]
