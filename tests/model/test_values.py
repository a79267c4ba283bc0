"""Records, Arrow and JSON lines show each value in the same way."""

import json
import math
from pathlib import PurePosixPath

import orjson
import pytest
from helpers import need_module

from hrrstream.model._batch import Batch
from hrrstream.model._builder import BatchBuilder
from hrrstream.model._schema import batch_from_arrow

AWKWARD = '"\\\0\x1f\n\r\t\x7f\u2028é😀'
UNCHANGED = [None, True, 0, -(2**63), 2**64 - 1, 1.0, -0.0, 1e22, 5e-324, "", AWKWARD, [], {}]


def strict_loads(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        *((value, value) for value in UNCHANGED),
        (math.nan, "NaN"),
        (math.inf, "Infinity"),
        (-math.inf, "-Infinity"),
        (2**64, "18446744073709551616"),
        (-(2**63) - 1, "-9223372036854775809"),
        (b"\0\xff", "base64:AP8="),
        ("\udc80", "\\udc80"),
        ((1, 2), [1, 2]),
        ({1: 2, None: 3, 1.5: 4, b"k": 5}, {"1": 2, "null": 3, "1.5": 4, "base64:aw==": 5}),
        (PurePosixPath("/data"), "/data"),
    ],
    ids=ascii,
)
def test_a_value_is_shown_alike_everywhere(build, given, shown):
    batch = build([{"name": AWKWARD, "args": {AWKWARD: given, "inside": [given]}}])
    table = need_module("pyarrow").record_batch(batch)
    table.validate(full=True)
    (record,) = batch

    for args in (
        record.args,
        strict_loads(batch.jsonl())["args"],
        strict_loads(table["args"][0].as_py()),
        orjson.loads(orjson.dumps(record.args)),
        next(iter(Batch.decode(batch.encode()))).args,
        next(iter(batch_from_arrow(table, batch.process, "c1", 0))).args,
    ):
        assert repr(args) == repr({AWKWARD: shown, "inside": [shown]})
    assert record.name == table["name"][0].as_py() == AWKWARD


def test_a_counter_keeps_readings_that_json_has_no_number_for(build):
    readings = [math.nan, math.inf, -math.inf, 0.0, -0.0]
    batch = Batch.decode(build({"kind": "counter", "value": value} for value in readings).encode())

    assert repr([record.value for record in batch]) == repr(readings)
    assert repr(need_module("pyarrow").table(batch)["value"].to_pylist()) == repr(readings)
    written = [strict_loads(line)["value"] for line in batch.jsonl().splitlines()]
    assert written == ["NaN", "Infinity", "-Infinity", 0, 0]


def test_zero_and_the_empty_string_are_not_null(build):
    zero, null = build([{"kind": "span", "dur": 0, "track": "", "external": ""}, {"args": {}}])
    assert (zero.dur, zero.track, zero.external) == (0, "", "")
    assert (null.dur, null.track, null.external, null.args) == (None,) * 4


def test_a_key_may_change_type_and_place_from_row_to_row(build):
    given = [{"a": 1, "b": 2}, {"a": "x", "b": 2}, {"b": 1.5, "a": [1]}, {"b": 1}, {"a": 1, "b": 2}]
    assert repr([record.args for record in build({"args": args} for args in given)]) == repr(given)


def test_keys_that_read_the_same_keep_the_last_value(build):
    batch = build([{"args": {1: "number", "other": 0, "1": 2}}])
    assert b'"args":{"1":2,"other":0}' in batch.jsonl()


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"kind": "instant"}, "'instant' is not a kind"),
        ({"ts": 2**63}, "ts does not fit"),
        ({"parent": 2**64}, "parent does not fit"),
        ({"dur": -1}, "dur is -1 ns"),
        ({"value": 1}, "need a value"),
        ({"kind": "counter"}, "need a value"),
    ],
)
def test_a_refused_row_leaves_the_builder_as_it_was(varied, row, cause):
    builder = BatchBuilder()
    good = {"kind": "mark", "category": "user", "name": "a", "ts": 1}
    with pytest.raises(ValueError, match=cause):
        builder.add(**good | row, args={"n": 1, "lost": 1})
    builder.add(**good, args={"n": 2})

    batch = builder.finish(varied.process, "c1", 0, first_seq=0)
    assert [record.args for record in Batch.decode(batch.encode())] == [{"n": 2}]
    assert len(builder) == 0


def test_a_builder_starts_afresh_after_each_batch(varied):
    builder = BatchBuilder()
    for seq, args in enumerate([{"a": 1, "b": "x"}, {"b": "y"}, {"a": 2}]):
        builder.add("mark", "user", f"name{seq}", 0, args=args)
        (record,) = builder.finish(varied.process, "c1", seq, first_seq=seq)
        assert (record.seq, record.name, record.args) == (seq, f"name{seq}", args)


def test_a_list_that_holds_itself_is_cut(build):
    loop = []
    loop.append(loop)
    expected = b"[" * 64 + b'"<nested too deeply>"' + b"]" * 64
    assert b'{"loop":' + expected in build([{"args": {"loop": loop}}]).jsonl()


def test_integers_of_every_length_are_written_exactly(build):
    edges = [
        sign * 10**power + step for sign in (1, -1) for power in range(19) for step in (-1, 0, 1)
    ]
    numbers = [*edges, *range(0, 10**8, 10_001), 2**63 - 1, -(2**63)]
    lines = build({"ts": n, "args": {"a key longer than a word": n}} for n in numbers).jsonl()
    rows = map(strict_loads, lines.splitlines())
    assert [(row["ts"], *row["args"].values()) for row in rows] == [(n, n) for n in numbers]
