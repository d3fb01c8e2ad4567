"""Reads lists of OpenTelemetry spans as plain JSON, as Strands and Bedrock AgentCore save them."""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import Final

from spangate.dialects.raw_span import RawLog, RawSpan
from spangate.json_record import JsonRecord
from spangate.jsonutil import dump
from spangate.otlp.json_decoder import decode_json_record
from spangate.readers.formats.traces.exported_spans import ExportLayout, read_plain_span
from spangate.readers.input_file import InputFile
from spangate.readers.registry import Reader


def _is_span(keys: Set[str]) -> bool:
    has_ids = "context" in keys or keys >= {"trace_id", "span_id"}
    has_start = "start_time" in keys or "start_time_unix_nano" in keys
    return has_ids and has_start and "attributes" in keys


_LAYOUT: Final = ExportLayout("span", _is_span, ("spans", "session_spans", "data"))


class SpanListReader(Reader):
    """Spans with their attributes in an object: on their own, or under a key such as `spans`."""

    title = "Strands span lists"
    precedence = 60  # below the tools that write such spans with more to them
    yields_spans = True

    def matches_record(self, record: JsonRecord) -> bool:
        """Match a span with ids, a start time and attributes, or a list of them."""
        return _LAYOUT.matches(record)

    def read(self, file: InputFile) -> Iterator[RawSpan | RawLog]:
        """Yield the spans."""
        for record, fields in _LAYOUT.read(file):
            if isinstance(fields["attributes"], list):  # OTLP's own form, outside a request
                request = dump({"resource_spans": [{"scope_spans": [{"spans": [fields]}]}]})
                yield from decode_json_record(
                    JsonRecord(record.file, record.line, request.encode())
                )
            else:
                yield read_plain_span(record, fields, "span")
