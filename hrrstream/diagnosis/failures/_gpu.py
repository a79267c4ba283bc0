"""What a GPU's own rows add to a failure: suspect kernels, the driver's errors, and memory."""

import shlex
from collections.abc import Iterator

from hrrstream.diagnosis._digest import Curve
from hrrstream.diagnosis._job import Job
from hrrstream.diagnosis._subject import Subject, field
from hrrstream.model._categories import CRASH, GPU_HEALTH
from hrrstream.model._structs import Record
from hrrstream.model._text import format_size, listed, plural

_NEAR_NS = 30 * 10**9
_MOST_SUSPECTS, _MOST_NAME = 6, 120
# These Xids tell of bad memory, a bad link or a lost GPU, which no program causes.
_HARDWARE_XIDS = {48, 63, 64, 74, 79, 94, 95}


def _suspects(subject: Subject) -> list[str] | None:
    """Returns the kernels that may have faulted, or None if the `cuda` source saw no fault."""
    lists = (field(mark, "suspects", list) for mark in subject.marks(CRASH))
    return next(([str(name) for name in x] for x in lists if x is not None), None)


def _short(kernel: str) -> str:
    """Returns a kernel's name without its parameters, which can run to thousands of characters."""
    name = kernel.removeprefix("void ").replace("(anonymous namespace)::", "").partition("(")[0]
    return name if len(name) <= _MOST_NAME else f"{name[:_MOST_NAME]}…"


def _host_processes(job: Job, subject: Subject) -> Iterator[tuple[Subject, set[str]]]:
    """Yields each process on the subject's host, with the tracks of the subject's GPUs.

    The health rows of a shared GPU go to only one of its users, which may be another process.
    """
    tracks = {x.track for x in subject.digest.curves if x.category == GPU_HEALTH}
    tracks |= {x.track for x in subject.marks(GPU_HEALTH) if x.track}
    return ((x, tracks) for x in job.subjects if x.process.host == subject.process.host)


def _errors(job: Job, subject: Subject, ts: int) -> list[Record]:
    return [
        mark
        for other, tracks in _host_processes(job, subject)
        for mark in other.marks(GPU_HEALTH)
        if mark.name in ("xid", "ecc") and mark.track in tracks and abs(mark.ts - ts) < _NEAR_NS
    ]


def fault_evidence(job: Job, subject: Subject, ts: int) -> list[str]:
    lines = []
    if suspects := _suspects(subject):
        names = listed(list(dict.fromkeys(map(_short, reversed(suspects)))), _MOST_SUSPECTS)
        order = ", the last launched first" * (len(suspects) > 1)
        lines.append(f"{plural(len(suspects), 'suspect kernel')}{order}: {names}")
    for mark in _errors(job, subject, ts):
        xid = field(mark, "xid", int)
        what = "an uncorrectable memory error" if xid is None else f"Xid {xid}"
        lines.append(f"the driver reported {what} on {mark.track} of {subject.process.host}")
    return list(dict.fromkeys(lines))


def _hardware_failed(job: Job, subject: Subject, ts: int) -> bool:
    errors = _errors(job, subject, ts)
    return any(x.name == "ecc" or field(x, "xid", int) in _HARDWARE_XIDS for x in errors)


def has_faulted(job: Job, subject: Subject, ts: int) -> bool:
    return _suspects(subject) is not None or _hardware_failed(job, subject, ts)


def fault_advice(job: Job, subject: Subject, ts: int) -> str:
    if _hardware_failed(job, subject, ts):
        return f"suspect the hardware: keep jobs off {subject.process.host} until it is checked"
    lineage = [subject]
    while (parent := lineage[-1].parent) and parent.process.command and parent not in lineage:
        lineage.append(parent)
    rank = "" if subject.rank is None else f" --rank {subject.rank}"
    command = shlex.join(lineage[-1].process.command) or "COMMAND"
    is_known = len(_suspects(subject) or ()) == 1
    return (
        "a fault shows only at a later call, so the traceback may mislead; "
        * (not is_known)
        + f"`hrrstream extract -o fault --fault{rank} -- {command}` saves the kernel with its "
        "inputs, and `compute-sanitizer hrrstream rerun fault` then finds the line in it"
    )


def memory_curves(subject: Subject) -> list[Curve]:
    """Returns the process's own memory on each GPU or, where that is not known, the whole GPU's."""
    curves = [x for x in subject.digest.curves if x.category == GPU_HEALTH]
    own = [x for x in curves if x.name == "process_memory_bytes"]
    return own or [x for x in curves if x.name == "memory_used_bytes"]


def memory_left(job: Job, subject: Subject, ts: int) -> Iterator[str]:
    """How full each of its GPUs was at the last reading, which shows what others held."""
    for other, tracks in _host_processes(job, subject):
        last = {
            (curve.track, curve.name): value
            for curve in other.digest.curves
            if curve.category == GPU_HEALTH
            for at, value in curve.points
            if ts - _NEAR_NS < at <= ts and 0 <= value < 2**63
        }
        for track in sorted(tracks):
            used, total = (last.get((track, f"memory_{x}_bytes")) for x in ("used", "total"))
            if used is not None and total:
                yield f"{track} last had {format_size(used)} of {format_size(total)} in use, by all"
