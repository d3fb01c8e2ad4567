"""Converts an ended OpenTelemetry SDK span to a `RawSpan`, or to a redacted copy of itself."""

from __future__ import annotations

from collections.abc import Mapping

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util import BoundedList
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, Status, StatusCode

from spangate.dialects.attributes import decode_json
from spangate.dialects.genai_export import repair_summary
from spangate.dialects.raw_span import RawEvent, RawSpan
from spangate.jsonutil import Json, dump, parse
from spangate.redaction import Redactor, to_jsonable, truncate_to_summary
from spangate.redaction.truncation import MAX_SUMMARY_TIER_CHARS


def span_key(span: ReadableSpan) -> int:
    """Return a key for a span. It includes the start time, as a seeded program repeats ids."""
    return hash((span.context.trace_id, span.context.span_id, span.start_time))


def _to_dict(attributes: Mapping[str, object] | None) -> dict[str, Json]:
    return dict(to_jsonable(dict(attributes))) if attributes else {}


def to_raw(span: ReadableSpan) -> RawSpan:
    """Convert an SDK span to the form that dialects read."""
    parent = span.parent if span.parent is not None and span.parent.is_valid else None
    return RawSpan(
        trace_id=f"{span.context.trace_id:032x}",
        span_id=f"{span.context.span_id:016x}",
        parent_id=None if parent is None else f"{parent.span_id:016x}",
        name=str(to_jsonable(span.name)),
        start_ns=span.start_time,
        end_ns=span.end_time,
        attributes=_to_dict(span.attributes),
        failed=span.status.status_code is StatusCode.ERROR,
        status_message=to_jsonable(span.status.description or ""),
        events=[
            RawEvent(to_jsonable(e.name), _to_dict(e.attributes), e.timestamp) for e in span.events
        ],
        resource=_to_dict(span.resource.attributes),
        scope=span.instrumentation_scope.name if span.instrumentation_scope else "",
        dropped=bool(span.dropped_attributes or span.dropped_events),
        remote_parent=parent is not None and parent.is_remote,
    )


def _truncate(value: Json) -> Json:
    """Cut an attribute value to the summary tier, keeping JSON inside a string valid."""
    if isinstance(value, list):
        return [_truncate(item) for item in value]
    if not isinstance(value, str) or len(value) <= MAX_SUMMARY_TIER_CHARS:
        return value
    if isinstance(decode_json(value), dict | list):
        return truncate_to_summary(value)[0]
    return parse(truncate_to_summary(dump(value))[0])


def _truncate_attribute(key: str, value: Json) -> Json:
    summary = _truncate(value)
    return value if summary == value else repair_summary(key, summary)


def redact_sdk_span(span: ReadableSpan, redactor: Redactor, *, cut: bool = True) -> ReadableSpan:
    """Return a redacted copy of an SDK span, cut to the summary tier if `cut` is set."""

    def text(words: object) -> str:
        clean = redactor.text(str(to_jsonable(words)))
        return str(_truncate(clean)) if cut else clean

    def values(attributes: Mapping[str, object] | None) -> dict[str, Json]:
        clean: dict[str, Json] = redactor.value(_to_dict(attributes))
        return (
            {key: _truncate_attribute(key, value) for key, value in clean.items()} if cut else clean
        )

    # These containers keep the counts of what the span's limits dropped.
    attributes = BoundedAttributes(attributes=values(span.attributes))
    attributes.dropped = span.dropped_attributes
    events = BoundedList.from_seq(
        None, [sdk.Event(text(e.name), values(e.attributes), e.timestamp) for e in span.events]
    )
    events.dropped = span.dropped_events
    status, scope = span.status, span.instrumentation_scope
    if scope is not None and scope.attributes:
        scope = InstrumentationScope(
            scope.name, scope.version, scope.schema_url, values(scope.attributes)
        )
    return ReadableSpan(
        name=text(span.name),
        context=span.context,
        parent=span.parent,
        resource=Resource(values(span.resource.attributes), span.resource.schema_url),
        attributes=attributes,
        events=events,
        links=[Link(link.context, values(link.attributes)) for link in span.links],
        kind=span.kind,
        status=Status(status.status_code, status.description and text(status.description)),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=scope,
    )
