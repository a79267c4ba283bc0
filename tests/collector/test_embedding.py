"""`hs.Collector` inside a host."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
import threading
import time

import msgspec
import pytest
import trio
from collector.support import Keeper, buffers_of, capture, names, records, started
from helpers import blocks, need_module, python_program, wait_until

import hrrstream as hs
from hrrstream.collector._limits import Limits
from hrrstream.collector._log import CollectorLog
from hrrstream.collector.processes._monitor import Probes
from hrrstream.store.format._collectors import CollectorInfo
from hrrstream.system import _procfs

MARKS = [sys.executable, "-c", "import hrrstream as hs; hs.mark('child')"]


def run_python(tmp_path, source):
    program = python_program(tmp_path, source)
    result = subprocess.run(program, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result


def test_it_collects_the_host_and_only_children_given_env(tmp_path):
    hs.mark("too early")
    with hs.Collector(tmp_path) as collector, started(["cat"]):
        hs.mark("host")
        subprocess.run(MARKS, check=True)
        subprocess.run(MARKS, env=os.environ | collector.env, check=True)
        with started(["sleep", "600"], env=os.environ | collector.env):
            wait_until(lambda: collector.stats().processes == 3)
    hs.mark("too late")
    assert sorted(names(tmp_path)) == ["child", "host"]
    processes = hs.open(tmp_path).processes
    assert sorted(x.complete for x in processes) == [False, True, True]
    stats = collector.stats()
    assert stats.events == stats.sinks["archive"].written == len(records(tmp_path, None))
    assert not buffers_of(tmp_path).exists()


def test_a_users_sink_sees_the_rows_of_the_arrow_file(tmp_path):
    keeper = Keeper()
    with hs.Collector(tmp_path, sinks=["arrow", keeper]), hs.span("outer", text="é"):
        for i in range(20_000):
            hs.mark("tick", i=i)
        digest = hs.blob(b"payload")
    [path] = tmp_path.glob("*/*/*.arrows")
    rows = need_module("pyarrow.ipc").open_stream(path).read_all().to_pylist()
    rows = [row | {"args": row["args"] and msgspec.json.decode(row["args"])} for row in rows]
    assert [msgspec.structs.asdict(x) for x in keeper.records(None)] == rows
    assert [batch.sequence for batch in keeper.batches] == list(range(len(keeper.batches)))
    assert keeper.closed and keeper.batches[-1].final
    assert hs.open(tmp_path).blob(digest) == b"payload"


def test_it_leaves_the_host_as_it_was(tmp_path):
    def state():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        return handlers, mask, list(logging.root.handlers)

    def resources():
        return threading.active_count(), len(os.listdir("/proc/self/fd"))

    hs.Collector(tmp_path / "first").start().close()
    before, used = state(), resources()
    with hs.Collector(tmp_path / "second"):
        hs.mark("hello")
        assert state() == before
    assert all(now <= then for now, then in zip(resources(), used, strict=True))
    assert not hs.enabled()


def test_the_collectors_threads_have_the_hosts_signal_mask(tmp_path):
    source = """
        import os, signal, hrrstream as hs
        class Sink:
            def write(self, batch): pass
            def close(self): masks.append(signal.pthread_sigmask(signal.SIG_BLOCK, ()))
        masks = []
        signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGTERM})
        with hs.Collector("run", sinks=["archive", Sink()]):
            os.kill(os.getpid(), signal.SIGTERM)
        assert masks == [signal.sigpending()] == [{signal.SIGTERM}]
    """
    run_python(tmp_path, source)


def test_close_waits_whatever_the_callers_thread_is_named(tmp_path):
    collector = hs.Collector(tmp_path, sinks=[sink := Keeper()], buffer_size=1e5).start()
    closer = threading.Thread(target=collector.close, name="hrrstream-manager")
    closer.start()
    closer.join()
    assert sink.closed


def test_a_record_that_could_not_be_written_is_tried_again(tmp_path):
    written = []

    def write(output, info):
        written.append(info.lost)
        if len(written) == 2:
            raise OSError("the disk is full")

    log, lost = CollectorLog(write, record_seconds=0.01), {"archive": {"error": 1}}
    log.start(tmp_path, CollectorInfo(id="1", host="here", pid=1), lambda: lost)
    wait_until(lambda: len(written) == 3)
    log.stop(None, [])
    assert written == [{}, lost, lost]


def test_cancellation_on_trio(tmp_path):
    async def main():
        with trio.CancelScope() as scope:
            async with hs.Collector(tmp_path):
                with hs.span("cancelled"):
                    scope.cancel()
                    await trio.sleep_forever()
        return scope.cancelled_caught

    assert trio.run(main)
    assert [(x.name, x.args) for x in records(tmp_path)] == [("cancelled", {"error": "Cancelled"})]


def test_the_asyncio_loop_runs_while_it_closes_and_cancellation_waits(tmp_path):
    closing, may_close = threading.Event(), threading.Event()

    class Slow(Keeper):
        def close(self):
            closing.set()
            self.closed = may_close.wait(60)

    async def host(sink):
        async with hs.Collector(tmp_path, sinks=["archive", sink]):
            hs.mark("hello")

    async def main():
        task = asyncio.create_task(host(sink := Slow()))
        await asyncio.to_thread(closing.wait)
        for _ in range(3):
            task.cancel()
            await asyncio.sleep(0)
        assert not task.done()
        may_close.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert sink.closed

    asyncio.run(main())
    assert names(tmp_path) == ["hello"]


def test_cancellation_while_it_starts_leaves_nothing_running(tmp_path):
    async def main():
        task = asyncio.create_task(hs.Collector(tmp_path).__aenter__())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert not hs.enabled()
    assert not buffers_of(tmp_path).exists()


def test_several_at_once_with_categories_and_pauses(tmp_path):
    with hs.Collector(tmp_path / "all") as everything:
        early = hs.begin("early", category="io")
        with hs.Collector(tmp_path / "io", categories=["io"]):
            hs.mark("both", category="io")
            hs.mark("user")
            everything.pause()
            early.end()
            hs.mark("paused", category="io")
            everything.resume()
            hs.mark("resumed", category="io")
    assert {x.name for x in records(tmp_path / "all", "io")} == {"early", "both", "resumed"}
    assert names(tmp_path / "all") == ["user"]
    assert [x.name for x in records(tmp_path / "io", None)] == ["both", "paused", "resumed"]


def test_under_an_outer_capture(tmp_path):
    source = f"""
        import os, subprocess, hrrstream as hs
        hs.mark("outside")
        with hs.Collector({str(tmp_path / "inner")!r}) as collector:
            hs.mark("inside")
            subprocess.run({MARKS!r}, env=os.environ | collector.env)
        hs.mark("outside")
    """
    capture(tmp_path, source)
    assert sorted(names(tmp_path / "inner")) == ["child", "inside"]
    assert sorted(names(tmp_path / "run")) == ["child", "inside", "outside", "outside"]


def test_a_fifth_collector_is_refused(tmp_path):
    four = [hs.Collector(tmp_path / str(n)).start() for n in range(4)]
    try:
        with pytest.raises(hs.ConflictError, match="four"):
            hs.Collector(tmp_path / "fifth").start()
        hs.mark("hello")
    finally:
        for collector in four:
            collector.close()
    assert [names(tmp_path / str(n)) for n in range(4)] == [["hello"]] * 4


@pytest.mark.filterwarnings("ignore:cuda recorded nothing")
def test_claims_on_devices(tmp_path):
    def claiming(name, *devices):
        return hs.Collector(tmp_path / name, trace=["cuda"], devices=devices, own_process=False)

    with claiming("left", 0, 1), claiming("right", 3):
        with pytest.raises(hs.ConflictError, match=r"device 3 is held by .*right"):
            claiming("greedy", 2, 3).start()
        claiming("middle", 2).start().close()
    claiming("later", 0, 3).start().close()
    assert not (tmp_path / "greedy").exists()


def test_the_hosts_forks(tmp_path):
    source = """
        import os, sys, hrrstream as hs
        with hs.Collector("run", sinks=["archive", "arrow"]) as collector:
            for i in range(10):
                hs.mark("parent")
                if os.fork() == 0:
                    hs.mark("child")
                    collector.pause()
                    sys.exit(0)
                assert os.wait()[1] == 0
        if os.fork() == 0:
            with hs.Collector("childs"): hs.mark("own")
        else:
            assert os.wait()[1] == 0
    """
    run_python(tmp_path, source)
    assert sorted(names(tmp_path / "run")) == ["child"] * 10 + ["parent"] * 10
    assert [x.complete for x in hs.open(tmp_path / "run").processes] == [True] * 11
    assert names(tmp_path / "childs") == ["own"]


def test_exit_without_close(tmp_path):
    source = """
        import hrrstream as hs
        hs.Collector("run", sinks=["archive", "arrow", "jsonl"]).start()
        hs.mark("hello")
    """
    assert run_python(tmp_path, source).stderr == ""
    assert names(tmp_path / "run") == ["hello"]
    assert [x.complete for x in hs.open(tmp_path / "run").processes] == [True]
    assert not buffers_of(tmp_path / "run").exists()


def test_a_full_buffer_and_a_sink_that_emits_and_wants_the_producers_lock(tmp_path):
    lock = threading.Lock()

    class Entangled(Keeper):
        def write(self, batch):
            with lock, hs.span("from the sink"):
                super().write(batch)

    with hs.Collector(tmp_path, sinks=["archive", sink := Entangled()], buffer_size="8K"), lock:
        for i in range(100_000):
            hs.mark("tick", i=i)
    assert [x.args["i"] for x in sink.records()] == list(range(100_000))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sinks": [Keeper]}, r"pass Keeper\(\)"),
        ({"sinks": [object()]}, "not a sink"),
        ({"on_full": "block"}, "'wait' or 'drop'"),
        ({"categories": []}, "empty"),
        ({"devices": [0]}, "GPU source"),
        ({"keep": -1}, "seconds"),
        ({"max_size": float("nan")}, "bytes"),
    ],
)
def test_bad_options(tmp_path, options, cause):
    with pytest.raises(hs.UsageError, match=cause):
        hs.Collector(tmp_path, **options)


def test_the_examples_in_the_manual(tmp_path):
    for example in blocks("docs/embedding.md", "python"):
        run_python(tmp_path, example)
    assert names(tmp_path / "run") == ["schedule"]
    assert [x.name for x in records(tmp_path / "requests", None)] == ["GET /"]


def test_slow_looks_at_many_processes_cost_a_busy_one_nothing(tmp_path):
    """Beside a host's busy thread, each of the monitor's system calls waits for the GIL."""
    slow = Probes(status=lambda pid: time.sleep(0.04) or _procfs.status(pid))
    emits = "import hrrstream as hs\nwhile True: hs.mark('tick')"
    idle = f"exec 3<&0; {'cat <&3 & ' * 30} wait"
    collector = hs.Collector(tmp_path, sinks=[], buffer_size="8K", own_process=False)
    with collector._with_limits(Limits(probes=slow)):
        env = os.environ | collector.env
        with started([sys.executable, "-c", emits], env=env):
            wait_until(lambda: collector.stats().events > 1000)
            with started(["sh", "-c", idle], env=env):
                wait_until(lambda: collector.stats().processes == 32)
    assert collector.stats().lost == 0


def test_the_hosts_environment_is_as_before_once_the_last_collector_closes(tmp_path):
    before = dict(os.environ)
    with hs.Collector(tmp_path / "outer"):
        with hs.Collector(tmp_path / "inner"):
            pass
        assert "NVTX_INJECTION64_PATH" in os.environ
    assert dict(os.environ) == before
