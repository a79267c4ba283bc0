import pytest
from helpers import cli

import hrrstream as hs

MIB = 1024  # in KiB, which is what the programs print


@pytest.fixture
def run(program, tmp_path):
    """Gives the numbers that the program printed, its capture, and its count of rows."""

    def start(scenario, count):
        command = [*program("limits.cpp"), scenario, count]
        result = cli("capture", "-o", tmp_path / "run", "--no-trace", "process", "--", *command)
        capture = hs.open(tmp_path / "run")
        assert capture.lost == 0
        return list(map(int, result.stdout.split())), capture, sum(map(len, capture.batches()))

    return start


def test_a_thousand_busy_threads_fit_in_64_mib(run):
    [buffers], _, rows = run("threads", 1000)
    assert rows == 1000 * 2000
    assert buffers < 64 * MIB


def test_short_threads_leak_nothing(run):
    (mappings, buffers), _, rows = run("short_threads", 10_000)
    assert rows == 10_000
    assert mappings < 100 and buffers < 4 * MIB


def test_names_past_the_table_travel_inline(run):
    (_, buffers), capture, rows = run("names", 1_000_000)
    assert rows == 1_000_000
    assert buffers < 32 * MIB
    wrong = "select count(*) from events where name != 'name ' || (args->>'n')"
    assert capture.sql(wrong).fetchall() == [(0,)]


def test_spans_past_the_cap_become_uncertain_rows(run):
    (_, buffers), capture, rows = run("unended", 1_000_000)
    assert rows == 1_000_000
    assert buffers < 48 * MIB
    counts = "select count(distinct id), count(dur), count(*) filter (args is null) from events"
    assert capture.sql(counts).fetchall() == [(1_000_000, 0, 65536)]


def test_a_limit_on_file_size_is_a_counted_loss_and_no_signal(program, capture):
    _, rows, [process] = capture([*program("limits.cpp"), "file_size", 4096])
    assert {(row.kind, row.name) for row in rows} == {("loss", "no_space")}
    assert process.lost == 100
