"""What tracing costs a PyTorch job on an NVIDIA GPU, beside CUPTI's floor and two profilers.

Each way of tracing gets several copies of the job. All stay alive and take turns on the GPU, so a
drift in the machine's speed falls on all alike.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from glob import glob
from pathlib import Path

import hrrstream as hs

HERE = Path(__file__).parent
JOB = [sys.executable, "-P", str(HERE / "cuda_job.py")]  # -P: this file would hide NVIDIA's `cuda`
LAUNCHES, STEPS = 20_000, 12
PROFILERS = ("torch.profiler", "Nsight Systems")


class Job:
    def __init__(self, command, env=None, capture=None):
        self.capture = capture
        self.launched = 0
        self.samples = {"launch": [], "train": []}
        self.process = subprocess.Popen(
            command,
            env={**os.environ, **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, task, amount):
        self.launched += amount if task == "launch" else 0
        print(task, amount, file=self.process.stdin, flush=True)

    def answer(self):
        for line in self.process.stdout:
            if line.startswith("answer "):
                return json.loads(line.removeprefix("answer "))
        raise RuntimeError(f"{self.process.args} ended with {self.process.wait()}")

    def stop(self):
        """Seconds from the end of the work until the tool has exited with its file written."""
        start = time.perf_counter()
        self.process.communicate()
        return time.perf_counter() - start

    def check_every_launch_arrived(self):
        capture = hs.open(self.capture)
        query = (
            "select count(dur) from events where category = 'kernel' and name like '%add<short>%'"
        )
        (stored,) = capture.sql(query).fetchone()
        assert (stored, capture.lost) == (self.launched, 0), (stored, self.launched, capture.lost)


def starters(directory):
    """For each way of tracing, a function that starts the job with a path for its output."""
    floor = directory / "floor.so"
    build = ["c++", "-std=c++20", "-O2", "-shared", "-fPIC", f"-I{HERE.parent / 'native_ring'}"]
    subprocess.run([*build, HERE / "cuda_floor.cpp", "-o", floor, "-ldl"], check=True)

    def ours(source):
        capture = [sys.executable, "-m", "hrrstream", "capture", "--trace", source]
        return lambda out: Job([*capture, "-o", out, "--", *JOB], capture=out)

    ways = {
        "untraced": lambda out: Job(JOB),
        "CUPTI floor": lambda out: Job(JOB, {"CUDA_INJECTION64_PATH": str(floor)}),
        "cuda": ours("cuda"),
        "cuda-api": ours("cuda-api"),
        "torch.profiler": lambda out: Job([*JOB, out]),
    }
    bundled = glob("/opt/nvidia/nsight-*/*/host/target-linux-*/nsys")
    if nsys := shutil.which("nsys") or next(iter(bundled), None):
        options = ["profile", "-t", "cuda", "--sample=none", "--cpuctxsw=none", "-o"]
        ways["Nsight Systems"] = lambda out: Job([nsys, *options, out, *JOB])
    return ways


def measure(ways, directory, copies, rounds):
    """For each way: us a launch, ms a step, peak MiB of RSS, and seconds to stop."""
    jobs = {
        way: [start(str(directory / f"{index}-{copy}")) for copy in range(copies)]
        for index, (way, start) in enumerate(ways.items())
    }
    everyone = [job for group in zip(*jobs.values(), strict=True) for job in group]
    for task, amount in (("launch", 1000), ("train", 3)):
        for job in everyone:
            job.ask(task, amount)
        for job in everyone:
            job.answer()
    for _ in range(rounds):
        for job in everyone:
            for task, amount in (("launch", LAUNCHES), ("train", STEPS)):
                job.ask(task, amount)
                job.samples[task].append(job.answer())

    figures = {}
    for way, (first, *others) in jobs.items():
        first.ask("memory", 0)
        figures[way] = {
            task: statistics.median(x for job in jobs[way] for x in job.samples[task])
            for task in ("launch", "train")
        } | {"rss": first.answer(), "stop": first.stop()}
        for job in others:
            job.process.stdin.close()
    for job in everyone:
        job.process.wait()
        if job.capture:
            job.check_every_launch_arrived()
    return figures
