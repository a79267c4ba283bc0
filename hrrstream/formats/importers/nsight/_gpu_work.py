"""Kernels, copies, fills and graphs, with the names and fields that the `cuda` source gives."""

from hrrstream.formats.importers._stage import Parenting, gpu_track
from hrrstream.formats.importers._values import Fields
from hrrstream.formats.importers.nsight._calls import take_correlation
from hrrstream.formats.importers.nsight._export import Export, process_key

_KERNEL_NAMES = ("demangledName", "shortName", "mangledName", "name")
# These are in the order of Nsight's numbers for them, which for memory are not CUPTI's.
_COPIES = (
    *("", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"),
    *("HtoD (unified)", "DtoH (unified)", "DtoD (unified)"),
)
_MEMORY = ("pageable", "pinned", "device", "array", "managed", "device", "managed")
_WAITS = ("Unknown Sync", "Event Sync", "Stream Wait Event", "Stream Sync", "Context Sync")
_NO_STREAM = (-1, 2**32 - 1)
_RENAMED = {
    "contextId": "context",
    "graphId": "graph",
    "graphNodeId": "graph_node",
    "registersPerThread": "registers",
    "srcDeviceId": "src_device",
    "dstDeviceId": "dst_device",
}


def read_gpu_work(export: Export) -> None:
    for row in export.rows("CUPTI_ACTIVITY_KIND_KERNEL", *_KERNEL_NAMES):
        name = export.name(row, *_KERNEL_NAMES, unknown="unknown kernel")
        if process := row.get("globalPid"):
            export.kernels[process_key(process)][row.get("deviceId")] += 1
        for shape in ("grid", "block", "cluster"):
            sizes = [row.pop(shape + axis, 0) for axis in "XYZ"]
            if any(sizes):
                row[shape] = sizes
        if shared := [
            row.pop(x) for x in ("staticSharedMemory", "dynamicSharedMemory") if x in row
        ]:
            row["shared_memory"] = sum(shared)
        _add(export, "kernel", name, row)
    for row in export.rows("CUPTI_ACTIVITY_KIND_GRAPH_TRACE"):
        _add(export, "kernel", f"CUDA graph {row.get('graphId', 0)}", row)
    for row in export.rows("CUPTI_ACTIVITY_KIND_MEMCPY"):
        for side in ("src", "dst"):
            row[side] = _label(_MEMORY, row.pop(f"{side}Kind", None), "unknown")
        direction = _label(_COPIES, row.pop("copyKind", None), "")
        _add(export, "memcpy", f"Memcpy {direction}".rstrip(), row)
    for row in export.rows("CUPTI_ACTIVITY_KIND_MEMSET"):
        row["dst"] = _label(_MEMORY, row.pop("memKind", None), "unknown")
        _add(export, "memset", "Memset", row)
    for row in export.rows("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION"):
        _add_wait(export, row)


def _add(export: Export, category: str, name: str, row: Fields) -> None:
    (slot, _), (ts, dur) = export.place(row), export.times(row)
    device, stream = row.pop("deviceId", None), row.pop("streamId", None)
    cause = take_correlation(row)
    export.stage.add_gpu_work(
        slot, category, name, ts, dur, device, stream, _fields(row), cause=cause
    )


def _add_wait(export: Export, row: Fields) -> None:
    """A wait overlaps its stream's work, so it has a track beside it, as from PyTorch."""
    (slot, _), (ts, dur) = export.place(row), export.times(row)
    name = _label(_WAITS, row.pop("syncType", None), _WAITS[0])
    row["device"], stream = row.pop("deviceId", 0), row.pop("streamId", -1)
    track = f"GPU {row['device']}"
    if stream not in _NO_STREAM:
        row["stream"], track = stream, gpu_track(row["device"], stream)
    cause = take_correlation(row)
    export.stage.add(
        *(slot, "span", "cuda_sync", name, ts, dur),
        track=f"{track} waits",
        args=_fields(row),
        role=Parenting.DETACHED,
        cause=cause,
    )


def _label(labels: tuple[str, ...], number: object, unknown: str) -> str:
    return labels[number] if isinstance(number, int) and 0 <= number < len(labels) else unknown


def _fields(row: Fields) -> Fields:
    """Columns that have no name of ours keep Nsight's."""
    for column in ("graphId", "graphNodeId"):
        if row.get(column) == 0:  # Some versions write this for work outside a graph.
            del row[column]
    return {_RENAMED.get(column, column): value for column, value in row.items()}
