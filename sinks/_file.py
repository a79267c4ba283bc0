"""The base of sinks that keep files in the capture's process directories."""

import abc
import re

from hrrstream.model._batch import Batch
from hrrstream.model._errors import UsageError
from hrrstream.model._sink import SinkContext
from hrrstream.store.format._layout import READABLE
from hrrstream.store.write._appender import FileFormat
from hrrstream.store.write._file_writer import FileWriter
from hrrstream.store.write._packer import Packer
from hrrstream.store.write._shared_output import SharedOutput


class FileSink(abc.ABC):
    """Give it a `name`, a `suffix` and `encode`, and it writes `events-<n>.<suffix>`.

    It takes care of directories, manifests, blobs, whole batches, an index with checksums,
    trailers, syncing, rotation, resuming, and counting what a full disk costs.
    """

    name: str
    """What messages and counts call it."""
    suffix: str
    """Lower-case letters and digits."""
    footer = b""
    """What a finished file ends with."""
    commit_bytes = 0
    """This many bytes at the start of each batch are written last, and read as zeros until then.

    In a format where zeros mean the end, other programs then never see half a batch.
    """
    durable = True

    __writer: FileWriter | None = None
    __bytes_written = 0
    _faults: frozenset[str] = frozenset()
    """Once it is closed, what it could not keep apart from rows."""

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        suffix = vars(cls).get("suffix")
        if suffix in READABLE and not cls.__module__.startswith("hrrstream.sinks."):
            raise UsageError(
                f"readers and repair take .{suffix} files for those of the sink "
                f"{READABLE[suffix]}; give {cls.__name__} another suffix"
            )

    @abc.abstractmethod
    def encode(self, batch: Batch) -> bytes | bytearray | memoryview:
        """The bytes for a batch's rows. They are not used after the next call."""

    def header(self) -> bytes:
        """What each file starts with."""
        return b""

    @property
    def bytes_written(self) -> int:
        """The size of the events files and their indexes, less those that rotation has deleted."""
        return self.__writer.bytes_written if self.__writer else self.__bytes_written

    @property
    def _packer(self) -> Packer | None:
        return self.__writer.packer if self.__writer else None

    def open(self, context: SinkContext) -> None:
        if self.__writer:
            raise UsageError(f"this {self.name} sink is in use; make one for each collector")
        if not re.fullmatch("[a-z0-9]+", self.suffix) or self.suffix == "idx":
            raise UsageError(f"{self.suffix!r} cannot be a suffix; use lower case and digits")
        format = FileFormat(self.suffix, self.header(), self.footer, self.commit_bytes)
        shared = SharedOutput.join(
            context.output, context.collector, context.host, context.warn, self.name, self.suffix
        )
        self.__writer = FileWriter(self.name, format, self.encode, shared, context)

    def write(self, batch: Batch) -> None:
        """Once this returns, the rows and open spans survive this process being killed."""
        if not self.__writer:
            raise UsageError(f"the {self.name} sink is not open; call open(context) first")
        self.__writer.write(batch)

    def flush(self) -> None:
        """Starts syncing to disk, and does not wait for it."""
        if self.__writer:
            self.__writer.flush()

    def _sync_to_disk(self) -> None:
        """Returns once what was written survives a power cut."""
        if self.__writer:
            self.__writer.sync()

    def close(self) -> None:
        if writer := self.__writer:
            try:
                writer.close()
            finally:
                self.__writer, self.__bytes_written = None, writer.bytes_written
                self._faults = frozenset(writer.faults)
