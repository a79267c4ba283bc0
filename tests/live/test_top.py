import os
import re
import shlex
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
from helpers import HRRSTREAM, cli, need_program, wait_until
from stored import store, stream

from hrrstream.cli._main import build_parser
from hrrstream.model._builder import BatchBuilder

WORK = """
op = hs.begin("[red]stuck\\x1b", why="lock")
hs.counter("depth", 7)
for i in range(1, 101):
    now = time.time_ns()
    hs.record("request", now - i * 10**6, now)
"""


def row(text, name):
    return next(re.split(r"\s{2,}", line) for line in text.splitlines() if line.startswith(name))


def test_a_finished_capture_gives_the_whole(job):
    job.do(WORK)
    job.finish()
    text = cli("top", job.output).stdout
    _, category, _, count, p50, p99, longest, total = row(text, "request")
    assert (category, count, longest, total) == ("user", "100", "100 ms", "5.05 s")
    assert abs(float(p50[:-3]) - 50) <= 1 and abs(float(p99[:-3]) - 99) <= 2
    assert r"[red]stuck\x1b  why=lock" in text
    assert "request" not in cli("top", job.output, "--name", "depth").stdout


def test_a_capture_is_known_to_be_finished_however_slowly_it_is_read(tmp_path, monkeypatch, capsys):
    store(tmp_path, stream(50))

    def slow_in_the_background(path, is_dir=Path.is_dir):
        if threading.current_thread() is not threading.main_thread():
            time.sleep(0.1)
        return is_dir(path)

    monkeypatch.setattr(Path, "is_dir", slow_in_the_background)
    arguments = build_parser("top").parse_args([str(tmp_path), "--once"])
    arguments.run(arguments)
    assert capsys.readouterr().out == cli("top", tmp_path).stdout


def test_once_prints_a_running_capture(job):
    job.do(WORK + "hs.flush()")
    text = cli("top", job.output, "--once", "--interval", "100ms").stdout
    assert "1 alive" in text and row(text.partition("\ncounter")[2], "depth")[1] == "7"


class Tmux:
    def __init__(self, directory):
        self._directory = directory

    def __call__(self, *words):
        command = [need_program("tmux"), "-S", "tmux.socket", "-f", "/dev/null", *words]
        return subprocess.run(command, cwd=self._directory, capture_output=True, text=True).stdout

    def shows(self, text):
        return wait_until(lambda: text in (screen := self("capture-pane", "-p")) and screen)

    def is_restored(self):
        return self("display-message", "-p", "#{alternate_on} #{cursor_flag}").split() == ["0", "1"]


@pytest.fixture
def tmux(tmp_path):
    yield (server := Tmux(tmp_path))
    print(server("capture-pane", "-p"))  # Shown if the test has failed.
    server("kill-server")


def top_of(job):
    options = ["--interval=100ms", "--window=1m"]
    return shlex.join([*HRRSTREAM, "top", str(job.output), *options])


def test_in_a_terminal(job, tmux):
    tmux(
        "new-session", "-d", "-x", "80", "-y", "24", f"{top_of(job)}; echo status $?; stty -a; cat"
    )
    tmux.shows("1 alive")
    job.do(WORK + "for i in range(50): hs.mark(f'name{i}')")
    tmux.shows("of 52)")
    screen = tmux.shows("why=lock")
    assert row(screen, "request")[3] == "100" and "q: quit" in screen
    tmux("send-keys", "s")
    tmux.shows("now rate")
    tmux("send-keys", "q")
    assert "status 0" in tmux.shows(" icanon")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_leaves_the_terminal_as_it_was(job, tmux, tmp_path, number):
    top = shlex.join(["sh", "-c", f"echo $$ > pid; exec {top_of(job)}"])
    tmux("new-session", "-d", "sh", "-c", f"{top}; echo status $?; stty -a; cat")
    tmux.shows("q: quit")
    os.kill(int((tmp_path / "pid").read_text()), number)
    assert f"status {128 + number}" in tmux.shows(" icanon")
    assert tmux.is_restored()


def test_ctrl_z_and_fg(job, tmux):
    tmux("new-session", "-d", "env", "LC_ALL=C", "bash", "--norc", "+o", "history")
    tmux("send-keys", top_of(job), "Enter")
    tmux.shows("q: quit")
    tmux("send-keys", "C-z")
    tmux.shows("Stopped")
    assert tmux.is_restored()
    tmux("send-keys", "fg", "Enter")
    tmux.shows("q: quit")
    tmux("send-keys", "s")
    tmux.shows("now rate")


BURST = """
for _ in range(100):
    with hs.span("request"): pass
hs.record("request", time.time_ns() - 91 * 10**9, time.time_ns() - 90 * 10**9)
hs.flush()
"""


def test_the_window_begins_before_top_did(job):
    job.do(BURST)
    for address in job.output, job.collector["socket"]:
        text = cli("top", address, "--once", "--interval=100ms", "--window=1m").stdout
        assert row(text, "request")[3] == "100"
    assert (
        "request" not in cli("top", job.output, "--once", "--interval=100ms", "--window=1ms").stdout
    )


@pytest.mark.parametrize("later", ["pass", "hs.mark('later'); hs.flush()"])
def test_rates_leave_out_a_past_that_the_files_lack(job, later):
    job.do(BURST)
    job.delete_events()
    job.do(later)
    began = time.monotonic()
    text = cli("top", job.output, "--once", "--interval=100ms", "--window=1m").stdout
    number, unit = re.search(r"events/s over ([\d.]+) (ms|s) ", text).groups()
    assert float(number) / (1000 if unit == "ms" else 1) <= time.monotonic() - began
    assert "request" not in text


def test_a_program_that_ran_another_is_not_counted_as_dead(tmp_path):
    store(tmp_path, stream(2, exit_code=None, complete=True))
    assert "processes: 1 finished" in cli("top", tmp_path).stdout


def test_counters_on_other_tracks_stay_apart(tmp_path):
    builder, [like] = BatchBuilder(), stream(0)
    for category, track, value in ("a", "in", 1), ("a", "out", 2), ("b", "out", 3):
        builder.add("counter", category, "depth", 5, track=track, value=value)
    store(tmp_path, [builder.finish(like.process, like.collector, 0, first_seq=0, final=True)])
    text = cli("top", tmp_path).stdout
    labels = "depth on in", "depth (a) on out", "depth (b) on out"
    assert [row(text, label)[1] for label in labels] == ["1", "2", "3"]
