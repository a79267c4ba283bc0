"""A command cannot tell that it runs under `capture`."""

import os
import pty
import shlex
import signal
import subprocess
import sys

import pytest
from collector.support import capture, capturing, children_of, names, started, stop, tell
from helpers import HRRSTREAM, cli, need_program, python_program, wait_until

import hrrstream as hs

# SIGALRM ends it. That goes through `capture`, and so follows any signal passed on twice.
COUNTS_SIGNALS = """
    import signal, hrrstream as hs
    awaited = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGALRM}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    print("ready", flush=True)
    while (number := signal.sigwait(awaited)) != signal.SIGALRM:
        hs.mark(number.name)
        print(number.name, flush=True)
"""


def under_capture(tmp_path, *command):
    return [*HRRSTREAM, "capture", "-o", str(tmp_path / "run"), "--", *command]


@pytest.mark.parametrize(
    ("script", "status", "exit_code", "number"),
    [("exit 0", 0, 0, None), ("exit 42", 42, 42, None), ("kill -KILL $$", 137, None, 9)],
)
def test_exit_status(tmp_path, script, status, exit_code, number):
    cli("capture", "-o", tmp_path / "run", "--", "sh", "-c", script, status=status)
    [process] = hs.open(tmp_path / "run").processes
    assert (process.exit_code, process.signal, process.oom_killed) == (exit_code, number, False)
    assert (process.command, process.complete) == (["sh", "-c", script], number is None)


@pytest.mark.parametrize(
    ("script", "code"),
    [("kill -INT $$", -signal.SIGINT), ("exit 130", 130), ("kill -QUIT $$", 131)],
)
def test_capture_dies_of_sigint_only_when_its_command_did(tmp_path, script, code):
    command = under_capture(tmp_path, "sh", "-c", f"ulimit -c 0; {script}")
    with started(["env", "--default-signal=INT,QUIT", *command]) as running:
        assert "0 lost" in running.communicate()[1]
    assert running.returncode == code


def test_ctrl_c_stops_a_loop_of_captures(tmp_path):
    capture = shlex.join([*HRRSTREAM, "capture", "--", "sh", "-c", "echo started; exec cat"])
    loop = ["env", "--default-signal=INT", "bash", "-c", f"for i in 1 2; do {capture}; done"]
    with started(loop, cwd=tmp_path) as running:
        assert running.stdout.readline() == "started\n"
        os.killpg(running.pid, signal.SIGINT)
        assert running.stdout.readline() == ""
        assert running.wait() == -signal.SIGINT


def test_stdin_and_stdout_are_the_commands_alone(tmp_path):
    data = bytes(range(256)) * 1000
    result = subprocess.run(under_capture(tmp_path, "cat"), input=data, capture_output=True)
    assert result.stdout == data


def test_a_script_without_an_interpreter_line_runs_as_in_a_shell(tmp_path):
    (tmp_path / "script").write_text('echo "$1"')
    (tmp_path / "script").chmod(0o700)
    assert cli("capture", "./script", "-o", cwd=tmp_path).stdout == "-o\n"


def test_signal_state_descriptors_limits_and_locale_are_inherited(tmp_path):
    def prepare():
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})

    environ = {k: v for k, v in os.environ.items() if not k.startswith(("LC_", "LANG"))}
    probes = [
        ["grep", "-hE", "^Sig(Blk|Ign)|open files", "/proc/self/status", "/proc/self/limits"],
        ["sh", "-c", 'ls /proc/$$/fd; echo "$LC_CTYPE"; exit 3'],
    ]
    with open(os.devnull) as extra:
        options = {"preexec_fn": prepare, "pass_fds": [extra.fileno()], "env": environ}
        for number, probe in enumerate(probes):
            command = under_capture(tmp_path / str(number), *probe)
            plain, traced = (
                subprocess.run(x, capture_output=True, **options) for x in (probe, command)
            )
            assert (traced.stdout, traced.returncode) == (plain.stdout, plain.returncode)


def test_a_descriptor_that_the_job_closes_is_closed(tmp_path):
    reader, writer = os.pipe()
    source = f"import os; os.close({writer}); input()"
    with capturing(tmp_path, source, pass_fds=[writer]) as running, open(reader) as pipe:
        os.close(writer)
        assert pipe.read() == ""
        tell(running)
        assert running.wait() == 0


def test_signals_arrive_once_whether_sent_to_us_or_to_the_group(tmp_path):
    sent = [
        (send, number)
        for send in (os.kill, os.killpg, os.killpg, os.kill)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
    ]
    with capturing(tmp_path, COUNTS_SIGNALS) as running:
        running.stdout.readline()
        for send, number in sent:
            send(running.pid, number)
            assert running.stdout.readline() == f"{number.name}\n"
            wait_until(lambda: is_waiting_for_signals(running.pid))
        running.send_signal(signal.SIGALRM)
        assert running.wait() == 0
    assert names(tmp_path / "run") == [number.name for _, number in sent]
    assert len(hs.open(tmp_path / "run").processes) == 1


def is_waiting_for_signals(pid):
    """The kernel unblocks the signals that a thread waits for."""
    with open(f"/proc/{pid}/status") as file:
        status = dict(line.split(":", 1) for line in file)
    return int(status["SigBlk"], 16) == int(status["ShdPnd"], 16) == 0


def test_the_terminal_and_its_ctrl_c(tmp_path):
    source = f"""
    import os
    assert os.tcgetpgrp(0) == os.getpgrp()
    print("typed", input())
    {COUNTS_SIGNALS}"""
    terminal, device = pty.openpty()
    command = under_capture(tmp_path, *python_program(tmp_path, source))
    options = {"start_new_session": False, "preexec_fn": lambda: os.login_tty(device)}
    seen = b""

    def expect(text):
        nonlocal seen
        while text not in seen:
            seen += os.read(terminal, 4096)

    with started(command, **options) as running:
        os.close(device)
        os.write(terminal, b"hello\n")
        expect(b"typed hello\r\nready")
        # Stopped, it cannot pass a second one on so soon that the two merge.
        stop(running)
        os.write(terminal, b"\x03")
        expect(b"SIGINT")
        running.send_signal(signal.SIGCONT)
        running.send_signal(signal.SIGALRM)
        expect(b"next: ")
        assert running.wait() == 0
    os.close(terminal)
    assert names(tmp_path / "run") == ["SIGINT"]


# `capture`, which stops itself just before or after the first call of a method.
STOPS_ITSELF = """
import signal, sys, time
from hrrstream.cli._main import main
from hrrstream.collector.launch._job import JobRunner, SignalProbe
def stopping(*arguments):
    {method} = original
    if {before}: signal.raise_signal(signal.SIGSTOP)
    result = original(*arguments)
    if not {before}: signal.raise_signal(signal.SIGSTOP)
    return result
original, {method} = {method}, stopping
sys.exit(main())
"""


def stopping_itself(tmp_path, method, *, before):
    """The job inherits blocked signals, so it counts even those that come before it is ready."""
    command = under_capture(tmp_path, *python_program(tmp_path, COUNTS_SIGNALS))
    source = STOPS_ITSELF.format(method=method, before=before)
    command[: len(HRRSTREAM)] = sys.executable, "-c", source
    blocked = {signal.SIGINT, signal.SIGALRM}
    return started(command, preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, blocked))


@pytest.mark.parametrize("before", [True, False])
def test_a_signal_to_the_group_arrives_once_while_the_job_is_being_started(tmp_path, before):
    with stopping_itself(tmp_path, "JobRunner._spawn", before=before) as running:
        os.waitid(os.P_PID, running.pid, os.WSTOPPED)
        os.killpg(running.pid, signal.SIGINT)
        if not before:
            assert [running.stdout.readline() for _ in "12"] == ["ready\n", "SIGINT\n"]
        running.send_signal(signal.SIGCONT)
        running.send_signal(signal.SIGALRM)
        assert running.wait() == 0
    assert names(tmp_path / "run") == ["SIGINT"]


def test_a_second_signal_to_the_group_arrives_once_while_we_look_at_the_first(tmp_path):
    with stopping_itself(tmp_path, "SignalProbe.was_for_group", before=True) as running:
        running.stdout.readline()
        os.killpg(running.pid, signal.SIGINT)
        assert running.stdout.readline() == "SIGINT\n"
        os.waitid(os.P_PID, running.pid, os.WSTOPPED)
        os.killpg(running.pid, signal.SIGINT)
        assert running.stdout.readline() == "SIGINT\n"
        running.send_signal(signal.SIGCONT)
        running.send_signal(signal.SIGALRM)
        assert running.wait() == 0
    assert names(tmp_path / "run") == ["SIGINT"] * 2


def test_a_signal_sent_to_each_process_in_turn_arrives_once(tmp_path):
    """As from Slurm or systemd, when `capture` has looked at its own before the rest get theirs."""
    with stopping_itself(tmp_path, "time.sleep", before=True) as running:
        running.stdout.readline()
        running.send_signal(signal.SIGINT)
        os.waitid(os.P_PID, running.pid, os.WSTOPPED)
        for child in children_of(running.pid):
            os.kill(child, signal.SIGINT)
        assert running.stdout.readline() == "SIGINT\n"
        running.send_signal(signal.SIGCONT)
        running.send_signal(signal.SIGALRM)
        assert running.wait() == 0
    assert names(tmp_path / "run") == ["SIGINT"]


def test_sigterm_ends_the_job_and_the_drain_finishes(tmp_path):
    source = """
        import hrrstream as hs
        with hs.span("open"):
            for i in range(1000): hs.mark("tick")
            print(flush=True); input()
    """
    with capturing(tmp_path, source) as running:
        running.stdout.readline()
        running.terminate()
        assert running.wait() == 143
        assert "by SIGTERM" in running.stderr.read()
    assert names(tmp_path / "run") == ["tick"] * 1000 + ["open"]


def test_a_leftover_child_is_named_and_left_running(tmp_path):
    source = """
        import os, subprocess
        os.close(2)
        pid = subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL).pid
        while not open(f"/proc/{pid}/cmdline").read(): pass
        print(pid)
    """
    with capturing(tmp_path, source, "--grace=0.2") as running:
        out, err = running.communicate()
        assert f"still running, no longer collected: pid {int(out)} (sleep)" in err
        os.kill(int(out), 0)
    assert running.returncode == 0


def test_a_daemon_is_collected_during_the_grace_time(tmp_path):
    source = """
        import os, time, hrrstream as hs
        reader, writer = os.pipe()
        if os.fork() == 0:
            os.setsid()
            if os.fork(): os._exit(0)
            os.close(writer); os.read(reader, 1)
            time.sleep(1)
            hs.mark("daemon")
    """
    capture(tmp_path, source, "--grace", "10m")
    assert names(tmp_path / "run") == ["daemon"]


def test_a_job_that_closes_all_its_descriptors(tmp_path):
    source = """
        import os, hrrstream as hs
        hs.mark("before")
        os.closerange(0, 4096)
        for i in range(100_000): hs.mark("after")
    """
    capture(tmp_path, source, "--strict")
    assert len(names(tmp_path / "run")) == 100_001


@pytest.mark.parametrize(
    ("redirection", "out"), [("2>&-", b"out\n"), ("2>/dev/full", b"out\n"), (">&-", b"")]
)
def test_streams_that_cannot_be_written_change_nothing(tmp_path, redirection, out):
    command = under_capture(tmp_path, "sh", "-c", "echo out; exit 3")
    shell = ["env", "-u", "PYTHONUNBUFFERED", "sh", "-c", f'"$@" {redirection}', "sh"]
    result = subprocess.run([*shell, *command], stdout=subprocess.PIPE)
    assert (result.stdout, result.returncode) == (out, 3)


def test_ctrl_c_gives_up_on_a_sink_that_is_behind(tmp_path):
    (tmp_path / "stuck-1.dist-info").mkdir()
    (tmp_path / "stuck-1.dist-info/entry_points.txt").write_text("[hrrstream.sinks]\nstuck=s:Stuck")
    (tmp_path / "s.py").write_text(
        "import time\nclass Stuck:\n  def write(self, batch): time.sleep(600)\n  close = write"
    )
    source, env = "import hrrstream as hs; hs.mark('hello')", os.environ | {"PYTHONPATH": tmp_path}
    with capturing(tmp_path, source, "--sink=archive", "--sink=stuck", env=env) as running:
        assert "waiting for the sink stuck" in running.stderr.readline()
        running.send_signal(signal.SIGINT)
        assert "(interrupted: " in running.stderr.read()
        assert running.wait() == 0
    assert names(tmp_path / "run") == ["hello"]


@pytest.mark.parametrize("ignoring", [[], ["env", "--ignore-signal=PIPE,XFSZ"]])
def test_what_python_ignores_for_itself_is_not_passed_on(tmp_path, ignoring):
    probe = [*ignoring, "grep", "SigIgn", "/proc/self/status"]
    assert subprocess.check_output(under_capture(tmp_path, *probe)) == subprocess.check_output(
        probe
    )


TIDIES_UP_FIRST = """
    def suspend(*_):
        hs.flush()  # Answered only by a collector that still runs.
        os.write(1, b"tidied")  # The signal may have come inside `print`, which is not reentrant.
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, suspend)"""


@pytest.mark.parametrize(
    ("handling", "after_ctrl_z"),
    [
        ("", ["Stopped"]),
        (TIDIES_UP_FIRST, ["tidied", "Stopped"]),
        ("signal.signal(signal.SIGTSTP, lambda *_: os.write(1, b'declined'))", ["declined"]),
    ],
    ids=["default", "tidies", "declines"],
)
def test_ctrl_z_and_fg_in_a_shell(tmp_path, handling, after_ctrl_z):
    source = f"""
    import os, select, signal, hrrstream as hs
    {handling}
    with hs.span("whole"):
        print("ready", flush=True)
        while not select.select([0], [], [], 0.05)[0]:
            pass  # Python runs no handler for a signal that comes just before it blocks.
        hs.mark(input())
    raise SystemExit(7)"""
    command = shlex.join(under_capture(tmp_path, *python_program(tmp_path, source)))
    terminal, device = pty.openpty()
    shell = [need_program("bash"), "--norc", "--noediting", "+o", "history", "-i"]
    options = {"start_new_session": False, "preexec_fn": lambda: os.login_tty(device)}
    unread = b""

    def converse(typed, *expected):
        nonlocal unread
        os.write(terminal, typed.encode())
        for text in map(str.encode, expected):
            while text not in unread:
                unread += os.read(terminal, 4096)
            unread = unread.partition(text)[2]

    with started(shell, env=os.environ | {"LC_ALL": "C", "PS1": "prompt>"}, **options):
        os.close(device)
        converse(f"{command}\n", "ready\r\n")
        converse("\x1a", *after_ctrl_z)
        if "Stopped" in after_ctrl_z:
            converse("", "prompt>")
            converse("fg\n", "job.py")
        converse("typed\n", "next: ", "prompt>")
        converse("echo status $?\n", "status 7")
    os.close(terminal)
    assert names(tmp_path / "run") == ["typed", "whole"]
    assert hs.open(tmp_path / "run").lost == 0


def test_a_stop_and_a_continue_sent_to_capture_alone_reach_the_job(tmp_path):
    # In a session of its own the group would be orphaned, and the kernel would discard the stop.
    options = {"start_new_session": False, "process_group": 0}
    with capturing(
        tmp_path, "import os; print(os.getpid(), flush=True); input()", **options
    ) as run:
        pid = int(run.stdout.readline())
        run.send_signal(signal.SIGTSTP)
        assert os.waitid(os.P_PID, run.pid, os.WSTOPPED).si_status == signal.SIGTSTP
        with open(f"/proc/{pid}/status") as status:
            assert "(stopped)" in status.read()
        run.send_signal(signal.SIGCONT)
        tell(run)
        assert run.wait() == 0
