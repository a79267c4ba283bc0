"""One request's spans and marks as a tree, across processes."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from hrrstream.analysis._capture import SqlCapture
from hrrstream.analysis._selection import Selection
from hrrstream.analysis.sql._connection import RescannableStream, explained, new_connection
from hrrstream.model._batch import Batch
from hrrstream.model._builder import BatchBuilder
from hrrstream.model._coalesce import coalesced
from hrrstream.model._errors import Error
from hrrstream.model._filter import Filter
from hrrstream.model._schema import arrow_stream, events_schema
from hrrstream.model._structs import Record

MOST_NODES = 200_000
# On another host's clock, or inside a batch that was under way, work can precede the request.
_EARLIER_NS = 60 * 10**9
_Key = tuple[int, int | None]

# Work done for a request need not carry its id: a batch links to many requests, and a process that
# was handed only a parent does not know it. So follow the edges, from the spans that do.
_RELATIVES = f"""
with recursive edges as materialized (
    select process, id, seq, kind, coalesce(parent_process, process) as above_process, parent
    from events where parent is not null and (kind = 'link' or external is distinct from $external)
), found(process, id) as (
    select unnest($processes::bigint[]), unnest($ids::bigint[])
    union
    select edges.process, edges.id from edges
    join found on above_process = found.process and parent = found.id where edges.id is not null
), wanted as materialized (select * from found limit {MOST_NODES + 1})
select events.* from events semi join wanted using (process, id)
where external is distinct from $external and kind in ('span', 'link')
union all
select events.* from events semi join wanted
    on coalesce(parent_process, events.process) = wanted.process and parent = wanted.id
where external is distinct from $external and kind = 'mark'
limit {MOST_NODES + 1}
"""


class RequestNode(msgspec.Struct):
    record: Record
    depth: int
    linked: bool
    """Shown under a span that it links to, not under its parent."""
    uncovered_ns: int | None
    """The part of its duration in which none of its children ran."""


def request_tree(selection: Selection, external: str) -> list[RequestNode]:
    """Depth first, and by start among siblings. Filters hide nodes but do not change times."""
    records = _marked(selection.capture, external)
    if not records:
        raise Error(
            f"no event has the external id {external!r}; list those there are with "
            '`hrrstream query DIR "select distinct external from events"`'
        )
    records += _relatives(selection.capture, records)
    _check_size(records, external)
    nodes = list(_walk(records))
    if selection.filter == Filter(externals=selection.filter.externals):
        return nodes
    unmarked = msgspec.structs.replace(selection.filter, externals=())
    return _passing(nodes, unmarked, selection.capture)


def _passing(nodes: list[RequestNode], wanted: Filter, capture: SqlCapture) -> list[RequestNode]:
    """Asks the one implementation of filters, by making a row of each node."""
    admitted = {process.process for process in capture.processes if wanted.admits(process)}
    builder = BatchBuilder()
    for record in (node.record for node in nodes):
        builder.add(record.kind, record.category, record.name, record.ts, dur=record.dur)
    rows = builder.finish(capture.processes[0], "", 0, first_seq=0)
    kept = (nodes[row.seq] for row in rows._replace(table=wanted.select(rows._table)))
    return [node for node in kept if node.record.process in admitted]


def _batches(capture: SqlCapture, wanted: Filter) -> Iterator[Batch]:
    """Open spans too: where a request hangs, they are the answer."""
    selection = Selection(capture, wanted)
    for process in selection.processes:
        yield from coalesced(selection.batches(process))
        if open_spans := selection.open_spans(process):
            yield open_spans


def _marked(capture: SqlCapture, external: str) -> list[Record]:
    records: list[Record] = []
    for batch in _batches(capture, Filter(externals=(external,))):
        records += (record for record in batch if record.kind in ("span", "mark", "link"))
        _check_size(records, external)
    return records


def _check_size(records: list[Record], external: str) -> None:
    if len(records) > MOST_NODES:
        raise Error(
            f"{external!r} has over {MOST_NODES:,} events, too many for a tree; "
            "use `summary` or `export` with the same --external"
        )


def _relatives(capture: SqlCapture, marked: list[Record]) -> list[Record]:
    spans = [record for record in marked if record.kind == "span"]
    if not spans:
        return []
    parameters = {
        "external": marked[0].external,
        "processes": [span.process for span in spans],
        "ids": [span.id for span in spans],
    }
    since = Filter(start_ts=max(min(span.ts for span in spans) - _EARLIER_NS, -(2**63)))
    events = RescannableStream(lambda: arrow_stream(events_schema(), _batches(capture, since)))
    with explained(), new_connection() as connection:
        rows = connection.register("events", events).execute(_RELATIVES, parameters).fetchall()
    return [Record(*row[:-1], args=row[-1] and msgspec.json.decode(row[-1])) for row in rows]  # type: ignore[misc]


def _walk(records: list[Record]) -> Iterator[RequestNode]:
    def above(record: Record) -> _Key:
        return record.parent_process or record.process, record.parent

    shown = sorted((r for r in records if r.kind != "link"), key=lambda r: (r.ts, -(r.dur or 0)))
    spans: dict[_Key, Record] = {(r.process, r.id): r for r in shown if r.kind == "span" and r.id}
    children: dict[_Key, list[tuple[Record, bool]]] = defaultdict(list)
    for record in shown:
        if above(record) in spans:
            children[above(record)].append((record, False))
    for link in records:
        span = spans.get((link.process, link.id))
        if link.kind == "link" and span and above(link) in spans and above(span) not in spans:
            children[above(link)].append((span, True))
    for family in children.values():
        family.sort(key=lambda child: child[0].ts)

    placed = {id(record) for family in children.values() for record, _ in family}
    seen: set[int] = set()
    # Roots first. Whatever is then left hangs in a cycle, which links can make.
    for root in sorted(shown, key=lambda record: id(record) in placed):
        pending = [(root, False, 0)]
        while pending:
            record, linked, depth = pending.pop()
            if id(record) in seen:
                continue
            seen.add(id(record))
            below = children.get((record.process, record.id), []) if record.kind == "span" else []
            yield RequestNode(
                record, depth, linked, _uncovered(record, [child for child, _ in below])
            )
            pending += ((child, by_link, depth + 1) for child, by_link in reversed(below))


def _uncovered(span: Record, children: list[Record]) -> int | None:
    if span.dur is None:
        return None
    uncovered, reached, end = span.dur, span.ts, span.ts + span.dur
    for child in children:
        stop = end if child.dur is None else min(child.ts + child.dur, end)
        if child.kind == "span" and stop > (start := max(child.ts, reached)):
            uncovered, reached = uncovered - (stop - start), stop
    return uncovered
