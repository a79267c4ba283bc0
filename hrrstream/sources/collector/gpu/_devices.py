"""GPUs' device files: whether this machine has any, and which of them a process has open."""

import contextlib
import os
import re
from collections import Counter

ROOT_VARIABLE = "HRRSTREAM_GPU_ROOT"
# Under WSL, an NVIDIA GPU is reached through /dev/dxg.
NVIDIA_CONTROLS = ("nvidiactl", "dxg")
AMD_CONTROL = "kfd"

_NODE = re.compile(r"/dev/(?:dri/)?(nvidia\d+|nvidiactl|dxg|kfd|renderD\d+)$")

OpenNodes = dict[int, dict[str, int]]
"""For each pid, how many descriptors it has for each device file, such as `nvidia0`."""


def root() -> str:
    """The directory that holds `dev` and `sys`."""
    return os.environ.get(ROOT_VARIABLE) or "/"


def exists(*nodes: str) -> bool:
    return any(os.path.exists(os.path.join(root(), "dev", node)) for node in nodes)


def open_nodes(pid: int) -> dict[str, int]:
    """Counts a process's open GPU files. It finds none without a compute driver, or permission."""
    found: Counter[str] = Counter()
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                if node := _NODE.search(os.readlink(f"/proc/{pid}/fd/{descriptor}")):
                    found[node[1]] += 1
    return dict(found) if found.keys() & {*NVIDIA_CONTROLS, AMD_CONTROL} else {}
