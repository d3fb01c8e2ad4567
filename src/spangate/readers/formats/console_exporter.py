"""What OpenTelemetry's console exporters for Python print: one JSON object after another."""

from __future__ import annotations

import codecs
import logging
import re
from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from spangate import json_record as limits
from spangate.dialects.raw_span import RawEvent, RawLog, RawSpan
from spangate.json_record import Fields, JsonRecord
from spangate.jsonutil import Json
from spangate.otlp.ids import SPAN, TRACE, InvalidIdError, parse_id, require_id
from spangate.readers.input_file import InputFile, up_to_a_cut
from spangate.readers.timestamps import parse_timestamp

_OPENING = re.compile(
    rb"^(?:\xef\xbb\xbf)?\{\s*\n +"
    rb'(?:"name": ".*",\s+"context": \{|"body": .*,\s+"severity_number")',
    re.MULTILINE,
)
_FIRST_KEYS = (b'"name":', b'"body":')


class _Context(Struct, gc=False):
    trace_id: str
    span_id: str


class _Status(Struct, gc=False):
    status_code: str = ""
    description: str | None = None


class _Part(Struct, gc=False):
    """An event or a resource."""

    name: str = ""
    timestamp: str | None = None
    attributes: dict[str, Json] | None = None


class _Span(Struct, gc=False):
    name: str
    context: _Context
    parent_id: str | None = None
    start_time: str | None = None
    end_time: str | None = None
    status: _Status = field(default_factory=_Status)
    attributes: dict[str, Json] | None = None
    events: tuple[_Part, ...] = ()
    resource: _Part = field(default_factory=_Part)


class _Log(Struct, gc=False):
    body: Json
    trace_id: str | None = None
    span_id: str | None = None
    event_name: str | None = None
    timestamp: str | None = None
    observed_timestamp: str | None = None
    attributes: dict[str, Json] | None = None


def recognises(record: JsonRecord, fields: Fields) -> bool:
    return ("context" in fields and "parent_id" in fields) or (
        "body" in fields and "severity_number" in fields
    )


def is_printed(head: bytes) -> bool:
    return b"\n " in head and bool(_OPENING.search(head))


def printed_records(source: InputFile) -> Iterator[JsonRecord]:
    """The exporter's objects, from a stream that the program prints its own text to as well."""
    lines: list[bytes] = []
    start = size = other = 0
    for number, line in source.lines():
        if not lines:
            line = line.removeprefix(codecs.BOM_UTF8)
            if line.rstrip() == b"{":
                lines, start, size = [line], number, 0
            elif line.strip():
                other += 1
        elif len(lines) == 1 and not line.lstrip().startswith(_FIRST_KEYS):
            lines, other = [], other + 2
        else:
            lines.append(line)
            size += len(line)
            if size > limits.MAX_RECORD_BYTES:
                raise JsonRecord(source.name, start, b"").error(limits.TOO_LARGE)
            if line.startswith(b"}"):
                yield JsonRecord(source.name, start, b"".join(lines))
                lines = []
    if lines:
        yield JsonRecord(source.name, start, b"".join(lines))
    if other:
        notice = "%s: passed over %d line(s) of other output between the spans"
        logging.getLogger("spangate").warning(notice, source.name, other)


def read(records: Iterable[JsonRecord]) -> Iterator[RawSpan | RawLog]:
    return up_to_a_cut(records, _read_record)


def _read_record(record: JsonRecord) -> Iterator[RawSpan | RawLog]:
    value = record.value()
    try:
        if isinstance(value, dict) and "body" in value:
            yield from _log(record.convert(value, _Log, "log record"))
        else:
            yield _span(record.convert(value, _Span, "span of the console exporter"))
    except InvalidIdError as error:
        raise record.error(str(error)) from None


def _span(span: _Span) -> RawSpan:
    return RawSpan(
        require_id(span.context.trace_id, TRACE),
        require_id(span.context.span_id, SPAN),
        parse_id(span.parent_id or "", SPAN),
        span.name,
        parse_timestamp(span.start_time),
        parse_timestamp(span.end_time),
        span.attributes or {},
        failed=span.status.status_code == "ERROR",
        status_message=span.status.description or "",
        events=[
            RawEvent(event.name, event.attributes or {}, parse_timestamp(event.timestamp))
            for event in span.events
        ],
        resource=span.resource.attributes or {},
    )


def _log(log: _Log) -> Iterator[RawLog]:
    trace_id, span_id = parse_id(log.trace_id or "", TRACE), parse_id(log.span_id or "", SPAN)
    if trace_id and span_id:
        time_ns = parse_timestamp(log.timestamp or log.observed_timestamp)
        name = log.event_name or ""
        yield RawLog(trace_id, span_id, name, log.body, log.attributes or {}, time_ns)
