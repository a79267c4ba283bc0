"""Makes each process's digest, from a capture's files or from a live address."""

import functools
from collections.abc import Iterable, Iterator

from hrrstream.analysis._selection import Selection
from hrrstream.diagnosis._digest import Cut, Digest
from hrrstream.diagnosis._digester import SCAN, Budget, Digester
from hrrstream.live._feed import FeedEnded, Gap
from hrrstream.live._states import ProcessState, latest
from hrrstream.live.client._endpoint import Endpoint, open_feed
from hrrstream.model._batch import Batch
from hrrstream.model._filter import Filter

# Once rows are known to be missing, the stream may never get as far as the states say.
_PATIENCE_SECONDS, _PATIENCE_AFTER_GAP_SECONDS = 15.0, 1.0


def digest_selection(selection: Selection, cut: Cut = Cut.AT_STEPS_OR_ROUNDS) -> list[Digest]:
    budget = Budget.shared_by(len(selection.processes))
    return list(selection.map(functools.partial(_digests, budget, cut)))


def _digests(budget: Budget, cut: Cut, selection: Selection) -> Iterator[Digest]:
    for process in selection.processes:
        digester = Digester(process, budget, cut)
        for batch in selection.batches(process, with_open_spans=True, scan=SCAN):
            digester.add(batch)
        yield digester.finish()


def digest_stream(
    endpoint: Endpoint, states: Iterable[ProcessState], wanted: Filter
) -> tuple[list[Digest], list[str]]:
    """Digests each stream as far as its state has got. Also returns notices of missing rows."""
    recent = (x for x in states if x.process.events and _has_rows_since(x, wanted.start_ts))
    awaited = {x.process.process: x.process.events for x in recent}
    budget = Budget.shared_by(len(awaited), at_once=len(awaited))
    digesters: dict[int, Digester] = {}
    notices: list[str] = []
    patience = _PATIENCE_SECONDS
    feed = open_feed(endpoint, Filter(), from_start=True, since_ts=wanted.start_ts)
    try:
        while awaited and (item := feed.take(patience)) is not None:
            if isinstance(item, Batch):
                process = item.process.process
                if process not in digesters:
                    digesters[process] = Digester(item.process, budget)
                digesters[process].add(item._filter(wanted))
                if item.next_seq >= awaited.get(process, 0):
                    awaited.pop(process, None)
            elif isinstance(item, Gap):
                notices.append(f"{item.count:,} earlier events could not be read: {item.cause}")
                patience = _PATIENCE_AFTER_GAP_SECONDS
    except FeedEnded:
        pass
    finally:
        feed.close()
    if awaited and not notices:
        notices.append(f"the latest events of {len(awaited):,} of the processes did not arrive")
    return [digester.finish() for digester in digesters.values()], notices


def _has_rows_since(state: ProcessState, ts: int | None) -> bool:
    observed = (row.ts for row in (*state.counters, *state.stacks))
    last = latest(state.process.end_ts, state.last_event_ts, *observed)
    return ts is None or last is None or last >= ts
