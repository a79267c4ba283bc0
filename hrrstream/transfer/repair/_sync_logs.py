"""Putting back the batches that a power cut took from the events files, from the sync logs."""

from collections import defaultdict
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
    lacking: dict[str, list[Batch]] = defaultdict(list)
    for recording in _logged_recordings(output):
        if logged := recording.logged_batches():
            directory = recording.directories[0]
            suffixes = {counts.suffix for counts in directory.manifest.sinks.values()}
            suffixes.update(file.suffix for file in directory.files)
            for suffix in suffixes & READABLE.keys():
                lacking[READABLE[suffix]] += _lacking(directory, suffix, logged)
    notes = []
    for sink, batches in lacking.items():
        if batches:
            with CaptureWriter(output, [sink]) as writer:
                for batch in batches:
                    writer.write(batch)
        if rows := sum(map(len, batches)):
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


def _lacking(directory: StoredDirectory, suffix: str, logged: list[Batch]) -> list[Batch]:
    files = [file for file in directory.files if file.suffix == suffix]
    recording = Recording(StoredDirectory(directory.path, directory.manifest, files, []), ignore)
    held = Ranges()
    for batch in recording.batches(from_seq=logged[0].first_seq):
        held.add(batch.first_seq, batch.next_seq)
    lacking, last = [x for x in logged if held.gaps(x.first_seq, x.next_seq)], logged[-1]
    # The rows can have survived without the open spans, which are in an index.
    if last not in lacking and last.sequence > recording.last_state().sequence:
        lacking.append(last.slice(len(last)))
    return lacking


def remove_sync_logs(output: Path) -> None:
    """Call it last, since only by then has repair synced the files that it kept as they were."""
    with Directory.open(output) as root:
        for path, names in host_entries(output):
            for segments in segments_in(names).values():
                with root.child(path.name) as host:
                    for name in segments:
                        host.remove(name)
