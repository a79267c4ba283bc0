"""The `roctx` source.

The whole C API is served, with its return values. `roctxNameOsThread` names the thread, and the
other naming calls become marks. A range that began before `roctxProfilerPause` still ends.
"""

from hrrstream.sources._routes import library, preloaded
from hrrstream.sources._source import Source

ROCTX = Source(
    name="roctx",
    records="ROCTx ranges and marks; needs no GPU",
    manual="sources.md#nvtx-and-roctx",
    categories=("roctx",),
    why_silent="the program called no shared ROCTx library, or cleared LD_PRELOAD",
    default=True,
    routes=(preloaded(library("roctx"), used_by=("/libroctx64", "/librocprofiler-sdk-roctx")),),
)
