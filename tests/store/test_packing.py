"""A slow job's small frames are joined, whoever reads, copies or kills meanwhile."""

import errno
import json
import os
import shutil
import subprocess
import sys
import threading
import time

import pytest
from helpers import HRRSTREAM, ROOT, cli, python_program, wait_until
from stored import KINDS, Sinks, disk_usage, read, readings, rows_of, store, stream

from hrrstream import Capture
from hrrstream.store.read._stored_directory import open_directory
from hrrstream.store.write import _packer
from hrrstream.store.write._trim import trim
from hrrstream.system._directory import Directory
from hrrstream.transfer.repair._recovery import repair

ARCHIVE = "example/pid-1001/events-0.hrrz"


@pytest.fixture
def eager(monkeypatch):
    """Packing is due after a few frames, and happens only when the test says so."""
    monkeypatch.setattr(_packer, "_FEWEST_FRAMES", 8)
    monkeypatch.setattr(_packer, "PACE_SECONDS", 3600)


def pack(sinks):
    sinks.sinks[0]._packer.worker.run_now()


def frames_in(output):
    return sum(1 for _ in Capture(output).batches())


def test_an_ended_process_has_one_frame_and_the_other_files_are_only_appended_to(tmp_path):
    batches = list(readings(60))
    with Sinks(tmp_path, KINDS) as sinks:
        sinks.write(*batches[:-1])
        others = [*tmp_path.glob("*/*/*.arrows"), *tmp_path.glob("*/*/*.jsonl")]
        before = [(path.stat().st_ino, path.read_bytes()) for path in others]
        sinks.write(batches[-1])
    for path, (inode, data) in zip(others, before, strict=True):
        assert path.stat().st_ino == inode and path.read_bytes().startswith(data)
    assert read(tmp_path) == (rows_of(batches), []) and not sinks.warnings and not sinks.lost
    assert frames_in(tmp_path) == 1 and (tmp_path / ARCHIVE).stat().st_size < 1200
    capture = Capture(tmp_path)
    assert [(p.events, p.complete) for p in capture.processes] == [(60, True)]
    assert [span.name for span in capture.open_spans(1)] == ["after 59"]
    sizes = sum(path.stat().st_size for path in tmp_path.glob("*/*/events-*"))
    assert sum(sink.bytes_written for sink in sinks.sinks) == sizes


def test_a_running_process_is_packed_unasked(tmp_path, monkeypatch):
    monkeypatch.setattr(_packer, "PACE_SECONDS", 0.01)
    batches = list(readings(300, ended=False))
    with Sinks(tmp_path) as sinks:
        sinks.write(*batches)
        wait_until(lambda: frames_in(tmp_path) < 50)
        assert read(tmp_path) == (rows_of(batches), [])


@pytest.mark.parametrize("packings", [1, 2, 3])
@pytest.mark.parametrize("rows_read", [0, 1, 90])
def test_a_reader_goes_on_seeing_the_moment_at_which_it_opened(
    tmp_path, eager, packings, rows_read
):
    batches = list(readings(200))
    with Sinks(tmp_path) as sinks:
        sinks.write(*batches[:100])
        capture = Capture(tmp_path)
        records = capture.records()
        rows = [next(records) for _ in range(rows_read)]
        for number in range(packings):
            sinks.write(*batches[100 + 20 * number : 120 + 20 * number])
            pack(sinks)
        assert frames_in(tmp_path) == 1
        rows.append(next(records))
        sinks.write(*batches[100 + 20 * packings :])
    assert [*rows, *records] == list(capture.records()) == rows_of(batches[:100])
    assert [(p.events, p.lost, p.complete) for p in capture.processes] == [(100, 0, False)]
    assert [span.name for span in capture.open_spans(1)] == ["after 99"]
    assert capture.time_range() == (batches[0].start_ts, batches[99].end_ts)


def test_a_reader_follows_a_packed_file_whose_pid_came_again(tmp_path, eager):
    batches = list(readings(40))
    with Sinks(tmp_path) as sinks:
        sinks.write(*batches[:30])
        capture = Capture(tmp_path)
        sinks.write(*stream(*[1] * 40, process=3, pid=1001), *batches[30:])
    assert frames_in(tmp_path) == 2
    assert list(capture.records()) == rows_of(batches[:30])


def test_a_reader_that_opened_just_before_the_last_packing_sees_the_end(tmp_path):
    batches = list(readings(100))
    with Sinks(tmp_path) as sinks, sinks.sinks[0]._packer.worker.paused():
        sinks.write(*batches)
        capture = Capture(tmp_path)
    assert frames_in(tmp_path) == 1
    assert list(capture.records()) == rows_of(batches) and capture.processes[0].complete


def test_a_file_that_is_packed_under_repair_is_not_cut(tmp_path):
    batches = list(readings(100))
    with Sinks(tmp_path) as sinks:
        sinks.write(*batches[:50])
        (file,) = open_directory((tmp_path / ARCHIVE).parent).files
        sinks.write(*batches[50:])
    with Directory.open((tmp_path / ARCHIVE).parent) as directory:
        assert trim(directory, file).removed_bytes == 0
    assert read(tmp_path) == (rows_of(batches), [])


def test_missing_rows_stay_missing(tmp_path):
    batches = list(readings(60))
    del batches[20:23]
    store(tmp_path, batches)
    assert frames_in(tmp_path) == 2
    assert (read(tmp_path)[0], Capture(tmp_path).lost) == (rows_of(batches), 3)


def test_damage_is_not_packed_away(tmp_path):
    batches = list(readings(60))
    with Sinks(tmp_path) as sinks:
        sinks.write(*batches[:-1])
        with open(tmp_path / ARCHIVE, "r+b") as file:
            os.pwrite(file.fileno(), b"damage", 100)
        sinks.write(batches[-1])
    rows, (warning,) = read(tmp_path)
    assert rows == rows_of(batches[1:]) and "damaged batch" in warning


@pytest.mark.parametrize("call", ["pwrite", "fdatasync", "rename"])
def test_a_full_disk_leaves_the_file_as_it_was(tmp_path, eager, monkeypatch, call):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "full")

    batches = list(readings(60))
    with Sinks(tmp_path) as sinks:
        sinks.write(*batches[:30])
        with monkeypatch.context() as patch:
            patch.setattr(os, call, fail)
            pack(sinks)
        assert frames_in(tmp_path) == 30
        sinks.write(*batches[30:])
    assert read(tmp_path) == (rows_of(batches), []) and frames_in(tmp_path) == 1
    assert not list(tmp_path.rglob(".tmp-*"))


def test_a_deleted_file_is_not_brought_back(tmp_path, eager, monkeypatch):
    batches, joined = list(readings(40)), _packer._joined

    def delete_meanwhile(data):
        (tmp_path / ARCHIVE).unlink()
        return joined(data)

    with Sinks(tmp_path) as sinks:
        sinks.write(*batches[:30])
        monkeypatch.setattr(_packer, "_joined", delete_meanwhile)
        pack(sinks)
        sinks.write(*batches[30:])
    assert read(tmp_path)[0] == rows_of(batches[30:])
    assert sinks.lost == {("archive", "deleted"): 30}


def test_a_large_file_is_not_copied_again_and_again(tmp_path, eager, monkeypatch):
    monkeypatch.setattr(_packer, "_FULL_BYTES", 6000)
    batches = list(readings(900))
    with Sinks(tmp_path) as sinks:
        for batch in batches:
            sinks.write(batch)
            if batch.sequence % 10 == 9:
                pack(sinks)
    sizes = [path.stat().st_size for path in tmp_path.glob("*/*/*.hrrz")]
    assert len(sizes) > 1 and sum(sizes) < 900 * 30
    assert read(tmp_path) == (rows_of(batches), [])


@pytest.mark.parametrize("during_packing", [False, True])
def test_a_job_that_turns_fast_is_not_read_into_memory(
    tmp_path, eager, monkeypatch, during_packing
):
    monkeypatch.setattr(_packer, "_LARGEST_FILE", 12_000)
    batches, joined, pread = stream(*[1] * 10, *[3000] * 20, ended=False), _packer._joined, os.pread
    sizes = []
    with Sinks(tmp_path) as sinks:
        sinks.write(*batches[: 10 if during_packing else None])
        monkeypatch.setattr(_packer, "_joined", lambda x: sinks.write(*batches) or joined(x))
        monkeypatch.setattr(os, "pread", lambda *x: sizes.append(x[1]) or pread(*x))
        pack(sinks)
    assert max(sizes, default=0) <= 12_000 < (tmp_path / ARCHIVE).stat().st_size
    assert Capture(tmp_path).processes[0].events == 60_010 and not sinks.warnings


def test_packing_behind_a_stuck_write_pauses_the_syncs_only_once(tmp_path, eager, monkeypatch):
    sync, pauses = os.fdatasync, []

    def stick_at_first_pause(descriptor):
        if threading.current_thread().name == "hrrstream pack":
            pauses.append(pauses or packer._lock.acquire())
        sync(descriptor)

    with Sinks(tmp_path) as sinks:
        sinks.write(*readings(30, ended=False))
        packer = sinks.sinks[0]._packer
        monkeypatch.setattr(os, "fdatasync", stick_at_first_pause)
        packer.worker.ask()
        wait_until(lambda: pauses)
        packer._shared.syncer.run_now()
        time.sleep(2 * _packer._LOCK_SECONDS)  # Nothing is to happen.
        while_stuck = len(pauses)
        packer._lock.release()
        wait_until(lambda: frames_in(tmp_path) == 1)
    assert while_stuck == 1


def test_a_flight_recorder_keeps_more_of_the_past(tmp_path, eager):
    batches = list(readings(1500))
    with Sinks(tmp_path, max_bytes=110_000) as sinks:
        for batch in batches:
            sinks.write(batch)
            if batch.sequence % 50 == 0:
                pack(sinks)
                assert disk_usage(tmp_path) <= 110_000
    rows, warned = read(tmp_path)
    assert 400 < len(rows) < 1500 and rows == rows_of(batches)[-len(rows) :]
    assert not (warned or sinks.warnings or sinks.lost or Capture(tmp_path).lost)
    assert sinks.sinks[0].bytes_written == sum(x.stat().st_size for x in tmp_path.glob("*/*/ev*"))


def test_tail_gives_the_rows_of_packed_processes_in_the_order_of_time(tmp_path):
    store(tmp_path, [*readings(30), *readings(30, process=2)])
    lines = cli("tail", tmp_path, "--from-start", "--json").stdout.splitlines()
    times = [json.loads(line)["ts"] for line in lines]
    assert frames_in(tmp_path) == 2 and len(times) == 60 and times == sorted(times)


KILLED_AT_EACH_STEP = """
    import itertools, os, signal, sys
    from pathlib import Path
    from stored import Sinks, readings
    from hrrstream.store.write import _packer

    batches = list(readings(41))
    _packer._FEWEST_FRAMES, _packer.PACE_SECONDS = 8, 3600
    pack = _packer.Packer._pack

    def die_at(step, sinks, late):
        calls = itertools.count()

        def counting(call):
            def counted(*arguments, **options):
                if next(calls) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                return call(*arguments, **options)
            return counted

        def pack_and_die(*arguments):
            joined = _packer._joined

            def join_while_rows_come(data):
                sinks.write(*late)
                for name in ("open", "pwrite", "fdatasync", "rename", "unlink"):
                    setattr(os, name, counting(getattr(os, name)))
                return joined(data)

            _packer._joined = join_while_rows_come
            pack(*arguments)
            os._exit(0)

        _packer.Packer._pack = pack_and_die

    for when, early, late in (("running", batches[:38], batches[38:40]), ("ended", batches, [])):
        for step in itertools.count():
            if not (child := os.fork()):
                sinks = Sinks(Path(sys.argv[1], f"{when}-{step}"))
                die_at(step, sinks, late)
                sinks.write(*early)
                sinks.sinks[0]._packer.worker.run_now()
                signal.pause()
            if not os.waitpid(child, 0)[1]:
                break
"""


def test_a_kill_at_any_step_loses_nothing_with_or_without_repair(tmp_path):
    command = [*python_program(tmp_path, KILLED_AT_EACH_STEP), tmp_path]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": ROOT / "tests"}, check=True, timeout=60)
    for when, count in (("running", 40), ("ended", 41)):
        rows, outputs = rows_of(readings(count)), list(tmp_path.glob(f"{when}-*"))
        packed = {(output / ARCHIVE).stat().st_size < 3000 for output in outputs}
        assert len(outputs) > 6 and packed == {False, True}
        assert any(list(output.rglob(".tmp-*")) for output in outputs)
        for output in outputs:
            assert read(output)[0] == rows
            repair(output)
            assert read(output) == (rows, []) and not list(output.rglob(".tmp-*"))
            assert when == "ended" or (output / ARCHIVE).stat().st_size < 3000


HURRIED = """
from hrrstream.cli._main import main
from hrrstream.store.write import _packer
_packer._FEWEST_FRAMES, _packer.PACE_SECONDS = 3, 0.005
raise SystemExit(main())
"""
COUNTING = """
    import itertools, select, sys
    import hrrstream as hs
    for number in itertools.count():
        hs.counter("count", number)
        hs.flush()
        if select.select([sys.stdin], [], [], 0.005)[0]:
            print(number + 1)
            break
"""


def counts_in(records):
    return [record.value for record in records if record.name == "count"]


def test_readers_viewers_and_copies_race_a_collector_that_packs(tmp_path):
    output, copy, pipe = tmp_path / "run", tmp_path / "copy", subprocess.PIPE
    words = ["capture", "-o", output, "--", *python_program(tmp_path, COUNTING)]
    follow = [*HRRSTREAM, "tail", output, "--from-start", "--json", "--name", "count"]
    with subprocess.Popen([sys.executable, "-c", HURRIED, *words], stdin=pipe, stdout=pipe) as job:
        (archive,) = wait_until(lambda: list(output.glob("*/pid-*/*.hrrz")))
        wait_until(lambda: len(counts_in(Capture(output).records())) > 20)
        with open(tmp_path / "tail", "wb") as log:
            tail = subprocess.Popen(follow, stdout=log)
        seen = overtaken = 0
        while overtaken < 10 or not (tmp_path / "tail").stat().st_size:
            assert job.poll() is None and tail.poll() is None
            capture = Capture(output)
            with open(archive, "rb") as opened:
                copy.mkdir(exist_ok=True)
                for path in (archive.with_name("manifest.json"), archive):
                    shutil.copyfile(path, copy / path.name)
                first = counts_in(capture.records())
                overtaken += not os.fstat(opened.fileno()).st_nlink
            assert counts_in(capture.records()) == first
            for counts in (first, counts_in(read(copy)[0])):
                assert counts == list(range(len(counts))) and len(counts) >= seen
                seen = len(counts)
        total = int(job.communicate(b"\n")[0])
    assert tail.wait(60) == 0
    lines = (tmp_path / "tail").read_text().splitlines()
    assert [json.loads(line)["value"] for line in lines] == list(range(total))
    assert counts_in(Capture(output).records()) == list(range(total))
