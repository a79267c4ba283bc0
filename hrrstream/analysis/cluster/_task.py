"""What a worker does: it opens some processes of a capture, and calls a reader on them."""

import os
import pickle
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import distributed

import hrrstream
from hrrstream.analysis._capture import SqlCapture
from hrrstream.model._errors import Error
from hrrstream.store.format._clocks import Clock
from hrrstream.store.format._manifest import Manifest
from hrrstream.store.read._events_file import Warn
from hrrstream.store.read._inventory import Inventory
from hrrstream.store.read._recording import Recording
from hrrstream.store.read._stored_directory import StoredDirectory, open_directory

Reader = Callable[[SqlCapture, list[int]], Iterable[Any]]


class Location(NamedTuple):
    """A recording as the client found it. Only the client sees the capture as a whole."""

    paths: list[str]
    manifest: Manifest
    clock: Clock | None
    running: bool
    size: int | None
    """The files' total size, or None while a running collector may grow or rotate them."""
    logged: list[bytes]

    @classmethod
    def of(cls, recording: Recording, inventory: Inventory) -> "Location":
        paths = [str(directory.path) for directory in recording.directories]
        may_change = recording.running or recording.collector in inventory.running
        manifest, size = recording.directories[0].manifest, None if may_change else recording.size
        return cls(paths, manifest, recording.clock, recording.running, size, recording.logged)

    def open(self, warn: Warn) -> Recording:
        first, *copies = (self._open_directory(Path(path)) for path in self.paths)
        recording = Recording(first, warn)
        recording.directories += copies
        recording.clock, recording.logged = self.clock, self.logged
        if self.size not in (None, recording.size):
            raise _unseen(first.path, f"it finds {recording.size:,} bytes there, not {self.size:,}")
        return recording

    def _open_directory(self, path: Path) -> StoredDirectory:
        try:
            directory = open_directory(path, lambda _: self.running)
        except OSError as error:
            was_rotated = isinstance(error, FileNotFoundError) and self.size is None
            if was_rotated and os.path.isdir(path.parent):
                return StoredDirectory(path, self.manifest, [], [])
            raise _unseen(path, error.strerror) from None
        if directory is None or directory.manifest.process != self.manifest.process:
            raise _unseen(path, "it finds other files there")
        return directory


class Answer(NamedTuple):
    items: list[Any]
    warnings: list[str]
    error: str | None = None


class Task:
    """Unpickling one runs it, and gives its Answer, pickled.

    Dask is thus given `pickle.loads` and bytes. A function of ours would have to be imported by the
    scheduler too, and by a worker before anything could check its version.
    """

    def __init__(self, read: Reader, by_process: dict[int, list[Location]]) -> None:
        self._work = pickle.dumps((read, by_process))

    def __reduce__(self) -> tuple[object, ...]:
        return run, (hrrstream.__version__, self._work)


def run(version: str, work: bytes) -> bytes:
    """Runs a task on a worker.

    Every release must keep this name and these arguments, so that it can refuse the tasks of
    another release with a clear error.
    """
    if version != hrrstream.__version__:
        raise ImportError(f"it has hrrstream {hrrstream.__version__}")
    read, by_process = pickle.loads(work)
    warnings: dict[str, None] = {}
    try:
        part = SqlCapture._of(_PartInventory(by_process, warnings.setdefault))
        return pickle.dumps(Answer(list(read(part, list(by_process))), list(warnings)))
    except Error as error:
        return pickle.dumps(Answer([], list(warnings), str(error)))


class _PartInventory(Inventory):
    """Holds only a task's recordings. The client gives the warnings about the whole capture."""

    def __init__(self, by_process: dict[int, list[Location]], warn: Warn) -> None:
        self.warn = warn  # type: ignore[assignment, method-assign]
        self.by_process = {key: [x.open(warn) for x in group] for key, group in by_process.items()}


def _unseen(path: Path, cause: str | None) -> Error:
    return Error(
        f"the Dask worker {distributed.get_worker().address} cannot see {path} ({cause}); "
        "keep the capture on a file system that every worker has at the same path"
    )
