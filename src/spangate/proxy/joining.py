"""Joins the proxy's spans with the agent's own, so that each call is one step.

The proxy saw exactly what a model was sent and said, so its span is the step, and the agent's span
around it becomes mere structure. Only the agent saw a tool run, so there its span is the step.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from typing import Final

from spangate.assembly.duplicates import get_instrumentation, is_random_id
from spangate.assembly.merging import USAGE_FIELDS
from spangate.assembly.span_tree import SpanTree, span_sort_key
from spangate.assembly.tool_call_index import ToolCallIndex
from spangate.assembly.tool_call_recovery import ANSWER_TOOLS
from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.trajectory import STEP_KINDS, Span

_CLOCK_SLACK_NS: Final = 2_000_000  # JavaScript's clock counts whole milliseconds
_RESULT_FIELDS: Final = (
    *("fault", "ok", "error_code", "error_message", "result_clean"),
    *("output_json", "output_cut", "output_digest"),
)


def join_spans(own: Sequence[Span], proxied: Sequence[Span]) -> list[Span]:
    """Return the agent's spans, and those of the proxy's that add a step. Both are changed."""
    model_calls = sorted((s for s in proxied if s.kind == "model"), key=span_sort_key)
    _absorb_model_spans(own, model_calls)
    # Where the proxy could not read a reply, the agent's span of it says more.
    model_calls = [call for call in model_calls if call.ok is not None or call.parent_id is None]
    tool_calls = [span for span in proxied if span.kind == "tool"]
    return [*own, *model_calls, *_select_tool_calls(own, model_calls, tool_calls)]


def _absorb_model_spans(own: Sequence[Span], calls: list[Span]) -> None:
    """Put each call under the agent's spans of it, which then are no model calls themselves."""
    tree = SpanTree(own)
    around = tree.find_nearest(lambda span: span.kind in ("model", "tool"))
    wrappers = {id(around[id(s)]) for s in own if s.kind == "model" and id(s) in around}
    groups: defaultdict[Hashable, list[Span]] = defaultdict(list)
    for span in sorted(own, key=span_sort_key):
        if span.kind == "model" and id(span) not in wrappers:
            groups[get_instrumentation(span)].append(span)
    for spans in groups.values():
        for call, span in list(_pair_by_time(calls, spans)):
            call.parent_id = call.parent_id or span.span_id
            outer: Span | None = span
            while outer and outer.kind == "model" and call.ok is not None:
                _absorb(call, outer)
                outer = around.get(id(outer))


def _absorb(call: Span, span: Span) -> None:
    """Give a call the usage that only the agent's span has, and take from that all it repeats."""
    for field in USAGE_FIELDS:
        if call.ok and getattr(call, field) is None:
            setattr(call, field, getattr(span, field))
    for field in (*USAGE_FIELDS, "input_json", "output_json", "history", "schema_json"):
        setattr(span, field, None)
    span.asked_ids = span.asked_names = span.answered_ids = span.answered_codes = ()
    span.kind, span.input_digest, span.output_digest = "other", None, None


def _pair_by_time(calls: list[Span], spans: list[Span]) -> Iterator[tuple[Span, Span]]:
    """Yield each call with the span of one instrumentation during which it began, if there is one.

    One span may hold several calls, as when the client tried again. The latest call comes first,
    since that is the one that the span describes.
    """
    running: list[Span] = []
    upcoming, paired = sorted(spans, key=_get_end), set[int]()
    for call in reversed(calls):
        start_ns = call.start_ns or 0
        while upcoming and _get_end(upcoming[-1]) + _CLOCK_SLACK_NS >= start_ns:
            running.append(upcoming.pop())
        running = [span for span in running if (span.start_ns or 0) - _CLOCK_SLACK_NS <= start_ns]
        ranks = {
            (not _have_same_id(call, s), id(s) in paired, abs(_get_end(s) - _get_end(call)), n): s
            for n, s in enumerate(running)
            if not _are_different_calls(call, s)
        }
        if ranks:
            paired.add(id(span := ranks[min(ranks)]))
            yield call, span


def _get_end(span: Span) -> int:
    return span.end_ns or 2**63  # it never ended


def _have_same_id(call: Span, span: Span) -> bool:
    ids = {call.response_id, *call.asked_ids} & {span.response_id, *span.asked_ids}
    return any(ids)


def _are_different_calls(call: Span, span: Span) -> bool:
    """Return whether a span is of a call that went past the proxy at the same time."""
    has_ids = is_random_id(call.response_id or "") and is_random_id(span.response_id or "")
    counts = {call.output_tokens, span.output_tokens}
    return has_ids and not _have_same_id(call, span) and len(counts) == 2 and all(counts)


def _select_tool_calls(
    own: Sequence[Span], model_calls: list[Span], calls: list[Span]
) -> Iterator[Span]:
    """Yield the tool calls of which the agent has no span. The others add to the agent's.

    A call is left out where the agent's spans suggest that it never ran. Assembly decides that,
    from the model's messages.
    """
    by_model: defaultdict[str | None, deque[Span]] = defaultdict(deque)
    for call in calls:
        by_model[call.parent_id].append(call)
    traced_names = {span.name.removesuffix(".run") for span in own}
    has_wrapped_tools = any(s.kind == "tool" and s.dialect == NATIVE_DIALECT for s in own)
    steps = sorted((s for s in (*own, *model_calls) if s.kind in STEP_KINDS), key=span_sort_key)
    for request in ToolCallIndex(steps).requests:
        unpaired = by_model[request.requester.span_id]
        if request.is_run_by_provider or not (unpaired and unpaired[0].name == request.name):
            continue
        call = unpaired.popleft()
        is_blocked = call.error_code == "BLOCKED" and call.output_json is None
        needs_result = has_wrapped_tools or call.name.startswith(ANSWER_TOOLS)
        has_run = call.output_json is not None or not needs_result
        if request.tool_span and not is_blocked:
            _add_to_own_span(request.tool_span, call)
        elif is_blocked or call.fault or (has_run and call.name not in traced_names):
            yield call


def _add_to_own_span(span: Span, call: Span) -> None:
    """Give a framework's span what the proxy knew from the raw arguments, and what it injected."""
    if span.dialect != NATIVE_DIALECT:
        span.cleared_patterns, span.resource = call.cleared_patterns, span.resource or call.resource
    for field in _RESULT_FIELDS if call.fault else ():
        setattr(span, field, getattr(call, field))
