"""The files that a sink has finished, so that it can tell at the end whether they remain."""

import errno
import functools
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hrrstream.store.format._layout import PROCESS_DIRECTORY
from hrrstream.store.write._appender import Appender
from hrrstream.store.write._process_directory import ProcessDirectory


class SealedFile(NamedTuple):
    host: str
    pid: int
    names: tuple[str, ...]
    """The events file, and then its index if it has one."""
    size: int
    index_size: int
    rows: int


class Ledger:
    def __init__(self) -> None:
        self._entries: dict[tuple[tuple[str, int], int], SealedFile] = {}

    def add(self, directory: ProcessDirectory, file: Appender) -> None:
        sizes = file.size, file.index_size
        entry = SealedFile(directory.host, directory.pid, tuple(file.names), *sizes, file.rows)
        self._entries[directory.key, file.number] = entry

    def update(self, directory: ProcessDirectory, file: Appender) -> None:
        if (directory.key, file.number) in self._entries:
            self.add(directory, file)

    def remove(self, directory: ProcessDirectory, file: Appender) -> None:
        self._entries.pop((directory.key, file.number), None)

    def missing(self, output: Path) -> Iterator[tuple[SealedFile, bool]]:
        """Each file that is not as it was left, and whether only its index is not."""
        moved_aside = functools.cache(_moved_aside)
        found: set[tuple[str, str]] = set()
        for entry in self._entries.values():
            host, name = f"{output}/{entry.host}", f"pid-{entry.pid}"
            for place in (f"{host}/{name}", *moved_aside(host).get(name, ())):
                # Processes with one pid may have files of one size, and each needs its own.
                if (place, entry.names[0]) not in found and _has(place, entry, 0):
                    found.add((place, entry.names[0]))
                    if len(entry.names) > 1 and not _has(place, entry, 1):
                        yield entry, True
                    break
            else:
                yield entry, False


def _has(directory: str, entry: SealedFile, which: int) -> bool:
    try:
        size = os.stat(f"{directory}/{entry.names[which]}").st_size
    except OSError as error:
        # Any other failure to look says nothing against the file.
        return error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)
    # An index is not compared exactly, since it may be that of a twin with the same pid.
    return size > 0 if which else size == entry.size


def _moved_aside(host: str) -> dict[str, list[str]]:
    """The directories of each pid that came again."""
    places = defaultdict(list)
    for name in os.listdir(host) if os.path.isdir(host) else ():
        if (match := PROCESS_DIRECTORY.fullmatch(name)) and match[2]:
            places[match[1]].append(f"{host}/{name}")
    return places
