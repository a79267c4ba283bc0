"""Random kills of job, collector and `repair`, and then the counts, one capture at a time.

The job has threads, forks and execs, and counts its own calls. Rows that are stored, counted as
lost or counted as rotated away must add up to that, give or take calls that never returned.
Half of the captures pack and sync every few milliseconds, so that kills land in the midst of that.
"""

import argparse
import array
import contextlib
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import hrrstream as hs
from bench.harness import PROGRAMS, compile_program, scratch
from hrrstream.store.format._rotated import read_rotated
from hrrstream.store.read._inventory import Inventory

_LEDGER_BYTES = 1 << 20
_KILLS = ("job kills", "collector kills", "repair kills")

# A fork from a server that has imported everything starts in a fraction of the time.
_FORKS = multiprocessing.get_context("forkserver")
_PRELOADED = "cli._main cli._capture cli._repair collector.launch._supervisor"
_FORKS.set_forkserver_preload(["bench.harness", *(f"hrrstream.{x}" for x in _PRELOADED.split())])


class Mismatch(Exception):
    """A promise was broken."""


def _hurry(packings: Path) -> None:
    """Each packing adds a byte to the file `packings`."""
    from hrrstream.collector import _session
    from hrrstream.sinks import _runner
    from hrrstream.store.write import _appender, _file_writer, _packer

    vars(_session).update(_LATENCY_SECONDS=0.01)
    vars(_appender).update(_LOOSE_ROWS=4096)
    vars(_packer).update(PACE_SECONDS=0.005, _FEWEST_FRAMES=2, _FEWEST_AT_THE_END=2)
    for module in (_runner, _file_writer):
        vars(module).update(FLUSH_SECONDS=0.03)
    replace, tally = _appender.Appender.replace_with, os.open(packings, os.O_WRONLY | os.O_APPEND)

    def replace_and_count(*arguments: Any) -> None:
        replace(*arguments)
        os.write(tally, b".")

    _appender.Appender.replace_with = replace_and_count  # type: ignore[method-assign, assignment]


def _run_verb(words: list[str], log: Path, packings: Path | None) -> None:
    from hrrstream.cli._main import main

    if packings:
        _hurry(packings)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    sys.exit(main(words))


class _Round:
    """One capture. Nothing that it starts outlives it."""

    def __init__(self, directory: Path, program: Path, totals: Counter[str]) -> None:
        self._directory, self._program, self._totals = directory, program, totals
        self._output, self._ledger = directory / "run", directory / "ledger"
        self._verbs: list[BaseProcess] = []
        self._jobs: list[subprocess.Popen[bytes]] = []
        self._leaders: list[subprocess.Popen[bytes]] = []
        self._rotates = random.random() < 0.4
        self._packings = directory / "packings"
        self._hurried = random.random() < 0.5

    def run(self, guests: bool) -> None:
        self._packings.touch()
        self._ledger.touch()
        os.truncate(self._ledger, _LEDGER_BYTES)
        try:
            self._disturb(guests)
        finally:
            self._end_jobs()
            for verb in self._verbs:
                verb.kill()
                verb.join()
        self._reconcile()

    def _start(self, *words: str | Path) -> BaseProcess:
        packings = self._packings if self._hurried else None
        arguments = list(map(str, words)), self._directory / "log", packings
        self._verbs.append(verb := _FORKS.Process(target=_run_verb, args=arguments))
        verb.start()
        return verb

    def _await(self, verb: BaseProcess) -> None:
        verb.join(300)
        if verb.exitcode != 0:
            raise Mismatch(f"a command ended with {verb.exitcode}")

    def _start_collector(self) -> BaseProcess:
        options = ["--buffer-size", random.choice(["16K", "64K", "2M"])]
        options += random.choice([[], ["--sink=archive", "--sink=arrow"]])
        # The count of rows rotated away does not tell the job's from the collector's own.
        if self._rotates:
            options += ["--no-trace=process", random.choice(["--max-size=64K", "--keep=100ms"])]
        else:
            options += ["--on-full", random.choice(["wait", "drop"])]
        collector = self._start("capture", "-o", self._output, *options)
        while not list(self._output.glob("*/.buffers")):
            if not collector.is_alive():
                raise Mismatch("the collector did not start")
            time.sleep(0.005)
        return collector

    def _start_job(self) -> None:
        job = subprocess.Popen(
            [self._program, self._ledger],
            env={"HRRSTREAM_CAPTURE": str(self._output)},
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._jobs.append(job)
        self._leaders.append(job)

    def _kill_job(self) -> None:
        """Kills a tree or only its root, and starts another."""
        job = self._leaders.pop(random.randrange(len(self._leaders)))
        random.choice([os.kill, os.killpg])(job.pid, signal.SIGKILL)
        self._totals["job kills"] += 1
        self._start_job()

    def _end_jobs(self) -> None:
        for job in self._jobs:  # An unreaped root keeps its group's id from being used again.
            os.killpg(job.pid, signal.SIGKILL)
        while self._jobs:
            self._jobs.pop().communicate()  # The pipe ends with the tree's last process.

    def _disturb(self, guests: bool) -> None:
        collector = self._start_collector()
        for _ in range(2):
            self._start_job()
        for step in range(random.randrange(4, 20)):
            time.sleep(random.random() / 20)
            self._kill_job()
            if not self._rotates and random.random() < 0.2:
                with _stopped(collector):
                    time.sleep(random.random() / 10)
                self._totals["collector stops"] += 1
            if guests:
                side = "-o", self._directory / f"attach-{step}", "--duration=200ms"
                attach = "attach", str(self._leaders[0].pid), *side
                self._start(*random.choice([attach, ("tail", self._output)]))
                self._totals["viewers and attaches"] += 1
        if random.random() < 0.25:  # This kill, if it comes in time, finds the collector closing.
            self._end_jobs()
            collector.terminate()
        collector.join(random.random() / 6)
        self._kill(collector, "collector kills")
        self._totals["sync logs left"] += any(self._output.glob("*/sync-*.log"))
        self._totals["half-made files left"] += any(self._output.glob("*/pid-*/.tmp-*"))
        if self._jobs:
            time.sleep(random.random() / 10)
            self._kill_job()
            time.sleep(random.random() / 10)
            self._end_jobs()
        for _ in range(3):
            self._kill_repair_at_work()
        self._await(self._start("repair", self._output))

    def _kill(self, verb: BaseProcess, what: str) -> None:
        verb.kill()
        verb.join()
        if verb.exitcode not in (0, -signal.SIGKILL):
            raise Mismatch(f"a command ended with {verb.exitcode}")
        self._totals[what] += verb.exitcode != 0

    def _kill_repair_at_work(self) -> None:
        """Waits for a random number of writes, since any fixed time suits only one machine."""
        repair, writes = self._start("repair", self._output), int(2 ** random.uniform(0, 8))
        with contextlib.suppress(OSError):
            while repair.is_alive() and _writes_of(repair) < writes:
                time.sleep(0.001)
        self._kill(repair, "repair kills")

    def _reconcile(self) -> None:
        ledger = array.array("q", self._ledger.read_bytes())
        begun, returned = (ledger[start : 1 + 2 * ledger[0] : 2] for start in (1, 2))
        capture = hs.open(self._output)
        rows = [(x.args["thread"], x.args["n"]) for x in capture.records() if x.name == "soak"]
        if len(set(rows)) != len(rows) or any(n >= begun[thread] for thread, n in rows):
            raise Mismatch("a row is stored twice, or was never emitted")
        rotated = read_rotated(self._output).events
        rotated += sum(x.survey.rotated for x in Inventory([self._output]).recordings)
        counts = {"rows stored": len(rows), "lost": capture.lost, "rotated away": rotated}
        if not sum(returned) <= sum(counts.values()) <= sum(begun):
            raise Mismatch(f"{sum(begun)} calls began and {sum(returned)} returned, but {counts}")
        in_flight = sum(begun) - sum(returned)
        self._totals.update(counts, captures=1, threads=ledger[0])
        self._totals["calls in flight"] += in_flight
        self._totals["packings"] += self._packings.stat().st_size


@contextlib.contextmanager
def _stopped(verb: BaseProcess) -> Iterator[None]:
    assert verb.pid
    os.kill(verb.pid, signal.SIGSTOP)
    yield
    os.kill(verb.pid, signal.SIGCONT)


def _writes_of(verb: BaseProcess) -> int:
    return int(Path(f"/proc/{verb.pid}/io").read_text().partition("syscw:")[2].split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--guests", action="store_true", help="add viewers and attaches")
    parser.add_argument("--keep", type=Path, help="where to copy a capture that does not add up")
    arguments = parser.parse_args()
    totals: Counter[str] = Counter()
    with scratch() as built:
        program = compile_program(PROGRAMS / "soak_job.cpp", built / "job")
        while sum(totals[what] for what in _KILLS) < arguments.kills:
            with scratch() as directory:
                try:
                    _Round(directory, program, totals).run(arguments.guests)
                except Mismatch as mismatch:
                    if arguments.keep:
                        shutil.copytree(directory, arguments.keep)
                    sys.exit(f"{(directory / 'log').read_text()}{mismatch}")
            print(", ".join(f"{count:,} {what}" for what, count in totals.items()), flush=True)


if __name__ == "__main__":
    main()
