"""Which rows a reader or a viewer wants."""

import fnmatch
import functools
import re

import msgspec

from hrrstream._native import Table
from hrrstream.model._structs import Process
from hrrstream.model._text import valid_text


class Filter(msgspec.Struct, frozen=True, omit_defaults=True):
    """Keeps the rows that match every part given, and any one value within a part.

    A Filter is false if it has no part, and so keeps everything.
    """

    names: tuple[str, ...] = ()
    """Globs. Each also matches the name that is spelled just like it, brackets and all."""
    categories: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()
    pids: tuple[int, ...] = ()
    externals: tuple[str, ...] = ()
    slower_than_ns: int | None = None
    start_ts: int | None = None
    end_ts: int | None = None
    """With `start_ts`, a window that includes both its ends. Rows that overlap it are kept."""

    def __bool__(self) -> bool:
        return bool(self.ranks or self.pids) or self._tells_rows_apart()

    def admits(self, process: Process) -> bool:
        """Whether any row of this process could match."""
        return (not self.ranks or process.rank in self.ranks) and (
            not self.pids or process.pid in self.pids
        )

    def widened(self) -> "Filter":
        """The same processes and window, with every row in them."""
        return Filter(ranks=self.ranks, pids=self.pids, start_ts=self.start_ts, end_ts=self.end_ts)

    def columns(self) -> set[str]:
        """The columns that `select` reads."""
        has_window = (self.start_ts, self.end_ts) != (None, None)
        needs = {
            "name": self.names,
            "category": self.categories,
            "external": self.externals,
            "ts": has_window,
            "dur": has_window or self.slower_than_ns is not None,
        }
        return {column for column, needed in needs.items() if needed}

    def select(self, table: Table, *, still_open: bool = False) -> Table:
        """The matching rows of an admitted process. Open spans may yet turn out slow."""
        if not len(table) or not self._tells_rows_apart():
            return table
        names = None
        if self.names:
            names = list(filter(_name_pattern(tuple(self.names)).match, table.names()))
        selected = table.select(
            names,
            [valid_text(category) for category in self.categories] or None,
            [valid_text(external) for external in self.externals] or None,
            None if still_open else _clamped(self.slower_than_ns),
            _clamped(self.start_ts),
            _clamped(self.end_ts),
        )
        return table if len(selected) == len(table) else selected

    def _tells_rows_apart(self) -> bool:
        limits = (self.slower_than_ns, self.start_ts, self.end_ts)
        return bool(self.names or self.categories or self.externals) or limits != (None,) * 3


@functools.lru_cache(maxsize=64)
def _name_pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    choices = (rf"{fnmatch.translate(glob)}|{re.escape(glob)}\Z" for glob in globs)
    return re.compile("|".join(choices))


def _clamped(nanoseconds: int | None) -> int | None:
    return None if nanoseconds is None else max(-(2**63), min(nanoseconds, 2**63 - 1))
