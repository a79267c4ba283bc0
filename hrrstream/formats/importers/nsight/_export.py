"""What all the tables of an export share: strings, the clock, and ids of processes and threads.

Nsight Systems creates only the tables that it has rows for, and most versions add columns. So a
missing table is an empty one here, and a row holds only the columns that have a value.
"""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from hrrstream.formats.importers._stage import Slot, Stage
from hrrstream.formats.importers._values import LATEST, Fields, duration
from hrrstream.formats.importers.reading._input import InputFile

_STRINGS = "StringIds"
# A global id holds, from the top, a machine, a virtual machine, a pid and a tid.
_ID_BITS = 24
_ID_MASK = (1 << _ID_BITS) - 1
# No session lasts for years, so `nsys export --ts-normalize` has added the epoch to such a time.
_SINCE_EPOCH = 10**17


class Export:
    def __init__(
        self, input_file: InputFile, database: sqlite3.Connection, tables: list[str], stage: Stage
    ) -> None:
        self.input = input_file
        self.stage = stage
        self.unread = set(tables) - {_STRINGS}
        self.slots: dict[int, Slot] = {}
        """Each process's slot, by `process_key`."""
        self.kernels: dict[int, Counter[object]] = defaultdict(Counter)
        """How many kernels ran on each device, by `process_key`."""
        self.thread_names: dict[int, str] = {}
        """Each thread's name, by its global id."""
        self._database = database
        self._tables = tables
        session = next(self.rows("TARGET_INFO_SESSION_START_TIME"), {})
        self._epoch = int(session.get("utcEpochNs", 0))

    def columns(self, table: str) -> list[str]:
        return [row[1] for row in self._database.execute(f'pragma table_info("{table}")')]

    def rows(self, table: str, *strings: str, where: str = "1") -> Iterator[Fields]:
        """`strings` are the columns that hold a string's id, which give way to its text."""
        if table not in self._tables:
            return
        self.unread.discard(table)
        columns = self.columns(table)
        known = [column for column in strings if column in columns and _STRINGS in self._tables]
        texts = "".join(f", {column}_.value" for column in known)
        joins = "".join(
            f" left join {_STRINGS} {column}_ on {column}_.id = t.{column}" for column in known
        )
        query = f'select t.*{texts} from "{table}" t{joins} where {where}'
        for values in self._database.execute(query):
            # Of two equal keys the later counts, so a text takes the place of its id.
            row = dict(zip(columns + known, values, strict=True))
            yield {column: value for column, value in row.items() if value is not None}

    def name(self, row: Fields, *columns: str, unknown: str) -> str:
        """Takes these columns out of the row, and returns the first text in them."""
        texts = [row.pop(column, None) for column in columns]
        if name := next((text for text in texts if text and isinstance(text, str)), None):
            return name
        self.input.notes["events without a name"] += 1
        return unknown

    def place(self, row: Fields) -> tuple[Slot, int | None]:
        """Takes the process and the thread out of the row."""
        thread, process = row.pop("globalTid", None), row.pop("globalPid", None)
        if thread is None and process is None and len(self.slots) == 1:
            [key] = self.slots
        else:
            key = process_key(thread or process or 0)
        if key not in self.slots:
            self.slots[key] = self.stage.slot(self.input, key & _ID_MASK)
        slot = self.slots[key]
        if not thread:
            return slot, None
        if thread in self.thread_names:
            slot.threads[thread & _ID_MASK] = self.thread_names[thread]
        return slot, thread & _ID_MASK

    def times(self, row: Fields, *, instant: bool = False) -> tuple[int, int | None]:
        """Takes the start and the end out of the row, and returns the start and the duration."""
        start, end = self._checked(row.pop("start", None)), row.pop("end", None)
        ts = start if start > _SINCE_EPOCH else start + self._epoch
        if instant:
            return ts, None
        if end is None:
            self.input.notes["spans that never ended, kept without a duration"] += 1
            return ts, None
        return ts, duration(self.input, start, self._checked(end), row)

    def _checked(self, time: Any) -> int:
        # What happened before the session started has a negative time.
        if not isinstance(time, int | float) or not -_SINCE_EPOCH < time < LATEST - self._epoch:
            raise self.input.error(
                f"an event has the time {time!r}; export it again with `nsys export --type sqlite`"
            )
        return int(time)


def process_key(global_id: int) -> int:
    return global_id >> _ID_BITS


def thread_id(global_id: int) -> int:
    return global_id & _ID_MASK
