"""A capture whose events the workers read. Its manifests are read here, as without a cluster."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from hrrstream.analysis._capture import SqlCapture
from hrrstream.analysis._selection import Selection
from hrrstream.analysis.cluster._dask import Cluster
from hrrstream.analysis.cluster._task import Location, Reader, Task
from hrrstream.model._errors import Error
from hrrstream.model._filter import Filter
from hrrstream.model._structs import Process
from hrrstream.store.read._capture import StoredCapture
from hrrstream.store.read._recording import Survey

_T = TypeVar("_T")
# With several tasks for each thread, a slow worker delays little, and little has to be read again
# when a worker dies.
_TASKS_A_THREAD = 4
_LEAST_THREADS = 4
"""The capture is split for at least this many, as an adaptive cluster may have no worker yet."""
_BYTES_A_PROCESS_COSTS = 16 << 10


class ClusterCapture(SqlCapture):
    def __init__(self, opened: SqlCapture, cluster: Cluster) -> None:
        vars(self).update(vars(opened))
        self._cluster = cluster
        surveys = self._map(_surveys, list(self._inventory.by_process))
        for recording, surveyed in zip(self._inventory.recordings, surveys, strict=True):
            recording.survey, recording.process = surveyed

    def _map(
        self, read: Callable[[StoredCapture, list[int]], Iterable[_T]], processes: list[int]
    ) -> Iterator[_T]:
        for _, items in self._map_parts(read, processes):
            yield from items

    def _map_parts(
        self, read: Callable[[SqlCapture, list[int]], Iterable[_T]], processes: list[int]
    ) -> Iterator[tuple[list[int], list[_T]]]:
        parts = list(self._parts(processes))
        answers = self._cluster.run(self._task(read, part) for part in parts)
        for part, answer in zip(parts, answers, strict=True):
            for warning in answer.warnings:
                self._inventory.warn(warning)
            if answer.error:
                raise Error(answer.error)
            yield part, answer.items

    def _task(self, read: Reader, part: list[int]) -> Task:
        inventory = self._inventory
        groups = ((key, inventory.by_process[key]) for key in part)
        return Task(
            read, {key: [Location.of(x, inventory) for x in group] for key, group in groups}
        )

    def _parts(self, processes: list[int]) -> Iterator[list[int]]:
        """Splits the processes into parts of about equal size, between hosts where it can.

        The parts keep the order of the processes, so the merged result does not depend on the cuts.
        """
        groups = [self._inventory.by_process[key] for key in processes]
        costs = [sum(x.size + _BYTES_A_PROCESS_COSTS for x in group) for group in groups]
        share = sum(costs) / (_TASKS_A_THREAD * max(self._cluster.threads(), _LEAST_THREADS))
        start, taken, last_host = 0, 0, None
        for index, (group, cost) in enumerate(zip(groups, costs, strict=True)):
            host = group[0].directories[0].manifest.host
            if taken >= share * (2 if host == last_host else 1):
                yield processes[start:index]
                start, taken = index, 0
            taken, last_host = taken + cost, host
        if taken:
            yield processes[start:]


class ClusterSelection(Selection):
    capture: ClusterCapture

    def map(self, read: Callable[[Selection], Iterable[_T]]) -> Iterator[_T]:
        rows = {process.process: process.events for process in self.processes}
        read_part = functools.partial(_read_selected, read, self.filter)
        for part, items in self.capture._map_parts(read_part, list(rows)):
            self.advance(sum(rows[key] for key in part))
            yield from items

    def estimated_rows(self) -> float:
        """A task counts as all the rows of its processes, whatever the window."""
        return sum(process.events for process in self.processes)


def _surveys(part: StoredCapture, _: list[int]) -> Iterator[tuple[Survey, Process]]:
    return ((recording.survey, recording.process) for recording in part._inventory.recordings)


def _read_selected(
    read: Callable[[Selection], Iterable[_T]], wanted: Filter, part: SqlCapture, _: list[int]
) -> Iterable[_T]:
    return read(Selection(part, wanted))
