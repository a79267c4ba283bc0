"""Watching a job: how soon an event is seen, what idling costs, and what viewers cost."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import hrrstream as hs
from bench.harness import HRRSTREAM, Result, check_arrived, medians, output_of, scratch

_LONE = """
import sys, hrrstream as hs
print(flush=True)
for line in sys.stdin:
    hs.mark("lone")
"""
_IDLE = """
import contextlib, os, sys, hrrstream as hs
for _ in range(63):
    if not os.fork():
        break
with hs.span("idle"):
    os.write(1, b"\\n")
    sys.stdin.read()
with contextlib.suppress(ChildProcessError):
    while os.wait():
        pass
"""
# About 50,000 spans a second, each around some arithmetic.
_BUSY = """
import sys, time, hrrstream as hs
print(flush=True)
while (line := sys.stdin.readline()) == "hello\\n":
    hs.mark("hello")
start, start_cpu = time.perf_counter(), time.thread_time()
for i in range(int(line)):
    with hs.span("work", i=i):
        sum(range(1500))
print(time.perf_counter() - start, time.thread_time() - start_cpu, flush=True)
"""

_Child = subprocess.Popen[str]


@contextlib.contextmanager
def _capture(program: str) -> Iterator[tuple[_Child, Path]]:
    with scratch() as directory:
        output = directory / "run"
        command = [*HRRSTREAM, "capture", "-o", str(output), "--", sys.executable, "-c", program]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, text=True, bufsize=1, **pipes) as job:
            job.stdout.readline()
            yield job, output


def _latency(events: int) -> list[Result]:
    with _capture(_LONE) as (job, output):
        command = [*HRRSTREAM, "tail", str(output), "--json", "--name", "lone", "--from-start"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as tail:
            delays = []
            for _ in range(1 + events):
                # Irregular, so that events do not fall in step with the collector's timer.
                time.sleep(random.uniform(0.03, 0.08) if delays else 1.0)
                job.stdin.write("\n")
                line = tail.stdout.readline()
                delays.append((time.time_ns() - json.loads(line)["ts"]) / 1e6)
            job.stdin.close()
            check_arrived(len(delays) + len(tail.stdout.readlines()), 1 + events)
    delays = sorted(delays[1:])
    return [
        Result("a lone event reaches tail, median", delays[events // 2], "ms"),
        Result("a lone event reaches tail, p99", delays[events * 99 // 100], "ms", at_most=50),
    ]


def _cpu_seconds(pid: int) -> float:
    """Of all its threads, those that have ended too. /proc/PID/stat counts only whole ticks."""
    return time.clock_gettime(~pid << 3 | 2)


def _idle(seconds: float) -> list[Result]:
    """At first the collector reads every stack, and often notes how long the silence has lasted."""

    def percent_of_a_core(pid: int, after_seconds: float) -> float:
        time.sleep(after_seconds)
        before, start = _cpu_seconds(pid), time.monotonic()
        time.sleep(seconds)
        return 100 * (_cpu_seconds(pid) - before) / (time.monotonic() - start)

    with _capture(_IDLE) as (job, output):
        for _ in range(63):
            job.stdout.readline()
        share, later = percent_of_a_core(job.pid, 3), percent_of_a_core(job.pid, 2 * seconds)
        start = time.monotonic()
        lines = output_of([*HRRSTREAM, "status", output, "--json"]).splitlines()
        answer = time.monotonic() - start
        check_arrived(sum(len(json.loads(line)["open"]) for line in lines), 64)
    return [
        Result("collector with 64 idle processes", share, "% of a core", at_most=2),
        Result(f"the same, {2 * seconds:.0f} s later", later, "% of a core", at_most=2),
        Result("status of those processes, start to exit", answer, "s", at_most=1),
    ]


def _busy(spans: int, viewers: int, cpu_seconds: list[float]) -> float:
    """Every viewer takes every event as JSON. One of them is stopped throughout."""
    with _capture(_BUSY) as (job, output), contextlib.ExitStack() as stack:
        files = [output.with_name(f"viewer{number}") for number in range(viewers)]
        command = [*HRRSTREAM, "tail", str(output), "--json"]
        tails = [subprocess.Popen(command, stdout=stack.enter_context(f.open("w"))) for f in files]
        for tail in tails:
            stack.callback(tail.wait)
            stack.callback(tail.kill)
        while not all(file.stat().st_size for file in files):
            job.stdin.write("hello\n")
            time.sleep(0.1)
        if tails:
            os.kill(tails[0].pid, signal.SIGSTOP)
        job.stdin.write(f"{spans}\n")
        seconds, cpu = map(float, job.stdout.readline().split())
        cpu_seconds.append(cpu)
        job.wait()
        for tail, file in zip(tails[1:], files[1:], strict=True):
            tail.wait()
            check_arrived(file.read_bytes().count(b'"name":"work"'), spans)
        check_arrived(sum(record.name == "work" for record in hs.open(output).records()), spans)
    return seconds


def _viewers(spans: int, rounds: int) -> list[Result]:
    alone: list[float] = []
    watched: list[float] = []
    trials = {
        "alone": lambda: _busy(spans, 0, alone),
        "watched": lambda: _busy(spans, 10, watched),
    }
    wall = medians(trials, rounds)
    cpu = [sorted(seconds)[rounds // 2] for seconds in (watched, alone)]
    what = "producer with ten viewers, one stalled"
    return [
        Result(f"{what}, elapsed", wall["watched"], "s", wall["alone"], "no viewer", at_most=1.05),
        Result(f"{what}, its own CPU", cpu[0], "s", cpu[1], "no viewer", at_most=1.05),
    ]


def run(scale: float) -> list[Result]:
    return [
        *_latency(max(10, int(400 * scale))),
        *_idle(max(1.0, 15 * scale)),
        *_viewers(max(1000, int(150_000 * scale)), 5 if scale >= 0.5 else 1),
    ]
