"""`hrrstream capture`, from a program to the readers."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time

import pytest
from collector.support import (
    buffers_of,
    capture,
    children_of,
    lost_rows,
    names,
    records,
    records_so_far,
    started,
    stop,
    tell,
)
from helpers import HRRSTREAM, c_program, cli, need_module, python_program, wait_until

import hrrstream as hs

THREADS_AND_POOL = """
    import multiprocessing, threading, time
    import hrrstream as hs

    def work(worker):
        with hs.span("outer", worker=worker):
            for i in range(200):
                with hs.span("inner", worker=worker, i=i):
                    before = time.time_ns()
                    hs.mark("tick", worker=worker, i=i, before=before, text="é\\"")
                    hs.counter("after", time.time_ns() - before)

    def be_seen():
        # The status of os._exit is known only for a process that the collector met alive.
        hs.mark("started", category="pool")
        assert hs.flush(60)

    if __name__ == "__main__":
        with multiprocessing.get_context("fork").Pool(2, be_seen) as pool:
            pool.map(work, range(4))
            pool.close(); pool.join()
        threads = [threading.Thread(target=work, args=(n,)) for n in range(4, 8)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
"""


def test_every_reader_gets_exactly_the_events_written(tmp_path):
    arrow, polars = need_module("pyarrow.ipc"), need_module("polars")
    capture(tmp_path, THREADS_AND_POOL, "--sink", "arrow", "--sink", "archive", "--sink", "jsonl")
    output = tmp_path / "run"
    files = sorted(output.glob("*/pid-*/*.arrows"))
    rows = [row for path in files for row in arrow.open_stream(path).read_all().to_pylist()]
    assert rows == [row for path in files for row in polars.read_ipc_stream(path).to_dicts()]
    events = hs.open(output)  # noqa: F841 (duckdb finds it by name)
    stored = need_module("duckdb").sql("select * from events order by process, seq").fetchall()
    rows.sort(key=lambda row: (row["process"], row["seq"]))
    assert stored == [tuple(row.values()) for row in rows]
    lines = [x for path in output.glob("*/pid-*/*.jsonl") for x in path.read_bytes().splitlines()]
    assert len(lines) == len(rows)

    rows = [row for row in rows if row["category"] == "user"]
    assert len(rows) == 8 * 601
    by_id = {(row["process"], row["id"]): row for row in rows if row["kind"] == "span"}
    ticks = {worker: [] for worker in range(8)}
    delays = {(row["process"], row["parent"]): row["value"] for row in rows if row["value"]}
    for row in (row for row in rows if row["name"] == "tick"):
        fields = json.loads(row["args"])
        inner = by_id[row["process"], row["parent"]]
        outer = by_id[row["process"], inner["parent"]]
        assert json.loads(inner["args"]) == {"worker": fields["worker"], "i": fields["i"]}
        assert json.loads(outer["args"]) == {"worker": fields["worker"]}
        assert inner["ts"] <= row["ts"] <= inner["ts"] + inner["dur"]
        assert -1e6 < row["ts"] - fields["before"] < delays[row["process"], row["parent"]] + 1e6
        assert fields["text"] == 'é"'
        ticks[fields["worker"]].append(fields["i"])
    assert all(order == list(range(200)) for order in ticks.values())
    assert [(x.complete, x.exit_code) for x in hs.open(output).processes] == [(True, 0)] * 3
    assert not buffers_of(output).exists()


def test_a_cpp_program(tmp_path):
    program = c_program(
        tmp_path,
        """
        #include <hrrstream.hpp>
        int main() {
          HRRS_SPAN("main", "n", 3);
          for (int i = 0; i < 3; i++) HRRS_MARK("tick", "i", i, "text", "a\\xff");
          HRRS_COUNTER("depth", 1.5);
          return 7;
        }
        """,
    )
    cli("capture", "-o", tmp_path / "run", "--sink", "arrow", "--", *program, status=7)
    *inside, main = records(tmp_path / "run")
    assert (main.name, main.args) == ("main", {"n": 3})
    assert [x.args for x in inside[:3]] == [{"i": i, "text": "a\ufffd"} for i in range(3)]
    assert inside[3].value == 1.5
    assert {x.parent for x in inside} == {main.id}
    [process] = hs.open(tmp_path / "run").processes
    assert (process.complete, process.exit_code, process.command) == (True, 7, program)


def test_without_a_command_it_collects_until_interrupted(tmp_path):
    program = python_program(tmp_path, "import hrrstream as hs; hs.mark('hello')")
    with started([*HRRSTREAM, "capture", "--sink", "arrow"], cwd=tmp_path) as collector:
        [output] = shlex.split(re.search("HRRSTREAM_CAPTURE=(.*)", collector.stderr.readline())[1])
        assert re.fullmatch(rf"{tmp_path}/hrrstream-[-\d]+", output)
        for _ in range(2):
            subprocess.run(program, env={**os.environ, "HRRSTREAM_CAPTURE": output}, check=True)
        wait_until(lambda: len(records_so_far(output)) == 2)
        collector.send_signal(signal.SIGINT)
        assert collector.wait() == 0
        assert "2 processes" in collector.stderr.read()
    assert [process.complete for process in hs.open(output).processes] == [True, True]


def test_without_a_command_it_goes_on_after_being_suspended(tmp_path):
    output = tmp_path / "run"
    job = python_program(tmp_path, "import hrrstream as hs; hs.mark('after'); assert hs.flush(60)")
    with started([*HRRSTREAM, "capture", "-o", output]) as collector:
        assert "HRRSTREAM_CAPTURE=" in collector.stderr.readline()
        for _ in range(3):
            stop(collector)
            time.sleep(0.2)  # The fault needs a stop that outlasts the wait for signals.
            collector.send_signal(signal.SIGCONT)
            subprocess.run(job, env={"HRRSTREAM_CAPTURE": str(output)}, check=True)
        collector.send_signal(signal.SIGINT)
        assert collector.wait() == 0
    assert names(output) == ["after"] * 3


@pytest.mark.parametrize("on_full", ["wait", "drop"])
def test_eight_threads_and_the_smallest_buffer(tmp_path, on_full):
    source = """
        import threading, hrrstream as hs
        def work():
            for i in range(5000):
                with hs.span("span", i=i):
                    hs.mark("mark", i=i)
        for _ in range(8): threading.Thread(target=work).start()
    """
    result = capture(
        tmp_path, source, "--buffer-size=8K", "--on-full", on_full, "--no-trace=gc", "--strict",
        status=int(on_full == "drop"),
    )  # fmt: skip
    [process] = hs.open(tmp_path / "run").processes
    stored = [x for x in records(tmp_path / "run") if x.kind != "loss"]
    assert len(stored) + process.lost == 80_000
    assert lost_rows(tmp_path / "run") == process.lost
    assert process.complete == (process.lost == 0) == (on_full == "wait")
    assert f"{process.lost:,} lost" in result.stderr


def test_odd_values_spoil_nothing(tmp_path):
    source = """
        import numpy, hrrstream as hs
        class Hostile:
            def __repr__(self): raise RuntimeError
        odd = ['"\\\\', "a\\0b", "\\ud800", float("nan"), 1 << 80, b"\\xff", numpy.float32(1.5),
               object(), Hostile(), "x" * (20 << 20)]
        for i, value in enumerate(odd):
            hs.mark("odd", i=i, value=value)
            hs.mark("neighbour", i=i)
    """
    need_module("numpy")
    capture(tmp_path, source, "--sink", "arrow", "--sink", "jsonl", "--buffer-size", "64K")
    rows = records(tmp_path / "run")
    assert [x.args for x in rows[1::2]] == [{"i": i} for i in range(10)]
    values = [x.args["value"] for x in rows[::2]]
    assert (values[0], values[1], values[6]) == ('"\\', "a\0b", 1.5)
    assert values[9].startswith("xxx") and "cut" in json.dumps(rows[18].args)
    [arrows] = (tmp_path / "run").glob("*/*/*.arrows")
    [jsonl] = (tmp_path / "run").glob("*/*/*.jsonl")
    lines = [json.loads(line) for line in jsonl.read_bytes().splitlines()]
    assert len(need_module("polars").read_ipc_stream(arrows)) == len(lines)


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["--", "no-such-program"], 127, "command not found"),
        (["--", "/"], 126, "Permission denied"),
        (["--sink", "arow"], 2, "no sink 'arow'"),
        (["--sink", "archive,arrow"], 2, "repeat --sink"),
        (["--trace", "pyton"], 2, "python"),
        (["--buffer-size", "1T"], 2, "32 MiB"),
        (["--keep", "0"], 2, "--keep"),
        (["--grace", "soon"], 2, "not a duration"),
        (["-o", ""], 2, "empty"),
        (["-o", "/dev/null/run"], 1, "cannot write"),
        (["--buffer-dir", "/dev/null/buffers"], 1, "buffer directory"),
    ],
)
def test_mistakes_get_one_line_before_anything_starts(tmp_path, words, status, cause):
    command = [] if "--" in words else ["--", "touch", "ran"]
    [line] = cli("capture", *words, *command, status=status, cwd=tmp_path).stderr.splitlines()
    assert cause in line
    assert not list(tmp_path.iterdir())


def test_another_run_is_refused_unless_appended(tmp_path):
    source = "import hrrstream as hs; hs.mark('hello')"
    capture(tmp_path, source)
    assert "--append" in capture(tmp_path, source, status=1).stderr
    capture(tmp_path, source, "--append")
    assert names(tmp_path / "run") == ["hello", "hello"]


def test_a_silent_source_is_explained_and_strict_fails(tmp_path):
    result = capture(tmp_path, "", "--trace", "log", "--strict", status=1)
    assert "log recorded nothing" in result.stderr
    source = "import logging; logging.warning('hello')"
    assert "nothing" not in capture(tmp_path, source, "--trace=log", "--strict", "--append").stderr


def test_flush_returns_once_the_files_have_the_rows(tmp_path):
    source = "import hrrstream as hs; hs.mark('early'); hs.flush(60); print(flush=True); input()"
    program = python_program(tmp_path, source)
    with started([*HRRSTREAM, "capture", "-o", tmp_path / "run", *program]) as running:
        running.stdout.readline()
        assert [record.name for record in records_so_far(tmp_path / "run")] == ["early"]
        tell(running)
        assert running.wait() == 0


def test_the_demo(tmp_path):
    demo = [sys.executable, "-m", "hrrstream", "demo", "--workers=2", "--steps=3"]
    result = cli("capture", "-o", "run", "--", *demo, cwd=tmp_path)
    assert result.stderr.splitlines()[-1] == "hrrstream: next: hrrstream summary run"
    steps = [(x.rank, x.args["step"]) for x in records(tmp_path / "run") if x.name == "step"]
    assert sorted(steps) == [(rank, step) for rank in range(2) for step in range(3)]
    assert all(process.complete for process in hs.open(tmp_path / "run").processes)


def test_the_demo_ends_when_a_worker_is_killed():
    with started([*HRRSTREAM, "demo", "--hang"]) as demo:
        os.kill(wait_until(lambda: children_of(demo.pid))[0], signal.SIGKILL)
        assert "was killed" in demo.stderr.read()
        assert demo.wait() == 1


def test_the_flight_recorder_keeps_the_newest_rows(tmp_path):
    source = "import hrrstream as hs\nfor i in range(200_000): hs.mark('tick', i=i)"
    capture(tmp_path, source, "--sink=arrow", "--max-size=2M", "--buffer-size=64K")
    kept = [record.args["i"] for record in records_so_far(tmp_path / "run")]
    assert kept[0] > 0 and kept == list(range(kept[0], 200_000))
