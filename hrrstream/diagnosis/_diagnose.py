"""From a capture or an address to findings."""

import time
from collections.abc import Sequence

from hrrstream.analysis._caveats import losses, missing_ranks
from hrrstream.analysis._selection import Selection
from hrrstream.diagnosis._digest import Digest
from hrrstream.diagnosis._history import digest_selection, digest_stream
from hrrstream.diagnosis._verdict import judge
from hrrstream.live._states import Snapshot
from hrrstream.live._stored import current_states
from hrrstream.live.client._endpoint import Endpoint
from hrrstream.model._filter import Filter
from hrrstream.model._finding import Finding


def diagnose_selection(
    selection: Selection,
    snapshots: Sequence[Snapshot] | None = None,
    digests: list[Digest] | None = None,
) -> list[Finding]:
    """Without `snapshots`, which running collectors give, the states come from the files."""
    if snapshots is None:
        states = current_states(selection.capture)
    else:
        # A process that is in several captures counts once.
        states = list({x.process.process: x for each in snapshots for x in each.states}.values())
    digests = digest_selection(selection) if digests is None else digests
    findings = judge(states, digests, selection.caveats())
    return _within(findings, selection.filter)


def diagnose_endpoint(endpoint: Endpoint, last_ns: int | None) -> list[Finding]:
    snapshot = endpoint.snapshot(stacks=True)
    states = snapshot.states
    now = max((state.as_of_ts for state in states), default=time.time_ns())
    wanted = Filter(start_ts=None if last_ns is None else now - last_ns)
    digests, gaps = digest_stream(endpoint, states, wanted)
    processes = [state.process for state in states]
    caveats = [*losses(processes), *missing_ranks(processes), *gaps, *snapshot.notices]
    return judge(states, digests, caveats)


def _within(findings: list[Finding], window: Filter) -> list[Finding]:
    """Drops the findings past the window, which arise since states are from the capture's end."""
    end = window.end_ts
    return [x for x in findings if end is None or x.ts is None or x.ts <= end]
