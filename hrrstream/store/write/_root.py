"""The output's directory while it is written, which someone else may delete or move."""

import contextlib
import os
import time

from hrrstream.store.write._output import check_owner
from hrrstream.system._directory import Directory

# Making anything anew during someone's `rm -r`, or before their `mkdir`, would make that fail.
_PAUSE_SECONDS = 0.5
_SAME_DELETION_SECONDS = 10.0


class OutputRoot(Directory):
    _paused_at = float("-inf")

    def is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.stat(self.path), os.fstat(self.descriptor))
        except OSError:
            return False

    def moved_to(self) -> str | None:
        """Where it is now, unless it is in place or was deleted."""
        with contextlib.suppress(OSError):
            if not self.is_in_place() and self.names():
                return os.readlink(f"/proc/self/fd/{self.descriptor}")
        return None

    def recover(self) -> None:
        """Lets a deletion finish, and makes the directory anew if that took it too."""
        if time.monotonic() - self._paused_at > _SAME_DELETION_SECONDS:
            self._paused_at = time.monotonic()
        time.sleep(max(self._paused_at + _PAUSE_SECONDS - time.monotonic(), 0))
        if self.is_in_place() or self.moved_to():
            return
        with contextlib.suppress(FileExistsError):
            os.mkdir(self.path, 0o700)
        with Directory.open(self.path) as fresh:
            check_owner(fresh)
            # Other threads hold this descriptor's number, which now leads to the new directory.
            os.dup2(fresh.descriptor, self.descriptor, inheritable=False)
