"""The `nvtx` source.

A structured payload becomes the lists and maps that its schema describes, or `end_payload` at a
range's end. Past 64 KiB or 8 levels it is replaced by a note of its size. One with unions, half
floats or pointers other than strings stays bytes. Resource names and deferred events are not
recorded.
"""

from hrrstream.sources._routes import ExclusiveVariable, library
from hrrstream.sources._source import Source

NVTX = Source(
    name="nvtx",
    records="NVTX ranges and marks; needs no GPU",
    manual="sources.md#nvtx-and-roctx",
    categories=("nvtx",),
    why_silent="the program made no NVTX call, or another tool holds NVTX_INJECTION64_PATH",
    default=True,
    routes=(
        ExclusiveVariable(
            "NVTX_INJECTION64_PATH",
            library("nvtx"),
            used_by=("/libnvToolsExt", "/libnvtx3", "/nvtx/_lib/", "/libnccl"),
        ),
    ),
)
