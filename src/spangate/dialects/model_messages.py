"""The messages of a model call in GenAI form: stores them on a `Span`, and finds things in them.

A span keeps its messages as JSON text. The ids and outcomes of the tool calls in them are also
noted in fields of their own, which remain when the text is cut or pruned.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from typing import Any, Final

import msgspec
from msgspec import Struct

from spangate.dialects.attributes import as_dict, decode_literal, get_first
from spangate.dialects.message_cache import MessageCache
from spangate.dialects.message_formats import as_messages, to_genai, unwrap_result
from spangate.dialects.usage import read_response_failure
from spangate.jsonutil import Json, as_text, dump
from spangate.message_history import MAX_PLAIN_CHARS, History, split_raw_json_array
from spangate.outcomes import record_result
from spangate.trajectory import Span


class MessagePart(Struct, gc=False):
    """A text, a tool call or a tool result in a message. Its bulk is decoded only on demand."""

    type: str
    id: str | None = None
    name: str | None = None
    arguments: msgspec.Raw = msgspec.Raw()
    response: msgspec.Raw = msgspec.Raw()
    result: msgspec.Raw = msgspec.Raw()
    is_error: bool | None = None
    content: msgspec.Raw = msgspec.Raw()
    builtin: bool | None = None  # a call that the provider runs itself

    @property
    def text(self) -> str:
        """The content of a text part."""
        return as_text(_decode_raw(self.content))

    @property
    def call_arguments(self) -> Json:
        """The arguments of a tool call."""
        return decode_literal(_decode_raw(self.arguments))

    @property
    def call_result(self) -> Json:
        """What the tool returned, in a tool result."""
        return unwrap_result(_decode_raw(self.response or self.result))


class ChatMessage(Struct, gc=False):
    """A message in the form of the GenAI conventions."""

    role: str
    parts: list[MessagePart]


class _TruncatedMessage(Struct, gc=False):
    role: str = ""
    parts: list[MessagePart | str] | str = []  # a string marks where something was cut


_START_OF_MESSAGES: Final = re.compile(r'[\[{\s]+"(role|parts|content|messages|id)":')
_SERVER_PART_TYPES: Final = frozenset({"server_tool_call", "server_tool_call_response"})
_GOAL_KEYS: Final = ("task", "prompt", "input", "question", "query", "user_input")
_ANSWER_KEYS: Final = ("output", "final_output", "final_answer", "answer", "result", "raw")

_decode_any: Final = msgspec.json.Decoder().decode
_decode_messages: Final = msgspec.json.Decoder(list[ChatMessage]).decode
_decode_truncated: Final = msgspec.json.Decoder(list[_TruncatedMessage | str]).decode


# Storing messages on a span


def set_input(span: Span, value: Json) -> None:
    """Set a model's input from what an instrumentation recorded: messages, or text of any form."""
    if isinstance(value, str):
        if len(value) > MAX_PLAIN_CHARS:
            with suppress(ValueError, RecursionError):  # splitting checks less than decoding
                if _set_history(span, _recorded_cache.convert(split_raw_json_array(value))):
                    return
    elif isinstance(value, list) and len(value) > 2 and set_messages(span, value):
        return
    span.input_json, messages, span.input_cut = _to_stored_form(value, "user")
    _note_new_results(span, reversed(messages))


def set_messages(span: Span, items: list[Any], opening: Iterable[Json] = ()) -> bool:
    """Set a model's input to `opening` followed by `items`, which may be a framework's objects.

    Return False, and set nothing, if there is no message among the items.
    """
    is_pair = len(items) == 2 and type(items[0]) is str  # a role and its content
    messages = _object_cache.convert([items] if is_pair else items)
    return bool(messages) and _set_history(span, _object_cache.convert(opening) + messages)


def prepend_instructions(span: Span, instructions: Json) -> None:
    """Start a model's input with a system prompt that was recorded apart from its messages."""
    message, text = _to_system_message(as_text(instructions))
    messages = span.history.messages() if span.history else [span.input_json or ""]
    if not (text and messages[0]):
        return
    if '"system"' in messages[0]:
        opening = takewhile(lambda each: each.role == "system", iter_input_messages(span))
        if text in "".join(_join_text(each.parts) for each in opening):
            return
    if span.history:
        span.history = History.of([message, *messages])
    else:
        span.input_json = f"[{message},{messages[0].lstrip()[1:]}"


@lru_cache(maxsize=64)  # every model call of an agent repeats the same instructions
def _to_system_message(instructions: str) -> tuple[str, str]:
    """Return instructions of any form as a message in JSON, and as text."""
    parts = [part for each in as_messages(instructions, "system") for part in each["parts"]]
    message = dump({"role": "system", "parts": parts})
    return message, "".join(as_text(part.get("content") or "") for part in parts)


def set_output(span: Span, value: Json) -> None:
    """Set a model's output from messages or a whole response, and note the calls it asks for."""
    if value.startswith("{") if isinstance(value, str) else isinstance(value, dict):
        read_response_failure(span, as_dict(value))
    span.output_json, messages, span.output_cut = _to_stored_form(value, "assistant")
    ids, names, provider_ran_any = [], [], False
    for message in messages:
        for part in message.parts:
            if part.type == "tool_call":
                ids.append(part.id or "")
                names.append(part.name or "")
            if part.builtin or part.type == "tool_call_response":
                provider_ran_any = True
    if ids:
        span.asked_ids, span.asked_names = tuple(ids), tuple(names)
        span.provider_codes = _read_provider_codes(messages) if provider_ran_any else ()
    elif span.output_cut and "tool_call" in value:
        span.asked_ids = span.asked_names = ("",)


def _set_history(span: Span, messages: list[str]) -> bool:
    """Set a model's input to these JSON texts. Return False if there are none."""
    if not messages:
        return False
    history = History.of(messages)
    if history.added > MAX_PLAIN_CHARS:
        span.input_json, span.history = None, history
    else:
        span.input_json, span.history = history.text(), None
    _note_new_results(span, iter_input_messages(span, latest_first=True))
    return True


def _note_new_results(span: Span, latest_first: Iterable[ChatMessage]) -> None:
    """Note the ids and outcomes of the tool results that came since the model last spoke."""
    results = []
    for message in latest_first:
        if message.role == "assistant":
            break
        for part in reversed(message.parts):
            if part.type == "tool_call_response":
                results.append(part)
    if results:
        results.reverse()
        span.answered_ids = tuple([part.id or "" for part in results])
        span.answered_codes = tuple([_read_outcome(part) for part in results])


def _read_provider_codes(messages: list[ChatMessage]) -> tuple[str, ...]:
    """Return the outcome of each call that the provider ran, and "" for those left to the agent."""
    codes = tuple(
        (result and _read_outcome(result)) or ("UNKNOWN" if result or call.builtin else "")
        for call, result in find_tool_calls(messages)
    )
    return codes if any(codes) else ()


def _read_outcome(result: MessagePart) -> str:
    """Return "OK" or an error code for a tool result, or "" if that is unknown."""
    call = Span("", "", name=result.name or "", ok=None)
    if (value := result.call_result) is not None or result.is_error:
        record_result(call, value, result.is_error)
    return "OK" if call.ok else call.error_code or ""


def _to_stored_form(value: Json, role: str) -> tuple[str | None, list[ChatMessage], bool]:
    """Return messages as GenAI JSON and as objects, and whether a length limit destroyed them."""
    if isinstance(value, str):
        try:
            messages = _decode_messages(value)
            if _is_stored_form(messages):
                return (value if messages else None), messages, False
        except ValueError:
            if _START_OF_MESSAGES.match(value) and decode_literal(value) is value:
                return None, [], True
    converted = as_messages(value, role)
    if not converted:
        return None, [], False
    text = dump(converted)
    return text, _decode_messages(text), False


def _is_stored_form(messages: list[ChatMessage]) -> bool:
    """Return whether messages need no conversion.

    Gemini's form has roles and parts too, and the conventions have two forms of a tool call.
    """
    for message in messages:
        if message.role == "model":
            return False
        for part in message.parts:
            if part.type in _SERVER_PART_TYPES:
                return False
    return True


def _convert_recorded(item: Json) -> list[Json]:
    """Like `to_genai`, but a message that already has that form keeps all its fields."""
    with suppress(ValueError):
        if _is_stored_form(_decode_messages(dump([item]))):
            return [item]
    return to_genai(item)


_object_cache: Final = MessageCache(to_genai)
_recorded_cache: Final = MessageCache(_convert_recorded)


# Finding things in stored messages


def parse_messages(stored: str | None) -> list[ChatMessage]:
    """Return the messages in a payload, even a truncated one. Empty if it holds something else."""
    try:
        return _decode_messages(stored or "[]")
    except ValueError:
        pass
    try:
        items = _decode_truncated(stored or "")
    except ValueError:
        return []
    return [
        ChatMessage(item.role, [_as_part(part) for part in item.parts])
        for item in items
        if not isinstance(item, str) and isinstance(item.parts, list)
    ]


def iter_input_messages(span: Span, *, latest_first: bool = False) -> Iterator[ChatMessage]:
    """Yield the messages of a model's input. Those of a history are decoded one at a time."""
    if span.history is None:
        messages = parse_messages(span.input_json)
        yield from reversed(messages) if latest_first else messages
    else:
        texts = span.history.messages()
        for text in reversed(texts) if latest_first else texts:
            yield from parse_messages(f"[{text}]")


def find_parts(stored: str | None, part_type: str) -> list[MessagePart]:
    """Return the parts of one type in the messages of a payload."""
    messages = parse_messages(stored)
    return [part for message in messages for part in message.parts if part.type == part_type]


def find_tool_calls(messages: list[ChatMessage]) -> list[tuple[MessagePart, MessagePart | None]]:
    """Return the tool calls in a response, each with its result if that is in the response too."""
    calls: list[tuple[MessagePart, MessagePart | None]] = []
    waiting: dict[str | None, list[int]] = {}  # by id, which Gemini may leave out
    for message in messages:
        for part in message.parts:
            if part.type == "tool_call":
                waiting.setdefault(part.id, []).append(len(calls))
                calls.append((part, None))
            elif part.type == "tool_call_response" and waiting.get(part.id):
                position = waiting[part.id].pop()
                calls[position] = calls[position][0], part
    return calls


def find_tool_results(latest_first: Iterable[ChatMessage]) -> Iterator[MessagePart]:
    """Yield the tool results in messages, from the last one backwards."""
    for message in latest_first:
        yield from [part for part in reversed(message.parts) if part.type == "tool_call_response"]


def find_opening(messages: Iterable[ChatMessage]) -> str | None:
    """Return the first thing that the user said in the whole conversation."""
    return next((_join_text(message.parts) for message in messages if message.role == "user"), None)


def find_goal(messages: list[ChatMessage]) -> str | None:
    """Return what the user said first in their latest turn. Earlier turns belong to other runs."""
    goal = None
    for message in reversed(messages):
        if message.role == "user":
            goal = _join_text(message.parts) or goal
        elif goal and message.role == "assistant":
            break
    return goal


def find_answer(messages: list[ChatMessage]) -> str | None:
    """Return the text after the agent's last tool call. One message may hold a whole run."""
    if not messages or messages[-1].role != "assistant":
        return None
    parts = messages[-1].parts
    start = len(parts)
    while start and not parts[start - 1].type.startswith("tool_call"):
        start -= 1
    return _join_text(parts[start:]) or None


def extract_goal(agent_input: Json) -> str | None:
    """Return the goal in an agent's input, which may be text, messages or a graph's state."""
    return _extract_text(agent_input, find_goal, _GOAL_KEYS)


def extract_answer(agent_output: Json) -> str | None:
    """Return the answer in an agent's output, which may be text, messages or a graph's state."""
    return _extract_text(agent_output, find_answer, _ANSWER_KEYS)


def _extract_text(
    value: Json, find: Callable[[list[ChatMessage]], str | None], keys: tuple[str, ...]
) -> str | None:
    if value is None:
        return None
    value = decode_literal(value)
    if isinstance(value, str):
        is_truncated_json = value.startswith(("{", "[{"))
        return None if is_truncated_json else value or None
    if messages := to_genai(value):
        return find(parse_messages(dump(messages)))
    return _extract_text(get_first(value, *keys), find, keys) if isinstance(value, dict) else None


def _join_text(parts: list[MessagePart]) -> str:
    return "".join([part.text for part in parts if part.type == "text"])


def _as_part(part: MessagePart | str) -> MessagePart:
    return MessagePart("text", content=msgspec.Raw(dump(part))) if isinstance(part, str) else part


def _decode_raw(raw: msgspec.Raw) -> Json:
    try:
        return _decode_any(raw) if raw else None
    except (ValueError, RecursionError):  # skipping a value checks less than decoding it
        return None
