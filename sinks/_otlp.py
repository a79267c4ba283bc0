"""The sink that sends spans to an OpenTelemetry backend."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import trio

from hrrstream.model._batch import Batch
from hrrstream.model._errors import UsageError
from hrrstream.model._sink import SinkContext
from hrrstream.sinks._address import SinkAddress, need_extra
from hrrstream.sinks._row_filter import RowFilter
from hrrstream.sinks.otlp._attachments import Attachments
from hrrstream.sinks.otlp._lineage import Lineage, Placed
from hrrstream.sinks.otlp._settings import read_settings

if TYPE_CHECKING:
    from hrrstream.sinks.otlp._sender import Sender

_FILTERS = ("name", "category", "rank", "pid", "external", "slower_than")
_OPTIONS = (*_FILTERS, "protocol", "tls", "max_request")
_POLL_SECONDS = 0.02
# Rows are made into Python objects this many at a time, which takes a few milliseconds.
_ROWS_AT_ONCE = 256
# A flush or the job's end waits for at most this much encoding for a backend that is away.
_MOST_HURRY_WHILE_AWAY = 0.5


class OtlpSink:
    name = "otlp"

    def __init__(self, text: str) -> None:
        """Refuses a bad address, variable or file now. A backend that is away refuses nothing."""
        address = SinkAddress(text, self.name, _OPTIONS)
        filters = {name: address.options.get(name, []) for name in _FILTERS}
        slower_than = next(reversed(filters.pop("slower_than")), None)
        try:
            self._wanted = RowFilter(kind="span", slower_than=slower_than, **filters)
        except UsageError as error:
            raise UsageError(f"in the filters of the sink otlp, {error}") from None
        self._attachments = Attachments(filters)
        self._settings = read_settings(address)
        need_extra("otlp", "the sink otlp", "opentelemetry.proto")
        if self._settings.protocol == "grpc":
            purpose = "OTLP over gRPC, as on port 4317 (that of HTTP is 4318),"
            need_extra("otlp-grpc", purpose, "grpc", "google.rpc")
        from hrrstream.sinks.otlp._encoder import Encoder

        self._encoder = Encoder(self._settings.resource)
        self._sender: Sender | None = None
        self._taken: tuple[Batch, Batch] | None = None
        """A batch and its wanted spans, of which `_unencoded` are still to be encoded."""
        self._unencoded = 0
        self._idle_seconds = self._unpaced_seconds = self._hurried_seconds = 0.0
        self._idle_since: float | None = None

    @property
    def pending(self) -> int:
        """The spans that this sink has taken and the backend has not."""
        return self._unencoded + self._lineage.held + self._sender.pending if self._sender else 0

    async def open(self, context: SinkContext) -> None:
        from hrrstream.sinks.otlp._sender import Sender

        self._context = context
        self._lineage = Lineage(self._wanted, lambda: self._idle_seconds)
        self._sender = Sender(self._settings, context)
        # A replay brings one process after another, so there a parent can come at any time.
        if context.start_task and not context.replaying:
            context.start_task(self._release_overdue)

    async def write(self, batch: Batch) -> None:
        """A large batch is finished in the next call, and `pending` counts what is left of it.

        If the sink were cut off within the batch's own `write`, all of it would count as lost, even
        the spans that had been sent.
        """
        await self.flush()
        with self._busy():
            self._encoder.note(batch.process)
            self._send_released(lambda: self._lineage.add(batch))
            if crashes := self._attachments.crashes(batch):
                self._send(self._lineage.place(crashes, batch))
            for rows in self._attachments.candidates(batch):
                await self._in_pieces(rows, self._attachments.add)
        spans = self._wanted.apply(batch)
        self._taken, self._unencoded = (batch, spans), len(spans)
        if len(spans) <= _ROWS_AT_ONCE:
            await self.flush()

    async def flush(self) -> None:
        if not self._taken:
            return
        assert self._sender
        (batch, spans), self._taken = self._taken, None

        def send(piece: Batch) -> None:
            self._send(self._lineage.place(self._attachments.attach(piece), batch))
            self._unencoded -= len(piece)

        with self._busy():
            try:
                await self._in_pieces(spans, send)
            finally:
                self._sender.drop(self._unencoded)
                self._unencoded = 0
            self._attachments.forget_ended(batch)

    async def close(self) -> None:
        assert self._sender
        await self.flush()
        self._send(self._lineage.release(everything=True))
        self._sender.finish()

    @contextlib.contextmanager
    def _busy(self) -> Iterator[None]:
        self._count_idle_time()
        self._idle_since = None
        try:
            yield
        finally:
            self._idle_since = time.monotonic()

    async def _in_pieces(self, rows: Batch, work: Callable[[Batch], None]) -> None:
        """Stops where there is no room, so that those rows never become Python objects."""
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            if not await self._wait_for_turn():
                return
            began = time.thread_time()
            work(rows.slice(start, start + _ROWS_AT_ONCE))
            self._unpaced_seconds += time.thread_time() - began

    async def _wait_for_turn(self) -> bool:
        """A backend that is only slow is waited for, and the collector spools what follows."""
        assert self._sender
        worked, self._unpaced_seconds = self._unpaced_seconds, 0.0
        self._hurried_seconds = 0 if self._context.pace(worked) else self._hurried_seconds + worked
        while self._sender.is_full and not self._sender.is_away:
            await trio.sleep(_POLL_SECONDS)
        is_in_vain = self._sender.is_away and self._hurried_seconds > _MOST_HURRY_WHILE_AWAY
        return not (self._sender.is_full or is_in_vain or self._context.is_cut_off())

    async def _release_overdue(self) -> None:
        while True:
            await trio.sleep(0.25)
            self._count_idle_time()
            self._send_released(lambda: self._lineage.release(overdue=True))

    def _count_idle_time(self) -> None:
        """While the sink is busy, a parent that seems late may only be queued behind its child."""
        if self._idle_since is not None:
            now = time.monotonic()
            self._idle_seconds, self._idle_since = self._idle_seconds + now - self._idle_since, now

    def _send_released(self, release: Callable[[], list[Placed]]) -> None:
        began = time.thread_time()
        if spans := release():
            self._send(spans)
            self._unpaced_seconds += time.thread_time() - began

    def _send(self, spans: list[Placed]) -> None:
        assert self._sender
        if spans:
            self._sender.put([self._encoder.encode(span) for span in spans])
