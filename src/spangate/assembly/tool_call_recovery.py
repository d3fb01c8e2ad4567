"""Recovers tool calls from a model's messages, where a call has no span or its span says less."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Final, cast

from msgspec.structs import replace

from spangate.assembly.duplicates import is_random_id
from spangate.assembly.tool_call_index import RequestedCall, ToolCallIndex
from spangate.dialects.model_messages import (
    MessagePart,
    find_tool_calls,
    find_tool_results,
    iter_input_messages,
    parse_messages,
)
from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.jsonutil import Json, digest_json, dump
from spangate.outcomes import record_result
from spangate.redaction import CUT_MARKER
from spangate.stored_names import ErrorCode
from spangate.trajectory import Span

# The tools by which smolagents and pydantic-ai have the model hand in its answer.
ANSWER_TOOLS: Final = ("final_answer", "final_result")


def recover_tool_calls(
    steps: list[Span], index: ToolCallIndex, all_spans: Sequence[Span]
) -> tuple[list[Span], dict[int, RequestedCall]]:
    """Return the steps with what the messages add, followed by the calls that had no span.

    The second value maps the `id` of each tool call among them to its request.
    """
    recovery = _Recovery(index, all_spans)
    calls, requests = [], {}
    for step in steps:
        if request := index.by_tool_span.get(id(step)):
            step = recovery.complete_span(step, request)
            requests[id(step)] = request
        calls.append(step)
    for step, request in recovery.build_missing_spans(steps):
        requests[id(step)] = request
        calls.append(step)
    return calls, requests


class _Recovery:
    """Reads one run's messages, each model call's at most once."""

    def __init__(self, index: ToolCallIndex, all_spans: Sequence[Span]) -> None:
        self._index = index
        self._all_spans = all_spans
        # By the `id` of a model call: the results in its input, and those in its own output.
        self._sent_results: dict[int, list[MessagePart]] = {}
        self._provider_results: dict[int, list[MessagePart | None]] = {}

    def complete_span(self, tool: Span, request: RequestedCall) -> Span:
        """Return a framework's tool span with what only the messages know."""
        if tool.dialect == NATIVE_DIALECT or tool.kind != "tool" or not request.name:
            return tool
        tool = replace(tool, name=request.name, call_id=tool.call_id or request.call_id or None)
        if not (tool.input_json or "").startswith("{"):
            self._fill_arguments(tool, request)
        if tool.output_json is None and tool.ok is not False:
            self._fill_result(tool, request)
        return tool

    def build_missing_spans(self, steps: list[Span]) -> Iterator[tuple[Span, RequestedCall]]:
        """Yield a span for each request that has none, unless the steps show that it never ran."""
        decorated = {s.name for s in steps if s.kind == "tool" and s.dialect == NATIVE_DIALECT}
        refused = {step.name for step in steps if step.kind == "approval" and not step.ok}
        paused = {step.call_id or step.name for step in steps if step.kind == "pause"}
        traced = decorated | {step.name for step in steps if step.kind == "pause"}
        for request in self._index.requests:
            if request.tool_span or not request.name or self._is_repeat(request):
                continue
            # Where our decorators trace the tools, one with no span and no result was turned down.
            was_stopped = decorated or not paused.isdisjoint([request.call_id, request.name])
            never_ran = request.name in refused or (was_stopped and not request.result_span)
            if never_ran and not request.is_run_by_provider:
                continue
            span = self._build_span(request)
            # Where running it would have left a span, its "result" may be a person's refusal.
            is_traced = request.name in traced or request.requester.scope == "pydantic-ai"
            if span.ok and span.kind == "tool" and is_traced and not request.is_run_by_provider:
                span.ok, span.result_clean, span.output_json = None, False, None
            yield span, request

    def _is_repeat(self, request: RequestedCall) -> bool:
        """A continued run may record its earlier turns again, as part of a model's output."""
        first = self._first_answered.get(request.call_id)
        return (
            first is not None
            and not request.result_span
            and first.requester is not request.requester
            and first.name == request.name
            and is_random_id(request.call_id)
            and self._index.read_arguments(first) == self._index.read_arguments(request)
        )

    @cached_property
    def _first_answered(self) -> dict[str, RequestedCall]:
        """For each call id, the first request that has a span or a result."""
        requests = reversed(self._index.requests)
        return {each.call_id: each for each in requests if each.tool_span or each.result_span}

    def _build_span(self, request: RequestedCall) -> Span:
        """Return a span for a requested call. Its outcome is unknown unless a result shows it."""
        model, result_span = request.requester, request.result_span
        # The span of a streamed response may end only after the next model call has begun.
        times = [model.end_ns or model.start_ns, result_span.start_ns if result_span else None]
        span = Span(
            trace_id=model.trace_id,
            span_id=f"{model.span_id}.{request.position + 1}",
            parent_id=model.span_id,
            kind="tool",
            name=request.name,
            start_ns=min(filter(None, times), default=None),
            ok=None,
            call_id=request.call_id or None,
            dialect=model.dialect,
            key_id=model.key_id,
        )
        self._fill_arguments(span, request)
        self._fill_result(span, request)
        if span.ok is None and not result_span:
            if request.name.startswith(ANSWER_TOOLS):
                _convert_to_finish(span, model)
            else:
                self._fill_from_subagent(span)
        self._fill_from_plain_span(span, request)
        return span

    def _fill_arguments(self, span: Span, request: RequestedCall) -> None:
        arguments = self._index.read_arguments(request)
        if isinstance(arguments, dict) or (arguments is not None and span.input_json is None):
            payload = _encode_payload(arguments, request.requester.output_cut)
            span.input_json, span.input_digest, span.input_cut = payload

    def _fill_result(self, span: Span, request: RequestedCall) -> None:
        if request.result_span:
            results: Sequence[MessagePart | None] = self._read_sent_results(request.result_span)
            position, may_be_cut = request.result_position, request.result_span.input_cut
        else:
            results = self._read_provider_results(request.requester)
            position, may_be_cut = request.position, request.requester.output_cut
        result, code = results[position] if results else None, request.result_code
        if result is not None and result.call_result is not None:
            span.output_json, digest, span.output_cut = _encode_payload(
                result.call_result, may_be_cut
            )
            span.output_digest = span.output_digest or digest
            if not span.output_cut or not code:
                record_result(span, result.call_result, result.is_error)
                return
        if code == "OK":
            span.ok = True
        elif code:
            span.ok, span.error_code = False, cast(ErrorCode, code)

    def _read_sent_results(self, model: Span) -> list[MessagePart]:
        """Return the results that were new in a model call's input, or none if any was lost."""
        if id(model) not in self._sent_results:
            latest = find_tool_results(iter_input_messages(model, latest_first=True))
            results = list(islice(latest, len(model.answered_ids)))[::-1]
            is_complete = tuple(result.id or "" for result in results) == model.answered_ids
            self._sent_results[id(model)] = results if is_complete else []
        return self._sent_results[id(model)]

    def _read_provider_results(self, model: Span) -> list[MessagePart | None]:
        """Return each requested call's result, if the provider put it in the same response."""
        if id(model) not in self._provider_results:
            results = [result for _, result in find_tool_calls(parse_messages(model.output_json))]
            is_complete = len(results) == len(model.asked_ids)
            self._provider_results[id(model)] = results if is_complete else []
        return self._provider_results[id(model)]

    def _fill_from_subagent(self, span: Span) -> None:
        """A delegation may show only as the span of the agent that it started."""
        if agents := self._unused_agents.get(span.name):
            agent = agents.pop()
            span.end_ns, span.ok = agent.end_ns, agent.ok
            span.error_code, span.error_message = agent.error_code, agent.error_message
            span.output_json, span.output_digest = agent.output_json, agent.output_digest
            span.output_cut = agent.output_cut

    def _fill_from_plain_span(self, span: Span, request: RequestedCall) -> None:
        """A tool that was traced like any other function has only its name to be known by."""
        unused = self._unused_plain_spans.get(span.name)
        while unused and (unused[0].start_ns or 0) < (request.requester.start_ns or 0):
            unused.popleft()
        deadline = request.result_span and request.result_span.start_ns
        if unused and not (deadline and (unused[0].start_ns or 0) > deadline):
            plain = unused.popleft()
            if plain.ok is False and span.kind == "tool":
                span.ok, span.result_clean = False, None
                span.error_code, span.error_message = plain.error_code, plain.error_message

    @cached_property
    def _unused_plain_spans(self) -> dict[str, deque[Span]]:
        """The spans of no known kind by name, the earliest first."""
        plain: defaultdict[str, deque[Span]] = defaultdict(deque)
        for span in self._all_spans:
            if span.kind == "other":
                plain[span.name].append(span)
        return plain

    @cached_property
    def _unused_agents(self) -> dict[str, list[Span]]:
        """The agent spans by name, the earliest last."""
        agents = defaultdict(list)
        for span in reversed(self._all_spans):
            if span.kind == "agent":
                agents[span.name.removesuffix(".run")].append(span)
        return agents


def _encode_payload(value: Json, may_be_cut: bool) -> tuple[str, str | None, bool]:
    """Return a payload's text, its digest, and whether it is cut.

    The value is redacted already, so its digest needs no key.
    """
    text = dump(value)
    if may_be_cut and CUT_MARKER.search(text):
        return text, None, True
    return text, digest_json(value, 8), False


def _convert_to_finish(span: Span, model: Span) -> None:
    """Turn the call of an answer tool into a `finish` step whose output is the answer."""
    arguments = span.input
    is_bare_answer = isinstance(arguments, dict) and list(arguments) == ["answer"]
    span.kind, span.ok = "finish", True
    span.output_json = dump(arguments["answer"]) if is_bare_answer else span.input_json
    span.output_digest, span.output_cut = model.output_digest, span.input_cut
