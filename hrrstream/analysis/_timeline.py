"""Feeds a selection to one of the native timeline writers."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from hrrstream import _native
from hrrstream.analysis._caveats import process_label, short_command
from hrrstream.analysis._selection import Selection
from hrrstream.model._errors import CaptureWarning
from hrrstream.model._structs import Process


def timeline_bytes(
    selection: Selection,
    make_writer: Callable[[_native.WriterOptions], _native.TraceWriter],
    extent: tuple[int, int],
    scratch_directory: Path | None,
) -> Iterator[bytes]:
    """The writer's output, piece by piece."""
    processes = selection.processes
    several_hosts = len({process.host for process in processes}) > 1
    survey = selection.with_share(0.1)
    reading = selection.with_share(0.4)
    with tempfile.TemporaryFile(dir=scratch_directory) as scratch:
        writer = make_writer(
            _native.WriterOptions(scratch.fileno(), selection.sort_memory, *extent)
        )
        for process in processes:
            for batch in survey.batches(process, with_open_spans=True):
                writer.survey(batch._table, process.process)
        for process in processes:
            label = _title(process, several_hosts)
            writer.begin_process(process.process, process.pid, label, process.threads)
            for batch in reading.batches(process, with_open_spans=True):
                writer.add(batch._table)
                yield writer.take()
            more = True
            while more:
                before, more = writer.drained, writer.drain()
                selection.advance((writer.drained - before) / 2)
                yield writer.take()
    for what, count in writer.left_out().items():
        warnings.warn(
            f"the timeline leaves out {what} ({count:,}); `--format jsonl` keeps every row",
            CaptureWarning,
            stacklevel=2,
        )


def _title(process: Process, with_host: bool) -> str:
    words = [process_label(process), *([f"on {process.host}"] if with_host else [])]
    return " ".join([*words, short_command(process)]).strip()
