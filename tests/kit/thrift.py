"""Translate OTLP spans into the Thrift batches that a Jaeger from before OTLP (1.35) accepts.

The first half is as much of Thrift's binary protocol as is needed. The second builds the structs of `jaeger.thrift`,
with the mapping that Jaeger's own receiver uses: events become logs, links become FOLLOWS_FROM references, and the
status becomes tags.
"""

import json
from enum import IntEnum
from struct import pack
from typing import NamedTuple

from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Span, Status

from kit.collector import attributes


class Wire(IntEnum):
    STOP = 0
    BOOL = 2
    DOUBLE = 4
    I32 = 8
    I64 = 10
    STRING = 11
    STRUCT = 12
    LIST = 15


class Value(NamedTuple):
    wire: Wire
    data: bytes


def boolean(value: bool) -> Value:
    return Value(Wire.BOOL, pack("!?", value))


def double(value: float) -> Value:
    return Value(Wire.DOUBLE, pack("!d", value))


def i32(value: int) -> Value:
    return Value(Wire.I32, pack("!i", value))


def i64(value: int) -> Value:
    return Value(Wire.I64, pack("!q", value))


def string(value: str) -> Value:
    encoded = value.encode()
    return Value(Wire.STRING, pack("!i", len(encoded)) + encoded)


def struct(fields: dict[int, Value]) -> Value:
    body = b"".join(pack("!bh", value.wire, number) + value.data for number, value in fields.items())
    return Value(Wire.STRUCT, body + pack("!b", Wire.STOP))


def structs(items: list[Value]) -> Value:
    return Value(Wire.LIST, pack("!bi", Wire.STRUCT, len(items)) + b"".join(item.data for item in items))


class TagType(IntEnum):
    STRING = 0
    DOUBLE = 1
    BOOL = 2
    LONG = 3


class Relation(IntEnum):
    CHILD_OF = 0
    FOLLOWS_FROM = 1


SAMPLED = 1


def jaeger_batch(group: ResourceSpans) -> bytes:
    """One process's spans, as the body of a POST to the collector's `/api/traces`."""
    resource = attributes(group.resource)
    service = resource.pop("service.name")
    process = struct({1: string(service), 2: _tags(resource)})
    spans = [_span(span, scope.scope.name) for scope in group.scope_spans for span in scope.spans]
    return struct({1: process, 2: structs(spans)}).data


def _span(span: Span, scope: str) -> Value:
    references = [_reference(Relation.FOLLOWS_FROM, link.trace_id, link.span_id) for link in span.links]
    if span.parent_span_id:
        references.insert(0, _reference(Relation.CHILD_OF, span.trace_id, span.parent_span_id))
    kind = Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_").lower()
    tags = attributes(span) | {"otel.scope.name": scope, "span.kind": kind} | _status_tags(span.status)
    return struct(
        {
            1: _id(span.trace_id[8:]),  # the low half
            2: _id(span.trace_id[:8]),  # the high half
            3: _id(span.span_id),
            4: _id(span.parent_span_id),
            5: string(span.name),
            6: structs(references),
            7: i32(SAMPLED),
            8: _microseconds(span.start_time_unix_nano),
            9: _microseconds(span.end_time_unix_nano - span.start_time_unix_nano),
            10: _tags(tags),
            11: structs([_log(event) for event in span.events]),
        }
    )


def _status_tags(status: Status) -> dict[str, object]:
    if status.code == Status.STATUS_CODE_ERROR:
        return {"error": True, "otel.status_code": "ERROR", "otel.status_description": status.message}
    return {"otel.status_code": "OK"} if status.code == Status.STATUS_CODE_OK else {}


def _reference(relation: Relation, trace_id: bytes, span_id: bytes) -> Value:
    return struct({1: i32(relation), 2: _id(trace_id[8:]), 3: _id(trace_id[:8]), 4: _id(span_id)})


def _log(event: Span.Event) -> Value:
    return struct({1: _microseconds(event.time_unix_nano), 2: _tags({"event": event.name} | attributes(event))})


def _tags(values: dict[str, object]) -> Value:
    return structs([_tag(key, value) for key, value in values.items()])


def _tag(key: str, value: object) -> Value:
    match value:
        case str():
            typed = {2: i32(TagType.STRING), 3: string(value)}
        case float():
            typed = {2: i32(TagType.DOUBLE), 4: double(value)}
        case bool():
            typed = {2: i32(TagType.BOOL), 5: boolean(value)}
        case int():
            typed = {2: i32(TagType.LONG), 6: i64(value)}
        case _:  # Jaeger has no lists, and shows them as JSON.
            return _tag(key, json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=repr))
    return struct({1: string(key)} | typed)


def _id(eight_bytes: bytes) -> Value:
    return i64(int.from_bytes(eight_bytes, "big", signed=True))


def _microseconds(nanoseconds: int) -> Value:
    return i64(nanoseconds // 1000)
