"""The `rocm` source: a tool for AMD's rocprofiler-sdk.

ROCm aborts a process in which the SDK or a listed tool does not load. So that is checked here
before the job starts, and by native_ring/sources/rocm/guard.cpp in each process. A process that
drops LD_PRELOAD and keeps the variable has only the first check. At exit the SDK may wait for work
in flight, so a hung kernel can keep a process alive. With `c10d`, operations on AMD's GPUs are
`queued`.

The tests use a mock of the SDK, whose layouts are checked against the headers of HIP 7.1 and
rocprofiler-sdk 1.2.1 from Triton's wheel. That wheel lacks the payloads of dispatches, copies and
streams. They were compared with the SDK's source, and are tested where ROCM_PATH has them.
"""

import functools
import os
import subprocess
import sys
from glob import glob

from hrrstream.sources._routes import ListVariable, library, preloaded
from hrrstream.sources._source import Source, UnavailableError
from hrrstream.sources.native._hip import rocm_directories

_SDK = "librocprofiler-sdk.so"
_UNTRIED = "This source has not been run on AMD hardware"

# The probe runs in a child, so that AMD's libraries never enter the collector.
_PROBE = """
import ctypes, os, sys
try:
    sdk, tool = (ctypes.CDLL(path, os.RTLD_LAZY) for path in sys.argv[1:])
except OSError as error:
    sys.exit(str(error))
version = [ctypes.c_uint32() for _ in range(3)]
if hasattr(sdk, "rocprofiler_get_version"):
    sdk.rocprofiler_get_version(*map(ctypes.byref, version))
    print(*(part.value for part in version), sep=".")
"""


def _locate_sdk() -> str:
    """The SDK that AMD's register library would load: the one beside it, or else by name."""
    if chosen := os.environ.get("ROCPROFILER_REGISTER_LIBRARY"):
        return chosen
    for directory in rocm_directories():
        if names := glob(f"{_SDK}*", root_dir=directory):
            return os.path.join(directory, min(names, key=len))
        if glob("librocprofiler-register.so*", root_dir=directory):
            if "-packages/" in directory:
                raise UnavailableError(
                    f"the ROCm in {directory} has no {_SDK}; install a PyTorch that brings it, or "
                    "use `--trace hip`"
                )
            break
    return _SDK


def _load_sdk() -> str:
    """Returns the SDK's path and version, if both it and our tool load."""
    sdk = _locate_sdk()
    command = [sys.executable, "-I", "-S", "-c", _PROBE, sdk, str(_TOOL.path)]
    try:
        probe = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"{sdk} did not load within 20 s; check `rocminfo`") from None
    version, error = (_last_line(output) for output in (probe.stdout, probe.stderr))
    if probe.returncode and error.startswith(f"{_SDK}: cannot open"):
        raise UnavailableError(
            f"no {_SDK} was found; install ROCm 7's rocprofiler-sdk and set ROCM_PATH, or use "
            "`--trace hip`"
        )
    if probe.returncode:
        raise UnavailableError(f"{sdk} does not load ({error or 'it crashed'}); install it again")
    if version and not version.startswith("1."):
        raise UnavailableError(
            f"{sdk} is version {version}, and 1.x (ROCm 7) is needed; use `--trace hip`"
        )
    return f"{sdk} {version}".strip()


def _last_line(output: bytes) -> str:
    return os.fsdecode(output).strip().rpartition("\n")[2]


@functools.cache
def _why_unsafe() -> str | None:
    """With the variable set, an SDK or a tool that does not load aborts the job."""
    try:
        _load_sdk()
    except UnavailableError as error:
        return str(error)
    return None


def _check() -> str:
    try:
        return f"{_load_sdk()}. {_UNTRIED}"
    except UnavailableError as error:
        raise UnavailableError(f"{error}. {_UNTRIED}") from None


_TOOL = ListVariable(
    "ROCP_TOOL_LIBRARIES",
    library("rocm"),
    used_by=("/libamdhip64",),
    ends_with_colon=True,  # ROCm 7.0 ignores what follows the last one.
    why_unsafe=_why_unsafe,
)

ROCM = Source(
    name="rocm",
    records="kernels and copies of AMD GPUs",
    manual="gpu.md#amd",
    categories=("kernel", "memcpy"),
    why_silent="the program ran nothing on an AMD GPU, or its HIP was built without "
    "rocprofiler-register, as Debian's and conda-forge's are; those need `--trace hip`",
    routes=(_TOOL, preloaded(library("rocm_guard"))),
    claims_gpus=True,
    probe=_check,
)
