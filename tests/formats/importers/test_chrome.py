import gzip
import json

import pytest
from importing import event, kineto, load

from hrrstream.formats.importers.reading._input import CHUNK
from hrrstream.model._errors import CaptureWarning, Error

pytestmark = pytest.mark.filterwarnings("error::hrrstream.model._errors.CaptureWarning")


def test_gpu_work_joins_the_process_that_launched_it(tmp_path):
    result = load(tmp_path, kineto(rank=1))
    (process,) = result.processes
    assert (process.pid, process.rank, process.world_size) == (50, 1, 2)
    assert process.complete
    assert process.threads == {51: "trainer"}
    assert process.events == len(result.records) == 6
    kernel, copy = result.named("gemm"), result.named("Memcpy HtoD")
    assert (kernel.category, kernel.track, kernel.tid) == ("kernel", "GPU 0 stream 7", 51)
    assert (kernel.ts, kernel.dur) == (1_700_000_000_000_120_000, 30_000)
    launch = result.parent(kernel)
    assert (launch.name, launch.category) == ("cudaLaunchKernel", "cuda")
    assert result.parent(launch).args == {"dims": [[2]]}
    assert (copy.category, copy.args["bytes"]) == ("memcpy", 64)
    assert result.parent(copy).name == "cudaMemcpy"


def test_the_spellings_of_2021(tmp_path):
    gpu = {"pid": 0, "tid": "stream 7", "args": {"correlation": 3}}
    result = load(
        tmp_path,
        [
            event("X", "aten::mm", 0, 9, tid="1", cat="Operator", args={"External id": 1}),
            event("X", "hipLaunchKernel", 1, 1, cat="Runtime", args={"correlation": 3}),
            event("X", "gemm", 5, 1, cat="Kernel", **gpu),
            event("X", "Memset", 7, 1, cat="Memset", **gpu),
            event("X", "someone else's", 20, 1, cat="Runtime"),
        ],
    )
    categories = [record.category for record in result.records]
    assert categories == ["cpu_op", "hip", "kernel", "memset", "Runtime"]
    assert result.named("gemm").track == "GPU 0 stream 7"
    assert result.parent(result.parent(result.named("gemm"))).name == "aten::mm"


def test_each_process_of_a_merged_trace_keeps_its_own_kernels(tmp_path):
    events = []
    for pid, start in ((10, 0), (20, 1000)):
        args = {"correlation": 1, "device": 0, "stream": 7}
        events.append(event("X", "cudaLaunch", start, 1, pid=pid, cat="cuda_runtime", args=args))
        events.append(event("X", f"of {pid}", start + 5, 1, pid=0, cat="kernel", args=args))
    result = load(tmp_path, events)
    assert [(k.name, k.pid, result.parent(k).pid) for k in result.of("kernel")] == [
        ("of 10", 10, 10),
        ("of 20", 20, 20),
    ]


def test_ranks_with_one_pid_stay_apart_and_a_repeat_is_refused(tmp_path):
    both = load(tmp_path, kineto(0), kineto(1))
    assert sorted(process.rank for process in both.processes) == [0, 1]
    assert len({process.process for process in both.processes}) == 2
    assert all(0 < process.process < 2**53 for process in both.processes)
    with pytest.raises(Error, match="give each trace once"):
        load(tmp_path, kineto(), gzip.compress(json.dumps(kineto(), indent=1).encode()))


def test_nanoseconds_are_exact(tmp_path):
    text = '[{"ph":"X","name":"a","ts":1712195495519689.047,"dur":0.001,"args":{"x":0.1}}]'
    (record,) = load(tmp_path, text).records
    assert (record.ts, record.dur, record.args) == (1712195495519689047, 1, {"x": 0.1})


def test_begins_and_ends_pair_in_time_order(tmp_path):
    result = load(
        tmp_path,
        [
            event("E", "", 9, args={"status": "ok"}),
            event("B", "outer", 1, args={"a": 1}),
            event("B", "inner", 1),
            event("E", "inner", 9),
            event("E", "stray", 0),
            event("B", "hung", 20),
            event("i", "tick", 21),
        ],
    )
    inner, outer = result.named("inner"), result.named("outer")
    assert (inner.dur, outer.dur, result.parent(inner)) == (8000, 8000, outer)
    assert inner.args == {"status": "ok"}
    assert result.named("stray").kind == "mark"
    assert result.named("hung").dur is None
    assert result.parent(result.named("tick")).name == "hung"
    assert sorted(result.notes.values()) == [1, 1]


def test_a_parent_contains_its_child(tmp_path):
    spans = [("a", 0, 10), ("overlaps", 5, 10), ("in both", 6, 1), ("after", 15, 1)]
    result = load(tmp_path, [event("X", *span) for span in spans] + [event("X", "t", 1, 1, tid=2)])
    parents = {r.name: r.parent and result.parent(r).name for r in result.records}
    assert parents == {"a": None, "overlaps": None, "in both": "overlaps", "after": None, "t": None}


def test_asynchronous_spans_get_tracks(tmp_path):
    result = load(
        tmp_path,
        [
            event("b", "request", 0, cat="net", id=1),
            event("b", "other", 1, cat="net", id=2),
            event("b", "dns", 2, cat="net", id=1),
            event("e", "dns", 3, cat="net", id=1, tid=2),
            event("n", "retry", 4, cat="net", id=1),
            event("e", "request", 5, cat="net", id=1, pid=2),
            event("e", "other", 9, cat="net", id=2),
            event("S", "load", 0, id="0xa"),
            event("F", "load", 7, id="0xa"),
        ],
    )
    spans = {r.name: (r.dur, r.track) for r in result.records if r.kind == "span"}
    assert spans == {
        "request": (5000, "net 1"),
        "other": (8000, "net 2"),
        "dns": (1000, "net 1"),
        "load": (7000, "load 0xa"),
    }
    assert result.named("dns").parent == result.named("retry").parent == result.named("request").id


def test_flows_become_links(tmp_path):
    result = load(
        tmp_path,
        [
            event("X", "send", 0, 5),
            event("s", "message", 1, id=1),
            event("f", "message", 8, pid=2, id=1),
            event("X", "receive", 10, 5, pid=2),
            event("s", "never arrives", 2, id=2),
            event("X", "post", 20, 1, bind_id="0x1", flow_out=True),
            event("X", "run", 30, 1, bind_id="0x1", flow_in=True),
        ],
    )
    links = [record for record in result.records if record.kind == "link"]
    ends = {(result.parent(r).name, result.by_id(r.process, r.id).name) for r in links}
    assert ends == {("send", "receive"), ("post", "run")}
    assert result.named("never arrives").kind == "mark"
    assert len(result.records) == 7


@pytest.mark.parametrize("category", ["ac2g", "any"])
def test_a_flow_gives_a_kernel_its_launch(tmp_path, category):
    events = [event("X", "launch", 0, 2), event("X", "k", 5, 2, tid=9, cat="kernel")]
    events.append(event("s", "go", 1, id=1, cat=category))
    events.append(event("f", "go", 5, tid=9, id=1, bp="e", cat=category))
    result = load(tmp_path, events)
    assert result.parent(result.named("k")).name == "launch"
    assert len(result.records) == 2


def flow(number, start, end, category="any"):
    """`start` and `end` are a time and a tid."""
    return [
        event("s", "go", start[0], tid=start[1], id=number, cat=category),
        event("f", "go", end[0], tid=end[1], id=number, bp="e", cat=category),
    ]


@pytest.mark.parametrize("correlated", ["launch", "k"])
def test_a_flow_joins_what_only_one_correlation_id_cannot(tmp_path, correlated):
    launch = event("X", "launch", 0, 2, tid=1, cat="cuda_runtime")
    events = [launch, event("X", "k", 5, 2, tid=9, cat="kernel")]
    events[correlated == "k"]["args"] = {"correlation": 5}
    result = load(tmp_path, events + flow(5, (1, 1), (5, 9), "ac2g"))
    assert result.parent(result.named("k")).name == "launch"


def test_a_circle_of_flows_makes_no_circle_of_parents(tmp_path):
    events = [event("X", name, 0, 100, tid=n, cat="kernel") for n, name in enumerate("ab", 1)]
    result = load(tmp_path, events + flow(1, (10, 1), (20, 2)) + flow(2, (30, 2), (40, 1)))
    assert (result.named("a").parent, result.parent(result.named("b")).name) == (None, "a")
    assert [result.parent(x).name for x in result.records if x.kind == "link"] == ["b"]


def test_the_ends_of_flows_at_one_instant_may_come_in_any_order(tmp_path):
    events = [event("X", name, 0, 100, tid=n) for n, name in enumerate("abc", 1)]
    events += reversed(flow(1, (10, 1), (10, 2)))
    events += flow(2, (20, 2), (30, 3)) + flow(2, (30, 3), (40, 1))  # The id is used again.
    events += flow(3, (0, 1), (50, 2))[1:] + flow(3, (50, 1), (60, 3))  # One began earlier.
    result = load(tmp_path, events)
    links = [record for record in result.records if record.kind == "link"]
    ends = [result.parent(x).name + result.by_id(x.process, x.id).name for x in links]
    assert (ends, len(result.records)) == (["ab", "bc", "ca", "ac"], 8)


def test_counters_and_every_other_phase(tmp_path):
    events = [event("C", "heap", 0, args={"used": 3, "free": "4.5"})]
    events += [event("C", "depth", 1, args={"value": 2})]
    events += [event(phase, f"phase {phase}", 2, id=7) for phase in "PNODRVvc()=?"]
    result = load(tmp_path, {"traceEvents": events, "samples": [{"ts": 3, "name": "s", "sf": 1}]})
    counters = {r.name: r.value for r in result.records if r.kind == "counter"}
    assert counters == {"heap used": 3, "heap free": 4.5, "depth": 2}
    assert result.named("phase O").args == {"id": 7, "ph": "O"}
    assert result.named("s").args == {"sf": 1, "ph": "P"}
    assert len(result.records) == 16


TEXT = json.dumps(kineto(), indent=1)


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(TEXT.encode()),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-be"),
        TEXT.replace("\n", "\r\n"),
        json.dumps(kineto(), sort_keys=True),
        TEXT.replace('"ph"', '"PH"').replace('"ts"', '"Ts"').replace("traceE", "TraceE"),
        f"My trace\n\n```json\n{TEXT}\n```\n",
    ],
    ids=["gzip", "bom", "utf-16", "no-mark", "crlf", "sorted", "case", "title"],
)
def test_a_file_saved_again_gives_the_same_capture(tmp_path, content):
    assert load(tmp_path, content).records == load(tmp_path, TEXT).records


@pytest.mark.parametrize("form", ["[{},{}", "[{},{},\n", "[{},{},]", "[{},{},{{}}]", "{}\n{}\n"])
def test_arrays_need_no_end(tmp_path, form):
    result = load(tmp_path, form.format(*(json.dumps(event("i", name, 1)) for name in "ab")))
    assert [record.name for record in result.records] == ["a", "b"]
    assert result.processes[0].complete


def test_values_may_straddle_and_exceed_the_buffer(tmp_path):
    events = [event("X", "é" * (n % 50), n + 0.125, 0.5, args={"n": n}) for n in range(9000)]
    events.append(event("i", "long", 10**4, args={"text": "x" * 3 * CHUNK}))
    *short, long = load(tmp_path, json.dumps(events, ensure_ascii=False)).records
    assert [(r.ts, len(r.name)) for r in short] == [(n * 1000 + 125, n % 50) for n in range(9000)]
    assert len(long.args["text"]) == 3 * CHUNK


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_cut_file_keeps_what_came_before(tmp_path, compress):
    data = compress(json.dumps([event("i", f"e{n * 7919}", n) for n in range(2000)]).encode())
    with pytest.warns(CaptureWarning, match="cut short"):
        result = load(tmp_path, data[: len(data) // 2 + 3])
    assert 800 < len(result.records) < 1200
    assert not result.processes[0].complete


def test_unreadable_events_are_counted_as_lost(tmp_path):
    events = [event("i", "good", 1), event("X", "a", "soon"), 7, event("i", "b", 1e30 / 3)]
    with pytest.warns(CaptureWarning, match="3 of 4 events.*event 2.*'soon'"):
        result = load(tmp_path, events)
    assert (result.processes[0].lost, result.processes[0].complete) == (3, False)


def test_what_real_writers_get_wrong(tmp_path):
    text = r"""[{"ph":"i","name":"C:\dir\ud800","ts":1,"args":{"a":inf,"b":1%s}}]""" % ("0" * 30)
    with pytest.warns(CaptureWarning, match="backslashes are not escaped"):
        (record,) = load(tmp_path, text).records
    assert (record.name, record.args) == ("C:\\dir\ufffd", {"a": "Infinity", "b": str(10**30)})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"ph":"i","ts":1},\n{"ph":"i","ts":1.23E+15}]', "line 3: event 2 .* lost digits"),
        ('[\n{"ph":"i","ts":1},\n{"ph" "i","ts":2}]', "line 3: not valid JSON"),
        ('[{"ph":"i","ts":1}] [{"ph":"i","ts":2}]', "more text follows"),
        ('[{"ph":"i","ts":1,"args":' + "[" * 10**5, "nested too deeply"),
        ('{"name": "a package"}', "no traceEvents"),
        ('[{"name": "a package"}]', "no event is in the Trace Event format"),
        ('{"traceEvents": []}', "holds no events"),
        ("", "is empty"),
    ],
    ids=range(8),
)
def test_refusals_name_the_cause(tmp_path, content, message):
    with pytest.raises(Error, match=message):
        load(tmp_path, content)
