"""What is read in shares and pieces is what one pass over the whole capture gives."""

import os
import shutil
import signal
import warnings

import pytest
from analysis.captures import batch, process, row, span, write
from diagnosis.simulated import killed, saved, train, world

import hrrstream as hs
from hrrstream.cli._main import main
from hrrstream.live._stored import read_stored_states, stored_states
from hrrstream.store.read import _forks
from hrrstream.store.read._capture import StoredCapture
from hrrstream.transfer._writer import CaptureWriter


@pytest.fixture
def forks(monkeypatch):
    """Makes a few processes count as many. It lists the children."""
    children, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: children.append(fork()) or children[-1])
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2})
    monkeypatch.setattr(_forks, "_LEAST_SHARE", 2)
    monkeypatch.setattr("hrrstream.store.read._piecemeal._PIDS_A_PIECE", 3)
    return children


@pytest.fixture(scope="module")
def damaged(tmp_path_factory):
    ranks = train(world(14), 10)
    for rank in ranks:
        rank.about["host"] = f"node{rank.rank // 5}"
        rank.collective("all_reduce", None, "0-13") if rank.rank != 9 else rank.span("load", None)
    output = saved(tmp_path_factory.mktemp("many"), killed(ranks))
    for pid in (102, 107, 112):
        os.truncate(path := next(output.glob(f"*/pid-{pid}/*.hrrz")), path.stat().st_size - 5)
    shutil.rmtree(output / "node2/pid-114")
    (output / "node0/pid-103").rename(output / "node0/pid-103.prev-1")
    write(output, (process(99, host="node0", pid=103), [span("again", 0, 5)]))
    return output


def with_warnings(read):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        return read(), {str(warning.message) for warning in said}


@pytest.mark.parametrize("words", ["status --json", "summary --json --start load", "diagnose"])
def test_a_verb_says_the_same_on_one_core_and_on_several(damaged, forks, monkeypatch, capfd, words):
    def run():
        with warnings.catch_warnings():
            return main([*words.split(), str(damaged)]), *capfd.readouterr()

    shared = run()
    assert forks and shared[1] and shared[2].count("cut short") == 3
    for pid in forks:
        with pytest.raises(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)
    monkeypatch.setattr(_forks, "_MOST_CORES", 1)
    assert run() == shared


def test_the_library_never_forks(damaged, forks):
    findings, _ = with_warnings(lambda: hs.open(damaged).diagnose())
    assert findings[0].ranks == [9] and not forks


def test_pieces_give_the_states_and_warnings_of_the_whole(damaged, forks):
    whole = with_warnings(lambda: stored_states(StoredCapture(damaged), {5}))
    with _forks.on_all_cores():
        assert with_warnings(lambda: read_stored_states(damaged, {5})) == whole
    assert len(whole[0]) == 13 and any("lacks node2/pid-114" in text for text in whole[1])


def test_a_process_that_is_under_two_hosts_has_one_state(tmp_path, forks):
    others = [(process(n), [span("work", 0, 1)]) for n in range(2, 7)]
    write(tmp_path, (process(1, host="a"), [span("early", 0, 1)]), *others)
    write(tmp_path, (process(1, host="z", pid=7), [span("late", 10**9, 1)]))
    states = read_stored_states(tmp_path, ())
    assert len(states) == 6 and states == stored_states(StoredCapture(tmp_path))


def test_the_share_of_a_child_that_fails_is_read_again(forks, monkeypatch):
    parent = os.getpid()

    def read(numbers):
        if os.getpid() != parent and 3 in numbers:
            os.kill(os.getpid(), signal.SIGKILL)
        return [12 // number for number in numbers]

    def refuse():
        raise BlockingIOError

    with _forks.on_all_cores():
        assert list(_forks.read_in_shares(read, [1, 2, 3, 4, 6, 12], print)) == [12, 6, 4, 3, 2, 1]
        with pytest.raises(ZeroDivisionError):
            list(_forks.read_in_shares(read, [1, 2, 4, 0], print))
        monkeypatch.setattr(os, "fork", refuse)
        assert list(_forks.read_in_shares(read, [1, 2, 3, 4], print)) == [12, 6, 4, 3]


@pytest.mark.parametrize("sink", ["archive", "arrow"])
def test_a_threads_crash_is_found_however_much_came_after_it(tmp_path, monkeypatch, sink):
    monkeypatch.setattr("hrrstream.live._stored._ROWS_FOR_CRASHES", 1)
    crashes = [row("mark", f"Error{n}", n, category="crash", tid=2) for n in range(20)]
    work = [span("work", n, 1, tid=101) for n in range(20, 5020)]
    parts, seq = [crashes[:2], [work[0], *crashes[2:], work[1]], work, work], 0
    with CaptureWriter(tmp_path, [sink]) as writer:
        for number, rows in enumerate(parts):
            writer.write(batch(rows, process(), writer.collector, number, seq, number == 3))
            seq += len(rows)
    (state,) = read_stored_states(tmp_path, ())
    assert [x.name for x in state.crashes] == [f"Error{n}" for n in (*range(4), *range(8, 20))]
