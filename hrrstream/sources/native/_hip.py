"""The `hip` source.

native_ring/sources/hip/calls.def is the table of calls and their fields. Calls that fail are tested
against the real HIP 5.2 runtime with no GPU, and calls that succeed against a mock.
"""

import os
import sys
from glob import glob

from hrrstream.sources._routes import library, preloaded
from hrrstream.sources._source import Source, UnavailableError


def rocm_directories() -> list[str]:
    """Where ROCm's libraries may lie off the library path. A wheel's come first, as in PyTorch."""
    roots = [os.path.join(x, wheel) for wheel in ("torch", "_rocm_sdk_core") for x in sys.path]
    roots += [os.environ.get("ROCM_PATH", "/opt/rocm"), sys.prefix]
    return [os.path.join(root, "lib") for root in roots]


def _find_runtime() -> None:
    from ctypes.util import find_library

    found = any(glob("libamdhip64.so*", root_dir=directory) for directory in rocm_directories())
    if not found and find_library("amdhip64") is None:
        raise UnavailableError(
            "no HIP runtime (libamdhip64) was found; install ROCm, or PyTorch for ROCm"
        )


HIP = Source(
    name="hip",
    records="HIP runtime calls",
    manual="gpu.md#amd",
    categories=("hip",),
    why_silent="the program called no shared HIP runtime, or cleared LD_PRELOAD",
    routes=(preloaded(library("hip"), used_by=("/libamdhip64",)),),
    claims_gpus=True,
    probe=_find_runtime,
)
