import json
import os
import signal
import subprocess
import sys

import pytest
from helpers import HRRSTREAM, cli, wait_until

# Runs each line of its input, so that a test decides when things happen.
PUPPET = """
import json, os, sys, time, hrrstream as hs
for line in sys.stdin:
    exec(json.loads(line))
    print("done", flush=True)
"""


class Job:
    """A capture of a program that does what it is told."""

    def __init__(self, output, *options, env=None):
        self.output = output
        options = ("--no-trace=gc", *options)  # A collection is a span, and could fall anywhere.
        words = ["capture", "-o", output, *options, "--", sys.executable, "-c", PUPPET]
        self.capture = subprocess.Popen(
            [*HRRSTREAM, *map(str, words)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **(env or {})},
            start_new_session=True,
        )

    def tell(self, code):
        self.capture.stdin.write(json.dumps(code) + "\n")
        self.capture.stdin.flush()

    def do(self, code):
        self.tell(code)
        assert self.capture.stdout.readline() == "done\n"

    @property
    def collector(self):
        paths = self.output.glob("*/collector-*.json")
        infos = [json.loads(path.read_text()) for path in paths]
        return next(info for info in infos if info["pid"] == self.capture.pid)

    def status(self, *options):
        lines = cli("status", self.output, "--json", *options).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def delete_events(self):
        for path in self.output.glob("*/*/events-*"):
            path.unlink()

    def finish(self):
        self.capture.stdin.close()
        assert self.capture.wait() == 0

    def kill(self):
        if self.capture.poll() is None:
            os.killpg(self.capture.pid, signal.SIGKILL)
        self.capture.wait()


@pytest.fixture
def start_job(tmp_path):
    jobs = []

    def start(*options, output=tmp_path / "run", env=None):
        # A killed collector leaves its buffers, so they go where pytest clears up.
        jobs.append(Job(output, "--buffer-dir", tmp_path, *options, env=env))
        jobs[-1].do("pass")
        return jobs[-1]

    yield start
    for job in jobs:
        job.kill()
        job.capture.stdin.close()
        job.capture.stdout.close()


@pytest.fixture
def job(start_job):
    return start_job()


class Tail:
    """`hrrstream tail`, with its output in files."""

    def __init__(self, stem, *words, env=None):
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [*HRRSTREAM, "tail", *map(str, words)], stdout=out, stderr=err, env=env
            )

    @property
    def text(self):
        return self._out.read_text()

    @property
    def messages(self):
        return self._err.read_text()

    def join(self, job, code="hs.mark('hello')", sign="hello"):
        """Repeats an event until it is seen, which proves that the viewer is connected."""

        def seen():
            assert self.process.poll() is None, self.messages
            job.do(code + "; time.sleep(0.03)")
            return sign in self.text

        wait_until(seen)

    def records(self, status=0):
        assert self.process.wait() == status, self.messages
        return [json.loads(line) for line in self.text.splitlines()]


@pytest.fixture
def start_tail(tmp_path):
    tails = []

    def start(*words, **options):
        tails.append(Tail(tmp_path / f"tail{len(tails)}", *words, **options))
        return tails[-1]

    yield start
    for tail in tails:
        tail.process.kill()
        tail.process.wait()
