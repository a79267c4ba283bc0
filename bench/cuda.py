"""What each way of tracing an NVIDIA GPU costs four workloads, against the untraced job.

Every way has several copies of the job. All stay alive and take short turns on the GPU in a random
order, so a drift in the machine's speed falls on all alike.
"""

import contextlib
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path
from statistics import fmean, geometric_mean, median
from typing import NamedTuple

import hrrstream as hs
from bench.harness import (
    HRRSTREAM,
    PROGRAMS,
    Result,
    Unavailable,
    check_arrived,
    compile_program,
    output_of,
    scratch,
)

UNTRACED, AGAIN = "untraced", "untraced again, which shows the noise"
AUTO, KERNELS, WHOLE = "`--trace auto`", "`--trace cuda`", "`--cuda-graphs whole`"
BETWEEN, BURST = "`--cuda-sample`, between bursts", "`--cuda-sample`, in a burst"
WAITING = "`--cuda-sample`, before the first burst"
SAMPLED = "`--cuda-sample 2s/60s`, worked out from in and between"
OFTEN = "`--cuda-sample 100ms/3s`, over one period"
BARE_KERNELS, BARE_WHOLE = "bare CUPTI", "bare CUPTI, whole graphs"
_SAMPLING = WAITING, BETWEEN, BURST, OFTEN
WAYS = UNTRACED, AGAIN, AUTO, *_SAMPLING, WHOLE, BARE_WHOLE, KERNELS, BARE_KERNELS

_OPTIONS = {
    AUTO: ["--trace", "auto"],
    KERNELS: ["--trace", "cuda"],
    WHOLE: ["--cuda-graphs", "whole"],
    WAITING: ["--cuda-sample", "2s/never"],
    BETWEEN: ["--cuda-sample", "2s/never"],
    BURST: ["--cuda-sample", "2s/never"],
    OFTEN: ["--cuda-sample", "100ms/3s"],
}
_DUTY, _OFTEN_SECONDS = 2 / 60, 3
# A turn takes in one of the source's flushes, which a median of single steps would hide.
_TURN_SECONDS = 0.25


class Workload(NamedTuple):
    name: str
    title: str
    copies: int
    """Of each way that has a target. The others have half as many."""
    rounds: int
    targets: dict[str, float]


# The workloads of one list share their processes. A training job must have no graph in it.
_SERVING = [
    Workload("decode", "decode graph", 2, 5, {AUTO: 1.01, SAMPLED: 1.06, WHOLE: 1.06}),
    Workload("tiny", "graph of tiny kernels", 1, 3, {}),
]
_TRAINING = [
    Workload("launch-bound", "launch-bound", 4, 9, {AUTO: 1.02, SAMPLED: 1.03}),
    Workload("gpu-bound", "GPU-bound", 1, 3, {AUTO: 1.01, SAMPLED: 1.01}),
]


class Job:
    def __init__(self, way: str, output: Path, floor: Path) -> None:
        self.way, self.output, self.steps = way, output, 0
        command = [sys.executable, str(PROGRAMS / "cuda_job.py")]
        env = os.environ | {"PYTHONHASHSEED": "0"}
        if way in _OPTIONS:
            command = [*HRRSTREAM, "capture", "-o", str(output), *_OPTIONS[way], "--", *command]
        elif way in (BARE_KERNELS, BARE_WHOLE):
            env |= {"CUDA_INJECTION64_PATH": str(floor)}
            env |= {"FLOOR_WHOLE_GRAPHS": "1"} if way == BARE_WHOLE else {}
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True)

    def step_ms(self, workload: Workload, seconds: float) -> float:
        print(workload.name, seconds, file=self.process.stdin, flush=True)
        for line in self.process.stdout or ():
            if line.startswith("answer "):
                _, milliseconds, steps = line.split()
                self.steps = int(steps)
                return float(milliseconds)
        raise RuntimeError(f"{self.process.args!r} ended with {self.process.wait()}")

    def take_turn(self, workload: Workload, seconds: float) -> float:
        self.process.send_signal(signal.SIGCONT)
        milliseconds = self.step_ms(workload, seconds)
        self.rest()
        return milliseconds

    def rest(self) -> None:
        """Stops a collector, which would slow other jobs too, unless it has kernels to take in."""
        if self.way in (AUTO, WAITING, BETWEEN):
            self.process.send_signal(signal.SIGSTOP)

    def prepare(self, workload: Workload) -> None:
        """What a burst leaves behind is part of the cost between bursts, so one comes first."""
        if self.way in (BURST, BETWEEN):
            length = "1h" if self.way == BURST else "1s"
            output_of([*HRRSTREAM, "trigger", self.output, "--for", length])
            ends = time.monotonic() + 1.1
            self.step_ms(workload, 0.1)
            time.sleep(max(ends - time.monotonic(), 0) * (self.way == BETWEEN))

    def stop(self) -> None:
        if self.process.returncode is None:
            self.process.communicate()

    def check(self, has_graphs: bool) -> None:
        if self.process.returncode:
            raise RuntimeError(f"{self.process.args!r} ended with {self.process.returncode}")
        if self.way not in (KERNELS, WHOLE, BURST, BETWEEN):
            return
        capture, kernels = hs.open(self.output), Counter[bool]()
        for batch in capture.batches():
            for (category, name), stats in batch._stats().items():
                kernels[name.startswith("CUDA graph")] += stats.timed * (category == "kernel")
        check_arrived(kernels[True], self.steps if has_graphs and self.way == WHOLE else 0)
        if capture.lost or not kernels[False]:
            raise RuntimeError(f"{self.way} lost {capture.lost} rows, and stored {kernels}")


def _copies(way: str, workload: Workload, scale: float) -> int:
    most = max(round(workload.copies * min(scale, 1)), 1)
    if way in (OFTEN, BURST):
        return int(way == BURST or workload.name == "decode")
    return max(most // 2, 1) if way in (WAITING, KERNELS, BARE_KERNELS) else most


def _measure(jobs: list[Job], workload: Workload, scale: float) -> dict[str, float]:
    """The ms of a step for each way: the mean over its copies, of each one's median turn."""
    turns: dict[Job, list[float]] = {job: [] for job in jobs if job.way != OFTEN}
    paces = []
    with contextlib.ExitStack() as cleanup:
        for job in jobs:
            job.rest()
            cleanup.callback(job.process.send_signal, signal.SIGCONT)
        for _ in range(max(round(workload.rounds * scale), 1)):
            for job in random.sample(list(turns), len(turns)):
                turns[job].append(job.take_turn(workload, _TURN_SECONDS))
            paces.append(geometric_mean(figures[-1] for figures in turns.values()))
        # The host's speed drifts by more than the copies differ, so all rounds are put at one pace.
        for figures in turns.values():
            figures[:] = [x * fmean(paces) / pace for x, pace in zip(figures, paces, strict=True)]
        turns |= {x: [x.take_turn(workload, _OFTEN_SECONDS)] for x in jobs if x.way == OFTEN}
    times = {}
    for way in dict.fromkeys(job.way for job in jobs):
        each = [median(figures) for job, figures in turns.items() if job.way == way]
        print(f"{workload.name}, {way}:", *(f"{x:.3f}" for x in each), "ms", file=sys.stderr)
        times[way] = fmean(each)
    times[SAMPLED] = 1 / (_DUTY / times[BURST] + (1 - _DUTY) / times[BETWEEN])
    return times


def _results(workload: Workload, times: dict[str, float]) -> Iterator[Result]:
    for way, figure in times.items():
        if way != UNTRACED:
            what, target = f"{workload.title}: {way}", workload.targets.get(way)
            yield Result(what, figure, "ms", times[UNTRACED], UNTRACED, at_most=target)
    what, target = f"{workload.title}: {WHOLE}", 1.02 if workload in _TRAINING else None
    yield Result(what, times[WHOLE], "ms", times[BARE_WHOLE], BARE_WHOLE, at_most=target)


def _compare(workloads: list[Workload], directory: Path, scale: float) -> Iterator[Result]:
    first = workloads[0]
    copies = [(way, copy) for way in WAYS for copy in range(_copies(way, first, scale))]
    with contextlib.ExitStack() as cleanup:
        pool = cleanup.enter_context(ThreadPoolExecutor(len(copies)))
        jobs = [
            Job(way, directory / f"{first.name}-{index}", directory / "floor.so")
            for index, (way, _) in enumerate(copies)
        ]
        cleanup.callback(lambda: list(pool.map(Job.stop, jobs)))
        for workload in workloads:
            wanted = [copy < _copies(way, workload, scale) for way, copy in copies]
            active = [job for job, is_wanted in zip(jobs, wanted, strict=True) if is_wanted]
            if workloads is _TRAINING:  # A large batch needs the memory of the spare copies.
                list(pool.map(Job.stop, [job for job in jobs if job not in active]))
            # Only the first workload is small enough in memory to run in all copies at once.
            each = pool.map if workload is first else map
            list(each(Job.step_ms, active, repeat(workload), repeat(0)))
            if workload is first or workloads is _SERVING:  # A burst leaves its mark on each graph.
                list(pool.map(Job.prepare, active, repeat(workload)))
            yield from _results(workload, _measure(active, workload, scale))
    for job in jobs:
        job.check(has_graphs=workloads is _SERVING)


def build_floor(directory: Path) -> Path:
    flags = ["-shared", "-fPIC", f"-I{PROGRAMS.parent.parent / 'native_ring'}", "-ldl"]
    return compile_program(PROGRAMS / "cuda_floor.cpp", directory / "floor.so", *flags, link=False)


def need_gpu() -> None:
    if not os.path.exists("/dev/nvidiactl"):
        raise Unavailable("needs an NVIDIA GPU with 80 GB, and PyTorch for it")


def _all(scale: float) -> Iterator[Result]:
    with scratch() as directory:
        build_floor(directory)
        for workloads in (_SERVING, _TRAINING):
            yield from _compare(workloads, directory, scale)


def run(scale: float) -> Iterator[Result]:
    need_gpu()
    return _all(scale)
