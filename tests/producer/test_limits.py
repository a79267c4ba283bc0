import subprocess

import pytest
from helpers import cli, python_program

import hrrstream as hs

MIB = 1024  # in KiB, which is what the programs print


@pytest.fixture
def run(program, tmp_path):
    """Gives the numbers that the program printed, its capture, and its count of rows."""

    def start(scenario, count):
        command = [*program("limits.cpp"), scenario, count]
        result = cli("capture", "-o", tmp_path / "run", "--no-trace", "process", "--", *command)
        capture = hs.open(tmp_path / "run")
        assert capture.lost == 0
        return list(map(int, result.stdout.split())), capture, sum(map(len, capture.batches()))

    return start


def test_a_thousand_busy_threads_fit_in_64_mib(run):
    [buffers], _, rows = run("threads", 1000)
    assert rows == 1000 * 2000
    assert buffers < 64 * MIB


def test_short_threads_leak_nothing(run):
    (mappings, buffers), _, rows = run("short_threads", 10_000)
    assert rows == 10_000
    assert mappings < 100 and buffers < 4 * MIB


def test_names_past_the_table_travel_inline(run):
    (_, buffers), capture, rows = run("names", 1_000_000)
    assert rows == 1_000_000
    assert buffers < 32 * MIB
    wrong = "select count(*) from events where name != 'name ' || (args->>'n')"
    assert capture.sql(wrong).fetchall() == [(0,)]


def test_spans_past_the_cap_become_uncertain_rows(run):
    (_, buffers), capture, rows = run("unended", 1_000_000)
    assert rows == 1_000_000
    assert buffers < 48 * MIB
    counts = "select count(distinct id), count(dur), count(*) filter (args is null) from events"
    assert capture.sql(counts).fetchall() == [(1_000_000, 0, 65536)]


def test_a_limit_on_file_size_is_a_counted_loss_and_no_signal(program, capture):
    _, rows, [process] = capture([*program("limits.cpp"), "file_size", 4096])
    assert {(row.kind, row.name) for row in rows} == {("loss", "no_space")}
    assert process.lost == 100


def test_a_drain_short_of_descriptors_finishes_nothing_unread(tmp_path):
    job = """
        import os, resource, select, subprocess, sys
        from hrrstream import _native

        os.mkdir("buffers", 0o700)
        buffers = os.path.abspath("buffers")
        lists = dict.fromkeys(["categories", "sources", "devices", "variables"], [])
        drain = _native.Drain(
            buffers.encode(), output=b"out", half_bytes=65536, wait_when_full=True, **lists
        )

        def steps():
            select.select([drain.fileno()], [], [], 0.2)
            return drain.take()

        child = subprocess.Popen(
            [sys.executable, "-c", "import hrrstream as hs; input(); hs.mark('late')"],
            stdin=subprocess.PIPE, env={"HRRSTREAM_BUFFERS": buffers},
        )
        while not (first := steps()):
            pass
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        child.stdin.write(b"\\n")
        child.stdin.flush()
        child.wait()
        drain.finish(first[0].process)
        assert not any(step.final for step in steps())
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        while not (last := [step for step in steps() if step.final]):
            pass
        print(last[0].events, last[0].lost)
    """
    assert subprocess.check_output(python_program(tmp_path, job), cwd=tmp_path).split() == [
        b"1",
        b"0",
    ]
