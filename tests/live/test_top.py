import re
import shlex
import subprocess

from helpers import HRRSTREAM, cli, need_program, wait_until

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


def test_once_prints_a_running_capture(job):
    job.do(WORK + "hs.flush()")
    text = cli("top", job.output, "--once", "--interval", "100ms").stdout
    assert "1 alive" in text and row(text, "depth")[1] == "7"


def test_in_a_terminal(job, tmp_path):
    def tmux(*words):
        command = [need_program("tmux"), "-S", "tmux.socket", "-f", "/dev/null", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    def shows(text):
        return wait_until(lambda: text in (screen := tmux("capture-pane", "-p")) and screen)

    top = shlex.join([*HRRSTREAM, "top", str(job.output), "--interval=100ms", "--window=1m"])
    tmux("new-session", "-d", "-x", "80", "-y", "24", f"{top}; echo status $?; stty -a; cat")
    try:
        shows("1 alive")
        job.do(WORK + "for i in range(50): hs.mark(f'name{i}')")
        shows("of 52)")
        screen = shows("why=lock")
        assert row(screen, "request")[3] == "100" and "q: quit" in screen
        tmux("send-keys", "s")
        shows("now rate")
        tmux("send-keys", "q")
        assert "status 0" in shows(" icanon")
    finally:
        tmux("kill-server")
