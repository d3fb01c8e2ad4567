"""OpenInference, the convention of Arize Phoenix and its instrumentors."""

from __future__ import annotations

import re
from typing import Final

from spangate.dialects import genai, usage
from spangate.dialects import tool_spans as tools
from spangate.dialects.attributes import (
    Attributes,
    as_dict,
    as_list,
    pop_first,
    pop_flattened,
    rename_keys,
    set_if_known,
)
from spangate.dialects.message_formats import spread_metadata
from spangate.dialects.raw_span import RawSpan
from spangate.jsonutil import Json

MARKS: Final = ("openinference.span.kind",)
_OPERATIONS: Final = {
    "LLM": "chat",
    "TOOL": "execute_tool",
    "AGENT": "invoke_agent",
    "RETRIEVER": "retrieval",
}
_NAMES: Final = {
    "tool.name": "gen_ai.tool.name",
    "tool.id": "gen_ai.tool.call.id",
    "tool_call.id": "gen_ai.tool.call.id",
    "tool.parameters": tools.SCHEMA,
    "tool.description": "gen_ai.tool.description",
    "agent.name": "gen_ai.agent.name",
    "llm.model_name": "gen_ai.response.model",
    "llm.provider": "gen_ai.provider.name",
    "llm.system": "gen_ai.system",
    "llm.finish_reason": genai.FINISH_REASONS,
    "llm.token_count.prompt": usage.INPUT_TOKENS,
    "llm.token_count.completion": usage.OUTPUT_TOKENS,
    "llm.token_count.total": usage.TOTAL_TOKENS,
    "llm.token_count.prompt_details.cache_read": usage.CACHED_TOKENS,
    "llm.token_count.prompt_details.cache_write": usage.WRITTEN_TOKENS,
    "llm.token_count.completion_details.reasoning": usage.REASONING_TOKENS,
    "llm.cost.total": usage.COST,
    "llm.prompt_template.version": "gen_ai.prompt.version",
}
_HIDDEN: Final = "__REDACTED__"
_RESPONSE_ID: Final = re.compile(r'"id": ?"((?:chatcmpl-|cmpl-|resp_|msg_|gen-)[\w-]+)"')
_BULK: Final = ("llm.prompt_template.", "embedding.embeddings.", "reranker.")


def translate(raw: RawSpan, attributes: Attributes) -> None:
    kind = str(attributes.pop("openinference.span.kind")).upper()
    rename_keys(attributes, _NAMES)
    spread_metadata(attributes)
    for key in [k for k, v in attributes.items() if v == _HIDDEN or k.startswith(_BULK)]:
        del attributes[key]
    given, returned = attributes.pop("input.value", None), attributes.pop("output.value", None)
    parameters = pop_first(attributes, "llm.invocation_parameters")
    pop_first(attributes, "input.mime_type", "output.mime_type")
    sent, received = _sent(attributes), _received(attributes)
    offered = _unwrapped(_unwrapped(pop_flattened(attributes, "llm.tools."), "tool"), "json_schema")
    documents = _unwrapped(pop_flattened(attributes, "retrieval.documents."), "document")
    operation = attributes[genai.OPERATION] = _operation(kind, raw, attributes)
    if operation == "chat":
        set_if_known(attributes, genai.INPUT, sent or given)
        set_if_known(attributes, genai.OUTPUT, received or returned)
        set_if_known(attributes, genai.DEFINITIONS, offered or None)
        if "gen_ai.response.model" not in attributes:
            set_if_known(attributes, "gen_ai.request.model", as_dict(parameters).get("model"))
        if isinstance(returned, str) and (found := _RESPONSE_ID.search(returned)):
            attributes.setdefault("gen_ai.response.id", found[1])
    elif operation == "execute_tool":
        _translate_tool(attributes, given, returned)
    else:
        set_if_known(attributes, genai.INPUT, given)
        set_if_known(attributes, genai.OUTPUT, documents or returned)


def _sent(attributes: Attributes) -> list[Json]:
    """The messages of a chat, or the prompts of a text completion."""
    prompts = _unwrapped(_unwrapped(pop_flattened(attributes, "llm.prompts."), "prompt"), "text")
    # The earlier form, a list of texts, is LangChain's rendering of what `input.value` holds.
    pop_first(attributes, "llm.prompts")
    messages = _messages(attributes, "llm.input_messages.")
    return messages or [{"role": "user", "content": prompt} for prompt in prompts]


def _received(attributes: Attributes) -> list[Json]:
    """The messages of a chat, or the choices of a text completion."""
    choices = _unwrapped(
        _unwrapped(pop_flattened(attributes, "llm.choices."), "completion"), "text"
    )
    messages = _messages(attributes, "llm.output_messages.")
    return messages or [{"role": "assistant", "content": choice} for choice in choices]


def _messages(attributes: Attributes, prefix: str) -> list[Json]:
    messages = _unwrapped(pop_flattened(attributes, prefix), "message")
    for message in messages:
        if isinstance(message, dict) and (name := message.get("function_call_name")):
            arguments = message.get("function_call_arguments_json")
            message["function_call"] = {"name": name, "arguments": arguments}
    return messages


def _unwrapped(items: list[Json], key: str) -> list[Json]:
    return [item[key] for item in items if isinstance(item, dict) and key in item]


def _operation(kind: str, raw: RawSpan, attributes: Attributes) -> str:
    named = "gen_ai.tool.name" in attributes
    # The LangChain instrumentor calls anything with "agent" in its name an agent, tools too.
    if kind == "AGENT" and named:
        return "execute_tool"
    # The model's own request names a hand-off better than this span does.
    if kind == "TOOL" and not named and raw.name.startswith("handoff"):
        return genai.STRUCTURE
    return _OPERATIONS.get(kind, genai.STRUCTURE)


def _translate_tool(attributes: Attributes, given: Json, returned: Json) -> None:
    call = as_dict(given)
    if "sanitize_inputs_outputs" in call:  # smolagents records the Python call
        positional = dict(
            zip(as_dict(attributes.get(tools.SCHEMA)), as_list(call.get("args")), strict=False)
        )
        given = {**positional, **as_dict(call.get("kwargs"))}
        if attributes.get("gen_ai.tool.name") == "final_answer":
            attributes[genai.OPERATION] = genai.FINISH
            set_if_known(attributes, "final_result", returned)
            attributes["gen_ai.agent.name"] = attributes.pop("gen_ai.tool.name")
            return
    set_if_known(attributes, genai.ARGUMENTS, given)
    set_if_known(attributes, genai.RESULT, returned)
