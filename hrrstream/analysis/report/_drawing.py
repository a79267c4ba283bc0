"""Chooses which processes the timeline draws and in how much detail, and has them encoded."""

import tempfile
from collections.abc import Callable, Container, Iterator

import msgspec

from hrrstream import _native
from hrrstream.analysis._selection import Selection
from hrrstream.analysis.report._feeding import feed
from hrrstream.analysis.report._outcome import tone
from hrrstream.live._states import ProcessState
from hrrstream.model._batch import Batch
from hrrstream.model._structs import Process

# Shared among the processes drawn, so that the page's size does not grow with the capture's.
BLOCKS, _FEWEST_BLOCKS = 300_000, 300
_FIELD_BYTES_A_BLOCK = 24
_COUNTER_POINTS, _MOST_POINTS, _FEWEST_POINTS = 32_000, 4000, 128
_ROWS_SEARCHED_BACK = 4_000_000
_MOST_PROCESSES = 1024
# The blamed processes share this fraction of the blocks, on top of their own.
_FAVOUR = 0.1

_Blamed = Callable[[], Container[int]]
"""Returns the blamed processes. It waits for the diagnosis, so it is called only when needed."""


class _Line(msgspec.Struct):
    """The part of a process's line that the static page needs too."""

    process: int
    losses: dict[str, float]
    strips: list[msgspec.Raw]
    counters: list[msgspec.Raw]


class Drawing:
    def __init__(
        self,
        selection: Selection,
        states: list[ProcessState],
        blamed: _Blamed,
        window: tuple[int, int],
        most_blocks: int,
    ) -> None:
        self._selection = selection
        self.states = _worth_drawing(states, blamed)
        self.has_earlier_counters = True
        """False if the search for readings from before the window gave up."""
        processes = [state.process for state in self.states]
        budgets = _budgets(processes, blamed, most_blocks)
        with tempfile.TemporaryFile() as scratch:
            options = _native.WriterOptions(scratch.fileno(), selection.sort_memory, *window)
            writer, drawn = _native.overview_writer(options), []
            for process in processes:
                writer.begin_process(process.process, process.threads, budgets[process.process])
                feed(writer, selection, process, self._earlier(process))
                drawn.append(writer.take())
        self.lines = b"".join(drawn)
        """One for each of `states`, as native_ring/analysis/overview/ writes them."""
        lines = msgspec.json.Decoder(_Line).decode_lines(self.lines)
        self.losses = {line.process: line.losses for line in lines}
        self.is_empty = not any(line.strips or line.counters for line in lines)

    def _earlier(self, process: Process) -> Iterator[Batch]:
        """Batches from before the window, since a counter keeps its last value into it."""
        wanted = self._selection.filter
        if wanted.start_ts is None:
            return
        before = msgspec.structs.replace(wanted, start_ts=None, end_ts=wanted.start_ts - 1)
        rows = 0
        for recording in reversed(self._selection.capture._recordings_of(process)):
            for batch in recording.batches_newest_first(end_ts=before.end_ts):
                if rows * len(self.states) > _ROWS_SEARCHED_BACK:
                    self.has_earlier_counters = False
                    return
                rows += len(batch)
                yield batch._filter(before)


def _worth_drawing(states: list[ProcessState], ask_blamed: _Blamed) -> list[ProcessState]:
    if len(states) <= _MOST_PROCESSES:
        return states
    blamed = ask_blamed()

    def dullness(state: ProcessState) -> tuple[bool, bool, int]:
        process = state.process
        return process.process not in blamed, tone(state) != "bad", -process.events

    kept = {state.process.process for state in sorted(states, key=dullness)[:_MOST_PROCESSES]}
    return [state for state in states if state.process.process in kept]


def _budgets(
    processes: list[Process], ask_blamed: _Blamed, most_blocks: int
) -> dict[int, tuple[int, int, int]]:
    """For each process its blocks, its bytes of fields, and its points for each counter."""
    share = max(_fair_share(most_blocks, [x.events for x in processes]), _FEWEST_BLOCKS)
    # If only one process needs more than its share, it gets all the spare blocks, blamed or not.
    blamed = ask_blamed() if sum(x.events > share for x in processes) > 1 else ()
    favour = int(_FAVOUR * most_blocks / max(sum(x.process in blamed for x in processes), 1))
    blocks = [share + favour * (x.process in blamed) for x in processes]
    # Fields get the room that blocks leave unused, too.
    used = [max(min(x.events, n), _FEWEST_BLOCKS) for x, n in zip(processes, blocks, strict=True)]
    bytes_a_block = _FIELD_BYTES_A_BLOCK * max(most_blocks / max(sum(used), 1), 1)
    points = min(max(_COUNTER_POINTS // max(len(processes), 1), _FEWEST_POINTS), _MOST_POINTS)
    return {
        process.process: (most, int(bytes_a_block * expected), points)
        for process, most, expected in zip(processes, blocks, used, strict=True)
    }


def _fair_share(supply: int, demands: list[int]) -> int:
    """The most that any may have, once the modest have had all they want."""
    left = supply
    for served, demand in enumerate(sorted(demands)):
        if demand > (share := left // (len(demands) - served)):
            return share
        left -= demand
    return supply
