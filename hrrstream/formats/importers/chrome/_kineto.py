"""What PyTorch's profiler, Kineto, adds to the Trace Event format."""

from collections.abc import Sequence
from typing import Any

from hrrstream.formats.importers import _collectives as collectives
from hrrstream.formats.importers._stage import Slot, Stage
from hrrstream.formats.importers._values import Fields

BESIDE_STREAM = {"gpu_user_annotation": "annotations", "cuda_sync": "waits"}
"""These overlap a stream's work, so each has a track next to the stream's."""

DECIDING_ARGS = ("device", "stream", "Collective name", "Process Group Name", "Process Group ID")
"""The args whose values decide how many rows an event gives, and on which track."""

_CATEGORIES = {"kernel": "kernel", "gpu_memcpy": "memcpy", "gpu_memset": "memset"}
_MOST_MEMBERS = 1 << 20
_CALLS = frozenset({"cuda_runtime", "cuda_driver", "hip_runtime"})
_LAUNCH_FLOWS = frozenset({"ac2g", "async_cpu_to_gpu", "async_gpu"})
_BACKSLASHES = str.maketrans({"\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t"})

# With several processes in one file, correlation ids repeat: the nearest in time is the launch.
_NEAREST_LAUNCH = "select slot from launches where key = ? order by abs(ts - ?), n limit 1"


def category_of(category: str, name: str, args: Fields) -> str:
    lower = category.lower()
    if lower in _CATEGORIES:
        return _CATEGORIES[lower]
    # The spellings of 2021 are everyday words, so they count only beside Kineto's own fields.
    if lower in _CALLS or (lower == "runtime" and "correlation" in args):
        return "hip" if name.lstrip("_").startswith("hip") else "cuda"
    if lower in ("memcpy", "memset") and "correlation" in args:
        return lower
    if lower == "operator" and ("External id" in args or "external id" in args):
        return "cpu_op"
    return category


def collective_of(kernel: Fields) -> tuple[str, Fields] | None:
    """The name and fields of the `collective` row for a kernel that says what it is part of."""
    theirs = str(kernel.get("Collective name", ""))
    group = kernel.get("Process Group Name", kernel.get("Process Group ID"))
    if (name := collectives.operation_in(theirs)) is None or group is None:
        return None
    ranks: Sequence[int] = collectives.ranks_in(kernel.get("Process Group Ranks"))
    first, stride, size = (
        kernel.get(x, "") for x in ("Global rank start", "Global rank stride", "Group size")
    )
    # A long list of ranks is cut short, and then only these tell.
    regular = type(first) is int and type(stride) is int and type(size) is int
    if not ranks and regular and 0 < size <= _MOST_MEMBERS and stride > 0 and first >= 0:
        ranks = range(first, first + stride * size, stride)
    elements = kernel.get("In msg nelems")
    fields: Fields = {"group": str(group), "members": collectives.members_field(ranks)}
    fields |= collectives.payload_fields(
        theirs, str(kernel.get("dtype")), elements if type(elements) is int else None
    )
    if name in collectives.TRANSFERS:
        local = kernel.get("Dst Rank" if name == "send" else "Src Rank")
        if type(local) is int and 0 <= local < len(ranks):
            fields["peer"] = ranks[local]
    # A profile starts part of the way into a job, so its own order would be no common number.
    elif type(number := kernel.get("Seq")) is int:
        fields["number"] = number
    return name, fields


def restore_path(frame: str) -> str:
    r"""Returns a Python frame's name as written: unescaped, `app\net.py` is valid JSON too."""
    return frame if frame.isprintable() or ".py(" not in frame else frame.translate(_BACKSLASHES)


def is_launch_flow(category: str, name: str) -> bool:
    return category in _LAUNCH_FLOWS or (category, name) == ("async", "launch")


def gather_processes(
    stage: Stage,
    first_event: int,
    hosts: dict[Any, Slot],
    devices: dict[Any, Slot],
    launchers: set[Any],
    labels: dict[Any, str],
) -> None:
    """Kineto shows each GPU and the profiler itself as processes; returns them to the real one."""
    real = {pid for pid, label in labels.items() if label == "CPU"} | launchers
    real = {pid for pid in real if pid in hosts}
    main = max((hosts[pid] for pid in real), key=lambda s: (s.events, s.pid), default=None)
    if len(launchers) > 1:
        _follow_launches(stage, first_event)
    for pid, slot in devices.items():
        slot.join(hosts[pid] if main is None or pid in real else main)
    for pid, slot in hosts.items():
        made_up = (
            pid in ("", "Spans", "Traces", -1)
            or pid in devices
            or labels.get(pid, "").startswith("GPU")
        )
        if main and made_up and pid not in real:
            slot.join(main)


def _follow_launches(stage: Stage, first_event: int) -> None:
    """Moves each piece of GPU work to the slot of its launch."""
    database = stage.database
    database.execute("drop table if exists launches")
    database.execute("create table launches (key, n, slot, ts, primary key (key, n)) without rowid")
    launches = (x for x in stage.outlines(first_event) if x.key is not None)
    database.executemany(
        "insert into launches values (?, ?, ?, ?)",
        ((x.key, x.number, x.slot, x.ts) for x in launches),
    )
    for work in stage.outlines(first_event):
        if work.cause is not None:
            for (slot,) in database.execute(_NEAREST_LAUNCH, (work.cause, work.ts)):
                stage.log.update(work.number, slot=slot)
