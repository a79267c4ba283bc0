"""Passing signals on to a job exactly once, although it shares our process group."""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable

from hrrstream.system import _procfs

STOPPING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
FORWARDED = STOPPING | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH}
_FROM_TERMINAL = {signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH}
_SI_KERNEL = 0x80
_STRAGGLER_SECONDS = 0.05
_ANSWER_SECONDS = 5.0
_TELLS_PENDING = """
import os, _signal
while os.read(0, 1): os.write(0, bytes([0, *_signal.sigpending()]))
"""


class _IdleChild:
    """An idle `cat`, or where /proc hides pending signals, a Python that reports its own."""

    def __init__(self) -> None:
        self._is_asked = not _procfs.shows_pending_signals()
        python = [sys.executable, "-I", "-S", "-c", _TELLS_PENDING]
        command = python if self._is_asked else ["cat"]
        self._socket, theirs = socket.socketpair()  # Its end of file ends the child if we die.
        self._socket.settimeout(_ANSWER_SECONDS)
        with theirs, contextlib.ExitStack() as on_error:
            on_error.enter_context(self._socket)
            self.pid = os.posix_spawnp(
                command[0],
                command,
                {k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"},
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                    (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                    (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
                ],
                setsigmask=FORWARDED | {signal.SIGTSTP},
            )
            on_error.pop_all()

    def pending(self) -> set[int]:
        if not self._is_asked:
            return _procfs.pending_signals(self.pid)
        try:
            self._socket.send(b"?", socket.MSG_NOSIGNAL)
            return set(self._socket.recv(256)) - {0}
        except OSError:
            return set()

    def close(self) -> None:
        self._socket.close()


class SignalProbe:
    """A child that blocks every signal, and so shows which ones were sent to the whole group.

    Nothing in a signal tells kill from killpg. The job could be given a group of its own, but
    then it would lose the terminal to the rest of a pipeline and outlive a killpg of SIGKILL.
    The kernel signals a group's newest members first, so the probe has a signal before we do.
    """

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._child: _IdleChild | None = None
        self.pid: int | None = None
        self._changing = threading.Lock()
        self._replace()

    def is_job(self, child: int) -> bool:
        """Whether a child of ours is not a probe. Safe from any thread."""
        with self._changing:
            return child != self.pid

    def pending(self) -> set[int]:
        """The signals sent to the group since this probe started."""
        return self._child.pending() if self._child and self.pid else set()

    def _replace(self) -> None:
        """A pending signal cannot be cleared from outside, so each probe serves once."""
        previous, self._child, self.pid = self._child, None, None
        with contextlib.suppress(OSError):
            self._child = _IdleChild()
            self.pid = self._child.pid
        if previous:
            self._seen |= previous.pending()
            _end(previous.pid)
            previous.close()

    def was_for_group(self, received: signal.struct_siginfo) -> bool:
        number = received.si_signo
        if self.pid is None:
            return received.si_code == _SI_KERNEL and number in _FROM_TERMINAL
        if number not in self._seen | self.pending():
            # `timeout` signals us and then the group; Slurm and systemd go process by process.
            time.sleep(_STRAGGLER_SECONDS)
        if number in self.pending():
            with self._changing:
                self._replace()
        seen = number in self._seen
        # A signal that came again meanwhile has merged with the first in the old probe.
        if number not in signal.sigpending():
            self._seen.discard(number)
        return seen

    def close(self) -> None:
        with self._changing:
            if self.pid:
                _end(self.pid)
            self.pid = None
        if self._child:
            self._child.close()


def _end(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def take_signal(blocked: set[signal.Signals], seconds: float) -> int | None:
    """Sleeps, then takes one of these signals if it is pending.

    sigtimedwait cannot do the sleeping: if the process is stopped until past the timeout, CPython
    returns uninitialized memory as a signal.
    """
    time.sleep(seconds)
    received = signal.sigtimedwait(blocked, 0)
    return received.si_signo if received else None


def wait_for_stop(is_over: Callable[[], bool]) -> None:
    """Waits for that, or for a signal to stop. All threads must have FORWARDED blocked."""
    # nohup is respected. SIGINT is not: a script's shell ignores it for whatever it starts with &.
    awaited = STOPPING - {x for x in [signal.SIGHUP] if signal.getsignal(x) == signal.SIG_IGN}
    while not is_over() and not take_signal(awaited, 0.05):
        pass
