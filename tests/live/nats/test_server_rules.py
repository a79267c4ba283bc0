"""What newer servers answer, and what accounts with limits refuse."""

import pytest
from helpers import cli, wait_until
from live.nats.brokers import NewerBroker
from stored import store, stream

ONE_MARK = "import hrrstream as hs; hs.mark('one')"


def account(limits):
    return f"""
        accounts {{ A {{ jetstream {{ {limits} }}, users [{{user: a, password: a}}] }} }}
        no_auth_user: a
    """


def test_a_full_pull_is_no_failure(lab):
    broker = lab.broker()
    store(lab.directory / "local", stream(*[1] * 1100), ["arrow"])  # An archive would be packed.
    cli("replay", lab.directory / "local", "--sink", broker.url())
    sent = broker.messages()
    with NewerBroker(broker) as newer:
        assert "again" not in lab.collect(newer.url).stderr
        assert newer.completed == 1
        cli("replay", lab.directory / "local", "--sink", newer.url)
        assert newer.completed == 2
    assert broker.messages() == sent
    assert lab.rows("collected") == lab.rows("local")


def test_an_account_that_requires_sizes_takes_a_run_with_max_size(lab):
    url = lab.broker(account("max_bytes_required: true")).url(max_size="1M")
    lab.finish(local=lab.capture("local", url, ONE_MARK))
    lab.collect(url)
    lab.check_collected("local")
    assert list(lab.directory.glob("collected/*/clock-*.json"))


@pytest.mark.parametrize(
    ("limits", "options", "said"),
    [
        ("max_bytes_required: true", {}, "max bytes set; add max_size to the address"),
        ("max_file: 10M", {"max_size": "20M"}, "reserves its max_size until it is deleted"),
        ("max_file: 10M", {"max_size": "8M"}, "`collect` cannot find this run, since nats://"),
        ("max_streams: 2", {}, "clock cannot be aligned, since nats://"),
    ],
)
def test_a_refused_stream_is_shown_with_the_remedy(lab, limits, options, said):
    job = lab.capture("local", lab.broker(account(limits)).url(timeout="100ms", **options))
    wait_until(lambda: said in lab.said("local"))
    lab.finish(local=job)
    assert lab.said("local").count(said) <= 2  # The closing lines may repeat it.
