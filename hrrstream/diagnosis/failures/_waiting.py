"""What a rank is waiting in, for how long, and whether that is longer than it should be."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hrrstream.diagnosis._digest import Channel
from hrrstream.diagnosis._job import Job, parse_members
from hrrstream.diagnosis._subject import Subject, field
from hrrstream.diagnosis._words import name_members
from hrrstream.model._categories import COLLECTIVE, MPI_CALL
from hrrstream.model._structs import Record

STUCK_NS = 5 * 10**9
HALTED_NS = 10**9
"""A wait this short counts as a hang if it ended in a timeout, or is for a stopped rank."""
# A rank's death shows as an error on its peers within this time, and then they die too.
AFTERMATH_NS = 60 * 10**9
_TIMEOUT = re.compile(r"time(d.?)?out", re.IGNORECASE)

ChannelKey = tuple[str, str, int | None]
"""A group, a direction and a peer, as in `Channel`."""


class Operation(NamedTuple):
    """A collective or transfer that a rank has issued, and that has not succeeded there."""

    name: str
    group: str
    members: str
    number: int | None
    peer: int | None
    site: str | None
    start: int
    waited: int
    overdue: bool
    error: str | None = None
    """The error with which the operation ended, if it has ended."""

    @property
    def timed_out(self) -> bool:
        return bool(_TIMEOUT.search(self.error or ""))

    @property
    def is_transfer(self) -> bool:
        return self.name in ("send", "recv")

    @property
    def channel(self) -> ChannelKey:
        return (self.group, self.name, self.peer) if self.is_transfer else (self.group, "", None)

    def __str__(self) -> str:
        number = "" if self.number is None else f" #{self.number:,}"
        if not self.is_transfer:
            return f"{self.name}{number} of {name_members(self.members)}"
        peer = "any rank" if self.peer is None else f"rank {self.peer}"
        return f"{self.name}{number} {'to' if self.name == 'send' else 'from'} {peer}"


def is_overdue(subject: Subject, category: str, name: str, waited: int) -> bool:
    """Whether it has taken 5 s, and far longer than such spans usually do on this process."""
    if waited < STUCK_NS:
        return False
    usual = next((x for x in subject.digest.names if x[:2] == (category, name)), None)
    if usual is None or usual.calls < 2:
        return True
    # The longest is left out: it is often the first, and after a timeout it may be this very wait.
    mean = (usual.total - usual.longest) / (usual.calls - 1)
    return waited > max(10 * mean, 1.5 * usual.second_longest)


def channels_of(subject: Subject) -> dict[ChannelKey, Channel]:
    return {channel[0:1] + channel[2:4]: channel for channel in subject.digest.channels}


def operations_by_rank(job: Job) -> dict[int, list[Operation]]:
    """Each rank's unfinished operations, oldest first."""
    issued_by_all = _issued_by_all(job)
    return {
        rank: sorted([*_recorded(x), *_queued(x, issued_by_all)], key=lambda op: op.start)
        for rank, x in job.ranks.items()
    }


def _recorded(subject: Subject) -> Iterator[Operation]:
    rows = {row.id or id(row): row for row in subject.open if row.category == COLLECTIVE}
    completed = {key: x.last_completed for key, x in channels_of(subject).items()}
    for row in failed_collectives(subject):
        operation = _from_row(subject, row)
        if (operation.number or 0) > completed.get(operation.channel, -1):
            rows[row.id or id(row)] = row
    return (_from_row(subject, row) for row in rows.values())


def failed_collectives(subject: Subject) -> list[Record]:
    """Returns the collectives that failed, by a timeout or a peer's end, with no recovery since.

    It may take minutes to end after that, and then do so with whatever status.
    """
    since = _last_went_on(subject)
    if subject.has_failed:  # It may record more on its way out.
        since = min(since, subject.state.as_of_ts - AFTERMATH_NS)
    rows = (x for x in subject.digest.unfinished if x.category == COLLECTIVE)
    return [row for row in rows if row.dur is not None and row.ts + row.dur >= since]


def _last_went_on(subject: Subject) -> int:
    """Returns when the process last worked or communicated. It recovered from earlier errors."""
    channels = (x for x in subject.digest.channels if x.variant(x.last_completed))
    worked = (subject.digest.last_progress_ts or 0) - HALTED_NS
    return max([worked, *(x.start(x.last_completed) for x in channels)])


def _from_row(subject: Subject, row: Record) -> Operation:
    waited, error = subject.age(row), field(row, "error", str)
    if row.dur is None and field(row, "nonblocking", bool):
        # Such a row stays open while its rank computes, even if the operation is long done.
        waits = (
            x for x in subject.open if x.category == MPI_CALL and x.name.startswith("MPI_Wait")
        )
        waited = min(waited, max(map(subject.age, waits), default=0))
    overdue = is_overdue(subject, COLLECTIVE, row.name, waited)
    overdue |= waited >= HALTED_NS and bool(_TIMEOUT.search(error or ""))
    # A Flight Recorder's dump is taken because of a hang, and does not say how much later.
    overdue |= bool(field(row, "dumped", bool))
    group, members = field(row, "group", str) or "", field(row, "members", str) or ""
    number, peer, site = field(row, "number", int), field(row, "peer", int), field(row, "site", str)
    return Operation(row.name, group, members, number, peer, site, row.ts, waited, overdue, error)


def _issued_by_all(job: Job) -> dict[str, int]:
    """For each group, the last collective that all of its members in the capture have issued."""
    issued: dict[str, dict[int, int]] = {}
    members: dict[str, str] = {}
    for rank, subject in job.ranks.items():
        for channel in subject.digest.channels:
            if not channel.direction:
                issued.setdefault(channel.group, {})[rank] = channel.last_issued
                if channel.last_queued >= 0:
                    members[channel.group] = channel.members
    return {
        group: min((issued[group].get(x, 0) for x in present_members(job, text)), default=0)
        for group, text in members.items()
    }


def _queued(subject: Subject, issued_by_all: dict[str, int]) -> Iterator[Operation]:
    """A queued collective has no open row, but it cannot end before every member has issued it."""
    for channel in subject.digest.channels:
        number = issued_by_all.get(channel.group, channel.last_queued) + 1
        queued = not channel.direction and channel.last_completed < number <= channel.last_queued
        if queued and (variant := channel.variant(number)):
            start = channel.start(number)
            waited = subject.state.as_of_ts - max(start, subject.digest.last_progress_ts or 0)
            where = channel.group, channel.members, number, None, variant.site or None
            yield Operation(variant.name, *where, start, waited, waited >= STUCK_NS)


def present_members(job: Job, members: str) -> list[int]:
    found: list[int] = []
    for run in parse_members(members):
        few, many = (run, job.ranks) if len(run) < len(job.ranks) else (job.ranks, run)
        found += [rank for rank in few if rank in many]
    return found
