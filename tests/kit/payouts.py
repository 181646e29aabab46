"""A graph for `fanin worker` to load: a fan-out of payments. The environment names the bank, and a file for spans."""

import asyncio
import operator
import os
from typing import Annotated, TypedDict

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from fanin.nodes import write
from kit.bank import request
from kit.graphs import build


class Payout(TypedDict, total=False):
    key: str
    idempotency_key: str
    write_status: str
    external_operation_id: str | None
    log: Annotated[list[str], operator.add]


class Payouts(TypedDict, total=False):
    payouts: list[dict]
    log: Annotated[list[str], operator.add]


async def pay(arguments, key):
    payment = await asyncio.to_thread(request, int(os.environ["BANK"]), "POST", key)
    if os.environ.get("HANG"):
        print("paid", key, flush=True)
        await asyncio.Event().wait()
    return payment


def look_up(key):
    return request(int(os.environ["BANK"]), "GET", key)


def note(payout):
    return {"log": [payout["external_operation_id"]]}


provider = TracerProvider(resource=Resource({"pid": os.getpid()}), shutdown_on_exit=False)
if path := os.environ.get("SPANS"):
    spans = open(path, "a")  # noqa: SIM115 (for the life of the worker)
    exporter = ConsoleSpanExporter(out=spans, formatter=lambda span: span.to_json(indent=None) + "\n")
    provider.add_span_processor(SimpleSpanProcessor(exporter))

payment = write(pay, operation="pay", key="key", arguments=["key"], lookup=look_up, otherwise="doubt")
one = build("S>pay pay>note", schema=Payout, nodes={"pay": payment, "note": note, "doubt": None})
graph = build(
    "S>open open>each each>close",
    schema=Payouts,
    nodes={"each": one.compile()},
    options={"each": {"each": "payouts"}},
    name="payouts",
)
app = graph.compile(tracer_provider=provider)
