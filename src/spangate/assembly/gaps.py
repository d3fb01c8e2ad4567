"""Finds the signs that part of a run's record is missing. A run with such a gap never passes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from spangate import stored_names
from spangate.assembly.span_tree import SpanTree
from spangate.jsonutil import Json
from spangate.trajectory import WORK_KINDS, Span, Step


def find_recorded_gaps(root: Span) -> list[str]:
    """Return what a reader found to be missing from the record that it made this root of."""
    if not root.dropped:
        return []
    reasons = root.attributes.get(stored_names.GAPS)
    is_explained = reasons and isinstance(reasons, list)
    return list(map(str, reasons or ())) if is_explained else ["a part of its record is missing"]


def find_span_gaps(tree: SpanTree, root: Span) -> list[str]:
    """Return what the links and numbers of a traced run's spans show to be missing, in words."""
    gaps = []
    has_run_id = has_dropped = has_unfinished = False
    numbers_by_process: defaultdict[str, set[int]] = defaultdict(set)
    for span in tree.spans:
        if span.run_id:
            has_run_id = True
            if span.process and span.sequence is not None:
                numbers_by_process[span.process].add(span.sequence)
        elif span.end_ns is None and span.start_ns and span.dialect:
            has_unfinished = True
        if span.dropped and span.dialect:
            has_dropped = True
    if has_run_id and root.kind != "run":
        gaps.append("the run never ended, or its root span was lost")
    elif (len(tree.tops) != 1 or tree.tops[0].parent_id) and _has_orphans(tree, root):
        gaps.append("a span's parent never arrived")
    if has_run_id and (lost := sum(max(n) + 1 - len(n) for n in numbers_by_process.values())):
        gaps.append(f"{lost} of its spans never arrived")
    if has_unfinished:
        gaps.append("it was exported before all of its spans had ended")
    if has_dropped:
        gaps.append("the sender dropped spans, attributes or events")
    return gaps


def add_run_gaps(
    gaps: list[str],
    root: Span,
    spans: Sequence[Span],
    steps: Sequence[Step],
    facts: Mapping[str, Json],
) -> None:
    """Add to `gaps` what the run's last step, and its root's counts, show to be missing."""
    # With no span around the calls, only the last call shows whether the run came to an end.
    if root.kind in WORK_KINDS and _is_call_without_result(steps[-1]):
        gaps.append("it ends with a tool call that has no result")
    if not gaps and _has_fewer_than_counted(spans, facts):
        gaps.append("some of its spans never arrived")
    if (strays := facts.get(stored_names.STRAY_CALLS)) and isinstance(strays, list):
        gaps.append(
            f"a worker outside any run called {', '.join(map(str, strays))} meanwhile, perhaps for "
            "this run; hand it the run's context, as ThreadPoolExecutor does"
        )


def _is_call_without_result(step: Step) -> bool:
    return step.kind == "tool" and step.ok is None and step.output_digest is None


def _has_fewer_than_counted(spans: Sequence[Span], facts: Mapping[str, Json]) -> bool:
    """A root says how many other spans its run had, and how many were a framework's tool calls."""
    count = facts.get(stored_names.SPAN_COUNT)
    if isinstance(count, (int, float)) and len(spans) <= count:
        return True
    count = facts.get(stored_names.FOREIGN_CALLS)
    return isinstance(count, (int, float)) and count > sum(
        span.kind == "tool" and span.sequence is None for span in spans
    )


def _has_orphans(tree: SpanTree, root: Span) -> bool:
    """A missing parent is fine above all of a trace's work, as it may be another service's."""
    tops = tree.find_outermost(lambda span: True)
    if len(tops) < len(tree.spans):  # the others form a cycle
        return True
    agents = tree.find_outermost(lambda span: span.kind == "agent")
    work = [span for span in tree.spans if span.kind in WORK_KINDS]
    # Agents under an application's own spans are complete, whatever else relayed the request.
    all_in_agents = all(id(span) in agents and not tops[id(span)].dialect for span in work)
    tops_by_trace: defaultdict[str, dict[int, Span]] = defaultdict(dict)
    for span in work if all_in_agents and root.kind != "run" else tree.spans:
        top = tops[id(span)]
        # Our own spans are numbered, which says for certain whether one is missing.
        if span.dialect and (not top.process or top is root):
            tops_by_trace[top.trace_id][id(top)] = top
    return any(_are_orphans(list(own.values())) for own in tops_by_trace.values())


def _are_orphans(tops: list[Span]) -> bool:
    if len({top.parent_id for top in tops}) > 1:
        return True
    if tops[0].parent_id is None or all(top.remote_parent or top.kind == "agent" for top in tops):
        return False
    # A span is sent when it ends, so the steps of an agent that was killed have no parent.
    return len(tops) > 1 or tops[0].kind in WORK_KINDS
