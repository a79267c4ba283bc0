"""Tasks on trio and on asyncio."""

import asyncio
import contextvars
import gc
import sys
import time
import weakref

import pytest
import trio
from helpers import cli, need_module

import hrrstream as hs
from hrrstream.integrations import asyncio as traced
from hrrstream.integrations.trio import TaskInstrument

MS = 10**6


def on_trio(main, **options):
    async def together(*functions):
        async with trio.open_nursery() as nursery:
            for function in functions:
                nursery.start_soon(function)

    trio.run(main, trio, together, instruments=[TaskInstrument(**options)])


def on_asyncio(main, loop_factory=None, **options):
    async def together(*functions):
        await asyncio.gather(*(function() for function in functions))

    with asyncio.Runner(debug=True, loop_factory=loop_factory) as runner:
        traced.install(runner.get_loop(), **options)
        runner.run(main(asyncio, together))


def on_uvloop(main, **options):
    on_asyncio(main, need_module("uvloop").new_event_loop, **options)


on_each_loop = pytest.mark.parametrize("run", [on_trio, on_asyncio, on_uvloop])


async def one_blocks_another(library, together):
    asleep, event = library.Event(), library.Event()

    async def sleeper():
        asleep.set()
        await event.wait()
        hs.mark("woke")

    async def hog():
        await asleep.wait()
        await library.sleep(0.05)
        hs.mark("waking")
        event.set()
        time.sleep(0.06)

    with hs.external_id("req"), hs.span("request"):
        await together(sleeper, hog)


@on_each_loop
def test_lifetimes_waits_and_blocking_steps(collecting, run):
    with collecting() as done:
        run(one_blocks_another, blocking=0.05)
    rows = done.rows
    sleeper, hog = rows.one("task", "sleeper"), rows.one("task", "hog")
    assert sleeper.track != hog.track and sleeper.dur > 100 * MS
    assert rows.parent(sleeper) == rows.parent(hog) == rows.one("user", "request")
    assert rows.parent(rows.one("user", "woke")) == sleeper
    assert rows.of("task.step", "hog")[-1].args == {"blocked": True}
    waits, steps = rows.of("task.wait", "sleeper"), rows.of("task.step", "sleeper")
    assert len(waits) == len(steps) == 2
    # Being asleep is not waiting to run.
    assert waits[1].dur >= 60 * MS and waits[1].ts > rows.one("user", "waking").ts - MS
    assert [wait.ts + wait.dur for wait in waits] == [step.ts for step in steps]
    assert {(x.track, x.parent, x.external) for x in waits + steps} == {
        (sleeper.track, sleeper.id, "req")
    }
    assert all(x.dur is not None for x in rows.all if x.category.startswith("task"))


@on_each_loop
def test_short_steps_can_be_left_out(collecting, run):
    with collecting() as done:
        run(one_blocks_another, blocking=0.05, every_step=False)
    kept = done.rows.of("task.step") + done.rows.of("task.wait")
    assert all(row.dur >= 50 * MS for row in kept)
    assert done.rows.of("task.step", "hog") and done.rows.of("task.wait", "sleeper")


@on_each_loop
def test_status_names_a_step_that_has_not_returned(collecting, run):
    async def main(library, together):
        async def stuck():
            with hs.external_id("its own"):
                await library.sleep(0)
                assert hs.flush()
                printed.append(cli("status", done.collector.output).stdout)

        with hs.span("older"):
            await together(stuck)

    printed = []
    with collecting() as done:
        run(main)
    assert "stuck for" in printed[0].splitlines()[0]
    assert [step.external for step in done.rows.of("task.step", "stuck")] == [None, None]


@on_each_loop
def test_with_no_collector(run):
    seen = []

    async def main(library, together):
        await together(lambda: library.sleep(0))
        seen.append(hs.current().id)

    run(main)
    assert seen == [0]


def test_an_instrument_added_to_a_running_loop(collecting):
    async def main():
        with hs.span("outer"):
            trio.lowlevel.add_instrument(TaskInstrument())
            await trio.lowlevel.checkpoint()
            hs.mark("inside")

    with collecting() as done:
        trio.run(main)
    task = done.rows.one("task")
    assert task.args == {"began_earlier": True} and task.dur is not None
    assert done.rows.parent(done.rows.one("user", "inside")).name == "outer"


def test_asyncio_keeps_its_factory_errors_and_reports(collecting, request):
    made, reports = [], []
    gc.disable()  # One that the collector's thread has begun would make ours do nothing.
    request.addfinalizer(gc.enable)

    class Special(asyncio.Task):
        pass

    def factory(loop, coroutine, **options):
        made.append(coroutine.__name__)
        return Special(coroutine, loop=loop, **options)

    async def fails():
        raise KeyError

    async def endless():
        await asyncio.get_running_loop().create_future()

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_task_factory(factory)
        loop.set_exception_handler(lambda loop, report: reports.append(report["message"]))
        traced.install()
        traced.install()
        assert loop.get_task_factory() is factory
        unretrieved = weakref.ref(asyncio.create_task(fails()))
        dropped = weakref.ref(asyncio.create_task(endless()))
        cancelled = asyncio.create_task(asyncio.sleep(60), name="nap")
        assert type(cancelled) is Special
        loop.call_soon(cancelled.cancel)
        await asyncio.wait([cancelled])
        gc.collect()
        assert unretrieved() is dropped() is None

    with collecting() as done:
        asyncio.run(main())
    assert made[:3] == ["fails", "endless", "sleep"]
    assert reports == [
        "Special exception was never retrieved",
        "Task was destroyed but it is pending!",
    ]
    assert done.rows.one("task", "fails").args["error"] == "KeyError"
    assert done.rows.one("task", "sleep").args == {"task": "nap", "error": "CancelledError"}
    assert len(done.rows.of("task.step", "sleep")) == 2
    assert done.rows.one("task", "main").dur is not None


def test_asyncio_tasks_that_share_a_context_and_uninstalling(collecting):
    async def shares():
        await asyncio.sleep(0)

    async def main(context):
        traced.install()
        await asyncio.create_task(shares(), context=context)
        traced.uninstall()
        await asyncio.create_task(shares())

    context = contextvars.copy_context()
    with collecting() as done, asyncio.Runner() as runner:
        runner.run(main(context), context=context)
    assert done.rows.one("task", "shares").dur is not None
    assert done.rows.one("task", "main").args["unfinished"]


@pytest.mark.parametrize("blocking", ["100ms", -1, float("nan")])
def test_misuse(blocking):
    with pytest.raises(hs.UsageError, match="number of seconds"):
        TaskInstrument(blocking=blocking)
    with pytest.raises(hs.UsageError, match="no loop is running"):
        traced.install()


if sys.version_info >= (3, 12):

    def test_eager_tasks(collecting):
        async def at_once():
            pass

        async def later():
            await asyncio.sleep(0.02)

        async def main():
            asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
            traced.install()
            with hs.span("request"):
                await asyncio.gather(at_once(), later())

        with collecting() as done:
            asyncio.run(main())
        tasks = [done.rows.one("task", name) for name in ("at_once", "later")]
        assert [done.rows.parent(task).name for task in tasks] == ["request"] * 2
        assert tasks[1].dur >= 19 * MS  # Clocks agree within 1 ms.
