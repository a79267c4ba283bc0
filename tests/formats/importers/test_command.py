import gzip
import json
import os
import signal
import subprocess

from helpers import HRRSTREAM, cli, wait_until
from importing import event, kineto, write

from hrrstream import Capture


def test_a_directory_with_other_things_in_it(tmp_path):
    for rank in (0, 1):
        write(tmp_path / "in" / f"{rank}.json.gz", gzip.compress(json.dumps(kineto(rank)).encode()))
    write(tmp_path / "in" / "notes.txt", "ran on Tuesday")
    write(tmp_path / "in" / "scores.json", [{"loss": 0.5}])
    result = cli("import", tmp_path / "in", "-o", tmp_path / "run")
    assert result.stdout == ""
    assert "left out" in result.stderr
    assert "notes.txt" in result.stderr and "scores.json" in result.stderr
    assert "imported 12 events of 2 processes" in result.stderr
    assert sorted(process.rank for process in Capture(tmp_path / "run").processes) == [0, 1]
    assert (tmp_path / "run").stat().st_mode & 0o777 == 0o700
    assert not list((tmp_path / "run").glob(".import*"))


def test_many_files_are_told_of_in_one_line(tmp_path):
    for n in range(12):
        write(tmp_path / "in" / f"{n:02}.json", [event("E", "stray", n, pid=n + 1)])
    first, _ = cli("import", tmp_path / "in", "-o", tmp_path / "run").stderr.splitlines()
    assert first.endswith(
        "00.json and 11 more: Chrome trace; ends without a beginning, kept as marks: 12"
    )


def test_a_failure_leaves_nothing_and_an_occupied_output_is_kept(tmp_path):
    good, bad = write(tmp_path / "good", kineto()), write(tmp_path / "bad", b"\x00\x01\xff" * 99)
    result = cli("import", good, bad, "-o", tmp_path / "new" / "run", status=1)
    assert len(result.stderr.splitlines()) == 1
    assert f"{bad} is not in a known format" in result.stderr
    assert "is not empty" in cli("import", good, "-o", tmp_path, status=1).stderr
    assert sorted(os.listdir(tmp_path)) == ["bad", "good"]


def test_no_room_for_the_scratch_files(tmp_path):
    trace = write(tmp_path / "trace", [event("X", "x" * 1000, n, 1) for n in range(6000)])
    command = ["prlimit", "--fsize=500000", *HRRSTREAM, "import", trace, "-o", tmp_path / "run"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "File too large; an import needs room" in line
    assert os.listdir(tmp_path) == ["trace"]


def test_a_pipe_and_the_same_process_twice(tmp_path):
    cli("import", "/dev/stdin", "-o", tmp_path / "a", input=json.dumps(kineto(), indent=2))
    cli("import", write(tmp_path / "trace", kineto()), "-o", tmp_path / "b")
    assert Capture(tmp_path / "a").processes == Capture(tmp_path / "b").processes


def test_being_terminated_leaves_nothing(tmp_path):
    command = [*HRRSTREAM, "import", "/dev/stdin", "-o", tmp_path / "run"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        wait_until(lambda: list(tmp_path.glob("run/.import*/stage.db")))
        process.terminate()
        process.stdin.close()  # Python sees a signal that came just before a read only after it.
        assert process.wait() == 128 + signal.SIGTERM
    assert os.listdir(tmp_path) == []
