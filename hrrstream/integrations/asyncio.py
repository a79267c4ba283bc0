"""Records asyncio's tasks: a track for each, with its lifetime, its waits to run and its steps.

Only `call_soon` knows when a task became ready, so the loop's is wrapped. Task factories, and the
tasks' types and coroutines, stay as they are.

It works on uvloop too. A `task` span has the fields `task` (its name) and `error`, and callbacks
that belong to no task are not recorded. A task that was running already has the field
`began_earlier`. Such a task, like an eager one, is not the parent of its events. An eager task's
first step is part of its creator's.
"""

import asyncio
import contextvars
import time
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any

import hrrstream as hs
from hrrstream.integrations._tasks import Options, TaskTrack, check_options

__all__ = ["install", "uninstall"]

_Task = asyncio.Task[Any]

# The C Task's step has no name. Other methods of a task, such as `cancel`, can be scheduled too.
_STEP_NAMES = frozenset([None, "task_wakeup", "__step", "__wakeup"])
_ATTRIBUTE = "_hrrstream_tracer"


def install(
    loop: asyncio.AbstractEventLoop | None = None, *, blocking: float = 0.1, every_step: bool = True
) -> None:
    """Records the tasks of `loop`, by default the running one. Call it on the loop's thread.

    A step of `blocking` seconds or more gets the field `blocked`. Without `every_step`, shorter
    steps and waits are left out.
    """
    options = check_options(blocking, every_step)
    loop = loop or _running_loop()
    if not hasattr(loop, _ATTRIBUTE):
        setattr(loop, _ATTRIBUTE, _Tracer(loop))
    getattr(loop, _ATTRIBUTE).start(loop, options)


def uninstall(loop: asyncio.AbstractEventLoop | None = None) -> None:
    """Stops recording. The spans of tasks that still run end here, with the field `unfinished`."""
    if tracer := getattr(loop or _running_loop(), _ATTRIBUTE, None):
        tracer.stop()


def _running_loop() -> asyncio.AbstractEventLoop:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        raise hs.UsageError("no loop is running; call this in a coroutine, or pass one") from None


class _Tracer:
    """Its wrappers stay on the loop once stopped, since others may have wrapped them in turn."""

    def __init__(self, loop: Any) -> None:
        self._options: Options | None = None
        # Weak, as the loop's own references are: a task that nothing awaits must still be freed.
        self._tracks: weakref.WeakKeyDictionary[_Task, TaskTrack] = weakref.WeakKeyDictionary()
        self._call_soon, loop.call_soon = loop.call_soon, self.call_soon
        self._create_task, loop.create_task = loop.create_task, self.create_task

    def start(self, loop: asyncio.AbstractEventLoop, options: Options) -> None:
        self._options = options
        for task in asyncio.all_tasks(loop):
            if task not in self._tracks:
                track = self._add(task, task.get_coro(), options)
                track.found_running()
                # Its next step may be in the loop's queue already, and so end it unseen.
                task.add_done_callback(self._end)
                if task is asyncio.current_task(loop):
                    track.before_step()
                    self._call_soon(track.after_step)

    def stop(self) -> None:
        self._options = None
        while self._tracks:
            self._tracks.popitem()[1].exited(unfinished=True)

    def call_soon(
        self,
        callback: Callable[..., object],
        *args: Any,
        context: contextvars.Context | None = None,
    ) -> Any:
        task = getattr(callback, "__self__", None)
        if not (
            self._options
            and isinstance(task, asyncio.Task)
            and getattr(callback, "__name__", None) in _STEP_NAMES
        ):
            return self._call_soon(callback, *args, context=context)
        # Bound to the task, so that debug mode still names it in its reports of slow steps.
        step = MethodType(self._step, task)
        handle = self._call_soon(step, callback, *args, context=context)
        if (track := self._tracks.get(task)) is None:
            track = self._add(task, task.get_coro(), self._options)
            if context is None or args:
                track.found_running()
            else:
                track.spawned(context)
        track.scheduled()
        return handle

    def create_task(self, coro: Any, **options: Any) -> Any:
        """An eager task takes its first step in here, and has no coroutine left if that ends it."""
        start_ns = time.time_ns()
        task = self._create_task(coro, **options)
        if self._options and isinstance(task, asyncio.Task) and task not in self._tracks:
            self._add(task, coro, self._options).started_at(start_ns)
            if task.done():
                self._end(task)
        return task

    def _add(self, task: _Task, coroutine: object, options: Options) -> TaskTrack:
        name = getattr(coroutine, "__qualname__", None) or "task"
        track = self._tracks[task] = TaskTrack(name, options)
        return track

    def _step(self, task: _Task, step: Callable[..., object], *args: Any) -> None:
        if (track := self._tracks.get(task)) is None:
            step(*args)
            return
        track.before_step()
        try:
            step(*args)
        finally:
            track.after_step()
            if task.done():
                self._end(task)

    def _end(self, task: _Task) -> None:
        if track := self._tracks.pop(task, None):
            fields = {"task": task.get_name()}
            if task.cancelled():
                fields["error"] = "CancelledError"
            # `exception()` would silence the report of an exception that nobody retrieves.
            elif (error := getattr(task, "_exception", None)) is not None:
                fields["error"] = type(error).__name__
            track.exited(**fields)
