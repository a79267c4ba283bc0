"""One sink's files for one recording."""

from collections.abc import Iterator

from hrrstream.model._batch import Batch
from hrrstream.model._ranges import Ranges
from hrrstream.store.format._layout import events_files_in, index_file, name_index_file
from hrrstream.store.read._events_file import ignore, open_events
from hrrstream.store.read._stored_directory import open_directory
from hrrstream.store.write._appender import Appender, FileFormat
from hrrstream.store.write._process_directory import ProcessDirectory
from hrrstream.store.write._trim import is_torn, trim


class FileSeries:
    def __init__(self, directory: ProcessDirectory) -> None:
        self.directory = directory
        self.file: Appender | None = None
        self.next_number = 0
        self.stored = Ranges()
        self.final = False
        self.blobs: dict[str, int] = {}
        """Under rotation, the size of each blob that came with the current file, by digest."""
        self.state: bytes | None = None
        """Under rotation, the last process row and open spans, to start the next file with."""

    def resume(self, format: FileFormat, offered_seq: int) -> int:
        """Takes up the files that are already there, and returns how many rows they hold.

        The rows from `offered_seq` on are about to be offered. A failed sync can leave a hole
        anywhere, so they count as stored only if they are intact.
        """
        with self.directory.open() as directory:
            numbers = [n for n, s in events_files_in(directory.names()) if s == format.suffix]
            self.next_number = max(numbers, default=-1) + 1
            if format.indexed:
                # A writer that died before naming its events file leaves the index behind.
                orphan = index_file(self.next_number, format.suffix)
                if directory.check(orphan):
                    directory.remove(orphan)
            # Its writer may have died while deleting a file of this number, whose rows were others.
            directory.remove(name_index_file(self.next_number, format.suffix))
            stored = open_directory(directory.path) if numbers else None
            rows = 0
            for file in stored.files if stored else ():
                if file.suffix != format.suffix or not (kept := trim(directory, file)).size:
                    continue
                appender = Appender(format, file.number)
                appender.size, appender.index_size = kept.size, kept.index_size
                trimmed = open_events(directory.path, file.number, file.suffix)
                for extent in trimmed.scan(ignore):
                    appender.count(extent)
                    is_offered = extent.next_seq > offered_seq
                    if extent.offset in kept.torn or (is_offered and is_torn(trimmed, extent)):
                        continue
                    if self.stored.gaps(extent.first_seq, extent.next_seq):
                        rows += extent.rows
                    self.stored.add(extent.first_seq, extent.next_seq)
                    self.final |= extent.final
                self.file = None if kept.sealed else appender
        return rows

    def hold(self, blobs: dict[str, int]) -> list[int]:
        """Keeps stored blobs for as long as the current file. Returns the sizes of the new ones."""
        again = blobs.keys() & self.blobs.keys()
        self.directory.release_blobs(again)
        self.blobs |= blobs
        return [size for digest, size in blobs.items() if digest not in again]

    def unstored(self, batch: Batch) -> Iterator[Batch]:
        """The parts of `batch` that these files still lack."""
        if batch.first_seq >= self.stored.stop and (len(batch) or not self.final):
            yield batch
            return
        yield from self.stored.parts_outside(batch)
        if batch.final and not self.final:
            yield batch.slice(len(batch), len(batch))
