"""The workers' half of the Dask plugin."""

import asyncio
import itertools
import os
import time
from typing import Any, Literal, NamedTuple

import distributed
from dask.utils import key_split
from distributed import Status, Worker, WorkerPlugin

import hrrstream as hs
from hrrstream.injected._oldest_versions import why_too_old
from hrrstream.integrations._companion import Companion

_READY = ("ready", "constrained")
_FETCHING = ("flight", "cancelled", "resumed")
_MOST_KEYS_NAMED = 10


def check_dask_version() -> None:
    if reason := why_too_old("distributed", distributed.__version__):  # type: ignore[attr-defined]
        raise hs.UsageError(reason)


def this_process() -> tuple[str, int]:
    return os.uname().nodename, os.getpid()


def parent_of(task: Any) -> str | Literal[False]:
    return (task.annotations and task.annotations.get("hrrstream_parent")) or False


class Destination(NamedTuple):
    """The plugin's own collector, which runs in the scheduler's process."""

    output: str
    sinks: list[str]
    env: dict[str, str]
    process: tuple[str, int]


class WorkerTracer(WorkerPlugin):
    name = "hrrstream"

    def __init__(self, destination: Destination | None) -> None:
        self._destination = destination
        self._connection: hs.Connection | None = None
        self._companion: Companion | None = None
        self._ready_ns: dict[Any, int] = {}

    async def setup(self, worker: Worker) -> None:
        check_dask_version()
        self._worker = worker
        self._last_transfer = next(reversed(worker.transfer_incoming_log), None)
        destination = self._destination
        if destination is None or destination.process == this_process():
            return
        try:
            self._connection = hs.connect(destination.env)
        except hs.ConflictError:
            raise
        except hs.Error:  # The scheduler is on another host, or in another container.
            self._companion = Companion(destination.output, destination.sinks)
            self._connection = hs.connect(await asyncio.to_thread(self._companion.env))

    async def teardown(self, worker: Worker) -> None:
        # A worker that is closing stays connected, so that its exit is recorded.
        if worker.status == Status.closing:
            if self._companion:
                await asyncio.to_thread(hs.flush)
                self._companion.stop_at_exit()
            return
        if self._connection:
            self._connection.close()
        if self._companion:
            await asyncio.to_thread(self._companion.stop)

    def transition(self, key: Any, start: str, finish: str, **details: Any) -> None:
        if finish in _READY:
            self._ready_ns[key] = time.time_ns()
        elif start in _READY:
            ready_ns = self._ready_ns.pop(key, 0)
            if finish == "executing" and hs.enabled():
                self._trace_run(key, ready_ns)
        elif start in _FETCHING:
            self._record_transfers()

    def _trace_run(self, key: Any, ready_ns: int) -> None:
        task: Any = self._worker.state.tasks[key]
        name, parent = key_split(key), parent_of(task)
        if ready_ns:
            hs.record(
                name,
                ready_ns,
                time.time_ns(),
                category="dask.queue",
                track="worker queue",
                parent=parent,
                key=key,
                until="executing",
            )
        # Dask's hooks run on the worker's loop, some time before and after the task. Only a span
        # around the call itself has its true length and holds what the task emits.
        call = task.run_spec.call if isinstance(task.run_spec, _TracedCall) else task.run_spec
        task.run_spec = _TracedCall(call, name, key, parent)

    def _record_transfers(self) -> None:
        log, last = self._worker.transfer_incoming_log, self._last_transfer
        new = list(itertools.takewhile(lambda entry: entry is not last, reversed(log)))
        delay = self._worker.scheduler_delay  # The log is on the scheduler's clock.
        for entry in reversed(new):
            self._last_transfer = entry
            keys = list(itertools.islice(entry["keys"], _MOST_KEYS_NAMED))
            hs.record(
                key_split(keys[0]) if keys else "nothing",
                (entry["start"] - delay) * 1e9,
                (entry["stop"] - delay) * 1e9,
                category="dask.transfer",
                track="transfers",
                parent=False,
                source=entry["who"],
                bytes=entry["total"],
                keys=keys,
                key_count=len(entry["keys"]),
            )


class _TracedCall:
    """Stands in for a task's `run_spec`."""

    __slots__ = ("call", "is_coro", "key", "name", "parent")

    def __init__(self, call: Any, name: str, key: Any, parent: str | Literal[False]) -> None:
        self.call, self.name, self.key, self.parent = call, name, key, parent
        self.is_coro = call.is_coro

    def __call__(self, data: Any) -> Any:
        span = hs.span(self.name, category="dask.compute", parent=self.parent, key=self.key)
        if self.is_coro:
            return self._await(span, data)
        with span:
            return self.call(data)

    async def _await(self, span: hs.Span, data: Any) -> Any:
        with span:
            return await self.call(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.call, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _TracedCall, (self.call, self.name, self.key, self.parent)

    def __repr__(self) -> str:
        return repr(self.call)
