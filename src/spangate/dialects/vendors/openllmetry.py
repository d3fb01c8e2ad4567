"""The dialect of OpenLLMetry, Traceloop's instrumentations."""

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
from spangate.dialects.registry import Dialect
from spangate.dialects.tool_spans import unwrap_arguments
from spangate.jsonutil import Json

_OPERATIONS: Final = {
    "tool": "execute_tool",
    "agent": "invoke_agent",
    "workflow": "invoke_workflow",
    "chat": "chat",
    "completion": "text_completion",
    "embedding": genai.EMBEDDINGS,
}
_NEW_KEYS: Final = {
    "llm.usage.total_tokens": usage.TOTAL_TOKENS,
    "llm.usage.reasoning_tokens": usage.REASONING_TOKENS,
    "traceloop.prompt.version": "gen_ai.prompt.version",
}


class OpenLlmetryDialect(Dialect):
    """The `traceloop.*` envelopes, and the flattened prompts of older releases."""

    name = "openllmetry"
    markers = (
        "traceloop.span.kind",
        "traceloop.workflow.name",
        "llm.request.type",
        "gen_ai.prompt.0.role",
        "gen_ai.prompt.0.content",
        "gen_ai.completion.0.role",
    )
    precedence = 60

    def translate(self, raw: RawSpan, attributes: Attributes) -> None:
        """Unwrap a call's input and output, and move them to their GenAI keys."""
        rename_keys(attributes, _NEW_KEYS)
        if kind := as_name(pop_first(attributes, "llm.request.type", "traceloop.span.kind")):
            attributes.setdefault(genai.OPERATION, _OPERATIONS.get(kind, genai.STRUCTURE))
        name = attributes.pop("traceloop.entity.name", None)
        recorded_input = pop_first(attributes, "traceloop.entity.input", genai.ARGUMENTS)
        recorded_output = pop_first(attributes, "traceloop.entity.output", genai.RESULT)
        if attributes.get(genai.OPERATION) == "execute_tool":
            attributes.setdefault("gen_ai.tool.name", name)
            set_if_known(attributes, "gen_ai.tool.call.id", _find_call_id(recorded_input))
            set_if_known(attributes, genai.ARGUMENTS, _unwrap_input(recorded_input))
            set_if_known(attributes, genai.RESULT, _unwrap_output(recorded_output))
            return
        sent = _to_messages(pop_flattened(attributes, "gen_ai.prompt."), "user")
        received = _to_messages(pop_flattened(attributes, "gen_ai.completion."), "assistant")
        set_if_known(attributes, genai.INPUT, sent or _unwrap_input(recorded_input))
        set_if_known(attributes, genai.OUTPUT, received or _unwrap_output(recorded_output))
        definitions = pop_flattened(attributes, "llm.request.functions.")
        set_if_known(attributes, genai.DEFINITIONS, definitions or None)


def _to_messages(flattened: list[Json], role: str) -> list[Json]:
    messages = [{"role": role, **message} for message in flattened if isinstance(message, dict)]
    for message in messages:
        content = decode_json(message.get("content"))
        if content == "" or (isinstance(content, list) and all(map(_is_block, content))):
            message["content"] = content
    return messages


def _is_block(item: Json) -> bool:
    return isinstance(item, dict) and "type" in item


def _find_call_id(recorded_input: Json) -> Json:
    envelope = as_dict(recorded_input)
    return as_dict(envelope.get("kwargs")).get("tool_call_id") if "input_str" in envelope else None


def _unwrap_input(recorded_input: Json) -> Json:
    """Return the arguments recorded by LangChain's callback or by a decorated function."""
    envelope = as_dict(recorded_input)
    if "kwargs" not in envelope:
        return recorded_input
    if envelope.keys() == {"args", "kwargs"}:
        return unwrap_arguments(envelope)
    inputs = get_first(envelope, "inputs", "input_str")
    return recorded_input if inputs is None else inputs


def _unwrap_output(recorded_output: Json) -> Json:
    envelope = as_dict(recorded_output)
    if len(envelope) == 2 and "kwargs" in envelope:
        return get_first(envelope, "output", "outputs")
    return recorded_output
