"""The count of ended processes whose directories rotation has deleted altogether."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from hrrstream.model._structs import Process, check_counts
from hrrstream.store.format._layout import (
    MANIFEST,
    VERSION,
    host_entries,
    read_document,
    safe_name,
)


class LastRotated(msgspec.Struct, kw_only=True):
    """A process is counted before it is deleted, so a kill can leave it in both places."""

    directory: str
    process: int
    events: int
    lost: int = 0


class RotatedAway(msgspec.Struct, kw_only=True):
    version: int = VERSION
    processes: int = 0
    events: int = 0
    lost: int = 0
    """Rows lost by these processes, and by the sinks of collectors whose records were deleted."""
    last: LastRotated | None = None

    def __post_init__(self) -> None:
        check_counts(self.processes, self.events, self.lost)

    def add(self, more: "RotatedAway") -> None:
        self.processes += more.processes
        self.events += more.events
        self.lost += more.lost


def rotated_file(collector: str) -> str:
    return f"rotated-{safe_name(collector)}.json"


def has_rotated(names: list[str]) -> bool:
    """Whether a flight recorder has deleted process directories of the host with these names."""
    return any(name.startswith("rotated-") for name in names)


def rotated_in(host: Path, names: list[str]) -> Iterator[tuple[str, RotatedAway]]:
    """Each collector's counts, with the name of their file."""
    for name in names:
        if name.startswith("rotated-") and (part := read_document(host / name, RotatedAway)):
            if part.last and _is_still_there(part.last, host, names):
                part.processes -= min(part.processes, 1)
                part.events -= min(part.events, part.last.events)
                part.lost -= min(part.lost, part.last.lost)
            yield name, part


def read_rotated(output: Path) -> RotatedAway:
    total = RotatedAway()
    for host, names in host_entries(output):
        for _, part in rotated_in(host, names):
            total.add(part)
    return total


def _is_still_there(last: LastRotated, host: Path, names: list[str]) -> bool:
    pid = last.directory.partition(".")[0]  # The name gains a suffix if the pid comes again.
    manifests = (
        read_document(host / name / MANIFEST, Process)
        for name in names
        if name.partition(".")[0] == pid
    )
    return any(manifest and manifest.process == last.process for manifest in manifests)
