"""One collector's life on its own thread: set up, pump, and put everything away."""

import contextlib
import itertools
import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import trio

from hrrstream import _native
from hrrstream.collector import _buffers
from hrrstream.collector._bursts import Bursts
from hrrstream.collector._limits import Limits
from hrrstream.collector._log import CollectorLog
from hrrstream.collector._pump import Pump
from hrrstream.collector._settings import Settings
from hrrstream.collector._stall import StallWatch
from hrrstream.collector.delivery._backlog import SinkStats
from hrrstream.collector.delivery._fanout import Fanout
from hrrstream.collector.processes._launchers import VARIABLES, shared_job
from hrrstream.collector.processes._monitor import Monitor
from hrrstream.collector.processes._reach import Reach
from hrrstream.collector.processes._roster import Roster
from hrrstream.model._errors import Error, UsageError
from hrrstream.model._sink import SinkContext
from hrrstream.model._text import counted, listed
from hrrstream.sinks._live import LiveSink
from hrrstream.sources._catalog import SOURCES
from hrrstream.sources._source import Source
from hrrstream.sources.collector._stack import StackObserver
from hrrstream.sources.collector.gpu._observer import GpuObserver
from hrrstream.sources.native._cuda import CUDA, CUDA_API
from hrrstream.store.format._collectors import CollectorInfo
from hrrstream.store.write._output import prepare_output
from hrrstream.system import _procfs
from hrrstream.system._threads import start_thread

if TYPE_CHECKING:
    from hrrstream._native_drain import Drain

_LATENCY_SECONDS = 0.25


class CollectorStats(msgspec.Struct, frozen=True, kw_only=True):
    processes: int
    events: int
    lost: int
    """Rows that processes could not hand over. Each sink counts its own losses as well."""
    sinks: dict[str, SinkStats]
    silent_sources: list[str]
    """Sources that were asked for and have recorded nothing."""
    warnings: list[str]


def new_output() -> Path:
    """Claims ./hrrstream-<time>, with a number added if that is taken."""
    stem = time.strftime("hrrstream-%Y%m%d-%H%M%S")
    for number in itertools.count(1):
        output = Path(stem if number == 1 else f"{stem}-{number}")
        with contextlib.suppress(FileExistsError):
            try:
                output.mkdir(0o700)
            except (PermissionError, FileNotFoundError) as error:
                raise Error(f"cannot write here: {error.strerror}; choose an output") from error
            break
    return output


class Session:
    """Its attributes are set once `started` has succeeded."""

    output: Path
    buffers: Path
    drain: "Drain"
    roster: Roster
    fanout: Fanout
    addresses: list[str]

    def __init__(self, settings: Settings) -> None:
        self.id = os.urandom(8).hex()
        self.settings = settings
        self.limits = Limits()
        self.log = CollectorLog()
        self.stalls: StallWatch | None = None
        self.bursts: Bursts | None = None
        self.started: Future[None] = Future()
        self.finished: Future[None] = Future()
        self.failed = False
        self.command: list[str] = []
        """What `capture` runs, for the collector's record."""
        self._host = os.uname().nodename
        self._stop_requested = False
        self._pump: Pump | None = None

    def launch(self) -> None:
        self.thread = start_thread("collector", self._run)

    def stop(self) -> None:
        self._stop_requested = True
        if self._pump:
            self._pump.stop()

    def with_monitor(self, function: Callable[[Monitor], object]) -> None:
        """Runs `function` on the collector's thread, and waits for it."""
        done: Future[None] = Future()

        def run() -> None:
            try:
                function(self.roster.monitor)
            finally:
                done.set_result(None)

        if self._pump and not self._stop_requested:
            self._pump.soon(run)
            while not (done.done() or self.failed):
                with contextlib.suppress(TimeoutError):
                    done.result(0.2)

    def stats(self) -> CollectorStats:
        return CollectorStats(
            processes=self.roster.processes,
            events=self.roster.events,
            lost=self.roster.lost,
            sinks={x.name: x for x in self.fanout.stats() if x.name in self.settings.sinks},
            silent_sources=list(self._pump.silent if self._pump else ()),
            warnings=list(self.log.warnings),
        )

    def _run(self) -> None:
        try:
            with contextlib.ExitStack() as cleanup:
                trio.run(self._collect, cleanup)
        except BaseException as error:
            if self.started.done():
                self._note_failure(error)
            else:
                self.started.set_exception(error)
        finally:
            self.log.say_warnings()
            self.finished.set_result(None)

    def _note_failure(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        self.failed = True
        self.log.warn(
            f"the collector stopped ({type(error).__name__}: {error}); the job goes on, and "
            f"`hrrstream repair {self.output}` recovers what was buffered"
        )

    async def _collect(self, cleanup: contextlib.ExitStack) -> None:
        pump = self._set_up(cleanup)
        self._pump = pump
        self.log.say_warnings()
        self.started.set_result(None)
        if self._stop_requested:
            pump.stop()
        try:
            await pump.run(self.fanout)
        except BaseException:
            self.failed = True
            raise
        self._explain(pump)

    def _set_up(self, cleanup: contextlib.ExitStack) -> Pump:
        """What can be refused comes first, so that a refusal leaves no trace in the output."""
        settings = self.settings
        job = settings.job or shared_job(os.environ, self.command)
        live = LiveSink(**settings.live_options)
        cleanup.callback(live.release)
        self.addresses = list(live.addresses)
        self.buffers = _buffers.make_buffers(settings.buffer_dir, self.id, self.log.warn)
        cleanup.callback(self._remove_buffers)
        self.output = prepare_output(
            settings.output or new_output(), append=settings.append, job=job, offers_job=True
        )
        try:
            self.drain = self._make_drain()
        except ValueError as error:
            raise UsageError(str(error)) from None
        cleanup.callback(self.drain.stop)
        collected = filter(self._collects, settings.sources)
        observers = [x.observer(self.drain.observe) for x in collected if x.observer]
        for observer in observers:
            cleanup.callback(observer.close)
            if isinstance(observer, StackObserver):
                live.read_stacks = observer.read_now
            elif isinstance(observer, GpuObserver):
                observer.job = job or os.path.realpath(self.output)
        awaited = [x for x in settings.asked_for if self._collects(x)]
        reach = Reach(self.buffers, awaited, filter(self._collects, settings.if_used))
        self.roster = Roster(self.drain, self._host, observers, self.limits.probes, reach)
        cleanup.callback(self.roster.monitor.close)
        self.roster.monitor.claim(self._was_given_env)
        pump = Pump(self.drain, self.roster, self.id, awaited, self.limits)
        sinks = {"live socket": live} | settings.sinks
        self.fanout = Fanout(
            sinks, self._context(), on_room=pump.note_room, limits=self.limits.delivery
        )
        cleanup.callback(
            lambda: self.log.stop(None if self.failed else time.time_ns(), self.drain.calibration())
        )
        cleanup.callback(self.fanout.close, settings.close_seconds)
        self.fanout.open()
        info = CollectorInfo(
            id=self.id,
            host=self._host,
            pid=os.getpid(),
            job=job,
            started_ts=time.time_ns(),
            buffers=str(self.buffers),
            socket=live.socket,
            listen=live.addresses,
            sinks=list(settings.sinks),
            command=self.command,
            bursts=settings.gpu_plan.takes_bursts,
        )
        self.log.start(self.output, info, self.fanout.losses)
        _buffers.advertise(self.buffers, self.output, self._host)
        cleanup.callback(_buffers.withdraw, self.buffers, self.output, self._host)
        if settings.gpu_plan.takes_bursts:
            self.bursts = Bursts(
                settings.gpu_plan, self.output, self.drain.set_burst, self.log.warn
            )
            pump.on_batch.append(self.bursts.note)
            self.bursts.start()
            cleanup.callback(self.bursts.stop)
        if self.stalls:
            pump.on_batch.append(self.stalls.note)
            self.stalls.start(self.output, self.id, self.bursts)
            cleanup.callback(self.stalls.stop)
        return pump

    def _remove_buffers(self) -> None:
        if not self.failed:  # Otherwise `repair` needs them.
            _buffers.remove_buffers(self.buffers)

    def _was_given_env(self, pid: int) -> bool:
        directory, entries = os.fsencode(self.buffers), _procfs.environment(pid)
        return any(x.startswith(b"HRRSTREAM_BUFFERS=") and directory in x for x in entries)

    def _collects(self, source: Source) -> bool:
        wanted = self.settings.categories
        return not wanted or any(x in wanted for x in source.categories)

    def _make_drain(self) -> "Drain":
        settings = self.settings
        return _native.Drain(
            os.fsencode(self.buffers),
            output=os.fsencode(self.output),
            half_bytes=settings.half_bytes,
            wait_when_full=settings.wait_when_full,
            categories=settings.categories,
            sources=[source.name for source in settings.sources],
            devices=settings.devices,
            variables=VARIABLES,
            **settings.gpu_plan._asdict(),
        )

    def _context(self) -> SinkContext:
        return SinkContext(
            output=self.output,
            collector=self.id,
            host=self._host,
            warn=self.log.warn,
            count_lost=lambda cause, rows: None,  # The fan-out gives each sink its own.
            losses=lambda: {name: x.lost for name, x in self.stats().sinks.items()},
            announce=self.addresses.append,
            keep_ns=self.settings.keep_ns,
            max_bytes=self.settings.max_bytes,
            set_latency=lambda seconds: self.drain.set_latency(
                _LATENCY_SECONDS if seconds is None else min(seconds, _LATENCY_SECONDS)
            ),
        )

    def _explain(self, pump: Pump) -> None:
        for notice, pids in pump.notices.items():
            self.log.warn(f"{notice} (pid {listed(pids, 1)})")
        for warning in self.roster.reach.warnings():
            self.log.warn(warning)
        for observer in self.roster.observers:
            for warning in observer.warnings():
                self.log.warn(warning)
        for source in pump.silent:
            missed = self.roster.reach.was_missed(source)
            why = "see the reason above" if missed else SOURCES[source].explain_silence()
            if why in (CUDA.why_silent, CUDA_API.why_silent) and self.settings.gpu_plan.burst_ns:
                why = self.settings.gpu_plan.explain_silence()
            self.log.warn(f"{source} recorded nothing: {why}")
        if lost := self.roster.lost:
            count = counted(lost, "event was", "events were")
            causes = ", ".join(sorted(pump.loss_causes))
            told = f"as the `loss` rows tell ({causes})" if causes else "as the `loss` rows tell"
            self.log.warn(f"{count} lost, {told}{self._advice(pump.loss_causes)}")

    def _advice(self, causes: set[str]) -> str:
        if causes & {"full", "no_space"} and (
            _buffers.free_bytes(self.buffers) <= 16 * _buffers.LEAST_FREE_BYTES
        ):
            return "; free space for the buffers, or name a roomier --buffer-dir"
        if "full" in causes:
            waits = self.settings.wait_when_full
            return "; try a larger --buffer-size" + ("" if waits else " or --on-full wait")
        return "; a blob holds at most 64 MiB" if "blob" in causes else ""
