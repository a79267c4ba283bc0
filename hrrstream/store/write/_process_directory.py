"""The directory of one recording while it is written. Its collector's file sinks share it."""

import contextlib
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from hrrstream.model._batch import Batch
from hrrstream.model._categories import CRASH, FIRST_CRASHES, LAST_CRASHES
from hrrstream.model._filter import Filter
from hrrstream.model._structs import Process
from hrrstream.store.format._blobs import DIGEST, MAX_BLOB_BYTES, digest_of
from hrrstream.store.format._layout import BLOBS, MANIFEST, encode_document
from hrrstream.store.format._manifest import Manifest, RankRun, SinkCounts
from hrrstream.store.write._reserve import DiskReserve
from hrrstream.system._directory import Directory, WriteRefused

# Readers count rows from the events files, so mere progress is in no hurry to be written.
_PROGRESS_SAVE_SECONDS, _PROGRESS_SPREAD_SECONDS = 60, 16
_ROUTINE_SAVE_SECONDS = 5.0
URGENT_SAVE_SECONDS = 0.9


class ProcessDirectory:
    """One process's directory and manifest.

    There can be thousands, so none holds a descriptor. A renamed one is found by its inode.
    """

    def __init__(self, root: Directory, directory: Directory, manifest: Manifest) -> None:
        self.host = directory.path.parent.name
        self.key = manifest.collector, manifest.process
        self.pid = manifest.pid
        self.cost = 0
        """What the flight recorder has counted for the directory itself."""
        self.manifest_bytes = len(encode_document(manifest))
        self.has_blobs = False
        self.finished: set[str] = set()
        """The sinks that have no more to write here."""
        self.files = 0
        """How many events files rotation has yet to delete."""
        self._root = root
        self._name = directory.path.name
        self._inode = os.fstat(directory.descriptor).st_ino
        self._manifest = manifest
        self._process = manifest.row()
        self._final = manifest.final
        self._latest_rank = manifest.latest_rank
        self._progress = (-1, False)
        self._blobs_lost = manifest.blobs_lost
        self._blobs = manifest.blobs
        self._blob_users: Counter[str] = Counter()
        self._saved_at = time.monotonic()
        self._due: float | None = None
        self._lock = threading.Lock()
        # These locks are separate from `_lock`, so that recording a batch never waits for the disk.
        self._saving = threading.Lock()
        self._blob_lock = threading.Lock()

    @property
    def path(self) -> Path:
        return self._root.path / self.host / self._name

    def open(self) -> Directory:
        with self._root.child(self.host) as host:
            if found := self._open_if_ours(host, self._name):
                return found
            prefix = self._name.partition(".")[0] + ".prev-"
            moved = [name for name in host.names() if name.startswith(prefix)]
            for name in sorted(moved, key=lambda name: (len(name), name), reverse=True):
                if found := self._open_if_ours(host, name):
                    self._name = name
                    return found
        raise FileNotFoundError(2, "it was deleted", str(self.path))

    def _open_if_ours(self, host: Directory, name: str) -> Directory | None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, WriteRefused):
            directory = host.child(name)
            if os.fstat(directory.descriptor).st_ino == self._inode:
                return directory
            directory.close()
        return None

    def restore(self, allocate: Callable[[Manifest], Directory]) -> None:
        """Takes a new directory in place of one that is gone."""
        with self._lock:
            manifest = self._current_manifest()
            data = encode_document(manifest)
        with allocate(manifest) as directory:
            directory.replace(MANIFEST, data)
            self._name, self._inode = directory.path.name, os.fstat(directory.descriptor).st_ino

    def write_off(self, sink: str, rows: int, cause: str) -> None:
        """Counts rows as lost that were counted as written."""
        with self._lock:
            counts = self._manifest.sinks[sink]
            counts.rows -= rows
            counts.lost = counts.lost | {cause: counts.lost.get(cause, 0) + rows}
            self._save_within(URGENT_SAVE_SECONDS)

    def begin(self, sink: str, suffix: str, rows: int) -> None:
        """Opens the counts of a sink that already has `rows` in this directory."""
        with self._lock:
            counts = self._manifest.sinks.setdefault(sink, SinkCounts(suffix=suffix))
            counts.rows = max(counts.rows, rows)
            counts.closed = False
            self.finished.discard(sink)
            self._save_within(_ROUTINE_SAVE_SECONDS)

    def record(self, sink: str, batch: Batch, lost_to: str | None = None) -> None:
        """Counts a batch as written, or as lost."""
        with self._lock:
            counts = self._manifest.sinks[sink]
            counts.next_seq = max(counts.next_seq, batch.next_seq)
            if lost_to is None:
                counts.rows += len(batch)
            elif len(batch):
                counts.lost[lost_to] = counts.lost.get(lost_to, 0) + len(batch)
            if len(batch):
                run = RankRun(batch.process.rank, batch.first_seq, batch.next_seq)
                self._latest_rank = self._latest_rank.followed_by(run) if self._latest_rank else run
            if batch._table.may_have_category(CRASH):
                self._note_crashes(batch._filter(Filter(categories=(CRASH,))))
            progress = batch.next_seq, batch.final
            # Ranks start together, and their manifests should not all come due together.
            seconds: float = _PROGRESS_SAVE_SECONDS - self.pid % _PROGRESS_SPREAD_SECONDS
            # Sinks run at their own pace, and a slower one must not bring back an older row.
            if progress >= self._progress and (batch.final or not self._final):
                if _without_progress(batch.process) != _without_progress(self._process):
                    seconds = _ROUTINE_SAVE_SECONDS
                self._progress, self._process, self._final = progress, batch.process, batch.final
            self._save_within(URGENT_SAVE_SECONDS if lost_to or batch.final else seconds)

    def _note_crashes(self, rows: Batch) -> None:
        # A program may emit very many marks of this category itself, so only both ends are read.
        ends = *rows.slice(0, FIRST_CRASHES), *rows.slice(-LAST_CRASHES)
        known = self._manifest.crashes
        seqs = sorted({*known, *(row.seq for row in ends if row.kind == "mark")})
        del seqs[FIRST_CRASHES:-LAST_CRASHES]
        if seqs != known:
            self._manifest = msgspec.structs.replace(self._manifest, crashes=seqs)
            self._save_within(_ROUTINE_SAVE_SECONDS)

    def finish(self, sink: str) -> None:
        with self._lock:
            self._manifest.sinks[sink].closed = True
            self.finished.add(sink)
            self._save_within(URGENT_SAVE_SECONDS)

    def _save_within(self, seconds: float) -> None:
        due = self._saved_at + seconds
        self._due = due if self._due is None else min(self._due, due)

    def save(self, *, now: bool) -> bool:
        """Rewrites the manifest if that is due, and returns whether it did."""
        with self._saving:
            with self._lock:
                if self._due is None or (not now and time.monotonic() < self._due):
                    return False
                data = encode_document(self._current_manifest())
                self.manifest_bytes = len(data)
                self._due, self._saved_at = None, time.monotonic()
            try:
                with self.open() as directory:
                    directory.replace(MANIFEST, data)
            except OSError:
                with self._lock:
                    self._save_within(URGENT_SAVE_SECONDS)
                raise
        return True

    def _current_manifest(self) -> Manifest:
        row = msgspec.structs.asdict(self._process)
        sinks = self._manifest.sinks.values()
        row["events"] = max((counts.rows for counts in sinks), default=0)
        row["complete"] &= any(not counts.lost for counts in sinks)
        row["latest_rank"] = self._latest_rank
        return msgspec.structs.replace(
            self._manifest, **row, final=self._final, blobs=self._blobs, blobs_lost=self._blobs_lost
        )

    def store_blob(self, digest: str, data: bytes, reserve: DiskReserve) -> None:
        with self._blob_lock:
            try:
                self._write_blob(digest, data, reserve)
            except (OSError, WriteRefused):
                with self._lock:
                    self._blobs_lost += 1
                    self._save_within(URGENT_SAVE_SECONDS)
                raise
            self.has_blobs = True
            if self._manifest.rotating:
                self._blob_users[digest] += 1

    def _write_blob(self, digest: str, data: bytes, reserve: DiskReserve) -> None:
        if not DIGEST.fullmatch(digest) or len(data) > MAX_BLOB_BYTES:
            raise WriteRefused("a blob is over 1 GiB, or is not named by its SHA-256")
        with self.open() as directory, directory.child(BLOBS, create=True) as blobs:
            if (status := blobs.check(digest)) and status.st_size == len(data):
                return
            if digest_of(data) != digest:
                raise WriteRefused("a blob does not have the SHA-256 that names it")
            reserve.take(len(data))
            blobs.replace(digest, data)
            self._blobs += not status and not self._manifest.rotating

    def release_blobs(self, digests: Iterable[str]) -> None:
        """Deletes each of these blobs once no remaining events file needs it."""
        with self._blob_lock:
            for digest in digests:
                self._blob_users[digest] -= 1
                if self._blob_users[digest] <= 0:
                    del self._blob_users[digest]
                    with self.open() as directory, directory.child(BLOBS) as blobs:
                        blobs.remove(digest)

    def remove_files(self, names: Iterable[str]) -> None:
        with self.open() as directory:
            for name in names:
                directory.remove(name)

    def remove(self) -> None:
        with self.open() as directory, self._root.child(self.host) as host:
            host.remove_tree(directory.path.name)


def _without_progress(process: Process) -> Process:
    return msgspec.structs.replace(process, events=0, peak_rss_bytes=None)
