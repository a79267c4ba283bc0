"""Joins what rings say of their processes to what is seen from outside, and ends each stream."""

import collections
import itertools
import os
import signal
import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from hrrstream import _native
from hrrstream.collector._raw_batches import with_identity, with_launcher, with_progress
from hrrstream.collector.processes._facts import MISSED, notices
from hrrstream.collector.processes._launchers import VARIABLES
from hrrstream.collector.processes._lineage import Ending, Lineage, Program, ProgramState
from hrrstream.collector.processes._monitor import Monitor, Probes, WatchedProcess
from hrrstream.collector.processes._reach import Reach
from hrrstream.model._structs import Process
from hrrstream.sources._observer import Observer
from hrrstream.system import _procfs
from hrrstream.system._procfs import Key

if TYPE_CHECKING:
    from hrrstream._native_drain import Drain, Identity, RawBatch

_KILLED_KEPT = 100
_MOST_UNSETTLED = 256
_MOST_UNSEEN_ANCESTORS = 3


class Roster:
    """Its methods run on the collector's thread. `_lineage.py` has the states and their rules."""

    def __init__(
        self, drain: "Drain", host: str, observers: list[Observer], probes: Probes, reach: Reach
    ) -> None:
        self.reach = reach
        self.monitor = Monitor(
            VARIABLES,
            probes,
            on_found=self._on_found,
            on_sample=self._on_sample,
            on_ended=self._on_ended,
        )
        self._drain, self._host, self.observers = drain, host, observers
        self._programs: dict[int, Program] = {}
        self._newest_by_pid: dict[int, Program] = {}
        self._lineages: dict[Key, Lineage] = {}
        self._followed: dict[Key, Lineage] = {}
        """The lineage of each process that the monitor watches, though its streams have ended."""
        self._unsettled: collections.deque[tuple[int, Lineage]] = collections.deque()
        """Lineages that may have changed, each with the sync ticket that it waits for."""
        self._spent: collections.deque[tuple[int, Lineage]] = collections.deque()
        """Lineages that are over, each with the time from which its ids may be freed."""
        self.processes = self.events = self.lost = self.rings = self.kills = 0
        self.killed: list[Process] = []
        """The first of the processes that a signal ended. `kills` counts them all."""
        self.left_running: list[Process] = []

    @property
    def is_empty(self) -> bool:
        return not self._programs

    @property
    def is_crowded(self) -> bool:
        """Whether processes have been ending faster than they are stored."""
        return len(self._unsettled) >= _MOST_UNSETTLED or self._drain.is_crowded()

    def _program(self, process: int, key: Key) -> Program:
        if process not in self._programs:
            lineage = self._lineages.get(key) or self._lineages.setdefault(key, Lineage(key))
            row = Process(process=process, host=self._host, pid=key.pid)
            self._programs[process] = self._newest_by_pid[key.pid] = Program(row, lineage)
            lineage.programs.append(self._programs[process])
        return self._programs[process]

    def _on_found(self, watched: WatchedProcess) -> None:
        key = watched.key
        lineage = self._lineages.get(key) or self._program(_native.process_id(*key), key).lineage
        lineage.watched, self._followed[key] = watched, lineage
        lineage.suspected_miss = self.reach.look(watched, is_new=True)

    def _on_sample(self, watched: WatchedProcess, readings: dict[str, float] | None) -> None:
        programs = self._followed[watched.key].programs
        if not programs or (newest := programs[-1]).state is ProgramState.FINISHING:
            return
        if readings is not None:
            self._look_again(newest, watched)
        if newest.opened_ts is not None and newest.ring_ended and not newest.ended_in_order:
            # A ring that its process outlives was ended by exec, which is no accident.
            newest.ended_in_order = _procfs.is_running(watched.pid, watched.key.start_ticks)
        for observer in self.observers if newest.state is ProgramState.BEGUN else ():
            observer.seen(newest.row, watched.pid)
            observer.sampled(newest.row, readings or {})

    def _look_again(self, newest: Program, watched: WatchedProcess) -> None:
        newest.lineage.suspected_miss = self.reach.look(watched)
        if newest.opened_ts is None:
            self._describe_from_outside(newest, watched)
        newest.family.name, peak = watched.name, watched.sampler.peak_rss_bytes
        newest.row = replace(newest.row, peak_rss_bytes=peak or None)
        self._round_out(newest)

    def _nearest_ancestor(self, program: Program) -> Program | None:
        """A helper may end before the shell between it and its rank has been looked at."""
        pid, searches = program.row.parent_pid, not program.has_sought_ancestors
        program.has_sought_ancestors |= pid is not None
        for _ in range(_MOST_UNSEEN_ANCESTORS):
            known = self._newest_by_pid.get(pid or -1)
            if known and known is not program and known.row.command:
                # A parent's pid may have gone to a younger process since.
                is_older = known.lineage.key.start_ticks <= program.lineage.key.start_ticks
                return known if is_older else None
            if not (searches and pid and (status := _procfs.status(pid))):
                return None
            pid = status.parent_pid
        return None

    def _round_out(self, program: Program) -> Process:
        """Adds to its row what follows from its family, and what the observers know."""
        row, family = program.row, program.family
        if parent := self._nearest_ancestor(program):
            family.parent = parent.family
        has_ring, joined = program.opened_ts is not None, program.facts.joined_group
        role, versions = family.role(row, has_ring=has_ring, joined_group=joined), row.versions
        for observer in self.observers:
            if found := observer.versions(row):
                versions = {**versions, **found}
        if (role, versions) != (row.role, row.versions):
            program.row = replace(row, role=role, versions=versions)
        return program.row

    def _describe_from_outside(self, program: Program, watched: WatchedProcess) -> None:
        if program.row.command is not watched.command:
            row = with_launcher(program.row, watched.environment)
            program.row = replace(
                row,
                command=watched.command,
                parent_pid=watched.parent_pid,
                start_ts=watched.start_ts,
            )
        if any(observer.lists_processes for observer in self.observers):
            self._begin(program)

    def _begin(self, program: Program) -> None:
        if program.state is ProgramState.FOUND:
            program.state = ProgramState.BEGUN
            self.processes += 1
            for observer in self.observers:
                observer.began(program.row)

    def _on_ended(self, watched: WatchedProcess) -> None:
        self.reach.forget(watched)
        self._settle_later(self._followed.pop(watched.key))

    def _settle_later(self, lineage: Lineage) -> None:
        """The process may have opened rings that the drain has yet to tell of."""
        self._unsettled.append((self._drain.sync(), lineage))

    def describe(self, raw: "RawBatch") -> Process:
        """The process's row as of this batch."""
        program = self._programs.get(raw.process)
        if (program is None or program.opened_ts is None) and (identity := raw.identity):
            program = self._note_ring(raw, identity)
        elif program is None:
            program = self._program(raw.process, Key(0, 0, raw.process))
        before = program.row
        program.row = program.facts.apply(with_progress(before, raw), raw)
        row = self._round_out(program)
        self.events += row.events - before.events
        self.lost += row.lost - before.lost
        program.ended_in_order |= raw.ended_in_order
        program.exit_code = raw.exit_code
        for key, reason in notices(raw):
            if key.startswith(MISSED) and (miss := self.reach.told(key[1:], reason)):
                program.misses[miss] = None
        if raw.final:
            return self._retire(program)
        if raw.ring_ended and not program.ring_ended:
            program.ring_ended = True
            lineage = program.lineage
            if lineage.watched is None or lineage.over or len(lineage.programs) > 1:
                self._settle_later(lineage)
        return row

    def _note_ring(self, raw: "RawBatch", identity: "Identity") -> Program:
        # Without a start time, two processes that had the same pid would pass for one.
        key = Key(identity.pid, identity.pid_namespace, identity.start_ticks or -raw.process)
        program = self._program(raw.process, key)
        program.opened_ts = identity.opened_ts
        program.lineage.last_opened_ts = max(program.lineage.last_opened_ts, identity.opened_ts)
        self.rings += 1
        if program.lineage.watched is None:
            self.monitor.find(key)
        elif program.lineage.watched.end_ts is None:
            # A launcher may have moved it to another cgroup, and run exec, since the last look.
            self.monitor.refresh(program.lineage.watched)
        if identity.start_ticks and raw.process == _native.process_id(*key):
            start_ts = min(_procfs.start_ts(identity.start_ticks), identity.opened_ts or 2**63)
            program.row = replace(program.row, start_ts=program.row.start_ts or start_ts)
        if not identity.command and (watched := program.lineage.watched):
            self._describe_from_outside(program, watched)
        program.row = with_identity(program.row, identity)
        self._begin(program)
        if len(program.lineage.programs) > 1:
            program.lineage.programs.sort(key=lambda x: x.opened_ts or 0)
            self._settle_later(program.lineage)
        return program

    def _retire(self, program: Program) -> Process:
        row = replace(
            program.row,
            complete=program.ended_in_order and not program.row.lost and not program.misses,
        )
        if row.exit_code is None and row.signal is None and program.exit_code is not None:
            row = replace(row, exit_code=program.exit_code & 0xFF)
        self._drop(program)
        # A closed pipe is how a pipeline's writer ends every day.
        if row.signal not in (None, signal.SIGPIPE):
            self.kills += 1
            if self.kills <= _KILLED_KEPT:
                self.killed.append(row)
        return row

    def _drop(self, program: Program) -> None:
        lineage = program.lineage
        if program.misses:
            self.reach.count(program.row, program.misses)
        del self._programs[program.row.process]
        if self._newest_by_pid.get(lineage.key.pid) is program:
            del self._newest_by_pid[lineage.key.pid]
        lineage.programs.remove(program)
        lineage.dropped.append(program.row.process)
        # A process that cannot be seen may only have run exec, and would then take this id again.
        is_dead = lineage.watched or program.exit_code is not None
        if lineage.over and not lineage.programs and (is_dead or self.monitor.sees(lineage.key)):
            self._spent.append((time.monotonic_ns() + _procfs.TICK_NS, lineage))

    def forget(self) -> None:
        """Frees the ids of ended processes, once no other process can derive the same id.

        One that got the same pid within the same clock tick would, and its rows would be taken for
        repeats. Until an id is freed, such a process chooses another.
        """
        while self._spent and self._spent[0][0] < time.monotonic_ns():
            lineage = self._spent.popleft()[1]
            key = lineage.key
            is_spent = self._lineages.get(key) is lineage and not lineage.programs
            if is_spent and not self.monitor.is_running(key):
                del self._lineages[key]
                for process in lineage.dropped:
                    self._drain.forget(process)

    def settle(self, synced: int) -> None:
        """Ends the streams of dead and replaced programs. `synced` is the drain's."""
        while self._unsettled and self._unsettled[0][0] <= synced:
            self._settle(self._unsettled.popleft()[1])

    def _settle(self, lineage: Lineage) -> None:
        programs, ended = list(lineage.programs), lineage.has_ended()
        lineage.over |= ended
        for program, successor in itertools.zip_longest(programs, programs[1:]):
            if program.state is ProgramState.FINISHING:
                continue
            match lineage.ending(program, successor, ended):
                case Ending.EXEC:
                    program.ended_in_order = True
                    self._finish(program, successor.opened_ts or time.time_ns(), {"exec": True})
                case Ending.EXIT_IN_RING:
                    self._finish_dead(program, None)
                case Ending.DEATH:
                    self._finish_dead(program, lineage.watched)

    def _finish_dead(self, program: Program, watched: WatchedProcess | None) -> None:
        how: dict[str, int] = {}
        if watched and program.opened_ts is None:
            self._describe_from_outside(program, watched)
        if watched and watched.wait_status is not None:
            code = os.waitstatus_to_exitcode(watched.wait_status)
            how = {"exit_code": code} if code >= 0 else {"signal": -code}
            how |= {"oom_killed": True} if watched.oom_killed else {}
            program.ended_in_order |= code >= 0 and program.opened_ts is None
        elif program.exit_code is not None:
            how = {"exit_code": program.exit_code & 0xFF}
        program.row = replace(program.row, **how)
        self._finish(program, (watched and watched.end_ts) or time.time_ns(), how)

    def _finish(self, program: Program, end_ts: int | None, how: dict[str, int]) -> None:
        has_stream, program.state = program.state is ProgramState.BEGUN, ProgramState.FINISHING
        row = program.row = replace(self._round_out(program), end_ts=end_ts)
        if miss := program.lineage.take_miss():
            program.misses[miss] = None
        if not has_stream:
            self._drop(program)
            return
        untraced = {"untraced": "; ".join(map(str, program.misses))} if program.misses else {}
        for observer in self.observers:
            observer.ended(row, {**how, **untraced})
        self._drain.finish(row.process)

    def finish_all(self) -> None:
        """Ends every stream. Call it after the rings are closed and synced."""
        for lineage in list(self._lineages.values()):
            self._settle(lineage)
            watched = lineage.watched
            for program in [x for x in lineage.programs if x.state is not ProgramState.FINISHING]:
                if watched and program.opened_ts is None:
                    if watched.end_ts is None:
                        self.monitor.refresh(watched)
                    self._describe_from_outside(program, watched)
                if watched and watched.pid == os.getpid():
                    # The host chose this end, and has handed over all that it wrote.
                    program.ended_in_order = True
                    self._finish(program, time.time_ns(), {})
                else:
                    # Pid 0 stands for the processes that had no room to report their own.
                    if program.row.pid:
                        self.left_running.append(program.row)
                    self._finish(program, None, {})
