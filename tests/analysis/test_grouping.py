"""How ranks are grouped, on states made up for each case."""

import itertools

from hrrstream.analysis import _status
from hrrstream.diagnosis._now import failures_now
from hrrstream.live._states import ProcessState
from hrrstream.model._structs import Process, Record

SECOND = 10**9
NOW = 1000 * SECOND
PIDS = itertools.count(100)


def assess(states):
    return _status.assess(states, failures_now(states))


def state(rank, *names, age=42, fields=None, state="alive", **process):
    pid = process.setdefault("pid", next(PIDS))
    start = NOW - int(age * SECOND)
    spans = [
        Record(start, None, "span", "user", name, pid, 0, pid, pid, rank, *[None] * 6, fields)
        for name in names
    ]
    return ProcessState(
        process=Process(process=pid, host="h", rank=rank, start_ts=pid, **process),
        state=state,
        as_of_ts=NOW,
        open=spans,
        last_event_ts=start if names else None,
    )


def test_the_odd_one_of_1024():
    states = [state(n, "step", "allreduce") for n in range(1024) if n != 700]
    states.append(state(700, "step", "load_batch", age=43, fields={"step": 17}, pid=7))
    assert assess(states).headlines == [
        "ranks 0-699, 701-1023 in allreduce for 42 s; rank 700 in load_batch (step=17) for 43 s",
        "odd one out: rank 700 (pid 7 on h)",
    ]


def test_of_two_the_one_outside_the_collective_is_odd():
    headlines = assess([state(0, "load"), state(1, "gloo:all_reduce")]).headlines
    assert headlines[1].startswith("odd one out: rank 0 ")
    assert len(assess([state(0, "load"), state(1, "save")]).headlines) == 1


def test_python_frames_name_the_place_unless_they_are_inside_a_collective():
    waiting, late = state(0, "step", "all_reduce", "wait"), state(1, "step", "load", pid=7)
    waiting.open[1].category = "torch"
    late.open[0].args = {"step": 3}
    for frame in waiting.open[-1], late.open[-1]:
        frame.category, frame.args = "python", {"file": "a.py", "line": 1}
    assert assess([waiting, late]).headlines == [
        "rank 0 in all_reduce for 42 s; rank 1 in load (step=3) for 42 s",
        "odd one out: rank 1 (pid 7 on h)",
    ]


def test_running_ranks_are_not_odd():
    states = [state(n, "forward" if n else "load", age=0.01) for n in range(4)]
    assert len(assess(states).headlines) == 1


def test_a_rank_that_is_a_step_behind():
    states = [state(n, "barrier", fields={"me": n, "step": 9 - (n == 0)}) for n in range(4)]
    assert assess(states).headlines[0] == (
        "ranks 1-3 in barrier (step=9) for 42 s; rank 0 in barrier (me=0 step=8) for 42 s"
    )


def test_the_same_collective_from_different_callers():
    states = [state(n, "main", "train" if n else "evaluate", "barrier") for n in range(3)]
    assert assess(states).headlines[0] == (
        "ranks 1, 2 in train > barrier for 42 s; rank 0 in evaluate > barrier for 42 s"
    )


def test_launchers_wrappers_and_workers_are_not_ranks():
    states = [
        state(None, "launch"),
        state(0, "supervise", pid=1, world_size=1),
        state(0, pid=2, parent_pid=1, world_size=2),
        state(0, "allreduce", pid=3, parent_pid=2, world_size=2),
        state(0, "decode", pid=4, parent_pid=3, world_size=2),
        state(1, "allreduce", pid=5, parent_pid=1, world_size=2),
    ]
    assert assess(states).headlines == ["ranks 0, 1 in allreduce for 42 s"]


def test_attempts_are_kept_apart_and_oom_needs_evidence():
    states = [
        state(0, "load", attempt=0, state="dead", signal=9),
        state(1, "load", attempt=0, state="dead", signal=9, oom_killed=True),
        state(0, "step", attempt=1),
    ]
    assert assess(states).headlines == [
        "attempt 0: rank 0 killed by SIGKILL, last in load for 42 s; "
        "rank 1 killed by the OOM killer, last in load for 42 s",
        "attempt 1: rank 0 in step for 42 s",
    ]


def test_many_places_make_one_short_line():
    [line] = assess([state(n, f"place{n}") for n in range(1024)]).headlines
    assert line.endswith("; ranks 8-1023 in 1,016 other places")
