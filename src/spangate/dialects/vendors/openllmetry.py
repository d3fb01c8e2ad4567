"""OpenLLMetry: `traceloop.*` envelopes, and the flattened prompts of its older releases."""

from __future__ import annotations

from typing import Final

from spangate.dialects import genai, usage
from spangate.dialects.attributes import (
    Attributes,
    as_dict,
    as_name,
    decode_json,
    get_first,
    pop_first,
    pop_flattened,
    rename_keys,
    set_if_known,
)
from spangate.dialects.raw_span import RawSpan
from spangate.dialects.tool_spans import unwrap_arguments
from spangate.jsonutil import Json

MARKS: Final = (
    "traceloop.span.kind",
    "traceloop.workflow.name",
    "llm.request.type",
    "gen_ai.prompt.0.role",
    "gen_ai.prompt.0.content",
    "gen_ai.completion.0.role",
)
_OPERATIONS: Final = {
    "tool": "execute_tool",
    "agent": "invoke_agent",
    "workflow": "invoke_workflow",
    "chat": "chat",
    "completion": "text_completion",
}
_NAMES: Final = {
    "llm.usage.total_tokens": usage.TOTAL_TOKENS,
    "llm.usage.reasoning_tokens": usage.REASONING_TOKENS,
    "traceloop.prompt.version": "gen_ai.prompt.version",
}


def translate(raw: RawSpan, attributes: Attributes) -> None:
    rename_keys(attributes, _NAMES)
    if kind := as_name(pop_first(attributes, "llm.request.type", "traceloop.span.kind")):
        attributes.setdefault(genai.OPERATION, _OPERATIONS.get(kind, genai.STRUCTURE))
    name = attributes.pop("traceloop.entity.name", None)
    given = pop_first(attributes, "traceloop.entity.input", genai.ARGUMENTS)
    returned = pop_first(attributes, "traceloop.entity.output", genai.RESULT)
    if attributes.get(genai.OPERATION) == "execute_tool":
        attributes.setdefault("gen_ai.tool.name", name)
        set_if_known(attributes, "gen_ai.tool.call.id", _call_id(given))
        set_if_known(attributes, genai.ARGUMENTS, _arguments(given))
        set_if_known(attributes, genai.RESULT, _result(returned))
        return
    sent = _messages(pop_flattened(attributes, "gen_ai.prompt."), "user")
    received = _messages(pop_flattened(attributes, "gen_ai.completion."), "assistant")
    set_if_known(attributes, genai.INPUT, sent or _arguments(given))
    set_if_known(attributes, genai.OUTPUT, received or _result(returned))
    set_if_known(
        attributes, genai.DEFINITIONS, pop_flattened(attributes, "llm.request.functions.") or None
    )


def _messages(flattened: list[Json], role: str) -> list[Json]:
    messages = [{"role": role, **message} for message in flattened if isinstance(message, dict)]
    for message in messages:
        content = decode_json(message.get("content"))
        blocks = isinstance(content, list) and all(
            isinstance(b, dict) and "type" in b for b in content
        )
        if blocks or content == "":
            message["content"] = content
    return messages


def _call_id(given: Json) -> Json:
    envelope = as_dict(given)
    return as_dict(envelope.get("kwargs")).get("tool_call_id") if "input_str" in envelope else None


def _arguments(given: Json) -> Json:
    """LangChain's callback arguments, or those of a decorated function."""
    envelope = as_dict(given)
    if "kwargs" not in envelope:
        return given
    if envelope.keys() == {"args", "kwargs"}:
        return unwrap_arguments(envelope)
    inputs = get_first(envelope, "inputs", "input_str")
    return given if inputs is None else inputs


def _result(returned: Json) -> Json:
    envelope = as_dict(returned)
    if len(envelope) == 2 and "kwargs" in envelope:
        return get_first(envelope, "output", "outputs")
    return returned
