"""`extract` and `rerun` on a real NVIDIA GPU of the Hopper generation.

These ran on one H100 with driver 580, CUDA 13.0 and PyTorch 2.11. A training step of a four-layer
GPT-2, which is not among them, gave the same 1.18 GiB over 288 launches; `extract` took 29 s and
295 MiB of host memory. Only the mock driver has met a second GPU, managed and IPC memory, batched
and 3D copies, and a launch that the recorder misses. Nothing has run with CUDA 12, on another
architecture, with more than 10 GB, or with NVSHMEM, multicast memory or device-side launches.
"""

import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import zstandard
from helpers import HRRSTREAM, cli, need_program

import hrrstream as hs

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/nvidiactl"), reason="needs an NVIDIA GPU")

PROGRAMS = Path(__file__).parent / "programs"
MIB = 1 << 20
ALLOCATORS = {
    "default": {},
    "expandable": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
}
SEVEN = (
    *("nvjet*", "*fprop*", "*softmax*", "*flash_fwd*", "*sdpa*"),
    *("*distribution_elementwise*", "triple"),
)


def job(name):
    return [sys.executable, PROGRAMS / "gpu_jobs.py", name]


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    program = tmp_path_factory.mktemp("plain") / "job"
    nvcc = [need_program("nvcc"), "-arch=native", "-std=c++17"]
    subprocess.run([*nvcc, PROGRAMS / "gpu_job.cu", "-o", program], check=True)
    return program


def assert_same_or_named(gpu, errors):
    report = gpu.report("--repeat", "3", status=None)
    is_named = report["verdict"] == "differs-from-itself" and report["kernel"] in report["unsteady"]
    assert report["verdict"] == "same" or is_named, report
    assert "warning" not in errors
    return report


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_one_product_of_a_large_job_is_small(gpu, allocator):
    gpu.extract(job("large"), "--kernel", "nvjet*", "--launch", "2", **ALLOCATORS[allocator])
    assert gpu.report("--repeat", "100")["verdict"] == "same"
    assert gpu.size() <= 2 * 3 * 32 * MIB


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_training_step(gpu, allocator):
    result = gpu.extract(job("train"), "--range", "step", "--launch", "3", **ALLOCATORS[allocator])
    report = assert_same_or_named(gpu, result.stderr)
    assert sum(kernel["launches"] for kernel in report["kernels"]) > 100


@pytest.mark.parametrize(
    ("name", "fault"), [("bad_index", "cudaErrorAssert"), ("wild_store", "cudaErrorIllegalAddress")]
)
def test_a_fault_is_found_and_comes_again(gpu, name, fault):
    gpu.extract(job(name), "--fault")
    report = gpu.report()
    assert (report["verdict"], report["fault"]) == ("same", fault)
    assert re.search("wild_store|[iI]ndex|gather", report["kernel"])


@pytest.mark.parametrize("pattern", SEVEN)
def test_a_kernel_of_each_library_at_its_first_launch(gpu, pattern):
    assert "warning" not in gpu.extract(job("kernels"), "--kernel", pattern).stderr
    assert gpu.report("--repeat", "10")["verdict"] == "same"


@pytest.mark.parametrize(
    ("name", "span"),
    [("kernels", "all"), ("same_names", "all"), ("in_jax", "step"), ("in_cupy", "step")],
)
def test_a_range_of_each_framework(gpu, name, span):
    options = "--range", span, "--launch", "2"
    result = gpu.extract(job(name), *options, XLA_PYTHON_CLIENT_MEM_FRACTION="0.03")
    assert_same_or_named(gpu, result.stderr)
    assert gpu.size() < 200 * MIB


def test_an_optimizers_step_in_a_pool_while_the_job_runs_on(gpu):
    options = "--range", "Optimizer.step*", "--launch", "2", "--keep-running"
    result = gpu.extract(job("train"), *options, PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
    assert len(result.stdout.split()) == 5
    assert gpu.report()["verdict"] == "same"


@pytest.mark.parametrize("span", ["Optimizer.step*", "step"])
def test_one_rank_is_taken_between_its_collectives(gpu, span):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command = [*launcher, "--local-addr=127.0.0.1", *job("two_ranks")[1:]]
    options = "--range", span, "--launch", "3", "--rank", "1"
    if span == "step":
        assert "a kernel of NCCL" in gpu.refusal(command, *options)
    else:
        assert "it is the same" in gpu.extract(command, *options).stderr


def test_a_graph_is_refused(gpu):
    assert "CUDA graphs" in gpu.refusal(job("in_graph"), "--kernel", "*sin_kernel*")


@pytest.mark.parametrize("memory", ["device", "pool", "pinned", "registered"])
def test_plain_cuda(gpu, plain, memory):
    result = gpu.extract([plain, memory], "--range", memory, "--launch", "2")
    assert assert_same_or_named(gpu, result.stderr)["verdict"] == "same"


@pytest.mark.parametrize(("case", "reason"), [("texture", "textures"), ("heap", "malloc")])
def test_refusals(gpu, plain, case, reason):
    assert reason in gpu.refusal([plain, case], "--range", case)


def test_atomics_differ_from_themselves(gpu, plain):
    gpu.extract([plain, "atomics"], "--range", "atomics")
    assert gpu.report(status=1)["unsteady"] == ["sum(float*)"]
    gpu.rerun("--tolerance", "0.5", "--type", "f32")


def test_a_hang(gpu, plain):
    errors = gpu.extract([plain, "hang"], "--kernel", "spin*", "--timeout", "1s").stderr
    assert "still ran after 1 s, as in the job" in errors


def test_the_digest_is_the_documented_one(gpu, plain):
    gpu.extract([plain, "device"], "--kernel", "with_globals*", "--launch", "2")
    pieces = [x for step in gpu.manifest()["steps"] for x in step.get("pieces", ())]
    assert {size for _, size, chunk, _ in pieces if chunk} >= {4, 16, 4096}
    for _, size, chunk, digest in (x for x in pieces if x[2] and x[1] <= 4096):
        data = zstandard.decompress((gpu.output / "chunks" / chunk).read_bytes())
        total = 0
        for index, (word,) in enumerate(struct.iter_unpack("<Q", data + bytes(-size % 8))):
            mixed = word ^ (8 * index + 1) * 0x9E3779B97F4A7C15 % 2**64
            mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB % 2**64
            total += (mixed ^ mixed >> 31) * bool(word)
        assert digest == total % 2**64


@pytest.mark.parametrize("tool", ["ncu", "compute-sanitizer", "capture"])
def test_a_rerun_under_a_tool(gpu, plain, tool):
    gpu.extract([plain, "device"], "--kernel", "follow*")
    rerun = [*HRRSTREAM, "rerun", gpu.output]
    if tool == "capture":
        cli("capture", "-o", gpu.directory / "run", "--trace", "cuda", "--", *rerun)
        kernels = [
            x.name for x in hs.open(gpu.directory / "run").records() if x.category == "kernel"
        ]
        assert kernels == ["follow(int**)"]
        return
    options, expected = ["--target-processes", "all"], "ERROR SUMMARY: 0 errors"
    if tool == "ncu":
        options += ["--clock-control", "none", "--metrics", "smsp__inst_executed.sum"]
        expected = r"smsp__inst_executed.sum +inst +[1-9]"
    command = [shutil.which(tool) or pytest.skip(f"needs {tool}"), *options, *rerun]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert "same: all" in result.stdout and re.search(expected, result.stdout), result.stdout
