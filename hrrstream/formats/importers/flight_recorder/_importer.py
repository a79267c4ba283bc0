"""Turns the dumps of a job's ranks into `collective` rows. Each dump fills in for the others."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hrrstream.formats.importers import _collectives as collectives
from hrrstream.formats.importers._importer import BinaryImporter, JsonImporter
from hrrstream.formats.importers._stage import Parenting, Slot, Stage
from hrrstream.formats.importers.flight_recorder import _dump
from hrrstream.formats.importers.flight_recorder._dump import Dump, Entry
from hrrstream.formats.importers.reading._compression import uncompressed_name
from hrrstream.formats.importers.reading._input import ByteReader, InputFile
from hrrstream.formats.importers.reading._json import JsonStream
from hrrstream.model._categories import COLLECTIVE

_FORMAT = "Flight Recorder dump"
_DIRECTION = re.compile(r"(\d{1,9}) ?(?:->|<-) ?(\d{1,9})")
# Ranks that wait for each other are never further apart than a dump reaches back by default.
_MOST_AHEAD = 2000


class _Rank(NamedTuple):
    number: int
    dump: Dump
    slot: Slot
    stage: Stage


def _hold_dump(dump: Dump, input_file: InputFile, stage: Stage) -> None:
    """Keeps a dump for `_finish`, which makes its rows once all ranks' dumps are read."""
    name = uncompressed_name(input_file.path.name)
    digits = re.findall(r"\d{1,9}", name.partition(".")[0]) or re.findall(r"\d{1,9}", name)
    if not digits:
        raise input_file.error(
            "a dump does not hold its rank, and this name has none; name it like trace_0, "
            "as PyTorch does"
        )
    input_file.format = _FORMAT
    slot = stage.slot(input_file, int(digits[-1]) + 1)  # A dump does not hold its pid either.
    slot.rank = int(digits[-1])
    input_file.pending.append(_Rank(slot.rank, dump, slot, stage))


def _finish(input_files: list[InputFile]) -> None:
    by_number: dict[int, _Rank] = {}
    for input_file in input_files:
        rank = input_file.pending.pop()
        if (other := by_number.setdefault(rank.number, rank)) is not rank:
            raise input_file.error(
                f"it is of rank {rank.number}, as is {other.slot.input.path}; "
                "import one job's dumps at a time"
            )
    ranks = list(by_number.values())
    members = _members(ranks)
    world_size = 1 + max([*by_number, *(max(x) for x in members.values())])
    last_ts = max((x.time_created_ns for rank in ranks for x in rank.dump.entries), default=0)
    stuck = _oldest_unfinished(ranks)
    for rank in ranks:
        rank.slot.world_size = world_size
        for entry, finished in _with_states(rank.dump.entries):
            _stage_entry(rank, entry, members[entry.process_group[0]], finished)
        for entry in _completed_unlisted(rank, stuck):
            _stage_entry(rank, entry, members[entry.process_group[0]], finished=True, inferred=True)
        # A rank with nothing under way has no entries, and may be just the one to blame.
        rank.stage.add(rank.slot, "mark", "torch", "dump", last_ts, tid=rank.slot.pid)


def _members(ranks: list[_Rank]) -> dict[str, list[int]]:
    """Returns each group's members, in the order of their ranks within the group."""
    seen, listed = defaultdict(set), {}
    for rank in ranks:
        for name, group in rank.dump.pg_config.items():
            if name not in listed and (found := collectives.ranks_in(group.ranks)):
                listed[name] = found
        for entry in rank.dump.entries:
            name, description = entry.process_group
            seen[name].add(rank.number)
            if description == "default_pg" and name not in listed:
                listed[name] = sorted(x.number for x in ranks)
    # gloo lists no members, so they are taken to be those that used the group.
    return {name: sorted(found) for name, found in seen.items()} | listed


def _with_states(entries: list[Entry]) -> Iterator[tuple[Entry, bool]]:
    """Transfers that were batched have no state of their own: the entry after them has it."""
    batch_finished: dict[str, bool] = {}
    states = []
    for entry in reversed(entries):
        group, finished = entry.process_group[0], entry.state == "completed" or entry.retired
        if entry.profiling_name.endswith(":coalesced"):
            batch_finished[group] = finished or batch_finished.get(group, False)
        states.append((entry, finished or (entry.is_p2p and batch_finished.get(group, False))))
    return reversed(states)


def _oldest_unfinished(ranks: list[_Rank]) -> dict[str, dict[int, Entry]]:
    """Returns each rank's oldest unfinished collective in each group, by group and number."""
    found: dict[str, dict[int, Entry]] = defaultdict(dict)
    for rank in ranks:
        unfinished = (x for x, done in _with_states(rank.dump.entries) if not (done or x.is_p2p))
        for group, entry in {x.process_group[0]: x for x in reversed([*unfinished])}.items():
            found[group][entry.collective_seq_id] = entry
    # A group's counters mix transfers with collectives, and then say nothing of either.
    mixed = {x.process_group[0] for rank in ranks for x in rank.dump.entries if x.is_p2p}
    return {group: entries for group, entries in found.items() if group not in mixed}


def _completed_unlisted(rank: _Rank, stuck: dict[str, dict[int, Entry]]) -> Iterator[Entry]:
    """The entries of peers that this rank has completed, though its dump has only a count of them.

    Without these, a rank that is past an operation would seem never to have entered it.
    """
    dump = rank.dump
    listed = {(x.process_group[0], x.collective_seq_id) for x in dump.entries}
    for group, key in _counter_keys(dump).items():
        completed = dump.pg_status[key].last_completed_collective if key in dump.pg_status else -1
        for number, entry in stuck.get(group, {}).items():
            if 0 <= completed - number < _MOST_AHEAD and (group, number) not in listed:
                yield entry


def _counter_keys(dump: Dump) -> dict[str, str]:
    """Each group's key in `pg_status`. Names and ids both count up as groups are made."""
    known = {x.process_group[0]: str(x.pg_id) for x in dump.entries}
    words = [*dump.pg_config, *dump.pg_status]
    if len(dump.pg_config) == len(dump.pg_status) and all(
        re.fullmatch("[0-9]{1,9}", x) for x in words
    ):
        paired = dict(
            zip(sorted(dump.pg_config, key=int), sorted(dump.pg_status, key=int), strict=True)
        )
        if known.items() <= paired.items():
            return paired
    return known


def _stage_entry(
    rank: _Rank, entry: Entry, members: list[int], finished: bool, inferred: bool = False
) -> None:
    name = entry.profiling_name.rpartition(":")[2]
    if (operation := collectives.operation_in(name)) is None:
        if entry.is_p2p or entry.collective_seq_id < 0:
            rank.slot.input.notes["entries that only close a batch of transfers, left out"] += 1
            return
        operation = name
    args: dict[str, object] = {
        "group": entry.process_group[0],
        "members": collectives.members_field(members),
    }
    if operation not in collectives.TRANSFERS:
        args["number"] = entry.collective_seq_id
    elif (ends := _DIRECTION.search(name)) and max(map(int, ends.groups())) < len(members):
        # The dump counts a group's transfers together, so they get no number.
        own, peer = (members[int(local)] for local in ends.groups())
        args |= {"peer": peer} if own == rank.number else {}
    dur = int((entry.duration_ms or 0) * 1e6) if finished else None
    if inferred:
        args, dur = args | {"inferred": True}, 0
    else:
        sizes = (math.prod(shape[:64]) for shape in entry.input_sizes)
        args |= collectives.payload_fields(name, "".join(entry.input_dtypes[:1]), sum(sizes))
        own_frames = (
            x for x in entry.frames if "/torch/" not in x.filename and ".py" in x.filename
        )
        if frame := next(own_frames, None):
            args["site"] = f"{frame.filename}:{frame.line}"
    if not finished:
        args["dumped"] = True
    ts, tid = entry.time_created_ns, rank.slot.pid
    rank.stage.add(
        rank.slot,
        "span",
        COLLECTIVE,
        operation,
        ts,
        dur,
        tid=tid,
        args=args,
        role=Parenting.DETACHED,
    )


def _read_pickle(data: ByteReader, stage: Stage) -> None:
    _hold_dump(_dump.from_pickle(data), data.input, stage)


def _read_json(stream: JsonStream, keys: Iterator[str] | None, stage: Stage) -> None:
    _hold_dump(_dump.from_json(stream, keys or iter(())), stream.input, stage)


PICKLE_IMPORTER = BinaryImporter(
    title="Flight Recorder pickles",
    recognises=_dump.is_pickled_dict,
    read=_read_pickle,
    finish=_finish,
)
JSON_IMPORTER = JsonImporter(
    title="Flight Recorder JSON",
    keys=frozenset({"entries", "pg_config", "pg_status"}),
    read=_read_json,
    finish=_finish,
)
