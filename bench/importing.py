"""How fast a PyTorch trace is imported, how small it gets, and how time and memory grow."""

import gzip
import importlib.util
import json
import os
import shutil
import sys
import time
from pathlib import Path

import orjson

from bench.harness import HRRSTREAM, Result, check_arrived, medians, output_of, scratch
from bench.kineto_trace import write_training_trace

PUBLIC_TRACES = Path(__file__).resolve().parents[2] / "shared" / "traces" / "kineto"
_LARGE = 5_000_000
# On a smaller file, starting Python and loading the package is a large part of the command.
_LARGE_FOR_SPEED = 30_000_000
_GENERATED_BYTES = 100_000_000
_EVENTS = 1_000_000

# A child's peak memory counts from its parent's, so the parent has to be a small one.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""
_COUNT = """
import sys, hrrstream
print(sum(len(batch) for batch in hrrstream.open(sys.argv[1]).batches()))
"""
_PARSE = """
import orjson, sys, time
text = open(sys.argv[1], "rb").read()
start = time.perf_counter()
document = orjson.loads(text)
print(time.perf_counter() - start)
"""
_PROFILE = """
import sys, torch
model = torch.nn.TransformerEncoderLayer(32, 2, 64)
with torch.profiler.profile(record_shapes=True, profile_memory=True, with_stack=True) as profile:
    for _ in range(30):
        model(torch.randn(8, 2, 32)).sum().backward()
profile.export_chrome_trace(sys.argv[1])
"""


def _import(trace: Path, output: Path) -> tuple[float, float]:
    """CPU seconds and peak MiB."""
    command = [sys.executable, "-c", _MEASURE, *HRRSTREAM, "import", trace, "-o", output]
    seconds, mebibytes = output_of(command).split()
    return float(seconds), float(mebibytes)


def _check_spans(trace: Path, output: Path) -> None:
    spans = sum(event["ph"] == "X" for event in orjson.loads(trace.read_bytes())["traceEvents"])
    sql = "select count(*) as spans from events where kind = 'span'"
    check_arrived(
        json.loads(output_of([*HRRSTREAM, "query", output, sql, "--json"]))["spans"], spans
    )


def _speed(trace: Path, output: Path) -> Result:
    """The whole command against the one call, each in a new process. This leaves the capture."""
    # An installed package has its bytecode, which a first run writes here.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env["PYTHONPYCACHEPREFIX"] = str(output.with_name("bytecode"))

    def importing() -> float:
        shutil.rmtree(output, ignore_errors=True)
        start = time.perf_counter()
        output_of([*HRRSTREAM, "import", trace, "-o", output], env)
        return time.perf_counter() - start

    def parsing() -> float:
        return float(output_of([sys.executable, "-c", _PARSE, trace]))

    importing()
    seconds = medians({"import": importing, "parse": parsing}, rounds=3)
    _check_spans(trace, output)
    size = trace.stat().st_size
    what = f"importing {trace.name} ({size / 1e6:.0f} MB)"
    target = 3 if size > _LARGE_FOR_SPEED else None
    return Result(what, seconds["import"], "s", seconds["parse"], "orjson.loads", at_most=target)


def _speed_and_size(trace: Path) -> list[Result]:
    output = trace.with_suffix(".capture")
    speed = _speed(trace, output)
    size = sum(path.stat().st_size for path in output.rglob("*") if path.is_file())
    gzipped = len(gzip.compress(trace.read_bytes()))
    return [speed, Result("its capture", size, "B", gzipped, "its gzipped JSON", at_most=0.6)]


def _real_traces(directory: Path) -> list[Path]:
    traces = []
    for packed in sorted(PUBLIC_TRACES.glob("*.json.gz")):
        traces.append(directory / packed.stem)
        traces[-1].write_bytes(gzip.decompress(packed.read_bytes()))
    if importlib.util.find_spec("torch"):
        traces.append(directory / "transformer-on-cpu.json")
        output_of([sys.executable, "-c", _PROFILE, traces[-1]])
    return [trace for trace in traces if trace.stat().st_size > _LARGE]


def _write_launches(path: Path, events: int) -> None:
    with path.open("w") as file:
        file.write("[")
        for number in range(1, events // 2 + 1):
            shared = {"ph": "X", "tid": 7, "dur": 4.125, "args": {"correlation": number}}
            call = {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 9, "ts": number * 10}
            kernel = {"cat": "kernel", "name": f"k{number % 50}", "pid": 0, "ts": number * 10 + 5}
            file.write(f"{json.dumps(kernel | shared)},\n{json.dumps(call | shared)},\n")


def _growth(events: int, directory: Path) -> list[Result]:
    costs = []
    for count in (events // 4, events):
        trace, output = directory / "launches.json", directory / f"launches-{count}"
        _write_launches(trace, count)
        costs.append(_import(trace, output))
        check_arrived(int(output_of([sys.executable, "-c", _COUNT, output])), count)
    (few_seconds, few_memory), (seconds, memory) = costs
    return [
        Result(f"importing {events:,} events", events / seconds, "events/s"),
        Result("its CPU time", seconds, "s", few_seconds, "a quarter as many", at_most=5),
        Result("its peak memory", memory, "MiB", few_memory, "a quarter as many", at_most=1.5),
    ]


def run(scale: float) -> list[Result]:
    with scratch() as directory:
        results = [each for trace in _real_traces(directory) for each in _speed_and_size(trace)]
        generated = directory / "generated.json"
        write_training_trace(generated, int(_GENERATED_BYTES * scale))
        results.append(_speed(generated, directory / "generated"))
        return results + _growth(8 * max(1, int(_EVENTS * scale) // 8), directory)
