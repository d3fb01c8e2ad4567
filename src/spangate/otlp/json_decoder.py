"""Decodes OTLP traces and logs from JSON, including the envelopes of Tempo and Jaeger.

This is written by hand because protobuf's own JSON parser takes twenty times as long, and does not
accept the hex ids that OTLP prescribes.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Final

import msgspec
from msgspec import Struct, field

from spangate.dialects.raw_span import RawEvent, RawLog, RawSpan
from spangate.errors import InputError
from spangate.json_record import MAX_DEPTH, TOO_DEEP, JsonRecord
from spangate.jsonutil import Json
from spangate.otlp.ids import SPAN_DIGITS, TRACE_DIGITS, InvalidIdError, parse_id, require_id
from spangate.otlp.protobuf_decoder import REMOTE_PARENT

_ERROR_STATUSES: Final = frozenset({2, "2", "STATUS_CODE_ERROR", "ERROR", "Error"})

_Nanoseconds = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _Message(Struct, rename="camel", gc=False):
    """A protobuf message in its JSON form. Each lists only the fields that we read."""


class _Value(_Message):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    array_value: _Array | None = None
    kvlist_value: _Pairs | None = None
    bytes_value: str | None = None


class _Pair(_Message):
    key: str = ""
    value: _Value = field(default_factory=_Value)


class _Array(_Message):
    values: tuple[_Value, ...] = ()


class _Pairs(_Message):
    values: tuple[_Pair, ...] = ()


class _Event(_Message):
    name: str = ""
    time_unix_nano: _Nanoseconds = 0
    attributes: tuple[_Pair, ...] = ()
    dropped_attributes_count: int = 0


class _Status(_Message):
    code: int | str = 0
    message: str = ""


class _Span(_Message):
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str = ""
    name: str = ""
    flags: int = 0
    start_time_unix_nano: _Nanoseconds = 0
    end_time_unix_nano: _Nanoseconds = 0
    attributes: tuple[_Pair, ...] = ()
    events: tuple[_Event, ...] = ()
    status: _Status = field(default_factory=_Status)
    dropped_attributes_count: int = 0
    dropped_events_count: int = 0


class _Log(_Message):
    trace_id: str = ""
    span_id: str = ""
    event_name: str = ""
    time_unix_nano: _Nanoseconds = 0
    observed_time_unix_nano: _Nanoseconds = 0
    body: _Value = field(default_factory=_Value)
    attributes: tuple[_Pair, ...] = ()


class _Scope(_Message):
    name: str = ""


class _ScopeGroup(_Message):
    scope: _Scope = field(default_factory=_Scope)
    instrumentation_library: _Scope = field(default_factory=_Scope)  # the old name for `scope`
    # Decoded one at a time, so that a large request is never in memory twice.
    spans: tuple[msgspec.Raw, ...] = ()
    log_records: tuple[_Log, ...] = ()


class _Resource(_Message):
    attributes: tuple[_Pair, ...] = ()


class _ResourceGroup(_Message):
    resource: _Resource = field(default_factory=_Resource)
    scope_spans: tuple[_ScopeGroup, ...] = ()
    instrumentation_library_spans: tuple[_ScopeGroup, ...] = ()
    scope_logs: tuple[_ScopeGroup, ...] = ()


class _Request(_Message):
    resource_spans: tuple[_ResourceGroup, ...] = ()
    resource_logs: tuple[_ResourceGroup, ...] = ()
    batches: tuple[_ResourceGroup, ...] = ()  # Tempo's name for `resourceSpans`
    trace: _Request | None = None  # Tempo's envelope
    result: _Request | None = None  # Jaeger's

    @property
    def groups(self) -> tuple[_ResourceGroup, ...]:
        inner = self.trace or self.result or self
        return inner.resource_spans + inner.batches + inner.resource_logs


_decode_request: Final = msgspec.json.Decoder(_Request, strict=False).decode
_decode_span: Final = msgspec.json.Decoder(_Span, strict=False).decode


def decode_json_traces(data: bytes) -> list[RawSpan]:
    """Return the spans in an export request. Raise InputError if it is not valid."""
    items = decode_json_record(JsonRecord(None, None, data))
    return [item for item in items if isinstance(item, RawSpan)]


def decode_json_logs(data: bytes) -> list[RawLog]:
    """Return the log records in an export request that belong to a span."""
    items = decode_json_record(JsonRecord(None, None, data))
    return [item for item in items if isinstance(item, RawLog)]


def decode_json_record(record: JsonRecord) -> Iterator[RawSpan | RawLog]:
    """Yield the spans and log records in a request. An error names the record's file and line."""
    try:
        for group in _decode_groups(record):
            resource = _to_dict(group.resource.attributes)
            for scoped in group.scope_spans + group.instrumentation_library_spans:
                scope = scoped.scope.name or scoped.instrumentation_library.name
                for number, data in enumerate(scoped.spans, 1):
                    try:
                        span = _decode_span(data)
                    except ValueError:
                        span = _decode_span_leniently(record, data, number)
                    yield _to_raw_span(span, resource, scope)
            for scoped in group.scope_logs:
                yield from filter(None, map(_to_raw_log, scoped.log_records))
    except (InvalidIdError, msgspec.DecodeError) as error:
        raise record.error(f"not a valid OTLP request: {error}") from None
    except RecursionError:
        raise record.error(TOO_DEEP) from None


def _decode_groups(record: JsonRecord) -> tuple[_ResourceGroup, ...]:
    try:
        if groups := _decode_request(record.data).groups:
            return groups
    except ValueError:
        pass
    return _decode_request(msgspec.json.encode(_normalize_keys(record.value()))).groups


def _decode_span_leniently(record: JsonRecord, data: msgspec.Raw, number: int) -> _Span:
    try:
        value = JsonRecord(record.file, record.line, bytes(data)).value()
    except InputError:
        record.value()  # raises the same error, with the exact line
        raise
    return record.convert(_normalize_keys(value), _Span, f"OTLP span (number {number})")


def _normalize_keys(value: Json) -> Json:
    """Return a value without the nulls and snake_case keys that protobuf's JSON mapping allows."""
    if isinstance(value, list):
        return [_normalize_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        re.sub("_(.)", lambda match: match[1].upper(), key): _normalize_keys(item)
        for key, item in value.items()
        if item is not None
    }


def _to_raw_span(span: _Span, resource: Mapping[str, Json], scope: str) -> RawSpan:
    dropped = span.dropped_attributes_count or span.dropped_events_count
    events = []
    for event in span.events:
        dropped = dropped or event.dropped_attributes_count
        time_ns = event.time_unix_nano or None
        events.append(RawEvent(event.name, _to_dict(event.attributes), time_ns))
    return RawSpan(
        parse_id(span.trace_id, TRACE_DIGITS) or require_id(span.trace_id, TRACE_DIGITS),
        require_id(span.span_id, SPAN_DIGITS),
        parse_id(span.parent_span_id, SPAN_DIGITS),
        span.name,
        span.start_time_unix_nano or None,
        span.end_time_unix_nano or None,
        _to_dict(span.attributes),
        span.status.code in _ERROR_STATUSES,
        span.status.message,
        events,
        resource,
        scope,
        bool(dropped),
        span.flags & REMOTE_PARENT == REMOTE_PARENT,
    )


def _to_raw_log(log: _Log) -> RawLog | None:
    trace_id, span_id = parse_id(log.trace_id, TRACE_DIGITS), parse_id(log.span_id, SPAN_DIGITS)
    if trace_id is None or span_id is None:
        return None
    time_ns = log.time_unix_nano or log.observed_time_unix_nano or None
    body, attributes = _to_value(log.body, 0), _to_dict(log.attributes)
    return RawLog(trace_id, span_id, log.event_name, body, attributes, time_ns)


def _to_dict(pairs: tuple[_Pair, ...], depth: int = 0) -> dict[str, Json]:
    attributes = {}
    for pair in pairs:
        value = pair.value  # nearly always a string or an integer
        attributes[pair.key] = value.string_value or value.int_value or _to_value(value, depth)
    return attributes


def _to_value(value: _Value, depth: int) -> Json:
    if value.int_value is not None:
        return value.int_value
    if value.string_value is not None:
        return value.string_value
    if value.double_value is not None:
        return value.double_value
    if value.bool_value is not None:
        return value.bool_value
    if depth > MAX_DEPTH:
        raise RecursionError
    if value.array_value is not None:
        return [_to_value(item, depth + 1) for item in value.array_value.values]
    if value.kvlist_value is not None:
        return _to_dict(value.kvlist_value.values, depth + 1)
    return value.bytes_value
