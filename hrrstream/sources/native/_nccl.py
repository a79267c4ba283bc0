"""The `nccl` source.

NCCL 2.26 does not give a communicator's size, so its rows lack `group_size`, `members`, `peer` and
a reduce-scatter's `bytes`. That is the RCCL of ROCm 7.0; ROCm 7.1 has 2.27. Before 2.28, NCCL does
not say which operations are replays of a graph. RCCL turns some all-gathers into sends and
receives.
"""

import contextlib
import os
import re
from pathlib import Path

from hrrstream.model._categories import COLLECTIVE
from hrrstream.sources._routes import ExclusiveVariable, VariableTakenError, library
from hrrstream.sources._source import Option, Source

_DEFAULT_PLUGINS = ("libnccl-profiler.so", "librccl-profiler.so")


class _PluginVariable(ExclusiveVariable, frozen=True):
    """NCCL has two more ways to find a site's plugin, and our variable would override both."""

    def value(self, present: str) -> str:
        if not present and (other := self._set_in_a_file() or _plugin_on_the_library_path()):
            raise VariableTakenError(f"{self.variable} would displace another tool, {other}")
        return super().value(present)

    def _set_in_a_file(self) -> str | None:
        own_files = [os.path.expanduser(f"~/.{name}.conf") for name in ("nccl", "rccl")]
        if chosen := os.environ.get("NCCL_CONF_FILE"):
            own_files = [chosen]
        for file in (*own_files, "/etc/nccl.conf", "/etc/rccl.conf"):
            if found := re.search(rf"^{self.variable}=(.+)", _text_of(file), re.MULTILINE):
                return f"{found[1]} in {file}"
        return None


def _plugin_on_the_library_path() -> str | None:
    directories = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), "/usr/lib", "/usr/lib64"]
    cache = _text_of("/etc/ld.so.cache")
    for name in _DEFAULT_PLUGINS:
        if f"{name}\0" in cache or any(os.path.exists(Path(x, name)) for x in directories if x):
            return name
    return None


def _text_of(file: str) -> str:
    with contextlib.suppress(OSError):
        return Path(file).read_text("latin-1")
    return ""


NCCL = Source(
    name="nccl",
    records="numbered collectives, sends and receives of NCCL and RCCL, under any framework",
    manual="collectives.md#nccl",
    categories=(COLLECTIVE,),
    why_silent="the program ran no operation of NCCL or RCCL 2.26 or later on two or more ranks, "
    "or another tool is NCCL's profiler",
    auto=True,
    options=(
        Option(
            name="nccl_times",
            metavar="WHERE",
            help="where `--trace nccl` ends a row: host, once it is queued (the default); or gpu",
            variable="HRRSTREAM_NCCL_TIMES",
            choices=("host", "gpu"),
        ),
    ),
    routes=(
        _PluginVariable(
            "NCCL_PROFILER_PLUGIN",
            library("nccl"),
            used_by=("/libnccl", "/librccl"),
            other_tools=("/libnccl-profiler", "/librccl-profiler"),
        ),
    ),
)
