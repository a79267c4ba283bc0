"""What the kernel tells about other processes. Any of them may vanish at any time."""

import fcntl
import functools
import os
import struct
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_ONE_READ_BYTES = 4096
TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_PIDFD_GET_INFO = 0xC040FF0B  # _IOWR(0xFF, 11, the first 64 bytes of struct pidfd_info)
_PIDFD_INFO_EXIT = 1 << 3
_PF_EXITING = 0x4
_CPUCLOCK_SCHED = 2


class ProcessStat(NamedTuple):
    name: str
    parent_pid: int
    start_ticks: int
    cpu_ticks: int
    rss_bytes: int
    is_thread: bool
    exiting: bool
    stopped: bool
    dead: bool
    wait_status: int


class Key(NamedTuple):
    """A process as it knows itself. No other process of this boot has the same."""

    pid: int
    namespace: int
    start_ticks: int


def read(path: str, limit: int = _ONE_READ_BYTES) -> bytes:
    """The start of a file, or no bytes if it cannot be read."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            data = bytearray(os.read(descriptor, limit))
            # A listing comes in whole lines, a page at a time, so a short read is not its end.
            while limit > _ONE_READ_BYTES and (more := os.read(descriptor, limit - len(data))):
                data += more
            return bytes(data)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def is_ours() -> bool:
    """False where /proc is missing or belongs to another pid namespace."""
    try:
        return os.readlink("/proc/self") == str(os.getpid())
    except OSError:
        return False


def status(pid: int) -> ProcessStat | None:
    head, _, tail = read(f"/proc/{pid}/stat").rpartition(b") ")
    field = tail.split()  # field[n] is number n + 3 of proc(5).
    if len(field) < 50:
        return None
    return ProcessStat(
        name=head.partition(b"(")[2].decode(errors="replace"),
        parent_pid=int(field[1]),
        start_ticks=int(field[19]),
        cpu_ticks=int(field[11]) + int(field[12]),
        rss_bytes=int(field[21]) * _PAGE_BYTES,
        # A thread's exit signal is -1 in Linux, and 0 in gVisor.
        is_thread=field[35] == b"-1" or (field[35] == b"0" and _status_line(pid, b"Tgid") != [pid]),
        exiting=bool(int(field[6]) & _PF_EXITING),
        stopped=field[0] in b"Tt",
        # A main thread that has exited shows as a zombie while the other threads still run.
        dead=field[0] in b"ZX" and int(field[17]) <= 1,
        wait_status=int(field[49]),
    )


def is_running(pid: int, start_ticks: int) -> bool:
    found = status(pid)
    return bool(found and found.start_ticks == start_ticks and not found.exiting)


def cpu_time_ns(pid: int) -> int | None:
    """How long all of a process's threads have run, if that is known to the nanosecond.

    A process for which this has not grown cannot have done anything. It costs one system call.
    """
    try:
        ns = time.clock_gettime_ns(~pid << 3 | _CPUCLOCK_SCHED)  # as clock_getcpuclockid(3) does
    except OSError:
        return None
    return ns if ns % 1_000_000 else None  # gVisor counts whole ticks, and misses short runs.


def _status_line(pid: int | str, name: bytes) -> list[int]:
    text = read(f"/proc/{pid}/status", 1 << 16).partition(b"\n" + name + b":")[2]
    return [int(word) for word in text.partition(b"\n")[0].split() if word != b"kB"]


def peak_rss_bytes(pid: int) -> int:
    """0 if it is unknown, as for a zombie."""
    return 1024 * sum(_status_line(pid, b"VmHWM"))


def boot_id() -> str:
    return read("/proc/sys/kernel/random/boot_id").decode().strip()


def namespace(pid: int | str) -> int:
    """0 if it is unknown. Older gVisor makes up a new number at each look."""
    try:
        first, second = (os.stat(f"/proc/{pid}/ns/pid").st_ino for _ in range(2))
    except OSError:
        return 0
    return first if first == second else 0


def key(pid: int, start_ticks: int, own_namespace: int) -> Key:
    theirs = namespace(pid) or own_namespace
    inner = [] if theirs == own_namespace else _status_line(pid, b"NSpid")
    return Key(inner[-1] if inner else pid, theirs, start_ticks)


def start_ts(start_ticks: int) -> int:
    booted = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    return booted + start_ticks * TICK_NS


def decode(words: Iterable[bytes]) -> list[str]:
    return [word.decode(errors="replace") for word in words]


def command(pid: int) -> list[str]:
    text = read(f"/proc/{pid}/cmdline", 1 << 16).removesuffix(b"\0")
    # A program that sets its title leaves a run of NULs behind it.
    return decode(
        (text.rstrip(b"\0") if text.endswith(b"\0\0") else text).split(b"\0") * bool(text)
    )


def environment(pid: int | str) -> list[bytes]:
    return read(f"/proc/{pid}/environ", 1 << 21).split(b"\0")


def io_bytes(pid: int) -> tuple[int, int] | None:
    """Bytes read and written by system calls, which unlike block I/O covers network disks."""
    words = read(f"/proc/{pid}/io").split(maxsplit=4)
    return (int(words[1]), int(words[3])) if len(words) > 3 else None


def newest_pid() -> int:
    word = read("/proc/loadavg").rpartition(b" ")[2]
    # gVisor always says 0 there.
    return int(word or 0) or (max(all_pids(), default=0) if word else 0)


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def with_descendants(roots: Iterable[int]) -> Iterator[int]:
    """The roots, and then parents before their children."""
    found = list(roots)
    seen = set(found)
    by_parent = None if os.path.exists("/proc/thread-self/children") else _children_by_parent()
    for pid in found:
        children = _children(pid) if by_parent is None else by_parent.get(pid, [])
        found.extend(new := [child for child in children if child not in seen])
        seen.update(new)
        yield pid


def _children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    lists = (read(f"/proc/{pid}/task/{tid}/children", 1 << 20) for tid in threads)
    return [int(word) for text in lists for word in text.split()]


def _children_by_parent() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    for pid in all_pids():
        if found := status(pid):
            children.setdefault(found.parent_pid, []).append(pid)
    return children


@functools.cache
def _shows_exit_codes() -> bool:
    """Whether /proc/PID/stat gives real exit codes.

    Linux added that field together with those before it, which are never 0 when a process reads its
    own. gVisor fills them all with zeros, so a process that was killed would seem to have
    succeeded.
    """
    return read("/proc/self/stat").rpartition(b") ")[2].split()[48:49] != [b"0"]


def wait_status(pid: int, start_ticks: int, pidfd: int | None) -> int | None:
    """How a process ended, from its zombie or (Linux 6.15 on) once it is reaped."""
    zombie = status(pid)
    is_zombie = zombie and zombie.dead and zombie.start_ticks == start_ticks
    # The kernel shows 0 to a reader who is not allowed to know.
    trusts_zero = _shows_exit_codes() and (os.geteuid() == 0 or namespace(pid))
    if zombie and is_zombie and (zombie.wait_status or trusts_zero):
        return zombie.wait_status
    if pidfd is not None:
        info = bytearray(struct.pack("=Q56x", _PIDFD_INFO_EXIT))
        try:
            fcntl.ioctl(pidfd, _PIDFD_GET_INFO, info)
        except OSError:
            return None
        known, code = struct.unpack("=Q52xi", info)
        if known & _PIDFD_INFO_EXIT:
            return int(code)
    return None


def oom_counter(pid: int) -> str | None:
    """The file in which the process's memory cgroup counts OOM kills."""
    paths = []
    for line in os.fsdecode(read(f"/proc/{pid}/cgroup", 1 << 16)).split("\n")[:-1]:
        controllers, _, group = line.partition(":")[2].partition(":")
        if "memory" in controllers.split(","):
            paths += [f"/sys/fs/cgroup/memory{x}/memory.oom_control" for x in (group, "")]
        elif not controllers:
            while group:  # The controller may be on only further up.
                paths.append(f"/sys/fs/cgroup{group}/memory.events")
                group = group.rpartition("/")[0]
    return next(filter(os.path.exists, paths), None)


def oom_kills(counter: str) -> int | None:
    words = read(counter).split()
    return int(words[words.index(b"oom_kill") + 1]) if b"oom_kill" in words else None


def shows_pending_signals() -> bool:
    """False under gVisor, and where /proc is not ours."""
    return is_ours() and b"\nShdPnd:" in read("/proc/self/status", 1 << 16)


def pending_signals(pid: int) -> set[int]:
    text = read(f"/proc/{pid}/status", 1 << 16).partition(b"\nShdPnd:")[2]
    mask = int(text.split(maxsplit=1)[0], 16) if text else 0
    return {bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1}
