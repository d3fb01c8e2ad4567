"""Decodes OTLP traces and logs from protobuf. The protobuf library is imported on first use."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Final, TypeVar

from spangate.dialects.raw_span import RawEvent, RawLog, RawSpan
from spangate.errors import InputError
from spangate.jsonutil import Json

if TYPE_CHECKING:
    from google.protobuf.message import Message
    from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
    from opentelemetry.proto.trace.v1.trace_pb2 import Span

M = TypeVar("M", bound="Message")

REMOTE_PARENT: Final = 0x300  # two span flags: "whether the parent is remote is known" and "it is"
_MAX_TIME_NS: Final = 2**63 - 1


def decode_protobuf_traces(data: bytes) -> list[RawSpan]:
    """Return the spans in an export request. Raise InputError if it is not valid."""
    # On the wire this equals the export request, whose package would load gRPC.
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    spans = []
    for group in _parse(TracesData(), data).resource_spans:
        resource = _to_dict(group.resource.attributes)
        for scoped in group.scope_spans:
            scope = scoped.scope.name
            spans += [_to_raw_span(span, resource, scope) for span in scoped.spans]
    return spans


def decode_protobuf_logs(data: bytes) -> list[RawLog]:
    """Return the log records in an export request that belong to a span."""
    from opentelemetry.proto.logs.v1.logs_pb2 import LogsData

    return [
        RawLog(
            log.trace_id.hex(),
            log.span_id.hex(),
            getattr(log, "event_name", ""),  # the field is new in opentelemetry-proto 1.31
            _to_value(log.body),
            _to_dict(log.attributes),
            _to_time(log.time_unix_nano or log.observed_time_unix_nano),
        )
        for group in _parse(LogsData(), data).resource_logs
        for scoped in group.scope_logs
        for log in scoped.log_records
        if any(log.trace_id) and any(log.span_id)
    ]


def _parse(message: M, data: bytes) -> M:
    from google.protobuf.message import DecodeError

    try:
        message.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise InputError("not a valid OTLP protobuf request") from None
    return message


def _to_raw_span(span: Span, resource: Mapping[str, Json], scope: str) -> RawSpan:
    trace_id, span_id, parent_id = span.trace_id, span.span_id, span.parent_span_id
    if len(trace_id) != 16 or len(span_id) != 8 or not (any(trace_id) and any(span_id)):
        raise InputError("not a valid OTLP request: a span has no valid trace id or span id")
    dropped = span.dropped_attributes_count or span.dropped_events_count
    events = []
    for event in span.events:
        dropped = dropped or event.dropped_attributes_count
        time_ns = _to_time(event.time_unix_nano)
        events.append(RawEvent(event.name, _to_dict(event.attributes), time_ns))
    status = span.status
    return RawSpan(
        trace_id.hex(),
        span_id.hex(),
        parent_id.hex() if any(parent_id) else None,
        span.name,
        _to_time(span.start_time_unix_nano),
        _to_time(span.end_time_unix_nano),
        _to_dict(span.attributes),
        status.code == status.STATUS_CODE_ERROR,
        status.message,
        events,
        resource,
        scope,
        bool(dropped),
        span.flags & REMOTE_PARENT == REMOTE_PARENT,
    )


def _to_time(nanoseconds: int) -> int | None:
    return nanoseconds if 0 < nanoseconds <= _MAX_TIME_NS else None


def _to_dict(pairs: Iterable[KeyValue]) -> dict[str, Json]:
    return {pair.key: (value := pair.value).string_value or _to_value(value) for pair in pairs}


def _to_value(value: AnyValue) -> Json:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_to_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _to_dict(value.kvlist_value.values)
    if kind == "bytes_value":
        return base64.b64encode(value.bytes_value).decode()
    return None if kind is None else getattr(value, kind)
