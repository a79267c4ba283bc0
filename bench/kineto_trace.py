"""Writes a trace of a training job with the events, fields and layout of PyTorch's profiler."""

import itertools
import random
from collections.abc import Iterator
from pathlib import Path

_OPERATORS = 150
_KERNELS = 80
_LAYERS = 400
_PID, _FORWARD_TID, _BACKWARD_TID, _STREAM = 4100, 4100, 4180, 7
_KERNEL_NAME = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::Functor{0}<float>, "
    "std::array<char*, 2ul> >(int, at::native::Functor{0}<float>, std::array<char*, 2ul>)"
)


def write_training_trace(path: Path, size: int) -> None:
    """Writes events until the file has about `size` bytes."""
    with path.open("w") as file:
        written = file.write('{\n  "schemaVersion": 1,\n  "traceEvents": [\n')
        for event in _events():
            if written > size:
                file.write(f'{event}\n  ],\n  "baseTimeNanoseconds": 1727743122000000000\n}}')
                return
            written += file.write(f"{event},\n")


def _events() -> Iterator[str]:
    rng = random.Random(0)
    layers = [(rng.randrange(_OPERATORS), rng.randrange(_KERNELS)) for _ in range(_LAYERS)]
    now, numbers = 5_000_000_000_000.0, itertools.count(1)
    for step in itertools.count():
        for tid, order in ((_FORWARD_TID, 1), (_BACKWARD_TID, -1)):
            for layer, (operator, kernel) in list(enumerate(layers))[::order]:
                number, now = next(numbers), now + rng.uniform(40, 60)
                shape = [32, 256, 64 << layer % 5]
                args = (
                    f'"External id": {number}, "Record function id": 0, "Ev Idx": {number}, '
                    f'"Input type": ["float", "Scalar"], "Input Dims": [{shape}, []]'
                )
                yield _span("cpu_op", f"aten::op{operator}", tid, now, rng.uniform(25, 35), args)
                yield _span("cpu_op", "aten::empty", tid, now + 2, rng.uniform(1, 4), args)
                if layer % 4 == 0:
                    phase = "s" if order == 1 else "f"
                    yield _arrow(phase, "fwdbwd", step * _LAYERS + layer, tid, now)
                yield from _launch(rng, kernel, number, tid, now + 10)


def _launch(rng: random.Random, kernel: int, number: int, tid: int, ts: float) -> Iterator[str]:
    ids, start = f'"External id": {number}, "correlation": {number}', ts + rng.uniform(12, 18)
    args = (
        f'{ids}, "queued": 0, "device": 0, "context": 1, "stream": {_STREAM}, '
        f'"registers per thread": {16 + kernel}, "shared memory": 0, '
        f'"blocks per SM": {kernel / 7:f}, "warps per SM": {kernel / 1.75:f}, '
        f'"grid": [{kernel * 8 + 1}, 1, 1], "block": [128, 1, 1], "est. achieved occupancy %": 40'
    )
    yield _span("kernel", _KERNEL_NAME.format(kernel), _STREAM, start, rng.uniform(2, 30), args)
    yield _arrow("f", "ac2g", number, _STREAM, start)
    call = f'{ids}, "cbid": 211'
    yield _span("cuda_runtime", "cudaLaunchKernel", tid, ts, rng.uniform(3, 9), call)
    yield _arrow("s", "ac2g", number, tid, ts)


def _place(tid: int) -> str:
    return f'"pid": {0 if tid == _STREAM else _PID}, "tid": {tid}'


def _span(category: str, name: str, tid: int, ts: float, dur: float, args: str) -> str:
    return (
        f'  {{\n    "ph": "X", "cat": "{category}", "name": "{name}", {_place(tid)},\n'
        f'    "ts": {ts:.3f}, "dur": {dur:.3f},\n    "args": {{\n      {args}\n    }}\n  }}'
    )


def _arrow(phase: str, category: str, number: int, tid: int, ts: float) -> str:
    binding = ', "bp": "e"' * (phase == "f")
    return (
        f'  {{\n    "ph": "{phase}", "id": {number}, {_place(tid)}, "ts": {ts:.3f},\n'
        f'    "cat": "{category}", "name": "{category}"{binding}\n  }}'
    )
