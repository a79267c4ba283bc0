"""How small an imported PyTorch trace is, and how an import's time and memory grow."""

import gzip
import importlib.util
import json
import sys
from pathlib import Path

from bench.harness import HRRSTREAM, Result, check_arrived, output_of, scratch

PUBLIC_TRACES = Path(__file__).resolve().parents[2] / "shared" / "traces" / "kineto"
_LARGE = 5_000_000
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


def _size(trace: Path, directory: Path) -> list[Result]:
    data = trace.read_bytes()
    text = gzip.decompress(data) if trace.suffix == ".gz" else data
    if len(text) <= _LARGE:
        return []
    output = directory / f"{trace.name}.capture"
    _import(trace, output)
    spans = sum(event["ph"] == "X" for event in json.loads(text)["traceEvents"])
    sql = "select count(*) as spans from events where kind = 'span'"
    check_arrived(
        json.loads(output_of([*HRRSTREAM, "query", output, sql, "--json"]))["spans"], spans
    )
    size = sum(path.stat().st_size for path in output.rglob("*") if path.is_file())
    gzipped = len(gzip.compress(text))
    return [Result(f"{trace.name}, imported", size, "B", gzipped, "its gzipped JSON", at_most=0.6)]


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
        traces = sorted(PUBLIC_TRACES.glob("*.json.gz"))
        if importlib.util.find_spec("torch"):
            traces.append(directory / "transformer-on-cpu.json")
            output_of([sys.executable, "-c", _PROFILE, traces[-1]])
        results = [result for trace in traces for result in _size(trace, directory)]
        return results + _growth(8 * max(1, int(_EVENTS * scale) // 8), directory)
