"""A real Jaeger on loopback, and a reader for its query API.

conda-forge's Jaeger is 1.31, from before Jaeger took OTLP, so a bridge receives OTLP over HTTP and posts it on as
Thrift. To keep one running and look at traces: `PYTHONPATH=tests .venv/bin/python -m kit.jaeger`.
"""

import json
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from kit.collector import Batch, collecting
from kit.services import free_ports, install, running
from kit.thrift import jaeger_batch

# Jaeger listens on every interface at each of these, unless told otherwise.
TCP_FLAGS = (
    "admin.http.host-port",
    "collector.grpc-server.host-port",
    "collector.http-server.host-port",
    "http-server.host-port",
    "query.grpc-server.host-port",
    "query.http-server.host-port",
)
UDP_FLAGS = (
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
)


def fetch(request: str | Request) -> bytes:
    try:
        with build_opener(ProxyHandler({})).open(request, timeout=10) as response:
            return response.read()
    except HTTPError as error:
        error.close()
        raise


@dataclass
class Span:
    """A span as the query API gives it. Times are in microseconds."""

    id: str
    name: str
    start: int
    end: int
    parent: str | None
    links: set[str]
    tags: dict[str, object]
    logs: list[dict[str, object]]

    @classmethod
    def parse(cls, span: dict) -> Span:
        def related(relation):
            return [reference["spanID"] for reference in span["references"] if reference["refType"] == relation]

        def values(pairs):
            return {pair["key"]: pair["value"] for pair in pairs}

        return cls(
            id=span["spanID"],
            name=span["operationName"],
            start=span["startTime"],
            end=span["startTime"] + span["duration"],
            parent=next(iter(related("CHILD_OF")), None),
            links=set(related("FOLLOWS_FROM")),
            tags=values(span["tags"]),
            logs=[values(log["fields"]) | {"time": log["timestamp"]} for log in span["logs"]],
        )

    def events(self, name: str) -> list[dict[str, object]]:
        return [log for log in self.logs if log.get("event") == name]


@dataclass
class Jaeger:
    url: str
    otlp_endpoint: str
    process: subprocess.Popen | None = None

    def traces(self, service: str) -> list[dict]:
        return json.loads(fetch(f"{self.url}/api/traces?{urlencode({'service': service})}"))["data"] or []

    def trace(self, trace_id: str) -> dict:
        return json.loads(fetch(f"{self.url}/api/traces/{trace_id}"))["data"][0]


@contextmanager
def serving() -> Iterator[Jaeger]:
    """Install Jaeger if need be, and run it and the bridge on free loopback ports."""
    program = install("jaeger", "jaeger-all-in-one=1.31") / "jaeger-all-in-one"
    ports = free_ports(len(TCP_FLAGS)) + free_ports(len(UDP_FLAGS), socket.SOCK_DGRAM)
    address = {flag: f"127.0.0.1:{port}" for flag, port in zip(TCP_FLAGS + UDP_FLAGS, ports, strict=True)}
    address["reporter.grpc.host-port"] = address["collector.grpc-server.host-port"]
    url = f"http://{address['query.http-server.host-port']}"
    thrift_url = f"http://{address['collector.http-server.host-port']}/api/traces"

    def forward(batch: Batch) -> None:
        for group in batch.request.resource_spans:
            fetch(Request(thrift_url, jaeger_batch(group), {"Content-Type": "application/x-thrift"}))

    # Jaeger traces its own queries, and would send those spans to the default agent port, which is not ours.
    own_tracing = {"JAEGER_DISABLED": "true"}
    command = [program, *(f"--{flag}={value}" for flag, value in address.items())]
    with (
        running(command, ready=lambda: fetch(f"{url}/api/services"), variables=own_tracing) as process,
        collecting(on_export=forward) as bridge,
    ):
        yield Jaeger(url, bridge.endpoint, process)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt), serving() as jaeger:
        print(f"Jaeger is at {jaeger.url} until Ctrl-C. Send it the demo's trace with:")
        demo = f'make demo ARGS="--otlp --jaeger-url {jaeger.url}"'
        print(f"OTEL_EXPORTER_OTLP_ENDPOINT={jaeger.otlp_endpoint} {demo}", flush=True)
        jaeger.process.wait()
