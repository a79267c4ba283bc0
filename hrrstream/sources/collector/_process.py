"""The `process` source: a span for each process's life, and counters of its usage."""

import os
import shlex
import time
from collections.abc import Mapping

from hrrstream.model import _categories
from hrrstream.model._batch import Batch
from hrrstream.model._structs import Process
from hrrstream.sources._observer import AddRows, Observation, Observer
from hrrstream.sources._source import Source

_COMMAND_CHARACTERS = 2000
# If the collector is killed, only a process's last row shows how long it had been hanging. So a
# silent process gets a reading, even an unchanged one, whenever its silence has grown by _GROWTH,
# and by _SILENT_NS at the least.
_SILENT_NS, _GROWTH = 4 * 10**9, 1.2


class _ProcessObserver(Observer):
    lists_processes = True

    def __init__(self, add_rows: AddRows) -> None:
        self._add_rows = add_rows
        self._started_ts = time.time_ns()
        self._silences: dict[int, tuple[int, float]] = {}
        """For each process, its last event, and the silence after which a reading is due."""
        self._cpu_percent: dict[int, float] = {}

    def began(self, process: Process) -> None:
        self._cpu_percent[process.process] = 0.0
        name = os.path.basename(process.command[0] if process.command else "")[:200] or "process"
        command = shlex.join(process.command)
        if len(command) > _COMMAND_CHARACTERS:
            command = f"{command[:_COMMAND_CHARACTERS]}… (cut)"
        # A process that is older than the capture would stretch its timeline.
        ts = max(process.start_ts or 0, self._started_ts)
        row = Observation(
            "begin", _categories.PROCESS, name, ts, process.pid, fields={"command": command}
        )
        self._add_rows(process.process, [row])

    def sampled(self, process: Process, readings: Mapping[str, float]) -> None:
        now, key = time.time_ns(), process.process
        self._cpu_percent[key] = readings.get("cpu_percent", self._cpu_percent.get(key, 0.0))
        since, due = self._silences.get(key, (now, _SILENT_NS))
        if (silence := now - since) >= due:
            self._silences[key] = since, max(silence * _GROWTH, silence + _SILENT_NS)
            readings = readings or {"cpu_percent": self._cpu_percent[key]}
        rows = [
            Observation("counter", _categories.PROCESS, name, now, process.pid, value)
            for name, value in readings.items()
        ]
        self._add_rows(process.process, rows)

    def recorded(self, batch: Batch) -> None:
        key, moved_ts = batch.process.process, batch._moved_ts
        if key in self._cpu_percent and (moved_ts or 0) > self._silences.get(key, (0, 0))[0]:
            self._silences[key] = moved_ts or 0, _SILENT_NS

    def ended(self, process: Process, how: Mapping[str, object]) -> None:
        self._silences.pop(process.process, None)
        self._cpu_percent.pop(process.process, None)
        if process.end_ts is not None:
            row = Observation(
                "end", _categories.PROCESS, "", process.end_ts, process.pid, fields=dict(how)
            )
            self._add_rows(process.process, [row])


PROCESS = Source(
    name="process",
    records="each process's lifetime, CPU, memory and I/O",
    manual="capture.md#processes",
    categories=(_categories.PROCESS,),
    why_silent="no process of the command was seen",
    default=True,
    observer=_ProcessObserver,
)
