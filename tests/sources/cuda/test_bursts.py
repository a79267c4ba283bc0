"""Whole graphs and sampling in bursts, in every order of events."""

from collections import Counter

import pytest
from helpers import blocks, cli
from sources.cuda.jobs import AS_13_0, SECOND, kernels, program

import hrrstream as hs
from hrrstream.collector._bursts import Bursts, StepTimes
from hrrstream.sources.native._cuda_plan import GpuPlan
from hrrstream.store.format._burst_request import BurstRequest


def test_whole_graphs_are_one_span_each_except_in_a_burst(tracing, mock):
    body = """
        graph = gpu.mock_instantiate()
        gpu.mock_call(RUNTIME, 4, 0, 101, 0); assert not replay(graph)
        gpu.mock_call(RUNTIME, 4, 1, 101, 0)
        run("k")
        print(flush=True)
        until(lambda: not gpu.mock_traces(GRAPHS))
        graph = gpu.mock_instantiate()
        assert replay(graph)
        until(lambda: gpu.mock_traces(GRAPHS)); assert not replay(graph)
    """
    job = tracing.start(
        program(mock(), body), "cuda-api", env=AS_13_0, options=["--cuda-graphs", "whole"]
    )
    job.stdout.readline()
    cli("trigger", tracing.output, "--for", "500ms")
    assert job.wait() == 0
    assert kernels(tracing) == ["CUDA graph 1", "k", *["node"] * 3, "CUDA graph 2"]
    graph = tracing.rows("kernel")[0]
    [call] = (row for row in tracing.rows("cuda") if row.name == "cudaGraphLaunch")
    assert (graph.dur, graph.track, graph.parent) == (3000, "GPU 0 stream 7", call.id)
    assert graph.args == {"device": 0, "stream": 7, "graph": 1}


@pytest.mark.parametrize(("duration", "is_told"), [(5000, True), (10**6, False)])
def test_the_cost_of_tracing_inside_graphs_is_told(tracing, mock, duration, is_told):
    body = f"replay(gpu.mock_instantiate(), 200, {duration})"
    said = tracing.run(program(mock(), body), "cuda").stderr
    assert (len(kernels(tracing)), "--cuda-graphs whole" in said) == (200, is_told)


def test_ranks_burst_together_and_their_graphs_are_fast_in_between(tracing, mock):
    body = """
        if os.fork() == 0:
            os.environ["RANK"] = "1"
            time.sleep(0.13)
        gpu.mock_initialize()
        graph = gpu.mock_instantiate()
        for burst in range(2):
            until(lambda: not in_burst()); until(in_burst)
            late = launch("outlasts the burst")
            replay(graph); gpu.mock_cut(launch("at the edge"))
            until(lambda: not in_burst() and gpu.mock_traces(GRAPHS))
            finish(late); run("between")
            assert not replay(graph)
        until(in_burst); run("at exit")
        if "RANK" not in os.environ:
            assert os.wait()[1] == 0
    """
    result = tracing.run(
        program(mock(), body, ""), env=AS_13_0, options=["--cuda-sample", "400ms/800ms"]
    )
    assert "warning" not in result.stderr and " 0 lost" in result.stderr
    rows, period = tracing.rows("kernel"), 800 * 10**6
    names = Counter(row.name for row in rows)
    assert names == {"outlasts the burst": 4, "node": 12, "at exit": 2}
    bursts = {(row.pid, row.args["burst"]): row for row in tracing.rows("burst")}
    for row in rows:
        burst = bursts[row.pid, row.args["burst"]]
        assert burst.args["cause"] == "schedule" and burst.ts % period < period / 2
        assert (row.ts < burst.ts + burst.dur) == (row.name != "outlasts the burst")


def test_nothing_is_on_between_bursts_until_the_first_graph(tracing, embedded):
    body = """
        with hs.Collector("run", cuda_sample="1m/never") as collector:
            start_cuda()
            assert not gpu.mock_is_tracing()
            collector.trigger("300ms")
            until(in_burst); until(lambda: not gpu.mock_is_tracing())
            graph = gpu.mock_instantiate()
            assert gpu.mock_traces(GRAPHS) and not replay(graph)
            collector.trigger("1h")
            assert replay(graph)
    """
    assert "warning" not in embedded(tracing, body).stderr.lower()
    assert kernels(tracing) == ["node"] * 3


def test_an_option_that_comes_beside_plain_tracing_is_told_that_it_came_late(tracing, embedded):
    body = """
        with hs.Collector("plain", trace="cuda"):
            start_cuda()
            graph = gpu.mock_instantiate()
            replay(graph, 200); hs.flush()
            with hs.Collector("run", cuda_graphs="whole"):
                replay(graph)
    """
    assert "before the program first uses CUDA" in embedded(tracing, body).stderr


def test_the_manuals_trigger(tracing, mock):
    body = """
        run("before"); print(flush=True)
        until(in_burst); hs.flush(); run("in the burst")
        gpu.mock_call(RUNTIME, 3, 0, 21, 0)
        until(lambda: not in_burst()); hs.flush()
        gpu.mock_call(RUNTIME, 3, 1, 21, 0)
        gpu.mock_call(RUNTIME, 1, 0, 22, 0); run("after"); gpu.mock_call(RUNTIME, 1, 1, 22, 0)
    """
    [example] = blocks("docs/gpu.md#sampling-in-bursts", "sh")
    capture, trigger = (line.split() for line in example.splitlines())
    options = capture[capture.index("run") + 1 : capture.index("--")]
    options[-1] = options[-1].replace("60s", "never")
    job = tracing.start(program(mock(), body), "cuda-api", env=AS_13_0, options=options)
    job.stdout.readline()
    assert "1 collector" in cli(*trigger[1:-1], "500ms", cwd=tracing.directory).stderr
    assert job.wait() == 0
    [burst], [call] = tracing.rows("burst"), tracing.rows("cuda")
    assert (kernels(tracing), burst.args) == (["in the burst"], {"burst": 1, "cause": "trigger"})
    assert call.name == "cudaDeviceSynchronize" and call.dur
    assert "no collector is writing" in cli("trigger", tracing.output, status=1).stderr


def test_what_takes_no_bursts_says_so(tmp_path):
    assert "not a capture" in cli("trigger", tmp_path, status=1).stderr
    with hs.Collector(tmp_path / "run", own_process=False) as collector:
        assert "--cuda-sample" in cli("trigger", collector.output, status=1).stderr
        with pytest.raises(hs.UsageError, match="takes no bursts"):
            collector.trigger()
    for sample in ("2s", "2s/", "x/60s", "0s/60s", "60s/2s", "2s/2s", "1s/2s,1s/3s", "2s/9999d"):
        with pytest.raises(hs.UsageError, match="--cuda-sample"):
            hs.Collector(cuda_sample=sample)


def test_a_run_that_meets_no_burst_is_explained(tracing, with_driver):
    library, env = with_driver
    options = ["--cuda-sample", "2s/never"]
    env |= {"LD_LIBRARY_PATH": str(library.parent)}
    said = tracing.run(program(library, "run('k')"), options=options, env=env).stderr
    assert "cuda recorded nothing: the program ran no GPU work during a burst" in said


@pytest.mark.parametrize(
    ("option", "stored"),
    [("cuda_sample='1m/never'", ["node"] * 3), ("cuda_graphs='whole'", ["CUDA graph 1"] * 2)],
)
def test_a_cupti_that_has_one_mode_for_graphs(tracing, embedded, option, stored):
    body = f"""
        with hs.Collector("run", {option}) as collector:
            start_cuda()
            graph = gpu.mock_instantiate()
            assert not replay(graph)
            collector.trigger(); replay(graph)
    """
    said = embedded(tracing, body, "130500").stderr
    assert kernels(tracing) == stored and ("stayed whole" in said) == ("whole" in option)


def test_no_switch_crosses_another_threads_launch(tracing, embedded):
    body = """
        import threading

        def aside(function):
            (thread := threading.Thread(target=function)).start(); thread.join()

        with hs.Collector("run", cuda_sample="1m/never") as collector:
            start_cuda()
            graph = gpu.mock_instantiate()
            gpu.mock_enter_launch(graph, 0, 0)
            aside(lambda: collector.trigger("1h"))
            assert not in_burst()
            gpu.mock_leave_launch()
            assert in_burst()
            gpu.mock_enter_launch(graph, 1, 1)
            aside(gpu.mock_instantiate)  # It gives up waiting, so no graph can be whole again.
            gpu.mock_leave_launch(); replay(2)
        until(lambda: not gpu.mock_is_tracing())
        assert replay(2)
    """
    assert "can slow them until the process ends" in embedded(tracing, body).stderr


TWO_LAUNCHERS = """
        from concurrent.futures import ThreadPoolExecutor
        threads = [ThreadPoolExecutor(1), ThreadPoolExecutor(1)]
        enter = lambda n: threads[n].submit(gpu.mock_enter_launch, graph, 1, 1000)
        leave = lambda n: threads[n].submit(gpu.mock_leave_launch).result()
"""


def test_launches_that_overlap_make_way_for_a_burst(tracing, embedded):
    body = """
        with hs.Collector("run", cuda_sample="1m/never") as collector:
            start_cuda()
            graph = gpu.mock_instantiate()
            enter(0).result(); collector.trigger("1h")
            inside, deadline = 0, time.monotonic() + 60
            while not in_burst():
                assert time.monotonic() < deadline
                entered = enter(1 - inside)
                time.sleep(0.005); leave(inside); entered.result()
                inside = 1 - inside
            leave(inside); run("plain")
    """
    embedded(tracing, TWO_LAUNCHERS + body)
    assert kernels(tracing)[-1] == "plain"


def test_a_burst_that_a_blocked_launch_holds_up_is_told(tracing, embedded):
    body = """
        with hs.Collector("run", cuda_sample="1m/never") as collector:
            start_cuda()
            graph = gpu.mock_instantiate()
            enter(0).result(); collector.trigger("1h")
            time.sleep(1.01); hs.flush()
            leave(0)
    """
    assert "over a second late" in embedded(tracing, TWO_LAUNCHERS + body).stderr


def test_graphs_can_be_made_after_a_client_that_came_during_a_blocked_launch(tracing, embedded):
    body = """
        with hs.Collector("run", cuda_sample="1m/never") as collector:
            start_cuda(); collector.trigger("1h")
            graph = gpu.mock_instantiate()
            enter(0).result()
            gpu["cuptiActivityRegisterCallbacks"](None, None)
            leave(0); replay(gpu.mock_instantiate())
    """
    assert "another CUPTI client" in embedded(tracing, TWO_LAUNCHERS + body).stderr


def test_a_trigger_from_a_thread_of_the_collector_loses_nothing(tracing, embedded):
    body = """
        from hrrstream.system._threads import start_thread
        with hs.Collector("run", cuda_graphs="whole") as collector:
            start_cuda(); hs.flush()
            run("finished"); late = launch("running"); gpu.cuptiActivityFlushAll(0)
            start_thread("sink", collector.trigger).join()
            finish(late)
    """
    embedded(tracing, body)
    assert kernels(tracing) == ["finished", "running"]


def test_work_without_times_in_the_middle_of_a_burst_is_counted(tracing, embedded):
    body = """
        with hs.Collector("run", cuda_sample="1m/never") as collector:
            start_cuda(); collector.trigger("1h")
            time.sleep(0.11); run("before"); hs.flush()
            for _ in range(16): gpu.mock_cut(launch("timeless"))
            run("after")
    """
    embedded(tracing, body)
    assert hs.open(tracing.output).lost + kernels(tracing).count("timeless") == 16


def test_a_client_that_asks_to_share_is_told_to_come_alone(tracing, mock, rival):
    body = f"""
        rival = ctypes.CDLL({rival!r})
        print(rival.rival_ask_to_share(), rival.rival_start(1))
        run("theirs"); print(rival.rival_records())
    """
    assert tracing.run(program(mock(), body), "cuda-api").stdout.split() == ["27", "0", "1"]


def test_a_collector_that_closes_in_a_burst_leaves_graphs_fast(tracing, embedded):
    body = """
        with hs.Collector("run", cuda_sample="2s/never") as collector:
            start_cuda()
            graph = gpu.mock_instantiate()
            replay(graph); collector.trigger("1h")
            assert replay(graph)
        until(lambda: not in_burst() and gpu.mock_traces(GRAPHS))
        assert not replay(graph)
        with hs.Collector("whole", cuda_graphs="whole"):
            assert not replay(graph)
        with hs.Collector("plain", trace="cuda-api"):
            assert replay(graph)
    """
    assert "calls cannot be traced" in embedded(tracing, body).stderr
    assert kernels(tracing) == kernels(tracing, "plain") == ["node"] * 3
    assert kernels(tracing, "whole") == ["CUDA graph 1"]
    assert len(tracing.rows("burst")) == 1
    assert tracing.rows("kernel", output="plain")[0].args.keys().isdisjoint({"burst"})


@pytest.mark.parametrize(
    "start",
    ["start_cuda()", "with hs.Collector('first', trace='cuda'): start_cuda()"],
    ids=["untraced", "traced otherwise"],
)
def test_graphs_that_were_made_before_the_option_stay_slow_and_it_is_said(tracing, embedded, start):
    body = f"""
        {start}
        graph = gpu.mock_instantiate()
        with hs.Collector("run", cuda_graphs="whole"):
            assert replay(graph)
        until(lambda: not gpu.mock_is_tracing())
        with hs.Collector("plain", trace="cuda"):
            replay(graph)
    """
    said = embedded(tracing, body).stderr
    assert "before the program first uses CUDA" in said and "stay slower" in said
    assert kernels(tracing) == ["node"] * 3


@pytest.mark.parametrize("first", ["", "collector.trigger(); replay(graph); collector.close()"])
def test_a_later_client_gets_the_kernels_of_graphs(tracing, embedded, rival, first):
    body = f"""
        with hs.Collector("run", cuda_sample="2s/never") as collector:
            start_cuda()
            graph = gpu.mock_instantiate()
            {first}
            rival = ctypes.CDLL({rival!r})
            assert rival.rival_start(1) == 0
            collector.trigger()
            replay(graph)
            assert rival.rival_records() == 3 and not gpu.mock_traces(GRAPHS)
            rival.rival_stop(); replay(gpu.mock_instantiate())
    """
    embedded(tracing, body)
    assert kernels(tracing) == ["node"] * 3 * bool(first)


def test_slower_steps_start_a_burst(tracing, embedded):
    body = """
        with hs.Collector("run", cuda_sample="1m/never"):
            start_cuda()
            for length in [10] * 12 + [20] * 8:
                now = time.time_ns()
                hs.record("step", now - length * 10**6, now); hs.flush()
            until(in_burst); run("slow")
    """
    embedded(tracing, body)
    assert [row.args["cause"] for row in tracing.rows("burst")] == ["slowdown"]
    assert kernels(tracing) == ["slow"]


def test_steps_that_only_vary_start_no_burst():
    steps = StepTimes()
    lengths = [900, 300, *[100, 120, 100, 500, 110] * 10, *[200] * 30]
    slowed = [index for index, length in enumerate(lengths) if steps.has_slowed(length)]
    assert len(slowed) == 1 and lengths[slowed[0]] == 200


def test_a_request_that_is_over_does_not_change_a_later_burst(tmp_path):
    told = []
    bursts = Bursts(GpuPlan(burst_ns=SECOND), tmp_path, lambda *x: told.append(x), pytest.fail)
    bursts.trigger(3600 * SECOND)
    bursts._take(BurstRequest(start_ts=SECOND, end_ts=2 * SECOND, cause="slowdown"))
    assert [(end - start, cause) for start, end, cause in told] == [(3600 * SECOND, 0)]


def test_graphs_can_be_made_after_a_client_that_traces_nothing(tracing, embedded):
    body = """
        with hs.Collector("run", cuda_graphs="whole"):
            start_cuda()
            replay(gpu.mock_instantiate())
            gpu["cuptiActivityRegisterCallbacks"](None, None)
            replay(gpu.mock_instantiate())
    """
    assert "another CUPTI client" in embedded(tracing, body).stderr


def test_cupti_12_is_never_switched_and_only_its_bursts_are_stored(tracing, embedded):
    body = """
        with hs.Collector("run", cuda_sample="1m/never") as collector:
            start_cuda()
            graph = gpu.mock_instantiate()
            assert gpu.mock_traces(KERNELS) and not replay(graph)
            run("before"); collector.trigger("1h"); run("in the burst")
            assert gpu.mock_traces(GRAPHS) and not replay(graph)
    """
    assert "CUPTI 12 cannot be switched" in embedded(tracing, body, "28").stderr
    stored = {row.name: row.args["burst"] for row in tracing.rows("kernel")}
    assert stored == {"in the burst": 1, "CUDA graph 1": 1} and len(kernels(tracing)) == 2
