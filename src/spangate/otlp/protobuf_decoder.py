"""OTLP as protobuf: one request, or the length-prefixed ones of the Collector's file exporter."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from spangate import json_record as limits
from spangate.dialects.raw_span import RawEvent, RawLog, RawSpan
from spangate.errors import InputError
from spangate.jsonutil import Json
from spangate.readers.input_file import InputFile, notify_cut

if TYPE_CHECKING:
    from google.protobuf.message import Message
    from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
    from opentelemetry.proto.trace.v1.trace_pb2 import Span

M = TypeVar("M", bound="Message")

REMOTE_PARENT = 0x300  # the span flags "known whether the parent is remote" and "it is"
_PREFIX_BYTES = 4
_LATEST_NS = 2**63 - 1


def decode_protobuf_traces(data: bytes) -> list[RawSpan]:
    # The same on the wire as the export request, whose package would load gRPC.
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    spans = []
    for batch in _parsed(TracesData(), data).resource_spans:
        resource = _attributes(batch.resource.attributes)
        for scoped in batch.scope_spans:
            scope = scoped.scope.name
            spans += [_span(span, resource, scope) for span in scoped.spans]
    return spans


def decode_protobuf_logs(data: bytes) -> list[RawLog]:
    from opentelemetry.proto.logs.v1.logs_pb2 import LogsData

    return [
        RawLog(
            log.trace_id.hex(),
            log.span_id.hex(),
            getattr(log, "event_name", ""),  # the field is new in opentelemetry-proto 1.31
            _plain(log.body),
            _attributes(log.attributes),
            _time(log.time_unix_nano or log.observed_time_unix_nano),
        )
        for batch in _parsed(LogsData(), data).resource_logs
        for scoped in batch.scope_logs
        for log in scoped.log_records
        if any(log.trace_id) and any(log.span_id)
    ]


def recognises(head: bytes) -> bool:
    # A request starts with a line feed, as text may; but no text holds the tag of field 2.
    return (head.startswith(b"\n") or _is_prefixed(head)) and b"\x12" in head


def read(source: InputFile) -> Iterator[RawSpan | RawLog]:
    for request in _prefixed(source) if _is_prefixed(source.head) else [source.rest()]:
        try:
            items = _traces_or_logs(request)
        except InputError as error:
            remedy = "The file is cut off or damaged: write or copy it again."
            raise InputError(str(error), file=source.name, remedy=remedy) from None
        yield from items


def _is_prefixed(head: bytes) -> bool:
    return head[:1] < b"\t" and head[_PREFIX_BYTES : _PREFIX_BYTES + 1] == b"\n"


def _prefixed(source: InputFile) -> Iterator[bytes]:
    whole = 0
    while prefix := source.read(_PREFIX_BYTES):
        size = int.from_bytes(prefix, "big")
        if size > limits.MAX_RECORD_BYTES:
            raise InputError(limits.TOO_LARGE, file=source.name, remedy="The file may be damaged.")
        request = source.read(size)
        if len(prefix) + len(request) < _PREFIX_BYTES + size:
            if not whole:
                raise InputError("the first request is cut off", file=source.name)
            notify_cut(source.name)
            return
        whole += 1
        yield request


def _traces_or_logs(request: bytes) -> Sequence[RawSpan | RawLog]:
    """Nothing on the wire tells the two apart, except that only one reading makes sense."""
    try:
        return decode_protobuf_traces(request)
    except InputError:
        if logs := decode_protobuf_logs(request):
            return logs
        raise


def _parsed(message: M, data: bytes) -> M:
    from google.protobuf.message import DecodeError

    try:
        message.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise InputError("not a valid OTLP protobuf request") from None
    return message


def _span(span: Span, resource: Mapping[str, Json], scope: str) -> RawSpan:
    trace_id, span_id, parent_id = span.trace_id, span.span_id, span.parent_span_id
    if len(trace_id) != 16 or len(span_id) != 8 or not (any(trace_id) and any(span_id)):
        raise InputError("not a valid OTLP request: a span has no valid trace id or span id")
    dropped = span.dropped_attributes_count or span.dropped_events_count
    events = []
    for event in span.events:
        dropped = dropped or event.dropped_attributes_count
        events.append(
            RawEvent(event.name, _attributes(event.attributes), _time(event.time_unix_nano))
        )
    status = span.status
    return RawSpan(
        trace_id.hex(),
        span_id.hex(),
        parent_id.hex() if any(parent_id) else None,
        span.name,
        _time(span.start_time_unix_nano),
        _time(span.end_time_unix_nano),
        _attributes(span.attributes),
        status.code == status.STATUS_CODE_ERROR,
        status.message,
        events,
        resource,
        scope,
        bool(dropped),
        span.flags & REMOTE_PARENT == REMOTE_PARENT,
    )


def _time(nanoseconds: int) -> int | None:
    return nanoseconds if 0 < nanoseconds <= _LATEST_NS else None


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Json]:
    return {pair.key: (value := pair.value).string_value or _plain(value) for pair in pairs}


def _plain(value: AnyValue) -> Json:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_plain(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    if kind == "bytes_value":
        return base64.b64encode(value.bytes_value).decode()
    return None if kind is None else getattr(value, kind)
