"""The CUDA sources under PyTorch, on a real NVIDIA GPU."""

import json
import os
import subprocess
import textwrap
from collections import Counter

import pytest
from helpers import cli, python_program

import hrrstream as hs

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/nvidiactl"), reason="needs an NVIDIA GPU")

TRAINING = """
import json, sys, torch
import hrrstream as hs
from torch.profiler import ProfilerActivity, profile

torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(256, 8, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 2).to("cuda", torch.bfloat16)
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(8, 128, 256, device="cuda", dtype=torch.bfloat16)

def train(steps):
    for _ in range(steps):
        optimizer.zero_grad()
        model(batch).float().square().mean().backward()
        optimizer.step()
    torch.cuda.synchronize()

def profiled(work):
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        work()
    profiler.export_chrome_trace("profile.json")
    events = json.load(open("profile.json"))["traceEvents"]
    return [event["name"] for event in events if event.get("cat") == "kernel"]

train(2)
"""


def training(body):
    return TRAINING + textwrap.dedent(body)


def test_kernels_equal_those_of_torch_profiler(tracing):
    setup = """
        total = torch.zeros(8, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            total.add_(1).mul_(2)
        torch.cuda.synchronize()

        def work():
            for _ in range(3):
                graph.replay()
            train(5)
    """
    program = training(setup) + "print(json.dumps(profiled(work)))"
    command = python_program(tracing.directory, program, "peer.py")
    theirs = json.loads(subprocess.check_output(command, cwd=tracing.directory))
    body = """
        import time
        time.sleep(0.01)
        with hs.span("work"):
            work()
        print(*{line.split()[-1] for line in open("/proc/self/maps") if "libcupti" in line})
    """
    cupti = tracing.run(training(setup) + textwrap.dedent(body), "cuda").stdout.split()
    (work,) = tracing.rows("user")
    ours = [row.name for row in tracing.rows("kernel") if row.ts > work.ts]

    # torch.profiler leaves very long names mangled.
    theirs = subprocess.check_output(["c++filt"], input="\n".join(theirs), text=True).splitlines()
    assert len(ours) > 500
    assert Counter(ours) == Counter(theirs)
    assert hs.open(tracing.output).lost == 0
    assert len(cupti) == 1
    assert "site-packages" in cupti[0]


def test_every_kernel_has_a_call_and_nvtx_encloses_it(tracing):
    body = """
        with torch.cuda.nvtx.range("forward"):
            model(batch)
    """
    tracing.run(training(body), "cuda-api")
    calls = {row.id: row for row in tracing.rows("cuda")}
    kernels = tracing.rows("kernel")
    assert all("Launch" in calls[row.parent].name for row in kernels)
    (forward,) = (row for row in tracing.rows("nvtx") if row.name == "forward")
    parents = {row.id: row.parent for row in tracing.rows("cuda", "nvtx")}
    ancestor = kernels[-1].parent
    while ancestor != forward.id:
        ancestor = parents[ancestor]


@pytest.mark.parametrize("source", ["cuda", "cuda-api"])
def test_torch_profiler_takes_over_and_the_job_goes_on(tracing, source):
    body = """
        print(len(profiled(lambda: train(1))), len(profiled(lambda: train(1))))
        train(1)
    """
    result = tracing.run(training(body), source)
    first, second = map(int, result.stdout.split())
    assert first == second > 100
    assert "another CUPTI client" in result.stderr
    assert len(tracing.rows("kernel")) >= 2 * first


@pytest.mark.parametrize("option", ["--cuda-graphs=whole", "--cuda-sample=50ms/200ms"])
def test_torch_profiler_sees_the_kernels_of_a_graph_that_we_kept_whole(tracing, option):
    body = """
        import time
        total = torch.zeros(8, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            total.add_(1).mul_(0.5)
        for _ in range(50):
            graph.replay(); train(1); time.sleep(0.01)
        print(len(profiled(lambda: (graph.replay(), torch.cuda.synchronize()))))
        time.sleep(0.5); graph.replay(); train(1)
        later = torch.cuda.CUDAGraph()
        with torch.cuda.graph(later):
            total.add_(1)
        later.replay(); later.replay(); torch.cuda.synchronize()
    """
    result = tracing.run(training(body), options=[option])
    assert result.stdout == "2\n" and "another CUPTI client" in result.stderr
    assert any("graph" in row.args for row in tracing.rows("kernel"))


@pytest.mark.parametrize("option", ["--cuda-graphs=whole", "--cuda-sample=10ms/20ms"])
def test_torch_profiler_arrives_while_a_thread_replays_a_graph(tracing, option):
    body = """
        import threading
        total, done = torch.zeros(8, device="cuda"), threading.Event()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(100):
                total.add_(1)

        def replay():
            while not done.is_set():
                graph.replay()

        (thread := threading.Thread(target=replay)).start()
        train(5)
        with profile(activities=[ProfilerActivity.CUDA]):
            done.set(); thread.join()
        train(1)
    """
    assert "another CUPTI client" in tracing.run(training(body), options=[option]).stderr


def test_a_collector_inside_torch_profiler_stands_aside(tracing):
    body = """
        def work():
            with hs.Collector("run", trace=["cuda"]):
                train(1)
        print(len(profiled(work)))
    """
    command = python_program(tracing.directory, training(body))
    result = subprocess.run(command, cwd=tracing.directory, capture_output=True, text=True)
    assert int(result.stdout) > 100
    assert "another CUPTI client" in result.stderr


def test_a_collector_that_starts_before_cuda_leaves_forks_their_gpu(tracing):
    job = """
        import multiprocessing, torch
        import hrrstream as hs

        def work():
            torch.ones(8, device="cuda").sum()

        with hs.Collector("run", trace=["cuda"]):
            child = multiprocessing.get_context("fork").Process(target=work)
            child.start(); child.join()
            assert child.exitcode == 0
            work()
    """
    subprocess.run(python_program(tracing.directory, job), cwd=tracing.directory, check=True)
    assert list(Counter(row.pid for row in tracing.rows("kernel")).values()) == [2, 2]


def test_nccl_and_a_graph_captured_during_flushes(tracing):
    job = """
        import time, torch, torch.distributed as dist
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
        x = torch.ones(256, device="cuda")
        dist.all_reduce(x)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            x.add_(1)
            time.sleep(0.6)
        graph.replay()
        print(x[0].item())
        dist.destroy_process_group()
    """
    assert tracing.run(job, "cuda", env={"NCCL_SOCKET_IFNAME": "lo"}).stdout == "2.0\n"
    (reduce,) = (row for row in tracing.rows("nvtx") if row.name == "ncclAllReduce")
    assert reduce.args["domain"] == "NCCL"
    assert {1024, "Sum"} <= set(reduce.args["payload"].values())


def test_doctor_finds_cupti():
    assert "libcupti.so" in cli("doctor").stdout
