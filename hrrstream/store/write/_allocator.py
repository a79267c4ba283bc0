"""Giving each recording a directory of its own, whoever else had or wants its pid."""

import errno
import os
from collections.abc import Callable

from hrrstream.model._errors import Error
from hrrstream.store.format._layout import MANIFEST, PROCESS_DIRECTORY, encode_document
from hrrstream.store.format._manifest import Manifest, read_manifest
from hrrstream.store.read._stored_directory import open_directory
from hrrstream.system._directory import Directory, WriteRefused, temporary_name

_ATTEMPTS = 1000
_MOST_MOVES_NAMED = 20


class DirectoryAllocator:
    """Allocates under one host. It caches a pid's earlier directories, which can be thousands."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._earlier: dict[tuple[str, int], str] = {}
        self._next_free: dict[str, int] = {}
        self._listed = False
        self._moves = 0

    def find(self, host: Directory, wanted: Manifest) -> tuple[Directory, Manifest] | None:
        """The directory that already holds this collector's rows of this process."""
        name = f"pid-{wanted.pid}"
        if found := _open_if_holds(host, name, wanted):
            return found
        if not self._listed:
            # Counting up misses what follows a deleted directory, so the host is listed once.
            self._listed = True
            for entry in host.names():
                if ".prev-" in entry and PROCESS_DIRECTORY.fullmatch(entry):
                    self._note(host, entry)
        number = self._next_free.get(name, 1)
        while os.path.lexists(host.path / f"{name}.prev-{number}"):
            self._note(host, f"{name}.prev-{number}")
            number = self._next_free[name] = number + 1
        known = self._earlier.get((wanted.collector, wanted.process))
        return _open_if_holds(host, known, wanted) if known else None

    def create(self, host: Directory, manifest: Manifest) -> Directory:
        """Fills the directory under another name first, as `rename` replaces only empty ones."""
        name, temporary = f"pid-{manifest.pid}", temporary_name()
        directory = host.child(temporary, create=True)
        try:
            directory.replace(MANIFEST, encode_document(manifest))
            for _ in range(_ATTEMPTS):
                taken = host.check(name)
                if taken is None and _renamed(host, temporary, name):
                    directory.path = host.path / name
                    return directory
                if taken:
                    is_exec = _is_exec(_identify(host, name), manifest)
                    self._move_aside(host, name, quietly=is_exec)
            raise WriteRefused(f"{host.path / name} is taken again each time it is moved aside")
        except BaseException:
            directory.close()
            host.remove_tree(temporary)
            raise

    def _note(self, host: Directory, name: str) -> None:
        if manifest := _identify(host, name):
            self._earlier[manifest.collector, manifest.process] = name

    def _move_aside(self, host: Directory, name: str, *, quietly: bool) -> None:
        number = self._next_free.get(name, 1)
        while True:
            target = f"{name}.prev-{number}"
            try:
                # NFS has no RENAME_NOREPLACE, so the name is first claimed with an empty directory.
                os.mkdir(target, 0o700, dir_fd=host.descriptor)
                break
            except FileExistsError:
                number += 1
        try:
            host.rename(name, target)
        except OSError as error:
            os.rmdir(target, dir_fd=host.descriptor)
            if error.errno != errno.ENOENT:  # Else another collector has just moved it.
                raise WriteRefused(
                    f"cannot move {host.path / name} aside ({error.strerror}), so the process "
                    "that now has this pid is not recorded"
                ) from error
        else:
            if quietly:
                return
            self._moves += 1
            pid = name.removeprefix("pid-")
            if self._moves <= _MOST_MOVES_NAMED:
                self._warn(f"pid {pid} came again; moved its earlier data to {host.path / target}")
            elif self._moves == _MOST_MOVES_NAMED + 1:
                self._warn("pids keep coming again; earlier data goes on being moved to .prev-<n>")


def _is_exec(earlier: Manifest | None, later: Manifest) -> bool:
    """Whether the process has only run another program: it has the same parent, and never ended."""
    if earlier is None or earlier.exit_code is not None or earlier.signal or not later.parent_pid:
        return False
    return (earlier.collector, earlier.parent_pid) == (later.collector, later.parent_pid)


def _renamed(host: Directory, old: str, new: str) -> bool:
    try:
        host.rename(old, new)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
            raise
        return False
    return True


def _identify(host: Directory, name: str) -> Manifest | None:
    try:
        if manifest := read_manifest(host.path / name):
            return manifest
        stored = open_directory(host.path / name)
    except (OSError, Error):
        return None
    return stored.manifest if stored else None


def _open_if_holds(
    host: Directory, name: str, wanted: Manifest
) -> tuple[Directory, Manifest] | None:
    manifest = _identify(host, name) if host.check(name) else None
    if manifest and (manifest.collector, manifest.process) == (wanted.collector, wanted.process):
        return host.child(name), manifest
    return None
