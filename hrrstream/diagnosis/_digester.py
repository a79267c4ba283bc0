"""Makes a process's digest in one pass over its rows, in bounded memory."""

import collections
from typing import NamedTuple

from hrrstream import _native
from hrrstream.diagnosis._digest import (
    EVIDENCE_CATEGORIES,
    Channel,
    Curve,
    Cut,
    Digest,
    Gpu,
    Name,
    Period,
    role_of,
)
from hrrstream.model import _categories as categories
from hrrstream.model._batch import Batch
from hrrstream.model._frame import ArgsOfInterest
from hrrstream.model._structs import Process
from hrrstream.store.read._scan import Scan

_MOST_KEPT = 4096
SCAN = Scan(args_of=ArgsOfInterest(tuple(_native.DIGEST_KEYS), tuple(EVIDENCE_CATEGORIES)))
"""The columns and fields that a Digester reads, including those of rows that it keeps whole."""


class Budget(NamedTuple):
    """What each process's digest may hold."""

    periods: int
    operations: int
    window: int
    """How many spans are buffered to put them in time order."""

    @classmethod
    def shared_by(cls, processes: int, *, at_once: int = 1) -> "Budget":
        """`at_once` is how many digests are being made at the same time."""

        def share(whole: int, among: int, least: int, most: int) -> int:
            return max(least, min(whole // max(among, 1), most))

        return cls(
            share(1 << 13, processes, 32, 1024),
            share(1 << 22, processes, 512, 1 << 17),
            share(1 << 22, at_once, 1 << 10, 1 << 17),
        )


class Digester:
    """Takes one process's batches, in order."""

    def __init__(self, process: Process, budget: Budget, cut: Cut = Cut.AT_STEPS_OR_ROUNDS) -> None:
        self._process = process.process
        self._native = _native.Digester(
            process.pid, *budget, cut, role_of, categories.names_input_wait
        )
        self._kept: collections.deque[Batch] = collections.deque()
        self._kept_rows = 0

    def add(self, batch: Batch) -> None:
        if len(rows := self._native.add(batch._table)):
            self._kept.append(Batch(rows, batch.process, batch.collector, batch.sequence))
            self._kept_rows += len(rows)
            while self._kept_rows - len(self._kept[0]) >= _MOST_KEPT:
                self._kept_rows -= len(self._kept.popleft())

    def finish(self) -> Digest:
        native = self._native
        native.finish()
        rows = [row for batch in self._kept for row in batch]
        return Digest(
            process=self._process,
            names=list(map(Name._make, native.names())),
            cadence=native.cadence,
            shift=native.shift,
            periods=list(map(Period._make, native.periods())),
            latest_steps=list(map(Period._make, native.latest_steps())),
            channels=list(map(Channel._make, native.channels())),
            curves=list(map(Curve._make, native.curves())),
            gpus=list(map(Gpu._make, native.gpus())),
            marks=[row for row in rows if row.kind == "mark"],
            unfinished=[row for row in rows if row.kind == "span"],
            last_progress_ts=native.last_progress or None,
        )
