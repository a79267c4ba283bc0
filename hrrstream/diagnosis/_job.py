"""What a detector is given: one launch of a job, with the state and digest of each process."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from hrrstream.analysis._status import principals
from hrrstream.diagnosis._digest import Digest
from hrrstream.diagnosis._subject import Subject
from hrrstream.live._states import ProcessState, launch_of


class Job:
    """The processes of one launch. Those that have no rank count as a launch of their own."""

    def __init__(
        self, subjects: list[Subject], ranks: dict[int, Subject], *, is_last: bool
    ) -> None:
        self.subjects = subjects
        """Every process, workers and wrappers included."""
        self.ranks = ranks
        """The one process that stands for each rank."""
        self.is_last = is_last
        """False if a launcher has started the job again since."""

    @property
    def principals(self) -> list[Subject]:
        """The ranks, or every process where there are none."""
        return list(self.ranks.values()) or self.subjects

    @functools.cached_property
    def launchers(self) -> set[Subject]:
        """The ancestors of the ranks' processes, such as torchrun."""
        found: set[Subject] = set()
        for subject in self.ranks.values():
            while subject.parent and subject.parent not in found:
                found.add(subject := subject.parent)
        return found - set(self.ranks.values())


def jobs_of(states: Iterable[ProcessState], digests: Iterable[Digest]) -> Iterator[Job]:
    by_process = {digest.process: digest for digest in digests}
    subjects = {x.process.process: Subject(x, by_process.get(x.process.process)) for x in states}
    # After an exec a pid has several programs, and its children belong to the last.
    in_order = sorted(subjects.values(), key=lambda x: x.process.start_ts or 0)
    by_pid = {(x.process.host, x.process.pid): x for x in in_order}
    for subject in subjects.values():
        parent = by_pid.get((subject.process.host, subject.process.parent_pid or 0))
        if parent and parent is not subject:
            subject.parent = parent
            parent.children.append(subject)
    communicating = {key for key, x in subjects.items() if x.digest.channels or x.digest.cadence}
    launches = principals([x.state for x in subjects.values()], communicating)
    members = defaultdict(list)
    for subject in subjects.values():
        members[launch_of(subject.process) if subject.rank is not None else None].append(subject)
    for launch, chosen in launches.items():
        ranks = {
            x.process.rank: subjects[x.process.process]
            for x in chosen
            if x.process.rank is not None
        }
        restarted = any(x[:2] == launch[:2] and (x[2] or 0) > (launch[2] or 0) for x in launches)
        yield Job(members[launch], dict(sorted(ranks.items())), is_last=not restarted)
    if not launches:
        yield Job(members[None], {}, is_last=True)


def parse_members(text: str) -> list[range]:
    """The ranges in `0-3,8`. They stay ranges, since a job can claim any number of members."""
    ranges = []
    for part in text.split(","):
        first, _, last = (word.strip() for word in part.partition("-"))
        if all(x.isascii() and x.isdigit() and len(x) < 10 for x in (first, last or first)):
            ranges.append(range(int(first), int(last or first) + 1))
    return ranges


def culprits(subjects: Iterable[Subject]) -> dict[str, Any]:
    """The `ranks` and `processes` of a finding."""
    subjects = list(subjects)
    return {
        "ranks": sorted({x.rank for x in subjects if x.rank is not None}),
        "processes": [x.process.process for x in subjects],
    }
