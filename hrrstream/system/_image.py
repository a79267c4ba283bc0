"""The program that another process runs now: its user, its environment and what it has loaded."""

import os
import re
import shutil
from typing import NamedTuple

from hrrstream.system import _procfs

_PF_FORKNOEXEC = 0x40
_PYTHON = re.compile(r"python[\d.]*[dtm]*")
_MOST_MAPS_BYTES, _HEAD_BYTES = 8 << 20, 1 << 20


class Image(NamedTuple):
    """Identifies the program that a process runs, and so changes with each exec."""

    name: bytes
    stack: int
    is_fork: bool
    """Whether the process still runs its parent's program."""


def image(pid: int) -> Image | None:
    """None for a process that has ended, or is in the middle of an exec."""
    head, _, tail = _procfs.read(f"/proc/{pid}/stat").rpartition(b") ")
    field = tail.split()  # field[n] is number n + 3 of proc(5).
    if len(field) < 50 or field[0] in b"ZX":
        return None
    stack, environment_end = int(field[25]), int(field[48])
    if stack and not environment_end:
        return None
    return Image(head, stack, bool(int(field[6]) & _PF_FORKNOEXEC))


def user(pid: int) -> int | None:
    words = _procfs.read(f"/proc/{pid}/status").partition(b"\nUid:")[2].split(maxsplit=2)
    return int(words[1]) if words else None


def environ(pid: int) -> dict[str, str] | None:
    """None if it may not be read, which is not the same as empty."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            entries = os.fsdecode(file.read()).split("\0")
    except OSError:
        return None
    return dict(entry.partition("=")[::2] for entry in entries)


def mapped_files(pid: int) -> str:
    """The paths of the mapped files, one a line, the program first. Empty once it has ended."""
    try:
        program = os.readlink(f"/proc/{pid}/exe")
    except PermissionError:
        return _named_by_program(pid)
    except OSError:
        return ""
    lines = os.fsdecode(_procfs.read(f"/proc/{pid}/maps", _MOST_MAPS_BYTES)).splitlines()
    paths = dict.fromkeys(line[line.find("/") :] for line in lines if "/" in line)
    return "\n".join([program, *paths]) if paths else ""


def runs_python(mapped: str) -> bool:
    """`mapped` is what `mapped_files` gives."""
    program = os.path.basename(mapped.partition("\n")[0]).removesuffix(" (deleted)")
    return bool(_PYTHON.fullmatch(program)) or "/libpython" in mapped


def _named_by_program(pid: int) -> str:
    """Another user's mappings are hidden, but the program's file names the libraries it needs."""
    command = _procfs.command(pid)
    if not command:
        return ""
    path = shutil.which(command[0])
    head = _procfs.read(path, _HEAD_BYTES) if path and os.path.isfile(path) else b""
    names = [word for word in head.split(b"\0") if word.startswith(b"lib") and b".so" in word]
    return "\n/".join([command[0], *_procfs.decode(names)])
