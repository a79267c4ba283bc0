"""The `events` and `processes` tables in Arrow. nanoarrow loads only when it is needed."""

import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from hrrstream import _native
from hrrstream.model._batch import Batch
from hrrstream.model._errors import Error
from hrrstream.model._structs import Process, with_valid_text

COLUMNS = (
    *("ts", "dur", "kind", "category", "name", "process", "seq", "pid", "tid", "rank", "track"),
    *("id", "parent", "parent_process", "external", "value", "args"),
)
"""The columns of the events table. `ColumnId` in native code must have the same order."""
COLUMN_NUMBERS = {name: number for number, name in enumerate(COLUMNS)}


def column_bits(columns: Iterable[str]) -> int:
    return sum(1 << COLUMN_NUMBERS[name] for name in set(columns))


def events_schema(columns: Sequence[int] | None = None) -> Any:
    """With `columns`, only those, and `kind`, `category` and `name` as dictionaries."""
    import nanoarrow as na

    return na.Schema(na.c_schema(_native.export_schema(columns)))


def processes_schema() -> Any:
    import nanoarrow as na

    return na.struct(
        {
            "process": na.int64(nullable=False),
            "host": na.string(nullable=False),
            "pid": na.int64(nullable=False),
            "parent_pid": na.int64(),
            "rank": na.int64(),
            "world_size": na.int64(),
            "job": na.string(),
            "step": na.string(),
            "attempt": na.int64(),
            "command": na.list_(na.string(), nullable=False),
            "threads": na.map_(na.int64(nullable=False), na.string(), nullable=False),
            "start_ts": na.int64(),
            "end_ts": na.int64(),
            "exit_code": na.int64(),
            "signal": na.int64(),
            "complete": na.bool_(nullable=False),
            "events": na.int64(nullable=False),
            "lost": na.int64(nullable=False),
            "oom_killed": na.bool_(nullable=False),
            "role": na.string(),
            "peak_rss_bytes": na.int64(),
            "versions": na.map_(na.string(nullable=False), na.string(), nullable=False),
        },
        nullable=False,
    )


def processes_array(processes: Iterable[Process]) -> Any:
    """The processes table, as a nanoarrow Array."""
    schema = processes_schema()
    names = [field.name for field in schema.fields]
    rows = map(with_valid_text, processes)
    return table_array(schema, [[getattr(row, name) for name in names] for row in rows])


def table_array(schema: Any, rows: Sequence[Sequence[Any]]) -> Any:
    """A nanoarrow Array of these rows, whose values are in the order of the schema's fields."""
    import nanoarrow as na

    return na.Array(_column(na.c_schema(schema), rows))


def _column(schema: Any, values: Sequence[Any]) -> Any:
    """nanoarrow builds only flat columns from Python objects."""
    import nanoarrow as na

    if schema.format == "+s":
        fields = [
            _column(each, [row[i] for row in values]) for i, each in enumerate(schema.children)
        ]
        return na.c_array_from_buffers(schema, len(values), [None], children=fields)
    if schema.format not in ("+l", "+m"):
        return na.c_array(values, schema)
    items = [item for row in values for item in (row.items() if schema.format == "+m" else row)]
    offsets = array("i", itertools.accumulate(map(len, values), initial=0))
    children = [_column(schema.child(0), items)]
    return na.c_array_from_buffers(schema, len(values), [None, offsets], children=children)


def batch_from_arrow(
    array: Any, process: Process, collector: str, sequence: int, **options: Any
) -> Batch:
    """The Batch that gave this record batch of one process's events.

    `options` are those of `_native.import_array`.
    """
    try:
        table = _native.import_array(*array.__arrow_c_array__(), **options)
    except ValueError as error:
        raise Error(f"this is not a table of hrrstream events: {error}") from None
    return Batch(table, process, collector, sequence)


def arrow_stream(schema: Any, arrays: Iterable[Any]) -> object:
    """An ArrowArrayStream capsule that takes each array only when its consumer asks.

    The arrays must have `__arrow_c_array__` and this schema. Batches are split to fit.
    """

    def pieces() -> Iterator[Any]:
        for each in arrays:
            yield from each.split() if isinstance(each, Batch) else (each,)

    return _native.export_stream(schema, pieces())
