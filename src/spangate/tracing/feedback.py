"""`spangate.feedback`: an end user's word on a run, whoever traced that."""

from __future__ import annotations

from typing import Any

from opentelemetry.context import Context

from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.jsonutil import dump
from spangate.redaction import to_jsonable
from spangate.stored_names import MAX_RATING, PREFIX, RATING, UNDONE
from spangate.tracing import loss_counter
from spangate.tracing.propagation import RUN_KEY
from spangate.tracing.run import emit_instant
from spangate.tracing.state import RunState
from spangate.trajectory import Span

RATING_FORMS = "a rating is a number from -1 (bad) to 1 (good), or a boolean"


def feedback(
    run_id: str | int,
    *,
    rating: float | None = None,
    comment: str | None = None,
    undone: bool | None = None,
    **details: Any,
) -> None:
    """Record what a user made of a run, from any process, before or after its spans arrive.

    `run_id` may also be the id of its trace. `rating` is from -1 for thumbs down to 1 for thumbs
    up. Set `undone` if the user undid the run's work. The newest of each counts.
    """
    if (number := read_rating(rating)) is None and rating is not None:
        loss_counter.count("ratings not understood", RATING_FORMS)
        details["invalid_rating"] = rating
    # OpenTelemetry gives a trace's id as a number, which is too large to be a run's own.
    is_trace_id = isinstance(run_id, int) and run_id >= 2**64
    name = f"{run_id:032x}" if is_trace_id else str(to_jsonable(run_id))
    span, attributes = build_feedback(number, comment, undone)
    extra = {PREFIX + key: value for key, value in details.items() if value is not None}
    emit_instant(span, Context({RUN_KEY: RunState(name)}), extra | attributes)


def read_rating(rating: Any) -> float | None:
    """Return a rating as a number, or None if it is not one of `RATING_FORMS`."""
    if isinstance(rating, bool):
        return MAX_RATING if rating else -MAX_RATING
    is_valid = hasattr(rating, "__float__") and abs(float(rating)) <= MAX_RATING
    return float(rating) if is_valid else None


def build_feedback(
    rating: float | None, comment: object, undone: object
) -> tuple[Span, dict[str, Any]]:
    """Return a span of feedback, as yet without ids and not redacted, and its attributes."""
    span = Span("", "", None, "feedback", "feedback", dialect=NATIVE_DIALECT, scope=NATIVE_DIALECT)
    span.output_json = dump(to_jsonable(comment)) if comment else None
    given = {RATING: rating, UNDONE: None if undone is None else bool(undone)}
    return span, {key: value for key, value in given.items() if value is not None}
