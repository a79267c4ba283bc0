"""The `c10d` and `nccl` sources, on two real ranks of NCCL that share one GPU."""

import os
import signal
import subprocess

import pytest
from torch_ranks import (
    by_scene,
    check_every_collective,
    check_libraries,
    check_waits,
    command,
    shapes,
)

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/nvidiactl"), reason="needs an NVIDIA GPU")

TWO = {"WORLD_SIZE": "2"}
ON_GPU = ["--nccl-times", "gpu"]
LIBRARIES = ["ddp", "fsdp", "dtensor", "compiled"]


@pytest.mark.parametrize("route", ["native", "python"])
@pytest.mark.parametrize("sources", ["c10d", "c10d,nccl"])
def test_one_row_for_each_of_pytorchs_operations(tracing, sources, route):
    env = TWO | ({"CLAIMED_VERSION": "9.1.0"} if route == "python" else {})
    job = command("nccl", "every_collective", "transfers", "subgroup", *LIBRARIES)
    result = tracing.run(job, sources, env=env)
    assert ("c10d:" in result.stderr) == (route == "python")
    scenes = by_scene(tracing)
    check_every_collective(scenes["every_collective"], 2)
    check_libraries(scenes, 2)
    transfers = [shapes(scenes["transfers"][rank], "peer", "number") for rank in (0, 1)]
    assert transfers == [
        [("send", 1, 1), ("recv", 1, 1), ("send", 1, 2)],
        [("send", 0, 1), ("recv", 0, 1), ("recv", 0, 2)],
    ]
    if route == "native":
        assert {x.args["gpu"] for x in scenes["transfers"][0]} == {0}
    ends = {
        (x.dur is None, "queued" in x.args, "error" in x.args) for x in tracing.rows("collective")
    }
    assert ends == {(False, route == "python", False)}


@pytest.mark.parametrize(("source", "options"), [("c10d", []), ("nccl", ON_GPU)])
def test_a_row_is_open_until_the_gpu_has_ended_it(tracing, source, options):
    job = command("nccl", "connect", "late", "late_async", "late_sender")
    job = tracing.start(job, source, env=TWO, options=options)
    check_waits(tracing, job, [("all_reduce", 2), ("all_reduce", 3), ("recv", 2)])
    assert {(x.dur is None, "queued" in x.args) for x in tracing.rows("collective")} == {
        (False, False)
    }


def test_a_graph_is_captured_and_a_group_split_and_aborted(tracing):
    tracing.run(
        command("nccl", "graph", "split", "abort"), "c10d,cuda-api", env=TWO | {"EAGER": "1"}
    )
    scenes = by_scene(tracing)
    assert shapes(scenes["graph"][0], "queued") == [("all_reduce", None), ("all_reduce", True)]
    assert [shapes(scenes["split"][rank], "members") for rank in (0, 1)] == [
        [("all_reduce", "0")],
        [("all_reduce", "1")],
    ]
    assert scenes["abort"][0][1].args["error"] == "the process group was aborted"


# At a timeout the watchdog aborts either the process, as is the default, or only the communicator.
@pytest.mark.parametrize(
    ("handling", "exit_code"),
    [({}, -signal.SIGABRT), ({"TORCH_NCCL_ASYNC_ERROR_HANDLING": "2"}, 0)],
)
def test_a_timeout_is_an_error_and_ends_the_job_as_it_would_alone(
    tracing, tmp_path_factory, handling, exit_code
):
    # The watchdog first sleeps for four times this long, which is a minute by default.
    env = TWO | handling | {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "250"}
    job, elsewhere = command("nccl", "watchdog"), tmp_path_factory.mktemp("alone")
    alone = subprocess.run(job, env=os.environ | env, cwd=elsewhere, stdout=subprocess.PIPE)
    traced = tracing.run(job, "auto", env=env, status=alone.returncode)
    assert f"exit codes: {exit_code} 0\n" in alone.stdout.decode()
    assert f"exit codes: {exit_code} 0\n" in traced.stdout
    assert shapes(tracing.rows("collective"), "number", "error") == [
        *[("all_reduce", 1, None)] * 2,
        ("all_reduce", 2, "the process group timed out"),
    ]


@pytest.mark.parametrize("options", [[], ON_GPU])
def test_the_plugin_alone_agrees_on_both_ranks(tracing, options):
    job = command("nccl", "every_collective", "transfers", "ddp")
    tracing.run(job, "nccl", env=TWO, options=options)
    scenes = by_scene(tracing)
    for scene in ("every_collective", "ddp"):
        first, second = (
            shapes(
                (x for x in scenes[scene][rank] if "peer" not in x.args),
                *("group", "members", "number", "bytes", "dtype"),
            )
            for rank in (0, 1)
        )
        assert first == second
    assert shapes(scenes["every_collective"][0][:4], "members", "number", "bytes", "dtype") == [
        ("all_reduce", "0-1", 1, 16, "float32"),
        ("broadcast", "0-1", 2, 24, "int64"),
        ("reduce", "0-1", 3, 4, "float16"),
        ("all_gather", "0-1", 4, 20, "float32"),
    ]
    rows = tracing.rows("collective")
    between_ranks = [x for x in rows if x.args.get("group_peer") != x.args["group_rank"]]
    assert [x for x in between_ranks if ("gpu_ns" in x.args) != bool(options)] == []
    assert all(row.dur is not None for row in rows)
