"""What /proc says of a captured process."""

import os
import socket
import time

from hrrstream.live._protocol import Liveness
from hrrstream.model._structs import Process

_TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_START_SLACK_NS = 2 * 10**9


def inspect(process: Process) -> tuple[Liveness, int | None]:
    """Its state and resident bytes. `dead` also covers a pid that we cannot see."""
    if process.host != socket.gethostname():
        return "unknown", None
    try:
        with open(f"/proc/{process.pid}/stat", "rb") as file:
            # The command comes second, and may itself hold spaces and brackets.
            fields = file.read().rpartition(b")")[2].split()
        state, threads, start_ticks, pages = fields[0], *(int(fields[i]) for i in (17, 19, 21))
        if not _is_same(process, start_ticks):
            return "dead", None
    except (OSError, IndexError):
        return "dead", None
    # A main thread that has exited shows as a zombie while the others run on.
    if state in b"ZX" and threads <= 1:
        return "dead", None
    return "stopped" if state in b"Tt" else "alive", pages * _PAGE_BYTES or None


def _is_same(process: Process, start_ticks: int) -> bool:
    """Whether the pid still means this process: pids are reused, and differ by namespace."""
    from hrrstream._native import process_id

    namespace = os.stat("/proc/self/ns/pid").st_ino
    if process_id(process.pid, namespace, start_ticks) == process.process:
        return True
    # After exec a process has another id.
    age_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - start_ticks * _TICK_NS
    if process.start_ts is None or time.time_ns() - age_ns > process.start_ts + _START_SLACK_NS:
        return False
    with open(f"/proc/{process.pid}/cmdline", "rb") as file:
        words = file.read().decode(errors="replace").split("\0")
    return bool(process.command) and words[: len(process.command)] == process.command
