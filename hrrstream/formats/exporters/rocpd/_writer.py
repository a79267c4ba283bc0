"""Writes a capture as a rocpd database (schema 3), laid out as `rocpd merge` leaves one.

What the schema has no column for goes under `hrrstream` in `extdata`, where `import` finds it.

Kernels and copies go to `rocpd_kernel_dispatch` and `rocpd_memory_copy`, imported allocations to
`rocpd_memory_allocate`, other spans to `rocpd_region`, and all other rows to `rocpd_sample`.
Importing the file gives the rows back, except that a parent in another process becomes fields.
"""

import contextlib
import functools
import hashlib
import itertools
import math
import re
import shlex
import sqlite3
import uuid
from collections import defaultdict
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from hrrstream.analysis._selection import Selection
from hrrstream.model._errors import Error
from hrrstream.model._json import to_json
from hrrstream.model._structs import Process, Record

_DOMAINS = {
    "hip": "HIP_RUNTIME_API",
    "hsa": "HSA_CORE_API",
    "roctx": "MARKER_CORE_API",
    "rccl": "RCCL_API",
    "rocdecode": "ROCDECODE_API",
    "rocjpeg": "ROCJPEG_API",
}
_ALLOCATION = re.compile(r"(MEMORY_ALLOCATION|SCRATCH_MEMORY)_(VMEM_)?\w*?(ALLOC|FREE|RECLAIM)\w*")
_FROM_HOST = re.compile(r"HtoD|HtoH|HOST_TO_", re.IGNORECASE)
_TO_HOST = re.compile(r"DtoH|HtoH|_TO_HOST", re.IGNORECASE)
# SQLite's time to create tables grows with their square, so further processes share these sets.
_MAX_SETS = 32
_ID_BITS = 53
_READINGS_TO_KERNELS = """
create temp table kernel_events (id integer primary key, event);
insert or ignore into kernel_events
select json_extract(e.extdata, '$$.hrrstream.id') as own, e.id
from rocpd_kernel_dispatch$u k join rocpd_event$u e on e.id = k.event_id where own is not null;
update rocpd_pmc_event$u set event_id = coalesce((
    select k.event from rocpd_event$u e join kernel_events k on k.id = e.parent_stack_id
    where e.id = event_id
), event_id);
drop table kernel_events;
"""


def export_rocpd(selection: Selection, path: Path) -> None:
    try:
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.executescript("pragma journal_mode = off; pragma synchronous = off")
            _write(selection, database)
            database.commit()
    except sqlite3.Error as error:
        raise Error(f"cannot write {path}: {error}; choose another output") from error


def _script(name: str) -> str:
    return resources.files("hrrstream.formats.exporters.rocpd").joinpath(name).read_text()


def _write(selection: Selection, database: sqlite3.Connection) -> None:
    schema = _script("tables.sql") + _script("views.sql")
    numbers = [process.process for process in selection.processes[:_MAX_SETS]]
    sets = [_TableSet(database, schema, number) for number in numbers or [0]]
    latest = selection.window()[1]
    for process, tables in zip(selection.processes, itertools.cycle(sets)):
        tables.begin(process, process.end_ts or latest)
        for batch in selection.batches(process, with_open_spans=True):
            for record in batch:
                tables.add(record)
            tables.flush()
        tables.flush()
    for tables in sets:
        tables.finish()
    for name in re.findall(r"create (?:table|view) (\w+)\$uuid", schema):
        parts = (f"select * from {name}{tables.suffix}" for tables in sets)
        database.execute(f"create view {name} as {' union all '.join(parts)}")
    database.executescript(_script("totals.sql"))


def _create(database: sqlite3.Connection, schema: str, process: int) -> str:
    """Makes a set of tables and views, and returns their suffix."""
    guid = str(uuid.uuid5(uuid.NAMESPACE_OID, f"hrrstream {process}"))
    suffix = "_" + guid.replace("-", "_")
    database.executescript(f"begin; {Template(schema).substitute(uuid=suffix, guid=guid)} commit;")
    tags = {"schema_version": "3", "uuid": suffix, "guid": guid}
    statement = f"insert into rocpd_metadata{suffix} (tag, value) values (?, ?)"
    database.executemany(statement, tags.items())
    return suffix


class _TableSet:
    def __init__(self, database: sqlite3.Connection, schema: str, number: int) -> None:
        self.suffix = _create(database, schema, number)
        self._database = database
        self._rows: dict[tuple[str, tuple[str, ...]], list[Sequence[Any]]] = defaultdict(list)
        self._ids: dict[str, dict[Any, int]] = defaultdict(dict)
        self._taken: dict[str, set[int]] = defaultdict(set)
        self._events = self._dispatches = 0
        self._string = functools.lru_cache(1 << 12)(self._intern)
        self._track = functools.lru_cache(1 << 12)(self._new_track)
        self._tracks = itertools.count(1)

    def begin(self, process: Process, end: int) -> None:
        """The records that follow are this process's."""
        self._process = process
        self._end = end
        # Correlation ids are joined on within a guid, so each process has a range of its own.
        self._id_base = len(self._ids["process"]) % 1024 << _ID_BITS
        self._owner: dict[str, int] = {}
        machine = hashlib.sha256(process.host.encode()).hexdigest()[:32]
        identity = {"hash": int(machine[:15], 16), "machine_id": machine, "hostname": process.host}
        self._owner["nid"] = self._once("node", process.host, **identity)
        known = {key: getattr(process, key) for key in ("rank", "world_size", "job", "complete")}
        times = {"init": process.start_ts, "start": process.start_ts}
        times |= {"fini": process.end_ts, "end": process.end_ts}
        self._owner["pid"] = self._once(
            "process",
            process.process,
            process.pid,
            pid=process.pid,
            ppid=process.parent_pid,
            command=shlex.join(process.command),
            extdata=_json({"hrrstream": known}),
            **times,
        )

    def _insert(self, table: str, /, **values: Any) -> None:
        self._rows[table, tuple(values)].append(tuple(values.values()))

    def flush(self) -> None:
        for (table, columns), rows in self._rows.items():
            names = ", ".join(f'"{column}"' for column in columns)
            marks = ", ".join("?" * len(columns))
            statement = f"insert into rocpd_{table}{self.suffix} ({names}) values ({marks})"
            self._database.executemany(statement, rows)
        self._rows.clear()

    def _intern(self, text: str) -> int:
        table = f"rocpd_string{self.suffix}"
        self._database.execute(f"insert or ignore into {table} (string) values (?)", (text,))
        query = f"select id from {table} where string = ?"
        return int(self._database.execute(query, (text,)).fetchone()[0])

    def _new_track(self, tid: int, name: str) -> int:
        number = next(self._tracks)
        self._insert("track", id=number, tid=tid, name_id=self._string(name), **self._owner)
        return number

    def _once(self, table: str, key: Any, wanted: int = 1, /, **values: Any) -> int:
        """The id of the row of an info table that stands for `key`, which it adds if new.

        rocprofv3 uses pids, tids and stream numbers as ids, and so does this where they are free.
        """
        ids, taken = self._ids[table], self._taken[table]
        if key not in ids:
            free = (n for n in itertools.count(len(ids) + 1) if n not in taken)
            ids[key] = next(free) if wanted in taken else wanted
            taken.add(ids[key])
            self._insert(f"info_{table}", id=ids[key], **self._owner, **values)
        return ids[key]

    def _agent(self, device: Any, kind: str = "GPU") -> int:
        index = _integer(device)
        indexes = dict.fromkeys(("absolute_index", "logical_index", "type_index"), index)
        key = (self._process.process, kind, index)
        return self._once("agent", key, type=kind, name=f"{kind} {index}", **indexes)

    def _place(self, args: dict[str, Any]) -> dict[str, int]:
        stream = _integer(args.get("stream"))
        queue = _integer(args.get("queue", stream))
        return {
            "stream_id": self._once("stream", stream, stream, name=f"Stream {stream}"),
            "queue_id": self._once("queue", queue, queue, name=f"Queue {queue}"),
            "region_name_id": self._string(""),
        }

    def add(self, record: Record) -> None:
        args = record.args or {}
        thread = self._process.threads.get(record.tid)
        key = (record.process, record.tid)
        tid = self._once("thread", key, record.tid, tid=record.tid, name=thread)
        if record.kind != "span":
            event = self._event(record, _DOMAINS.get(record.category, record.category))
            track = self._track(tid, record.name)
            self._insert("sample", track_id=track, timestamp=record.ts, event_id=event)
            if record.kind == "counter":
                self._add_reading(record, event, args)
            return
        # A span that never ended runs to its process's end, and says so in its extdata.
        end = max(record.ts, self._end) if record.dur is None else record.ts + record.dur
        row = {"tid": tid, "start": record.ts, "end": min(end, 2**63 - 1), **self._owner}
        if record.category == "kernel":
            self._add_kernel(record, args, row)
        elif record.category == "memcpy":
            self._add_copy(record, args, row)
        elif allocation := _ALLOCATION.fullmatch(record.name):
            family, virtual, action = allocation.groups()
            level = "SCRATCH" if family == "SCRATCH_MEMORY" else "VIRTUAL" if virtual else "REAL"
            self._insert(
                "memory_allocate",
                type=action,
                level=level,
                size=_integer(args.get("bytes")),
                address=_integer(args.get("address")),
                agent_id=self._agent(args["device"]) if "device" in args else None,
                event_id=self._event(record, family, caused=True),
                extdata=_json({"flags": args.get("alloc_flags")}),
                **row,
            )
        else:
            event = self._event(record, _DOMAINS.get(record.category, record.category))
            self._insert("region", name_id=self._string(record.name), event_id=event, **row)

    def _event(self, record: Record, domain: str, *, caused: bool = False) -> int:
        """GPU work has no correlation id of its own in rocpd: it carries its launch's."""
        self._events += 1
        own_id = record.id and record.id + self._id_base
        parent = None if record.parent_process else record.parent and record.parent + self._id_base
        own = {"kind": record.kind, "category": record.category}
        # JSON has no NaN or infinity.
        value = record.value if math.isfinite(record.value or 0) else str(record.value)
        extra = {"track": record.track, "external": record.external, "value": value}
        extra |= {"open": True if record.kind == "span" and record.dur is None else None}
        extra |= {"id": own_id, "name": record.name} if caused else {}
        if record.parent_process is not None:
            extra |= {"parent": record.parent, "parent_process": record.parent_process}
        extdata: dict[str, Any] = {
            "hrrstream": own | {key: item for key, item in extra.items() if item is not None}
        }
        if record.category == "roctx":
            extdata["message"] = record.name
        self._insert(
            "event",
            id=self._events,
            category_id=self._string(domain),
            stack_id=(parent if caused else own_id) or 0,
            parent_stack_id=parent or 0,
            correlation_id=0,
            extdata=_json(extdata),
        )
        rows = self._rows["arg", ("event_id", "position", "type", "name", "value")]
        for position, (name, field) in enumerate((record.args or {}).items()):
            kind, text = ("string", field) if isinstance(field, str) else ("json", _json(field))
            rows.append((self._events, position, kind, name, text))
        return self._events

    def _add_kernel(self, record: Record, args: dict[str, Any], row: dict[str, int]) -> None:
        agent = self._agent(args.get("device"))
        symbol = self._once(
            "kernel_symbol",
            record.name,
            code_object_id=self._once("code_object", agent, agent_id=agent),
            kernel_name=record.name,
            display_name=record.name,
            arch_vgpr_count=_integer(args.get("vgpr_count")),
            accum_vgpr_count=_integer(args.get("accum_vgpr_count")),
            sgpr_count=_integer(args.get("sgpr_count")),
        )
        block = _triple(args.get("workgroup_size", args.get("block")))
        grid = _triple(args.get("grid_size"))
        if "grid_size" not in args:  # CUDA counts blocks, and rocpd work-items.
            grid = [_integer(a * b) for a, b in zip(_triple(args.get("grid")), block, strict=True)]
        for axis, items, size in zip("xyz", grid, block, strict=True):
            row |= {f"grid_size_{axis}": items, f"workgroup_size_{axis}": size}
        self._dispatches += 1
        event = self._event(record, "KERNEL_DISPATCH", caused=True)
        dispatch = _integer(args.get("dispatch_id")) or self._dispatches
        shared = _first(args, "group_segment_size", "lds_block_size", "shared memory", "shared")
        self._insert(
            "kernel_dispatch",
            agent_id=agent,
            kernel_id=symbol,
            dispatch_id=dispatch,
            private_segment_size=_first(args, "private_segment_size", "scratch_size"),
            group_segment_size=shared,
            event_id=event,
            **self._place(args),
            **row,
        )

    def _add_copy(self, record: Record, args: dict[str, Any], row: dict[str, int]) -> None:
        for column, field, host in (
            ("src_agent_id", "source_device", _FROM_HOST),
            ("dst_agent_id", "destination_device", _TO_HOST),
        ):
            if host.search(record.name):
                row[column] = self._agent(args.get(field), "CPU")
            else:
                row[column] = self._agent(args.get(field, args.get("device")))
        self._insert(
            "memory_copy",
            name_id=self._string(record.name),
            size=_integer(args.get("bytes")),
            event_id=self._event(record, "MEMORY_COPY", caused=True),
            **self._place(args),
            **row,
        )

    def _add_reading(self, record: Record, event: int, args: dict[str, Any]) -> None:
        agent = self._agent(args["device"]) if "device" in args else None
        names = {"name": record.name, "symbol": record.name, "value_type": "ABS"}
        counter = self._once("pmc", (record.name, agent), agent_id=agent, **names)
        self._insert("pmc_event", event_id=event, pmc_id=counter, value=record.value)

    def finish(self) -> None:
        """Moves readings that a kernel caused to its event, where `counters_collection` looks."""
        if self._dispatches and self._ids["pmc"]:
            self._database.executescript(Template(_READINGS_TO_KERNELS).substitute(u=self.suffix))


def _json(value: object) -> str:
    return to_json(value).decode()


def _integer(value: Any) -> int:
    """`value` if SQLite can hold it as an integer, else zero. The arguments keep the original."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        number = int(value, 0) if isinstance(value, str) else int(value)
        if -(2**63) <= number < 2**63:
            return number
    return 0


def _first(args: dict[str, Any], *names: str) -> int:
    return _integer(next((args[name] for name in names if name in args), 0))


def _triple(value: Any) -> list[int]:
    sizes = [_integer(size) for size in value[:3]] if isinstance(value, list) else []
    return sizes + [1 if sizes else 0] * (3 - len(sizes))
