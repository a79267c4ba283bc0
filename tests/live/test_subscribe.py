import asyncio
import gc
import threading

import pytest
import trio
from helpers import wait_until

import hrrstream as hs


def names(batches):
    return [record.name for batch in batches for record in batch]


def test_plain_loop_sees_all_after_the_call(job):
    batches = hs.subscribe(job.output, name=["a", "b*", "\udcff"])
    job.do("hs.mark('a'); hs.mark('c'); hs.mark('bb'); hs.mark('\\udcff')")
    job.finish()
    assert (names(batches), batches.missed) == (["a", "bb", r"\udcff"], 0)


async def _watch(job, give_up_soon):
    async with hs.subscribe(job.output, category="user") as batches:
        await give_up_soon(batches.__anext__)
        job.do("hs.mark('one')")
        seen = [await batches.__anext__()]
        job.do("hs.mark('two')")
        job.finish()
        return names(seen + [batch async for batch in batches])


def test_trio(job):
    async def give_up_soon(wait):
        with trio.move_on_after(0.05) as scope:
            await wait()
        assert scope.cancelled_caught

    assert trio.run(_watch, job, give_up_soon) == ["one", "two"]


def test_asyncio(job):
    async def give_up_soon(wait):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(wait(), 0.05)

    assert asyncio.run(_watch(job, give_up_soon)) == ["one", "two"]


def test_tree_gives_each_row_once(job):
    job.do("with hs.span('req'):\n  with hs.span('req'): hs.mark('in')\nhs.mark('out')")
    job.finish()
    batches = hs.subscribe(job.output, name="req", tree=True, from_start=True)
    assert names(batches) == ["in", "req", "req"]


@pytest.mark.parametrize("tree", [False, True])
def test_dropping_a_subscription_ends_its_threads(job, tree):
    before = set(threading.enumerate())
    batches = hs.subscribe(job.output, tree=tree)
    assert set(threading.enumerate()) - before
    del batches
    gc.collect()
    wait_until(lambda: not set(threading.enumerate()) - before)


def test_close_from_another_thread_ends_the_loop(job):
    batches = hs.subscribe(job.output, name="never")
    threading.Timer(0.05, batches.close).start()
    assert list(batches) == []


def test_an_embedded_collector_can_be_watched_from_its_own_process(tmp_path):
    with hs.Collector(tmp_path / "run"):
        batches = hs.subscribe(tmp_path / "run", name="own")
        hs.mark("own")
    assert names(batches) == ["own"]


@pytest.mark.parametrize("options", [{"rank": "3"}, {"name": 1}, {"slower_than": 0.5}])
def test_bad_options(tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        hs.subscribe(tmp_path, **options)
