"""Matches each tool call that a model requested to the span that ran it, and to its result."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Final, TypeAlias

from msgspec import Struct

from spangate.dialects.model_messages import find_parts
from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.jsonutil import Json
from spangate.trajectory import Span

_MAX_CANDIDATES: Final = 64
_PUNCTUATION: Final = re.compile(r"[\W_]+")


class RequestedCall(Struct, gc=False):
    """One tool call in a model's output."""

    requester: Span  # the model call
    position: int  # among the calls that it requested
    call_id: str
    name: str  # "" where only a finish reason shows that there was a request
    tool_span: Span | None = None
    result_span: Span | None = None  # the model call that was first sent the result
    result_position: int = 0  # among the results that were new to it

    @property
    def result_code(self) -> str:
        """Return "OK", an error code, or "" if the outcome is unknown."""
        if self.result_span:
            return self.result_span.answered_codes[self.result_position]
        return self._provider_code.replace("UNKNOWN", "")

    @property
    def is_run_by_provider(self) -> bool:
        """Return whether the provider ran the tool, so that the agent never saw the call."""
        return bool(self._provider_code)

    @property
    def _provider_code(self) -> str:
        codes = self.requester.provider_codes
        return codes[self.position] if self.position < len(codes) else ""


# Stacks of open requests, with the latest model call's first request on top. Each request is on
# several: ("id", ID) and ("name", NAME) to find its span by, and ("result", ID) for its result.
_OpenRequests: TypeAlias = defaultdict[tuple[str, str], list[RequestedCall]]
_ANY_CALL: Final = ("any", "call")
_ANY_RESULT: Final = ("any", "result")


class ToolCallIndex:
    """The requested calls of one run, matched by call id or, failing that, by name and order."""

    def __init__(self, steps: Sequence[Span]) -> None:
        self.requests = [
            RequestedCall(step, position, step.asked_ids[position], name)
            for step in steps
            if step.asked_ids
            for position, name in enumerate(step.asked_names)
        ]
        self.by_tool_span: dict[int, RequestedCall] = {}  # by `id(span)`
        self.has_unrequested_results = False
        self._arguments: dict[int, list[Json]] = {}  # by `id(requester)`
        by_id = {request.call_id: request for request in self.requests}
        has_unique_ids = len(by_id) == len(self.requests) and "" not in by_id
        if not (has_unique_ids and self._match_by_id(steps, by_id)):
            self._match_in_order(steps)

    def is_fully_traced(self) -> bool:
        """Return whether every request has a tool span to which the messages could add nothing."""
        for request in self.requests:
            tool = request.tool_span
            if not (tool and tool.name == request.name and tool.call_id and tool.input_json):
                return False
            if tool.input_json[0] != "{" or (tool.output_json is None and tool.ok is not False):
                return False
        return True

    def read_arguments(self, request: RequestedCall) -> Json:
        """Return the arguments that the model wrote, or None if they were not kept."""
        model = request.requester
        if id(model) not in self._arguments:
            calls = find_parts(model.output_json, "tool_call")
            is_complete = len(calls) == len(model.asked_ids)
            self._arguments[id(model)] = (
                [call.call_arguments for call in calls] if is_complete else []
            )
        arguments = self._arguments[id(model)]
        return arguments[request.position] if arguments else None

    def _match_by_id(self, steps: Sequence[Span], by_id: dict[str, RequestedCall]) -> bool:
        """Match by call id, whatever the clocks say. Return False if anything is left over."""
        all_matched = True
        for step in steps:
            if step.kind == "tool" or step.kind == "finish":
                request = by_id.get(step.call_id or "")
                if request and not request.tool_span:
                    request.tool_span, self.by_tool_span[id(step)] = step, request
                elif by_id:
                    all_matched = False
            elif step.answered_ids:
                for position, call_id in enumerate(step.answered_ids):
                    if not (request := by_id.get(call_id)):
                        all_matched = False
                    elif not request.result_span:
                        request.result_span, request.result_position = step, position
        return all_matched

    def _match_in_order(self, steps: Sequence[Span]) -> None:
        """Go through the steps, and match each tool span and result to an earlier request."""
        by_requester = defaultdict(list)
        for request in self.requests:
            by_requester[id(request.requester)].append(request)
        pending: _OpenRequests = defaultdict(list)
        any_tool_ran = False
        for step in steps:
            if step.kind in ("tool", "finish"):
                any_tool_ran = True
                if id(step) not in self.by_tool_span and (
                    found := self._find_request(step, pending)
                ):
                    found.tool_span, self.by_tool_span[id(step)] = found.tool_span or step, found
            for position, call_id in enumerate(step.answered_ids):
                was_requested = ("result", call_id) in pending if call_id else bool(pending)
                if not (_match_result(step, position, pending) or was_requested or any_tool_ran):
                    self.has_unrequested_results = True
            for request in reversed(by_requester.get(id(step), ())):
                _push_request(request, pending)

    def _find_request(self, tool: Span, pending: _OpenRequests) -> RequestedCall | None:
        if tool.call_id and (found := _list_unmatched(pending.get(("id", tool.call_id), []))):
            return next((request for request in found if request.name == tool.name), found[0])
        found = _list_open_during(tool, pending.get(("name", _normalize_name(tool.name)), []))
        if not found:
            others = _list_open_during(tool, pending.get(_ANY_CALL, []))
            found = [request for request in others if self._is_renamed(request, tool)]
        if len(found) > 1:
            found = [
                request for request in found if self._has_same_arguments(request, tool)
            ] or found
        if found:
            return found[0]
        # A finish reason does not say how many calls there were, so it stands for all of them.
        unnamed = pending.get(("name", ""))
        return unnamed[-1] if unnamed and tool.kind == "tool" else None

    def _is_renamed(self, request: RequestedCall, tool: Span) -> bool:
        """One name may have a server's prefix, and a decorated function may be called anything."""
        shorter, longer = sorted((request.name, tool.name), key=len)
        if shorter and longer.endswith(tuple(separator + shorter for separator in "_-./: ")):
            return True
        return tool.dialect == NATIVE_DIALECT and self._has_same_arguments(request, tool)

    def _has_same_arguments(self, request: RequestedCall, tool: Span) -> bool:
        requested, received = self.read_arguments(request), tool.input
        if not isinstance(requested, dict) or received is None:
            return False
        if isinstance(received, dict):  # a function may add its defaults
            return requested.items() <= received.items() if requested else not received
        return [str(value) for value in requested.values()] == [str(received)]


def _push_request(request: RequestedCall, pending: _OpenRequests) -> None:
    keys = [("id", request.call_id), ("result", request.call_id)]
    if not request.is_run_by_provider:
        keys += ("name", _normalize_name(request.name)), _ANY_CALL, _ANY_RESULT
    elif not request.call_id:  # only an id can match a call that the provider ran
        return
    for key in keys:
        pending[key].append(request)


def _match_result(model: Span, position: int, pending: _OpenRequests) -> bool:
    """Match one of the results that a model call was sent. Return whether a request was found."""
    call_id = model.answered_ids[position]
    # Either side may lack the id, and then results come in the order of the requests.
    for key in (("result", call_id), ("result", "") if call_id else _ANY_RESULT):
        stack = pending.get(key, [])
        while stack and stack[-1].result_span and stack[-1].result_span is not model:
            stack.pop()
        if stack:
            request = stack.pop()
            request.result_span, request.result_position = model, position
            return True
    return False


def _list_unmatched(stack: list[RequestedCall]) -> list[RequestedCall]:
    """Return the requests that have no tool span yet, from the top of the stack."""
    while stack and stack[-1].tool_span:
        stack.pop()
    return [request for request in reversed(stack[-_MAX_CANDIDATES:]) if not request.tool_span]


def _list_open_during(tool: Span, stack: list[RequestedCall]) -> list[RequestedCall]:
    """Return the unmatched requests whose result had not been sent when this tool started."""
    return [
        request
        for request in _list_unmatched(stack)
        if not request.result_span or (request.result_span.start_ns or 0) >= (tool.start_ns or 0)
    ]


def _normalize_name(name: str) -> str:
    return _PUNCTUATION.sub("", name).lower()
