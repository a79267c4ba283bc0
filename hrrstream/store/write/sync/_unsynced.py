"""What has been written and is not on the disk yet, and the round of syncs that puts it there.

After a round, each file that was written before it has been synced, or else every batch that it
has got since its last sync is in the sync log.
"""

import contextlib
import errno
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

from hrrstream.model._batch import Batch
from hrrstream.store.format._sync_log import pack_record
from hrrstream.store.write._process_directory import ProcessDirectory
from hrrstream.store.write.sync._log import File, SyncLog
from hrrstream.system._directory import Directory

# Past this many files one `syncfs` is used. It also syncs the job's own, so it is a last resort.
_MOST_SEPARATE_SYNCS = 512
# A round with the log takes two syncs: the log's own, and that of a file logged earlier. It
# therefore pays only from three files on.
_FEWEST_LOGGED_FILES = 3
_LARGEST_LOGGED_BATCH, _MOST_LOGGED_BATCHES = 32 << 10, 32


class Unsynced:
    def __init__(
        self,
        root: Directory,
        log: SyncLog,
        reporting: Callable[[str], AbstractContextManager[None]],
    ) -> None:
        self._root, self._log, self._reporting = root, log, reporting
        self._lock = threading.Lock()
        self._files: set[File] = set()
        self._batches: dict[File, list[Batch]] = defaultdict(list)
        self._hosts: set[str] = set()
        self._empties_log = False

    def add(self, directory: ProcessDirectory, *names: str) -> None:
        """The name `.` stands for the directory's own list of names."""
        with self._lock:
            self._files.update((directory, name) for name in names)

    def add_batch(self, directory: ProcessDirectory, names: Iterable[str], batch: Batch) -> None:
        """Like `add`, for files that only got this batch, which `repair` could write again."""
        is_small = batch.nbytes <= _LARGEST_LOGGED_BATCH
        with self._lock:
            for file in ((directory, name) for name in names):
                if is_small and len(self._batches[file]) < _MOST_LOGGED_BATCHES:
                    self._batches[file].append(batch)
                else:
                    self._files.add(file)

    def add_host(self, name: str) -> None:
        with self._lock:
            self._hosts.add(name)

    def empty_log(self) -> None:
        """The next round syncs every file itself."""
        with self._lock:
            self._empties_log = True

    def sync(self) -> None:
        with self._lock:
            files, self._files = self._files, set()
            batches, self._batches = self._batches, defaultdict(list)
            hosts, self._hosts = self._hosts, set()
            empties_log, self._empties_log = self._empties_log, False
        small = {file: batches[file] for file in batches.keys() - files}
        if empties_log or len(small) < _FEWEST_LOGGED_FILES or not self._add_to_log(small):
            files.update(small)
        files.update(self._log.all_files() if empties_log else self._log.files_due())
        if len(files) <= _MOST_SEPARATE_SYNCS or not _sync_file_system(self._root.descriptor):
            self._sync_each(files, hosts)
        self._log.note_synced(list(files))

    def _add_to_log(self, small: dict[File, list[Batch]]) -> bool:
        # Several files, and several sinks, get the same batch.
        distinct = {
            (batch.process.process, batch.first_seq, batch.next_seq, batch.sequence): batch
            for batches in small.values()
            for batch in batches
        }
        records = (pack_record(key[0], batch.encode()) for key, batch in distinct.items())
        return self._log.add(b"".join(records), small)

    def _sync_each(self, files: set[File], hosts: set[str]) -> None:
        by_directory = defaultdict(list)
        for directory, name in files:
            by_directory[directory].append(name)
        for directory, names in by_directory.items():
            with self._reporting("sync"), contextlib.suppress(FileNotFoundError):
                try:
                    with directory.open() as opened:
                        for name in sorted(names, reverse=True):
                            _sync_entry(opened.descriptor, name)
                except OSError as error:
                    # Some file systems cannot sync a directory.
                    if error.errno not in (errno.ENOENT, errno.EINVAL):
                        self._log.note_failed([(directory, name) for name in names])
                    raise
        for name in (*hosts, ".") if hosts else ():
            with self._reporting("sync"):
                _sync_entry(self._root.descriptor, name)


def _sync_file_system(descriptor: int) -> bool:
    """Syncs a whole file system with one `syncfs`, and returns whether that worked."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        return bool(ctypes.CDLL(None).syncfs(descriptor) == 0)
    return False


def _sync_entry(directory: int, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)
        try:
            os.fdatasync(descriptor)
        finally:
            os.close(descriptor)
