from helpers import cli


def test_exit_handlers_and_destructors_still_record(program, capture):
    _, rows, [process] = capture([*program("exits.cpp"), "destructors"])
    assert {row.name for row in rows if row.dur is not None} == {
        "thread's destructor",
        "key destructor",
        "main thread's destructor",
        "exit handler",
        "static destructor",
    }
    assert process.complete


def test_threads_may_emit_while_the_process_exits(program, capture, tmp_path):
    _, rows, [process] = capture([*program("exits.cpp"), "daemon_threads"])
    for thread in range(4):
        numbers = [
            row.args["n"] for row in rows if row.name == "mark" and row.args["thread"] == thread
        ]
        assert len(numbers) > 100
        assert numbers == list(range(len(numbers)))
    assert {row.name for row in rows if row.kind == "loss"} <= {"finalized"}
    assert process.exit_code == 0
    assert "damage" not in cli("info", tmp_path / "run").stderr


def test_no_id_is_issued_once_finalization_starts(program, capture):
    result, rows, [process] = capture([*program("exits.cpp"), "null_ids"])
    assert result.stdout.split() == ["1", "0"]
    [early] = [row for row in rows if row.kind != "loss"]
    assert early.name == "early" and early.dur is not None
    assert {row.name for row in rows if row.kind == "loss"} == {"finalized"}
    assert process.lost == 3


def test_handlers_record_even_in_the_middle_of_an_emit(program, capture):
    result, rows, [process] = capture([*program("exits.cpp"), "signals"], "--buffer-size", "8K")
    for name, count in zip(("interrupted", "handler"), result.stdout.split(), strict=True):
        numbers = sorted(row.args["n"] for row in rows if row.name == name and row.dur is not None)
        assert numbers == list(range(int(count)))
    assert process.complete
