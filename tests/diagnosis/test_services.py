"""A web server with workers, whose stacks are those of uvicorn and gunicorn. Simulated."""

import pytest
from analysis.captures import SECOND, T0
from diagnosis.simulated import MS, Rank, diagnosed, verdicts

STANDARD = "/usr/lib/python3.11"
SPAWNED = "<module>", "<string>", 1
COMMAND = "<module>", "/venv/bin/uvicorn", 6
WAIT = "Condition.wait", f"{STANDARD}/threading.py", 331
LOOP = "Runner.run", f"{STANDARD}/asyncio/runners.py", 118
TRACKER = "main", f"{STANDARD}/multiprocessing/resource_tracker.py", 227


def server(*innermost, main=COMMAND):
    """A supervisor and a child for each frame, which all stand there until they are stopped."""
    parent = Rank(0, None, start_ts=T0 + 1)
    children = [Rank(n, None, parent_pid=parent.pid) for n in range(1, len(innermost) + 1)]
    stacks = [(WAIT, main), *((frame, SPAWNED) for frame in innermost)]
    for process, stack in zip([parent, *children], stacks, strict=True):
        process.about["rank"] = None
        process.stack(*stack)
        process.ends(60 * SECOND, signal=15)
    return [parent, *children]


def warnings_on(path, processes):
    return [x for x in diagnosed(path, processes) if x.severity != "note"]


@pytest.mark.parametrize(
    "idle",
    [
        LOOP,
        ("SyncWorker.wait", "/venv/site-packages/gunicorn/workers/sync.py", 36),
        ("Hub.run", "/venv/site-packages/gevent/hub.py", 647),
    ],
)
def test_an_idle_server_and_its_helpers_do_not_hang(tmp_path, idle):
    assert warnings_on(tmp_path, server(TRACKER, idle, idle)) == []


def test_the_users_own_program_can_hang_beside_an_idle_server(tmp_path):
    [finding] = warnings_on(tmp_path, server(TRACKER, LOOP, main=("main", "/a/job.py", 6)))
    assert finding.summary.startswith("pid 101 stood still in main (job.py:6)")


def test_a_blocked_worker_is_named_alone_with_its_handler(tmp_path):
    [finding] = warnings_on(tmp_path, server(TRACKER, LOOP, ("block", "/a/app.py", 12)))
    assert finding.summary.startswith("pid 104 stood still in block (app.py:12)")
    assert finding.evidence[0] == "pid 104 is on node, and uses no CPU"


def test_workers_in_different_places_are_not_said_to_be_in_one(tmp_path):
    in_library = "Lock.acquire", "/venv/site-packages/db/pool.py", 3
    [finding] = warnings_on(tmp_path, server(in_library, ("block", "/a/app.py", 12)))
    assert "in different places, pid 102 in Lock.acquire (pool.py:3), for" in finding.summary


@pytest.mark.filterwarnings("ignore:pid 101 came again")
@pytest.mark.parametrize(
    ("after", "how", "kinds"),
    [
        (SECOND, {"signal": 11}, ["crash"]),
        (SECOND, {"signal": 9, "oom_killed": True}, ["oom"]),
        (SECOND, {"signal": 15}, []),
        (60 * SECOND - MS, {"signal": 6}, []),
    ],
    ids=["a fault", "the OOM killer", "recycled", "at shutdown"],
)
def test_a_worker_that_dies_is_reported_though_the_server_goes_on(tmp_path, after, how, kinds):
    parent, worker, _ = processes = server(LOOP, LOOP)
    parent.ends(60 * SECOND, signal=None, exit_code=0)
    worker.span("GET", None, "otel", a=1, b=2, c=3, d=4, **{"url.path": "/cart"})
    worker.ends(after, **how)
    # The server was started by a wrapper, which ran it with `exec`.
    wrapper = Rank(9, None, pid=parent.pid)
    wrapper.about["rank"] = None
    wrapper.ends(complete=True)
    found = [x for x in warnings_on(tmp_path, [*processes, wrapper]) if x.kind != "hang"]
    assert verdicts(found) == [(kind, "warning", []) for kind in kinds]
    assert all("in GET (url.path=/cart " in x.summary and "pid 102" in x.evidence[0] for x in found)
