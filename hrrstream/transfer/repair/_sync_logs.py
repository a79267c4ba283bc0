"""Putting back the batches that a power cut took from the events files, from the sync logs."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from hrrstream.model._batch import Batch
from hrrstream.model._ranges import Ranges
from hrrstream.model._text import counted
from hrrstream.store.format._layout import PROCESS_DIRECTORY, READABLE, host_entries, safe_name
from hrrstream.store.format._sync_log import read_log, segments_in
from hrrstream.store.read._events_file import ignore
from hrrstream.store.read._recording import Recording
from hrrstream.store.read._stored_directory import StoredDirectory, open_directory
from hrrstream.system._directory import Directory
from hrrstream.transfer._writer import CaptureWriter


def replay_sync_logs(output: Path) -> list[str]:
    """Call it after `trim_tails`. Returns a sentence for each sink that lacked rows."""
    notes = []
    for suffix, sink in READABLE.items():
        lacking = (x for each in _logged_recordings(output) for x in _lacking(each, suffix))
        if (first := next(lacking, None)) is None:
            continue
        rows = 0
        with CaptureWriter(output, [sink]) as writer:
            for batch in itertools.chain([first], lacking):
                writer.write(batch)
                rows += len(batch)
        if rows:
            notes.append(f"restored {counted(rows, 'row')} of the sink {sink} from the sync log")
    return notes


def _logged_recordings(output: Path) -> Iterator[Recording]:
    """They include what readers leave out, such as an earlier run's whose pid came again."""
    for host, names in host_entries(output):
        logs = {name: read_log(host, segments) for name, segments in segments_in(names).items()}
        for name in filter(PROCESS_DIRECTORY.fullmatch, names if logs else ()):
            if directory := open_directory(host / name):
                recording = Recording(directory, ignore)
                frames = logs.get(safe_name(recording.collector), {})
                recording.logged = frames.get(directory.manifest.process, [])
                yield recording


def _lacking(recording: Recording, suffix: str) -> Iterator[Batch]:
    directory = recording.directories[0]
    files = [file for file in directory.files if file.suffix == suffix]
    has_sink = files or any(x.suffix == suffix for x in directory.manifest.sinks.values())
    if not has_sink or not (logged := recording.logged_batches()):
        return
    own = Recording(StoredDirectory(directory.path, directory.manifest, files, []), ignore)
    held, last = Ranges(), logged[-1]
    for batch in own.batches(from_seq=logged[0].first_seq):
        held.add(batch.first_seq, batch.next_seq)
    # The rows can have survived without the open spans, which are in an index.
    lacks_state = last.sequence > own.last_state().sequence
    ends = (extent.next_seq for file in files for extent in file.scan(ignore))
    end = max(ends, default=logged[0].first_seq)
    yield from (x for x in logged if x.first_seq < end and held.gaps(x.first_seq, x.next_seq))
    # A sink that was behind also lacks batches that are not in the log, but in the others' files.
    yield from filter(len, recording.batches(from_seq=end))
    if lacks_state and not held.gaps(last.first_seq, last.next_seq):
        yield last.slice(len(last))


def remove_sync_logs(output: Path) -> None:
    """Call it last, since only by then has repair synced the files that it kept as they were."""
    with Directory.open(output) as root:
        for path, names in host_entries(output):
            for segments in segments_in(names).values():
                with root.child(path.name) as host:
                    for name in segments:
                        host.remove(name)
