"""Stragglers and imbalance, in simulated jobs and in published traces."""

import random
import subprocess
import sys

import pytest
from analysis.captures import SECOND, json_rows
from diagnosis.simulated import MS, diagnosed, saved, train, verdicts, world
from helpers import ROOT

import hrrstream as hs

SHARED = ROOT.parent / "shared"


def slow(ranks, name, ms, steps=range(10**9)):
    return lambda rank, step: {name: ms} if rank in ranks and step in steps else {}


@pytest.mark.parametrize("late", [[2], [0, 1, 3]], ids=["one", "most"])
@pytest.mark.parametrize("name", ["load", "backward"])
def test_a_straggler_has_its_span_and_its_cost(tmp_path, late, name):
    [finding] = diagnosed(tmp_path, train(world(4), 30, slow(late, name, 40)))
    assert verdicts([finding]) == [("straggler", "warning", late)]
    assert finding.summary.endswith(f"it in {name}")
    assert 37 < float(finding.summary.split(" ms a step")[0].split()[-1]) < 42


def test_hosts_clocks_need_not_agree(tmp_path):
    ranks = world(4)
    for rank in ranks:
        rank.now = (3 - rank.rank) * 7 * SECOND
    assert diagnosed(tmp_path, train(ranks, 30, slow([1], "load", 40)))[0].ranks == [1]


def test_time_in_no_span_and_a_job_without_steps(tmp_path):
    [finding] = diagnosed(tmp_path, train(world(4), 60, slow([3], None, 40), with_steps=False))
    assert (finding.ranks, finding.step) == ([3], None)
    assert finding.summary.endswith("outside any span")


def test_a_rank_that_turns_slow_late_in_a_long_run(tmp_path):
    ranks = train(world(2), 20_000, slow([1], "forward", 40, range(12_800, 20_000)))
    [finding] = [x for x in diagnosed(tmp_path, ranks) if x.kind == "straggler"]
    assert (finding.ranks, finding.step) == ([1], 12_800)
    assert finding.summary.endswith("in forward")


@pytest.mark.parametrize(("size", "steps", "with_steps"), [(300, 40, True), (6, 300, False)])
def test_a_late_onset_is_found_where_steps_are_joined(tmp_path, size, steps, with_steps):
    work = slow([4], "forward", 25, range(steps * 3 // 8, steps))
    ranks = train(world(size), steps, work, with_steps=with_steps)
    assert verdicts(diagnosed(tmp_path, ranks)) == [("straggler", "warning", [4])]


def test_a_few_sound_steps_at_first_are_no_onset(tmp_path):
    [finding] = diagnosed(tmp_path, train(world(4), 40, slow([2], "load", 40, range(6, 40))))
    assert finding.ranks == [2] and "from step" not in finding.summary


def test_a_window_leaves_the_slow_steps_out(tmp_path):
    run = saved(tmp_path / "run", train(world(4), 60, slow([2], "load", 40, range(40))))
    assert [x["ranks"] for x in json_rows("diagnose", run)] == [[2]]
    assert json_rows("diagnose", run, "--last", "1.5s") == []


def test_another_rank_each_time_is_imbalance(tmp_path):
    order = random.Random(1).choices(range(4), k=40)
    ranks = train(world(4), 40, lambda rank, step: {"forward": 60 * (order[step] == rank)})
    assert verdicts(diagnosed(tmp_path, ranks)) == [("imbalance", "warning", [])]


@pytest.mark.parametrize(
    "work",
    [
        slow([], "load", 0),
        slow([1], "forward", 30_000, [0, 1]),
        slow([0], None, 8000, [20]),
        slow([2], "load", 4),
    ],
    ids=["even", "compilation", "checkpoint", "slightly slower"],
)
def test_no_false_alarm(tmp_path, work):
    assert diagnosed(tmp_path, train(world(4), 40, work)) == []


def test_a_rank_that_lost_events_or_recorded_no_collectives_is_not_judged(tmp_path):
    ranks = train(world(4), 30, slow([3], "load", 40))
    for rank in ranks[:2]:
        rank.rows = [
            x for x in rank.rows if x["category"] != "collective" or x["id"] < 20 * rank.rank
        ]
    ranks[1].about["lost"] = 26
    assert verdicts(diagnosed(tmp_path, ranks)) == [
        ("straggler", "warning", [3]),
        ("incomplete", "note", []),
    ]


def test_workers_are_not_blamed_for_the_waiting_of_their_coordinator(tmp_path):
    coordinator, *workers = ranks = world(4)
    for step in range(30):
        start = coordinator.now
        for worker in workers:
            worker.span("compute", 97 * MS)
            worker.collective("send", 3 * MS, "0-3", peer=0)
            worker.step(step, start)
            coordinator.collective(
                "recv", (98 if worker.rank == 1 else 1) * MS, "0-3", peer=worker.rank
            )
        coordinator.step(step, start)
    assert diagnosed(tmp_path, ranks) == []


def test_work_between_a_transfer_and_the_wait_for_it_is_no_waiting(tmp_path):
    ranks = world(4)
    for step in range(30):
        for rank in ranks:
            start, work = rank.now, (90 if rank.rank == 2 else 50) * MS
            rank.collective("recv", 91 * MS, "0-3", peer=(rank.rank + 1) % 4, nonblocking=True)
            rank.now = start + work
            rank.span("MPI_Waitall", 92 * MS - work, "mpi")
            rank.step(step, start)
    assert verdicts(diagnosed(tmp_path, ranks)) == [("straggler", "warning", [2])]


def test_a_servers_first_rank_that_waits_for_requests_is_no_straggler(tmp_path):
    def served(name, path):
        ranks = world(4)
        for _ in range(60):
            for rank in ranks:
                rank.now += 30 * MS * (rank.rank == 0)
                rank.collective(name, MS if rank.rank == 0 else 31 * MS, "0-3")
                rank.span("forward", 20 * MS)
        return diagnosed(tmp_path / path, ranks)

    assert verdicts(served("broadcast", "server")) == [("straggler", "note", [])]
    [finding] = served("all_reduce", "solver")
    assert finding.ranks == [0] and finding.evidence[0].endswith("mostly in all_reduce")


@pytest.mark.parametrize(
    ("peers_wait", "expected"),
    [(1, ("straggler", "warning", [0])), (15, ("input-bound", "warning", []))],
)
def test_a_late_loader_is_to_blame_only_if_its_peers_keep_up(tmp_path, peers_wait, expected):
    ranks = world(4)
    for step in range(30):
        for rank in ranks:
            start, wait = rank.now, 70 if rank.rank == 0 else peers_wait
            rank.span("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", wait * MS)
            rank.span("forward", 40 * MS)
            rank.collective("all_reduce", (71 - wait) * MS, "0-3")
            rank.step(step, start)
    assert verdicts(diagnosed(tmp_path, ranks)) == [expected]


def test_parts_that_take_turns_are_no_imbalance(tmp_path):
    ranks = world(2)
    for _ in range(40):
        for turn, name in enumerate(["broadcast", "all_reduce"]):
            for rank in ranks:
                rank.now += 50 * MS * (rank.rank == turn)
                rank.collective(name, MS if rank.rank == turn else 51 * MS, "0-1")
    assert diagnosed(tmp_path, ranks) == []


def test_workers_with_uneven_tasks_do_not_wait_for_each_other(tmp_path):
    coordinator, *workers = ranks = world(4)
    lengths = random.Random(0)
    for _ in range(40):
        for worker in workers:
            worker.now += lengths.randrange(20, 100) * MS
            worker.collective("send", MS, "0-3", peer=0)
            coordinator.collective("recv", 20 * MS, "0-3", peer=worker.rank)
    assert diagnosed(tmp_path, ranks) == []


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the published straggler traces")
@pytest.mark.parametrize(
    ("trace", "expected"), [("ST", ("straggler", [6, 7])), ("SE", ("imbalance", []))]
)
def test_published_traces(tmp_path, trace, expected):
    source = SHARED / f"jobs/stragglers/trace-{trace}.parquet"
    command = [sys.executable, SHARED / "tools/straggler_capture.py", source, tmp_path / "run"]
    subprocess.run(command, check=True, capture_output=True)
    findings = hs.open(tmp_path / "run").diagnose()
    assert (findings[0].kind, findings[0].ranks) == expected
    assert not any(x.ranks for x in findings[1:])


def gpu_pipeline(first_forward_ms, synchronizes, **on_gpu):
    """Two stages whose hosts only queue their transfers. The last starts 26 ms ahead."""
    first, last = ranks = world(2)
    passes = [("send", "recv", first_forward_ms)] * 4 + [("recv", "send", 10)] * 4
    first.now = 26 * MS

    def transfer(rank, name, end):
        start = rank.now
        rank.collective(name, end - start, "0-1", peer=1 - rank.rank, **on_gpu)
        rank.now = start

    for step in range(30):
        starts = first.now, last.now
        for own, theirs, ms in passes:
            first.now += ms * MS
            last.now += 10 * MS
            end = max(first.now, last.now) + MS
            transfer(first, own, end)
            transfer(last, theirs, end)
        for rank, start in zip(ranks, starts, strict=True):
            rank.step(step, start)
            rank.now = end if synchronizes else rank.now
    return ranks


@pytest.mark.parametrize("on_gpu", [{"gpu": 0}, {"gpu_ns": 5000}], ids=["c10d", "nccl"])
def test_a_host_that_works_on_beside_its_transfers_on_a_gpu_is_not_waiting(tmp_path, on_gpu):
    assert diagnosed(tmp_path / "gpu", gpu_pipeline(10, False, **on_gpu)) == []
    assert diagnosed(tmp_path / "host", gpu_pipeline(10, False))


def test_a_slow_stage_on_a_gpu_is_found(tmp_path):
    findings = diagnosed(tmp_path, gpu_pipeline(40, True, gpu=0))
    assert verdicts(findings) == [("straggler", "warning", [0])]


def test_transfers_on_a_gpu_hide_no_wait_in_a_collective(tmp_path):
    ranks = world(4)
    for step in range(30):
        for rank in train(ranks, 1, slow([2], "forward", 20), first=step, seed=step):
            name = "recv" if rank.rank % 2 else "send"
            rank.collective(name, MS, "0-3", peer=rank.rank ^ 1, gpu=0)
    assert verdicts(diagnosed(tmp_path, ranks)) == [("straggler", "warning", [2])]


@pytest.mark.parametrize(("name", "then"), [("all_reduce", "optimizer"), ("recv", "recv")])
def test_a_long_wait_counts_even_if_its_end_is_noticed_late(tmp_path, name, then):
    ranks = world(2)
    for step in range(30):
        for rank, work in zip(ranks, (100, 600), strict=True):
            start = rank.now
            rank.span("forward", work * MS)
            transfer = {"peer": 1 - rank.rank, "gpu": 0} if name == "recv" else {}
            rank.collective(name, (601 - work + 3 * (rank.rank == 0)) * MS, "0-1", **transfer)
            rank.now = start + 601 * MS
            rank.span(then, (10 if transfer else 1) * MS, "torch")
            rank.now = start + 620 * MS
            rank.step(step, start)
    assert verdicts(diagnosed(tmp_path, ranks)) == [("straggler", "warning", [1])]
