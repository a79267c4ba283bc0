"""rocprofv3's `results.json`."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from hrrstream.formats.importers._importer import JsonImporter
from hrrstream.formats.importers._stage import SortedSpool, Stage
from hrrstream.formats.importers._values import Fields, in_range, storable
from hrrstream.formats.importers.reading._csv import LostDigits, parse_integer
from hrrstream.formats.importers.reading._json import CutShort, JsonStream
from hrrstream.formats.importers.rocprof._records import RecordStager

_KEY = "rocprofiler-sdk-tool"
_RENAMED = {
    "agent_id": "device",
    "src_agent_id": "source_device",
    "dst_agent_id": "destination_device",
    "queue_id": "queue",
    "stream_id": "stream",
    "allocation_size": "bytes",
}
_REGISTERS = {"arch_vgpr_count": "vgpr_count", "accum_vgpr_count": "accum_vgpr_count"}
_REGISTERS["sgpr_count"] = "sgpr_count"
_DIGITS = re.compile(r"0|-?[1-9][0-9]{0,19}")
_MISSHAPEN = (
    KeyError,
    IndexError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


def _read(stream: JsonStream, keys: Iterator[str] | None, stage: Stage) -> None:
    with stream.to_the_end():
        for key in keys or ():
            if key.strip().lower() == _KEY:
                _read_entries(stream, stage)
            else:
                stream.keep_as_metadata(key)


def _read_entries(stream: JsonStream, stage: Stage) -> None:
    """Reads the value of `rocprofiler-sdk-tool`: an entry for each process."""
    stream.input.format = "rocprofv3 JSON"
    for _ in stream.items() if stream.peek() == "[" else [None]:
        entry = _ProcessEntry(stream, stage)
        try:
            entry.read()
        except CutShort:
            entry.stage_records()
            raise
        except _MISSHAPEN as fault:
            raise stream.error(f"this is not as rocprofv3 writes it ({fault!r})") from None
        entry.stage_records()


class _ProcessEntry:
    def __init__(self, stream: JsonStream, stage: Stage) -> None:
        self._stream = stream
        self._input = stream.input
        self._stage = stage
        self._records = RecordStager(stage, stage.slot(self._input, 0))
        # The tables that name things come after the records once an editor has sorted the keys.
        self._spool = SortedSpool(stage, "records")
        self._kept: Fields = {}
        self._strings: Fields = {}
        self._kernels: dict[int, tuple[str, Fields]] = {}
        self._devices: dict[int, int] = {}
        self._counters: dict[int, str] = {}
        stage.database.execute("drop table if exists messages")
        stage.database.execute("create table messages (correlation primary key, message)")
        self._input.metadata.setdefault("processes", []).append(self._kept)

    def read(self) -> None:
        stream = self._stream
        for key in map(str.lower, stream.keys()):
            if key in ("buffer_records", "callback_records"):
                for table in stream.keys():  # noqa: SIM118
                    for number, record in enumerate(self._values(table), 1):
                        self._spool.put(table.lower(), number, [number, record])
            elif key == "strings":
                self._read_strings()
            elif key == "kernel_symbols":
                for index, symbol in enumerate(self._values(key)):
                    name = symbol.get("formatted_kernel_name") or symbol.get("kernel_name")
                    sizes = {new: symbol[old] for old, new in _REGISTERS.items() if old in symbol}
                    if name:
                        self._kernels[symbol.get("kernel_id", index)] = (str(name), sizes)
            elif key == "host_functions":
                for _ in stream.values():
                    continue
            else:
                self._kept[key] = _as_written(stream.value())
                self._learn(key, self._kept[key])

    def _read_strings(self) -> None:
        for table in map(str.lower, self._stream.keys()):
            if table != "marker_api":
                self._strings[table] = _as_written(self._stream.value())
                continue
            # Every marker has a message, so the messages may not fit in memory.
            self._stage.database.executemany(
                "insert or replace into messages values (?, ?)",
                (
                    (in_range(item["key"]), storable(str(item["value"])))
                    for item in self._values(table)
                ),
            )

    def _learn(self, key: str, value: Any) -> None:
        slot = self._records.slot
        if key == "metadata":
            slot.pid = in_range(value.get("pid", 0))
            slot.host = str(value.get("node", {}).get("hostname", ""))
            slot.command = [str(word) for word in value.get("command", [])]
        elif key == "agents":
            for index, agent in enumerate(value):
                agent.pop("caches", None)  # A GPU lists hundreds, which say nothing of the run.
                number = agent.get("logical_node_id", agent.get("node_id", index))
                self._devices[_plain(agent["id"])] = number
        elif key == "counters":
            self._counters = {_plain(counter["id"]): str(counter["name"]) for counter in value}

    def _values(self, table: str) -> Iterator[Any]:
        for number, value in enumerate(self._stream.values(), 1):
            try:
                yield _as_written(value)
            except LostDigits as fault:
                raise self._stream.error(
                    f"record {number} of {table} has {fault}, which lost digits when the file "
                    "was saved again; import the original file"
                ) from None

    def stage_records(self) -> None:
        unreadable, first = 0, ""
        for table, (number, record) in self._spool:
            try:
                self._stage_record(table, self._flatten(record))
            except _MISSHAPEN as fault:
                unreadable += 1
                first = first or f"record {number} of {table} ({fault!r})"
        if unreadable:
            self._input.warn(
                f"{unreadable:,} records could not be read and are counted as lost; "
                f"the first is {first}"
            )
            self._stage.add_loss(self._records.slot, "corrupt", unreadable)

    def _flatten(self, record: Fields) -> Fields:
        """A record's values under the names that the CSV columns get."""
        args: Fields = {}
        for key, value in record.items():
            if key in ("dispatch_info", "dispatch_data", "record"):
                args |= self._flatten(value)
            elif key in ("correlation_id", "corr_id"):
                ids = value if isinstance(value, dict) else {"internal": value}
                args["correlation"] = ids.get("internal", 0)
                args |= {name: ids[name] for name in ("external", "ancestor") if ids.get(name)}
            elif key.endswith("agent_id"):
                args[_RENAMED.get(key, key)] = self._devices.get(_plain(value), _plain(value))
            elif key != "size":
                args[_RENAMED.get(key, key)] = _plain(value)
        return args

    def _stage_record(self, table: str, args: Fields) -> None:
        records = self._records
        tid = in_range(args.pop("thread_id")) if "thread_id" in args else None
        if table == "counter_collection":
            self._stage_counters(tid, args)
            return
        if table.startswith("pc_sample"):
            index = args.pop("inst_index", -1)
            if comment := self._string("pc_sample_comments", index):
                args["instruction_comment"] = comment
            instruction = self._string("pc_sample_instructions", index) or ""
            records.sample(str(instruction), in_range(args.pop("timestamp")), args)
            return
        if "start_timestamp" in args:
            start, end = in_range(args.pop("start_timestamp")), in_range(args.pop("end_timestamp"))
        else:
            start = end = in_range(args.pop("timestamp"))
        domain, name = self._operation(table, args.pop("kind", None), args.pop("operation", None))
        if table == "kernel_dispatch":
            name, registers = self._kernel(args)
            records.kernel(name, start, end, tid, args | registers)
        elif table == "memory_copy":
            records.copy(name, start, end, tid, args)
        elif table in ("memory_allocation", "scratch_memory"):
            records.allocation(name, start, end, tid, args)
        else:
            if table == "marker_api":
                query = "select message from messages where correlation = ?"
                number = in_range(args.get("correlation", 0))
                found = self._stage.database.execute(query, (number,)).fetchone()
                name = str(found[0]) if found else name
            records.call(domain, name, start, end, tid, args)

    def _stage_counters(self, tid: int | None, args: Fields) -> None:
        start, end = (
            in_range(args.pop("start_timestamp", 0)),
            in_range(args.pop("end_timestamp", 0)),
        )
        args["kernel_name"] = self._kernel(args)[0]
        if start:
            args["kernel_dur_ns"] = end - start
        for reading in args.pop("records"):
            counter = _plain(reading["counter_id"])
            name = self._counters.get(counter, f"counter {counter}")
            self._records.counter(name, float(reading["value"]), start or None, tid, args)

    def _kernel(self, args: Fields) -> tuple[str, Fields]:
        number = args["kernel_id"]
        if number not in self._kernels:
            self._input.notes["kernels without a symbol, named by their number"] += 1
        return self._kernels.get(number, (f"kernel {number}", {}))

    def _string(self, table: str, index: Any) -> Any:
        items = self._strings.get(table, ())
        return items[index] if isinstance(index, int) and 0 <= index < len(items) else None

    def _operation(self, table: str, kind: Any, operation: Any) -> tuple[str, str]:
        names = self._string("buffer_records", kind) or {"kind": table.upper(), "operations": []}
        known = isinstance(operation, int) and 0 <= operation < len(names["operations"])
        name = names["operations"][operation] if known else f"{names['kind']} {operation}"
        return str(names["kind"]), str(name)


def _as_written(value: Any, key: str = "") -> Any:
    """Undoes what saving again does to JSON: other letter case, 12.0 and "12" for 12."""
    kind = type(value)
    if kind is dict:
        return {
            name.lower(): item if type(item) is int else _as_written(item, name)
            for name, item in value.items()
        }
    if kind is list:
        return [_as_written(item) for item in value]
    if kind in (str, Decimal) and key.lower().endswith("timestamp"):
        try:
            return parse_integer(str(value))
        except LostDigits:
            raise LostDigits(f"{key} {value}") from None
        except ValueError:
            return value
    if kind is str and _DIGITS.fullmatch(value):
        return int(value)
    if kind is Decimal and value.adjusted() < 20 and value == value.to_integral_value():
        return int(value)
    return value


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        if value.keys() == {"handle"}:
            return value["handle"]
        if value.keys() == {"x", "y", "z"}:
            return [value["x"], value["y"], value["z"]]
    return value


IMPORTER = JsonImporter(title="rocprofv3 JSON", keys=frozenset({_KEY}), read=_read)
