"""What the readers of tracing tools' exports share: lists, pages, ids, and spans as plain JSON."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import lru_cache
from typing import Final

from msgspec import Struct

from spangate.dialects.attributes import Attributes, as_count, as_dict
from spangate.dialects.raw_span import PARTIAL_SUFFIX, RawEvent, RawSpan
from spangate.json_record import JsonRecord, decode_items
from spangate.jsonutil import Json
from spangate.otlp.ids import SPAN_DIGITS, TRACE_DIGITS, InvalidIdError, parse_id
from spangate.readers.input_file import InputFile
from spangate.readers.timestamps import parse_timestamp
from spangate.stored_names import SPAN_COUNT
from spangate.text import lazy_regex, pluralize

Time = str | int | float | None

_CAPITAL: Final = lazy_regex(r"(?<=[a-z])(?=[A-Z])")
_OBJECT: Final = lazy_regex(rb"\s*\{")


@dataclass(frozen=True)
class ExportLayout:
    """Where an export keeps its items, such as spans: on their own, in lists, or in API pages."""

    item_name: str  # for errors
    is_item: Callable[[Set[str]], bool]  # given an object's keys, in snake case
    list_keys: tuple[str, ...]  # under which other objects hold items, or more such objects

    def matches(self, record: JsonRecord) -> bool:
        """Return whether a record is an item, or its first list starts with one."""
        if not _OBJECT.match(record.data):
            try:
                first = decode_items(record.data)[:1]
            except (ValueError, RecursionError):
                return False
            return any(self.matches(JsonRecord(record.file, record.line, bytes(x))) for x in first)
        fields = to_snake_case(record.fields())
        return self.is_item(fields.keys()) or any(
            self.matches(JsonRecord(record.file, record.line, bytes(fields[key])))
            for key in self.list_keys
            if key in fields
        )

    def read(self, file: InputFile) -> Iterator[tuple[JsonRecord, Attributes]]:
        """Yield each item, with its keys in snake case, and the record that holds it."""
        for record in file.records(allow_cut=True):
            for item in self.find_items(record, record.decode(object, self.item_name)):
                yield record, item

    def find_items(self, record: JsonRecord, value: Json) -> Iterator[Attributes]:
        """Yield the items in a value of a record. Anything else there is an error."""
        if isinstance(value, list):
            for each in value:
                yield from self.find_items(record, each)
            return
        fields = to_snake_case(value) if isinstance(value, dict) else {}
        if self.is_item(fields.keys()):
            yield fields
        elif lists := [fields[key] for key in self.list_keys if fields.get(key) is not None]:
            yield from self.find_items(record, lists)
        else:
            raise record.error(f"not a {self.item_name} like the file's others", "Remove it.")


def to_snake_case(fields: Mapping[str, Json]) -> Attributes:
    """Return an object with `traceId` as `trace_id`. APIs write the one, and SDKs the other."""
    return dict(zip(_convert_keys(tuple(fields)), fields.values(), strict=True))


@lru_cache(maxsize=256)
def _convert_keys(keys: tuple[str, ...]) -> list[str]:
    return [key if "." in key else _CAPITAL.sub("_", key).lower() for key in keys]


def to_trace_id(text: str) -> str:
    """Return a tool's trace id as 32 hex digits: its own if it has them, and else a digest."""
    # MLflow writes `tr-ID` and `trace:/LOCATION/ID`, and others write a UUID.
    bare = text.rpartition("/")[2] if text.startswith("trace:/") else text.removeprefix("tr-")
    is_uuid = len(bare) == TRACE_DIGITS + 4
    return _to_id(bare.replace("-", "") if is_uuid else bare, TRACE_DIGITS) or "0" * TRACE_DIGITS


def to_span_id(text: str | None) -> str | None:
    """Like `to_trace_id`, with 16 digits. Return None for an empty id."""
    return _to_id(text or "", SPAN_DIGITS)


def _to_id(text: str, digits: int) -> str | None:
    try:
        return parse_id(text, digits)
    except InvalidIdError:
        return _digest(text, digits)


def _digest(text: str, digits: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:digits]


def build_root(trace_id: str, start: Time, duration_ms: Json, attributes: Attributes) -> RawSpan:
    """Return a span that stands for a trace itself, given the id that its tool gave the trace."""
    start_ns = parse_timestamp(start)
    end_ns = start_ns and parse_timestamp(start_ns + (as_count(duration_ms) or 0) * 10**6)
    span_id = _digest(f"trace {trace_id}", SPAN_DIGITS)
    return RawSpan(to_trace_id(trace_id), span_id, None, "trace", start_ns, end_ns, attributes)


def mark_omissions(spans: Iterable[tuple[RawSpan, bool]], file: InputFile) -> Iterator[RawSpan]:
    """Yield spans, given each with whether it is a call, marked with what the export leaves out.

    Tracing tools can export a trace without its calls. A count of spans on its root makes it a
    run all the same, whose path is unknown unless another source has the calls.
    """
    has_calls: dict[str, bool] = {}
    for span, is_call in spans:
        if is_call:
            has_calls[span.trace_id] = True
        elif span.parent_id is None:
            has_calls.setdefault(span.trace_id, False)
            span.attributes.setdefault(SPAN_COUNT, 0)
        if span.dropped or (span.start_ns and span.end_ns is None):
            span.span_id += PARTIAL_SUFFIX
        yield span
    if bare := len(has_calls) - sum(has_calls.values()):
        file.notify(
            f"no model or tool calls for {pluralize(bare, 'trace')}. Such a trace has an unknown "
            "path, unless its spans are in another source"
        )


class _Context(Struct, gc=False):
    trace_id: str | None = None
    span_id: str | None = None


class _Status(Struct, gc=False):
    code: str | int | None = None
    status_code: str | None = None
    message: str | None = None
    description: str | None = None


class _Event(Struct, gc=False):
    name: str | None = None
    event_name: str | None = None
    timestamp: Time = None
    time_unix_nano: Time = None
    attributes: Attributes | None = None


class _Scope(Struct, gc=False):
    name: str | None = None


class _Span(_Context, gc=False):
    """A span, in each of the spellings that tools use. Most have only one of each."""

    context: _Context | None = None
    parent_id: str | None = None
    parent_span_id: str | None = None
    name: str | None = None
    start_time: Time = None
    end_time: Time = None
    start_time_unix_nano: Time = None
    end_time_unix_nano: Time = None
    status: _Status | str | None = None
    status_code: str | None = None
    status_message: str | None = None
    attributes: Attributes | None = None
    events: list[_Event] | None = None
    span_events: list[_Event] | None = None
    resource: Attributes | None = None
    scope: _Scope | None = None


def read_plain_span(record: JsonRecord, fields: Attributes, what: str) -> RawSpan:
    """Return an OpenTelemetry span that was written as an object, with its attributes in one."""
    span = record.convert(fields, _Span, what)
    ids = span.context or span
    span_id = to_span_id(ids.span_id)
    if not (ids.trace_id and span_id):
        raise record.error(f"not a valid {what}: it has no trace id or no span id")
    status = span.status if isinstance(span.status, _Status) else _Status(span.status)
    code = status.code or status.status_code or span.status_code
    return RawSpan(
        to_trace_id(ids.trace_id),
        span_id,
        to_span_id(span.parent_id or span.parent_span_id),
        span.name or "",
        parse_timestamp(span.start_time or span.start_time_unix_nano) or None,
        parse_timestamp(span.end_time or span.end_time_unix_nano) or None,
        span.attributes or {},
        failed=code == 2 or str(code).upper().endswith("ERROR"),
        status_message=status.message or status.description or span.status_message or "",
        events=[
            RawEvent(
                event.name or event.event_name or "",
                event.attributes or {},
                parse_timestamp(event.timestamp or event.time_unix_nano),
            )
            for event in span.events or span.span_events or ()
        ],
        resource=as_dict(span.resource.get("attributes")) if span.resource else {},
        scope=(span.scope and span.scope.name) or "",
    )
