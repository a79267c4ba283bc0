"""`concurrent.futures` executors that record each call's time in the queue and its run.

The worker records both spans, so a call that never starts leaves nothing. A chunk of a process
pool's `map` is one call.
"""

import concurrent.futures
import functools
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar

import hrrstream as hs

__all__ = ["TracedProcessPoolExecutor", "TracedThreadPoolExecutor"]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class _Origin(NamedTuple):
    """Says "none" outright: a forked worker is still inside whatever caused the fork."""

    parent: str | Literal[False]
    external: str | Literal[False]
    submitted_ns: int


class _Traced(concurrent.futures.Executor):
    def submit(
        self,
        function: Callable[_Arguments, _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> concurrent.futures.Future[_Result]:
        span = hs.current()
        origin = _Origin(span.token if span.id else False, span.external or False, time.time_ns())
        return super().submit(_run, function, args, kwargs, origin)


class TracedThreadPoolExecutor(_Traced, concurrent.futures.ThreadPoolExecutor):
    """A `ThreadPoolExecutor` whose calls are spans under the span that submitted them."""


class TracedProcessPoolExecutor(_Traced, concurrent.futures.ProcessPoolExecutor):
    """A `ProcessPoolExecutor` whose calls are spans under the span that submitted them."""


def _run(function: Callable[..., _Result], args: Any, kwargs: Any, origin: _Origin) -> _Result:
    if not hs.enabled():
        return function(*args, **kwargs)
    name = _name_of(function)
    parent, external, submitted_ns = origin
    with hs.external_id(external):
        now = time.time_ns()
        hs.record(name, submitted_ns, now, category="executor.queue", track="queue", parent=parent)
        with hs.span(name, category="executor.run", parent=parent):
            return function(*args, **kwargs)


def _name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        # A process pool's `map` submits chunks, and `asyncio.to_thread` a `Context.run`.
        inner = getattr(function.func, "__qualname__", None)
        wraps_first = inner in ("_process_chunk", "Context.run") and function.args
        function = function.args[0] if wraps_first else function.func
    return getattr(function, "__qualname__", None) or type(function).__qualname__
