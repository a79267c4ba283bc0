"""From a capture or an address to findings."""

import contextlib
import os
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

from hrrstream.analysis._capture import SqlCapture
from hrrstream.analysis._caveats import losses, missing_ranks
from hrrstream.analysis._selection import Selection
from hrrstream.diagnosis._digest import Digest
from hrrstream.diagnosis._history import digest_selection, digest_stream
from hrrstream.diagnosis._verdict import judge
from hrrstream.diagnosis.failures._waiting import HALTED_NS
from hrrstream.live._states import ProcessState, Snapshot
from hrrstream.live._stored import current_states
from hrrstream.live.client._endpoint import Endpoint
from hrrstream.model._errors import CaptureWarning, Error
from hrrstream.model._filter import Filter
from hrrstream.model._finding import Finding

# `status` has to be quick, so it reads the longest of these windows that has few enough rows.
_RECENT_NS = (600 * 10**9, 60 * 10**9, 6 * 10**9)
_MOST_ROWS_READ, _MOST_ROWS_FETCHED = 20_000_000, 5_000_000
# Without this limit, each collector of a large job would read the files of all the others.
_MOST_PROCESSES_AT_CLOSE = 1024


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


def failures_now(
    states: Sequence[ProcessState], address: str | None = None, endpoint: Endpoint | None = None
) -> list[Finding]:
    """The failures that `diagnose` would name, for `status` and `top`.

    History is read only if something is amiss, and only where `address` or `endpoint` lead to it.
    """
    has_ranks = any(state.process.rank is not None for state in states)
    principal = (x for x in states if x.process.rank is not None or not has_ranks)
    since = max((ts for state in principal if (ts := _trouble_since(state))), default=None)
    if since is None:
        return []
    digests = []
    if address and os.path.isdir(address):
        with warnings.catch_warnings(action="ignore", category=CaptureWarning):
            digests = digest_selection(_recent(SqlCapture(address), since))
    elif endpoint and sum(state.process.events for state in states) <= _MOST_ROWS_FETCHED:
        digests, _ = digest_stream(endpoint, states, Filter(start_ts=since - _RECENT_NS[0]))
    return judge(states, digests, failures_only=True)


def first_failure(directory: Path) -> Finding | None:
    """Finds the failure to print as a capture closes. It gives up rather than fail or be slow."""
    quiet = warnings.catch_warnings(action="ignore", category=CaptureWarning)
    with quiet, contextlib.suppress(Error, OSError):
        capture = SqlCapture(directory)
        if len(capture._inventory.recordings) <= _MOST_PROCESSES_AT_CLOSE:
            states = current_states(capture)
            findings = failures_now(states, str(directory))
            # The closing lines already say that a lone process exited or was killed.
            several = len({state.process.rank for state in states} - {None}) > 1
            telling = (x for x in findings if several or x.kind != "crash" or len(x.evidence) > 1)
            return next((x for x in telling if x.severity == "error"), None)
    return None


def _recent(capture: SqlCapture, since: int) -> Selection:
    pasts = [Selection(capture, Filter(start_ts=since - length)) for length in _RECENT_NS]
    return next((x for x in pasts if x.estimated_rows() <= _MOST_ROWS_READ), pasts[-1])


def _trouble_since(state: ProcessState) -> int | None:
    if state.process.signal or state.process.exit_code:
        return state.last_event_ts or state.as_of_ts
    if state.state == "dead":
        return state.open[-1].ts if state.open else None
    newest = state.open[-1].ts if state.open else state.last_event_ts
    return newest if newest and state.as_of_ts - newest >= HALTED_NS else None
