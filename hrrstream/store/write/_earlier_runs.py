"""What flight recorders that have ended left on this host, which the next one rotates away."""

import contextlib
import functools
import os
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from hrrstream.model._errors import Error
from hrrstream.store.format._blobs import digests_in
from hrrstream.store.format._collectors import CollectorInfo, collector_alive, collectors_in
from hrrstream.store.format._layout import (
    BLOBS,
    MANIFEST,
    PROCESS_DIRECTORY,
    READABLE,
    collector_file,
    events_file,
    events_files_in,
    index_file,
    name_index_file,
    read_document,
    safe_name,
    time_index_file,
)
from hrrstream.store.format._manifest import read_manifest
from hrrstream.store.format._rotated import RotatedAway, rotated_file
from hrrstream.store.format._sync_log import segments_in
from hrrstream.store.write._overhead import Overhead
from hrrstream.store.write._process_directory import ProcessDirectory
from hrrstream.store.write._rotation import add_rotated, rotate_directory
from hrrstream.system._directory import Directory


class Leftover(NamedTuple):
    modified_ts: int
    cost: int
    delete: Callable[[], None]


def find_leftovers(root: Directory, host: str, heir: str, overhead: Overhead) -> deque[Leftover]:
    """Oldest first, with a directory after its files and a collector's record after those."""
    if not root.check(host):
        return deque()
    with root.child(host) as opened:
        names = opened.names()
        infos = collectors_in(opened.path, names)
        ended = {x.id for x in infos if x.id != heir and not collector_alive(root.path, x)}
        newest = {collector: 0 for collector in ended if rotated_file(collector) in names}
        found: list[Leftover] = []
        for name in filter(PROCESS_DIRECTORY.fullmatch, names if ended else ()):
            with contextlib.suppress(OSError, Error), opened.child(name) as directory:
                manifest = read_manifest(directory.path)
                if manifest and manifest.rotating and (owner := manifest.collector) in ended:
                    process = ProcessDirectory(root, directory, manifest)
                    found += list(_of_process(root, directory, process, heir, overhead))
                    newest[owner] = max(newest.get(owner, 0), found[-1].modified_ts)
        logs = segments_in(names)
        sizes = {
            collector: [
                x.st_size for x in map(opened.check, logs.get(safe_name(collector), ())) if x
            ]
            for collector in newest
        }
    for collector, ts in newest.items():
        forget = functools.partial(_forget_collector, root, host, collector, heir)
        found.append(Leftover(ts, 2 * overhead.block + overhead.on_disk(*sizes[collector]), forget))
    return deque(sorted(found, key=lambda leftover: leftover.modified_ts))


def _of_process(
    root: Directory, directory: Directory, process: ProcessDirectory, heir: str, overhead: Overhead
) -> Iterator[Leftover]:
    def status(name: str) -> os.stat_result:
        return os.stat(name, dir_fd=directory.descriptor, follow_symlinks=False)

    names, times = directory.names(), []
    for number, suffix in events_files_in(names):
        kinds = events_file, index_file, time_index_file, name_index_file
        own = [name for kind in kinds if (name := kind(number, suffix)) in names]
        times.append(status(own[0]).st_mtime_ns)
        cost = overhead.on_disk(*(status(name).st_size for name in own))
        yield Leftover(times[-1], cost, functools.partial(process.remove_files, own))
    blobs = [status(f"{BLOBS}/{digest}").st_size for digest in digests_in(directory.path)]
    manifest = status(MANIFEST)
    yield Leftover(
        max(times, default=manifest.st_mtime_ns),
        overhead.of_directory(manifest.st_size, has_blobs=BLOBS in names)
        + overhead.on_disk(*blobs),
        functools.partial(rotate_directory, root, process, heir),
    )


def _forget_collector(root: Directory, host: str, collector: str, heir: str) -> None:
    with root.child(host) as opened:
        counts = read_document(opened.path / rotated_file(collector), RotatedAway) or RotatedAway()
        if info := read_document(opened.path / collector_file(collector), CollectorInfo):
            readable = [info.lost.get(sink, {}) for sink in info.sinks if sink in READABLE.values()]
            counts.lost += min((sum(causes.values()) for causes in readable), default=0)
        if counts != RotatedAway():
            add_rotated(opened, heir, counts)
        for name in segments_in(opened.names()).get(safe_name(collector), ()):
            opened.remove(name)
        opened.remove(rotated_file(collector))
        opened.remove(collector_file(collector))
