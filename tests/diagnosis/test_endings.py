"""What is left of a hang, and of a healthy job, after each way in which a job ends. Simulated."""

import pytest
from analysis.captures import SECOND
from diagnosis.simulated import MS, Rank, diagnosed, killed, train, verdicts, world
from helpers import cli

CLOSED, TIMED_OUT = "Connection closed by peer", "Timed out waiting 9000ms for recv operation"


def fail(ranks, after, error=CLOSED, **how):
    for rank in ranks:
        rank.collective("all_reduce", after, "0-2", error=error)
        rank.ends(MS, **how)


def work(rank, seconds):
    for _ in range(10 * seconds):
        rank.span("evaluate", 100 * MS)


def launcher_of(ranks):
    launcher = Rank(9, None)
    launcher.about["rank"], launcher.now = None, ranks[0].now
    for rank in ranks:
        rank.about["parent_pid"] = launcher.pid
    return launcher


def test_a_hang_whose_ranks_catch_the_signal_and_exit_with_0(tmp_path):
    root, *others = ranks = train(world(3), 8)
    root.now += 5 * SECOND
    root.stack(("read_shard", "/a/data.py", 8))
    root.ends(15 * SECOND, exit_code=0)
    fail(others, 20 * SECOND, exit_code=0)
    [finding] = diagnosed(tmp_path, ranks)
    assert verdicts([finding]) == [("hang", "error", [0])]
    assert "read_shard" in finding.summary and "batches" not in finding.advice


def test_a_job_that_gets_over_a_timeout_is_healthy(tmp_path):
    ranks = train(world(3), 8)
    for rank in ranks[1:]:
        rank.collective("barrier", 9 * SECOND, "0-2", "probe", error=TIMED_OUT)
    ranks[0].now += 9 * SECOND
    assert diagnosed(tmp_path, train(ranks, 8, first=8)) == []


@pytest.mark.parametrize("how", [{"exit_code": 0}, {"signal": 15}], ids=["exits", "is ended"])
def test_a_rank_that_leaves_early_is_named_though_its_peers_fail_at_once(tmp_path, how):
    root, *others = ranks = train(world(3), 8)
    root.span("destroy_process_group", MS, "torch")
    root.ends(SECOND, **how)
    fail(others, 10 * MS, exit_code=1)
    [finding] = diagnosed(tmp_path, ranks)
    assert verdicts([finding]) == [("hang", "error", [0])]
    assert "had already" in finding.summary and "batches" in finding.advice


def test_the_first_rank_to_obey_ctrl_c_is_not_named(tmp_path):
    first, *others = ranks = train(world(3), 8)
    launcher = launcher_of(ranks)
    launcher.mark("crash", "KeyboardInterrupt")
    launcher.ends(SECOND, signal=2)
    first.ends(MS, exit_code=0)
    fail(others, 10 * MS, exit_code=1)
    assert verdicts(diagnosed(tmp_path, [*ranks, launcher])) == [("crash", "note", [])]


def test_a_rank_that_was_at_work_when_the_job_was_killed_is_not_named(tmp_path):
    ranks = train(world(3), 8)
    work(ranks[0], 20)
    ranks[0].ends(signal=9)
    for rank in ranks[1:]:
        rank.collective("all_reduce", None, "0-2")
    assert not any(x.ranks for x in diagnosed(tmp_path, killed(ranks, 20 * SECOND)))


def test_a_rank_that_works_until_its_peers_time_out_is_named(tmp_path):
    ranks = train(world(3), 8)
    work(ranks[0], 10)
    ranks[0].ends(signal=15)
    fail(ranks[1:], 9 * SECOND, TIMED_OUT, exit_code=1)
    assert verdicts(diagnosed(tmp_path, ranks)) == [("hang", "error", [0])]


def test_a_rank_that_was_stopped_in_a_collective_is_named_after_it_was_killed(tmp_path):
    ranks = train(world(3), 8)
    ranks[0].collective("all_reduce", MS, "0-2")  # It got its part, and rank 2 did not.
    for rank in ranks:
        rank.collective("all_reduce", None, "0-2")
    ranks[1].counter("stopped", 1)
    [finding] = diagnosed(tmp_path, killed(ranks))
    assert finding.ranks == [1] and "stopped by a signal" in finding.summary


def test_all_ranks_hung_for_as_long_as_their_killed_collector_stored_anything(tmp_path):
    root, *others = ranks = train(world(3, exit_code=None, complete=False, end_ts=None), 8)
    root.span("load", None)
    for rank in others:
        rank.collective("all_reduce", None, "0-2")
    others[0].now += 20 * SECOND
    others[0].counter("cpu_percent", 0)
    [finding] = diagnosed(tmp_path, ranks)
    assert verdicts([finding]) == [("hang", "error", [0])]
    assert "in load for 20" in finding.summary


def test_a_step_that_ctrl_c_cut_short_shows_that_a_process_stood_still(tmp_path):
    [rank] = train(world(1), 8)
    rank.span("step", 20 * SECOND, "step", step=8, partial=True)
    rank.ends(MS, signal=2)
    [finding] = diagnosed(tmp_path, [rank])
    assert (finding.kind, finding.severity, finding.step) == ("hang", "error", 8)


def test_a_rank_that_waits_for_its_loader_has_the_stack_of_the_busy_worker(tmp_path):
    root, *others = ranks = train(world(3), 8)
    loader = [("_Iter._get_data", "/lib/python3.11/dataloader.py", 5), ("main", "/a/train.py", 9)]
    forked = [("BaseProcess._bootstrap", "/lib/python3.11/process.py", 3), *loader]
    get = "Queue.get", "/lib/python3.11/queues.py", 1
    root.now += 5 * SECOND
    root.stack(get, *loader)
    for number, frame in enumerate([get, ("decode_jpeg", "/a/data.py", 88)], 5):
        worker = Rank(number, 3, parent_pid=root.pid, start_ts=2**62, role="data-loader")
        worker.about["rank"], worker.now = 0, root.now
        worker.stack(frame, *forked)
        ranks.append(worker)
    for rank in others:
        rank.collective("all_reduce", None, "0-2")
    [finding] = diagnosed(tmp_path, killed(ranks))
    assert finding.ranks == [0]
    assert "waiting for its worker in decode_jpeg (data.py:88)" in finding.summary
    assert "rank 0 data-loader (pid 107)" in cli("status", tmp_path, "--stacks").stdout


@pytest.mark.parametrize("how", [{"signal": 6}, {}], ids=["aborts", "lingers"])
def test_a_gpus_queue_fails_together_and_its_rank_ends_a_minute_later(tmp_path, how):
    root, waiter = ranks = train(world(2), 8)
    for _ in range(2):
        waiter.now = root.now
        waiter.collective("all_reduce", 9 * SECOND, "0-1", error="the process group failed")
    waiter.stack(("read_loss", "/a/train.py", 41))
    waiter.ends(65 * SECOND, **how)
    root.now += 5 * SECOND
    root.stack(("read_shard", "/a/data.py", 8))
    root.ends(4 * SECOND, signal=15)
    [finding] = diagnosed(tmp_path, ranks)
    assert verdicts([finding]) == [("hang", "error", [0])]
    assert "read_shard" in finding.summary and finding.waiting == [1]


def test_a_hang_in_a_gpus_backward_pass_is_on_another_thread(tmp_path):
    root, *others = ranks = train(world(3), 8)
    for rank in others:
        rank.collective("all_reduce", None, "0-2")
    root.now += 5 * SECOND
    root.stack(("_engine_run_backward", "/site-packages/graph.py", 1), ("main", "/a/train.py", 2))
    root.stack(("beat", "/a/log.py", 3), ("Thread._bootstrap", "/threading.py", 4), tid=7)
    root.stack(("hook", "/a/model.py", 5), tid=8)
    [finding] = diagnosed(tmp_path, killed(ranks))
    assert finding.ranks == [0] and "in hook (model.py:5)" in finding.summary
