"""The flight recorder's policy: when a file is full, and which to delete."""

import time
from collections import deque
from collections.abc import Callable

from hrrstream.store.format._layout import encode_document, read_document
from hrrstream.store.format._manifest import read_manifest
from hrrstream.store.format._rotated import LastRotated, RotatedAway, rotated_file
from hrrstream.store.write._appender import Appender
from hrrstream.store.write._overhead import Overhead
from hrrstream.store.write._process_directory import ProcessDirectory
from hrrstream.system._directory import Directory

# A limit is spread over about this many files, so deleting one takes that share of the past.
_FILES = 8
_SMALLEST_FILE = 4096


class Rotation:
    """Each file sink keeps to an equal share of the size, so none waits for another."""

    def __init__(
        self,
        keep_ns: int | None,
        max_bytes: int | None,
        sinks: Callable[[], int],
        overhead: Overhead,
    ) -> None:
        self._overhead = overhead
        self._keep_ns = keep_ns
        self._max_bytes = max_bytes
        self._sinks = sinks
        self._sealed: deque[tuple[ProcessDirectory, Appender]] = deque()
        self.used = 0
        """What this sink's files and blobs take on disk."""
        self.least = 0
        """What its running processes need in order to keep any rows."""

    def allowance(self) -> float:
        if self._max_bytes is None:
            return float("inf")
        return (self._max_bytes - self._overhead.lasting) / self._sinks()

    def share(self) -> float:
        return max(self.allowance(), self.least)

    def cost(self, file: Appender) -> int:
        sizes = file.size, file.index_size, *(aid.size for aid in file.aids)
        return self._overhead.on_disk(*sizes, *file.blobs.values())

    def largest_batch(self) -> float:
        return max(self.share() / _FILES, _SMALLEST_FILE)

    def is_full(self, file: Appender, processes: int) -> bool:
        # A file with only the open spans that it began with would be replaced by a copy.
        if not file.rows and file.batches < 2:
            return False
        if file.footprint >= max(self.share() / (_FILES * processes), _SMALLEST_FILE):
            return True
        age = time.monotonic_ns() - file.first_write
        return self._keep_ns is not None and age >= self._keep_ns / _FILES

    def over_size(self) -> bool:
        return self.used + self._overhead.passing / self._sinks() > self.share()

    def must_delete(self, age_ns: int) -> bool:
        """Whether the oldest file has to go, given its age."""
        return self.over_size() or (self._keep_ns is not None and age_ns > self._keep_ns)

    def add(self, directory: ProcessDirectory, file: Appender) -> None:
        self._sealed.append((directory, file))

    def take_expired(self) -> tuple[ProcessDirectory, Appender] | None:
        """The oldest finished file, if it has to go."""
        if not self._sealed:
            return None
        file = self._sealed[0][1]
        if not self.must_delete(time.monotonic_ns() - file.last_write):
            return None
        self.used -= self.cost(file)
        return self._sealed.popleft()


def rotate_directory(root: Directory, directory: ProcessDirectory, collector: str) -> None:
    """Deletes an ended process's directory, and counts it in this collector's name."""
    with directory.open() as opened, root.child(directory.host) as host:
        gone = RotatedAway(processes=1)
        if manifest := read_manifest(opened.path):
            gone.events = max((counts.rows for counts in manifest.sinks.values()), default=0)
            gone.lost = manifest.lost
            gone.last = LastRotated(
                directory=opened.path.name,
                process=manifest.process,
                events=gone.events,
                lost=gone.lost,
            )
        add_rotated(host, collector, gone)
    directory.remove()


def add_rotated(host: Directory, collector: str, more: RotatedAway) -> None:
    name = rotated_file(collector)
    total = read_document(host.path / name, RotatedAway) or RotatedAway()
    total.add(more)
    total.last = more.last
    host.replace(name, encode_document(total))
