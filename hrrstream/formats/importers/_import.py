"""Makes a capture from other tools' traces: all of it, or nothing."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hrrstream._native import ScratchError
from hrrstream.formats.importers._batches import StagedProcess, StagedProcesses
from hrrstream.formats.importers._detect import inputs_under, read_input
from hrrstream.formats.importers._stage import Slot, Stage
from hrrstream.formats.importers._values import storable
from hrrstream.formats.importers.reading._input import ByteReader, InputFile, UnknownFormat
from hrrstream.model._errors import CaptureWarning, Error
from hrrstream.model._frame import COMPACT_LEVEL
from hrrstream.model._json import to_json
from hrrstream.model._structs import Process
from hrrstream.sinks._archive import ArchiveSink
from hrrstream.store.format._layout import IMPORT_RECORD
from hrrstream.store.write._output import prepare_output
from hrrstream.transfer._writer import CaptureWriter

_WORK = ".import-"


class ImportResult(NamedTuple):
    input_files: list[InputFile]
    processes: list[Process]


class _InputPath(NamedTuple):
    path: Path
    named: bool
    """Whether the user gave this very file, and not a directory above it."""


def import_traces(
    paths: Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    progress: Callable[[float], None] = lambda share: None,
) -> ImportResult:
    """`progress` is given shares of the work, which add up to 1."""
    left_out: list[str] = []
    inputs = _find_inputs([Path(path) for path in paths], left_out)
    with _workspace(Path(output)) as work, contextlib.closing(Stage(work)) as stage:
        try:
            input_files = _read(inputs, stage, left_out, progress)
            for cause in left_out:
                warnings.warn(f"left out: {cause}", CaptureWarning, stacklevel=2)
            _refuse_nothing(input_files, paths)
            staged = StagedProcesses(stage)
            _check_overlap(staged.processes)
            processes = _write(staged, work / "capture", progress)
        except (ScratchError, sqlite3.OperationalError) as error:
            raise Error(
                f"cannot sort the events in {output}: {error}; an import needs room there for up "
                "to three times as much as the uncompressed traces, and for less in TMPDIR"
            ) from error
        _write_record(input_files, work / "capture" / IMPORT_RECORD)
        for entry in (work / "capture").iterdir():
            entry.rename(Path(output, entry.name))
    for input_file in input_files:
        for cause in input_file.warnings:
            warnings.warn(f"{input_file.path}: {cause}", CaptureWarning, stacklevel=2)
    return ImportResult(input_files, processes)


def _find_inputs(paths: list[Path], left_out: list[str]) -> list[_InputPath]:
    inputs = []
    for path in paths:
        if not path.is_dir():
            path.stat()
            inputs.append(_InputPath(path, True))
        elif found := [_InputPath(file, False) for file in inputs_under(path, left_out)]:
            inputs += found
        else:
            raise Error(f"{path} holds no files; name a trace, or a directory of traces")
    return inputs


@contextlib.contextmanager
def _workspace(output: Path) -> Iterator[Path]:
    """Yields a directory inside the output that readers do not look into."""
    if output.exists() and (
        not output.is_dir() or any(not n.startswith(_WORK) for n in os.listdir(output))
    ):
        raise Error(f"{output} already exists and is not empty; choose a new directory")
    new = [path for path in (output, *output.parents) if not path.exists()]
    try:
        for path in reversed(new):
            path.mkdir(0o700, exist_ok=True)
        work = tempfile.mkdtemp(prefix=_WORK, dir=output)
    except OSError as error:
        raise Error(f"cannot write to {output}: {error.strerror}; choose another output") from error
    try:
        yield Path(work)
    finally:
        shutil.rmtree(work, ignore_errors=True)
        with contextlib.suppress(OSError):  # The new directories are empty after a failure.
            for path in new:
                path.rmdir()


def _read(
    inputs: list[_InputPath], stage: Stage, left_out: list[str], progress: Callable[[float], None]
) -> list[InputFile]:
    total = sum(path.stat().st_size for path, _ in inputs)
    input_files: list[InputFile] = []
    to_finish: dict[Callable[[list[InputFile]], None], list[InputFile]] = {}
    originals: dict[object, _InputPath] = {}
    for entry in inputs:
        path, named = entry
        input_file, known_slots = InputFile(path), len(stage.slots)
        with path.open("rb") as file:
            data = ByteReader(input_file, file, lambda size: progress(total and size / total / 2))
            try:
                importer = read_input(data, stage)
            except UnknownFormat as error:
                if named:
                    raise
                left_out.append(str(error).partition("; import reads")[0])
                stage.discard(input_file)
                continue
        first = originals.setdefault(_content(input_file, stage.slots[known_slots:]), entry)
        if first is entry or not input_file.events:
            input_files.append(input_file)
            if importer.finish:
                to_finish.setdefault(importer.finish, []).append(input_file)
        elif named and first.named:
            raise input_file.error(
                f"it holds the same events as {first.path}; give each trace once"
            )
        else:  # JAX, for one, writes each trace to its directory twice.
            left_out.append(f"{path} is a copy: it holds the same events as {first.path}")
            stage.discard(input_file)
    for finish, its_files in to_finish.items():
        finish(its_files)
    return input_files


def _content(input_file: InputFile, slots: list[Slot]) -> object:
    """Returns what two files share only if they hold the same events of the same processes."""
    processes = frozenset((slot.host, slot.pid, slot.rank, slot.guid, slot.shift) for slot in slots)
    return input_file.format, input_file.events, input_file.digest, processes


def _refuse_nothing(input_files: list[InputFile], paths: Sequence[object]) -> None:
    if not any(input_file.events for input_file in input_files):
        if not input_files:
            raise Error(f"found no traces in {', '.join(map(str, paths))}")
        input_file = input_files[0]
        if input_file.without_events:
            raise input_file.error(input_file.without_events)
        cause = "is cut short before its first event" if input_file.cut_short else "holds no events"
        raise input_file.error(f"it {cause} ({input_file.format}), so there is nothing to import")


def _check_overlap(processes: list[StagedProcess]) -> None:
    numbers: dict[int, InputFile] = {}
    ends: dict[tuple[object, ...], InputFile] = {}
    for process, slots, *_ in processes:
        input_file = slots[0].input
        if process.process in numbers:
            raise input_file.error(
                f"process {process.pid} is also in {numbers[process.process].path}; "
                "give each trace once"
            )
        numbers[process.process] = input_file
        other = ends.setdefault((process.pid, process.rank, process.end_ts), input_file)
        if other.format != input_file.format:
            input_file.warn(f"{other.path} seems to be the same run, which would then count twice")


def _write(
    staged: StagedProcesses, output: Path, progress: Callable[[float], None]
) -> list[Process]:
    total = staged.processes[-1].last
    processes = []
    sinks = [ArchiveSink(COMPACT_LEVEL)]
    with warnings.catch_warnings(), CaptureWriter(prepare_output(output), sinks) as writer:
        # Ranks in containers share pids. Each gets a directory, and readers take them all.
        warnings.filterwarnings("ignore", r"pid.* again;", CaptureWarning)
        for placed in staged.processes:
            for batch in staged.batches(placed, writer.collector):
                writer.write(batch)
                progress(len(batch) / total / 2)
            processes.append(batch.process)
    return processes


def _write_record(input_files: list[InputFile], path: Path) -> None:
    files = [
        {
            "path": str(input_file.path),
            "format": input_file.format,
            "warnings": input_file.warnings,
            "notes": dict(input_file.notes),
            "metadata": input_file.metadata,
        }
        for input_file in input_files
    ]
    path.touch(0o600)
    path.write_bytes(to_json(storable({"version": 1, "files": files})))
