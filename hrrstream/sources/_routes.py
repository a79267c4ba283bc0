"""The routes by which a source's code gets into a job: each puts a path in a variable."""

import os
import stat
import sys
from collections.abc import Callable
from pathlib import Path

import msgspec

PACKAGE = Path(__file__).parent.parent


class VariableTakenError(Exception):
    """A variable that holds one tool already names another."""


class UnsafeRouteError(Exception):
    """Setting a variable on this machine would harm the job. The message says what to do."""


class ExclusiveVariable(msgspec.Struct, frozen=True):
    """A variable that names the one tool which a library loads, such as NVTX_INJECTION64_PATH.

    The library reads it at its first use, so this route can reach the collector's own process too.
    """

    variable: str
    path: Path
    late_start: str | None = None
    """A function of `path` to call in a process whose library may have read the variable."""
    used_by: tuple[str, ...] = ()
    """Parts of the paths of the libraries that show that a process has use for this route."""
    other_tools: tuple[str, ...] = ()
    """Parts of the paths of the tools that the library finds other than by a path in `variable`."""

    def is_in(self, value: str) -> bool:
        return os.path.basename(value) == self.path.name

    def has_loaded_another(self, value: str, mapped: str) -> bool:
        """Whether a process, with this value and these mapped files, runs another tool."""
        named = [f"/{os.path.basename(value)}"] if ".so" in value else []
        return any(tool in mapped for tool in (*named, *self.other_tools))

    def value(self, present: str) -> str:
        if present and not self.is_in(present):
            raise VariableTakenError(f"{self.variable} names another tool, {present}")
        return str(self.path)


class ListVariable(msgspec.Struct, frozen=True):
    """A variable that holds a colon-separated list of paths, to which ours is added once."""

    variable: str
    path: Path
    at_front: bool = False
    read_by_loader: bool = False
    """The dynamic loader also splits its lists at spaces, and expands `$`."""
    used_by: tuple[str, ...] = ()
    """Parts of the paths of the libraries that show that a process has use for this route."""
    ends_with_colon: bool = False
    why_unsafe: Callable[[], str | None] | None = None
    """Returns a reason if adding our path would harm the job on this machine."""

    def is_in(self, value: str) -> bool:
        """Compares file names only, since our directory may be listed under an alias."""
        entries = (value.replace(" ", ":") if self.read_by_loader else value).split(":")
        return self.path.name in map(os.path.basename, entries)

    def value(self, present: str) -> str:
        if self.why_unsafe and (reason := self.why_unsafe()):
            raise UnsafeRouteError(reason)
        if self.ends_with_colon:
            present = present.rstrip(":")
        if self.read_by_loader:
            ours = _listable(self.path, " :$")
            entries = list(dict.fromkeys(present.replace(":", " ").split()))
        else:
            ours = _listable(self.path, ":")
            entries = present.split(":") if present else []
        if self.at_front:
            entries = [ours, *(entry for entry in entries if entry != ours)]
        elif ours not in entries:
            entries.append(ours)
        return ":".join(entries) + ":" * self.ends_with_colon


Route = ExclusiveVariable | ListVariable

IN_PYTHON = ListVariable("PYTHONPATH", PACKAGE / "_startup", at_front=True)
"""The sitecustomize in that directory starts the source's module of hrrstream.injected."""
PYTHON_NOT_REACHED = "Python ran with -I, -E or -S, or without the PYTHONPATH it was given"


def preloaded(path: Path, used_by: tuple[str, ...] = ()) -> ListVariable:
    # Our libraries go last, since a sanitizer or an allocator that is listed has to stay first.
    return ListVariable("LD_PRELOAD", path, read_by_loader=True, used_by=used_by)


def library(name: str) -> Path:
    """The shared library that is built from native_ring/sources/`name`."""
    # native_ring/sources/CMakeLists.txt says why a preloaded one has the longer name.
    files = [f"libhrrstream_{name}{suffix}" for suffix in (".before-libclang_rt.asan.so", ".so")]
    # An editable install keeps what was built apart from the Python files.
    built = (
        Path(root, "lib", file) for root in sys.modules["hrrstream"].__path__ for file in files
    )
    return next((path for path in built if path.exists()), PACKAGE / "lib" / files[-1])


def _listable(path: Path, separators: str) -> str:
    """`path`, or an alias of it that can stand in a list which has no way to quote."""
    if not any(character in str(path) for character in separators):
        return str(path)
    import hashlib
    import tempfile

    # The link is kept, because a daemon that the job leaves behind goes on using it.
    links = Path(tempfile.gettempdir(), f"hrrstream-links-{os.geteuid()}")
    if any(character in str(links) for character in separators):
        links = Path("/tmp", links.name)
    links.mkdir(mode=0o711, exist_ok=True)
    status = links.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(f"{links} can be changed by another user")
    link = links / hashlib.sha256(os.fsencode(path.parent)).hexdigest()[:16]
    try:
        link.symlink_to(path.parent)
    except FileExistsError:
        if link.readlink() != path.parent:
            raise
    return str(link / path.name)
