"""The `gpu` source in the collector: it runs the reader, and turns its answers into rows."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping

import msgspec

from hrrstream.model._categories import GPU_HEALTH
from hrrstream.model._structs import Process
from hrrstream.sources._observer import AddRows, Observation, Observer
from hrrstream.sources._source import Source, UnavailableError
from hrrstream.sources.collector.gpu import _devices
from hrrstream.sources.collector.gpu._vendor import Answer, Mark, Reading
from hrrstream.system import _helpers
from hrrstream.system._threads import Stopwatch, start_thread

_SCAN_SECONDS = 0.25
# Looking through the job's descriptors may take this share of the time, however many there are.
_SCAN_SHARE = 0.02
_HUNG_SECONDS = 10.0
_PROBE_SECONDS = 20
_PASSED_ON = ("LD_LIBRARY_PATH", "PYTHONHOME", _devices.ROOT_VARIABLE)


def _has_gpu() -> bool:
    return _devices.exists(*_devices.NVIDIA_CONTROLS, _devices.AMD_CONTROL)


@contextlib.contextmanager
def _reader(*arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    # A frozen program's executable would start that program again.
    if getattr(sys, "frozen", False) or not os.path.basename(sys.executable).startswith("python"):
        raise OSError("this program has no Python to run it with; use `hrrstream capture`")
    env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    command = [sys.executable, "-P", "-m", f"{__package__}._reader", *arguments]
    options = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL, "env": env}
    with _helpers.running(command, **options) as reader:
        yield reader


class GpuObserver(Observer):
    """Its thread runs on machines with a GPU, and starts the reader once the job opens one."""

    def __init__(self, add_rows: AddRows) -> None:
        self.job = ""
        """Of the collectors that have the same `job`, only one records each GPU."""
        self._add_rows = add_rows
        self._is_on = _has_gpu()
        self._lock = threading.Lock()
        """This lock guards all the members below, and is never held while waiting."""
        self._processes: dict[int, Process] = {}
        """The live processes, by the pid that the collector knows them by, oldest first."""
        self._pids: dict[int, int] = {}
        self._versions: dict[int, dict[str, str]] = {}
        self._holders: dict[str, int] = {}
        """For each GPU, the pid whose stream has its rows."""
        self._is_following = False
        self._reader_process: subprocess.Popen[bytes] | None = None
        self._problems: dict[str, None] = {}
        self._clock = Stopwatch()
        self._asked_at: float | None = None

    def seen(self, process: Process, pid: int) -> None:
        if not self._is_on:
            return
        with self._lock:
            self._processes[pid], self._pids[process.process] = process, pid
            if not self._is_following:
                with contextlib.suppress(RuntimeError):  # No thread now; the next sample may do.
                    start_thread("gpu", self._follow)
                    self._is_following = True

    def versions(self, process: Process) -> Mapping[str, str]:
        return self._versions.get(process.process, {})

    def ticked(self) -> None:
        with self._lock:
            now = self._clock.read()
            if self._asked_at is None or now - self._asked_at < _HUNG_SECONDS:
                return
            self._asked_at = None
            reason = f"the GPU's driver gave no answer for {_HUNG_SECONDS:.0f} s"
            self._problems[f"{reason}, so some readings are missing; check `dmesg`"] = None
            if process := next(iter(self._processes.values()), None):
                fields: dict[str, object] = {"reason": reason}
                whose = time.time_ns(), process.pid
                row = Observation("mark", GPU_HEALTH, "unresponsive", *whose, fields=fields)
                self._add_rows(process.process, [row])

    def ended(self, process: Process, how: Mapping[str, object]) -> None:
        with self._lock:
            self._versions.pop(process.process, None)
            pid = self._pids.pop(process.process, 0)
            if pid in self._processes and self._processes[pid].process == process.process:
                del self._processes[pid]
            if not self._processes:  # `capture` would give the reader the grace of a leftover.
                self._stop_reader()

    def close(self) -> None:
        with self._lock:
            self._is_on = False
            self._processes.clear()
            self._stop_reader()

    def warnings(self) -> list[str]:
        with self._lock:
            return [f"gpu: {problem}" for problem in self._problems]

    def _stop_reader(self) -> None:
        if self._reader_process:
            self._reader_process.kill()
        self._reader_process = self._asked_at = None

    def _follow(self) -> None:
        scans = self._scans()
        for nodes in scans:
            if not nodes:
                time.sleep(_SCAN_SECONDS)
                continue
            problem = None
            try:
                with _reader(self.job) as reader:
                    problem = self._poll_reader(reader, scans)
            except BrokenPipeError:  # Closing tried again to send what a dead reader never took.
                pass
            except OSError as error:
                problem = f"its reader could not be started: {error}"
            if problem:
                with self._lock:
                    self._is_on = False
                    self._problems = self._problems or {problem: None}
                return

    def _scans(self) -> Iterator[_devices.OpenNodes]:
        """Keeps yielding the GPU files that the job has open, until its last process ends."""
        nodes: _devices.OpenNodes = {}
        due = 0.0
        while True:
            with self._lock:
                if not (pids := list(self._processes)):
                    self._is_following = False
                    return
            if (began := time.monotonic()) >= due:
                nodes = {pid: held for pid in pids if (held := _devices.open_nodes(pid))}
                due = began + (time.monotonic() - began) / _SCAN_SHARE
            yield nodes

    def _poll_reader(
        self, reader: subprocess.Popen[bytes], scans: Iterator[_devices.OpenNodes]
    ) -> str | None:
        """Returns once the reader has ended, with the reason unless we ended it."""
        assert reader.stdin and reader.stdout
        with self._lock:
            self._reader_process = reader
        for nodes in scans:
            with self._lock:
                self._asked_at = self._clock.seconds
            with contextlib.suppress(BrokenPipeError):
                reader.stdin.write(msgspec.json.encode(nodes) + b"\n")
                reader.stdin.flush()
            line = reader.stdout.readline()
            with self._lock:
                self._asked_at = None
                if self._reader_process is not reader:
                    return None
                try:
                    answer = msgspec.json.decode(line, type=Answer)
                except msgspec.DecodeError:
                    return "its reader failed, so readings are missing; check `nvidia-smi`"
                self._problems |= dict.fromkeys(answer.problems)
                for reading in answer.readings:
                    self._store(reading)
        return None

    def _store(self, reading: Reading) -> None:
        gpu, ts = reading.gpu, time.time_ns()

        def add(process: Process, counters: Mapping[str, float], marks: list[Mark]) -> None:
            whose, track = (ts, process.pid), f"GPU {gpu.number}"
            uuid: dict[str, object] = {"uuid": gpu.uuid}
            rows = [
                Observation("counter", GPU_HEALTH, name, *whose, value, track, uuid)
                for name, value in counters.items()
            ]
            rows += [
                Observation("mark", GPU_HEALTH, name, *whose, 0, track, {**uuid, **fields})
                for name, fields in marks
            ]
            self._add_rows(process.process, rows)

        users = [pid for pid in self._processes if pid in reading.users]
        for pid in users:
            self._versions[self._processes[pid].process] = gpu.versions
            if (memory := reading.users[pid]) is not None:
                add(self._processes[pid], {"process_memory_bytes": memory}, [])
        holder = self._holders.get(gpu.uuid, 0)
        if holder not in (users or self._processes):
            holder = self._holders[gpu.uuid] = next(iter(users or self._processes), 0)
        if holder:
            add(self._processes[holder], reading.counters if users else {}, reading.marks)


def _list_gpus() -> str:
    if not _has_gpu():
        raise UnavailableError("this machine has no NVIDIA or AMD GPU")
    try:
        with _reader() as reader:
            answer = msgspec.json.decode(reader.communicate(timeout=_PROBE_SECONDS)[0], type=Answer)
    except (OSError, subprocess.TimeoutExpired, msgspec.DecodeError):
        raise UnavailableError("the GPU's driver gave no answer; check `dmesg`") from None
    if not answer.readings:
        raise UnavailableError("; ".join(answer.problems) or "the driver lists no GPU")
    models = dict.fromkeys(x.gpu.versions["gpu"] for x in answer.readings)
    return f"the driver of {', '.join(models)}"


GPU = Source(
    name="gpu",
    records="GPUs' use, memory, power, throttling and errors",
    manual="gpu.md#health",
    categories=(GPU_HEALTH,),
    why_silent=None,
    default=True,
    observer=GpuObserver,
    probe=_list_gpus,
)
