"""Programs that the collector runs for its own ends. They are its children, but not the job's."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from typing import Any

_starting = threading.Lock()
_sessions: set[int] = set()
"""Each helper leads a session, by which its descendants are known too."""
_unwatched: set[int] = set()


def _forget_in_child() -> None:
    global _starting
    _starting = threading.Lock()  # The thread that holds it is not in the child.
    _sessions.clear()
    _unwatched.clear()


# A fork by an embedding program would inherit the pipes of a helper that is just starting, and the
# start would then last as long as that child. The lock is looked up late, since a child renews it.
os.register_at_fork(
    before=lambda: _starting.acquire(),
    after_in_parent=lambda: _starting.release(),
    after_in_child=_forget_in_child,
)


def is_helper(pid: int) -> bool:
    with _starting, contextlib.suppress(OSError):
        return bool(_sessions) and os.getsid(pid) in _sessions
    return False


@contextlib.contextmanager
def running(command: list[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a helper program.

    Judge it by its output: `capture` reaps every child, and may take the exit status.
    """
    pipe = subprocess.PIPE
    with _starting:
        # It must load none of our sources, and must not get the terminal's signals.
        options = {"stdin": subprocess.DEVNULL, "stderr": pipe, "env": {}, **options}
        helper = subprocess.Popen(command, stdout=pipe, start_new_session=True, **options)
        _sessions.add(helper.pid)
    try:
        with helper:
            try:
                yield helper
            finally:
                helper.kill()
    finally:
        _sessions.discard(helper.pid)


def start_shell_command(command: str, stdin: bytes) -> None:
    """Starts a user's command, which may outlive us. Call `sweep` now and then afterwards."""
    # Unlike a pipe, a file cannot hold us up if it is never read.
    with open(os.memfd_create("stdin"), "w+b", buffering=0) as file, _starting:
        file.write(stdin)
        file.seek(0)
        # Our stdout is the job's, so the command writes to stderr.
        actions = [(os.POSIX_SPAWN_DUP2, file.fileno(), 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
        words = ["sh", "-c", command]
        pid = os.posix_spawn(
            "/bin/sh",
            words,
            os.environ,
            file_actions=actions,
            setsid=True,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these.
        )
        _sessions.add(pid)
        _unwatched.add(pid)


def sweep() -> None:
    """Reaps the commands that have ended, and forgets those of which nothing is left."""
    for pid in _unwatched.copy():
        with contextlib.suppress(ChildProcessError):  # `capture` reaps all its children itself.
            os.waitpid(pid, os.WNOHANG)
        try:
            os.killpg(pid, 0)
        except OSError:
            _unwatched.discard(pid)
            _sessions.discard(pid)
