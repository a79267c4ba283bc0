"""10,000 simulated ranks, 8 a host: read from disk and over NATS, and the growth from 1,000."""

import asyncio
import json
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from bench.cluster import broker, publish_ranks
from bench.harness import HRRSTREAM, Result, check_arrived, medians, output_of, scratch
from bench.simulated_ranks import STEPS, SimulatedJob
from hrrstream.transfer._writer import CaptureWriter

_READ_MANIFESTS = """
import pathlib, sys, orjson
for path in pathlib.Path(sys.argv[1]).glob("*/*/manifest.json"):
    orjson.loads(path.read_bytes())
"""
_MOST_LINES, _MOST_CHARACTERS = 40, 4000


def run(scale: float) -> list[Result]:
    ranks = max(int(10_000 * scale), 160)
    with scratch() as directory:
        return [*_on_disk(directory, ranks), *_over_nats(directory, ranks)]


def _on_disk(directory: Path, ranks: int) -> Iterator[Result]:
    many, few = (SimulatedJob(count, hangs=False) for count in (ranks, ranks // 10))
    output = _store(many, directory / "many")
    commands = {
        "floor": ([sys.executable, "-c", _READ_MANIFESTS, output], ""),
        "status": ([*HRRSTREAM, "status", output], f"ranks 0-{ranks - 1} exited with status 0"),
        "summary": ([*HRRSTREAM, "summary", output], f" {ranks * STEPS:,} "),
    }
    times = medians({name: lambda x=x: _seconds(*x) for name, x in commands.items()}, 3)
    floor = "s", times["floor"], "each manifest with orjson"
    yield Result(f"`status` of {ranks:,} ranks", times["status"], *floor, at_most=5)
    yield Result(f"`summary` of {ranks:,} ranks", times["summary"], *floor, at_most=8)
    larger, smaller = (
        _seconds([*HRRSTREAM, "diagnose", path], f"straggler: rank {job.culprit} keeps")
        for job, path in ((many, output), (few, _store(few, directory / "few")))
    )
    tenth = f"{few.ranks:,} ranks"
    yield Result(f"`diagnose` of {ranks:,} ranks", larger, "s", smaller, tenth, at_most=10)


def _store(job: SimulatedJob, output: Path) -> Path:
    with CaptureWriter(output) as writer:
        for host, ranks in job.hosts():
            for rank in ranks:
                writer.write(job.batch(rank, host, writer.collector))
    return output


def _over_nats(directory: Path, ranks: int) -> Iterator[Result]:
    """The bytes are all that the server wrote meanwhile, the protocol's own included."""
    costs: dict[tuple[str, int], tuple[float, float]] = {}
    with broker(directory) as (server, pid):
        for count in (ranks // 10, ranks):
            job, url = SimulatedJob(count, hangs=True), f"{server}/hung{count}"
            asyncio.run(_publish(job, url, directory))
            for verb in ("status", "diagnose"):
                before = _bytes_written(pid)
                taken = _seconds([*HRRSTREAM, verb, url], f"hang: rank {job.culprit} never entered")
                costs[verb, count] = taken, (_bytes_written(pid) - before) / 1e6
        found = json.loads(output_of([*HRRSTREAM, "diagnose", url, "--json"]))
        check_arrived(len(found["waiting"]), ranks - 1)
    for verb in ("status", "diagnose"):
        for unit, many, few in zip(
            ("s", "MB"), costs[verb, ranks], costs[verb, ranks // 10], strict=True
        ):
            what = f"`{verb}` of {ranks:,} hung ranks over NATS"
            yield Result(what, many, unit, few, f"{ranks // 10:,} ranks")


async def _publish(job: SimulatedJob, url: str, output: Path) -> None:
    for host, ranks in job.hosts():
        batches = (job.batch(rank, host, host, ended=False) for rank in ranks)
        await publish_ranks(url, output, host, batches)


def _seconds(command: list[str | Path], expected: str) -> float:
    start = time.perf_counter()
    text = output_of(command)
    taken = time.perf_counter() - start
    if expected not in text or text.count("\n") > _MOST_LINES or len(text) > _MOST_CHARACTERS:
        raise RuntimeError(f"a short answer with {expected!r} was expected:\n{text[:2000]}")
    return taken


def _bytes_written(pid: int) -> int:
    return int(re.findall(r"wchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[0])
