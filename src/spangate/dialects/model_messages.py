"""A model call's messages: kept as GenAI JSON, with the tool calls and results in them noted."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from operator import attrgetter
from typing import Any, Final

import msgspec
from msgspec import Struct

from spangate.dialects.attributes import as_dict, decode_literal, get_first
from spangate.dialects.message_cache import MessageCache
from spangate.dialects.message_formats import as_messages, to_genai, unwrap_result
from spangate.dialects.usage import read_failure
from spangate.jsonutil import Json, as_text, dump
from spangate.message_history import MAX_PLAIN_CHARS, History, split_raw_json_array
from spangate.outcomes import record_result
from spangate.trajectory import Span


class MessagePart(Struct, gc=False):
    """A part of a message, whose bulk is decoded only when it is asked for."""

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
        return as_text(_value(self.content))

    @property
    def given(self) -> Json:
        return decode_literal(_value(self.arguments))

    @property
    def returned(self) -> Json:
        return unwrap_result(_value(self.response or self.result))


class ChatMessage(Struct, gc=False):
    role: str
    parts: list[MessagePart]


class _CutMessage(Struct, gc=False):
    role: str = ""
    parts: list[MessagePart | str] | str = []  # a string marks where something was cut


_OPENING: Final = re.compile(r'[\[{\s]+"(role|parts|content|messages|id)":')
_SERVER_PARTS: Final = frozenset({"server_tool_call", "server_tool_call_response"})
_type: Final = attrgetter("type")
_decode_any = msgspec.json.Decoder().decode
_decode = msgspec.json.Decoder(list[ChatMessage]).decode
_decode_cut = msgspec.json.Decoder(list[_CutMessage | str]).decode


def _value(raw: msgspec.Raw) -> Json:
    try:
        return _decode_any(raw) if raw else None
    except (ValueError, RecursionError):  # skipping a value checks less than decoding it
        return None


def parse_messages(stored: str | None) -> list[ChatMessage]:
    """What is left of stored messages, if the payload has that form at all."""
    try:
        return _decode(stored or "[]")
    except ValueError:
        pass
    try:
        kept = [message for message in _decode_cut(stored or "") if not isinstance(message, str)]
    except ValueError:
        return []
    return [
        ChatMessage(message.role, [_as_part(part) for part in message.parts])
        for message in kept
        if isinstance(message.parts, list)
    ]


def _as_part(part: MessagePart | str) -> MessagePart:
    return MessagePart("text", content=msgspec.Raw(dump(part))) if isinstance(part, str) else part


def find_parts(stored: str | None, kind: str) -> list[MessagePart]:
    return [
        part for message in parse_messages(stored) for part in message.parts if part.type == kind
    ]


def find_tool_calls(messages: list[ChatMessage]) -> list[tuple[MessagePart, MessagePart | None]]:
    """Return the tool calls in a response, each with its result if that is in it too."""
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


def iter_input_messages(span: Span, *, latest_first: bool = False) -> Iterator[ChatMessage]:
    """Yield the messages of a model's input. Those of a history are decoded as they are taken."""
    if span.history is None:
        messages = parse_messages(span.input_json)
        yield from reversed(messages) if latest_first else messages
    else:
        texts = span.history.messages()
        for text in reversed(texts) if latest_first else texts:
            yield from parse_messages(f"[{text}]")


def find_tool_results(latest_first: Iterable[ChatMessage]) -> Iterator[MessagePart]:
    """Yield the tool results in messages, from the last one backwards."""
    for message in latest_first:
        yield from [part for part in reversed(message.parts) if part.type == "tool_call_response"]


def set_input(span: Span, value: Json) -> None:
    """Set a model's input from what an instrumentation recorded: messages, or text of any form."""
    if not _set_long_input(span, value):
        span.input_json, messages, span.input_cut = _conformed(value, "user")
        _note_results(span, reversed(messages))


def set_messages(span: Span, items: list[Any], opening: Iterable[Json] = ()) -> bool:
    """Set a model's input to `opening` and then these messages, which may be objects.

    Return False, and set nothing, if there is no message among the items.
    """
    is_pair = len(items) == 2 and type(items[0]) is str  # a role and its content
    messages = _given.messages([items] if is_pair else items)
    return bool(messages) and _set_texts(span, _given.messages(opening) + messages)


def _set_long_input(span: Span, value: Json) -> bool:
    if isinstance(value, str) and len(value) > MAX_PLAIN_CHARS:
        with suppress(ValueError, RecursionError):  # it was only skimmed so far
            return _set_texts(span, _recorded.messages(split_raw_json_array(value)))
    return isinstance(value, list) and len(value) > 2 and set_messages(span, value)


def _set_texts(span: Span, messages: list[str]) -> bool:
    if not messages:
        return False
    history = History.of(messages)
    if history.added > MAX_PLAIN_CHARS:
        span.input_json, span.history = None, history
    else:
        span.input_json, span.history = history.text(), None
    _note_results(span, iter_input_messages(span, latest_first=True))
    return True


def _note_results(span: Span, latest_first: Iterable[ChatMessage]) -> None:
    """Note those that came since the model last spoke."""
    new = takewhile(lambda message: message.role != "assistant", latest_first)
    if results := list(find_tool_results(new))[::-1]:
        span.answered_ids = tuple([part.id or "" for part in results])
        span.answered_codes = tuple([_outcome(part) for part in results])


def set_output(span: Span, value: Json) -> None:
    if isinstance(value, dict) or (isinstance(value, str) and value.startswith("{")):
        read_failure(span, as_dict(value))
    span.output_json, messages, span.output_cut = _conformed(value, "assistant")
    if calls := find_tool_calls(messages):
        span.asked_ids = tuple([call.id or "" for call, _ in calls])
        span.asked_names = tuple([call.name or "" for call, _ in calls])
        codes = [
            (result and _outcome(result)) or ("UNKNOWN" if result or call.builtin else "")
            for call, result in calls
        ]
        span.provider_codes = tuple(codes) if any(codes) else ()
    elif span.output_cut and "tool_call" in value:
        span.asked_ids = span.asked_names = ("",)


def _outcome(part: MessagePart) -> str:
    call = Span("", "", name=part.name or "", ok=None)
    if (returned := part.returned) is not None or part.is_error:
        record_result(call, returned, part.is_error)
    return "OK" if call.ok else call.error_code or ""


def _is_conformed(message: ChatMessage) -> bool:
    """Gemini's form has roles and parts too, and GenAI has two forms of a tool call."""
    return message.role != "model" and _SERVER_PARTS.isdisjoint(map(_type, message.parts))


def _as_recorded(item: Json) -> list[Json]:
    """A message that has the GenAI form already keeps all its fields."""
    with suppress(ValueError):
        if _is_conformed(*_decode(dump([item]))):
            return [item]
    return to_genai(item)


_given: Final = MessageCache(to_genai)
_recorded: Final = MessageCache(_as_recorded)


def _conformed(value: Json, role: str) -> tuple[str | None, list[ChatMessage], bool]:
    """The messages as text and as objects, and whether they were lost to a length limit."""
    if isinstance(value, str):
        try:
            messages = _decode(value)
            if all(map(_is_conformed, messages)):
                return (value if messages else None), messages, False
        except ValueError:
            if _OPENING.match(value) and decode_literal(value) is value:
                return None, [], True
    converted = as_messages(value, role)
    if not converted:
        return None, [], False
    encoded = dump(converted)
    return encoded, _decode(encoded), False


# MERGED The goal in what an agent was given and the answer in what it returned, even a graph's stat


_GOAL_KEYS: Final = ("task", "prompt", "input", "question", "query", "user_input")
_ANSWER_KEYS: Final = ("output", "final_output", "final_answer", "answer", "result", "raw")


def extract_goal(given: Json) -> str | None:
    return _text_in(given, find_goal, _GOAL_KEYS)


def extract_answer(returned: Json) -> str | None:
    return _text_in(returned, find_answer, _ANSWER_KEYS)


def find_goal(messages: list[ChatMessage]) -> str | None:
    """What the user said first since the agent last spoke. Earlier turns are other runs'."""
    goal = None
    for message in reversed(messages):
        if message.role == "user":
            goal = _words(message.parts) or goal
        elif goal and message.role == "assistant":
            break
    return goal


def find_opening(messages: Iterable[ChatMessage]) -> str | None:
    """The first thing that the user said in the whole conversation."""
    return next((_words(message.parts) for message in messages if message.role == "user"), None)


def find_answer(messages: list[ChatMessage]) -> str | None:
    """The text that an agent ended with, after its last tool: a message may hold a whole run."""
    if not messages or messages[-1].role != "assistant":
        return None
    parts = messages[-1].parts
    start = len(parts)
    while start and not parts[start - 1].type.startswith("tool_call"):
        start -= 1
    return _words(parts[start:]) or None


def _words(parts: list[MessagePart]) -> str:
    return "".join([part.text for part in parts if part.type == "text"])


def _text_in(
    value: Json, among: Callable[[list[ChatMessage]], str | None], keys: tuple[str, ...]
) -> str | None:
    if value is None:
        return None
    value = decode_literal(value)
    if isinstance(value, str):  # unless it is JSON that was cut short
        return None if value.startswith(("{", "[{")) else value or None
    if messages := to_genai(value):
        return among(parse_messages(dump(messages)))
    return _text_in(get_first(value, *keys), among, keys) if isinstance(value, dict) else None
