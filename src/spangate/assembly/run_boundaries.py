"""Decides which spans make up each run: a run may span several traces, and a trace hold several."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Final

from msgspec.structs import replace

from spangate.assembly.log_records import merge_log_records
from spangate.assembly.span_tree import SpanTree, span_sort_key
from spangate.assembly.trace_links import link_traces
from spangate.dialects.raw_span import PARTIAL_SUFFIX
from spangate.stored_names import REVISION, SPAN_COUNT
from spangate.trajectory import WORK_KINDS, Span, find_outdated_spans

_get_start: Final = attrgetter("start_ns")


def group_by_run(spans: Iterable[Span]) -> Iterator[tuple[str, list[Span]]]:
    """Yield each run's id and spans, with each span once. All are in order of time."""
    traces = _collect_traces(spans)
    if len(traces) > 1:
        for trace_id, group_id in link_traces(list(traces.values())).items():
            if trace_id != group_id:
                traces[group_id] += traces.pop(trace_id)
    groups = list(traces.values())
    for group in groups:
        _sort_by_time(group)
    groups.sort(key=lambda group: (group[0].start_ns or 0, group[0].trace_id))
    for group in groups:
        yield from _split_group(group)


def _collect_traces(spans: Iterable[Span]) -> dict[str, list[Span]]:
    """Return each trace's spans, without copies, and with log records merged into their calls."""
    unique: defaultdict[str, dict[str, Span]] = defaultdict(dict)
    with_logs, revised = set(), set()
    for span in spans:
        trace = unique[span.trace_id]
        if (span.dropped or span.end_ns is None) and span.span_id.endswith(PARTIAL_SUFFIX):
            span = replace(span, span_id=span.span_id.removesuffix(PARTIAL_SUFFIX))
        if (copy := trace.setdefault(span.span_id, span)) is not span and copy != span:
            trace[span.span_id] = max(copy, span, key=_rank_copy)
        if span.kind == "log":
            with_logs.add(span.trace_id)
        elif span.kind == "run" and REVISION in (span.attributes_json or ""):
            revised.add(span.trace_id)
    traces = {trace_id: list(trace.values()) for trace_id, trace in unique.items()}
    for trace_id in revised:
        if outdated := set(map(id, find_outdated_spans(traces[trace_id]))):
            traces[trace_id] = [span for span in traces[trace_id] if id(span) not in outdated]
    for trace_id in with_logs:
        traces[trace_id] = merge_log_records(traces[trace_id])
        if not traces[trace_id]:
            del traces[trace_id]
    return traces


def _rank_copy(span: Span) -> tuple[bool, int, int, str]:
    """Rank copies of a span, which may be unfinished, cut or pruned, and never by arrival."""
    payloads = ((span.input_text, span.input_cut), (span.output_json, span.output_cut))
    whole = sum(bool(text) and not is_cut for text, is_cut in payloads)
    has_ended = span.end_ns is not None and not span.dropped
    return has_ended, whole, sum(len(text or "") for text, _ in payloads), repr(span)


def _sort_by_time(spans: list[Span]) -> None:
    starts = set(map(_get_start, spans))
    has_ties = len(starts) < len(spans) or None in starts
    spans.sort(key=span_sort_key if has_ties else _get_start)  # which is several times quicker


def _split_group(spans: list[Span]) -> Iterator[tuple[str, list[Span]]]:
    """Yield the runs in a group of linked traces. One without a run id is named for its trace."""
    run_ids = {span.run_id for span in spans}
    if len(run_ids) > 1:
        by_run_id = _split_by_run_id(spans)
        spans = by_run_id.pop(None, [])
        yield from ((run_id, own) for run_id, own in by_run_id.items() if run_id)
    elif run_id := run_ids.pop():
        yield run_id, spans
        return
    if not _has_work(spans):
        # A root that counts its trace's spans was exported as a run, though without its calls.
        roots = (span for span in spans if span.dialect and not span.parent_id)
        if any(SPAN_COUNT in (root.attributes_json or "") for root in roots):
            yield spans[0].trace_id, spans
        return
    trace_id, tasks = spans[0].trace_id, _split_by_task(spans)
    if len(tasks) == 1:
        yield trace_id, spans
    else:
        yield from ((f"{trace_id}-{number}", task) for number, task in enumerate(tasks, 1))


def _split_by_run_id(spans: list[Span]) -> dict[str | None, list[Span]]:
    """A framework's span belongs to the run above it or, failing that, the one then under way."""
    nearest = SpanTree(spans).find_nearest(lambda span: span.run_id)
    starts: dict[str, int] = {}
    for span in spans:
        if span.run_id:
            starts.setdefault(span.run_id, span.start_ns or 0)
    ends = {span.run_id: span.end_ns for span in spans if span.kind == "run"}
    run_ids, start_times = list(starts), list(starts.values())
    by_run_id = defaultdict(list)
    for span in spans:
        run_id = nearest.get(id(span), span).run_id if span.run_id is None else span.run_id
        if run_id is None and span.dialect:
            latest = run_ids[max(bisect_right(start_times, span.start_ns or 0) - 1, 0)]
            end = ends.get(latest)
            if end is None or starts[latest] <= (span.start_ns or 0) <= end:
                run_id = latest
        by_run_id[run_id].append(span)
    return by_run_id


def _split_by_task(spans: list[Span]) -> list[list[Span]]:
    """A batch job or a test session may run many tasks under one span of its own."""
    cases = {span.case_id for span in spans if span.case_id is not None}
    if len(cases) > 1:
        heads = SpanTree(spans).find_outermost(lambda span: span.case_id)
        return _split_by_key(spans, {key: head.case_id for key, head in heads.items()})
    if spans[0].dialect or sum(span.kind == "agent" for span in spans) < 2:
        return [spans]
    if cases and any(span.case_id and not span.dialect for span in spans):  # turns of one test
        return [spans]
    # Different agents in a row are one pipeline. The same agent, called again, has a new task.
    heads = SpanTree(spans).find_outermost(lambda span: span.dialect)
    work_heads = [heads.get(id(span), span) for span in spans if span.kind in WORK_KINDS]
    distinct = {(head.kind, head.name, head.trace_id) for head in work_heads}
    if len(distinct) > 1 or work_heads[0].kind != "agent":
        return [spans]
    return _split_by_key(spans, {key: head.span_id for key, head in heads.items()})


def _split_by_key(spans: list[Span], task_keys: dict[int, str | None]) -> list[list[Span]]:
    by_key = defaultdict(list)
    for span in spans:
        by_key[task_keys.get(id(span))].append(span)
    tasks = list(filter(_has_work, by_key.values()))
    if len(tasks) < 2:
        return [spans]
    # Each task keeps the spans above it, for their labels and so that no parent is missing.
    tree = SpanTree(spans)
    return [
        [*(s for s in tree.find_ancestors(t[0]) if s.kind not in WORK_KINDS), *t] for t in tasks
    ]


def _has_work(spans: list[Span]) -> bool:
    return any(span.kind in WORK_KINDS for span in spans)
