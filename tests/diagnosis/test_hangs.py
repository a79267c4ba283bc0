"""Who is at the root of a hang, in simulated jobs."""

import pytest
from analysis.captures import SECOND, T0, json_rows
from diagnosis.simulated import MS, diagnosed, killed, saved, train, verdicts, world
from helpers import cli

import hrrstream as hs
from hrrstream.analysis._selection import Selection
from hrrstream.diagnosis._history import digest_selection
from hrrstream.diagnosis._verdict import judge
from hrrstream.live._stored import current_states


def hang_on(ranks, *stuck):
    for rank in train(ranks, 8):
        rank.step(8, None)
        if rank.rank in stuck:
            rank.span("load", None)
            rank.now += 5 * SECOND
            rank.stack(("read", "/usr/lib/python3.11/io.py", 3), ("decode_jpeg", "/a/data.py", 88))
        else:
            rank.collective("all_reduce", None, f"0-{len(ranks) - 1}", site="train.py:40")
    return ranks


@pytest.mark.parametrize("stuck", [[2], [0, 1, 3]], ids=["one", "most"])
def test_those_that_never_entered_are_named(tmp_path, stuck):
    [finding] = diagnosed(tmp_path, killed(hang_on(world(4), *stuck)))
    assert verdicts([finding]) == [("hang", "error", stuck)]
    assert (finding.waiting, finding.step) == (sorted({0, 1, 2, 3} - {*stuck}), 8)
    assert "never entered all_reduce #9 of ranks 0-3, at step 8" in finding.summary
    assert "decode_jpeg (data.py:88)" in finding.summary


def test_status_the_report_and_diagnose_agree(tmp_path):
    run = saved(tmp_path / "run", killed(hang_on(world(4), 0, 1, 3)))
    assert [x["odd"] for x in json_rows("status", run)] == [True, True, False, True]
    [finding] = json_rows("diagnose", run)
    assert (
        " ".join(finding) == "kind severity ranks processes waiting step ts summary evidence advice"
    )
    assert finding["summary"] in cli("diagnose", run, "--check", status=1).stdout
    assert finding["summary"] in cli("status", run).stdout
    assert finding["summary"] in cli("report", run, "-o", "-").stdout


def test_waits_are_followed_across_groups_and_transfers(tmp_path):
    a, b, c, d, e = ranks = world(5)
    a.collective("all_reduce", None, "0-1", "left")
    b.collective("recv", None, "0-4", peer=2)
    c.collective("all_gather", None, "2-4", "right")
    d.collective("all_gather", None, "2-4", "right")
    e.span("load", None)
    [finding] = diagnosed(tmp_path, killed(ranks))
    assert (finding.ranks, finding.waiting) == ([4], [0, 1, 2, 3])
    assert (
        finding.evidence[0]
        == "waiting: ranks 2, 3 in all_gather #1 of ranks 2-4; ranks 0, 1 behind them"
    )


def test_a_receive_that_was_posted_early_does_not_mislead(tmp_path):
    a, b, c = ranks = world(3)
    a.collective("recv", None, "0-2", peer=1)
    a.now += MS
    a.collective("barrier", None, "0-2")
    b.collective("barrier", None, "0-2")
    c.span("load", None)
    assert verdicts(diagnosed(tmp_path, killed(ranks))) == [("hang", "error", [2])]


def test_a_rank_that_is_past_a_broadcast_is_not_absent_from_it(tmp_path):
    a, b, c = ranks = world(3)
    a.collective("broadcast", MS, "0-2")
    a.ends(exit_code=0, complete=True)
    b.collective("broadcast", None, "0-2")
    c.span("load", None)
    assert verdicts(diagnosed(tmp_path, killed(ranks))) == [("hang", "error", [2])]


def test_a_cycle_is_a_deadlock_of_its_members_only(tmp_path):
    a, b, c = ranks = world(3)
    a.collective("recv", None, "0-2", peer=1)
    b.collective("recv", None, "0-2", peer=0)
    c.collective("barrier", None, "0-2")
    [finding] = diagnosed(tmp_path, killed(ranks))
    assert (finding.ranks, finding.waiting) == ([0, 1], [2])
    assert finding.summary.startswith("deadlock")


def test_a_rank_that_is_missing_is_named_with_weaker_words(tmp_path):
    hang, incomplete = diagnosed(tmp_path, killed(hang_on(world(4), 3))[:3])
    assert (hang.ranks, hang.processes, incomplete.kind) == ([3], [], "incomplete")
    assert "probably" in hang.summary


def test_a_missing_rank_is_not_named_while_another_explains_the_hang(tmp_path):
    assert diagnosed(tmp_path, killed(hang_on(world(4), 1))[:3])[0].ranks == [1]


def test_nobody_is_named_when_all_have_entered(tmp_path):
    assert verdicts(diagnosed(tmp_path, killed(hang_on(world(4))))) == [("hang", "error", [])]


def test_a_rank_whose_gpu_never_finished_what_its_peers_did(tmp_path):
    ranks = train(world(3), 4)
    for rank in ranks:
        rank.collective("all_reduce", None if rank.rank == 1 else MS, "0-2")
        rank.now += MS
        rank.collective("all_reduce", None, "0-2")
    [finding] = diagnosed(tmp_path, killed(ranks))
    assert (finding.ranks, finding.waiting) == ([1], [0, 2])
    assert "never finished all_reduce #5" in finding.summary


@pytest.mark.parametrize("transfers", [False, True])
@pytest.mark.parametrize("served", [MS, None], ids=["ended", "open"])
@pytest.mark.parametrize(("since", "severities"), [(100 * MS, []), (6 * SECOND, ["error"])])
def test_a_long_wait_whose_peer_has_just_come_is_no_hang(
    tmp_path, transfers, served, since, severities
):
    """In a running job, the peer's row can be stored before the end of the wait is."""
    server, waiter, behind = ranks = world(3)
    behind.collective("recv", None, "0-2", group="all", peer=1)
    server.now += 9 * SECOND
    for rank, dur, name in ((server, served, "send"), (waiter, None, "recv")):
        peer = {"peer": 1 - rank.rank} if transfers else {}
        rank.collective(name if transfers else "broadcast", dur, "0-1", **peer)
    capture = hs.open(saved(tmp_path, ranks))
    states = current_states(capture)
    for state in states:
        state.state, state.as_of_ts = "alive", T0 + 9 * SECOND + since
    findings = judge(states, digest_selection(Selection(capture)), failures_only=True)
    assert [x.severity for x in findings] == severities


@pytest.mark.parametrize("waits", [False, True])
def test_a_nonblocking_operation_holds_a_rank_only_in_a_wait(tmp_path, waits):
    a, b = ranks = world(2)
    a.collective("recv", None, "0-1", peer=1, nonblocking=True)
    if waits:
        a.span("MPI_Wait", None, "mpi")
    b.now += MS
    b.span("solve", None)
    blamed = [rank for finding in diagnosed(tmp_path, killed(ranks)) for rank in finding.ranks]
    assert blamed == [1] * waits


def test_queued_collectives_show_who_has_not_issued_them(tmp_path):
    ranks = world(3)
    for rank in ranks:
        for _ in range(4 if rank.rank == 2 else 6):
            rank.collective("all_reduce", 1000, "0-2", queued=True)
    [finding] = diagnosed(tmp_path, killed(ranks))
    assert (finding.kind, finding.ranks) == ("hang", [2])
    assert "all_reduce #5" in finding.summary


def test_those_that_timed_out_are_not_blamed(tmp_path):
    ranks = train(world(3), 8)
    for rank in ranks[:2]:
        rank.collective("all_reduce", 30 * SECOND, "0-2", error="RuntimeError")
        rank.mark("crash", "RuntimeError", message="something that gloo says")
        rank.ends(exit_code=1)
    ranks[2].span("load", None)
    ranks[2].ends(31 * SECOND, signal=15)
    assert verdicts(diagnosed(tmp_path, ranks)) == [("hang", "error", [2])]


def test_a_rank_that_ran_out_of_batches(tmp_path):
    ranks = train(world(3), 8)
    ranks[1].ends(exit_code=0, complete=True)
    for rank in ranks[::2]:
        rank.collective("all_reduce", None, "0-2")
    [finding] = diagnosed(tmp_path, killed(ranks))
    assert finding.ranks == [1] and "exited with status 0" in finding.summary


@pytest.mark.parametrize(("usual", "waited"), [(2, 4), (20_000, 60)], ids=["short", "usual"])
def test_a_wait_that_is_short_or_usual_is_no_hang(tmp_path, usual, waited):
    ranks = world(2)
    for rank in ranks:
        for _ in range(4):
            rank.collective("barrier", usual * MS, "0-1")
    ranks[0].collective("barrier", None, "0-1")
    assert verdicts(diagnosed(tmp_path, killed(ranks, waited * SECOND))) == [("crash", "error", [])]


@pytest.mark.parametrize("stuck", [[1], [0, 1, 2]])
def test_without_numbers_it_is_who_waits_in_a_span_named_like_a_collective(tmp_path, stuck):
    ranks = world(4)
    for rank in ranks:
        rank.span("load" if rank.rank in stuck else "allreduce", None)
    assert verdicts(diagnosed(tmp_path, killed(ranks))) == [("hang", "error", stuck)]


def test_being_in_the_minority_is_no_evidence(tmp_path):
    ranks = world(4)
    for rank in ranks:
        rank.span("save" if rank.rank else "load", None)
    assert [x.ranks for x in diagnosed(tmp_path, killed(ranks))] == [[]]


def test_a_single_process_that_stands_still_gets_its_stack(tmp_path):
    [finding] = diagnosed(tmp_path, killed(hang_on(world(1), 0)))
    assert (finding.kind, finding.severity, finding.step) == ("hang", "error", 8)
    assert "decode_jpeg (data.py:88)" in finding.summary


@pytest.mark.parametrize(("since", "expected"), [(1, []), (6, [("hang", "warning", [])])])
def test_a_process_that_moves_without_cpu_stands_still_only_from_then(tmp_path, since, expected):
    [server] = world(1)
    server.counter("cpu_percent", 0)
    for frame in (("accept", "/lib/python3.11/socket.py", 1), ("answer", "/a/app.py", 2)):
        server.now += 10 * SECOND
        server.stack(frame)
    server.ends(since * SECOND, signal=15)
    findings = diagnosed(tmp_path, [server])
    assert verdicts(x for x in findings if x.kind == "hang") == expected


def test_a_thousand_ranks(tmp_path):
    ranks = world(1000)
    for rank in ranks:
        rank.span("load", None) if rank.rank == 700 else rank.collective("barrier", None, "0-999")
    assert verdicts(diagnosed(tmp_path, killed(ranks))) == [("hang", "error", [700])]
