"""The `rocm` source against a mock of rocprofiler-sdk, its register library and a HIP runtime."""

import json
import os
import shutil
import sys
import textwrap
import time

import pytest
from helpers import ROOT, blocks, cli, python_program, wait_until

import hrrstream as hs

NATIVE = ["-std=c++20", "-w", f"-I{ROOT / 'native_ring'}"]
SDK, REGISTER, HIP = "librocprofiler-sdk.so", "librocprofiler-register.so", "libamdhip64.so"
SHOW_VARIABLE = ["sh", "-c", "echo $ROCP_TOOL_LIBRARIES"]
SECOND = 10**9


@pytest.fixture(scope="module")
def installed(build, tmp_path_factory):
    lib = tmp_path_factory.mktemp("rocm") / "lib"
    shared = ["-shared", "-fPIC", "-Wl,-rpath,$ORIGIN"]
    build("rocm/mock_sdk.cpp", lib / SDK, *shared, *NATIVE)
    build("rocm/mock_runtime.c", lib / REGISTER, *shared, "-DREGISTER")
    build("rocm/mock_runtime.c", lib / HIP, *shared, f"-L{lib}", f"-l:{REGISTER}")
    return lib


@pytest.fixture(autouse=True)
def lib(installed, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(installed.parent))
    for name in ("ROCR", "HIP", "CUDA"):
        monkeypatch.delenv(f"{name}_VISIBLE_DEVICES", raising=False)
    return installed


def copy_of(lib, directory, *names):
    directory.mkdir(parents=True)
    for name in names:
        shutil.copy(lib / name, directory)
    return directory


def program(lib, body):
    start = f"""
        import os, time
        from ctypes import *
        import hrrstream as hs
        hip, sdk = CDLL({str(lib / HIP)!r}), CDLL({str(lib / SDK)!r})
        sdk.mock_kernel.restype = sdk.mock_copy.restype = c_void_p
        sdk.mock_finish.argtypes = c_void_p, c_int64
        HOST, kernels = -1, {{}}

        def load(name):
            sdk.mock_symbol(kernels.setdefault(name, len(kernels) + 1), name.encode() + b".kd")
            return kernels[name]

        def launch(name, gpu=0, stream=7):
            return sdk.mock_kernel(load(name), gpu, stream)

        def finish(operation, length=1000):
            time.sleep(0.001)
            sdk.mock_finish(operation, length)

        def run(name, **where):
            finish(launch(name, **where))

        def in_a_child(function):
            if not os.fork():
                function()
                CDLL(None).exit(0)
            assert os.wait()[1] == 0
    """
    return textwrap.dedent(start) + textwrap.dedent(body)


def kernels(tracing):
    return [row.name for row in tracing.rows("kernel")]


def lines(*words):
    return [json.loads(line) for line in cli(*words, "--json").stdout.splitlines()]


def test_our_declarations_match_the_headers(build, rocm_headers, tmp_path):
    build("rocm/abi.cpp", tmp_path / "abi.o", "-c", *NATIVE, *rocm_headers)


def test_work_becomes_the_rows_that_cuda_has(tracing, lib):
    body = """
        before = time.time_ns()
        run("_Z3addIfEvPT_i", gpu=1, stream=13)
        print(before, time.time_ns())
        unloaded = launch("f", stream=-1)
        sdk.mock_symbol(kernels["f"], None)
        finish(unloaded)
        finish(sdk.mock_kernel(kernels["f"], 0, 7))
        for source, destination in [(HOST, 2), (0, HOST), (0, 0), (1, 2)]:
            finish(sdk.mock_copy(source, destination, 7, 10))
    """
    result = tracing.run(program(lib, body), "rocm", options=["--strict"])
    before, after = map(int, result.stdout.split())
    rows = tracing.rows("kernel", "memcpy")
    assert before < rows[0].ts < after
    assert {(row.dur, row.parent) for row in rows} == {(1000, None)}
    shape = {"grid": [8, 2, 3], "block": [128, 4, 1], "registers": 40, "shared_memory": 48}
    here = {"device": 0, "stream": 7}
    copy = {**here, "bytes": 10, "src": "device", "dst": "device"}
    assert [(row.category, row.name, row.args) for row in rows] == [
        ("kernel", "void add<float>(float*, int)", {"device": 1, "stream": 13, **shape}),
        ("kernel", "f", {"device": 0, "stream": 0, **shape}),
        ("kernel", "unnamed kernel", {**here, **shape, "registers": 0}),
        ("memcpy", "Memcpy HtoD", {**copy, "device": 2, "src": "host"}),
        ("memcpy", "Memcpy DtoH", {**copy, "dst": "host"}),
        ("memcpy", "Memcpy DtoD", copy),
        ("memcpy", "Memcpy PtoP", {**copy, "device": 1, "src_device": 1, "dst_device": 2}),
    ]
    assert rows[0].track == "GPU 1 stream 13"


def test_graphs_and_parents(tracing, lib):
    body = """
        def replay(graph):
            sdk.mock_graph(graph, 0, 0); node = launch("node"); sdk.mock_graph(graph, 0, 1)
            return node

        with hs.external_id("request-1"), hs.span("decode"):
            nodes = [replay(0x10), replay(0x20), replay(0x10)]
            sdk.mock_graph(0x10, 1, 0); sdk.mock_graph(0x10, 1, 1)
            nodes += [replay(0x10), launch("alone")]
        for node in nodes:
            hs.flush(); hs.flush()
            finish(node)
    """
    tracing.run(program(lib, body), "rocm,retire")
    (decode,), rows = tracing.rows("user"), tracing.rows("kernel")
    assert [row.args.get("graph") for row in rows] == [1, 2, 1, 3, None]
    assert {(row.parent, row.external) for row in rows} == {(decode.id, "request-1")}
    retired = {x.id: x.seq for x in hs.open(tracing.output).records() if x.kind == "retire"}
    assert max(row.seq for row in rows) < retired[decode.id]


def test_the_manuals_example_has_each_call_and_kernel_once(tracing, lib):
    body = """
        for number in range(200):
            time.sleep(0.002)
            hip.hipModuleLaunchKernel(load("gemm"), 1, 1, 1, 1, 1, 1, 0, c_void_p(3), None, None)
    """
    python_program(tracing.directory, program(lib, body), "train.py")
    capture, summary, diagnose = blocks("docs/gpu.md#amd", "sh")[0].splitlines()
    words = [x.replace("python", sys.executable) for x in capture.split()[1:]]
    cli(*words, cwd=tracing.directory)
    calls, rows = tracing.rows("hip"), tracing.rows("kernel")
    assert len(calls) == 200
    assert [row.parent for row in rows] == [call.id for call in calls]
    assert "gemm" in cli(*summary.split()[1:], cwd=tracing.directory).stdout
    found = cli(*diagnose.split()[1:], cwd=tracing.directory).stdout
    assert "the host launches work too late" in " ".join(found.split())
    (gpu,) = lines("summary", tracing.output, "--by", "gpu")
    assert (gpu["calls"], gpu["compute_ns"]) == (200, 200)


def test_devices_are_numbered_as_the_program_sees_them(tracing, lib):
    body = """
        for choice in [
            {"HIP_VISIBLE_DEVICES": "3,1", "CUDA_VISIBLE_DEVICES": "0"},
            {"ROCR_VISIBLE_DEVICES": "3,2,1", "CUDA_VISIBLE_DEVICES": "2,0,9"},
            {"ROCR_VISIBLE_DEVICES": "GPU-0b,GPU-0d"},
        ]:
            in_a_child(lambda: (os.environ.update(choice), run("k", gpu=1), run("k", gpu=3)))
    """
    tracing.run(program(lib, body), "rocm")
    assert [row.args["device"] for row in tracing.rows("kernel")] == [1, 0, 0, 1, 0, 1]


def test_a_hung_kernel_is_open_and_one_without_a_report_is_not(tracing, lib):
    body = """
        unreported = launch("unreported", stream=5); run("later", stream=5)
        finish(launch("timeless", stream=5), -1)
        spin, queued, copy = launch("spin"), launch("queued"), sdk.mock_copy(0, HOST, 7, 1)
        run("aside", stream=8)
        print(flush=True)
        input()
        finish(spin, 2 * 10**9); finish(queued); finish(copy)
    """
    job = tracing.start(program(lib, body), "rocm")
    job.stdout.readline()
    spans = tracing.wait_for_open("spin")
    assert [x["name"] for x in spans if x["category"] != "process"] == ["spin"]
    wait_until(lambda: "aside" in kernels(tracing))
    job.communicate("\n")
    rows = {row.name: row for row in tracing.rows("kernel", "memcpy")}
    assert sorted(rows) == ["Memcpy DtoH", "aside", "later", "queued", "spin"]
    assert (rows["spin"].dur, rows["spin"].args["estimated_start"]) == (2 * SECOND, True)
    assert rows["spin"].ts < rows["spin"].args["start_ns"] + 2 * SECOND < time.time_ns()
    assert hs.open(tracing.output).lost == 2


def test_open_work_that_ends_without_times_does_not_pass_for_a_hang(tracing, lib):
    body = """
        timeless = launch("timeless")
        print(flush=True)
        input(); finish(timeless, -1); hs.flush()
        print(flush=True)
        input()
    """
    job = tracing.start(program(lib, body), "rocm")
    job.stdout.readline()
    tracing.wait_for_open("timeless")
    print(file=job.stdin, flush=True)
    job.stdout.readline()
    wait_until(lambda: "timeless" not in [x["name"] for x in tracing.open_spans()])
    job.communicate("\n")
    (row,) = tracing.rows("kernel")
    assert row.args["uncertain"]


def test_work_in_flight_at_exit(tracing, lib):
    body = """
        c_void_p.in_dll(sdk, "mock_finished_at_exit").value = launch("slow")
        launch("endless")
    """
    tracing.run(program(lib, body), "rocm")
    assert {row.name: row.dur for row in tracing.rows("kernel")} == {"slow": 5000, "endless": None}


def test_threads_and_forks_store_each_kernel_once(tracing, lib):
    body = """
        import threading

        for stream in range(3):
            threading.Thread(target=sdk.mock_flood, args=(load("k"), stream, 100)).start()
        for _ in range(3):
            in_a_child(lambda: run("forked"))
    """
    tracing.run(program(lib, body), "rocm", options=["--strict"])
    query = "select name, count(dur) from events where category = 'kernel' group by name"
    counts = dict(hs.open(tracing.output).sql(query).fetchall())
    assert counts == {"k": 30_000, "forked": 3}


def test_it_binds_to_the_sdk_that_the_program_brings(tracing, lib, tmp_path):
    wheel = copy_of(lib, tmp_path / "site-packages/torch/lib", SDK, REGISTER, HIP)
    body = f"run('k'); assert {str(lib)!r} not in open('/proc/self/maps').read()"
    tracing.run(program(wheel, body), "rocm", env={"LD_LIBRARY_PATH": ""})
    assert kernels(tracing) == ["k"]


def test_processes_that_cannot_be_traced_run_on_and_are_named(tracing, lib):
    reasons = {
        "MOCK_VERSION=600": "it has rocprofiler-sdk 0.6, and 1.x",
        "MOCK_VERSION=20000": "it has rocprofiler-sdk 2.0, and 1.x",
        "MOCK_REFUSES=1": "would not trace (status 16)",
        "ROCPROFILER_REGISTER_ENABLED=0": "switches AMD's tools off",
        "ROCP_TOOL_LIBRARIES=/gone/libhrrstream_rocm.so:": "cannot load hrrstream's tool",
    }
    job = python_program(tracing.directory, program(lib, "run('k')"))
    script = "; ".join(f'{setting} "$@"' for setting in reasons)
    warnings = tracing.run(["sh", "-ec", script, "sh", *job], "rocm").stderr.splitlines()
    for reason in reasons.values():
        assert any("not traced in pid" in line and reason in line for line in warnings), reason
    assert kernels(tracing) == []


def test_a_job_whose_own_rocm_has_no_sdk_is_not_aborted(tracing, lib, tmp_path):
    wheel = copy_of(lib, tmp_path / "site-packages/torch/lib", REGISTER, HIP)
    job = f"import ctypes; ctypes.CDLL({str(wheel / HIP)!r}); print('ran')"
    result = tracing.run(job, "rocm")
    assert result.stdout == "ran\n"
    assert "its ROCm has no librocprofiler-sdk.so" in result.stderr


@pytest.mark.parametrize("fault", ["missing", "broken", "old", "wheel"])
def test_the_variable_is_not_set_without_a_working_sdk(tracing, lib, tmp_path, fault):
    env = {"ROCM_PATH": str(tmp_path)}
    reason = {
        "missing": "no librocprofiler-sdk.so was found",
        "broken": "does not load",
        "old": "is version 0.6.0",
        "wheel": "install a PyTorch that brings it",
    }[fault]
    if fault == "broken":
        (copy_of(lib, tmp_path / "lib") / SDK).touch()
    elif fault == "old":
        env = {"MOCK_VERSION": "600"}
    elif fault == "wheel":
        copy_of(lib, tmp_path / "site-packages/torch/lib", REGISTER)
        env = {"PYTHONPATH": str(tmp_path / "site-packages")}
    result = tracing.run(SHOW_VARIABLE, "rocm", env=env)
    assert result.stdout == "\n"
    assert "rocm is not traced" in result.stderr and reason in result.stderr


def test_other_tools_stay_on_the_list(tracing):
    result = tracing.run(SHOW_VARIABLE, "rocm", env={"ROCP_TOOL_LIBRARIES": "/theirs.so"})
    assert [os.path.basename(x) for x in result.stdout.strip().split(":")] == [
        *("theirs.so", "libhrrstream_rocm.so", "")
    ]


def test_doctor_says_that_it_is_untried():
    (check,) = (x for x in lines("doctor") if x["name"] == "rocm")
    assert check["works"]
    assert "1.2.1" in check["detail"] and "not been run on AMD hardware" in check["detail"]
