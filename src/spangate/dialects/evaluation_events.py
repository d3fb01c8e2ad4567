"""Reads another tool's `gen_ai.evaluation.result` events, each as a span of its own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Final

from spangate.dialects.attributes import as_dict, as_name
from spangate.dialects.raw_span import RawEvent
from spangate.jsonutil import Json, digest_json, dump
from spangate.redaction import to_jsonable
from spangate.stored_names import PREFIX
from spangate.trajectory import Span

EVALUATION_EVENT: Final = "gen_ai.evaluation.result"
SCORE_NAME: Final = "gen_ai.evaluation.name"
SCORE_VALUE: Final = "gen_ai.evaluation.score.value"
SCORE_LABEL: Final = "gen_ai.evaluation.score.label"
EXPLANATION: Final = "gen_ai.evaluation.explanation"
ERROR_TYPE: Final = "error.type"
IMPORTED_DIALECT: Final = "genai"


def read_evaluation_events(trace_id: str, span_id: str, events: Iterable[RawEvent]) -> list[Span]:
    """Return the evaluations among the events about one span. They are not yet redacted."""
    found = (_read_event(trace_id, span_id, e) for e in events if e.name == EVALUATION_EVENT)
    return [span for span in found if span]


def _read_event(trace_id: str, span_id: str, event: RawEvent) -> Span | None:
    fields: Mapping[str, Json] = as_dict(to_jsonable(dict(event.attributes)))
    name = as_name(fields.get(SCORE_NAME))
    # A verdict that we exported may come back through a collector, and must not become a score.
    if not name or name.startswith(PREFIX):
        return None
    kept = {key: as_name(fields[key]) for key in (SCORE_LABEL, ERROR_TYPE) if fields.get(key)}
    value = _read_number(fields.get(SCORE_VALUE))
    result = kept | ({} if value is None else {SCORE_VALUE: value})
    own_id = digest_json([span_id, name, event.time_ns, value], 8)
    span = Span(trace_id, own_id, span_id, "evaluation", name, event.time_ns, event.time_ns)
    span.dialect, span.attributes_json = IMPORTED_DIALECT, dump(result)
    if explanation := fields.get(EXPLANATION):
        span.output_json = dump(explanation)
    return span


def _read_number(value: Json) -> float | None:
    try:
        return number if isfinite(number := float(value)) else None
    except (TypeError, ValueError, OverflowError):
        return None
