"""Which recordings the paths given to a reader hold, and which of them count."""

import functools
import itertools
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from hrrstream.model._errors import CaptureWarning, Error, UsageError
from hrrstream.model._structs import Process
from hrrstream.model._text import listed
from hrrstream.store.format._clocks import Clock, clocks_in, write_clock
from hrrstream.store.format._collectors import (
    CollectorInfo,
    collector_alive,
    collectors_in,
    damaged_records,
)
from hrrstream.store.format._layout import (
    CLAIM,
    DELETED,
    EVENTS_FILE,
    MANIFEST,
    MOVED,
    PROCESS_DIRECTORY,
    READABLE,
    events_files_in,
    host_entries,
    safe_name,
)
from hrrstream.store.format._manifest import (
    CaptureManifest,
    Manifest,
    is_foreign,
    read_capture_manifest,
)
from hrrstream.store.format._rotated import has_rotated, rotated_in
from hrrstream.store.read._alignment import agree_by_host, unaligned
from hrrstream.store.read._logged_batches import needed_logs
from hrrstream.store.read._recording import Recording
from hrrstream.store.read._stored_directory import StoredDirectory, open_directory

_MOST_WARNINGS = 20


class Inventory:
    """A path is a capture, one host's directory in it, or one process directory."""

    def __init__(
        self, paths: Iterable[str | os.PathLike[str]], *, quiet: bool = False, aligned: bool = False
    ) -> None:
        """Times are as they were recorded, which copying and mending need, unless `aligned`."""
        self.aligned = aligned
        self._clocks: dict[str, Clock] = {}
        self.collectors: dict[str, CollectorInfo] = {}
        self.running: set[str] = set()
        """The ids of the collectors that are still at work."""
        self.set_aside: list[Path] = []
        """Directories of an earlier run whose pid came again."""
        self.absent: list[Path] = []
        """Process directories that their capture lists, and that are gone or empty."""
        self._lost_by_rotated: dict[str, int] = {}
        self._logs: dict[str, dict[int, list[bytes]]] = {}
        self._opened: set[str] = set()
        self._found: dict[tuple[int, str], Recording] = {}
        self._writers: dict[object, bool] = {}
        self.homes: dict[str, Path] = {}
        """The capture that each collector wrote, unless only a process of it was opened."""
        self._quiet = quiet
        self._warned: set[str] = set()
        self.paths = [Path(path) for path in paths]
        if not self.paths:
            raise UsageError("name at least one capture")
        self.absolute_paths = [path.absolute() for path in self.paths]
        self.origins: dict[tuple[int, str], int] = {}
        """By process and collector: the index of the first path that holds that recording."""
        for index, path in enumerate(self.paths):
            self._add(path)
            added = itertools.islice(reversed(self._found), len(self._found) - len(self.origins))
            self.origins |= dict.fromkeys(added, index)
        self._agreed = agree_by_host(self._clocks.values()) if aligned else {}
        self.by_process = self._choose()
        self._explain_emptiness(self._file_sinks())

    @property
    def recordings(self) -> list[Recording]:
        return [recording for group in self.by_process.values() for recording in group]

    @property
    def lost_by_rotated(self) -> int:
        """Events lost by processes that rotation has since deleted altogether."""
        return sum(self._lost_by_rotated.values())

    def whole_collectors(self) -> list[CollectorInfo]:
        """The collectors, less those of which only a process directory was opened."""
        return [info for info in self.collectors.values() if info.id in self.homes]

    def unaligned(self) -> list[str]:
        """A sentence, if times of different hosts were to be comparable and are not."""
        hosts = ((each.directories[0].manifest.host, each.clock) for each in self.recordings)
        return unaligned(hosts) if self.aligned else []

    def copy_clocks(self, output: Path, id_for: Callable[[str], str] = str) -> None:
        for collector in {each.collector for each in self.recordings} & self._clocks.keys():
            write_clock(output, replace(self._clocks[collector], collector=id_for(collector)))

    @property
    def damaged(self) -> bool:
        return bool(self._warned)

    def warn(self, text: str) -> None:
        if len(self._warned) < _MOST_WARNINGS:
            self._warned.add(text)
        elif text not in self._warned:
            text = f"there is more damage than these {_MOST_WARNINGS} warnings name"
        self._say(text)

    def _say(self, text: str) -> None:
        if not self._quiet:
            warnings.warn(text, CaptureWarning, stacklevel=1)

    def _add(self, given: Path) -> None:
        path = given.absolute()  # The program may change its directory before it reads.
        try:
            names = os.listdir(path)
        except NotADirectoryError:
            hint = (
                f"give its directory, {given.parent}"
                if EVENTS_FILE.fullmatch(path.name) or path.name == MANIFEST
                else "for another tool's trace, use `hrrstream import`"
            )
            raise Error(f"{given} is a file, and a capture is a directory; {hint}") from None
        except OSError as error:
            raise Error(f"cannot open the capture {given}: {error.strerror}") from error
        if _holds_events(names) or (MANIFEST in names and PROCESS_DIRECTORY.fullmatch(path.name)):
            self._add_collectors(path.parent, _names_in(path.parent))
            self._include(self._open(path))
            return
        hosts = [(path, names), *host_entries(path, self.warn)]
        recognised = [self._add_host(host, entries) for host, entries in hosts]
        index = read_capture_manifest(path)
        if not any(recognised) and CLAIM not in names and not index.format:
            if inside := [host.name for host, entries in hosts[1:] if CLAIM in entries]:
                examples = listed([given / name for name in inside], 3)
                raise Error(f"{given} is not a capture; give one of those in it: {examples}")
            raise Error(
                f"{given} is not a capture; give the directory that `hrrstream capture -o` wrote, "
                "or use `hrrstream import` for another tool's trace"
            )
        self._check_list(path, names, index)

    def _check_list(self, path: Path, names: list[str], index: CaptureManifest) -> None:
        self._find_absent(path, index)
        # A claim shows that a collector wrote this directory. One into which hosts' directories
        # were copied has no claim, and needs no manifest.
        has_files = (Path(directory).parent.parent == path for directory in self._opened)
        if CLAIM in names and not (index.format or is_foreign(path / MANIFEST)) and any(has_files):
            self.warn(f"{path / MANIFEST} is missing or damaged, so whole processes may be missing")

    def _find_absent(self, output: Path, index: CaptureManifest) -> None:
        absent = []
        is_settled = functools.cache(self._is_settled)
        for entry in index.processes:
            if f"{output}/{entry.path}" in self._opened:
                continue
            host, _, name = entry.path.partition("/")
            if host != safe_name(host) or not PROCESS_DIRECTORY.fullmatch(name):
                continue
            path = output / host / name
            # The directory may have been made since its host was listed, so it is looked for again.
            if not os.path.exists(path / MANIFEST) and is_settled(path.parent):
                absent.append(entry.path)
        if absent:
            self.absent += [output / path for path in absent]
            self.warn(
                f"{output} lacks {listed(absent, 3)}, which its {MANIFEST} lists, so events are "
                "missing; if it is a copy, copy it again"
            )

    def _is_settled(self, host: Path) -> bool:
        """The list is written when a collector ends, and until then rotation can outdate it."""
        names = _names_in(host)
        unended = {info.id for info in collectors_in(host, names) if info.ended_ts is None}
        return not (unended & self.running or (unended and has_rotated(names)))

    def _add_collectors(self, host: Path, names: list[str]) -> list[str]:
        for clock in clocks_in(host, names):
            if clock.end_ts >= self._clocks.get(clock.collector, clock).end_ts:
                self._clocks[clock.collector] = clock
        found = collectors_in(host, names)
        for path in damaged_records(host, names, found):
            self.warn(f"{path} is damaged, so what its collector lost is unknown")
        for info in found:
            self.collectors.setdefault(info.id, info)
            if collector_alive(host.parent, info):
                self.running.add(info.id)
        self._logs |= needed_logs(host, names, found, self.warn)
        return [info.id for info in found]

    def _add_host(self, host: Path, names: list[str]) -> bool:
        collectors = self._add_collectors(host, names)
        self.homes |= dict.fromkeys(collectors, host.parent)
        self._lost_by_rotated |= {name: part.lost for name, part in rotated_in(host, names)}
        causes = {
            x for id in collectors for lost in self.collectors[id].lost.values() for x in lost
        }
        if causes & {DELETED, MOVED}:
            self.warn(f"files of {host.parent} were deleted or moved while it was being written")
        matches = [match for name in names if (match := PROCESS_DIRECTORY.fullmatch(name))]
        # A pid's current directory sorts first, since it decides about the earlier ones.
        matches.sort(key=lambda match: (match[1], int(match[2] or -1)))
        return self._add_processes(host, matches) or bool(collectors)

    def _add_processes(self, host: Path, matches: list[re.Match[str]]) -> bool:
        current: dict[str, Manifest] = {}
        has_processes = False
        for match in matches:
            directory = self._open(host / match[0])
            has_processes |= directory is not None
            if match[2] is None and directory:
                current[match[1]] = directory.manifest
            if match[2] and (not directory or _superseded(directory, current.get(match[1]))):
                self.set_aside.append(host / match[0])
            else:
                self._include(directory)
        return has_processes

    def _open(self, path: Path) -> StoredDirectory | None:
        try:
            directory = open_directory(path, self._is_being_written)
            if directory is None and _holds_events(os.listdir(path)):
                self.warn(f"{path} is too damaged to tell which process it is; skipped it")
        except FileNotFoundError:
            return None  # The directory was moved or rotated away since it was listed.
        except OSError as error:
            self.warn(f"cannot read {error.filename or path}: {error.strerror}; skipped it")
            return None
        if directory and not directory.has_manifest:
            self.warn(f"{path / MANIFEST} is missing or damaged; using what the events say")
        if directory:
            self._opened.add(str(path))
            for absence in directory.absences(spares_too=False):
                self.warn(absence)
        return directory

    def _include(self, directory: StoredDirectory | None) -> None:
        if directory is None:
            return
        key = directory.manifest.process, directory.manifest.collector
        if key not in self._found:
            self._found[key] = Recording(directory, self.warn)
            if self._logs:
                self._found[key].logged = self._logs.get(safe_name(key[1]), {}).get(key[0], [])
        elif not any(
            os.path.samefile(d.path, directory.path) for d in self._found[key].directories
        ):
            self._found[key].directories.append(directory)

    def _is_being_written(self, manifest: Manifest) -> bool:
        writer = manifest.writer
        if writer not in self._writers and writer and (alive := writer.alive()) is not None:
            self._writers[writer] = alive
        return self._writers.get(writer, manifest.collector in self.running)

    def _file_sinks(self) -> set[str]:
        return {sink for x in self._found.values() for sink in x.directories[0].manifest.sinks}

    def _explain_emptiness(self, file_sinks: set[str]) -> None:
        sinks = {sink for info in self.collectors.values() for sink in info.sinks} | file_sinks
        if sinks and sinks.isdisjoint(READABLE.values()):
            self._say(
                f"the events went only to {', '.join(sorted(sinks))}, so there are none to read "
                "here; add the sink `archive` to keep them"
            )

    def _choose(self) -> dict[int, list[Recording]]:
        groups: dict[int, list[Recording]] = defaultdict(list)
        for recording in sorted(self._found.values(), key=_order):
            recording.clock = self._agreed.get(recording.collector)
            groups[recording.directories[0].manifest.process].append(recording)
        return {process: self._without_overlap(group) for process, group in groups.items()}

    def _without_overlap(self, group: list[Recording]) -> list[Recording]:
        """Collectors number rows each on its own, so of two at work at once only one can count."""
        if len(group) == 1:
            return group
        kept: list[Recording] = []
        for recording in sorted(group, key=lambda recording: -recording.survey.rows):
            start, end = self._period(recording)
            rivals = (k for k in kept if start <= self._period(k)[1] and self._period(k)[0] <= end)
            if rival := next(rivals, None):
                self._say(
                    f"two collectors recorded pid {rival.process.pid} at once; reading "
                    f"{rival.directories[0].path} and leaving out "
                    f"{recording.directories[0].path}, which opens by itself"
                )
            else:
                kept.append(recording)
        return sorted(kept, key=self._period)

    def _period(self, recording: Recording) -> tuple[int, int]:
        start, end = recording.survey.time_range or (-(2**63), 2**63)
        if info := self.collectors.get(recording.collector):
            # The span of the process itself starts long before an `attach` does.
            began = recording.clock.aligned(info.started_ts) if recording.clock else info.started_ts
            start = min(max(start, began), end)
        return start, end


def _names_in(path: Path) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


def _holds_events(names: list[str]) -> bool:
    return bool(events_files_in(names))


def _superseded(earlier: StoredDirectory, current: Manifest | None) -> bool:
    old = earlier.manifest
    if current is None or old.process == current.process:
        return False
    return bool(old.run and current.run and old.run != current.run)


def _order(recording: Recording) -> tuple[object, ...]:
    return process_order(recording.directories[0].manifest)


def process_order(p: Process) -> tuple[bool, int, str, int, int, int]:
    return p.rank is None, p.rank or 0, p.host, p.start_ts or 0, p.pid, p.process
