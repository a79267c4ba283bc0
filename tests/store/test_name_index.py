"""Queries step over the rows whose names a large file's name index rules out."""

import shutil

import pytest
from stored import KINDS, SUFFIX, Sinks, disk_usage, store

from hrrstream import Capture
from hrrstream.model._builder import BatchBuilder
from hrrstream.sinks.testing import example_batch
from hrrstream.store.format import _name_index
from hrrstream.store.read._events_file import EventsFile, IndexedFile
from hrrstream.store.write import _file_writer

pytestmark = pytest.mark.filterwarnings("error::hrrstream.CaptureWarning")
ROWS = 200


@pytest.fixture(autouse=True)
def short_entries(monkeypatch):
    """An entry covers two batches."""
    monkeypatch.setattr(_name_index, "_ROWS_AN_ENTRY", 2 * ROWS)
    monkeypatch.setattr(_name_index, "_FEWEST_ROWS", 2 * ROWS)


@pytest.fixture
def loaded(monkeypatch):
    """Gets the number of each batch that is read."""
    numbers = []
    for kind in (EventsFile, IndexedFile):

        def load(file, extent, *rest, original=kind.load):
            numbers.append(extent.first_seq // ROWS)
            return original(file, extent, *rest)

        monkeypatch.setattr(kind, "load", load)
    return numbers


def batches(count, rare_in, *, rows=ROWS, process=1, ended=True, rare="save"):
    """Spans named `work`. In some batches, the last row is a mark of the category `io`."""
    owner, builder = example_batch(process=process).process, BatchBuilder()
    for number in range(count):
        for seq in range(number * rows, (number + 1) * rows):
            if number in rare_in and seq % rows == rows - 1:
                builder.add("mark", "io", rare, seq, tid=1)
            else:
                builder.add("span", "user", "work", seq, tid=1, id=seq + 1, dur=seq * 7919 % 997)
        final = ended and number == count - 1
        yield builder.finish(owner, "contract", number, first_seq=number * rows, final=final)


def found(output, where="name = 'save'"):
    rows = Capture(output).sql(f"select seq from events where {where} order by seq").fetchall()
    return [seq // ROWS for (seq,) in rows]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "where", ["name = 'save'", "category != 'user'", "kind = 'mark' or name in ('a', 'b')"]
)
def test_only_the_batches_beside_a_rare_name_are_read(tmp_path, loaded, kind, where):
    store(tmp_path, batches(9, {3, 8}), [kind])
    assert (found(tmp_path, where), loaded) == ([3, 8], [2, 3, 8])


def test_a_test_of_another_column_is_not_ruled_out(tmp_path):
    store(tmp_path, batches(6, {3}))
    assert found(tmp_path, "name = 'save' or seq = 5") == [0, 3]


def test_a_damaged_short_or_foreign_index_changes_no_answer(tmp_path):
    store(tmp_path / "run", batches(6, {1, 4}))
    store(tmp_path / "other", batches(6, (), process=2))
    (index,), (foreign,) = ([*tmp_path.glob(f"{x}/*/*/*.names")] for x in ("run", "other"))
    intact = index.read_bytes()
    flipped = (intact[:n] + bytes([intact[n] ^ 4]) + intact[n + 1 :] for n in range(0, 500, 11))
    for content in (*flipped, intact[:300], b"", foreign.read_bytes()):
        index.write_bytes(content)
        assert found(tmp_path / "run") == [1, 4]


def test_rows_that_have_no_entry_yet_are_read(tmp_path, loaded, monkeypatch):
    monkeypatch.setattr(_file_writer, "BATCHES_A_RUN", 4)
    with Sinks(tmp_path) as sinks:
        sinks.write(*batches(7, {5}, ended=False))
        assert (found(tmp_path), loaded) == ([5], [4, 5, 6])


def test_too_many_names_leave_a_gap_in_the_index(tmp_path, loaded):
    name = "long" * 100_000
    store(tmp_path, batches(6, {2}, rare=name))
    assert next(tmp_path.glob("*/*/*.names")).stat().st_size < 1000
    assert (found(tmp_path, "category = 'io'"), loaded) == ([2], [2, 3])


def test_the_index_outlasts_packing(tmp_path, loaded):
    store(tmp_path, batches(40, (), rows=20))
    assert len([*Capture(tmp_path).batches()]) == 1
    loaded.clear()
    assert (found(tmp_path), loaded) == ([], [])


@pytest.mark.parametrize("kind", ["archive", "arrow"])
def test_rows_that_replace_those_which_a_power_cut_took_are_found(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(_file_writer, "BATCHES_A_RUN", 2)
    with Sinks(tmp_path / "run", [kind]) as sinks:
        first = list(batches(4, (), ended=False))
        sinks.write(*first[:2])
        size = next(tmp_path.glob(f"run/*/*/*.{SUFFIX[kind]}")).stat().st_size
        sinks.write(*first[2:])
        shutil.copytree(tmp_path / "run", tmp_path / "cut")
    with next(tmp_path.glob(f"cut/*/*/*.{SUFFIX[kind]}")).open("r+b") as file:
        file.truncate(size)
    store(tmp_path / "cut", batches(3, {2}), [kind])
    assert found(tmp_path / "cut") == [2]


def test_the_index_of_a_deleted_file_is_not_taken_for_its_successors(tmp_path):
    first, late, last = batches(3, {1}, ended=False)
    store(tmp_path, [first, last])
    next(tmp_path.glob("*/*/events-0.hrrz")).unlink()
    store(tmp_path, [late])
    assert found(tmp_path) == [1]


def test_rotation_counts_the_index_and_deletes_it_with_its_file(tmp_path):
    store(tmp_path, batches(600, ()), max_bytes=128 << 10)
    indexed = {path.with_suffix("") for path in tmp_path.glob("*/*/*.names")}
    assert indexed and indexed <= set(tmp_path.glob("*/*/*.hrrz"))
    assert not any(tmp_path.glob("*/*/events-0.*")) and disk_usage(tmp_path) <= 128 << 10
