"""Captures that earlier releases wrote still open. Their recipes are in fixtures, beside them."""

import json
import os
import shutil
import subprocess

import pyarrow
import pytest
from helpers import ROOT, cli

import hrrstream as hs
from hrrstream.store.format._layout import VERSION
from hrrstream.store.format._manifest import RankRun

FIXTURES = ROOT / "tests/project/fixtures"
KINDS_1 = FIXTURES / "kinds-1"
PROCESS = 1412288162286750

pytestmark = pytest.mark.filterwarnings("error::hrrstream.CaptureWarning")


def test_every_format_version_has_a_fixture():
    present = {path.name for path in FIXTURES.glob("format-*")}
    assert present == {f"format-{version}" for version in range(1, VERSION + 1)}


@pytest.fixture(params=[(), ("*.hrrz",), ("*.arrows", "*.idx")], ids=["both", "arrow", "archive"])
def format_1(request, tmp_path):
    left_out = shutil.ignore_patterns(*request.param)
    return shutil.copytree(FIXTURES / "format-1", tmp_path / "run", ignore=left_out)


def test_format_1_rows(format_1):
    rows = list((capture := hs.open(format_1)).records())
    assert [row.seq for row in rows] == list(range(115))
    assert {(row.process, row.pid, row.rank) for row in rows} == {(PROCESS, 14, 1)}
    assert [(row.ts - 1798216246 * 10**9, row.dur) for row in (*rows[:5], rows[-1])] == [
        (471976077, None),
        (471948486, 30116),
        (472002988, None),
        (471838359, 166933),
        (472018646, 1500),
        (798201035, None),
    ]
    assert [(x.kind, x.category, x.name, x.id, x.parent, x.external) for x in rows[:6]] == [
        ("mark", "user", "rows", None, 4, "req-1"),
        ("span", "db", "query", 4, 2, "req-1"),
        ("counter", "user", "depth", None, 2, "req-1"),
        ("span", "user", "request", 2, None, "req-1"),
        ("span", "user", "compute", 6, None, None),
        ("link", "user", "link", 6, 2, "req-1"),
    ]
    named = {row.name: row for row in rows}
    assert named["rows"].args == {"shape": [2, 3], "meta": {"key": None}, "big": -(2**63)}
    assert named["query"].args == {"ratio": 0.25, "cached": False, "note": "naïve ☃"}
    assert named["request"].args == {"path": "/cart", "retries": 2, "status": 200}
    assert (named["depth"].value, named["compute"].track) == (7.5, "worker-3")
    assert [row.args["i"] for row in rows if row.name == "tick"] == list(range(100))
    assert (named["blob"].kind, named["blob"].value) == ("loss", 1)
    assert (named["never ended"].dur, named["never ended"].args) == (None, {"step": 17})
    assert capture.blob(named["saved"].args["digest"]) == b"weights"
    assert pyarrow.table(capture)["ts"].to_pylist() == [row.ts for row in rows]


def test_format_1_process(format_1):
    [process] = (capture := hs.open(format_1)).processes
    assert (process.host, process.command) == ("example", ["python", "job.py"])
    assert (process.rank, process.world_size, process.threads) == (1, 2, {14: "python"})
    assert (process.exit_code, process.signal, process.complete) == (0, None, False)
    assert (process.events, process.lost, capture.lost) == (115, 1, 1)
    [state] = map(json.loads, cli("status", format_1, "--json").stdout.splitlines())
    assert (state["alive"], [span["name"] for span in state["open"]]) == (False, ["never ended"])


def test_format_1_json_lines():
    rows = list((capture := hs.open(KINDS_1 / "jsonl")).records())
    assert [row.seq for row in rows] == list(range(116))
    assert {(row.process, row.pid, row.rank) for row in rows} == {(8760900042636748, 19, 1)}
    assert [(x.kind, x.name, x.ts - 1798374681 * 10**9, x.dur, x.parent) for x in rows[:5]] == [
        ("mark", "rows", 509431248, None, 4),
        ("span", "query", 509399706, 35058, 2),
        ("counter", "depth", 509448855, None, 2),
        ("span", "request", 509288896, 164111, None),
        ("span", "compute", 509466345, 1500, None),
    ]
    named = {row.name: row for row in rows}
    assert named["rows"].args == {"shape": [2, 3], "meta": {"key": None}, "big": -(2**63)}
    assert named["query"].args == {"ratio": 0.25, "cached": False, "note": "naïve ☃"}
    assert (named["depth"].value, named["compute"].track) == (7.5, "worker-3")
    assert [row.args["i"] for row in rows if row.name == "tick"] == list(range(100))
    assert (named["never ended"].dur, named["never ended"].args) == (None, {"step": 17})
    assert capture.blob(named["saved"].args["digest"]) == b"weights"
    [process] = capture.processes
    assert (process.exit_code, process.events, process.lost, capture.lost) == (0, 116, 1, 1)


def test_format_1_excerpt():
    rows = list((capture := hs.open(KINDS_1 / "excerpt")).records())
    original = list(hs.open(KINDS_1 / "jsonl").records())
    assert [row.name for row in rows] == ["rows", "query", "saved"]
    assert rows == [original[seq] for seq in (0, 1, 106)]
    assert capture.blob(rows[-1].args["digest"]) == b"weights"
    # The one loss is the original's. The rows that the filter left out are no losses.
    assert ([process.events for process in capture.processes], capture.lost) == ([3], 1)


def test_format_1_rotated(tmp_path):
    subprocess.run(["tar", "-xf", KINDS_1 / "rotated.tar.gz", "-C", tmp_path], check=True)
    *ticks, main = (capture := hs.open(tmp_path / "rotated")).records()
    assert [(row.seq, row.args["i"]) for row in ticks] == [(i, i) for i in range(1300, 2000)]
    assert (main.name, main.seq, main.dur) == ("main", 2000, 517609905)
    assert ([process.events for process in capture.processes], capture.lost) == (
        [701, *[0] * 64],
        0,
    )
    said = "1,370 earlier events of 71 processes were rotated away, 6 of those altogether"
    assert said in cli("info", tmp_path / "rotated", "--verify").stdout


def test_format_1_time_index_and_sync_log(tmp_path):
    subprocess.run(["tar", "-xf", FIXTURES / "slow-1.tar.gz", "-C", tmp_path], check=True)
    os.utime(next(tmp_path.glob("run/*/collector-*")), (0, 0))  # Its heartbeat is long over.
    capture = hs.open(tmp_path / "run")
    with pytest.warns(hs.CaptureWarning, match="cut short"):
        rows = [(row.pid, row.value) for row in capture.records()]
    counts = {21: 142, 22: 5, 23: 5}
    assert sorted(rows) == [(pid, n) for pid, count in counts.items() for n in range(count)]
    (file,) = capture._inventory.recordings[0].directories[0].files
    total = next(file.scan(pytest.fail, lambda _: True))
    assert (total.first_seq, total.next_seq, total.rows) == (0, 127, 127)  # One batch has no rows.


def test_format_1_name_index_and_what_the_manifest_knows_of_rows(tmp_path):
    subprocess.run(["tar", "-xf", FIXTURES / "indexed-1.tar.gz", "-C", tmp_path], check=True)
    capture = hs.open(tmp_path / "run")
    (directory,) = capture._inventory.recordings[0].directories
    entries = [(seq, x.next_seq, x._table.names()) for seq, x in directory.files[0].outlines()]
    assert entries == [(0, 300_000, ["tick"]), (300_000, 300_002, ["save", "OSError"])]
    assert directory.manifest.crashes == [300_001]
    assert directory.manifest.latest_rank == RankRun(3, 0, 300_002)
    saves = capture.sql("select seq from events where category = 'io' and rank = 3")
    assert saves.fetchall() == [(300_000,)]
    assert capture.sql("select count(*) from events").fetchall() == [(300_002,)]


def test_format_1_import(tmp_path):
    rows = (capture := hs.open(KINDS_1 / "import")).records()
    assert [(x.kind, x.name, x.ts, x.dur, x.id, x.parent, x.value, x.args) for x in rows] == [
        ("span", "epoch", 1_000_000, 500_000, 1, None, None, None),
        ("span", "read", 1_100_000, 20_500, 2, 1, None, {"file": "naïve ☃"}),
        ("mark", "done", 1_600_000, None, None, None, None, None),
        ("counter", "queue", 1_700_000, None, None, None, 3, None),
    ]
    [process] = capture.processes
    assert (process.host, process.pid, process.command) == ("imported", 7, ["trainer"])
    assert (process.threads, process.complete, capture.lost) == ({8: "loader"}, True, 0)
    cli("merge", KINDS_1 / "import", "-o", tmp_path / "copy")
    [file] = json.loads((tmp_path / "copy/import.json").read_text())["files"]
    assert (file["path"], file["format"]) == ("trace.json", "Chrome trace")
