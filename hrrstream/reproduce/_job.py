"""Runs a command with the recorder in it, and hands over each process that connects."""

import contextlib
import errno
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Literal

from hrrstream.collector._collector import CollectorBase
from hrrstream.collector.launch._job import CannotRun
from hrrstream.model._errors import Error
from hrrstream.model._finding import Finding
from hrrstream.reproduce._agent import Agent
from hrrstream.sources._catalog import AUTO, SOURCES
from hrrstream.sources._routes import ExclusiveVariable, VariableTakenError, library, preloaded
from hrrstream.system import _procfs

Mode = Literal["kernel", "range", "fault"]

_SPAN_SOURCES = ("nvtx", "torch", "step")
_LONGEST_TEMPORARY_DIRECTORY = 64  # A socket's path has room for 107 bytes.
_GRACE_SECONDS = 3
_NO_XLA_GRAPHS = "--xla_gpu_enable_command_buffer="


class _Discard:
    def write(self, batch: object) -> None:
        pass

    def close(self) -> None:
        pass


class _SpanCollector(CollectorBase):
    """Discards all rows. It exists because sources make spans only while a collector listens.

    The recorder needs those spans, and sees them inside the job as they begin.
    """

    def __init__(self, output: Path) -> None:
        # A source that is asked for by name would warn if the job did not use it.
        others = SOURCES.keys() - _SPAN_SOURCES
        super().__init__(output, [_Discard()], trace=AUTO, no_trace=others, own_process=False)

    def _diagnose(self, output: Path) -> list[Finding]:
        return []


class RecordedJob:
    def __init__(self, command: list[str], environment: Mapping[str, str]) -> None:
        try:
            self._process = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise CannotRun(command, error.errno or errno.EACCES) from None

    def status(self) -> int | None:
        """Returns the exit status as a shell gives it, or None while the command runs."""
        code = self._process.poll()
        return 128 - code if code and code < 0 else code

    def wait(self) -> None:
        self._process.wait()

    def stop(self) -> None:
        """Ends the command and all that descend from it."""
        if self.status() is not None:
            return
        family = _procfs.with_descendants([self._process.pid])
        left = [(pid, stat.start_ticks) for pid in family if (stat := _procfs.status(pid))]
        for number in (signal.SIGTERM, signal.SIGKILL):
            for pid, _ in left:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)
            # A process holds its GPU memory until it is gone, and the check needs that memory.
            deadline = time.monotonic() + _GRACE_SECONDS
            while (left := [x for x in left if _is_alive(*x)]) and time.monotonic() < deadline:
                time.sleep(0.005)
        self.wait()


def _is_alive(pid: int, start_ticks: int) -> bool:
    found = _procfs.status(pid)
    return bool(found and found.start_ticks == start_ticks and not found.dead)


@contextlib.contextmanager
def recorded_job(
    command: list[str], mode: Mode, images: Path, direct_agent: Callable[[Agent], None]
) -> Iterator[RecordedJob]:
    """`direct_agent` runs on one thread for each process. The job is stopped at the end."""
    is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMPORARY_DIRECTORY
    with contextlib.ExitStack() as stack:
        private = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="hrrstream-", dir=None if is_short else "/tmp")
        )
        environment = os.environ | {
            "HRRSTREAM_EXTRACT_MODE": mode,
            "HRRSTREAM_EXTRACT_SOCKET": f"{private}/socket",
            "HRRSTREAM_EXTRACT_MODULES": str(images.absolute()),
        }
        if mode == "range":
            environment |= stack.enter_context(_SpanCollector(Path(private, "spans"))).env
        _add_recorder(environment, is_preloaded=mode == "range")
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(f"{private}/socket")
        listener.listen(socket.SOMAXCONN)
        stack.callback(listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=_accept, args=(listener, direct_agent), daemon=True).start()
        job = RecordedJob(command, environment)
        stack.callback(job.stop)
        yield job


def _add_recorder(environment: dict[str, str], *, is_preloaded: bool) -> None:
    recorder = library("recorder")
    injection = ExclusiveVariable("CUDA_INJECTION64_PATH", recorder)
    for route in (injection, preloaded(recorder)) if is_preloaded else (injection,):
        try:
            environment[route.variable] = route.value(environment.get(route.variable, ""))
        except VariableTakenError as error:
            raise Error(f"{error}; unset it, and run `extract` outside any profiler") from None
    # JAX would put most kernels in CUDA graphs.
    if _NO_XLA_GRAPHS not in (flags := environment.get("XLA_FLAGS", "")):
        environment["XLA_FLAGS"] = f"{flags} {_NO_XLA_GRAPHS}".lstrip()


def _accept(listener: socket.socket, direct_agent: Callable[[Agent], None]) -> None:
    def serve(connection: socket.socket) -> None:
        with contextlib.closing(Agent(connection)) as agent:
            direct_agent(agent)

    with contextlib.suppress(OSError):  # The listener was shut down.
        while True:
            threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()
