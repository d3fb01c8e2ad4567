"""Reads the messages in GenAI events, which come on a span or as log records of their own."""

from __future__ import annotations

import zlib
from functools import lru_cache
from hashlib import blake2b
from typing import Final

from spangate.dialects.attributes import (
    Attributes,
    as_dict,
    as_name,
    decode_json,
    get_first,
    set_if_known,
)
from spangate.dialects.genai import (
    ARGUMENTS,
    DOCUMENTS,
    FAILURE,
    INPUT,
    INSTRUCTIONS,
    OPERATION,
    OUTPUT,
    QUERY,
    RESULT,
)
from spangate.dialects.message_formats import as_messages, to_genai
from spangate.dialects.model_messages import prepend_instructions, set_input, set_output
from spangate.dialects.raw_span import RawEvent, RawLog, RawSpan
from spangate.jsonutil import Json, dump
from spangate.trajectory import Span

MAX_CACHED_CHARS: Final = 16_384

# A span with none of these is neither a call nor an agent.
_STEP_KEYS: Final = (
    OPERATION,
    "gen_ai.tool.name",
    "gen_ai.request.model",
    "gen_ai.response.model",
    "final_result",
    QUERY,
    DOCUMENTS,
)
_ROLES: Final = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def translate_events(raw: RawSpan, attributes: Attributes) -> None:
    """Put the messages of a span's events into its attributes, unless those have their own."""
    has_payloads = ARGUMENTS in attributes and RESULT in attributes
    if attributes.keys().isdisjoint(_STEP_KEYS) or has_payloads:
        return  # nothing would read them, as with the history that each cycle of Strands repeats
    sent: list[Json] = []
    received: list[Json] = []
    for event in raw.events:
        if event.name.startswith("gen_ai."):
            more_sent, more_received = _read_span_event(event)
            sent += more_sent
            received += more_received
            set_if_known(attributes, INSTRUCTIONS, event.attributes.get(INSTRUCTIONS))
    for key, messages in ((INPUT, sent), (OUTPUT, received)):
        if key not in attributes:
            set_if_known(attributes, key, messages or None)
    # With no result after it, an exception ended a tool call, even if nobody set the status.
    has_result = RESULT in attributes or OUTPUT in attributes
    may_have_raised = attributes.get(OPERATION) == "execute_tool" and not has_result
    if may_have_raised and any(event.name == "exception" for event in raw.events):
        attributes.setdefault(FAILURE, "the tool raised an exception")


def _read_span_event(event: RawEvent) -> tuple[list[Json], list[Json]]:
    fields = event.attributes
    content = fields.get("content")
    if len(fields) == 1 and isinstance(content, str) and len(content) <= MAX_CACHED_CHARS:
        return _read_repeated_event(event.name, content)
    return _read_event(event.name, fields.get("gen_ai.event.content"), dict(fields))


@lru_cache(maxsize=256)  # each model call has an event for every earlier message
def _read_repeated_event(name: str, content: str) -> tuple[list[Json], list[Json]]:
    return _read_event(name, None, {"content": content})


def read_log(log: RawLog) -> Span | None:
    """Return a log record's messages as a child of the span that it names, if it has any."""
    name = log.event_name or as_name(log.attributes.get("event.name")) or ""
    if not (name.startswith("gen_ai.") and log.trace_id and log.span_id):
        return None
    sent, received = _read_event(name, log.body, log.attributes)
    if not (sent or received):
        return None
    # Enough of the content to tell apart two records with one time, and too little to reveal it.
    checksum = zlib.crc32(dump([sent, received]).encode()) & 0xFFFF
    identity = f"{log.span_id} {name} {log.time_ns} {checksum}"
    span_id = blake2b(identity.encode(), digest_size=8).hexdigest()
    span = Span(log.trace_id, span_id, log.span_id, "log", name, log.time_ns, log.time_ns)
    span.dialect = "genai"
    set_input(span, sent)
    if instructions := log.attributes.get(INSTRUCTIONS):
        prepend_instructions(span, instructions)
    set_output(span, received)
    return span


def _read_event(name: str, body: Json, fields: Attributes) -> tuple[list[Json], list[Json]]:
    """Return the messages that one event says were sent to the model, and those that came back."""
    fields = {**fields, **as_dict(body)}
    if name in _ROLES:
        return _read_message(fields, _ROLES[name]), []
    if name == "gen_ai.choice":
        reply = get_first(fields, "message", "content")
        message = as_dict(reply)
        if message.keys() & {"role", "content", "tool_calls", "parts"}:
            return [], _read_message(message, "assistant")
        return [], as_messages(reply, "assistant")
    return (
        as_messages(get_first(fields, INPUT, "gen_ai.prompt"), "user"),
        as_messages(get_first(fields, OUTPUT, "gen_ai.completion"), "assistant"),
    )


def _read_message(fields: Attributes, role: str) -> list[Json]:
    content = decode_json(fields.get("content"))
    if isinstance(content, dict) and "parts" in content:
        return to_genai({"role": role, **content})
    is_blocks = isinstance(content, list) and all(isinstance(block, dict) for block in content)
    return to_genai({**fields, "role": role, **({"content": content} if is_blocks else {})})
