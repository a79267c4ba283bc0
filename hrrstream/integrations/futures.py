"""`concurrent.futures` executors that record each call's time in the queue and its run."""

import concurrent.futures
import functools
import time
from collections.abc import Callable
from typing import Any, Literal, ParamSpec, TypeVar

import hrrstream as hs

__all__ = ["TracedProcessPoolExecutor", "TracedThreadPoolExecutor"]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class _Traced(concurrent.futures.Executor):
    def submit(
        self,
        function: Callable[_Arguments, _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> concurrent.futures.Future[_Result]:
        return super().submit(_run, function, args, kwargs, hs.current().token, time.time_ns())


class TracedThreadPoolExecutor(_Traced, concurrent.futures.ThreadPoolExecutor):
    """A `ThreadPoolExecutor` whose calls are spans under the span that submitted them."""


class TracedProcessPoolExecutor(_Traced, concurrent.futures.ProcessPoolExecutor):
    """A `ProcessPoolExecutor` whose calls are spans under the span that submitted them."""


def _run(
    function: Callable[..., _Result], args: Any, kwargs: Any, token: str, submitted_ns: int
) -> _Result:
    if not hs.enabled():
        return function(*args, **kwargs)
    name = _name_of(function)
    parent: str | Literal[False] = token or False
    # A forked worker is still inside whichever span and external id caused the fork.
    with hs.external_id(False):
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
