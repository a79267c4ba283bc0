import signal

import pytest
from helpers import cli, python_program

import hrrstream as hs

# A shell ignores SIGINT for what it starts with &, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Trace:
    """What a captured program recorded."""

    def __init__(self, output, result):
        self.capture, self.result = hs.open(output), result
        rows = list(self.capture.records())
        self._spans = {(row.process, row.id): row for row in rows if row.kind == "span"}
        self.rows = sorted(
            (row for row in rows if row.category not in ("process", "stack")), key=lambda r: r.ts
        )

    def named(self, name):
        return [row for row in self.rows if row.name == name]

    def __getitem__(self, name):
        (row,) = self.named(name)
        return row

    def ancestors(self, row):
        """The names of a row's parent, its parent's parent, and so on."""
        row = self[row] if isinstance(row, str) else row
        names = []
        while row.parent:
            row = self._spans[row.parent_process or row.process, row.parent]
            names.append(row.name)
        return names


@pytest.fixture
def trace(tmp_path):
    """Runs a program, with `hs` imported, under a real `hrrstream capture`."""

    def run(source, *options, python=None, **run_options):
        command = python_program(tmp_path, source)
        path = tmp_path / "job.py"
        if "hs." in source:
            path.write_text("import hrrstream as hs" + path.read_text())
        options = options or ("--no-trace", "gc")
        command = [python or command[0], command[1]]
        output = tmp_path / "run"
        return Trace(output, cli("capture", "-o", output, *options, "--", *command, **run_options))

    return run
