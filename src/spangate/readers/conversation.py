"""Turns one agent's chat messages into steps: user turns, model turns and tool calls."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from typing import Annotated, Final

import msgspec

from spangate.dialects.message_formats import to_genai
from spangate.dialects.usage import read_tokens
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, dump, extract_message_texts
from spangate.outcomes import record_logged_result
from spangate.readers.input_file import InputFile
from spangate.readers.timestamps import parse_timestamp
from spangate.stored_names import MESSAGE_NUMBER
from spangate.text import lazy_regex
from spangate.trajectory import Span

Origin = JsonRecord | InputFile  # where a message came from, for errors

_CALLS_KEY: Final = lazy_regex(r"(?i)(?:tool|function)_?(?:call|invocation|use)")


class _ModelDetails(msgspec.Struct, gc=False):
    """What a log may keep on a model's message."""

    usage: dict[str, Json] | None = None
    model: str | None = None
    cost: Annotated[float, msgspec.Meta(ge=0, le=1e15)] | None = None


class Conversation:
    """Takes one agent's messages in order, and adds their steps under the agent's span.

    Get one from `RunBuilder.start_conversation`, which also finishes it.
    """

    _origin: Origin  # of the current message

    def __init__(self, add_step: Callable[..., Span], agent: Span, model: str | None) -> None:
        self._add_step, self._agent, self._model = add_step, agent, model
        self._turns: list[tuple[Span, list[Json]]] = []  # each model turn, with its parts
        self._is_turn_open = False
        # Calls that may still get a result: all of them by id, and the latest turn's in order.
        self._calls_by_id: dict[str, deque[Span]] = {}
        self._calls_in_order: deque[Span] = deque()
        self._number = 0
        self._previous_ns: int | None = None
        self._now_ns: int | None = None

    def add(self, message: Json, origin: Origin, number: int | None = None) -> None:
        """Add a message. `number` is its position in the file, if that is not simply the next."""
        self._origin, self._number = origin, number or self._number + 1
        converted = to_genai(message)
        keys = message if isinstance(message, dict) else {}
        # The Responses API has items that are not messages, such as `reasoning`.
        if not converted and "type" not in keys:
            remedy = 'Write it as {"role": "user", "content": "Hi"}.'
            raise origin.error(f"message {self._number} has no role", remedy)
        self._previous_ns, self._now_ns = self._now_ns, parse_timestamp(keys.get("timestamp"))
        if self._agent.start_ns is None:
            self._agent.start_ns = self._now_ns
        for item in converted:
            role, parts = item["role"], item["parts"]
            if role == "assistant":
                self._add_model_turn(parts, keys)
            elif role not in ("user", "tool", "system"):
                roles = "system, user, assistant or tool"
                raise origin.error(f"the role of message {self._number} is not {roles}")
            self._add_results(parts, keys if role == "tool" else {})
            if role == "user":
                self._add_user_turn(item)
            self._is_turn_open = role == "assistant"

    def finish(self) -> None:
        """Fill in what only the end shows: each turn's output, and the agent's end and answer."""
        for span, parts in self._turns:
            span.output_json = dump([{"role": "assistant", "parts": parts}])
            span.asked_names = tuple(part["name"] for part in _select_calls(parts))
        agent = self._agent
        if agent.end_ns is None and (self._now_ns or 0) > (agent.start_ns or 0):
            agent.end_ns = self._now_ns
        parts = self._turns[-1][1] if self._turns else []
        if agent.output_json is None and not _select_calls(parts):
            for text in extract_message_texts([{"role": "assistant", "parts": parts}], "assistant"):
                agent.output_json = dump(text.strip())

    def _add(self, kind: str, name: str, parent: Span, **fields: Json) -> Span:
        position = {MESSAGE_NUMBER: self._number}
        return self._add_step(kind, name, parent, attributes=position, **fields)

    def _add_user_turn(self, message: Json) -> None:
        agent, now = self._agent, self._now_ns
        for text in extract_message_texts([message], "user"):
            agent.input_json = agent.input_json or dump(text)
            if agent.kind == "run":  # a sub-agent's "user" is its caller
                self._add("user", "user", agent, input=text, start_ns=now, end_ns=now)

    def _add_model_turn(self, parts: list[Json], keys: Mapping[str, Json]) -> None:
        # The Responses API gives each call of a turn as an item of its own.
        if self._is_turn_open and str(keys.get("type")).endswith("_call"):
            self._turns[-1][1].extend(parts)
        else:
            self._turns.append((self._add_model_step(keys), parts))
            self._calls_in_order = deque()
        calls = _select_calls(parts)
        if not calls:
            self._refuse_unread_calls(keys)
        for call in calls:
            self._add_call(call, self._turns[-1][0])

    def _refuse_unread_calls(self, keys: Mapping[str, Json]) -> None:
        """Raise if a message seems to hold calls, which would otherwise pass for "no calls"."""
        for key, value in keys.items():
            if value and isinstance(value, list) and _CALLS_KEY.search(key):
                problem = f"message {self._number} has calls under `{key}`, in an unknown form"
                raise self._origin.error(problem, "Write them as `tool_calls`.")

    def _add_model_step(self, keys: Mapping[str, Json]) -> Span:
        try:
            details = msgspec.convert(keys, _ModelDetails, strict=False)
        except msgspec.ValidationError as error:
            problem = f"not a valid message (number {self._number}): {error}"
            raise self._origin.error(problem) from None
        model, cost = details.model or self._model, details.cost or None
        span = self._add("model", model or "assistant", self._agent, model=model, cost_usd=cost)
        if self._now_ns is not None:
            # A message is stamped when it is complete, so the call began at the previous stamp.
            span.start_ns = min(self._previous_ns or self._now_ns, self._now_ns)
            span.end_ns = self._now_ns
        if details.usage:
            read_tokens(span, details.usage)
        return span

    def _add_call(self, call: Json, turn: Span) -> None:
        if not call["name"]:
            raise self._origin.error(f"a tool call in message {self._number} has no name")
        span = self._add("tool", call["name"], turn, input=call["arguments"], ok=None)
        span.start_ns, span.call_id = self._now_ns, call["id"] or None
        self._calls_in_order.append(span)
        if span.call_id:
            # Models reuse ids, so a result goes to the latest turn that used its id.
            waiting = self._calls_by_id.get(span.call_id)
            if not waiting or waiting[0].parent_id != turn.span_id:
                waiting = self._calls_by_id[span.call_id] = deque()
            waiting.append(span)

    def _add_results(self, parts: list[Json], keys: Mapping[str, Json]) -> None:
        if keys.get("requestor") == "user":  # a simulated user may have tools too
            return
        for part in parts:
            if part["type"] == "tool_call_response" and (span := self._find_call(part["id"], keys)):
                span.output_json = dump(part["response"])
                if span.start_ns is not None and (self._now_ns or 0) > span.start_ns:
                    span.end_ns = self._now_ns
                record_logged_result(span, {**keys, **part}, part["response"])

    def _find_call(self, call_id: str | None, keys: Mapping[str, Json]) -> Span | None:
        """Return the call that a result answers: by id, or by order where either has no id."""
        waiting = self._calls_by_id.get(call_id or "", self._calls_in_order)
        while waiting and waiting[0].output_json is not None:
            waiting.popleft()
        if call_id in self._calls_by_id or (waiting and not (call_id and waiting[0].call_id)):
            return waiting.popleft() if waiting else None
        # A trimmed history may keep a result without its call.
        if isinstance(name := keys.get("name"), str) and name:
            return self._add("tool", name, self._agent, call_id=call_id or None)
        return None


def _select_calls(parts: list[Json]) -> list[Json]:
    return [part for part in parts if part["type"] == "tool_call"]
