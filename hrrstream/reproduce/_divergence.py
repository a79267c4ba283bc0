"""Goes through a reproducer step by step, to name the work that makes it come out differently."""

from typing import NamedTuple

from hrrstream.reproduce._format import Check, Launch, Load, Piece
from hrrstream.reproduce._player import Player

# How often a launch is run from one state, to see whether it varies. The first that diverges
# decides the verdict, and gets more.
_TRIES, _TRIES_FOR_FIRST = 3, 30


class Divergence(NamedTuple):
    first: int | None
    """The first step after which memory is not as it was in the job."""
    unsteady: list[int]
    """The launches that give different bytes from the same state."""


def find_divergence(player: Player) -> Divergence:
    loaded: dict[int, Piece] = {}
    expected: dict[int, int] = {}
    now: dict[int, int] = {}
    first, unsteady = None, []

    def measure() -> dict[int, int]:
        return dict(zip(loaded, player.digests(loaded.values()), strict=True))

    for index, step in enumerate(player.reproducer.steps):
        if isinstance(step, Check):
            for piece in step.pieces:
                loaded.pop(piece.address, None)
            continue
        if isinstance(step, Load):
            player.perform(step, only_changed=True)
            loaded |= {piece.address: piece for piece in step.pieces}
            for state in (expected, now):
                state |= {piece.address: piece.digest for piece in step.pieces}
            continue
        restore = isinstance(step, Launch) and player.keep([loaded[x] for x in step.changes])
        player.perform(step)
        before, now = now, measure()
        expected |= step.changes
        # The changes of a batch of copies are all recorded with its last copy.
        is_measured = step.changes or isinstance(step, Launch)
        if first is None and is_measured and not now.items() <= expected.items():
            first = index
        # The launch can be repeated only if all the memory that it changed was copied aside.
        if restore and all(x in step.changes or before[x] == digest for x, digest in now.items()):
            for _ in range((_TRIES_FOR_FIRST if first == index else _TRIES) - 1):
                for copy in restore:
                    player.perform(copy)
                player.perform(step)
                earlier, now = now, measure()
                if now != earlier:
                    unsteady.append(index)
                    break
            if first is None and not now.items() <= expected.items():
                first = index
    return Divergence(first, unsteady)
