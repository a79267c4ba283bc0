"""Through a NATS server on this machine: events a second, and `status` of 1,024 ranks."""

import asyncio
import contextlib
import re
import shutil
import subprocess
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import hrrstream as hs
from bench.harness import (
    HRRSTREAM,
    PROGRAMS,
    Result,
    check_arrived,
    compile_program,
    count_user_rows,
    medians,
    need_program,
    output_of,
    scratch,
)
from hrrstream.model._builder import BatchBuilder
from hrrstream.sinks import SinkContext
from hrrstream.sinks._nats import NatsSink
from hrrstream.system import _procfs

RANKS, RANKS_A_HOST, STUCK_RANK = 1024, 8, 777


@contextlib.contextmanager
def broker(directory: Path) -> Iterator[tuple[str, int]]:
    """Its address and pid."""
    log = directory / "nats.log"
    options = ["-js", "-sd", directory / "jetstream", "-a", "127.0.0.1", "-p", "-1"]
    with log.open("w") as errors:
        server = subprocess.Popen([need_program("nats-server"), *options], stderr=errors)
    try:
        while "Server is ready" not in log.read_text():
            if server.poll() is not None:
                raise RuntimeError(log.read_text())
            time.sleep(0.02)
        port = re.findall(r"client connections on \S+:(\d+)", log.read_text())[0]
        yield f"nats://127.0.0.1:{port}", server.pid
    finally:
        server.kill()
        server.wait()


def seconds(*words: str | Path) -> float:
    start = time.perf_counter()
    output_of([*HRRSTREAM, *words])
    return time.perf_counter() - start


def cpu_seconds(pid: int) -> float:
    status = _procfs.status(pid)
    assert status, f"pid {pid} has ended"
    return status.cpu_ticks * _procfs.TICK_NS / 1e9


def check_and_remove(output: Path, events: int) -> None:
    check_arrived(count_user_rows(output), events)
    shutil.rmtree(output)


def throughput(directory: Path, server: str, pid: int, events: int) -> list[Result]:
    """From the start of `capture` until it has exited, and so has every acknowledgement."""
    program = compile_program(PROGRAMS / "events.cpp", directory / "events")
    job, output = ("--", program, "marks", str(events), "1"), directory / "run"
    urls, broker_seconds = [], []

    def archive() -> float:
        taken = seconds("capture", "-o", output, *job)
        check_and_remove(output, events)
        return events / taken / 1e6

    def publish() -> float:
        urls.append(f"{server}/rate{len(urls)}")
        before = cpu_seconds(pid)
        taken = seconds("capture", "-o", output, "--sink", urls[-1], *job)
        broker_seconds.append(cpu_seconds(pid) - before)
        shutil.rmtree(output)
        return events / taken / 1e6

    def collect() -> float:
        taken = seconds("collect", urls[-1], "-o", output)
        check_and_remove(output, events)
        return events / taken / 1e6

    rates = medians({"archive": archive, "publish": publish, "collect": collect}, 3)
    local = "M events/s", rates["archive"], "capture to the local archive"
    return [
        Result("capture to the broker, acknowledged", rates["publish"], *local, at_least=0.5),
        Result("collect from the broker", rates["collect"], *local, at_least=0.5),
        Result("broker's CPU for an event", sorted(broker_seconds)[1] / events * 1e9, "ns"),
    ]


async def publish_ranks(url: str, output: Path, host: str, batches: Iterable[hs.Batch]) -> None:
    """A real sink reports ranks that do not exist. Its collector is named after its host."""
    sink = NatsSink(url)
    context = SinkContext(
        output=output, collector=host, host=host, warn=print, count_lost=lambda *_: None
    )
    await sink.open(context)
    for batch in batches:
        await sink.write(batch)
    await sink.close()


async def hang(url: str, output: Path, ranks_a_host: int) -> None:
    """All ranks but one wait in a collective."""

    def batch_of(rank: int, name: str) -> hs.Batch:
        process = hs.Process(process=rank + 1, host=name, pid=rank, rank=rank, world_size=RANKS)
        builder, now = BatchBuilder(), time.time_ns() - 42 * 10**9
        stack = "train", "step", "load_batch" if rank == STUCK_RANK else "allreduce"
        for depth, span in enumerate(stack):
            place = {"tid": rank, "id": depth + 1, "parent": depth}
            builder.add("span", "user", span, now + depth, **place, args={"step": 17})
        spans = builder.finish(process, name, 0, first_seq=0)._table
        builder.add("counter", "process", "rss_bytes", now, value=2**30)
        return builder.finish(process, name, 0, first_seq=0)._replace(open_table=spans)

    for first in range(0, RANKS, ranks_a_host):
        name = f"node{first // ranks_a_host}"
        batches = [batch_of(rank, name) for rank in range(first, first + ranks_a_host)]
        await publish_ranks(url, output, name, batches)


def status(directory: Path, server: str, ranks_a_host: int, rounds: int) -> Result:
    url = f"{server}/hung{ranks_a_host}"
    asyncio.run(hang(url, directory, ranks_a_host))
    check_arrived(len(output_of([*HRRSTREAM, "status", url, "--json"]).splitlines()), RANKS)
    if f"odd one out: rank {STUCK_RANK} " not in output_of([*HRRSTREAM, "status", url]):
        raise RuntimeError("status did not find the stuck rank")
    taken = medians({"status": lambda: seconds("status", url)}, rounds)["status"]
    what = f"status of {RANKS:,} simulated ranks, {RANKS // ranks_a_host:,} collectors"
    return Result(what, taken, "s", at_most=2)


def run(scale: float) -> list[Result]:
    with scratch() as directory, broker(directory) as (server, pid):
        return [
            *throughput(directory, server, pid, max(int(100e6 * scale), 1000)),
            status(directory, server, RANKS_A_HOST, max(1, int(5 * scale))),
            status(directory, server, 1, max(1, int(5 * scale))),
        ]
