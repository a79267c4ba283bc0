"""A file as it was when a capture was opened, read without keeping a descriptor."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from hrrstream.store.format._layout import PROCESS_DIRECTORY, open_with_status

_READ_AHEAD = 8192
_SEARCH_BYTES = 1 << 20
_ENDING_BYTES = 32
_TINY_BYTES = 2048


class RawFile:
    """What is appended later is not seen, so every pass over a capture gives the same rows."""

    def __init__(self, path: str | Path) -> None:
        status = os.stat(path)
        self.name = path
        """The path at which it was last found. Making a Path of it would cost more than a read."""
        self.size = status.st_size
        self._inode = status.st_ino
        self._ending = b""
        self._content: bytes | None = None
        """A tiny file is kept whole, since opening it again would cost more than decoding it."""

    @property
    def path(self) -> Path:
        return Path(self.name)

    def pin(self, size: int) -> bytes:
        """Measures the file again, and returns its last `size` bytes.

        From now on its last bytes identify the file along with its inode number, since a file that
        is replaced twice often gets its first inode number back.
        """
        descriptor, status = open_with_status(self.name)
        try:
            start = max(status.st_size - size, 0)
            ending = os.pread(descriptor, status.st_size - start, start)
        finally:
            os.close(descriptor)
        self.size, self._inode = start + len(ending), status.st_ino
        self._ending, self._content = ending[-_ENDING_BYTES:], None
        return ending

    def read(self, offset: int, size: int) -> bytes:
        """Stops at the end of the file, so that a false size in a header costs no memory."""
        size = min(size, self.size - offset)
        if size <= 0:
            return b""
        if self._content:
            return self._content[offset : offset + size]
        descriptor = self._open()
        try:
            data = os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)
        if len(data) == self.size <= _TINY_BYTES:
            self._content = data
        return data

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
            try:
                descriptor, status = open_with_status(path)
            except FileNotFoundError:
                continue
            if status.st_ino == self._inode and self._ends_alike(descriptor):
                self.name = path
                return descriptor
            os.close(descriptor)
        raise FileNotFoundError(2, "deleted while it was being read", str(self.path))

    def _ends_alike(self, descriptor: int) -> bool:
        size = len(self._ending)
        return not size or os.pread(descriptor, size, self.size - size) == self._ending

    def places(self) -> Iterator[str | Path]:
        """Where the file may be by now."""
        yield self.name
        directory = self.path.parent
        if PROCESS_DIRECTORY.fullmatch(directory.name):  # Its pid may have come again since.
            yield from directory.parent.glob(f"{directory.name}.prev-*/{self.path.name}")
