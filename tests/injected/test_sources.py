"""The `python`, `gc` and `log` sources, and the hook that starts them."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from helpers import c_program, cli, need_module

import hrrstream as hs

PACKAGE = Path(hs.__file__).parent
CALLS = ("--trace", "python", "--no-trace", "gc")


def fresh_python(directory):
    venv.create(directory / "env")
    return directory / "env/bin/python"


def test_calls_generators_and_exceptions_nest(trace, tmp_path):
    found = trace(
        """
        import contextlib, json
        def leaf():
            return json.dumps(1)
        def numbers():
            for _ in range(2):
                yield leaf()
        def fail():
            raise KeyError
        def passing():
            fail()
        def down(n):
            return n and down(n - 1)
        def main():
            for _ in numbers():
                with contextlib.suppress(KeyError):
                    passing()
            down(99)
        main()
        """,
        *CALLS,
    )
    names = {"<module>", "main", "numbers", "leaf", "passing", "fail", "down"}
    assert {(row.category, row.name) for row in found.rows} == {("python", x) for x in names}
    assert all(row.dur is not None for row in found.rows)
    assert found["main"].args == {"file": str(tmp_path / "job.py"), "line": 14}
    assert len(found.named("numbers")) == 3
    above = ["main", "<module>"]
    assert [found.ancestors(row) for row in found.named("leaf")] == [["numbers", *above]] * 2
    assert [found.ancestors(row) for row in found.named("fail")] == [["passing", *above]] * 2
    error = "KeyError" if sys.version_info >= (3, 12) else "BaseException"
    assert {row.args["error"] for row in found.named("passing")} == {error}
    assert found.ancestors(found.named("down")[-1]) == ["down"] * 99 + above


def test_calls_in_every_thread_and_in_tasks(trace):
    found = trace(
        """
        import _thread, asyncio, threading
        def in_thread():
            pass
        def in_bare_thread():
            done.set()
        async def inner():
            await asyncio.sleep(0)
            hs.mark("deepest")
        async def request(name):
            with hs.external_id(name), hs.span(name):
                await inner()
            hs.mark("after")
        async def main():
            await asyncio.gather(request("a"), request("b"))
        threading.Thread(target=in_thread).start()
        done = threading.Event()
        _thread.start_new_thread(in_bare_thread, ())
        done.wait()
        asyncio.run(main())
        """,
        *CALLS,
    )
    assert os.path.basename(found["in_thread"].args["file"]) == "job.py"
    assert found["in_bare_thread"].tid != found["<module>"].tid != found["in_thread"].tid
    assert {row.external: found.ancestors(row) for row in found.named("deepest")} == {
        name: ["inner", name, "request", "<module>"] for name in "ab"
    }
    assert [(found.ancestors(row), row.external) for row in found.named("after")] == [
        (["request", "<module>"], None)
    ] * 2


def test_include_and_exclude_choose_modules(trace):
    found = trace(
        """
        import json
        def mine():
            json.loads(json.dumps([1]))
        mine()
        """,
        *(*CALLS, "--include", "js?n", "--exclude", "json.decoder"),
    )
    names = {row.name for row in found.rows}
    assert {"dumps", "loads", "JSONEncoder.encode"} <= names
    assert not {"mine", "JSONDecoder.decode"} & names


def test_an_embedded_collector_s_sources_and_choices_end_with_it(trace, tmp_path):
    trace(f"""
        import json, logging
        from hrrstream.integrations.logging import install
        def work():
            logging.warning(json.dumps(1))
        def collect(name, **options):
            with hs.Collector({str(tmp_path)!r} + "/" + name, **options):
                work()
        collect("first", trace=["python", "log"])
        collect("second")
        install()
        collect("third", trace=["python", "log"], include=["json"])
        collect("fourth", trace=["python"])
    """)
    found = [
        {row.name for row in hs.open(tmp_path / name).records()} & {"work", "dumps", "root"}
        for name in ("first", "second", "third", "fourth")
    ]
    assert found == [{"work", "root"}, set(), {"dumps", "root"}, {"work", "root"}]


def test_start_up_loads_only_the_sources_that_are_on_and_needed(trace, tmp_path):
    found = trace(
        """
        import sys
        print(*sorted(name for name in sys.modules if name.startswith("hrrstream.")))
        """,
        *("--trace", "log,torch"),
        python=fresh_python(tmp_path),
    )
    loaded = {name.removeprefix("hrrstream.") for name in found.result.stdout.split()}
    assert loaded == {
        "_producer",
        "injected",
        "injected._crash",
        "injected._gc",
        "injected._import_hook",
    }


def test_finalizers_run_undisturbed_during_shutdown(trace):
    found = trace(
        """
        import os, sys
        class Late:
            def __del__(self, write=os.write):
                self.new_to_the_source()
                write(1, b"finalized")
            def new_to_the_source(self):
                pass
        sys.kept = Late()
        """,
        *CALLS,
    )
    assert found.result.stdout == "finalized"


def test_a_collection_during_an_import_keeps_out_of_the_import_system(trace, tmp_path):
    """Python 3.11's module locks are not re-entrant: the interrupted import would fail."""
    found = trace(
        """
        import _frozen_importlib, gc, sys
        assert "threading" not in sys.modules
        def collect_in_threading(event, details):
            if event == "import" and "threading" in sys.modules and not done:
                done.append(True)
                lock_module = _frozen_importlib._lock_unlock_module
                _frozen_importlib._lock_unlock_module = print
                gc.collect()
                _frozen_importlib._lock_unlock_module = lock_module
        done = []
        sys.addaudithook(collect_in_threading)
        sys.modules.pop("_weakrefset", None)
        import threading
        assert done
        """,
        *("--trace", "gc"),
        python=fresh_python(tmp_path),
    )
    assert found.result.stdout == "" and found.named("gc")


def test_a_subinterpreter_leaves_the_main_one_traced(trace):
    need_module("_testcapi")
    found = trace(
        """
        import _testcapi
        def after():
            pass
        assert _testcapi.run_in_subinterp("pass") == 0
        after()
        """,
        *CALLS,
    )
    assert found["after"] and "they ran in a subinterpreter" in found.result.stderr


def test_a_program_that_starts_python_twice_runs_on_and_is_told(tmp_path):
    flags = "-isystem{INCLUDEPY} -L{LIBDIR} -L{LIBPL} -Wl,-rpath,{LIBDIR} -rdynamic"
    flags += " -lpython{LDVERSION} {LIBS} {SYSLIBS}"
    source = """
        #include <Python.h>
        int main(void) {
          for (int round = 0; round < 3; ++round) {
            Py_Initialize();
            PyRun_SimpleString("import gc\\ndef f(): gc.collect()\\nf(); print('ran')");
            Py_Finalize();
          }
        }
    """
    command = c_program(
        tmp_path, source, "job.c", flags.format_map(sysconfig.get_config_vars()).split()
    )
    command = ["env", f"PYTHONHOME={sys.base_prefix}", *command]
    result = cli("capture", "-o", tmp_path / "run", "--trace", "python", "--", *command)
    assert result.stdout == "ran\n" * 3
    assert "cannot be loaded again after Py_Finalize" in result.stderr


def test_collections_are_recorded_by_default(trace):
    found = trace(
        """
        import gc
        gc.disable()
        gc.collect()
        for _ in range(50):
            cycle = []
            cycle.append(cycle)
        with hs.span("tidy"):
            gc.collect(1)
        """,
        *("--sink", "archive"),
    )
    (pause,) = [row for row in found.named("gc") if row.parent == found["tidy"].id]
    assert (pause.category, pause.args["generation"], pause.args["collected"]) == ("gc", 1, 49)


def test_log_records_are_marks_and_logging_is_unchanged(trace):
    found = trace(
        """
        import sys
        assert "logging" not in sys.modules and "torch" not in sys.modules
        import logging
        assert type(logging.__loader__).__name__ == "SourceFileLoader"
        log = logging.getLogger("app.db")
        log.warning("last resort")
        logging.basicConfig(stream=sys.stdout, format="%(funcName)s:%(message)s", level="INFO")
        log.debug("below the level")
        log.info("%d rows", 3)
        logging.getLogger().handlers.clear()
        log.error("%d", "bad format")
        try:
            1 / 0
        except ZeroDivisionError:
            log.exception("failed")
        """,
        *("--trace", "log,torch", "--no-trace", "gc"),
    )
    assert {(row.kind, row.category, row.name) for row in found.rows} == {("mark", "log", "app.db")}
    assert [(row.args["level"], row.args["message"]) for row in found.rows] == [
        ("WARNING", "last resort"), ("INFO", "3 rows"), ("ERROR", "%d"), ("ERROR", "failed"),
    ]  # fmt: skip
    assert found.rows[1].args["line"] == 10
    assert found.rows[3].args["error"] == "ZeroDivisionError"
    assert found.result.stdout == "<module>:3 rows\n"
    assert "last resort" in found.result.stderr


def test_a_program_may_import_an_integration_before_its_library(trace, tmp_path):
    found = trace(
        """
        from hrrstream.integrations.logging import install
        import logging
        install()
        logging.warning("once")
        """,
        *("--trace", "log", "--no-trace", "gc"),
        python=fresh_python(tmp_path),
    )
    assert found["root"] and "could not instrument" not in found.result.stderr


def test_another_environment_keeps_its_sitecustomize_and_sees_none_of_our_packages(trace, tmp_path):
    (theirs := tmp_path / "theirs").mkdir()
    (theirs / "sitecustomize.py").write_text("OWNER = 'theirs'\nprint('once')")
    python = fresh_python(tmp_path)
    # The collector prints its own "once", which must come first.
    environment = {**os.environ, "PYTHONPATH": str(theirs), "PYTHONUNBUFFERED": "1"}
    source = """
        import importlib.util, json, sitecustomize, sys
        def report():
            print(json.dumps([sitecustomize.OWNER, sys.path, importlib.util.find_spec("trio")]))
        report()
    """
    found = trace(source, *CALLS, python=python, env=environment)
    untraced = subprocess.run(
        [python, tmp_path / "job.py"], env=environment, capture_output=True, text=True
    )
    assert found.result.stdout.endswith(untraced.stdout)
    assert found.result.stdout.count("once") == 2  # The collector is a Python too.
    assert json.loads(untraced.stdout.splitlines()[1])[::2] == ["theirs", None]
    assert found.ancestors("report") == ["<module>"]


def test_a_python_that_cannot_load_the_module_runs_on_and_is_named(tmp_path):
    copy = tmp_path / "copy/hrrstream"
    shutil.copytree(PACKAGE / "_startup", copy / "_startup")
    shutil.copy(PACKAGE / "__init__.py", copy)
    (copy / "lib").symlink_to(Path(hs._producer.__file__).parent / "lib")
    python = fresh_python(tmp_path)
    command = ["env", f"PYTHONPATH={copy / '_startup'}", python, "-c", "print('ran')"]
    result = cli("capture", "-o", tmp_path / "run", "--", *command, cwd=tmp_path)
    assert result.stdout == "ran\n"
    assert f"({python}) ran without the Python sources" in result.stderr
    assert "Traceback" not in result.stderr and "sitecustomize" not in result.stderr


@pytest.mark.parametrize("statement", ["import no_such_module", "1 / 0"])
def test_an_error_in_their_sitecustomize_is_still_theirs_to_see(tmp_path, statement):
    (tmp_path / "sitecustomize.py").write_text(statement)

    def stderr(path):
        environment = {**os.environ, "PYTHONPATH": path}
        return subprocess.run(
            [sys.executable, "-c", ""], env=environment, capture_output=True
        ).stderr

    assert stderr(f"{PACKAGE / '_startup'}:{tmp_path}") == stderr(str(tmp_path)) != b""


def test_calls_are_recorded_during_and_after_another_tools_hooks(trace):
    found = trace(
        """
        import cProfile, profile as pure, pstats, sys, threading
        def inside():
            pass
        def profiled():
            with cProfile.Profile() as profile:
                inside()
            assert "inside" in pstats.Stats(profile).get_stats_profile().func_profiles
        def debugged():
            sys.settrace(lambda *_: None)
            inside()
            sys.settrace(None)
        profiled(), debugged(), profiled(), inside()
        assert pure.Profile().runcall(sum, [1, 2]) == 3
        assert sys.getprofile() is sys.gettrace() is None
        threading.setprofile(lambda *_: None)
        threading.Thread(target=inside).start()
        """,
        *(*CALLS, "--strict"),
    )
    parents = [found.ancestors(row)[:1] for row in found.named("inside")]
    assert parents == [["profiled"], ["debugged"], ["profiled"], ["<module>"], []]
    assert all(row.dur is not None for row in found.rows)


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="sys.monitoring has room for all")
def test_losing_both_hooks_is_told_and_leaves_no_call_open(trace):
    found = trace(
        """
        import sys
        def take():
            sys.setprofile(lambda *_: None)
            sys.settrace(lambda *_: None)
        take()
        """,
        *(*CALLS, "--strict"),
        status=1,
    )
    assert "took both hooks" in found.result.stderr and "cut_short" in found["take"].args
    assert all(row.dur is not None for row in found.rows)
    assert [process.complete for process in found.capture.processes] == [False]


def test_a_python_without_the_gil_is_left_alone_and_named(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys._is_gil_enabled = lambda: False")
    command = [sys.executable, "-c", "import sys; print('hrrstream' in sys.modules)"]
    command = ["sh", "-c", f'PYTHONPATH=$PYTHONPATH:{tmp_path} exec "$@"', "sh", *command]
    result = cli("capture", "-o", tmp_path / "run", "--", *command)
    assert result.stdout == "False\n" and "free-threaded" in result.stderr
