"""A newcomer's mistakes on the command line get one line that says what to type instead."""

import shlex

import pytest

import hrrstream as hs
from hrrstream.cli import _main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in a directory with a few scripts and a capture."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_main, "_load", _main.build_parser)  # It would freeze pytest's heap.
    for name, mode in ("train.py", 0o644), ("plain.sh", 0o644), ("ready.sh", 0o755):
        (tmp_path / name).touch(mode)
    hs.Collector("run", no_trace="auto").start().close()
    return lambda line: (_main.main(shlex.split(line)), capsys.readouterr().err)


@pytest.mark.parametrize(
    ("line", "status", "remedy"),
    [
        ("capture train.py", 127, "try `-- python train.py`"),
        ("capture ./train.py", 126, "try `-- python ./train.py`"),
        ("capture ./plain.sh", 126, "chmod +x"),
        ("capture ready.sh", 127, "write ./ready.sh"),
        ("capture -- 'python train.py'", 127, "leave out the quotes"),
        ("capture -- SEED=1 python train.py", 127, "env NAME=VALUE"),
        ("capture no-such-output -- true", 127, "a flag such as -o"),
        ("capture --trace auto no-such-source -- true", 127, "a comma"),
        ("capture --trce auto -- true", 2, "did you mean --trace?"),
        ("summary run --ranks=1", 2, "did you mean --rank?"),
        ("summary run --zzz", 2, "see `hrrstream summary --help`"),
        ("run python train.py", 2, "hrrstream capture -- COMMAND"),
        ("diagnoze run", 2, "did you mean `diagnose`?"),
        ("summary .", 1, "give one of those in it: run"),
        ("query 'select 1' run", 2, "the SQL comes last"),
    ],
)
def test_the_remedy_is_named(run, line, status, remedy):
    code, said = run(line)
    assert (code, len(said.splitlines())) == (status, 1) and remedy in said


def test_help_takes_a_verb(capsys, run):
    with pytest.raises(SystemExit):
        run("help summary")
    assert "usage: hrrstream summary" in capsys.readouterr().out
