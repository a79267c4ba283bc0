"""Captures that meet a limit: the flight recorder's age, a blob's size, the job's memory."""

import contextlib
import os
import shlex
from pathlib import Path

import pytest
from collector.support import capture, capturing, names, records, records_so_far, tell
from helpers import cli, python_program, wait_until

import hrrstream as hs


def test_keep_deletes_old_rows_but_not_the_place_of_a_hang(tmp_path):
    source = """
        import select, hrrstream as hs
        hs.begin("hung")
        hs.mark("old")
        hs.flush()
        print(flush=True)
        while not select.select([0], [], [], 0.1)[0]:
            hs.mark("beat", category="heart")
        hs.mark("new")
    """
    output = tmp_path / "run"
    with capturing(tmp_path, source, "--keep", "3s") as running:
        running.stdout.readline()
        wait_until(lambda: not records_so_far(output))
        assert "hung" in cli("status", output).stdout
        tell(running)
        assert running.wait() == 0
    assert names(output) == ["new", "hung"]
    assert hs.open(output).lost == 0
    info = cli("info", output)
    assert "rotated" in info.stdout + info.stderr


def test_the_advice_on_a_loss_fits_its_cause(tmp_path):
    said = capture(tmp_path, "import hrrstream as hs; hs.blob(bytes(65 << 20))").stderr
    assert "1 event was lost, as the `loss` rows tell (blob); a blob holds at most 64 MiB" in said


@pytest.fixture
def small_cgroup():
    """A memory cgroup inside the present one, so that the limits of that still hold."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    groups = {controllers: group for _, controllers, group in lines}
    if "memory" in groups:
        parent, limit = f"memory{groups['memory']}", "memory.limit_in_bytes"
        no_swap = "memory.swappiness"
    else:
        parent, limit, no_swap = f".{groups.get('', '')}", "memory.max", "memory.swap.max"
    group = Path("/sys/fs/cgroup", parent, f"hrrstream-test-{os.getpid()}")
    with contextlib.ExitStack() as stack:
        try:
            group.mkdir()
            stack.callback(group.rmdir)
            with (group / limit).open("r+") as file:
                file.write("64M")
        except OSError as error:
            pytest.skip(f"needs a memory cgroup of its own ({error.strerror})")
        with contextlib.suppress(OSError):
            (group / no_swap).write_text("0")
        yield group


@pytest.mark.parametrize(
    ("ending", "by_oom"),
    [("hoard = [b'x' * 2**20 for _ in range(512)]", True), ("os.kill(os.getpid(), 9)", False)],
)
def test_a_real_oom_kill(tmp_path, small_cgroup, ending, by_oom):
    source = f"""
        import os, hrrstream as hs
        with hs.span("load"):
            hs.mark("last words")
            hs.flush()
            {ending}
    """
    program = shlex.join(python_program(tmp_path, source))
    script = f"echo $$ > {shlex.quote(str(small_cgroup))}/cgroup.procs && exec {program}"
    result = cli("capture", "-o", tmp_path / "run", "--", "sh", "-c", script, status=137)
    assert ("the OOM killer" in result.stderr) == by_oom
    [process] = hs.open(tmp_path / "run").processes
    assert (process.signal, process.oom_killed) == (9, by_oom)
    rows = records(tmp_path / "run")
    assert [(row.name, row.dur) for row in rows] == [("last words", None), ("load", None)]
