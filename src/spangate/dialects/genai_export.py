"""Writes a span's content for export, in the JSON schemas of the GenAI conventions.

A back end that validates them, as Phoenix does, drops a whole list if one item does not fit, such
as the note that says what a summary has cut.
"""

from __future__ import annotations

from typing import Final

from spangate.dialects import genai
from spangate.dialects.attributes import Attributes, as_list, as_name, decode_json, get_first
from spangate.dialects.usage import COST
from spangate.jsonutil import Json, as_text, dump
from spangate.trajectory import Span

# OpenInference's names. Phoenix and Langfuse show the root's as the trace's own.
_INPUT_VALUE: Final = "input.value"
_OUTPUT_VALUE: Final = "output.value"
# Every key that `to_content_attributes` may return.
CONTENT_KEYS: Final = frozenset(
    {genai.INPUT, genai.OUTPUT, genai.QUERY, genai.DOCUMENTS, COST, _INPUT_VALUE, _OUTPUT_VALUE}
)


def to_content_attributes(span: Span) -> Attributes:
    """Return a span's prompt, reply, goal, answer, retrieval and cost under standard names."""
    attributes: Attributes = {}
    if span.cost_usd is not None and span.kind != "run":  # a root's is the sum of the others
        attributes[COST] = span.cost_usd
    if span.kind == "model":
        if span.input_json:
            attributes[genai.INPUT] = dump(_to_messages(span.input, "user"))
        if span.output_json:
            attributes[genai.OUTPUT] = dump(_to_replies(span.output, _find_finish_reason(span)))
    elif span.kind == "retrieval":
        if span.input_json:
            attributes[genai.QUERY] = _find_query(span.input)
        if span.output_json:
            attributes[genai.DOCUMENTS] = dump(_to_documents(span.output))
    elif span.kind in ("run", "finish"):
        if span.input_json:
            goal = attributes[_INPUT_VALUE] = as_text(span.input)
            attributes[genai.INPUT] = dump(_to_messages(goal, "user"))
        if span.output_json:
            answer = attributes[_OUTPUT_VALUE] = as_text(span.output)
            attributes[genai.OUTPUT] = dump(_to_replies(answer, "stop"))
    return attributes


def repair_summary(key: str, summary: Json) -> Json:
    """Return the summary of another instrumentation's attribute, made to fit its schema again."""
    if not isinstance(items := decode_json(summary), list):
        return summary
    if key == genai.INPUT:
        items = _to_messages(items, "user")
    elif key == genai.OUTPUT:
        items = _to_replies(items, "unknown")
    elif key == genai.INSTRUCTIONS:
        items = _to_parts(items)
    elif key == genai.DOCUMENTS:
        items = _to_documents(items)
    elif key == genai.DEFINITIONS:
        items = [item for item in items if isinstance(item, dict)]
    else:
        return summary
    return dump(items) if isinstance(summary, str) else items


def _to_messages(payload: Json, role: str) -> list[Attributes]:
    if not isinstance(payload, list):
        return [{"role": role, "parts": _to_parts([payload])}]
    return [_to_message(item, role) for item in payload]


def _to_message(item: Json, role: str) -> Attributes:
    if not isinstance(item, dict):  # the note of a cut, which neither the user nor the model said
        return {"role": "system", "parts": _to_parts([item])}
    if isinstance(parts := item.get("parts"), list):
        return {"role": role, **item, "parts": _to_parts(parts)}
    return item


def _to_parts(parts: list[Json]) -> list[Attributes]:
    return [
        part if isinstance(part, dict) else {"type": "text", "content": as_text(part)}
        for part in parts
    ]


def _to_replies(payload: Json, finish_reason: str) -> list[Attributes]:
    return [
        message | {"finish_reason": message.get("finish_reason") or finish_reason}
        for message in _to_messages(payload, "assistant")
    ]


def _find_finish_reason(span: Span) -> str:
    """Return the reason that the schema requires. Guessing "stop" would hide a truncated reply."""
    if recorded := as_list(span.attributes.get(genai.FINISH_REASONS)):
        return str(recorded[0])
    return "error" if span.ok is False else "tool_call" if span.asked_ids else "unknown"


def _find_query(arguments: Json) -> str:
    """Return the query among a search's arguments, or all of them if none stands out."""
    if isinstance(arguments, dict):
        texts = [value for value in arguments.values() if isinstance(value, str)]
        named = get_first(arguments, "query", "question", "q", "text")
        arguments = named or (texts[0] if len(texts) == 1 else arguments)
    return as_text(arguments)


def _to_documents(result: Json) -> list[Attributes]:
    if isinstance(result, dict):
        listed = get_first(result, "documents", "results", "matches", "hits")
        result = listed if isinstance(listed, list) else result
    found = result if isinstance(result, list) else [] if result is None else [result]
    return [_to_document(item, rank) for rank, item in enumerate(found, 1)]


def _to_document(item: Json, rank: int) -> Attributes:
    """Return a document. The schema requires an id and a score, which default to its rank and 0."""
    score = None
    if isinstance(item, list) and len(item) == 2 and type(item[1]) is float:
        item, score = item  # as vector stores pair them
    fields = item if isinstance(item, dict) else {}
    score = fields.get("score", score)
    content = get_first(fields, "content", "page_content", "text")
    document = {
        "id": as_name(fields.get("id")) or str(rank),
        "score": score if type(score) in (int, float) else 0,
        "content": as_text(item if content is None else content),
    }
    if content is not None and fields.get("metadata"):
        document["metadata"] = fields["metadata"]
    return document
