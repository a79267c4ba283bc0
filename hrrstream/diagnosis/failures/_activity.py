"""Whether a process that holds others up, or records nothing, is in fact at work or idle."""

import itertools

from hrrstream.analysis._causes import is_library
from hrrstream.diagnosis._subject import Subject
from hrrstream.diagnosis._words import name_stack, position
from hrrstream.diagnosis.failures._waiting import STUCK_NS
from hrrstream.model._categories import PROCESS
from hrrstream.model._structs import Record

# Past this, even a rank that is at work has held the others up for too long. It is half of the
# time after which PyTorch's watchdog ends a job.
GRACE_NS = 300 * 10**9
_FIRST_CALLS = {"init_process_group", "MPI_Init", "MPI_Init_thread"}
LAST_CALLS = {"destroy_process_group", "MPI_Finalize"}
_LEAST_WRITTEN = 1 << 20
_BUSY_PERCENT, _IDLE_PERCENT = 20, 5
_COMPILERS = (
    "/torch/_inductor/",
    "/torch/_dynamo/convert_frame",
    "/triton/compiler/",
    "/jax/_src/compiler",
)
_LISTENERS = {
    "selectors.py": {"select"},
    "socket.py": {"accept"},
    "runners.py": {"run"},  # A loop in C, such as uvloop's, has no frame of its own.
    "_io_epoll.py": {"get_events"},
    "poll.py": {"poll"},
    "sync.py": {"wait"},  # This is gunicorn's default worker.
    "hub.py": {"run"},  # This is gevent's loop.
}
_CONSUMERS = {"queue.py": {"get"}, "queues.py": {"get"}, "connection.py": {"recv", "recv_bytes"}}
# multiprocessing starts this process beside any that it spawns, and it reads a pipe until the end.
_RESOURCE_TRACKER = "resource_tracker.py", "main"


def is_computing(subject: Subject) -> bool:
    readings = subject.digest.curve(PROCESS, "cpu_percent")
    return bool(readings) and readings[-1][1] >= _BUSY_PERCENT


def idle_since(subject: Subject) -> int | None:
    """Returns the time since which the process has used next to no CPU."""
    readings = reversed(subject.digest.curve(PROCESS, "cpu_percent"))
    idle = itertools.takewhile(lambda reading: reading[1] < _IDLE_PERCENT, readings)
    return min((ts for ts, _ in idle), default=None)


def is_in_rendezvous(subject: Subject, span: Record) -> bool:
    """Whether the span is a wait for the other ranks to start that has not yet lasted too long."""
    return span.name in _FIRST_CALLS and subject.is_running and subject.age(span) < GRACE_NS


def has_finished(subject: Subject) -> bool:
    """Whether the rank has exited or begun to shut down. A launcher may still kill it."""
    names = {x.name for x in subject.digest.names}.union(x.name for x in subject.open)
    has_one_world = not any("#" in channel.group for channel in subject.digest.channels)
    return subject.process.exit_code == 0 or (has_one_world and bool(LAST_CALLS & names))


def visible_work(subject: Subject) -> str | None:
    """What a process is demonstrably doing, or last did, in words that follow "it is"."""
    if subject.was_stopped:
        return None
    since = subject.state.as_of_ts - STUCK_NS
    if (subject.digest.last_progress_ts or 0) > since:
        return "still recording events"
    written = subject.digest.curve(PROCESS, "write_bytes")
    before = [value for ts, value in written if ts <= since]
    if before and written[-1][1] - before[-1] >= _LEAST_WRITTEN:
        return "writing files"
    files = [frame.file for frame in subject.frames]
    if any(part in file for file in files for part in _COMPILERS):
        return "compiling"
    if is_computing(subject) and any(file.startswith("<frozen importlib") for file in files):
        return "importing modules"
    return None


def is_idle(subject: Subject) -> bool:
    """Whether its main thread waits for a request, as a server's or a pool worker's does."""
    calls = _calls(subject)
    # A data loader waits in the same calls, and that is a training job standing still.
    # Its workers are forked from there, so only the frames up to the fork count.
    own = itertools.takewhile(lambda call: call[1] != "_bootstrap", calls)
    if subject.was_stopped or any(file == "dataloader.py" for file, _ in own):
        return False
    return _listens(calls) or _consumes(calls) or calls[:1] == [_RESOURCE_TRACKER]


def is_supervisor(subject: Subject) -> bool:
    """Whether it runs none of the user's code and only watches over servers, as uvicorn's does."""
    if subject.was_stopped or not all(map(is_library, subject.frames)):
        return False
    return any(_listens(x) and not _consumes(x) for x in map(_calls, subject.children))


def _listens(calls: list[tuple[str, str]]) -> bool:
    return any(name in _LISTENERS.get(file, ()) for file, name in calls[:1])


def _consumes(calls: list[tuple[str, str]]) -> bool:
    return any(name in _CONSUMERS.get(file, ()) for file, name in calls[:5])


def waiting_for_worker(subject: Subject) -> str:
    """Returns a clause about the worker that the process waits for, to follow its position."""
    worker = _busy_worker(subject)
    return f", waiting for its worker in {position(worker)}," if worker else ""


def worker_evidence(subject: Subject) -> list[str]:
    worker = _busy_worker(subject)
    return [f"its worker, pid {worker.process.pid}: {name_stack(worker.frames)}"] if worker else []


def _busy_worker(subject: Subject) -> Subject | None:
    """Returns a child that is still busy with a request whose answer this process waits for."""
    calls = _calls(subject)
    waits = any(name in _CONSUMERS.get(file, ()) for file, name in calls[:6])
    workers = (x for x in subject.children if ("process.py", "_bootstrap") in _calls(x))
    return next((x for x in workers if not is_idle(x)), None) if waits else None


def _calls(subject: Subject) -> list[tuple[str, str]]:
    """Each frame's file and function, without the directory and the class."""
    return [(x.file.rpartition("/")[2], x.function.rpartition(".")[2]) for x in subject.frames]
