"""The `cuda` and `cuda-api` sources, which one library serves.

native_ring/sources/cuda/kinds.hpp says which switches of CUPTI a job survives. These limits follow:

- A burst begins and ends only between calls that make or launch graphs, and such a call can wait a
  few milliseconds for that. A launch at a burst's edge may be left out, or recorded as a whole
  graph.
- If one thread makes a graph in a burst while another is blocked in a graph's launch for over 1 s,
  graphs are traced kernel by kernel from then on, and stay slow.
- A process that began with whole graphs or sampling gets `cuda-api` only if it began with that too.
  Its calls are sampled as well, but before CUPTI 13.5 their callbacks stay on between bursts.
- From CUPTI 13.5 on, sampling can also begin after CUDA has started.

We are CUPTI's only client even from CUDA 13.3, which can serve several. A later tool that asks to
share it is refused, since CUPTI cannot go from one client to several. `jax.profiler` then comes in
alone, and a tool that cannot do so has to run without this source.
"""

import os
import subprocess
import sys

from hrrstream.sources._routes import ExclusiveVariable, library
from hrrstream.sources._source import Option, Source, UnavailableError

_INJECTION = ExclusiveVariable(
    "CUDA_INJECTION64_PATH",
    library("cuda"),
    late_start="hrrs_cuda_start_if_initialized",
    used_by=("/libcuda.so",),
)

# The probe runs in a child, so that NVIDIA's libraries never enter the collector.
_PROBE = """
import ctypes, sys
probe = ctypes.CDLL(sys.argv[1]).hrrs_cuda_probe
text = ctypes.create_string_buffer(4096)
works = probe(text, ctypes.c_size_t(len(text)))
sys.stdout.buffer.write(text.value)
sys.exit(not works)
"""


def _find_cupti() -> str:
    command = [sys.executable, "-I", "-c", _PROBE, str(_INJECTION.path)]
    try:
        probe = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    except subprocess.TimeoutExpired:
        raise UnavailableError(
            "NVIDIA's libraries did not load within 20 s; check `nvidia-smi`"
        ) from None
    detail = os.fsdecode(probe.stdout) or "NVIDIA's libraries failed to load; check `nvidia-smi`"
    if probe.returncode:
        raise UnavailableError(detail)
    return detail


CUDA = Source(
    name="cuda",
    records="kernels, copies and sets",
    manual="gpu.md",
    categories=("kernel", "memcpy", "memset"),
    why_silent="the program ran no kernel, copy or set on an NVIDIA GPU",
    options=(
        Option(
            name="cuda_graphs",
            metavar="HOW",
            help="trace cuda, and record a CUDA graph as its kernels (the default), or whole, "
            "which costs much less",
            choices=("kernels", "whole"),
            implies_source=True,
        ),
        Option(
            name="cuda_sample",
            metavar="BURST/PERIOD",
            help="trace cuda only in bursts, such as 2s/60s; with 2s/never, only on request",
            implies_source=True,
        ),
    ),
    routes=(_INJECTION,),
    claims_gpus=True,
    probe=_find_cupti,
)

CUDA_API = Source(
    name="cuda-api",
    records="CUDA runtime and driver calls",
    manual="gpu.md#gpu-work",
    categories=("cuda",),
    why_silent="the program made no CUDA call",
    implies=("cuda",),
    routes=(_INJECTION,),
    probe=_find_cupti,
)
