"""Converts our own spans to OpenTelemetry attributes and back, losing nothing via a collector.

A field takes its GenAI name where the conventions have one. Content whose standard form differs
from ours is sent in both forms: the standard one for other back ends, and ours to be read back.
"""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cache
from typing import Final, NamedTuple

import msgspec
from msgspec.structs import astuple, fields

from spangate.dialects import genai
from spangate.dialects.attributes import as_dict, as_list, pop_first, remove_keys
from spangate.dialects.genai_export import CONTENT_KEYS, to_content_attributes
from spangate.dialects.raw_span import RawEvent, RawSpan
from spangate.jsonutil import Json, as_text, dump
from spangate.stored_names import PREFIX
from spangate.trajectory import Span

NATIVE_DIALECT: Final = "spangate"
EVENTS: Final = PREFIX + "events"
LINK: Final = "link"  # the name of an event that stands for a link
TRACE_STATE: Final = PREFIX + "trace_state"

_STEP: Final = PREFIX + "step."
MARKER: Final = _STEP + "kind"  # every span of ours has it
_NESTED: Final = _STEP + "attributes"  # JSON, for the values that an attribute cannot hold
_UNDECIDED: Final = _STEP + "undecided"  # an approval or a verifier that gave no answer
_OPERATIONS: Final = {
    "run": "invoke_agent",
    "model": "chat",
    "tool": "execute_tool",
    "retrieval": "retrieval",
    "finish": genai.FINISH,
}
_NAME_KEYS: Final = {"run": "gen_ai.agent.name", "tool": "gen_ai.tool.name"}
_PAYLOAD_KEYS: Final = {
    "model": (genai.INPUT, genai.OUTPUT),
    "tool": (genai.ARGUMENTS, genai.RESULT),
}
_OWN_PAYLOAD_KEYS: Final = (_STEP + "input", _STEP + "output")
_RENAMED: Final = {
    "run_id": PREFIX + "run.id",
    "case_id": PREFIX + "run.case_id",
    "trial": PREFIX + "run.trial",
    "session": "gen_ai.conversation.id",
    "model": "gen_ai.request.model",
    "provider": "gen_ai.provider.name",
    "response_id": "gen_ai.response.id",
    "input_tokens": "gen_ai.usage.input_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
    "call_id": "gen_ai.tool.call.id",
}
_SPECIAL_FIELDS: Final = frozenset(
    {"trace_id", "span_id", "parent_id", "start_ns", "end_ns", "ok", "error_message"}
    | {"dialect", "scope", "input_json", "output_json", "attributes_json"}
    | {"history"}
)
# The attribute key for each field of `Span`, in order, or None.
_KEYS: Final = tuple(
    None if field in _SPECIAL_FIELDS else _RENAMED.get(field, _STEP + field)
    for field in Span.__struct_fields__
)
_FIELDS: Final = {key: f for key, f in zip(_KEYS, Span.__struct_fields__, strict=True) if key}
_DEFAULTS: Final = astuple(Span("", ""))
_LINK_IDS: Final = re.compile("[0-9a-f]{32} [0-9a-f]{16}")


class SpanLink(NamedTuple):
    """A reference from one of our spans to a span of another trace."""

    trace_id: str
    span_id: str
    trace_state: str
    attributes: dict[str, Json]


def to_span_name(span: Span) -> str:
    """Return the name that a span has in OpenTelemetry, such as `tool.search`."""
    if span.kind == "run":
        return "run"
    if span.kind in ("finish", "feedback"):
        return f"run.{span.kind}"
    return f"{span.kind}.{span.name}" if span.name else span.kind


def to_attributes(span: Span) -> dict[str, Json]:
    """Return everything in a span as attributes, except its ids, times and status."""
    attributes = _flatten_attributes(span) if span.attributes_json else {}
    for key, value, default in zip(_KEYS, astuple(span), _DEFAULTS, strict=True):
        # From the queue on disk, an empty tuple comes back as a list.
        if value is not default and key and value != default and value != []:
            attributes[key] = value
    kind = span.kind
    if kind in _OPERATIONS:
        attributes[genai.OPERATION] = _OPERATIONS[kind]
    if kind in _NAME_KEYS:
        attributes[_NAME_KEYS[kind]] = span.name
    if span.ok is None:
        attributes[_UNDECIDED] = True
    attributes.update(to_content_attributes(span))
    keys, payloads = _PAYLOAD_KEYS.get(kind, _OWN_PAYLOAD_KEYS), (span.input_json, span.output_json)
    for key, own_key, payload in zip(keys, _OWN_PAYLOAD_KEYS, payloads, strict=True):
        if payload is not None and attributes.setdefault(key, payload) != payload:
            attributes[own_key] = payload
    return attributes


def to_events_and_links(span: Span) -> tuple[list[RawEvent], list[SpanLink]]:
    """Return what `add_event` and `add_link` recorded, as far as the span's tier has kept it."""
    events, links = [], []
    for event in filter(None, map(as_dict, as_list(span.attributes.get(EVENTS)))):
        name, given = as_text(event.get("name")), as_dict(event.get("attributes"))
        values = {
            k: v if _is_storable(v) else as_text(v) for k, v in given.items() if v is not None
        }
        if name == LINK and _LINK_IDS.fullmatch(f"{given.get('trace_id')} {given.get('span_id')}"):
            ids = values.pop("trace_id"), values.pop("span_id")
            links.append(SpanLink(*ids, as_text(values.pop("trace_state", None)), values))
        else:
            time_ns = event.get("time_ns")
            is_time = type(time_ns) is int and 0 < time_ns < 2**63
            events.append(RawEvent(name, values, time_ns if is_time else span.end_ns))
    return events, links


def _flatten_attributes(span: Span) -> dict[str, Json]:
    """Return a span's own attributes, with those that do not fit or would clash packed as JSON."""
    attributes = dict(span.attributes)
    to_pack = [k for k, v in attributes.items() if k in CONTENT_KEYS or not _is_storable(v)]
    nested = {key: attributes.pop(key) for key in to_pack}
    return attributes | {_NESTED: dump(nested)} if nested else attributes


def _is_storable(value: Json) -> bool:
    """Return whether an OpenTelemetry attribute can hold this value unchanged."""
    if isinstance(value, list):
        return bool(value) and all(isinstance(item, str) for item in value)
    return abs(value) < 2**63 if isinstance(value, int) else isinstance(value, str | float)


def read_span(raw: RawSpan) -> Span:
    """Return the span that `to_attributes` encoded."""
    attributes = dict(raw.attributes)
    given = ((field, attributes.pop(key, None)) for key, field in _FIELDS.items())
    span = _to_span({field: value for field, value in given if value is not None})
    span.trace_id, span.span_id, span.parent_id = raw.trace_id, raw.span_id, raw.parent_id
    span.start_ns, span.end_ns = raw.start_ns, raw.end_ns
    span.dialect = span.scope = NATIVE_DIALECT
    span.dropped |= raw.dropped
    span.ok = None if attributes.pop(_UNDECIDED, None) else not raw.failed
    span.error_message = raw.status_message or None
    remove_keys(attributes, genai.OPERATION, _NAME_KEYS.get(span.kind, genai.OPERATION))
    own_input, own_output = _OWN_PAYLOAD_KEYS
    input_key, output_key = _PAYLOAD_KEYS.get(span.kind, _OWN_PAYLOAD_KEYS)
    span.input_json, input_cut = _read_payload(pop_first(attributes, own_input, input_key))
    span.output_json, output_cut = _read_payload(pop_first(attributes, own_output, output_key))
    span.input_cut |= input_cut
    span.output_cut |= output_cut
    remove_keys(attributes, *CONTENT_KEYS)
    nested = as_dict(attributes.pop(_NESTED, None))
    if rest := {**raw.resource, **attributes, **nested}:
        span.attributes_json = dump(rest)
    return span


def _to_span(values: dict[str, Json]) -> Span:
    """Return a span with these fields. Anyone can send them, so wrong types are left out."""
    try:
        return msgspec.convert({"trace_id": "", "span_id": "", **values}, Span, strict=False)
    except msgspec.ValidationError:
        span, types = Span("", ""), _get_field_types()
        for field, value in values.items():
            with suppress(msgspec.ValidationError):
                setattr(span, field, msgspec.convert(value, types[field], strict=False))
        return span


@cache
def _get_field_types() -> dict[str, Json]:
    return {field.name: field.type for field in fields(Span)}


def _read_payload(value: Json) -> tuple[str | None, bool]:
    """Return a payload as JSON text, and whether a length limit on the way has cut it."""
    if value is None:
        return None, False
    if not isinstance(value, str):
        return dump(value), False
    try:
        msgspec.json.decode(value, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return dump(value), True
    return value, False
