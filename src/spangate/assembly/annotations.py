"""Gives runs what was said about them afterwards: feedback, reviews, scores and decisions.

These spans come from other processes, before or after the run's own, and are no part of it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from msgspec.structs import replace

from spangate.assembly.sessions import find_interval
from spangate.dialects.evaluation_events import IMPORTED_DIALECT
from spangate.stored_names import MAX_RATING, RATING, UNDONE
from spangate.trajectory import Run, Span, find_named_trace

ANNOTATION_KINDS: Final = frozenset({"feedback", "review", "evaluation"})


def annotate_runs(runs: Iterable[Run], annotations: Iterable[Span]) -> Iterator[Run]:
    """Yield each run with the annotations that are about it. Those about no run are left out."""
    runs = list(runs)
    unique = {(span.trace_id, span.span_id): span for span in annotations}
    targets, by_run = _Targets(runs), defaultdict[int, list[Span]](list)
    for span in sorted(unique.values(), key=lambda span: (span.start_ns or 0, span.span_id)):
        if run := targets.find(span):
            by_run[id(run)].append(span)
    return (_annotate(run, by_run[id(run)]) if id(run) in by_run else run for run in runs)


def is_imported(evaluation: Span) -> bool:
    """Return whether another tool made this evaluation."""
    return evaluation.dialect == IMPORTED_DIALECT


def list_all_spans(run: Run) -> list[Span]:
    """Return a run's own spans, and then its annotations."""
    return [*run.spans, *run.feedback, *run.reviews, *run.evaluations]


class _Targets:
    """Finds the run that an annotation is about."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._by_id = {run.run_id: run for run in runs}
        self._by_root = {(run.spans[0].trace_id, run.spans[0].span_id): run for run in runs}
        self._by_trace = defaultdict[str, list[Run]](list)
        for run in runs:
            for trace_id in {span.trace_id for span in run.spans}:
                self._by_trace[trace_id].append(run)

    def find(self, span: Span) -> Run | None:
        if span.kind != "evaluation":
            name = span.run_id or span.trace_id
            return self._by_id.get(name) or self._find_last(find_named_trace(name))
        if not is_imported(span):
            return self._by_root.get((span.trace_id, span.parent_id or ""))
        for run in self._by_trace.get(span.trace_id, ()):
            if any(each.span_id == span.parent_id for each in run.spans):
                return run
        return self._find_last(span.trace_id)

    def _find_last(self, trace_id: str) -> Run | None:
        """Of several runs in a trace, the user saw the answer of the one that ended last."""
        runs = self._by_trace.get(trace_id, ())
        return max(runs, key=lambda run: (find_interval(run)[1], run.run_id), default=None)


def _annotate(run: Run, spans: Sequence[Span]) -> Run:
    feedback, undone, rating = [s for s in spans if s.kind == "feedback"], run.undone, run.rating
    for attributes in (span.attributes for span in feedback):
        if isinstance(flag := attributes.get(UNDONE), bool):
            undone = flag
        if isinstance(number := attributes.get(RATING), int | float) and abs(number) <= MAX_RATING:
            rating = float(number)
    return replace(
        run,
        feedback=[*run.feedback, *feedback],
        reviews=[*run.reviews, *(span for span in spans if span.kind == "review")],
        evaluations=[*run.evaluations, *(span for span in spans if span.kind == "evaluation")],
        undone=undone,
        rating=rating,
    )
