"""rocprofv3's database: rocpd, schema 3.

This reads each process's own tables. The views would lose rows, since their joins are inner.
"""

import contextlib
import shlex
import sqlite3
from collections.abc import Iterator
from typing import Any

import msgspec

from hrrstream.formats.importers._importer import DatabaseImporter
from hrrstream.formats.importers._stage import Parenting, Stage
from hrrstream.formats.importers._values import Fields, as_id, in_range
from hrrstream.formats.importers.reading._input import InputFile
from hrrstream.formats.importers.rocprof._records import RecordStager, category_of
from hrrstream.model._structs import KnownKind

_SCHEMA = 3
_PROCESSES = "rocpd_info_process"
_INFO = ("node", "process", "thread", "agent", "queue", "stream", "pmc", "code_object")
_READ = (
    *(f"info_{name}" for name in (*_INFO, "kernel_symbol")),
    *("metadata", "string", "track", "event", "arg", "pmc_event", "region", "sample"),
    *("kernel_dispatch", "memory_copy", "memory_allocate"),
)
_AGENTS = {"agent_id": "device", "src_agent_id": "source_device"}
_AGENTS["dst_agent_id"] = "destination_device"
_RENAMED = {"queue_id": "queue", "stream_id": "stream", "size": "bytes", "stack_id": "correlation"}
_RENAMED |= {"correlation_id": "external", "parent_stack_id": "ancestor"}
_KEYS = ("id", "guid", "nid", "name_id", "region_name_id", "track_id")


def _read(
    input_file: InputFile, database: sqlite3.Connection, tables: list[str], stage: Stage
) -> list[str]:
    """Returns the tables that it did not read."""
    input_file.format = "rocpd"
    unread = {name for name in tables if name.lower().startswith("rocpd")}
    for suffix in [name.removeprefix(_PROCESSES) for name in tables if name.startswith(_PROCESSES)]:
        _RocpdReader(input_file, database, set(tables), suffix, stage).read()
        unread -= {f"rocpd_{name}{suffix}" for name in _READ}
    return sorted(unread - {"rocpd_metadata"})


class _RocpdReader:
    def __init__(
        self,
        input_file: InputFile,
        database: sqlite3.Connection,
        tables: set[str],
        suffix: str,
        stage: Stage,
    ) -> None:
        self._input = input_file
        self._database = database
        self._stage = stage
        self._names = {name: f"rocpd_{name}{suffix}" for name in _READ}
        self._names = {key: f'"{name}"' for key, name in self._names.items() if name in tables}
        for row in self._all("metadata"):
            major = str(row["value"]).partition(".")[0]
            if row["tag"] == "schema_version" and major.isdecimal() and int(major) > _SCHEMA:
                raise input_file.error(
                    f"this is rocpd schema {row['value']}, and hrrstream reads schema {_SCHEMA}; "
                    "import the output of `rocpd convert -f csv` instead"
                )
        self._info = {name: {r["id"]: r for r in self._all(f"info_{name}")} for name in _INFO}
        self._processes: dict[Any, RecordStager] = {}
        input_file.metadata.setdefault("processes", []).append(
            {name: list(self._info[name].values()) for name in ("node", "agent", "pmc")}
        )

    def _all(self, table: str) -> Iterator[Fields]:
        if table in self._names:
            yield from map(dict, self._database.execute(f"select * from {self._names[table]}"))

    def _one(self, table: str, number: Any) -> Fields:
        if table not in self._names or number is None:
            return {}
        query = f"select * from {self._names[table]} where id = ?"
        return dict(self._database.execute(query, (number,)).fetchone() or {})

    def _string(self, number: Any) -> str:
        return str(self._one("string", number).get("string", ""))

    def _records(self, number: Any) -> RecordStager:
        if number is None:
            number = next(iter(self._info["process"]), 0)
        if number not in self._processes:
            row = self._info["process"].get(number, {"pid": number})
            slot = self._stage.slot(self._input, as_id(row["pid"]))
            slot.parent_pid = as_id(row.get("ppid") or 0) or None
            slot.host = str(self._info["node"].get(row.get("nid"), {}).get("hostname") or "")
            try:
                slot.command = shlex.split(row.get("command") or "")
            except ValueError:
                slot.command = row["command"].split()
            slot.threads = {
                as_id(thread["tid"]): str(thread["name"])
                for thread in self._info["thread"].values()
                if thread["pid"] == number and thread.get("name")
            }
            ours = msgspec.convert(_object(row.get("extdata")).get("hrrstream", {}), _OwnProcess)
            slot.rank, slot.world_size, slot.job, slot.complete = msgspec.structs.astuple(ours)
            self._processes[number] = RecordStager(self._stage, slot)
        return self._processes[number]

    def read(self) -> None:
        # Neither table has an index on its event, and the file is not ours to change.
        for table in ("arg", "pmc_event"):
            rows = self._names.get(table, "(select 0 as id, 0 as event_id limit 0)")
            self._database.executescript(
                f"drop table if exists temp.{table};"
                f"create temp table {table} as select * from {rows};"
                f"create index temp.{table}_by_event on {table} (event_id);"
            )
        for table in ("kernel_dispatch", "region", "sample", "memory_copy", "memory_allocate"):
            for row in self._all(table):
                if table == "sample":
                    row = self._one("track", row["track_id"]) | row
                    row["start"] = row["end"] = row.pop("timestamp")
                self._add(table, row)
        for reading in self._database.execute("select * from temp.pmc_event"):
            self._add_reading(self._records(None), dict(reading), None, None, {})

    def _add(self, table: str, row: Fields) -> None:
        records = self._records(row.pop("pid", None))
        thread = row.pop("tid", None)
        tid = self._info["thread"].get(thread, {"tid": thread})["tid"]
        tid = None if tid is None else as_id(tid)
        start, end = in_range(row.pop("start")), in_range(row.pop("end"))
        name = self._string(row.get("name_id"))
        number = row.pop("event_id", None)
        event = self._one("event", number)
        domain = self._string(event.pop("category_id", None))
        extdata = _object(event.pop("extdata", None)) | _object(row.pop("extdata", None))
        readings = self._take_readings(number)
        if "hrrstream" in extdata:
            ours = msgspec.convert(extdata["hrrstream"], _OwnEvent, strict=False)
            self._add_own(records, ours, name, start, end, tid, event, self._arguments(number))
            return
        args = self._fields(row | event)
        if region := self._string(row.get("region_name_id")):
            args["region"] = region
        if category_of(domain) == "roctx":
            name = str(extdata.pop("message", None) or name)
        for key, value in (extdata | self._arguments(number)).items():
            args[f"arg_{key}" if key in args else key] = value
        if table not in ("region", "sample"):
            args.pop("ancestor", None)  # It repeats the correlation id here.
        about: Fields = {}
        if table == "kernel_dispatch":
            symbol = self._one("info_kernel_symbol", args.get("kernel_id"))
            name = symbol.get("display_name") or symbol.get("kernel_name") or "unknown kernel"
            for column in ("arch_vgpr_count", "accum_vgpr_count", "sgpr_count"):
                if symbol.get(column) is not None:
                    args[column.removeprefix("arch_")] = symbol[column]
            about = {key: args[key] for key in ("dispatch_id", "device") if key in args}
            about["kernel_name"] = name
            records.kernel(str(name), start, end, tid, args)
        elif table == "memory_copy":
            records.copy(name, start, end, tid, args)
        elif table == "memory_allocate":
            records.allocation(_allocation_name(args), start, end, tid, args)
        elif table == "region" or not readings:
            records.call(domain, name, start, end, tid, args, instant=table == "sample")
        else:
            about = args | {"track": name}
        for reading in readings:
            self._add_reading(records, reading, start, tid, about)

    def _fields(self, row: Fields) -> Fields:
        args: Fields = {}
        for key, value in row.items():
            if key in _AGENTS and value is not None:
                agent = self._info["agent"].get(value, {})
                indexes = (agent.get("logical_index"), agent.get("absolute_index"), value)
                args[_AGENTS[key]] = next(index for index in indexes if index is not None)
            elif key in ("call_stack", "line_info"):
                if parsed := _object(value):
                    args[key] = parsed
            elif key in ("correlation_id", "parent_stack_id") and not value:
                continue
            elif key not in _KEYS and value is not None:
                args[_RENAMED.get(key, key)] = value
        for size in ("grid_size", "workgroup_size"):
            if all(f"{size}_{axis}" in args for axis in "xyz"):
                args[size] = [args.pop(f"{size}_{axis}") for axis in "xyz"]
        return args

    def _arguments(self, event: Any) -> Fields:
        rows = self._database.execute("select * from temp.arg where event_id = ?", (event,))
        return {
            str(row["name"]): (
                msgspec.json.decode(row["value"]) if row["type"] == "json" else row["value"]
            )
            for row in rows
        }

    def _take_readings(self, event: Any) -> list[Fields]:
        """Removes them from the copy, so that what is left in the end belongs to no event."""
        where = "from temp.pmc_event where event_id = ?"
        readings = [dict(row) for row in self._database.execute(f"select * {where}", (event,))]
        if readings:
            self._database.execute(f"delete {where}", (event,))
        return readings

    def _add_reading(
        self, records: RecordStager, reading: Fields, ts: int | None, tid: int | None, about: Fields
    ) -> None:
        counter = self._info["pmc"].get(reading["pmc_id"], {})
        name = str(counter.get("name") or f"counter {reading['pmc_id']}")
        value = float("nan" if reading["value"] is None else reading["value"])
        records.counter(name, value, ts, tid, about | _object(reading.get("extdata")))

    def _add_own(
        self,
        records: RecordStager,
        ours: "_OwnEvent",
        name: str,
        start: int,
        end: int,
        tid: int | None,
        event: Fields,
        args: Fields,
    ) -> None:
        """Restores a row that `export` wrote. Each of its counters has a sample of its own."""
        own_id = event.get("stack_id") if ours.name is None else ours.id
        if ours.parent_process is not None:
            self._input.notes["parents in another process, kept as fields"] += 1
            args |= {"parent": ours.parent, "parent_process": ours.parent_process}
        self._stage.add(
            *(records.slot, ours.kind, ours.category, name if ours.name is None else ours.name),
            *(start, None if ours.open else max(end - start, 0)),
            tid=tid,
            track=ours.track,
            value=float(in_range(ours.value)) if ours.kind == "loss" else ours.value,
            external=ours.external,
            args=args,
            role=Parenting.LINK if ours.kind == "link" else Parenting.DETACHED,
            key=None if ours.kind == "link" else own_id or None,
            cause=event.get("parent_stack_id") or None,
            fallback=own_id if ours.kind == "link" else None,
        )


class _OwnProcess(msgspec.Struct):
    rank: int | None = None
    world_size: int | None = None
    job: str | None = None
    complete: bool = True


class _OwnEvent(msgspec.Struct):
    kind: KnownKind
    category: str
    name: str | None = None
    id: int | None = None
    track: str | None = None
    external: str | None = None
    value: float | None = None
    open: bool = False
    parent: int | None = None
    parent_process: int | None = None


def _object(text: Any) -> Fields:
    if text in (None, "", "{}"):
        return {}
    with contextlib.suppress(msgspec.DecodeError, TypeError, RecursionError):
        text = msgspec.json.decode(text)
    return text if isinstance(text, dict) else {"extdata": text}


def _allocation_name(args: Fields) -> str:
    """The operation as the CSV and JSON files spell it."""
    action, level = args.pop("type", "NONE"), args.pop("level", None)
    if level == "SCRATCH":
        return f"SCRATCH_MEMORY_{'ASYNC_RECLAIM' if action == 'RECLAIM' else action}"
    action = "ALLOCATE" if action == "ALLOC" else action
    return f"MEMORY_ALLOCATION_{'VMEM_' if level == 'VIRTUAL' else ''}{action}"


IMPORTER = DatabaseImporter(
    title="rocpd databases",
    schema="rocpd",
    recognises=lambda tables: any(name.startswith(_PROCESSES) for name in tables),
    read=_read,
)
