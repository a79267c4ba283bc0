"""Readers step over the runs of batches that a long file's time index sums up."""

import random
import shutil

import pytest
from helpers import cli
from stored import KINDS, SUFFIX, Sinks, read, readings, rows_of, store

from hrrstream import Capture, CaptureWarning
from hrrstream.model._filter import Filter
from hrrstream.store.format import _time_index
from hrrstream.store.read import _events_file
from hrrstream.store.write import _appender, _file_writer
from hrrstream.transfer.repair._recovery import repair

BATCHES = [batch for batch in readings(250) if batch.sequence not in (70, 71)]
ROWS = rows_of(BATCHES)


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    """Four levels in a file of 250 batches, of which none is packed."""
    for module in (_time_index, _events_file, _file_writer):
        monkeypatch.setattr(module, "BATCHES_A_RUN", 4)
    monkeypatch.setattr(_time_index, "_RUNS_A_RUN", 3)
    monkeypatch.setattr(_appender, "_LOOSE_ROWS", 0)


@pytest.fixture
def walked(monkeypatch):
    """Gets an item for each frame or index entry that a reader looks at."""
    looks, unpack = [], _events_file.unpack_trailer
    monkeypatch.setattr(_events_file, "unpack_trailer", lambda *x: looks.append(1) or unpack(*x))
    return looks


def window(capture, first, last):
    return list(capture._filtered(Filter(start_ts=ROWS[first].ts, end_ts=ROWS[last].ts)).records())


def check_answers(output):
    capture = Capture(output)
    assert [(p.events, p.lost) for p in capture.processes] == [(248, 2)]
    assert capture.time_range() == (ROWS[0].ts, ROWS[-1].ts)
    assert [span.name for span in capture.open_spans(1)] == ["after 249"]
    assert window(capture, 240, 247) == ROWS[240:]
    return capture


@pytest.mark.parametrize("kinds", [*([kind] for kind in KINDS), ["archive", "arrow"]], ids=str)
def test_counts_windows_and_the_last_state_take_no_walk_over_the_file(tmp_path, kinds, walked):
    store(tmp_path, BATCHES, kinds)
    capture = check_answers(tmp_path)
    assert 0 < len(walked) < 80 * len(kinds)
    for first in random.Random(0).sample(range(240), 8):
        assert window(capture, first, first + 6) == ROWS[first : first + 7]
    (recording,) = capture._inventory.recordings
    assert rows_of(recording.batches(from_seq=200)) == ROWS[198:]
    assert rows_of(recording.batches_newest_first(end_ts=ROWS[99].ts)) == ROWS[99::-1]
    assert recording.has_gap_since(ROWS[69].ts) and not recording.has_gap_since(ROWS[70].ts)


@pytest.mark.parametrize("kind", ["archive", "arrow"])
def test_an_index_that_has_grown_since_shows_no_later_rows(tmp_path, kind):
    with Sinks(tmp_path, [kind]) as sinks:
        sinks.write(*BATCHES[:50])
        capture = Capture(tmp_path)
        sinks.write(*BATCHES[50:])
    assert capture.processes[0].events == 50 and window(capture, 45, 60) == ROWS[45:50]


def test_a_damaged_short_or_foreign_index_changes_no_answer(tmp_path):
    store(tmp_path / "other", readings(200))
    store(tmp_path / "run", BATCHES)
    (path,), (other,) = (list(tmp_path.glob(f"{x}/*/*/*.times")) for x in ("run", "other"))
    data = path.read_bytes()
    flips = [data[:at] + b"?" + data[at + 1 :] for at in range(9, len(data), 997)]
    for content in (*flips, data[:-1], data[:500], b"", bytes(len(data)), other.read_bytes()):
        path.write_bytes(content)
        check_answers(tmp_path / "run")


def test_damage_under_the_index_is_counted_once_it_is_read(tmp_path):
    store(tmp_path, BATCHES)
    with open(next(tmp_path.glob("*/*/*.hrrz")), "r+b") as file:
        file.write(b"damage")
    capture = Capture(tmp_path)
    assert len(capture.processes) == 1
    with pytest.warns(CaptureWarning, match="is damaged from byte 0"):
        assert list(capture.records()) == ROWS[1:]
        assert capture.lost == 3


def test_info_counts_the_damage_under_the_index(tmp_path):
    store(tmp_path, BATCHES)
    with open(next(tmp_path.glob("*/*/*.hrrz")), "r+b") as file:
        file.write(b"damage")
    shown = cli("info", tmp_path)
    assert "3 of 250 events" in shown.stdout and "is damaged from byte 0" in shown.stderr


def test_an_excerpt_counts_the_damage_under_the_index(tmp_path):
    store(tmp_path / "run", BATCHES)
    with open(next(tmp_path.glob("*/*/*/*.hrrz")), "r+b") as file:
        file.write(b"damage")
    cli("merge", tmp_path / "run", "--name", "loss", "-o", tmp_path / "excerpt")
    assert [(p.events, p.lost) for p in Capture(tmp_path / "excerpt").processes] == [(247, 3)]


@pytest.mark.parametrize("kind", ["archive", "arrow"])
def test_repair_makes_the_index_of_a_file_that_it_trims_anew(tmp_path, kind, walked):
    store(tmp_path / "whole", BATCHES, [kind])
    output = shutil.copytree(tmp_path / "whole", tmp_path / "cut")
    (path,) = output.glob(f"*/*/*.{SUFFIX[kind]}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    kept = read(output)[0]
    repair(output)
    walked.clear()
    assert 150 < Capture(output).processes[0].events == len(kept) and len(walked) < 50
    assert read(output) == (kept, [])


def test_rotation_deletes_an_index_with_its_file(tmp_path):
    store(tmp_path, readings(600), max_bytes=200_000)
    indexed = {path.stem for path in tmp_path.glob("*/*/*.times")}
    assert indexed and indexed <= {path.name for path in tmp_path.glob("*/*/*.hrrz")}
    assert "events-0.hrrz" not in indexed
