"""`status`, `top` and `tail` of a whole cluster."""

import collections
import json
import re
import time
import types

import msgspec
import pytest
from analysis import captures
from helpers import cli, need_module, wait_until
from live.nats.brokers import named
from live.nats.test_sink import send
from stored import rows_of, stream, with_open_span

import hrrstream as hs
from hrrstream.diagnosis._history import digest_stream
from hrrstream.live._feed import Feed
from hrrstream.live._states import ProcessState
from hrrstream.live.client._endpoint import open_feed
from hrrstream.live.client._subscribe import Subscription
from hrrstream.live.nats._address import NatsLimits, parse_nats_address
from hrrstream.live.nats._endpoint import NatsEndpoint
from hrrstream.model._filter import Filter

HUNG = """
    import os, time
    import hrrstream as hs

    with hs.span("load_batch" if os.environ["RANK"] == "1" else "allreduce", step=17):
        time.sleep(600)
"""


def states(url):
    lines = cli("status", url, "--json", status=None).stdout.splitlines()
    return {state["rank"]: state for state in map(json.loads, lines)}


def test_one_status_finds_the_stuck_rank_and_names_a_silent_host(lab):
    broker = lab.broker()
    url = broker.url(heartbeat="200ms")
    hosts = [
        lab.capture(f"node{n}", url, HUNG, prefix=named(f"node{n}"), RANK=str(n), WORLD_SIZE="3")
        for n in range(3)
    ]
    wait_until(lambda: [x["alive"] for x in states(url).values() if x["open"]] == [True] * 3)
    # A host that is held up for ten heartbeats is silent meanwhile.
    expected = r"ranks 0, 2 in allreduce .*; rank 1 in load_batch \(step=17\).*\nodd .*: rank 1 "
    wait_until(lambda: re.match(expected, cli("status", url).stdout))
    assert "load_batch" in cli("top", url, "--once", "--interval", "100ms").stdout

    wait_until(lambda: broker.stream()["state"].get("num_subjects") == 3)
    lab.kill(hosts[2])
    wait_until(lambda: "host node2 has been silent for" in cli("status", url).stderr)
    silent = states(url)[2]
    assert (silent["state"], silent["open"][0]["name"]) == ("unknown", "allreduce")
    for host in hosts[:2]:
        host.terminate()
        host.wait()
    assert states(url)[1]["signal"] == 15
    assert "node2 has been silent" in lab.collect(url, "--patience", "0", status=1).stderr
    assert len(hs.open(lab.directory / "collected").processes) == 3


def test_status_shows_more_processes_than_one_message_holds(lab):
    url = lab.broker("max_payload: 8192").url()
    ranks = (stream(5, process=n, ended=False, rank=n)[0] for n in range(1, 201))
    send(lab, url, [with_open_span(batch, "allreduce") for batch in ranks])
    found = states(url)
    assert sorted(found) == list(range(1, 201))
    assert {state["open"][0]["name"] for state in found.values()} == {"allreduce"}


def test_a_subscription_starts_from_now_and_ends_with_the_run(lab):
    broker = lab.broker()
    job = lab.capture("local", broker.url())
    wait_until(lambda: broker.messages() > 10)
    with hs.subscribe(broker.url(), name="step") as batches:
        steps = [record.args["step"] for record in next(batches)]
        lab.finish(local=job)
        steps += [record.args["step"] for batch in batches for record in batch]
    last = max(row.args["step"] for row in lab.rows("local") if row.name == "step")
    assert steps[0] > 1
    assert steps == list(range(steps[0], last + 1))
    late = cli("tail", broker.url())
    assert late.stdout == "" and "has ended; --from-start" in late.stderr
    assert "tick" in cli("top", broker.url(), "--once").stdout


def test_a_request_that_a_busy_broker_lets_expire_is_not_taken_for_the_end(lab, monkeypatch):
    url = lab.broker().url(raw_times="true")
    first, second, third = stream(5, 5, 5)
    send(lab, url, [first, third, second])
    subscription = need_module("nats.aio.subscription").Subscription
    next_msg, turns = subscription.next_msg, collections.Counter()

    async def expire_twice_before_each(self, timeout):
        turns[self] += 1
        if turns[self] % 3:
            return types.SimpleNamespace(reply="", headers={"Status": "408"})
        return await next_msg(self, timeout)

    monkeypatch.setattr(subscription, "next_msg", expire_twice_before_each)
    limits = NatsLimits(empty_pulls=100)  # Real expiries may come on top of these.
    address = msgspec.structs.replace(parse_nats_address(url), limits=limits)
    feed = open_feed(NatsEndpoint(address, {}), Filter(), from_start=True)
    assert rows_of(Subscription(feed)) == rows_of([first, second, third])


def test_what_a_later_release_adds_is_skipped_and_a_new_version_is_refused(lab):
    broker, [batch] = lab.broker(), stream(5, rank=3)
    send(lab, broker.url(), [])
    process = {"spans": batch.slice(0, 0).encode(), "next_seq": 5, "state": "dead", "counters": []}
    process |= {"last_event_ts": None, "rss_bytes": None, "added_later": 1}
    report = {"collector": "contract", "host": "example", "ts": 1, "heartbeat": 1, "ended": True}
    report = msgspec.msgpack.encode(report | {"processes": [process], "added_later": 1})
    headers = {"Hrrs-Version": "1", "Hrrs-Added-Later": "1"}
    broker.request("hrrstream.run.state.contract.0", report, headers)
    broker.request("hrrstream.run.state.later", msgspec.msgpack.encode({"kind": 2}), headers)
    broker.request("hrrstream.run.data.0.0.0.0.0.0.contract.1", batch.encode(), headers)
    assert list(states(broker.url())) == [3]
    assert rows_of(hs.subscribe(broker.url(), from_start=True)) == list(batch)
    broker.request("hrrstream.run.state.contract.0", report, {"Hrrs-Version": "2"})
    with pytest.raises(hs.Error, match=r"of version 2, and this hrrstream reads version 1"):
        hs.subscribe(broker.url())


def test_top_begins_its_window_before_it_came(lab):
    broker = lab.broker()
    burst = "import time, hrrstream as hs; [hs.mark('burst') for _ in range(70)]; time.sleep(600)"
    lab.capture("local", broker.url(), burst)
    wait_until(broker.messages)
    wait_until(lambda: "burst" in cli("top", broker.url(), "--once", "--interval=100ms").stdout)
    options = "top", broker.url(), "--once", "--interval=100ms", "--name=burst"
    assert re.search(r"burst +user +\S+ +70\b", cli(*options, "--window=1m").stdout)
    assert "burst" not in cli(*options, "--window=1ms").stdout


def test_reports_forget_old_attempts_and_keep_the_last(lab):
    url = lab.broker().url()
    attempts = (stream(1, process=n + 1, rank=n % 2, attempt=n // 2) for n in range(200))
    others = (stream(1, process=n, rank=None) for n in range(201, 301))
    send(lab, url, [batch for [batch] in (*attempts, *others)])
    found = [json.loads(line) for line in cli("status", url, "--json").stdout.splitlines()]
    assert sorted(state["process"] for state in found) == [199, 200, *range(237, 301)]


def test_status_has_the_crashes_and_stored_stacks(lab):
    source = """
        import threading, time
        threading.Thread(target=lambda: 1 / 0).start()
        def stuck(): time.sleep(600)
        stuck()
    """
    url = lab.broker().url(heartbeat="200ms")
    lab.capture("node0", url, source, RANK="0")
    wait_until(lambda: states(url).get(0, {}).get("stacks"))
    assert "stuck (" in cli("status", url, "--stacks").stdout
    assert "crash ZeroDivisionError: division by zero, in a thread" in cli("status", url).stdout


def test_a_diagnosis_of_the_last_moments_does_not_fetch_what_came_before(lab, monkeypatch):
    monkeypatch.setattr("hrrstream.live.nats._endpoint._SERVERS_APART_NS", 0)
    url, starts = lab.broker().url(), []
    for number, seq in ((1, 0), (2, 0), (1, 1)):
        starts.append(time.time_ns())
        owner = captures.process(number, events=seq + 1, exit_code=None, complete=False)
        work = captures.span(f"work{seq}", starts[-1] - captures.T0, 10**9 * seq + 1)
        send(lab, url, [captures.batch([work], owner, "contract", seq, seq)])
    fetched, put = [], Feed.put
    monkeypatch.setattr(Feed, "put", lambda *x, **y: (fetched.append(x[1]), put(*x, **y)))

    def digest(start_ts):
        endpoint = NatsEndpoint(parse_nats_address(url), {})
        row = captures.process(2, events=1)
        quiet = ProcessState(process=row, state="alive", as_of_ts=0, open=[])
        quiet.last_event_ts, known = starts[1], endpoint.snapshot().states
        digests, gaps = digest_stream(endpoint, [*known, quiet], Filter(start_ts=start_ts))
        return sorted(name.name for x in digests for name in x.names if name.calls), gaps

    assert digest(starts[2]) == (["work1"], []) and len(fetched) == 1
    assert digest(starts[0] - 10**9) == (["work0", "work0", "work1"], [])
