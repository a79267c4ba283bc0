"""What the file sinks of one collector have in common: directories, the reserve and syncing."""

import contextlib
import errno
import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from hrrstream.model._batch import Batch
from hrrstream.model._errors import Error, UsageError
from hrrstream.store.format._collectors import (
    HEARTBEAT_SECONDS,
    CollectorInfo,
    collector_path,
    touch_collector,
    write_collector,
)
from hrrstream.store.format._layout import MANIFEST, read_document, safe_name
from hrrstream.store.format._manifest import Manifest, update_capture_manifest
from hrrstream.store.write._allocator import DirectoryAllocator
from hrrstream.store.write._earlier_runs import Leftover, find_leftovers
from hrrstream.store.write._overhead import Overhead
from hrrstream.store.write._process_directory import ProcessDirectory
from hrrstream.store.write._reserve import DiskReserve
from hrrstream.store.write._root import OutputRoot
from hrrstream.store.write._rotation import rotate_directory
from hrrstream.store.write._worker import Worker
from hrrstream.store.write.sync._log import SyncLog
from hrrstream.store.write.sync._unsynced import Unsynced
from hrrstream.system._directory import Directory
from hrrstream.system._presence import Presence

_DIRECTORY_BYTES = 8192
# Emptied directories stay for their manifests, up to this number and this fraction of a size limit.
_EMPTIED_DIRECTORIES_KEPT, _EMPTIED_SHARE = 64, 1 / 16
# The sync log holds a few minutes of rows, which could overrun a flight recorder's limits. One that
# keeps less than this therefore has no log.
_LEAST_BYTES_FOR_LOG, _LEAST_NS_FOR_LOG = 8 << 20, 600 * 10**9
_LOG_SEGMENTS_A_LIMIT = 32

_outputs: dict[tuple[int, Path, str], "SharedOutput"] = {}
_outputs_lock = threading.Lock()


def _after_fork() -> None:
    global _outputs_lock
    _outputs_lock = threading.Lock()  # Another thread may have held the lock at the fork.


os.register_at_fork(after_in_child=_after_fork)


class SharedOutput:
    """What a collector's file sinks share.

    Each sink is opened on its own, so `join` finds this by the output and the collector.
    """

    def __init__(
        self,
        output: Path,
        collector: str,
        host: str,
        warn: Callable[[str], None],
        sync_seconds: float,
    ) -> None:
        self.root = OutputRoot.open(output)
        self.overhead = Overhead(self.root.descriptor)
        self.reserve = DiskReserve(self.root.descriptor)
        self.sinks: dict[str, str] = {}
        """The suffix of each open sink, by its name."""
        self.peak_sinks = 0
        """The most sinks that were open at once. A closed sink's files still use its share."""
        self.before_sync: dict[str, Callable[[], None]] = {}
        """The task that the sync thread runs before each sync, by the name of its sink."""
        self._collector, self._host, self._warn = collector, host, warn
        self._presence = Presence.of(os.getpid())
        self._runs: dict[str, str] = {}
        self._allocators = defaultdict[str, DirectoryAllocator](lambda: DirectoryAllocator(warn))
        self._directories: dict[tuple[str, int], ProcessDirectory] = {}
        self._first_seqs: dict[tuple[str, int], int] = {}
        self._emptied: deque[ProcessDirectory] = deque()
        self._most_emptied_bytes = float("inf")
        self._leftovers: deque[Leftover] | None = None
        """None unless this is a flight recorder."""
        self._lock = threading.Lock()
        self._log = SyncLog(self.root, safe_name(host), collector, self._take_room_for_log)
        self._uses_log, self._log_cost = True, 0
        self.unsynced = Unsynced(self.root, self._log, self._reporting)
        self._touched_at = time.monotonic()
        self._update_capture_manifest()
        self.syncer = Worker("hrrstream sync", self._sync, sync_seconds)

    @staticmethod
    def join(
        output: Path,
        collector: str,
        host: str,
        warn: Callable[[str], None],
        sink: str,
        suffix: str,
        *,
        sync_seconds: float = HEARTBEAT_SECONDS,
    ) -> "SharedOutput":
        """The first sink to join sets `sync_seconds`, the longest time between two syncs."""
        key = os.getpid(), output.absolute(), collector
        with _outputs_lock:
            if key not in _outputs:
                _outputs[key] = SharedOutput(key[1], collector, host, warn, sync_seconds)
            shared = _outputs[key]
            if sink in shared.sinks or suffix in shared.sinks.values():
                raise UsageError(f"the sink {sink} is given twice; name each sink once")
            shared.sinks = shared.sinks | {sink: suffix}  # A new dict, as readers take no lock.
            shared.peak_sinks = max(shared.peak_sinks, len(shared.sinks))
        return shared

    def leave(self, sink: str) -> None:
        """Returns once that sink's files are on disk."""
        for directory in self._open_directories():
            self._save(directory, now=True)
        self.sync_all()
        with _outputs_lock:
            self.sinks = {name: suffix for name, suffix in self.sinks.items() if name != sink}
            if self.sinks:
                return
            del _outputs[os.getpid(), self.root.path, self._collector]
        self.syncer.stop()
        self._update_capture_manifest()
        self._end_moved_record()
        self.root.close()

    def _end_moved_record(self) -> None:
        """The collector notes its end at the old path, so the moved files would call it killed."""
        if moved := self.root.moved_to():
            path = collector_path(Path(moved), self._host, self._collector)
            with self._reporting("note the end of"):
                if info := read_document(path, CollectorInfo):
                    ended = msgspec.structs.replace(info, ended_ts=time.time_ns())
                    write_collector(Path(moved), ended)

    def start_rotating(self, keep_ns: int | None, max_bytes: int | None) -> None:
        """Takes over what earlier flight recorders left, so that restarts do not fill the disk."""
        with self._lock, self._reporting("rotate"):
            if self._leftovers is not None:
                return
            self._leftovers = deque()
            self._limit_log(keep_ns, max_bytes)
            self._most_emptied_bytes = (max_bytes or float("inf")) * _EMPTIED_SHARE
            host = safe_name(self._host)
            self._leftovers = find_leftovers(self.root, host, self._collector, self.overhead)
            self.overhead.passing += sum(leftover.cost for leftover in self._leftovers)

    def _limit_log(self, keep_ns: int | None, max_bytes: int | None) -> None:
        self._uses_log = keep_ns is None or keep_ns >= _LEAST_NS_FOR_LOG
        if max_bytes is not None:
            self._uses_log &= max_bytes >= _LEAST_BYTES_FOR_LOG
            self._log.segment_bytes = min(
                self._log.segment_bytes, max_bytes // _LOG_SEGMENTS_A_LIMIT
            )
            self._log_cost = self._log.most_bytes

    def delete_leftovers(self, must_delete: Callable[[int], bool]) -> None:
        """`must_delete` is given the age of the oldest."""
        with self._lock:
            while self._leftovers and must_delete(time.time_ns() - self._leftovers[0].modified_ts):
                oldest = self._leftovers.popleft()
                self.overhead.passing -= oldest.cost
                # Another collector of this host may have taken over the same files.
                with self._reporting("rotate"), contextlib.suppress(FileNotFoundError):
                    oldest.delete()

    def open(self, directory: ProcessDirectory) -> Directory:
        """Opens the directory, which is made anew if someone has deleted it."""
        with contextlib.suppress(FileNotFoundError):
            return directory.open()
        self.root.recover()
        with self._lock:
            directory.restore(lambda manifest: self._find_or_create(manifest)[0])
        return directory.open()

    def directory_for(self, batch: Batch, *, rotating: bool) -> ProcessDirectory:
        key = batch.collector, batch.process.process
        with self._lock:
            if key not in self._directories:
                # The first seq outlives a failed allocation, so that the lost rows show as a gap.
                first_seq = self._first_seqs.setdefault(key, batch.first_seq)
                if not self.root.is_in_place() and not self.root.moved_to():
                    self.root.recover()
                self._directories[key] = self._allocate(batch, first_seq, rotating)
                self._weigh(self._directories[key])
                del self._first_seqs[key]
            return self._directories[key]

    def _allocate(self, batch: Batch, first_seq: int, rotating: bool) -> ProcessDirectory:
        run = self._run_of(self._host, self._collector)
        if not run:  # A repair adds to the run of the collector that died.
            run = self._run_of(batch.process.host, batch.collector)
        manifest = Manifest(
            **msgspec.structs.asdict(msgspec.structs.replace(batch.process, complete=False)),
            collector=batch.collector,
            run=run,
            first_seq=first_seq,
            rotating=rotating,
            writer=self._presence,
        )
        directory, found = self._find_or_create(manifest)
        manifest = msgspec.structs.replace(
            found, writer=self._presence, rotating=rotating or found.rotating
        )
        with directory:
            allocated = ProcessDirectory(self.root, directory, manifest)
        self.unsynced.add(allocated, MANIFEST, ".")
        return allocated

    def _find_or_create(self, manifest: Manifest) -> tuple[Directory, Manifest]:
        name = safe_name(manifest.host)
        with self.root.child(name, create=True) as host:
            if not (found := self._allocators[name].find(host, manifest)):
                self.reserve.take(_DIRECTORY_BYTES, bookkeeping=True)
                found = self._allocators[name].create(host, manifest), manifest
        self.unsynced.add_host(name)
        return found

    def _weigh(self, directory: ProcessDirectory) -> None:
        """Brings the cost of a running process's directory up to date. The caller has the lock."""
        cost = self.overhead.of_directory(directory.manifest_bytes, has_blobs=directory.has_blobs)
        self.overhead.lasting += cost - directory.cost
        directory.cost = cost

    def _run_of(self, host: str, collector: str) -> str:
        if collector not in self._runs:
            info = read_document(collector_path(self.root.path, host, collector), CollectorInfo)
            self._runs[collector] = info.run if info else ""
        return self._runs[collector]

    def finish(self, directory: ProcessDirectory, sink: str) -> None:
        """The last sink to finish with a directory writes its manifest."""
        directory.finish(sink)
        with self._lock:
            if directory.finished >= self.sinks.keys():
                self._save(directory, now=True)
                if self._directories.pop(directory.key, None):
                    self._weigh(directory)
                    self.overhead.lasting -= directory.cost
                    self.overhead.passing += directory.cost
                    self._retire_if_empty(directory)

    def count_files(self, directory: ProcessDirectory, change: int) -> None:
        with self._lock:
            directory.files += change
            if directory.key in self._directories:
                self._weigh(directory)
            else:
                self._retire_if_empty(directory)

    def _retire_if_empty(self, directory: ProcessDirectory) -> None:
        """Of the ended processes that rotation has emptied, only the latest keep a manifest."""
        if directory.files or self._leftovers is None:
            return
        self._emptied.append(directory)
        while (
            len(self._emptied) > _EMPTIED_DIRECTORIES_KEPT
            or sum(each.cost for each in self._emptied) > self._most_emptied_bytes
        ):
            oldest = self._emptied.popleft()
            self.overhead.passing -= oldest.cost
            with self._reporting("rotate"), contextlib.suppress(FileNotFoundError):
                rotate_directory(self.root, oldest, self._collector)

    def may_log(self, batch: Batch) -> bool:
        """Only a collector's own rows go to its sync log, as `repair` restores no others."""
        return (
            batch.collector == self._collector
            and batch.process.host == self._host
            and self._uses_log
        )

    def sync_all(self) -> None:
        """Returns once the events files themselves hold on disk all that was written."""
        self.unsynced.empty_log()
        self.syncer.run_now()

    def _take_room_for_log(self, size: int) -> None:
        self.reserve.take(size)
        with self._lock:  # From its first use on, rotation leaves room for it at its largest.
            self.overhead.lasting += self._log_cost
            self._log_cost = 0

    def _open_directories(self) -> list[ProcessDirectory]:
        with self._lock:
            return list(self._directories.values())

    def _save(self, directory: ProcessDirectory, *, now: bool) -> None:
        # The writer finds a deleted directory itself, and makes it anew.
        with self._reporting("write a manifest in"), contextlib.suppress(FileNotFoundError):
            if directory.save(now=now) and (now or directory.finished):
                self.unsynced.add(directory, MANIFEST, ".")

    def _sync(self) -> None:
        if time.monotonic() - self._touched_at > HEARTBEAT_SECONDS / 2:
            self._touched_at = time.monotonic()
            touch_collector(self.root.path, self._host, self._collector)
        for task in self.before_sync.copy().values():
            task()
        self.unsynced.sync()  # The rows come first, since many manifests can be due at once.
        for directory in self._open_directories():
            self._save(directory, now=False)

    def _update_capture_manifest(self) -> None:
        with self._reporting("write the index of"):
            hosts = {*self._allocators, *[safe_name(self._host)] * (self._leftovers is not None)}
            update_capture_manifest(self.root, hosts)

    @contextlib.contextmanager
    def _reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except Error as error:
            self._warn(str(error))
        except OSError as error:
            # A full disk is reported by the sinks, and some file systems cannot sync a directory.
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EINVAL):
                self._warn(f"cannot {action} {self.root.path}: {error.strerror}")
