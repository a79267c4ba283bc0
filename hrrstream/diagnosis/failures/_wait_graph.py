"""Who waits for whom, across groups and transfers, down to the ranks at the root."""

import itertools
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from hrrstream.diagnosis._job import Job, parse_members
from hrrstream.diagnosis.failures._waiting import (
    ChannelKey,
    Operation,
    channels_of,
    present_members,
)

_MOST_MISSING = 4096
# Each process's rows are stored at their own time, within a quarter of a second if all is well.
_JUST_NS = 2 * 10**9


class Holdup(NamedTuple):
    """Why one operation has not ended."""

    absent: list[int] = []
    """The ranks that have not entered it, or are stopped in it."""
    busy: list[int] = []
    """The ranks that have issued it behind an older operation which has not ended."""
    missing: list[int] = []
    """Its members that are not in the capture."""
    passed: list[int] = []
    """The ranks on which it has ended."""
    is_just_joined: bool = False
    """A running rank entered it a moment ago, so its end may have yet to be stored."""


class WaitGraph:
    def __init__(self, job: Job, operations: dict[int, list[Operation]], least_wait: int) -> None:
        """A rank waits if one of its `operations` is overdue, failed or lasts `least_wait`."""
        self._job = job
        self._channels = {rank: channels_of(subject) for rank, subject in job.ranks.items()}
        self._operations = operations
        self._holdups: dict[Hashable, Holdup] = {}
        self.waiting: dict[int, tuple[Operation, list[int]]] = {}
        """For each rank that waits: the operation that holds it, and the ranks that hold that."""
        self.left_behind: dict[int, tuple[Operation, list[int]]] = {}
        """The ranks on which an operation does not end that has ended on some of their peers."""
        self.may_go_on = False
        """Some rank's peers have only just come, so it and those behind it may not be stuck."""
        for rank, own in operations.items():
            held = [x for x in own if x.overdue or x.error or x.waited >= least_wait]
            if held and not job.ranks[rank].was_stopped:
                self._place(rank, held)

    def _place(self, rank: int, held: list[Operation]) -> None:
        oldest = self.holdup(rank, held[0])
        if oldest.is_just_joined and not (oldest.absent or oldest.missing or held[0].error):
            self.waiting[rank], self.may_go_on = (held[0], []), True
            return
        stuck_alone = oldest.passed and not (oldest.absent or oldest.busy or oldest.missing)
        if stuck_alone and held[0].overdue and not held[0].is_transfer:
            self.left_behind[rank] = held[0], oldest.passed
            return
        # An early receive may stay open for good, so the oldest need not be what holds the rank.
        # Where a peer is only busy the evidence is weaker: its operations may run side by side.
        holdups = [(operation, self.holdup(rank, operation)) for operation in _firsts(held)]
        choices = [
            *((op, x.absent) for op, x in holdups if not op.is_transfer),
            *((op, x.absent) for op, x in holdups if op.is_transfer),
            *((op, x.busy) for op, x in holdups),
            *((op, x.missing) for op, x in holdups),
        ]
        if self._runs_in_order(held):
            choices.insert(0, (held[0], oldest.absent + oldest.busy or oldest.missing))
        operation, peers = next(((op, peers) for op, peers in choices if peers), (held[0], []))
        self.waiting[rank] = operation, peers

    @staticmethod
    def _runs_in_order(held: list[Operation]) -> bool:
        """Whether the oldest is what holds the rank, as on a GPU, where later ones only queue."""
        return not held[0].is_transfer or held[0].number is None

    def holdup(self, rank: int, operation: Operation) -> Holdup:
        if operation.is_transfer:
            return self._transfer_holdup(rank, operation)
        key = operation.group, operation.number
        if key not in self._holdups:  # It is the same for all members, who may be thousands.
            self._holdups[key] = self._collective_holdup(operation)
        return self._holdups[key]

    def _collective_holdup(self, operation: Operation) -> Holdup:
        holdup = Holdup([], [], self._missing(operation.members), [])
        if operation.number is None:
            return holdup
        is_just_joined = False
        for rank in present_members(self._job, operation.members):
            own = self._operations[rank]
            numbers = [
                x.number for x in own if x.channel == operation.channel and x.number is not None
            ]
            channel = self._channels[rank].get(operation.channel)
            issued = max([channel.last_issued if channel else -1, *numbers])
            if operation.number in numbers:
                if self._job.ranks[rank].was_stopped:
                    holdup.absent.append(rank)
                elif (own[0].channel, own[0].number) != (operation.channel, operation.number):
                    holdup.busy.append(rank)
            elif issued < operation.number or min(numbers, default=issued) < operation.number:
                holdup.absent.append(rank)
            elif channel and channel.last_completed < operation.number <= channel.last_queued:
                continue  # It has issued this, and whether it ended there is not known.
            else:
                holdup.passed.append(rank)
            is_just_joined |= self._has_just_issued(rank, operation.channel, operation.number)
        return holdup._replace(is_just_joined=is_just_joined)

    def _has_just_issued(self, rank: int, key: ChannelKey, number: int | None) -> bool:
        subject, channel = self._job.ranks[rank], self._channels[rank].get(key)
        if number is None or not (subject.is_running and channel and channel.variant(number)):
            return False
        return subject.state.as_of_ts - channel.start(number) < _JUST_NS

    def _transfer_holdup(self, rank: int, operation: Operation) -> Holdup:
        peer = operation.peer
        if peer is None:  # A receive from any rank waits for nobody in particular.
            return Holdup()
        if peer not in self._job.ranks:
            return Holdup(missing=[peer])
        key = operation.group, "recv" if operation.name == "send" else "send", rank
        own, channel = self._operations[peer], self._channels[peer].get(key)
        if matching := [x for x in own if x.channel == key]:
            if self._job.ranks[peer].was_stopped:
                return Holdup(absent=[peer])
            if matching[0] is not own[0]:
                return Holdup(busy=[peer])
            return Holdup(is_just_joined=self._has_just_issued(peer, key, operation.number))
        if operation.number is not None and channel and channel.last_issued >= operation.number:
            return Holdup(
                passed=[peer], is_just_joined=self._has_just_issued(peer, key, operation.number)
            )
        return Holdup(absent=[peer])

    def _missing(self, members: str) -> list[int]:
        ranks = itertools.chain.from_iterable(parse_members(members))
        absent = (rank for rank in ranks if rank not in self._job.ranks)
        return list(itertools.islice(absent, _MOST_MISSING))

    def is_inside(self, rank: int, operation: Operation) -> bool:
        own = self._operations.get(rank, [])
        return any((x.channel, x.number) == (operation.channel, operation.number) for x in own)

    def roots(self) -> dict[int, Operation]:
        """The ranks that others wait for and that wait for nobody, each with such an operation."""
        found = {rank: operation for rank, (operation, _) in self.left_behind.items()}
        for operation, peers in self._distinct_waits():
            for peer in peers:
                if peer not in self.waiting:
                    found.setdefault(peer, operation)
        return dict(sorted(found.items()))

    def _distinct_waits(self) -> list[tuple[Operation, list[int]]]:
        waits = sorted(self.waiting.values(), key=lambda wait: wait[0].start)
        return list({(op.channel, op.number): (op, peers) for op, peers in waits[::-1]}.values())[
            ::-1
        ]

    def cycle(self) -> list[int]:
        """Ranks of which each waits for the next, and the last for the first; or none."""
        finished: set[int] = set()
        for start in self.waiting:
            path, branches = {start: None}, [iter(self.waiting[start][1])]
            while branches and start not in finished:
                peer = next(branches[-1], None)
                if peer is None:
                    finished.add(path.popitem()[0])
                    branches.pop()
                elif peer in path:
                    return list(itertools.dropwhile(peer.__ne__, path))
                elif peer in self.waiting and peer not in finished:
                    path[peer] = None
                    branches.append(iter(self.waiting[peer][1]))
        return []

    def by_operation(self) -> list[tuple[Operation, list[int], list[int]]]:
        """Each operation that ranks wait in, with those ranks and the ranks that hold it up."""
        groups = defaultdict(list)
        for rank, (operation, _) in self.waiting.items():
            groups[operation.channel, operation.number].append(rank)
        return [(self.waiting[x[0]][0], x, self.waiting[x[0]][1]) for x in groups.values()]


def _firsts(operations: list[Operation]) -> list[Operation]:
    """The oldest operation of each channel."""
    return list({operation.channel: operation for operation in operations[::-1]}.values())[::-1]
