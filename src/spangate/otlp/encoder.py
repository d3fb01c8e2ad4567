"""Encodes a batch of queued spans as an OTLP protobuf request."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

import msgspec
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from spangate.dialects import spangate_attributes
from spangate.jsonutil import Json, as_text
from spangate.trajectory import Span

_decode: Final = msgspec.msgpack.Decoder().decode
_ERROR: Final = trace_pb2.Status.STATUS_CODE_ERROR
_INTERNAL: Final = trace_pb2.Span.SPAN_KIND_INTERNAL
_SAMPLED: Final = 1  # W3C's trace flag
_LOCAL_PARENT: Final = _SAMPLED | trace_pb2.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE_PARENT: Final = _LOCAL_PARENT | trace_pb2.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK


def encode_batch(records: list[bytes]) -> bytes:
    """Return the export request for a batch of MessagePack records.

    The first record holds the resource's attributes. Each other one is a `Span` as a tuple, or
    the finished request for a span that another instrumentation made.
    """
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    fill_attributes(group.resource, _decode(records[0]))
    scope = group.scope_spans.add()
    scope.scope.name = spangate_attributes.NATIVE_DIALECT
    foreign = []
    for record in map(_decode, records[1:]):
        if isinstance(record, bytes):
            foreign.append(record)
        else:
            _fill_span(scope.spans.add(), Span(*record))
    # Protobuf reads concatenated messages as one, with their lists joined.
    return b"".join([request.SerializeToString() if scope.spans else b"", *foreign])


def _fill_span(message: trace_pb2.Span, span: Span) -> None:
    message.trace_id = bytes.fromhex(span.trace_id)
    message.span_id = bytes.fromhex(span.span_id)
    if span.parent_id:
        message.parent_span_id = bytes.fromhex(span.parent_id)
    message.flags = _REMOTE_PARENT if span.remote_parent else _LOCAL_PARENT
    message.name = spangate_attributes.to_span_name(span)
    message.kind = _INTERNAL
    message.start_time_unix_nano = span.start_ns or 0
    message.end_time_unix_nano = span.end_ns or 0
    if span.ok is False:
        message.status.code = _ERROR
        message.status.message = span.error_message or ""
    attributes = spangate_attributes.to_attributes(span)
    fill_attributes(message, attributes)
    if span.attributes_json:
        message.trace_state = as_text(attributes.get(spangate_attributes.TRACE_STATE))
        _fill_events_and_links(message, span)


def _fill_events_and_links(message: trace_pb2.Span, span: Span) -> None:
    events, links = spangate_attributes.to_events_and_links(span)
    for event in events:
        added = message.events.add(name=event.name, time_unix_nano=event.time_ns)
        fill_attributes(added, event.attributes)
    for link in links:
        ids = {"trace_id": bytes.fromhex(link.trace_id), "span_id": bytes.fromhex(link.span_id)}
        fill_attributes(message.links.add(**ids, trace_state=link.trace_state), link.attributes)


def fill_attributes(message: Any, attributes: Mapping[str, Json]) -> None:
    """Add attributes to any protobuf message that has them."""
    add = message.attributes.add
    for key, value in attributes.items():
        if type(value) is str:
            add(key=key).value.string_value = value
        else:
            _fill_value(add(key=key).value, value)


def _fill_value(target: AnyValue, value: Json) -> None:
    if isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int) and abs(value) < 2**63:
        target.int_value = value
    elif isinstance(value, float):
        target.double_value = value
    elif isinstance(value, list | tuple):
        target.array_value.SetInParent()  # or an empty list would arrive as no value at all
        for item in value:
            _fill_value(target.array_value.values.add(), item)
    else:
        target.string_value = as_text(value)
