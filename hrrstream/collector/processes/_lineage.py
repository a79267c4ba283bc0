"""The programs that one process of the system runs in turn, and how each one's end is told.

A program passes through these states, always in this order:

    state       it is entered when                         and then
    FOUND       the monitor or a ring first tells of it    nothing is written of it yet
    BEGUN       it has a command, or a ring                it is counted, and observers hear of it
    FINISHING   `Lineage.ending` says that it is over      the drain cuts its final batch

It is dropped with that batch, or at once if it ends while it is only FOUND.
"""

import enum

from hrrstream.collector.processes._facts import Facts
from hrrstream.collector.processes._monitor import WatchedProcess
from hrrstream.collector.processes._reach import Miss, SuspectedMiss
from hrrstream.collector.processes._roles import FamilyNode
from hrrstream.model._structs import Process
from hrrstream.system._procfs import Key


class ProgramState(enum.Enum):
    FOUND = enum.auto()
    BEGUN = enum.auto()
    FINISHING = enum.auto()


class Ending(enum.Enum):
    EXEC = enum.auto()
    """The process went on as the next program."""
    EXIT_IN_RING = enum.auto()
    """Only the exit code in the program's ring can be trusted."""
    DEATH = enum.auto()
    """What the monitor saw of the process's death is this program's."""


class Program:
    """One row of the processes table: a pid, from one ring to the next."""

    def __init__(self, row: Process, lineage: "Lineage") -> None:
        self.row = row
        self.lineage = lineage
        self.state = ProgramState.FOUND
        self.opened_ts: int | None = None
        """When its ring was opened; None while it has none."""
        self.ring_ended = self.ended_in_order = False
        self.exit_code: int | None = None
        self.facts = Facts()
        self.family = FamilyNode(row)
        self.has_sought_ancestors = False
        self.misses: dict[Miss, None] = {}
        """Why some of its events never got into a ring."""


class Lineage:
    """The programs that share a key: because of exec, or because a pid came again in one tick."""

    def __init__(self, key: Key) -> None:
        self.key = key
        self.watched: WatchedProcess | None = None
        """None for a process that cannot be seen from here, or was gone before it was."""
        self.programs: list[Program] = []
        """The programs that have not been dropped, oldest first."""
        self.dropped: list[int] = []
        """The process ids of the dropped programs."""
        self.over = False
        """Whether the process has been found to have ended."""
        self.suspected_miss: SuspectedMiss | None = None
        self.last_opened_ts = 0

    def take_miss(self) -> Miss | None:
        """Why the process seemed, from outside, to miss events, unless a ring has refuted that."""
        suspected, self.suspected_miss = self.suspected_miss, None
        if not suspected or suspected.ts <= self.last_opened_ts:
            return None
        commands = [x.row.command for x in self.programs if x.opened_ts is not None]
        return None if suspected.unconnected in commands else suspected.miss

    def has_ended(self) -> bool:
        if self.watched:
            return self.watched.end_ts is not None
        return all(program.ring_ended for program in self.programs)

    def ending(self, program: Program, successor: Program | None, ended: bool) -> Ending | None:
        """How a program ended, or None to wait. `ended` is what `has_ended` said.

        A pid that comes again within one clock tick passes for an exec, so once a key has had
        several programs, the death that the monitor saw may be another's. The first match counts:

            several   its ring           successor   process   ending
            yes       has an exit code   yes         any       EXIT_IN_RING
            yes       has an exit code   no          ended     EXIT_IN_RING
            yes       ended, or none     yes         any       EXEC
            yes       any                yes         ended     EXEC
            yes       ended              no          ended     DEATH
            no        any                no          ended     DEATH
        """
        several = len(self.programs) + len(self.dropped) > 1
        if several and program.ring_ended and program.exit_code is not None:
            return Ending.EXIT_IN_RING if successor or ended else None
        if successor and (program.ring_ended or program.opened_ts is None or ended):
            return Ending.EXEC
        return Ending.DEATH if ended and (program.ring_ended or not several) else None
