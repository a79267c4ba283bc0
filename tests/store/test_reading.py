"""The reader, `info` and `merge`."""

import json
import os
import shutil

import duckdb
import polars
import pyarrow
import pytest
from helpers import cli
from stored import KINDS, Sinks, read, rows_of, store, stream, with_open_span

from hrrstream import Batch, Capture, CaptureWarning, Error
from hrrstream.model._filter import Filter
from hrrstream.store.format._blobs import digest_of
from hrrstream.store.format._collectors import CollectorInfo, write_collector

pytestmark = pytest.mark.filterwarnings("error::hrrstream.CaptureWarning")


def info(*words):
    return [json.loads(line) for line in cli("info", "--json", *words).stdout.splitlines()]


def test_each_row_comes_once_from_three_kinds_of_file(tmp_path):
    batches = stream(5, 0, 5, 0)
    store(tmp_path, batches, KINDS)
    (tmp_path / "manifest.json").unlink()
    for path in (tmp_path, tmp_path / "example", tmp_path / "example/pid-1001"):
        capture = Capture(path)
        assert list(capture.records()) == rows_of(batches)
        assert capture.processes == [batches[-1].process]
        assert [(b.sequence, b.final) for b in capture.batches()] == [
            (b.sequence, b.final) for b in batches
        ]


@pytest.mark.parametrize("kind", KINDS)
def test_a_running_capture_is_seen_as_it_was_when_opened(tmp_path, kind):
    first, second, last = stream(5, 0, 5, pid=7)
    with Sinks(tmp_path, [kind]) as sinks:
        sinks.write(first, with_open_span(second, "stuck"))
        capture = Capture(tmp_path)
        sinks.write(last, *stream(1, process=2, pid=7))
    (process,) = capture.processes
    assert (process.events, process.complete) == (5, False)
    assert list(capture.records()) == rows_of([first])
    assert [(s.name, s.args) for s in capture.open_spans(process)] == [("stuck", {"step": 17})]
    assert Capture(tmp_path).open_spans(process) == []


def test_arrow_libraries_get_a_fresh_stream_each_time(tmp_path):
    store(tmp_path, stream(5, 5) + stream(3, process=2))
    events = Capture(tmp_path)
    assert pyarrow.table(events)["seq"].to_pylist() == [*range(10), *range(3)]
    assert polars.DataFrame(events).height == 13
    pairs = "select count(*) from events a join events b on a.seq = b.seq"
    assert duckdb.sql(pairs).fetchall() == [(19,)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_window_loads_only_its_batches(tmp_path, kind, monkeypatch):
    batches = stream(*[150] * 10)
    store(tmp_path, batches, [kind])
    rows, decode, decoded = rows_of(batches), Batch.decode, []
    monkeypatch.setattr(Batch, "decode", lambda frame: decoded.append(1) or decode(frame))
    window = Filter(start_ts=rows[295].ts, end_ts=rows[304].ts)
    assert list(Capture(tmp_path)._filtered(window).records()) == rows[295:305]
    assert len(decoded) == 2
    assert Capture(tmp_path).time_range() == (rows[0].ts, rows[-1].ts)


@pytest.mark.parametrize("kind", KINDS)
def test_a_window_keeps_an_earlier_span_that_never_ended(tmp_path, kind):
    first, last = stream(1, 100)
    unended = first._replace(table=with_open_span(first, "hung")._open_table)
    store(tmp_path, [unended, last], [kind])
    records = Capture(tmp_path)._filtered(Filter(start_ts=last.end_ts)).records()
    assert next(records).name == "hung"


def test_captures_that_overlap_are_read_as_one(tmp_path):
    batches = stream(5, 5, 5)
    store(tmp_path / "early", batches[:2])
    store(tmp_path / "late", [Batch._concat(batches)._from_seq(3)], ["arrow"])
    store(tmp_path / "some", [Batch._concat(batches)._filter(Filter(names=("step",)))])
    capture = Capture(*(tmp_path / name for name in ("some", "late", "early", "early")))
    assert list(capture.records()) == rows_of(batches)
    assert [(p.events, p.lost, p.complete) for p in capture.processes] == [(15, 0, True)]


def test_of_two_collectors_at_once_only_one_counts(tmp_path):
    store(tmp_path, stream(5, collector="a") + stream(8, collector="b"))
    with pytest.warns(CaptureWarning, match="two collectors recorded pid 1001 at once"):
        assert [process.events for process in Capture(tmp_path).processes] == [8]


def test_two_collectors_in_turn_both_count(tmp_path):
    later = [batch._shift_time(10**9) for batch in stream(8, collector="b")]
    store(tmp_path, stream(5, collector="a") + later)
    assert [process.events for process in Capture(tmp_path).processes] == [13]
    assert len(read(tmp_path)[0]) == 13


def test_a_copy_with_other_owners_and_modes_reads(tmp_path):
    store(tmp_path / "run", stream(5), KINDS)
    shutil.copytree(tmp_path / "run", tmp_path / "copy", copy_function=os.link)
    for path in (tmp_path / "copy").rglob("*"):
        path.chmod(0o555)
        if not os.geteuid():
            os.chown(path, 65534, 65534)
    assert read(tmp_path / "copy") == (rows_of(stream(5)), [])


def test_blobs_are_stored_once_and_verified(tmp_path):
    digest = digest_of(b"weights")
    blobs = {digest: b"weights", "../../evil": b"x", "0" * 64: b"mislabelled"}
    sinks = store(tmp_path, [batch._replace(blobs=blobs) for batch in stream(1, 1)], KINDS)
    (path,) = tmp_path.glob("*/*/blobs/*")
    assert "SHA-256" in sinks.warnings[0]
    assert Capture(tmp_path).blob(digest) == b"weights"
    with pytest.raises(Error, match="no blob"):
        Capture(tmp_path).blob("../manifest.json")
    path.write_bytes(b"weighty")
    with pytest.raises(Error, match="damaged"):
        Capture(tmp_path).blob(digest)


def test_what_is_not_a_capture_gets_one_line(tmp_path):
    (tmp_path / "trace.json").write_text("[]")
    for name, cause in [("absent", "No such"), ("trace.json", "import"), (".", "not a capture")]:
        (line,) = cli("info", tmp_path / name, status=1).stderr.splitlines()
        assert cause in line


def test_info(tmp_path):
    killed = stream(3, process=3, signal=9, exit_code=None, complete=False, lost=2, world_size=4)
    store(tmp_path, stream(5, 5, command=["\x1b[2Jpython"], world_size=4) + killed)
    lost = {"archive": {"stalled": 40}, "nats": {"overflow": 7}}
    record = CollectorInfo(
        id="contract", host="example", pid=1, ended_ts=1, sinks=[*lost], lost=lost
    )
    write_collector(tmp_path, record)
    text = cli("info", tmp_path).stdout
    for part in ("13 stored, 42 lost", "SIGKILL", "\\x1b[2J", "ranks 0, 2 of 4", "(overflow: 7)"):
        assert part in text
    rows = [(row["rank"], row["events"], row["lost"], row["complete"]) for row in info(tmp_path)]
    assert rows == [(1, 10, 0, True), (3, 3, 2, False)]
    assert [row["events"] for row in info(tmp_path, "--rank", "1", "--name", "step")] == [2]


def test_merge_keeps_rows_blobs_open_spans_and_gaps(tmp_path):
    digest = digest_of(b"weights")
    first, _, third = stream(4, 4, 4, ended=False)
    store(tmp_path / "a", [first._replace(blobs={digest: b"weights"}), with_open_span(third, "x")])
    store(tmp_path / "b", stream(5, 5, process=3, pid=1001), ["arrow"])
    cli("merge", tmp_path / "a", tmp_path / "b", "-o", tmp_path / "both")
    merged, apart = Capture(tmp_path / "both"), Capture(tmp_path / "a", tmp_path / "b")
    assert list(merged.records()) == list(apart.records())
    assert merged.processes == apart.processes
    assert (merged.lost, merged.blob(digest)) == (4, b"weights")
    assert [span.name for span in merged.open_spans(1)] == ["x"]


def test_merge_refuses_to_count_a_process_twice(tmp_path):
    a, b, out = (tmp_path / name for name in ("a", "b", "out"))
    store(a, stream(5, 5)[:1])
    store(b, stream(5, 5))
    assert "would count twice" in cli("merge", a, b, "-o", out, status=1).stderr
    assert not out.exists()
    assert "both an input" in cli("merge", a, "-o", a, "--append", status=2).stderr
    cli("merge", a, "-o", out)
    assert "would count twice" in cli("merge", b, "-o", out, "--append", status=1).stderr
    cli("merge", a, b, "-o", out, "--append", "--deduplicate")
    assert read(out) == (rows_of(stream(5, 5)), [])


@pytest.mark.parametrize("kind", KINDS)
def test_an_excerpt_keeps_seq_and_has_the_losses_of_the_original_and_no_others(tmp_path, kind):
    whole, part = tmp_path / "whole", tmp_path / "part"
    batches = stream(30, 30, 4, 30, 30, rank=0)
    del batches[2]
    store(whole, [*batches, *stream(50, process=2, rank=1)])
    lost = {"archive": {"no_space": 4, "stalled": 3}}
    record = CollectorInfo(
        id="contract", host="example", pid=1, ended_ts=1, sinks=[*lost], lost=lost
    )
    write_collector(whole, record)
    rows = rows_of(batches)
    name, start = rows[0].name, rows[40].ts
    expected = [row for row in rows if row.name == name and row.ts >= start]
    assert 0 < len(expected) < 80

    options = ["--name", name, "--rank", 0, "--start", f"@{start}", "--sink", kind]
    cli("merge", whole, "-o", part, *options)
    cli("merge", part, "-o", tmp_path / "again")
    cli("replay", part, "-o", tmp_path / "replayed", status=None)
    for path in (part, tmp_path / "again", tmp_path / "replayed"):
        excerpt = Capture(path)
        assert list(excerpt.records()) == expected
        assert excerpt.lost == 7 - 3 * (path.name == "replayed")  # It carries only batches.
        assert [(x.rank, x.events, x.lost) for x in excerpt.processes] == [(0, len(expected), 4)]
    together, [warning] = read(whole, part)
    assert together == read(whole)[0] and f"leaving out {part}" in warning


def test_an_excerpt_of_a_whole_capture_is_whole(tmp_path):
    store(tmp_path / "a", batches := stream(30, 30, 30))
    store(tmp_path / "a", [with_open_span(*stream(5, process=2, ended=False), "x")])
    cli("merge", tmp_path / "a", "-o", tmp_path / "end", "--start", f"@{rows_of(batches)[70].ts}")
    excerpt = Capture(tmp_path / "end")
    assert excerpt.lost == 0 and [x.complete for x in excerpt.processes if x.process == 1] == [True]
    assert [span.name for span in excerpt.open_spans(2)] == ["x"]
    assert "rotated" not in cli("info", tmp_path / "end").stdout
    (tmp_path / "end/example/pid-1001/events-0.hrrz").unlink()
    with pytest.warns(CaptureWarning, match="lacks its .hrrz file of 20 events"):
        assert Capture(tmp_path / "end").lost == 20
    said = cli("merge", tmp_path / "a", "-o", tmp_path / "none", "--name", "absent").stderr
    assert "no event passes" in said and read(tmp_path / "none") == ([], [])


@pytest.mark.parametrize("kind", KINDS)
def test_an_excerpt_of_many_batches_has_each_row_once(tmp_path, kind):
    rows = rows_of(batches := stream(3, 12_000, 3, 12_000, 2, 0, 11_000, 3))
    store(tmp_path / "a", batches)
    names = ["--name", "step", "--name", "link", "--name", "gemm", "--end", f"@{rows[-20].ts}"]
    cli("merge", tmp_path / "a", "-o", tmp_path / "part", "--sink", kind, *names)
    expected = [row for row in rows[:-19] if row.name in names]
    assert read(tmp_path / "part") == (expected, [])
    (process,) = Capture(tmp_path / "part").processes
    assert (process.events, process.lost, process.complete) == (len(expected), 0, True)


def test_merge_joins_what_import_noted(tmp_path):
    for name in "abc":
        event = {"ph": "X", "name": name, "ts": 1, "dur": 1, "pid": ord(name), "tid": 1}
        (tmp_path / f"{name}.json").write_text(json.dumps([event]))
        cli("import", f"{name}.json", "-o", name, cwd=tmp_path)
    cli("merge", "a", "b", "-o", "all", cwd=tmp_path)
    cli("merge", "b", "c", "-o", "all", "--append", "--deduplicate", cwd=tmp_path)
    files = json.loads((tmp_path / "all/import.json").read_text())["files"]
    assert [os.path.basename(file["path"]) for file in files] == ["a.json", "b.json", "c.json"]
