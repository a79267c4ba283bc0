"""One task's track, for trio and asyncio alike."""

import contextlib
import contextvars
import itertools
import time
from typing import NamedTuple

import hrrstream as hs

_NO_EXTERNAL = hs.external_id(False)
_numbers = itertools.count(1)


class Options(NamedTuple):
    blocking_ns: float
    every_step: bool


def check_options(blocking: float, every_step: bool) -> Options:
    if not isinstance(blocking, int | float) or not blocking >= 0:
        raise hs.UsageError(f"blocking is a number of seconds, such as 0.1, not {blocking!r}")
    return Options(blocking * 1e9, every_step)


class TaskTrack:
    """A task's lifetime, with its waits to run and its steps inside."""

    __slots__ = ("_life", "_name", "_options", "_ready_ns", "_step", "_step_ns", "_track")

    def __init__(self, name: str, options: Options) -> None:
        self._name, self._options = name, options
        self._track = f"{name} #{next(_numbers)}"
        self._life: hs.Span | hs.Operation | None = None
        self._step: hs.Operation | None = None
        self._ready_ns = self._step_ns = 0

    def spawned(self, context: contextvars.Context) -> None:
        """Entered in the task's own context, its span is the parent of all that it emits."""
        span = hs.span(self._name, category="task", track=self._track)
        with contextlib.suppress(RuntimeError):  # The spawner is running in that same context.
            self._life = context.run(span.__enter__)
            return
        self.started_at(None)

    def started_at(self, start_ns: int | None) -> None:
        """For a task whose context is in use already."""
        self._life = hs.begin(self._name, start_ns, category="task", track=self._track)

    def found_running(self) -> None:
        with _NO_EXTERNAL:
            self._life = hs.begin(
                self._name, category="task", track=self._track, parent=False, began_earlier=True
            )

    def scheduled(self) -> None:
        self._ready_ns = time.time_ns()

    def before_step(self) -> None:
        ready, self._ready_ns = self._ready_ns, 0
        if not hs.enabled():
            return
        blocking_ns, every_step = self._options
        now = self._step_ns = time.time_ns()
        if ready and (every_step or now - ready >= blocking_ns):
            self._begin("task.wait", ready).end(now)
        if every_step:
            # Begun rather than recorded afterwards, so that a step that never returns is seen.
            self._step = self._begin("task.step", now)

    def after_step(self) -> None:
        start, self._step_ns = self._step_ns, 0
        if not start:
            return
        now = time.time_ns()
        if self._ready_ns:  # It yielded, and waits only from here.
            self._ready_ns = now
        step, self._step = self._step, None
        if now - start >= self._options.blocking_ns:
            (step or self._begin("task.step", start)).end(now, blocked=True)
        elif step:
            step.end(now)

    def _begin(self, category: str, start_ns: int) -> hs.Operation:
        """With the external id of the task's own span, not one that the task has entered since."""
        with _NO_EXTERNAL:
            return hs.begin(
                self._name, start_ns, category=category, track=self._track, parent=self._life
            )

    def exited(self, **fields: object) -> None:
        self.after_step()
        if isinstance(self._life, hs.Span):
            self._life.set(**fields)
            self._life.__exit__(None, None, None)
        elif self._life:
            self._life.end(**fields)
