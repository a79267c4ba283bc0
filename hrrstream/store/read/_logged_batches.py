"""One process's batches in a sync log, which a recording reads like one more events file.

After a power cut, and on another host of a network file system, the events files can lack them.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from hrrstream.model._batch import Batch
from hrrstream.model._frame import DamagedFrame
from hrrstream.store.format._collectors import CollectorInfo
from hrrstream.store.format._index import Extent, frame_extent
from hrrstream.store.format._layout import safe_name
from hrrstream.store.format._raw_file import RawFile
from hrrstream.store.format._sync_log import read_log, segments_in
from hrrstream.store.read._events_file import EventsFile, TotalSuffices, Warn


class LoggedBatches(EventsFile):
    def __init__(self, directory: Path, suffix: str, frames: list[bytes], from_seq: int) -> None:
        """`suffix` is that of the files which the batches continue."""
        self.suffix, self.running, self.has_damage = suffix, False, False
        self.data = RawFile(directory)
        self._frames = frames
        self._extents = []
        for number, frame in enumerate(frames):
            with contextlib.suppress(DamagedFrame):
                if (extent := frame_extent(frame, number)).first_seq >= from_seq:
                    self._extents.append(extent)
        self._extents.sort(key=lambda extent: (extent.first_seq, extent.next_seq))

    def scan(self, warn: Warn, suffices: TotalSuffices | None = None) -> Iterator[Extent]:
        return iter(self._extents)

    def outlines(self) -> Iterator[tuple[int, Batch]]:
        return iter(())

    def _read_frame(self, extent: Extent) -> bytes:
        return self._frames[extent.offset]


def needed_logs(
    host: Path, names: list[str], collectors: list[CollectorInfo], warn: Warn
) -> dict[str, dict[int, list[bytes]]]:
    """Reads the sync logs' frames, by the collector's safe name and then by process.

    Call this before opening the events files, since a segment is deleted once they are synced. The
    log of a collector that runs on this machine is skipped, as its writes show in the files at
    once.
    """
    logs: dict[str, dict[int, list[bytes]]] = {}
    for collector, segments in segments_in(names).items():
        infos = (info for info in collectors if safe_name(info.id) == collector)
        if not any(info.presence and info.presence.alive() for info in infos):
            try:
                logs[collector] = read_log(host, segments)
            except OSError as error:
                warn(f"cannot read {error.filename}: {error.strerror}; skipped it")
    return logs
