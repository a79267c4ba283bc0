"""A process's place in its job, from the variables that launchers set. No others are read."""

import os
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hrrstream.system import _procfs


class JobIdentity(NamedTuple):
    job: str | None = None
    step: str | None = None
    rank: int | None = None
    world_size: int | None = None
    attempt: int | None = None


# Innermost launcher first: under `srun torchrun` a node's workers share one SLURM_PROCID.
_RANKS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PALS_RANKID", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"),
)
_ATTEMPTS = ("TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT")
_STEPS = ("SLURM_STEP_ID", "SLURM_STEPID")
_SLURM_JOBS = ("SLURM_JOB_ID", "SLURM_JOBID")
_SCHEDULER_JOBS = (*_SLURM_JOBS, "PBS_JOBID", "LSB_JOBID")
_JOBS = (
    *("TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "I_MPI_HYDRA_UUID"),
    *_SLURM_JOBS,
    "PALS_APID",  # Slurm sets it too, to its own job and step.
    *_SCHEDULER_JOBS,
)
_LSF_ELEMENT = "LSB_JOBINDEX"
_IN_ALLOCATION = "SLURM_JOB_NODELIST"

_GROUPS = (*_RANKS, _ATTEMPTS, _STEPS, _JOBS, (_IN_ALLOCATION, _LSF_ELEMENT))
VARIABLES = list(dict.fromkeys(name for names in _GROUPS for name in names))

_TORCHRUN = re.compile(r"(?:^|[\s/;&|(]|-m)(?:torchrun|torch\.distributed\.(?:run|launch))\s")
_TORCHRUN_OPTIONS = ("nnodes", "rdzv_id", "rdzv_endpoint", "master_addr", "master_port")


def _number(environ: Mapping[str, str], names: tuple[str, ...] | list[str]) -> int | None:
    for name in names:
        text = environ.get(name, "").strip()
        if text.isascii() and text.isdigit() and len(text) < 10:
            return int(text)
    return None


def _text(environ: Mapping[str, str], names: tuple[str, ...]) -> str | None:
    for name in names:
        text = environ.get(name, "")
        # torchrun's default id is "none", and under srun PMIx only repeats Slurm's own ids.
        if text and text != "none" and not text.startswith("slurm.pmix."):
            # The elements of an LSF array have one job id, and other jobs have the index 0.
            if name == "LSB_JOBID" and (element := _number(environ, [_LSF_ELEMENT])):
                text += f"[{element}]"
            return text[:256].encode(errors="replace").decode()
    return None


def job_identity(environ: Mapping[str, str]) -> JobIdentity:
    step = _text(environ, _STEPS)
    rank = world_size = None
    for rank_name, *size_names in _RANKS:
        # A batch script has SLURM_PROCID=0 and the job's size, but it is no task of a step.
        if rank_name == "SLURM_PROCID" and step is None and _IN_ALLOCATION in environ:
            continue
        if (rank := _number(environ, [rank_name])) is not None:
            world_size = _number(environ, size_names)
            break
    job = _text(environ, _JOBS)
    return JobIdentity(job, step, rank, world_size, _number(environ, _ATTEMPTS))


def shared_job(environ: Mapping[str, str], command: Sequence[str] = ()) -> str | None:
    """What collectors that may share an output have in common: the outermost launcher's job."""
    if job := _text(environ, _SCHEDULER_JOBS) or job_identity(environ).job:
        return job
    if "TORCHELASTIC_RUN_ID" in environ and "MASTER_ADDR" in environ:
        return _unnamed_torchrun_job(environ)
    if "PMI_RANK" in environ and (job := _hydra_job()):
        return job
    return _job_of_torchrun_nodes(environ, command) or _job_of_rendezvous(environ)


def _hashed(launcher: str, shared: object) -> str:
    return f"{launcher}-{zlib.crc32(ascii(shared).encode()):08x}"


def _torchrun_options(
    environ: Mapping[str, str], command: Sequence[str], names: Sequence[str]
) -> dict[str, str | None]:
    """The values of these torchrun options, from the command or from PET_<NAME> variables."""
    line = " ".join(command)  # The launcher may be inside the script of an `sh -c`.
    launcher = _TORCHRUN.search(line)
    arguments = line[launcher.end() - 1 :] if launcher else ""
    options = {}
    for name in names:
        given = re.search(rf"\s--{name.replace('_', '[-_]')}[=\s]+(\S+)", arguments)
        options[name] = given[1] if given else environ.get(f"PET_{name.upper()}")
    return options


def torchrun_ranks(
    environ: Mapping[str, str], command: Sequence[str], workers: int
) -> tuple[range, int] | None:
    """The ranks of a node's workers and the world's size, if the command alone settles them."""
    names = ("nproc_per_node", "nnodes", "node_rank", "rdzv_backend")
    each, nodes, node, backend = _torchrun_options(environ, command, names).values()
    if each not in (str(workers), "gpu", "auto"):
        return None
    if nodes in (None, "1", "1:1"):
        return range(workers), workers
    # Any other rendezvous numbers the nodes itself.
    if backend in (None, "static") and re.fullmatch(r"[0-9]{1,9} [0-9]{1,9}", f"{nodes} {node}"):
        first = int(node or 0) * workers
        return range(first, first + workers), int(nodes or 1) * workers
    return None


def _job_of_torchrun_nodes(environ: Mapping[str, str], command: Sequence[str]) -> str | None:
    """Outside torchrun, only its options tell the job."""
    options = _torchrun_options(environ, command, _TORCHRUN_OPTIONS)
    if (options.pop("nnodes") or "1").rpartition(":")[2] == "1":
        return None
    if (job := options["rdzv_id"]) and job != "none" and "$" not in job:
        return job
    # The node that hosts the rendezvous often calls itself localhost, so only the port counts.
    endpoint = options["rdzv_endpoint"]
    port = re.search(r":([^:\]]+)$", endpoint or "")
    return _hashed("torchrun", port[1] if port else options["master_port"])


def _job_of_rendezvous(environ: Mapping[str, str]) -> str | None:
    """Kubeflow and hand-written launchers give each rank torch's `env://` variables alone."""
    if "MASTER_ADDR" in environ and (_number(environ, ["WORLD_SIZE"]) or 0) > 1:
        return _hashed("torch", [environ.get("MASTER_PORT"), environ["WORLD_SIZE"]])
    return None


def _unnamed_torchrun_job(environ: Mapping[str, str]) -> str:
    """Nodes share only the rendezvous address. On one node, the agent's directory is new too."""
    shared = [environ["MASTER_ADDR"], environ.get("MASTER_PORT")]
    if environ.get("LOCAL_WORLD_SIZE") == environ.get("WORLD_SIZE"):
        shared.append(environ.get("TORCHELASTIC_ERROR_FILE", "").partition("/attempt_")[0])
    return _hashed("torchrun", shared)


def _hydra_job() -> str | None:
    """MPICH puts no job id in the environment, but its proxies all name one control port."""
    pid = os.getppid()
    while pid > 1 and (status := _procfs.status(pid)):
        command = _procfs.command(pid)
        if "--control-port" in command[:-1]:
            return f"hydra-{command[command.index('--control-port') + 1]}"
        pid = status.parent_pid
    return None
