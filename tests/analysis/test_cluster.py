"""`summary` and `diagnose` with `--dask`, on a real cluster, against the same without it."""

import json
import os
import random
import shutil
import signal
import socket
import statistics
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from analysis.captures import SECOND, T0, kernel, process, row, span, write
from diagnosis.simulated import killed, saved, train, world
from helpers import need_module, wait_until

import hrrstream as hs
from hrrstream.cli._main import main
from hrrstream.store.format._clocks import Clock, write_clock


def local_cluster(workers, **options):
    options |= {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": "CRITICAL"}
    # A scheduler serves HTTP even without a dashboard, by default on a fixed port.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    return need_module("distributed").LocalCluster(n_workers=workers, **options)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("dask")
    with (
        local_cluster(2, threads_per_worker=1, local_directory=scratch) as cluster,
        need_module("distributed").Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def run(capfd):
    """A verb's status, output and messages. In this process, since Dask is slow to import."""

    def run(*words):
        capfd.readouterr()
        with warnings.catch_warnings():
            status = main(list(map(str, words)))
        return status, *capfd.readouterr()

    return run


@pytest.fixture
def on_both(client, run):
    def on_both(*words):
        local = run(*words)
        before = client.cluster.scheduler.transition_counter
        assert run(*words, "--dask", client.scheduler.address) == local
        assert client.cluster.scheduler.transition_counter > before
        return local

    return on_both


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Twelve ranks on six hosts, each host with its own collector and clock.

    Rank 7 is slow, rank 4 hangs the job at last, rank 9 lost events and rank 11 is missing.
    """
    ranks = train(world(12), 120, lambda rank, step: {"load": 30 * (rank == 7)})
    noise = random.Random(1)
    for rank in ranks:
        rank.about |= {"host": f"node{rank.rank // 2}", "lost": 3 * (rank.rank == 9)}
        rank.rows += [kernel("gemm", n * 10**7, noise.randrange(10**7)) for n in range(50)]
        rank.rows += [
            span("poll", n, noise.randrange(10**6), tid=9) for n in range(rank.rank * 150)
        ]
        rank.rows.append(row("mark", "warm", 3 * SECOND + rank.rank))
        if rank.rank == 4:
            rank.span("load", None)
        else:
            rank.collective("all_reduce", None, "0-11")
    killed(ranks)
    output = tmp_path_factory.mktemp("job") / "run"
    for host in range(6):
        alone = saved(output.with_name(f"node{host}"), ranks[:11][2 * host : 2 * host + 2])
        shutil.copytree(alone / f"node{host}", output / f"node{host}")
        (recording, *_) = hs.open(alone)._inventory.recordings
        shift = {"offset_ns": host * 10**8, "drift": host * 1e-5, "error_ns": 1000}
        about = {"collector": recording.collector, "host": f"node{host}", "reference": "broker"}
        write_clock(output, Clock(**about, **shift, start_ts=T0, end_ts=T0 + 99 * SECOND))
    return output


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--json",
        "--json --by rank --rank 1,4-9 --name l* --name poll --slower-than 100us",
        "--csv --by process --start warm --end 50%",
        "--json --by category --start 2s --end 3s --raw-times",
        "--by gpu --start 200ms",
    ],
)
def test_summaries_are_equal(on_both, job, options):
    status, output, messages = on_both("summary", job, *options.split())
    assert status == 0 and len(output.splitlines()) > 2
    assert "3 of" in messages and "rank 11 of 12 is missing" in messages


@pytest.mark.parametrize("options", ["--check", "--json --check", "--json --start warm --end 10s"])
def test_findings_are_equal(on_both, job, options):
    status, output, _ = on_both("diagnose", job, *options.split())
    assert "rank 7" in output and "rank 11 of 12 is missing" in output
    assert (status == 1 and "rank 4" in output) or "--end" in options


def test_merged_statistics_are_those_of_all_the_calls(on_both, job):
    calls = sorted(x.dur for x in hs.open(job, raw_times=True).records() if x.name == "poll")
    found = json.loads(on_both("summary", job, "--name", "poll", "--json", "--raw-times")[1])
    assert (found["calls"], found["total_ns"]) == (len(calls), sum(calls))
    assert found["stddev_ns"] == pytest.approx(statistics.stdev(calls), rel=1e-14)
    assert found["p50_ns"] == pytest.approx(statistics.median(calls), rel=0.004)


def test_a_rank_whose_processes_are_in_several_tasks_has_one_row(on_both, tmp_path):
    workers = [(process(n, rank=0, host=f"node{n}"), [span("work", 0, n)]) for n in range(1, 9)]
    found = json.loads(on_both("summary", write(tmp_path, *workers), "--by", "rank", "--json")[1])
    assert (found["rank"], found["calls"], found["p50_ns"]) == (0, 8, 4)


def test_damage_and_copies_give_the_same_warnings(on_both, job, tmp_path):
    copy = shutil.copytree(job, tmp_path / "copy")
    cut, flipped = (next(copy.glob(f"node{n}/*/*.hrrz")) for n in (1, 4))
    os.truncate(cut, cut.stat().st_size - 100)
    with flipped.open("r+b") as file:
        file.seek(200)
        file.write(b"damage")
    next(copy.glob("node2/*/manifest.json")).unlink()
    (clock,) = copy.glob("node3/clock-*")
    clock.unlink()
    for verb in ("summary", "diagnose"):
        said = "".join(on_both(verb, copy)[1:])
        assert all(x in said for x in ("cut short", "damaged batch", "manifest.json", "unaligned"))
    assert on_both("summary", copy, job, "--json")[0] == 0


def test_a_running_capture(on_both, tmp_path):
    with hs.Collector(tmp_path, no_trace=["gc", "process", "stack"]), hs.span("open"):
        with hs.span("ended"):
            pass
        wait_until(lambda: any(x.name == "ended" for x in hs.open(tmp_path).records()))
        _, output, messages = on_both("summary", tmp_path)
    assert "ended" in output and "1 span has not ended" in messages


def on_worker(client, source):
    """Runs it on one of them, and gives that one's address."""
    worker = min(client.nthreads())
    client.run(exec, source, {}, workers=[worker])
    return worker


def test_a_worker_that_is_killed_in_a_task_changes_nothing(client, run, job, tmp_path):
    for verb in ("summary", "diagnose"):
        client.wait_for_workers(2)
        marker = tmp_path / verb
        on_worker(
            client,
            f"""
import os, pathlib, hrrstream.analysis._selection as module
def stop_here(*_, **__):
    pathlib.Path({str(marker)!r}).symlink_to(str(os.getpid()))
    os.kill(os.getpid(), {signal.SIGSTOP:d})
module.Selection.batches = stop_here
""",
        )
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(run, verb, job, "--json", "--dask", client.scheduler.address)
            wait_until(lambda: marker.is_symlink() or answer.done())  # noqa: B023
            os.kill(int(os.readlink(marker)), signal.SIGKILL)
            assert answer.result() == run(verb, job, "--json")
    client.wait_for_workers(2)


@pytest.mark.parametrize(
    ("harm", "mend", "words"),
    [
        (
            "sys.kept, sys.modules['hrrstream'] = hrrstream, None",
            "sys.modules['hrrstream'] = sys.kept",
            "cannot import hrrstream",
        ),
        (
            "hrrstream.__version__ = '0.0.1'",
            f"sys.modules['hrrstream'].__version__ = {hs.__version__!r}",
            f"would run hrrstream 0.0.1; install hrrstream {hs.__version__} on every worker",
        ),
    ],
)
def test_a_worker_with_the_wrong_install_is_named(client, run, job, harm, mend, words):
    worker = on_worker(client, f"import sys, hrrstream; {harm}")
    try:
        status, output, message = run("summary", job, "--dask", client.scheduler.address)
    finally:
        on_worker(client, f"import sys; {mend}")
    assert (status, output) == (1, "") and f"worker {worker} {words}" in message


def test_a_worker_that_joins_with_another_version_is_refused(client, run, job, monkeypatch):
    monkeypatch.setattr("hrrstream.analysis.cluster._dask.Cluster.check_workers", lambda _: None)
    monkeypatch.setattr(hs, "__version__", "9.0")
    status, _, message = run("diagnose", job, "--dask", client.scheduler.address)
    assert status == 1 and "(it has hrrstream 0." in message and "install hrrstream 9.0" in message


def test_workers_that_do_not_see_the_same_files(client, run, job, tmp_path, monkeypatch):
    """The path leads through each process's own current directory."""
    path, dask = f"/proc/self/cwd/{job.name}", ("--dask", client.scheduler.address)
    monkeypatch.chdir(job.parent)
    client.run(os.chdir, tmp_path)
    status, output, message = run("summary", path, *dask)
    assert (status, output) == (1, "")
    assert f"cannot see {path}/node0/pid-101 (No such file or directory)" in message
    os.truncate(next(shutil.copytree(job, tmp_path / job.name).glob("node3/*/*.hrrz")), 10)
    assert "(it finds 10 bytes there, not " in run("diagnose", path, *dask)[2]


def test_a_cluster_without_workers(run, job, monkeypatch):
    monkeypatch.setattr("hrrstream.analysis.cluster._dask._POLL_SECONDS", 0.05)
    monkeypatch.setattr("hrrstream.analysis.cluster._dask._WORKERLESS_SECONDS", 0)
    with local_cluster(0) as cluster:
        status, _, messages = run("summary", job, "--dask", cluster.scheduler_address)
    assert status == 1 and "waiting for" in messages and "has had no worker" in messages


def test_what_is_no_scheduler(client, run, job, monkeypatch):
    assert "(that is a worker)" in run("summary", job, "--dask", min(client.nthreads()))[2]
    monkeypatch.setattr("hrrstream.analysis.cluster._dask._CONNECT_SECONDS", 0.2)
    with socket.socket() as refusing, socket.create_server(("127.0.0.1", 0)) as silent:
        refusing.bind(("127.0.0.1", 0))
        for server in (refusing, silent):
            address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
            status, _, message = run("summary", job, "--dask", address)
            assert status == 1 and f"cannot reach a Dask scheduler at {address}" in message
        assert "without --dask" in run("diagnose", address, "--dask", address)[2]
    assert run("summary", job, "--dask", "")[0] == 2


def test_without_distributed(run, job, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    status, _, message = run("summary", job, "--dask", "")
    assert status == 1 and "pip install 'hrrstream[dask]'" in message
