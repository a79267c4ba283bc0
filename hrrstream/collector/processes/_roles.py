"""Which process is a rank, and which only inherited a rank's number: its launcher or its workers.

Of a line of processes with one rank, the first with the best claim is the rank. The best claim is
to have joined a process group, and the next is to have a ring. Those above it are launchers, and
those below it are workers. So in `bash` > `python` > `sh` > `python`, the first Python is the rank.
"""

import os
from collections.abc import Iterator

from hrrstream.live._states import launch_of
from hrrstream.model._roles import DATA_LOADER, LAUNCHER, RANK, WORKER
from hrrstream.model._structs import Process

_LAUNCHERS = {
    *("torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate", "deepspeed"),
    *("deepspeed.launcher.launch", "srun", "mpirun", "mpiexec", "mpiexec.hydra", "prterun"),
    *("hydra_pmi_proxy", "orted", "prted"),
}
# PyTorch gives the workers of a DataLoader this name.
_DATA_LOADER_NAME = "pt_data_worker"
_NO_CLAIM, _HAS_RING, _JOINED_GROUP = range(3)
_MOST_ANCESTORS = 16


class FamilyNode:
    """One process's place in its family."""

    def __init__(self, row: Process) -> None:
        self.parent: FamilyNode | None = None
        self.name = ""
        """The process's name in the kernel."""
        self._row = row
        self._role: str | None = None
        self._claim = self._best_claim_below = _NO_CLAIM
        self._starts_ranks = False

    def role(self, row: Process, *, has_ring: bool, joined_group: bool) -> str | None:
        """Its role as far as is known now. A later call may know better."""
        self._row = row
        self._claim = _JOINED_GROUP if joined_group else _HAS_RING if has_ring else _NO_CLAIM
        for ancestor in self._of_same_rank():
            ancestor._best_claim_below = max(ancestor._best_claim_below, self._claim)
        self._role = self._by_name() or self._by_family()
        if self._role == RANK:
            for ancestor in self._ancestors():
                theirs = ancestor._row
                ancestor._starts_ranks |= theirs.rank is None or launch_of(theirs) != launch_of(row)
        return self._role

    def _ancestors(self) -> Iterator["FamilyNode"]:
        node = self
        for _ in range(_MOST_ANCESTORS):
            if node.parent is None:
                return
            yield (node := node.parent)
        node.parent = None  # A chain of processes that each start the next must not pile up.

    def _of_same_rank(self) -> Iterator["FamilyNode"]:
        place = self._row.rank, launch_of(self._row)
        for ancestor in self._ancestors() if self._row.rank is not None else ():
            if (ancestor._row.rank, launch_of(ancestor._row)) != place:
                return
            if ancestor._role == LAUNCHER and ancestor._by_name():
                continue
            yield ancestor

    def _by_name(self) -> str | None:
        if self.name == _DATA_LOADER_NAME:
            return DATA_LOADER
        words = [os.path.basename(word) for word in self._row.command[:4]]
        if words and words[0].startswith("python"):
            words = [word for word in words[1:] if not word.startswith("-")]
        return LAUNCHER if words and words[0] in _LAUNCHERS else None

    def _by_family(self) -> str | None:
        row, parent = self._row, self.parent
        best = max(self._claim, self._best_claim_below)
        if any(ancestor._claim >= best for ancestor in self._of_same_rank()):
            return WORKER
        if best > self._claim or (self._starts_ranks and self._claim < _JOINED_GROUP):
            return LAUNCHER
        # Without a ring, a fork shows the variables of its parent's start, and not its real rank.
        if parent and (row.rank is None or not self._claim):
            is_copy = parent._claim and row.command == parent._row.command
            is_spawned = any("from multiprocessing." in word for word in row.command[:8])
            serves = row.rank in (None, parent._row.rank) and parent._role not in (None, LAUNCHER)
            if is_copy or is_spawned or serves:
                return WORKER
        return None if row.rank is None else RANK
