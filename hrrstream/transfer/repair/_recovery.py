"""Storing what a killed collector left in its buffers."""

import collections
import os
import select
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from hrrstream import _native
from hrrstream.collector._buffers import home_of, is_private, remove_buffers
from hrrstream.collector._raw_batches import to_batch, with_identity, with_progress
from hrrstream.collector.processes._facts import Facts
from hrrstream.model._errors import Error
from hrrstream.model._structs import Process
from hrrstream.model._text import counted
from hrrstream.store.format._collectors import CollectorInfo, read_collectors
from hrrstream.store.format._layout import READABLE
from hrrstream.store.read._inventory import Inventory
from hrrstream.system import _procfs
from hrrstream.transfer._writer import CaptureWriter
from hrrstream.transfer.repair._endings import record_repair
from hrrstream.transfer.repair._sync_logs import remove_sync_logs, replay_sync_logs
from hrrstream.transfer.repair._tails import trim_tails

if TYPE_CHECKING:
    from hrrstream._native_drain import Drain, RawBatch

_SILENCE_MILLISECONDS = 30_000


def repair(output: Path) -> list[str]:
    """Mends a capture, and says what it did. Each step can be cut short and done again."""
    output = output.absolute()
    Inventory([output], quiet=True)  # Refuses what is not a capture.
    collectors = read_collectors(output)
    notes = trim_tails(output)
    notes += replay_sync_logs(output)
    for info in collectors:
        if info.host != os.uname().nodename or not info.buffers or info.ended_ts is not None:
            continue
        buffers = Path(info.buffers)
        if not os.path.lexists(buffers):
            continue
        if not is_private(buffers) or not buffers.name.endswith(info.id):
            raise Error(
                f"refusing {buffers}, which is not this user's private buffer directory; "
                "run repair as the user who captured"
            )
        if (home := home_of(buffers)) and not home.samefile(output):
            notes.append(f"this is a copy, so the buffers were left for a repair of {home}")
            continue
        if (buffers / "control").exists():
            notes += _Recovery(output, info).run(buffers)
        remove_buffers(buffers)
    notes += record_repair(output, notes)
    remove_sync_logs(output)
    return notes


class _Recovery:
    def __init__(self, output: Path, info: CollectorInfo) -> None:
        self._output, self._info = output, info
        stored = {
            recording.process.process: recording
            for recording in Inventory([output], quiet=True).recordings
            if recording.collector == info.id
        }
        self._states = {process: x.last_state() for process, x in stored.items()}
        self._rows = {process: state.process for process, state in self._states.items()}
        self._next_seq = {process: x.survey.next_seq for process, x in stored.items()}
        self._alive: set[int] = set()
        self._recovered = 0
        self._facts: dict[int, Facts] = collections.defaultdict(Facts)

    def run(self, buffers: Path) -> list[str]:
        try:
            drain = _native.Drain.recover(os.fsencode(buffers))
        except BlockingIOError:
            raise Error(
                f"{self._output} is still being written, or repaired; let that end first"
            ) from None
        except ValueError as error:
            raise Error(
                f"cannot recover {buffers}: {error}; use the release that captured, "
                "or delete that directory and repair the rest"
            ) from None
        sinks = [name for name in self._info.sinks if name in READABLE.values()] or ["archive"]
        try:
            with CaptureWriter(self._output, sinks) as writer:
                for raw in _raw_batches(drain, buffers):
                    self._store(raw, writer)
                    drain.acknowledge(raw.process, raw.sequence)
            damaged = drain.unrecoverable()
        finally:
            drain.stop()
        notes = [f"recovered {self._recovered:,} rows from {buffers}"]
        for process in damaged:
            name = f"pid {self._rows[process].pid}" if process in self._rows else "a process"
            notes.append(f"the journal of {name} is damaged; rows that it held are lost")
        if self._alive:
            notes.append(
                f"{counted(len(self._alive), 'process still runs', 'processes still run')}; "
                "later events are neither stored nor counted"
            )
        return notes

    def _store(self, raw: "RawBatch", writer: CaptureWriter) -> None:
        row = self._rows.get(raw.process)
        if row is None:
            row = Process(process=raw.process, host=self._info.host, pid=0)
        if raw.identity and not row.command:
            row = with_identity(row, raw.identity)
        row = self._facts[raw.process].apply(with_progress(row, raw), raw)
        if raw.final:
            row = replace(
                row,
                complete=raw.ended_in_order
                and not raw.lost
                and not self._facts[raw.process].missed_events,
            )
            if raw.exit_code is not None:
                row = replace(row, exit_code=raw.exit_code & 0xFF)
            if _still_runs(raw, row):
                self._alive.add(raw.process)
        self._rows[raw.process] = row
        batch = to_batch(raw, row, self._info.id)
        if state := self._states.get(raw.process):  # A recovered drain numbers its batches afresh.
            batch = batch._replace(sequence=state.sequence + 1 + raw.sequence)
        known = self._next_seq.get(raw.process, 0)
        self._recovered += max(0, batch.next_seq - max(known, batch.first_seq))
        writer.write(batch)


def _still_runs(raw: "RawBatch", row: Process) -> bool:
    if raw.identity and raw.identity.command:  # It has a ring, whose lock tells.
        return not raw.ring_ended
    status = _procfs.status(row.pid) if row.pid else None
    if status is None or status.exiting:
        return False
    return raw.process == _native.process_id(row.pid, _procfs.namespace("self"), status.start_ticks)


def _raw_batches(drain: "Drain", buffers: Path) -> Iterator["RawBatch"]:
    """Every batch up to each process's final one.

    Ended processes come first, while the rings stay open. A job that still runs thus loses nothing
    to a long repair, nor to one that is killed early.
    """
    readable = select.poll()
    readable.register(drain.fileno(), select.POLLIN)
    unfinished: set[int] = set()
    ended: set[int] = set()

    def sweep() -> Iterator["RawBatch"]:
        ticket = drain.sync()
        while drain.synced() < ticket:
            if not readable.poll(_SILENCE_MILLISECONDS):
                raise Error(f"{buffers} could not be drained; run repair again")
            for raw in drain.take():
                drain.tick()
                (unfinished.discard if raw.final else unfinished.add)(raw.process)
                if raw.ring_ended:
                    ended.add(raw.process)
                yield raw

    # A job can go on ending processes for ever, so no more are awaited than there are now.
    awaited = len(os.listdir(buffers / "rings"))
    yield from sweep()
    while ended and awaited > 0:
        awaited -= len(ended & unfinished)
        for process in ended & unfinished:
            drain.finish(process)
        ended.clear()
        yield from sweep()
    drain.close_rings()
    yield from sweep()
    while True:
        none_waited = not drain.waiting()
        for process in unfinished:
            drain.finish(process)
        yield from sweep()
        if none_waited and not unfinished:
            return
