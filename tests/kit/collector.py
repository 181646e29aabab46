"""Real OTLP receivers on loopback, over HTTP and gRPC, and addresses at which a collector is dead."""

import gzip
import os
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as trace_service
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

HTTP = "http/protobuf"
GRPC = "grpc"


class Rejected(Exception):
    """Raise this from `on_export` to refuse a batch for good."""


@dataclass
class Batch:
    request: ExportTraceServiceRequest
    headers: dict[str, str]
    path: str | None = None

    @property
    def spans(self):
        return [span for group in self.request.resource_spans for scope in group.scope_spans for span in scope.spans]


@dataclass
class Collector:
    """Keeps the batches that it accepted. `on_export` runs first, and may delay or reject each."""

    protocol: str
    on_export: Callable[[Batch], object] | None = None
    endpoint: str = ""
    batches: list[Batch] = field(default_factory=list)

    def receive(self, batch: Batch) -> None:
        if self.on_export:
            self.on_export(batch)
        self.batches.append(batch)

    @property
    def spans(self):
        return [span for batch in self.batches for span in batch.spans]

    @property
    def names(self) -> list[str]:
        return [span.name for span in self.spans]

    @property
    def services(self) -> set[str]:
        groups = (group for batch in self.batches for group in batch.request.resource_spans)
        return {attributes(group.resource)["service.name"] for group in groups}


def attributes(owner) -> dict[str, object]:
    """The attributes of an OTLP resource, span, event or link, as plain values."""
    return {pair.key: _plain(pair.value) for pair in owner.attributes}


def _plain(value):
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return {pair.key: _plain(pair.value) for pair in value.kvlist_value.values}
        case kind:
            return getattr(value, kind)


def environment(endpoint: str, protocol: str = HTTP, **variables: str) -> dict[str, str]:
    """Variables for a subprocess that exports to `endpoint`, free of the developer's own collector and proxy."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("OTEL_") and not name.lower().endswith("_proxy")
    }
    return inherited | {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol} | variables


@contextmanager
def collecting(protocol: str = HTTP, on_export: Callable[[Batch], object] | None = None) -> Iterator[Collector]:
    collector = Collector(protocol, on_export)
    with {HTTP: _serve_http, GRPC: _serve_grpc}[protocol](collector) as port:
        collector.endpoint = f"http://127.0.0.1:{port}"
        yield collector


@contextmanager
def _serve_http(collector: Collector) -> Iterator[int]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle(self):
            with suppress(ConnectionError):  # The sender may exit before its answer comes.
                super().handle()

        def do_POST(self):
            headers = {name.lower(): value for name, value in self.headers.items()}
            body = self.rfile.read(int(headers["content-length"]))
            if headers.get("content-encoding") == "gzip":
                body = gzip.decompress(body)
            try:
                collector.receive(Batch(ExportTraceServiceRequest.FromString(body), headers, self.path))
            except Rejected:
                self.send_response(400)
            else:
                self.send_response(200)
            self.send_header("Content-Type", "application/x-protobuf")
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, format, *args):
            """Keep requests out of the tests' output."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01})
        thread.start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
            thread.join()


@contextmanager
def _serve_grpc(collector: Collector) -> Iterator[int]:
    class Service(trace_service.TraceServiceServicer):
        def Export(self, request, context):
            try:
                collector.receive(Batch(request, dict(context.invocation_metadata())))
            except Rejected:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, "rejected")
            return ExportTraceServiceResponse()

    with ThreadPoolExecutor(4) as threads:
        server = grpc.server(threads)
        trace_service.add_TraceServiceServicer_to_server(Service(), server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield port
        finally:
            server.stop(None).wait()


@contextmanager
def refusing() -> Iterator[str]:
    """An address that refuses connections. Its port stays reserved, so nothing else can answer there."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@contextmanager
def silent() -> Iterator[str]:
    """An address that accepts connections and never sends a byte."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def hanging(protocol: str) -> Iterator[str]:
    """A collector that speaks the protocol and reads a batch, but never answers it."""
    released = threading.Event()
    with collecting(protocol, lambda batch: released.wait()) as collector:
        try:
            yield collector.endpoint
        finally:
            released.set()
