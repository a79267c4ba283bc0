"""Runs the guide's commands, and checks that their output still has the shape that it shows."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import time

import pytest
from collector.support import started
from helpers import ROOT, blocks, missing, python_program, wait_until

import hrrstream as hs

# The real one imports PyTorch in each rank, which would make these tests three times as slow.
TORCHRUN = """
    import os, signal, socket, sys, torch._dynamo
    _, _, size, *sys.argv = sys.argv
    with socket.create_server(("127.0.0.1", 0)) as free:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free.getsockname()[1]))
    ranks = set()
    for rank in range(int(size)):
        if not (pid := os.fork()):
            os.environ.update(RANK=str(rank), WORLD_SIZE=size)
            exec(compile(open(sys.argv[0]).read(), os.path.abspath(sys.argv[0]), "exec"))
            sys.exit()
        ranks.add(pid)
    for pid in ranks - {os.wait()[0]}:
        os.kill(pid, signal.SIGTERM)
        os.waitpid(pid, 0)
"""
# What differs from run to run, and the pattern that stands for it.
VARYING = {
    r"\.\.\.": ".*",
    r"\d[\d.]* (?:ns|us|ms|s)\b": r"[\d.]+ \w+",
    r"(?<=\()[\w/]+\.py": r"\S+\.py",
    r"node7": r"\S+",
    r"(?:(?<=rank )|(?<=ranks )|(?<=step ))\d+": None,
    r"\d[\d.]*": r"[\d.]+",
    r"\s+": r"\s+",
    r".": None,
}


def has_shape(printed, shown):
    patterns = list(VARYING.values())
    parts = re.finditer("|".join(f"({varying})" for varying in VARYING), shown.strip())
    shape = "".join(patterns[part.lastindex - 1] or re.escape(part[0]) for part in parts)
    return re.fullmatch(shape.replace(r"\s+.*\s+", r"\s.*"), printed.strip(), re.S)


def steps(*pages):
    """Each command, with the output that is shown under it."""
    text = "".join(block for page in pages for block in blocks(page, "console"))
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M)


@pytest.fixture
def terminal(tmp_path):
    """The options for a shell in a directory that has the guide's programs."""
    shutil.copy(ROOT / "docs/examples/train.py", tmp_path)
    python_program(tmp_path, blocks("docs/guide.md", "python")[0], "server.py")
    programs = tmp_path / "site-packages"  # Findings leave out the frames of such a directory.
    programs.mkdir()
    # Forks keep their parent's command, and one named torchrun would pass for a launcher.
    forking = shlex.join(python_program(programs, TORCHRUN))
    (programs / "torchrun").write_text(f'#!/bin/sh\nexec {forking} "$@"\n')
    (programs / "torchrun").chmod(0o755)
    path = f"{programs}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    return {"cwd": tmp_path, "env": os.environ | {"PATH": path}}


def need_torch():
    if not importlib.util.find_spec("torch"):
        missing("the Python package torch")


def run(command, terminal):
    return subprocess.run(["sh", "-c", command], capture_output=True, text=True, **terminal)


def follow(terminal, commands):
    assert commands
    for command, shown in commands:
        result = run(command, terminal)
        assert result.returncode == 0, result.stderr
        # On a busy machine the steps really are uneven, which adds a finding after those shown.
        forms = result.stdout, result.stdout.partition("\n\nwarning  ")[0]
        assert not shown or any(has_shape(form, shown) for form in forms), result.stdout


def test_it_hangs(terminal):
    need_torch()
    (capture, _), *questions = steps("docs/guide.md#it-hangs")
    (in_readme, _), headline = steps("README.md")
    assert in_readme == capture
    with started(["sh", "-c", capture.removesuffix("&")], **terminal):
        asked = questions[0][0]
        wait_until(lambda: time.sleep(2) or "never entered" in run(asked, terminal).stdout, 180)
        follow(terminal, [*questions, headline, *steps("docs/live.md")])


def test_it_crashed(terminal):
    need_torch()
    follow(terminal, steps("docs/guide.md#it-crashed"))


def test_it_is_slow_and_got_slower(terminal):
    follow(terminal, steps("docs/guide.md#it-is-slow", "docs/guide.md#it-got-slower"))
    assert (terminal["cwd"] / "report.html").stat().st_size


def test_keeping_it_on(terminal):
    follow(terminal, steps("docs/guide.md#keep-it-on-for-good", "docs/analysis.md#show"))
    capture = hs.open(terminal["cwd"] / "trace")
    [join], [fields] = blocks("docs/analysis.md", "sql"), blocks("docs/events.md", "sql")
    assert ("request", "query", 100) in capture.sql(join).fetchall()
    assert ("request", None) in capture.sql(fields).fetchall()


def test_another_rank_or_wording_is_another_shape():
    shown = "rank 1 waited 20 ms\n...\n"
    assert has_shape("rank 1 waited 1.5 s\nmore", shown)
    assert not has_shape("rank 2 waited 1.5 s\nmore", shown)
    assert not has_shape("rank 1 slept 1.5 s\nmore", shown)
