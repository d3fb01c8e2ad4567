"""OTLP traces and logs as JSON, Tempo's spelling included; and the way in for protobuf."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated

import msgspec
from msgspec import Struct

from spangate import json_record as limits
from spangate.dialects.raw_span import RawEvent, RawLog, RawSpan
from spangate.json_record import Fields, JsonRecord
from spangate.jsonutil import Json
from spangate.otlp.ids import SPAN, TRACE, InvalidIdError, parse_id, require_id
from spangate.otlp.protobuf_decoder import (
    REMOTE_PARENT,
    decode_protobuf_logs,
    decode_protobuf_traces,
)
from spangate.readers.input_file import up_to_a_cut

__all__ = [
    "decode_json_logs",
    "decode_json_traces",
    "decode_protobuf_logs",
    "decode_protobuf_traces",
]

_SIGNAL = r"resource_?(?:[sS]pans|[lL]ogs|[mM]etrics)"
_KEY = re.compile(f"{_SIGNAL}|batches")
# Tempo's and Jaeger's APIs wrap the request in `trace` and `result`.
START = re.compile(rf'\s*\{{\s*(?:"(?:trace|result)"\s*:\s*\{{\s*)?"{_SIGNAL}"'.encode())

_Nanoseconds = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _Message(Struct, rename="camel", gc=False):
    pass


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
    value: _Value = msgspec.field(default_factory=_Value)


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
    status: _Status = msgspec.field(default_factory=_Status)
    dropped_attributes_count: int = 0
    dropped_events_count: int = 0


class _Log(_Message):
    trace_id: str = ""
    span_id: str = ""
    event_name: str = ""
    time_unix_nano: _Nanoseconds = 0
    observed_time_unix_nano: _Nanoseconds = 0
    body: _Value = msgspec.field(default_factory=_Value)
    attributes: tuple[_Pair, ...] = ()


class _Scope(_Message):
    name: str = ""


class _Scoped(_Message):
    scope: _Scope = msgspec.field(default_factory=_Scope)
    instrumentation_library: _Scope = msgspec.field(default_factory=_Scope)
    spans: tuple[_Span, ...] = ()
    log_records: tuple[_Log, ...] = ()


class _Resource(_Message):
    attributes: tuple[_Pair, ...] = ()


class _Batch(_Message):
    resource: _Resource = msgspec.field(default_factory=_Resource)
    scope_spans: tuple[_Scoped, ...] = ()
    instrumentation_library_spans: tuple[_Scoped, ...] = ()
    scope_logs: tuple[_Scoped, ...] = ()


class _Request(_Message):
    resource_spans: tuple[_Batch, ...] = ()
    resource_logs: tuple[_Batch, ...] = ()
    batches: tuple[_Batch, ...] = ()
    trace: _Request | None = None
    result: _Request | None = None

    def all_batches(self) -> tuple[_Batch, ...]:
        inner = self.trace or self.result or self
        return inner.resource_spans + inner.batches + inner.resource_logs


_decode = msgspec.json.Decoder(_Request, strict=False).decode
_FAILED = frozenset({2, "2", "STATUS_CODE_ERROR", "ERROR", "Error"})


def decode_json_traces(data: bytes) -> list[RawSpan]:
    return [item for item in _items(JsonRecord(None, None, data)) if isinstance(item, RawSpan)]


def decode_json_logs(data: bytes) -> list[RawLog]:
    return [item for item in _items(JsonRecord(None, None, data)) if isinstance(item, RawLog)]


def recognises(record: JsonRecord, fields: Fields) -> bool:
    return any(map(_KEY.fullmatch, fields)) or bool(START.match(record.data))


def read(records: Iterable[JsonRecord]) -> Iterator[RawSpan | RawLog]:
    return up_to_a_cut(records, read_record)


def read_record(record: JsonRecord) -> list[RawSpan | RawLog]:
    items = _items(record)
    if not items and (fields := record.fields()) and not recognises(record, fields):
        raise record.error("not an OTLP request like the file's others", "Remove the line.")
    return items


def _items(record: JsonRecord) -> list[RawSpan | RawLog]:
    items: list[RawSpan | RawLog] = []
    try:
        for batch in _batches(record):
            resource = _attributes(batch.resource.attributes)
            for scoped in batch.scope_spans + batch.instrumentation_library_spans:
                scope = scoped.scope.name or scoped.instrumentation_library.name
                items += [_span(span, resource, scope) for span in scoped.spans]
            for scoped in batch.scope_logs:
                items += filter(None, map(_log, scoped.log_records))
    except InvalidIdError as error:
        raise record.error(f"not a valid OTLP request: {error}") from None
    except RecursionError:
        raise record.error(limits.TOO_DEEP) from None
    return items


def _batches(record: JsonRecord) -> tuple[_Batch, ...]:
    try:
        if batches := _decode(record.data).all_batches():
            return batches
    except ValueError:
        pass
    return record.convert(_respelt(record.value()), _Request, "OTLP request").all_batches()


def _respelt(value: Json) -> Json:
    """Without the nulls and snake_case keys that protobuf's own JSON mapping allows."""
    if isinstance(value, list):
        return [_respelt(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        re.sub("_(.)", lambda match: match[1].upper(), key): _respelt(item)
        for key, item in value.items()
        if item is not None
    }


def _span(span: _Span, resource: Mapping[str, Json], scope: str) -> RawSpan:
    dropped = span.dropped_attributes_count or span.dropped_events_count
    events = []
    for event in span.events:
        dropped = dropped or event.dropped_attributes_count
        events.append(
            RawEvent(event.name, _attributes(event.attributes), event.time_unix_nano or None)
        )
    return RawSpan(
        require_id(span.trace_id, TRACE),
        require_id(span.span_id, SPAN),
        parse_id(span.parent_span_id, SPAN),
        span.name,
        span.start_time_unix_nano or None,
        span.end_time_unix_nano or None,
        _attributes(span.attributes),
        span.status.code in _FAILED,
        span.status.message,
        events,
        resource,
        scope,
        bool(dropped),
        span.flags & REMOTE_PARENT == REMOTE_PARENT,
    )


def _log(log: _Log) -> RawLog | None:
    trace_id, span_id = parse_id(log.trace_id, TRACE), parse_id(log.span_id, SPAN)
    if trace_id is None or span_id is None:
        return None
    time_ns = log.time_unix_nano or log.observed_time_unix_nano or None
    body, attributes = _plain(log.body, 0), _attributes(log.attributes)
    return RawLog(trace_id, span_id, log.event_name, body, attributes, time_ns)


def _attributes(pairs: tuple[_Pair, ...], depth: int = 0) -> dict[str, Json]:
    return {pair.key: pair.value.string_value or _plain(pair.value, depth) for pair in pairs}


def _plain(value: _Value, depth: int) -> Json:
    if value.int_value is not None:
        return value.int_value
    if value.string_value is not None:
        return value.string_value
    if value.double_value is not None:
        return value.double_value
    if value.bool_value is not None:
        return value.bool_value
    if depth > limits.MAX_DEPTH:
        raise RecursionError
    if value.array_value is not None:
        return [_plain(item, depth + 1) for item in value.array_value.values]
    if value.kvlist_value is not None:
        return _attributes(value.kvlist_value.values, depth + 1)
    return value.bytes_value
