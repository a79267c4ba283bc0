"""The live sink on its own, with batches made for each case."""

import contextlib

import pytest
import trio

import hrrstream as hs
from hrrstream.model._builder import BatchBuilder
from hrrstream.model._errors import CaptureWarning
from hrrstream.model._structs import Process
from hrrstream.sinks import SinkContext
from hrrstream.sinks._live import LiveSink


def batch(process, first_seq, rows=1, lost=0):
    builder = BatchBuilder()
    for row in range(rows):
        builder.add("mark", "user", "tick", row)
    identity = Process(process=process, host="h", pid=process, lost=lost)
    return builder.finish(identity, "c", first_seq, first_seq=first_seq)


@contextlib.asynccontextmanager
async def serving(output, latencies):
    async with trio.open_nursery() as nursery:
        sink = LiveSink()
        context = SinkContext(
            output=output,
            collector="c",
            host="h",
            warn=pytest.fail,
            count_lost=pytest.fail,
            start_task=nursery.start_soon,
            set_latency=latencies.append,
        )
        await sink.open(context)
        yield sink
        await sink.close()
        nursery.cancel_scope.cancel()


async def until(condition):
    while not condition():
        await trio.sleep(0.01)


def test_asks_for_haste_only_with_a_viewer_and_less_for_many_busy_processes(tmp_path):
    async def main():
        latencies = []
        async with serving(tmp_path, latencies) as sink:
            await sink.write(batch(1, 0))
            assert latencies == []
            async with hs.subscribe(sink.socket):
                assert latencies == [0.01]
                for seq in range(3):
                    for process in range(2, 102):
                        await sink.write(batch(process, seq))
                assert latencies[-1] == 0.25
                await until(lambda: latencies[-1] == 0.01)
            await until(lambda: latencies[-1] is None)

    trio.run(main)


def test_viewers_with_one_filter_share_one_encoding(tmp_path, monkeypatch):
    encode, calls = hs.Batch.encode, []
    monkeypatch.setattr(hs.Batch, "encode", lambda self: calls.append(self) or encode(self))

    async def main():
        async with serving(tmp_path, []) as sink:
            viewers = [await hs.subscribe(sink.socket, name="t*").__aenter__() for _ in range(5)]
            await sink.write(batch(1, 0, rows=10_000))
            assert [len(await anext(viewer)) for viewer in viewers] == [10_000] * 5

    trio.run(main)
    assert len(calls) == 1


def test_rows_dropped_before_the_filter_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr("hrrstream.sinks._live_channels._CHANNEL_BYTES", 0)

    async def main():
        async with serving(tmp_path, []) as sink:
            viewer = await hs.subscribe(sink.socket).__aenter__()
            for first_seq in 0, 10, 50:  # The sink itself never gets 20 to 49.
                await sink.write(batch(1, first_seq, rows=10))
        return [record.seq async for some in viewer for record in some], viewer.missed

    with pytest.warns(CaptureWarning, match="missed"):
        assert trio.run(main) == (list(range(50, 60)), 50)


def test_a_subscriber_hears_of_losses_that_its_filter_hides(tmp_path):
    async def main():
        async with serving(tmp_path, []) as sink:
            viewer = await hs.subscribe(sink.socket, name="other").__aenter__()
            await sink.write(batch(1, 0, lost=7))
        return [some async for some in viewer]

    with pytest.warns(CaptureWarning, match="pid 1 is losing events"):
        assert trio.run(main) == []


def test_viewers_past_the_limit_are_told_so(tmp_path, monkeypatch):
    monkeypatch.setattr("hrrstream.sinks._live._MOST_CONNECTIONS", 1)

    async def main():
        async with serving(tmp_path, []) as sink, hs.subscribe(sink.socket):
            with pytest.raises(hs.Error, match="too many viewers"):
                await hs.subscribe(sink.socket).__aenter__()

    trio.run(main)
