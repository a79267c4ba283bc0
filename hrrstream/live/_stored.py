"""What viewers take from a capture's files: its past, and the last state of its processes."""

import functools
import heapq
import itertools
import signal
import time
from collections.abc import Collection, Container, Iterator
from pathlib import Path

from hrrstream.live._feed import Feed, Gap
from hrrstream.live._liveness import inspect
from hrrstream.live._protocol import Liveness, Positions
from hrrstream.live._states import ProcessState, Progress, latest
from hrrstream.live._unwinding import unwound_spans
from hrrstream.model._batch import Batch
from hrrstream.model._categories import CRASH, STACK
from hrrstream.model._coalesce import cut_by_time
from hrrstream.model._filter import Filter
from hrrstream.model._frame import ArgsOfInterest
from hrrstream.model._structs import Process
from hrrstream.store.format._layout import holds_capture, is_excerpt
from hrrstream.store.read._capture import StoredCapture
from hrrstream.store.read._inventory import Inventory, process_order
from hrrstream.store.read._piecemeal import PiecemealInventory
from hrrstream.store.read._recording import Recording
from hrrstream.store.read._scan import Scan

_Stored = tuple[str, ProcessState]
"""A state, and the collector that stored it."""
NOT_STORED = "they are not in the capture's files"
# Other threads' rows can bury a thread's crash, or the stack of one that hangs. These limit the
# backward search for them, in rows over all processes. A manifest lists the crashes too, unless it
# was written before them or by an earlier release.
_ROWS_FOR_CRASHES, _ROWS_FOR_STACKS = 2_000_000, 100_000_000
_ROWS_A_BATCH_COSTS = 5000
_STATE_SCAN = Scan(args_of=ArgsOfInterest(categories=(CRASH, STACK)))
_TURN_NS = 250_000_000


class StoredBatches:
    """The stored batches from `positions` on, roughly in time order. It moves `positions`.

    `filter` only picks the processes. With `until`, just those streams are read, that far. With
    `start_ts`, earlier batches are skipped unread, and count as absent.
    """

    def __init__(
        self,
        output: Path,
        filter: Filter,
        positions: Positions,
        *,
        until: Positions | None = None,
        collectors: Container[str] | None = None,
        start_ts: int | None = None,
        takes_turns: bool = True,
    ) -> None:
        self.absent = 0
        """The number of rows that were passed over because no file has them."""
        self._positions = positions
        self._until = until
        self._start_ts = start_ts
        self._takes_turns = takes_turns
        found = []
        if output.is_dir() and holds_capture(output):
            # A collector reads for a viewer, and must not warn in the program that it is part of.
            found = Inventory([output], quiet=until is not None).recordings
        self._recordings = [
            recording
            for recording in found
            if filter.admits(_identity(recording))
            and (collectors is None or recording.collector in collectors)
            and (until is None or (recording.collector, _identity(recording).process) in until)
        ]

    def __iter__(self) -> Iterator[Batch]:
        # A process is opened only when its time comes, so few batches are held at once.
        heap: list[tuple[int, int, Batch | None, Iterator[Batch]]] = [
            (_identity(recording).start_ts or 0, number, None, self._batches(recording))
            for number, recording in enumerate(self._recordings)
        ]
        heapq.heapify(heap)
        while heap:
            _, number, batch, rest = heapq.heappop(heap)
            if batch is not None:
                self._advance((batch.collector, batch.process.process), batch.first_seq)
                self._positions[batch.collector, batch.process.process] = batch.next_seq
                yield batch
            if (batch := next(rest, None)) is not None:
                heapq.heappush(heap, (batch.end_ts or 0, number, batch, rest))
        for stream, seq in (self._until or {}).items():
            self._advance(stream, seq)

    def has_gap_since(self, ts: int) -> bool:
        return any(recording.has_gap_since(ts) for recording in self._recordings)

    def _advance(self, stream: tuple[str, int], seq: int) -> None:
        if (gap := seq - self._positions.get(stream, 0)) > 0:
            self.absent += 0 if is_excerpt(stream[0]) else gap
            self._positions[stream] = seq

    def _batches(self, recording: Recording) -> Iterator[Batch]:
        stream = recording.collector, _identity(recording).process
        from_seq = self._positions.get(stream, 0)
        for batch in recording.batches(from_seq=from_seq, start_ts=self._start_ts):
            beyond = 0 if self._until is None else len(batch._from_seq(self._until[stream]))
            if len(batch) > beyond:
                wanted = batch.slice(0, len(batch) - beyond)
                # A packed batch can span hours, in which other processes have rows too, so it is
                # cut by time. A filtered batch is not, as the gaps between its pieces would look
                # like missing rows.
                is_dense = len(batch) == batch.next_seq - batch.first_seq
                cuts = self._takes_turns and len(self._recordings) > 1 and is_dense
                yield from cut_by_time(wanted, _TURN_NS) if cuts else [wanted]
            if beyond:
                return


def _identity(recording: Recording) -> Process:
    """The process's row without its counts, which would take a pass over its files."""
    return recording.directories[0].manifest.row()


def feed_stored(
    feed: Feed,
    output: Path,
    filter: Filter,
    positions: Positions,
    collectors: Container[str] | None,
) -> None:
    stored = StoredBatches(
        output, filter, positions, collectors=collectors, takes_turns=feed.in_time_order
    )
    for batch in stored:
        feed.sleep(0)
        feed.put_matching(batch, filter, wait=True)
    if stored.absent:
        feed.tell(Gap(stored.absent, not filter, NOT_STORED))


def stored_states(capture: StoredCapture, known: Container[int] = ()) -> list[ProcessState]:
    """The last state of each process that is not `known` already."""
    wanted = [process for process in capture._inventory.by_process if process not in known]
    return _settled(list(capture._map(functools.partial(_last_states, len(wanted)), wanted)))


def read_stored_states(output: Path, known: Collection[int]) -> list[ProcessState]:
    """As `stored_states`, and quicker if the capture is not open yet."""
    inventory = PiecemealInventory(output)
    sharers = max(len(inventory.pids) - len(known), 1)

    def read(piece: Inventory) -> list[_Stored]:
        wanted = [process for process in piece.by_process if process not in known]
        return _last_states(sharers, StoredCapture._of(piece), wanted)

    found = sorted(inventory.map(read), key=lambda stored: process_order(stored[1].process))
    if len({state.process.process for _, state in found}) < len(found):
        # Collectors in different containers know a process by different hosts or pids.
        return stored_states(StoredCapture(output), known)
    return _settled(found)


def _settled(found: list[_Stored]) -> list[ProcessState]:
    for _, state in found:
        state.state = _liveness(state.process)
    # A collector that was killed would have noted any end before the last row that it stored.
    unended = [(key, x) for key, x in found if x.process.end_ts is None and not x.process.complete]
    last_rows = {key: x.as_of_ts for key, x in sorted(unended, key=lambda x: x[1].as_of_ts)}
    for collector, state in unended:
        state.as_of_ts = last_rows[collector]
    return [state for _, state in found]


def current_states(capture: StoredCapture) -> list[ProcessState]:
    """While its collector works, a process that stores nothing new is still where it was."""
    states = stored_states(capture)
    for state in states:
        recording = capture._inventory.by_process[state.process.process][-1]
        if state.state in ("alive", "stopped") and recording.running and not recording.survey.final:
            state.as_of_ts, state.stored = max(state.as_of_ts, time.time_ns()), False
    return states


def _last_states(sharers: int, capture: StoredCapture, wanted: list[int]) -> list[_Stored]:
    """Reads the states without their liveness, which a Dask worker on another host cannot tell."""
    recordings = (capture._inventory.by_process[process][-1] for process in wanted)
    return [(recording.collector, _last_state(recording, sharers)) for recording in recordings]


def _last_state(recording: Recording, sharers: int) -> ProcessState:
    process, rows = recording.process, 0
    scan = _STATE_SCAN if process.events > _ROWS_A_BATCH_COSTS else None
    batches = recording.batches_newest_first(scan=scan)
    newest = next(batches, None)
    progress = Progress(newest if newest and newest.final else recording.last_state())
    if newest and recording.survey.final:
        progress.open = newest._unfinished()
    for batch in itertools.chain([newest], batches) if newest else ():
        progress.note_rows(batch)
        newest_span = progress.open._last_event_ts
        placed = progress.last_event_ts or (newest_span and newest_span >= (batch.end_ts or 0))
        rows += max(len(batch), _ROWS_A_BATCH_COSTS)
        has_moved = progress.moved_ts is not None and progress.moved_ts >= (batch.start_ts or 0)
        has_stack = any(stack.tid == process.pid for stack in progress.causes.stacks)
        lacks_stack = not (has_moved or has_stack or process.exit_code == 0)
        if placed and rows * sharers > (_ROWS_FOR_STACKS if lacks_stack else _ROWS_FOR_CRASHES):
            break
    for seq in (seq for each in recording.directories for seq in each.manifest.crashes):
        if all(crash.seq != seq for crash in progress.causes.crashes):
            rest = next(filter(len, recording.batches(from_seq=seq)), None)
            if rest and rest.first_seq == seq:  # Otherwise the crash was rotated away.
                progress.causes = progress.causes.updated(rest.slice(0, 1))
    progress.open = progress.open._replace(process=process)
    as_of_ts = latest(process.end_ts, progress.last_row_ts, process.start_ts) or 0
    result = progress.state("unknown", as_of_ts)
    result.stored = True
    if process.signal == signal.SIGINT or process.exit_code:
        result.unwound = unwound_spans(recording.batches_newest_first())
    return result


def _liveness(process: Process) -> Liveness:
    if process.exit_code is not None or process.signal is not None:
        return "dead"
    state, _ = inspect(process)
    has_ended = process.end_ts is not None or process.complete
    return "dead" if state == "unknown" and has_ended else state
