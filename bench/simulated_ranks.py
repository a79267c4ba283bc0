"""The batches of a data parallel job that is too large to run, with a culprit planted in it."""

import time
from collections.abc import Iterator

import hrrstream as hs
from hrrstream.model._builder import BatchBuilder

STEPS = 20
_RANKS_A_HOST = 8
_MS = 10**6
_SPANS = {"step": "step", "load": "user", "forward": "user", "backward": "user"}
_SPANS["all_reduce"] = "collective"


class SimulatedJob:
    """If it `hangs`, the culprit never gets its last data. Or else it is slow in every step."""

    def __init__(self, ranks: int, *, hangs: bool) -> None:
        self.ranks, self.culprit, self._hangs = ranks, ranks * 7 // 9, hangs
        self._start = time.time_ns() - 60_000 * _MS

    def hosts(self) -> Iterator[tuple[str, range]]:
        for number, first in enumerate(range(0, self.ranks, _RANKS_A_HOST)):
            yield f"node{number}", range(first, min(first + _RANKS_A_HOST, self.ranks))

    def batch(self, rank: int, host: str, collector: str, *, ended: bool = True) -> hs.Batch:
        """All that a rank recorded. A hung job has `ended` by being killed."""
        rows, now = BatchBuilder(), self._start
        loading = 30 if rank == self.culprit and not self._hangs else 5
        for step in range(STEPS):
            loaded = now + loading * _MS + (step * 7919 + rank * 104729) % _MS
            self._add(rows, rank, step, "load", now, loaded)
            self._add(rows, rank, step, "forward", loaded, loaded + 20 * _MS)
            self._add(rows, rank, step, "backward", loaded + 20 * _MS, loaded + 60 * _MS)
            self._add(rows, rank, step, "all_reduce", loaded + 60 * _MS, now + 100 * _MS)
            self._add(rows, rank, step, "step", now, now := now + 100 * _MS)
        rows.add("counter", "process", "rss_bytes", now, tid=1000 + rank, value=2**30)
        fate = {"exit_code": 0, "complete": True, "end_ts": now}
        unended = rows if ended else BatchBuilder()
        if self._hangs:
            fate = {"signal": 9, "end_ts": now + 50_000 * _MS} if ended else {}
            self._add(unended, rank, STEPS, "step", now, None)
            place = "load" if rank == self.culprit else "all_reduce"
            self._add(unended, rank, STEPS, place, now + _MS, None)
        about = {"rank": rank, "world_size": self.ranks, "start_ts": self._start, **fate}
        about |= {"command": ["python", "train.py"], "threads": {1000 + rank: "MainThread"}}
        process = hs.Process(
            process=rank + 1, host=host, pid=1000 + rank, events=len(rows), **about
        )
        batch = rows.finish(process, collector, 0, first_seq=0, final=ended)
        return batch if ended else batch._replace(open_table=unended.take_table(0))

    def _add(
        self, rows: BatchBuilder, rank: int, step: int, name: str, start: int, end: int | None
    ) -> None:
        first_id, args = step * len(_SPANS) + 1, None
        place = {"tid": 1000 + rank, "id": first_id + list(_SPANS).index(name), "parent": first_id}
        if name == "step":
            place["parent"], args = None, {"step": step}
        elif name == "all_reduce":
            args = {"group": "0", "members": f"0-{self.ranks - 1}", "number": step + 1, "bytes": 64}
        rows.add("span", _SPANS[name], name, start, dur=end and end - start, args=args, **place)
