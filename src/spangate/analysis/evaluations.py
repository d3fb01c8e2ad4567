"""A run's scores, and the spans in which scores and the judge's decisions are stored with it."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from contextlib import suppress
from operator import attrgetter
from typing import Final

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from spangate.analysis.bisection import Bisection
from spangate.assembly.annotations import is_imported
from spangate.dialects.evaluation_events import ERROR_TYPE, SCORE_LABEL, SCORE_VALUE
from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.jsonutil import as_text, digest_json, dump
from spangate.redaction import get_default_redactor
from spangate.redaction.truncation import truncate_text
from spangate.stored_names import EVALUATION
from spangate.trajectory import STEP_KINDS, Run, Span

# What the judge decides about a run, beside its rubrics.
OUTCOME: Final = "outcome"
CAUSE: Final = "cause"

BISECT: Final = "bisect"  # a search; with a dot and a number, what a passing re-run did


MAX_REASON_CHARS: Final = 400
MAX_MAGNITUDE: Final = 1e100  # of a score, so that sums of squares stay finite

_VALUE_BY_LABEL: Final = {"pass": 1.0, "passed": 1.0, "fail": 0.0, "failed": 0.0}


class ScoreResult(Struct, frozen=True, gc=False):
    """One score of one run, with the limits and the direction that were declared for it."""

    value: float | None
    reason: str | None = None  # redacted
    min: float | None = None
    max: float | None = None
    higher_is_better: bool = True
    is_imported: bool = False  # another tool gave it, and did not say which direction is better

    @property
    def is_required(self) -> bool:
        """Whether the run has to keep a limit to pass."""
        return self.min is not None or self.max is not None

    @property
    def keeps_limits(self) -> bool | None:
        """Whether the value is within its limits, or None if it is unknown."""
        if self.value is None:
            return None
        value = round(self.value, 12)  # so that 0.1 + 0.2 is not above 0.3
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)


class StoredEvaluation(Struct, frozen=True, omit_defaults=True):
    """A score, a judge's decision or a search that is kept with its run, in a stored format."""

    question: str  # one of the names above, or the digest of a score's definition
    score: str = ""  # its name
    value: float | None = None
    higher_is_better: bool = True
    verdict: str | None = None
    at_span: str | None = None  # of the step that a cause or a search names
    judge: str | None = None  # the model that decided
    reason: str | None = None
    steps: str = ""  # a digest of the steps that the run had then
    made_ns: int = 0
    bisection: Bisection | None = None

    def to_span(self, run: Run) -> Span:
        """Return the redacted span to store. It has the run's time, and so is pruned with it."""
        root = run.spans[0]
        span = Span(
            root.trace_id,
            os.urandom(8).hex(),
            root.span_id,
            "evaluation",
            self.score or self.question,
            root.start_ns,
            root.start_ns,
            run_id=root.run_id,
            case_id=root.case_id,
            trial=root.trial,
            dialect=NATIVE_DIALECT,
            output_json=dump(self.reason) if self.reason else None,
        )
        get_default_redactor().span(span)
        # These hold no prose, and redaction could take a digest or a time for a secret.
        facts = replace(self, score=self.score and span.name, reason=None)
        facts = replace(facts, steps=_digest_steps(run), made_ns=time.time_ns())
        span.attributes_json = dump({EVALUATION: facts})
        return span


def read_evaluations(run: Run) -> dict[str, StoredEvaluation]:
    """Return the newest evaluation of each question. One from before a late step does not count."""
    found, steps = [], _digest_steps(run)
    for span in run.evaluations:
        with suppress(msgspec.ValidationError):
            stored = msgspec.convert(span.attributes.get(EVALUATION), StoredEvaluation)
            if stored.steps == steps:
                found.append(replace(stored, reason=as_text(span.output) or None))
    return {each.question: each for each in sorted(found, key=attrgetter("made_ns"))}


def _digest_steps(run: Run) -> str:
    return digest_json(sorted(span.span_id for span in run.spans if span.kind in STEP_KINDS), 8)


def read_imported_scores(run: Run) -> dict[str, ScoreResult]:
    """Return other tools' scores. Each is the mean of the newest result on each of its spans."""
    newest = {(span.name, span.parent_id): span for span in run.evaluations if is_imported(span)}
    by_name = defaultdict(list)
    for (name, _), span in sorted(newest.items(), key=lambda item: item[0][0]):
        by_name[name].append(_read_imported_score(span))
    scores = {}
    for name, results in by_name.items():
        values = [each.value for each in results if each.value is not None]
        lowest = min(results, key=lambda each: (each.value is not None, each.value or 0))
        # A mean without the results that failed would flatter the run.
        mean = None if lowest.value is None else sum(values) / len(values)
        scores[name] = ScoreResult(mean, lowest.reason, is_imported=True)
    return scores


def _read_imported_score(span: Span) -> ScoreResult:
    attributes, reason = span.attributes, truncate_text(as_text(span.output), MAX_REASON_CHARS)
    value, label = attributes.get(SCORE_VALUE), as_text(attributes.get(SCORE_LABEL))
    if error := attributes.get(ERROR_TYPE):
        return ScoreResult(None, f"its evaluator failed with {as_text(error)}")
    if isinstance(value, int | float) and abs(value) <= MAX_MAGNITUDE:
        return ScoreResult(float(value), reason or None)
    if (value := _VALUE_BY_LABEL.get(label.lower())) is not None:
        return ScoreResult(value, reason or None)
    return ScoreResult(
        None, f"it has no number, only the label {label}" if label else "it is empty"
    )
