"""The errors for work that a reproducer cannot hold, each of which names the cause."""

import re

from hrrstream.model._errors import Error

GRAPH_ADVICE = (
    "run it without graphs (vLLM: --enforce-eager; torch.compile: a mode other than "
    "reduce-overhead or max-autotune), or take a launch from the warm-up before the capture"
)
_NARROWER = "choose a kernel or a range without it"

# The first pattern that a call of the driver matches says what it is.
_CALLS = {
    "Graph|Capture": "a CUDA graph",
    "Peer": "a copy between GPUs",
    "Multicast": "multicast memory",
    "Value|MemOp": "a wait for, or a write of, a value in memory",
    "Ipc|External|Graphics|Semaphore": "something shared with another process or API",
    "Prefetch|Attach|Discard": "managed memory",
    "Tex|Surf|Array|Ato|toA|Memcpy[23]D_|Memcpy[23]D(Async|Unaligned)": "a texture or an array",
    "": "a call that the recorder does not know",
}


class RefusedError(Error):
    def __init__(self, reason: str, advice: str = _NARROWER) -> None:
        super().__init__(f"this work cannot be run alone: {reason}; {advice}")


def short(kernel: str) -> str:
    """A name for use in a sentence. Those of templates run to thousands of characters."""
    return kernel if len(kernel) <= 100 else kernel[:97] + "..."


def refusal_of_call(call: str) -> RefusedError:
    pattern, what = next(x for x in _CALLS.items() if re.search(x[0], call))
    advice = GRAPH_ADVICE if pattern.startswith("Graph") else _NARROWER
    return RefusedError(f"it uses {what} ({call})", advice)


def check_kernel_name(name: str) -> None:
    for pattern, library in ((r"\bnccl(Dev|Sym|Kernel)", "NCCL"), (r"\bnvshmem", "NVSHMEM")):
        if re.search(pattern, name):
            raise RefusedError(f"{short(name)} is a kernel of {library}, which needs its peers")


def check_kernel_calls(name: str, calls: list[str]) -> None:
    if {"malloc", "free"}.intersection(calls):
        raise RefusedError(f"{short(name)} uses device-side malloc, whose heap cannot be saved")
    if any(re.search("LaunchDevice|GraphLaunch", call) for call in calls):
        raise RefusedError(f"{short(name)} makes device-side launches")
