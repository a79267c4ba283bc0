"""The `otel` source: the spans of OpenTelemetry's SDK."""

import functools
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

import hrrstream as hs
from hrrstream import _producer

_OPTIONS = ("category", "track", "parent")
_ENDED_SPANS_KEPT = 10_000
_RECORDED = "_hrrstream_recorded"

_Key = tuple[int, int]


class TraceProcessor(SpanProcessor):
    """Pass it to `TracerProvider.add_span_processor`. A span's trace id becomes its external id."""

    def __init__(self, *, category: str = "otel") -> None:
        self._category = category
        # Threads share these without a lock, which a fork could leave held: each use is atomic.
        self._open: dict[_Key, tuple[hs.Operation, str, dict[str, Any], weakref.ref[Span]]] = {}
        self._ended: dict[_Key, hs.Operation] = {}
        self._ended_order: deque[_Key] = deque()

    def current(self) -> hs.SpanRef | None:
        """OpenTelemetry's current span, to pass as `parent=`."""
        return self._find(trace.get_current_span().get_span_context())

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if not hs.enabled():
            return
        context = span.get_span_context()
        fields = _fields(span.attributes)
        identity = {"span_id": f"{context.span_id:016x}", "span_kind": span.kind.name.lower()}
        if span.parent:
            identity["parent_span_id"] = f"{span.parent.span_id:016x}"
        with hs.external_id(f"{context.trace_id:032x}"):
            operation = hs.begin(
                span.name,
                span.start_time,
                category=self._category,
                parent=self._find(span.parent) or (False if span.parent else None),
                **(fields | identity),
            )
        key = _key(context)
        watch = weakref.ref(span, functools.partial(self._abandon, key))
        self._open[key] = operation, span.name, fields, watch
        vars(span)[_RECORDED] = True

    def on_end(self, span: ReadableSpan) -> None:
        key = _key(span.context)
        if key not in self._open:
            return
        operation, first_name, first_fields, _ = self._open[key]
        self._remember(key, operation)
        del self._open[key]
        for event in span.events:
            hs.record(
                event.name,
                event.timestamp,
                event.timestamp,
                category=f"{self._category}.event",
                parent=operation,
                **_fields(event.attributes),
            )
        for link in span.links:
            other = self._find(link.context) or _traceparent(link.context)
            operation.link(other, **_fields(link.attributes))
        fields = {k: v for k, v in _fields(span.attributes).items() if first_fields.get(k) != v}
        if span.name != first_name:
            fields["renamed"] = span.name
        if span.status.status_code is trace.StatusCode.ERROR:
            fields["error"] = _error(span)
            if span.status.description:
                fields["status"] = span.status.description
        operation.end(span.end_time, **fields)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return hs.flush(timeout_millis / 1000)

    def _abandon(self, key: _Key, _: object) -> None:
        """The program has dropped a span that it never ended, which would stay open for good."""
        if found := self._open.pop(key, None):
            found[0].end(abandoned=True)

    def _find(self, context: trace.SpanContext | None) -> hs.Operation | None:
        if context is None:
            return None
        found = self._open.get(_key(context))
        return found[0] if found else self._ended.get(_key(context))

    def _remember(self, key: _Key, operation: hs.Operation) -> None:
        """Keeps a span that has ended, since background work and batches may still refer to it."""
        self._ended[key] = operation
        self._ended_order.append(key)
        if len(self._ended_order) > _ENDED_SPANS_KEPT:
            self._ended.pop(self._ended_order.popleft(), None)


_processor = TraceProcessor()
recording = False


def start() -> None:
    global recording
    recording = True
    _wrap_once()


def stop() -> None:
    global recording
    recording = False


@functools.cache
def _wrap_once() -> None:
    # A processor of ours in each provider would miss the providers that exist already, and could
    # not tell whether a later one, the program's own TraceProcessor, will record the span too.
    Span.start = _followed_by(Span.start, _started)  # type: ignore[method-assign]
    Span.end = _followed_by(Span.end, _processor.on_end)  # type: ignore[method-assign]


def _started(span: Span) -> None:
    if recording and _RECORDED not in vars(span):
        _processor.on_start(span)


def _followed_by(method: Callable[..., None], action: Callable[[Span], None]) -> Any:
    @functools.wraps(method)
    def call_both(span: Span, /, *args: Any, **kwargs: Any) -> None:
        try:
            method(span, *args, **kwargs)
        finally:
            try:
                action(span)
            except Exception as error:
                _producer._notice("otel", f"a span was not recorded in full: {error!r}")

    return call_both


def _key(context: trace.SpanContext) -> _Key:
    return context.trace_id, context.span_id


def _traceparent(context: trace.SpanContext) -> str:
    return f"00-{context.trace_id:032x}-{context.span_id:016x}-01"


def _fields(attributes: Mapping[str, Any] | None) -> dict[str, Any]:
    return {f"otel.{k}" if k in _OPTIONS else k: v for k, v in (attributes or {}).items()}


def _error(span: ReadableSpan) -> object:
    for event in reversed(span.events):
        if event.name == "exception" and event.attributes:
            return event.attributes.get("exception.type", "error")
    return "error"
