"""What `info` says of a capture."""

import contextlib
import datetime
import shlex
import signal
from collections import Counter
from collections.abc import Callable, Iterator

import msgspec

from hrrstream.analysis._capture import SqlCapture
from hrrstream.analysis._caveats import losses, missing_ranks, short_command
from hrrstream.model._errors import Error
from hrrstream.model._filter import Filter
from hrrstream.model._frame import DamagedFrame
from hrrstream.model._roles import serves_another
from hrrstream.model._structs import Process
from hrrstream.model._text import counted, format_duration, format_lost, format_size, listed
from hrrstream.store.format._blobs import digests_in, read_blob
from hrrstream.store.format._collectors import CollectorInfo
from hrrstream.store.format._layout import READABLE
from hrrstream.store.format._manifest import read_capture_manifest
from hrrstream.store.format._rotated import read_rotated
from hrrstream.store.read._alignment import describe_alignment
from hrrstream.store.read._events_file import EventsFile, Warn, size_on_disk
from hrrstream.store.read._inventory import Inventory
from hrrstream.store.read._losses import lost_blobs, sink_losses, unattributed_losses

_MOST_NAMED = 20


def matching_processes(capture: SqlCapture, selection: Filter | None) -> list[Process]:
    if not selection:
        return capture.processes
    counts: Counter[int] = Counter()
    for batch in capture._filtered(selection).batches():
        counts[batch.process.process] += len(batch)
    admitted = filter(selection.admits, capture.processes)
    return [msgspec.structs.replace(row, events=counts[row.process]) for row in admitted]


def describe(capture: SqlCapture) -> list[str]:
    inventory, processes = capture._inventory, capture.processes
    sizes: Counter[str] = Counter()
    for directory in (d for recording in inventory.recordings for d in recording.directories):
        sinks = READABLE | {
            counts.suffix: name for name, counts in directory.manifest.sinks.items()
        }
        for file in directory.files:
            sizes[sinks.get(file.suffix, file.suffix)] += size_on_disk(file)
    hosts = len({process.host for process in processes})
    incomplete = sum(not process.complete for process in processes)
    running = inventory.running or any(recording.running for recording in inventory.recordings)
    # Counting has found any damage in the headers by now.
    lost = format_lost(capture.lost, exact=not (inventory.damaged or any(_killed(inventory))))
    facts = {
        "capture": ", ".join(map(str, inventory.paths)) + " (still being written)" * bool(running),
        "processes": f"{len(processes):,}"
        + f" on {hosts:,} hosts" * (hosts > 1)
        + f", {incomplete:,} not complete" * bool(incomplete and not running),
        "events": f"{sum(process.events for process in processes):,} stored, {lost}",
    }
    if extent := capture.time_range():
        facts["time"] = f"{format_duration(extent[1] - extent[0])} from {_clock(extent[0])}"
    if sizes:
        facts["size"] = ", ".join(f"{sink} {format_size(size)}" for sink, size in sizes.items())
    return [f"{name:10} {value}" for name, value in facts.items()]


def most_telling(processes: list[Process], limit: int) -> list[Process]:
    """In their order. When some must be left out, the troubled and the busy ones stay."""
    ranked = sorted(processes, key=lambda p: (p.complete and not p.exit_code, -p.events))
    kept = {process.process for process in ranked[:limit]}
    return [process for process in processes if process.process in kept]


def process_columns(capture: SqlCapture, processes: list[Process]) -> dict[str, list[str]]:
    """Cells by title, without the columns that would say nothing."""
    hosts = [p.host for p in processes]
    columns = {
        "host": hosts if len(set(hosts)) > 1 else [],
        "pid": [str(p.pid) for p in processes],
        "rank": ["" if p.rank is None else str(p.rank) for p in processes],
        "role": [str(p.role) if serves_another(p) else "" for p in processes],
        "events": [f"{p.events:,}" for p in processes],
        "lost": [f"{p.lost:,}" for p in processes],
        "ended": [_ending(capture, p) for p in processes],
        "complete": ["yes" if p.complete else "no" for p in processes],
        "command": [short_command(p) for p in processes],
    }
    return {title: cells for title, cells in columns.items() if any(cells)}


def notes(capture: SqlCapture) -> list[str]:
    """All that makes the capture less than the whole run."""
    processes = capture.processes
    lost = losses(processes, capture.lost - sum(process.lost for process in processes))
    return [
        *lost,
        *missing_ranks(processes),
        *_sink_notes(capture),
        *_history(capture),
        *_clock_notes(capture),
    ]


def _clock_notes(capture: SqlCapture) -> list[str]:
    clocks = list(capture.clocks.values())
    return capture._inventory.unaligned() or ([describe_alignment(clocks)] if clocks else [])


def _sink_notes(capture: SqlCapture) -> Iterator[str]:
    inventory = capture._inventory
    for sink, causes in sink_losses(inventory).items():
        detail = ", ".join(f"{cause}: {rows:,}" for cause, rows in causes.items())
        yield f"the sink {sink} lost {sum(causes.values()):,} events ({detail})"
    if blobs := lost_blobs(inventory):
        yield f"{blobs:,} blobs could not be stored"
    if absent := inventory.absent:
        yield f"{counted(len(absent), 'process is', 'processes are')} missing: {listed(absent, 3)}"
    killed = list(_killed(inventory))
    for path in inventory.paths:
        repairs = read_capture_manifest(path).repairs
        repaired_ts = repairs[-1].ts if repairs else 0
        dead = [info for info in killed if inventory.homes[info.id] == path.absolute()]
        if dead:
            yield (
                f"the collector (pid {dead[0].pid} on {dead[0].host}) was killed; "
                f"`hrrstream repair {shlex.quote(str(path))}` recovers what it had not stored"
            )
        if repairs:
            yield f"{path} was repaired at {_clock(repaired_ts)}"


def _killed(inventory: Inventory) -> Iterator[CollectorInfo]:
    """The collectors that died since their capture was last repaired."""
    for info in inventory.whole_collectors():
        if info.ended_ts is None and info.id not in inventory.running:
            repairs = read_capture_manifest(inventory.homes[info.id]).repairs
            if not repairs or info.started_ts >= repairs[-1].ts:
                yield info


def _history(capture: SqlCapture) -> Iterator[str]:
    inventory = capture._inventory
    gone = [read_rotated(path) for path in inventory.paths]
    trimmed = [recording for recording in inventory.recordings if recording.survey.rotated]
    events = sum(each.survey.rotated for each in trimmed) + sum(each.events for each in gone)
    deleted = sum(each.processes for each in gone)
    if events:
        count = len(trimmed) + deleted
        yield (
            f"{events:,} earlier events of {counted(count, 'process')} were rotated away"
            + f", {deleted:,} of those altogether" * bool(deleted)
        )
    if lost := inventory.lost_by_rotated:
        yield f"processes that were rotated away altogether had lost {counted(lost, 'event')}"
    for path in inventory.set_aside[:_MOST_NAMED]:
        yield f"{path} is from an earlier run and is left out; it opens by itself"
    if len(inventory.set_aside) > _MOST_NAMED:
        yield f"so are {len(inventory.set_aside) - _MOST_NAMED:,} more directories"


def read_every_header(capture: SqlCapture) -> None:
    """Counts the rows without the time index, which can hide damage that `info` must report."""
    for recording in capture._inventory.recordings:
        recording.count_without_index()


def verify(capture: SqlCapture, advance: Callable[[int], None]) -> bool:
    """Reads every copy of every batch, and every blob. Damage is warned of."""
    inventory = capture._inventory
    for directory in (d for recording in inventory.recordings for d in recording.directories):
        # A running flight recorder deletes its oldest files and blobs under us.
        gone = (FileNotFoundError,) if directory.running else ()
        for absence in directory.absences(spares_too=True):
            inventory.warn(absence)
        for file in directory.files:
            with contextlib.suppress(*gone):
                _verify_file(file, inventory.warn, advance)
        for digest in digests_in(directory.path):
            try:
                read_blob(directory.path, digest)
            except Error as error:
                if not isinstance(error.__cause__, gone):
                    inventory.warn(str(error))
    for gap in _gaps(inventory):
        inventory.warn(gap)
    return not inventory.damaged


def _gaps(inventory: Inventory) -> Iterator[str]:
    """What the collectors took and the files do not hold, though each batch in them is intact."""
    # A running collector may rotate its files away, so its sinks' own counts stand for them.
    missing = sum(each.survey.missing for each in inventory.recordings if not each.running)
    if sink_losses(inventory):
        missing = sum(each.survey.missing for each in inventory.recordings)
        missing += unattributed_losses(inventory)
    if missing:
        yield f"{counted(missing, 'event is', 'events are')} missing from the files"
    if blobs := lost_blobs(inventory):
        yield f"{counted(blobs, 'blob is', 'blobs are')} missing from the files"
    for info in _killed(inventory):
        yield f"the collector (pid {info.pid} on {info.host}) was killed; run `hrrstream repair`"


def _verify_file(file: EventsFile, warn: Warn, advance: Callable[[int], None]) -> None:
    for extent in file.scan(warn):
        advance(extent.rows)
        try:
            file.verify(extent)
            if extent.state_size:
                file.load_state(extent)
        except DamagedFrame as error:
            warn(f"{file.data.path}, batch at byte {extent.offset}: {error}")


def _ending(capture: SqlCapture, process: Process) -> str:
    if process.signal is not None:
        names = {number.value: number.name for number in signal.Signals}
        name = names.get(process.signal, f"signal {process.signal}")
        return name + " (out of memory)" * process.oom_killed
    if process.exit_code is not None:
        return f"exit {process.exit_code}"
    last = capture._inventory.by_process[process.process][-1]
    if last.running and not last.survey.final:
        return "running"
    return "yes" if process.complete else "unknown"


def _clock(ts: int) -> str:
    return f"{datetime.datetime.fromtimestamp(ts // 10**9).astimezone():%Y-%m-%d %H:%M:%S %Z}"
