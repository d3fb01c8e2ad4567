"""The dialect of Langfuse's SDK."""

from __future__ import annotations

from typing import Final

from spangate.dialects import genai, usage
from spangate.dialects.attributes import (
    Attributes,
    as_count,
    as_dict,
    as_list,
    decode_json,
    remove_keys,
    rename_keys,
    set_if_known,
)
from spangate.dialects.message_formats import unwrap_langchain
from spangate.dialects.raw_span import RawSpan
from spangate.dialects.registry import Dialect
from spangate.dialects.tool_spans import unwrap_arguments
from spangate.dialects.usage_counts import COUNT_BY_PATH
from spangate.jsonutil import Json

_PREFIX: Final = "langfuse.observation."
_OPERATIONS: Final = {
    "generation": "chat",
    "tool": "execute_tool",
    "agent": "invoke_agent",
    "retriever": "retrieval",
    "embedding": genai.EMBEDDINGS,
}
_NEW_KEYS: Final = {
    _PREFIX + "input": genai.INPUT,
    _PREFIX + "output": genai.OUTPUT,
    _PREFIX + "model.name": "gen_ai.response.model",
    _PREFIX + "prompt.version": "gen_ai.prompt.version",
}
# LangChain gives one of these to the callbacks of tools, and to no others.
_TOOL_COLORS: Final = ("green", "blue", "yellow", "pink", "red")
_DISCARDED_KEYS: Final = ("langfuse.trace.input", "langfuse.trace.output")


class LangfuseDialect(Dialect):
    """Langfuse's `langfuse.observation.*` attributes."""

    name = "langfuse"
    markers = (_PREFIX + "type",)
    precedence = 10

    def translate(self, raw: RawSpan, attributes: Attributes) -> None:
        """Move an observation's type, content, level, usage and cost to their GenAI keys."""
        kind = str(attributes.pop(_PREFIX + "type"))
        rename_keys(attributes, _NEW_KEYS)
        attributes.update({k: decode_json(v) for k, v in attributes.items() if ".metadata." in k})
        is_untyped_tool = kind == "span" and raw.parent_id and _is_tool(attributes)
        operation = _OPERATIONS.get("tool" if is_untyped_tool else kind)
        attributes.setdefault(genai.OPERATION, operation or genai.STRUCTURE)
        is_tool_or_root = operation == "execute_tool" or raw.parent_id is None
        if is_tool_or_root and genai.INPUT in attributes:
            attributes[genai.INPUT] = unwrap_arguments(attributes[genai.INPUT])
        remove_keys(attributes, *_DISCARDED_KEYS)
        parameters = attributes.pop(_PREFIX + "model.parameters", None)
        message = attributes.pop(_PREFIX + "status_message", None)
        if attributes.pop(_PREFIX + "level", None) == "ERROR":
            attributes[genai.FAILURE] = message or "the observation's level is ERROR"
        if operation == "execute_tool":
            call_id = attributes.pop(_PREFIX + "metadata.tool_call_id", None)
            set_if_known(attributes, "gen_ai.tool.call.id", call_id)
        elif operation == "chat":
            _separate_definitions(attributes)
            genai.translate_request(attributes, as_dict(parameters))
            if "ai.operationId" in attributes:
                _list_vercel_calls(attributes)
        if operation in ("chat", "invoke_agent", genai.EMBEDDINGS):
            _translate_usage(attributes, as_dict(attributes.pop(_PREFIX + "usage_details", None)))
            costs = as_dict(attributes.pop(_PREFIX + "cost_details", None))
            set_if_known(attributes, usage.COST, costs.get("total"))
            provider = attributes.get(_PREFIX + "metadata.ls_provider")
            set_if_known(attributes, "gen_ai.system", provider)


def _is_tool(attributes: Attributes) -> bool:
    """Return whether a plain span is a tool's, as all were before observations had more types."""
    if (
        "gen_ai.tool.name" in attributes
        or attributes.get("traceloop.span.kind") == "tool"
        or attributes.get(_PREFIX + "metadata.color") in _TOOL_COLORS
    ):
        return True
    output = attributes.get(genai.OUTPUT)
    if isinstance(output, str) and '"tool_call_id"' not in output:
        return False
    is_in_graph = _PREFIX + "metadata.langgraph_node" in attributes
    return is_in_graph and "tool_call_id" in unwrap_langchain(as_dict(output))


def _list_vercel_calls(attributes: Attributes) -> None:
    """Put into a message the bare calls that Langfuse keeps of a reply in Vercel's AI SDK."""
    calls = as_list(attributes.get(genai.OUTPUT))
    if calls and all(isinstance(call, dict) and "toolCallId" in call for call in calls):
        attributes[genai.OUTPUT] = {"role": "assistant", "tool_calls": calls}


def _separate_definitions(attributes: Attributes) -> None:
    """Move tool definitions out of the input. The LangChain handler lists them as messages."""
    sent = decode_json(attributes.get(genai.INPUT))
    if isinstance(sent, dict):
        genai.translate_request(attributes, sent)
    elif isinstance(sent, list):
        attributes[genai.INPUT] = [message for message in sent if not _is_definition(message)]
        definitions = [message["content"] for message in sent if _is_definition(message)]
        set_if_known(attributes, genai.DEFINITIONS, definitions or None)


def _is_definition(message: Json) -> bool:
    return (
        isinstance(message, dict)
        and message.keys() == {"role", "content"}
        and message["role"] == "tool"
        and isinstance(message["content"], dict)
        and not {"function", "input_schema", "parameters"}.isdisjoint(message["content"])
    )


def _translate_usage(attributes: Attributes, details: Attributes) -> None:
    # Langfuse's own counts do not overlap: `input` is what is left beside each `input_*`.
    counts = {key: as_count(value) or 0 for key, value in details.items()}
    for side, key in (("input", usage.INPUT_TOKENS), ("output", usage.OUTPUT_TOKENS)):
        if counts.get(side, 0) >= counts.get(f"{side}_priority", 0) > 0:  # but for these
            counts = {name: n for name, n in counts.items() if f"{side}_priority" not in name}
        if shares := [n for name, n in counts.items() if side in name and "details" not in name]:
            attributes[key] = sum(shares)
    # It passes on OpenAI's form unchanged, and there the details are part of the count.
    set_if_known(attributes, usage.INPUT_TOKENS, details.get("prompt_tokens"))
    set_if_known(attributes, usage.OUTPUT_TOKENS, details.get("completion_tokens"))
    for name, value in details.items():
        side, _, part = name.partition("_")
        for path, count in (
            (name, value),
            (f"{side}_token_details.{part}", value),
            *((f"{name}.{key}", inner) for key, inner in as_dict(value).items()),
        ):
            if COUNT_BY_PATH.get(path) not in (None, "input", "output", "total"):
                attributes[usage.PREFIX + path] = count
