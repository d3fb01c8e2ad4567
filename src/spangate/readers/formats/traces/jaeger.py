"""Reads Jaeger's JSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Annotated, Final

import msgspec
from msgspec import Struct, field

from spangate.dialects.raw_span import RawEvent, RawSpan
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text
from spangate.otlp.ids import SPAN_DIGITS, TRACE_DIGITS, InvalidIdError, parse_id, require_id
from spangate.readers.input_file import InputFile
from spangate.readers.registry import Reader
from spangate.text import lazy_regex

_TRACE_ID_KEY: Final = lazy_regex(rb'"traceID"\s*:')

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


class _Export(Struct, gc=False):
    data: list[_Trace]


class JaegerReader(Reader):
    """What Jaeger's query API and its "Download JSON" button give."""

    title = "Jaeger JSON"
    precedence = 70
    yields_spans = True

    def matches_record(self, record: JsonRecord) -> bool:
        """Match `data` or `spans`, with a `traceID` inside."""
        fields = record.fields()
        return ("data" in fields or "spans" in fields) and bool(_TRACE_ID_KEY.search(record.data))

    def read(self, file: InputFile) -> Iterator[RawSpan]:
        """Yield the spans of each trace."""
        for record in file.records(allow_cut=True):
            if "data" in record.fields():
                traces = record.decode(_Export, "Jaeger export").data
            else:
                traces = [record.decode(_Trace, "Jaeger trace")]
            try:
                for trace in traces:
                    yield from _read_trace(trace)
            except InvalidIdError as error:
                raise record.error(f"not a valid Jaeger trace: {error}") from None


def _read_trace(trace: _Trace) -> Iterator[RawSpan]:
    resources = {key: _to_resource(process) for key, process in (trace.processes or {}).items()}
    for span in trace.spans:
        yield _to_raw_span(span, resources.get(span.process_id) or _to_resource(span.process))


def _to_raw_span(span: _Span, resource: Mapping[str, Json]) -> RawSpan:
    # OpenTelemetry puts in tags what Jaeger has no field for.
    tags = _to_dict(span.tags)
    status, error = tags.pop("otel.status_code", None), tags.pop("error", None)
    scope, library = tags.pop("otel.scope.name", None), tags.pop("otel.library.name", None)
    dropped = [tags.pop(f"otel.dropped_{what}_count", 0) for what in ("attributes", "events")]
    status_message = as_text(tags.pop("otel.status_description", None))
    trace_id = require_id(span.trace_id, TRACE_DIGITS)
    return RawSpan(
        trace_id,
        require_id(span.span_id, SPAN_DIGITS),
        _find_parent(span, trace_id),
        span.name,
        span.start * 1000 or None,
        (span.start + span.duration) * 1000 if span.start else None,
        tags,
        failed=status == "ERROR" or error in (True, "true"),
        status_message=status_message,
        events=[_to_event(log) for log in span.logs or ()],
        resource=resource,
        scope=as_text(scope or library),
        dropped=any(dropped),
    )


def _find_parent(span: _Span, trace_id: str) -> str | None:
    for reference in span.references or ():
        is_in_trace = parse_id(reference.trace_id, TRACE_DIGITS) in (trace_id, None)
        if reference.kind == "CHILD_OF" and is_in_trace:
            return parse_id(reference.span_id, SPAN_DIGITS)
    return parse_id(span.parent_id, SPAN_DIGITS)


def _to_event(log: _Log) -> RawEvent:
    fields = _to_dict(log.fields)
    return RawEvent(as_text(fields.pop("event", None)), fields, log.timestamp * 1000 or None)


def _to_resource(process: _Process | None) -> dict[str, Json]:
    return {"service.name": process.service, **_to_dict(process.tags)} if process else {}


def _to_dict(tags: list[_Tag] | None) -> dict[str, Json]:
    return {tag.key: tag.value for tag in tags or ()}
