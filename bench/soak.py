"""Random kills, forks, viewers and attaches against one capture at a time; then the counts.

Every other capture ends by SIGKILL of the collector, and is repaired.
"""

import argparse
import random
import signal
import struct
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import hrrstream as hs
from bench.harness import HRRSTREAM, PROGRAMS, output_of, scratch

_ROUND_SECONDS = 30
_PER_THREAD = """
    select process, (args->>'thread')::int, count(*), count(distinct args->>'n'),
           max((args->>'n')::bigint)
    from events where name = 'soak' group by all
"""


def _start(*command: str | Path, env: dict[str, str] | None = None) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _disturb(directory: Path, seconds: float, kill_collector: bool, totals: Counter[str]) -> None:
    output = directory / "run"
    collector = _start(*HRRSTREAM, "capture", "-o", output, "--sink", "archive", "--sink", "arrow")
    while not list(output.glob("*/.buffers")):
        time.sleep(0.05)
    worker = [sys.executable, str(PROGRAMS / "soak_worker.py"), str(directory / "returned")]
    env = {"HRRSTREAM_CAPTURE": str(output)}
    workers = [_start(*worker, env=env) for _ in range(3)]
    guests: list[subprocess.Popen[bytes]] = []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(random.random())
        action = random.choice(["kills", "viewers", "attaches", "guests ended", "collector stops"])
        totals[action] += 1
        victim = random.choice(workers)
        if action == "kills":
            victim.kill()
            victim.wait()
            workers[workers.index(victim)] = _start(*worker, env=env)
        elif action == "viewers":
            guests.append(_start(*HRRSTREAM, random.choice(["tail", "status"]), output))
        elif action == "attaches":
            side = directory / f"attach-{totals[action]}"
            guests.append(
                _start(*HRRSTREAM, "attach", str(victim.pid), "-o", side, "--duration", "1s")
            )
        elif action == "collector stops":
            collector.send_signal(signal.SIGSTOP)
            time.sleep(random.random() / 2)
            collector.send_signal(signal.SIGCONT)
        elif guests:
            random.choice(guests).terminate()
    if kill_collector:
        (directory / "returned.closed").touch()
        collector.kill()
        time.sleep(random.random() * 3)  # The job goes on, and may have to drop.
    for process in workers + guests:
        process.terminate()
        process.wait()
    time.sleep(2)  # Forked children live for 1.5 s at most.
    collector.send_signal(signal.SIGINT)
    if collector.wait() not in (0, -signal.SIGKILL):
        sys.exit(f"the collector exited with {collector.returncode}")
    if kill_collector:
        output_of([*HRRSTREAM, "repair", output])
        totals["repairs"] += 1


def _reconcile(directory: Path, totals: Counter[str]) -> None:
    """Each thread may have been killed between a call's return and its count."""
    capture = hs.open(directory / "run")
    lost = {process.process: process.lost for process in capture.processes}
    stored = {
        (process, thread): rest for process, thread, *rest in capture.sql(_PER_THREAD).fetchall()
    }
    for file in (directory / "returned").iterdir():
        process = int(file.name, 16)
        if process not in lost:
            sys.exit(f"{process} is missing from the capture")
        missing = 0
        for thread, (returned,) in enumerate(struct.iter_unpack("q", file.read_bytes())):
            rows, distinct, highest = stored.get((process, thread), (0, 0, -1))
            if rows != distinct or highest > returned:
                sys.exit(f"{process}, thread {thread}: a mark is repeated or was never made")
            missing += max(returned, highest + 1) - rows
            totals["marks stored"] += rows
        if missing > lost[process]:
            sys.exit(f"{process}: {missing} marks are missing, and only {lost[process]} counted")
        totals.update(
            {"processes": 1, "marks missing": missing, "rows counted lost": lost[process]}
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    rounds = max(round(parser.parse_args().minutes * 60 / _ROUND_SECONDS), 1)
    totals: Counter[str] = Counter()
    for number in range(rounds):
        with scratch() as directory:
            (directory / "returned").mkdir()
            _disturb(directory, _ROUND_SECONDS, number % 2 == 1, totals)
            _reconcile(directory, totals)

        print(
            f"{number + 1}/{rounds}:",
            ", ".join(f"{count:,} {what}" for what, count in totals.items()),
            flush=True,
        )


if __name__ == "__main__":
    main()
