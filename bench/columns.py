"""A batch of marks, as the ring benchmarks emit them, on its way into a frame and into Arrow."""

import random
import time
from collections.abc import Callable

import zstandard

from bench.harness import Result, check_arrived, medians
from hrrstream import _native
from hrrstream.model._batch import Batch
from hrrstream.model._builder import BatchBuilder
from hrrstream.model._structs import Process

ROWS = 1 << 17


def marks() -> tuple[Batch, bytes]:
    """The batch, and the same events as rows of four words."""
    builder, plain = BatchBuilder(), bytearray()
    chance, ts = random.Random(0), time.time_ns()
    for i in range(ROWS):
        ts += chance.randint(15, 25)
        noise = chance.getrandbits(16)
        builder.add("mark", "user", f"event{i % 16}", ts, tid=1, args={"i": i, "noise": noise})
        for word in (ts, i % 16, i, noise):
            plain += word.to_bytes(8, "little")
    process = Process(process=1, host="bench", pid=1)
    return builder.finish(process, "bench", 0, first_seq=0), bytes(plain)


def run(scale: float) -> list[Result]:
    batch, plain = marks()
    frame = batch.encode()
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)

    def per_row(work: Callable[[], object], repeats: int = 20) -> Callable[[], float]:
        def trial() -> float:
            times = max(1, round(repeats * scale))
            start = time.perf_counter_ns()
            for _ in range(times):
                work()
            return (time.perf_counter_ns() - start) / (times * ROWS)

        return trial

    def encode_portably() -> None:
        _native.allow_vector_instructions(False)
        batch._replace().encode()
        _native.allow_vector_instructions(True)

    cost = medians(
        {
            "rows": per_row(lambda: compressor.compress(plain)),
            "encode": per_row(lambda: batch._replace().encode()),
            "portable": per_row(encode_portably),
            "decode": per_row(lambda: Batch.decode(frame)),
            "arrow": per_row(batch.__arrow_c_array__),
            "records": per_row(lambda: sum(1 for _ in batch), repeats=2),
        }
    )
    check_arrived(sum(record.args["i"] == record.seq for record in Batch.decode(frame)), ROWS)
    as_rows = "zstd level 1 on rows"
    return [
        Result("frame size", len(frame) / ROWS, "bytes/event", at_most=3.5),
        Result("encode a frame", cost["encode"], "ns/event", cost["rows"], as_rows),
        Result("the same without AVX2", cost["portable"], "ns/event", cost["rows"], as_rows),
        Result("decode a frame", cost["decode"], "ns/event"),
        Result("a batch into Arrow", cost["arrow"], "ns/event"),
        Result("a batch into Records", cost["records"], "ns/event"),
    ]
