"""Sends finished spans in the background."""

import os
import threading
from collections import deque
from collections.abc import Callable

from opentelemetry import context
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.util.types import Attributes

from ._errors import logger, quietly

_MAX_BYTES = 256 << 20
_REQUEST_BYTES = 3 << 20
_SPAN_OVERHEAD = 256
_DELAY_SECONDS = 1
_SHUTDOWN_MILLIS = 5_000


class Queue(SpanProcessor):
    """A batch processor with limits in bytes and in time.

    OpenTelemetry's own counts only spans, though each of an agent's carries a whole conversation,
    and it holds up a flush or the exit for as long as a dead server takes.
    """

    def __init__(self, new_exporter: Callable[[], SpanExporter], max_spans: int) -> None:
        self._new_exporter = new_exporter
        self._max_spans = max_spans
        self._closed = False
        self._start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self._changed = threading.Condition()
        self._waiting: deque[tuple[ReadableSpan, int]] = deque()
        self._admitted = self._done = self._wanted = self._bytes = self._lost = 0
        if not self._closed:
            threading.Thread(target=self._send, args=[self._new_exporter()], name="backstep", daemon=True).start()

    def on_end(self, span: ReadableSpan) -> None:
        if not span.context.trace_flags.sampled:
            return
        size = _size_of(span)
        with self._changed:
            if self._closed or self._admitted - self._done >= self._max_spans or self._bytes + size > _MAX_BYTES:
                self._lost += 1
                return
            self._waiting.append((span, size))
            self._admitted += 1
            self._bytes += size
            if self._bytes >= _REQUEST_BYTES or len(self._waiting) >= self._max_spans // 16:
                self._wanted = self._admitted
                self._changed.notify_all()

    def _send(self, exporter: SpanExporter) -> None:
        # An instrumented HTTP client would otherwise trace each export, without end.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        while not self._closed:
            spans, size = self._next_request()
            if not spans:
                continue
            result = SpanExportResult.FAILURE
            with quietly():
                result = exporter.export(spans)
            with self._changed:
                self._done += len(spans)
                self._bytes -= size
                if result is not SpanExportResult.SUCCESS:
                    self._lost += len(spans)
                self._changed.notify_all()
        exporter.shutdown()

    def _next_request(self) -> tuple[list[ReadableSpan], int]:
        spans: list[ReadableSpan] = []
        total = 0
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._done < self._wanted, _DELAY_SECONDS)
            while self._waiting and (not spans or total + self._waiting[0][1] <= _REQUEST_BYTES):
                span, size = self._waiting.popleft()
                spans.append(span)
                total += size
        return spans, total

    def force_flush(self, timeout_millis: int = _SHUTDOWN_MILLIS) -> bool:
        """Sends the finished spans, and says whether all since the last flush have arrived."""
        with self._changed:
            wanted = self._wanted = self._admitted
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._closed or self._done >= wanted, timeout_millis / 1000)
            lost, unsent, self._lost = self._lost, max(wanted - self._done, 0), 0
        if lost or unsent:
            logger.warning("spans did not reach Backstep: %d lost, %d not yet sent", lost, unsent)
        return not (lost or unsent)

    def shutdown(self) -> None:
        if not self._closed:
            self.force_flush()
        with self._changed:
            self._closed = True
            self._changed.notify_all()


def _size_of(span: ReadableSpan) -> int:
    events = sum(len(event.name) + _attribute_bytes(event.attributes) for event in span.events)
    return _SPAN_OVERHEAD + len(span.status.description or "") + _attribute_bytes(span.attributes) + events


def _attribute_bytes(attributes: Attributes) -> int:
    size = 0
    for key, value in (attributes or {}).items():
        size += len(key)
        for item in value if isinstance(value, tuple) else [value]:
            if isinstance(item, str):
                size += len(item) if item.isascii() else len(item.encode(errors="replace"))
    return size
