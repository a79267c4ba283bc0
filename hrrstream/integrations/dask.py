"""Records a Dask cluster's queueing, compute, transfers, failures and lost workers.

Spans are named after the prefix of the task's key. These are the categories and their fields:

- `dask.queue` is a runnable task's wait, on the track `scheduler queue` or `worker queue`. It has
  `key` and `until`, the task's next state.
- `dask.compute` is one run of a task, and the parent of what that records. It has `key` and
  `error`. A worker that is killed leaves it without a `dur`.
- `dask.transfer` is a fetch from another worker, with `source`, `bytes`, `key_count` and the first
  10 `keys`.
- `dask` has the mark `task failed`, once retries are spent and for each dependent, with `key`,
  `cause`, `worker`, `exception` and `workers_killed`.
- `dask` also has the marks `worker joined`, `worker left` and `worker lost`, with `worker`. The
  last two add `reason`, `processing_count`, the first 100 `processing`, `results_to_recompute` and
  `scattered_lost`.

The plugin's own collector runs in the scheduler's process, and serves the workers on that host. A
worker elsewhere starts a collector process. The capture ends with the scheduler, with the next
`TracePlugin`, or after `client.unregister_scheduler_plugin("hrrstream")`. `client.run(hs.flush)`
brings it up to date.
"""

import asyncio
import os
import pickle
import time
from collections.abc import Iterable
from typing import Any

from dask.utils import key_split
from distributed import Scheduler, SchedulerPlugin

import hrrstream as hs
from hrrstream.integrations._dask_worker import (
    Destination,
    WorkerTracer,
    check_dask_version,
    parent_of,
    this_process,
)

__all__ = ["TracePlugin"]

_WAITING_FOR_A_WORKER = ("queued", "no-worker")
_MOST_KEYS_NAMED = 100
_REMOVAL_CHECK_SECONDS = 0.5


class TracePlugin(SchedulerPlugin):
    """`client.register_plugin(TracePlugin())` traces the scheduler and all workers, later ones too.

    Without `output`, events go to the capture that the cluster runs under. With it, the plugin
    collects into that directory, through the sinks named, until it is unregistered or the
    scheduler closes.
    """

    name = "hrrstream"

    def __init__(
        self,
        output: str | os.PathLike[str] | None = None,
        sinks: str | Iterable[str] = ("archive",),
        *,
        append: bool = False,
    ) -> None:
        check_dask_version()
        self._output = None if output is None else os.path.abspath(output)
        self._sinks = [sinks] if isinstance(sinks, str) else list(sinks)
        if not all(isinstance(sink, str) for sink in self._sinks):
            raise hs.UsageError("every host makes its own sinks, so give them by name or address")
        self._append = append
        self._collector: hs.Collector | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._queued_ns: dict[Any, int] = {}
        self._closing: dict[str, object] = {}

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        destination = None
        if self._output is not None:
            collector = hs.Collector(self._output, self._sinks, append=self._append)
            self._collector = await collector.__aenter__()
            destination = Destination(self._output, self._sinks, collector.env, this_process())
        # Dask drops a plugin that this one replaces without telling it.
        for earlier in list(scheduler.plugins.values()):
            if isinstance(earlier, TracePlugin) and earlier is not self:
                await earlier.close()
        answers = await scheduler.register_worker_plugin(
            None, pickle.dumps(WorkerTracer(destination)), WorkerTracer.name, idempotent=False
        )
        for worker, answer in answers.items():
            if answer["status"] != "OK":
                await self._stop()
                raise hs.Error(f"cannot trace {worker}: {answer.get('exception_text')}")
        self._watcher = asyncio.create_task(self._stop_once_removed())

    async def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            self._watcher = None
        if self._collector:
            await self._collector.aclose()

    async def _stop_once_removed(self) -> None:
        """Dask has no hook for a scheduler plugin's removal."""
        while True:
            await asyncio.sleep(_REMOVAL_CHECK_SECONDS)
            if self not in self._scheduler.plugins.values():
                return await self._stop()

    async def _stop(self) -> None:
        try:
            if WorkerTracer.name in self._scheduler.worker_plugins:
                await self._scheduler.unregister_worker_plugin(None, WorkerTracer.name)
        finally:
            if self._collector:
                await self._collector.aclose()

    def transition(self, key: Any, start: str, finish: str, *args: Any, **details: Any) -> None:
        if finish in _WAITING_FOR_A_WORKER:
            self._queued_ns.setdefault(key, time.time_ns())
        elif start in _WAITING_FOR_A_WORKER and (queued_ns := self._queued_ns.pop(key, 0)):
            # Recorded whole: a graph's millions of queued tasks would be as many open spans.
            hs.record(
                key_split(key),
                queued_ns,
                time.time_ns(),
                category="dask.queue",
                track="scheduler queue",
                parent=parent_of(self._scheduler.tasks[key]),
                key=key,
                until=finish,
            )
        if finish == "erred":
            self._mark_failure(key, details.get("worker"))

    def _mark_failure(self, key: Any, worker: str | None) -> None:
        task = self._scheduler.tasks[key]
        cause = task.exception_blame or task
        hs.mark(
            "task failed",
            category="dask",
            parent=parent_of(task),
            key=key,
            cause=cause.key,
            worker=worker,
            exception=cause.exception_text or None,
            workers_killed=cause.suspicious,
        )

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        hs.mark("worker joined", category="dask", parent=False, worker=worker)

    def log_event(self, topic: str, msg: Any) -> None:
        # Unlike the hook `remove_worker`, these events say why a worker went and with what.
        action = msg.get("action") if isinstance(msg, dict) else None
        if action == "closing-worker":
            self._closing[topic] = msg.get("reason")
        elif action == "remove-worker" and topic != "all":
            in_order = msg.get("expected") or topic in self._closing
            processing = list(msg.get("processing-tasks", ()))
            hs.mark(
                "worker left" if in_order else "worker lost",
                category="dask",
                parent=False,
                worker=topic,
                reason=self._closing.pop(topic, None),
                processing=processing[:_MOST_KEYS_NAMED],
                processing_count=len(processing),
                results_to_recompute=len(msg.get("lost-computed-tasks", ())),
                scattered_lost=len(msg.get("lost-scattered-tasks", ())),
            )
