"""The collector of `capture` and `attach`, which has its process to itself."""

import concurrent.futures
import gc
import os
import signal
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec

from hrrstream import _native
from hrrstream.collector._collector import CollectorBase
from hrrstream.collector._session import CollectorStats
from hrrstream.collector._stall import Diagnose
from hrrstream.collector.delivery._backlog import SinkStats
from hrrstream.collector.launch._attach import Attachment
from hrrstream.collector.launch._job import JobRunner
from hrrstream.collector.launch._signals import FORWARDED, take_signal, wait_for_stop
from hrrstream.model._finding import Finding
from hrrstream.model._sink import is_durable
from hrrstream.model._structs import Process
from hrrstream.sinks._file import FileSink
from hrrstream.store.format._layout import READABLE
from hrrstream.system._procfs import decode

_QUIET_WAIT_SECONDS = 2


class Outcome(msgspec.Struct, frozen=True, kw_only=True):
    """What the closing summary tells of a capture."""

    stats: CollectorStats
    killed: list[Process]
    """The first of the processes that a signal ended. `kills` counts them all."""
    kills: int
    left_running: list[Process]
    rings: int
    """How many programs connected."""
    unstored: int
    """Rows that the collector took and that are not in the output, or with no files, in no sink."""
    faults: list[str]
    """What else the file sinks could not keep, such as blobs."""
    unreached: int
    """How many processes had events that no source could record."""
    bytes_written: int
    failed: bool
    """Whether the collector stopped because of an error of its own."""


class Supervisor(CollectorBase):
    """Unlike an embedded collector, it takes over the signals. Make it on the main thread."""

    def __init__(self, command: Iterable[str], diagnose: Diagnose, **options: Any) -> None:
        """`command` goes into the collector's record, and the options are Collector's."""
        # A sink's imports may start threads, which must find the signals blocked.
        signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED)
        _native.keep_freed_columns()
        # Imported modules are never freed, so the garbage collector need not search them for
        # cycles. A search would stop every sink for as long as a busy job takes to fill its
        # buffers, and the last one would delay the exit.
        gc.freeze()
        self._diagnose_stall = diagnose
        super().__init__(own_process=False, **options)
        self._session.command = decode(map(os.fsencode, command))

    def _diagnose(self, output: Path) -> list[Finding]:
        return self._diagnose_stall(output)

    def run(self, job: JobRunner, grace_seconds: float) -> int:
        """Returns the job's exit status, as a shell gives it."""
        return job.run(self._session, self.env, grace_seconds)

    def attach(self, attachment: Attachment) -> None:
        attachment.request(self._session)

    def serve(self, is_over: Callable[[], bool] = lambda: False) -> None:
        """Collects until `is_over`, a signal to stop, or the collector's own failure."""
        wait_for_stop(lambda: is_over() or self._session.finished.done())

    def wind_down(self, on_waiting: Callable[[list[SinkStats]], None]) -> None:
        """Stops collecting. If sinks are far behind, names them and lets Ctrl-C end the wait."""
        session = self._session
        session.stop()
        sinks = session.settings.sinks
        while concurrent.futures.wait([session.finished], _QUIET_WAIT_SECONDS).not_done:
            others = [x for x in self.stats().sinks.values() if not is_durable(sinks[x.name])]
            if behind := [sink for sink in others if sink.queued]:
                take_signal({signal.SIGINT}, 0)  # A Ctrl-C that came earlier was meant for the job.
                on_waiting(behind)
                while not session.finished.done():
                    if take_signal({signal.SIGINT}, 0.05):
                        session.fanout.give_up()

    def outcome(self) -> Outcome:
        session = self._session
        sinks = session.settings.sinks.values()
        stats = self.stats()
        readable = [x for x in stats.sinks.values() if x.name in READABLE.values()]
        losses = [sum(sink.lost.values()) for sink in readable or stats.sinks.values()]
        return Outcome(
            stats=stats,
            unstored=min(min(losses, default=0), stats.events),
            faults=sorted(
                {x for sink in sinks if isinstance(sink, FileSink) for x in sink._faults}
            ),
            killed=session.roster.killed,
            kills=session.roster.kills,
            left_running=session.roster.left_running,
            unreached=session.roster.reach.processes,
            rings=session.roster.rings,
            bytes_written=sum(getattr(sink, "bytes_written", 0) for sink in sinks),
            failed=session.failed,
        )
