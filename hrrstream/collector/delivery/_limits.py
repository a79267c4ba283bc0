"""How much may wait for a sink, and for how long."""

import time
from collections.abc import Callable

import msgspec

from hrrstream.store.write._spool import RESERVED_DISK_BYTES


class DeliveryLimits(msgspec.Struct, kw_only=True):
    queue_bytes: int = 16 << 20
    """How much may wait in memory for each sink."""
    spool_bytes: int = 1 << 30
    """How much may wait on disk for each sink."""
    queue_batches: int = 200_000
    reserved_disk_bytes: int = RESERVED_DISK_BYTES
    stall_seconds: float = 10.0
    """A sink that has work and does not answer for this long has stalled."""
    stall_seconds_by_sink: dict[str, float] = {}
    """These replace `stall_seconds` for the sinks of these names."""
    spool_stall_seconds: float = 1.0
    """A write to the spool that takes longer than this counts as a fault of the disk."""
    python_share: float = 0.25
    """The fraction of the time for which a sink that paces itself may hold the GIL."""
    hurry_seconds: float = 10.0
    """A flush lifts that limit for at most this long, which is its default timeout."""
    clock: Callable[[], float] = time.monotonic
    """Stalls and the deadline of `close` are timed by this."""
