"""Puts the staged events in order, and turns them into each process's row and batches."""

import hashlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from hrrstream._native import Placement, TableMaker
from hrrstream.formats.importers._stage import Slot, Stage
from hrrstream.formats.importers._values import pack, storable
from hrrstream.model._batch import Batch
from hrrstream.model._builder import BatchBuilder
from hrrstream.model._structs import Process

UNKNOWN_HOST = "imported"
_BATCH_ROWS = 1 << 16
_BATCH_BYTES = 32 << 20


class StagedProcess(NamedTuple):
    """A process, and where its events are."""

    process: Process
    slots: list[Slot]
    first: int
    last: int


class StagedProcesses:
    def __init__(self, stage: Stage) -> None:
        placement = Placement(stage.log, [(slot.owner.number, slot.shift) for slot in stage.slots])
        members: dict[int, list[Slot]] = {}
        for slot in stage.slots:
            members.setdefault(slot.owner.number, []).append(slot)
        self.processes = [
            StagedProcess(
                _describe(members[number], start, end, digest), members[number], first, last
            )
            for number, first, last, start, end, digest in placement.processes()
        ]
        self._tables = TableMaker(placement, [each.process.process for each in self.processes])

    def batches(self, placed: StagedProcess, collector: str) -> Iterator[Batch]:
        sequences = itertools.count()
        place, rows, lost = placed.first, 0, 0

        def state(*, final: bool = False) -> Process:
            complete = final and placed.process.complete and not lost
            return msgspec.structs.replace(
                placed.process, events=rows, lost=lost, complete=complete
            )

        for blobs in _blobs(placed.slots):
            yield BatchBuilder().finish(
                state(), collector, next(sequences), first_seq=0, blobs=blobs
            )
        while place <= placed.last:
            table, place, losses = self._tables.make(place, rows, _BATCH_ROWS, _BATCH_BYTES)
            rows, lost = rows + len(table), lost + sum(map(int, losses))
            final = place > placed.last
            yield Batch(table, state(final=final), collector, next(sequences), final=final)


def _describe(slots: list[Slot], start: int, end: int, digest: int) -> Process:
    owner = slots[0].owner
    # The id comes from the events, not the bytes, so a trace saved again keeps it.
    identity = pack([owner.host, owner.pid, owner.rank, start, end, digest])
    number = int.from_bytes(hashlib.blake2b(identity, digest_size=8).digest()) >> 11
    return Process(
        process=number or 1,
        host=storable(owner.host or UNKNOWN_HOST),
        pid=owner.pid,
        parent_pid=owner.parent_pid,
        rank=owner.rank,
        world_size=owner.world_size,
        job=storable(owner.job),
        command=storable(owner.command),
        threads=storable(owner.threads),
        start_ts=start,
        end_ts=end,
        complete=all(slot.complete and not slot.input.cut_short for slot in slots),
    )


def _blobs(slots: list[Slot]) -> Iterator[dict[str, bytes]]:
    group: dict[str, bytes] = {}
    size = 0
    for slot in slots:
        for digest, path in slot.blobs.items():
            group[digest] = path.read_bytes()
            size += len(group[digest])
            if size > _BATCH_BYTES:
                yield group
                group, size = {}, 0
    if group:
        yield group
