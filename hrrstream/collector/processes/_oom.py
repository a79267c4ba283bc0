"""Evidence that a SIGKILL came from the OOM killer: a rise in a memory cgroup's count of kills."""

import time
from collections.abc import Container

from hrrstream.system import _procfs

# A rise of the OOM counter that is older than this does not explain a new death.
_EVIDENCE_SECONDS = 30.0


class OomEvidence:
    """Matches deaths with OOM kills. A counter is named by its `_procfs.oom_counter` path."""

    def __init__(self) -> None:
        self._kills: dict[str, int | None] = {}
        self._rises: dict[str, list[float]] = {}

    def follow(self, counter: str) -> None:
        if counter not in self._kills:
            self._kills[counter] = _procfs.oom_kills(counter)

    def update(self, in_use: Container[str | None]) -> None:
        """Call it every second or so, so that each rise is dated. Other counters are dropped."""
        for counter in list(self._kills):
            if counter in in_use:
                self._unexplained(counter)
            else:
                del self._kills[counter]
                self._rises.pop(counter, None)

    def explains_death(self, counter: str) -> bool:
        """Each kill that was counted explains one death, and is then used up."""
        rises = self._unexplained(counter)
        return bool(rises and rises.pop(0))

    def _unexplained(self, counter: str) -> list[float]:
        """When each recent kill was noticed that no death accounts for yet."""
        now, before, kills = time.monotonic(), self._kills[counter], _procfs.oom_kills(counter)
        rises = [x for x in self._rises.get(counter, []) if now - x < _EVIDENCE_SECONDS]
        if kills is not None:
            rises += [now] * (0 if before is None else kills - before)
            self._kills[counter] = kills
        self._rises[counter] = rises
        return rises
