"""How the OTLP sink finds its backend, and what it does when that fails."""

import email.utils
import json
import os
import ssl
import subprocess
import sys
import time

import pytest
from helpers import ROOT, blocks, need_module, need_program, python_program, unshare, wait_until
from network_sinks import (
    OTHER_HOST,
    TAKEN,
    Backend,
    Running,
    batch,
    messages,
    row,
    with_our_programs,
)

import hrrstream as hs
from hrrstream.collector._limits import Limits
from hrrstream.collector.delivery._fanout import Fanout
from hrrstream.collector.delivery._limits import DeliveryLimits
from hrrstream.sinks import SinkContext
from hrrstream.sinks._registry import make_sink


@pytest.fixture(autouse=True)
def sender(monkeypatch):
    """The module, with its waits shortened."""
    messages()
    module = need_module("hrrstream.sinks.otlp._sender")
    for name, seconds in (("_LEAST_BACKOFF", 0.005), ("_PATIENCE", 0.1), ("_REPLAY_PATIENCE", 0.1)):
        monkeypatch.setattr(module, name, seconds)
    return module


@pytest.fixture
def variables(monkeypatch):
    def set_them(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", str(value))

    return set_them


def spans(count, name="span"):
    return batch(*(row(name, args={"text": "x" * 100}) for _ in range(count)))


def send(address, *batches):
    """Each batch is settled before the next, and so is a request of its own."""
    with Running(address) as sink:
        for each in batches or [spans(1)]:
            sink.write(each)
            wait_until(lambda: not sink.sink.pending)
    return sink


def fail_to_send(address):
    with Running(address) as sink:
        sink.write(spans(1))
    assert sink.lost == {"unreachable": 1}
    return sink.said


def partial_success(rejected, message):
    partial = {"rejected_spans": rejected, "error_message": message}
    return messages().ExportTraceServiceResponse(partial_success=partial)


@pytest.mark.parametrize(
    ("address", "given", "expected"),
    [
        ("otlp", {}, "http://localhost:4318 /v1/traces"),
        ("otlp?name=x", {"PROTOCOL": "grpc"}, "http://localhost:4317 over gRPC"),
        ("otlp://there:4317", {"PROTOCOL": "http/protobuf"}, "http://there:4317 over gRPC"),
        ("otlp://there:4318/a/", {"PROTOCOL": "grpc"}, "http://there:4318 /a/v1/traces"),
        ("otlp://there:4317?protocol=http", {}, "http://there:4317 /v1/traces"),
        ("otlp://there:443/v1/traces", {}, "https://there:443 /v1/traces"),
        ("otlp://there:1", {"ENDPOINT": "https://there:1"}, "https://there:1 /v1/traces"),
        ("otlp://there:1", {"ENDPOINT": "https://other:1"}, "http://there:1 /v1/traces"),
        ("otlp", {"ENDPOINT": "https://there/a/"}, "https://there:443 /a/v1/traces"),
        ("otlp", {"ENDPOINT": "http://[::1]", "TRACES_ENDPOINT": ""}, "http://[::1]:80 /v1"),
        ("otlp", {"ENDPOINT": "http://no", "TRACES_ENDPOINT": "http://a:1?b"}, "http://a:1 /?b"),
        ("otlp", {"ENDPOINT": "there:4317", "INSECURE": "FALSE"}, "https://there:4317 over gRPC"),
    ],
)
def test_where_spans_would_go(variables, address, given, expected):
    """The sink is never opened, so nothing is sent."""
    need_module("grpc")
    variables(**given)
    settings = make_sink(address)._settings
    assert f"{settings!r} {settings.path}".startswith(expected)


@pytest.mark.parametrize(
    ("address", "given", "advice"),
    [
        ("otlp://me:secret@there", {}, "user or password"),
        ("otlp://https://there", {}, "no other scheme"),
        ("otlp://there?token=secret", {}, "takes the options name, category"),
        ("otlp://there?rank=first", {}, "filters of the sink otlp, rank takes numbers"),
        ("otlp://there:1-2", {}, "needs one port"),
        ("otlp", {"ENDPOINT": "https://me:secret@there"}, "credentials go in"),
        ("otlp", {"TRACES_ENDPOINT": "ftp://secret"}, "TRACES_ENDPOINT is no URL"),
        ("otlp", {"PROTOCOL": "http/json"}, "not http/json"),
        ("otlp", {"HEADERS": "a=b,secret"}, "item 2 of OTEL_EXPORTER_OTLP_HEADERS"),
        ("otlp", {"HEADERS": "a=secret%0D%0Ab: c"}, "no header can"),
        ("otlp", {"TIMEOUT": "10s"}, "milliseconds"),
        ("otlp", {"COMPRESSION": "zstd"}, "gzip or none"),
        ("otlp", {"CERTIFICATE": os.devnull}, "CERTIFICATE names a file of PEM"),
        ("otlp://there:443", {"CLIENT_KEY": "key.pem"}, "set both"),
    ],
)
def test_a_bad_setting_is_refused_without_its_secret(variables, address, given, advice):
    variables(**given)
    with pytest.raises(hs.Error, match=advice) as caught:
        make_sink(address)
    assert "secret" not in str(caught.value)


def test_headers_and_compression(variables):
    with Backend(host=OTHER_HOST) as backend:
        variables(
            ENDPOINT=backend.address.replace("otlp", "http") + "/base",
            HEADERS="other=1",
            TRACES_HEADERS="Authorization = Basic%20a+b== , x-team=a%2Cb",
            COMPRESSION="gzip",
        )
        send("otlp")
    [(path, headers, _)] = backend.requests
    assert (path, backend.names()) == ("/base/v1/traces", ["span"])
    wanted = ("Authorization", "x-team", "other", "Content-Encoding", "Content-Type")
    expected = ["Basic a+b==", "a,b", None, "gzip", "application/x-protobuf"]
    assert [headers[name] for name in wanted] == expected


def test_what_is_retryable_is_sent_again_unchanged():
    with Backend(None, *((status, {}, b"") for status in (429, 502, 503, 504))) as backend:
        sink = send(backend.address)
    assert [request.body for request in backend.requests] == [backend.requests[0].body] * 6
    assert backend.names() == ["span"] and not sink.lost


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured_past_the_end_of_the_job(as_date):
    allowed_at, times = int(time.time()) + 1 if as_date else time.time() + 0.3, []
    text = email.utils.formatdate(allowed_at, usegmt=True) if as_date else "0.3"
    with Backend((429, {"Retry-After": text}, b"")) as backend, Running(backend.address) as sink:
        backend.answer = lambda body: times.append(time.time()) or TAKEN
        sink.write(spans(1))
    assert times[0] >= allowed_at and not sink.lost


def test_what_is_refused_or_rejected_is_counted_and_not_sent_again(variables):
    variables(HEADERS="authorization=Bearer hush-hush")
    status = need_module("google.rpc.status_pb2").Status(code=16, message="\x1b[2Jbad hush-hush")
    answers = [
        (401, {}, status.SerializeToString()),
        (500, {"Content-Type": "text/plain"}, b"broken"),
        (200, {"Content-Type": "text/html"}, b"<html>"),
        (200, {}, partial_success(1, "too old").SerializeToString()),
        (200, {}, partial_success(0, "deprecated").SerializeToString()),
    ]
    with Backend(*answers) as backend:
        sink = send(backend.address, *[spans(3)] * 5)
    assert (len(backend.requests), sink.lost) == (5, {"rejected": 10})
    for words in ("HTTP 401", "\\x1b[2Jbad ***", "broken", "web page", "too old", "deprecated"):
        assert words in sink.said
    assert "hush" not in sink.said


def test_requests_keep_to_their_size_and_shrink_after_a_413():
    with Backend() as backend:
        backend.answer = lambda body: (413, {}, b"") if len(body) > 3000 else TAKEN
        sink = send(f"{backend.address}?max_request=8K", spans(200))
    first, second, *others = [len(request.body) for request in backend.requests]
    assert 8192 >= first > 7500 and second <= first / 2 and max(others) <= 3000
    assert sink.lost["too_large"] + len(backend.spans) == 200 and len(backend.spans) > 100
    assert len({span.span_id for span in backend.spans}) == len(backend.spans)


def test_a_backend_that_comes_late_gets_everything(tmp_path):
    with Backend(away=True) as backend:
        collector = hs.Collector(tmp_path, [f"{backend.address}?category=user"])
        with pytest.warns(hs.CaptureWarning, match="Connection refused"), collector:
            hs.record("early", 0, 1)
            assert hs.flush()
            assert wait_until(lambda: collector.stats().warnings)
            assert collector.stats().sinks["otlp"].queued == 1
            backend.start()
            wait_until(backend.names)
    assert backend.names() == ["early"] and not collector.stats().sinks["otlp"].lost


@pytest.mark.parametrize("case", ["never reached", "busy", "replaying"])
def test_a_backend_that_stays_away_loses_every_span_once(sender, monkeypatch, case):
    monkeypatch.setattr(sender, "_QUEUE_BYTES", 1000)
    monkeypatch.setattr(sender, "_AWAY_SECONDS", 0.05 if case == "busy" else 3600)
    backend = Backend(away=case != "busy")
    backend.answer = lambda body: (503, {}, b"")
    with backend, Running(backend.address, replaying=case == "replaying") as sink:
        for _ in range(10):
            sink.write(spans(20))
        assert sink.lost and sink.sink.pending <= 40
        sink.write(batch(row("MemoryError", "mark", "crash")))
    assert sink.lost == {"unreachable": 201}


def test_a_backend_that_is_only_slow_loses_nothing(sender, monkeypatch):
    monkeypatch.setattr(sender, "_QUEUE_BYTES", 1000)
    monkeypatch.setattr(sender, "_AWAY_SECONDS", 3600)
    with Backend((429, {}, b"")) as backend, Running(backend.address) as sink:
        backend.answer = lambda body: time.sleep(0.02) or TAKEN
        for _ in range(10):
            sink.write(spans(20))
    assert len(backend.spans) == 200


def test_an_embedded_sink_rests_until_a_flush_or_the_end_waits_for_it(tmp_path):
    """With so small a share, it would take days over these spans."""
    limits = Limits(delivery=DeliveryLimits(python_share=1e-8))
    with Backend() as backend:
        collector = hs.Collector(tmp_path, ["archive", f"{backend.address}?category=user"])
        with collector._with_limits(limits):
            for ending in (hs.flush, collector.close):
                before = len(backend.spans)
                for _ in range(5000):
                    hs.record("span", 0, 1)
                wait_until(lambda: collector.stats().sinks["archive"].written >= before + 5000)  # noqa: B023
                time.sleep(0.3)  # Nothing can be waited for, since nothing should happen.
                assert len(backend.spans) < before + 5000
                ending()
                wait_until(lambda: len(backend.spans) == before + 5000)  # noqa: B023
    assert not collector.stats().sinks["otlp"].lost


def test_a_sink_that_is_cut_off_inside_a_batch_loses_only_the_rest_of_it(tmp_path):
    context = SinkContext(output=tmp_path, collector="c", host="h", warn=len, count_lost=max)
    with Backend() as backend:
        limits = DeliveryLimits(python_share=1e-8)
        fanout = Fanout({"otlp": make_sink(backend.address)}, context, limits=limits)
        fanout.open()
        fanout.put(spans(20_000))
        fanout.put(spans(5))
        wait_until(lambda: backend.spans and fanout.stats()[0].written > 5)
        fanout.give_up()
        fanout.close(5)
    # A piece that is just on its way may count as lost, and yet arrive.
    assert 20_005 - len(backend.spans) <= fanout.losses()["otlp"]["interrupted"] < 20_000


def test_nobody_waits_long_for_spans_to_be_encoded_for_a_backend_that_is_away(monkeypatch):
    monkeypatch.setattr("hrrstream.sinks._otlp._MOST_HURRY_WHILE_AWAY", 0)
    with Backend(away=True) as backend, Running(backend.address, pace=lambda _: False) as sink:
        sink.write(spans(1))
        wait_until(lambda: sink.warnings)
        sink.write(spans(1000))
        sink.flush()
        assert sink.sink.pending == 1
    assert sink.lost == {"unreachable": 1001}


def test_a_backend_that_hangs_up_cannot_kill_a_host_that_has_restored_sigpipe(tmp_path):
    host = """
        import signal, socket, hrrstream as hs
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        with socket.create_server(("127.0.0.1", 0)) as server:
            sink = f"otlp://127.0.0.1:{server.getsockname()[1]}?category=user"
            with hs.Collector("run", [sink], close_timeout=0.1):
                for _ in range(100):
                    hs.record("span", 0, 1, text="x" * 10_000)
                hs.flush()
                for _ in range(3):
                    with server.accept()[0] as connection:
                        connection.shutdown(socket.SHUT_WR)
    """
    assert subprocess.run(python_program(tmp_path, host), cwd=tmp_path).returncode == 0


def test_a_backend_that_never_answers(variables):
    variables(TIMEOUT=10_000, TRACES_TIMEOUT=50)
    with Backend(away=True) as backend:
        backend.server_activate()
        assert "no answer within 50 ms" in fail_to_send(backend.address)


def test_a_connection_that_the_backend_has_closed_is_no_failure():
    with Backend(TAKEN, None) as backend:
        sink = send(backend.address, spans(1), spans(1))
    assert len(backend.spans) == 2 and not sink.warnings


def test_a_proxy(monkeypatch):
    """The backend's name is never looked up here: only the proxy is spoken to."""
    with Backend() as proxy:
        monkeypatch.setenv("http_proxy", proxy.address.replace("otlp://", "http://me:pw@"))
        send("otlp://backend.invalid:4318")
    [(path, headers, _)] = proxy.requests
    assert path == "http://backend.invalid:4318/v1/traces"
    assert headers["Proxy-Authorization"] == "Basic bWU6cHc="


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """A certificate that is its own authority, for both sides, and its key."""
    certificate, key = (tmp_path_factory.mktemp("tls") / name for name in ("cert", "key"))
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    more = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([need_program("openssl"), *request.split(), *more], check=True)
    return certificate, key


def test_https_with_a_client_certificate(pem, variables):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem[0])
    tls.load_cert_chain(*pem)
    tls.verify_mode = ssl.CERT_REQUIRED
    with Backend(tls=tls) as backend:
        assert "certificate verify failed" in fail_to_send(f"{backend.address}?tls=true")
        assert "?tls=true" in fail_to_send(backend.address)
        variables(CERTIFICATE=pem[0], CLIENT_CERTIFICATE=pem[0], TRACES_CLIENT_KEY=pem[1])
        send(backend.address)
    assert backend.names() == ["span"]


GRPC = """
    import concurrent.futures, json, sys, time
    import grpc
    from google.rpc import error_details_pb2, status_pb2
    from helpers import wait_until
    from network_sinks import Received, Running, batch, messages, row

    received, times = Received(), []
    wait = status_pb2.Status()
    wait.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"nanos": 300_000_000}))
    codes = ["UNAVAILABLE", "RESOURCE_EXHAUSTED", None, "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"]

    def export(body, context):
        times.append(time.monotonic())
        assert ("x-key", "hush") in context.invocation_metadata()
        if len(times) == 2:
            context.set_trailing_metadata([("grpc-status-details-bin", wait.SerializeToString())])
        if code := codes.pop(0):
            context.abort(grpc.StatusCode[code], "no")
        received.take(body)
        partial = {"rejected_spans": 1}
        return messages().ExportTraceServiceResponse(partial_success=partial).SerializeToString()

    methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    service = "opentelemetry.proto.collector.trace.v1.TraceService"
    server = grpc.server(
        concurrent.futures.ThreadPoolExecutor(1),
        [grpc.method_handlers_generic_handler(service, methods)],
        options=[("grpc.max_receive_message_length", 2000)],
    )
    certificate, key = (open(path, "rb").read() for path in sys.argv[1:])
    credentials = grpc.ssl_server_credentials([(key, certificate)], certificate, True)
    port = server.add_secure_port("127.0.0.1:0", credentials)
    server.start()
    with Running(f"otlp://127.0.0.1:{port}") as sink:
        for count in (2, 4, 8, 100):
            sink.write(batch(*[row("span")] * count))
            wait_until(lambda: not sink.sink.pending)
    print(json.dumps([received.names(), sink.lost, times[2] - times[1]]))
"""


def test_grpc(pem, variables, tmp_path):
    """It has a process of its own, since gRPC's threads would make later tests' forks unsafe."""
    need_module("grpc")
    variables(PROTOCOL="grpc", COMPRESSION="gzip", HEADERS="X-Key=hush", CERTIFICATE=pem[0])
    variables(CLIENT_CERTIFICATE=pem[0], CLIENT_KEY=pem[1])
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    output = subprocess.check_output([*python_program(tmp_path, GRPC), *pem], env=env)
    names, lost, waited = json.loads(output)
    assert (names, lost) == (["span"] * 2, {"rejected": 1 + 4 + 8, "too_large": 100})
    assert waited >= 0.3


def test_grpc_is_refused_where_a_forked_child_would_hang(monkeypatch):
    monkeypatch.setenv("GRPC_ENABLE_FORK_SUPPORT", "1")
    with pytest.raises(hs.UsageError, match="send over HTTP"):
        make_sink("otlp://there:4317")


def test_grpc_keeps_out_of_a_hosts_forks(tmp_path):
    need_module("grpc")
    host = """
        import os, socket, hrrstream as hs
        with socket.create_server(("127.0.0.1", 0)) as server:
            sink = f"otlp://127.0.0.1:{server.getsockname()[1]}?protocol=grpc"
            with hs.Collector("run", [sink], close_timeout=0):
                hs.record("span", 0, 1)
                silent = server.accept()  # The request stays under way.
                if not (child := os.fork()):
                    os._exit(len(os.listdir("/proc/self/task")))
                print(os.waitpid(child, 0)[1] >> 8, "GRPC_ENABLE_FORK_SUPPORT" in os.environ)
    """
    result = subprocess.run(python_program(tmp_path, host), cwd=tmp_path, capture_output=True)
    assert result.stdout == b"1 False\n" and b"fork_posix" not in result.stderr


@pytest.mark.parametrize(
    ("address", "module", "extra"),
    [
        ("prometheus", "prometheus_client", "prometheus"),
        ("otlp", "opentelemetry.proto", "otlp"),
        ("otlp://there:4317", "grpc", "otlp-grpc"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, address, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(hs.Error, match=rf"pip install 'hrrstream\[{extra}\]'"):
        make_sink(address)
    assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text()


def test_the_manuals_examples_and_the_default_ports(tmp_path):
    """In a network of its own, where nothing else can be listening on them."""
    need_module("prometheus_client")
    job = """
        import urllib.request, hrrstream as hs
        hs.record("quick", 0, 1)
        hs.record("slow", 0, 10**9, category="io")
        assert b"hrrstream_rows_total" in urllib.request.urlopen("http://127.0.0.1:9464").read()
    """
    python_program(tmp_path, job, "train.py")
    capture, replay = blocks("docs/sinks.md#otlp", "sh")
    capture = capture.partition("\n")[2].replace(
        "--sink archive", "--sink archive --sink prometheus"
    )
    driver = """
        import subprocess, sys
        from network_sinks import Backend, attributes
        subprocess.run([sys.argv[1], "link", "set", "lo", "up"], check=True)
        with Backend(port=4318) as backend:
            for script in sys.argv[2:]:
                subprocess.run(["sh", "-ec", script], check=True)
        for name in ("quick", "slow"):
            print(attributes(backend.resources[backend[name].span_id])["service.name"])
        print(backend.requests[-1].headers["authorization"])
    """
    command = [*unshare("--net"), *python_program(tmp_path, driver), need_program("ip")]
    env = with_our_programs() | {"PYTHONPATH": str(ROOT / "tests")}
    printed = subprocess.check_output([*command, capture, replay], cwd=tmp_path, env=env, text=True)
    assert printed.splitlines() == ["train.py", "training", "Bearer TOKEN"]
