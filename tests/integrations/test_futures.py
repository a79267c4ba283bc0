"""The traced executors, and `hs.connect`."""

import asyncio
import multiprocessing
import os
import signal
import time
from concurrent.futures.process import BrokenProcessPool

import pytest

import hrrstream as hs
from hrrstream.integrations.futures import TracedProcessPoolExecutor, TracedThreadPoolExecutor

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")

CLOCK_ERROR_NS = 10**6


def make_pool(kind, collector):
    if kind == "threads":
        return TracedThreadPoolExecutor(1)
    joins = {"initializer": hs.connect, "initargs": (collector.env,)}
    return TracedProcessPoolExecutor(1, multiprocessing.get_context(kind), **joins)


@pytest.mark.parametrize("kind", ["threads", "fork", "spawn"])
def test_queue_wait_run_time_and_parents(collecting, kind):
    with collecting() as done, make_pool(kind, done.collector) as pool:
        with hs.external_id("req"), hs.span("request"):
            slow, waits = pool.submit(time.sleep, 0.2), pool.submit(hs.mark, "inner", function=1)
            failing = pool.submit(int, "x")
        assert slow.result() is waits.result() is None
        assert isinstance(failing.exception(), ValueError)
        assert list(pool.map(abs, [-1, -2])) == [1, 2]
    rows = done.rows
    request, slept = rows.one("user", "request"), rows.one("executor.run", "sleep")
    wait, run = rows.one("executor.queue", "mark"), rows.one("executor.run", "mark")
    assert slept.dur >= 2 * 10**8 - CLOCK_ERROR_NS
    assert wait.ts + wait.dur >= slept.ts + slept.dur - CLOCK_ERROR_NS
    assert rows.parent(wait) == rows.parent(run) == request
    inner = rows.one("user", "inner")
    assert rows.parent(inner) == run and inner.args == {"function": 1}
    assert wait.external == run.external == inner.external == "req"
    assert (run.process == request.process) == (kind == "threads")
    assert rows.one("executor.run", "int").args == {"error": "ValueError"}
    unrelated = rows.of("executor.run", "abs") + rows.of("executor.queue", "abs")
    assert [(row.parent, row.external) for row in unrelated] == [(None, None)] * 4


def test_as_the_default_executor_of_asyncio(collecting):
    async def main():
        asyncio.get_running_loop().set_default_executor(TracedThreadPoolExecutor())
        with hs.span("request"):
            return await asyncio.to_thread(abs, -1)

    with collecting() as done:
        assert asyncio.run(main()) == 1
    assert done.rows.parent(done.rows.one("executor.run", "abs")).name == "request"


def test_a_worker_forked_inside_a_task_s_span_leaves_it_behind(collecting):
    async def main(pool):
        with hs.external_id("req"), hs.span("request"):
            pool.submit(abs, 1).result()
        with hs.external_id("other"):
            pool.submit(round, 1).result()

    with collecting() as done, make_pool("fork", done.collector) as pool:
        asyncio.run(main(pool))
    later = done.rows.one("executor.run", "round")
    assert (later.parent, later.external) == (None, "other")


def test_a_killed_worker_shows_its_call(collecting):
    with collecting() as done, make_pool("fork", done.collector) as pool:
        pid = pool.submit(os.getpid).result()
        assert isinstance(pool.submit(os.kill, pid, signal.SIGKILL).exception(), BrokenProcessPool)
    assert done.rows.one("executor.run", "kill").dur is None


def test_with_no_collector():
    with TracedThreadPoolExecutor() as pool:
        assert pool.submit(int, "11", base=2).result() == 3


def test_a_block_with_no_external_id(collecting):
    def emit():
        with hs.external_id("outer"):
            with hs.external_id(False), hs.span("none") as span:
                hs.mark("none")
                assert span.external is None
            hs.mark("outer")

    async def in_a_task():
        emit()

    with collecting() as done:
        emit()
        asyncio.run(in_a_task())
    found = [row.external for row in done.rows.of("user")]
    assert found == [None, None, "outer"] * 2


def test_connecting_and_closing(tmp_path, read):
    with hs.Collector(tmp_path, own_process=False) as collector:
        env = collector.env
        hs.mark("before")
        with hs.connect(env):
            hs.mark("during")
        hs.mark("after")
    assert [row.name for row in read(tmp_path).of("user")] == ["during"]
    with pytest.raises(hs.Error, match="has to be running"):
        hs.connect(env)
    with pytest.raises(hs.UsageError, match="pass a Collector's `env`"):
        hs.connect({})


def test_connections_to_collectors_that_ended_leave_room(tmp_path, read):
    for number in range(6):
        with hs.Collector(tmp_path / str(number), own_process=False) as collector:
            connection = hs.connect(collector.env)
            hs.mark("seen")
        assert len(read(collector.output).of("user")) == 1
    connection.close()
