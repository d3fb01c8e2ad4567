"""Parts a group of traces into runs, since one trace may hold several."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

from spangate.assembly.span_tree import SpanTree
from spangate.trajectory import WORK_KINDS, Span


def split(spans: list[Span]) -> Iterator[tuple[str, list[Span]]]:
    """Each run's id and spans. They come, and stay, in order of time."""
    run_ids = {span.run_id for span in spans}
    if len(run_ids) > 1:
        owned = _by_run_id(spans)
        spans = owned.pop(None, [])
        yield from ((run_id, rows) for run_id, rows in owned.items() if run_id)
    elif run_id := run_ids.pop():
        yield run_id, spans
        return
    if WORK_KINDS.isdisjoint([span.kind for span in spans]):
        return
    parts = _tasks(spans)
    if len(parts) == 1:
        yield spans[0].trace_id, spans
    else:
        yield from ((f"{spans[0].trace_id}-{n}", part) for n, part in enumerate(parts, 1))


def _by_run_id(spans: list[Span]) -> dict[str | None, list[Span]]:
    """A framework's span belongs to the run above it or, cut off from that, the one around it."""
    above = SpanTree(spans).nearest(lambda span: span.run_id)
    starts: dict[str, int] = {}
    for span in spans:
        if span.run_id:
            starts.setdefault(span.run_id, span.start_ns or 0)
    ends = {span.run_id: span.end_ns for span in spans if span.kind == "run"}
    run_ids, times = list(starts), list(starts.values())
    owned = defaultdict(list)
    for span in spans:
        run_id = above.get(id(span), span).run_id if span.run_id is None else span.run_id
        if run_id is None and span.dialect:
            latest = run_ids[max(bisect_right(times, span.start_ns or 0) - 1, 0)]
            end = ends.get(latest)
            if end is None or starts[latest] <= (span.start_ns or 0) <= end:
                run_id = latest
        owned[run_id].append(span)
    return owned


def _tasks(spans: list[Span]) -> list[list[Span]]:
    """A batch or a test session may run many tasks under one span of its own."""
    cases = {span.case_id for span in spans} - {None}
    if len(cases) > 1:
        heads = SpanTree(spans).outermost(lambda span: span.case_id)
        return _parted(spans, {key: head.case_id for key, head in heads.items()})
    if spans[0].dialect or sum(span.kind == "agent" for span in spans) < 2:
        return [spans]
    if cases and any(span.case_id and not span.dialect for span in spans):  # turns of one test
        return [spans]
    # Different agents in a row are one pipeline. The same agent, called again, has a new task.
    heads = SpanTree(spans).outermost(lambda span: span.dialect)
    working = [heads.get(id(span), span) for span in spans if span.kind in WORK_KINDS]
    distinct = {(head.kind, head.name, head.trace_id) for head in working}
    if len(distinct) > 1 or working[0].kind != "agent":
        return [spans]
    return _parted(spans, {key: head.span_id for key, head in heads.items()})


def _parted(spans: list[Span], tasks: dict[int, str | None]) -> list[list[Span]]:
    parts = defaultdict(list)
    for span in spans:
        parts[tasks.get(id(span))].append(span)
    working = [part for part in parts.values() if any(span.kind in WORK_KINDS for span in part)]
    if len(working) < 2:
        return [spans]
    # Each keeps the spans above it, for its labels and so that its parent is not missing.
    tree = SpanTree(spans)
    return [
        [*(s for s in tree.lineage(part[0]) if s.kind not in WORK_KINDS), *part] for part in working
    ]
