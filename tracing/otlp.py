"""Send spans to a collector over OTLP, as the standard ``OTEL_*`` variables say.

The SDK's provider and exporters are used as they are. Its ``BatchSpanProcessor`` is not: that drops most of a wide
fan-out, ignores the timeout of a flush and holds exit for up to 30 s when the collector is down. Here, ending a span
only appends it to a bounded queue, and one daemon thread does all the talking. Whoever waits for that thread (a flush,
or exit) keeps waiting while batches are accepted, and gives up soon after they stop being.
"""

import atexit
import logging
import os
import re
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from opentelemetry import context, trace
lazy from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
lazy from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
lazy from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
lazy from opentelemetry.sdk.trace import Event, ReadableSpan, SpanProcessor, TracerProvider
lazy from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from .errors import FaninError

logger = logging.getLogger("fanin.tracing")

# Seconds without an accepted batch after which the collector counts as dead. What is left of two seconds is for
# closing the connection and the interpreter.
_PATIENCE = 1.5
_SURROGATE = re.compile("[\ud800-\udfff]")

_configuring = threading.Lock()
_configured: Export | None = None


class Export:
    """What `configure` set up. `endpoint` is where spans go, or `None` if the environment turned tracing off."""

    def __init__(self, endpoint: str | None, sender: _Sender | None) -> None:
        self.endpoint = endpoint
        self._sender = sender

    def __repr__(self) -> str:
        return f"Export(endpoint={self.endpoint and _without_password(self.endpoint)!r})"

    def flush(self) -> bool:
        """Send what is queued, and return whether the collector has accepted every span that has ended so far.

        This blocks, so call it from a thread if an event loop is running. It gives up once the collector has accepted
        nothing for 1.5 s, or after `OTEL_BSP_EXPORT_TIMEOUT` (30 s) in all. Exit flushes by itself.
        """
        return self._sender is None or (self._sender.drain() and not self._sender.lost)


def configure(*, service_name: str | None = None) -> Export:
    """Export this process's spans over OTLP, by HTTP or gRPC, as the standard `OTEL_*` variables say.

    `service_name` applies if the environment names no service. If the program has already set an SDK tracer provider,
    the export is added to that one, which keeps its own service name and sampler. A second call changes nothing and
    returns what the first did.
    """
    global _configured
    with _configuring:
        if _configured is None:
            _configured = Export(None, None) if _turned_off() else _start(service_name)
        return _configured


def _start(service_name: str | None) -> Export:
    protocol = _protocol()
    endpoint = _endpoint(protocol)
    try:
        provider = _provider(service_name)
        sender = _Sender(_exporter_factory(protocol, endpoint), endpoint)
    except ImportError as error:
        raise FaninError(
            f"Sending spans over OTLP needs the 'otlp' extra ({error}). Install it with: pip install 'fanin[otlp]'"
        ) from error
    # Nothing global has changed up to here, so a call that failed can be made again.
    provider.add_span_processor(_processor(sender))
    if provider is not trace.get_tracer_provider():
        trace.set_tracer_provider(provider)
    atexit.register(sender.close)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=sender.restart)
    return Export(endpoint, sender)


def _setting(name: str) -> str:
    """A variable's value. The specification treats an empty one as unset."""
    return os.environ.get(name, "").strip()


def _number(name: str, default: int, *, least: int) -> int:
    text = _setting(name)
    if not text:
        return default
    if not text.isdecimal() or int(text) < least:
        raise FaninError(f"{name} is {text!r}. Set it to a whole number, {least} or more.")
    return int(text)


def _seconds(name: str, default: int) -> float:
    return min(_number(name, default * 1000, least=0) / 1000, threading.TIMEOUT_MAX)


def _turned_off() -> bool:
    return _setting("OTEL_SDK_DISABLED").lower() == "true" or _setting("OTEL_TRACES_EXPORTER").lower() == "none"


def _protocol() -> str:
    for name in ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"):
        if protocol := _setting(name):
            if protocol.lower() not in ("http/protobuf", "grpc"):
                raise FaninError(f"{name} is {protocol!r}, which is not supported. Use 'http/protobuf' or 'grpc'.")
            return protocol.lower()
    return "http/protobuf"


def _endpoint(protocol: str) -> str:
    exact, shared = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"
    name = exact if _setting(exact) else shared
    if protocol == "grpc":
        return _setting(name) or "http://localhost:4317"
    url = _setting(name) or "http://localhost:4318"
    if not url.lower().startswith(("http://", "https://")):
        raise FaninError(
            f"{name} is {_without_password(url)!r}, which is not an HTTP address. "
            "Start it with http:// or https://, or set OTEL_EXPORTER_OTLP_PROTOCOL=grpc."
        )
    return url if name == exact else f"{url.rstrip('/')}/v1/traces"


def _without_password(url: str) -> str:
    return re.sub(r"[^/@]*@", "", url, count=1)


def _provider(service_name: str | None) -> TracerProvider:
    """The host's provider if it has set one, else a new one."""
    if OTELResourceDetector().detect().attributes.get(SERVICE_NAME):
        service_name = None
    current = trace.get_tracer_provider()
    if isinstance(current, trace.ProxyTracerProvider):
        return TracerProvider(resource=Resource.create({SERVICE_NAME: service_name} if service_name else {}))
    if not isinstance(current, TracerProvider):
        raise FaninError(
            f"The global tracer provider is already a {type(current).__name__}, which can't be replaced or given an "
            "exporter. fanin's spans go to it as it is: remove the call to configure(), or don't set that provider."
        )
    if service_name and service_name != (kept := current.resource.attributes.get(SERVICE_NAME)):
        logger.warning("A tracer provider is already set, so the service stays %r rather than %r.", kept, service_name)
    return current


def _exporter_factory(protocol: str, endpoint: str) -> Callable[[], SpanExporter]:
    # The exporters read headers, certificates, compression and their timeout from the environment themselves.
    return partial(GrpcExporter if protocol == "grpc" else HttpExporter, endpoint)


def _processor(sender: _Sender) -> SpanProcessor:
    class Processor(SpanProcessor):
        def on_end(self, span: ReadableSpan) -> None:
            if span.context is not None and span.context.trace_flags.sampled:
                sender.add(span)

        def force_flush(self, timeout_millis: int = 30_000) -> bool:
            lost = sender.lost
            return sender.drain(timeout_millis / 1000) and sender.lost == lost

        def shutdown(self) -> None:
            sender.close()

    return Processor()


def _encodable(span: ReadableSpan) -> ReadableSpan:
    """Replace lone surrogates in the texts where one would make protobuf refuse the span's whole batch."""
    description, events = span.status.description or "", span.events
    if not _SURROGATE.search("".join([span.name, description, *(event.name for event in events)])):
        return span

    def mended(text: str) -> str:
        return _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text)

    return ReadableSpan(
        name=mended(span.name),
        context=span.context,
        parent=span.parent,
        resource=span.resource,
        attributes=span.attributes,
        events=[Event(mended(event.name), event.attributes, event.timestamp) for event in events],
        links=span.links,
        kind=span.kind,
        status=trace.Status(span.status.status_code, mended(description) or None),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )


class _Sender:
    """A bounded queue of ended spans, and the thread that sends them in order."""

    def __init__(self, connect: Callable[[], SpanExporter], endpoint: str) -> None:
        self._capacity = _number("OTEL_BSP_MAX_QUEUE_SIZE", 32_768, least=1)
        self._batch_size = min(_number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512, least=1), self._capacity)
        self._delay = _seconds("OTEL_BSP_SCHEDULE_DELAY", 5)
        self._longest_wait = _seconds("OTEL_BSP_EXPORT_TIMEOUT", 30) or threading.TIMEOUT_MAX
        self._connect = connect
        self._address = _without_password(endpoint)
        self._closed = False
        try:
            exporter = connect()
        except (OSError, ValueError) as error:
            raise FaninError(
                f"Can't set up OTLP export to {self._address}: {error}. Check the OTEL_EXPORTER_OTLP_* variables."
            ) from error
        self._begin(exporter)

    def restart(self) -> None:
        """Start afresh in a forked child, which has no sending thread and must leave the parent's spans and socket."""
        self._begin(None)

    def _begin(self, exporter: SpanExporter | None) -> None:
        self._exporter = exporter
        self._changed = threading.Condition()
        self._queue: deque[ReadableSpan] = deque()
        # Counts of spans since the start. The queue is first in, first out, so they are also positions in it.
        self._queued = 0
        self._awaited = 0
        self._settled = 0
        self._delivered = 0
        self.lost = 0
        self._overflowing = False
        self._stalled = False  # A wait has already given up on the batch that is being sent.
        self._thread = threading.Thread(target=self._run, name="fanin-otlp", daemon=True)
        self._thread.start()

    def add(self, span: ReadableSpan) -> None:
        with self._changed:
            if len(self._queue) < self._capacity and not self._closed:
                self._queue.append(span)
                self._queued += 1
                if len(self._queue) in (1, self._batch_size):
                    self._changed.notify_all()
                return
            self.lost += 1
            if self._overflowing or self._closed:
                return
            self._overflowing = True
        logger.warning(
            "%d spans are waiting for %s, so new ones are being dropped. "
            "Check the collector, or raise OTEL_BSP_MAX_QUEUE_SIZE.",
            self._capacity,
            self._address,
        )

    def drain(self, timeout: float | None = None) -> bool:
        """Wait until the spans queued so far are delivered or lost. Return false on giving up."""
        with self._changed:
            target = self._awaited = self._queued
            self._changed.notify_all()
            now = time.monotonic()
            deadline = now + (self._longest_wait if timeout is None else timeout)
            delivered, progressed = self._delivered, now
            while self._settled < target:
                now = time.monotonic()
                if self._delivered > delivered:
                    delivered, progressed = self._delivered, now
                if now >= progressed + _PATIENCE:
                    self._stalled = True
                    return False
                if now >= deadline or self._closed:
                    return False
                self._changed.wait(min(deadline, progressed + _PATIENCE) - now)
            return True

    def close(self) -> None:
        # A flush that has just given up must not be followed by the same wait again at exit.
        if not self._stalled:
            self.drain()
        with self._changed:
            if self._closed:
                return
            self._closed = True
            self._queue.clear()
            missing = self.lost + self._queued - self._settled
            self._changed.notify_all()
        if self._exporter is not None:
            self._exporter.shutdown()
        # Long enough for an interrupted export to unwind. One that is stuck in a read is left behind.
        self._thread.join(0.05)
        if missing:
            logger.warning("Spans not delivered to %s: %d.", self._address, missing)

    def _run(self) -> None:
        # Otherwise a host that traces its HTTP or gRPC calls gets a new span to export from every export.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        while not self._closed:
            if batch := self._next_batch():
                self._settle(len(batch), accepted=self._send(batch))
                batch.clear()

    def _next_batch(self) -> list[ReadableSpan]:
        def due() -> bool:
            return self._closed or len(self._queue) >= self._batch_size or self._settled < self._awaited

        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._queue)
            self._changed.wait_for(due, self._delay)
            return [self._queue.popleft() for _ in range(min(len(self._queue), self._batch_size))]

    def _send(self, batch: list[ReadableSpan]) -> bool:
        try:
            self._exporter = self._exporter or self._connect()
            return self._exporter.export([_encodable(span) for span in batch]) is SpanExportResult.SUCCESS
        except Exception:
            if not self._closed:
                logger.exception("Sending %d spans to %s failed.", len(batch), self._address)
            return False

    def _settle(self, count: int, *, accepted: bool) -> None:
        with self._changed:
            self._settled += count
            if accepted:
                self._delivered += count
            else:
                self.lost += count
            self._stalled = False
            if not self._queue:
                self._overflowing = False
            self._changed.notify_all()
