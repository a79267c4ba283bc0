"""The queue of encoded spans, and the thread that sends them and tries again."""

import collections
import contextlib
import os
import random
import re
import sys
import threading
import time
from collections.abc import Iterator

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from hrrstream import __version__
from hrrstream.model._sink import SinkContext
from hrrstream.model._text import printable
from hrrstream.sinks.otlp._encoder import Encoded
from hrrstream.sinks.otlp._settings import FORK_SUPPORT, Settings
from hrrstream.sinks.otlp._transport import Answer, Transport

_QUEUE_BYTES = 32 << 20
_SPAN_OVERHEAD, _RESOURCE_OVERHEAD = 5, 64
_LEAST_BACKOFF, _MOST_BACKOFF, _MOST_RETRY_AFTER = 0.1, 15.0, 300.0
# A backend is away if it has never been reached, or has taken nothing for this long. A full queue
# then no longer waits for it.
_AWAY_SECONDS = 5.0
# How long a failing backend may hold up the end of a job, and of a replay.
_PATIENCE, _REPLAY_PATIENCE, _PATIENCE_WITH_RETRY_AFTER = 2.0, 10.0, 30.0
_MOST_WARNINGS = 3


class Sender:
    """The sink's thread calls the public methods. One lock guards the queue and its counts."""

    def __init__(self, settings: Settings, context: SinkContext) -> None:
        self._settings, self._context = settings, context
        self._transport = _transport(settings)
        self._changed = threading.Condition()
        self._queue: collections.deque[Encoded] = collections.deque()
        self._queued_bytes = 0
        self._request_bytes = settings.request_bytes
        self._sending_since: float | None = None
        self._finished_at: float | None = None
        self._has_given_up = False
        self._outcomes: frozenset[str] = frozenset()
        self._warnings = collections.Counter[str]()
        self.pending = 0
        self._thread = context.start_thread(self._run)

    @property
    def is_full(self) -> bool:
        return self._has_given_up or self._queued_bytes >= _QUEUE_BYTES

    @property
    def is_away(self) -> bool:
        if self._has_given_up or self._context.replaying:
            return self._has_given_up
        since = self._sending_since
        is_silent = since is not None and time.monotonic() - since > _AWAY_SECONDS
        return is_silent or self._outcomes == {"unreachable"}

    def put(self, spans: list[Encoded]) -> None:
        with self._changed:
            if not self._has_given_up:
                self._queue += spans
                self._queued_bytes += sum(len(span) for _, span in spans)
                self.pending += len(spans)
                return self._changed.notify()
        self.drop(len(spans))

    def drop(self, spans: int) -> None:
        if spans and not self._context.is_cut_off():
            self._context.count_lost("unreachable", spans)
            if not self._has_given_up:
                self._warn("full", "has no room for more spans that wait, and counts them as lost")

    def finish(self) -> None:
        """Returns once every span is sent or counted as lost."""
        with self._changed:
            self._finished_at = time.monotonic()
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        try:
            while (request := self._next_request()) and self._deliver(*request):
                pass
        except Exception as error:
            self._warn("error", "failed", f"{type(error).__name__}: {error}")
        finally:
            with self._changed:
                self._has_given_up = True
                self._queue.clear()
            # They stay pending until they are counted, in case the sink is cut off just now.
            self.drop(self.pending)
            self.pending = 0
            self._transport.close()

    def _next_request(self) -> tuple[bytes, int] | None:
        """A request, and the number of its spans. One that is too large to share it goes alone."""
        by_resource: dict[bytes, list[bytes]] = {}
        size = count = 0
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._finished_at)
            while self._queue:
                resource, span = self._queue[0]
                size += len(span) + _SPAN_OVERHEAD
                if resource not in by_resource:
                    size += len(resource) + _RESOURCE_OVERHEAD
                if count and size > self._request_bytes:
                    break
                self._queue.popleft()
                by_resource.setdefault(resource, []).append(span)
                self._queued_bytes -= len(span)
                count += 1
        request = ExportTraceServiceRequest()
        for resource, spans in by_resource.items():
            group = request.resource_spans.add()
            group.resource.MergeFromString(resource)
            add = group.scope_spans.add(
                scope={"name": "hrrstream", "version": __version__}
            ).spans.add
            for span in spans:
                add().MergeFromString(span)
        return (request.SerializeToString(), count) if count else None

    def _deliver(self, request: bytes, spans: int) -> bool:
        """Returns false to give up on this request and all that follow."""
        self._sending_since, backoff = time.monotonic(), _LEAST_BACKOFF
        while not self._context.is_cut_off():
            answer = self._transport.export(request)
            self._outcomes |= {answer.outcome}
            if answer.outcome not in ("busy", "unreachable"):
                self._sending_since = None
                self._settle(answer, spans, len(request))
                return True
            self._warn("retry", "cannot deliver spans, and keeps trying", answer.reason)
            was_running = self._finished_at is None
            if not self._pause(backoff * random.uniform(0.5, 1.5), answer.retry_after):
                break
            has_just_ended = was_running and self._finished_at is not None
            backoff = _LEAST_BACKOFF if has_just_ended else min(2 * backoff, _MOST_BACKOFF)
        return False

    def _pause(self, backoff: float, retry_after: float | None) -> bool:
        """Waits until the next try, and returns false if that would be too late."""
        allowed_at = time.monotonic() + min(retry_after or 0, _MOST_RETRY_AFTER)
        due = max(allowed_at, time.monotonic() + backoff)
        if not (self._context.replaying or self._finished_at):
            with self._changed:
                if not self._changed.wait_for(lambda: self._finished_at, due - time.monotonic()):
                    return True
            due = allowed_at  # The job's end cuts a backoff short, but not the backend's own wish.
        deadline = self._deadline(has_retry_after=retry_after is not None)
        if max(allowed_at, time.monotonic()) > deadline:
            return False
        time.sleep(max(0, min(due, deadline) - time.monotonic()))
        return True

    def _deadline(self, *, has_retry_after: bool) -> float:
        """When to give up on the request under way, once no job is running."""
        assert self._sending_since
        if self._context.replaying:
            since, patience = self._sending_since, _REPLAY_PATIENCE
        else:
            since, patience = max(self._sending_since, self._finished_at or 0), _PATIENCE
        return since + (_PATIENCE_WITH_RETRY_AFTER if has_retry_after else patience)

    def _settle(self, answer: Answer, spans: int, size: int) -> None:
        """Counts the spans of a final answer. OTLP forbids sending any of them again."""
        with self._changed:
            self.pending -= spans
        if answer.outcome == "too_large":
            self._context.count_lost("too_large", spans)
            if spans > 1:
                self._request_bytes = size // 2
            advice = "sent too large a request, and halves them; ?max_request=SIZE sets the first"
            self._warn("too_large", advice, answer.reason)
        elif answer.outcome == "refused":
            self._context.count_lost("rejected", spans)
            self._warn("refused", "had a request refused, whose spans are lost", answer.reason)
        elif answer.rejected > 0:
            self._context.count_lost("rejected", min(answer.rejected, spans))
            self._warn("partial", "had some spans rejected, which are lost", answer.reason)
        elif answer.reason:
            self._warn("advice", "got a warning from the backend", answer.reason)

    def _warn(self, topic: str, what: str, reason: str = "") -> None:
        """A backend's text can differ each time, and can quote the credentials that it refuses."""
        settings = self._settings
        secrets = [*settings.headers.values(), *re.split("[/?&=]", settings.path)]
        words = {word for secret in secrets for word in (secret, *secret.split()) if len(word) > 3}
        for word in sorted(words - {"traces"}, key=len, reverse=True):
            reason = reason.replace(word, "***")
        text = f"the sink otlp, for {settings!r}, {what}"
        text += f" ({printable(reason[:300])})" if reason else ""
        if text not in self._warnings and self._warnings[topic] < _MOST_WARNINGS:
            self._warnings.update((topic, text))
            self._context.warn(text)


def _transport(settings: Settings) -> Transport:
    if settings.protocol == "grpc":
        with _without_grpcs_fork_handlers():
            from hrrstream.sinks.otlp._grpc import GrpcTransport

            return GrpcTransport(settings)
    from hrrstream.sinks.otlp._http import HttpTransport

    return HttpTransport(settings)


@contextlib.contextmanager
def _without_grpcs_fork_handlers() -> Iterator[None]:
    """Turns off gRPC's fork handlers, unless the host program uses gRPC itself.

    They would run at each fork of the host, log to its stderr, and start threads in its child. gRPC
    reads the variable on import and for its first channel.
    """
    is_ours = "grpc" not in sys.modules and FORK_SUPPORT not in os.environ
    if is_ours:
        os.environ[FORK_SUPPORT] = "0"
    try:
        yield
    finally:
        if is_ours:
            del os.environ[FORK_SUPPORT]
