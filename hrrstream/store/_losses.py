"""Rows that sinks lost, from the two places where they are counted."""

from collections import Counter, defaultdict

from hrrstream.store._catalog import Catalog
from hrrstream.store._events_file import READABLE


def _by_collector(catalog: Catalog) -> dict[str, dict[str, Counter[str]]]:
    losses: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for recording in catalog.recordings:
        for sink, counts in recording.directories[0].manifest.sinks.items():
            losses[recording.collector][sink].update(counts.lost)
    # A collector also counts what a sink never got, but may die before it says so.
    for info in catalog.whole_collectors():
        for sink, causes in info.lost.items():
            losses[info.id][sink] |= Counter(causes)
    return losses


def sink_losses(catalog: Catalog) -> dict[str, dict[str, int]]:
    """By sink, then by cause."""
    total: dict[str, Counter[str]] = defaultdict(Counter)
    for sinks in _by_collector(catalog).values():
        for sink, causes in sinks.items():
            total[sink] += causes
    return {sink: dict(causes) for sink, causes in total.items() if causes}


def unattributed_losses(catalog: Catalog) -> int:
    """Rows in no file that no process's count shows: the sinks were cut off, or had no room."""
    return sum(unattributed_by_collector(catalog).values())


def unattributed_by_collector(catalog: Catalog) -> dict[str, int]:
    known: Counter[str] = Counter()
    for recording in catalog.recordings:
        known[recording.collector] += recording.survey.missing
    losses = _by_collector(catalog)
    rest = {}
    for info in catalog.whole_collectors():
        readable = [
            losses[info.id][sink].total() for sink in info.sinks if sink in READABLE.values()
        ]
        rest[info.id] = max(min(readable, default=0) - known[info.id], 0)
    return rest
