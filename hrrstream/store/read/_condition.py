"""Conditions on rows, exact enough to replace SQL's own filters.

There is no NOT: the caller pushes each negation down into the tests. A condition then holds for a
row exactly where SQL finds it true, and false and unknown need not be told apart.
"""

import bisect
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeAlias

import msgspec

from hrrstream import _native
from hrrstream.model._batch import Batch
from hrrstream.model._schema import COLUMN_NUMBERS

LEAST, GREATEST = -(2**63), 2**63 - 1
OF_PROCESS = frozenset({"process", "pid", "rank"})
OF_SHAPE = frozenset({"kind", "category", "name"})
NUMBERS = OF_PROCESS | {"ts", "dur", "seq", "tid", "id", "parent", "parent_process"}
TEXTS = OF_SHAPE | {"track", "external"}

Bounds: TypeAlias = Mapping[str, tuple[int, int] | None]
"""For some columns, two numbers that all rows' values lie between; None if all are null."""


class ColumnTest(msgspec.Struct, frozen=True):
    """A column's value is in a set. Going up from the least value, membership flips at each edge.

    So `dur >= 5` has the edge 5, and `dur = 5` has 5 and 6.
    """

    column: str
    edges: tuple[Any, ...] = ()
    holds_least: bool = False
    holds_null: bool = False

    @classmethod
    def among(cls, column: str, values: Iterable[Any]) -> Self:
        edges = (edge for value in sorted(set(values)) for edge in (value, *_next(value)))
        return cls(column, tuple(edges))

    @classmethod
    def at_least(cls, column: str, value: int | str) -> Self:
        return cls(column, (value,))

    @classmethod
    def above(cls, column: str, value: int | str) -> Self:
        return cls(column, _next(value))

    @property
    def columns(self) -> frozenset[str]:
        return frozenset({self.column})

    def opposite(self) -> "ColumnTest":
        """The negation of a comparison. As in SQL, it does not hold for null."""
        return ColumnTest(self.column, self.edges, not self.holds_least)

    def rows(self, batch: Batch) -> int:
        """A bit for each row, the first row's being the lowest."""
        if self.column in OF_PROCESS:
            return (1 << len(batch)) - 1 if self._holds(getattr(batch.process, self.column)) else 0
        match = _native.matching_numbers if self.column in NUMBERS else _native.matching_texts
        number = COLUMN_NUMBERS[self.column]
        mask = match(batch._table, number, self.edges, self.holds_least, self.holds_null)
        return int.from_bytes(mask, "little")

    def may_hold(self, bounds: Bounds, outline: _native.Table | None = None) -> bool:
        """False only if no row within `bounds`, with one of the outline's shapes, can match."""
        if self.column in OF_SHAPE and outline is not None and outline.shape_count:
            number = COLUMN_NUMBERS[self.column]
            return _native.any_shape_matches(outline, number, self.edges, self.holds_least)
        if self.column not in bounds:
            return True
        if (known := bounds[self.column]) is None:
            return self.holds_null
        below, above = (bisect.bisect(self.edges, value) for value in known)
        return below != above or self._holds(known[0])

    def ts_range(self) -> tuple[int, int]:
        """The least and the greatest `ts` that a matching row can have."""
        if self.column != "ts" or not self.edges:
            return LEAST, GREATEST
        first = LEAST if self._holds(LEAST) else self.edges[0]
        return first, GREATEST if self._holds(GREATEST) else self.edges[-1] - 1

    def _holds(self, value: int | None) -> bool:
        if value is None:
            return self.holds_null
        return self.holds_least != bisect.bisect(self.edges, value) % 2


class Junction(msgspec.Struct, frozen=True):
    """All of its parts hold, or with `is_or` any of them."""

    parts: tuple["Condition", ...]
    is_or: bool = False

    @property
    def columns(self) -> frozenset[str]:
        return frozenset().union(*(part.columns for part in self.parts))

    def rows(self, batch: Batch) -> int:
        mask = self.parts[0].rows(batch)
        for part in self.parts[1:]:
            if self.is_or:
                mask |= part.rows(batch)
            elif mask:
                mask &= part.rows(batch)
        return mask

    def may_hold(self, bounds: Bounds, outline: _native.Table | None = None) -> bool:
        return (any if self.is_or else all)(part.may_hold(bounds, outline) for part in self.parts)

    def ts_range(self) -> tuple[int, int]:
        firsts, lasts = zip(*(part.ts_range() for part in self.parts), strict=True)
        return (min(firsts), max(lasts)) if self.is_or else (max(firsts), min(lasts))


Condition: TypeAlias = ColumnTest | Junction


def _next(value: int | str) -> tuple[Any, ...]:
    """The least value that is greater, if there is one. Code points sort as their UTF-8 does."""
    if isinstance(value, str):
        return (value + "\0",)
    return (value + 1,) if value < GREATEST else ()
