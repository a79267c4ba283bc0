"""The manifest of a process directory, and that of a whole capture."""

import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from hrrstream.model._structs import Process, check_counts, check_numbers
from hrrstream.store.format._layout import (
    MANIFEST,
    PROCESS_DIRECTORY,
    VERSION,
    check_names,
    encode_document,
    read_document,
    read_file,
)
from hrrstream.store.format._rotated import has_rotated
from hrrstream.system._directory import Directory
from hrrstream.system._presence import Presence

_FORMAT = "hrrstream"


class SinkCounts(msgspec.Struct, kw_only=True):
    """What one file sink did with one process's rows."""

    suffix: str
    rows: int = 0
    """The rows that were written, including any that were rotated away since."""
    next_seq: int = 0
    lost: dict[str, int] = {}
    closed: bool = False


class RepairRecord(msgspec.Struct, frozen=True, kw_only=True):
    ts: int
    notes: list[str] = []


class RankRun(msgspec.Struct, frozen=True, array_like=True):
    """Rows that all have one rank. A process may change its rank, and earlier rows keep theirs."""

    rank: int | None
    first_seq: int
    next_seq: int

    def followed_by(self, rows: "RankRun") -> "RankRun":
        """The latest run once `rows` are stored. A slower sink may bring rows already seen."""
        if rows.rank == self.rank and rows.first_seq <= self.next_seq:
            return RankRun(self.rank, self.first_seq, max(self.next_seq, rows.next_seq))
        if rows.next_seq > self.next_seq:
            return RankRun(rows.rank, max(rows.first_seq, self.next_seq), rows.next_seq)
        return RankRun(self.rank, max(self.first_seq, rows.next_seq), self.next_seq)


class Manifest(Process, frozen=True, kw_only=True):
    """The row of the processes table, and what readers need to know of its files."""

    version: int = VERSION
    collector: str
    run: str = ""
    """The run is empty for imported, merged or collected rows, which belong with every run."""
    final: bool = False
    first_seq: int = 0
    rotating: bool = False
    sinks: dict[str, SinkCounts] = {}
    blobs: int = 0
    blobs_lost: int = 0
    crashes: list[int] = []
    """The seq of its first and last few `crash` marks, which `status` would have to search for."""
    latest_rank: RankRun | None = None
    """The latest rows that share one rank, which a query for other ranks can skip unread."""
    writer: Presence | None = None
    repairs: list[RepairRecord] = []

    def check(self) -> None:
        check_numbers(self)
        check_counts(self.events, self.lost, self.first_seq, self.blobs, self.blobs_lost)
        check_counts(*self.crashes)
        check_names(self.collector, *self.sinks)
        for counts in self.sinks.values():
            check_counts(counts.rows, counts.next_seq, *counts.lost.values())
            check_names(counts.suffix, *counts.lost)

    def row(self) -> Process:
        return Process(
            **dict(zip(Process.__struct_fields__, msgspec.structs.astuple(self), strict=False))
        )


def read_manifest(directory: Path) -> Manifest | None:
    return read_document(f"{directory}/{MANIFEST}", Manifest, Manifest.check)


class _ListedProcess(msgspec.Struct):
    path: str
    pid: int


class CaptureManifest(msgspec.Struct, kw_only=True):
    version: int = VERSION
    format: str = ""
    processes: list[_ListedProcess] = []
    repairs: list[RepairRecord] = []


def read_capture_manifest(output: Path) -> CaptureManifest:
    path = output / MANIFEST
    return (None if is_foreign(path) else read_document(path, CaptureManifest)) or CaptureManifest()


def update_capture_manifest(
    root: Directory, hosts: Iterable[str], repair: RepairRecord | None = None
) -> None:
    """Lists these hosts afresh. Collectors may overwrite each other, so the list can fall short."""
    if is_foreign(root.path / MANIFEST):
        return
    manifest = read_capture_manifest(root.path)
    entries = {entry.path: entry for entry in manifest.processes}
    for host in filter(root.check, hosts):
        with root.child(host) as opened:
            names = opened.names()
        # Only rotation may take a directory off the list. Any other that is gone was lost.
        if has_rotated(names):
            entries = {path: x for path, x in entries.items() if not path.startswith(f"{host}/")}
        for match in filter(None, map(PROCESS_DIRECTORY.fullmatch, names)):
            path = f"{host}/{match[0]}"
            # An empty directory claims a name before another is moved there, and may be left over.
            if match[2] and not (root.path / path / MANIFEST).exists():
                continue
            entries[path] = _ListedProcess(path, int(match[1].removeprefix("pid-")))
    manifest.processes = [entries[path] for path in sorted(entries)]
    manifest.format = _FORMAT
    manifest.repairs += [repair] if repair else []
    root.replace(MANIFEST, encode_document(manifest))


def is_foreign(path: Path) -> bool:
    """The name is a common one, and `-o .` must not destroy some other program's."""
    try:
        start = read_file(path, 4096)
    except OSError:
        return False
    return bool(start.strip(b"\0")) and not re.search(rb'"format"\s*:\s*"hrrstream"', start)
