"""Turns raw spans and log records into redacted `Span`s. Every span from outside comes here."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Final

from msgspec.structs import replace

from spangate.dialects import genai, genai_events, spangate_attributes
from spangate.dialects.attributes import as_name
from spangate.dialects.evaluation_events import read_evaluation_events
from spangate.dialects.model_messages import find_opening, iter_input_messages
from spangate.dialects.raw_span import RawEvent, RawLog, RawSpan
from spangate.dialects.registry import load_dialects
from spangate.jsonutil import dump
from spangate.redaction import Redactor, to_jsonable
from spangate.trajectory import Span

_BATCH_CHARACTERS: Final = 256_000
_CHARACTERS_PER_SPAN: Final = 1000  # a rough allowance for all but its payloads
# What half a surrogate pair, or a value that JSON cannot hold, raises. Neither may lose the span.
_ENCODING_ERRORS: Final = (UnicodeError, RecursionError, TypeError, OverflowError)


def normalize_and_redact(records: Iterable[RawSpan | RawLog], redactor: Redactor) -> Iterator[Span]:
    """Yield spans that are fit to be stored.

    They are redacted in batches, so that a secret found in one also leaves those just before it.
    """
    batch: list[Span] = []
    room = _BATCH_CHARACTERS
    for record in records:
        span = normalize_span(record) if isinstance(record, RawSpan) else normalize_log(record)
        if isinstance(record, RawLog) or record.events:
            batch += read_evaluations(record)
        if span is None:
            continue
        if span.kind == "log" or (span.parent_id is None and span.kind == "model"):
            opening = find_opening(iter_input_messages(span))
            span.thread_digest = redactor.digest(dump(redactor.text(opening))) if opening else None
        batch.append(span)
        room -= _CHARACTERS_PER_SPAN + len(span.input_json or "") + len(span.output_json or "")
        if span.history:
            room -= span.history.added
        if room <= 0:
            yield from redactor.spans(batch)
            batch, room = [], _BATCH_CHARACTERS
    yield from redactor.spans(batch)


def normalize_span(raw: RawSpan) -> Span:
    """Return a raw span as a `Span`, not yet redacted."""
    try:
        return _read_span(raw)
    except _ENCODING_ERRORS:
        events = [replace(event, attributes=to_jsonable(event.attributes)) for event in raw.events]
        attributes, resource = to_jsonable(raw.attributes), to_jsonable(raw.resource)
        return _read_span(replace(raw, attributes=attributes, resource=resource, events=events))


def normalize_log(log: RawLog) -> Span | None:
    """Return the messages in a log record as a `Span`, not yet redacted. None if it has none."""
    try:
        return genai_events.read_log(log)
    except _ENCODING_ERRORS:
        body, attributes = to_jsonable(log.body), to_jsonable(log.attributes)
        return genai_events.read_log(replace(log, body=body, attributes=attributes))


def read_evaluations(record: RawSpan | RawLog) -> list[Span]:
    """Return the scores that a log record or a span's events give, not yet redacted."""
    if isinstance(record, RawSpan):
        return read_evaluation_events(record.trace_id, record.span_id, record.events)
    name = record.event_name or as_name(record.attributes.get("event.name")) or ""
    fields = (
        {**record.attributes, **record.body} if type(record.body) is dict else record.attributes
    )
    event = RawEvent(name, fields, record.time_ns)
    return read_evaluation_events(record.trace_id, record.span_id, [event])


def _read_span(raw: RawSpan) -> Span:
    if spangate_attributes.MARKER in raw.attributes:
        return spangate_attributes.read_span(raw)
    attributes = dict(raw.attributes)
    dialects = load_dialects()
    name = "" if dialects.markers.isdisjoint(attributes) else dialects.translate(raw, attributes)
    if raw.events:
        genai_events.translate_events(raw, attributes)
    return genai.read_span(raw, attributes, name)
