"""The tool calls that models asked for, joined to the spans that ran them and to their results."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Final

from msgspec import Struct

from spangate.dialects.exchange import parts_of
from spangate.dialects.native import DIALECT as NATIVE
from spangate.trajectory import Span
from spangate.values import Json

_PUNCTUATION: Final = re.compile(r"[\W_]+")
_MOST_CANDIDATES: Final = 64


class Request(Struct, gc=False):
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
_Waiting = defaultdict[tuple[str, str], list[Request]]
_ANY_CALL: Final = ("any", "call")
_ANY_RESULT: Final = ("any", "result")


class Ledger:
    """Goes through a run's steps in order, and keeps track of who asked for what."""

    def __init__(self, steps: Sequence[Span]) -> None:
        self.of_tool: dict[int, Request] = {}
        self.unasked_results = False  # a result came for a call that is nowhere in the run
        self._arguments: dict[int, list[Json]] = {}
        self.requests: list[Request] = []
        for step in steps:
            if step.asked_ids:
                for position, name in enumerate(step.asked_names):
                    self.requests.append(Request(step, position, step.asked_ids[position], name))
        by_id = {request.call_id: request for request in self.requests}
        if len(by_id) < len(self.requests) or "" in by_id or not self._join_by_id(steps, by_id):
            self._join_in_order(steps)

    def arguments(self, request: Request) -> Json:
        """What the model wrote, or None if that was not kept."""
        asker = request.asker
        if id(asker) not in self._arguments:
            calls = parts_of(asker.output_json, "tool_call")
            whole = len(calls) == len(asker.asked_ids)
            self._arguments[id(asker)] = [call.given for call in calls] if whole else []
        found = self._arguments[id(asker)]
        return found[request.position] if found else None

    def _join_by_id(self, steps: Sequence[Span], by_id: dict[str, Request]) -> bool:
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

    def _request_for(self, tool: Span, waiting: _Waiting) -> Request | None:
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

    def _goes_by_another_name(self, request: Request, tool: Span) -> bool:
        """One name may have a server's prefix, and a function of ours may be called anything."""
        shorter, longer = sorted((request.name, tool.name), key=len)
        if shorter and longer.endswith(tuple(mark + shorter for mark in "_-./: ")):
            return True
        return tool.dialect == NATIVE and self._has_arguments(request, tool)

    def _has_arguments(self, request: Request, tool: Span) -> bool:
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


def _unserved(stack: list[Request]) -> list[Request]:
    while stack and stack[-1].tool:
        stack.pop()
    return [request for request in reversed(stack[-_MOST_CANDIDATES:]) if not request.tool]


def _open_at(tool: Span, stack: list[Request]) -> list[Request]:
    """The requests that no tool has served, and whose result had not come when this one began."""
    start = tool.start_ns or 0
    return [r for r in _unserved(stack) if not r.answerer or (r.answerer.start_ns or 0) >= start]


def _plain(name: str) -> str:
    return _PUNCTUATION.sub("", name).lower()
