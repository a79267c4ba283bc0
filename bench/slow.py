"""A job with a counter a second: its bytes, its calls to the file system, and a week's last 10 s.

The minute is real. Hours and weeks are simulated: the real sinks and packer get batches whose times
are a second apart, and the packer gets its turns by that clock. To save time, a week's readings
before its last hour come 120 to a batch. Packed, those give the same frames; an Arrow file has that
many fewer batches. Each reading is a random double, which takes about 7 bytes by itself.

The minute's syncs are fewer than a long run's. From its 30th second on, each round also syncs one
events file, and after four minutes packing adds up to one sync a second.
"""

import functools
import itertools
import random
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import hrrstream as hs
from bench.harness import (
    HRRSTREAM,
    PROGRAMS,
    Result,
    check_arrived,
    medians,
    need_program,
    output_of,
    scratch,
)
from hrrstream.model._builder import BatchBuilder
from hrrstream.sinks._registry import make_sink
from hrrstream.store.write._packer import PACE_SECONDS
from hrrstream.transfer._writer import CaptureWriter

_SINKS = ("archive", "arrow")
_PROCESSES, _RANKS = 72, 8
_HOUR, _WEEK = 3600, 7 * 86_400
_EPOCH_TS = 1_800_000_000 * 10**9
_SETTLING_SECONDS = 5
_KINDS = {
    **dict.fromkeys(("fsync", "fdatasync", "syncfs", "sync_file_range"), "syncs"),
    **dict.fromkeys(("open", "openat"), "opens"),
    **dict.fromkeys(("rename", "renameat", "renameat2"), "renames"),
}
_CALL = re.compile(r"\d+ +([\d.]+) (\w+)\((.*)")


def _start(output: Path, sink: str, processes: int, seconds: int) -> subprocess.Popen[bytes]:
    calls = ",".join(f"?{name}" for name in _KINDS)
    strace = [need_program("strace"), "-f", "--seccomp-bpf", "-y", "-ttt", "-e", f"trace={calls}"]
    job = [sys.executable, str(PROGRAMS / "slow_job.py"), str(processes), str(seconds)]
    capture = [*HRRSTREAM, "capture", "-o", str(output), "--sink", sink, "--", *job]
    return subprocess.Popen([*strace, "-o", f"{output}.calls", *capture], stderr=subprocess.DEVNULL)


def _readings(output: Path) -> list[int]:
    return [record.ts for record in hs.open(output).records() if record.name == "loss"]


def _bytes_in(output: Path) -> int:
    return sum(path.stat().st_size for path in output.rglob("*") if path.is_file())


def _calls(output: Path, sink: str, seconds: int) -> list[Result]:
    """The calls that name the output, while all of the processes are at work."""
    times = _readings(output)
    check_arrived(len(times), _PROCESSES * seconds)
    start, end = min(times) / 1e9 + _SETTLING_SECONDS, min(times) / 1e9 + seconds - 1
    counts: Counter[str] = Counter()
    synced = [start, end]
    for match in map(_CALL.match, Path(f"{output}.calls").read_text().splitlines()):
        if match and str(output) in match[3] and start <= float(match[1]) <= end:
            counts[_KINDS[match[2]]] += 1
            synced += [float(match[1])] * ("sync" in match[2] and ".log>" in match[3])
    synced.sort()
    who = f"{_PROCESSES} processes into {sink}"
    rates = {kind: counts[kind] / (end - start) for kind in _KINDS.values()}
    gap = max(later - earlier for earlier, later in itertools.pairwise(synced))
    return [
        *(
            Result(f"{who}: {kind}", rate, "a second", at_most=4 if kind == "syncs" else None)
            for kind, rate in rates.items()
        ),
        Result(f"{who}: the longest time between two syncs of the log", gap, "s", at_most=1),
    ]


def _simulate(output: Path, sink: str, ranks: int, seconds: int, singly: int) -> None:
    """The last `singly` readings of each rank are a batch each."""
    made, builder = make_sink(sink), BatchBuilder()
    early = max(seconds - singly, 0)
    edges = [*range(0, early, 120), *range(early, seconds + 1)]
    with CaptureWriter(output, [made]) as writer:
        packer = made._packer
        for sequence, (start, stop) in enumerate(itertools.pairwise(edges)):
            for rank in range(ranks):
                process = hs.Process(
                    process=rank + 1,
                    host="bench",
                    pid=1000 + rank,
                    rank=rank,
                    command=["python", "train.py"],
                    threads={1000 + rank: "python"},
                    start_ts=_EPOCH_TS,
                    events=stop,
                    complete=stop == seconds,
                )
                for second in range(start, stop):
                    # A sleep is late by up to a millisecond or so.
                    ts = _EPOCH_TS + second * 10**9 + random.getrandbits(20)
                    builder.add(
                        "counter", "user", "loss", ts, tid=process.pid, value=random.random()
                    )
                final = process.complete
                writer.write(
                    builder.finish(process, "bench", sequence, first_seq=start, final=final)
                )
            if packer and stop % PACE_SECONDS == 0:
                packer.worker.run_now()
    check_arrived(sum(row.events for row in hs.open(output).processes), ranks * seconds)


def _time_last_seconds(output: Path) -> float:
    start = time.perf_counter()
    output_of([*HRRSTREAM, "summary", output, "--last", "10s"])
    return time.perf_counter() - start


def _week_over_hour(directory: Path, sink: str) -> Result:
    outputs = {name: directory / f"{name}-{sink}" for name in ("week", "hour")}
    for output in outputs.values():
        query = ["query", output, "select ts from events", "--json", "--last", "9.5s"]
        rows = output_of([*HRRSTREAM, *query])
        check_arrived(len(rows.splitlines()), 10 * _RANKS)
    trials = {name: functools.partial(_time_last_seconds, path) for name, path in outputs.items()}
    week, hour = medians(trials).values()
    what = f"`summary --last 10s` of a simulated week of {_RANKS} ranks in {sink}"
    return Result(what, week, "s", hour, "of an hour", at_most=2)


def run(scale: float) -> list[Result]:
    minute, hours = max(int(60 * scale), 10), max(int(3 * _HOUR * scale), 100)
    # The calls are counted for a whole minute, so that they include each manifest's renewal.
    longer = minute + _SETTLING_SECONDS + 1
    with scratch() as directory:
        jobs = [_start(directory / "minute", "archive", 1, minute)]
        jobs += [_start(directory / sink, sink, _PROCESSES, longer) for sink in _SINKS]
        try:
            _simulate(directory / "hours", "archive", 1, hours, hours)
            for sink in _SINKS:
                for name, seconds in (("hour", _HOUR), ("week", _WEEK)):
                    output = directory / f"{name}-{sink}"
                    _simulate(output, sink, _RANKS, int(seconds * scale), int(_HOUR * scale))
        finally:
            statuses = [job.wait() for job in jobs]
        if any(statuses):
            raise RuntimeError(f"the captures ended with {statuses}")
        check_arrived(len(_readings(directory / "minute")), minute)
        sizes = [
            ("a minute's run", _bytes_in(directory / "minute") / minute, 80),
            ("three simulated hours", _bytes_in(directory / "hours") / hours, 15),
        ]
        return [
            *(
                Result(f"a counter a second, all files of {what}", size, "bytes each", at_most=most)
                for what, size, most in sizes
            ),
            *(result for sink in _SINKS for result in _calls(directory / sink, sink, longer)),
            *(_week_over_hour(directory, sink) for sink in _SINKS),
        ]
