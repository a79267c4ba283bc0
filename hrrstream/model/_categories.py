"""What the categories of rows mean.

Native code needs the first four too, so they are defined in native_ring/columns/categories.hpp.
"""

import re

from hrrstream import _native
from hrrstream.model._structs import Record

PROCESS = _native.PROCESS_CATEGORY
"""The category of the `process` source: one span for a process's whole life, and its readings."""
OBSERVED = frozenset(_native.OBSERVED_CATEGORIES)
"""The collector observes these from outside, so they never show that a process makes progress."""
GPU_WORK = frozenset(_native.GPU_WORK_CATEGORIES)
"""These spans ran on a GPU, and not on the thread that launched them."""
BURST = _native.BURST
"""The field by which sampled GPU work tells when it was recorded."""
COLLECTIVE = "collective"
MPI_CALL = "mpi"
"""Numbered collectives and transfers, in one shape whichever library or file they come from."""
STEP = "step"
GC = "gc"
CRASH = "crash"
FIRST_CRASHES, LAST_CRASHES = 4, 12
"""If a process has more crashes, its state and manifest keep only this many from each end."""
STACK = "stack"
GPU_HEALTH = "gpu"
BACKGROUND = frozenset({GC, "log", "python"})
"""A hung program can go on collecting garbage, logging, and calling its functions in a loop."""

_COLLECTIVE = re.compile(
    r"all[-_]?(reduce|gather|to[-_]?all)|reduce[-_]?scatter|barrier|broadcast|bcast", re.IGNORECASE
)
FROM_ONE_RANK = {"broadcast", "scatter", "recv"}
"""The operations by which one rank hands out work."""
# Kernels that only compute often have `broadcast` or `barrier` in their names.
_COMMUNICATING_KERNEL = re.compile(
    r"^(void )?(nccl|rccl|msccl)|(?<!sm)all[-_]?(reduce|gather|to[-_]?all)|reduce[-_]?scatter",
    re.IGNORECASE,
)
# These words are too common to mean a collective, unless the `torch` source wrote them.
_TORCH_COLLECTIVE = re.compile(
    r"(send|recv|reduce|gather|scatter|new_group|Work\.wait|\w+_process_group)(_object|$)"
)
_INPUT_WAIT = re.compile(
    r"enumerate\(DataLoader\).*|.*(DataLoaderIter\.__next__|dataloader_next)"
    r"|(load|fetch|get|next|read|wait)([-_ .]?(for|next))?[-_ .]?(data|batch(es)?|inputs?)"
    r"|(data|batch|input)[-_ .]?(load(er|ing)?|fetch(ing)?|wait|generator)|load(er|ing)?|data",
    re.IGNORECASE,
)


def names_input_wait(name: str) -> bool:
    """Whether such a span is one in which a training loop gets its next batch."""
    return bool(_INPUT_WAIT.fullmatch(name))


def names_collective(category: str, name: str) -> bool:
    """Whether such a span is an operation in which a rank waits for its peers."""
    if category == COLLECTIVE or (category == "torch" and _TORCH_COLLECTIVE.match(name)):
        return True
    if category in GPU_WORK:
        return bool(_COMMUNICATING_KERNEL.search(name))
    return category != "python" and bool(_COLLECTIVE.search(name))


def is_collective(span: Record) -> bool:
    return names_collective(span.category, span.name)


def is_pause(category: str, name: str) -> bool:
    """Whether such a span holds the program up without being its own work."""
    return category == GC or names_collective(category, name)
