"""The Trace Event format: the JSON of Chrome, PyTorch, VizTracer and many others."""

import itertools
import zlib
from decimal import Decimal
from typing import Any

from hrrstream.formats import _import_kineto as kineto
from hrrstream.formats._import_json import JsonStream
from hrrstream.formats._import_stage import (
    LATEST,
    Fields,
    Role,
    Shelf,
    Slot,
    Stage,
    gpu_track,
    storable,
)

_UNDERSTOOD = frozenset({"ph", "name", "cat", "pid", "tid", "ts", "dur", "args", "bp"})
_MICROSECONDS = LATEST // 1000
_MAX_METADATA_EVENTS = 100_000


class _Unreadable(Exception):
    pass


class ChromeReader:
    def __init__(self, stream: JsonStream, stage: Stage) -> None:
        self._stream = stream
        self._source = stream.source
        self._stage = stage
        self._first_event = stage.count
        self._halves = Shelf(stage, "halves")
        self._hosts: dict[int | str, Slot] = {}
        self._devices: dict[int | str, Slot] = {}
        self._launchers: set[int | str] = set()
        self._labels: dict[int | str, str] = {}
        self._described: list[Fields] = []
        self._count = 0
        self._latest = 0
        self._unreadable = 0
        self._first_fault = ""
        stage.database.execute("drop table if exists arrows")
        stage.database.execute("create table arrows (correlation, event)")

    def add(self, event: Any) -> None:
        self._count += 1
        try:
            if not isinstance(event, dict):
                raise _Unreadable("it is not an object")
            if "ph" not in event:
                event = {key.strip().lower(): value for key, value in event.items()}
            if event:  # Writers end their arrays with {} to be rid of the last comma.
                self._add(event)
        except _Unreadable as fault:
            self._unreadable += 1
            if not self._first_fault:
                self._first_fault = f"event {self._count}, line {self._stream.line}: {fault}"

    def _add(self, event: Fields) -> None:
        phase = event.get("ph")
        if not isinstance(phase, str):
            raise _Unreadable("it has no phase (ph)")
        pid, tid = _identifier(event.get("pid")), _identifier(event.get("tid"))
        name, category = _text(event.get("name")), _text(event.get("cat"))
        args = event.get("args")
        if not isinstance(args, dict):
            args = {} if args is None else {"args": args}
        if phase == "M":
            self._describe(pid, tid, name, args)
            return
        ts = self._nanoseconds(event.get("ts"), "ts")
        self._latest = max(self._latest, ts)
        if phase in ("s", "t", "f"):
            self._add_flow_event(event, pid, tid, category, name, ts, args)
        elif phase == "C":
            self._add_counters(event, pid, tid, category, name, ts, args)
        elif phase in ("B", "E"):
            half = [phase == "B", self._count, pid, tid, category, name, ts, None]
            self._halves.put(f"{pid!r} {tid!r}", ts, [*half, _with_extras(args, event)])
        elif phase in ("b", "e", "S", "F"):
            half = [phase in "bS", self._count, pid, tid, category, name, ts, _async_track(event)]
            scope = f"{phase.islower()} {name!r} {_scope(event, pid)}"
            self._halves.put(scope, ts, [*half, _with_extras(args, event)])
        elif phase == "X":
            dur = None if event.get("dur") is None else self._nanoseconds(event["dur"], "dur")
            args = _with_extras(args, event)
            self._add_span(pid, tid, category, name, ts, dur, None, args, self._count)
        else:
            args = _with_extras(args, event)
            if phase not in ("i", "I", "n"):
                args.setdefault("ph", phase)
            place = _place(pid, tid, _async_track(event) if phase in ("n", "T", "p") else None)
            self._stage.add(
                self._host(pid), "mark", category or "user", name, ts, args=args, **place
            )
        if "bind_id" in event and (event.get("flow_in") or event.get("flow_out")):
            scope = f"bound {event['bind_id']!r}"
            starts, ends = not event.get("flow_in"), not event.get("flow_out")
            self._add_point(pid, tid, category, name, ts, {}, scope, starts, ends, Role.FLOW)

    def _nanoseconds(self, value: Any, key: str) -> int:
        if type(value) is not int:
            try:
                value = value if type(value) is Decimal else Decimal(value.strip())
                if not value.is_finite():
                    raise ArithmeticError
            except (ArithmeticError, AttributeError):
                found = "missing" if value is None else f"{str(value)[:40]!r}, not a number"
                raise _Unreadable(f"its {key} is {found}") from None
            if value.adjusted() >= 11 and key == "ts" and len(value.as_tuple().digits) <= 8:
                raise self._stream.error(
                    f"event {self._count} has ts {value}, which lost digits when the file was "
                    "saved again; import the original file"
                )
        if not -_MICROSECONDS < value < _MICROSECONDS:
            raise _Unreadable(f"its {key} is too large to be in microseconds")
        nanoseconds: int = round(value * 1000)
        return nanoseconds

    def _host(self, pid: int | str) -> Slot:
        slot = self._hosts.get(pid)
        if slot is None:
            slot = self._hosts[pid] = self._stage.slot(self._source, _number_for(pid))
            if isinstance(pid, str):
                slot.command = [pid]
        return slot

    def _describe(self, pid: int | str, tid: int | str, name: str, args: Fields) -> None:
        slot = self._host(pid)
        if name == "process_name":
            slot.command = [_text(args.get("name"))]
        elif name == "thread_name" and isinstance(tid, int):
            slot.threads[tid] = _text(args.get("name")).strip()
        elif len(self._described) < _MAX_METADATA_EVENTS:
            self._described.append({"name": name, "pid": pid, "tid": tid, "args": args})
        else:
            self._source.warn(f"metadata events past the first {_MAX_METADATA_EVENTS} are left out")
        if name == "process_labels":
            self._labels[pid] = _text(args.get("labels"))

    def _add_span(
        self,
        pid: int | str,
        tid: int | str,
        category: str,
        name: str,
        ts: int,
        dur: int | None,
        track: str | None,
        args: Fields,
        tie: int,
    ) -> None:
        if dur is None:
            self._source.notes["spans that never ended, kept without a duration"] += 1
        elif dur < 0:
            self._source.notes["spans that end before they start, kept without a duration"] += 1
            args["negative_dur_ns"], dur = dur, None
        category = kineto.category_of(category, name, args) or "user"
        slot = self._host(pid)
        options = _place(pid, tid, track)
        correlation = _identifier(args.get("correlation")) or None
        beside = kineto.BESIDE_STREAM.get(category)
        if category in ("cuda", "hip") and correlation:
            self._launchers.add(pid)
            options["key"] = correlation
        elif beside or category in kineto.GPU_WORK:
            options |= {"role": Role.DETACHED, "cause": correlation}
            if beside or correlation or "stream" in args:
                if pid not in self._devices:
                    self._devices[pid] = self._stage.slot(self._source, slot.pid)
                slot = self._devices[pid]
                device = args.setdefault("device", pid)
                stream = args.setdefault("stream", _identifier(str(tid).removeprefix("stream ")))
                track = gpu_track(device, stream)
                options |= {"tid": None, "track": f"{track} {beside}" if beside else track}
        self._stage.add(slot, "span", category, name, ts, dur, args=args, tie=tie, **options)

    def _add_counters(
        self,
        event: Fields,
        pid: int | str,
        tid: int | str,
        category: str,
        name: str,
        ts: int,
        args: Fields,
    ) -> None:
        readings = {}
        for series, value in args.items():
            try:
                readings[series] = float(value)
            except (TypeError, ValueError, OverflowError):
                continue
        rest = _with_extras({key: args[key] for key in args if key not in readings}, event)
        slot, category = self._host(pid), category or "user"
        options = _place(pid, tid, None) | {"args": rest, "role": Role.DETACHED}
        for series, value in readings.items():
            full_name = name if series in ("value", name, "") else f"{name} {series}"
            self._stage.add(slot, "counter", category, full_name, ts, value=value, **options)
        if not readings:
            self._source.notes["counter events without a number, kept as marks"] += 1
            self._stage.add(slot, "mark", category, name, ts, **options)

    def _add_flow_event(
        self,
        event: Fields,
        pid: int | str,
        tid: int | str,
        category: str,
        name: str,
        ts: int,
        args: Fields,
    ) -> None:
        phase = event["ph"]
        role = Role.FLOW_AHEAD if phase == "f" and event.get("bp") != "e" else Role.FLOW
        scope = f"{name!r} {_scope(event, pid)}"
        number = self._add_point(
            pid, tid, category, name, ts, args, scope, phase == "s", phase == "f", role
        )
        if not args and kineto.is_launch_flow(category, name):
            row = (_identifier(event.get("id")), number)
            self._stage.database.execute("insert into arrows values (?, ?)", row)

    def _add_point(
        self,
        pid: int | str,
        tid: int | str,
        category: str,
        name: str,
        ts: int,
        args: Fields,
        scope: str,
        starts: bool,
        ends: bool,
        role: Role,
    ) -> int:
        options = _place(pid, tid, None) | {"args": args, "role": role}
        number = self._stage.add(self._host(pid), "mark", category or "user", name, ts, **options)
        self._stage.connect(number, f"{self._first_event} {scope}", ts, starts=starts, ends=ends)
        return number

    def _pair_halves(self) -> None:
        """Joins begins to ends in time order, which need not be the file's."""
        for _, halves in itertools.groupby(self._halves, lambda item: item[0]):
            begun: dict[int | str, list[list[Any]]] = {}
            for _, half in halves:
                begins, _, pid, tid, category, name, ts, track, args = half
                if begins:
                    begun.setdefault(pid, []).append(half)
                # An asynchronous operation may end in another process.
                elif stack := begun.get(pid) or next(filter(None, begun.values()), None):
                    self._close(stack.pop(), ts, args)
                else:
                    self._source.notes["ends without a beginning, kept as marks"] += 1
                    options = _place(pid, tid, track) | {"args": args | {"unmatched": "end"}}
                    self._stage.add(
                        self._host(pid), "mark", category or "user", name, ts, **options
                    )
            for half in itertools.chain.from_iterable(begun.values()):
                self._close(half, None, {})

    def _close(self, begin: list[Any], end: int | None, end_args: Fields) -> None:
        _, tie, pid, tid, category, name, ts, track, args = begin
        if "tts" in args and "tts" in end_args:
            end_args["end_tts"] = end_args.pop("tts")
        dur = None if end is None else min(end - ts, LATEST - 1)
        self._add_span(pid, tid, category, name, ts, dur, track, args | end_args, tie)

    def finish(self) -> None:
        """Call this once the keys beside `traceEvents` are in the source's metadata."""
        self._pair_halves()
        source, stage = self._source, self._stage
        # Kineto draws an arrow for every correlation id, which `parent` already stands for.
        stage.database.execute(
            "delete from events where n in (select event from arrows where correlation in"
            " (select coalesce(key, cause) from events where n > ?))",
            (self._first_event,),
        )
        kineto.gather_processes(
            stage, self._first_event, self._hosts, self._devices, self._launchers, self._labels
        )
        if self._unreadable:
            if not source.events:
                raise source.error(f"no event is in the Trace Event format ({self._first_fault})")
            source.warn(
                f"{self._unreadable:,} of {self._count:,} events could not be read and are "
                f"counted as lost; the first is {self._first_fault}"
            )
            busiest = max([*self._hosts.values(), *self._devices.values()], key=lambda s: s.events)
            stage.add_loss(busiest, "corrupt", self._unreadable)
        self._apply_metadata({key.lower(): value for key, value in source.metadata.items()})
        if self._described:
            source.metadata["metadataEvents"] = self._described

    def _apply_metadata(self, metadata: Fields) -> None:
        base = 0
        for holder in (metadata, metadata.get("viztracer_metadata"), metadata.get("otherdata")):
            base = base or _whole(holder, "basetimenanoseconds") or 0
        if base + self._latest >= LATEST or 10**18 < base <= self._latest:
            base = 0  # The times are since the epoch already.
        world = metadata.get("distributedinfo")
        for slot in (*self._hosts.values(), *self._devices.values()):
            slot.shift = base
            slot.host = _text(metadata.get("host_name")) or None
            slot.rank, slot.world_size = _whole(world, "rank"), _whole(world, "world_size")


def _whole(holder: Any, key: str) -> int | None:
    if isinstance(holder, dict):
        for name, value in holder.items():
            if name.lower() == key and value is not None:
                number = _identifier(value)
                return number if isinstance(number, int) and number >= 0 else None
    return None


def _text(value: Any) -> str:
    if type(value) is str:
        return value if value.isascii() else str(storable(value))
    return "" if value is None else _text(str(value))


def _identifier(value: Any) -> int | str:
    """A pid, tid or id as a number wherever it is one, however it was written."""
    if type(value) is not int:
        if value is None:
            return 0
        text = _text(value)
        digits = text.strip().removesuffix(".0")
        if not (len(digits) < 21 and digits.removeprefix("-").isdecimal()):
            return text
        value = int(digits)
    return value if -(2**63) <= value < 2**63 else str(value)


def _number_for(pid: int | str) -> int:
    """Named processes get numbers above any that Linux gives out."""
    return pid if isinstance(pid, int) else 2**30 + zlib.crc32(pid.encode()) % 2**30


def _place(pid: int | str, tid: int | str, track: str | None) -> Fields:
    lane = track or f"{pid}/{tid}"
    if isinstance(tid, int):
        return {"tid": tid, "track": track, "lane": lane}
    return {"tid": 0, "track": track or tid or None, "lane": lane}


def _with_extras(args: Fields, event: Fields) -> Fields:
    """Adds to `args` the keys of `event` that have no column: thread times, stacks, colours."""
    if not _UNDERSTOOD.issuperset(event):
        for key, value in event.items():
            if key not in _UNDERSTOOD and (key, value) != ("s", "t"):
                args[f"event_{key}" if key in args else key] = value
    return args


def _id(event: Fields) -> tuple[int | str, bool]:
    """An event's id, and whether it holds in its own process only."""
    both = event.get("id2")
    if isinstance(both, dict):
        return _identifier(both.get("local", both.get("global"))), "local" in both
    return _identifier(event.get("id")), False


def _scope(event: Fields, pid: int | str) -> str:
    number, local = _id(event)
    return repr((event.get("cat"), event.get("scope"), number, pid if local else None))


def _async_track(event: Fields) -> str:
    # Nestable events share a track by category and id, and the older kind by name and id.
    family = event.get("cat") if event["ph"] in ("b", "e", "n") else event.get("name")
    return f"{_text(family) or 'async'} {_id(event)[0]}"
