"""Frames give back exactly what went in, compactly."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hrrstream import _native
from hrrstream.model._batch import Batch
from hrrstream.model._errors import Error
from hrrstream.model._frame import COMPACT_LEVEL, MAX_ROWS, read_header
from hrrstream.model._schema import batch_from_arrow

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
INT64 = st.integers(-(2**63), 2**63 - 1)
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | FLOATS | st.text(),
    lambda inner: st.lists(inner, max_size=20) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)
IDS = st.none() | st.integers(1, 2**53 - 1)
COMMON = {
    "category": st.sampled_from(["user", ""]),
    "name": st.text(max_size=3),
    "ts": INT64,
    "dur": st.none() | st.integers(0, 2**63 - 2),
    "tid": INT64,
    "track": st.none() | st.text(max_size=2),
    "id": IDS,
    "parent": IDS,
    "parent_process": IDS,
    "external": st.none() | st.text(max_size=2),
    "args": st.none() | st.dictionaries(st.text(max_size=1), VALUES, min_size=1, max_size=3),
}
ROWS = st.fixed_dictionaries(
    COMMON | {"kind": st.sampled_from(["span", "mark", "link", "retire"]), "value": st.none()}
) | st.fixed_dictionaries(COMMON | {"kind": st.sampled_from(["counter", "loss"]), "value": FLOATS})


def wrapped(number):
    return (number + 2**63) % 2**64 - 2**63


@st.composite
def columns(draw):
    """Columns of the sorts that choose each encoding, at lengths around each boundary."""
    chance = random.Random(draw(st.integers(0, 2**32)))
    count = draw(st.sampled_from([1, 2, 15, 16, 17, 31, 33, 511, 513, 514, 1100, 4097]))
    bits = draw(st.sampled_from([0, 1, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 56, 63, 64]))
    lowest = draw(st.sampled_from([0, -(2**bits // 2), -(2**bits)]))
    values = [lowest + chance.getrandbits(bits) for _ in range(count)]
    if draw(st.booleans()):
        values = list(itertools.accumulate(values))
    base, unit = draw(INT64), draw(st.sampled_from([1, 1, 1000, 2**40]))
    values = [wrapped(base + unit * value) for value in values]
    for outlier in draw(st.lists(INT64, max_size=2)):
        values[chance.randrange(count)] = outlier
    nulls = draw(st.sampled_from([0, 0, 0.5, 0.99]))
    return [0 if chance.random() < nulls else value for value in values]


@settings(seeded, max_examples=60)
@given(rows=st.lists(ROWS, max_size=24))
def test_any_rows_come_back_from_a_frame_and_from_arrow(build, rows):
    batch = build(rows, first_seq=10)
    identity = {"process": batch.process.process, "pid": 41, "rank": 3}
    expected = [row | identity | {"seq": seq} for seq, row in enumerate(rows, 10)]

    from_arrow = batch_from_arrow(batch, batch.process, "c1", 5)
    for copy in (batch, Batch.decode(batch.encode()), from_arrow):
        records = [msgspec.structs.asdict(record) for record in copy]
        assert records == expected
        assert [repr(r["args"]) for r in records] == [repr(r["args"]) for r in expected]


@settings(seeded, max_examples=250)
@given(values=columns())
def test_any_column_comes_back_and_both_paths_write_the_same_bytes(build, values):
    batch = build({"ts": n, "id": n, "name": str(n % 300), "args": {"n": n}} for n in values)
    frames = set()
    for vectors in (False, True):
        _native.allow_vector_instructions(vectors)
        frames.add(frame := batch._replace().encode())
        decoded = [(r.ts, r.id or 0, r.name, r.args["n"]) for r in Batch.decode(frame)]
        assert decoded == [(n, n, str(n % 300), n) for n in values]
    assert len(frames) == 1


@pytest.mark.parametrize("level", [1, COMPACT_LEVEL])
def test_a_frame_holds_all_but_the_blobs(varied, level, either_path):
    batch = varied._replace(blobs={"digest": b"payload"})
    copy = Batch.decode(bytearray(batch.encode(level)))

    assert list(copy) == list(batch)
    assert (copy.process, copy.collector, copy.sequence) == (batch.process, "c1", 5)
    assert [(span.name, span.seq) for span in copy.open_spans] == [("step1", -1), ("main", -1)]
    assert (copy.final, copy.blobs) == (True, {})


def test_the_header_describes_the_frame(build, varied):
    frame = varied.encode()
    header = read_header(frame + b"the next frame")
    assert (header.size, header.rows, header.open_spans) == (len(frame), 100, 2)
    assert (header.first_seq, header.next_seq, header.final) == (1000, 1100, True)
    assert header.start_ts == min(r.ts for r in varied) == varied.start_ts
    assert header.end_ts == max(r.ts + (r.dur or 0) for r in varied) == varied.end_ts

    empty = read_header(build([], first_seq=9).encode())
    assert (empty.first_seq, empty.next_seq, empty.start_ts, empty.end_ts) == (9, 9, None, None)


def test_the_header_tells_of_unended_spans(build):
    assert not read_header(build([{"kind": "span", "dur": 5}, {}]).encode()).unended
    assert read_header(build([{"kind": "span"}]).encode()).unended


def test_marks_with_two_integers_take_under_three_and_a_half_bytes(build, either_path):
    chance = random.Random(1)
    times = itertools.accumulate((chance.randint(15, 25) for _ in range(65535)), initial=10**18)
    batch = build(
        {
            "name": f"e{chance.randrange(16)}",
            "ts": ts,
            "args": {"i": i, "r": chance.getrandbits(16)},
        }
        for i, ts in enumerate(times)
    )
    frame = batch.encode()
    assert len(frame) / len(batch) < 3.2
    assert Batch.decode(frame).jsonl() == batch.jsonl()


def test_times_that_were_microseconds_cost_no_more_than_microseconds(build):
    chance = random.Random(2)
    times = list(itertools.accumulate(chance.randrange(200) for _ in range(5000)))
    coarse, fine = (build({"ts": ts * unit} for ts in times).encode() for unit in (1, 1000))
    assert len(fine) < len(coarse) + 32


def test_a_frame_of_one_row_is_small(build):
    assert len(build([{"ts": 10**18, "args": {"step": 1}}]).encode()) < 256


def test_frames_one_after_another_are_valid_zstd(varied):
    def content(data):
        return zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read()

    assert b"step4" in content(varied.encode())
    assert content(varied.encode() * 2) == content(varied.encode()) * 2


def test_a_process_with_undecodable_text_is_still_stored(build, varied):
    process = msgspec.structs.replace(varied.process, command=["caf\udce9"], threads={1: "\ud800"})
    stored = Batch.decode(build([], process=process).encode()).process
    assert (stored.command, stored.threads) == (["caf\\udce9"], {1: "\\ud800"})


def test_threads_encode_and_decode_at_once(build):
    batches = [build({"ts": i * n, "args": {"n": n}} for i in range(3000)) for n in range(8)]

    def survives(batch):
        return Batch.decode(batch._replace().encode()).jsonl() == batch.jsonl()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(survives, batches * 10))


def test_what_could_not_be_read_back_is_not_written(build):
    part = build([{}] * 4096)
    with pytest.raises(Error, match="4,194,304 rows; slice the batch"):
        Batch._concat([part] * (MAX_ROWS // 4096 + 1)).encode()
    with pytest.raises(Error, match="from 1 to 22"):
        part.encode(23)
