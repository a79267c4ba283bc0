"""The report's timeline is the same however a process's rows were cut into batches and read."""

import json
import random
import threading

import pytest
from analysis.captures import T0, kernel, row, span, write
from helpers import cli

import hrrstream as hs
from hrrstream.analysis._selection import Selection
from hrrstream.analysis._summary import summarize
from hrrstream.analysis.report import _report
from hrrstream.analysis.report._drawing import Drawing
from hrrstream.diagnosis._report import analyse
from hrrstream.live._stored import current_states
from hrrstream.model._filter import Filter

STILL_OPEN = [span("main", -5, None, id=9999, args={"dur": "open"})]


def disordered_rows():
    """Each span has its duration among its fields. Many start together, some long before."""
    chance, rows = random.Random(3), []
    for n in range(3000):
        dur = chance.choice([1, 1, 7, 30, chance.randrange(2000), chance.randrange(40_000)])
        start, fields = (10 * n - dur) // 20 * 20, [{"dur": dur}, {"x": "y", "dur": dur}]
        others = {"id": n + 1, "args": chance.choice(fields), "tid": chance.randrange(3)}
        rows.append(chance.choice([span, span, kernel])(f"name{n % 7}", start, dur, **others))
        if n % 50 == 0:
            rows += row("mark", "seen", start), row("counter", "depth", start, value=float(n))
            rows += (
                row("loss", "full", start, value=2.0),
                row("link", "link", start, id=n + 1, parent=1),
            )
    return rows


def drawn(run, blocks, wanted, **options):
    selection = Selection(hs.open(run), wanted, **options)
    states = current_states(selection.capture)
    line = json.loads(Drawing(selection, states, tuple, selection.window(), blocks).lines)
    keys = line.pop("keys")  # They are numbered as they are first needed.
    for lone in (each["lone"] for each in line["rows"]):
        numbers = lone["keys"] if isinstance(lone.get("keys"), list) else [lone.get("keys", 0)]
        lone["keys"] = [keys[number - 1] if number > 0 else number for number in numbers]
    return line


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    rows = disordered_rows()
    return [
        write(tmp_path_factory.mktemp("cut"), rows, batch_rows=size, open_spans=STILL_OPEN)
        for size in (len(rows), 11)
    ]


@pytest.mark.parametrize("blocks", [400, 10_000])
@pytest.mark.parametrize("wanted", [None, Filter(categories=("user",), end_ts=T0 + 20_000)])
def test_late_rows_and_a_scratch_file_change_nothing(runs, blocks, wanted):
    whole, cut = runs
    expected = drawn(whole, blocks, wanted)
    assert drawn(cut, blocks, wanted) == expected
    assert drawn(cut, blocks, wanted, sort_memory=2000) == expected


@pytest.mark.parametrize("blocks", [400, 10_000])
@pytest.mark.parametrize("wanted", [None, Filter(categories=("user",), end_ts=T0 + 20_000)])
@pytest.mark.parametrize("room", [{}, {"sort_memory": 2000}])
def test_arrow_files_are_drawn_as_archives_are(runs, tmp_path, blocks, wanted, room):
    cli("merge", runs[0], "-o", tmp_path / "arrow", "--sink", "arrow")
    assert not list(tmp_path.rglob("*.hrrz"))
    assert drawn(tmp_path / "arrow", blocks, wanted, **room) == drawn(runs[0], blocks, wanted)


@pytest.mark.parametrize("odd", [[], [row("counter", "c", 5, value=1.0, args={"z": 1})]])
def test_so_are_those_whose_index_tells_each_names_kind(tmp_path, odd):
    fields = [None, {"n": 1}, {"text": 'a "b"', "list": [1.5]}]
    rows = [span(f"name{n % 2}", 10 * n, 5, id=n + 1, args=fields[n % 3]) for n in range(600)]
    run = write(
        tmp_path / "run", [*rows, row("counter", "bare", 1, value=2.0), *odd], batch_rows=999
    )
    cli("merge", run, "-o", tmp_path / "arrow", "--sink", "arrow")
    assert drawn(tmp_path / "arrow", 1000, None) == drawn(run, 1000, None)
    summaries = (summarize(Selection(hs.open(path))) for path in (tmp_path / "arrow", run))
    assert next(summaries) == next(summaries)


@pytest.mark.parametrize("wanted", [None, Filter(names=("name3",), start_ts=T0 + 900)])
def test_the_pass_that_diagnoses_also_gives_the_summary(runs, wanted):
    selection = Selection(hs.open(runs[1]), wanted)
    summary = analyse(selection, current_states(selection.capture)).summary
    assert summary.spans and summary == summarize(selection)


def test_each_span_is_drawn_with_its_own_fields(runs):
    checked = 0
    for each in drawn(runs[0], 10_000, None)["rows"]:
        if isinstance(each.get("length"), list):
            for length, values in zip(each["length"], each["lone"]["values"], strict=True):
                checked += 1
                assert values.split("\t")[-2] in (str(length), '"open"')
    assert checked > 1000


def test_ctrl_c_while_drawing_stops_the_summary_too(runs, monkeypatch):
    summarizing, selection = threading.Event(), Selection(hs.open(runs[1]))

    def interrupted(*arguments):
        summarizing.wait()
        raise KeyboardInterrupt

    def endless(selection, states):
        while True:
            selection.advance(1)

    selection.advance = lambda rows: summarizing.set()
    monkeypatch.setattr("hrrstream.analysis.report._background._FEWEST_EVENTS_A_PROCESS", 0)
    monkeypatch.setattr(_report, "Drawing", interrupted)
    with pytest.raises(KeyboardInterrupt):
        _report.render_report(selection, "run", endless)
    assert not any("hrrstream-report" in thread.name for thread in threading.enumerate())
