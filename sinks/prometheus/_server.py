"""The HTTP server that Prometheus scrapes, and its record of the scrapes."""

import collections
import contextlib
import errno
import itertools
import socket
import socketserver
import threading
import time
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler

from hrrstream.model._errors import ConflictError, Error
from hrrstream.model._sink import SinkContext
from hrrstream.sinks._address import host_and_port
from hrrstream.sinks.prometheus._metrics import Metrics

_MOST_CONNECTIONS = 32
_LATE_SECONDS = 1.0


class _Handler(MetricsHandler):
    server: "MetricsServer"
    timeout = 10

    def do_GET(self) -> None:
        if self.path.partition("?")[0] not in ("/", "/metrics"):
            return self.send_error(404, "The metrics are at /metrics")
        server = self.server
        self.registry = server.registry
        server.has_scraper |= "X-Prometheus-Scrape-Timeout-Seconds" in self.headers
        server.scrapes.append(time.monotonic())
        rows = server.metrics.rows
        super().do_GET()
        server.scraped_rows = max(server.scraped_rows, rows)


class MetricsServer(socketserver.TCPServer):
    """Replaces prometheus_client's server, which uses DNS, traced threads and no timeout."""

    allow_reuse_address = True
    request_queue_size = _MOST_CONNECTIONS

    def __init__(self, host: str, port: int, metrics: Metrics, context: SinkContext) -> None:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        self.address_family, *_, name = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        super().__init__(name, _Handler)  # type: ignore[arg-type]
        shown = context.host if name[0] in ("0.0.0.0", "::") else host
        self.url = f"http://{host_and_port(shown, self.socket.getsockname()[1])}/metrics"
        self.metrics, self._context = metrics, context
        self.registry = CollectorRegistry()
        self.registry.register(metrics)
        self.scrapes = collections.deque[float](maxlen=8)
        self.scraped_rows = 0
        """How many rows the sink had taken when the latest scrape began."""
        self.has_scraper = False
        """Whether a scrape came from Prometheus or its like, and not from curl or a browser."""
        self._places = threading.Semaphore(_MOST_CONNECTIONS)
        self._thread = context.start_thread(lambda: self.serve_forever(poll_interval=1))

    def seconds_to_next_scrape(self) -> float | None:
        """Until the next scrape would be late. None until two of them have shown the interval."""
        times = sorted(self.scrapes.copy())
        if len(times) < 2:
            return None
        interval = max(later - earlier for earlier, later in itertools.pairwise(times))
        return times[-1] + interval + _LATE_SECONDS - time.monotonic()

    def process_request(self, request: Any, client_address: Any) -> None:
        def answer() -> None:
            try:
                with contextlib.suppress(OSError):  # The client has gone.
                    self.finish_request(request, client_address)
            except Exception as error:
                self._context.warn(f"the sink prometheus could not answer a scrape: {error!r:.200}")
            finally:
                self.shutdown_request(request)
                self._places.release()

        if not self._places.acquire(blocking=False):
            return self.shutdown_request(request)
        try:
            self._context.start_thread(answer)
        except RuntimeError:  # No thread can start while Python exits, when a last scrape is due.
            answer()

    def stop(self) -> None:
        # This wakes the loop, and frees the port though a forked child holds a copy of the socket.
        self.socket.shutdown(socket.SHUT_RDWR)
        self.shutdown()
        self._thread.join()
        self.server_close()


def listen(host: str, ports: range, metrics: Metrics, context: SinkContext) -> MetricsServer:
    """Serves on the first of the ports that is free."""
    wanted = host_and_port(host, ports[0]) + (f"-{ports[-1]}" if len(ports) > 1 else "")
    for port in ports:
        try:
            return MetricsServer(host, port, metrics, context)
        except (OSError, UnicodeError) as error:
            if getattr(error, "errno", None) != errno.EADDRINUSE:
                raise Error(
                    f"the sink prometheus cannot listen on {wanted}: "
                    f"{getattr(error, 'strerror', None) or error}; give an address of this "
                    "host, for Prometheus to scrape"
                ) from None
    raise ConflictError(
        f"{wanted} is in use; give the sink another port, or a range to take the first free "
        "one from, as in prometheus://:9464-9471"
    )
