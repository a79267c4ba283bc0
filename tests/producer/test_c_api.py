import hashlib
import os
import shutil
import subprocess

import pytest
from helpers import ROOT, cli, need_program

import hrrstream as hs


@pytest.mark.parametrize("buffer_size", ["8K", "2M"])
def test_odd_values_spoil_nothing(program, capture, buffer_size):
    _, rows, [process] = capture(program("values.cpp"), "--buffer-size", buffer_size)
    *inside, outer = rows
    assert process.complete and {row.parent for row in inside} == {outer.id}
    assert [row.args for row in rows[:3]] == [
        {"int": -3, "large": large, "real": 0.5} for large in (5, 6, 2**64 - 1)
    ]
    kinds, bad, huge, long_name, twice, many, *dynamic = inside[3:]
    assert kinds.args == {
        "yes": True,
        "colour": 1,
        "none": None,
        "null": None,
        "nan": "NaN",
        "string": 'a\0"b',
        "pointer": 16,
    }
    assert (bad.name, bad.args) == ("bad \ufffd name", {"bad \ufffd key": "bad \ufffd text"})
    assert huge.args.pop("huge").endswith(f"xxx...[cut from {5 << 20} bytes]")
    assert huge.args == {"before": "kept", "after": 2}
    assert long_name.name.endswith("nnn...[cut from 100000 bytes]")
    assert twice.args == {"key": 2}
    assert list(many.args.values()) == [*range(1, 14), 14.5]
    assert [(row.name, row.value) for row in dynamic] == [
        ("buffer 0", None),
        ("buffer 1", None),
        ("eve", 0),
        ("odd", 1),
    ]


def test_the_c_abi(program, capture, tmp_path):
    result, (link, task, outer, by_token, counter), [process] = capture(program("abi.c"))
    digest = hashlib.sha256(b"payload").hexdigest()
    assert result.stdout.splitlines() == [f"called {task.id} req-1"] * 2 + [digest]
    assert hs.open(tmp_path / "run").blob(digest) == b"payload"
    assert process.threads[outer.tid] == "the main one"
    assert (task.category, task.track, task.ts, task.dur) == ("tasks", "worker-3", 1000, 500)
    assert (task.parent, task.external) == (outer.id, "req-1")
    assert task.args == {"n": 1, "status": "ok", "loss": 0.25}
    assert (link.kind, link.id, link.parent, link.external) == ("link", task.id, outer.id, None)
    assert (by_token.parent, by_token.parent_process) == (outer.id, None)
    assert (by_token.external, by_token.dur) == ("req-1", 300)
    assert (counter.value, counter.parent, counter.external) == (2.5, 255, bytes(range(16)).hex())
    assert counter.parent_process is not None


def test_programs_run_with_no_collector(program):
    subprocess.run(program("values.cpp"), check=True)
    lines = subprocess.run(program("abi.c"), check=True, capture_output=True).stdout.splitlines()
    assert len(lines) == 3  # Callbacks need no collector.


@pytest.mark.parametrize("size", [0, 1, 55, 56, 63, 64, 65, 119, 120, 1000])
def test_digests_are_sha256_at_every_padding(size):
    data = os.urandom(size)
    assert hs.blob(data) == hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("standard", ["c++17", "c++20"])
def test_the_headers_are_clean_under_strict_warnings(compiler, standard):
    warnings = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]
    source = ROOT / "tests/producer/programs/values.cpp"
    flags = [
        f"-std={standard}",
        "-fsyntax-only",
        *warnings,
        *cli("config", "--cflags").stdout.split(),
    ]
    subprocess.run([need_program(compiler), *flags, source], check=True)


def test_the_cmake_package(capture, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(job C)\nfind_package(hrrstream REQUIRED)\n"
        f"add_executable(job {ROOT}/tests/producer/programs/abi.c)\n"
        "target_link_libraries(job hrrstream::hrrstream)\n"
    )
    cmake, package = need_program("cmake"), cli("config", "--cmake-dir").stdout.strip()
    subprocess.run([cmake, f"-Dhrrstream_DIR={package}", "."], cwd=tmp_path, check=True)
    subprocess.run([cmake, "--build", "."], cwd=tmp_path, check=True)
    assert len(capture([tmp_path / "job"])[1]) == 5


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give a program another group")
def test_a_privileged_program_ignores_our_variables(program, capture, tmp_path):
    # Set-gid, so that it could still open the buffers; the kernel marks it as it does set-uid.
    copy = shutil.copy(program("values.cpp")[0], tmp_path)
    os.chown(copy, 0, 65534)
    os.chmod(copy, 0o2755)
    if os.statvfs(copy).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary directory is mounted nosuid")
    assert capture([copy])[1] == []
