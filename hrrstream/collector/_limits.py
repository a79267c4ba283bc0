"""The bounds and clocks of a collector that users do not choose. Tests pass their own."""

from collections.abc import Callable

import msgspec

from hrrstream.collector.delivery._limits import DeliveryLimits
from hrrstream.collector.processes._monitor import Probes
from hrrstream.system._threads import Stopwatch


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    probes: Probes = Probes()
    delivery: DeliveryLimits = msgspec.field(default_factory=DeliveryLimits)
    drain_silence_seconds: float = 30.0
    """At the end, a drain that makes no progress for this long is given up on."""
    drain_stopwatch: Callable[[], Stopwatch] = Stopwatch
