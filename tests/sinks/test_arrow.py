"""The Arrow sink's own record batch messages, as other programs read them."""

import io
import itertools
import random

import duckdb
import nanoarrow
import polars
import pyarrow
import pytest
import zstandard
from stored import read, rows_of, store, stream

from hrrstream import Process, UsageError
from hrrstream.model._builder import BatchBuilder
from hrrstream.sinks import ArchiveSink, ArrowSink


def build(rows):
    builder = BatchBuilder()
    for row in rows:
        builder.add(**{"kind": "mark", "category": "c", "name": "event", "ts": 0} | row)
    return builder.finish(Process(process=2**52 + 1, host="node", pid=41), "c1", 0, first_seq=250)


def read_back(batches):
    """Checks the stream with each reader, and gives its size."""
    sink = ArrowSink()
    data = b"".join([sink.header(), *map(sink.encode, batches), sink.footer])
    expected = pyarrow.Table.from_batches(map(pyarrow.record_batch, batches))

    table = pyarrow.ipc.open_stream(data).read_all()
    table.validate(full=True)
    assert table.equals(expected)
    assert polars.read_ipc_stream(data).equals(polars.from_arrow(expected))
    # This is how the first release reads them.
    assert pyarrow.table(nanoarrow.ArrayStream.from_readable(io.BytesIO(data))).equals(expected)
    scanned = duckdb.from_arrow(pyarrow.ipc.open_stream(data)).aggregate("max(ts), count(args)")
    assert (
        scanned.fetchall() == duckdb.from_arrow(expected).select("max(ts), count(args)").fetchall()
    )
    return len(data)


@pytest.mark.parametrize("features", [zstandard.backend_features, set()], ids=["wheel", "system"])
def test_compressed_batches_read_back_as_they_were(monkeypatch, features):
    monkeypatch.setattr(zstandard, "backend_features", features)
    batches = [batch for batch in stream(1, 7, 8, 9, 20_000) if len(batch)]
    assert read_back(batches) < 0.4 * sum(pyarrow.record_batch(x).nbytes for x in batches)


def test_constant_columns_of_any_length():
    """A repeat's length is coded in ranges, and a long one is cut into blocks of 128 KiB."""
    whole = build([{}] * 300)
    lengths = [2**bits + extra for bits in range(9, 18) for extra in range(6)]
    for _ in range(9):
        whole = whole._concat([whole, whole])
    read_back([whole.slice(0, rows) for rows in (*range(1, 300), *lengths[2::3], *lengths[-6:])])
    read_back([build([{"name": "n" * size}] * 40) for size in (0, 4096, 4097)])


def test_numbers_whatever_bytes_they_share():
    chance = random.Random(1)

    def walk(count, bits, jumps):
        value = chance.getrandbits(62)
        for _ in range(count):
            changed = chance.randrange(63) if chance.random() < jumps else bits
            value ^= chance.getrandbits(changed)
            yield value

    def rows(count, bits, jumps):
        for word in walk(count, bits, jumps):
            yield {"ts": word, "tid": -word, "kind": "span", "dur": word >> 8, "id": word >> 10}

    cases = list(itertools.product(range(0, 56, 8), (0, 0.01, 0.3)))
    batches = [build(rows(count, *case)) for case in cases for count in (2, 5, 31, 33, 300)]
    # The way to write a column is chosen again every few thousand rows.
    batches.append(build(itertools.chain(*(rows(1500, *case) for case in cases))))
    read_back(batches)


@pytest.mark.parametrize("rows", [100, 6000])
@pytest.mark.parametrize("field", [-(2**63), 0.5, "text", [1, None]])
def test_columns_that_few_rows_use(rows, field):
    def row(i):
        if i % 1100 > 40 or i > rows - 9:
            return {}
        used = {"track": "t" * (i % 3), "external": f"x{i}", "parent": i, "parent_process": i % 2}
        return used | {"kind": "counter", "value": i / 3, "args": {"i": i, "k" * i: field}}

    batch = build(map(row, range(rows)))
    read_back([batch, batch.slice(50, 60), batch.slice(3, -3)])


def test_a_busy_jobs_marks_take_under_40_bytes(tmp_path):
    chance, count = random.Random(0), 20_000
    times = itertools.accumulate(chance.choices(range(10, 200), k=count), initial=1_800 * 10**15)
    fields = ({"a": 10**7 + i, "b": chance.getrandbits(16)} for i in range(count))
    batch = build(
        {"name": f"event{i % 16}", "category": "user", "ts": ts, "tid": 42, "args": args}
        for i, ts, args in zip(range(count), times, fields, strict=False)
    )
    assert read_back([batch]) < 40 * count
    store(tmp_path, [batch], ["arrow"], collector="c1")
    assert read(tmp_path)[0] == rows_of([batch])


@pytest.mark.parametrize("level", [0, 23, "3"])
def test_an_archive_level_is_refused_before_any_batch_depends_on_it(level):
    with pytest.raises(UsageError, match="from 1 to 22"):
        ArchiveSink(level)
