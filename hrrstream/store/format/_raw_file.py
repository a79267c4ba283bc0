"""A file as it was when a capture was opened, read without keeping a descriptor."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from hrrstream.store.format._layout import PROCESS_DIRECTORY, open_for_reading

_READ_AHEAD = 8192
_SEARCH_BYTES = 1 << 20
_ENDING_BYTES = 32


class RawFile:
    """What is appended later is not seen, so every pass over a capture gives the same rows."""

    def __init__(self, path: Path) -> None:
        status = os.stat(path)
        self.path = path
        self.size = status.st_size
        self._inode = status.st_ino
        self._ending = b""

    def pin(self, size: int) -> bytes:
        """Measures the file again, and returns its last `size` bytes.

        From now on it is known by how it ends too. A file that is replaced twice often has its
        first inode number again.
        """
        descriptor = open_for_reading(self.path)
        try:
            status = os.fstat(descriptor)
            start = max(status.st_size - size, 0)
            ending = os.pread(descriptor, status.st_size - start, start)
        finally:
            os.close(descriptor)
        self.size, self._inode = start + len(ending), status.st_ino
        self._ending = ending[-_ENDING_BYTES:]
        return ending

    def read(self, offset: int, size: int) -> bytes:
        """Stops at the end of the file, so that a false size in a header costs no memory."""
        size = min(size, self.size - offset)
        if size <= 0:
            return b""
        descriptor = self._open()
        try:
            return os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)

    def buffered(self) -> Callable[[int, int], bytes]:
        """A `read` for walking from one small header to the next."""
        start, held = 0, b""

        def read(offset: int, size: int) -> bytes:
            nonlocal start, held
            if not start <= offset <= min(offset + size, self.size) <= start + len(held):
                start, held = offset, self.read(offset, max(size, _READ_AHEAD))
            return held[offset - start : offset - start + size]

        return read

    def find(self, magics: tuple[bytes, ...], offset: int) -> int:
        """Where the next of these starts, or the end of the file."""
        step = _READ_AHEAD
        while chunk := self.read(offset, step + max(map(len, magics))):
            if found := [at for magic in magics if 0 <= (at := chunk.find(magic)) < step]:
                return offset + min(found)
            offset, step = offset + step, min(step * 2, _SEARCH_BYTES)
        return self.size

    def _open(self) -> int:
        for path in self.places():
            with contextlib.suppress(FileNotFoundError):
                descriptor = open_for_reading(path)
                if os.fstat(descriptor).st_ino == self._inode and self._ends_alike(descriptor):
                    self.path = path
                    return descriptor
                os.close(descriptor)
        raise FileNotFoundError(2, "deleted while it was being read", str(self.path))

    def _ends_alike(self, descriptor: int) -> bool:
        size = len(self._ending)
        return not size or os.pread(descriptor, size, self.size - size) == self._ending

    def places(self) -> Iterator[Path]:
        """Where the file may be by now."""
        yield self.path
        directory = self.path.parent
        if PROCESS_DIRECTORY.fullmatch(directory.name):  # Its pid may have come again since.
            yield from directory.parent.glob(f"{directory.name}.prev-*/{self.path.name}")
