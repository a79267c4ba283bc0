"""The checks that `doctor` prints: of the sources, the machine, and abandoned buffers."""

import os
import re
import shlex
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from hrrstream.collector import _buffers
from hrrstream.injected._oldest_versions import why_too_old
from hrrstream.model._text import format_size
from hrrstream.sources._catalog import SOURCES
from hrrstream.system import _procfs

_KERNEL_CLOCK = "/sys/devices/system/clocksource/clocksource0/current_clocksource"


class Check(NamedTuple):
    section: str
    name: str
    works: bool
    detail: str


def check_machine(buffer_dir: Path | None) -> Iterator[Check]:
    for source in SOURCES.values():
        yield Check("sources", source.name, *source.check())
    yield Check("integrations", "dask", *_check_dask())
    yield Check("machine", "shared memory", *_check_shared_memory())
    yield Check("machine", "clock", *_check_clock())
    yield Check("machine", "exit statuses", *_check_exit_statuses())
    yield Check("machine", "OOM kills", *_check_oom_kills())
    abandoned = list(_buffers.find_abandoned(buffer_dir))
    for buffers in abandoned:
        yield Check("buffers", "abandoned", False, _recovery_advice(buffers))
    if not abandoned:
        yield Check("buffers", "abandoned", True, "none")


def _check_dask() -> tuple[bool, str]:
    try:
        version = metadata.version("distributed")
    except metadata.PackageNotFoundError:
        return False, "this Python has no Dask; `pip install 'hrrstream[dask]'` adds it"
    reason = why_too_old("distributed", version)
    return not reason, reason or f"the plugin works with Dask {version}"


def _check_shared_memory() -> tuple[bool, str]:
    place, otherwise = _buffers.SHARED_MEMORY, "buffers go elsewhere; choose with --buffer-dir"
    if not os.access(place, os.W_OK):
        return False, f"{place} is not writable, so {otherwise}"
    free = _buffers.free_bytes(place)
    works = free >= _buffers.LEAST_FREE_BYTES
    return works, f"{format_size(free)} free in {place}" + ("" if works else f", so {otherwise}")


def _check_clock() -> tuple[bool, str]:
    clock = _procfs.read(_KERNEL_CLOCK).decode().strip() or "unknown"
    if clock in ("tsc", "arch_sys_counter"):
        return True, f"the CPU's counter ({clock})"
    return True, f"CLOCK_MONOTONIC, which costs more per event: the kernel's source is {clock}"


def _check_exit_statuses() -> tuple[bool, str]:
    if not _procfs.is_ours():
        return False, "/proc is not this pid namespace's, so processes are not seen from outside"
    if [int(x) for x in re.findall(r"\d+", os.uname().release)[:2]] >= [6, 15]:
        return True, "known for every process that is seen"
    return False, "before Linux 6.15, a parent that reaps a child at once can hide how it ended"


def _check_oom_kills() -> tuple[bool, str]:
    counter = _procfs.oom_counter(os.getpid())
    if counter and _procfs.oom_kills(counter) is not None:
        return True, f"counted in {counter}"
    return False, "no memory cgroup counts them here, so they show as plain SIGKILL"


def _recovery_advice(buffers: _buffers.Abandoned) -> str:
    found = f"{buffers.path} ({format_size(buffers.size)})"
    if buffers.output:
        return f"{found}: run `hrrstream repair {shlex.quote(str(buffers.output))}`"
    return f"{found}: its capture has moved or is gone; repair that, or delete this directory"
