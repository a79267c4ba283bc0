"""Running a command under a collector so that it cannot tell the difference."""

import contextlib
import errno
import os
import re
import shlex
import shutil
import signal
import subprocess
import time

from hrrstream.collector._session import Session
from hrrstream.collector.launch._signals import FORWARDED, STOPPING, SignalProbe, take_signal
from hrrstream.collector.processes._monitor import Monitor
from hrrstream.model._errors import Error
from hrrstream.system import _procfs
from hrrstream.system._descriptors import raise_descriptor_limit, take_inherited_descriptors

_AWAITED = FORWARDED | {signal.SIGCHLD, signal.SIGTSTP}
# A job that has not stopped this long after Ctrl-Z has declined to.
_SUSPEND_SECONDS = 10.0
_PR_SET_CHILD_SUBREAPER = 36


class CannotRun(Error):
    """`status` is what a shell would exit with."""

    def __init__(self, command: list[str], number: int) -> None:
        reason, found = os.strerror(number), shutil.which(command[0])
        if number == errno.ENOENT:
            reason = "its interpreter is missing" if found else "command not found"
        program = shlex.quote(command[0])
        super().__init__(f"cannot run {program}: {reason}; {_remedy(command, number, found)}")
        self.status = 127 if number == errno.ENOENT else 126


def _remedy(command: list[str], number: int, found: str | None) -> str:
    program = command[0]
    if found and number == errno.ENOENT:
        return "check its first line"
    if os.path.isfile(program) and not found:
        if program.endswith(".py"):
            return f"try `-- python {shlex.quote(program)}`"
        if not os.access(program, os.X_OK):
            return "make it executable with `chmod +x`, or put its interpreter in front"
        return f"for the file in this directory, write {shlex.quote(f'./{program}')}"
    if number == errno.ENOENT:
        if len(command) == 1 and " " in program:
            return "leave out the quotes, or for a shell's syntax write `-- sh -c '...'`"
        if re.match(r"\w+=", program):
            return "set variables in front of `hrrstream`, or write `-- env NAME=VALUE COMMAND`"
        if "--" in command:
            return "if it is not your command, it lacks a flag such as -o, or a comma in a list"
    return "check its name and PATH"


def _find_program(command: list[str]) -> str:
    program = command[0]
    folders = [""] if "/" in program else os.get_exec_path()
    present = [x for folder in folders if os.path.exists(x := os.path.join(folder, program))]
    for path in present:
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path if "/" in path else f"./{path}"
    raise CannotRun(command, errno.EACCES if present and program else errno.ENOENT)


def _original_environment() -> dict[str, str]:
    """Undoes the LC_CTYPE that Python sets for itself in the C locale."""
    environ = dict(os.environ)
    entries = _procfs.environment("self")
    if entries != [b""]:
        environ.pop("LC_CTYPE", None)
    for name, _, value in (entry.partition(b"=") for entry in entries):
        if name == b"LC_CTYPE":
            environ["LC_CTYPE"] = os.fsdecode(value)
    return environ


def _adopt_orphans() -> None:
    with contextlib.suppress(ImportError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)


class JobRunner:
    """Make it on the main thread before any other thread starts, since it blocks signals."""

    def __init__(self, command: list[str]) -> None:
        self._command = command
        self._program = _find_program(command)
        self._inherited = take_inherited_descriptors()
        self.fatal_signal: int | None = None
        """The signal that ended the command, or that came before it could start."""
        self._suspend_until = 0.0
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        # With SIGCHLD ignored the kernel would discard the job's exit status.
        self._ignores_children = signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN

    def run(self, session: Session, env: dict[str, str], grace_seconds: float) -> int:
        """Returns the exit status as a shell gives it, once leftover children had their grace."""
        self._session = session
        # Found by a scan just as it ends, the job would be left without its command.
        session.roster.monitor.claim(lambda _: False)
        for number in STOPPING.intersection(signal.sigpending()) - self._mask:
            if signal.getsignal(number) != signal.SIG_IGN:  # It came while we were starting.
                self.fatal_signal = number
                return 128 + int(number)
        _adopt_orphans()
        environ = _original_environment() | env
        # The probe starts before the job, or it could miss a signal that the job has received.
        self._probe = SignalProbe()
        try:
            self._child = self._spawn(environ)
            # Whoever waits for the job to close one of these must not have to wait for us.
            for descriptor in self._inherited:
                os.close(descriptor)
            raise_descriptor_limit()
            session.with_monitor(self._follow)
            while self._child.returncode is None:
                received = signal.sigwaitinfo(_AWAITED)
                if received.si_signo == signal.SIGCHLD:
                    self._reap()
                else:
                    self._forward(received)
                if received.si_signo == signal.SIGTSTP:
                    self._suspend_until = time.monotonic() + _SUSPEND_SECONDS
                if time.monotonic() < self._suspend_until and self._is_stopped():
                    self._suspend()
        finally:
            self._probe.close()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTSTP})
        self._wait_for_leftovers(grace_seconds)
        code = self._child.returncode
        self.fatal_signal = -code if code < 0 else None
        return code if code >= 0 else 128 - code

    def _spawn(self, env: dict[str, str]) -> subprocess.Popen[bytes]:
        def prepare() -> None:
            for descriptor in self._inherited:
                os.set_inheritable(descriptor, True)
            # Sent to the group before this fork. One sent since is pending already, and merges.
            for number in self._probe.pending():
                os.kill(os.getpid(), number)
            if signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
                # A stop before exec, which undoes this, would leave us waiting in Popen.
                signal.signal(signal.SIGTSTP, lambda *_: None)
            if self._ignores_children:
                signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            if callable(signal.getsignal(signal.SIGINT)):
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

        # posix_spawn would be quicker, but glibc's leaves two more signals ignored in the child.
        def spawn(program: str, command: list[str]) -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                command, executable=program, env=env, close_fds=False, preexec_fn=prepare
            )

        try:
            try:
                return spawn(self._program, self._command)
            except OSError as error:
                if error.errno != errno.ENOEXEC:
                    raise
                return spawn("/bin/sh", ["sh", self._program, *self._command[1:]])  # As execvp.
        except OSError as error:
            raise CannotRun(self._command, error.errno or errno.EACCES) from error

    def _follow(self, monitor: Monitor) -> None:
        monitor.claim(self._probe.is_job)
        watched = monitor.watch(self._child.pid)
        if watched and not monitor.refresh(watched):  # It has ended already.
            watched.command = _procfs.decode(map(os.fsencode, self._command))
            watched.environment = monitor.launcher_variables(os.getpid())

    def _forward(self, received: signal.struct_siginfo) -> None:
        with contextlib.suppress(PermissionError):  # The job is set-uid.
            for_group = self._probe.was_for_group(received)
            if not (for_group and os.getpgid(self._child.pid) == os.getpgrp()):
                os.kill(self._child.pid, received.si_signo)

    def _is_stopped(self) -> bool:
        with contextlib.suppress(ChildProcessError):
            return bool(os.waitid(os.P_PID, self._child.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT))
        return False

    def _suspend(self) -> None:
        """The shell watches only us, so we stop when the job has, and go on together."""
        self._suspend_until = 0.0
        signal.raise_signal(signal.SIGTSTP)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTSTP})
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTSTP})
        if self._is_stopped():
            os.kill(self._child.pid, signal.SIGCONT)

    def _reap(self) -> bool:
        """False once no child is left."""
        while True:
            try:
                # The zombie stays until the monitor has read what it needs from it.
                dead = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:
                return False
            if dead is None:
                return True
            if dead.si_pid == self._probe.pid:
                self._probe.pid = None
            else:
                self._note_death(dead)
            try:
                code = os.waitstatus_to_exitcode(os.waitpid(dead.si_pid, 0)[1])
            except ChildProcessError:  # It was a helper, and its own thread has reaped it.
                continue
            if dead.si_pid == self._child.pid and self._child.returncode is None:
                self._child.returncode = code

    def _note_death(self, dead: os.waitid_result) -> None:
        wait_status = dead.si_status << 8 if dead.si_code == os.CLD_EXITED else dead.si_status

        def note(monitor: Monitor) -> None:
            if watched := monitor.watch(dead.si_pid):
                monitor.end(watched, wait_status)

        self._session.with_monitor(note)

    def _wait_for_leftovers(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._reap() and time.monotonic() < deadline:
            if take_signal(STOPPING, 0.01):
                return
