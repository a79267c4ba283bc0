import json
import os
import re
import signal
import subprocess

import pytest
from helpers import HRRSTREAM, cli, wait_until

import hrrstream as hs

STEADY = """
import threading
def emit():
    for i in range(10**9):
        if stop.is_set():
            return
        hs.mark("tick", i=i)
        if i % 20 == 0:
            time.sleep(0.001)
stop = threading.Event()
threading.Thread(target=emit).start()
"""


def test_follows_a_directory_with_a_long_path_until_the_end(tmp_path, start_job, start_tail):
    job = start_job(output=tmp_path / ("a" * 200) / ("b" * 200))
    job.do("hs.mark('before'); hs.flush()")
    tail = start_tail(job.output, "--json", "--category", "user")
    tail.join(job)
    job.do("with hs.span('step', n=1): hs.counter('depth', 3)")
    job.finish()
    records = [record for record in tail.records() if record["name"] != "hello"]
    assert [(r["name"], r["args"], r["value"]) for r in records] == [
        ("depth", None, 3),
        ("step", {"n": 1}, None),
    ]
    assert tail.messages == ""


def test_lines_are_aligned_and_cannot_steer_a_terminal(job):
    job.do(r"hs.mark('a\x1b[2Jb', note='x\ny\x9b'); hs.counter('日本語', 2.5)")
    job.do("hs.record('slow', 10**18, 10**18 + 15 * 10**8)")
    job.finish()
    text = cli("tail", job.output, "--from-start", "--category", "user").stdout
    mark, counter, span = text.splitlines()
    assert r"a\x1b[2Jb" in mark and r"note=x\ny\x9b" in mark
    assert mark.index("mark") + 4 == counter.index("= 2.5") + 5 + 3 == span.index("1.5 s") + 5
    coloured = cli("tail", job.output, "--from-start", "--category", "user", "--color", "always")
    assert coloured.stdout != text == re.sub("\x1b\\[\\d+m", "", coloured.stdout)


def test_filters(start_job, start_tail):
    job = start_job(env={"RANK": "3", "WORLD_SIZE": "4", "TORCHELASTIC_RUN_ID": "x"})
    wanted = {
        ("--name", "req*"): ["request", "request2"],
        ("--category", "db"): ["query"],
        ("--external", "r-1"): ["request"],
        ("--slower-than", "500ms", "--category", "user,db"): ["request2"],
        ("--rank", "2-3", "--name", "query"): ["query"],
    }
    # By address, so that the collector does the filtering of the past too.
    address = job.collector["socket"]
    witnesses = [start_tail(address, "--json", "--from-start", *options) for options in wanted]
    job.do("with hs.external_id('r-1'): hs.record('request', 10**18, 10**18 + 5)")
    job.do("hs.record('request2', 10**18, 10**18 + 10**9); hs.mark('query', category='db')")
    wait_until(lambda: all(tail.text for tail in witnesses))
    job.finish()
    for nobody in ("--rank", "1"), ("--pid", "1"):
        assert cli("tail", job.output, "--from-start", *nobody).stdout == ""
    found = [[record["name"] for record in tail.records()] for tail in witnesses]
    assert found == list(wanted.values())


@pytest.mark.parametrize("sink", ["archive", "arrow"])
@pytest.mark.parametrize("by", ["directory", "address"])
def test_from_start_joins_the_live_stream_exactly(start_job, start_tail, sink, by):
    job = start_job("--sink", sink)
    job.do(STEADY)
    job.do("time.sleep(0.1); hs.flush()")
    address = job.output if by == "directory" else job.collector["socket"]
    tail = start_tail(address, "--json", "--from-start")
    tail.join(job)
    job.do("stop.set()")
    job.finish()
    stored = [(r.process, r.seq) for r in hs.open(job.output).records()]
    assert [(r["process"], r["seq"]) for r in tail.records()] == stored
    assert tail.messages == ""


def test_from_start_states_the_gap_when_the_files_are_gone(job, start_tail):
    job.do("for i in range(100): hs.mark('early')\nhs.flush()")
    job.delete_events()
    tail = start_tail(job.collector["socket"], "--json", "--from-start")
    tail.join(job)
    job.finish()
    records = tail.records()
    assert f"missed {records[0]['seq']} events" in tail.messages
    assert records[0]["seq"] >= 100


def test_tree_shows_a_match_with_its_descendants_in_other_processes_too(job, start_tail):
    tail = start_tail(job.output, "--tree", "--json", "--name", "request")
    tail.join(job, "with hs.span('request'): hs.mark('hello')")
    job.do(
        """
with hs.span("other"):
    hs.mark("outside")
with hs.span("request", n=1) as request:
    with hs.span("query"):
        hs.mark("row")
    hs.flush()
    token = request.token
    if (child := os.fork()) == 0:
        with hs.span("remote", parent=token):
            pass
        hs.flush()
        os._exit(0)
    os.waitpid(child, 0)
"""
    )
    job.finish()
    tree = [(record["depth"], record["name"]) for record in tail.records()]
    assert tree[-4:] == [(0, "request"), (1, "query"), (2, "row"), (1, "remote")]
    assert {name for _, name in tree[:-4]} == {"request", "hello"}
    text = cli("tail", job.output, "--tree", "--from-start", "--name", "other").stdout
    assert re.search(r"user     other .*\n.*user       outside ", text)


@pytest.mark.parametrize("events", [1, 500_000])
def test_ends_cleanly_on_a_closed_pipe_whether_the_job_is_quiet_or_busy(job, events):
    job.do(f"for _ in range({events}): hs.mark('only')\nhs.flush()")
    words = [*HRRSTREAM, "tail", job.output, "--from-start", "--name", "only"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as tail:
        assert b"only" in tail.stdout.readline()
        tail.stdout.close()
        assert (tail.wait(), tail.stderr.read()) == (0, b"")


def test_a_finished_capture(job):
    job.do("hs.mark('past')")
    job.finish()
    result = cli("tail", job.output)
    assert result.stdout == "" and "has ended; --from-start" in result.stderr
    result = cli("tail", job.output, "--from-start", "--json", "--name", "past")
    assert (json.loads(result.stdout)["name"], result.stderr) == ("past", "")


def test_merges_collectors_including_one_that_starts_later(start_job, start_tail):
    def rank(number):
        return start_job(env={"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": number})

    first = rank("0")
    tail = start_tail(first.output, "--json", "--category", "user")
    tail.join(first)
    second = rank("1")
    second.do("hs.mark('second')")
    second.finish()
    first.do("hs.mark('first')")
    first.finish()
    seen = [(r["rank"], r["name"]) for r in tail.records() if r["name"] != "hello"]
    assert sorted(seen) == [(0, "first"), (1, "second")]


def test_says_so_when_the_collector_is_killed(job, start_tail):
    tail = start_tail(job.output, "--json")
    tail.join(job)
    os.killpg(job.capture.pid, signal.SIGKILL)
    tail.records(status=1)
    assert "lost the collector" in tail.messages and "hrrstream repair" in tail.messages


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["status", "nowhere"], 1, "nowhere does not exist"),
        (["status", "."], 1, "holds no capture"),
        (["status", "unix:nowhere"], 1, "cannot reach unix:nowhere"),
        (["tail", "tcp://localhost"], 2, "is not an address"),
        (["tail", "ftp://x"], 2, "cannot watch"),
        (["tail", ".", "--rank", "3-1"], 2, "--rank takes numbers"),
        (["tail", ".", "--slower-than", "fast"], 2, "is not a duration"),
        (["top", ".", "--interval", "0"], 2, "--interval"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, words, status, message):
    [line] = cli(*words, status=status, cwd=tmp_path).stderr.splitlines()
    assert message in line


def test_watches_a_replay_by_the_clock_of_the_capture(job, start_tail, tmp_path):
    job.do("op = hs.begin('held'); hs.mark('first'); hs.flush(); time.sleep(0.5); hs.flush()")
    job.finish()
    copy = tmp_path / "copy"
    words = ["replay", job.output, "-o", copy, "--sink", "archive", "--speed", "0.25"]
    with subprocess.Popen([*HRRSTREAM, *words]) as replay:
        try:
            wait_until(lambda: list(copy.glob("*/collector-*.json")))
            tail = start_tail(copy, "--json", "--from-start")
            [state] = wait_until(lambda: cli("status", copy, "--json").stdout.splitlines())
            records = tail.records()
        finally:
            replay.kill()
    original = hs.open(job.output)
    assert json.loads(state)["as_of_ts"] <= original.processes[0].end_ts
    assert [record["seq"] for record in records] == [record.seq for record in original.records()]
