"""The `stack` source, and how `status` and the report show stacks and crashes."""

import itertools
import json
import os
import re
import signal
import subprocess
import sys

import pytest
from collector.support import started, state_of, tell
from helpers import HRRSTREAM, cli, need_program, python_program, wait_until

import hrrstream as hs
from hrrstream.sources.collector._stack import StackObserver
from hrrstream.sources.collector._stack_schedule import Schedule, TimeBudget
from hrrstream.system import _image, _stacks
from hrrstream.system._stacks import refusal_by_yama

# One job holds every case, so that the tests wait for the five seconds only twice.
JOB = """
import ctypes, gc, os, signal, subprocess, sys, threading, time
import hrrstream as hs

def fork(work):
    if not (pid := os.fork()):
        work()
    return pid

def idle_worker(): time.sleep(600)
def holding_gil(): ctypes.PyDLL(None).sleep(600)
def stopped(): os.kill(os.getpid(), signal.SIGSTOP)
def stepping():
    while True:
        hs.mark("step"), time.sleep(0.1)
def beating():
    while True:
        hs.mark("beat"), time.sleep(0.5)
def failing(): raise OSError("<b>disk\\x1b[2J gone")
def deadlocked(): sys.stdin.readline()

pids = {f"{work.__name__}{n}": fork(work) for n, work in enumerate(
    [idle_worker, idle_worker, holding_gil, stopped, stepping])}
pids["bare"] = subprocess.Popen([sys.executable, "-I", "-c", "import time; time.sleep(600)"]).pid
pids["sleep"] = subprocess.Popen(["sleep", "600"]).pid
threading.Thread(target=failing).start()
threading.Thread(target=beating, name="beat", daemon=True).start()
print(__import__("json").dumps(pids | {"main": os.getpid()}), flush=True)
for turn in range(2):
    hs.mark("turn")
    deadlocked()
"""


def functions(stack):
    return [frame["function"] for frame in stack["args"]["frames"]]


def states(address, *options):
    lines = cli("status", address, "--json", *options).stdout.splitlines()
    return {state["pid"]: state for state in map(json.loads, lines)}


@pytest.mark.filterwarnings("ignore::hrrstream.CaptureWarning")
def test_a_hung_job_has_its_stacks_stored_and_shown(tmp_path):
    run, pipe = tmp_path / "run", subprocess.PIPE
    command = [*HRRSTREAM, "capture", "-o", run, "--", *python_program(tmp_path, JOB)]
    capture = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
    pids = json.loads(capture.stdout.readline())
    main = pids["main"]

    def stored(pid):
        rows = hs.open(run).records()
        return [row for row in rows if (row.category, row.tid) == ("stack", pid)]

    try:
        still = [pid for name, pid in pids.items() if name not in ("stepping4", "sleep")]
        wait_until(lambda: all(map(stored, still)))
        capture.stdin.write("\n"), capture.stdin.flush()
        wait_until(lambda: len(stored(main)) == 2)
        first, again = stored(main)
        assert first.args == again.args and (first.kind, first.name) == ("mark", "stack")
        line = JOB.splitlines().index("def deadlocked(): sys.stdin.readline()") + 1
        innermost = {"function": "deadlocked", "file": str(tmp_path / "job.py"), "line": line}
        assert first.args["frames"][0] == innermost
        assert stored(pids["stepping4"]) == []
        assert stored(pids["holding_gil2"])[0].args["holds_gil"]
        assert stored(pids["stopped3"])[0].args["frames"][0]["function"] == "stopped"

        fresh = states(run, "--stacks")
        assert functions(fresh[pids["stepping4"]]["stacks"][0])[0] == "stepping"
        assert [functions(x)[0] for x in fresh[main]["stacks"]] == ["deadlocked", "beating"]
        assert fresh[pids["stopped3"]]["state"] == "stopped"
        assert fresh[pids["bare"]]["last_event_ts"] is None
        assert [row["name"] for row in fresh[main]["crashes"]] == ["OSError"]
        shown = cli("status", run, "--stacks").stdout
        assert f"pids {pids['idle_worker0']}, {pids['idle_worker1']}  main thread" in shown
        assert shown.count("idle_worker (") == 1 and "holds the GIL" in shown
    finally:
        for pid in pids.values():
            os.kill(pid, signal.SIGKILL)
        closing = capture.communicate()[1]
    assert "cannot read" not in closing
    assert {process.pid for process in hs.open(run).processes} == set(pids.values())
    assert len(stored(pids["idle_worker0"])) == 1

    last = states(run)[main]
    assert [functions(x)[0] for x in last["stacks"]] == ["deadlocked", "beating"]
    assert [row["name"] for row in last["crashes"]] == ["OSError"]
    shown = cli("status", run).stdout
    assert "last seen in deadlocked (" in shown and "OSError: <b>disk" in shown
    assert "\x1b" not in shown
    assert "deadlocked (" in cli("status", run, "--stacks").stdout
    cli("report", run, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "deadlocked (" in page and "OSError: &lt;b&gt;disk" in page and "<b>disk" not in page


def test_status_of_a_process_that_never_heard_of_us():
    source = (
        "def down(n): down(n - 1) if n else bottom()\ndef bottom(): input('ready\\n')\ndown(500)"
    )
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", source], stdin=pipe, stdout=pipe) as process:
        process.stdout.readline()
        (stack,) = states(process.pid)[process.pid]["stacks"]
        native = cli("status", process.pid, "--native").stdout
        process.kill()
    names = functions(stack)
    assert (names[0], names[112], names[-1]) == ("bottom", "[375 frames cut]", "<module>")
    assert "libc" in native and "bottom (<string>:2)" in native
    assert "there is no process" in cli("status", process.pid, status=1).stderr
    with subprocess.Popen(["cat"], stdin=pipe) as other:
        assert "does not run Python" in cli("status", other.pid, status=1).stderr


def test_each_python_and_its_forks_name_the_collector_to_yama(tmp_path):
    def calls(*options):
        log = tmp_path / "calls"
        strace = [need_program("strace"), "-f", "--seccomp-bpf", "-e", "trace=prctl", "-o", log]
        job = [sys.executable, "-c", "import os; os.fork() and os.wait()"]
        capture = [*HRRSTREAM, "capture", "-o", tmp_path / str(len(options)), *options, "--", *job]
        subprocess.run([*strace, *capture], check=True, capture_output=True)
        (collector,) = re.findall(r"(\d+) +prctl\(PR_SET_CHILD_SUBREAPER", log.read_text())
        named = re.findall(r"(\d+) +prctl\(PR_SET_PTRACER, (\d+)", log.read_text())
        return {caller: reader == collector for caller, reader in named}

    assert list(calls().values()) == [True, True]
    assert calls("--no-trace", "stack") == {}


def readings(schedule, until, *, changed=False):
    times = []
    while schedule.due <= until:
        times.append(schedule.due)
        schedule.note_reading(schedule.due, changed)
    return times


def test_readings_back_off_until_the_process_moves_on():
    schedule = Schedule(0)
    assert readings(schedule, 900) == [5, 10, 20, 40, 80, 160, 320, 560, 800]
    schedule.note_cpu(100, 901), schedule.note_cpu(0, 910)
    assert readings(schedule, 930) == [915, 920, 930]
    schedule.note_event(940)
    assert readings(schedule, 1050, changed=True) == [945, 950, 960, 980, 1010, 1040]


def test_reading_takes_a_bounded_share_of_the_time():
    allowance, spent = TimeBudget(0), 0
    for tenth in range(36_000):
        if allowance.is_left(tenth / 10):
            allowance.spend(0.1)
            spent += 0.1
    assert spent == pytest.approx(10 + 0.02 * 3600, abs=0.2)


def test_the_doctor_knows_what_yama_allows():
    assert [bool(refusal_by_yama(scope)) for scope in range(4)] == [False, False, True, True]
    checks = map(json.loads, cli("doctor", "--json").stdout.splitlines())
    assert "py-spy" in next(x for x in checks if x["name"] == "stack")["detail"]


def test_a_process_that_has_not_run_is_not_read_again(monkeypatch):
    readings, stored = [], []
    read_stacks = _stacks.read_stacks
    monkeypatch.setattr(
        _stacks, "read_stacks", lambda *a, **k: readings.append(a) or read_stacks(*a, **k)
    )
    observer = StackObserver(lambda _, rows: stored.append(rows[0].fields["frames"][0]["function"]))
    source = "def first(): input('\\n')\ndef second(): input('\\n')\nfirst(), second()"
    with started([sys.executable, "-c", source]) as job:

        def read_twice():
            job.stdout.readline()
            wait_until(lambda: state_of(job.pid) == "S")
            for _ in range(2):
                observer._targets[1].schedule.due = 0
                observer._read_those_due()

        observer.seen(hs.Process(process=1, host="here", pid=job.pid), job.pid)
        # The first look finds nothing, as when the collector is out of descriptors.
        looks, mapped_files = itertools.count(), _image.mapped_files
        monkeypatch.setattr(
            _image, "mapped_files", lambda pid: mapped_files(pid) * bool(next(looks))
        )
        read_twice()
        tell(job)
        read_twice()
        tell(job)
    assert (stored, len(readings)) == (["first", "second"], 2)
