"""One sync covers many slow processes, and a power cut takes no more for that."""

import errno
import json
import os
import shutil

import pyarrow
import pytest
from stored import KINDS, Sinks, disk_usage, read, readings, rows_of, store, stream, with_open_span

from hrrstream import Capture, CaptureWarning
from hrrstream.store.format._collectors import CollectorInfo, write_collector
from hrrstream.store.write import _packer
from hrrstream.store.write._shared_output import SharedOutput
from hrrstream.store.write.sync import _log
from hrrstream.system._presence import Presence
from hrrstream.transfer.repair._recovery import repair

PROCESSES = 5
SECONDS = list(zip(*(readings(40, process=n + 1) for n in range(PROCESSES)), strict=True))
EARLIER_BOOT = {"space": "an earlier boot/1", "pid": 1, "started": 1}


class Disk:
    """Knows what a power cut would leave: each file and list of names as it was last synced."""

    def __init__(self, output, monkeypatch):
        self.output, self.syncs = output, 0
        self._contents, self._names, self._held = {}, {}, []
        monkeypatch.setattr(os, "fdatasync", self._sync)
        output.mkdir()
        presence = Presence(**EARLIER_BOOT)
        write_collector(
            output, CollectorInfo(id="contract", host="example", pid=1, presence=presence)
        )
        os.utime(next(output.glob("*/collector-*")), (0, 0))

    def _sync(self, descriptor):
        self.syncs += 1
        path = f"/proc/self/fd/{descriptor}"
        if os.path.isdir(path):
            names = {entry.name: entry.inode() for entry in os.scandir(path)}
            self._names[os.fstat(descriptor).st_ino] = names
        else:
            self._held.append(open(path, "rb"))  # noqa: SIM115, so that its number is not used again
            self._contents[os.fstat(descriptor).st_ino] = self._held[-1].read()

    def close(self):
        for file in self._held:
            file.close()

    def after_power_cut(self, copy, inode=None):
        copy.mkdir()
        for name, each in self._names[inode or self.output.stat().st_ino].items():
            if each in self._names:
                self.after_power_cut(copy / name, each)
            elif name == "manifest.json" and each in self._contents:
                manifest = json.loads(self._contents[each]) | {"writer": EARLIER_BOOT}
                (copy / name).write_text(json.dumps(manifest))
            elif each in self._contents:
                (copy / name).write_bytes(self._contents[each])
        return copy


@pytest.fixture
def disk(tmp_path, monkeypatch):
    monkeypatch.setattr(_log, "_SEGMENT_SECONDS", 0)
    monkeypatch.setattr(_packer, "PACE_SECONDS", 3600)
    monkeypatch.setattr("hrrstream.store.write._process_directory._ROUTINE_SAVE_SECONDS", 3600)
    disk = Disk(tmp_path / "run", monkeypatch)
    yield disk
    disk.close()


class Collecting(Sinks):
    """Its rounds of syncs happen only when the test says so."""

    def __init__(self, output, kinds, **options):
        self.shared = SharedOutput.join(
            output, "contract", "example", pytest.fail, "x", "x", sync_seconds=3600
        )
        super().__init__(output, kinds, **options)
        self.shared.leave("x")

    def second(self, batches):
        self.write(*batches)
        self.shared.syncer.run_now()


def rows_until(second):
    rows = rows_of(batch for batches in SECONDS[:second] for batch in batches)
    return sorted(rows, key=lambda row: row.pid)


def sorted_rows(output):
    """`repair` adds the spans that were open."""
    return sorted((x for x in read(output)[0] if x.kind != "span"), key=lambda row: row.pid)


@pytest.mark.parametrize("kinds", [["archive"], ["arrow"], KINDS], ids=str)
def test_a_round_takes_two_syncs_and_a_power_cut_nothing_before_it(tmp_path, disk, kinds):
    with Collecting(disk.output, kinds) as sinks:
        sinks.second(SECONDS[0])
        disk.syncs = 0
        for batches in SECONDS[1:12]:
            sinks.second(batches)
        assert disk.syncs <= 11 * 2 + 3  # A new segment takes one more.
        sinks.write(*SECONDS[12])
        cut = disk.after_power_cut(tmp_path / "cut")
    assert not list(disk.output.glob("*/sync-*"))
    assert sorted_rows(disk.after_power_cut(tmp_path / "ended")) == rows_until(13)

    without_log = shutil.copytree(cut, tmp_path / "bare", ignore=shutil.ignore_patterns("sync-*"))
    assert len(sorted_rows(without_log)) < len(rows_until(12))
    assert sorted_rows(cut) == rows_until(12)
    assert any("from the sync log" in note for note in repair(cut))
    assert not list(cut.glob("*/sync-*"))
    assert [x.name for x in read(cut)[0] if x.kind == "span"] == ["after 11"] * PROCESSES
    assert sorted_rows(cut) == rows_until(12) and not read(cut)[1] and not Capture(cut).lost
    if "arrow" in kinds:
        streams = map(pyarrow.ipc.open_stream, cut.glob("*/*/*.arrows"))
        assert sum(len(stream.read_all()) for stream in streams) == (12 + 1) * PROCESSES


def test_a_power_cut_at_any_sync_of_a_job_that_is_being_packed(tmp_path, disk, monkeypatch):
    monkeypatch.setattr(_packer, "_FEWEST_FRAMES", 3)
    sync, cuts, second = os.fdatasync, [], 1

    def sync_and_cut(descriptor):
        sync(descriptor)
        cuts.append((disk.after_power_cut(tmp_path / f"cut-{len(cuts)}"), second))

    with Collecting(disk.output, ["archive"]) as sinks:
        sinks.second(SECONDS[0])
        monkeypatch.setattr(os, "fdatasync", sync_and_cut)
        for second in range(1, 12):
            sinks.second(SECONDS[second])
            sinks.sinks[0]._packer.worker.run_now()
        monkeypatch.setattr(os, "fdatasync", sync)
        assert all(path.stat().st_size < 2500 for path in disk.output.glob("*/*/*.hrrz"))
    for cut, second in cuts:
        assert [row for row in sorted_rows(cut) if row.seq < second] == rows_until(second)


def test_the_log_mends_a_hole_and_its_own_torn_end_is_no_damage(tmp_path, disk, monkeypatch):
    monkeypatch.setattr(_log, "_SEGMENT_SECONDS", 3600)
    with Collecting(disk.output, ["archive"]) as sinks:
        for batches in SECONDS[:10]:
            sinks.second(batches)
        cut = disk.after_power_cut(tmp_path / "cut")
        name = "example/pid-1001/events-0.hrrz"
        data = bytearray((disk.output / name).read_bytes())
    data[1000:2000] = bytes(1000)
    (cut / name).write_bytes(data)
    (log,) = cut.glob("*/sync-*")
    log.write_bytes(log.read_bytes() + log.read_bytes()[:100])
    assert sorted_rows(cut) == rows_until(10) and not any("sync-" in x for x in read(cut)[1])
    repair(cut)
    with pytest.warns(CaptureWarning, match="is damaged"):
        assert sorted_rows(cut) == rows_until(10) and not Capture(cut).lost


def test_repair_also_mends_a_run_whose_pid_came_again_after_the_power_cut(tmp_path, disk):
    with Collecting(disk.output, ["archive"]) as sinks:
        for batches in SECONDS[:3]:
            sinks.second(batches)
        cut = disk.after_power_cut(tmp_path / "cut")
    write_collector(cut, CollectorInfo(id="next", host="example", pid=1, ended_ts=1))
    store(cut, stream(1, process=9, pid=1005, collector="next"), collector="next")
    (earlier,) = Capture(cut)._inventory.set_aside
    repair(cut)
    assert sorted_rows(earlier) == rows_until(3)[-3:]


def test_another_host_reads_from_the_log_what_the_files_do_not_show_yet(tmp_path, disk):
    with Collecting(disk.output, ["arrow"]) as sinks:
        for batches in SECONDS[:6]:
            sinks.second(batches)
        seen = disk.after_power_cut(tmp_path / "seen")
    shutil.copy(next(disk.output.glob("*/collector-*")), seen / "example")  # A fresh heartbeat.
    assert sorted_rows(seen) == rows_until(6) and not read(seen)[1]
    assert [span.name for span in Capture(seen).open_spans(3)] == ["after 5"]


def test_older_open_spans_in_the_log_do_not_hide_those_of_the_file(tmp_path, disk, monkeypatch):
    monkeypatch.setattr(_log, "_SEGMENT_SECONDS", 3600)
    with Collecting(disk.output, ["archive"]) as sinks:
        sinks.second(SECONDS[0])
        idle = [batch.slice(1)._replace(sequence=1) for batch in SECONDS[0]]
        sinks.second(idle)
        sinks.second([with_open_span(idle[0], "hung")._replace(sequence=2)])
        cut = disk.after_power_cut(tmp_path / "cut")
    with pytest.warns(CaptureWarning, match="was killed"):
        assert [span.name for span in Capture(cut).open_spans(1)] == ["hung"]


def test_the_log_mends_a_hole_in_a_batch_that_is_large_as_text(tmp_path, disk, monkeypatch):
    monkeypatch.setattr(_log, "_SEGMENT_SECONDS", 3600)
    seconds = list(zip(*(stream(1, 300, 1, process=n, ended=False) for n in (1, 2)), strict=True))
    name = "example/pid-1001/events-0.jsonl"
    with Collecting(disk.output, ["jsonl"]) as sinks:
        for batches in seconds:
            sinks.second(batches)
        cut = disk.after_power_cut(tmp_path / "cut")
        data = (disk.output / name).read_bytes()
        (cut / name).write_bytes(data[:4096] + bytes(4096) + data[8192:])
        shutil.copyfile(disk.output / f"{name}.idx", cut / f"{name}.idx")
    assert len(data) > 64 << 10 and len(read(cut)[0]) == 2 * 302
    repair(cut)
    assert len(read(cut)[0]) == 2 * 302


def test_a_sink_that_was_behind_gets_the_rows_between_the_logged_ones_too(tmp_path, disk):
    seconds = list(zip(*(stream(1, 3000, 1, 1, process=n) for n in (1, 2, 3)), strict=True))
    with Collecting(disk.output, ["archive", "jsonl"]) as sinks:
        sinks.second(seconds[0])
        for batches in seconds[1:3]:
            for batch in batches:
                sinks.sinks[0].write(batch)
            sinks.shared.syncer.run_now()
        cut = disk.after_power_cut(tmp_path / "cut")
    repair(cut)
    for path in cut.glob("*/pid-*/events-0.jsonl"):
        assert [json.loads(x)["seq"] for x in path.read_text().splitlines()] == list(range(3002))


def test_the_log_is_kept_for_a_file_whose_sync_failed(tmp_path, disk, monkeypatch):
    monkeypatch.setattr(_log, "_LEAST_SHARE", 1)

    def sync(descriptor):
        if os.readlink(f"/proc/self/fd/{descriptor}").endswith(".hrrz"):
            raise OSError(errno.EIO, "Input/output error")
        disk._sync(descriptor)

    said = []
    with Collecting(disk.output, ["archive"]) as sinks:
        sinks.second(SECONDS[0])
        monkeypatch.setattr(sinks.shared, "_warn", said.append)
        monkeypatch.setattr(os, "fdatasync", sync)
        for batches in SECONDS[1:3]:
            sinks.second(batches)
        for _ in range(2 * PROCESSES):
            sinks.second([])
        assert sorted_rows(disk.after_power_cut(tmp_path / "cut")) == rows_until(3)
        for batches in SECONDS[3:30]:
            sinks.second(batches)
    assert "Input/output error" in said[0] and len([*disk.output.glob("*/sync-*")]) == 2
    assert sorted_rows(disk.output) == rows_until(30) and not read(disk.output)[1]


@pytest.mark.filterwarnings("ignore:.*is damaged")
@pytest.mark.parametrize("kind", ["archive", "arrow"])
def test_repair_fills_the_holes_that_failed_syncs_left(disk, monkeypatch, kind):
    synced, failures = {}, []

    def sync(descriptor):
        path = os.readlink(f"/proc/self/fd/{descriptor}")
        start, synced[path] = synced.get(path, 0), os.fstat(descriptor).st_size
        if failures and path.endswith((".hrrz", ".arrows")):
            with open(path, "r+b") as file:
                os.pwrite(file.fileno(), bytes(synced[path] - start), start)
            raise failures.pop()

    monkeypatch.setattr(os, "fdatasync", sync)
    with Collecting(disk.output, [kind]) as sinks:
        monkeypatch.setattr(sinks.shared, "_warn", lambda text: None)
        for second, batches in enumerate(SECONDS):
            if second in (5, 25):
                failures.append(OSError(errno.EIO, "Input/output error"))
            sinks.second(batches)
    assert any("restored" in note for note in repair(disk.output))
    assert not failures and not [*disk.output.glob("*/sync-*")]
    assert sorted_rows(disk.output) == rows_until(40)
    assert sum(x.lost for x in Capture(disk.output).processes) == 0


def test_files_are_synced_themselves_if_the_log_cannot_be_written(tmp_path, disk):
    for number in range(9):
        (disk.output / f"example/sync-contract-{number}.log").symlink_to(tmp_path / "planted")
    with Collecting(disk.output, ["archive"]) as sinks:
        for batches in SECONDS[:5]:
            sinks.second(batches)
        assert sorted_rows(disk.after_power_cut(tmp_path / "cut")) == rows_until(5)
    assert not (tmp_path / "planted").exists()


def test_the_log_stays_within_a_size_limit(disk, monkeypatch):
    monkeypatch.setattr(_log, "_SEGMENT_SECONDS", 3600)
    monkeypatch.setattr("hrrstream.store.write._shared_output._LEAST_BYTES_FOR_LOG", 0)
    with Collecting(disk.output, KINDS, max_bytes=600_000) as sinks:
        sizes = []
        for batches in SECONDS[:-1]:
            sinks.second(batches)
            sizes.append(sum(path.stat().st_size for path in disk.output.glob("*/sync-*")))
            assert disk_usage(disk.output) <= 600_000
        assert 0 < max(sizes) < 600_000 / 14
        assert Capture(disk.output).lost == 0
