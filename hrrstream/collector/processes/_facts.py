"""What a process tells of itself while it runs, such as a rank that no launcher gave it.

In the job, `_producer._tell(name, text)` or `hrrs_private_tell` sends a fact. It stays in the ring
until the process's last batch is stored, so `repair` hears it again.
"""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from hrrstream.collector.processes._launchers import job_identity
from hrrstream.model._structs import Process
from hrrstream.sources._catalog import SOURCES
from hrrstream.system import _procfs

if TYPE_CHECKING:
    from hrrstream._native_drain import RawBatch

# The first character of a notice's key, as native_ring/producer/messages/notices.cpp writes it.
FACT, VARIABLE, MISSED = "=", "$", "!"
_VERSIONS = ("python", "torch", "cuda", "nccl")


def notices(raw: "RawBatch") -> list[tuple[str, str]]:
    return [(key, text) for key, text in map(_procfs.decode, raw.notices)]


class Facts:
    """What one process has reported of itself, such as its rank and its libraries' versions."""

    def __init__(self) -> None:
        self._told: dict[str, str] = {}
        self._variables: dict[str, str] = {}
        self._ranks_set: set[int] = set()
        self.missed_events = False
        """Whether one of its sources has reported that it missed events."""

    @property
    def joined_group(self) -> bool:
        return "rank" in self._told

    def apply(self, row: Process, raw: "RawBatch") -> Process:
        """`row` with what the process has told up to this batch."""
        self.missed_events |= any(
            key[:1] == MISSED and key[1:] in SOURCES for key, _ in notices(raw)
        )
        news = [(key, text) for key, text in notices(raw) if key.startswith((FACT, VARIABLE))]
        if not news or not raw.identity:
            return row
        for key, text in news:
            (self._told if key[0] == FACT else self._variables)[key[1:]] = text
            if (rank := job_identity(self._variables).rank) is not None:
                self._ranks_set.add(rank)
        environ = dict(x.partition("=")[::2] for x in _procfs.decode(raw.identity.variables))
        # A process that sets one rank after another is preparing the environments of its children.
        if len(self._ranks_set) <= 1:
            environ |= self._variables
        place = job_identity(environ)
        row = replace(row, rank=place.rank, world_size=place.world_size)
        return _with_told(row, self._told)


def _with_told(row: Process, told: dict[str, str]) -> Process:
    """`row` with each reported fact in its column."""
    row = replace(row, versions=row.versions | {x: told[x] for x in _VERSIONS if x in told})
    group = job_identity({"RANK": told.get("rank", ""), "WORLD_SIZE": told.get("world_size", "")})
    # A process group can be smaller than the launch, as when each replica makes its own. The
    # launcher's rank and world size then stand.
    if group.rank is not None and (group.world_size or 0) >= (row.world_size or 0):
        row = replace(row, rank=group.rank, world_size=group.world_size)
    return row
