"""Reads the Python stacks of another process, with py-spy."""

import functools
import os
import subprocess

import msgspec

from hrrstream.model._categories import STACK
from hrrstream.model._errors import Error
from hrrstream.model._structs import Process, Record
from hrrstream.system import _helpers, _image, _procfs

_READ_SECONDS = 10.0
_OUTER_FRAMES, _INNER_FRAMES = 16, 112
_MOST_BYTES = 56_000
_OUR_HOOKS = "/hrrstream/injected/"
_CAP_SYS_PTRACE = 19


class UnreadableError(Error):
    """The message is a clause that says why, and what helps."""


class ThreadStack(msgspec.Struct, frozen=True):
    tid: int
    name: str | None
    holds_gil: bool
    frames: list[dict[str, object]]

    def fields(self) -> dict[str, object]:
        """The fields of its `stack` row."""
        name = {"thread": self.name[:255]} if self.name else {}
        return {"holds_gil": self.holds_gil, **name, "frames": self.frames}

    def record(self, process: Process, ts: int) -> Record:
        """Its row, for a viewer. It is not numbered, since it may never be stored."""
        whose = process.process, -1, process.pid, self.tid, process.rank
        unused = None, None, None, None, None, None
        return Record(ts, None, "mark", STACK, "stack", *whose, *unused, self.fields())


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: int


class _Thread(msgspec.Struct):
    thread_id: int
    thread_name: str | None
    os_thread_id: int | None
    owns_gil: bool
    frames: list[_Frame]


@functools.cache
def find_reader() -> str:
    """The py-spy that was installed with us, which need not be on PATH."""
    from importlib import metadata

    for package in metadata.distributions(name="py-spy"):
        # `pip install --target` moves scripts to bin/, and leaves their old place in the record.
        for file in [*(str(x) for x in package.files or () if x.name == "py-spy"), "bin/py-spy"]:
            if os.access(path := str(package.locate_file(file)), os.X_OK):
                return path
    raise UnreadableError("py-spy is not installed in this Python; `pip install py-spy` adds it")


def read_stacks(pid: int, own_pid: int, *, native: bool = False) -> list[ThreadStack]:
    """The main thread is first. Its tid is `own_pid`, the pid in the process's own namespace.

    The process is paused only for `native` frames, which a stopped one goes without.
    """
    native = native and (status := _procfs.status(pid)) is not None and not status.stopped
    command = [find_reader(), "dump", "--json", f"--pid={pid}"]
    try:
        with _helpers.running([*command, "--native" if native else "--nonblocking"]) as reader:
            output, errors = reader.communicate(timeout=_READ_SECONDS)
        threads = msgspec.json.decode(output, type=list[_Thread])
    except subprocess.TimeoutExpired:
        raise UnreadableError(f"py-spy gave no answer in {_READ_SECONDS:.0f} s") from None
    except OSError as error:
        raise UnreadableError(f"py-spy could not be run: {error.strerror}") from None
    except msgspec.DecodeError:
        raise UnreadableError(_explain(pid, errors.decode(errors="replace"))) from None
    # Before 3.11 Python keeps no tids. It lists its oldest thread last.
    if threads and threads[-1].os_thread_id is None:
        threads[-1].os_thread_id = own_pid
    stacks = [
        ThreadStack(x.os_thread_id or x.thread_id, x.thread_name, x.owns_gil, _frames(x.frames))
        for x in threads
    ]
    return sorted((x for x in stacks if x.frames), key=lambda x: (x.tid != own_pid, x.tid))


def _frames(read: list[_Frame]) -> list[dict[str, object]]:
    """As many frames as a row has room for. The cut is in the middle, and is marked."""
    frames: list[dict[str, object]] = [
        {"function": x.name[:255], "file": x.filename[-255:], "line": x.line}
        for x in read
        if _OUR_HOOKS not in x.filename
    ]
    kept, inner, outer = frames, _INNER_FRAMES, _OUTER_FRAMES
    while len(kept) > inner + outer + 1 or len(msgspec.msgpack.encode(kept)) > _MOST_BYTES:
        if (excess := len(frames) - inner - outer) > 0:
            cut = {"function": f"[{excess} frames cut]", "file": "", "line": 0}
            kept = [*frames[:inner], cut, *frames[-outer:]]
        if len(msgspec.msgpack.encode(kept)) > _MOST_BYTES:
            inner, outer = inner // 2, outer // 2
    return kept


def _explain(pid: int, errors: str) -> str:
    if _image.image(pid) is None:
        return "it has ended"
    if not _image.runs_python(_image.mapped_files(pid)):
        return "it does not run Python"
    try:  # py-spy words a refusal in several ways.
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
        refused = "permission denied" in errors.lower() or "not permitted" in errors.lower()
    except OSError as error:
        refused = isinstance(error, PermissionError)
    if not refused:
        return (
            f"py-spy failed: {errors.strip().removeprefix('Error: ').partition(chr(10))[0][:200]}"
        )
    if _image.user(pid) != os.geteuid():
        return "it belongs to another user; run hrrstream as that user"
    if (scope := ptrace_scope()) == 1:
        return (
            "at Yama's ptrace_scope 1, only the `capture` that started a Python can read it; "
            "give `status` that capture's directory, or use sudo"
        )
    return refusal_by_yama(scope) or "permission denied; a container may need CAP_SYS_PTRACE"


def ptrace_scope() -> int:
    """Yama's setting, as it applies to this process."""
    scope = int(_procfs.read("/proc/sys/kernel/yama/ptrace_scope") or 0)
    capabilities = _procfs.read("/proc/self/status").partition(b"\nCapEff:")[2].split()
    is_exempt = bool(capabilities) and int(capabilities[0], 16) >> _CAP_SYS_PTRACE & 1
    return 0 if is_exempt and scope < 3 else scope


def refusal_by_yama(scope: int) -> str | None:
    """Why Yama forbids reading even a capture's own processes, or None if it does not."""
    if scope < 2:
        return None
    remedy = "only a reboot lowers it"
    if scope == 2:
        remedy = "run as root, or `sysctl kernel.yama.ptrace_scope=1`"
    return f"Yama's ptrace_scope is {scope}, which forbids reading other processes; {remedy}"
