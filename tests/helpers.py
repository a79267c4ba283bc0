"""What tests in every folder share."""

import os
import re
import shutil
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
HRRSTREAM = [sys.executable, "-m", "hrrstream"]


def missing(what):
    """Skips for users, and fails in CI, which installs everything."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing")
    pytest.skip(f"needs {what}")


def need_program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin") or missing(name)


def need_module(name):
    try:
        return __import__(name, fromlist=["_"])
    except ModuleNotFoundError:
        return missing(f"the Python package {name}")


def nvidia_file(path):
    """Finds a file of NVIDIA's wheels, such as cu13/include/cupti.h."""
    places = (Path(entry, "nvidia", path) for entry in sys.path)
    return next(filter(Path.exists, places), None) or missing(f"nvidia/{path}")


def other_loopback():
    """IPv6's address, or in a container without it, IPv4's."""
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return "127.0.0.1"
    return "::1"


def wait_until(condition, timeout=60):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} was still false after {timeout} s"
        time.sleep(0.01)
    return value


def cli(*words, status=0, **options):
    """Runs a verb and checks its exit status, unless that is None."""
    result = subprocess.run(
        [*HRRSTREAM, *map(str, words)], capture_output=True, text=True, **options
    )
    assert status is None or result.returncode == status, result.stderr
    return result


def python_program(directory, source, name="job.py"):
    """Writes a program and returns the command that runs it."""
    path = Path(directory) / name
    path.write_text(textwrap.dedent(source))
    return [sys.executable, str(path)]


def c_program(directory, source, name="job.cpp", flags=()):
    """Builds a C or C++ program as a user would, and returns the command that runs it."""
    path = Path(directory) / name
    path.write_text(textwrap.dedent(source))
    compiler = need_program("cc" if path.suffix == ".c" else "c++")
    program = path.with_suffix("")
    ours = cli("config", "--cflags", "--libs").stdout.split()
    strict = ["-O1", "-Wall", "-Wextra", "-Werror", "-pthread"]
    subprocess.run([compiler, *strict, path, "-o", program, *ours, *flags], check=True)
    return [str(program)]


def sections(page):
    """The text under each heading of a page of the manual, by the anchor that GitHub gives it."""
    found, anchor, in_code = {}, "", False
    for line in (ROOT / page).read_text().splitlines(keepends=True):
        in_code ^= line.startswith("```")
        if line.startswith("#") and not in_code:
            anchor = re.sub(r"[^\w -]", "", line).strip().lower().replace(" ", "-")
        found[anchor] = found.get(anchor, "") + line
    return found


def blocks(page, language):
    """The examples of a page of the manual, or of one section, as in `docs/sinks.md#otlp`."""
    page, _, anchor = page.partition("#")
    text = sections(page)[anchor] if anchor else (ROOT / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def unshare(*flags):
    """The start of a command that runs in namespaces of its own."""
    command = [need_program("unshare"), *([] if os.geteuid() == 0 else ["-Ur"]), *flags]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        missing("permission to make namespaces")
    return command
