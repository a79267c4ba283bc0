"""One process directory, as it was when it was opened for reading."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from hrrstream.model._batch import Batch
from hrrstream.model._frame import DamagedFrame
from hrrstream.model._text import counted
from hrrstream.store.format._blobs import digests_in
from hrrstream.store.format._layout import ARCHIVE, BLOBS, READABLE, events_files_in
from hrrstream.store.format._manifest import Manifest, read_manifest
from hrrstream.store.read import _decoding
from hrrstream.store.read._events_file import EventsFile, IndexedFile, ignore, open_events

_UNKNOWN_COLLECTOR = "unknown"


class StoredDirectory:
    def __init__(
        self, path: Path, manifest: Manifest, files: list[EventsFile], names: list[str]
    ) -> None:
        self.path = path
        self.manifest = manifest
        self.files = files
        self.has_blobs = BLOBS in names
        self.has_manifest = True
        for file in files:
            file.owner = manifest.collector, manifest.process
            if isinstance(file, IndexedFile):
                file.template = self.blank()

    @property
    def running(self) -> bool:
        return any(file.running for file in self.files)

    def absences(self, *, spares_too: bool) -> Iterator[str]:
        """A sentence for each thing that its manifest promises and it lacks.

        A flight recorder promises no file. A spare is one whose rows another readable file has.
        """
        if self.manifest.rotating:
            return
        suffixes = {file.suffix for file in self.files}
        sinks = self.manifest.sinks.values()
        if not self.manifest.blobs and suffixes.issuperset([counts.suffix for counts in sinks]):
            return
        kept = max((x.rows for x in sinks if x.suffix in suffixes & READABLE.keys()), default=0)
        lacking = [
            f"its .{counts.suffix} file of {counted(counts.rows, 'event')}"
            for counts in sinks
            if counts.suffix not in suffixes and counts.rows > (0 if spares_too else kept)
        ]
        if self.manifest.blobs and (gone := self.manifest.blobs - len(digests_in(self.path))) > 0:
            lacking.append(counted(gone, "blob"))
        for what in lacking:
            yield f"{self.path} lacks {what}; if it is a copy, copy it again"

    def blank(self) -> Batch:
        """A batch of this process with nothing in it."""
        return Batch._empty(self.manifest.row(), self.manifest.collector, 0)


def open_directory(
    path: Path, writing: Callable[[Manifest], bool] = lambda manifest: False
) -> StoredDirectory | None:
    """None if nothing in it says which process it is. `writing` tells if its writer lives."""
    # In this order, a file whose writer finishes meanwhile is never taken for a cut one.
    manifest = read_manifest(path)
    closed = {c.suffix for c in manifest.sinks.values() if c.closed} if manifest else set()
    names = os.listdir(path)
    files = []
    for number, suffix in events_files_in(names):
        running = manifest is not None and suffix not in closed and writing(manifest)
        try:
            file = open_events(path, number, suffix, running=running)
        except FileNotFoundError:
            continue  # Rotated away just now.
        file.abandoned = manifest is not None and suffix not in closed and not running
        files.append(file)
    if manifest:
        return StoredDirectory(path, manifest, files, names)
    if not (manifest := _infer_manifest(path, files)):
        return None
    directory = StoredDirectory(path, manifest, files, names)
    directory.has_manifest = False
    return directory


def _infer_manifest(path: Path, files: list[EventsFile]) -> Manifest | None:
    for file in files:
        for extent in file.scan(ignore):
            try:
                state = file.load_state(extent)
            except DamagedFrame:
                continue
            row = msgspec.structs.asdict(state.process)
            return Manifest(**row, collector=state.collector, first_seq=extent.first_seq)
    for file in files:
        if file.suffix in READABLE and file.suffix != ARCHIVE:
            process = _decoding.identify(file.suffix, file.data, path.absolute().parent.name)
            if process:
                return Manifest(**msgspec.structs.asdict(process), collector=_UNKNOWN_COLLECTOR)
    return None
