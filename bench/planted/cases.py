"""The set. A case's name, job, fault, faulty ranks, kind of finding and cause come in that order."""

from dataclasses import replace

from bench.planted.case import Case

DDP, FSDP, MESH = (f"data_parallel.py {style}" for style in ("ddp", "fsdp", "mesh"))
PIPELINE, GPIPE, ONE_F_ONE_B = (f"pipeline.py {x}" for x in ("by-hand", "GPipe", "1F1B"))
WITH_WORKER, GRID, STENCIL, MPI4PY = f"{DDP} worker", "subgroups.py", "stencil.c", "mpi.py lockstep"
ALL = (0, 1, 2, 3)
TORCHRUN = {"launcher": "torchrun", "size": 2}
OPEN_MPI, MPICH = {"launcher": "openmpi"}, {"launcher": "mpich", "size": 3}

# fmt: off
FAILURES = [
    Case("hang", DDP, "read_shard forward", (2,), "hang", "read_shard", ending="SIGTERM"),
    Case("hang-of-most", DDP, "read_shard data", (0, 1, 3), "hang", "read_shard", ending="SIGKILL"),
    Case("hang-torchrun", DDP, "read_shard loop", (1,), "hang", "read_shard", ending="Ctrl-C", **TORCHRUN),
    Case("hang-first-step", DDP, "read_shard data", (0,), "hang", "read_shard", ending="SIGTERM", step=1),
    Case("hang-in-worker", WITH_WORKER, "read_shard data", (1,), "hang", "read_shard", ending="Ctrl-C"),
    Case("hang-until-timeout", DDP, "lock_cache loop", (3,), "hang", "lock_cache", environment={"TIMEOUT": "9"}),
    Case("hang-spinning-fsdp", FSDP, "retry_forever backward", (1,), "hang", "retry_forever", ending="SIGKILL"),
    Case("hang-dtensor", MESH, "lock_cache forward", (3,), "hang", "lock_cache", ending="SIGTERM"),
    Case("hang-subgroups", GRID, "read_shard loop", (4,), "hang", "read_shard", ending="SIGTERM", size=6),
    Case("hang-pipeline", PIPELINE, "read_shard backward", (2,), "hang", "read_shard", ending="Ctrl-C"),
    Case("hang-1f1b", ONE_F_ONE_B, "lock_cache forward", (1,), "hang", "lock_cache", ending="SIGTERM"),
    Case("hang-trainer", "trainer.py", "read_shard data", (1,), "hang", "read_shard", ending="SIGTERM", **TORCHRUN),
    Case("hang-alone", "alone.py", "lock_cache data", (0,), "hang", "lock_cache", (), "Ctrl-C"),
    Case("hang-own-spans", "own_spans.py", "read_shard data", (0, 2, 3), "hang", "read_shard", ending="SIGKILL"),
    Case("hang-c", STENCIL, "block", (2,), "hang", "all_reduce", ending="SIGTERM", **OPEN_MPI),
    Case("hang-mpi4py", MPI4PY, "read_shard loop", (1, 2), "hang", "read_shard", ending="Ctrl-C", **OPEN_MPI),
    Case("stopped", DDP, "stop forward", (1,), "hang", "stopped", ending="SIGKILL"),
    Case("stopped-waiting", PIPELINE, "stop_soon forward", (0,), "hang", "stopped", ending="SIGKILL"),
    Case("out-of-batches", DDP, "run_out", (2,), "hang", "exited with status 0"),
    Case("out-of-batches-barrier", f"{DDP} barrier", "run_out", (1,), "mismatch", "barrier", ending="SIGTERM"),
    Case("out-of-steps-c", STENCIL, "run_out", (1,), "hang", "all_reduce", ending="SIGTERM", **MPICH),
    Case("deadlock-pipeline", PIPELINE, "receive_first", (1,), "hang", "deadlock", (1, 2), "SIGTERM"),
    Case("deadlock-subgroups", GRID, "other_order", (0, 3), "hang", "deadlock", ALL, "SIGKILL"),
    Case("deadlock-c", STENCIL, "receive_first", (1,), "hang", "deadlock", (1, 2), "Ctrl-C", **OPEN_MPI),
    Case("other-size", DDP, "other_size", (2,), "mismatch", "12 bytes", environment={"TIMEOUT": "9"}),
    Case("other-type", DDP, "other_type", (1,), "mismatch", "int32"),
    Case("other-operation", FSDP, "other_operation", (3,), "mismatch", "broadcast", environment={"TIMEOUT": "9"}),
    Case("skipped-collective", DDP, "skip_collective", (0,), "mismatch", "all_reduce", environment={"TIMEOUT": "9"}),
    Case("other-size-c", STENCIL, "other_size", (3,), "mismatch", "64 bytes", **OPEN_MPI),
    Case("exception", DDP, "check_sample forward", (2,), "crash", "has no label"),
    Case("exception-torchrun", FSDP, "check_sample loop", (1,), "crash", "has no label", **TORCHRUN),
    Case("exception-in-worker", WITH_WORKER, "check_sample data", (3,), "crash", "has no label"),
    Case("exception-of-network", DDP, "fetch_sample data", (0,), "crash", "ConnectionResetError"),
    Case("exception-mpi4py", MPI4PY, "check_sample loop", (2,), "crash", "has no label", ending="SIGTERM", **OPEN_MPI),
    Case("killed", DDP, "kill backward", (1,), "crash", "SIGKILL"),
    Case("killed-worker", WITH_WORKER, "kill data", (2,), "crash", "SIGKILL"),
    Case("segfault", GPIPE, "follow_null forward", (2,), "crash", "SIGSEGV"),
    Case("segfault-c", STENCIL, "segfault", (1,), "crash", "SIGSEGV", **OPEN_MPI),
    Case("segfault-mpich", STENCIL, "segfault", (2,), "crash", "SIGSEGV", **MPICH),
    Case("abort-c", STENCIL, "abort", (2,), "crash", "status 3", **OPEN_MPI),
    Case("out-of-memory", DDP, "fill_memory loop", (3,), "oom", "MemoryError"),
]

SLOWNESS = [
    Case("slow-forward", DDP, "dawdle forward", (2,), "straggler", "forward", step=1),
    Case("slow-data", FSDP, "dawdle data", (0,), "straggler", "DataLoader", step=1),
    Case("slow-backward-later", DDP, "dawdle backward", (1, 3), "straggler", "backward", steps=60, step=30),
    Case("slow-dtensor", MESH, "dawdle forward", (1,), "straggler", "forward", step=1),
    Case("slow-stage", PIPELINE, "dawdle forward", (2,), "straggler", "outside any span", steps=15, step=1),
    Case("slow-stage-1f1b", ONE_F_ONE_B, "dawdle backward", (1,), "straggler", "backward", steps=15, step=1),
    Case("slow-own-spans", "own_spans.py", "dawdle data", (3,), "straggler", "data", step=1),
    Case("slow-c", STENCIL, "dawdle", (1,), "straggler", step=1, **OPEN_MPI),
    Case("slow-mpi4py", MPI4PY, "dawdle loop", (0,), "straggler", step=1, **OPEN_MPI),
    Case("imbalance", DDP, "dawdle_at_random forward", ALL, "imbalance", "", (), step=1),
    Case("slowdown", DDP, "dawdle backward", ALL, "slowdown", "backward", (), steps=80, step=40),
    Case("input-bound", WITH_WORKER, "starve data", ALL, "input-bound", "", (), step=1),
    Case("leak", DDP, "leak loop", (1,), "leak", steps=320, step=1),
]

HEALTHY = [
    Case("ddp-torchrun", WITH_WORKER, watched=True, **TORCHRUN),
    Case("fsdp", FSDP),
    Case("dtensor", MESH),
    Case("uneven-all-to-all", f"{DDP} experts"),
    Case("uneven-inputs-joined", f"{DDP} join"),
    Case("slow-start", DDP, "wait_once start", (2,), step=0, watched=True),
    Case("compilation", f"{DDP} compile", size=2, watched=True),
    Case("checkpoint", DDP, "checkpoint", (0,), watched=True),
    Case("upload", DDP, "wait_once loop", (0,)),
    Case("evaluation", DDP, "evaluate", (0,), watched=True),
    Case("pipeline", PIPELINE, steps=25),
    Case("pipeline-1f1b", ONE_F_ONE_B, steps=25),
    Case("trainer", "trainer.py", watched=True, **TORCHRUN),
    Case("alone", "alone.py"),
    Case("own-spans", "own_spans.py"),
    Case("idle-server", "server.py", watched=True),
    Case("idle-inference", "inference.py", watched=True),
    Case("stencil-c", STENCIL, **OPEN_MPI),
    Case("task-farm", "mpi.py farm", **OPEN_MPI),
]
# fmt: on

_ALSO_ON_NCCL = [
    "hang",
    "hang-torchrun",
    "hang-in-worker",
    "hang-until-timeout",
    "hang-spinning-fsdp",
    "hang-pipeline",
    "stopped",
    "out-of-batches-barrier",
    "deadlock-pipeline",
    "other-size",
    "other-operation",
    "exception",
    "killed",
    "slow-forward",
    "slow-data",
    "slow-stage",
    "slow-stage-1f1b",
    "imbalance",
    "fsdp",
    "uneven-all-to-all",
    "checkpoint",
    "evaluation",
    "pipeline",
    "pipeline-1f1b",
    "idle-inference",
]


def _on_nccl(case: Case) -> Case:
    """Two ranks, which share a GPU."""
    ranks = (0, 1) if case.ranks == ALL else tuple(min(rank, 1) for rank in case.ranks)
    is_deadlock = case.cause == "deadlock"
    # NCCL checks nothing, so a mismatch may as well hang for good as end.
    ending = "SIGTERM" if case.kind == "mismatch" else case.ending
    if ending == "Ctrl-C" and "backward" in case.fault:  # That runs on a thread which ignores it.
        ending = "SIGTERM"
    return replace(
        case,
        name=f"nccl-{case.name}",
        ranks=(0,) if is_deadlock else ranks,
        culprits=(0, 1) if is_deadlock else case.culprits,
        ending=ending,
        size=2,
        environment=case.environment | {"BACKEND": "nccl"},
    )


CASES = {case.name: case for case in (*FAILURES, *SLOWNESS, *HEALTHY)}
CASES |= {case.name: case for case in (_on_nccl(CASES[name]) for name in _ALSO_ON_NCCL)}
