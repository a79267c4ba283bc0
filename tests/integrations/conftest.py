import contextlib

import pytest

import hrrstream as hs


class Rows:
    """A capture's records, by category and name."""

    def __init__(self, output):
        self.capture = hs.open(output)
        self.all = sorted(self.capture.records(), key=lambda row: row.ts)
        self._spans = {(row.process, row.id): row for row in self.all if row.kind == "span"}

    def of(self, category, name=""):
        return [row for row in self.all if row.category == category and row.name.endswith(name)]

    def one(self, category, name=""):
        (row,) = self.of(category, name)
        return row

    def parent(self, row):
        return row.parent and self._spans[row.parent_process or row.process, row.parent]


@pytest.fixture
def read():
    return Rows


@pytest.fixture
def collecting(tmp_path):
    """`with collecting() as run:` and, after it, `run.rows`."""

    class Run:
        pass

    @contextlib.contextmanager
    def collect():
        run = Run()
        with hs.Collector(tmp_path / "run", no_trace=["gc"]) as run.collector:
            yield run
        run.rows = Rows(tmp_path / "run")

    return collect
