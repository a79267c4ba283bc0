"""The Prometheus sink, as a scraper and as Prometheus itself see it."""

import concurrent.futures
import contextlib
import json
import math
import os
import re
import socket
import subprocess
import threading
import time
import types
import urllib.error
import urllib.parse
import urllib.request

import pytest
from collector.support import started, tell
from helpers import blocks, cli, need_module, need_program, python_program, wait_until
from network_sinks import OTHER_HOST, TS, Running, batch, row, with_our_programs
from stored import store

import hrrstream as hs
from hrrstream.sinks._registry import make_sink
from hrrstream.sinks.testing import SinkContract

ANY_PORT = "prometheus://:0?linger=0"
AS_PROMETHEUS = {"X-Prometheus-Scrape-Timeout-Seconds": "10"}


@pytest.fixture(autouse=True)
def library():
    need_module("prometheus_client")


def get(url, headers=None):
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers or {})) as response:
        return response.read().decode()


class Scrape:
    def __init__(self, url, headers=None):
        self.text = get(url, headers)
        families = need_module("prometheus_client.parser").text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def by(self, metric, *shown, **labels):
        """The sums of the matching series, by the labels that are `shown`."""
        sums = {}
        for sample in self.samples:
            if sample.name == f"hrrstream_{metric}" and labels.items() <= sample.labels.items():
                key = tuple(sample.labels[name] for name in shown)
                key = key[0] if len(key) == 1 else key
                sums[key] = sums.get(key, 0) + sample.value
        return sums

    def total(self, metric, **labels):
        return self.by(metric, **labels).get((), 0)


def scrape(running, *batches, headers=None):
    for each in batches:
        running.write(each)
    return Scrape(running.addresses[0], headers)


class TestContract(SinkContract):
    def make_sink(self, output):
        return make_sink("prometheus://:0?linger=1m")

    def opened(self, sink, output):
        def scrape_to_the_end():
            with contextlib.suppress(OSError):
                while not sink._server.socket._closed:
                    self.last = Scrape(sink._server.url)
                    time.sleep(0.005)

        self.last = Scrape(sink._server.url)
        self.scraper = concurrent.futures.ThreadPoolExecutor(1)
        self.scraper.submit(scrape_to_the_end)

    def check_arrived(self, batches, sink, output):
        self.scraper.shutdown()
        spans = [x.dur for each in batches for x in each if x.dur is not None]
        assert self.last.total("rows_total") == sum(map(len, batches))
        assert self.last.total("span_seconds_count") == len(spans)
        assert self.last.total("span_seconds_sum") == pytest.approx(sum(spans) / 1e9)


def test_a_span_is_in_the_first_bucket_that_it_does_not_exceed():
    durations = [0, 10**7, 10**7 + 1, 10**9, 10**9 + 1]
    others = row("load", "mark"), row("load", "counter", value=1.0), row("load", dur=None)
    with Running(f"{ANY_PORT}&buckets=1s,10ms") as sink:
        seen = scrape(sink, batch(*(row("load", dur=x) for x in durations), *others, rank=3))
        again = scrape(sink, batch(row("load", dur=5), process=2, rank=3))
    labels = {"category": "user", "name": "load", "rank": "3"}
    assert seen.by("span_seconds_bucket", "le", **labels) == {"0.01": 2, "1.0": 4, "+Inf": 5}
    assert seen.total("span_seconds_sum", **labels) == sum(durations) / 1e9
    assert again.by("span_seconds_bucket", "le", **labels) == {"0.01": 3, "1.0": 5, "+Inf": 6}


def test_counters_are_the_latest_of_each_process_and_track(clock):
    def reading(value, ts=TS, name="loss", **columns):
        return row(name, "counter", ts=ts, value=value, **columns)

    rss = reading(5.0, name="rss", category="process")
    with Running(ANY_PORT) as sink:
        first = batch(reading(2.0, TS + 1), reading(1.0), reading(math.inf, track="eval"), rss)
        running = scrape(sink, first, batch(reading(3.0), process=2))
        ended = scrape(sink, batch(final=True))
        after_exec = scrape(sink, batch(reading(4.0), process=3, pid=101))
        clock.now += 61
        later = scrape(sink)
    losses = {("101", ""): 2, ("101", "eval"): math.inf, ("102", ""): 3}
    assert running.by("latest_counters", "pid", "track", name="loss") == losses
    assert running.total("latest_counters", name="rss") == 5
    assert ended.by("latest_counters", "pid", "track") == losses
    assert after_exec.by("latest_counters", "pid", "track") == losses | {("101", ""): 4}
    assert later.by("latest_counters", "pid", "track") == {("101", ""): 4, ("102", ""): 3}


def test_open_spans_age_until_they_end():
    now = time.time_ns()
    spans = [row("wait", ts=now - seconds * 10**9) for seconds in (100, 200)]
    life = row("python", category="process", ts=0)
    with Running(ANY_PORT) as sink:
        first = scrape(sink, batch(open=[*spans, life])).by("oldest_open_span_seconds", "name")
        second = scrape(sink).by("oldest_open_span_seconds", "name")
        assert scrape(sink, batch(open=[life])).by("oldest_open_span_seconds") == {}
    assert first.keys() == {"wait"}
    assert 200 < first["wait"] < second["wait"] <= 200 + (time.time_ns() - now) / 1e9
    with Running(ANY_PORT, replaying=True) as sink:
        replayed = batch(row("tick", "mark", ts=7 * 10**9), open=[row("wait", ts=10**9)])
        assert scrape(sink, replayed).total("oldest_open_span_seconds") == 6


def test_the_last_step_in_each_of_its_forms():
    def step(number, **more):
        return row("step", category="step", args={"step": number, **more})

    with Running(ANY_PORT) as sink:
        seen = scrape(
            sink,
            batch(step(7), step(8), step(9, partial=True), rank=0, final=True),
            batch(*[row("step")] * 3, row("step", dur=None), process=2, rank=1),
            batch(row("ProfilerStep#41"), process=3, rank=2),
            batch(row("step", "counter", value=12.0), process=4, rank=3),
            batch(row("step", args={"step": "warm-up"}), process=5, rank=4),
        )
    assert seen.by("last_step", "rank") == {"0": 8, "1": 3, "2": 41, "3": 12, "4": 1}
    assert seen.total("span_seconds_count", category="step") == 2


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("hrrstream.sinks.prometheus._values.time", clock)
    return clock


def test_what_counts_as_progress(clock):
    def is_progress(*rows):
        clock.now += 1
        return scrape(sink, batch(*rows, rank=0)).by("since_progress_seconds", "rank") == {"0": 0}

    with Running(ANY_PORT) as sink:
        assert is_progress()  # The rank has just started.
        observed = [row("x", "mark", category=x) for x in ("stack", "gpu", "process", "log")]
        assert not is_progress(*observed, row("x", category="gc"))
        assert is_progress(row("heartbeat", "mark"))
        assert is_progress(row("all_reduce", category="collective"))
        assert not is_progress(row("heartbeat", "mark"))
        assert is_progress(row("step"))
        launcher = batch(process=2, role="launcher")
        assert scrape(sink, launcher).by("since_progress_seconds", "rank").keys() == {"0"}
        ended = batch(rank=0, final=True), batch(process=2, final=True)
        assert scrape(sink, *ended).by("since_progress_seconds") == {}


def test_a_flood_of_names_keeps_the_sums_and_leaves_room_for_the_rest():
    spans = (row(f"request {i}") for i in range(20_000))
    counters = (row(f"gauge {i}", "counter", value=1.0) for i in range(100))
    later = batch(row("step"), row("gemm", category="kernel"))
    with Running(f"{ANY_PORT}&max_names=10") as sink:
        seen = scrape(sink, batch(*spans, *counters), later)
    counts = seen.by("span_seconds_count", "name")
    assert counts == {f"request {i}": 1 for i in range(10)} | {
        "other": 19_990,
        "step": 1,
        "gemm": 1,
    }
    assert len(seen.by("latest_counters", "name")) == 10
    assert seen.by("series_overflow_total", "kind") == {"span": 19_990, "counter": 90}
    assert "max_names" in sink.said


def test_past_the_limit_ranks_are_summed_and_each_still_shows_its_progress():
    def of_rank(rank):
        own = row("x", category=f"only {rank}")
        return batch(row("step"), own, open=[own], process=rank + 1, rank=rank)

    with Running(f"{ANY_PORT}&max_series=50&buckets=1s") as sink:
        seen = scrape(sink, *map(of_rank, range(1000)))
    for metric in ("span_seconds_count", "oldest_open_span_seconds"):
        assert len(seen.by(metric, "category", "name", "rank")) == 50
    assert seen.total("span_seconds_count") == 2000
    assert seen.total("span_seconds_count", name="step") == 1000
    assert (
        len(seen.by("since_progress_seconds", "rank")) == len(seen.by("last_step", "rank")) == 1000
    )


def test_an_embedded_collector_shows_the_losses_of_each_sink(tmp_path):
    class Leaky:
        def open(self, context):
            self.write = lambda batch: context.count_lost("leak", len(batch))

        write = close = lambda self: None

    with hs.Collector(tmp_path, ["archive", Leaky(), ANY_PORT], categories="user") as collector:
        with hs.span("request"):
            hs.counter("depth", 7)
        hs.flush()
        [url] = collector.addresses
        seen = Scrape(url)
    assert seen.by("sink_lost_rows_total", "sink") == {"archive": 0, "Leaky": 2, "prometheus": 0}
    assert seen.by("span_seconds_count", "name") == {"request": 1}
    assert seen.by("latest_counters", "name", "pid") == {("depth", str(os.getpid())): 7}


def test_rows_that_the_job_lost_are_counted_once():
    with Running(ANY_PORT) as sink:
        seen = scrape(sink, batch(lost=2), batch(lost=5, final=True), batch(process=2, lost=1))
    assert seen.total("lost_rows_total") == 6


@pytest.mark.parametrize("seconds_ago", [None, 15])
def test_the_end_waits_for_a_scrape_that_is_due(seconds_ago):
    """Either the scraper says that it is Prometheus, or two scrapes show its interval."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool, Running("prometheus://:0") as sink:
        scrape(sink, headers=None if seconds_ago else AS_PROMETHEUS)
        sink.sink._server.scrapes += [time.monotonic() - seconds_ago] if seconds_ago else []
        sink.write(batch(row("last")))
        last = pool.submit(lambda: wait_until(lambda: sink.sink.pending) and scrape(sink))
    assert last.result().by("span_seconds_count", "name") == {"last": 1}
    assert not sink.warnings


def test_a_scrape_is_answered_when_no_thread_can_start():
    def start_only_the_server(body):
        if threads:
            raise RuntimeError("can't create new thread at interpreter shutdown")
        threads.append(threading.Thread(target=body, daemon=True))
        threads[0].start()
        return threads[0]

    threads = []
    with Running(ANY_PORT, start_thread=start_only_the_server) as sink:
        assert scrape(sink, batch(row("last"))).total("rows_total") == 1


def test_an_end_that_nobody_scraped_is_warned_of():
    with Running("prometheus://:0") as sink:
        sink.write(batch(row("last")))
    assert "nothing scraped" in sink.said and "linger=" in sink.said


def test_the_close_timeout_ends_the_wait_and_frees_the_port(tmp_path):
    collector = hs.Collector(tmp_path, ["prometheus://:0?linger=1h"], close_timeout=0)
    with pytest.warns(hs.CaptureWarning, match="did not finish"), collector:
        hs.mark("unseen")
    assert collector.stats().sinks["prometheus"].lost.keys() == {"timeout"}
    wait_until(lambda: collector._settings.sinks["prometheus"]._server.socket._closed, 10)


def test_a_replay_waits_for_its_scrape(tmp_path):
    store(tmp_path / "run", [batch(row("load"), row("load"), final=True, events=2)])
    command = ["hrrstream", "replay", tmp_path / "run", "--sink", "prometheus://:0"]
    with started(command, env=with_our_programs()) as replay:
        url = re.search(r"http://\S+", replay.stderr.readline())[0]
        wait_until(lambda: Scrape(url).total("span_seconds_count") == 2)
        assert replay.wait() == 0


def test_ports(tmp_path):
    with Running(f"prometheus://{OTHER_HOST}:0?linger=0") as sink:
        assert sink.addresses[0].startswith(f"http://{OTHER_HOST}:") and scrape(sink).samples
    with Running(ANY_PORT) as first:
        assert first.addresses[0].startswith("http://127.0.0.1:")
        port = urllib.parse.urlsplit(first.addresses[0]).port
        with Running(f"prometheus://{port}-65535?linger=0") as second:
            assert urllib.parse.urlsplit(second.addresses[0]).port > port
        taken = "capture", "-o", tmp_path / "run", "--sink", f"prometheus://:{port}"
        refused = cli(*taken, "--", "echo", "ran", status=1)
        assert f"{port} is in use" in refused.stderr and not refused.stdout
        # Neither a silent client nor a wrong path keeps a scrape out.
        with socket.create_connection(("127.0.0.1", port)):
            with pytest.raises(urllib.error.HTTPError, match="404"):
                get(first.addresses[0].replace("metrics", "favicon.ico"))
            assert scrape(first).samples


@pytest.mark.parametrize(
    ("address", "advice"),
    [
        ("prometheus://me:secret@host:1", "no other scheme, user or password"),
        ("prometheus://::1:9464", "IPv6 host in brackets"),
        ("prometheus://:70000", "a port from 1 to 65535"),
        ("prometheus://:9464/secret", "leave the path out"),
        ("prometheus://:9464?token=secret", "takes the options buckets, linger"),
        ("prometheus://:9464?buckets=secret", "such as 1ms,10ms,1s"),
        ("prometheus://:9464?max_series=0", "from 10 up"),
    ],
)
def test_a_bad_address(address, advice):
    with pytest.raises(hs.UsageError, match=advice) as caught:
        make_sink(address)
    assert "secret" not in str(caught.value)


ODD_NAMES = ['"quoted" \\ {x="y"}', "line\nbreak\r", "nul\0", "nul", "é☃", "", "x" * 999, "x" * 998]
HANGS = f"""
    import select, sys, hrrstream as hs
    for name in {ODD_NAMES!r}:
        with hs.span(name):
            hs.counter(name, float("nan"))
    with hs.span("step", step=17): pass
    with hs.span("all_reduce", category="collective"):
        while not select.select([sys.stdin], [], [], 0.05)[0]:
            hs.mark("heartbeat")
    input()
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        with hs.span("step", step=18): pass
"""


def test_the_manuals_alert_fires_in_prometheus_while_a_job_hangs(tmp_path):
    """Only the ports and the times differ from the manual."""
    prometheus = need_program("prometheus")
    python_program(tmp_path, HANGS, "train.py")
    configuration, rules = blocks("docs/sinks.md#prometheus", "yaml")
    (tmp_path / "hrrstream-rules.yml").write_text(rules.replace("> 300", "> 1"))
    line = (
        blocks("docs/sinks.md#prometheus", "sh")[0].splitlines()[1].replace("9464", "0?linger=1m")
    )
    env = with_our_programs() | {"RANK": "0", "WORLD_SIZE": "1"}
    with contextlib.ExitStack() as stack:
        job = stack.enter_context(started(["sh", "-c", line], cwd=tmp_path, env=env))
        target = re.search(r"127\.0\.0\.1:\d+", job.stderr.readline())[0]
        configuration = configuration.replace("127.0.0.1:9464", target).replace("15s", "300ms")
        (tmp_path / "prometheus.yml").write_text(configuration)
        flags = (
            "--config.file=prometheus.yml --storage.tsdb.path=. --web.listen-address=127.0.0.1:0"
        )
        log = tmp_path / "log"
        output = {"stdout": subprocess.DEVNULL, "stderr": stack.enter_context(log.open("w"))}
        stack.enter_context(started([prometheus, *flags.split()], cwd=tmp_path, **output))
        wait_until(lambda: "Server is ready" in log.read_text())
        server = re.search(r'"Listening on" address=(\S+)', log.read_text())[1]

        def ask(path):
            return json.loads(get(f"http://{server}/api/v1/{path}"))["data"]

        def query(text):
            return ask(f"query?query={urllib.parse.quote(text)}")["result"]

        [alert] = wait_until(lambda: time.sleep(0.1) or ask("alerts")["alerts"])
        assert (alert["labels"]["alertname"], alert["state"]) == ("JobStalled", "firing")
        assert alert["annotations"]["summary"].startswith(f"No rank on {target} has made progress")
        ours = query('hrrstream_span_seconds_count{category="user"}')
        names = {x["metric"].get("name", "") for x in ours}
        assert len(names) == len(ODD_NAMES) + 1
        assert names > {ODD_NAMES[0], "line\\nbreak\\r", "é☃", "step"}
        assert query('hrrstream_last_step{rank="0"}')[0]["value"][1] == "17"
        for example in blocks("docs/sinks.md#prometheus", "promql")[0].splitlines():
            wait_until(lambda: query(example))  # noqa: B023
        lint = [need_program("promtool"), "check", "metrics"]
        subprocess.run(lint, input=get(f"http://{target}/metrics"), text=True, check=True)
        tell(job)
        wait_until(lambda: not ask("alerts")["alerts"])
        tell(job)
        assert job.wait() == 0 and "warning" not in job.stderr.read()
        wait_until(
            lambda: query("max_over_time(hrrstream_span_seconds_count{category='process'}[1m])")
        )
