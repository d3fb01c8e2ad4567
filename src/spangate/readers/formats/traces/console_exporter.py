"""Reads what OpenTelemetry's console exporters for Python print."""

from __future__ import annotations

import codecs
import logging
import re
from collections.abc import Iterator
from typing import Final

from msgspec import Struct, field

from spangate.dialects.raw_span import RawEvent, RawLog, RawSpan
from spangate.json_record import MAX_RECORD_BYTES, TOO_LARGE, JsonRecord
from spangate.jsonutil import Json
from spangate.otlp.ids import SPAN_DIGITS, TRACE_DIGITS, InvalidIdError, parse_id, require_id
from spangate.readers.input_file import InputFile, skip_cut_record
from spangate.readers.registry import Reader
from spangate.readers.timestamps import parse_timestamp
from spangate.text import lazy_regex, pluralize

_START_OF_OBJECT: Final = lazy_regex(
    rb"^(?:\xef\xbb\xbf)?\{\s*\n +"
    rb'(?:"name": ".*",\s+"context": \{|"body": .*,\s+"severity_number")',
    re.MULTILINE,
)
_FIRST_KEYS: Final = (b'"name":', b'"body":')


class _Context(Struct, gc=False):
    trace_id: str
    span_id: str


class _Status(Struct, gc=False):
    status_code: str = ""
    description: str | None = None


class _Event(Struct, gc=False):
    name: str = ""
    timestamp: str | None = None
    attributes: dict[str, Json] | None = None


class _Resource(Struct, gc=False):
    attributes: dict[str, Json] | None = None


class _Span(Struct, gc=False):
    name: str
    context: _Context
    parent_id: str | None = None
    start_time: str | None = None
    end_time: str | None = None
    status: _Status = field(default_factory=_Status)
    attributes: dict[str, Json] | None = None
    events: tuple[_Event, ...] = ()
    resource: _Resource = field(default_factory=_Resource)


class _Log(Struct, gc=False):
    body: Json
    trace_id: str | None = None
    span_id: str | None = None
    event_name: str | None = None
    timestamp: str | None = None
    observed_timestamp: str | None = None
    attributes: dict[str, Json] | None = None


class ConsoleExporterReader(Reader):
    """One JSON object per span or log record, possibly mixed with the program's own output."""

    title = "the console exporter's output"
    precedence = 85  # above OTLP JSON, which the metrics that it prints resemble
    yields_spans = True

    def matches_file(self, file: InputFile) -> bool:
        """Match an indented object, as the exporters print by default, anywhere in the head."""
        has_key = b'"context": {' in file.head or b'"severity_number"' in file.head  # far quicker
        is_printed = has_key and _START_OF_OBJECT.search(file.head)
        return bool(is_printed) and not file.archive_format  # an archive may store it as it is

    def matches_record(self, record: JsonRecord) -> bool:
        """Match the keys of a span or of a log record, in any other layout."""
        keys = record.fields().keys()
        return keys >= {"context", "parent_id"} or keys >= {"body", "severity_number"}

    def read(self, file: InputFile) -> Iterator[RawSpan | RawLog]:
        """Yield the spans, and the log records that belong to one."""
        records = _find_printed_objects(file) if self.matches_file(file) else file.records()
        for record in skip_cut_record(records):
            value = record.value()
            try:
                if not (isinstance(value, dict) and "body" in value):
                    yield _to_raw_span(record.convert(value, _Span, "span of the console exporter"))
                elif log := _to_raw_log(record.convert(value, _Log, "log record")):
                    yield log
            except InvalidIdError as error:
                raise record.error(str(error)) from None


def _find_printed_objects(file: InputFile) -> Iterator[JsonRecord]:
    """Yield the exporter's objects, and skip whatever else the program printed between them."""
    lines: list[bytes] = []  # of the current object
    start = size = skipped = 0
    for number, line in file.lines():
        if not lines:
            line = line.removeprefix(codecs.BOM_UTF8)
            if line.rstrip() == b"{":
                lines, start, size = [line], number, 0
            elif line.strip():
                skipped += 1
        elif len(lines) == 1 and not line.lstrip().startswith(_FIRST_KEYS):
            lines, skipped = [], skipped + 2
        else:
            lines.append(line)
            size += len(line)
            if size > MAX_RECORD_BYTES:
                raise file.error(TOO_LARGE, line=start)
            if line.startswith(b"}"):
                yield JsonRecord(file.name, start, b"".join(lines))
                lines = []
    if lines:
        yield JsonRecord(file.name, start, b"".join(lines))
    if skipped:
        notice = "%s: skipped %s of other output between the spans"
        logging.getLogger("spangate").warning(notice, file.name, pluralize(skipped, "line"))


def _to_raw_span(span: _Span) -> RawSpan:
    return RawSpan(
        require_id(span.context.trace_id, TRACE_DIGITS),
        require_id(span.context.span_id, SPAN_DIGITS),
        parse_id(span.parent_id or "", SPAN_DIGITS),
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


def _to_raw_log(log: _Log) -> RawLog | None:
    trace_id = parse_id(log.trace_id or "", TRACE_DIGITS)
    span_id = parse_id(log.span_id or "", SPAN_DIGITS)
    if trace_id is None or span_id is None:
        return None
    time_ns = parse_timestamp(log.timestamp or log.observed_timestamp)
    return RawLog(trace_id, span_id, log.event_name or "", log.body, log.attributes or {}, time_ns)
