"""Writes one sink's batches, of any number of processes, into their files."""

import contextlib
import errno
import math
import resource
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator

from hrrstream.model._batch import Batch
from hrrstream.model._frame import MAX_ROWS
from hrrstream.model._sink import FLUSH_SECONDS, SinkContext
from hrrstream.store.format._layout import BLOBS, DELETED, MOVED, READABLE
from hrrstream.store.format._time_index import BATCHES_A_RUN
from hrrstream.store.write._appender import Appender, Buffer, FileFormat
from hrrstream.store.write._ledger import Ledger
from hrrstream.store.write._packer import Packer
from hrrstream.store.write._process_directory import ProcessDirectory
from hrrstream.store.write._rotation import Rotation
from hrrstream.store.write._series import FileSeries
from hrrstream.store.write._shared_output import SharedOutput
from hrrstream.system._directory import WriteRefused

# Files are kept open, since a closed one costs three opens at its next batch. An embedded collector
# shares the job's limit on descriptors, so each sink takes only a fraction of it.
_FEWEST_OPEN_FILES, _MOST_OPEN_FILES, _DESCRIPTORS_A_FILE = 32, 256, 12
_FEWEST_ROWS = 16
# Syncing after this many bytes keeps the disk busy, so little is left to wait for at the end.
_MOST_UNSYNCED_BYTES = 4 << 20


class FileWriter:
    """Writes one sink's files. Disk errors may pass, so they are counted and never raised."""

    def __init__(
        self,
        name: str,
        format: FileFormat,
        encode: Callable[[Batch], Buffer],
        shared: SharedOutput,
        context: SinkContext,
    ) -> None:
        self.bytes_written = self._unsynced = 0
        self.faults: set[str] = set()
        """What could not be kept, apart from rows."""
        self._name, self._format, self._encode = name, format, encode
        self._shared, self._context = shared, context
        self._series: dict[tuple[str, int], FileSeries] = {}
        self._refused: set[tuple[str, int]] = set()
        self._open_files: OrderedDict[Appender, None] = OrderedDict()
        self._ledger = Ledger()
        self._rotation = None
        if context.keep_ns is not None or context.max_bytes is not None:
            self._rotation = Rotation(
                context.keep_ns, context.max_bytes, lambda: shared.peak_sinks, shared.overhead
            )
            shared.start_rotating(context.keep_ns, context.max_bytes)
        self._lock = threading.Lock()
        self.packer = None if format.indexed else Packer(shared, self._lock, self._replacing)
        if context.keep_ns is not None:
            shared.before_sync[name] = self._age_if_idle

    def write(self, batch: Batch) -> None:
        key = batch.collector, batch.process.process
        with self._lock:
            series = self._series.get(key) or self._begin(key, batch)
            if series is None:
                return
            blobs = self._store_blobs(series, batch) if batch.blobs else None
            for part in series.unstored(batch):
                for piece in self._pieces(part):
                    self._store(series, piece)
            if blobs and self._rotation:  # This comes last, as the rows may have begun a file.
                self._rotation.used += self._shared.overhead.on_disk(*series.hold(blobs))
            if batch.final:
                self._finish(self._series.pop(key))
            if self._rotation:
                self._rotate(self._rotation)

    def flush(self) -> None:
        with self._lock:
            self._age()
        self._shared.syncer.ask(apart=FLUSH_SECONDS)  # Each sink's flush comes at its own time.

    def sync(self) -> None:
        self.flush()
        self._shared.sync_all()

    def close(self) -> None:
        try:
            with self._lock:
                self._shared.before_sync.pop(self._name, None)
                while self._series:
                    self._finish(self._series.popitem()[1])
                self._age()
        finally:
            self._leave()

    def _leave(self) -> None:
        try:
            if self.packer:
                self._shared.syncer.ask()  # The rows must not wait for the packing.
                self.packer.close()
            with self._lock:
                self._audit()
        finally:
            self._shared.leave(self._name)

    def _audit(self) -> None:
        """Counts the rows of finished files that are no longer where the user will look."""
        root = self._shared.root
        if not (missing := list(self._ledger.missing(root.path))):
            return
        if moved := root.moved_to():
            self._context.warn(f"{root.path} was moved, so its events are in {moved} instead")
        else:
            self._note_deletion()
        for entry, only_index in missing:
            if only_index:
                self.faults.add("an index was deleted")
                continue
            self.bytes_written -= entry.size + entry.index_size
            if entry.rows:
                self._context.count_lost(MOVED if moved else DELETED, entry.rows)

    def _note_deletion(self) -> None:
        # The pause comes first, since the collector rewrites its record when rows are lost.
        with contextlib.suppress(OSError, WriteRefused):
            self._shared.root.recover()
        self._context.warn(
            f"files in {self._shared.root.path} were deleted, moved or cut during the capture; "
            "the events in them are lost"
        )

    def _write_off(self, series: FileSeries, file: Appender) -> None:
        """Gives up the current file, which someone has taken away. Later rows go to a new one."""
        self._note_deletion()
        file.close()
        file.given_up = True
        self._open_files.pop(file, None)
        series.file = None
        self.bytes_written -= file.footprint
        if file.rows:
            series.directory.write_off(self._name, file.rows, DELETED)
            self._context.count_lost(DELETED, file.rows)
        if self._rotation:
            self._rotation.used -= self._rotation.cost(file)
            self._shared.count_files(series.directory, -1)

    def _age(self) -> None:
        if rotation := self._rotation:
            for series in self._series.values():
                if series.file and rotation.is_full(series.file, len(self._series)):
                    self._start_next_file(series)
            self._rotate(rotation)

    def _age_if_idle(self) -> None:
        """Rotates from the sync thread, since nobody calls a sink while the job is silent."""
        if self._lock.acquire(blocking=False):  # A stuck write must not hold up others' syncs.
            try:
                self._age()
            finally:
                self._lock.release()

    def _begin(self, key: tuple[str, int], batch: Batch) -> FileSeries | None:
        if key in self._refused:
            self._count_lost("refused", batch)
            return None
        try:
            directory = self._shared.directory_for(batch, rotating=self._rotation is not None)
            series = FileSeries(directory)
            rows = series.resume(self._format, batch.first_seq)
        except (OSError, WriteRefused) as error:
            if isinstance(error, WriteRefused):
                self._refused.add(key)
            self._count_lost(self._report(error), batch)
            return None
        directory.begin(self._name, self._format.suffix, rows)
        self._series[key] = series
        return series

    def _pieces(self, batch: Batch) -> Iterable[Batch]:
        """Cuts a batch into pieces that one frame, or Arrow's 32-bit offsets, can hold."""
        if self._format.indexed:
            return batch.split()
        return _slices(batch, MAX_ROWS) if len(batch) > MAX_ROWS else (batch,)

    def _store(self, series: FileSeries, batch: Batch) -> None:
        rows, rotation = len(batch), self._rotation
        data: Buffer
        if rows:
            data = memoryview(self._encode(batch)).cast("B")
        else:  # This avoids the sink's own code, since the sync thread comes here too.
            data = b"" if self._format.indexed else batch.encode()
        if rotation and len(data) > rotation.largest_batch() and _worth_splitting(batch, len(data)):
            self._store_in_parts(series, batch, len(data), rotation)
            return
        if self._format.indexed:  # The outline lets readers skip the batch by its names.
            state = batch._outline().encode()
        else:
            state = _state_of(batch).encode() if rotation else b""
        if series.file and (
            (rows and batch.first_seq < series.file.next_seq)  # Each file is in seq order.
            or (rotation and rotation.is_full(series.file, len(self._series)))
            or (self.packer and self.packer.note_growth(series.directory, series.file))
        ):
            self._seal(series)
        try:
            self._append(series, batch, data, state)
        except (OSError, WriteRefused) as error:
            cause = self._report(error)
            self._count_lost(cause, batch)
            series.directory.record(self._name, batch, lost_to=cause)
            if batch.final and rows:  # The record of how the process ended may still fit.
                self._store(series, _state_of(batch))
            return
        series.directory.record(self._name, batch)
        series.stored.add(batch.first_seq, batch.next_seq)
        series.final |= batch.final
        series.state = state if rotation else None

    def _store_in_parts(
        self, series: FileSeries, batch: Batch, size: int, rotation: Rotation
    ) -> None:
        rows = len(batch)
        step = max(rows // math.ceil(size / rotation.largest_batch()), _FEWEST_ROWS)
        if size > 2 * rotation.share():
            # If its last rows alone push out all that is older, the rest need never be written.
            newest = batch.slice(-math.ceil(1.5 * rows * rotation.share() / size))
            if len(newest) < rows and len(self._encode(newest)) > rotation.share():
                doomed = batch.slice(0, rows - len(newest))._replace(final=False)
                series.directory.record(self._name, doomed)
                series.stored.add(doomed.first_seq, doomed.next_seq)
                batch = newest
        for part in _slices(batch, step):
            self._store(series, part)
            self._rotate(rotation)

    def _append(self, series: FileSeries, batch: Batch, data: Buffer, state: bytes) -> None:
        self._shared.reserve.take(
            len(data) + len(state), bookkeeping=batch.final and not len(batch)
        )
        file = self._writable_file(series)
        with self._accounting(file):
            file.append(batch, data, state)
            if file.batches % BATCHES_A_RUN == 0:
                self._write_aids(series, file)
        if self._format.suffix in READABLE and self._shared.may_log(batch):
            self._shared.unsynced.add_batch(series.directory, file.names, batch)
        else:
            self._shared.unsynced.add(series.directory, *file.names)
        self._unsynced += len(data)
        if self._unsynced > _MOST_UNSYNCED_BYTES:
            self._unsynced = 0
            self._shared.syncer.ask()

    @contextlib.contextmanager
    def _accounting(self, file: Appender) -> Iterator[None]:
        rotation = self._rotation
        before, cost = file.footprint, rotation.cost(file) if rotation else 0
        yield
        self.bytes_written += file.footprint - before
        if rotation:
            rotation.used += rotation.cost(file) - cost

    @contextlib.contextmanager
    def _replacing(self, directory: ProcessDirectory, file: Appender) -> Iterator[None]:
        """The packer renames its copy over the file in here, with the lock held."""
        with self._accounting(file):
            yield
        self._shared.unsynced.add(directory, ".")
        self._open_files.pop(file, None)
        self._ledger.update(directory, file)

    def _write_aids(self, series: FileSeries, file: Appender) -> None:
        if file.time_index.unwritten or file.name_index.unwritten:
            with contextlib.suppress(OSError, WriteRefused), series.directory.open() as directory:
                file.write_aids(directory)

    def _writable_file(self, series: FileSeries) -> Appender:
        if file := self._current_file(series):
            return file
        self._make_room_for_file()
        with self._shared.open(series.directory) as directory:
            file = Appender(self._format, series.next_number)
            with self._accounting(file):
                file.create(directory)
        series.file, series.next_number = file, file.number + 1
        self._open_files[file] = None
        self._shared.unsynced.add(series.directory, *file.names, ".")
        if self._rotation:
            self._shared.count_files(series.directory, 1)
        return file

    def _current_file(self, series: FileSeries) -> Appender | None:
        """The unfinished file, open, if there is one and it is still as it was left."""
        if not (file := series.file):
            return None
        if not file.is_open:
            self._make_room_for_file()
            with contextlib.suppress(FileNotFoundError), series.directory.open() as directory:
                file.open(directory)
        if not (file.is_open and file.is_intact()):
            self._write_off(series, file)
            return None
        self._open_files[file] = None
        self._open_files.move_to_end(file)
        return file

    def _make_room_for_file(self) -> None:
        if len(self._open_files) >= _most_open_files():
            self._open_files.popitem(last=False)[0].close()

    def _store_blobs(self, series: FileSeries, batch: Batch) -> dict[str, int]:
        """Returns the size of each blob that was stored, by digest."""
        sizes = {}
        for digest, data in batch.blobs.items():
            try:
                self._shared.open(series.directory).close()
                series.directory.store_blob(digest, data, self._shared.reserve)
            except (OSError, WriteRefused) as error:
                self._context.warn(f"a blob was not stored: {self._describe(error)}")
                self.faults.add("blobs were lost")
                continue
            self._shared.unsynced.add(series.directory, BLOBS, f"{BLOBS}/{digest}", ".")
            sizes[digest] = len(data)
        return sizes

    def _seal(self, series: FileSeries) -> None:
        if not (file := series.file):
            return
        try:
            if not self._current_file(series):
                return
            with self._accounting(file):
                file.name_index.end_entry()
                self._write_aids(series, file)
                file.seal()
            self._shared.unsynced.add(series.directory, *file.names)
            if self.packer:
                self.packer.note_sealed(series.directory, file)
        except (OSError, WriteRefused) as error:
            self._report(error)
        self._open_files.pop(file, None)
        series.file = None
        self._ledger.add(series.directory, file)
        if self._rotation:
            file.blobs, series.blobs = series.blobs, {}
            self._rotation.add(series.directory, file)

    def _finish(self, series: FileSeries) -> None:
        self._seal(series)
        self._shared.finish(series.directory, self._name)

    def _start_next_file(self, series: FileSeries) -> None:
        """The next file begins with the open spans, so a hung process still shows where it is."""
        self._seal(series)
        if series.state:
            self._store(series, Batch.decode(series.state))

    def _rotate(self, rotation: Rotation) -> None:
        # Each running process needs a block for each of its files, and half as much again to rotate
        # them.
        blocks = len(self._series) * (1 + self._format.indexed)
        rotation.least = blocks * self._shared.overhead.block * 3 // 2
        if rotation.least > rotation.allowance():
            self._context.warn(
                "the size limit is too small for the processes that run at once, so the output "
                "is larger while they run, and holds few events; raise --max-size"
            )
        self._delete_expired(rotation)
        while rotation.over_size():
            files = [(s.file, s) for s in self._series.values() if s.file and s.file.rows]
            if not files:
                return
            self._start_next_file(min(files, key=lambda pair: pair[0].first_write)[1])
            self._delete_expired(rotation)

    def _delete_expired(self, rotation: Rotation) -> None:
        self._shared.delete_leftovers(rotation.must_delete)
        while expired := rotation.take_expired():
            directory, file = expired
            self.bytes_written -= file.footprint
            file.given_up = True
            self._ledger.remove(directory, file)
            try:
                with contextlib.suppress(FileNotFoundError):
                    directory.remove_files([*file.names, *(aid.name for aid in file.aids)])
                    directory.release_blobs(file.blobs)
            except (OSError, WriteRefused) as error:
                self._context.warn(f"an old file was not deleted: {self._describe(error)}")
            self._shared.count_files(directory, -1)

    def _count_lost(self, cause: str, batch: Batch) -> None:
        if len(batch):
            self._context.count_lost(cause, len(batch))

    def _describe(self, error: Exception) -> str:
        if isinstance(error, OSError):
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            return f"{self._shared.root.path}: {'the disk is full' if full else error.strerror}"
        return str(error)

    def _report(self, error: Exception) -> str:
        """Warns, in the same words for every sink so that it is said once. Returns the cause."""
        if not isinstance(error, OSError):
            self._context.warn(str(error))
            return "refused"
        self._context.warn(f"cannot write to {self._describe(error)}, so events are being lost")
        if error.errno == errno.ENOENT:
            return DELETED
        return "no_space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "io_error"


def _most_open_files() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(_FEWEST_OPEN_FILES, min(limit // _DESCRIPTORS_A_FILE, _MOST_OPEN_FILES))


def _worth_splitting(batch: Batch, size: int) -> bool:
    """Splitting does not help where the open spans, which each part repeats, are the bulk."""
    return len(batch) > _FEWEST_ROWS and len(_state_of(batch).encode()) * 2 < size


def _slices(batch: Batch, rows: int) -> Iterator[Batch]:
    for start in range(0, len(batch), rows):
        last = start + rows >= len(batch)
        yield batch.slice(start, start + rows)._replace(final=batch.final and last)


def _state_of(batch: Batch) -> Batch:
    """What is left of a batch without its rows."""
    return batch.slice(len(batch), len(batch))
