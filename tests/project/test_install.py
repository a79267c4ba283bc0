"""The main job runs from an installed copy, outside the checkout, on every supported Python."""

import json
import os
import subprocess
import sys

import pytest
from helpers import ROOT, missing, need_program

pytestmark = pytest.mark.timeout(900)


def python_of(version):
    for python in filter(None, os.environ.get("HRRSTREAM_TEST_PYTHONS", "").split(":")):
        if f" {version}." in subprocess.check_output([python, "-V"], text=True):
            return python
    return missing(f"Python {version} in HRRSTREAM_TEST_PYTHONS")


@pytest.mark.parametrize(
    ("version", "way"), [("3.11", "wheel"), ("3.12", "git"), ("3.13", "wheel")]
)
def test_an_installed_copy_runs_the_main_job(tmp_path, version, way):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(python_of(version), "-m", "venv", "--without-pip", "venv")
    python, hrrstream = tmp_path / "venv/bin/python", tmp_path / "venv/bin/hrrstream"
    pip = [sys.executable, "-m", "pip", "--python", python]
    # As deep in the tree as `make`'s, so that a compiler cache knows the objects again.
    options = [f"-Cbuild-dir=build/install-{version}", "-Ccmake.define.HRRS_WERROR=ON"]
    if way == "wheel":
        run(*pip, "wheel", "--no-deps", *options, ROOT)
        run(*pip, "install", "--no-compile", *tmp_path.glob("hrrstream-*.whl"))
    else:
        run(*pip, "install", "--no-compile", *options, f"git+file://{ROOT}")

    run(hrrstream, "capture", "-o", "run", "--sink", "arrow", "--", hrrstream, "demo")
    steps = "select count(dur) as steps from events where name = 'step'"
    assert json.loads(run(hrrstream, "query", "run", steps, "--json")) == {"steps": 160}
    run(hrrstream, "report", "run", "-o", "report.html")

    flags = run(hrrstream, "config").split()
    assert all(str(ROOT / "hrrstream") not in flag for flag in flags)
    run(need_program("cc"), ROOT / "tests/producer/programs/abi.c", *flags, "-o", "job")
    run(hrrstream, "capture", "-o", "native", "--strict", "--", "./job")
    assert "outer" in run(hrrstream, "summary", "native")

    (tmp_path / "calls.py").write_text("def work(): pass\nwork()\n")
    run(
        hrrstream,
        "capture",
        "-o",
        "calls",
        "--trace",
        "python",
        "--strict",
        "--",
        python,
        "calls.py",
    )
    assert "work" in run(hrrstream, "summary", "calls")
