"""rocprofv3's CSV files, in every header variant, and those of `rocpd convert`."""

import re
from typing import Any

from hrrstream.formats.importers._importer import CsvImporter
from hrrstream.formats.importers._stage import Stage
from hrrstream.formats.importers._values import LATEST, Fields
from hrrstream.formats.importers.reading._csv import CsvTable, squash
from hrrstream.formats.importers.reading._input import InputFile
from hrrstream.formats.importers.rocprof._records import RecordStager
from hrrstream.formats.importers.rocprof._runs import RunPart, join_parts

# Each kind of table: the columns that tell it from the others, and the others that it needs.
_TIMES = ("Start_Timestamp", "End_Timestamp")
_KINDS = {
    "counters": (("Counter_Name", "Counter_Value"), ()),
    "PC samples": (("Sample_Timestamp", "Instruction"), ()),
    "kernels": (("Kernel_Name", "Kernel_Id"), _TIMES),
    "API calls": (("Function", "Domain"), _TIMES),
    "copies": (("Direction", "Source_Agent_Id"), _TIMES),
    "allocations": (("Operation", "Allocation_Size", "Alloc_Flags"), _TIMES),
    "statistics": (("TotalDurationNs", "DURATION (nsec)"), ()),
    "agents": (("Agent_Type",), ()),
}
_TELLING = {"starttimestamp", "endtimestamp", "correlationid", "dispatchid", "calls", "nodeid"}

# Columns by their squashed names, and the fields that they become.
_NUMBERS = {
    "processid": "pid",
    "threadid": "tid",
    "correlationid": "correlation",
    "queueid": "queue",
    "streamid": "stream",
    "allocationsize": "bytes",
    "starttimestamp": "start",
    "endtimestamp": "end",
    "sampletimestamp": "start",
} | {
    squash(name): name
    for name in """
        dispatch_id kernel_id private_segment_size group_segment_size lds_block_size scratch_size
        vgpr_count accum_vgpr_count sgpr_count workgroup_size workgroup_size_x workgroup_size_y
        workgroup_size_z grid_size grid_size_x grid_size_y grid_size_z alloc_flags exec_mask
        wave_issued_instruction wave_count graph_exec_id graph_node_id duration bytes
    """.split()  # noqa: SIM905
}
_AGENTS = {
    "agentid": "device",
    "sourceagentid": "source_device",
    "destinationagentid": "destination_device",
}
_TEXTS = {"startingaddress": "address", "address": "address"} | {
    squash(name): name
    for name in ("kernel_name", "counter_name", "counter_value", "instruction_comment")
}
_FIELDS = _NUMBERS | _AGENTS | _TEXTS
_AGENT = re.compile(r"(?:agent|gpu|cpu)?\s*(\d{1,18})(?:[.,]0+)?", re.IGNORECASE)
_SPREADSHEET_DIGITS = 15
_MAX_KEPT_ROWS = 100_000


def _table_kind(columns: set[str]) -> str | None:
    if columns & _TELLING:
        for kind, (marks, _) in _KINDS.items():
            if any(squash(mark) in columns for mark in marks):
                return kind
    return None


def _read(table: CsvTable, stage: Stage) -> None:
    header, input_file = table.header, table.input
    columns = [squash(name) for name in header.names]
    kind = _table_kind(set(columns))
    assert kind
    input_file.format = f"rocprofv3 CSV of {kind}"
    if kind in ("statistics", "agents"):
        _keep_rows(table, kind)
        return
    marks, others = _KINDS[kind]
    for name in (*marks[: 2 if kind == "counters" else 1], *others):
        if squash(name) not in columns:
            raise table.error(f"a table of {kind} needs the column {name}, which is missing")
    for column, name in zip(columns, header.names, strict=True):
        if column and columns.count(column) > 1:
            raise table.error(f"two columns are named {name}; delete or rename one")
    reader = _CsvReader(table, kind, columns, stage)
    for cells in table:
        reader.add(cells)
    reader.finish()
    input_file.pending += reader.parts.values()


def _keep_rows(table: CsvTable, kind: str) -> None:
    rows = table.input.metadata[kind] = []
    for cells in table:
        if len(rows) == _MAX_KEPT_ROWS:
            raise table.error(f"a table of {kind} may have {_MAX_KEPT_ROWS:,} rows; leave it out")
        rows.append(dict(zip(table.header.names, cells, strict=False)))
    table.input.notes[f"rows of {kind}, which are not events, kept in import.json"] = len(rows)
    table.input.without_events = (
        f"it holds {len(rows):,} rows of {kind} and no events; "
        "import it together with the run's *_trace.csv files"
    )


def _field(index: int, column: str, name: str) -> str:
    """A column that someone added, such as `PID` or `Start`, must not pass for one of ours."""
    if column in _FIELDS:
        return _FIELDS[column]
    field = re.sub(r"\W+", "_", name.lower()).strip("_")
    return f"column_{field or index}" if not field or field in _FIELDS.values() else field


class _CsvReader:
    def __init__(self, table: CsvTable, kind: str, columns: list[str], stage: Stage) -> None:
        self.parts: dict[tuple[Any, Any], RunPart] = {}
        self._table = table
        self._kind = kind
        self._stage = stage
        self._columns = list(zip(columns, table.header.names, strict=True))
        self._fields = [_field(index, *pair) for index, pair in enumerate(self._columns, 1)]
        self._long_times = self._rounded_times = self._first_rounded = 0

    def _parse(self, cells: list[str]) -> Fields:
        row: Fields = {}
        for (column, name), field, cell in zip(self._columns, self._fields, cells, strict=False):
            if field in ("start", "end"):
                row[field] = self._time(cell, name)
            elif field == "counter_value":
                row[field] = self._table.real(cell, name)
            elif not cell:
                continue
            elif column in _NUMBERS:
                row[field] = self._table.integer(cell, name)
                if field in ("pid", "tid") and not 0 <= row[field] < 2**63:
                    raise self._table.error(f"{name} is {cell[:40]}, which is out of range")
            elif column in _AGENTS and (agent := _AGENT.fullmatch(cell)):
                row[field] = int(agent[1])
            else:
                row[field] = cell
        for size in ("grid_size", "workgroup_size"):
            if all(f"{size}_{axis}" in row for axis in "xyz"):
                row[size] = [row.pop(f"{size}_{axis}") for axis in "xyz"]
        return row

    def _time(self, cell: str, column: str) -> int:
        time = self._table.integer(cell, column)
        if not 0 <= time < LATEST:
            raise self._table.error(f"{column} is {cell[:40]}, which is not a time in nanoseconds")
        if time >= 10**_SPREADSHEET_DIGITS:
            self._long_times += 1
            self._rounded_times += not str(time)[_SPREADSHEET_DIGITS:].strip("0")
            self._first_rounded = self._first_rounded or self._table.row
        return time

    def add(self, cells: list[str]) -> None:
        row = self._parse(cells)
        start, end = row.pop("start", None), row.pop("end", None)
        if start and end is not None and end < start // 5 and self._table.at_torn_end:
            self._table.input.cut(f"in row {self._table.row}")
            return
        guid, pid, tid = row.pop("guid", None), row.pop("pid", None), row.pop("tid", None)
        part = self.parts.get((guid, pid))
        if part is None:
            slot = self._stage.slot(self._table.input, pid or 0)
            slot.guid = guid
            part = self.parts[guid, pid] = RunPart(slot, guid, pid)
        row.pop("kind", None)
        row.pop("duration", None)
        content = self._stage_row(RecordStager(self._stage, part.slot), start, end, tid, row)
        part.saw(content, tid, start, end)

    def _stage_row(self, records: RecordStager, start: Any, end: Any, tid: Any, row: Fields) -> str:
        """Returns which of a run's files such a row is written to."""
        if self._kind == "API calls":
            domain = str(row.pop("domain", ""))
            records.call(domain, row.pop("function", ""), start, end, tid, row)
            return domain
        if self._kind == "allocations":
            name = str(row.pop("operation", ""))
            records.allocation(name, start, end, tid, row)
            return name.partition("_")[0]
        if self._kind == "counters":
            name = str(row.pop("counter_name", ""))
            if start is not None and end is not None:
                row["kernel_dur_ns"] = end - start
            records.counter(name, row.pop("counter_value"), start, tid, row)
            return f"counter {name}"
        if self._kind == "kernels":
            name = row.pop("kernel_name", None) or f"kernel {row.get('kernel_id', 'unnamed')}"
            records.kernel(name, start, end, tid, row)
        elif self._kind == "copies":
            records.copy(row.pop("direction", ""), start, end, tid, row)
        else:
            records.sample(row.pop("instruction", ""), start, row)
        return self._kind

    def finish(self) -> None:
        # By chance, six times in a row end in zero once in a million files.
        if self._rounded_times == self._long_times >= 6:
            self._table.input.warn(
                f"from row {self._first_rounded} on, every timestamp has only zeros after its "
                f"{_SPREADSHEET_DIGITS}th digit; if a spreadsheet saved this file it lost digits, "
                "so import the original"
            )


def _join_files(input_files: list[InputFile]) -> None:
    join_parts([part for input_file in input_files for part in input_file.pending])


IMPORTER = CsvImporter(
    title="rocprofv3 CSV", recognises=_table_kind, read=_read, finish=_join_files
)
