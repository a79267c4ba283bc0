import subprocess
import sys

import hrrstream as hs


def by_process(rows):
    groups = {}
    for row in rows:
        groups.setdefault(row.process, []).append(row)
    return sorted(groups.values(), key=lambda group: group[0].ts)


def test_forks_among_recording_threads(program, capture):
    result, rows, processes = capture([*program("forks.cpp"), "storm"], "--no-trace", "process")
    parent, *children = by_process(rows)
    assert sorted(row.args["n"] for row in parent if row.kind == "mark") == list(
        range(int(result.stdout))
    )
    spans = [row for row in parent if row.kind == "span"]
    assert [row.args["n"] for row in spans if row.dur is not None] == list(range(2000))
    assert [[(row.name, row.args["n"], row.parent) for row in child] for child in children] == [
        [("child", n, None)] for n in range(0, 2000, 20)
    ]
    assert all(process.complete for process in processes)


def test_a_clone_that_runs_no_fork_handlers(program, capture):
    _, rows, _ = capture([*program("forks.cpp"), "without_handlers"])
    [child] = [row for row in rows if row.args == {"in_child": 1}]
    assert [row.name for row in rows if row.process != child.process] == ["mark", "mark", "parent"]
    assert child.parent is None


def test_a_fork_in_a_handler_that_interrupted_an_emit(program, capture):
    result, rows, _ = capture([*program("forks.cpp"), "in_handler"])
    assert [row.args["n"] for row in max(by_process(rows), key=len)] == list(
        range(int(result.stdout))
    )


def test_a_child_forked_after_finalization_opens_nothing(program, capture):
    _, rows, _ = capture([*program("forks.cpp"), "after_finalization"])
    assert [row.name for row in rows] == ["parent"]


def test_a_child_inherits_no_loss(program, capture):
    result, rows, processes = capture([*program("forks.cpp"), "after_a_loss"])
    assert "5 events were lost" in result.stderr and "(source)" in result.stderr
    names = {row.process: row.name for row in rows if row.kind == "mark"}
    assert {names[each.process]: (each.lost, each.complete) for each in processes} == {
        "parent": (5, False),
        "child": (0, True),
    }


def test_a_daemon_that_closes_every_descriptor(program, capture):
    _, rows, processes = capture([*program("forks.cpp"), "daemonize"])
    assert [row.args["n"] for row in by_process(rows)[1]] == list(range(50000))
    assert [process.complete for process in processes] == [True, True]


def test_exec_starts_another_process_with_the_same_pid(program, capture):
    _, rows, (first, second) = capture([*program("forks.cpp"), "exec"])
    assert [[row.name for row in group] for group in by_process(rows)] == [["exec"], ["again"]]
    assert first.pid == second.pid


def test_other_libraries_fork_handlers_may_emit(program, capture):
    _, rows, _ = capture([*program("forks.cpp"), "early_handlers"])
    names = [[row.name for row in group] for group in by_process(rows)]
    assert names == [["prepare", "parent"], ["child", "child"]]


def test_a_child_that_can_open_no_file_counts_its_losses_and_recovers(program, capture):
    result, rows, [child] = capture([*program("forks.cpp"), "without_descriptors"])
    stored = sum(row.kind == "mark" for row in rows)
    assert stored > 0 and child.lost >= 10
    assert stored + child.lost == int(result.stdout)


def test_exec_into_a_second_collector_keeps_the_first(program, tmp_path):
    again = [*program("forks.cpp"), "again"]
    with hs.Collector(tmp_path / "outer") as outer, hs.Collector(tmp_path / "inner") as inner:
        newer, older = inner.env["HRRSTREAM_BUFFERS"], outer.env["HRRSTREAM_BUFFERS"]
        both = {"HRRSTREAM_BUFFERS": f"{newer}:{older}"}
        job = f"import hrrstream, os; os.execve({again[0]!r}, {again}, {both})"
        subprocess.run([sys.executable, "-c", job], env={"HRRSTREAM_BUFFERS": older}, check=True)
    for name in ("outer", "inner"):
        assert [row.name for row in hs.open(tmp_path / name).records()].count("again") == 1
