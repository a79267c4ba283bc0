"""The one place where a sink is called: by a collector, by `CaptureWriter` and by the contract."""

import contextlib
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Literal, TypeAlias

import msgspec

from hrrstream.model._batch import Batch
from hrrstream.model._sink import FLUSH_SECONDS, SinkContext, loop_of
from hrrstream.store.write._spool import Spooled

Work: TypeAlias = Callable[[], Awaitable[object]]
NextWork: TypeAlias = Work | Literal["wait", "close"]
_Callback: TypeAlias = Callable[[], object]


def run_without_loop(coroutine: Coroutine[Any, Any, object]) -> None:
    """Runs the calls of a plain sink. None of them suspends, so one step reaches the end."""
    with contextlib.suppress(StopIteration):
        coroutine.send(None)
        raise TypeError("it waits on an event loop; declare its methods with `async def`")


class SinkRunner:
    """Calls a plain, trio or asyncio sink, on the loop that it asks for, and flushes it on time.

    The runner's owner supplies the thread and the queue. Only `wake` and `calls` are for other
    threads.
    """

    def __init__(
        self,
        sink: Any,
        context: SinkContext,
        *,
        on_error: Callable[[BaseException], None] | None = None,
        when_stored: Callable[[_Callback], object] = lambda callback: callback(),
    ) -> None:
        """`on_error` takes what the sink's tasks and methods raise, except for `open`.

        Without it, errors reach the caller. `when_stored` is what `context.sync` waits for.
        """
        self.sink = sink
        self.calls = 0
        """This rises as a call of the sink begins and as it ends, so it is odd during one."""
        self.wake: _Callback = lambda: None
        """Makes `serve` ask for work again."""
        self._context = context
        self._on_error = on_error
        self._when_stored = when_stored
        self._flush_at: float | None = None
        self._wait: Callable[[float | None], Awaitable[None]]
        self._let_tasks_run: Work | None = None

    def run(self, body: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs `body`, which awaits `open` and then `serve`, on this thread and the sink's loop."""
        try:
            if (loop := loop_of(self.sink)) == "asyncio":
                import asyncio

                asyncio.run(self._run_on_asyncio(body))
            elif loop == "trio":
                import trio

                trio.run(self._run_on_trio, body)
            else:
                self._run_plainly(body)
        finally:
            self.wake = lambda: None

    async def open(self) -> None:
        """Its errors always reach the caller, who decides whether they refuse the capture."""
        self.calls += 1
        try:
            if hasattr(self.sink, "open"):
                await _settled(self.sink.open(self._context))
        finally:
            self.calls += 1

    async def serve(self, next_work: Callable[[], NextWork]) -> None:
        """Does what `next_work` gives, until that is to close the sink."""
        while (work := next_work()) != "close":
            if work == "wait":
                due = self._flush_at
                await self._wait(None if due is None else max(0, due - time.monotonic()))
            else:
                await work()
                del work  # It holds a batch, which should be freed now.
                if self._let_tasks_run:
                    await self._let_tasks_run()
            await self.flush_if_due()
        await self.close()

    async def write(self, batch: Batch | Spooled) -> bool:
        """Returns whether the sink took the batch. Failing to read the spool counts against it."""
        self._flush_at = self._flush_at or time.monotonic() + FLUSH_SECONDS
        return await self._call(
            lambda: self.sink.write(batch.load() if isinstance(batch, Spooled) else batch)
        )

    async def flush(self) -> None:
        await self._call(getattr(self.sink, "flush", None))

    async def flush_if_due(self) -> None:
        if self._flush_at is not None and time.monotonic() >= self._flush_at:
            self._flush_at = None
            await self.flush()

    async def close(self) -> None:
        await self._call(self.sink.close)

    async def _call(self, method: _Callback | None) -> bool:
        self.calls += 1
        succeeded = method is None or await self._guard(method)
        self.calls += 1
        return succeeded

    async def _guard(self, method: _Callback) -> bool:
        try:
            await _settled(method())
        # Neither loop's cancellation is among these, so it passes through.
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            if self._on_error is None:
                raise
            self._on_error(error)
            return False
        return True

    def _run_plainly(self, body: Callable[[], Coroutine[Any, Any, None]]) -> None:
        woken = threading.Event()

        async def wait(seconds: float | None) -> None:
            woken.wait(seconds)
            woken.clear()

        self.wake, self._wait = woken.set, wait
        run_without_loop(body())

    async def _run_on_trio(self, body: Work) -> None:
        import trio

        token, woken = trio.lowlevel.current_trio_token(), trio.Event()

        def soon(function: _Callback) -> None:
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(function)

        async def wait(seconds: float | None) -> None:
            nonlocal woken
            with trio.move_on_after(float("inf") if seconds is None else seconds):
                await woken.wait()
            woken = trio.Event()

        async def sync() -> None:
            stored = trio.Event()
            self._when_stored(lambda: soon(stored.set))
            await stored.wait()

        # `wait` replaces the event, so it is looked up only once the loop runs the callback.
        self.wake = lambda: soon(lambda: woken.set())
        self._wait, self._let_tasks_run = wait, trio.lowlevel.checkpoint
        async with trio.open_nursery() as tasks:

            def start_task(task: Work) -> None:
                tasks.start_soon(self._guard, task)

            self._context = msgspec.structs.replace(self._context, start_task=start_task, sync=sync)
            await body()
            tasks.cancel_scope.cancel()

    async def _run_on_asyncio(self, body: Work) -> None:
        import asyncio

        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        tasks: set[asyncio.Task[bool]] = set()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has just closed.
                loop.call_soon_threadsafe(woken.set)

        async def wait(seconds: float | None) -> None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await woken.wait()
            woken.clear()

        def start_task(task: Work) -> None:
            tasks.add(running := loop.create_task(self._guard(task)))
            running.add_done_callback(tasks.discard)

        self.wake, self._wait, self._let_tasks_run = wake, wait, lambda: asyncio.sleep(0)
        self._context = msgspec.structs.replace(self._context, start_task=start_task)
        await body()


async def _settled(result: object) -> None:
    if inspect.isawaitable(result):
        await result
