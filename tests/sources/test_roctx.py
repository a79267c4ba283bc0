import json
import textwrap

import pytest

import hrrstream as hs

START = """
import ctypes, json, threading
api = ctypes.CDLL(None)
api.roctxRangeStartA.restype = ctypes.c_uint64

def on_another_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start(); thread.join()
"""


def test_return_values_and_events(tracing):
    body = """
        levels = [api.roctxRangePushA(b"outer"), api.roctxRangePushA(b"inner")]
        api.roctxMarkA(b"mark")
        on_another_thread(lambda: levels.append(api.roctxRangePop()))
        levels += [api.roctxRangePop(), api.roctxRangePop(), api.roctxRangePop()]
        ids = [api.roctxRangeStartA(b"one"), api.roctxRangeStartA(b"never stopped")]
        on_another_thread(api.roctxRangeStop, 1)
        api.roctxRangeStop(1); api.roctxRangeStop(99); api.roctxMarkA(None)
        thread = ctypes.c_uint64()
        results = [
            api.roctxGetThreadId(ctypes.byref(thread)),
            api.roctxNameOsThread(b"loader"),
            api.roctxNameHipDevice(b"left", 1),
            api.roctxNameHipStream(b"copies", ctypes.c_void_p(255)),
            api.roctxNameHsaAgent(b"agent", None),
        ]
        print(json.dumps([levels, ids, results, thread.value == threading.get_native_id()]))
    """
    answers = json.loads(tracing.run(START + textwrap.dedent(body)).stdout)
    assert answers == [[0, 1, -1, 1, 0, -1], [1, 2], [0] * 5, True]
    outer, inner, mark, one, unstopped, nameless, *labels = tracing.rows("roctx")
    assert (inner.parent, mark.parent, mark.kind, nameless.name) == (outer.id, inner.id, "mark", "")
    assert (one.dur is None, unstopped.dur is None, unstopped.parent) == (False, True, None)
    assert [row.args for row in labels] == [
        {"device": 1, "label": "left"},
        {"stream": "0xff", "label": "copies"},
        {"agent": "0x0", "label": "agent"},
    ]
    assert "loader" in str([process.threads for process in hs.open(tracing.output).processes])


def test_pythons_name_for_a_thread_does_not_replace_one_given_earlier(tracing):
    body = """
        import gc, hrrstream as hs
        gc.disable()
        on_another_thread(lambda: (api.roctxNameOsThread(b"loader"), hs.mark("first")))
    """
    tracing.run(START + textwrap.dedent(body))
    (mark,), (process,) = tracing.rows("user"), hs.open(tracing.output).processes
    assert process.threads[mark.tid] == "loader"


def test_pause_and_resume(tracing):
    body = """
        me = ctypes.c_uint64(threading.get_native_id())
        api.roctxRangePushA(b"begun before")
        assert api.roctxProfilerPause(0) == api.roctxProfilerPause(0) == 0
        assert (api.roctxRangePop(), api.roctxRangePushA(b"no")) == (0, 0)
        on_another_thread(api.roctxMarkA, b"no")
        assert api.roctxProfilerResume(me) == 0
        api.roctxMarkA(b"only I run"); on_another_thread(api.roctxMarkA, b"no")
        assert api.roctxProfilerResume(0) == api.roctxProfilerResume(0) == 0
        assert api.roctxRangePop() == 0
        assert api.roctxProfilerPause(me) == api.roctxProfilerPause(me) == 0
        api.roctxMarkA(b"no"); on_another_thread(api.roctxMarkA, b"others run")
        api.roctxProfilerResume(me)
        api.roctxMarkA(b"all run")
    """
    tracing.run(START + textwrap.dedent(body))
    rows = tracing.rows("roctx")
    assert [row.name for row in rows] == ["begun before", "only I run", "others run", "all run"]
    assert rows[0].dur is not None


def test_ranges_that_are_never_popped_are_bounded_and_counted(tracing):
    body = """
        assert [api.roctxRangePushA(b"r") for _ in range(66_000)] == list(range(66_000))
        assert [api.roctxRangePop() for _ in range(66_001)] == list(range(65_999, -2, -1))
    """
    tracing.run(START + textwrap.dedent(body))
    capture = hs.open(tracing.output)
    (stored,) = capture.sql("select count(*) from events where category = 'roctx'").fetchall()[0]
    assert stored + capture.lost == 66_000


@pytest.mark.parametrize("scope", ["linked", "local"])
def test_the_real_library_still_gets_the_calls(tracing, build, scope):
    shared = ["-shared", "-fPIC"]
    real = build("roctx_library.c", tracing.directory / "libroctx64.so.4", *shared)
    user = build("roctx_user.c", tracing.directory / "user", real, *shared * (scope == "local"))
    program = [user] if scope == "linked" else f"import ctypes; ctypes.CDLL({str(user)!r}).main()"
    assert tracing.run(program).stdout == "push a\nmark b\npop\nstart c\nstop 77\n"
    assert [row.name for row in tracing.rows("roctx")] == ["a", "b", "c"]
