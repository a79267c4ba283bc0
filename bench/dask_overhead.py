"""A Dask cluster's throughput of empty tasks, with the plugin and without."""

import gc
import itertools
import logging
import time

import hrrstream as hs
from bench.harness import Result, Unavailable, check_arrived, medians, scratch


def run(scale: float) -> list[Result]:
    try:
        from distributed import Client, wait

        from hrrstream.integrations.dask import TracePlugin
    except ImportError:
        raise Unavailable("needs dask[distributed]") from None

    tasks = max(100, int(2_000 * scale))
    runs = itertools.count()

    def tasks_a_second() -> float:
        # A full collection that fell in one trial would outweigh the plugin.
        gc.collect()
        client.run(gc.collect)
        start = time.perf_counter()
        futures = client.map(abs, range(tasks), pure=False)
        wait(futures)
        seconds = time.perf_counter() - start
        del futures
        while client.cluster.scheduler.tasks:
            time.sleep(0.01)
        return tasks / seconds

    def traced() -> float:
        output = directory / f"run-{next(runs)}"
        client.register_plugin(TracePlugin(output))
        rate = tasks_a_second()
        client.run(hs.flush)
        client.unregister_scheduler_plugin(TracePlugin.name)
        while hs.enabled():
            time.sleep(0.01)
        check_arrived(sum(x.category == "dask.compute" for x in hs.open(output).records()), tasks)
        return rate

    # One cluster serves both, since two clusters differ by more than the plugin costs.
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    with (
        scratch() as directory,
        Client(
            n_workers=2, threads_per_worker=1, local_directory=str(directory), **local
        ) as client,
    ):
        traced()
        rates = medians({"plain": tasks_a_second, "traced": traced}, 15 if scale >= 1 else 3)
    return [
        Result(
            f"Dask, {tasks:,} empty tasks on two workers",
            rates["traced"],
            "tasks/s",
            rates["plain"],
            "without the plugin",
            at_least=0.97,
        )
    ]
