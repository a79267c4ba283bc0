"""What the CUDA sources record, also of stalls, faults and other clients."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from helpers import wait_until
from sources.cuda.jobs import SECOND, WHEELS, kernels, program

import hrrstream as hs


@pytest.mark.parametrize("major", WHEELS)
def test_our_declarations_match_the_headers(build, header_flags, tmp_path, major):
    build("abi_cupti.cpp", tmp_path / "abi.o", "-c", *header_flags(major))


@pytest.mark.parametrize("major", WHEELS)
def test_records_become_spans(tracing, mock, major):
    body = """
        print(run("_Z3addIfEvPT_i", device=1, stream=13), gpu.mock_has_subscriber())
        run("f", graph=5)
        for operation in (gpu.mock_copy(10), gpu.mock_peer_copy(20), gpu.mock_set(30)):
            time.sleep(0.001)
            finish(operation)
    """
    start, subscribed = map(int, tracing.run(program(mock(major), body), "cuda").stdout.split())
    rows = tracing.rows("kernel", "memcpy", "memset")
    assert not subscribed
    assert (rows[0].ts, rows[0].dur, rows[0].parent) == (start, 1000, None)
    shape = {"grid": [70000, 2, 3], "block": [128, 4, 1], "registers": 40, "shared_memory": 48}
    here = {"device": 0, "stream": 7}
    peer = {"src": "device", "dst": "device", "src_device": 1, "dst_device": 2}
    assert [(row.category, row.name, row.args) for row in rows] == [
        ("kernel", "void add<float>(float*, int)", {"device": 1, "stream": 13, **shape}),
        ("kernel", "f", {**here, **shape, "graph": 5}),
        ("memcpy", "Memcpy DtoH", {**here, "bytes": 10, "src": "device", "dst": "pinned"}),
        ("memcpy", "Memcpy PtoP", {"device": 1, "stream": 9, "bytes": 20, **peer}),
        ("memset", "Memset", {**here, "bytes": 30, "value": 255}),
    ]
    assert [row.track for row in rows[:2]] == ["GPU 1 stream 13", "GPU 0 stream 7"]


def test_each_record_is_stored_once_and_drops_are_counted(tracing, mock):
    body = """
        held = launch("k")
        for number in range(50_000):
            earlier, held = held, launch("k")
            finish(earlier, 1)
            if number % 7000 == 0:
                hs.flush()
        gpu.mock_drop(17)
        finish(held, 1)
    """
    tracing.run(program(mock(), body), "cuda")
    capture = hs.open(tracing.output)
    assert capture.sql("select count(dur) from events where category = 'kernel'").fetchall()[0] == (
        50_001,
    )
    assert capture.lost == 17


def test_a_clock_that_counts_from_boot_is_converted(tracing, mock):
    body = "before = time.time_ns(); run('k'); print(before, time.time_ns())"
    result = tracing.run(program(mock(), body), "cuda", env={"MOCK_BOOT_CLOCK": "1"})
    before, after = map(int, result.stdout.split())
    assert before < tracing.rows("kernel")[0].ts < after + SECOND


def test_work_leads_to_its_call_and_the_user_span(tracing, mock):
    body = """
        with hs.external_id("request-1"), hs.span("step"):
            gpu.mock_call(RUNTIME, 2, 0, 10, 0); gpu.mock_call(RUNTIME, 2, 1, 10, 0)
            gpu.mock_call(RUNTIME, 1, 0, 11, 0); gpu.mock_call(DRIVER, 1, 0, 11, 0)
            single = launch("single")
            gpu.mock_call(DRIVER, 1, 1, 11, 0); gpu.mock_call(RUNTIME, 1, 1, 11, 0)
            gpu.mock_call(RUNTIME, 4, 0, 12, 0)
            nodes = [launch("node"), launch("node")]
            gpu.mock_call(RUNTIME, 4, 1, 12, 0)
        gpu.mock_call(DRIVER, 1, 0, 13, 0); gpu.mock_call(DRIVER, 1, 1, 13, 700)
        for operation in (single, *nodes):
            hs.flush(); hs.flush()
            finish(operation)
    """
    tracing.run(program(mock(), body), "cuda-api,retire")
    (step,) = tracing.rows("user")
    launch, graph, failed = calls = tracing.rows("cuda")
    retired = {x.id: x.seq for x in hs.open(tracing.output).records() if x.kind == "retire"}
    assert all(row.seq < retired[row.parent] for row in tracing.rows("kernel"))
    assert [row.name for row in calls] == ["cudaLaunchKernel", "cudaGraphLaunch", "cuLaunchKernel"]
    assert (launch.parent, graph.parent, failed.parent) == (step.id, step.id, None)
    assert failed.args == {"result": 700}
    assert [(row.parent, row.external) for row in tracing.rows("kernel")] == [
        (call.id, "request-1") for call in (launch, graph, graph)
    ]


STALL = """
    run("before")
    gpu.mock_call(RUNTIME, 1, 0, 20, 0); spin = launch("spin"); gpu.mock_call(RUNTIME, 1, 1, 20, 0)
    queued = launch("queued")
    if "ASIDE" in os.environ:
        run("aside", stream=8)
    gpu.mock_call(RUNTIME, 3, 0, 21, 0)
    print(os.getpid(), flush=True)
    input()
    print(finish(spin, 2 * 10**9), gpu.mock_forced_flushes())
    time.sleep(0.002); finish(queued); run("later")
    gpu.mock_call(RUNTIME, 3, 1, 21, 0)
"""


def test_a_stalled_kernel_is_open_and_keeps_its_length(tracing, mock):
    process = tracing.start(program(mock(), STALL), "cuda-api")
    process.stdout.readline()
    names = {
        span["name"] for span in tracing.wait_for_open("spin") if span["category"] != "process"
    }
    assert names == {"spin", "cudaDeviceSynchronize"}
    start, forced = map(int, process.communicate("\n")[0].split())
    rows = {row.name: row for row in tracing.rows("kernel")}
    assert sorted(kernels(tracing)) == ["before", "later", "queued", "spin"]
    assert (rows["spin"].dur, rows["spin"].args["start_ns"]) == (2 * SECOND, start)
    assert (rows["queued"].dur, forced, hs.open(tracing.output).lost) == (1000, 0, 0)


@pytest.mark.parametrize("env", [{}, {"MOCK_OPAQUE": "1", "MOCK_SLOW_TO_FORCE": "1"}])
def test_a_flush_is_forced_for_finished_work_that_is_out_of_sight(tracing, mock, env):
    process = tracing.start(program(mock(), STALL), "cuda", env={"ASIDE": "1", **env})
    process.stdout.readline()
    tracing.wait_for_open("spin")
    wait_until(lambda: "aside" in kernels(tracing))
    process.communicate("\n")
    rows = {row.name: row for row in tracing.rows("kernel")}
    assert sorted(rows) == ["aside", "before", "later", "spin"]
    assert rows["spin"].args["uncertain"] is True
    assert rows["spin"].ts + rows["spin"].dur == rows["later"].ts
    assert hs.open(tracing.output).lost == 1


def test_a_killed_run_keeps_finished_and_open_kernels(tracing, mock):
    process = tracing.start(program(mock(), STALL), "cuda")
    pid = int(process.stdout.readline())
    tracing.wait_for_open("spin")
    os.kill(pid, signal.SIGKILL)
    process.wait()
    lengths = {row.name: row.dur for row in tracing.rows("kernel")}
    assert lengths == {"before": 1000, "spin": None}


def test_a_blocked_flush_shows_the_backlog(tracing, mock):
    body = """
        gpu.mock_block_flushes(1)
        operations = [launch("first"), launch("second"), launch("third")]
        print(flush=True); input()
        for operation in operations:
            finish(operation)
        gpu.mock_block_flushes(0)
    """
    process = tracing.start(program(mock(), body), "cuda")
    process.stdout.readline()
    (backlog,) = (
        span for span in tracing.wait_for_open("unreported") if span["category"] == "cuda"
    )
    assert backlog["args"].items() >= {"operations": 3, "first": "first", "last": "third"}.items()
    process.communicate("\n")
    assert [row.dur for row in tracing.rows("kernel")] == [1000] * 3
    assert tracing.rows("cuda")[0].dur is not None


@pytest.mark.parametrize(
    ("source", "loaded_first", "subscribes"),
    [("cuda", True, 0), ("cuda", False, 0), ("cuda-api", True, 1)],
)
def test_a_later_client_takes_over_cleanly(tracing, mock, rival, source, loaded_first, subscribes):
    steps = [f"rival = ctypes.CDLL({rival!r})", "gpu.mock_initialize()"]
    body = f"""
        run("ours")
        assert rival.rival_start({subscribes}) == 0
        run("theirs"); hs.flush(); run("theirs")
        assert rival.rival_records() == 2
    """
    start = "; ".join(steps if loaded_first else reversed(steps))
    assert "another CUPTI client" in tracing.run(program(mock(), body, start), source).stderr
    assert kernels(tracing) == ["ours"]


def test_an_earlier_client_is_left_alone(tracing, mock, rival):
    start = f"rival = ctypes.CDLL({rival!r}); rival.rival_start(1); gpu.mock_initialize()"
    result = tracing.run(program(mock(), "run('k'); print(rival.rival_records())", start), "cuda")
    assert result.stdout == "1\n"
    assert "another CUPTI client" in result.stderr


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [("MOCK_VERSION", "140000", "CUDA 12 or 13"), ("MOCK_REFUSE", "1", "CUPTI_ERROR_MOCK")],
)
def test_an_unusable_cupti_is_explained(tracing, mock, variable, value, message):
    result = tracing.run(program(mock(), "run('k'); print('done')"), "cuda", env={variable: value})
    assert (result.stdout, kernels(tracing)) == ("done\n", [])
    assert message in result.stderr


def test_cupti_is_found_beside_the_runtime_of_pips_wheels(tracing, mock):
    nvidia = tracing.directory / "site [1]" / "nvidia"
    runtime = nvidia / "cuda_runtime/lib/libcudart.so.12"
    cupti = nvidia / "cuda_cupti/lib/libcupti.so.12"
    for path in (runtime, cupti):
        path.parent.mkdir(parents=True)
    subprocess.run(["cc", "-shared", "-xc", os.devnull, "-o", runtime], check=True)
    shutil.copy(mock(12), cupti)
    job = f"""
        import ctypes, os
        ctypes.CDLL({str(runtime)!r})
        ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection()
        print(ctypes.CDLL({str(cupti)!r}, os.RTLD_NOLOAD).mock_is_tracing())
    """
    assert tracing.run(job, "cuda").stdout == "1\n"


def test_collectors_own_their_work_and_their_devices(tracing, embedded):
    body = """
        start_cuda(); run("before")
        with hs.Collector("zero", trace=["cuda"], devices=[0]) as zero:
            with hs.Collector("one", trace=["cuda"], devices=[1]):
                run("on 0"); run("on 1", device=1); run("on 2", device=2)
            early = launch("before the pause"); time.sleep(0.002); finish(early)
            zero.pause(); run("paused"); time.sleep(0.002); zero.resume()
            in_flight = [launch("running"), launch("queued")]
        with hs.Collector("next", trace=["cuda"]):
            for operation in in_flight:
                finish(operation)
            run("its own")
        while gpu.mock_is_tracing():
            time.sleep(0.01)
    """
    embedded(tracing, body)
    lengths = {row.name: row.dur for row in tracing.rows("kernel", output="zero")}
    assert lengths == {"on 0": 1000, "before the pause": 1000, "running": None, "queued": None}
    assert kernels(tracing, "one") == ["on 1"]
    assert kernels(tracing, "next") == ["its own"]
    assert hs.open(Path(tracing.directory, "next")).lost == 0


def test_a_forked_child_exits_without_the_parents_work(tracing, mock):
    body = """
        run("k")
        if os.fork() == 0:
            hs.flush()
            sys.exit(0)
        assert os.wait()[1] == 0
    """
    tracing.run(program(mock(), body), "cuda-api")
    assert kernels(tracing) == ["k"]


@pytest.mark.parametrize("end", ["", "sys.stdin.read()"], ids=["at exit", "while it lives"])
def test_a_fault_names_its_error_and_the_one_suspect(tracing, with_driver, end):
    library, env = with_driver
    body = f"""
        run("before"); hs.flush()
        launch("wild"); gpu.mock_fault(700)
        print(flush=True)
        {end}
    """
    job = tracing.start(program(library, body), "cuda", env=env)
    job.stdout.readline()
    wait_until(lambda: tracing.rows("crash"))
    job.communicate()
    [crash] = tracing.rows("crash")
    assert (crash.kind, crash.name) == ("mark", "cudaErrorIllegalAddress")
    fields = {"message": "mock fault", "ends": "process", "suspects": ["wild"], "device": 0}
    assert crash.args == fields
    assert [(x.name, x.dur) for x in tracing.rows("kernel")] == [("before", 1000), ("wild", None)]


def test_work_without_times_after_a_fault_is_one_span_and_is_counted(tracing, with_driver):
    library, env = with_driver
    body = """
        gpu.mock_block_flushes(1)
        for _ in range(50):
            finish(gpu.mock_set(8)); finish(launch("product"))
        launch("_Z6lookupPi"); gpu.mock_fault(710)
        gpu.mock_block_flushes(0)
    """
    assert "after a GPU fault" in tracing.run(program(library, body), "cuda", env=env).stderr
    [crash], [span] = tracing.rows("crash"), tracing.rows("kernel", "memset", "cuda")
    assert (crash.name, crash.args["suspects"]) == ("cudaErrorAssert", ["product", "lookup(int*)"])
    assert (span.name, span.dur, span.args["operations"]) == ("unreported GPU work", None, 101)
    assert sum(x.lost for x in hs.open(tracing.output).processes) == 101


def test_calls_after_a_fault_are_still_traced(tracing, with_driver):
    library, env = with_driver
    body = """
        launch("bad"); gpu.mock_fault(700)
        until(lambda: (hs.flush(), "crash" in [x.category for x in hs.open("run").records()])[1])
        gpu.mock_call(RUNTIME, 1, 0, 5, 0); gpu.mock_call(RUNTIME, 1, 1, 5, 700)
    """
    tracing.run(program(library, body), "cuda-api", env=env)
    assert [row.args for row in tracing.rows("cuda")] == [{"result": 700}]


def test_an_error_that_a_process_survives_is_no_fault(tracing, with_driver):
    library, env = with_driver
    tracing.run(program(library, 'launch("slow"); gpu.mock_fault(2)'), "cuda", env=env)
    assert (tracing.rows("crash"), kernels(tracing)) == ([], ["slow"])


@pytest.mark.parametrize("refused", ["the probe", "all"])
def test_records_that_cupti_will_not_step_through_are_counted(tracing, mock, refused):
    body = "for _ in range(100): finish(launch('k'))"
    tracing.run(program(mock(), body), "cuda", env={"MOCK_REFUSE_STEPS": refused})
    stored, lost = len(kernels(tracing)), hs.open(tracing.output).lost
    assert (stored, lost) == (100, 0) if refused == "the probe" else 100 <= stored + lost <= 125
