"""Jaeger's JSON, as its query API and its "Download JSON" button give it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated

import msgspec
from msgspec import Struct, field

from spangate.dialects.raw_span import RawEvent, RawSpan
from spangate.json_record import Fields, JsonRecord
from spangate.jsonutil import Json, as_text
from spangate.otlp.ids import SPAN, TRACE, InvalidIdError, parse_id, require_id
from spangate.readers.input_file import up_to_a_cut

_TRACE_ID = re.compile(rb'"traceID"\s*:')
_Microseconds = Annotated[int, msgspec.Meta(ge=0, le=2**62 // 1000)]
_Scalar = str | bool | int | float | None


class _Tag(Struct, gc=False):
    key: str
    value: _Scalar | list[_Scalar] = None


class _Reference(Struct, gc=False):
    span_id: str = field(name="spanID")
    trace_id: str = field(name="traceID", default="")
    kind: str = field(name="refType", default="CHILD_OF")


class _Log(Struct, gc=False):
    timestamp: _Microseconds = 0
    fields: list[_Tag] | None = None


class _Process(Struct, gc=False):
    service: str = field(name="serviceName", default="")
    tags: list[_Tag] | None = None


class _Span(Struct, gc=False):
    trace_id: str = field(name="traceID")
    span_id: str = field(name="spanID")
    parent_id: str = field(name="parentSpanID", default="")
    name: str = field(name="operationName", default="")
    start: _Microseconds = field(name="startTime", default=0)
    duration: _Microseconds = 0
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None
    process_id: str = field(name="processID", default="")
    process: _Process | None = None


class _Trace(Struct, gc=False):
    spans: list[_Span]
    processes: dict[str, _Process] | None = None


class _Answer(Struct, gc=False):
    data: list[_Trace]


def recognises(record: JsonRecord, fields: Fields) -> bool:
    return ("data" in fields or "spans" in fields) and bool(_TRACE_ID.search(record.data))


def read(records: Iterable[JsonRecord]) -> Iterator[RawSpan]:
    return up_to_a_cut(records, _read_record)


def _read_record(record: JsonRecord) -> Iterator[RawSpan]:
    if "data" in record.fields():
        traces = record.typed(_Answer, "Jaeger export").data
    else:
        traces = [record.typed(_Trace, "Jaeger trace")]
    try:
        for trace in traces:
            resources = {key: _resource(item) for key, item in (trace.processes or {}).items()}
            for span in trace.spans:
                yield _span(span, resources.get(span.process_id) or _resource(span.process))
    except InvalidIdError as error:
        raise record.error(f"not a valid Jaeger trace: {error}") from None


def _span(span: _Span, resource: Mapping[str, Json]) -> RawSpan:
    # What Jaeger has no field for, OpenTelemetry puts in tags.
    tags = _attributes(span.tags)
    signs = (tags.pop("otel.status_code", None), tags.pop("error", None))
    scopes = (tags.pop("otel.scope.name", None), tags.pop("otel.library.name", None))
    dropped = [tags.pop(f"otel.dropped_{what}_count", 0) for what in ("attributes", "events")]
    status_message = as_text(tags.pop("otel.status_description", None))
    trace_id = require_id(span.trace_id, TRACE)
    return RawSpan(
        trace_id,
        require_id(span.span_id, SPAN),
        _parent(span, trace_id),
        span.name,
        span.start * 1000 or None,
        (span.start + span.duration) * 1000 if span.start else None,
        tags,
        failed=signs[0] == "ERROR" or signs[1] in (True, "true"),
        status_message=status_message,
        events=[_event(log) for log in span.logs or ()],
        resource=resource,
        scope=as_text(scopes[0] or scopes[1]),
        dropped=any(dropped),
    )


def _parent(span: _Span, trace_id: str) -> str | None:
    for reference in span.references or ():
        in_trace = parse_id(reference.trace_id, TRACE) in (trace_id, None)
        if reference.kind == "CHILD_OF" and in_trace:
            return parse_id(reference.span_id, SPAN)
    return parse_id(span.parent_id, SPAN)


def _event(log: _Log) -> RawEvent:
    fields = _attributes(log.fields)
    return RawEvent(as_text(fields.pop("event", None)), fields, log.timestamp * 1000 or None)


def _resource(process: _Process | None) -> dict[str, Json]:
    return {"service.name": process.service, **_attributes(process.tags)} if process else {}


def _attributes(tags: list[_Tag] | None) -> dict[str, Json]:
    return {tag.key: tag.value for tag in tags or ()}
