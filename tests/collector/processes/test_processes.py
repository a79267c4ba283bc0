"""Processes as seen from outside."""

import os
import signal
import subprocess
import time
import warnings
from unittest import mock

import pytest
from collector.support import (
    buffers_of,
    capture,
    capturing,
    records,
    records_so_far,
    started,
    state_of,
    stop,
    tell,
)
from helpers import HRRSTREAM, c_program, cli, python_program, unshare, wait_until

import hrrstream as hs
from hrrstream import _native
from hrrstream.collector._limits import Limits
from hrrstream.collector.processes import _monitor, _sampler
from hrrstream.collector.processes._monitor import Monitor, Probes
from hrrstream.collector.processes._reach import Reach
from hrrstream.collector.processes._roster import Roster
from hrrstream.collector.processes._sampler import SAMPLE_SECONDS
from hrrstream.system import _procfs


def collector_that_sees(output, probes, **options):
    return hs.Collector(output, own_process=False, **options)._with_limits(Limits(probes=probes))


def spans(output):
    return [x for x in records(output, "process") if x.kind == "span"]


def test_a_tree_with_no_hrrstream_code(tmp_path):
    source = """
        import os, subprocess, time
        input()
        child = subprocess.Popen(["sleep", "600"])
        memory = b"x" * (64 << 20)
        open(os.devnull, "wb").write(memory)
        until = time.process_time() + 0.2
        while time.process_time() < until: pass
        print(child.pid, flush=True); input()
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        os._exit(5)
    """
    output = tmp_path / "run"

    def highest(name):
        rows = records_so_far(output, "process")
        return max((x.value for x in rows if x.name == name), default=0)

    with capturing(tmp_path, source, "--no-trace=gc,crash") as running:
        wait_until(lambda: highest("rss_bytes"))
        stop(running)  # It could meet the child before exec, or while that is still loading.
        tell(running)
        child = int(running.stdout.readline())
        wait_until(lambda: state_of(child) == "S")
        running.send_signal(signal.SIGCONT)
        wait_until(lambda: min(highest("rss_bytes"), highest("write_bytes")) >= 64 << 20)
        wait_until(lambda: any(x.pid == child for x in records_so_far(output, "process")))
        tell(running)
        assert running.wait() == 5
    assert highest("cpu_percent") > 0 and highest("read_bytes") > 0
    parent, sleeper = sorted(hs.open(output).processes, key=lambda x: x.pid == child)
    assert (parent.exit_code, parent.complete) == (5, True)
    assert (sleeper.signal, sleeper.complete, sleeper.parent_pid) == (9, False, parent.pid)
    [span] = [x for x in spans(output) if x.pid == child]
    assert (span.name, span.args) == ("sleep", {"command": "sleep 600", "signal": 9})
    assert span.ts + span.dur == sleeper.end_ts
    counters = [x for x in records(output, "process") if x.pid == child and x.kind == "counter"]
    assert len({(x.name, x.value) for x in counters}) == len(counters)


def test_the_process_source_can_be_left_out(tmp_path):
    capture(tmp_path, "import hrrstream as hs; hs.mark('only')", "--no-trace", "process,gc,stack")
    assert [x.name for x in records(tmp_path / "run", None)] == ["only"]
    assert [x.exit_code for x in hs.open(tmp_path / "run").processes] == [0]


def test_exec_gives_each_program_a_row(tmp_path):
    source = """
        import os, sys, hrrstream as hs
        hs.mark(f"stage {len(sys.argv)}")
        if len(sys.argv) < 3:
            os.execv(sys.executable, [sys.executable, *sys.argv, "more"])
        sys.exit(4)
    """
    capture(tmp_path, source, status=4)
    processes = sorted(hs.open(tmp_path / "run").processes, key=lambda x: len(x.command))
    assert [(x.exit_code, x.complete) for x in processes] == [(None, True), (None, True), (4, True)]
    assert len({x.pid for x in processes}) == 1
    stages = {x.process: x.name for x in records(tmp_path / "run")}
    assert [stages[x.process] for x in processes] == ["stage 1", "stage 2", "stage 3"]


def test_a_script_that_runs_exec_late_gets_its_new_command():
    monitor = Monitor([], Probes(), on_found=id, on_sample=lambda *_: None, on_ended=id)
    with started(["sh", "-c", "echo; read line; exec cat"]) as script:
        script.stdout.readline()
        watched = monitor.watch(script.pid)
        watched.sampler.interval = SAMPLE_SECONDS
        tell(script)
        wait_until(lambda: state_of(script.pid) == "S" and _procfs.command(script.pid) == ["cat"])
        monitor.measure(watched)
    monitor.close()
    assert watched.command == ["cat"]


def test_a_dormant_process_is_not_read_until_it_runs(monkeypatch):
    samples, reads, clock = [], [], [time.monotonic()]
    probes = Probes(status=lambda pid: reads.append(pid) or _procfs.status(pid))
    monitor = Monitor(
        [], probes, on_found=id, on_sample=lambda _, x: samples.append(x), on_ended=id
    )

    def sample():
        clock[0] += 5
        with monkeypatch.context() as patch:
            patch.setattr(_sampler, "time", mock.Mock(monotonic=lambda: clock[0]))
            patch.setattr(_monitor, "time", _sampler.time)
            list(monitor.sample())
        return samples[-1]

    with started(["cat"]) as cat:
        wait_until(lambda: state_of(cat.pid) == "S" and _procfs.command(cat.pid) == ["cat"])
        monitor.watch(cat.pid)
        wait_until(lambda: sample() is None)
        reads.clear()
        assert [sample() for _ in range(7)] == [None] * 6 + [{}] and reads == [cat.pid]
        assert sample() is None
        stop(cat)
        assert sample()["stopped"] == 1
        os.kill(cat.pid, signal.SIGCONT)
    monitor.close()


@pytest.mark.parametrize(
    ("first", "readings"), [((), [1]), ((signal.SIGTERM, signal.SIGCONT), [1, 0])]
)
def test_a_process_that_is_killed_while_stopped_never_seems_to_have_gone_on(first, readings):
    samples = []
    monitor = Monitor(
        [], Probes(), on_found=id, on_sample=lambda _, x: samples.append(x), on_ended=id
    )
    with started(["cat"]) as cat:
        stop(cat)
        monitor.measure(watched := monitor.watch(cat.pid))
        for number in first or [signal.SIGKILL]:
            os.kill(cat.pid, number)
        wait_until(lambda: state_of(cat.pid) == "Z")
        monitor.end(watched)
    monitor.close()
    assert [x["stopped"] for x in samples if "stopped" in x] == readings


def test_kills_are_counted_past_those_that_are_kept_and_broken_pipes_are_none(tmp_path):
    source = """
        import os, signal, hrrstream as hs
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        children = [(os.fork() or hs.mark("up") or signal.pause()) for _ in range(114)]
        input()
        for index, child in enumerate(children):
            os.kill(child, signal.SIGPIPE if index < 6 else signal.SIGTERM)
    """
    with capturing(tmp_path, source, "--grace=60s") as running:
        wait_until(lambda: len(records_so_far(tmp_path / "run")) == 114)
        assert "by SIGTERM and 103 more\n" in running.communicate("\n")[1]


def test_two_processes_with_one_key_do_not_stop_the_collector(tmp_path):
    """As when a pid namespace ends, and another takes its inode within one clock tick."""
    collector = collector_that_sees(tmp_path, Probes(key=lambda *_: _procfs.Key(1, 2, 3)))
    with collector, started(["cat"]) as first, started(["cat"]) as second:
        collector._session.with_monitor(lambda x: (x.watch(first.pid), x.watch(second.pid)))
    assert collector.stats().warnings == []


def test_os_exit_is_not_an_end_in_order(tmp_path):
    capture(tmp_path, "import os, hrrstream as hs; op = hs.begin('open'); os._exit(0)")
    [process] = hs.open(tmp_path / "run").processes
    assert (process.exit_code, process.complete) == (0, False)
    assert [(x.name, x.dur) for x in records(tmp_path / "run")] == [("open", None)]


def test_pid_namespaces_that_repeat_a_pid(tmp_path):
    program = python_program(tmp_path, "import hrrstream as hs; hs.mark('hello')")
    contained = [*unshare("--pid", "--fork", "--mount-proc"), *program]
    cli("capture", "-o", tmp_path / "run", "--", "sh", "-c", '"$@"; "$@"', "sh", *contained)
    assert [(x.name, x.pid) for x in records(tmp_path / "run")] == [("hello", 1)] * 2
    inner = [x for x in hs.open(tmp_path / "run").processes if x.command == program]
    assert [(x.pid, x.exit_code, x.complete) for x in inner] == [(1, 0, True)] * 2
    assert len(list((tmp_path / "run").glob("*/pid-1.prev-*"))) == 1


def test_a_pid_that_comes_again(tmp_path):
    source = """
        import os, sys, hrrstream as hs
        for turn in range(5):
            while True:
                with open("/proc/sys/kernel/ns_last_pid", "w") as last: last.write("499")
                if (pid := os.fork()) == 0:
                    if os.getpid() == 500: hs.mark("turn", turn=turn)
                    sys.exit(turn)
                os.waitpid(pid, 0)
                if pid == 500: break
    """
    command = [*HRRSTREAM, "capture", "-o", tmp_path / "run", *python_program(tmp_path, source)]
    subprocess.run([*unshare("--pid", "--fork", "--mount-proc"), *command], check=True)
    turns = {x.process: x.args["turn"] for x in records(tmp_path / "run")}
    assert sorted(turns.values()) == list(range(5))
    ends = {x.process: x.exit_code for x in hs.open(tmp_path / "run").processes if x.pid == 500}
    assert {process: ends[process] for process in turns} == turns


def test_an_id_is_not_freed_while_another_process_could_take_it(tmp_path):
    """One that gets a dead process's pid within the same clock tick looks just like it."""
    drain = mock.Mock(**{"sync.return_value": 0})
    roster = Roster(drain, "here", [], Probes(), Reach(tmp_path, []))
    with started(["cat"]) as reused, started(["cat"]) as gone:
        both = [roster.monitor.watch(process.pid) for process in (reused, gone)]
        gone.communicate()
        for watched in both:
            roster.monitor.end(watched, 0)
        roster.settle(0)
        wait_until(lambda: roster.forget() or drain.forget.called)
    roster.monitor.close()
    drain.forget.assert_called_once_with(_native.process_id(*both[1].key))


def test_many_short_processes_leak_nothing(tmp_path):
    count = int(os.environ.get("SHORT_PROCESSES", 500))
    program = c_program(
        tmp_path,
        """
        #include <hrrstream.hpp>
        #include <sys/wait.h>
        #include <unistd.h>
        #include <cstdio>
        #include <cstdlib>
        int main(int, char** words) {
          for (int i = 0; i < atoi(words[1]); i++) {
            if (fork() == 0) { HRRS_MARK("child", "i", i); exit(0); }
            wait(nullptr);
          }
          puts(""); fflush(stdout);
          return getchar() != '\\n';
        }
        """,
    )
    output = tmp_path / "run"
    with started([*HRRSTREAM, "capture", "-o", output, "--", *program, count]) as running:
        running.stdout.readline()
        wait_until(lambda: sum(len(x) for _, _, x in os.walk(buffers_of(output))) < 12, 170)
        wait_until(lambda: len(os.listdir(f"/proc/{running.pid}/fd")) < 50)
        tell(running)
        assert running.wait() == 0
    assert sorted(x.args["i"] for x in records(output)) == list(range(count))
    assert [x.complete for x in hs.open(output).processes] == [True] * (count + 1)


@pytest.mark.parametrize(
    ("kills", "number", "expected"),
    [(1, signal.SIGKILL, [True, False]), (0, signal.SIGKILL, [False] * 2), (1, 15, [False] * 2)],
)
def test_an_oom_kill_needs_evidence_for_each_death(tmp_path, kills, number, expected):
    counter = tmp_path / "memory.events"
    counter.write_text("oom 9\noom_kill 3\n")
    ended, probes = [], Probes(oom_counter=lambda pid: str(counter))
    monitor = Monitor([], probes, on_found=id, on_sample=lambda *_: None, on_ended=ended.append)
    with started(["cat"]) as first, started(["cat"]) as second:
        for process in (first, second):
            tell(process)
            process.stdout.readline()
            monitor.watch(process.pid)
        counter.write_text(f"oom 9\noom_kill {3 + kills}\n")
        for process in (first, second):
            os.kill(process.pid, number)
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            list(monitor.reap())
    monitor.close()
    assert [watched.oom_killed for watched in ended] == expected


def test_a_process_that_ends_without_a_pidfd_is_not_said_to_run_on(tmp_path):
    """As on old kernels, and when it is reaped just as it is found."""
    probes = Probes(uses_pidfds=False, first_sample_seconds=3600)
    with collector_that_sees(tmp_path, probes) as collector, started(["cat"]) as child:
        collector._session.with_monitor(lambda monitor: monitor.watch(child.pid))
        child.communicate()
    assert collector._session.roster.left_running == []
    assert [process.end_ts is None for process in hs.open(tmp_path).processes] == [False]


def test_an_unseen_process_keeps_its_rows_apart_across_a_slow_exec(tmp_path):
    """As in a sibling container, where only its rings tell of it."""
    blind = Probes(can_see=lambda: False)
    source = """
        import os, sys
        if sys.argv[1:]: input()
        import hrrstream as hs
        hs.mark("second" if sys.argv[1:] else "first")
        if not sys.argv[1:]: os.execv(sys.executable, [sys.executable, __file__, "again"])
    """
    output, program = tmp_path / "run", python_program(tmp_path, source)
    with (
        warnings.catch_warnings(action="ignore"),  # that the pid came again
        collector_that_sees(
            output, blind, no_trace=["gc", "crash", "process", "stack"]
        ) as collector,
        started(program, env=os.environ | collector.env) as job,
    ):
        roster = collector._session.roster
        wait_until(lambda: roster.processes and roster.is_empty and not roster._spent)
        job.communicate("\n")
    assert [row.name for row in records(output)] == ["first", "second"]
