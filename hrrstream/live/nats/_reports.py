"""A collector's heartbeat: its clock, what it has sent, and where each of its processes is."""

import asyncio
import contextlib
import time
from collections.abc import Iterator

import msgspec

from hrrstream.live._ended import EndedProcesses
from hrrstream.live._liveness import inspect
from hrrstream.live._protocol import Liveness
from hrrstream.live._states import Progress
from hrrstream.live.nats._broker import RETRY_SECONDS, BrokerClient, BrokerError, OverLimit
from hrrstream.live.nats._clock import ClockMeter
from hrrstream.live.nats._messages import (
    VERSION,
    VERSION_HEADER,
    ProcessReport,
    Report,
    pack_causes,
    token,
)
from hrrstream.model._batch import Batch
from hrrstream.model._errors import Error
from hrrstream.model._sink import SinkContext
from hrrstream.model._text import valid_text
from hrrstream.store.format._clocks import Clock, read_clock, write_clock

_MOST_ENDED = 64
_ROOM_FOR_REPORT = 1500
_EAGER_MEASUREMENTS = 20
_BEATS_A_MEASUREMENT = 10


class _Process:
    def __init__(self, batch: Batch) -> None:
        self.progress = Progress(batch)
        self.next_seq = 0
        self.frame: bytes | None = None
        self._causes, self._packed_causes = self.progress.causes, b""

    def report(self, limit: int, *, ours: bool) -> bytes:
        progress = self.progress
        state: Liveness = "unknown"
        rss_bytes = None
        if progress.final:
            process = progress.process
            if process.end_ts is not None or process.exit_code is not None or process.signal:
                state = "dead"
        elif ours:
            state, rss_bytes = inspect(progress.process)
            # A process that /proc lacks may be in another pid namespace; a batch tells its end.
            state = "stopped" if state == "stopped" else "alive"
        spans, counters = progress.open, list(progress.counters.values())
        self.frame = frame = self.frame or spans.encode()
        facts = self.next_seq, state, progress.last_event_ts, rss_bytes or progress.rss_bytes
        if self._causes is not progress.causes:
            self._causes, self._packed_causes = progress.causes, pack_causes(progress.causes)
        causes = self._packed_causes
        while True:
            report = ProcessReport(frame, *facts, counters, causes, progress.moved_ts)
            packed = msgspec.msgpack.encode(report)
            if len(packed) <= limit or not (counters or causes or len(spans)):
                return packed
            if counters:
                counters = []
            elif len(causes) > len(frame) or not len(spans):
                causes = b""
            else:
                spans = spans.slice(0, len(spans) // 2)
                self.frame = frame = spans.encode()


class Origin:
    """A collector whose rows this sink sends: its own, or in a replay an earlier one."""

    def __init__(self, collector: str, host: str, clock: Clock | None) -> None:
        self.report = Report(
            collector=collector, host=valid_text(host), ts=0, heartbeat=0, ended=True, clock=clock
        )
        self.changed = True
        self.processes: dict[int, _Process] = {}
        self._ended: EndedProcesses[int] = EndedProcesses(_MOST_ENDED)

    def note(self, batch: Batch) -> None:
        key = batch.process.process
        if key not in self.processes:
            self.processes[key] = _Process(batch)
        process = self.processes[key]
        ends = batch.final and not process.progress.final
        process.progress.update(batch)
        process.next_seq, process.frame, self.changed = batch.next_seq, None, True
        self.report.ts = max(self.report.ts, process.progress.last_row_ts or 0)
        if ends:
            for forgotten in self._ended.add(key, process.progress):
                self.processes.pop(forgotten, None)


class Reporter:
    """It has a connection of its own, so that round trips and heartbeats wait behind no data."""

    def __init__(self, broker: BrokerClient, context: SinkContext) -> None:
        self.announced = asyncio.Event()
        """Set while the broker has a report from every origin."""
        self.own = Origin(context.collector, context.host, None)
        self._origins = {context.collector: self.own}
        self._broker, self._context = broker, context
        self._meter = ClockMeter(context.collector, self.own.report.host, time.time_ns())
        self._woken = asyncio.Event()
        self._beats = 0
        self._ending = False

    def origin_of(self, batch: Batch) -> Origin:
        if batch.collector not in self._origins:
            host = batch.process.host
            clock = read_clock(self._context.output, host, batch.collector)
            self._origins[batch.collector] = Origin(batch.collector, host, clock)
            self.announced.clear()
            self._woken.set()
        return self._origins[batch.collector]

    def end(self) -> None:
        """`run` returns once the broker has the last report."""
        self._ending = True
        self._woken.set()

    async def run(self) -> None:
        has_stream = False
        while (task := asyncio.current_task()) and not task.cancelling():
            self._woken.clear()
            ending, pause = self._ending, self._broker.address.heartbeat
            try:
                if not has_stream:
                    # Readers need the data stream, rows or no rows. It is the likelier to be
                    # refused, and comes first so that a refused run reserves nothing.
                    await self._broker.ensure_stream("data")
                    with self._warning_of_limits("viewers and `collect` cannot find this run"):
                        await self._broker.ensure_stream("state")
                    has_stream = True
                await self._beat(ending)
                if ending:
                    return
            except BrokerError:
                has_stream, pause = False, min(pause, 2 * RETRY_SECONDS)
                await self._broker.drop()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._woken.wait()

    @contextlib.contextmanager
    def _warning_of_limits(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except OverLimit as error:
            self._context.warn(f"{consequence}, since {error}")
            raise

    async def _beat(self, ending: bool) -> None:
        eager = len(self._meter.samples) < _EAGER_MEASUREMENTS and self._beats < 100
        if measuring := ending or eager or self._beats % _BEATS_A_MEASUREMENT == 0:
            with (
                contextlib.suppress(BrokerError),  # The reference may be the server that is down.
                self._warning_of_limits("this host's clock cannot be aligned"),
            ):
                await self._meter.measure(self._broker)
        self._beats += 1
        report, heartbeat = self.own.report, self._broker.address.heartbeat
        report.ts, report.heartbeat, report.ended = time.time_ns(), heartbeat, ending
        if measuring:
            beats = 0 if ending else 1 if eager else _BEATS_A_MEASUREMENT
            self.store_clock(report.ts + int(beats * heartbeat * 1e9))
        others = [x for x in self._origins.values() if x is not self.own and (x.changed or ending)]
        known = len(self._origins)
        # Readers stop once every collector they know has ended, so ours starts first and ends last.
        for origin in [*others, self.own] if ending else [self.own, *others]:
            await self._publish(origin)
        if known == len(self._origins):
            self.announced.set()

    def store_clock(self, end_ts: int) -> None:
        self.own.report.clock = clock = self._meter.clock(end_ts)
        if clock and (self.own.processes or len(self._origins) == 1):
            with contextlib.suppress(OSError, Error):  # The file sinks tell of a bad disk.
                write_clock(self._context.output, clock)

    async def _publish(self, origin: Origin) -> None:
        limit = await self._broker.payload_limit() - _ROOM_FOR_REPORT
        pages: list[list[msgspec.Raw]] = [[]]
        size = 0
        origin.changed = False
        for process in origin.processes.values():
            if len(packed := process.report(limit, ours=origin is self.own)) > limit:
                continue
            if size + len(packed) > limit:
                pages.append([])
                size = 0
            pages[-1].append(msgspec.Raw(packed))
            size += len(packed)
        whole = msgspec.structs.replace(origin.report, pages=len(pages))
        try:
            for page, processes in enumerate(pages):
                report = msgspec.structs.replace(whole, page=page, processes=processes)
                subject = self._broker.subject("state", token(report.collector), page)
                headers = {VERSION_HEADER: str(VERSION)}
                await self._broker.request(subject, msgspec.msgpack.encode(report), headers)
        except BrokerError:
            origin.changed = True
            raise
