"""Crashes and stacks, grouped and put into words. Users' text in the results is not escaped."""

import re
from collections.abc import Hashable, Iterable, Sequence

import msgspec

from hrrstream.analysis._caveats import name_ranks
from hrrstream.live._causes import Frame, frames
from hrrstream.live._states import ProcessState
from hrrstream.model._roles import serves_another
from hrrstream.model._structs import Process, Record
from hrrstream.model._text import listed, plural

_MOST_PIDS_NAMED, _MOST_THREADS_NAMED = 6, 3
_LONGEST_GIST = 300
_LIBRARY = re.compile(r"-packages/|/lib(64)?/python\d|^<frozen |^$")
# A pip console script, and the `python -c` that multiprocessing spawns, only call a main function.
# Their frames therefore count as library code.
_ENTRY_POINT, _ENTRY_POINT_LINES = re.compile(r"/bin/[^/.]+$|^<string>$"), 12
_QUOTED_TRACEBACK = "Traceback (most recent call last):"


class Alike(msgspec.Struct):
    """Equal stacks, or equal crashes, each with its process."""

    members: list[tuple[ProcessState, Record]]

    @property
    def first(self) -> Record:
        return self.members[0][1]

    def who(self) -> str:
        processes = {state.process.process: state.process for state, _ in self.members}.values()
        by_role: dict[str | None, list[Process]] = {}
        for process in processes:
            is_helper = process.rank is not None and serves_another(process)
            by_role.setdefault(process.role if is_helper else None, []).append(process)
        return "; ".join(_name_processes(role, alike) for role, alike in by_role.items())


def _name_processes(role: str | None, processes: list[Process]) -> str:
    """A worker inherits its rank's number, so its role tells the two apart."""
    ranks = sorted({process.rank for process in processes if process.rank is not None})
    pids = f"{plural(len(processes), 'pid')} " + listed(
        [process.pid for process in processes], _MOST_PIDS_NAMED
    )
    return f"{name_ranks(ranks)}{f' {role}' if role else ''} ({pids})" if ranks else pids


def _alike(keyed: Iterable[tuple[Hashable, ProcessState, Record]]) -> list[Alike]:
    groups: dict[Hashable, Alike] = {}
    for key, state, row in keyed:
        groups.setdefault(key, Alike([])).members.append((state, row))
    return list(groups.values())


def field(row: Record, key: str) -> str:
    return str((row.args or {}).get(key) or "")


def group_crashes(states: Iterable[ProcessState]) -> list[Alike]:
    """Groups equal crashes, with those that ended a process first.

    The earliest comes first among them, since it often causes the rest.
    """
    crashes = [(state, crash) for state in states for crash in state.crashes]
    crashes.sort(key=lambda found: (field(found[1], "ends") == "thread", found[1].ts))
    return _alike((describe_crash(crash), state, crash) for state, crash in crashes)


def gist_of(crash: Record) -> str:
    """The line of its message that says what went wrong."""
    said, _, quoted = field(crash, "message").partition(_QUOTED_TRACEBACK)
    # A worker's traceback ends in its own exception, whose lines are not indented.
    original = [line for line in quoted.splitlines() if line[:1].strip()]
    # torchrun's message begins with a rule of equals signs.
    worded = [line for line in said.strip().splitlines() if line.strip("=-* ")]
    gist = next(iter(original[-1:] or worded), "").removeprefix(f"{crash.name}: ")
    return gist if len(gist) <= _LONGEST_GIST else gist[: _LONGEST_GIST - 3] + "..."


def describe_crash(crash: Record) -> str:
    """`ValueError: bad batch, at train.py:17`, on one line."""
    gist, site = gist_of(crash), field(crash, "site")
    thread = ", in a thread" * (field(crash, "ends") == "thread")
    return crash.name + f": {gist}" * bool(gist) + thread + f", at {site}" * bool(site)


def group_stacks(states: Iterable[ProcessState]) -> list[Alike]:
    """Main threads come first, and of those the most common."""
    groups = _alike(
        ((is_main(stack), is_outdated(state, stack), tuple(frames(stack))), state, stack)
        for state in states
        for stack in state.stacks
    )
    return sorted(
        groups, key=lambda x: (is_outdated(*x.members[0]), not is_main(x.first), -len(x.members))
    )


def is_main(stack: Record) -> bool:
    return stack.tid == stack.pid


def is_outdated(state: ProcessState, stack: Record) -> bool:
    """Whether the process is known to have moved on since the reading."""
    if stack.seq < 0:  # It was read for this very request.
        return False
    return state.process.exit_code == 0 or (state.moved_ts or 0) > stack.ts


def last_stack(state: ProcessState) -> list[Frame]:
    """The main thread's last stack, or no frames if the thread has moved on since it was read."""
    current = (x for x in state.stacks if is_main(x) and not is_outdated(state, x))
    return next(map(frames, current), [])


def format_frame(frame: Frame) -> str:
    place = f"{frame.file}:{frame.line}" if frame.line else frame.file
    return f"{frame.function} ({place})" if place else frame.function


def is_library(frame: Frame) -> bool:
    if not frame.line or _LIBRARY.search(frame.file):
        return True
    is_short = frame.function == "<module>" and frame.line <= _ENTRY_POINT_LINES
    return is_short and bool(_ENTRY_POINT.search(frame.file))


def describe_stack(stack: Sequence[Frame]) -> str:
    """The innermost frame, and the user's line that led there."""
    own = next((frame for frame in stack if not is_library(frame)), stack[0])
    return format_frame(stack[0]) + f", from {format_frame(own)}" * (own is not stack[0])


def name_threads(group: Alike) -> str:
    if is_main(group.first):
        return "main thread"
    names = dict.fromkeys(field(stack, "thread") or stack.tid for _, stack in group.members)
    return f"{plural(len(names), 'thread')} {listed(list(names), _MOST_THREADS_NAMED)}"
