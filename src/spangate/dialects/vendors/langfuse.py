"""Langfuse's `langfuse.observation.*` attributes."""

from __future__ import annotations

from typing import Final

from spangate.dialects import genai, usage
from spangate.dialects.attributes import (
    Attributes,
    as_count,
    as_dict,
    decode_json,
    get_first,
    pop_first,
    rename_keys,
    set_if_known,
)
from spangate.dialects.raw_span import RawSpan
from spangate.dialects.tool_spans import unwrap_arguments
from spangate.jsonutil import Json

_PREFIX: Final = "langfuse.observation."
MARKS: Final = (_PREFIX + "type",)
_OPERATIONS: Final = {
    "generation": "chat",
    "tool": "execute_tool",
    "agent": "invoke_agent",
    "retriever": "retrieval",
}
_NAMES: Final = {
    _PREFIX + "input": genai.INPUT,
    _PREFIX + "output": genai.OUTPUT,
    _PREFIX + "model.name": "gen_ai.response.model",
    _PREFIX + "prompt.version": "gen_ai.prompt.version",
}


def translate(raw: RawSpan, attributes: Attributes) -> None:
    operation = _OPERATIONS.get(str(attributes.pop(_PREFIX + "type")))
    attributes.setdefault(genai.OPERATION, operation or genai.STRUCTURE)
    rename_keys(attributes, _NAMES)
    attributes.update({key: decode_json(v) for key, v in attributes.items() if ".metadata." in key})
    pop_first(
        attributes, "langfuse.trace.input", "langfuse.trace.output", _PREFIX + "model.parameters"
    )
    message = attributes.pop(_PREFIX + "status_message", None)
    if attributes.pop(_PREFIX + "level", None) == "ERROR":
        attributes[genai.FAILURE] = message or "the observation's level is ERROR"
    if operation == "execute_tool":
        call_id = attributes.pop(_PREFIX + "metadata.tool_call_id", None)
        set_if_known(attributes, "gen_ai.tool.call.id", call_id)
        if genai.INPUT in attributes:
            attributes[genai.INPUT] = unwrap_arguments(attributes[genai.INPUT])
    elif operation == "chat":
        _part_definitions(attributes)
        _translate_usage(attributes, as_dict(attributes.pop(_PREFIX + "usage_details", None)))
        set_if_known(
            attributes,
            usage.COST,
            as_dict(pop_first(attributes, _PREFIX + "cost_details")).get("total"),
        )
        set_if_known(attributes, "gen_ai.system", attributes.get(_PREFIX + "metadata.ls_provider"))


def _part_definitions(attributes: Attributes) -> None:
    """The LangChain handler lists the tools on offer among the messages, with the role `tool`."""
    sent = decode_json(attributes.get(genai.INPUT))
    if isinstance(sent, dict):
        set_if_known(attributes, genai.DEFINITIONS, sent.get("tools"))
    elif isinstance(sent, list):
        attributes[genai.INPUT] = [message for message in sent if not _is_definition(message)]
        set_if_known(
            attributes, genai.DEFINITIONS, [m["content"] for m in sent if _is_definition(m)] or None
        )


def _is_definition(message: Json) -> bool:
    return (
        isinstance(message, dict)
        and message.keys() == {"role", "content"}
        and message["role"] == "tool"
        and isinstance(message["content"], dict)
        and not {"function", "input_schema", "parameters"}.isdisjoint(message["content"])
    )


def _translate_usage(attributes: Attributes, details: Attributes) -> None:
    """Langfuse's own counts do not overlap: `input` is what is left beside each `input_*`."""
    own = {key: as_count(value) or 0 for key, value in details.items()}
    for side, key in (("input", usage.INPUT_TOKENS), ("output", usage.OUTPUT_TOKENS)):
        if shares := [n for name, n in own.items() if side in name and "details" not in name]:
            attributes[key] = sum(shares)
    # OpenAI's form is passed on as it is, and there the details are part of the count.
    set_if_known(attributes, usage.INPUT_TOKENS, details.get("prompt_tokens"))
    set_if_known(attributes, usage.OUTPUT_TOKENS, details.get("completion_tokens"))
    for side in ("prompt", "input", "completion", "output"):
        details = {**as_dict(details.get(f"{side}_tokens_details")), **details}
    for key, names in (
        (
            usage.CACHED_TOKENS,
            ("input_cache_read", "input_cached_tokens", "cache_read_input_tokens", "cached_tokens"),
        ),
        (usage.WRITTEN_TOKENS, ("input_cache_creation", "cache_creation_input_tokens")),
        (
            usage.REASONING_TOKENS,
            ("output_reasoning", "output_reasoning_tokens", "reasoning_tokens"),
        ),
    ):
        set_if_known(attributes, key, get_first(details, *names))
