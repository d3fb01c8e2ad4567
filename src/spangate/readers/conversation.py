"""Chat messages as steps: a row for each user's turn, model's turn and tool call."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence

from msgspec import Struct

from spangate.conventions import MESSAGE_NUMBER
from spangate.dialects.message_formats import to_genai
from spangate.dialects.usage import read_tokens
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, dump, extract_message_texts
from spangate.outcomes import record_logged_result
from spangate.readers.run_builder import Amount, RunBuilder
from spangate.readers.timestamps import parse_timestamp
from spangate.text import lazy_regex
from spangate.trajectory import Span

_CALLS_KEY = lazy_regex(r"(?i)(?:tool|function)_?(?:call|invocation|use)")


class _Facts(Struct, gc=False):
    """What a log may keep beside a model's message."""

    usage: dict[str, Json] | None = None
    model: str | None = None
    cost: Amount | None = None


class Conversation:
    """Takes one agent's messages in order, and adds their steps to `rows`."""

    _record: JsonRecord  # where the message in hand came from

    def __init__(
        self, rows: RunBuilder, model: str | None = None, agent: Span | None = None
    ) -> None:
        self._rows, self._model = rows, model
        self._agent = agent or rows.root
        self._turns: list[tuple[Span, list[Json]]] = []
        self._turn_is_open = False
        self._by_id: dict[str, deque[Span]] = {}
        self._in_order: deque[Span] = deque()  # the calls of the latest turn
        self._place = ""
        self._previous_ns: int | None = None
        self._now_ns: int | None = None

    def add_all(self, record: JsonRecord, messages: Sequence[Json]) -> None:
        for number, message in enumerate(messages, 1):
            self.add(record, message, number)
        self.finish()

    def add(self, record: JsonRecord, message: Json, number: int) -> None:
        self._record = record
        converted = to_genai(message)
        keys = message if isinstance(message, dict) else {}
        # The Responses API has items that are no messages, such as `reasoning`.
        if not converted and "type" not in keys:
            raise self._record.error(
                f"message {number} has no role", 'Write it as {"role": "user", "content": "Hi"}.'
            )
        self._place = dump({MESSAGE_NUMBER: number})
        self._previous_ns, self._now_ns = self._now_ns, parse_timestamp(keys.get("timestamp"))
        if self._agent.start_ns is None:
            self._agent.start_ns = self._now_ns
        for item in converted:
            role, parts = item["role"], item["parts"]
            if role == "assistant":
                self._model_turn(parts, keys, number)
            elif role not in ("user", "tool", "system"):
                problem = f"the role of message {number} is not system, user, assistant or tool"
                raise self._record.error(problem)
            self._results(parts, keys if role == "tool" else {})
            if role == "user":
                self._user_turn(item)
            self._turn_is_open = role == "assistant"

    def finish(self) -> None:
        for span, parts in self._turns:
            span.output_json = dump([{"role": "assistant", "parts": parts}])
            span.asked_names = tuple(part["name"] for part in parts if part["type"] == "tool_call")
        agent = self._agent
        if agent.end_ns is None and (self._now_ns or 0) > (agent.start_ns or 0):
            agent.end_ns = self._now_ns
        parts = self._turns[-1][1] if self._turns else []
        if all(part["type"] != "tool_call" for part in parts):
            for text in extract_message_texts([{"role": "assistant", "parts": parts}], "assistant"):
                agent.output_json = dump(text.strip())

    def _user_turn(self, message: Json) -> None:
        for text in extract_message_texts([message], "user"):
            said = dump(text)
            self._agent.input_json = self._agent.input_json or said
            # A sub-agent hears from its caller, not from the user.
            if self._agent is self._rows.root:
                now, place = self._now_ns, self._place
                self._rows.add(
                    "user", "user", start_ns=now, end_ns=now, input_json=said, attributes_json=place
                )

    def _model_turn(self, parts: list[Json], keys: Mapping[str, Json], number: int) -> None:
        # The Responses API gives the calls of one turn as items of their own.
        if self._turn_is_open and str(keys.get("type")).endswith("_call"):
            self._turns[-1][1].extend(parts)
        else:
            self._turns.append((self._model_row(keys, number), parts))
            self._in_order = deque()
        turn = self._turns[-1][0]
        unread = [key for key in keys if _CALLS_KEY.search(key) and isinstance(keys[key], list)]
        if any(map(keys.get, unread)) and all(part["type"] != "tool_call" for part in parts):
            problem = f"message {number} has calls under `{unread[0]}`, in a form that is not read"
            raise self._record.error(problem, "Write them as `tool_calls`.")
        for part in parts:
            if part["type"] == "tool_call":
                if not part["name"]:
                    raise self._record.error(f"a tool call in message {number} has no name")
                self._call(part, turn)

    def _model_row(self, keys: Mapping[str, Json], number: int) -> Span:
        facts = self._record.convert(keys, _Facts, f"message (number {number})")
        model = facts.model or self._model
        span = self._rows.add(
            "model",
            model or "assistant",
            self._agent,
            model=model,
            cost_usd=facts.cost or None,
            attributes_json=self._place,
        )
        if self._now_ns is not None:
            # A message is stamped once it is there, so the wait for it began at the one before.
            span.start_ns = min(self._previous_ns or self._now_ns, self._now_ns)
            span.end_ns = self._now_ns
        if facts.usage:
            read_tokens(span, facts.usage)
        return span

    def _call(self, part: Json, turn: Span) -> None:
        arguments = part["arguments"]
        span = self._rows.add(
            "tool",
            part["name"],
            turn,
            ok=None,
            start_ns=self._now_ns,
            call_id=part["id"] or None,
            input_json=None if arguments is None else dump(arguments),
            attributes_json=self._place,
        )
        self._in_order.append(span)
        if span.call_id:
            # Models reuse ids, so a result goes to the latest turn that asked under its id.
            waiting = self._by_id.get(span.call_id)
            if not waiting or waiting[0].parent_id != turn.span_id:
                waiting = self._by_id[span.call_id] = deque()
            waiting.append(span)

    def _results(self, parts: list[Json], keys: Mapping[str, Json]) -> None:
        if keys.get("requestor") == "user":  # a simulated user may have tools too
            return
        for part in parts:
            if part["type"] == "tool_call_response" and (span := self._asker(part["id"], keys)):
                span.output_json = dump(part["response"])
                if span.start_ns is not None and (self._now_ns or 0) > span.start_ns:
                    span.end_ns = self._now_ns
                record_logged_result(span, {**keys, **part}, part["response"])

    def _asker(self, call_id: str | None, keys: Mapping[str, Json]) -> Span | None:
        waiting = self._by_id.get(call_id or "", self._in_order)
        while waiting and waiting[0].output_json is not None:
            waiting.popleft()
        if call_id in self._by_id or (waiting and not (call_id and waiting[0].call_id)):
            return waiting.popleft() if waiting else None
        # A history that was trimmed may keep a result without its call.
        if isinstance(name := keys.get("name"), str) and name:
            return self._rows.add(
                "tool", name, self._agent, call_id=call_id or None, attributes_json=self._place
            )
        return None
