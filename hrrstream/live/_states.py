"""Where each process is, kept up to date from its batches."""

from collections.abc import Iterable

import msgspec

from hrrstream.live._causes import Causes
from hrrstream.live._protocol import Liveness
from hrrstream.model._batch import Batch
from hrrstream.model._categories import PROCESS
from hrrstream.model._roles import DATA_LOADER, LAUNCHER, WORKER
from hrrstream.model._structs import Process, Record
from hrrstream.store.format._clocks import Clock

_MOST_COUNTERS = 256
"""The category `process` may have as many again, so that other counters cannot crowd it out."""

Launch = tuple[str | None, str | None, int | None, int | None]


class ProcessState(msgspec.Struct, kw_only=True):
    """One process at one moment."""

    process: Process
    state: Liveness
    as_of_ts: int
    """The moment, by the process's own clock: now, its end, or the last that is known of it."""
    open: list[Record]
    """Its open spans, oldest first, without the span of the process itself."""
    unwound: list[Record] = []
    """The spans that its last exception left, if it failed and was read from disk."""
    last_event_ts: int | None = None
    rss_bytes: int | None = None
    counters: list[Record] = []
    stacks: list[Record] = []
    """The latest `stack` row of each thread, the main thread's first. Compare with `moved_ts`."""
    crashes: list[Record] = []
    """Its `crash` rows, oldest first."""
    moved_ts: int | None = None
    """The main thread's last event, apart from gc. It may have left a stack that is older."""
    stored: bool = False
    """The state was read from disk, because no collector answered for the process."""


class Snapshot(msgspec.Struct):
    """All the processes behind an address, and what limits the view."""

    states: list[ProcessState] = []
    notices: list[str] = []


class Progress:
    """What is worth keeping of one process's batches."""

    def __init__(self, batch: Batch) -> None:
        self.open = batch._open_batch()
        self.final = False
        self.last_event_ts: int | None = None
        self.last_row_ts: int | None = None
        self.moved_ts = batch._moved_ts
        self.causes = Causes()
        self.counters: dict[tuple[str, str, str | None], Record] = {}

    @property
    def process(self) -> Process:
        return self.open.process

    @property
    def rss_bytes(self) -> int | None:
        reading = self.counters.get((PROCESS, "rss_bytes", None))
        value = (reading and reading.value) or 0
        return int(value) if 0 < value < 2**63 else None  # A job can write this counter too.

    def update(self, batch: Batch) -> None:
        self.final = batch.final
        # At the end, the spans that were open have become rows.
        self.open = batch._unfinished() if batch.final else batch._open_batch()
        self.note_rows(batch)

    def note_rows(self, batch: Batch) -> None:
        """Takes batches in any order."""
        self.moved_ts = latest(self.moved_ts, batch._moved_ts)
        if not len(batch):
            return
        self.causes = self.causes.updated(batch)
        self.last_event_ts = latest(self.last_event_ts, batch._last_event_ts)
        self.last_row_ts = latest(self.last_row_ts, batch.end_ts)
        for counter in batch.latest_counters():
            key = counter.category, counter.name, counter.track
            if known := self.counters.get(key):
                if counter.ts >= known.ts:
                    self.counters[key] = counter
            elif len(self.counters) < _MOST_COUNTERS * (2 if counter.category == PROCESS else 1):
                self.counters[key] = counter

    def state(self, state: Liveness, as_of_ts: int) -> ProcessState:
        facts = self.last_event_ts, self.rss_bytes, self.counters.values()
        return make_state(self.open, state, as_of_ts, *facts, self.causes, self.moved_ts)


def launch_of(process: Process) -> Launch:
    return process.job, process.step, process.attempt, process.world_size


def rank_precedence(state: ProcessState) -> tuple[int, ...]:
    """A sort key. Of the processes that share a rank, the least one stands for that rank."""
    process = state.process
    done = state.state == "dead" and not (state.open or process.signal or process.exit_code)
    # A Python that only runs another in its place looks like a rank with one worker.
    quiet, aside = state.last_event_ts is None, process.role in (LAUNCHER, DATA_LOADER)
    return aside, quiet, process.role == WORKER, done, process.start_ts or 0


def make_state(
    spans: Batch,
    state: Liveness,
    as_of_ts: int,
    last_event_ts: int | None,
    rss_bytes: int | None,
    counters: Iterable[Record],
    causes: Causes,
    moved_ts: int | None,
) -> ProcessState:
    """`spans` has the open spans as its rows."""
    if places := [span for span in spans if span.category != PROCESS]:
        places.sort(key=lambda span: span.ts)
        last_event_ts = latest(last_event_ts, places[-1].ts)
    return ProcessState(
        process=spans.process,
        state=state,
        as_of_ts=max(as_of_ts, last_event_ts or as_of_ts),
        open=places,
        last_event_ts=last_event_ts,
        rss_bytes=rss_bytes,
        counters=list(counters),
        stacks=causes.stacks,
        crashes=causes.crashes,
        moved_ts=moved_ts,
    )


def shifted(state: ProcessState, clock: Clock | None) -> ProcessState:
    """The same state, with its times on the reference's clock."""
    if clock is None or not (clock.offset_ns or clock.drift):
        return state
    replace, process = msgspec.structs.replace, state.process

    def moved(ts: int | None) -> int | None:
        return None if ts is None else clock.aligned(ts)

    return replace(
        state,
        process=replace(process, start_ts=moved(process.start_ts), end_ts=moved(process.end_ts)),
        as_of_ts=moved(state.as_of_ts),
        last_event_ts=moved(state.last_event_ts),
        open=[replace(span, ts=moved(span.ts)) for span in state.open],
        counters=[replace(counter, ts=moved(counter.ts)) for counter in state.counters],
        stacks=[replace(stack, ts=moved(stack.ts)) for stack in state.stacks],
        crashes=[replace(crash, ts=moved(crash.ts)) for crash in state.crashes],
        moved_ts=moved(state.moved_ts),
    )


def latest(*times: int | None) -> int | None:
    known = [ts for ts in times if ts is not None]
    return max(known) if known else None
