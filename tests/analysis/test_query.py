import csv
import io
import os
import subprocess

import pytest
from analysis.captures import HOSTILE, T0, json_rows, process, span, write
from helpers import HRRSTREAM, cli

import hrrstream as hs


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    rows = [span(HOSTILE, 1, 3, id=2, parent=1), span("step", 0, 10, id=1, args={"n": 7})]
    ranks = [process(n + 1, rank=n, command=["train"], threads={1: "main"}) for n in range(2)]
    return write(tmp_path_factory.mktemp("run"), *((rank, rows) for rank in ranks))


def test_sql_joins_tables_takes_parameters_and_outlives_its_capture(run):
    sql = """select p.rank, p.command[1], child.dur
        from events parent join processes p using (process)
        join events child on (child.process, child.parent) = (parent.process, parent.id)
        where parent.name = ? order by 1"""
    assert hs.open(run).sql(sql, ["step"]).fetchall() == [(0, "train", 3), (1, "train", 3)]


def test_json_has_args_as_an_object_and_exact_times(run):
    rows = json_rows("query", run, "from events order by rank, ts limit 2")
    assert [(r["ts"], r["name"], r["args"]) for r in rows] == [
        (T0, "step", {"n": 7}),
        (T0 + 1, HOSTILE, None),
    ]


def test_every_type_and_repeated_column_names_can_be_printed(run):
    sql = """select 1 a, 2 a, 1.5 d, 'nan'::double nan, make_timestamp_ns(ts) t, to_timestamp(0) z,
        interval 1 day i, 'x'::blob b, [1] l, {'k': 1} s, threads, 2::hugeint << 70 h
        from events join processes using (process) order by ts limit 1; -- the end"""
    [found] = json_rows("query", run, sql)
    assert found.pop("z").startswith(("1970", "1969"))
    assert found == {
        "a": 1,
        "a_1": 2,
        "d": 1.5,
        "nan": "NaN",
        "t": "2027-01-15 08:00:00.123456789",
        "i": "1 day",
        "b": "x",
        "l": [1],
        "s": {"k": 1},
        "threads": {"1": "main"},
        "h": 2**71,
    }
    assert len(cli("query", run, sql).stdout.splitlines()) == 2


def test_tables_and_csv_keep_names_as_text(run):
    sql = "select name, -dur as negative, track from events where rank = 0 order by dur"
    assert "\x1b" not in cli("query", run, "-", input=sql).stdout
    rows = list(csv.reader(io.StringIO(cli("query", run, sql, "--csv").stdout)))
    assert rows[0] == ["name", "negative", "track"]
    assert rows[1][0].startswith("'=1+1") and rows[1][1:] == ["-3", ""]


def test_a_file_of_sql_may_be_in_utf_16_and_other_bytes_are_refused(run):
    def ask(encoding):
        command = [*HRRSTREAM, "query", run, "-", "--json"]
        return subprocess.run(command, input="select 'é' e".encode(encoding), capture_output=True)

    assert ask("utf-16").stdout.decode() == '{"e":"é"}\n'
    assert ask("latin-1").stderr.endswith(b"save it as UTF-8\n")


def test_long_answers_stream_whole(run):
    lines = cli("query", run, "select * from range(10000)").stdout.split()
    assert lines == ["range", *map(str, range(10_000))]


@pytest.mark.parametrize(
    ("sql", "status", "cause"),
    [
        ("selec 1", 2, "syntax error"),
        ("select duration from events", 2, '"duration" not found'),
        ("from event", 2, "events"),
        ("from spans", 2, "spans does not exist! (`hrrstream query --help`"),
        (" ", 2, "empty"),
        ("select name::int from events", 1, "Conversion Error"),
        ("select 'KeyboardInterrupt'::int", 1, "Conversion Error"),
    ],
)
def test_a_bad_query_gets_one_line(run, sql, status, cause):
    [line] = cli("query", run, sql, status=status).stderr.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    "words",
    [
        ("query", "--csv", "select name from events where name = 'café世界'"),
        ("query", "--json", "select name from events"),
        ("summary", "--csv", "--name", "café*"),
        ("summary", "--json"),
        ("tail", "--json", "--from-start"),
    ],
)
def test_data_is_utf8_in_an_ascii_locale(tmp_path, words):
    write(tmp_path, [span("café世界", 0, 1)])
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert (
        "café世界" in cli(words[0], tmp_path, *words[1:], env=ascii_only, encoding="utf-8").stdout
    )


def test_several_captures_are_told_apart_also_where_they_share_a_process(tmp_path):
    before = write(tmp_path / "it's", [span("step", 0, 10)], [span("step", 0, 20)])
    after = write(tmp_path / "after", [span("step", 100, 5), span("step", 110, 6)])
    sql = "select capture, sum(dur) as ns from events group by capture order by ns"
    assert json_rows("query", before, after, sql) == [
        {"capture": str(after), "ns": 11},
        {"capture": str(before), "ns": 30},
    ]
    both = hs.open(after, before)
    sql = "select process, e.capture, p.capture from events e join processes p using (process)"
    assert both.sql(f"{sql} where dur = 20").fetchall() == [(2, str(before), str(before))]
    for table in ("events", "processes"):
        assert both.sql(f"from {table}").columns == [
            *hs.open(after).sql(f"from {table}").columns,
            "capture",
        ]
