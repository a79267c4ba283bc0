"""One pass over a capture's processes that opens a few at a time, and keeps none of them.

It serves `status` of thousands of ranks. Opening their directories is a third of that work, and
this lets the cores share that part too.
"""

import copy
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from hrrstream.store.format._manifest import CaptureManifest
from hrrstream.store.read._forks import read_in_shares
from hrrstream.store.read._inventory import Inventory

_T = TypeVar("_T")
_Pid = tuple[Path, list[re.Match[str]]]
"""A host's directory, and all the names in it that one pid has had."""
_PIDS_A_PIECE = 64


class _Piece(NamedTuple, Generic[_T]):
    items: list[_T]
    opened: set[str]
    sinks: set[str]


class PiecemealInventory(Inventory):
    """An Inventory that reads collectors and clocks at once, and opens recordings only in `map`."""

    def __init__(self, output: Path) -> None:
        self.pids: list[_Pid] = []
        self._check: Callable[[], None] = lambda: None
        super().__init__([output], aligned=True)

    def map(self, read: Callable[[Inventory], Iterable[_T]]) -> Iterator[_T]:
        """What `read` gives for each piece. The warnings are those of a whole Inventory."""
        sinks: set[str] = set()
        for piece in read_in_shares(functools.partial(self._pieces, read), self.pids, self.warn):
            self._opened |= piece.opened
            sinks |= piece.sinks
            yield from piece.items
        self._check()
        super()._explain_emptiness(sinks)

    def _pieces(
        self, read: Callable[[Inventory], Iterable[_T]], pids: list[_Pid]
    ) -> Iterator[_Piece[_T]]:
        for start in range(0, len(pids), _PIDS_A_PIECE):
            piece = copy.copy(self)
            piece._found, piece._opened = {}, set()
            for host, matches in pids[start : start + _PIDS_A_PIECE]:
                Inventory._add_processes(piece, host, matches)
            piece.by_process = piece._choose()
            yield _Piece(list(read(piece)), piece._opened, piece._file_sinks())
            del piece._found, piece.by_process  # They form a cycle with `piece`, and would linger.

    def _add_processes(self, host: Path, matches: list[re.Match[str]]) -> bool:
        self.pids += ((host, list(same)) for _, same in itertools.groupby(matches, lambda x: x[1]))
        return bool(matches)

    def _check_list(self, path: Path, names: list[str], index: CaptureManifest) -> None:
        self._check = functools.partial(super()._check_list, path, names, index)

    def _explain_emptiness(self, file_sinks: set[str]) -> None:
        """Does nothing, since the sinks are not known until `map` has opened every process."""
