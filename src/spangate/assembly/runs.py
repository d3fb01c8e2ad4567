"""Builds runs from spans that come in any order, with duplicates, from any number of sources."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap

from msgspec.structs import replace

from spangate import stored_names
from spangate.assembly import run_fields
from spangate.assembly.annotations import ANNOTATION_KINDS, annotate_runs
from spangate.assembly.gaps import add_run_gaps, find_recorded_gaps, find_span_gaps
from spangate.assembly.run_boundaries import group_by_run
from spangate.assembly.span_tree import SpanTree
from spangate.assembly.steps import build_recorded_steps, build_traced_steps
from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.jsonutil import Json, dump
from spangate.trajectory import WORK_KINDS, Kind, Run, Span


def assemble_runs(spans: Iterable[Span]) -> Iterator[Run]:
    """Yield the runs among these spans, the earliest first. The spans are not changed."""
    spans = list(spans)
    if not (annotations := [span for span in spans if span.kind in ANNOTATION_KINDS]):
        return starmap(_build_run, group_by_run(spans))
    own = (span for span in spans if span.kind not in ANNOTATION_KINDS)
    return annotate_runs(starmap(_build_run, group_by_run(own)), annotations)


def _build_run(run_id: str, spans: list[Span]) -> Run:
    tree, kinds = SpanTree(spans), {span.kind for span in spans}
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
        claim=_read_claim(spans) if "finish" in kinds else None,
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


def _read_claim(spans: Sequence[Span]) -> bool | None:
    finishes = (span for span in reversed(spans) if span.kind == "finish")
    flags = (_as_flag(span.attributes.get(stored_names.CLAIM)) for span in finishes)
    return next((flag for flag in flags if flag is not None), None)


def _as_flag(value: Json) -> bool | None:
    return value if isinstance(value, bool) else None


def _as_number(value: Json, default: float | None = None) -> float | None:
    return float(value) if isinstance(value, (int, float)) else default
