"""The events and processes tables, as other libraries see them."""

import gc
import json
import weakref

import duckdb
import msgspec
import pytest
from helpers import need_module

from hrrstream.model._batch import Batch
from hrrstream.model._errors import Error
from hrrstream.model._schema import (
    arrow_stream,
    batch_from_arrow,
    events_schema,
    processes_array,
)
from hrrstream.model._structs import Process, Record


@pytest.fixture
def pa():
    return need_module("pyarrow")


class Stream:
    def __init__(self, arrays):
        self.arrays = arrays

    def __arrow_c_stream__(self, requested_schema=None):
        return arrow_stream(events_schema(), self.arrays)


def records(rows):
    return [Record(**row | {"args": row["args"] and json.loads(row["args"])}) for row in rows]


def test_the_schema_is_the_documented_one(pa):
    described = [f"{f.name}:{f.type}{'?' * f.nullable}" for f in pa.schema(events_schema())]
    assert " ".join(described) == (
        "ts:int64 dur:int64? kind:string category:string name:string process:int64 seq:int64 "
        "pid:int64 tid:int64 rank:int64? track:string? id:int64? parent:int64? "
        "parent_process:int64? external:string? value:double? args:string?"
    )


@pytest.mark.parametrize("rows", [0, 1, 8, 9, 100])
def test_every_library_reads_the_same_rows(pa, varied, rows):
    batch = varied.slice(0, rows)
    table = pa.record_batch(batch)
    table.validate(full=True)
    assert records(table.to_pylist()) == list(batch)
    assert records(need_module("polars").DataFrame(batch).to_dicts()) == list(batch)
    result = duckdb.sql("select * from batch")
    assert records(
        dict(zip(result.columns, row, strict=True)) for row in result.fetchall()
    ) == list(batch)


def test_columns_that_no_row_uses_are_null(pa, build):
    table = pa.record_batch(build([{}] * 70, process=Process(process=1, host="node", pid=2)))
    table.validate(full=True)
    assert [column.null_count for column in table] == [70 * f.nullable for f in table.schema]


def test_a_column_outlives_its_batch_and_its_table(pa, build):
    names = pa.record_batch(build({"name": f"n{i}"} for i in range(1000)))["name"]
    gc.collect()
    pa.record_batch(build({"name": "other"} for _ in range(1000)))
    assert names.to_pylist() == [f"n{i}" for i in range(1000)]


def test_text_past_two_gibibytes_is_refused_whole_and_offered_in_pieces(pa, build):

    batch = Batch._concat([build([{"name": "k" * 2**20}] * 64)] * 33)
    with pytest.raises(Error, match=r"2 GiB of text; convert each piece of batch\.split\(\)"):
        batch.__arrow_c_array__()
    first = pa.RecordBatchReader.from_stream(batch).read_next_batch()
    assert 0 < first["name"].nbytes <= 2**26


def test_a_stream_takes_arrays_only_when_asked_and_lets_go_of_them(pa, varied):
    taken = []

    def batches():
        for number in range(3):
            taken.append(number)
            yield varied

    source = batches()
    alive = weakref.ref(source)
    reader = pa.RecordBatchReader.from_stream(Stream(source))
    assert taken == []
    assert reader.read_next_batch().num_rows == 100
    assert taken == [0]
    del source, reader
    assert alive() is None


def test_a_streams_failure_reaches_its_consumer(pa, varied):
    def batches():
        yield varied
        raise Error("the disk is gone")

    with pytest.raises(OSError, match=r"^Error: the disk is gone$"):
        pa.table(Stream(batches()))


def test_duckdb_reads_a_stream_from_its_own_threads(pa, varied):
    with duckdb.connect(config={"threads": 4}) as connection:
        connection.register("events", Stream([varied, pa.record_batch(varied)] * 50))
        query = "select count(*), sum((args->>'i')::int) from events"
        assert connection.sql(query).fetchall() == [(10_000, 100 * sum(range(0, 100, 5)))]


def test_arrow_becomes_the_same_batch_even_sliced_reordered_or_widened(pa, varied):
    def back(table):
        return list(batch_from_arrow(table, varied.process, "c1", 5))

    table = pa.record_batch(varied)
    assert back(table.slice(13, 50)) == list(varied)[13:63]
    assert back(table.take([1, 5, 70])) == [list(varied)[row] for row in (1, 5, 70)]
    assert back(table.select(table.schema.names[::-1]).append_column("new", table["ts"])) == list(
        varied
    )
    wide = [f.with_type(pa.large_string()) if f.type == pa.string() else f for f in table.schema]
    assert back(table.cast(pa.schema(wide))) == list(varied)
    assert back(pa.record_batch(varied._open_batch())) == varied.open_spans


def with_column(pa, batch, name, values):
    table = pa.record_batch(batch)
    return pa.record_batch(dict(zip(table.schema.names, table, strict=True)) | {name: values})


def test_rows_of_unknown_kinds_are_skipped(pa, build):
    batch = build([{}] * 3)
    table = with_column(pa, batch, "kind", ["mark", "sample", "mark"])
    assert [record.seq for record in batch_from_arrow(table, batch.process, "c1", 0)] == [0, 2]


def test_args_from_another_json_writer_are_understood(pa, build):
    batch = build([{}])
    text = ' { "a" : [ 1E2 , "\\ud83d\\ude00\\/\\b\\u00e9\\ud800\\u0041" ] , "b" : 1%s } ' % (
        "0" * 30
    )
    (record,) = batch_from_arrow(with_column(pa, batch, "args", [text]), batch.process, "c1", 0)
    assert record.args == {"a": [100.0, "😀/\bé\ufffdA"], "b": str(10**30)}


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("ts", 1.5, "the column ts has the wrong type"),
        ("dur", -5, "dur is -5 ns"),
        ("args", "[1]", "args is not a JSON object"),
        ("args", '{"a":1,}', "args is not valid JSON"),
        ("args", '{"a":"', "args is not valid JSON"),
        ("args", '{"a":1e999}', "args has a number that is malformed or out of range"),
        ("args", '{"a":' + "[" * 10_000, "args is nested too deeply"),
    ],
    ids=range(7),
)
def test_a_table_that_is_not_ours_is_refused(pa, build, name, value, cause):
    batch = build([{}])
    with pytest.raises(Error, match=cause):
        batch_from_arrow(with_column(pa, batch, name, [value]), batch.process, "c1", 0)


def test_a_table_without_a_needed_column_is_refused(pa, varied):
    with pytest.raises(Error, match="the column name is missing"):
        batch_from_arrow(pa.record_batch(varied).drop_columns("name"), varied.process, "c1", 0)


def test_every_library_reads_the_processes_table(pa, varied):
    ended = Process(process=2, host="b", pid=5, job="j", exit_code=0, complete=True, events=9)
    processes = processes_array([varied.process, ended])

    table = pa.table(processes)
    table.validate(full=True)
    expected = [msgspec.structs.asdict(process) for process in (varied.process, ended)]
    assert table.to_pylist(maps_as_pydicts="strict") == expected
    assert table.schema.names == list(Process.__struct_fields__)
    assert need_module("polars").DataFrame(processes).to_dicts() == expected
    query = "select threads[7], command[1] from processes"
    assert duckdb.sql(query).fetchall() == [("io", "job"), (None, None)]
    assert pa.table(processes_array([])).shape == (0, len(expected[0]))
