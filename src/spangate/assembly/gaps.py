"""What shows that part of a run's record never arrived."""

from __future__ import annotations

from collections import defaultdict

from spangate.assembly.span_tree import SpanTree
from spangate.trajectory import WORK_KINDS, Span


def gaps_in(tree: SpanTree, root: Span) -> list[str]:
    gaps = []
    ours = dropped = False
    numbers: defaultdict[str, set[int]] = defaultdict(set)
    for span in tree.spans:
        if span.run_id:
            ours = True
            if span.process and span.sequence is not None:
                numbers[span.process].add(span.sequence)
        if span.dropped and span.dialect:
            dropped = True
    if ours and root.kind != "run":
        gaps.append("the run never ended, or its root span was lost")
    elif (len(tree.tops) != 1 or tree.tops[0].parent_id) and _has_orphans(tree, root):
        gaps.append("a span's parent never arrived")
    if ours and (missing := sum(max(seen) + 1 - len(seen) for seen in numbers.values())):
        gaps.append(f"{missing} of its spans never arrived")
    if dropped:
        gaps.append("the sender dropped spans, attributes or events")
    return gaps


def _has_orphans(tree: SpanTree, root: Span) -> bool:
    """An absent parent is fine above all of a trace's work, since it may be another service's."""
    top_of = tree.outermost(lambda span: True)
    if len(top_of) < len(tree.spans):  # a cycle
        return True
    agents = tree.outermost(lambda span: span.kind == "agent")
    work = [span for span in tree.spans if span.kind in WORK_KINDS]
    # Agents under an application's own spans are whole, whatever else passed the request along.
    whole = all(id(span) in agents and not top_of[id(span)].dialect for span in work)
    by_trace: defaultdict[str, dict[int, Span]] = defaultdict(dict)
    for span in work if whole and root.kind != "run" else tree.spans:
        top = top_of[id(span)]
        # Our own spans are numbered, which says for certain whether one is missing.
        if span.dialect and (not top.process or top is root):
            by_trace[top.trace_id][id(top)] = top
    return any(_are_cut_off(list(tops.values())) for tops in by_trace.values())


def _are_cut_off(tops: list[Span]) -> bool:
    if len({top.parent_id for top in tops}) > 1:
        return True
    if tops[0].parent_id is None or all(top.remote_parent or top.kind == "agent" for top in tops):
        return False
    # A span is sent when it ends, so the steps of a killed agent hang from nothing.
    return len(tops) > 1 or tops[0].kind in WORK_KINDS
