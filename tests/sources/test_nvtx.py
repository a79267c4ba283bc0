import pytest
from helpers import ROOT, need_module

import hrrstream as hs


@pytest.fixture
def header_flags(nvidia_file):
    include = nvidia_file("cu13/include/nvtx3").parent
    return ["-std=c++20", f"-I{include}", f"-I{ROOT / 'native_ring'}"]


def test_our_declarations_match_the_headers(build, header_flags, tmp_path):
    build("abi_nvtx.cpp", tmp_path / "abi.o", "-c", *header_flags)


def test_the_c_api(tracing, build, header_flags):
    program = build("nvtx_program.cpp", tracing.directory / "program", *header_flags, "-ldl")
    assert tracing.run([program]).stdout == "0 1 0 1 0 0 -1\n"
    rows = tracing.rows("nvtx")
    names = {row.id: row.name for row in rows if row.id}
    wide = "wide é世😀"
    transfer = {
        "peer": -3,
        "operation": "max",
        "seconds": 0.5,
        "label": "transfer",
        "shape": [4, 5],
    }
    assert [(row.kind, row.name, names.get(row.parent), row.args or {}) for row in rows[:8]] == [
        ("span", "outer", None, {}),
        ("span", wide, "outer", {}),
        ("span", "read", wide, {"domain": "io", "category": "disk"}),
        ("mark", "inside read", "read", {}),
        ("mark", "inside outer", "outer", {}),
        ("span", "handed over", None, {}),
        ("mark", "float", None, {"category": 9, "payload": 1.5}),
        ("mark", "transfer", None, {"payload": transfer}),
    ]
    assert [row.name for row in rows[8:]] == ["cut short", "", ""]
    assert all(row.dur is not None for row in rows if row.kind == "span")
    assert "driver" in str([process.threads for process in hs.open(tracing.output).processes])


def test_nvidias_python_package_shares_parents_with_our_spans(tracing):
    need_module("nvtx")
    job = """
        import hrrstream as hs, numpy, nvtx

        @nvtx.annotate("work", domain="model", category="compute", payload=-7)
        def work():
            hs.mark("ours")

        with hs.span("step"):
            work()
        nvtx.end_range(nvtx.start_range("range", payload=2.5))
        nvtx.mark("list", payload=[1, 2, 3])
        nvtx.mark("texts", payload=["a", "é世"])
        nvtx.mark("rows", payload=numpy.array([(1, 0.5), (2, 1)], [("n", "i2"), ("x", "f8")]))
        nvtx.mark("huge", payload=numpy.zeros(1 << 20))
    """
    tracing.run(job)
    step, work, ours, *others = tracing.rows("nvtx", "user")
    assert (work.name, work.parent, ours.parent) == ("work", step.id, work.id)
    assert work.args == {"domain": "model", "category": "compute", "payload": -7}
    assert {row.name: row.args["payload"] for row in others} == {
        "range": 2.5,
        "list": [1, 2, 3],
        "texts": ["a", "é世"],
        "rows": [{"n": 1, "x": 0.5}, {"n": 2, "x": 1}],
        "huge": "[cut: a payload of 8388616 bytes]",
    }


def test_no_trace_leaves_nvtx_alone(tracing):
    job = "import os; print('NVTX_INJECTION64_PATH' in os.environ)"
    assert tracing.run(job, options=["--no-trace", "nvtx"]).stdout == "False\n"
