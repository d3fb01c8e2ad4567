"""The tool calls that models asked for, joined to the spans that ran them and to their results."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from hashlib import blake2b
from itertools import islice
from typing import Final, cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from spangate.conventions import ErrorCode
from spangate.dialects.model_messages import (
    MessagePart,
    find_parts,
    find_tool_calls,
    find_tool_results,
    iter_input_messages,
    parse_messages,
)
from spangate.dialects.native import NATIVE_DIALECT as NATIVE
from spangate.jsonutil import Json, dump
from spangate.outcomes import record_result
from spangate.redaction import CUT_MARKER
from spangate.trajectory import Span

_PUNCTUATION: Final = re.compile(r"[\W_]+")
_MOST_CANDIDATES: Final = 64


class RequestedCall(Struct, gc=False):
    asker: Span
    position: int
    call_id: str
    name: str  # "" where a finish reason is all that is known
    tool: Span | None = None
    answerer: Span | None = None
    answer_position: int = 0

    @property
    def code(self) -> str:
        """ "OK" or an error code, or "" if the outcome is unknown."""
        if self.answerer:
            return self.answerer.answered_codes[self.answer_position]
        return self._provider_code.replace("UNKNOWN", "")

    @property
    def by_provider(self) -> bool:
        """Whether the provider ran the tool itself, so that the agent's code never saw the call."""
        return bool(self._provider_code)

    @property
    def _provider_code(self) -> str:
        codes = self.asker.provider_codes
        return codes[self.position] if self.position < len(codes) else ""


# Stacks of requests, with the latest model's first request on top.
_Waiting = defaultdict[tuple[str, str], list[RequestedCall]]
_ANY_CALL: Final = ("any", "call")
_ANY_RESULT: Final = ("any", "result")


class ToolCallIndex:
    """Goes through a run's steps in order, and keeps track of who asked for what."""

    def __init__(self, steps: Sequence[Span]) -> None:
        self.of_tool: dict[int, RequestedCall] = {}
        self.unasked_results = False  # a result came for a call that is nowhere in the run
        self._arguments: dict[int, list[Json]] = {}
        self.requests: list[RequestedCall] = []
        for step in steps:
            if step.asked_ids:
                for position, name in enumerate(step.asked_names):
                    self.requests.append(
                        RequestedCall(step, position, step.asked_ids[position], name)
                    )
        by_id = {request.call_id: request for request in self.requests}
        if len(by_id) < len(self.requests) or "" in by_id or not self._join_by_id(steps, by_id):
            self._join_in_order(steps)

    def arguments(self, request: RequestedCall) -> Json:
        """What the model wrote, or None if that was not kept."""
        asker = request.asker
        if id(asker) not in self._arguments:
            calls = find_parts(asker.output_json, "tool_call")
            whole = len(calls) == len(asker.asked_ids)
            self._arguments[id(asker)] = [call.given for call in calls] if whole else []
        found = self._arguments[id(asker)]
        return found[request.position] if found else None

    def _join_by_id(self, steps: Sequence[Span], by_id: dict[str, RequestedCall]) -> bool:
        """Where ids do not repeat they settle it, whatever the clocks say. False if any is left."""
        settled = True
        for step in steps:
            if step.kind == "tool" or step.kind == "finish":
                request = by_id.get(step.call_id or "")
                if request and not request.tool:
                    request.tool, self.of_tool[id(step)] = step, request
                elif by_id:
                    settled = False
            elif step.answered_ids:
                for position, call_id in enumerate(step.answered_ids):
                    if not (request := by_id.get(call_id)):
                        settled = False
                    elif not request.answerer:
                        request.answerer, request.answer_position = step, position
        return settled

    def _join_in_order(self, steps: Sequence[Span]) -> None:
        asked = defaultdict(list)
        for request in self.requests:
            asked[id(request.asker)].append(request)
        waiting: _Waiting = defaultdict(list)
        tools_ran = False
        for step in steps:
            if step.kind in ("tool", "finish"):
                tools_ran = True
                if id(step) not in self.of_tool and (found := self._request_for(step, waiting)):
                    found.tool, self.of_tool[id(step)] = found.tool or step, found
            for position, call_id in enumerate(step.answered_ids):
                asked_before = ("result", call_id) in waiting if call_id else bool(waiting)
                if not (self._answer(step, position, waiting) or asked_before or tools_ran):
                    self.unasked_results = True
            for new in reversed(asked.get(id(step), ())):
                keys = [("id", new.call_id), ("result", new.call_id)]
                if not new.by_provider:
                    keys += ("name", _plain(new.name)), _ANY_CALL, _ANY_RESULT
                elif not new.call_id:  # only an id can tie the provider's own call to anything
                    continue
                for key in keys:
                    waiting[key].append(new)

    def _request_for(self, tool: Span, waiting: _Waiting) -> RequestedCall | None:
        if tool.call_id and (found := _unserved(waiting.get(("id", tool.call_id), []))):
            return next((request for request in found if request.name == tool.name), found[0])
        found = _open_at(tool, waiting.get(("name", _plain(tool.name)), []))
        if not found:
            others = _open_at(tool, waiting.get(_ANY_CALL, []))
            found = [request for request in others if self._goes_by_another_name(request, tool)]
        if len(found) > 1:
            found = [request for request in found if self._has_arguments(request, tool)] or found
        if found:
            return found[0]
        # A finish reason does not say how many calls there were, so it stands for all of them.
        latest = waiting.get(("name", ""))
        return latest[-1] if latest and tool.kind == "tool" else None

    def _goes_by_another_name(self, request: RequestedCall, tool: Span) -> bool:
        """One name may have a server's prefix, and a function of ours may be called anything."""
        shorter, longer = sorted((request.name, tool.name), key=len)
        if shorter and longer.endswith(tuple(mark + shorter for mark in "_-./: ")):
            return True
        return tool.dialect == NATIVE and self._has_arguments(request, tool)

    def _has_arguments(self, request: RequestedCall, tool: Span) -> bool:
        asked, given = self.arguments(request), tool.input
        if not isinstance(asked, dict) or given is None:
            return False
        if isinstance(given, dict):  # a function may add its defaults
            return asked.items() <= given.items() if asked else not given
        return [str(value) for value in asked.values()] == [str(given)]

    def _answer(self, model: Span, position: int, waiting: _Waiting) -> bool:
        call_id = model.answered_ids[position]
        # Either side may lack the id, and then results come in the order of the requests.
        for key in (("result", call_id), ("result", "") if call_id else _ANY_RESULT):
            stack = waiting.get(key, [])
            while stack and stack[-1].answerer and stack[-1].answerer is not model:
                stack.pop()
            if stack:
                request = stack.pop()
                request.answerer, request.answer_position = model, position
                return True
        return False


def _unserved(stack: list[RequestedCall]) -> list[RequestedCall]:
    while stack and stack[-1].tool:
        stack.pop()
    return [request for request in reversed(stack[-_MOST_CANDIDATES:]) if not request.tool]


def _open_at(tool: Span, stack: list[RequestedCall]) -> list[RequestedCall]:
    """The requests that no tool has served, and whose result had not come when this one began."""
    start = tool.start_ns or 0
    return [r for r in _unserved(stack) if not r.answerer or (r.answerer.start_ns or 0) >= start]


def _plain(name: str) -> str:
    return _PUNCTUATION.sub("", name).lower()


# MERGED Tool calls as the messages tell them, where a span is missing or says less.


# How smolagents and pydantic-ai have the model hand in its answer.
_ANSWER_TOOLS: Final = ("final_answer", "final_result")


class ToolCallRecovery:
    def __init__(self, ledger: ToolCallIndex, spans: list[Span]) -> None:
        self._ledger = ledger
        self._spans = spans
        self._results: dict[int, list[MessagePart]] = {}
        self._own_results: dict[int, list[MessagePart | None]] = {}
        self._delegates: dict[str, list[Span]] | None = None

    def applied_to(self, rows: list[Span]) -> tuple[list[Span], dict[int, RequestedCall]]:
        """The steps, then the calls that only a request shows; and the request behind each call."""
        steps, requests = [], {}
        for row in rows:
            if request := self._ledger.of_tool.get(id(row)):
                row = self._completed(row, request)
                requests[id(row)] = request
            steps.append(row)
        decorated = any(row.dialect == NATIVE and row.kind == "tool" for row in rows)
        refused = {row.name for row in rows if row.kind == "approval" and not row.ok}
        spanned = {
            row.name
            for row in rows
            if row.kind == "pause" or (row.kind == "tool" and row.dialect == NATIVE)
        }
        paused = {row.call_id or row.name for row in rows if row.kind == "pause"}
        for request in self._ledger.requests:
            # Where our decorators watch the tools, these are requests that the code turned down.
            never_ran = request.name in refused or (decorated and not request.answerer)
            never_ran |= not (
                request.answerer or paused.isdisjoint([request.call_id, request.name])
            )
            if request.name and not request.tool and (request.by_provider or not never_ran):
                step = self._step_for(request)
                # Where running it would have left a span, its "result" may be a person's refusal.
                is_watched = request.name in spanned or request.asker.scope == "pydantic-ai"
                if step.ok and step.kind == "tool" and is_watched and not request.by_provider:
                    step.ok, step.result_clean, step.output_json = None, False, None
                steps.append(step)
                requests[id(steps[-1])] = request
        return steps, requests

    def _step_for(self, request: RequestedCall) -> Span:
        """A step for a call that has no span. Its outcome is unknown until a result shows it."""
        asker = request.asker
        # A stream's span may be closed only after the next call has begun.
        times = [
            asker.end_ns or asker.start_ns,
            request.answerer.start_ns if request.answerer else None,
        ]
        step = Span(
            asker.trace_id,
            f"{asker.span_id}.{request.position + 1}",
            asker.span_id,
            "tool",
            request.name,
            min(filter(None, times), default=None),
            ok=None,
            call_id=request.call_id or None,
            dialect=asker.dialect,
            key_id=asker.key_id,
        )
        self._fill_arguments(step, request)
        self._fill_result(step, request)
        if step.ok is None and not request.answerer:
            if request.name.startswith(_ANSWER_TOOLS):
                return _as_finish(step, asker)
            self._fill_from_delegate(step)
        return step

    def _completed(self, tool: Span, request: RequestedCall) -> Span:
        """The span of a call, with what only the messages know."""
        if tool.dialect == NATIVE or tool.kind != "tool" or not request.name:
            return tool
        tool = replace(tool, name=request.name, call_id=tool.call_id or request.call_id or None)
        if not (tool.input_json or "").startswith("{"):
            self._fill_arguments(tool, request)
        if tool.output_json is None and tool.ok is not False:
            self._fill_result(tool, request)
        return tool

    def _fill_arguments(self, step: Span, request: RequestedCall) -> None:
        arguments = self._ledger.arguments(request)
        if isinstance(arguments, dict) or (arguments is not None and step.input_json is None):
            payload = _payload(arguments, request.asker.output_cut)
            step.input_json, step.input_digest, step.input_cut = payload

    def _fill_result(self, step: Span, request: RequestedCall) -> None:
        part, cut = self._result(request)
        code = request.code
        if part is not None and part.returned is not None:
            step.output_json, digest, step.output_cut = _payload(part.returned, cut)
            step.output_digest = step.output_digest or digest
            if not step.output_cut or not code:
                record_result(step, part.returned, part.is_error)
                return
        if code == "OK":
            step.ok = True
        elif code:
            step.ok, step.error_code = False, cast(ErrorCode, code)

    def _result(self, request: RequestedCall) -> tuple[MessagePart | None, bool]:
        answerer = request.answerer
        if answerer is None:  # a provider's own tool has its result in the same response
            asker = request.asker
            if id(asker) not in self._own_results:
                calls = find_tool_calls(parse_messages(asker.output_json))
                whole = len(calls) == len(asker.asked_ids)
                self._own_results[id(asker)] = [result for _, result in calls] if whole else []
            own = self._own_results[id(asker)]
            return (own[request.position] if own else None), asker.output_cut
        if id(answerer) not in self._results:
            results = find_tool_results(iter_input_messages(answerer, latest_first=True))
            new = list(islice(results, len(answerer.answered_ids)))[::-1]
            whole = tuple(part.id or "" for part in new) == answerer.answered_ids
            self._results[id(answerer)] = new if whole else []
        parts = self._results[id(answerer)]
        return (parts[request.answer_position] if parts else None), answerer.input_cut

    def _fill_from_delegate(self, step: Span) -> None:
        """A delegation may show only as the span of the agent that it started."""
        if self._delegates is None:
            self._delegates = {}
            for span in reversed(self._spans):
                if span.kind == "agent":
                    self._delegates.setdefault(span.name.removesuffix(".run"), []).append(span)
        if agents := self._delegates.get(step.name):
            agent = agents.pop()
            step.end_ns, step.ok = agent.end_ns, agent.ok
            step.error_code, step.error_message = agent.error_code, agent.error_message
            step.output_json, step.output_digest = agent.output_json, agent.output_digest
            step.output_cut = agent.output_cut


def _payload(value: Json, from_cut_text: bool) -> tuple[str, str | None, bool]:
    """Text, digest and whether it is cut. A digest of redacted text needs no key."""
    text = dump(value)
    if from_cut_text and CUT_MARKER.search(text):
        return text, None, True
    canonical = msgspec.json.encode(value, order="sorted")
    return text, blake2b(canonical, digest_size=8).hexdigest(), False


def _as_finish(step: Span, asker: Span) -> Span:
    given = step.input
    lone = isinstance(given, dict) and list(given) == ["answer"]
    step.kind, step.ok = "finish", True
    step.output_json = dump(given["answer"]) if lone else step.input_json
    step.output_digest, step.output_cut = asker.output_digest, step.input_cut
    return step
