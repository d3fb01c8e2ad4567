"""Reads Arize Phoenix's spans: from its REST API and clients, or a dataframe saved as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import Final

from msgspec import Struct

from spangate.dialects.attributes import Attributes, as_dict, as_list
from spangate.dialects.raw_span import RawSpan
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json
from spangate.readers.formats.traces.exported_spans import (
    ExportLayout,
    mark_omissions,
    read_plain_span,
)
from spangate.readers.input_file import InputFile
from spangate.readers.registry import Reader
from spangate.text import lazy_regex

_KIND: Final = "openinference.span.kind"
_CALL_KINDS: Final = ("LLM", "TOOL", "RETRIEVER")
_TRACE_COLUMN: Final = "context.trace_id"
# Phoenix parses these attributes, which hold JSON. Any other nesting stands for dotted keys.
_JSON_KEYS: Final = ("metadata", "parameters", "json_schema", ".value", ".arguments", ".messages")
_INDEXED_FRAME: Final = lazy_regex(rb'(?s)\s*\{\s*"[0-9a-f]+":\s*\{.{0,65000}?"context\.trace_id"')
# The console exporter prints nearly the same, with `kind` here.
_INDENTED_SPAN: Final = lazy_regex(rb'\s*\{\s+"name": ".*",\s+"context": \{[^{}]*\},\s+"span_kind"')


def _is_span(keys: Set[str]) -> bool:
    return _TRACE_COLUMN in keys or keys >= {"context", "span_kind"}


_LAYOUT: Final = ExportLayout("Phoenix span", _is_span, ("data", "spans", "traces"))


class _SplitFrame(Struct, gc=False):
    columns: list[str]
    data: list[list[Json]]


class PhoenixReader(Reader):
    """Spans with `context` and `span_kind`, or a dataframe of them in any of pandas' layouts."""

    title = "Phoenix exports"
    precedence = 86  # above the console exporter, whose spans have a `context` too
    yields_spans = True

    def matches_file(self, file: InputFile) -> bool:
        """Match indented spans in a row."""
        return bool(_INDENTED_SPAN.match(file.head))

    def matches_record(self, record: JsonRecord) -> bool:
        """Match a span or a row, a page of them, or a whole dataframe."""
        return _LAYOUT.matches(record) or _is_frame(record)

    def read(self, file: InputFile) -> Iterator[RawSpan]:
        """Yield the spans."""
        spans = (
            _read_span(record, fields)
            for record in file.records(allow_cut=True)
            for fields in _LAYOUT.find_items(record, _to_rows(record))
        )
        return mark_omissions(spans, file)


def _is_frame(record: JsonRecord) -> bool:
    is_split = _TRACE_COLUMN.encode() in bytes(record.fields().get("columns", b""))
    return is_split or bool(_INDEXED_FRAME.match(record.data))


def _to_rows(record: JsonRecord) -> Json:
    """Return a dataframe that was saved by columns, by index or split as a list of its rows."""
    value = record.decode(object, "Phoenix export")
    if not isinstance(value, dict) or "context" in value:
        return value
    if isinstance(index := value.get(_TRACE_COLUMN), dict):
        columns = record.convert(value, dict[str, Attributes], "Phoenix dataframe")
        return [{name: cells.get(row) for name, cells in columns.items()} for row in sorted(index)]
    if _TRACE_COLUMN in as_list(value.get("columns")):
        frame = record.convert(value, _SplitFrame, "Phoenix dataframe")
        return [dict(zip(frame.columns, row, strict=False)) for row in frame.data]
    is_indexed = all(isinstance(row, dict) and _TRACE_COLUMN in row for row in value.values())
    return list(value.values()) if is_indexed else value


def _read_span(record: JsonRecord, fields: Attributes) -> tuple[RawSpan, bool]:
    """Return a span, and whether it is a call."""
    attributes: Attributes = {}
    if _TRACE_COLUMN in fields:
        ids = {"trace_id": fields[_TRACE_COLUMN], "span_id": fields.get("context.span_id")}
        fields["context"] = ids
        for column, cell in fields.items():
            if cell is not None and column.startswith("attributes."):
                _flatten(column.removeprefix("attributes."), cell, attributes)
    if isinstance(nested := fields.get("attributes"), (dict, str)):
        for key, value in as_dict(nested).items():
            _flatten(key, value, attributes)
        del fields["attributes"]
    span = read_plain_span(record, fields, "Phoenix span")
    span.attributes = attributes
    kind = str(fields.get("span_kind") or attributes.get(_KIND) or "UNKNOWN").upper()
    if kind == "UNKNOWN":  # it may be a call in a dialect that Phoenix does not know
        return span, span.parent_id is not None
    attributes.setdefault(_KIND, kind)  # which the API moves out of the attributes
    return span, kind in _CALL_KINDS


def _flatten(key: str, value: Json, attributes: Attributes) -> None:
    """Add a value under the dotted keys that the instrumentation gave it."""
    if isinstance(value, dict) and not key.endswith(_JSON_KEYS):
        for name, inner in value.items():
            _flatten(f"{key}.{name}", inner, attributes)
    elif isinstance(value, list) and _is_numbered(key, value):
        for number, inner in enumerate(value):
            _flatten(f"{key}.{number}", inner, attributes)
    elif value is not None:
        attributes[key] = value


def _is_numbered(key: str, items: list[Json]) -> bool:
    return any(isinstance(item, dict) for item in items) and not key.endswith(_JSON_KEYS)
