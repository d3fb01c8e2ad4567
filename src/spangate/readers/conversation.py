"""Turns one agent's chat messages into steps: user turns, model turns and tool calls."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import Annotated, Final, Literal

import msgspec

from spangate.dialects.attributes import as_arguments, as_name, decode_literal
from spangate.dialects.message_formats import flatten_message, to_genai
from spangate.dialects.usage import read_tokens
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, dump, extract_message_texts
from spangate.outcomes import record_logged_result
from spangate.readers.input_file import InputFile
from spangate.readers.timestamps import parse_timestamp
from spangate.readers.unread_actions import UnreadActions
from spangate.stored_names import MESSAGE_NUMBER, RECORD_ID_DIGITS, SPEAKER
from spangate.text import lazy_regex
from spangate.trajectory import Kind, Span

Origin = JsonRecord | InputFile  # where a message came from, for errors

MISSING_CALL: Final = "it has the result of a call that is not in it"

_CALLS_KEY: Final = lazy_regex(r"(?i)(?:tool|function)_?(?:call|invocation|use)")


class StepList:
    """The spans of one run, in order, which all of its conversations add to."""

    def __init__(self, root: Span) -> None:
        self.spans = [root]

    def add(self, kind: Kind, name: str, parent: Span) -> Span:
        """Add a span that has only its place in the run, and return it."""
        root, sequence = self.spans[0], len(self.spans)
        span = Span(root.trace_id, make_span_id(root.span_id, sequence), parent.span_id, kind, name)
        span.run_id, span.sequence, span.dialect = root.run_id, sequence, root.dialect
        self.spans.append(span)
        return span


class _ModelDetails(msgspec.Struct, gc=False):
    """What a log may keep on a model's message."""

    usage: dict[str, Json] | None = None
    model: str | None = None
    cost: Annotated[float, msgspec.Meta(ge=0, le=1e15)] | None = None


class _Turn(msgspec.Struct, gc=False):
    """One response of the model, which a log may spread over several messages."""

    span: Span
    parts: list[Json] = []
    usage: dict[str, Json] | None = None  # the latest that was given, until `finish` reads it


class Conversation:
    """Takes one agent's messages in order, and adds their steps under the agent's span.

    Get one from `RunBuilder`, which also finishes it. Give it whole messages with `add`, or call
    the other `add_` methods, which are quicker, if the log's own form says what each thing is.
    """

    def __init__(self, steps: StepList, agent: Span, model: str | None) -> None:
        self.agent = agent
        self.number = 0  # the current message's position in the file, from 1; 0 if unknown
        self._steps, self._model = steps, model
        self._turns: list[_Turn] = []
        self._turns_by_id: dict[str, _Turn] = {}
        self._turn: _Turn | None = None  # the one that text and calls are added to
        self._is_turn_open = False
        # Calls that may still get a result: all of them by id, and the latest turn's in order.
        self._calls_by_id: dict[str, deque[Span]] = {}
        self._calls_in_order: deque[Span] = deque()
        self._latest_calls: dict[str, Span] = {}  # by id, answered or not
        self._previous_ns: int | None = None
        self._now_ns: int | None = None
        self._last_ns = 0
        self._unread = UnreadActions()

    def add(self, message: Json, origin: Origin, number: int | None = None) -> Span | None:
        """Add a message in any known form, and return its model turn if it is the model's.

        Beside the usual keys it may have `timestamp`, and those that `add_response` takes. A tool's
        message may state its outcome, as the `details` of `add_result` do. `number` is its position
        in the file, if that is not simply the next.
        """
        self.number = number or self.number + 1
        message = flatten_message(message)
        converted = to_genai(message)
        keys = message if isinstance(message, dict) else {}
        # The Responses API has items that are not messages, such as `reasoning`.
        if not converted and "type" not in keys:
            remedy = 'Write it as {"role": "user", "content": "Hi"}.'
            raise origin.error(f"message {self.number} has no role", remedy)
        if not converted:
            self._unread.see_item(keys)
        self._previous_ns, self._now_ns = self._now_ns, None
        self._set_time(parse_timestamp(keys.get("timestamp")), is_new=False)
        turn = None
        for item in converted:
            role, parts = item["role"], item["parts"]
            if role == "assistant":
                turn = self._add_model_message(parts, keys, origin)
            elif role not in ("user", "tool", "system"):
                roles = "system, user, assistant or tool"
                raise origin.error(f"the role of message {self.number} is not {roles}")
            has_results = self._add_results(parts, keys if role == "tool" else {})
            if role in ("user", "system"):
                text = "".join(extract_message_texts([item], role))
                if text and role == "user":
                    self.add_user_turn(text)
                if not has_results and (text or not parts):
                    self._unread.see_prompt(text)
            self._is_turn_open = role == "assistant"
        return turn

    def add_user_turn(self, text: str, time_ns: int | None = None) -> None:
        """Add what the user said. The first such text is the agent's goal."""
        self._set_time(time_ns)
        agent, now = self.agent, self._now_ns
        agent.input_json = agent.input_json or dump(text)
        if agent.kind == "run":  # a sub-agent's "user" is its caller
            span = self._add_step("user", "user", agent)
            span.input_json, span.start_ns, span.end_ns = dump(text), now, now

    def add_response(
        self,
        time_ns: int | None = None,
        *,
        response_id: str | None = None,
        model: str | None = None,
        provider: str | None = None,
        usage: dict[str, Json] | None = None,
        cost: float | None = None,
        speaker: str | None = None,
    ) -> Span:
        """Start a model turn and return its span, or go on with the one that has this id.

        `time_ns` is when the response was complete. `usage` is the provider's own object. Of a
        response with an id, only the last usage counts, and its span gets it in `finish`.
        `speaker` is the name of the agent, where several take turns in one conversation.
        """
        self._set_time(time_ns)
        turn = self._turns_by_id.get(response_id) if response_id else None
        if turn is None:
            model = model or self._model
            turn = _Turn(span := self._add_step("model", model or "assistant", self.agent))
            span.model, span.provider, span.response_id = model, provider, response_id
            if speaker:
                span.attributes_json = dump({**span.attributes, SPEAKER: speaker})
            if self._now_ns is not None:
                # A message is stamped when it is complete, so the call began at the previous stamp.
                span.start_ns = min(self._previous_ns or self._now_ns, self._now_ns)
            self._turns.append(turn)
            self._calls_in_order = deque()
            if response_id:
                self._turns_by_id[response_id] = turn
        self._turn, span = turn, turn.span
        span.cost_usd = cost or span.cost_usd
        if span.start_ns is not None:
            span.end_ns = max(span.end_ns or 0, self._now_ns or 0)
        if usage and response_id:
            turn.usage = usage
        elif usage:
            read_tokens(span, usage)
        return span

    def add_text(self, text: str, kind: Literal["text", "reasoning"] = "text") -> None:
        """Add what the model wrote or thought to the current turn."""
        if text:
            self._get_turn().parts.append({"type": kind, "content": text})

    def add_call(self, call_id: str | None, name: str, arguments: Json) -> Span:
        """Add a tool call to the current turn, and return it. `arguments` may be JSON text."""
        turn, arguments = self._get_turn(), decode_literal(as_arguments(arguments))
        part = {"type": "tool_call", "id": call_id, "name": name}
        turn.parts.append(part)  # without the arguments, which the call's own span has
        return self._add_call(part | {"arguments": arguments}, turn.span)

    def add_result(
        self,
        call_id: str | None,
        result: Json,
        details: Mapping[str, Json] | None = None,
        time_ns: int | None = None,
    ) -> Span | None:
        """Give a waiting call its result, and return the call. None if no call waits for it.

        `details` are what the log states beside the result, such as `is_error`, `error`, `status`
        or `exit_code`. A stated failure decides the outcome.
        """
        self._set_time(time_ns)
        if call := self._take_call(call_id):
            self.set_result(call, result, details)
        return call

    def set_result(
        self, call: Span, result: Json, details: Mapping[str, Json] | None = None
    ) -> None:
        """Give this call a result as of the latest message, in place of any that it had."""
        if call.start_ns is not None and (self._now_ns or 0) > call.start_ns:
            call.end_ns = self._now_ns
        call.output_json = dump(result)
        record_logged_result(call, details or {}, result)

    def find_call(self, call_id: str) -> Span | None:
        """Return the latest call with this id, whether or not it has a result."""
        return self._latest_calls.get(call_id)

    def find_unread_actions(self) -> str | None:
        """Return why the messages given to `add` may hold calls that were not read, as a clause."""
        has_calls = any(_select_calls(turn.parts) for turn in self._turns)
        return self._unread.describe(has_calls=has_calls)

    def finish(self) -> None:
        """Fill in what only the end shows: each turn's output, and the agent's end and answer."""
        for turn in self._turns:
            turn.span.output_json = dump([{"role": "assistant", "parts": turn.parts}])
            turn.span.asked_names = tuple(part["name"] for part in _select_calls(turn.parts))
            if turn.usage:
                read_tokens(turn.span, turn.usage)
        agent = self.agent
        if agent.end_ns is None and self._last_ns > (agent.start_ns or 0):
            agent.end_ns = self._last_ns
        parts = self._turns[-1].parts if self._turns else []
        if agent.output_json is None and not _select_calls(parts):
            for text in extract_message_texts([{"role": "assistant", "parts": parts}], "assistant"):
                agent.output_json = dump(text.strip())
        for call in _select_calls(parts):
            # This is how pydantic-ai's agents give a structured answer.
            if call["name"] == "final_result" and "arguments" in call:
                agent.output_json = agent.output_json or dump(call["arguments"])

    def _set_time(self, time_ns: int | None, *, is_new: bool = True) -> None:
        if time_ns is not None:
            if is_new:
                self._previous_ns = self._now_ns
            self._now_ns, self._last_ns = time_ns, max(self._last_ns, time_ns)
            if self.agent.start_ns is None:
                self.agent.start_ns = time_ns

    def _get_turn(self) -> _Turn:
        if self._turn is None:
            self.add_response()
        return self._turn or self._turns[-1]

    def _add_step(self, kind: Kind, name: str, parent: Span) -> Span:
        span = self._steps.add(kind, name, parent)
        if self.number:
            span.attributes_json = f'{{"{MESSAGE_NUMBER}":{self.number}}}'
        return span

    def _add_model_message(
        self, parts: list[Json], keys: Mapping[str, Json], origin: Origin
    ) -> Span:
        # The Responses API gives each call of a turn as an item of its own.
        if not (self._is_turn_open and str(keys.get("type")).endswith("_call")):
            try:
                details = msgspec.convert(keys, _ModelDetails, strict=False)
            except msgspec.ValidationError as error:
                raise origin.error(f"not a valid message (number {self.number}): {error}") from None
            tier = keys.get("service_tier")
            self.add_response(
                response_id=_find_response_id(keys),
                model=details.model,
                provider=as_name(keys.get("provider")),
                usage=details.usage | {"service_tier": tier}
                if details.usage and tier
                else details.usage,
                cost=details.cost,
                speaker=as_name(keys.get("speaker")),
            )
        turn, calls = self._get_turn(), _select_calls(parts)
        turn.parts += parts
        if not calls:
            self._refuse_unread_calls(keys, origin)
        self._unread.see_reply(parts, keys, has_calls=bool(calls or self._calls_in_order))
        for call in calls:
            if not call["name"]:
                raise origin.error(f"a tool call in message {self.number} has no name")
            self._add_call(call, turn.span)
        return turn.span

    def _refuse_unread_calls(self, keys: Mapping[str, Json], origin: Origin) -> None:
        """Raise if a message seems to hold calls, which would otherwise pass for "no calls"."""
        for key, value in keys.items():
            if value and isinstance(value, list) and _CALLS_KEY.search(key):
                problem = f"message {self.number} has calls under `{key}`, in an unknown form"
                raise origin.error(problem, "Write them as `tool_calls`.")

    def _add_call(self, part: Json, turn: Span) -> Span:
        call = self._add_step("tool", part["name"], turn)
        call.ok, call.start_ns, call.call_id = None, self._now_ns, part["id"] or None
        call.input_json = None if part["arguments"] is None else dump(part["arguments"])
        self._calls_in_order.append(call)
        if call.call_id:
            # Models reuse ids, so a result goes to the latest turn that used its id.
            waiting = self._calls_by_id.get(call.call_id)
            if not waiting or waiting[0].parent_id != turn.span_id:
                waiting = self._calls_by_id[call.call_id] = deque()
            waiting.append(call)
            self._latest_calls[call.call_id] = call
        return call

    def _add_results(self, parts: list[Json], keys: Mapping[str, Json]) -> bool:
        """Give the results among a message's parts to their calls. Return whether it has any."""
        results = [part for part in parts if part["type"] == "tool_call_response"]
        # A simulated user may have tools too.
        for part in () if keys.get("requestor") == "user" else results:
            call_id, name = part["id"], keys.get("name")
            call = self._take_call(call_id)
            if not call and call_id not in self._calls_by_id:
                # A trimmed history may keep a result without its call.
                if isinstance(name, str) and name:
                    call = self._add_step("tool", name, self.agent)
                    call.call_id = call_id or None
                else:
                    self._unread.note(MISSING_CALL)
            if call:
                self.set_result(call, part["response"], {**keys, **part})
        return bool(results)

    def _take_call(self, call_id: str | None) -> Span | None:
        """Return the call that a result answers: by id, or by order where either has no id."""
        waiting = self._calls_by_id.get(call_id or "", self._calls_in_order)
        while waiting and waiting[0].output_json is not None:
            waiting.popleft()
        is_match = waiting and (
            call_id in self._calls_by_id or not (call_id and waiting[0].call_id)
        )
        return waiting.popleft() if is_match else None


def make_span_id(digest: str, sequence: int) -> str:
    """Return the id of the span at this position in a run. `digest` is in hex, and the run's."""
    return f"{digest[:RECORD_ID_DIGITS]}{sequence:06x}"


def _find_response_id(keys: Mapping[str, Json]) -> str | None:
    """Return the id of the response that a message is part of.

    A bare `id` counts only beside `usage`, as elsewhere it may be the chat's or the speaker's.
    """
    return as_name(keys.get("response_id") or (keys.get("usage") and keys.get("id")))


def _select_calls(parts: list[Json]) -> list[Json]:
    return [part for part in parts if part["type"] == "tool_call"]
