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


def test_doctor_finds_cupti():
    assert "libcupti.so" in cli("doctor").stdout
