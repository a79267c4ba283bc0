"""Marks and links, which wait for their span's end, since OTLP has them inside the span."""

import time
from collections.abc import Mapping, Sequence

import msgspec

from hrrstream.model._batch import Batch
from hrrstream.model._structs import Record
from hrrstream.sinks._row_filter import RowFilter
from hrrstream.sinks.otlp._ids import key_of

_OTEL_EVENTS = "otel.event"
"""The `otel` source records a span's events as spans of this category."""

_MOST_A_SPAN = 128  # As in OpenTelemetry's SDKs.
_MOST_HELD = 50_000
# A process with very many open spans lists them only now and then.
_UNLISTED_SECONDS = 5.0


class Attached(msgspec.Struct, gc=False):
    events: list[Record] = []
    links: list[Record] = []
    dropped_events: int = 0
    dropped_links: int = 0
    since: float = msgspec.field(default_factory=time.monotonic)


Rows = list[tuple[Record, Attached | None]]


class Attachments:
    def __init__(self, filters: Mapping[str, Sequence[str]]) -> None:
        """`name` and `slower_than` choose only spans, which keep all their marks and links."""
        rank, pid, external = filters["rank"], filters["pid"], filters["external"]
        self._marks = RowFilter(
            kind="mark", category=filters["category"], rank=rank, pid=pid, external=external
        )
        self._crashes = RowFilter(kind="mark", category="crash", name=filters["name"])
        self._links = RowFilter(kind="link", rank=rank, pid=pid)
        self._otel_events = RowFilter(kind="span", category=_OTEL_EVENTS, rank=rank, pid=pid)
        self._by_process: dict[int, dict[int, Attached]] = {}
        self._held = 0

    def crashes(self, batch: Batch) -> Rows:
        """These marks have no span left to go with, and so are sent as spans."""
        return [(row, None) for row in self._marks.apply(self._crashes.apply(batch))]

    def candidates(self, batch: Batch) -> list[Batch]:
        """The rows to `add`."""
        return [wanted.apply(batch) for wanted in (self._marks, self._otel_events, self._links)]

    def add(self, rows: Batch) -> None:
        for row in rows:
            if row.kind == "link":
                if row.id and row.parent:
                    attached = self._of(row.process, row.id)
                    attached.dropped_links += not self._hold(row, attached.links)
            elif row.parent and not row.parent_process and row.category != "crash":
                attached = self._of(row.process, row.parent)
                attached.dropped_events += not self._hold(row, attached.events)

    def attach(self, spans: Batch) -> Rows:
        """Each span with its attachments. A span that is another's event is left out."""
        waiting = self._by_process.get(spans.process.process, {})
        return [
            (row, self._take(waiting, key_of(row)[1]) if waiting else None)
            for row in spans
            if row.category != _OTEL_EVENTS
        ]

    def forget_ended(self, batch: Batch) -> None:
        """Drops what belongs to spans that were not sent, or that had ended before it came."""
        process = batch.process.process
        if waiting := self._by_process.get(process):
            found, long_ago = batch.with_ids(waiting), time.monotonic() - _UNLISTED_SECONDS
            ended, still_open = {x.id for x in found}, {x.id for x in found.open_spans}
            for id, attached in list(waiting.items()):
                is_stray = id not in still_open and attached.since < long_ago
                if batch.final or id in ended or is_stray:
                    self._take(waiting, id)
        if not waiting:
            self._by_process.pop(process, None)

    def _of(self, process: int, id: int) -> Attached:
        waiting = self._by_process.setdefault(process, {})
        return waiting.get(id) or waiting.setdefault(id, Attached())

    def _hold(self, row: Record, rows: list[Record]) -> bool:
        # A span's first few are always held, so that busy spans cannot take all the room.
        if len(rows) >= (_MOST_A_SPAN if self._held < _MOST_HELD else 4):
            return False
        rows.append(row)
        self._held += 1
        return True

    def _take(self, waiting: dict[int, Attached], id: int) -> Attached | None:
        if attached := waiting.pop(id, None):
            self._held -= len(attached.events) + len(attached.links)
        return attached
