"""The `stack` source: the Python stacks of a process that stands still, read from outside.

With `--no-trace process`, only processes that load hrrstream are read. Under Yama's scope 1, a
Python is readable once it has run our sitecustomize, which names the collector with PR_SET_PTRACER.
That leaves out the host of a `Collector`, and Pythons that run with -I, -E or -S.
"""

import os
import queue
import threading
import time
from collections.abc import Mapping

from hrrstream.live._causes import FreshStacks
from hrrstream.model import _categories
from hrrstream.model._batch import Batch
from hrrstream.model._structs import Process, Record
from hrrstream.model._text import listed, plural
from hrrstream.sources._observer import AddRows, Observation, Observer
from hrrstream.sources._source import Source, UnavailableError
from hrrstream.sources.collector._stack_schedule import Schedule, TimeBudget
from hrrstream.system import _image, _procfs
from hrrstream.system._threads import start_thread

_REQUEST_SECONDS = 15.0
_READERS_A_REQUEST = 4
_ATTEMPTS = 2


class _Target:
    def __init__(self, process: Process, pid: int, now: float) -> None:
        self.process, self.pid = process, pid
        self.schedule = Schedule(now)
        self.moved_ts = 0
        self.stored: dict[int, object] = {}
        """The frames in each thread's last row."""
        self.stored_at_move = 0
        self.read_at: tuple[int | None, int] | None = None
        """Its CPU time and its count of moves before the last scheduled reading with stacks."""
        self.failures = 0
        self.is_reported = False
        self.reading = threading.Lock()


class StackObserver(Observer):
    """Reads stacks on a thread of its own, which starts when the first process stands still."""

    def __init__(self, add_rows: AddRows) -> None:
        self._add_rows = add_rows
        self._targets: dict[int, _Target] = {}
        self._budget = TimeBudget(time.monotonic())
        self._reader: threading.Thread | None = None
        self._closed = False
        self._storing = threading.Lock()
        """This lock ensures that no rows are added once `ended` or `close` has returned."""
        self._unread: dict[str, list[int]] = {}

    def seen(self, process: Process, pid: int) -> None:
        if process.process not in self._targets:
            self._targets[process.process] = _Target(process, pid, time.monotonic())

    def sampled(self, process: Process, readings: Mapping[str, float]) -> None:
        target = self._targets.get(process.process)
        if target and "cpu_percent" in readings:
            target.schedule.note_cpu(readings["cpu_percent"], time.monotonic())

    def recorded(self, batch: Batch) -> None:
        if (target := self._targets.get(batch.process.process)) is None:
            return
        target.process, moved_ts = batch.process, batch._moved_ts or 0
        # A program may give its rows any time, so one that is not the newest counts too.
        if moved_ts > target.moved_ts or batch._progress_ts is not None:
            target.moved_ts = max(target.moved_ts, moved_ts)
            target.schedule.note_event(time.monotonic())

    def ticked(self) -> None:
        if not (self._reader and self._reader.is_alive()) and self._next_due():
            try:
                self._reader = start_thread("stacks", self._read_those_due)
            except RuntimeError:  # The job has used up the user's threads; the next tick may do.
                self._reader = None

    def ended(self, process: Process, how: Mapping[str, object]) -> None:
        with self._storing:
            self._targets.pop(process.process, None)

    def close(self) -> None:
        with self._storing:
            self._closed = True

    def warnings(self) -> list[str]:
        return _describe(self._unread.copy())

    def _next_due(self) -> _Target | None:
        now = time.monotonic()
        if self._closed or not self._budget.is_left(now):
            return None
        due = (x for x in self._targets.copy().values() if x.schedule.due <= now)
        return min(due, key=lambda x: x.schedule.precedence(), default=None)

    def _read_those_due(self) -> None:
        from hrrstream.system._stacks import UnreadableError

        while target := self._next_due():
            began, changed = time.monotonic(), False
            state = _procfs.cpu_time_ns(target.pid), target.schedule.moves
            try:
                # Each reading starts py-spy, and a process that has not run has the same stacks.
                if state[0] is None or state != target.read_at:
                    rows, changed = self._read(target, native=False)
                    target.read_at = state if rows else None
                target.failures = 0
            except UnreadableError as error:
                # A running process can change under the reader, so one failure says little.
                target.failures += 1
                is_lasting = target.failures >= _ATTEMPTS and target.schedule.is_idle
                if is_lasting and not target.is_reported:
                    target.is_reported = True
                    self._unread.setdefault(str(error), []).append(target.process.pid)
            target.schedule.note_reading(began, changed)
            self._budget.spend(time.monotonic() - began)

    def read_now(self, native: bool) -> FreshStacks:
        """Reads every Python process, and blocks meanwhile. Any thread may call it."""
        from hrrstream.system._stacks import UnreadableError

        fresh: dict[int, list[Record]] = {}
        unread: dict[str, list[int]] = {}
        deadline = time.monotonic() + _REQUEST_SECONDS
        waiting: queue.SimpleQueue[_Target | None] = queue.SimpleQueue()
        targets = sorted(self._targets.copy().values(), key=lambda x: not x.moved_ts)
        for item in [*targets, *[None] * _READERS_A_REQUEST]:
            waiting.put(item)

        def read_some() -> None:
            while target := waiting.get():
                try:
                    if time.monotonic() > deadline:
                        raise UnreadableError("time ran out; ask `status PID` for these")
                    fresh[target.process.process], _ = self._read(target, native=native)
                except UnreadableError as error:
                    unread.setdefault(str(error), []).append(target.process.pid)

        for thread in [start_thread("stacks", read_some) for _ in range(_READERS_A_REQUEST)]:
            thread.join()
        return FreshStacks(fresh, _describe(unread))

    def _read(self, target: _Target, *, native: bool) -> tuple[list[Record], bool]:
        """Returns a row for each thread, and whether the main thread's was new, and so stored."""
        from hrrstream.system._stacks import UnreadableError, read_stacks

        if not _image.runs_python(_image.mapped_files(target.pid)):
            return [], False
        with target.reading:
            process, moves, ts = target.process, target.schedule.moves, time.time_ns()
            try:
                # Native stacks pause the target, and a paused collector could not read py-spy's
                # output.
                stacks = read_stacks(
                    target.pid, process.pid, native=native and target.pid != os.getpid()
                )
            except UnreadableError:
                if _image.image(target.pid) is None:
                    return [], False
                raise
            stacks = [x for x in stacks if not (x.name or "").startswith("hrrstream-")]
            now: dict[int, object] = {x.tid: x.frames for x in stacks}
            changed = {tid for tid, frames in now.items() if frames != target.stored.get(tid)}
            # Readers take a row of the main thread for the start of a whole reading.
            if (
                moves != target.stored_at_move
                or process.pid in changed
                or target.stored.keys() - now.keys()
            ):
                changed = set(now)
            target.stored, target.stored_at_move = now, moves
            rows = [
                Observation("mark", _categories.STACK, "stack", ts, x.tid, fields=x.fields())
                for x in stacks
                if x.tid in changed
            ]
            with self._storing:
                if rows and not self._closed and process.process in self._targets:
                    self._add_rows(process.process, rows)
        return [x.record(process, ts) for x in stacks], process.pid in changed


def _describe(unread: Mapping[str, list[int]]) -> list[str]:
    return [
        f"cannot read the stacks of {plural(len(pids), 'pid')} {listed(pids, 3)}: {reason}"
        for reason, pids in unread.items()
    ]


def _find_reader() -> str:
    from hrrstream.system import _stacks

    try:
        _stacks.find_reader()
    except _stacks.UnreadableError as error:
        raise UnavailableError(str(error)) from None
    if refusal := _stacks.refusal_by_yama(scope := _stacks.ptrace_scope()):
        raise UnavailableError(refusal)
    return (
        "py-spy (at ptrace_scope 1, only of Pythons that `capture` starts)" if scope else "py-spy"
    )


STACK = Source(
    name="stack",
    records="every thread's Python stack, once a process has stood still for 5 s",
    manual="sources.md#stack",
    categories=(_categories.STACK,),
    why_silent=None,
    default=True,
    observer=StackObserver,
    probe=_find_reader,
)
