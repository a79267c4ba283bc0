"""Each example, run by the commands in its docstring."""

import ast
import shlex
import subprocess
import sys

import pytest
from helpers import HRRSTREAM, ROOT


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("trio_tasks", ["parse", "fetch"]),
        ("asyncio_tasks", ["parse", "fetch"]),
        ("process_pool", ["request", "square [executor.queue]", "square [executor.run]"]),
        ("otel_spans", ["checkout", "price"]),
        ("dask_cluster", ["square", "sum"]),
        ("scheduler", ["job", "queued", "work"]),
    ],
)
def test_example(tmp_path, example, expected):
    path = ROOT / "docs/examples" / f"{example}.py"
    meanings = {"hrrstream": HRRSTREAM, "python": [sys.executable], path.name: [path]}
    for line in ast.get_docstring(ast.parse(path.read_text())).splitlines()[2:]:
        command = [x for word in shlex.split(line) for x in meanings.get(word, [word])]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        # Dask logs a traceback of its own when a heartbeat meets a scheduler that is closing.
        signs = [f"{ROOT}/hrrstream/", str(path)] if example == "dask_cluster" else ["Traceback"]
        assert not any(sign in result.stderr for sign in ["Warning", *signs]), result.stderr
    assert [name for name in expected if name not in result.stdout] == []
