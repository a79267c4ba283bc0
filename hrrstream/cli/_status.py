"""Show what each process is inside right now, and which rank holds up the others.

The collector answers, so this works while the job is hung or stopped. Where no collector
answers, it shows the last state that was stored.

  hrrstream status run
  hrrstream status run --rank 2
  hrrstream status run --stacks
  hrrstream status 4242          # the stacks of any Python process
"""

import argparse
import os
import re
from collections.abc import Iterator

import msgspec

from hrrstream.analysis._causes import group_crashes
from hrrstream.analysis._caveats import missing_ranks
from hrrstream.analysis._status import Status, assess, describe_fields, fate, stacks
from hrrstream.cli._causes import describe_causes, describe_stacks, read_process
from hrrstream.cli._filters import add_process_arguments, processes_from
from hrrstream.cli._findings import headline_of
from hrrstream.cli._listen import add_viewer_arguments, endpoint_from
from hrrstream.cli._messages import say
from hrrstream.cli._terminal import Terminal, add_color_argument, cells, pad
from hrrstream.diagnosis._now import failures_now
from hrrstream.live._states import ProcessState
from hrrstream.model._errors import Error
from hrrstream.model._json import to_json_lines
from hrrstream.model._roles import title
from hrrstream.model._structs import Record
from hrrstream.model._text import format_duration, format_size, printable
from hrrstream.store.read._forks import on_all_cores

_MOST_PROCESSES = 16
_MOST_STACKS = 8
_MOST_SPANS = 24
_STYLES = {"alive": "green", "stopped": "yellow", "unknown": "yellow"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_viewer_arguments(parser)
    parser.add_argument("--json", action="store_true", help="one JSON object for each process")
    parser.add_argument(
        "--all", action="store_true", help="list every process, thread and span, however many"
    )
    parser.add_argument(
        "--stacks", action="store_true", help="show every thread's Python stack, equal ones grouped"
    )
    parser.add_argument(
        "--native",
        action="store_true",
        help="stacks with C and C++ frames too; this pauses each process for a moment",
    )
    add_process_arguments(parser)
    add_color_argument(parser)


@on_all_cores()
def run(arguments: argparse.Namespace) -> None:
    ranks, pids = map(set, processes_from(arguments))
    terminal = Terminal(arguments.color)
    is_pid = re.fullmatch("[0-9]{1,9}", arguments.address) and not os.path.exists(arguments.address)
    wants_stacks = bool(is_pid) or arguments.stacks or arguments.native
    if is_pid:
        endpoint, snapshot = None, read_process(int(arguments.address), arguments.native)
    else:
        endpoint = endpoint_from(arguments)
        snapshot = endpoint.snapshot(stacks=wants_stacks, native=arguments.native)
    for notice in snapshot.notices:
        say(notice)
    failures = failures_now(snapshot.states, arguments.address, endpoint)
    status = assess(snapshot.states, failures)
    chosen = [
        state
        for state in status.states
        if (not ranks or state.process.rank in ranks) and (not pids or state.process.pid in pids)
    ]
    if not chosen and (ranks or pids):
        raise Error("no process of this capture has that rank or pid; `status` alone lists them")
    if not chosen:
        say("the capture has no processes so far")
    elif arguments.json:
        for sentence in missing_ranks([state.process for state in status.states]):
            say(sentence)
        terminal.write_json(_json_lines(status, chosen))
    else:
        shown = chosen if arguments.all or ranks or pids else _most_telling(status)
        lines = [terminal.paint(printable(headline), "bold") for headline in status.headlines]
        lines += [headline_of(x, terminal) for x in failures if x.severity == "error"]
        if wants_stacks and any(state.stacks for state in chosen):
            lines += describe_stacks(chosen, terminal, arguments.all)
            shown = chosen = []
        elif wants_stacks:
            say("there are no stacks; they are stored once a Python has stood still for 5 s")
        for state in shown:
            lines += ["", *_describe(state, terminal, arguments.all)]
            lines += describe_causes(state, terminal, arguments.all)
        if hidden := len(chosen) - len(shown):
            lines += ["", f"{hidden:,} more processes; see them with --all, --rank or --pid"]
        print("\n".join(lines).lstrip("\n"))


def _json_lines(status: Status, states: list[ProcessState]) -> bytes:
    return to_json_lines(
        msgspec.structs.asdict(state.process)
        | {
            "alive": None if state.state == "unknown" else state.state != "dead",
            "state": state.state,
            "as_of_ts": state.as_of_ts,
            "last_event_ts": state.last_event_ts,
            "rss_bytes": state.rss_bytes,
            "stored": state.stored,
            "odd": status.is_odd(state),
            "open": state.open,
            "crashes": state.crashes,
            "stacks": state.stacks,
        }
        for state in states
    )


def _most_telling(status: Status) -> list[ProcessState]:
    """All of a small job. Of a large one, the odd ranks and one from each other group."""
    if len(status.states) <= _MOST_PROCESSES:
        return status.states
    odd = [state for state in status.states if status.is_odd(state)]
    telling = [*odd[: _MOST_PROCESSES // 2], *(group.members[0] for group in status.groups), *odd]
    telling[:0] = [group.members[0][0] for group in group_crashes(status.states)[:1]]
    if not any(state.process.rank is not None for state in telling):
        telling += sorted(status.states, key=lambda state: state.state == "dead")
    kept = list(dict.fromkeys(map(id, telling)))[:_MOST_PROCESSES]
    return [state for state in status.states if id(state) in kept]


def _describe(state: ProcessState, terminal: Terminal, everything: bool) -> Iterator[str]:
    process, paint = state.process, terminal.paint
    who = f"pid {process.pid} on {printable(process.host)}"
    quiet_end = state.state == "dead" and process.exit_code == 0
    facts = [
        paint(f"{title(process)}, {who}".removeprefix(", "), "cyan"),
        paint(fate(state), "dim" if quiet_end else _STYLES.get(state.state, "red")),
    ]
    if state.last_event_ts is None:
        facts.append("no events")
    else:
        since = "ago"
        if state.state == "dead" and process.end_ts is not None:
            since = "before its end"
        elif state.stored:
            since = "before the last stored"
        facts.append(f"last event {format_duration(state.as_of_ts - state.last_event_ts)} {since}")
    if state.rss_bytes:
        facts.append(f"memory {format_size(state.rss_bytes)}")
    facts.append(paint(f"lost {process.lost:,}", "red" if process.lost else None))
    yield "  ".join(facts)
    if process.command:
        command = printable(" ".join(process.command))
        yield paint(f"  $ {command if len(command) <= 120 else command[:117] + '...'}", "dim")
    found = stacks(state)
    for number, (owner, spans) in enumerate(found.items()):
        if number == _MOST_STACKS and not everything:
            yield f"  and {len(found) - number:,} more threads and tracks (--all lists them)"
            break
        if isinstance(owner, str):
            yield f"  track {printable(owner)}"
        elif len(found) > 1 or owner != process.pid:
            yield f"  thread {owner} {printable(process.threads.get(owner, ''))}".rstrip()
        yield from _stack(spans, state.as_of_ts, terminal, everything)


def _stack(spans: list[Record], now: int, terminal: Terminal, everything: bool) -> Iterator[str]:
    depths: dict[int | None, int] = {}
    rows = []
    for span in spans:
        inside = span.parent is not None and span.parent_process is None
        depths[span.id] = depth = depths.get(span.parent, -1) + 1 if inside else 0
        rows.append((span, "  " * min(depth, 12) + printable(span.name)))
    hidden = 0 if everything else max(0, len(rows) - _MOST_SPANS)
    del rows[_MOST_SPANS // 3 : _MOST_SPANS // 3 + hidden]
    width = min(60, max(cells(name) for _, name in rows))
    for number, (span, name) in enumerate(rows):
        if hidden and number == _MOST_SPANS // 3:
            yield f"    ... {hidden:,} more (--all lists them)"
        details = [
            terminal.paint(f"{format_duration(now - span.ts):>8}", "yellow"),
            "" if span.category == "user" else terminal.paint(printable(span.category), "dim"),
            printable(describe_fields(span)),
            "" if span.external is None else printable(f"[{span.external}]"),
        ]
        yield f"    {pad(name, width)}  " + "  ".join(filter(None, details))
