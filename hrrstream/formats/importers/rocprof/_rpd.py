"""rocmProfileData's `.rpd` database: rocpd, schema 2."""

import re
import sqlite3
from typing import Any

from hrrstream.formats.importers._importer import DatabaseImporter
from hrrstream.formats.importers._stage import Parenting, Stage
from hrrstream.formats.importers._values import Fields, as_id, in_range
from hrrstream.formats.importers.reading._input import InputFile
from hrrstream.formats.importers.rocprof._records import RecordStager

_READ = {"api", "op", "api_ops", "string", "ustring", "kernelapi", "copyapi", "monitor", "metadata"}
_RENAMED = {"size": "bytes", "stream": "stream_handle", "groupSegmentSize": "group_segment_size"}
_RENAMED["privateSegmentSize"] = "private_segment_size"
_CALL = re.compile(r"_*(?:(hip)[A-Z]|(hsa)_|(cu)(?:da)?[A-Z]|(nccl)[A-Z])")
_FAMILIES = {"hip": "hip", "hsa": "hsa", "cu": "cuda", "nccl": "rccl"}


def _read(
    input_file: InputFile, database: sqlite3.Connection, tables: list[str], stage: Stage
) -> list[str]:
    """Returns the tables that it did not read."""
    input_file.format = "rocmProfileData"
    tables = [name for name in tables if name.lower().startswith("rocpd")]
    _RpdReader(input_file, database, tables, stage).read()
    return [table for table in tables if table.removeprefix("rocpd_") not in _READ]


class _RpdReader:
    def __init__(
        self, input_file: InputFile, database: sqlite3.Connection, tables: list[str], stage: Stage
    ) -> None:
        self._input = input_file
        self._database = database
        self._tables = tables
        self._stage = stage
        self._processes: dict[int, RecordStager] = {}

    def _records(self, pid: Any) -> RecordStager:
        if pid is None:
            pid = next(iter(self._processes), 0)
        if pid not in self._processes:
            self._processes[pid] = RecordStager(
                self._stage, self._stage.slot(self._input, as_id(pid))
            )
        return self._processes[pid]

    def read(self) -> None:
        # Later versions keep strings that seldom repeat in a table of their own.
        texts = "rocpd_ustring" if "rocpd_ustring" in self._tables else "rocpd_string"
        for row in self._database.execute(
            "select a.id, pid, tid, start, a.end, n.string as name, t.string as text"
            " from rocpd_api a left join rocpd_string n on n.id = a.apiName_id"
            f" left join {texts} t on t.id = a.args_id"
        ):
            self._add_call(row)
        for row in self._database.execute(
            "select o.*, d.string as description, t.string as type, a.id as api, a.pid, a.tid"
            " from rocpd_op o left join rocpd_string d on d.id = o.description_id"
            " left join rocpd_string t on t.id = o.opType_id"
            " left join (select op_id, min(api_id) as api_id from rocpd_api_ops group by op_id) l"
            " on l.op_id = o.id left join rocpd_api a on a.id = l.api_id"
        ):
            self._add_operation(row)
        if "rocpd_monitor" in self._tables:
            for row in self._database.execute("select * from rocpd_monitor"):
                self._add_reading(row)
        if "rocpd_metadata" in self._tables:
            tags = self._database.execute("select tag, value from rocpd_metadata")
            self._input.metadata |= {str(tag): value for tag, value in tags}

    def _details(self, api: int | None) -> Fields:
        """What a launch or a copy was asked to do."""
        args: Fields = {}
        for table in ("rocpd_kernelapi", "rocpd_copyapi"):
            if table in self._tables:
                query = f"select * from {table} where api_ptr_id = ?"
                row = dict(self._database.execute(query, (api,)).fetchone() or {})
                args |= {_RENAMED.get(k, k): v for k, v in row.items() if v not in ("", None)}
        for field, column in (("grid", "grid"), ("block", "workgroup")):
            if all(column + axis in args for axis in "XYZ"):
                args[field] = [args.pop(column + axis) for axis in "XYZ"]
        args.pop("api_ptr_id", None)
        if "kernelName_id" in args:
            query = "select string from rocpd_string where id = ?"
            found = self._database.execute(query, (args.pop("kernelName_id"),)).fetchone()
            args["kernel_name"] = found[0] if found else ""
        return args

    def _add_call(self, row: sqlite3.Row) -> None:
        name, text = str(row["name"] or ""), row["text"]
        args = self._details(row["id"]) | {"correlation": row["id"]}
        if name == "UserMarker":
            category, name = "roctx", str(text or name)
        else:
            call = _CALL.match(name)
            category = _FAMILIES[call[call.lastindex or 0]] if call else "user"
            args |= {"arguments": text} if text else {}
        start, end = in_range(row["start"]), in_range(row["end"])
        self._records(row["pid"]).call(category, name, start, end, as_id(row["tid"]), args)

    def _add_operation(self, row: sqlite3.Row) -> None:
        records, args = self._records(row["pid"]), self._details(row["api"])
        kind, launched = str(row["type"] or ""), args.pop("kernel_name", None)
        lower = kind.lower()
        if "copy" in lower or "memcpy" in lower:
            category = "memcpy"
        elif "fill" in lower or "memset" in lower:
            category = "memset"
        elif "kernel" in lower or lower == "task" or launched:
            category = "kernel"
        else:
            category = "gpu"  # Barriers and markers.
        args |= {"type": kind, "sequence": row["sequenceId"], "correlation": row["api"]}
        name = str(row["description"] or launched or kind)
        start, end = in_range(row["start"]), in_range(row["end"])
        self._stage.add_gpu_work(
            *(records.slot, category, name, start, records.length(start, end, args)),
            *(row["gpuId"], row["queueId"], args),
            cause=row["api"],
        )

    def _add_reading(self, row: sqlite3.Row) -> None:
        args = {"device": row["deviceId"], "until": row["end"]}
        try:
            kind, value = "counter", float(row["value"])
        except (TypeError, ValueError):
            kind, value, args["value"] = "mark", None, row["value"]
        self._stage.add(
            *(self._records(None).slot, kind, "monitor", str(row["monitorType"])),
            in_range(row["start"]),
            track=f"{str(row['deviceType']).upper()} {row['deviceId']} counters",
            value=value,
            args=args,
            role=Parenting.DETACHED,
        )


IMPORTER = DatabaseImporter(
    title=".rpd databases",
    schema=".rpd",
    recognises=lambda tables: "rocpd_api" in tables,
    read=_read,
)
