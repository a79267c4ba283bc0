"""Whose an output is, what is refused in it, and pids that come again."""

import contextlib
import errno
import json
import os
import stat
import subprocess
import sys

import pytest
from helpers import ROOT, cli, python_program, wait_until
from stored import KINDS, Sinks, read, rows_of, store, stream, tree

from hrrstream import Capture, Error
from hrrstream.store.format._blobs import digest_of
from hrrstream.store.format._collectors import (
    CollectorInfo,
    collector_alive,
    collector_path,
    read_collectors,
    write_collector,
)
from hrrstream.store.write._output import prepare_output

HOST = os.uname().nodename


def run(output, collector, batches, job=None):
    info = CollectorInfo(id=collector, host="example", pid=1, job=job, ended_ts=1)
    write_collector(prepare_output(output, append=True, job=job), info)
    return store(output, [b._replace(collector=collector) for b in batches], collector=collector)


def together(tmp_path, source, arguments):
    """Starts a program once for each argument, and lets them all go at the same moment."""
    command = python_program(tmp_path, source)
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    racers = [subprocess.Popen([*command, a], env=environment, **options) for a in arguments]
    for racer in racers:
        assert racer.stdout.readline() == "ready\n"
    for racer in racers:
        racer.stdin.close()
    return racers


def test_another_run_is_refused_unless_appended_to_or_of_the_same_job(tmp_path):
    run(tmp_path, "first", stream(1), job="slurm-1")
    for job in (None, "slurm-2"):
        with pytest.raises(Error, match=r"holds another run.*--append"):
            prepare_output(tmp_path, job=job)
    assert prepare_output(tmp_path, job="slurm-1") == prepare_output(tmp_path, append=True)


@pytest.mark.parametrize(("jobs", "winners"), [("abcd", 1), ("aaaa", 4)])
def test_collectors_that_start_together(tmp_path, jobs, winners):
    source = f"""
        import os, sys
        from hrrstream import Error
        from hrrstream.store.format._collectors import CollectorInfo, write_collector
        from hrrstream.store.write._output import prepare_output
        print("ready", flush=True), sys.stdin.read()
        try:
            output = prepare_output("{tmp_path}/a/b", job=sys.argv[1])
        except Error:
            sys.exit(3)
        write_collector(output, CollectorInfo(id=str(os.getpid()), host="h", pid=1))
    """
    statuses = sorted(racer.wait() for racer in together(tmp_path, source, jobs))
    assert statuses == [0] * winners + [3] * (4 - winners)


def test_a_claim_that_came_to_nothing_does_not_block(tmp_path):
    script = f"from hrrstream.store.write._output import *; prepare_output('{tmp_path}')"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert prepare_output(tmp_path) == tmp_path


def test_a_rival_that_comes_and_goes_between_two_looks_keeps_the_output(tmp_path, monkeypatch):
    def first_look(path):
        monkeypatch.undo()
        cli("capture", "-o", path, "--", "true")
        return contextlib.nullcontext([])

    monkeypatch.setattr(os, "scandir", first_look)
    with pytest.raises(Error, match="holds another run"):
        prepare_output(tmp_path)


def test_a_rival_that_is_slow_to_fill_its_claim_keeps_the_output(tmp_path):
    claim, naps = tmp_path / ".claim", []
    claim.touch()

    def nap(seconds):
        naps.append(1)
        if len(naps) == 10:
            claim.write_text('{"job": null, "presence": {"space": "", "pid": 1, "started": 1}}')

    with pytest.raises(Error, match="holds another run"):
        prepare_output(tmp_path, clock=naps.__len__, sleep=nap)
    assert len(naps) == 10


def test_an_output_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path / "file", tmp_path / "file/below"):
        with pytest.raises(Error, match="Not a directory; choose another output"):
            prepare_output(path)


def test_everything_is_private_whatever_the_umask(tmp_path):
    before = os.umask(0)
    try:
        output = prepare_output(tmp_path / "made/too")
        write_collector(output, CollectorInfo(id="c", host="example", pid=1))
        (batch,) = stream(1)
        store(output, [batch._replace(blobs={digest_of(b"x"): b"x"})], KINDS)
    finally:
        os.umask(before)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


def plant(how, path, victim):
    if how == "symbolic link":
        path.symlink_to(victim)
    elif how == "hard link":
        path.hardlink_to(victim)
    elif how == "not a plain file":
        os.mkfifo(path)
    else:
        if os.geteuid():
            pytest.skip("only root can make a file for another user")
        path.touch()
        os.chown(path, 65534, 65534)


PLANTED = ["symbolic link", "hard link", "not a plain file", "belongs to another user"]


@pytest.mark.parametrize("how", PLANTED)
@pytest.mark.parametrize("name", ["manifest.json", HOST, f"{HOST}/pid-7"])
def test_what_was_planted_beforehand_is_refused(tmp_path, how, name):
    (victim := tmp_path / "victim").write_text("mine")
    (tmp_path / "out" / name).parent.mkdir(parents=True)
    plant(how, tmp_path / "out" / name, victim)
    with pytest.raises(Error, match=how):
        prepare_output(tmp_path / "out", append=True)
    assert victim.read_text() == "mine"


@pytest.mark.parametrize("how", PLANTED)
@pytest.mark.parametrize("name", ["pid-1001/events-0.arrows", "pid-1001/events-0.idx", "pid-1002"])
def test_what_is_planted_meanwhile_is_refused(tmp_path, how, name):
    (victim := tmp_path / "victim").write_text("mine")
    with Sinks(tmp_path / "out", ["archive", "arrow"]) as sinks:
        sinks.sinks[0].write(stream(0, 1)[0])
        plant(how, tmp_path / "out/example" / name, victim)
        sinks.write(*stream(0, 3), *stream(3, process=2))
    assert victim.read_text() == "mine"
    assert sinks.lost["arrow", "refused"] == 3
    assert any(how in text for text in sinks.warnings)


@pytest.mark.parametrize(
    "host", ["..", "../up", "/abs", "", ".", "a\0b", "x" * 999, "pid-1", "é\n"]
)
def test_a_hostile_host_name_stays_inside(tmp_path, host):
    store(tmp_path / "out", stream(2, host=host))
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert len(list(tmp_path.glob("out/*/pid-1001/events-0.hrrz"))) == 1
    assert Capture(tmp_path / "out").processes[0].host == host


def test_another_programs_manifest_is_left_alone(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "my site", "version": 3}')
    store(tmp_path, stream(2))
    assert json.loads((tmp_path / "manifest.json").read_text())["name"] == "my site"
    assert read(tmp_path) == (rows_of(stream(2)), [])


def test_a_pid_that_comes_again_in_one_run_stays_in_the_capture(tmp_path):
    streams = [stream(2, 2, 2, process=n, pid=7, rank=None) for n in range(1, 41)]
    # Interleaved, as in pid namespaces, and more than can be open at once.
    sinks = run(tmp_path, "c", [batch for turn in zip(*streams, strict=True) for batch in turn])
    assert "pid 7 came again" in sinks.warnings[0]
    names = {path.name for path in tmp_path.glob("example/pid-*")}
    assert names == {"pid-7", *(f"pid-7.prev-{n}" for n in range(1, 40))}
    assert read(tmp_path) == (rows_of(batch for each in streams for batch in each), [])


@pytest.mark.parametrize(("exit_code", "warnings"), [(None, 0), (0, 1)], ids=["exec", "reuse"])
def test_an_exec_is_not_warned_of_as_a_pid_that_came_again(tmp_path, exit_code, warnings):
    first = stream(2, pid=7, parent_pid=3, exit_code=exit_code)
    sinks = run(tmp_path, "c", [*first, *stream(2, process=2, pid=7, parent_pid=3)])
    assert (len(sinks.warnings), len(Capture(tmp_path).processes)) == (warnings, 2)


def test_an_earlier_runs_pid_is_set_aside(tmp_path):
    old, new = stream(3, pid=7), stream(5, process=2, pid=7)
    run(tmp_path, "first", old)
    before = tree(tmp_path / "example/pid-7")
    (tmp_path / "example/pid-7.prev-1").mkdir()
    run(tmp_path, "second", new)
    aside = tmp_path / "example/pid-7.prev-2"
    assert tree(aside) == before
    assert (read(tmp_path), read(aside)) == ((rows_of(new), []), (rows_of(old), []))
    assert f"{aside} is from an earlier run" in cli("info", tmp_path).stdout


def test_collectors_of_one_job_are_one_run(tmp_path):
    run(tmp_path, "first", stream(3, pid=7), job="slurm-1")
    run(tmp_path, "second", stream(5, process=2, pid=7), job="slurm-1")
    assert len(Capture(tmp_path).processes) == 2


def test_when_the_rename_fails_the_earlier_data_is_untouched(tmp_path, monkeypatch):
    run(tmp_path, "first", stream(3, pid=7))
    before, rename = tree(tmp_path / "example/pid-7"), os.rename

    def failing(old, new, **options):
        if ".prev-" in new:
            raise OSError(errno.EBUSY, "Device or resource busy")
        rename(old, new, **options)

    monkeypatch.setattr(os, "rename", failing)
    sinks = run(tmp_path, "second", stream(5, 1, process=2, pid=7) + stream(1, process=3))
    assert sinks.lost == {("archive", "refused"): 6}
    assert "is not recorded" in sinks.warnings[0]
    assert tree(tmp_path / "example/pid-7") == before
    assert {path.name for path in tmp_path.glob("example/*/")} == {"pid-7", "pid-1003"}


def test_collectors_that_race_for_one_pid_each_get_a_directory(tmp_path):
    source = f"""
        import pathlib, sys
        from stored import store, stream
        first = int(sys.argv[1]) * 100
        batches = [b for n in range(first, first + 25) for b in stream(1, 1, process=n, pid=1)]
        print("ready", flush=True), sys.stdin.read()
        assert not store(pathlib.Path("{tmp_path}/out"), batches, collector=sys.argv[1]).lost
    """
    assert [racer.wait() for racer in together(tmp_path, source, "123")] == [0, 0, 0]
    processes = Capture(tmp_path / "out").processes
    assert [(process.events, process.complete) for process in processes] == [(2, True)] * 75


def test_a_collector_is_alive_until_it_dies(tmp_path):
    with subprocess.Popen(["sleep", "60"]) as child:
        info = CollectorInfo(id="c", host=HOST, pid=child.pid, command=["caf\udce9"])
        write_collector(tmp_path, info)
        (stored,) = read_collectors(tmp_path)
        alive = collector_alive(tmp_path, stored)
        child.kill()
    assert (alive, collector_alive(tmp_path, stored)) == (True, False)
    assert stored.command == ["caf\udce9"]


def test_a_collector_elsewhere_is_alive_while_its_heart_beats(tmp_path):
    write_collector(tmp_path, info := CollectorInfo(id="contract", host="example", pid=1))
    os.utime(collector_path(tmp_path, "example", "contract"), (0, 0))
    assert not collector_alive(tmp_path, info)
    with Sinks(tmp_path):
        wait_until(lambda: collector_alive(tmp_path, info))
