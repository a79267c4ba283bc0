"""What a flight recorder's output takes on disk besides its sinks' own files."""

import os

_USUAL_BLOCK, _LARGEST_BLOCK = 4096, 64 << 10
# The output and the host's directory, the claim, the index, and the collector's three notes.
_FIXED_BLOCKS = 7
# A process directory is named in its host's directory and in the output's index.
_ENTRY_BYTES = 128


class Overhead:
    """The disk space that a capture takes besides its events files.

    The counts change under the lock of the shared output, and are read without it.
    """

    def __init__(self, descriptor: int) -> None:
        block = os.fstatvfs(descriptor).f_frsize
        # Network file systems give the size of a transfer here.
        self.block = block if 0 < block <= _LARGEST_BLOCK else _USUAL_BLOCK
        self.lasting = _FIXED_BLOCKS * self.block
        """What rotation cannot free: the output itself, and running processes' directories."""
        self.passing = 0
        """The directories of ended processes, and all that earlier flight recorders left."""

    def on_disk(self, *sizes: int) -> int:
        """The space that files of these sizes take, each in whole blocks."""
        return sum(-(-size // self.block) for size in sizes) * self.block

    def of_directory(self, manifest_bytes: int, *, has_blobs: bool) -> int:
        return self.on_disk(manifest_bytes) + self.block * (1 + has_blobs) + _ENTRY_BYTES
