"""The goal in what an agent was given and the answer in what it returned, even a graph's state."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Final

from spangate.dialects.decoding import first, literal
from spangate.dialects.exchange import Message, Part, messages_in
from spangate.dialects.messages import to_genai
from spangate.values import Json, dump

_GOAL_KEYS: Final = ("task", "prompt", "input", "question", "query", "user_input")
_ANSWER_KEYS: Final = ("output", "final_output", "final_answer", "answer", "result", "raw")


def goal_in(given: Json) -> str | None:
    return _text_in(given, goal_among, _GOAL_KEYS)


def answer_in(returned: Json) -> str | None:
    return _text_in(returned, answer_among, _ANSWER_KEYS)


def goal_among(messages: list[Message]) -> str | None:
    """What the user said first since the agent last spoke. Earlier turns are other runs'."""
    goal = None
    for message in reversed(messages):
        if message.role == "user":
            goal = _words(message.parts) or goal
        elif goal and message.role == "assistant":
            break
    return goal


def opening_among(messages: Iterable[Message]) -> str | None:
    """The first thing that the user said in the whole conversation."""
    return next((_words(message.parts) for message in messages if message.role == "user"), None)


def answer_among(messages: list[Message]) -> str | None:
    """The text that an agent ended with, after its last tool: a message may hold a whole run."""
    if not messages or messages[-1].role != "assistant":
        return None
    parts = messages[-1].parts
    start = len(parts)
    while start and not parts[start - 1].type.startswith("tool_call"):
        start -= 1
    return _words(parts[start:]) or None


def _words(parts: list[Part]) -> str:
    return "".join([part.text for part in parts if part.type == "text"])


def _text_in(
    value: Json, among: Callable[[list[Message]], str | None], keys: tuple[str, ...]
) -> str | None:
    if value is None:
        return None
    value = literal(value)
    if isinstance(value, str):  # unless it is JSON that was cut short
        return None if value.startswith(("{", "[{")) else value or None
    if messages := to_genai(value):
        return among(messages_in(dump(messages)))
    return _text_in(first(value, *keys), among, keys) if isinstance(value, dict) else None
