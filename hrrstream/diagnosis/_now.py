"""What has failed so far, told quickly: for `status`, `top` and the end of a capture."""

import contextlib
import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from hrrstream.analysis._capture import SqlCapture
from hrrstream.analysis._selection import Selection
from hrrstream.diagnosis.failures._waiting import HALTED_NS
from hrrstream.live._states import ProcessState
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
    # A healthy job's `status` is spared the time that the detectors take to load.
    from hrrstream.diagnosis._history import digest_selection, digest_stream
    from hrrstream.diagnosis._verdict import judge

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
    if sum(process.events for process in capture.processes) <= _MOST_ROWS_READ:
        return pasts[0]  # An estimate would read the last batch of every process.
    return next((x for x in pasts if x.estimated_rows() <= _MOST_ROWS_READ), pasts[-1])


def _trouble_since(state: ProcessState) -> int | None:
    if state.process.signal or state.process.exit_code:
        return state.last_event_ts or state.as_of_ts
    if state.state == "dead":
        return state.open[-1].ts if state.open else None
    newest = state.open[-1].ts if state.open else state.last_event_ts
    return newest if newest and state.as_of_ts - newest >= HALTED_NS else None
