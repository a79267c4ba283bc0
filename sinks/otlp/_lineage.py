"""Gives each span its trace and its parent.

A row names only its parent, which may be open, have ended long ago, be in another process or fail
the filter. So recent batches are kept as columns, and only the ancestors of the spans that are
sent become Python objects. A span whose ancestor has not been seen waits for it.
"""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator

import msgspec

from hrrstream.model._batch import Batch
from hrrstream.model._structs import Process, Record
from hrrstream.sinks._row_filter import RowFilter
from hrrstream.sinks.otlp import _ids
from hrrstream.sinks.otlp._attachments import Attached, Rows
from hrrstream.sinks.otlp._ids import Key

_SPANS = RowFilter(kind="span")
# Small batches often have no span at all. A large one is kept whole, which saves copying it.
_LARGE_BATCH_ROWS = 1000
_RECENT_BYTES = 64 << 20
_BATCH_OVERHEAD = 16 << 10  # This also bounds the number of batches that a search goes through.
_PLACES_KEPT = 20_000
_MOST_HELD = 50_000
_MOST_LEVELS = 4000
# Each process's batches come within a quarter of a second.
_HOLD_SECONDS = 2.0


class Place(msgspec.Struct, frozen=True, gc=False):
    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    """The nearest ancestor in the same trace that is sent. Empty if there is none."""
    is_sent: bool
    outer: tuple[bytes, bytes] | None = None
    """The trace id and span id of a parent in another trace, to which the span gets a link."""

    @property
    def id_for_children(self) -> bytes:
        return self.span_id if self.is_sent else self.parent_id


class Placed(msgspec.Struct, gc=False):
    row: Record
    attached: Attached | None
    process: Process
    last_ts: int
    """The end of its batch, for a span that never ended."""
    place: Place = Place(b"", b"", b"", False)
    links: tuple[Place, ...] = ()
    """Where each of the attached links leads."""


_Node = tuple[Record, bool]
"""A span's row, and whether it passes the filter."""


class Lineage:
    def __init__(self, wanted: RowFilter, clock: Callable[[], float]) -> None:
        """`clock` counts the seconds in which a missing ancestor could have come."""
        self._wanted, self._clock = wanted, clock
        self._open: dict[int, Batch] = {}
        self._recent: dict[int, collections.deque[Batch]] = {}
        self._sizes: collections.deque[tuple[int, int]] = collections.deque()
        self._recent_bytes = 0
        self._places: dict[Key, Place] = {}
        self._older_places: dict[Key, Place] = {}
        self._waiting: dict[int, dict[int, tuple[float, list[Placed]]]] = {}
        """By the process and id of the ancestor that they wait for, and until when."""
        self._given_up: collections.OrderedDict[Key, None] = collections.OrderedDict()
        self.held = 0

    def add(self, batch: Batch) -> list[Placed]:
        """Notes all the spans of a batch. Returns those that had waited for one of them."""
        process = batch.process.process
        spans = _SPANS.apply(batch) if len(batch) < _LARGE_BATCH_ROWS else batch
        self._open[process] = spans.slice(0, 0)
        if batch.final:
            del self._open[process]
        if len(spans):
            self._keep(process, spans)
        if not (awaited := self._waiting.get(process)):
            return []
        found = spans.with_ids(awaited)
        ids = {row.id for row in (*found, *found.open_spans) if row.id}
        return self._place(self._take_waiting((process, id) for id in ids))

    def place(self, rows: Rows, batch: Batch) -> list[Placed]:
        """Returns the rows that need not wait for an ancestor. They must be of the last batch."""
        process, last_ts = batch.process, batch.end_ts or 0
        ready = self._place([Placed(row, attached, process, last_ts) for row, attached in rows])
        return ready + self.release() if self.held > _MOST_HELD else ready

    def release(self, *, overdue: bool = False, everything: bool = False) -> list[Placed]:
        """Releases the overdue spans or all of them, and the oldest if too many wait.

        The ancestor that they waited for is then taken for a root.
        """
        now, excess, keys = self._clock(), 0, []
        if self.held > _MOST_HELD:
            excess = self.held - _MOST_HELD // 2
        for due, key, spans in sorted(
            (due, (process, id), len(spans))
            for process, awaited in self._waiting.items()
            for id, (due, spans) in awaited.items()
        ):
            if not (everything or excess > 0 or (overdue and due <= now)):
                break
            excess -= spans
            keys.append(key)
            self._given_up[key] = None
        while len(self._given_up) > _PLACES_KEPT:
            self._given_up.popitem(last=False)
        return self._place(self._take_waiting(keys), may_hold=False)

    def _keep(self, process: int, spans: Batch) -> None:
        self._recent.setdefault(process, collections.deque()).appendleft(spans)
        self._sizes.append((process, spans.nbytes + _BATCH_OVERHEAD))
        self._recent_bytes += self._sizes[-1][1]
        while self._recent_bytes > _RECENT_BYTES and len(self._sizes) > 1:
            oldest, size = self._sizes.popleft()
            self._recent_bytes -= size
            self._recent[oldest].pop()
            if not self._recent[oldest]:
                del self._recent[oldest]

    def _take_waiting(self, keys: Iterable[Key]) -> list[Placed]:
        spans = []
        for process, id in keys:
            spans += self._waiting[process].pop(id)[1]
            if not self._waiting[process]:
                del self._waiting[process]
        self.held -= len(spans)
        return spans

    def _place(self, spans: list[Placed], *, may_hold: bool = True) -> list[Placed]:
        if len(self._places) > _PLACES_KEPT:
            self._older_places, self._places = self._places, {}
        nodes = {_ids.key_of(span.row): (span.row, True) for span in spans}
        links = [link for span in spans if span.attached for link in span.attached.links]
        self._find_ancestors([*(span.row for span in spans), *links], nodes)
        ready, missing = [], dict[Key, Key]()
        for span in spans:
            found = self._resolve(_ids.key_of(span.row), nodes, missing, may_hold)
            if isinstance(found, Place):
                span.place = found
                if span.attached:
                    span.links = tuple(self._target(x, nodes) for x in span.attached.links)
                ready.append(span)
            else:
                awaited = self._waiting.setdefault(found[0], {})
                due = self._clock() + _HOLD_SECONDS
                awaited.setdefault(found[1], (due, []))[1].append(span)
                self.held += 1
        return ready

    def _known(self, key: Key) -> Place | None:
        if not (place := self._places.get(key)) and (place := self._older_places.get(key)):
            self._places[key] = place
        return place

    def _find_ancestors(self, rows: list[Record], nodes: dict[Key, _Node]) -> None:
        """Adds to `nodes`, with one search of the columns for each generation."""
        for _ in range(_MOST_LEVELS):
            wanted = collections.defaultdict(set)
            for key in set(map(_ids.parent_of, rows)):
                if key and key not in nodes and not self._known(key):
                    wanted[key[0]].add(key[1])
            found = [node for process, ids in wanted.items() for node in self._search(process, ids)]
            if not found:
                return
            nodes.update((_ids.key_of(node[0]), node) for node in found)
            rows = [row for row, _ in found]

    def _search(self, process: int, ids: set[int]) -> Iterator[_Node]:
        """Looks among the open spans, and then through the batches, the newest first."""
        latest = self._open.get(process)
        for batch in itertools.chain([latest], self._recent.get(process, ())):
            if not ids:
                return
            if batch is None:
                continue
            found = batch.with_ids(ids)
            if rows := found.open_spans if batch is latest else list(found):
                sent = self._wanted.apply(found)
                sent_ids = {row.id for row in (sent.open_spans if batch is latest else sent)}
                ids = ids - {row.id for row in rows}
                yield from ((row, row.id in sent_ids) for row in rows)

    def _resolve(
        self, key: Key, nodes: dict[Key, _Node], missing: dict[Key, Key], may_hold: bool
    ) -> Place | Key:
        """The span's place, or the ancestor to wait for. `missing` remembers the latter."""
        path: dict[Key, _Node] = {}
        at: Key | None = key
        above = None
        while at and not (above := self._known(at)) and at not in path:
            if at in missing or at not in nodes:
                child = next(reversed(path.values()))[0] if path else nodes[key][0]
                if at in missing or (may_hold and self._is_awaited(at, child)):
                    awaited = missing.get(at, at)
                    missing.update(dict.fromkeys(path, awaited))
                    return awaited
                above = _unseen_parent(child)
                break
            path[at] = nodes[at]
            at = _ids.parent_of(nodes[at][0])
        for at, (row, is_sent) in reversed(path.items()):
            above = self._places[at] = _place_under(above, at, row, is_sent)
        assert above
        return above

    def _is_awaited(self, key: Key, child: Record) -> bool:
        if key in self._given_up:
            return False
        return not (_ids.traceparent_id(child) or _ids.opentelemetry_id(child, "parent_span_id"))

    def _target(self, link: Record, nodes: dict[Key, _Node]) -> Place:
        key = _ids.parent_of(link)
        assert key
        found = self._resolve(key, nodes, {}, True) if key in nodes else self._known(key)
        return found if isinstance(found, Place) else _unseen_parent(link)


def _unseen_parent(child: Record) -> Place:
    key = _ids.parent_of(child)
    assert key
    trace_id = _ids.trace_id_of(child.external) if child.external else _ids.trace_id_of_root(key)
    span_id = _ids.opentelemetry_id(child, "parent_span_id") or _ids.traceparent_id(child)
    return Place(trace_id, span_id or _ids.span_id_of(key), b"", True)


def _place_under(parent: Place | None, key: Key, row: Record, is_sent: bool) -> Place:
    span_id = _ids.opentelemetry_id(row, "span_id") or _ids.span_id_of(key)
    if row.external:
        trace_id = _ids.trace_id_of(row.external)
    else:
        trace_id = parent.trace_id if parent else _ids.trace_id_of_root(key)
    if parent and parent.trace_id == trace_id:
        return Place(trace_id, span_id, parent.id_for_children, is_sent)
    remote_id = _ids.opentelemetry_id(row, "parent_span_id") or b""
    outer = (parent.trace_id, parent.id_for_children) if parent and parent.id_for_children else None
    return Place(trace_id, span_id, remote_id, is_sent, outer)
