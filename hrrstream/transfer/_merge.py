"""Packing several captures into one."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from hrrstream.model._batch import Batch
from hrrstream.model._coalesce import coalesced
from hrrstream.model._errors import Error, UsageError
from hrrstream.model._filter import Filter
from hrrstream.store.format._clocks import Clock
from hrrstream.store.format._collectors import read_collectors, write_collector
from hrrstream.store.format._layout import (
    EXCERPT,
    IMPORT_RECORD,
    READABLE,
    VERSION,
    encode_document,
    holds_capture,
    is_excerpt,
    read_document,
)
from hrrstream.store.read._inventory import Inventory
from hrrstream.store.read._losses import unattributed_by_collector
from hrrstream.store.read._recording import Recording
from hrrstream.system._directory import Directory
from hrrstream.transfer._writer import CaptureWriter


def check_inputs(paths: Sequence[str], output: Path, *, deduplicate: bool) -> None:
    """Refuses, before anything is written, what would put a process in twice."""
    for path in paths:
        if Path(path).resolve().is_relative_to(output.resolve()):
            raise UsageError(f"{path} is both an input and in the output; choose another output")
    captures = [str(output), *paths] if output.is_dir() and holds_capture(output) else paths
    if deduplicate or len(captures) == 1:
        return
    holders: dict[int, str] = {}
    for path in captures:
        for process, (recording, *_) in Inventory([path], quiet=True).by_process.items():
            if process in holders:
                row = recording.directories[0].manifest
                raise Error(
                    f"pid {row.pid} of {row.host} is in both {holders[process]} and {path}, and "
                    "would count twice; leave one out, or pass --deduplicate to take each row once"
                )
            holders[process] = path


class Merger:
    """Each row keeps its process and seq, and without a filter its collector too.

    An excerpt has a collector id of its own, which tells readers that its gaps are no losses.
    """

    def __init__(
        self, inventory: Inventory, wanted: Filter | None, clocks: dict[str, Clock]
    ) -> None:
        """`clocks`, by collector, turn the filter's window into the inventory's raw times."""
        self._inventory, self._wanted, self._clocks = inventory, wanted, clocks
        self._new_ids: dict[str, str] = {}
        self.recordings = [
            x for x in inventory.recordings if not wanted or wanted.admits(x.process)
        ]

    def write(self, writer: CaptureWriter, advance: Callable[[int], None]) -> int:
        """Returns the number of rows written. `advance` is told of those read."""
        rows = 0
        for recording in self.recordings:
            keep_gaps = not is_excerpt(self.id_for(recording.collector))
            batches = coalesced(self._selected(recording, advance), keep_gaps=keep_gaps)
            for sequence, batch in enumerate(batches):
                writer.write(batch._replace(sequence=sequence))
                rows += len(batch)
        return rows

    def _selected(self, recording: Recording, advance: Callable[[int], None]) -> Iterator[Batch]:
        collector = self.id_for(recording.collector)
        wanted = self._wanted and _in_raw_time(self._wanted, self._clocks.get(recording.collector))
        # An excerpt's gaps are no losses, so the process's row has to count the missing rows.
        missing = 0
        if is_excerpt(collector):
            recording.count_without_index()
            missing = recording.survey.missing
        for batch in _batches(recording):
            advance(len(batch))
            row = batch.process
            if missing:
                row = replace(row, lost=row.lost + missing, complete=False)
            yield batch._filter(wanted)._replace(process=row, collector=collector)

    def id_for(self, collector: str) -> str:
        if self._wanted and collector not in self._new_ids:
            self._new_ids[collector] = EXCERPT + os.urandom(6).hex()
        return self._new_ids.get(collector, collector)

    def copy_collectors(self, output: Path) -> None:
        """Copies the collectors' records for their losses and periods, without their addresses."""
        present = {info.id for info in read_collectors(output)}
        unattributed = unattributed_by_collector(self._inventory)
        for info in self._inventory.whole_collectors():
            if (new_id := self.id_for(info.id)) in present:
                continue
            copy = replace(
                info,
                id=new_id,
                ended_ts=info.ended_ts or time.time_ns(),
                buffers=None,
                socket=None,
                listen=[],
                presence=None,
            )
            if is_excerpt(new_id):  # The processes' rows count the other losses.
                rows, readable = unattributed[info.id], info.lost.keys() & READABLE.values()
                copy.lost = {sink: {"before_merge": rows} for sink in readable if rows}
            write_collector(output, copy)


def _in_raw_time(wanted: Filter, clock: Clock | None) -> Filter:
    if clock is None:
        return wanted
    start, end = (None if ts is None else clock.raw(ts) for ts in (wanted.start_ts, wanted.end_ts))
    return replace(wanted, start_ts=start, end_ts=end)


def _batches(recording: Recording) -> Iterator[Batch]:
    """Rowless batches mark both ends, so that rows missing there still show as missing."""
    survey = recording.survey
    last = recording.last_state()
    start = Batch._empty(last.process, last.collector, 0, first_seq=survey.first_seq)
    yield from recording.with_blobs(start)
    final = False
    for batch in recording.batches():
        final |= batch.final
        yield batch
    if not final:
        end = Batch._empty(last.process, last.collector, 0, first_seq=survey.next_seq)
        row = recording.directories[0].manifest
        yield last._replace(table=end._table, process=row.row() if row.final else last.process)


class _ImportRecord(msgspec.Struct, kw_only=True):
    version: int = VERSION
    files: list[Any]


def copy_import_records(inventory: Inventory, output: Path) -> None:
    """Joins what `import` noted of each file that it read."""
    files: dict[bytes, Any] = {}
    for path in filter(Path.exists, (home / IMPORT_RECORD for home in (output, *inventory.paths))):
        if not (record := read_document(path, _ImportRecord)):
            inventory.warn(f"cannot read {path}, so no {IMPORT_RECORD} was merged")
            return
        files |= {encode_document(file): file for file in record.files}
    if files:
        with Directory.open(output) as root:
            root.replace(IMPORT_RECORD, encode_document(_ImportRecord(files=[*files.values()])))
