"""Reads an export's events, and then what it says about their processes."""

import re
import sqlite3

from hrrstream.collector.processes._launchers import job_identity, torchrun_ranks
from hrrstream.formats.importers._importer import DatabaseImporter
from hrrstream.formats.importers._stage import Slot, Stage
from hrrstream.formats.importers.nsight import _calls as calls
from hrrstream.formats.importers.nsight._export import Export, process_key
from hrrstream.formats.importers.nsight._gpu_work import read_gpu_work
from hrrstream.formats.importers.nsight._nvtx import read_nvtx_events, read_nvtx_names
from hrrstream.formats.importers.reading._input import InputFile

_EXPORT_SETTINGS = ("META_DATA_EXPORT", "EXPORT_META_DATA")
_OWN_TABLES = {"StringIds", "NVTX_EVENTS", *_EXPORT_SETTINGS}
# These hold no events: labels, the session's settings, the machine, and the program's output.
_DESCRIPTIVE = re.compile(
    r"(ENUM|TARGET_INFO|ANALYSIS|NVTX_PAYLOAD|sqlite)_.*|ProcessStreams|UnwindMethodType"
)
_KEPT_WHOLE = ("TARGET_INFO_GPU", "TARGET_INFO_CUDA_GPU", "ANALYSIS_DETAILS", "MPI_COMMUNICATORS")
# Environments hold secrets, so they stay out of the capture.
_ENVIRONMENT = re.compile("environment", re.IGNORECASE)
_VARIABLE = re.compile(r'(?:^|[;\0])(\w+)="?([^";\0]*)')
_COMMAND = re.compile(r"PROCESS_0:(COMMAND|ARGUMENT_\d+)")
_RANK_THREAD = re.compile(r"MPI Rank (\d{1,9})", re.ASCII)
_WARNING = 2
_LOSS = re.compile(r"\b(lost|dropped|overflow\w*|incomplete|not all \w+ events)\b", re.IGNORECASE)


def _recognises(tables: list[str]) -> bool:
    # nvprof's files have some of the same CUPTI tables, with other columns, and a StringTable.
    has_cupti = any(name.startswith("CUPTI_ACTIVITY_KIND_") for name in tables)
    return bool(_OWN_TABLES.intersection(tables)) or (has_cupti and "StringTable" not in tables)


def _read(
    input_file: InputFile, database: sqlite3.Connection, tables: list[str], stage: Stage
) -> list[str]:
    """Returns the tables that it did not read."""
    export = Export(input_file, database, tables, stage)
    settings = _settings(export, *_EXPORT_SETTINGS)
    input_file.format = f"Nsight Systems {settings.get('EXPORT_PRODUCT_VERSION', '')}".rstrip()
    input_file.without_events = (
        "it holds no CUDA, NVTX, MPI or system calls; profile with `nsys profile --trace cuda,nvtx`"
    )
    for row in export.rows("ThreadNames", "nameId"):
        if isinstance(name := row.get("nameId"), str):
            export.thread_names[row.get("globalTid", 0)] = name
    names = read_nvtx_names(export)

    calls.read_cuda_calls(export)
    read_gpu_work(export)
    workers = list(export.slots.values())
    read_nvtx_events(export, names)
    workers = workers or list(export.slots.values())
    calls.read_library_calls(export)
    calls.read_overhead(export)

    _describe_processes(export, workers or list(export.slots.values()))
    _read_diagnostics(export)
    input_file.metadata["export"] = settings
    for table in _KEPT_WHOLE:
        if rows := list(export.rows(table)):
            input_file.metadata[table] = rows
    return sorted(table for table in export.unread if not _DESCRIPTIVE.fullmatch(table))


def _settings(export: Export, *tables: str) -> dict[str, str]:
    """Returns the values by name. Those of a name that repeats are joined by semicolons."""
    values: dict[str, list[str]] = {}
    for table in tables:
        for row in export.rows(table):
            values.setdefault(str(row.get("name")), []).append(str(row.get("value", "")))
    return {name: ";".join(texts) for name, texts in values.items()}


def _describe_processes(export: Export, workers: list[Slot]) -> None:
    """`workers` are the processes that used CUDA or, failing that, NVTX."""
    settings = _settings(export, "TARGET_INFO_SYSTEM_ENV", "META_DATA_CAPTURE")
    environments = [settings.pop(name) for name in list(settings) if _ENVIRONMENT.search(name)]
    export.input.metadata["capture"] = settings
    for slot in export.slots.values():
        slot.host = settings.get("Hostname")
    for row in export.rows("PROCESSES"):
        if (known := export.slots.get(process_key(row.get("globalPid", 0)))) and row.get("name"):
            known.command = [str(row["name"])]
    # The environment is that of nsys itself, so it gives a rank only if each rank has its own nsys.
    environ = dict(_VARIABLE.findall(";".join(environments)))
    command = [value for name, value in settings.items() if _COMMAND.fullmatch(name)]
    if len(workers) > 1:
        _rank_torchruns_workers(export, environ, command)
    elif workers:
        job = job_identity(environ)
        workers[0].rank, workers[0].world_size, workers[0].job = job.rank, job.world_size, job.job
    # Older versions have no table of ranks, and name a thread for its rank.
    named = ((thread, _RANK_THREAD.fullmatch(name)) for thread, name in export.thread_names.items())
    ranks = {thread: match[1] for thread, match in named if match}
    ranks |= {row.get("globalTid", 0): row["rank"] for row in export.rows("MPI_RANKS")}
    for thread, rank in ranks.items():
        if known := export.slots.get(process_key(thread)):
            known.rank = int(rank)


def _rank_torchruns_workers(export: Export, environ: dict[str, str], command: list[str]) -> None:
    """Infers torchrun's ranks, if the order of the workers' pids is also that of their GPUs."""
    keys = sorted(export.kernels)
    devices = [export.kernels[key].most_common(1)[0][0] for key in keys]
    if devices == list(range(len(keys))) and (found := torchrun_ranks(environ, command, len(keys))):
        for key, rank in zip(keys, found[0], strict=True):
            export.slots[key].rank, export.slots[key].world_size = rank, found[1]


def _read_diagnostics(export: Export) -> None:
    """Passes on what Nsight Systems said about events that it may have lost."""
    for row in export.rows("DIAGNOSTIC_EVENT"):
        if row.get("severity", 0) >= _WARNING:
            export.input.metadata.setdefault("diagnostics", []).append(row)
            if _LOSS.search(text := str(row.get("text", ""))):
                export.input.warn(f"Nsight Systems says: {' '.join(text.split())}")


IMPORTER = DatabaseImporter(
    title="Nsight Systems' SQLite exports",
    schema="an Nsight Systems export",
    recognises=_recognises,
    read=_read,
)
