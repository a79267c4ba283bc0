"""Cuts a reproducer down to the memory that its work needs.

Pointers only suggest what to keep. The proof is a run in which the rest is unmapped, where any
access to it would fault.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator

import msgspec

from hrrstream.reproduce._agent import FaultError
from hrrstream.reproduce._chunks import Chunks
from hrrstream.reproduce._format import (
    GLOBALS,
    GRANULE,
    Check,
    Copy,
    Launch,
    Load,
    Piece,
    Reproducer,
    Set,
    Write,
)
from hrrstream.reproduce._player import Player
from hrrstream.reproduce._regions import Regions, words_of
from hrrstream.reproduce._rerun import Report, rerun

_SMALLEST_SHARE = 50  # A stretch is worth trimming if it is one part in this many of the whole.
_PRECISION = 8  # Trimming stops within one part in this many of what is needed.
_ZERO_MARGIN = 32  # granules


def shrink(
    whole: Reproducer, allocations: Regions, chunks: Chunks, timeout: float
) -> tuple[Reproducer, Report]:
    """Returns the smallest reproducer that was found to work, with the report of its run."""

    def attempt(granules: set[int]) -> tuple[Reproducer, Report]:
        smaller = _edited(whole, lambda x: x if _is_in(x, granules) else None)
        return smaller, rerun(smaller, chunks, timeout=timeout, is_quiet=True)

    reach = _ReachableMemory(whole, allocations, chunks)
    if whole.ending == "finished":
        for granules in _trimmed(whole, reach, chunks, timeout):
            if (result := attempt(granules))[1].is_same:
                return result
    smaller, report = attempt(reach.granules)
    # Work that finishes has touched nothing else, even if its bytes vary.
    is_enough = report.is_same or report.ending == whole.ending == "finished"
    if is_enough or reach.granules == whole.granules():
        return smaller, report
    return attempt(whole.granules())


def _is_in(piece: Piece, granules: set[int]) -> bool:
    return piece.address >= GLOBALS or piece.address // GRANULE in granules


def _granules_of(address: int, size: int) -> range:
    return range(address // GRANULE, (address + size - 1) // GRANULE + 1)


def _edited(reproducer: Reproducer, edit: Callable[[Piece], Piece | None]) -> Reproducer:
    steps = [
        type(step)(list(filter(None, map(edit, step.pieces))))
        if isinstance(step, Load | Check)
        else step
        for step in reproducer.steps
    ]
    return msgspec.structs.replace(reproducer, steps=steps)


class _ReachableMemory:
    """The allocations that the work changes, or that its pointers lead to."""

    def __init__(self, reproducer: Reproducer, allocations: Regions, chunks: Chunks) -> None:
        self.granules: set[int] = set()
        self.required: set[int] = set()
        """The granules that the work is known to touch, or that an argument points into."""
        self.starts: set[int] = set()
        """The granules in which an allocation starts, or to which anything points."""
        self._allocations = allocations
        self._high_halves = {
            half.to_bytes(4, "little")
            for x in allocations
            for half in range(x.address >> 32, (x.end >> 32) + 1)
        }
        pointers, touched = set(), set()
        for step in reproducer.steps:
            touched |= {address for address in step.changes if address < GLOBALS}
            spans = step.spans() if isinstance(step, Copy | Set) else []
            if isinstance(step, Write):
                spans = [(piece.address, piece.size) for piece in step.pieces]
            for address, size in spans:
                pointers.add(address)
                touched |= {max(address, x * GRANULE) for x in _granules_of(address, size)}
            if isinstance(step, Launch):
                pointers |= {x for _, x in words_of(step.arguments) if allocations.at(x)}
        self.required = {address // GRANULE for address in pointers | touched}
        self._add_allocations(touched)
        # Missing memory would itself cause a fault, so a run proves little about work that faults.
        # For such work, all kept memory is searched for pointers. Otherwise only their targets are.
        is_thorough = reproducer.ending != "finished"
        unread = {x.chunk: x for x in reproducer.pieces() if x.chunk}
        homes = [(x, x.chunk) for x in reproducer.pieces() if x.chunk]
        while True:
            self.starts |= {address // GRANULE for address in pointers}
            self._add_allocations(pointers)
            wanted = self.granules if is_thorough else self.starts
            fresh = [unread.pop(x) for at, x in homes if x in unread and _is_in(at, wanted)]
            if not fresh:
                break
            pointers = {x for _, data in chunks.contents(fresh) for x in self._pointers_in(data)}
        self.granules &= reproducer.granules()

    def _add_allocations(self, addresses: Iterable[int]) -> None:
        for allocation in {self._allocations.at(address) for address in addresses}:
            if allocation:
                self.starts.add(allocation.address // GRANULE)
                self.granules.update(_granules_of(allocation.address, allocation.size))

    def _pointers_in(self, data: bytes) -> Iterator[int]:
        for half in self._high_halves:
            at = 0
            while (at := data.find(half, at + 1)) >= 0:
                word = int.from_bytes(data[at - 4 : at + 4], "little")
                if at % 8 == 4 and self._allocations.at(word):
                    yield word


def _trimmed(
    whole: Reproducer, reach: _ReachableMemory, chunks: Chunks, timeout: float
) -> list[set[int]]:
    """Guesses at the needed parts of the allocations, of which a framework's pool may be one.

    A tensor begins at its pointer, so each stretch from one pointer to the next is searched for the
    point from which it can be zeroed without changing the result. Zeros cause no faults.
    """
    stretches: list[list[int]] = [[]]
    for granule in sorted(reach.granules):
        if granule in reach.starts:
            stretches.append([])
        if granule not in reach.required:
            stretches[-1].append(granule)
    kept = set(reach.granules)
    reached = _edited(whole, lambda x: x if _is_in(x, kept) else None)
    with contextlib.closing(_Trials(reached, chunks, timeout)) as trials:
        if not any(stretches) or not trials.is_same(kept):
            return []
        for stretch in sorted(stretches, key=len, reverse=True):
            if len(stretch) * _SMALLEST_SHARE < len(kept):
                break
            low, enough = 0, len(stretch)
            while enough - low > enough // _PRECISION:
                middle = (low + enough) // 2
                if trials.is_same(kept.difference(stretch[middle:])):
                    enough = middle
                else:
                    low = middle + 1
            kept.difference_update(stretch[enough:])
    # Memory that was zero already may be needed all the same, and takes no room on disk.
    zeros = reach.granules - {x.address // GRANULE for x in reached.pieces() if x.chunk}
    near = {x for x in zeros if not kept.isdisjoint(range(x - _ZERO_MARGIN, x))}
    guesses = [kept | near] + [kept | zeros] * (kept | zeros != kept | near)
    return [guess for guess in guesses if guess != reach.granules]


class _Trials:
    """Runs one reproducer again and again, with some of its memory zeroed."""

    def __init__(self, reproducer: Reproducer, chunks: Chunks, timeout: float) -> None:
        self._reproducer, self._chunks, self._timeout = reproducer, chunks, timeout
        self._stack = contextlib.ExitStack()
        self._player: Player | None = None

    def is_same(self, kept: set[int]) -> bool:
        player = self._player = self._player or self._stack.enter_context(
            Player(self._reproducer, self._chunks, self._timeout, is_quiet=True)
        )
        blanked = _edited(
            self._reproducer, lambda x: x if _is_in(x, kept) else Piece(x.address, x.size, None, 0)
        )
        try:
            for step in blanked.steps:
                if isinstance(step, Check) and player.changed(step.pieces):
                    return False
                player.perform(step, only_changed=True)
        except (FaultError, TimeoutError):
            self.close()
            return False
        return True

    def close(self) -> None:
        self._player = None
        self._stack.close()
