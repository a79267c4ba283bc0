"""`status`, `top` and `tail` of a whole cluster."""

import json

from cluster.brokers import named
from cluster.test_sink import send
from helpers import cli, wait_until
from stored import stream, with_open_span

import hrrstream as hs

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
    url = lab.broker().url(heartbeat="200ms")
    hosts = [
        lab.capture(f"node{n}", url, HUNG, prefix=named(f"node{n}"), RANK=str(n), WORLD_SIZE="3")
        for n in range(3)
    ]
    wait_until(lambda: [x["alive"] for x in states(url).values() if x["open"]] == [True] * 3)
    shown = wait_until(lambda: "odd one out" in (text := cli("status", url).stdout) and text)
    assert "odd one out: rank 1 (pid" in shown
    assert "in allreduce" in shown and "in load_batch (step=17)" in shown
    assert "load_batch" in cli("top", url, "--once", "--interval", "100ms").stdout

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
    assert cli("tail", broker.url()).stdout == ""
    assert "tick" in cli("top", broker.url(), "--once").stdout
