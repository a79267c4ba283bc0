"""How much GPU work to record, as `--cuda-graphs` and `--cuda-sample` ask."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hrrstream.model._errors import UsageError
from hrrstream.model._text import format_duration, parse_duration

# Switching CUPTI on and off takes milliseconds, so a shorter burst would mostly record that.
SHORTEST_BURST_NS, LONGEST_BURST_NS = 10**7, 86400 * 10**9


class GpuPlan(NamedTuple):
    """How much GPU work a collector asks for. The job reads it from the collector's buffers."""

    whole_graphs: bool = False
    burst_ns: int = 0
    """The length of a burst, or 0 if work is recorded all the time."""
    period_ns: int = 0
    """The time from one burst's start to the next, or 0 if bursts come only on request."""

    @property
    def takes_bursts(self) -> bool:
        return self.whole_graphs or bool(self.burst_ns)

    @classmethod
    def from_options(cls, options: Mapping[str, Sequence[str]]) -> "GpuPlan":
        sample = ",".join(options["cuda_sample"])
        return cls("whole" in options["cuda_graphs"], *(_parse_sample(sample) if sample else ()))

    def explain_silence(self) -> str:
        return (
            f"the program ran no GPU work during a burst. Bursts come {self._when()} when "
            "`hrrstream trigger` asks for one"
        )

    def _when(self) -> str:
        return f"every {format_duration(self.period_ns)}, and" if self.period_ns else "only"


def _parse_sample(text: str) -> tuple[int, int]:
    burst, _, period = text.partition("/")
    is_scheduled = period.strip().lower() != "never"
    try:
        burst_ns, period_ns = parse_duration(burst), parse_duration(period) if is_scheduled else 0
    except UsageError:
        raise UsageError(
            "--cuda-sample takes the length of a burst and how often one begins, such as 2s/60s "
            f"or 2s/never, not {text!r}"
        ) from None
    if not SHORTEST_BURST_NS <= burst_ns <= LONGEST_BURST_NS:
        least, most = map(format_duration, (SHORTEST_BURST_NS, LONGEST_BURST_NS))
        raise UsageError(f"a burst of --cuda-sample lasts from {least} to {most}, not {burst}")
    if is_scheduled and not burst_ns < period_ns <= 365 * LONGEST_BURST_NS:
        raise UsageError(
            f"the period in --cuda-sample {text} must be longer than the burst, and at most a "
            "year. To record all the time, use plain `--trace cuda`"
        )
    return burst_ns, period_ns
