"""Builds runs from spans that come in any order, with duplicates, from any number of sources."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from msgspec.structs import replace

from spangate import stored_names
from spangate.assembly import run_fields
from spangate.assembly.gaps import add_run_gaps, find_recorded_gaps, find_span_gaps
from spangate.assembly.run_boundaries import group_by_run
from spangate.assembly.span_tree import SpanTree
from spangate.assembly.steps import build_recorded_steps, build_traced_steps
from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.jsonutil import Json, dump
from spangate.trajectory import WORK_KINDS, Kind, Run, Span

# By the trace id and span id of their run's root, and then by their own span id.
_Evaluations: TypeAlias = dict[tuple[str, str | None], dict[str, Span]]


def assemble_runs(spans: Iterable[Span]) -> Iterator[Run]:
    """Yield the runs among these spans, the earliest first. The spans are not changed."""
    spans = list(spans)
    if not (evaluations := group_evaluations(spans)):
        return _build_runs(spans)
    return add_evaluations(_build_runs(s for s in spans if s.kind != "evaluation"), evaluations)


def group_evaluations(spans: Iterable[Span]) -> _Evaluations:
    """Return the stored scores and decisions among these spans, each once."""
    evaluations: _Evaluations = defaultdict(dict)
    for span in spans:
        if span.kind == "evaluation":
            evaluations[span.trace_id, span.parent_id].setdefault(span.span_id, span)
    return evaluations


def add_evaluations(runs: Iterable[Run], evaluations: _Evaluations) -> Iterator[Run]:
    """Yield each run with the evaluations whose parent is its root."""
    for run in runs:
        own = evaluations.get((run.spans[0].trace_id, run.spans[0].span_id))
        yield replace(run, evaluations=list(own.values())) if own else run


def _build_runs(spans: Iterable[Span]) -> Iterator[Run]:
    for run_id, own_spans in group_by_run(spans):
        kinds = {span.kind for span in own_spans}
        if kinds != {"feedback"}:
            yield _build_run(run_id, own_spans, kinds)


def _build_run(run_id: str, spans: list[Span], kinds: set[Kind]) -> Run:
    tree = SpanTree(spans)
    root = _find_first(spans, "run") if "run" in kinds else _choose_root(tree)
    if root.kind == "run" and root.process is None and root.dialect != NATIVE_DIALECT:
        # A reader made it from a transcript, a log or a row of results.
        gaps = find_recorded_gaps(root)
        steps = build_recorded_steps(spans)
    else:
        gaps = find_span_gaps(tree, root)
        steps = build_traced_steps(tree, gaps)
    if root is not spans[0]:
        spans = [root, *[span for span in spans if span is not root]]
    facts = run_fields.collect_facts(root, tree)
    if root.kind != "run" and not root.run_id and "model" not in kinds:
        spans = [_mark_unknown_calls(root, spans), *spans[1:]]
    add_run_gaps(gaps, root, spans, steps, facts)
    answer, answer_lost = run_fields.read_answer(root, steps, tree)
    start_ns, duration_s = run_fields.read_times(root, spans)
    case_id, trial, session = run_fields.read_identity(spans)
    acceptance = facts.get(stored_names.ACCEPTANCE)
    return Run(
        run_id=run_id,
        steps=steps,
        tool_calls=[step for step in steps if step.kind == "tool"],
        spans=spans,
        case_id=case_id,
        trial=trial,
        session=session,
        labels=run_fields.read_labels(facts, root, steps),
        start_ns=start_ns,
        duration_s=_as_number(facts.get(stored_names.DURATION_S), duration_s),
        gaps=gaps,
        crashed=run_fields.has_crashed(root, steps, spans),
        exhausted=facts.get(stored_names.EXHAUSTED) is True,
        goal=run_fields.read_goal(root, steps),
        answer=answer,
        answer_lost=answer_lost,
        claim=_read_last_flag(spans, "finish", stored_names.CLAIM) if "finish" in kinds else None,
        undone=(
            _read_last_flag(spans, "feedback", stored_names.UNDONE) if "feedback" in kinds else None
        ),
        reward=_as_number(facts.get(stored_names.REWARD)),
        recorded_pass=_as_flag(facts.get(stored_names.RECORDED_PASS)),
        recorded_cost=run_fields.read_recorded_cost(root, steps),
        usage_totals=run_fields.find_usage_totals(steps, tree)
        if kinds & {"agent", "usage"}
        else (),
        critical=facts.get(stored_names.CRITICAL) is True,
        acceptance=tuple(map(str, acceptance)) if isinstance(acceptance, list) else (),
        expectation=_find_first(spans, "expectation") if "expectation" in kinds else None,
    )


def _mark_unknown_calls(root: Span, spans: Sequence[Span]) -> Span:
    """Return the root of another library's trace without model calls, with what that hides."""
    if not any(span.kind in WORK_KINDS for span in spans):
        fact = stored_names.PATH_UNKNOWN
    elif any(span.kind == "agent" and span.input_tokens for span in spans):
        fact = stored_names.MODEL_CALLS_UNKNOWN  # its tokens show that there were some
    else:
        return root
    return replace(root, attributes_json=dump({**root.attributes, fact: True}))


def _choose_root(tree: SpanTree) -> Span:
    """Return the root of a run that has none of ours.

    That is the agent or chain above the work, else the application's span, else the first call.
    """
    if len(tree.tops) == 1 and tree.tops[0].dialect:
        return tree.tops[0]
    work = [span for span in tree.spans if span.kind in WORK_KINDS] or tree.spans
    outermost = tree.find_outermost(lambda span: span.dialect)
    # A call with no parent may be a duplicate in a trace of its own, so it is not considered.
    heads = [outermost.get(id(span), span) for span in work if span.parent_id]
    if heads and heads[0].kind not in WORK_KINDS and all(head is heads[0] for head in heads):
        return heads[0]
    roots = (top for top in tree.tops if top.kind not in WORK_KINDS and not top.parent_id)
    return next(roots, None) or (tree.find_ancestors(work[0]) or work)[0]


def _find_first(spans: Sequence[Span], kind: Kind) -> Span:
    return next(span for span in spans if span.kind == kind)


def _read_last_flag(spans: Sequence[Span], kind: Kind, key: str) -> bool | None:
    flags = (_as_flag(span.attributes.get(key)) for span in reversed(spans) if span.kind == kind)
    return next((flag for flag in flags if flag is not None), None)


def _as_flag(value: Json) -> bool | None:
    return value if isinstance(value, bool) else None


def _as_number(value: Json, default: float | None = None) -> float | None:
    return float(value) if isinstance(value, (int, float)) else default
