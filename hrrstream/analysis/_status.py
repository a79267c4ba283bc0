"""Who is where: groups the ranks that are in the same place, and marks those that are blamed."""

import signal
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import Any

import msgspec

from hrrstream.analysis._caveats import missing_ranks, name_ranks
from hrrstream.live._states import Launch, ProcessState, launch_of, rank_precedence
from hrrstream.model._categories import is_collective
from hrrstream.model._finding import Finding
from hrrstream.model._structs import Process, Record
from hrrstream.model._text import format_duration, listed, plural

_NOTICEABLE_NS = 10**9
"""Ranks that are apart, or quiet, for less than this are just running."""
_MOST_GROUPS_NAMED = 8
_MOST_PIDS_NAMED = 6
_MOST_FIELDS_NAMED = 4

# OpenTelemetry gives a request a dozen attributes, of which these say which request it is.
_TELLING_FIELDS = ("url.path", "http.target", "url.full", "http.url", "db.query.text")


class PeerGroup(msgspec.Struct):
    """Ranks, or processes where there are no ranks, in the same state and place."""

    members: list[ProcessState]
    stacks: list[list[Record]]


class Status(msgspec.Struct):
    states: list[ProcessState]
    """Ranks in order, then the other processes."""
    headlines: list[str]
    """Sentences. Users' text in them is not escaped."""
    groups: list[PeerGroup]
    odd: set[int] = set()
    """The processes that the evidence names as the cause of a failure."""

    def is_odd(self, state: ProcessState) -> bool:
        return state.process.process in self.odd


def assess(states: Iterable[ProcessState], findings: Iterable[Finding] = ()) -> Status:
    """`findings` come from the diagnosis. Nothing else makes a process odd."""
    blamed = {process for x in findings if x.severity == "error" for process in x.processes}
    ordered = sorted(states, key=_order)
    launches = principals(ordered)
    headlines, all_groups = [], []
    for (job, step, attempt, _), members in launches.items():
        groups = _group(members)
        parts = {"job": job, "step": step, "attempt": attempt} if len(launches) > 1 else {}
        which = ", ".join(f"{key} {value}" for key, value in parts.items() if value is not None)
        headlines.append(f"{which}: {_headline(groups)}" if which else _headline(groups))
        odd = [member for member in members if member.process.process in blamed]
        if 0 < len(odd) < len(members):
            headlines.append(f"odd {plural(len(odd), 'one')} out: {_locate(odd)}")
        all_groups += groups
    if not launches:
        notable = [state for state in ordered if state.open or _failed(state.process)]
        if all_groups := _group(notable):
            headlines.append(_headline(all_groups))
    headlines += missing_ranks([state.process for state in ordered])
    return Status(ordered, headlines, all_groups, blamed)


def _order(state: ProcessState) -> tuple[object, ...]:
    process = state.process
    rank = process.rank is None, process.attempt or 0, process.rank or 0
    return *rank, process.host, process.start_ts or 0, process.pid


def principals(
    states: list[ProcessState], preferred: Container[int] = ()
) -> dict[Launch, list[ProcessState]]:
    """The one process that stands for each rank. Its wrappers and workers inherit its number."""
    by_pid = {(state.process.host, state.process.pid): state.process for state in states}
    ranks: dict[Launch, dict[int, list[ProcessState]]] = defaultdict(lambda: defaultdict(list))
    outer: set[Launch] = set()
    for state in states:
        process = state.process
        if process.rank is not None:
            ranks[launch_of(process)][process.rank].append(state)
            parent = by_pid.get((process.host, process.parent_pid or 0))
            if parent and parent.rank is not None and launch_of(parent) != launch_of(process):
                outer.add(launch_of(parent))  # For example, torchrun is a rank of srun's launch.
    inner = {launch: found for launch, found in ranks.items() if launch not in outer} or ranks

    def precedence(state: ProcessState) -> tuple[object, ...]:
        return state.process.process not in preferred, *rank_precedence(state)

    return {
        launch: [min(same, key=precedence) for same in found.values()]
        for launch, found in inner.items()
    }


def _failed(process: Process) -> bool:
    return bool(process.signal or process.exit_code)


def stacks(state: ProcessState) -> dict[int | str, list[Record]]:
    """Open spans by track, or else by thread: the main thread first, and outermost first."""
    found: dict[int | str, list[Record]] = {state.process.pid: []}
    for span in (*state.open, *state.unwound):
        found.setdefault(span.track or span.tid, []).append(span)
    # Of an event loop's many tasks one is running. It says more than spans from before its step.
    main = found[state.process.pid]
    running = {owner: x for owner, x in found.items() if x and x[-1].category == "task.step"}
    if main and all(main[-1].ts > spans[-1].ts for spans in running.values()):
        running = {state.process.pid: main} | running
    return {owner: spans for owner, spans in (running | found).items() if spans}


def place(state: ProcessState) -> list[Record]:
    """The stack that says where a process is."""
    if not (state.open or state.unwound):
        return []
    first, *others = list(map(_down_to_collective, stacks(state).values())) or [[]]
    # A backward pass waits in its collectives on a thread of its own.
    waiting = (s for s in others if s[-1].ts > first[-1].ts and is_collective(s[-1]))
    return next(waiting, first)


def _down_to_collective(stack: list[Record]) -> list[Record]:
    """Without the Python frames in which a collective does its waiting."""
    if stack and stack[-1].category == "mpi":
        # MPI_Wait's parent is the operation that it waits for. Later ones may be open too.
        ids = [span.id if is_collective(span) else 0 for span in stack]
        if stack[-1].name.startswith("MPI_Wait") and stack[-1].parent in ids:
            return stack[: ids.index(stack[-1].parent) + 1]
    for depth in range(len(stack), 0, -1):
        if stack[depth - 1].category != "python":
            return stack[:depth] if is_collective(stack[depth - 1]) else stack
    return stack


def _fields(stack: list[Record]) -> dict[str, Any]:
    """Those of the innermost span that is not a Python frame, which has only its file and line."""
    return next((span.args for span in reversed(stack) if span.category != "python"), None) or {}


def fate(state: ProcessState) -> str:
    """How a process is, or how it ended."""
    process = state.process
    if state.state != "dead":
        return "state unknown" if state.state == "unknown" else state.state
    if process.oom_killed:
        return "killed by the OOM killer"
    if process.signal:
        try:
            return f"killed by {signal.Signals(process.signal).name}"
        except ValueError:
            return f"killed by signal {process.signal}"
    if process.exit_code is not None:
        return f"exited with status {process.exit_code}"
    return "ended" if process.complete else "dead"


def _group(members: list[ProcessState]) -> list[PeerGroup]:
    """Largest first."""
    found: dict[Hashable, PeerGroup] = {}
    for state in members:
        stack = place(state)
        key = fate(state), tuple(span.name for span in stack)
        if (group := found.get(key)) is None:
            group = found[key] = PeerGroup([], [])
        group.members.append(state)
        group.stacks.append(stack)
    groups = [part for group in found.values() for part in _split_by_fields(group)]
    return sorted(groups, key=lambda group: (-len(group.members), not _waits(group)))


def _split_by_fields(group: PeerGroup) -> list[PeerGroup]:
    """Sets apart the few whose field differs from everyone else's, as by being a step behind."""
    count = len(group.members)
    if count < 3 or not group.stacks[0]:
        return [group]
    fields = list(map(_fields, group.stacks))
    for key in {**fields[0], **fields[-1]}:
        values = [repr(some.get(key)) for some in fields]
        [(usual, times)] = Counter(values).most_common(1)
        if count > times >= 2 * count / 3:
            parts = PeerGroup([], []), PeerGroup([], [])
            for value, member, stack in zip(values, group.members, group.stacks, strict=True):
                parts[value != usual].members.append(member)
                parts[value != usual].stacks.append(stack)
            return list(parts)
    return [group]


def waits_for_peers(span: Record) -> bool:
    # Under DistributedDataParallel, a rank waits for its peers inside the backward pass.
    return is_collective(span) or (span.category, span.name) == ("torch", "backward")


def _waits(group: PeerGroup) -> bool:
    return bool(stack := group.stacks[0]) and waits_for_peers(stack[-1])


def _ages(group: PeerGroup) -> list[int]:
    """How long each member has been in its place, or without an event."""
    return [
        state.as_of_ts - (stack[-1].ts if stack else state.last_event_ts or state.as_of_ts)
        for state, stack in zip(group.members, group.stacks, strict=True)
    ]


def _headline(groups: list[PeerGroup]) -> str:
    named = groups[:_MOST_GROUPS_NAMED]
    sentence = "; ".join(_clause(group, named) for group in named)
    if rest := [member for group in groups[len(named) :] for member in group.members]:
        sentence += f"; {_who(rest)} in {len(groups) - len(named):,} other places"
    return sentence


def _clause(group: PeerGroup, groups: list[PeerGroup]) -> str:
    state, stack = group.members[0], group.stacks[0]
    who, ages = _who(group.members), _ages(group)
    shortest, longest = min(ages), max(ages)
    age = format_duration(shortest)
    if longest > 2 * shortest + _NOTICEABLE_NS:
        age += f" to {format_duration(longest)}"
    if not stack:
        if state.state in ("dead", "unknown"):
            return f"{who} {fate(state)}"
        quiet = f", quiet for {age}" if shortest >= _NOTICEABLE_NS else ""
        return f"{who} {'stopped ' * (state.state == 'stopped')}in no span{quiet}"
    shared = _shared_fields(list(map(_fields, group.stacks)))
    where = _distinct_name(stack, [other.stacks[0] for other in groups])
    where += f" ({format_fields(shared, _MOST_FIELDS_NAMED)})" if shared else ""
    if state.state == "stopped":
        return f"{who} stopped in {where} for {age}"
    if state.state != "alive":
        return f"{who} {fate(state)}, last in {where} for {age}"
    return f"{who} {'last seen ' * state.stored}in {where} for {age}"


def _distinct_name(stack: list[Record], others: list[list[Record]]) -> str:
    """The innermost name, with as many outer ones as tell it from the other places."""
    names = [span.name for span in stack]
    rivals = [theirs for other in others if (theirs := [span.name for span in other]) != names]
    depth = 1
    while depth < len(names) and any(rival[-depth:] == names[-depth:] for rival in rivals):
        depth += 1
    shown = names[-depth:]
    return " > ".join(shown if depth <= 3 else [shown[0], "...", shown[-1]])


def _shared_fields(fields: list[dict[str, Any]]) -> dict[str, Any]:
    first, *rest = fields
    return {k: v for k, v in first.items() if all(k in other and other[k] == v for other in rest)}


def _who(members: Sequence[ProcessState]) -> str:
    if ranks := [state.process.rank for state in members if state.process.rank is not None]:
        return name_ranks(ranks)
    pids = [state.process.pid for state in members]
    return f"{plural(len(pids), 'pid')} {listed(pids, _MOST_PIDS_NAMED)}"


def _locate(members: list[ProcessState]) -> str:
    if len(members) > 1:
        hosts = {state.process.host for state in members}
        return _who(members) + (f" (all on {hosts.pop()})" if len(hosts) == 1 else "")
    return f"{_who(members)} (pid {members[0].process.pid} on {members[0].process.host})"


def describe_fields(record: Record) -> str:
    fields = record.args or {}
    if record.category != "python" or not fields.keys() >= {"file", "line"}:
        return format_fields(fields)
    rest = {key: value for key, value in fields.items() if key not in ("file", "line")}
    return f"{fields['file']}:{fields['line']} {format_fields(rest)}".rstrip()


def format_fields(fields: dict[str, Any], most: int = 32, width: int = 80) -> str:
    """`step=17 path="a b"`, shortened for reading; JSON output has the whole."""
    words: list[str] = []
    if len(fields) > most:
        fields = {key: fields[key] for key in _TELLING_FIELDS if key in fields} | fields
    for key, value in fields.items():
        if len(words) == most:
            words.append("...")
            break
        if type(value) is int:
            text = str(value)
        elif type(value) is float:
            text = f"{value:.10g}"
        elif type(value) is str and value and " " not in value:
            text = value
        else:
            text = msgspec.json.encode(value, enc_hook=repr).decode()
        words.append(f"{key}={text if len(text) <= width else text[: width - 3] + '...'}")
    return " ".join(words)
