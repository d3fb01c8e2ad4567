"""The way in for every span: find its dialect, read it, and pass it through redaction.

A dialect is a module with `MARKS`, the attributes that give it away, and `translate`, which
rewrites its attributes as the GenAI conventions have them. `genai` then reads those.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Final

from msgspec.structs import replace

from spangate.dialects import genai, native
from spangate.dialects import genai_events as events
from spangate.dialects.attributes import Attributes
from spangate.dialects.model_messages import find_opening, iter_input_messages
from spangate.dialects.raw_span import RawLog, RawSpan
from spangate.dialects.vendors import (
    adk,
    langfuse,
    mlflow,
    openinference,
    openllmetry,
    strands,
    vercel,
)
from spangate.jsonutil import dump
from spangate.redaction import Redactor, to_jsonable
from spangate.trajectory import Span

_DIALECTS: Final[dict[str, tuple[str, Callable[[RawSpan, Attributes], None]]]] = {
    mark: (dialect.__name__.rpartition(".")[2], dialect.translate)
    for dialect in (langfuse, mlflow, vercel, adk, strands, openllmetry, openinference)
    for mark in dialect.MARKS
}
_MARKS: Final = frozenset(_DIALECTS)
_BATCH_CHARACTERS: Final = 256_000
# From half an emoji, or a value that JSON cannot hold. Neither must lose the span.
_NOT_JSON: Final = (UnicodeError, RecursionError, TypeError, OverflowError)


def normalize_and_redact(records: Iterable[RawSpan | RawLog], redactor: Redactor) -> Iterator[Span]:
    """Normalised and redacted spans, fit to be stored."""
    # One stage at a time for a batch keeps its code in the CPU's caches, which saves a sixth.
    batch: list[Span] = []
    room = _BATCH_CHARACTERS
    for span in _normalised(records, redactor):
        batch.append(span)
        room -= 1000 + len(span.input_json or "") + len(span.output_json or "")
        room -= span.history.added if span.history else 0
        if room <= 0:
            yield from redactor.spans(batch)
            batch, room = [], _BATCH_CHARACTERS
    yield from redactor.spans(batch)


def _normalised(records: Iterable[RawSpan | RawLog], redactor: Redactor) -> Iterator[Span]:
    for record in records:
        span = normalize_span(record) if isinstance(record, RawSpan) else normalize_log(record)
        if span is None:
            continue
        if span.kind == "log" or (span.kind == "model" and span.parent_id is None):
            opening = find_opening(iter_input_messages(span))
            span.thread_digest = redactor.digest(dump(redactor.text(opening))) if opening else None
        yield span


def normalize_span(raw: RawSpan) -> Span:
    """A span in our terms, not yet redacted."""
    try:
        return _read(raw)
    except _NOT_JSON:
        mended = [replace(event, attributes=to_jsonable(event.attributes)) for event in raw.events]
        attributes, resource = to_jsonable(raw.attributes), to_jsonable(raw.resource)
        return _read(replace(raw, attributes=attributes, resource=resource, events=mended))


def _read(raw: RawSpan) -> Span:
    if native.recognises(raw):
        return native.read(raw)
    attributes = dict(raw.attributes)
    name = ""
    if not _MARKS.isdisjoint(attributes):
        # Several may have written to one span. The last is the one that made it.
        found = dict(dialect for mark, dialect in _DIALECTS.items() if mark in attributes)
        for translate in found.values():
            translate(raw, attributes)
        *_, name = found
    if raw.events:
        events.translate(raw, attributes)
    return genai.read(raw, attributes, name)


def normalize_log(log: RawLog) -> Span | None:
    """The content in a log record, not yet redacted, or None if it has none for a span."""
    try:
        return events.read_log(log)
    except _NOT_JSON:
        return events.read_log(
            replace(log, body=to_jsonable(log.body), attributes=to_jsonable(log.attributes))
        )
