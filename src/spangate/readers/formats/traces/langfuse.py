"""Reads Langfuse's traces and observations: downloads, API and SDK dumps, and bulk exports."""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import Final

from msgspec import Struct

from spangate.dialects import spangate_attributes
from spangate.dialects.attributes import (
    Attributes,
    as_dict,
    decode_json,
    is_langchain_internal,
    set_if_known,
)
from spangate.dialects.raw_span import RawSpan
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text
from spangate.readers.formats.traces.exported_spans import (
    ExportLayout,
    Time,
    build_root,
    mark_omissions,
    to_snake_case,
    to_span_id,
    to_trace_id,
)
from spangate.readers.input_file import InputFile
from spangate.readers.registry import Reader
from spangate.readers.timestamps import parse_timestamp
from spangate.stored_names import SPAN_COUNT

_PREFIX: Final = "langfuse.observation."
_TYPE: Final = _PREFIX + "type"
_CALL_TYPES: Final = ("generation", "tool", "retriever")
_OTHER_TYPES: Final = ("span", "event", "agent", "chain", "evaluator", "embedding", "guardrail")
# In metadata: what an OpenTelemetry span had, and further copies of the content.
_RESERVED_METADATA: Final = ("attributes", "resourceAttributes", "scope", "inputs", "tools")


def _is_observation(keys: Set[str]) -> bool:
    has_own_key = "parent_observation_id" in keys or "level" in keys
    return has_own_key and keys >= {"id", "trace_id", "type", "start_time"}


def _is_trace(keys: Set[str]) -> bool:
    has_own_key = not keys.isdisjoint(("html_path", "bookmarked", "public"))
    return has_own_key and keys >= {"id", "timestamp", "name"} and "trace_id" not in keys


def _is_either(keys: Set[str]) -> bool:
    return _is_observation(keys) or _is_trace(keys)


_LAYOUT_TO_MATCH: Final = ExportLayout("", _is_either, ("trace", "observations", "data", "traces"))
_LAYOUT: Final = ExportLayout(
    "Langfuse trace or observation",
    lambda keys: "observations" in keys or "trace" in keys or _is_either(keys),
    ("data", "traces"),
)


class _Entry(Struct, gc=False):
    """What traces and observations both have. A payload or metadata may be JSON in a string."""

    id: str
    name: str | None = None
    input: Json = None
    output: Json = None
    metadata: Json = None
    session_id: str | None = None
    user_id: str | None = None
    total_cost: float | None = None


class _Trace(_Entry, gc=False):
    timestamp: Time = None
    latency: float | None = None
    observations: list[Attributes | str] | None = None  # a list of traces gives only their ids


class _Observation(_Entry, kw_only=True, gc=False):
    type: str
    trace_id: str | None = None
    parent_observation_id: str | None = None
    start_time: Time = None
    end_time: Time = None
    level: str | None = None
    status_message: str | None = None
    model: str | None = None
    provided_model_name: str | None = None
    prompt_version: Json = None
    usage_details: Json = None
    usage: Attributes | None = None  # before there were details
    prompt_tokens: Json = None
    completion_tokens: Json = None
    cost_details: Json = None
    calculated_total_cost: float | None = None


class LangfuseReader(Reader):
    """Traces with their observations inside or beside them, or lists of either."""

    title = "Langfuse exports"
    precedence = 68
    yields_spans = True

    def matches_record(self, record: JsonRecord) -> bool:
        """Match a trace or an observation, or a download or page that holds one."""
        return _LAYOUT_TO_MATCH.matches(record)

    def read(self, file: InputFile) -> Iterator[RawSpan]:
        """Yield a span for each observation, and for a trace that has none at its top."""
        spans = (span for item in _LAYOUT.read(file) for span in _read_item(*item))
        return mark_omissions(((span, _is_call(span)) for span in spans), file)


def _is_call(span: RawSpan) -> bool:
    return span.attributes[_TYPE] in _CALL_TYPES


def _read_item(record: JsonRecord, fields: Attributes) -> list[RawSpan]:
    if _is_observation(fields.keys()):
        return [_read_observation(record, fields)]
    if isinstance(inner := fields.get("trace"), dict):
        # A download lists the observations twice, and only those beside the trace have content.
        observations = fields.get("observations") or inner.get("observations")
        fields = to_snake_case(inner) | {"observations": observations}
    elif "timestamp" not in fields:  # observations without their trace
        listed = record.convert(fields.get("observations"), list[Attributes], "Langfuse export")
        return [_read_observation(record, to_snake_case(each)) for each in listed]
    trace = record.convert(fields, _Trace, "Langfuse trace")
    spans = [
        _read_observation(record, to_snake_case(each), trace.id)
        for each in trace.observations or ()
        if isinstance(each, dict)
    ]
    return _add_trace(trace, spans)


def _add_trace(trace: _Trace, spans: list[RawSpan]) -> list[RawSpan]:
    """Return the spans with what the trace says: on the one at their top, or on a new root."""
    attributes = _read_entry(trace, "langfuse.trace.metadata.")
    span_ids = {span.span_id for span in spans}
    tops = [span for span in spans if span.parent_id not in span_ids]
    if any(top.parent_id for top in tops) or (len(tops) == 1 and not _is_call(tops[0])):
        if len(tops) > 1 or _is_call(tops[0]):  # the trace's goal and answer are not theirs
            attributes = {k: v for k, v in attributes.items() if not k.startswith(_PREFIX)}
        for top in tops:
            top.attributes = attributes | top.attributes
        return spans
    attributes[_TYPE] = "span"
    if not spans:
        attributes[_TYPE], attributes[SPAN_COUNT] = "agent", len(trace.observations or ())
        attributes[_PREFIX + "cost_details"] = {"total": trace.total_cost or None}
    root = build_root(trace.id, trace.timestamp, (trace.latency or 0) * 1000, attributes)
    root.name = trace.name or root.name
    for top in tops:
        top.parent_id = root.span_id
    return [root, *spans]


def _read_observation(
    record: JsonRecord, fields: Attributes, trace_id: str | None = None
) -> RawSpan:
    found = record.convert(fields, _Observation, "Langfuse observation")
    kind, span_id = found.type.lower(), to_span_id(found.id)
    if kind not in _CALL_TYPES and kind not in _OTHER_TYPES:
        raise record.error("a Langfuse observation has a `type` that spangate does not know")
    if not (span_id and (trace_id := trace_id or found.trace_id)):
        raise record.error("a Langfuse observation has no `id` or no `traceId`")
    metadata = found.metadata = as_dict(found.metadata)
    # Those of the instrumentation that made it. Langfuse turns every value into text.
    attributes = as_dict(metadata.get("attributes"))
    attributes.pop(spangate_attributes.MARKER, None)
    attributes |= _read_entry(found, _PREFIX + "metadata.", is_tool=kind == "tool")
    details = {
        "type": kind,
        "level": found.level,
        "status_message": found.status_message,
        "model.name": found.model or found.provided_model_name,
        "prompt.version": found.prompt_version,
    }
    if kind in ("generation", "agent", "embedding"):
        cost = as_dict(found.cost_details).get("total") or found.calculated_total_cost
        details["usage_details"] = _find_usage(found)
        details["cost_details"] = {"total": cost or found.total_cost or None}  # 0 has no price
    attributes.update((_PREFIX + key, value) for key, value in details.items() if value)
    start, end = parse_timestamp(found.start_time), parse_timestamp(found.end_time)
    if end is None and (kind == "event" or found.output is not None or found.level == "ERROR"):
        end = start  # it has ended, but nobody said when
    return RawSpan(
        to_trace_id(trace_id),
        span_id,
        to_span_id(found.parent_observation_id),
        found.name or kind,
        start,
        end,
        attributes,
        resource=as_dict(metadata.get("resourceAttributes")),
        scope=as_text(as_dict(metadata.get("scope")).get("name")),
        dropped=found.level is None and found.output is None,  # so its outcome was left out
    )


def _read_entry(entry: _Entry, metadata_prefix: str, *, is_tool: bool = False) -> Attributes:
    """Return content, ids and metadata as the attributes that Langfuse's SDK sends them in."""
    attributes = {
        metadata_prefix + key: value
        for key, value in as_dict(entry.metadata).items()
        if key == "ls_provider" or not (key in _RESERVED_METADATA or is_langchain_internal(key))
    }
    for key, payload in (("input", entry.input), ("output", entry.output)):
        is_encoded_twice = isinstance(payload, str) and payload.startswith('"') and not is_tool
        set_if_known(
            attributes, _PREFIX + key, decode_json(payload) if is_encoded_twice else payload
        )
    set_if_known(attributes, "session.id", entry.session_id or None)
    set_if_known(attributes, "user.id", entry.user_id or None)
    return attributes


def _find_usage(found: _Observation) -> Attributes | None:
    """Return the token counts. Where none were recorded, Langfuse gives zeros."""
    counts = as_dict(found.usage_details)
    usage = found.usage or {"input": found.prompt_tokens, "output": found.completion_tokens}
    if not counts and usage.get("unit") in (None, "TOKENS"):
        counts = {"input": usage.get("input"), "output": usage.get("output")}
    return counts if any(counts.values()) else None
