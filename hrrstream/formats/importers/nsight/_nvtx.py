"""NVTX ranges and marks, with the fields that the `nvtx` source gives."""

import contextlib
import re

import msgspec

from hrrstream.formats.importers._stage import Parenting
from hrrstream.formats.importers._values import Fields
from hrrstream.formats.importers.nsight._export import Export, process_key, thread_id
from hrrstream.model._categories import MPI_CALL

_TABLE = "NVTX_EVENTS"
# Each event type has a second number, for events that were imported from an NVTXT file.
_CATEGORY_NAMES, _THREAD_NAMES = (33, 64), (39, 72)
_DOMAIN_NAME = 75
# The bare numbers are a domain's end, and names of processes, files, devices, contexts and streams.
_NOT_EVENTS = (*_CATEGORY_NAMES, *_THREAD_NAMES, _DOMAIN_NAME, 76, 73, 74, 97, 98, 99)
_MARKS = (34, 65)
_PUSHED = (35, 59, 66, 70)
_STARTED = (37, 60, 68, 71)
_LONE_ENDS = (36, 38, 67, 69)
_NUMBERS = ("uint64Value", "int64Value", "doubleValue", "uint32Value", "int32Value", "floatValue")
# PyTorch's emit_nvtx appends these to an operator's name, which makes every name different.
_TORCH_FIELD = re.compile(r", (seq|stashed seq|op_id|sizes|input_op_ids) = (?=[\d\[])")

_Names = dict[tuple[int, ...], str]


def read_nvtx_names(export: Export) -> _Names:
    """Returns the names of domains by process and domain, and of categories by their number too."""
    names: _Names = {}
    if "eventType" not in export.columns(_TABLE):
        return names
    for row in export.rows(_TABLE, "textId", where=f"eventType in {_NOT_EVENTS}"):
        text, thread = row.get("text") or row.get("textId"), row.get("globalTid", 0)
        if not isinstance(text, str):
            continue
        domain = process_key(thread), row.get("domainId", 0)
        if row["eventType"] in _THREAD_NAMES:
            export.thread_names[thread] = text
        elif row["eventType"] in _CATEGORY_NAMES:
            names[*domain, row.get("category", 0)] = text
        elif row["eventType"] == _DOMAIN_NAME:
            names[domain] = text
        else:
            export.input.metadata.setdefault("nvtx_names", []).append(row)
    return names


def read_nvtx_events(export: Export, names: _Names) -> None:
    for row in export.rows(_TABLE, "textId", "jsonTextId"):
        if (kind := row.get("eventType")) in _NOT_EVENTS:
            continue
        if kind in _LONE_ENDS:
            export.input.notes["ends without a beginning, kept as marks"] += 1
        is_range = kind in _PUSHED + _STARTED or (kind not in _MARKS + _LONE_ENDS and "end" in row)
        name, args = _without_torch_fields(export.name(row, "text", "textId", unknown="unnamed"))
        args |= _fields(row, names)
        (slot, tid), (ts, dur) = export.place(row), export.times(row, instant=not is_range)
        if "end_timestamp" in row:
            args["end_timestamp"] = row["end_timestamp"]
        # Older versions have no tables for MPI.
        category = MPI_CALL if args.get("domain") == "MPI" and name.startswith("MPI_") else "nvtx"
        # Any thread may end a started range, so it is nobody's parent.
        started = kind in _STARTED
        export.stage.add(
            *(slot, "span" if is_range else "mark", category, name, ts, dur),
            tid=tid,
            args=args,
            role=Parenting.DETACHED if started else Parenting.NESTED,
            lane="started ranges" if started else None,
        )


def _fields(row: Fields, names: _Names) -> Fields:
    thread = row.get("globalTid", 0)
    domain = process_key(thread), row.get("domainId", 0)
    args: Fields = {}
    if number := row.get("domainId"):
        args["domain"] = names.get(domain, number)
    if number := row.get("category"):
        args["category"] = names.get((*domain, number), number)
    if row.get("endGlobalTid") not in (None, 0, thread):
        args["end_tid"] = thread_id(row["endGlobalTid"])
    if "uint64Value" in row:  # SQLite's integers have a sign.
        row["uint64Value"] %= 2**64
    numbers = [row[column] for column in _NUMBERS if column in row]
    # In the oldest versions no column could be null, and unused ones held zero.
    if numbers := numbers if len(numbers) == 1 else list(filter(None, numbers)):
        args["payload"] = numbers[0]
    if isinstance(text := row.get("jsonText") or row.get("jsonTextId"), str):
        args["payload"] = _parsed(text)
    elif "binaryData" in row:
        args["payload"] = row["binaryData"]
    return args


def _without_torch_fields(text: str) -> tuple[str, Fields]:
    name, *rest = _TORCH_FIELD.split(text)
    fields = dict(zip(rest[::2], map(_parsed, rest[1::2]), strict=True))
    return (name, fields) if fields.keys() & {"op_id", "seq"} else (text, {})


def _parsed(text: str) -> object:
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text)
    return text
