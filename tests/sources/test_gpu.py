"""The CUDA sources on a real NVIDIA GPU, with small kernels of our own."""

import json
import os
import shlex
import signal
import subprocess
import textwrap
from collections import Counter
from pathlib import Path

import pytest
from helpers import HRRSTREAM, cli, need_program, python_program, wait_until

import hrrstream as hs

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/nvidiactl"), reason="needs an NVIDIA GPU")

MS = 1_000_000


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Turns a body that uses `gpu`, the functions of gpu_kernels.cu, into a program."""
    library = tmp_path_factory.mktemp("gpu") / "kernels.so"
    source = Path(__file__).parent / "programs/gpu_kernels.cu"
    flags = ["-arch=native", "-shared", "-Xcompiler", "-fPIC"]
    subprocess.run([need_program("nvcc"), *flags, source, "-o", library], check=True)
    start = f"""
        import ctypes, os, sys, threading, time
        import hrrstream as hs
        gpu = ctypes.CDLL({str(library)!r})
        assert gpu.prepare() == 0
        host = ctypes.create_string_buffer(1 << 20)
    """
    return lambda body: textwrap.dedent(start) + textwrap.dedent(body)


def names(rows):
    return [row.name for row in rows]


def test_kernels_copies_and_sets(tracing, job):
    body = """
        before = time.time_ns()
        gpu.set_memory(4096); gpu.copy_in(host, 1000); gpu.launch_quick(1); gpu.launch_busy(50)
        gpu.copy_out(host, 2000); gpu.launch_aside(1); gpu.synchronize()
        print(before, time.time_ns())
    """
    before, after = map(int, tracing.run(job(body), "cuda").stdout.split())
    rows = tracing.rows("kernel", "memcpy", "memset", "cuda")
    assert [(row.category, row.name, row.args.get("bytes")) for row in rows] == [
        ("memset", "Memset", 4096),
        ("memcpy", "Memcpy HtoD", 1000),
        ("kernel", "quick(int)", None),
        ("kernel", "busy(long long)", None),
        ("memcpy", "Memcpy DtoH", 2000),
        ("kernel", "after()", None),
    ]
    assert (rows[2].args["grid"], rows[2].args["block"]) == ([300, 2, 1], [32, 4, 2])
    assert 49 * MS < rows[3].dur < after - before
    assert all(before - MS < row.ts and row.ts + row.dur < after + MS for row in rows)
    assert all(row.track == f"GPU 0 stream {row.args['stream']}" for row in rows)
    assert len({row.track for row in rows}) == 2


@pytest.mark.parametrize("source", ["cuda", "cuda-api"])
def test_a_deep_queue_of_graphs(tracing, job, source):
    tracing.run(job("assert gpu.make_graph(300) == gpu.replay_graph(1000) == 0"), source)
    capture = hs.open(tracing.output)
    query = """
        select count(k.dur), count(k.args ->> 'graph'), count(c.id) from events k
        left join events c on c.id = k.parent and c.name = 'cudaGraphLaunch'
        where k.category = 'kernel'
    """
    assert capture.sql(query).fetchall()[0] == (300_000, 300_000, 300_000 * (source == "cuda-api"))
    assert capture.lost == 0


@pytest.mark.parametrize("source", ["cuda", "cuda-api"])
def test_whole_graphs(tracing, job, source):
    body = "gpu.launch_quick(1); assert gpu.make_graph(300) == gpu.replay_graph(1000) == 0"
    result = tracing.run(job(body), source, options=["--cuda-graphs", "whole"])
    graphs = [row for row in tracing.rows("kernel") if row.name != "quick(int)"]
    assert names(graphs) == [f"CUDA graph {graphs[0].args['graph']}"] * 1000
    assert all(row.dur > 100_000 and row.args["device"] == 0 for row in graphs)
    calls = {row.id: row.name for row in tracing.rows("cuda")}
    assert {calls.get(row.parent) for row in graphs} == {"cudaGraphLaunch" if calls else None}
    assert "warning" not in result.stderr


@pytest.mark.parametrize("source", ["cuda", "cuda-api"])
def test_graphs_are_made_and_run_in_bursts_and_between_them(tracing, job, source):
    body = """
        end = time.time() + 3
        while time.time() < end:
            assert gpu.make_graph(50) == 0
            for _ in range(20):
                gpu.launch_quick(1)
                assert gpu.replay_graph(1) == 0
    """
    result = tracing.run(job(body), source, options=["--cuda-sample", "50ms/200ms"])
    kernels, bursts = tracing.rows("kernel"), tracing.rows("burst")
    whole = [name for name in names(kernels) if name not in ("quick(int)", "after()")]
    assert len(whole) <= len(bursts) < names(kernels).count("after()")
    assert len(bursts) >= 10 and all(row.dur for row in kernels)
    starts = {row.args["burst"]: row.ts for row in bursts}
    delays = [row.ts - starts[row.args["burst"]] for row in kernels]
    assert min(delays) > -MS and max(delays) < 190 * MS
    assert "warning" not in result.stderr


def test_threads_use_graphs_across_the_edges_of_bursts(tracing, job):
    body = """
        def churn(launches, end=time.time() + 4):
            while time.time() < end:
                assert gpu.churn_graphs(launches) == 0

        threading.excepthook = lambda failure: os._exit(1)
        for launches in (1, 50, 500):
            threading.Thread(target=churn, args=[launches]).start()
    """
    result = tracing.run(job(body), options=["--cuda-sample", "10ms/20ms"])
    assert "warning" not in result.stderr
    query = "select count(*) from events where name = 'after()' and (args ->> 'graph') is not null"
    assert hs.open(tracing.output).sql(query).fetchall()[0][0] > 1000


def test_starts_resets_and_exits_meet_the_edges_of_bursts(tracing, job):
    body = """
        assert gpu.make_graph(20) == gpu.replay_graph(100) == 0
        if os.fork() == 0:
            ctypes.CDLL(None).exit(0)
        assert os.wait()[1] == 0
        assert sys.argv[1] != "1" or gpu.reset() == gpu.prepare() == 0
        gpu.launch_quick(1000)
    """
    program = shlex.join(python_program(tracing.directory, job(body)))
    command = ["sh", "-ec", f"for n in 0 1 0 1 0 1 0 1; do {program} $n; done"]
    tracing.run(command, options=["--cuda-sample", "10ms/20ms"])
    assert tracing.rows("kernel")


def test_work_that_outlasts_its_burst_is_stored(tracing, job):
    body = """
        input()
        time.sleep(0.1); gpu.launch_busy(1500); gpu.launch_after(); gpu.copy_out(host, 4)
        time.sleep(0.3); gpu.launch_quick(1); gpu.synchronize()
    """
    options = ["--cuda-sample", "1s/never"]
    process = tracing.start(job("print(flush=True)") + textwrap.dedent(body), options=options)
    process.stdout.readline()
    cli("trigger", tracing.output, "--for", "1s")
    process.communicate("\n")
    busy, after = tracing.rows("kernel")
    assert busy.dur > 1499 * MS and after.name == "after()"
    assert hs.open(tracing.output).lost == 0


@pytest.mark.parametrize("option", ["cuda_graphs='whole'", "cuda_sample='1s/never'"])
def test_a_collector_that_opens_after_a_graph_was_made(tracing, job, option):
    body = f"""
        assert gpu.make_graph(10) == gpu.replay_graph(1) == 0
        with hs.Collector("run", {option}) as collector:
            collector.trigger()
            assert gpu.replay_graph(2) == 0
        time.sleep(0.5)
        assert gpu.replay_graph(1) == 0
    """
    command = python_program(tracing.directory, job(body))
    result = subprocess.run(command, cwd=tracing.directory, capture_output=True, text=True)
    assert result.returncode == 0 and "before the program first uses CUDA" in result.stderr
    assert names(tracing.rows("kernel")) == ["after()"] * 20


def test_a_kernel_leads_to_its_call_and_the_user_span(tracing, job):
    body = """
        with hs.external_id("request-1"), hs.span("step"):
            gpu.launch_quick(1)
            gpu.copy_in(host, 8)
        assert gpu.set_memory(1 << 30) != 0
    """
    tracing.run(job(body), "cuda-api")
    rows = tracing.rows("kernel", "memcpy", "cuda", "user")
    by_id = {row.id: row for row in rows}
    for category, call in (("kernel", "cudaLaunchKernel"), ("memcpy", "cudaMemcpy")):
        (work,) = (row for row in rows if row.category == category)
        assert by_id[work.parent].name == call
        assert by_id[by_id[work.parent].parent].name == "step"
        assert work.external == "request-1"
    assert [row.args for row in rows if row.name == "cudaMemset"] == [{"result": 1}]


HANG = """
    threading.Thread(target=lambda: (input(), gpu.release())).start()
    gpu.launch_quick(3)
    {launches}
    print(os.getpid(), flush=True)
    {wait}
"""


@pytest.mark.parametrize("source", ["cuda", "cuda-api"])
def test_a_spinning_kernel_is_open_until_released(tracing, job, source):
    launches = "gpu.launch_spin(); gpu.launch_after()"
    process = tracing.start(job(HANG.format(launches=launches, wait="gpu.synchronize()")), source)
    process.stdout.readline()
    spans = {
        span["name"] for span in tracing.wait_for_open("spin") if span["category"] != "process"
    }
    blocked = {"cudaDeviceSynchronize"} if source == "cuda-api" else set()
    assert spans == {"spin(int volatile*)", *blocked}
    finished = Counter({"quick(int)": 3})
    wait_until(lambda: Counter(names(tracing.rows("kernel"))) == finished)

    process.communicate("\n")
    *_, spin, after = (row for row in tracing.rows("kernel") if row.args["stream"] == 7)
    assert spin.dur > 2000 * MS
    assert 0 <= after.ts - (spin.args["start_ns"] + spin.dur) < 100 * MS
    assert len(tracing.rows("kernel")) == 5
    assert hs.open(tracing.output).lost == 0


def test_a_spinning_kernel_does_not_hide_other_streams(tracing, job):
    launches = "gpu.launch_spin(); gpu.launch_aside(1)"
    body = HANG.format(launches=launches, wait="gpu.synchronize(); gpu.launch_quick(1)")
    process = tracing.start(job(body), "cuda")
    process.stdout.readline()
    wait_until(lambda: "after()" in names(tracing.rows("kernel")))
    spans = tracing.wait_for_open("spin")
    assert [x["name"] for x in spans if x["category"] == "kernel"] == ["spin(int volatile*)"]
    process.communicate("\n")
    assert [row.dur > 0 for row in tracing.rows("kernel")] == [True] * 6
    assert hs.open(tracing.output).lost == 0


def test_launches_go_on_beside_a_spinning_kernel(tracing, job):
    body = """
        def launch_and_release():
            time.sleep(0.1)
            gpu.launch_aside(200_000)
            gpu.release()
        gpu.launch_spin()
        threading.Thread(target=launch_and_release).start()
        gpu.synchronize()
    """
    tracing.run(job(body), "cuda")
    assert len(tracing.rows("kernel")) + hs.open(tracing.output).lost == 200_001


def test_memory_does_not_grow_with_the_run(tracing, job):
    body = """
        for launches in (200_000, 1_000_000):
            gpu.launch_quick(launches); gpu.synchronize(); hs.flush()
            print(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE"))
    """
    early, late = map(int, tracing.run(job(body), "cuda").stdout.split())
    assert late - early < 8 << 20
    query = "select count(dur) from events where category = 'kernel'"
    assert hs.open(tracing.output).sql(query).fetchall() == [(1_200_000,)]


def test_a_hang_inside_a_synchronous_copy_is_shown(tracing, job):
    body = HANG.format(launches="gpu.launch_spin()", wait="gpu.copy_out(host, 4)")
    process = tracing.start(job(body), "cuda")
    process.stdout.readline()

    def shown():
        spans = tracing.open_spans()
        return any("spin" in x["name"] + (x["args"] or {}).get("last", "") for x in spans)

    wait_until(shown)
    process.communicate("\n")
    assert [row.dur > 0 for row in tracing.rows("kernel")] == [True] * 4


def test_a_killed_run_keeps_its_kernels(tracing, job):
    body = HANG.format(launches="gpu.launch_quick(5000); gpu.launch_spin()", wait="")
    process = tracing.start(job(body), "cuda")
    pid = int(process.stdout.readline())
    tracing.wait_for_open("spin")
    os.kill(pid, signal.SIGKILL)
    assert process.wait() == 128 + signal.SIGKILL
    kernels = Counter((row.name, row.dur is None) for row in tracing.rows("kernel"))
    assert kernels == {("quick(int)", False): 5003, ("spin(int volatile*)", True): 1}


def test_a_gpu_that_is_never_idle_is_live_and_exact(tracing, job):
    body = """
        for _ in range(200): gpu.launch_busy(20)
        print(flush=True)
        gpu.synchronize()
    """
    process = tracing.start(job(body), "cuda")
    process.stdout.readline()
    assert len(wait_until(lambda: tracing.rows("kernel"))) < 200
    process.communicate()
    kernels = tracing.rows("kernel")
    assert len(kernels) == 200
    assert all(row.dur > 19 * MS and "estimated_start" not in row.args for row in kernels)


def test_exit_reset_and_fork(tracing, job):
    body = """
        gpu.launch_quick(2)
        if os.fork() == 0:
            hs.flush()
            ctypes.CDLL(None).exit(0)
        assert os.wait()[1] == 0
        assert gpu.reset() == 0 and gpu.prepare() == 0
        gpu.launch_busy(100)
    """
    tracing.run(job(body), "cuda-api")
    kernels = tracing.rows("kernel")
    assert names(kernels) == ["quick(int)", "quick(int)", "busy(long long)"]
    assert kernels[-1].dur > 99 * MS


def test_collectors_own_their_work_and_their_devices(tracing, job):
    body = """
        gpu.launch_quick(1); gpu.synchronize()
        with hs.Collector("first", trace=["cuda"], devices=[0]) as first:
            with hs.Collector("other", trace=["cuda"], devices=[1]):
                try:
                    hs.Collector("clash", trace=["cuda"], devices=[0]).start()
                except hs.ConflictError as error:
                    print(error)
                gpu.launch_quick(2); gpu.synchronize()
            first.pause(); time.sleep(0.01)
            gpu.launch_quick(4); gpu.synchronize()
            time.sleep(0.01); first.resume(); time.sleep(0.01)
            gpu.launch_busy(200); gpu.launch_spin(); gpu.launch_after()
        with hs.Collector("second", trace=["cuda-api"]):
            gpu.release(); gpu.launch_quick(8)
        time.sleep(1)
        with hs.Collector("third", trace=["cuda"]):
            gpu.launch_quick(16)
    """
    command = python_program(tracing.directory, job(body))
    said = subprocess.check_output(command, cwd=tracing.directory, text=True)
    assert "device 0 is held by" in said

    def kernels(output):
        return Counter((x.name, x.dur is None) for x in tracing.rows("kernel", output=output))

    assert kernels("first") == {
        ("quick(int)", False): 2,
        ("busy(long long)", False): 1,
        ("spin(int volatile*)", True): 1,
        ("after()", True): 1,
    }
    assert kernels("other") == {}
    assert kernels("second") == {("quick(int)", False): 8}
    assert kernels("third") == {("quick(int)", False): 16}


def test_tail_shows_a_kernel_while_the_job_runs(tracing, job):
    body = """
        threading.Thread(target=lambda: (input(), os._exit(0))).start()
        print(flush=True)
        while True: gpu.launch_quick(1); time.sleep(0.05)
    """
    process = tracing.start(job(body), "cuda")
    process.stdout.readline()
    command = [*HRRSTREAM, "tail", tracing.output, "--json", "--category", "kernel"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as tail:
        first = json.loads(tail.stdout.readline())
        tail.terminate()
    process.communicate("\n")
    assert first["name"] == "quick(int)"


def test_slower_steps_start_a_burst(tracing, job):
    body = """
        print(flush=True)
        threading.Thread(target=lambda: (input(), os._exit(0))).start()
        for step in range(10_000):
            with hs.span("step"):
                gpu.launch_busy(20 if step < 50 else 60); gpu.synchronize()
            hs.flush()
    """
    process = tracing.start(job(body), options=["--cuda-sample", "500ms/never"])
    process.stdout.readline()
    (burst,) = wait_until(lambda: tracing.rows("burst"))
    kernels = wait_until(lambda: tracing.rows("kernel"))
    process.communicate("\n")
    assert burst.args["cause"] == "slowdown"
    assert all(row.dur > 59 * MS for row in kernels)


def test_a_stall_starts_a_burst_that_shows_what_the_gpu_repeats(tracing, job):
    body = """
        with hs.span("step"): pass
        print(flush=True)
        threading.Thread(target=lambda: (input(), os._exit(0))).start()
        while True: gpu.launch_busy(20); gpu.synchronize()
    """
    options = ["--cuda-sample", "500ms/never", "--stall-after", "6s"]
    process = tracing.start(job(body), options=options)
    process.stdout.readline()
    wait_until(lambda: list(tracing.output.glob("stall-*.jsonl")))
    process.communicate("\n")
    assert [row.args["cause"] for row in tracing.rows("burst")] == ["stall"]
    assert set(names(tracing.rows("kernel"))) == {"busy(long long)"}


@pytest.mark.parametrize("option", ["--cuda-graphs=whole", "--cuda-sample=100ms/200ms"])
def test_attaching_to_a_job_that_replays_a_graph(tracing, job, option):
    body = """
        assert gpu.make_graph(10) == 0
        print(os.getpid(), flush=True)
        threading.Thread(target=lambda: (input(), os._exit(0))).start()
        while gpu.replay_graph(1) == 0:
            hs.mark("replayed"); time.sleep(0.001)
        os._exit(1)
    """
    process = tracing.start(job(body), "cuda")
    pid = process.stdout.readline().strip()
    said = cli("attach", pid, "-o", tracing.directory / "late", "--duration", "1s", option).stderr
    process.communicate("\n")
    assert process.returncode == 0 and "before the program first uses CUDA" in said
    assert set(names(tracing.rows("kernel", output="late"))) == {"after()"}
