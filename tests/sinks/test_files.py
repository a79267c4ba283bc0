"""File sinks under strain: readers, kills, full disks, many processes and rotation."""

import json
import os
import resource
import subprocess
import threading
import time

import duckdb
import nanoarrow
import polars
import pyarrow
import pytest
from helpers import ROOT, cli, python_program, unshare, wait_until
from stored import KINDS, Sinks, disk_usage, read, rows_of, store, stream, tree, with_open_span

from hrrstream import Batch, Capture, Error
from hrrstream.store.format._blobs import digest_of
from hrrstream.store.format._collectors import CollectorInfo, write_collector
from hrrstream.store.write import _process_directory
from hrrstream.store.write._process_directory import URGENT_SAVE_SECONDS
from hrrstream.store.write._shared_output import SharedOutput
from hrrstream.transfer.repair._endings import record_repair
from hrrstream.transfer.repair._tails import trim_tails

pytestmark = pytest.mark.filterwarnings("error::hrrstream.CaptureWarning")
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT / "tests")}


def arrow_row_counts(path):
    events = nanoarrow.ArrayStream.from_path(str(path)).read_all()  # noqa: F841 (duckdb finds it)
    return {
        pyarrow.ipc.open_stream(path).read_all().num_rows,
        polars.read_ipc_stream(path).height,
        duckdb.sql("select count(*) from events").fetchall()[0][0],
    }


def each_kind_alone(output):
    """The rows of each kind of file, with no other to fill in."""
    for suffix in ("hrrz", "arrows", "jsonl"):
        alone = output.with_name(f"{output.name}-{suffix}")
        for name, data in tree(output).items():
            if "events-" not in name or name.endswith((suffix, "idx")):
                (alone / name).parent.mkdir(parents=True, exist_ok=True)
                (alone / name).write_bytes(data)
        yield read(alone)


def test_arrow_readers_never_see_half_a_batch(tmp_path, monkeypatch):
    path, seen = tmp_path / "example/pid-1001/events-0.arrows", []
    first, second, _ = stream(10, 20_000, 0)

    def haltingly(descriptor, data, offset, pwrite=os.pwrite):
        if threading.current_thread() is not threading.main_thread():  # It saves a manifest.
            return pwrite(descriptor, data, offset)
        half = len(data) // 2 if len(data) > 8 else 0
        for start, stop in ((0, half), (half, len(data))):
            pwrite(descriptor, data[start:stop], offset + start)
            seen.append(arrow_row_counts(path))
        return len(data)

    with Sinks(tmp_path, ["arrow"]) as sinks:
        sinks.write(first)
        with monkeypatch.context() as patch:
            patch.setattr(os, "pwrite", haltingly)
            sinks.write(second)
    assert seen[:3] == [{10}] * 3
    assert all(counts in ({10}, {20_010}) for counts in seen)
    assert arrow_row_counts(path) == {20_010}


WRITER = """
    import os, pathlib, signal, sys
    from stored import KINDS, Sinks, stream, with_open_span
    from hrrstream.transfer.repair._endings import record_repair
    from hrrstream.transfer.repair._tails import trim_tails

    def die_at(step):
        def counted(call):
            def wrapper(*arguments, **options):
                nonlocal step
                if (step := step - 1) == 0:
                    if call.__name__ == "pwrite":
                        call(arguments[0], arguments[1][: len(arguments[1]) // 2], arguments[2])
                    os.kill(os.getpid(), signal.SIGKILL)
                return call(*arguments, **options)
            return wrapper
        for name in ("pwrite", "rename", "ftruncate", "mkdir", "unlink"):
            setattr(os, name, counted(getattr(os, name)))

    def attempt(step, work):
        if not (pid := os.fork()):
            die_at(step)
            work()
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -9)
        return status == 0

    def write(output):
        with Sinks(output, KINDS) as sinks:
            sinks.write(*stream(3, 0, 4))

    def repair(output):
        notes = trim_tails(output)
        write(output)
        record_repair(output, notes)
"""


def test_killed_at_every_step_and_again_while_repairing(tmp_path):
    source = f"""{WRITER}
    from hrrstream.store.format._arrow import arrow_header
    arrow_header()
    for step in range(1, 1000):
        output = pathlib.Path("{tmp_path}/runs/" + str(step))
        output.mkdir(parents=True)
        finished = attempt(step, lambda: write(output))
        attempt(step % 23 + 1, lambda: repair(output))
        assert attempt(0, lambda: repair(output))
        if finished:
            break
    """
    subprocess.run(python_program(tmp_path, source), env=ENVIRONMENT, check=True)
    outputs = list((tmp_path / "runs").iterdir())
    assert len(outputs) > 30
    for output in outputs:
        assert list(each_kind_alone(output)) == [(rows_of(stream(7)), [])] * 3, output
        assert [process.complete for process in Capture(output).processes] == [True], output
        paths = output.glob("*/*/*.arrows")
        assert sum(polars.read_ipc_stream(path).height for path in paths) == 7, output
        assert not list(output.glob("*/**/.tmp-*")), output


def test_repair_turns_checkpointed_open_spans_into_rows(tmp_path):
    source = f"""{WRITER}
    from hrrstream.store.format._collectors import CollectorInfo, write_collector
    sinks = Sinks(output := pathlib.Path("{tmp_path}/run"), KINDS)
    write_collector(output, CollectorInfo(id="contract", host="example", pid=1, ended_ts=1))
    first, second, _ = stream(3, 4, 0)
    sinks.write(first)
    sinks.sinks[1].write(with_open_span(second, "allreduce"))  # The other sinks are behind.
    print(flush=True)
    sys.stdin.read()
    os._exit(0)
    """
    output, pipe = tmp_path / "run", subprocess.PIPE
    command = python_program(tmp_path, source)
    with subprocess.Popen(command, env=ENVIRONMENT, stdin=pipe, stdout=pipe) as writer:
        writer.stdout.readline()
        with pytest.raises(Error, match=f"still being written by pid {writer.pid}"):
            trim_tails(output)
    assert "run `hrrstream repair`" in read(output)[1][0]
    record_repair(output, trim_tails(output))
    events = {name: data for name, data in tree(output).items() if "events-" in name}
    record_repair(output, trim_tails(output))
    assert events.items() <= tree(output).items()
    for records, warned in each_kind_alone(output):
        assert (records[:7], warned) == (rows_of(stream(7)), [])
        assert [(r.name, r.dur, r.seq) for r in records[7:]] == [("allreduce", None, 7)]
    manifest = json.loads((output / "example/pid-1001/manifest.json").read_text())
    assert (manifest["command"], manifest["complete"]) == (["python", "train.py"], False)
    assert manifest["repairs"]
    assert "was repaired" in cli("info", output).stdout


def test_repair_leaves_room_for_what_collect_may_yet_bring(tmp_path):
    first, last = stream(3, 4)
    store(tmp_path, [with_open_span(first, "still running")])
    record_repair(tmp_path, trim_tails(tmp_path))
    store(tmp_path, [last])
    assert read(tmp_path) == (rows_of([first, last]), [])


def test_repair_of_a_finished_file_that_was_cut_invents_nothing(tmp_path):
    first, last = stream(3, 4)
    store(tmp_path, [with_open_span(first, "ended later"), last])
    path = tmp_path / "example/pid-1001/events-0.hrrz"
    path.write_bytes(path.read_bytes()[:-100])
    record_repair(tmp_path, trim_tails(tmp_path))
    assert read(tmp_path) == (rows_of([first]), [])
    assert [(p.exit_code, p.lost, p.complete) for p in Capture(tmp_path).processes] == [
        (0, 4, False)
    ]


def test_rows_that_come_late_fill_their_gap(tmp_path):
    batches = stream(5, 5, 5)
    store(output := tmp_path / "run", batches[::2], KINDS)
    assert [(p.lost, p.complete) for p in Capture(output).processes] == [(5, False)]
    store(output, [Batch._concat(batches)], KINDS, collector="restarted")
    assert [(p.lost, p.complete) for p in Capture(output).processes] == [(0, True)]
    assert list(each_kind_alone(output)) == [(rows_of(batches), [])] * 3
    assert sum(len(path.read_bytes().splitlines()) for path in output.rglob("*.jsonl")) == 15


def test_a_write_that_fails_half_way_leaves_whole_batches(tmp_path):
    source = f"""
        import pathlib, resource, sys
        from stored import Sinks, stream
        sys.dont_write_bytecode = True  # Python would cache a module cut short by the limit.
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        with Sinks(pathlib.Path("{tmp_path}/run"), ["arrow", "jsonl"]) as sinks:
            sinks.write(*stream(5, 5000, 5))
        assert sinks.lost == dict.fromkeys([("arrow", "io_error"), ("jsonl", "io_error")], 5000)
    """
    subprocess.run(python_program(tmp_path, source), env=ENVIRONMENT, check=True)
    assert read(tmp_path / "run") == (rows_of(stream(5, 5000, 5)[::2]), [])
    assert arrow_row_counts(tmp_path / "run/example/pid-1001/events-0.arrows") == {10}


def test_a_full_disk_keeps_a_reserve_and_counts_the_loss(tmp_path):
    source = f"""
        import os, pathlib, shutil, subprocess
        from stored import Sinks, stream
        disk = pathlib.Path("{tmp_path}/disk")
        disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", disk], check=True)
        (disk / "other").write_bytes(bytes(1_500_000))
        batches = stream(*[200] * 100)
        with Sinks(disk / "run", ["archive", "arrow"]) as sinks:
            sinks.write(*batches[:90])
            assert shutil.disk_usage(disk).free >= 64 << 10
            (disk / "other").unlink()
            sinks.write(*batches[90:])
        assert len(set(sinks.warnings)) == 1, sinks.warnings
        shutil.copytree(disk / "run", "{tmp_path}/run")
        print(sinks.lost["archive", "no_space"], sinks.lost["arrow", "no_space"])
    """
    printed = subprocess.check_output(
        [*unshare("--map-root-user", "--mount"), *python_program(tmp_path, source)], env=ENVIRONMENT
    )
    archive_lost, arrow_lost = map(int, printed.split())
    records, warned = read(tmp_path / "run")
    assert (records[-1].seq, warned) == (19_999, [])
    assert len(records) + Capture(tmp_path / "run").lost == 20_000
    assert arrow_lost > 5_000 and len(records) >= 20_000 - archive_lost
    path = tmp_path / "run/example/pid-1001/events-0.arrows"
    assert arrow_row_counts(path) == {20_000 - arrow_lost}
    assert f"arrow lost {arrow_lost:,} events (no_space" in cli("info", tmp_path / "run").stdout


def test_many_processes_hold_few_descriptors_and_leak_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1024, 1024))
    streams = [stream(1, 1, process=n) for n in range(1, 301)]
    before = len(os.listdir("/proc/self/fd")), threading.active_count()
    with Sinks(tmp_path, ["archive", "arrow"]) as sinks:
        sinks.write(*(each[0] for each in streams))
        assert len(os.listdir("/proc/self/fd")) - before[0] < 270
        sinks.write(*(each[1] for each in streams))
    assert len(os.listdir("/proc/self/fd")) <= before[0]
    assert threading.active_count() <= before[1]
    assert [(p.events, p.complete) for p in Capture(tmp_path).processes] == [(2, True)] * 300
    assert len(json.loads((tmp_path / "manifest.json").read_text())["processes"]) == 300


def test_flush_syncs_without_making_writes_wait(tmp_path, monkeypatch):
    synced, disk_answers = [], threading.Event()

    def slow_sync(descriptor):
        synced.append(os.path.basename(os.readlink(f"/proc/self/fd/{descriptor}")))
        assert disk_answers.wait(60)

    monkeypatch.setattr(os, "fdatasync", slow_sync)
    with Sinks(tmp_path, ["archive", "arrow"]) as sinks:
        for batch in stream(1, 1, 1):
            sinks.write(batch)
            sinks.flush()
            wait_until(lambda: synced)
        disk_answers.set()
    assert {"events-0.hrrz", "events-0.arrows", "events-0.idx", "pid-1001", "example"} <= {*synced}


def test_the_manifest_is_not_rewritten_for_every_batch(tmp_path, monkeypatch):
    rename, renamed = os.rename, []
    monkeypatch.setattr(os, "rename", lambda a, b, **k: renamed.append(b) or rename(a, b, **k))
    began = time.monotonic()
    with Sinks(tmp_path) as sinks:
        for batch in stream(*[1] * 500):
            sinks.write(batch)
            sinks.flush()
    assert renamed.count("manifest.json") <= 4 + (time.monotonic() - began) / URGENT_SAVE_SECONDS


def test_a_new_rank_reaches_the_manifest_sooner_than_a_new_count(tmp_path, monkeypatch):
    monkeypatch.setattr(_process_directory, "_ROUTINE_SAVE_SECONDS", 0)
    batches, path = stream(1, 1, 1, ended=False), tmp_path / "example/pid-1001/manifest.json"
    batches[2] = stream(1, 1, 1, ended=False, rank=5)[2]
    seen = []
    with Sinks(tmp_path) as sinks:
        for batch in batches:
            sinks.write(batch)
            sinks.sinks[0]._sync_to_disk()
            seen.append(json.loads(path.read_text()))
    assert [(manifest["events"], manifest["rank"]) for manifest in seen] == [(1, 1), (1, 1), (3, 5)]


@pytest.mark.parametrize("kinds", [["archive"], ["arrow"], KINDS])
def test_a_size_limit_keeps_the_newest_rows(tmp_path, kinds):
    limit, sizes = 60_000 + 80_000 * len(kinds), [50] * 200 + [3000, 10]
    streams = [stream(*sizes, process=n) for n in (1, 2)]
    with Sinks(tmp_path, kinds, max_bytes=limit) as sinks:
        for turn in zip(*streams, strict=True):
            sinks.write(*turn)
            assert disk_usage(tmp_path) <= limit
    capture = Capture(tmp_path)
    for process, batches in zip(capture.processes, streams, strict=True):
        assert 10 <= process.events < sum(sizes)
        kept = list(Capture(tmp_path / f"example/pid-{process.pid}").records())
        assert kept == rows_of(batches)[-process.events :]
    gone = 2 * sum(sizes) - sum(process.events for process in capture.processes)
    text = cli("info", tmp_path).stdout
    assert f"{gone:,} earlier events of 2 processes were rotated away" in text
    assert capture.lost == 0


def test_what_lies_between_a_slow_sink_and_a_quick_one_is_not_lost(tmp_path):
    batches = stream(*[10] * 40)
    with Sinks(tmp_path, ["jsonl", "archive"], max_bytes=100_000) as sinks:
        sinks.write(batches[0])
        for batch in batches[1:]:
            sinks.sinks[0].write(batch)
        (process,) = Capture(tmp_path).processes
        assert process.lost == 0 and 10 < process.events < 200
        assert f"{400 - process.events} earlier events" in cli("info", tmp_path).stdout


def test_a_sink_that_closes_first_does_not_give_away_its_share(tmp_path):
    batches = stream(*[50] * 200)
    with Sinks(tmp_path, ["jsonl", "arrow"], max_bytes=400_000) as sinks:
        for sink in sinks.sinks:
            for batch in batches:
                sink.write(batch)
            sink.close()
    size = sum(path.stat().st_size for path in tmp_path.glob("*/*/events-*"))
    assert 200_000 < size == sum(sink.bytes_written for sink in sinks.sinks) <= 400_000


@pytest.mark.parametrize("kind", ["archive", "arrow"])
def test_a_time_limit_keeps_the_open_spans_of_a_quiet_process(tmp_path, kind):
    shared = SharedOutput.join(
        tmp_path, "contract", "example", pytest.fail, "x", "x", sync_seconds=0.01
    )
    batch = with_open_span(stream(5, 0)[0], "stuck")._replace(blobs={digest_of(b"x"): b"x"})
    with Sinks(tmp_path, [kind], keep_ns=50_000_000) as sinks:
        shared.leave("x")
        sinks.write(batch)  # And no call after it, as when the job is idle.
        wait_until(lambda: not list(tmp_path.glob("*/*/events-0.*")))
        capture = Capture(tmp_path)
        assert (list(capture.records()), capture.lost) == ([], 0)
        assert [span.name for span in capture.open_spans(1)] == ["stuck"]
    assert not list(tmp_path.glob("*/*/blobs/*"))


def test_a_blob_stays_as_long_as_the_rows_it_came_with(tmp_path):
    digests = {}
    with Sinks(tmp_path, ["jsonl"], max_bytes=100_000) as sinks:
        for batch in stream(*[10] * 40):
            data = b"%d" % (batch.sequence // 3)
            digests[batch.first_seq] = digest_of(data)
            sinks.write(batch._replace(blobs={digest_of(data): data}))
            needed = {digests[kept.first_seq] for kept in Capture(tmp_path).batches() if len(kept)}
            assert {path.name for path in tmp_path.glob("*/*/blobs/*")} == needed
    assert len(needed) < 14


def test_rotation_does_not_leave_a_directory_for_every_process(tmp_path):
    with Sinks(tmp_path, ["archive", "arrow"], max_bytes=500_000) as sinks:
        for process in range(1, 301):
            sinks.write(*stream(5, process=process))
            assert process % 10 or disk_usage(tmp_path) <= 500_000
    assert disk_usage(tmp_path) > 250_000 and not sinks.warnings
    capture = Capture(tmp_path)
    assert len(capture.processes) < 100
    gone = 1500 - sum(process.events for process in capture.processes)
    assert f"{gone:,} earlier events of {gone // 5} processes" in cli("info", tmp_path).stdout


def test_what_a_process_lost_outlasts_its_directory(tmp_path):
    with Sinks(tmp_path, max_bytes=200_000) as sinks:
        for process in range(1, 61):
            sinks.write(*stream(5, process=process, lost=7 * (process <= 3)))
    capture = Capture(tmp_path)
    assert not any(process.lost for process in capture.processes)
    assert capture.lost == Capture(tmp_path, tmp_path / "example").lost == 21
    assert "21 lost" in cli("info", tmp_path).stdout
    assert "events were lost" in cli("summary", tmp_path).stderr


def test_what_a_sink_lost_outlasts_its_collectors_record(tmp_path):
    store(tmp_path, stream(5, collector="old", lost=7), collector="old", max_bytes=200_000)
    losses = {"sinks": ["archive"], "lost": {"archive": {"disk_full": 9}}}
    write_collector(tmp_path, CollectorInfo(id="old", host="example", pid=1, ended_ts=1, **losses))
    assert Capture(tmp_path).lost == 16
    store(tmp_path, stream(*[50] * 200, process=2), ["jsonl"], max_bytes=200_000)
    assert not list(tmp_path.glob("*/*-old.json"))
    assert Capture(tmp_path).lost == 16
