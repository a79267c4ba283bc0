"""The rows that tell why a process failed or hangs: its crashes, and its threads' last stacks."""

from collections.abc import Callable

import msgspec

from hrrstream.model._batch import Batch
from hrrstream.model._categories import CRASH, FIRST_CRASHES, LAST_CRASHES, STACK
from hrrstream.model._filter import Filter
from hrrstream.model._structs import Record

_ROWS = Filter(categories=(CRASH, STACK))
MOST_STACKS = 256
# A program may use these categories for marks of its own, and may emit very many of them.
_MOST_ROWS_A_BATCH = 1024


class Frame(msgspec.Struct, frozen=True):
    function: str
    file: str
    line: int


class FreshStacks(msgspec.Struct, frozen=True):
    by_process: dict[int, list[Record]] = {}
    notices: list[str] = []


ReadStacks = Callable[[bool], FreshStacks]
"""Reads the stacks of a collector's processes, with native frames or without. It blocks."""


class Causes(msgspec.Struct, frozen=True, omit_defaults=True):
    stacks: list[Record] = []
    """The latest row of each thread, the main thread's first."""
    crashes: list[Record] = []
    """Oldest first. Of many, the first few and the last are kept."""

    def updated(self, batch: Batch) -> "Causes":
        """These causes with the rows of `batch`, which may be older than these, or repeat them."""
        if not any(map(batch._table.may_have_category, _ROWS.categories)):
            return self
        found = batch._filter(_ROWS).slice(-_MOST_ROWS_A_BATCH)
        marks = [row for row in found if row.kind == "mark"]
        crashes = self.crashes + [row for row in marks if row.category == CRASH]
        crashes = sorted({row.seq: row for row in crashes}.values(), key=lambda row: row.ts)
        del crashes[FIRST_CRASHES:-LAST_CRASHES]
        stacks = self.stacks + [row for row in marks if row.category == STACK and frames(row)]
        return Causes(_current(stacks, batch.process.pid), crashes)


def _current(stacks: list[Record], pid: int) -> list[Record]:
    latest = {row.tid: row for row in sorted(stacks, key=lambda row: row.ts)}
    # Every thread gets a row when the main one does, so a thread without one has ended.
    since = latest[pid].ts if pid in latest else 0
    current = [row for row in latest.values() if row.ts >= since]
    return sorted(current, key=lambda row: (row.tid != pid, row.tid))[:MOST_STACKS]


def frames(stack: Record) -> list[Frame]:
    """Innermost first. A row that only borrows the category has none."""
    try:
        return msgspec.convert((stack.args or {}).get("frames"), list[Frame])
    except msgspec.ValidationError:
        return []
