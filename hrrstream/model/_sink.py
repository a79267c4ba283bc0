"""The sink protocol: what a sink is, what it is told when it is opened, and its event loop."""

import inspect
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal

import msgspec

# A written row should be flushed within a second. Starting early leaves the flush time to finish.
FLUSH_SECONDS = 0.8


def _start_plain_thread(body: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=body, daemon=True)
    thread.start()
    return thread


class SinkContext(msgspec.Struct, frozen=True, kw_only=True):
    """The argument of a sink's optional `open`."""

    output: Path
    """The capture's directory. It exists."""
    collector: str
    """The id of the collector, or of whatever else writes this capture."""
    host: str
    warn: Callable[[str], None]
    """Tells the user something, once for each distinct text. Safe from any thread."""
    count_lost: Callable[[str, int], None]
    """Counts rows that this sink could not deliver, by cause. Safe from any thread."""
    keep_ns: int | None = None
    """File sinks delete what is older than this."""
    max_bytes: int | None = None
    """File sinks delete the oldest files to stay under this."""
    start_task: Callable[[Callable[[], Awaitable[object]]], None] | None = None
    """For async sinks: runs a task on the sink's loop, cancelled after `close` returns."""
    set_latency: Callable[[float | None], None] = lambda seconds: None
    """Asks for batches within this many seconds; None withdraws the request."""
    sync: Callable[[], Awaitable[None]] | None = None
    """For trio sinks: returns once the file sinks have written all that was handed out."""
    start_thread: Callable[[Callable[[], None]], threading.Thread] = _start_plain_thread
    """Runs a function on a daemon thread whose events are ignored, like those of the sink's own."""
    losses: Callable[[], dict[str, dict[str, int]]] = dict
    """The rows that each sink, this one included, has lost so far, by cause."""
    announce: Callable[[str], None] = lambda address: None
    """Tells the user an address at which the sink listens. Call it in `open`."""
    is_cut_off: Callable[[], bool] = lambda: False
    """Whether the collector has given up on the sink, and has counted what it holds as lost."""
    pace: Callable[[float], bool] = lambda seconds: True
    """Takes the seconds just spent in Python, and sleeps so that they are a small share of all.

    It returns false, without sleeping, while a flush or the capture's end waits for the sink.
    """
    replaying: bool = False
    """Whether the rows come from a stored capture, so that no job is waiting."""


def is_sink(candidate: object) -> bool:
    return all(callable(getattr(candidate, method, None)) for method in ("write", "close"))


def is_durable(sink: object) -> bool:
    """Whether it is a file sink: what it has written outlives the collector."""
    return bool(getattr(sink, "durable", False))


def loop_of(sink: object) -> Literal["asyncio", "trio"] | None:
    if getattr(sink, "loop", None) == "asyncio":
        return "asyncio"
    methods = (getattr(sink, name, None) for name in ("open", "write", "flush", "close"))
    return "trio" if any(map(inspect.iscoroutinefunction, methods)) else None
