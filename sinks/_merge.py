"""Packing several captures into one."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from hrrstream.model._batch import Batch
from hrrstream.model._errors import Error, UsageError
from hrrstream.sinks._writer import CaptureWriter
from hrrstream.store._catalog import Catalog
from hrrstream.store._coalesce import coalesced
from hrrstream.store._output import holds_capture, read_collectors, write_collector
from hrrstream.store._recording import Recording


def check_inputs(paths: Sequence[str], output: Path, *, deduplicate: bool) -> None:
    """Refuses, before anything is written, what would put a process in twice."""
    for path in paths:
        if Path(path).resolve().is_relative_to(output.resolve()):
            raise UsageError(f"{path} is both an input and in the output; choose another output")
    if deduplicate:
        return
    holders: dict[int, str] = {}
    for path in [str(output), *paths] if output.is_dir() and holds_capture(output) else paths:
        for process, (recording, *_) in Catalog([path], quiet=True).by_process.items():
            if process in holders:
                row = recording.directories[0].manifest
                raise Error(
                    f"pid {row.pid} of {row.host} is in both {holders[process]} and {path}, and "
                    "would count twice; leave one out, or pass --deduplicate to take each row once"
                )
            holders[process] = path


def merge(catalog: Catalog, writer: CaptureWriter, advance: Callable[[int], None]) -> int:
    """Returns the number of rows. Each keeps its collector, process and seq."""
    rows = 0
    for recording in catalog.recordings:
        for sequence, batch in enumerate(coalesced(_batches(recording), keep_gaps=True)):
            writer.write(batch.replace(sequence=sequence))
            rows += len(batch)
            advance(len(batch))
    return rows


def _batches(recording: Recording) -> Iterator[Batch]:
    """Rowless batches mark both ends, so that rows missing there still show as missing."""
    survey = recording.survey
    last = recording.last_state()
    start = Batch.empty(last.process, last.collector, 0, first_seq=survey.rotated)
    yield from recording.with_blobs(start)
    final = False
    for batch in recording.batches():
        final |= batch.final
        yield batch
    if not final:
        end = Batch.empty(last.process, last.collector, 0, first_seq=survey.next_seq)
        row = recording.directories[0].manifest
        yield last.replace(table=end.table, process=row.row() if row.final else last.process)


def copy_collectors(catalog: Catalog, output: str | os.PathLike[str]) -> None:
    """For their losses and periods. Nothing leads from the copy to a collector or its buffers."""
    present = {info.id for info in read_collectors(output)}
    for info in catalog.whole_collectors():
        if info.id not in present:
            ended_ts = info.ended_ts or time.time_ns()
            copy = msgspec.structs.replace(
                info, ended_ts=ended_ts, buffers=None, socket=None, listen=[], presence=None
            )
            write_collector(Path(output), copy)
