"""What reviewers said about a run, and the spans in which that is stored."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Final

import msgspec
from msgspec import Struct

from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.errors import InputError
from spangate.jsonutil import as_text, digest_json, dump
from spangate.redaction import get_default_redactor, to_jsonable
from spangate.stored_names import REVIEW
from spangate.text import pluralize
from spangate.trajectory import Run, Span

MAX_NOTE_CHARS: Final = 20_000


class Review(Struct, frozen=True, gc=False):
    """A person's verdict on whether a run got its task done."""

    passed: bool
    step: int | None  # at which it went wrong
    note: str | None
    time_ns: int | None


class _StoredReview(Struct, frozen=True, omit_defaults=True):
    """The fact `REVIEW`, in a stored format. Without a verdict, the run was drawn at random."""

    passed: bool | None = None
    at_span: str | None = None  # a late span may change a step's number, but not its id


def build_review_span(run: Run, passed: bool, step: int | None, note: str | None) -> Span:
    """Return the redacted span that stores a review, or raise InputError if it is not valid."""
    if step is not None and not 1 <= step <= len(run.steps):
        raise InputError(
            f"there is no step {step}: the run has {pluralize(len(run.steps), 'step')}"
        )
    if len(note := (note or "").strip()) > MAX_NOTE_CHARS:
        raise InputError(f"the note is longer than the limit of {MAX_NOTE_CHARS:,} characters")
    stored = _StoredReview(passed, run.steps[step - 1].span_id if step else None)
    return _build_span(run.run_id, os.urandom(16).hex(), stored, note)


def build_draw_span(run_id: str) -> Span:
    """Return the span that says that a run is in the random sample. Its ids are always the same."""
    return _build_span(run_id, digest_json(["drawn", run_id], 16), _StoredReview(), "")


def list_reviews(run: Run) -> list[Review]:
    """Return a run's reviews, the oldest first."""
    numbers = {step.span_id: step.number for step in run.steps} if run.reviews else {}
    return [
        Review(
            stored.passed,
            numbers.get(stored.at_span or ""),
            as_text(span.output) or None,
            span.start_ns,
        )
        for span, stored in _read_stored(run)
        if stored.passed is not None
    ]


def find_deciding_review(run: Run) -> Review | None:
    """Return the newest review. A session fails with any of its turns, and passes with all."""
    reviews = list_reviews(run)
    if not (reviews and run.joined_turns):
        return reviews[-1] if reviews else None
    of_turns = [find_deciding_review(turn) for turn in run.joined_turns]
    failed = [review for review in of_turns if review and not review.passed]
    chosen = failed[0] if failed else of_turns[-1] if all(of_turns) else None
    return chosen and next(each for each in reviews if each.time_ns == chosen.time_ns)


def find_draw_time(run: Run) -> int | None:
    """Return when the run was drawn for the random sample, if it was. A joined session never is."""
    draws = (span.start_ns for span, stored in _read_stored(run) if stored.passed is None)
    return None if run.joined_turns else next(draws, None)


def _read_stored(run: Run) -> Iterator[tuple[Span, _StoredReview]]:
    for span in run.reviews:
        with suppress(msgspec.ValidationError):
            yield span, msgspec.convert(span.attributes.get(REVIEW), _StoredReview)


def _build_span(run_id: str, trace_id: str, stored: _StoredReview, note: str) -> Span:
    now = time.time_ns()
    span = Span(trace_id, trace_id[:16], None, "review", "review", now, now, dialect=NATIVE_DIALECT)
    span.output_json = dump(to_jsonable(note)) if note else None
    get_default_redactor().span(span)
    # These are redacted already, or are ids that redaction could take for secrets.
    span.run_id, span.attributes_json = run_id, dump({REVIEW: stored})
    return span
