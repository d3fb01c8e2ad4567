"""Builds a run's steps: each call once, in order, numbered, and parallel calls in one turn."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from msgspec.structs import astuple

from spangate.assembly.merging import merge_duplicates
from spangate.assembly.span_tree import SpanTree
from spangate.assembly.tool_call_index import RequestedCall, ToolCallIndex
from spangate.assembly.tool_call_recovery import recover_tool_calls
from spangate.dialects.attributes import as_dict
from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.dialects.tool_spans import is_schema
from spangate.jsonutil import dump
from spangate.trajectory import STEP_KINDS, Span, Step


def build_recorded_steps(spans: list[Span]) -> list[Step]:
    """Return the steps of a transcript or a log, whose reader has already put them in order."""
    calls = sorted(
        [span for span in spans if span.kind in STEP_KINDS], key=lambda s: s.sequence or 0
    )
    models = {span.span_id: span for span in calls if span.kind == "model"}
    requesters = {id(span): models[span.parent_id] for span in calls if span.parent_id in models}
    return _number_steps(calls, requesters, trust_times=False)


def build_traced_steps(tree: SpanTree, gaps: list[str]) -> list[Step]:
    """Return the steps among a tree's spans, and add what they show to be missing to `gaps`."""
    spans = merge_duplicates([span for span in tree.spans if span.kind in STEP_KINDS], tree)
    index = ToolCallIndex(spans)
    if index.has_unrequested_results:
        gaps.append("it has the result of a tool call that is not in it")
    if not index.requests:
        return _number_steps(spans, {}, trust_times=True)
    calls, requests = spans, index.by_tool_span
    if not index.is_fully_traced():
        if any(not (request.tool_span or request.name) for request in index.requests):
            gaps.append("a model asked for tools that the trace does not name")
        calls, requests = recover_tool_calls(spans, index, tree.spans)
    if len(calls) > len(spans) or len({span.start_ns for span in spans}) < len(spans):
        calls = _break_ties(calls, requests, spans)
    requesters = {key: request.requester for key, request in requests.items()}
    return _number_steps(calls, requesters, trust_times=True)


def _break_ties(
    calls: list[Span], requests: Mapping[int, RequestedCall], traced: list[Span]
) -> list[Span]:
    """Sort by start time, then by the model call that made the request, then by request."""
    positions = {id(span): position for position, span in enumerate(traced)}

    def key(numbered: tuple[int, Span]) -> tuple[int, int, int]:
        position, span = numbered
        if request := requests.get(id(span)):
            return span.start_ns or 0, positions[id(request.requester)], request.position
        return span.start_ns or 0, position, -1

    return [span for _, span in sorted(enumerate(calls), key=key)]


def _number_steps(
    spans: list[Span], requesters: Mapping[int, Span], *, trust_times: bool
) -> list[Step]:
    """Make a step of each span. Tool calls that one model call requested share a turn."""
    steps = []
    next_turn = 1
    turn_by_requester: dict[int, int] = {}
    latest_model = None
    running: dict[str | None, Step] = {}  # by parent id, the tool call that ends last
    for number, span in enumerate(spans, 1):
        step = Step(*astuple(span))
        step.number, step.turn = number, next_turn
        if span.kind == "tool":
            requester = requesters.get(id(span))
            if not requester and latest_model and _must_have_requested(latest_model, span):
                requester = latest_model
            if requester:
                step.turn = turn_by_requester.setdefault(id(requester), next_turn)
            elif trust_times:
                _share_turn_if_parallel(step, running)
            model = requester or latest_model
            if model and model.schema_json and not span.schema_json:
                step.schema_json = _split_schemas(model.schema_json).get(span.name)
        elif span.kind == "model":
            latest_model = span
        if step.turn == next_turn:
            next_turn += 1
        steps.append(step)
    return steps


def _must_have_requested(model: Span, tool: Span) -> bool:
    """If a model's output is unknown, a call id on the next tool shows that the model asked."""
    is_unknown = model.output_json is None and model.output_digest is None and not model.asked_ids
    return is_unknown and tool.call_id is not None and model.dialect != NATIVE_DIALECT


def _share_turn_if_parallel(step: Step, running: dict[str | None, Step]) -> None:
    """Calls under one parent that overlap in time were issued together."""
    other = running.setdefault(step.parent_id, step)
    if other is not step and step.start_ns and step.start_ns < (other.end_ns or 0):
        step.turn = other.turn
    if (step.end_ns or 0) >= (other.end_ns or 0):
        running[step.parent_id] = step


@lru_cache(maxsize=64)
def _split_schemas(tools_json: str) -> dict[str, str]:
    """Return the schema of each tool that a model was offered, by the tool's name."""
    return {
        name: dump(schema)
        for name, schema in as_dict(tools_json).items()
        if is_schema(as_dict(schema))
    }
