"""Runs the examples of api.md, sinks.md and live.md as they are written."""

import os
import re
import subprocess
import sys
import textwrap
import tomllib

import pytest
from collector.support import started, tell
from helpers import blocks, cli, need_program, python_program

import hrrstream as hs

# The network sinks' examples are run in tests/sinks/.
PAGES = ["docs/api.md", "docs/sinks.md#files", "docs/sinks.md#writing-a-sink", "docs/live.md"]
# Each example has a test below, which finds it by this text.
SIGNS = {
    "python": [
        "step.set(",
        "@hs.span",
        "parent=token",
        "add_callback",
        "read_ipc_stream",
        "class SlowSpans",
        "SinkContract",
        "hs.subscribe",
    ],
    "toml": ["entry-points"],
    "sh": ["--sink arrow", "status run", "--tree", "--tls-cert"],
}

SERVER = """
    import sys, time, hrrstream as hs
    with hs.external_id("req-8f3"), hs.span("request", path="/cart"):
        with hs.span("query", table="orders"):
            time.sleep(0.6)
    with hs.span("request"): pass
    with hs.span("load_batch", step=17):
        hs.flush()
        print("ready", flush=True)
        input()
"""


def example(sign, language="python"):
    assert sign in SIGNS[language]
    [text] = [text for page in PAGES for text in blocks(page, language) if sign in text]
    return text


def run(directory, source, **options):
    program = python_program(directory, f"import hrrstream as hs\n{source}")
    result = subprocess.run(program, cwd=directory, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def recorded(directory, source):
    program = python_program(directory, f"import hrrstream as hs\n{source}")
    result = cli("capture", "-o", directory / "run", "--no-trace=gc,process,stack", "--", *program)
    return list(hs.open(directory / "run").records()), result.stdout


def shell(directory, line, **options):
    """`hrrstream` and `python` are those that the tests use."""
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "RANK": "0", "WORLD_SIZE": "1"}
    return started(["sh", "-ec", line], cwd=directory, env=env, **options)


def output_of(directory, line):
    with shell(directory, line) as command:
        out, err = command.communicate()
    assert command.returncode == 0, err
    return out


@pytest.mark.parametrize("language", SIGNS)
def test_no_example_is_left_out(language):
    written = [text for page in PAGES for text in blocks(page, language)]
    assert sorted(written) == sorted(example(sign, language) for sign in SIGNS[language])


def test_events(tmp_path):
    rows, _ = recorded(tmp_path, example("step.set("))
    assert [row.name for row in rows] == ["checkpoint", "queue_depth", "step"] * 3
    assert rows[-1].args == {"step": 2, "loss": 0.25}


def test_decorators(tmp_path):
    calls = "import asyncio; load('a'); asyncio.run(fetch('b'))"
    rows, _ = recorded(tmp_path, example("@hs.span") + calls)
    assert [(row.category, row.name) for row in rows] == [("user", "load"), ("io", "fetch")]


def test_tokens(tmp_path):
    (request, compute), _ = recorded(tmp_path, example("parent=token"))
    assert (compute.parent, compute.external) == (request.id, "req-8f3")


def test_callbacks(tmp_path):
    _, printed = recorded(tmp_path, example("add_callback"))
    assert ["read" in line for line in printed.splitlines()] == [True, True]


def test_opening_the_files_of_two_sinks(tmp_path):
    (tmp_path / "train.py").write_text(example("step.set("))
    command = example("--sink arrow", "sh").strip()
    output_of(tmp_path, f"{command}; mv hrrstream-* run")
    printed = run(tmp_path, example("read_ipc_stream") + "print(len(table), *map(len, frames))")
    in_table, in_file = map(int, printed.split())
    assert in_table == in_file == hs.open(tmp_path / "run").processes[0].events >= 9


def test_a_sink_of_ones_own(tmp_path):
    spans = "hs.record('quick', 0, 10**9); hs.record('slow', 0, 2 * 10**9, n=1)"
    printed = run(tmp_path, example("class SlowSpans").replace("...", spans))
    assert "slow {'n': 1}" in printed and "quick" not in printed


def test_a_packaged_sink_and_its_contract(tmp_path):
    project = tomllib.loads(example("entry-points", "toml"))["project"]
    [(group, points)] = project["entry-points"].items()
    (tmp_path / "my_package-1.dist-info").mkdir()
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in points.items())]
    (tmp_path / "my_package-1.dist-info/entry_points.txt").write_text("\n".join(lines))
    package = """
        topic = []
        class KafkaSink:
            def __init__(self, address): topic.clear(); print(address)
            def write(self, batch): topic.extend(batch)
            def close(self): pass
        def consume_as_records(name): return topic
    """
    python_program(tmp_path, package, "my_package.py")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}}
    used = cli("capture", "--sink", "kafka://broker/topic", "true", **options)
    assert used.stdout == "kafka://broker/topic\n"
    (tmp_path / "test_it.py").write_text("from my_package import *\n" + example("SinkContract"))
    tested = subprocess.run([sys.executable, "-m", "pytest", "-q", "test_it.py"], **options)
    assert tested.returncode == 0


def test_watching_a_running_job(tmp_path):
    python_program(tmp_path, SERVER, "train.py")
    capture, status, tail, top = example("status run", "sh").splitlines()
    trees = example("--tree", "sh").strip()
    with shell(tmp_path, capture) as job:
        job.stdout.readline()
        assert "rank 0 in load_batch (step=17)" in output_of(tmp_path, status)
        with shell(tmp_path, top) as watching:
            assert "hrrstream top" in watching.stdout.readline()
        tell(job)
        assert job.wait() == 0
    assert "table=orders" in output_of(tmp_path, tail.replace("run", "run --from-start"))
    request, query = output_of(tmp_path, f"{trees} --from-start").splitlines()
    assert request.endswith("path=/cart  [req-8f3]") and "table=orders" in query


def test_subscribing(tmp_path):
    plain, on_a_loop = example("hs.subscribe").split("\n\n")
    # The first example shows only what happens after it has joined, so it says when that is.
    source = f"""
import asyncio, pyarrow
def subscribe(*arguments, original=hs.subscribe, **options):
    hs.subscribe = original
    subscription = original(*arguments, **options)
    print("joined", flush=True)
    return subscription
hs.subscribe = subscribe
{plain}
async def main():
    names = []
{textwrap.indent(on_a_loop, "    ")}
            names += table["name"].to_pylist()
    print(names.count("request"))
asyncio.run(main())
"""
    waits = "\n    print(flush=True); input()"
    python_program(tmp_path, waits + SERVER, "train.py")
    viewer = python_program(tmp_path, f"import hrrstream as hs\n{source}")
    with shell(tmp_path, example("status run", "sh").splitlines()[0]) as job:
        job.stdout.readline()
        with started(viewer, cwd=tmp_path) as viewing:
            assert viewing.stdout.readline() == "joined\n"
            job.communicate("\n\n")
            out, err = viewing.communicate()
    assert re.fullmatch(r"request \d+ \{'path': '/cart'\}\n2\n", out), err


def test_a_viewer_over_tls(tmp_path):
    """The example's host and port become loopback and a free one."""
    python_program(tmp_path, SERVER, "train.py")
    script = example("--tls-cert", "sh").replace("\\\n", "").replace("0.0.0.0:7070", "127.0.0.1:0")
    token, capture, status = script.splitlines()
    output_of(
        tmp_path,
        f"{token}; {need_program('openssl')} req -x509 -newkey ed25519 -nodes -subj /CN=node7 "
        "-addext subjectAltName=IP:127.0.0.1 -keyout node7.key -out node7.pem; "
        "cp node7.pem authority.pem",
    )
    with shell(tmp_path, capture) as job:
        address = re.search(r"127\.0\.0\.1:\d+", job.stderr.readline())[0]
        job.stdout.readline()
        assert "in load_batch" in output_of(tmp_path, status.replace("node7:7070", address))
        tell(job)
        assert job.wait() == 0
