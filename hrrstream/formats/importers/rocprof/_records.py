"""rocprofv3's records as events, alike from its CSV, JSON and database output."""

from typing import Any

from hrrstream.formats.importers._stage import Parenting, Slot, Stage
from hrrstream.formats.importers._values import Fields, duration

_DOMAINS = {
    "HIP_": "hip",
    "HSA_": "hsa",
    "MARKER_": "roctx",
    "RCCL_": "rccl",
    "ROCDECODE_": "rocdecode",
    "ROCJPEG_": "rocjpeg",
    "OMPT": "ompt",
    "KFD_": "kfd",
}


def category_of(domain: str) -> str:
    for prefix, category in _DOMAINS.items():
        if domain.upper().startswith(prefix):
            return category
    return domain or "user"


def _key(number: Any) -> int | None:
    """rocprofv3 writes zero for no id."""
    return number if isinstance(number, int) and 0 < number < 2**63 else None


def _dispatch(args: Fields) -> str | None:
    return f"dispatch {args['dispatch_id']}" if args.get("dispatch_id") else None


class RecordStager:
    """Stages one process's records.

    In `args`, `correlation` and `dispatch_id` are what ties the records together.
    """

    def __init__(self, stage: Stage, slot: Slot) -> None:
        self.stage = stage
        self.slot = slot

    def length(self, start: int, end: int, args: Fields) -> int | None:
        return duration(self.slot.input, start, end, args)

    def call(
        self,
        domain: str,
        name: str,
        start: int,
        end: int,
        tid: int | None,
        args: Fields,
        *,
        instant: bool = False,
    ) -> None:
        category = category_of(domain)
        if category != domain:
            args["domain"] = domain
        kind = "mark" if instant or (start == end and category == "roctx") else "span"
        self.stage.add(
            *(self.slot, kind, category, name, start, self.length(start, end, args)),
            tid=tid,
            args=args,
            key=_key(args.get("correlation")),
            cause=_key(args.get("ancestor")),
        )

    def kernel(self, name: str, start: int, end: int, tid: int | None, args: Fields) -> None:
        # Before streams were recorded, a queue was the nearest thing to one.
        stream = args.get("stream", args.get("queue"))
        self.stage.add_gpu_work(
            *(self.slot, "kernel", name, start, self.length(start, end, args)),
            *(args.get("device"), stream, args),
            tid=tid,
            key=_dispatch(args),
            cause=_key(args.get("correlation")),
        )

    def copy(self, direction: str, start: int, end: int, tid: int | None, args: Fields) -> None:
        side = "destination" if direction.upper().endswith("HOST_TO_DEVICE") else "source"
        self.stage.add_gpu_work(
            *(self.slot, "memcpy", direction, start, self.length(start, end, args)),
            *(args.get(f"{side}_device"), args.get("stream"), args),
            tid=tid,
            cause=_key(args.get("correlation")),
        )

    def allocation(self, name: str, start: int, end: int, tid: int | None, args: Fields) -> None:
        category = "scratch" if name.upper().startswith("SCRATCH") else "memory"
        self.stage.add(
            *(self.slot, "span", category, name, start, self.length(start, end, args)),
            tid=tid,
            track=f"{category} allocations",
            args=args,
            role=Parenting.DETACHED,
            cause=_key(args.get("correlation")),
        )

    def counter(
        self, name: str, value: float, ts: int | None, tid: int | None, args: Fields
    ) -> None:
        if ts is None:
            note = "counter readings without a time, put at their kernel's or the process's start"
            self.slot.input.notes[note] += 1
        track = f"GPU {args['device']} counters" if "device" in args else None
        self._of_dispatch("counter", "pmc", name, ts, args, tid=tid, value=value, track=track)

    def sample(self, instruction: str, ts: int, args: Fields) -> None:
        # The name is the opcode alone, so that samples add up by what the wave was doing.
        opcode = instruction.split(maxsplit=1)[0] if instruction.strip() else "unknown instruction"
        args["instruction"] = instruction
        self._of_dispatch("mark", "pc_sample", opcode, ts, args, track="PC samples")

    def _of_dispatch(
        self, kind: str, category: str, name: str, ts: int | None, args: Fields, **options: Any
    ) -> None:
        options |= {"cause": _dispatch(args), "fallback": _key(args.get("correlation"))}
        self.stage.add(
            self.slot, kind, category, name, ts, args=args, role=Parenting.DETACHED, **options
        )
