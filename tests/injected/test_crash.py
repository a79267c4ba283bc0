"""The `crash` source."""

import signal
import subprocess

import pytest
from helpers import cli, need_module, python_program

import hrrstream as hs


def crashes_of(tmp_path, source, *, compare=True):
    """Also checks that the program prints and returns what it does without us."""
    command = python_program(tmp_path, source)
    result = cli("capture", "-o", tmp_path / "run", "--", *command, status=None)
    if compare:
        plain = subprocess.run(command, capture_output=True, text=True)
        assert (result.returncode, result.stdout) == (plain.returncode, plain.stdout)
        assert result.stderr.startswith(plain.stderr)
    rows = [row for row in hs.open(tmp_path / "run").records() if row.category == "crash"]
    assert {row.kind for row in rows} <= {"mark"}
    return sorted(rows, key=lambda row: row.ts)


def line_at(row):
    file, _, number = row.args["site"].rpartition(":")
    with open(file) as lines:
        return list(lines)[int(number) - 1].strip()


def test_an_exception_has_its_causes_and_notes_and_no_variables(tmp_path):
    source = """
        import json
        def load(secret):
            try:
                raise ExceptionGroup("shards", [KeyError("first"), OSError("second")])
            except Exception as error:
                error.add_note("while resuming")
                json.loads("{")
        load("hunter" + "2")
    """
    (row,) = crashes_of(tmp_path, source)
    assert (row.name, row.args["ends"], row.tid) == ("JSONDecodeError", "process", row.pid)
    assert row.args["message"].startswith("Expecting property name")
    assert line_at(row) == 'json.loads("{")'
    for part in ("KeyError: 'first'", "OSError: second", "while resuming", "raw_decode"):
        assert part in row.args["traceback"]
    assert "hunter2" not in str(row.args)


def test_neither_our_wrappers_nor_a_rule_stand_for_the_crash(tmp_path):
    source = """
        import hrrstream.injected as ours
        wrapper = compile("raise OSError('=====\\\\ntrain.py FAILED')", ours.__file__, "exec")
        exec(wrapper)
    """
    (row,) = crashes_of(tmp_path, source, compare=False)
    assert line_at(row) == "exec(wrapper)"
    assert "crash OSError: train.py FAILED, at" in cli("status", tmp_path / "run").stdout


def test_replaced_hooks_run_as_before_even_if_they_never_return(tmp_path):
    source = """
        import _thread, os, sys, threading
        print(sys.excepthook is sys.__excepthook__, threading.excepthook.__module__, flush=True)
        thread = threading.Thread(target=lambda: 1 / 0)
        threading.excepthook = lambda details: print("thread", details.exc_value, flush=True)
        thread.start(), thread.join()
        quiet = threading.Thread(target=sys.exit)
        quiet.start(), quiet.join()
        reported = threading.Event()
        sys.unraisablehook = lambda details: reported.set()
        _thread.start_new_thread(lambda: [][0], ())
        reported.wait()
        sys.excepthook = lambda *details: os._exit(7)
        raise ValueError("last")
    """
    rows = crashes_of(tmp_path, source)
    assert [(row.name, row.args["ends"], row.tid == row.pid) for row in rows] == [
        ("ZeroDivisionError", "thread", False),
        ("IndexError", "thread", False),
        ("ValueError", "process", True),
    ]


def test_ctrl_c_still_ends_the_process_by_its_signal(tmp_path):
    source = """
        import threading
        def fail_later():
            threading.main_thread().join()
            1 / 0
        threading.Thread(target=fail_later).start()
        raise KeyboardInterrupt
    """
    rows = crashes_of(tmp_path, source, compare=False)
    assert [row.name for row in rows] == ["KeyboardInterrupt", "ZeroDivisionError"]
    assert [process.signal for process in hs.open(tmp_path / "run").processes] == [signal.SIGINT]


def test_exits_and_exceptions_that_end_nothing_are_no_crashes(tmp_path):
    source = """
        import ctypes, multiprocessing, sys
        ctypes.pythonapi.PyRun_SimpleString(b"1 / 0")
        child = multiprocessing.get_context("fork").Process(target=sys.exit, args=(2,))
        child.start(), child.join()
        try:
            {}["missing"]
        except KeyError:
            sys.exit(3)
    """
    assert crashes_of(tmp_path, source) == []


def test_children_of_multiprocessing_by_every_start_method(tmp_path):
    source = """
        import multiprocessing
        def fail(method):
            raise LookupError(method)
        class Own(multiprocessing.Process):
            def run(self):
                fail("subclass")
        if __name__ == "__main__":
            children = [
                multiprocessing.get_context(method).Process(target=fail, args=(method,))
                for method in ("fork", "spawn", "forkserver")
            ]
            for child in [*children, Own()]:
                child.start(), child.join()
                print(child.exitcode)
    """
    rows = crashes_of(tmp_path, source)
    assert [row.args["message"] for row in rows] == ["fork", "spawn", "forkserver", "subclass"]
    assert len({row.pid for row in rows}) == 4
    assert {(row.args["ends"], line_at(row)) for row in rows} == {
        ("process", "raise LookupError(method)")
    }


def test_a_huge_traceback_keeps_its_innermost_frames(tmp_path):
    source = """
        def ping(n): return pong(n - 1) if n else bottom()
        def pong(n): return ping(n)
        def bottom(): raise ValueError("start " + "x" * 10**6 + " end")
        ping(400)
    """
    (row,) = crashes_of(tmp_path, source, compare=False)
    message, traceback = row.args["message"], row.args["traceback"]
    assert message.startswith("start") and message.endswith("end") and "cut]" in message
    assert "in <module>" in traceback and "frames cut]" in traceback and "in bottom" in traceback


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("files = [open(__file__) for _ in range(10**7)]", "OSError"),
        ("raise type('Mute', (Exception,), {'__str__': lambda self: 1 / 0})()", "Mute"),
    ],
)
def test_an_exception_that_is_hard_to_describe(tmp_path, source, name):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))\n"
    # A first event needs a descriptor, so it must not be a collection among the open files.
    (row,) = crashes_of(tmp_path, "import gc; gc.collect(); " + limit + source)
    assert (row.name, line_at(row)) == (name, source)
    assert 'job.py", line 2' in row.args["traceback"]


def test_a_data_loaders_worker_under_torchs_spawn_and_distributed(tmp_path):
    need_module("torch")
    source = """
        import torch, torch.distributed as dist
        class Samples(torch.utils.data.Dataset):
            def __len__(self): return 4
            def __getitem__(self, index):
                raise KeyError("bad sample")
        def rank(number):
            list(torch.utils.data.DataLoader(Samples(), num_workers=1))
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        torch.multiprocessing.start_processes(rank, start_method="fork")
    """
    child, parent = crashes_of(tmp_path, source, compare=False)
    assert (child.name, parent.name) == ("KeyError", "ProcessRaisedException")
    assert child.pid != parent.pid and "bad sample" in child.args["message"]
    assert line_at(child) == line_at(parent) == 'raise KeyError("bad sample")'


def test_a_file_named_like_a_library_module_is_not_run(tmp_path):
    (tmp_path / "tokenize.py").write_text("print('tokenizing')")
    (row,) = crashes_of(tmp_path, "raise KeyError('label')")
    assert (row.name, line_at(row)) == ("KeyError", "raise KeyError('label')")


def test_a_message_that_exits_does_not_keep_the_hook_from_running(tmp_path):
    source = """
        import sys, threading
        class Odd(Exception):
            __str__ = lambda self: sys.exit(5)
        def fail(): raise Odd
        threading.excepthook = lambda details: print("hook")
        threading.Thread(target=fail).start()
    """
    assert [row.name for row in crashes_of(tmp_path, source)] == ["Odd"]
