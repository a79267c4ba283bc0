"""What threads did in the libraries that Nsight Systems traces, and the profiler's own work."""

import itertools
import re
from collections.abc import Iterator

from hrrstream.formats.importers._stage import Parenting
from hrrstream.formats.importers._values import Fields
from hrrstream.formats.importers.nsight._export import Export
from hrrstream.model._categories import MPI_CALL

_CUDA_TABLES = ("CUPTI_ACTIVITY_KIND_RUNTIME", "CUPTI_ACTIVITY_KIND_DRIVER")
_LIBRARY_TABLES = {"CUBLAS_EVENTS": "cublas", "CUDNN_EVENTS": "cudnn", "OSRT_API": "osrt"}
_MPI_TABLES = tuple(f"MPI_{part}_EVENTS" for part in ("COLLECTIVES", "P2P", "START_WAIT", "OTHER"))
_OVERHEAD_TABLES = ("PROFILER_OVERHEAD", "CUPTI_ACTIVITY_KIND_OVERHEAD")
# cudaMemcpy_ptds_v7000 is cudaMemcpy as of CUDA 7, for the per-thread default stream.
_VERSION = re.compile(r"(_(v\d+|ptds|ptsz))+$")
_BOOKKEEPING = ("eventClass", "callchainId", "nestingLevel")


def read_cuda_calls(export: Export) -> None:
    for table in _CUDA_TABLES:
        for row in export.rows(table, "nameId"):
            name = _VERSION.sub("", export.name(row, "nameId", unknown="unknown call"))
            _add_call(export, "cuda", name, row, key=take_correlation(row))


def read_library_calls(export: Export) -> None:
    for table, category in _LIBRARY_TABLES.items():
        for row in export.rows(table, "nameId"):
            _add_call(export, category, export.name(row, "nameId", unknown="unknown call"), row)
    for table in _MPI_TABLES:
        for row in _one_row_a_call(export.rows(table, "textId")):
            _add_call(export, MPI_CALL, export.name(row, "textId", unknown="unknown call"), row)


def read_overhead(export: Export) -> None:
    """Stages the profiler's overhead on a track beside each thread, whose calls it overlaps."""
    for table in _OVERHEAD_TABLES:
        for row in export.rows(table, "nameId"):
            name = export.name(row, "nameId", unknown="overhead")
            (slot, tid), (ts, dur) = export.place(row), export.times(row)
            cause = take_correlation(row)
            export.stage.add(
                *(slot, "span", "overhead", name, ts, dur),
                tid=tid,
                track=f"overhead of thread {tid or 0}",
                args=_without_bookkeeping(row),
                role=Parenting.DETACHED,
                cause=cause,
            )


def take_correlation(row: Fields) -> int | None:
    """Returns the id that ties GPU work to its launch, and gives it its name among the fields."""
    if correlation := row.pop("correlationId", None):
        row["correlation"] = correlation
    return correlation or None


def _add_call(
    export: Export, category: str, name: str, row: Fields, key: int | None = None
) -> None:
    (slot, tid), (ts, dur) = export.place(row), export.times(row)
    if result := row.pop("returnValue", 0):
        row["result"] = result
    args = _without_bookkeeping(row)
    # A call that takes the whole of an NVTX range lies inside it.
    export.stage.add(slot, "span", category, name, ts, dur, tid=tid, args=args, key=key, tie=1)


def _without_bookkeeping(row: Fields) -> Fields:
    return {column: value for column, value in row.items() if column not in _BOOKKEEPING}


def _one_row_a_call(rows: Iterator[Fields]) -> Iterator[Fields]:
    """MPI_Waitall has a row for each request, and MPI_Sendrecv one for each direction."""
    for _, same in itertools.groupby(rows, lambda row: (row.get("globalTid"), row.get("start"))):
        first, *others = same
        for column, value in first.items():
            if any(other.get(column) != value for other in others):
                first[column] = [value, *(other.get(column) for other in others)]
        yield first
