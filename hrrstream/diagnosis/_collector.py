"""`hs.Collector`, and the diagnosis that it is handed for stalls."""

from pathlib import Path

from hrrstream.collector._collector import CollectorBase
from hrrstream.model._finding import Finding


def diagnose_stall(output: Path) -> list[Finding]:
    # Most collectors never see a stall, and should not pay for loading the detectors.
    from hrrstream.diagnosis._now import failures_now
    from hrrstream.live._access import Access
    from hrrstream.live.client._endpoint import open_endpoint

    states = open_endpoint(output, Access()).snapshot(stacks=True).states
    return failures_now(states, str(output))


class Collector(CollectorBase):
    """Collects this process, and every child that is given `env`, into `output`.

    Use it with `with`, with `async with` on trio or asyncio, or through `start` and `close`.
    It runs on threads of its own and leaves the host's loop, signals and logging alone.
    The options are those of `hrrstream capture`; a number for a duration is in seconds.
    `on_stall` may also be a function, which is given the Finding on a thread of the collector.
    """

    def _diagnose(self, output: Path) -> list[Finding]:
        return diagnose_stall(output)
