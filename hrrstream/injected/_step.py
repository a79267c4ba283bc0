"""The `step` source: a span from the end of each training step to the end of the next.

A step is nobody's parent. A compiled `optimizer.step` counts unless the whole call becomes part of
a graph, which PyTorch's own optimizers never do.
"""

import atexit
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

import hrrstream as hs
from hrrstream import _producer
from hrrstream.injected._oldest_versions import why_too_old
from hrrstream.injected._uncompiled import hide_from_compiler, traced

_STEP = "step"
# These sources name their rows after a function or a logger, which may be called `step` by chance.
_NAMED_BY_CHANCE = ("python", "log")

recording = False


class _Steps:
    """Groups the updates of optimizers into steps.

    A step ends when each optimizer that is expected has made its update, or else when one makes a
    second. Only the order of the calls decides, so ranks that run the same loop agree.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.number = 1
        self.updates = 0
        self.start_ns = self._last_update_ns = time.time_ns()
        self._span: hs.Operation | None = None
        # These hold the ids of optimizers, so that none is kept alive.
        self._expected: set[int] = set()
        self._updated: set[int] = set()
        self._updated_before: set[int] | None = None

    def made(self, optimizer: object) -> None:
        if self._updated:
            self._end(self._last_update_ns)
        if self._updated_before is not None:
            self._expected, self._updated_before = set(), None
        self._expected.add(id(optimizer))
        if self.number == 1:
            self.start_ns = time.time_ns()

    def updated(self, optimizer: object, *, is_nested: bool) -> None:
        """A nested update is one that another optimizer makes as a part of its own."""
        self.updates += 1
        if is_nested:
            self._expected.discard(id(optimizer))
            return
        if id(optimizer) in self._updated:
            self._end(self._last_update_ns)
        self._last_update_ns = time.time_ns()
        self._updated.add(id(optimizer))
        if self._expected <= self._updated:
            self._end(self._last_update_ns)

    def finish(self) -> None:
        if self._updated:
            self._end(self._last_update_ns)
        if self._span:
            self._span.end(partial=True)
            self._span = None

    def _end(self, end_ns: int) -> None:
        span, self._span = self._span, None
        if _job_records_steps():
            if span:
                span.end(end_ns, partial=True)
        else:
            # The first step was not opened, since the job might have gone on to record its own.
            (span or self._begin()).end(end_ns)
            self.number, self.start_ns = self.number + 1, end_ns
            self._span = self._begin()
        # An optimizer that sits some steps out, as a GAN's generator may, is not waited for.
        self._expected = self._updated & (self._updated_before or self._updated)
        self._updated_before, self._updated = self._updated, set()

    def _begin(self) -> hs.Operation:
        global _recorded_in
        if _recorded_in != os.getpid():
            _finish_at_exit()
        with hs.external_id(False):
            span = hs.begin(_STEP, self.start_ns, category=_STEP, parent=False, step=self.number)
        _recorded_in = os.getpid()
        return span


class _ThisThread(threading.local):
    in_update = False


_thread = _ThisThread()
_steps = _Steps()
_recorded_in: int | None = None
"""The last process that began one of our spans."""
_job_has_steps = False
_sites_seen = 0


def start() -> None:
    global recording
    if reason := why_too_old("torch", torch.__version__):
        raise RuntimeError(reason)
    recording = True
    _start_counting()
    _wrap_once()


def stop() -> None:
    global recording
    finish()
    recording = False


def finish() -> None:
    """Ends the span that follows the last step."""
    with _steps.lock:
        _steps.finish()


def _start_counting() -> None:
    global _steps
    _steps = _Steps()


def _finish_at_exit() -> None:
    atexit.register(finish)
    # A child that multiprocessing forked leaves by os._exit.
    if util := sys.modules.get("multiprocessing.util"):
        util.Finalize(None, finish, exitpriority=0)


def _job_records_steps() -> bool:
    """Looks among the names that the producer has interned since the last call.

    A callback would tell spans from marks, but would slow every span and take the GIL for it.
    """
    global _job_has_steps, _sites_seen
    while not _job_has_steps:
        category, _sites_seen = _producer._next_category(_STEP, _sites_seen)
        if category is None:
            return False
        is_ours = category == _STEP and _recorded_in is not None
        _job_has_steps = not is_ours and category not in _NAMED_BY_CHANCE
    return True


@functools.cache
def _wrap_once() -> None:
    # PyTorch's step hooks would not do: torch.compile traces them, so that they run only once.
    base, scaler = torch.optim.Optimizer, torch.amp.GradScaler
    hide_from_compiler(_Steps.made, _Steps.updated, with_callees=True)
    # PyTorch passes each class's `step` through this as its first optimizer is made.
    add_hooks = base.profile_hook_step
    base.profile_hook_step = staticmethod(lambda step: traced(add_hooks(step), _update))
    for kind in set(_descendants(base)):
        if getattr(vars(kind).get("step"), "hooked", False):
            kind.step = traced(kind.step, _update)
    base.__init__ = traced(base.__init__, _make_optimizer)
    scaler.step = traced(scaler.step, _update_or_skip)
    os.register_at_fork(after_in_child=_start_counting)


def _descendants(kind: type[Any]) -> Iterator[Any]:
    children: list[type[Any]] = kind.__subclasses__()
    for child in children:
        yield child
        yield from _descendants(child)


def _update(step: Callable[..., Any], optimizer: object, /, *args: Any, **kwargs: Any) -> Any:
    is_nested, _thread.in_update = _thread.in_update, True
    try:
        result = step(optimizer, *args, **kwargs)
    finally:
        _thread.in_update = is_nested
    # A compiler's update of fake tensors does not count.
    if recording and torch._guards.TracingContext.try_get() is None:
        with _steps.lock:
            _steps.updated(optimizer, is_nested=is_nested)
    return result


def _make_optimizer(init: Callable[..., None], optimizer: object, /, *args: Any, **kw: Any) -> None:
    init(optimizer, *args, **kw)
    if recording:
        with _steps.lock:
            _steps.made(optimizer)


def _update_or_skip(
    step: Callable[..., Any], scaler: object, /, optimizer: object, *args: Any, **kwargs: Any
) -> Any:
    """Counts an update that GradScaler skips too: it took time, and other ranks may make it."""
    updates = _steps.updates
    result = step(scaler, optimizer, *args, **kwargs)
    if recording and _steps.updates == updates:
        with _steps.lock:
            _steps.updated(optimizer, is_nested=_thread.in_update)
    return result
