"""The Trace Event format: the JSON of Chrome, PyTorch, VizTracer and many others."""

import itertools
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from hrrstream._native import LaunchFlows
from hrrstream.formats.importers._importer import BARE_ARRAY, JsonImporter
from hrrstream.formats.importers._stage import Parenting, Slot, SortedSpool, Stage, gpu_track
from hrrstream.formats.importers._values import LATEST, Fields, pack
from hrrstream.formats.importers.chrome import _kineto as kineto
from hrrstream.formats.importers.chrome._fields import (
    Flow,
    as_text,
    async_track,
    flow_of,
    id_scope,
    identifier,
    number_for,
    placement,
    whole_number,
    with_extras,
)
from hrrstream.formats.importers.chrome._gpu_processes import find_gpu_work
from hrrstream.formats.importers.chrome._gpu_times import check_gpu_times
from hrrstream.formats.importers.chrome._repeats import Repeats
from hrrstream.formats.importers.reading._input import UnknownFormat
from hrrstream.formats.importers.reading._json import MAX_VALUE_MEMORY, JsonStream, ValueTooLarge
from hrrstream.model._categories import COLLECTIVE, GPU_WORK

_FORMAT = "Chrome trace"
_EVENT_KEYS = frozenset({"ph", "ts"})
_MICROSECONDS = LATEST // 1000
_ROUNDED = re.compile(r"\d(\.\d{1,7})?E")
_MAX_METADATA_EVENTS = 100_000


class _Unreadable(Exception):
    """One event cannot be read, and the others still can."""


class _EventHead(NamedTuple):
    pid: int | str
    tid: int | str
    category: str
    name: str
    ts: int


class _BeginOrEnd(NamedTuple):
    head: _EventHead
    track: str | None
    args: Fields
    tie: int


class ChromeReader:
    def __init__(self, stream: JsonStream, stage: Stage) -> None:
        self._stream = stream
        self._input = stream.input
        self._stage = stage
        self._first_event = stage.count
        self._halves = SortedSpool(stage, "halves")
        self._launch_flows = LaunchFlows(stage.log)
        self._repeats = Repeats(stream, stage, self._launch_flows)
        self._hosts: dict[int | str, Slot] = {}
        self._devices: dict[int | str, Slot] = {}
        self._launchers: set[int | str] = set()
        self._labels: dict[int | str, str] = {}
        self._described: list[Fields] = []
        self._count = 0
        self._latest = 0
        self._unreadable = 0
        self._first_fault = ""

    def add_all(self, *, may_stay_open: bool = False) -> None:
        """Reads the array of events that the stream is at."""
        self._input.format = _FORMAT
        for _ in self._stream.items(may_stay_open=may_stay_open):
            repeats, latest = self._repeats.take(self._count)
            self._count, self._latest = self._count + repeats, max(self._latest, latest)
            self._repeats.learn(self.add_next())

    def add_next(self, phase: str | None = None) -> Any:
        """Reads and returns the event that the stream is at. `phase` is for one that names none."""
        try:
            event = self._stream.value()
        except ValueTooLarge:
            self._count += 1
            self._lose(f"it would take over {MAX_VALUE_MEMORY >> 20} MiB of memory")
            return None
        self.add({"ph": phase} | event if phase and isinstance(event, dict) else event)
        return event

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
            self._lose(str(fault))

    def _lose(self, cause: str) -> None:
        self._unreadable += 1
        if not self._first_fault:
            self._first_fault = f"event {self._count}, line {self._stream.line}: {cause}"

    def _add(self, event: Fields) -> None:
        """A rule that looks at a value of `args` must be known to `_repeats.py`."""
        phase = event.get("ph")
        if not isinstance(phase, str):
            raise _Unreadable("it has no phase (ph)")
        pid, tid = identifier(event.get("pid")), identifier(event.get("tid"))
        name, category = as_text(event.get("name")), as_text(event.get("cat"))
        args = event.get("args")
        if not isinstance(args, dict):
            args = {} if args is None else {"args": args}
        if phase == "M":
            self._describe(pid, tid, name, args)
            return
        ts = self._nanoseconds(event.get("ts"), "ts")
        self._latest = max(self._latest, ts)
        head = _EventHead(pid, tid, category, name, ts)
        if phase in ("s", "t", "f"):
            self._add_flow_event(event, head, args)
        elif phase == "C":
            self._add_counters(event, head, args)
        elif phase in ("B", "E"):
            half = [phase == "B", head, None, with_extras(args, event), self._count]
            self._halves.put(f"{pid!r} {tid!r}", ts, half)
        elif phase in ("b", "e", "S", "F"):
            args = with_extras(args, event)
            half = [phase in "bS", head, async_track(event), args, self._count]
            self._halves.put(f"{phase.islower()} {name!r} {id_scope(event, pid)}", ts, half)
        elif phase == "X":
            dur = None if event.get("dur") is None else self._nanoseconds(event["dur"], "dur")
            self._add_span(head, dur, None, with_extras(args, event), self._count)
        else:
            args = with_extras(args, event)
            if phase not in ("i", "I", "n"):
                args.setdefault("ph", phase)
            track = async_track(event) if phase in ("n", "T", "p") else None
            self._add_instant("mark", head, track, args)
        if "bind_id" in event and (event.get("flow_in") or event.get("flow_out")):
            starts, ends = not event.get("flow_in"), not event.get("flow_out")
            flow = Flow(f"bound {event['bind_id']!r}", 0)
            self._add_point(head, {}, flow, starts, ends, Parenting.FLOW)

    def _nanoseconds(self, value: Any, key: str) -> int:
        if type(value) is not int:
            try:
                value = value if type(value) is Decimal else Decimal(value.strip())
                if not value.is_finite():
                    raise ArithmeticError
            except (ArithmeticError, AttributeError):
                found = "missing" if value is None else f"{str(value)[:40]!r}, not a number"
                raise _Unreadable(f"its {key} is {found}") from None
            if key == "ts" and value.adjusted() >= 11 and _ROUNDED.match(str(value)):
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
            slot = self._hosts[pid] = self._stage.slot(self._input, number_for(pid))
            if isinstance(pid, str):
                slot.command = [pid]
        return slot

    def _describe(self, pid: int | str, tid: int | str, name: str, args: Fields) -> None:
        slot = self._host(pid)
        if name == "process_name":
            slot.command = [as_text(args.get("name"))]
        elif name == "thread_name" and isinstance(tid, int):
            slot.threads[tid] = as_text(args.get("name")).strip()
        elif len(self._described) < _MAX_METADATA_EVENTS:
            if self._stream.reserve_for_metadata():
                self._described.append({"name": name, "pid": pid, "tid": tid, "args": args})
        else:
            self._input.warn(f"metadata events past the first {_MAX_METADATA_EVENTS} are left out")
        if name == "process_labels":
            self._labels[pid] = as_text(args.get("labels"))

    def _add_span(
        self, head: _EventHead, dur: int | None, track: str | None, args: Fields, tie: int
    ) -> None:
        pid, tid, category, name, ts = head
        if dur is None:
            self._input.notes["spans that never ended, kept without a duration"] += 1
        elif dur < 0:
            self._input.notes["spans that end before they start, kept without a duration"] += 1
            args["negative_dur_ns"], dur = dur, None
        category = kineto.category_of(category, name, args) or "user"
        if category == "python_function":
            name = kineto.restore_path(name)
        slot = self._host(pid)
        options = placement(pid, tid, track)
        correlation = identifier(args.get("correlation")) or None
        beside = kineto.BESIDE_STREAM.get(category)
        if category in ("cuda", "hip") and correlation:
            self._launchers.add(pid)
            options["key"] = correlation
        elif beside or category in GPU_WORK:
            options |= {"role": Parenting.DETACHED, "cause": correlation}
            if beside or correlation or "stream" in args:
                if pid not in self._devices:
                    self._devices[pid] = self._stage.slot(self._input, slot.pid)
                slot = self._devices[pid]
                device = args["device"] = identifier(args.get("device", pid))
                stream = args.get("stream", str(tid).removeprefix("stream "))
                stream = args["stream"] = identifier(stream)
                track = gpu_track(device, stream)
                options |= {"tid": None, "track": f"{track} {beside}" if beside else track}
        self._stage.add(slot, "span", category, name, ts, dur, args=args, tie=tie, **options)
        if category == "kernel" and dur is not None and (found := kineto.collective_of(args)):
            options["track"] = f"{options.get('track') or 'GPU'} collectives"
            self._stage.add(slot, "span", COLLECTIVE, found[0], ts, dur, args=found[1], **options)

    def _add_counters(self, event: Fields, head: _EventHead, args: Fields) -> None:
        readings = {}
        for series, value in args.items():
            try:
                readings[series] = float(value)
            except (TypeError, ValueError, OverflowError):
                continue
        rest = with_extras({key: args[key] for key in args if key not in readings}, event)
        for series, value in readings.items():
            name = head.name if series in ("value", head.name, "") else f"{head.name} {series}"
            named = head._replace(name=name)
            self._add_instant("counter", named, None, rest, value=value, role=Parenting.DETACHED)
        if not readings:
            self._input.notes["counter events without a number, kept as marks"] += 1
            self._add_instant("mark", head, None, rest)

    def _add_flow_event(self, event: Fields, head: _EventHead, args: Fields) -> None:
        phase = event["ph"]
        role = Parenting.FLOW_AHEAD if phase == "f" and event.get("bp") != "e" else Parenting.FLOW
        flow, point = flow_of(event, head.pid, head.name), (phase == "s", phase == "f", role)
        if not args and kineto.is_launch_flow(head.category, head.name):
            flow_id = identifier(event.get("id"))
            # Details that leave out the time and the id serve its repeats too.
            other_id = None if flow.id == flow_id else flow.id
            details = pack([head[:-1], flow.family, other_id, point])
            self._launch_flows.add(flow_id, head.ts, details, phase == "s")
        else:
            self._add_point(head, args, flow, *point)

    def _add_uncorrelated_launch_flows(self) -> None:
        """Kineto has a flow for every correlation id, which `parent` already stands for."""
        self._launch_flows.drop_correlated(self._first_event)
        for index in range(len(self._launch_flows)):
            flow_id, ts, details = self._launch_flows.get(index)
            untimed, family, other_id, (starts, ends, role) = msgspec.msgpack.decode(details)
            head = _EventHead._make([*untimed, ts])
            flow = Flow._make([family, flow_id if other_id is None else other_id])
            self._add_point(head, {}, flow, starts, ends, Parenting(role))

    def _add_point(
        self, head: _EventHead, args: Fields, flow: Flow, starts: bool, ends: bool, role: Parenting
    ) -> None:
        number = self._add_instant("mark", head, None, args, role=role)
        self._stage.log.connect(number, f"{self._first_event} {flow.family}", flow.id, starts, ends)

    def _add_instant(
        self, kind: str, head: _EventHead, track: str | None, args: Fields, **options: Any
    ) -> int:
        pid, tid, category, name, ts = head
        options |= placement(pid, tid, track)
        return self._stage.add(
            self._host(pid), kind, category or "user", name, ts, args=args, **options
        )

    def _pair_halves(self) -> None:
        """Joins begins to ends in time order, which need not be the file's."""
        for _, halves in itertools.groupby(self._halves, lambda item: item[0]):
            begun: dict[int | str, list[_BeginOrEnd]] = {}
            for _, (begins, fields, *rest) in halves:
                half = _BeginOrEnd(_EventHead(*fields), *rest)
                if begins:
                    begun.setdefault(half.head.pid, []).append(half)
                # An asynchronous operation may end in another process.
                elif stack := begun.get(half.head.pid) or next(filter(None, begun.values()), None):
                    self._close(stack.pop(), half.head.ts, half.args)
                else:
                    self._input.notes["ends without a beginning, kept as marks"] += 1
                    args = half.args | {"unmatched": "end"}
                    self._add_instant("mark", half.head, half.track, args)
            for half in itertools.chain.from_iterable(begun.values()):
                self._close(half, None, {})

    def _close(self, begin: _BeginOrEnd, end: int | None, end_args: Fields) -> None:
        if "tts" in begin.args and "tts" in end_args:
            end_args["end_tts"] = end_args.pop("tts")
        dur = None if end is None else min(end - begin.head.ts, LATEST - 1)
        self._add_span(begin.head, dur, begin.track, begin.args | end_args, begin.tie)

    def finish(self) -> None:
        """Call this once the keys beside `traceEvents` are in the input's metadata."""
        self._repeats.add_tallies()
        self._pair_halves()
        self._add_uncorrelated_launch_flows()
        input_file, stage = self._input, self._stage
        kineto.gather_processes(
            stage, self._first_event, self._hosts, self._devices, self._launchers, self._labels
        )
        find_gpu_work(stage, self._first_event, list(self._hosts.values()))
        check_gpu_times(stage, input_file, self._first_event)
        if self._unreadable:
            if not input_file.events:
                cause = f"no event is in the Trace Event format ({self._first_fault})"
                raise UnknownFormat(f"{input_file.path}: {cause}")
            input_file.warn(
                f"{self._unreadable:,} of {self._count:,} events could not be read and are "
                f"counted as lost; the first is {self._first_fault}"
            )
            busiest = max([*self._hosts.values(), *self._devices.values()], key=lambda s: s.events)
            stage.add_loss(busiest, "corrupt", self._unreadable)
        self._apply_metadata({key.lower(): value for key, value in input_file.metadata.items()})
        if self._described:
            input_file.metadata["metadataEvents"] = self._described

    def _apply_metadata(self, metadata: Fields) -> None:
        base = 0
        for holder in (metadata, metadata.get("viztracer_metadata"), metadata.get("otherdata")):
            base = base or whole_number(holder, "basetimenanoseconds") or 0
        if base + self._latest >= LATEST or 10**18 < base <= self._latest:
            base = 0  # The times are since the epoch already.
        world = metadata.get("distributedinfo")
        for slot in (*self._hosts.values(), *self._devices.values()):
            slot.shift = base
            slot.host = as_text(metadata.get("host_name")) or None
            slot.rank, slot.world_size = (
                whole_number(world, "rank"),
                whole_number(world, "world_size"),
            )


def _read(stream: JsonStream, keys: Iterator[str] | None, stage: Stage) -> None:
    reader = ChromeReader(stream, stage)
    with stream.to_the_end():
        if keys is None:
            reader.add_all(may_stay_open=True)
        else:
            _read_members(stream, keys, reader)
    if stream.input.format:
        reader.finish()


def _read_members(stream: JsonStream, keys: Iterator[str], reader: ChromeReader) -> None:
    input_file = stream.input
    for key in keys:
        name = key.strip().lower()
        if name == "traceevents":
            reader.add_all()
        elif name == "samples" and stream.peek() == "[":
            for _ in stream.items():
                reader.add_next("P")
        else:
            stream.keep_as_metadata(key)
    # Where events stand one to a line, in no array, the object just read was the first of them.
    if not input_file.format and input_file.metadata.keys() & _EVENT_KEYS:
        first, input_file.format, input_file.metadata = input_file.metadata, _FORMAT, {}
        reader.add(first)
        while stream.skip(",") or stream.peek() == "{":
            if stream.peek():
                reader.add_next()


IMPORTER = JsonImporter(
    title="Chrome and PyTorch trace JSON",
    keys=_EVENT_KEYS | {"traceevents", "samples", BARE_ARRAY},
    read=_read,
)
