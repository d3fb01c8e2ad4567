"""Content in GenAI events, which come on the span or as log records of their own."""

from __future__ import annotations

import zlib
from hashlib import blake2b
from typing import Final

from spangate.dialects import model_messages as exchange
from spangate.dialects.attributes import (
    Attributes,
    as_dict,
    as_name,
    decode_json,
    get_first,
    set_if_known,
)
from spangate.dialects.genai import INPUT, OUTPUT
from spangate.dialects.message_formats import as_messages, to_genai
from spangate.dialects.raw_span import RawLog, RawSpan
from spangate.jsonutil import Json, dump
from spangate.trajectory import Span

_ROLES: Final = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def translate(raw: RawSpan, attributes: Attributes) -> None:
    sent: list[Json] = []
    received: list[Json] = []
    for event in raw.events:
        if event.name.startswith("gen_ai."):
            fields = dict(event.attributes)
            more_sent, more_received = _messages(
                event.name, fields.get("gen_ai.event.content"), fields
            )
            sent += more_sent
            received += more_received
    for key, messages in ((INPUT, sent), (OUTPUT, received)):
        if key not in attributes:
            set_if_known(attributes, key, messages or None)


def read_log(log: RawLog) -> Span | None:
    name = log.event_name or as_name(log.attributes.get("event.name")) or ""
    if not (name.startswith("gen_ai.") and log.trace_id and log.span_id):
        return None
    sent, received = _messages(name, log.body, log.attributes)
    if not (sent or received):
        return None
    # Enough of the content to part two records with one time, and too little to reveal it.
    hint = zlib.crc32(dump([sent, received]).encode()) & 0xFFFF
    span_id = blake2b(f"{log.span_id} {name} {log.time_ns} {hint}".encode(), digest_size=8)
    span = Span(
        log.trace_id, span_id.hexdigest(), log.span_id, "log", name, log.time_ns, log.time_ns
    )
    span.dialect = "genai"
    exchange.set_input(span, sent)
    exchange.set_output(span, received)
    return span


def _messages(name: str, body: Json, fields: Attributes) -> tuple[list[Json], list[Json]]:
    """What one event says was sent to the model, and what came back."""
    fields = {**fields, **as_dict(body)}
    if name in _ROLES:
        return _message(fields, _ROLES[name]), []
    if name == "gen_ai.choice":
        message = get_first(fields, "message", "content")
        whole = as_dict(message)
        if whole.keys() & {"role", "content", "tool_calls", "parts"}:
            return [], _message(whole, "assistant")
        return [], as_messages(message, "assistant")
    return (
        as_messages(get_first(fields, INPUT, "gen_ai.prompt"), "user"),
        as_messages(get_first(fields, OUTPUT, "gen_ai.completion"), "assistant"),
    )


def _message(fields: Attributes, role: str) -> list[Json]:
    content = decode_json(fields.get("content"))
    if isinstance(content, dict) and "parts" in content:
        return to_genai({"role": role, **content})
    blocks = isinstance(content, list) and all(isinstance(block, dict) for block in content)
    return to_genai({**fields, "role": role, **({"content": content} if blocks else {})})
