"""The dialect of OpenInference, which Arize Phoenix and its instrumentors write."""

from __future__ import annotations

import re
from typing import Final

from spangate.dialects import genai, usage
from spangate.dialects.attributes import (
    Attributes,
    as_dict,
    as_list,
    pop_flattened,
    remove_keys,
    rename_keys,
    set_if_known,
    spread_metadata,
)
from spangate.dialects.raw_span import RawSpan
from spangate.dialects.registry import Dialect
from spangate.dialects.tool_spans import SCHEMA
from spangate.jsonutil import Json

_OPERATIONS: Final = {
    "LLM": "chat",
    "TOOL": "execute_tool",
    "AGENT": "invoke_agent",
    "RETRIEVER": "retrieval",
    "EMBEDDING": genai.EMBEDDINGS,
}
_NEW_KEYS: Final = {
    "tool.name": "gen_ai.tool.name",
    "tool.id": "gen_ai.tool.call.id",
    "tool_call.id": "gen_ai.tool.call.id",
    "tool.parameters": SCHEMA,
    "tool.description": "gen_ai.tool.description",
    "agent.name": "gen_ai.agent.name",
    "llm.model_name": "gen_ai.response.model",
    "embedding.model_name": "gen_ai.response.model",
    "llm.provider": "gen_ai.provider.name",
    "llm.system": "gen_ai.system",
    "llm.finish_reason": genai.FINISH_REASONS,
    "llm.token_count.prompt": usage.INPUT_TOKENS,
    "llm.token_count.completion": usage.OUTPUT_TOKENS,
    "llm.token_count.total": usage.TOTAL_TOKENS,
    "llm.token_count.prompt_details.cache_read": usage.CACHED_TOKENS,
    "llm.token_count.prompt_details.cache_write": usage.WRITTEN_TOKENS,
    "llm.token_count.completion_details.reasoning": usage.REASONING_TOKENS,
    "llm.token_count.prompt_details.audio": usage.INPUT_AUDIO_TOKENS,
    "llm.token_count.completion_details.audio": usage.OUTPUT_AUDIO_TOKENS,
    "llm.cost.total": usage.COST,
    "llm.prompt_template.version": "gen_ai.prompt.version",
}
_HIDDEN: Final = "__REDACTED__"  # what an instrumentor writes for content it is told to hide
_RESPONSE_ID: Final = re.compile(r'"id": ?"((?:chatcmpl-|cmpl-|resp_|msg_|gen-)[\w-]+)"')
_DISCARDED: Final = ("llm.prompt_template.", "embedding.embeddings.", "reranker.")


class OpenInferenceDialect(Dialect):
    """OpenInference's attributes, in which lists are flattened into numbered keys."""

    name = "openinference"
    markers = ("openinference.span.kind",)
    precedence = 70

    def translate(self, raw: RawSpan, attributes: Attributes) -> None:
        """Rebuild the flattened lists, and move them and the rest to their GenAI keys."""
        kind = str(attributes.pop("openinference.span.kind")).upper()
        rename_keys(attributes, _NEW_KEYS)
        spread_metadata(attributes)
        unwanted = [k for k, v in attributes.items() if v == _HIDDEN or k.startswith(_DISCARDED)]
        remove_keys(attributes, *unwanted, "input.mime_type", "output.mime_type")
        input_value = attributes.pop("input.value", None)
        output_value = attributes.pop("output.value", None)
        parameters = attributes.pop("llm.invocation_parameters", None)
        sent, received = _pop_input(attributes), _pop_output(attributes)
        definitions = _pop_list(attributes, "llm.tools.", "tool", "json_schema")
        documents = _pop_list(attributes, "retrieval.documents.", "document")
        operation = attributes[genai.OPERATION] = _to_operation(kind, raw, attributes)
        if operation == "chat":
            output_value = None if _is_placeholder(output_value) else output_value
            set_if_known(attributes, genai.INPUT, sent or input_value)
            set_if_known(attributes, genai.OUTPUT, received or output_value)
            set_if_known(attributes, genai.DEFINITIONS, definitions or None)
            set_if_known(attributes, usage.RESPONSE, output_value)
            genai.translate_request(attributes, request := as_dict(parameters))
            if "gen_ai.response.model" not in attributes:
                set_if_known(attributes, "gen_ai.request.model", request.get("model"))
            if isinstance(output_value, str) and (found := _RESPONSE_ID.search(output_value)):
                attributes.setdefault("gen_ai.response.id", found[1])
        elif operation == "execute_tool":
            _translate_tool_call(attributes, input_value, output_value)
        else:
            set_if_known(attributes, genai.INPUT, input_value)
            set_if_known(attributes, genai.OUTPUT, documents or output_value)


def _is_placeholder(output: Json) -> bool:
    """Phoenix gives a GenAI span that has no messages an output of its response id and model."""
    fields = as_dict(output) if isinstance(output, str) and len(output) < 256 else {}
    return "model" in fields and fields.keys() <= {"id", "model"}


def _pop_input(attributes: Attributes) -> list[Json]:
    """Remove and return the messages of a chat, or the prompts of a text completion."""
    prompts = _pop_list(attributes, "llm.prompts.", "prompt", "text")
    # The earlier form, a list of texts, is LangChain's rendering of what `input.value` holds.
    remove_keys(attributes, "llm.prompts")
    messages = _pop_messages(attributes, "llm.input_messages.")
    return messages or [{"role": "user", "content": prompt} for prompt in prompts]


def _pop_output(attributes: Attributes) -> list[Json]:
    """Remove and return the replies in a chat, or the choices of a text completion."""
    choices = _pop_list(attributes, "llm.choices.", "completion", "text")
    messages = _pop_messages(attributes, "llm.output_messages.")
    return messages or [{"role": "assistant", "content": choice} for choice in choices]


def _pop_messages(attributes: Attributes, prefix: str) -> list[Json]:
    messages = _pop_list(attributes, prefix, "message")
    for message in messages:
        if isinstance(message, dict) and (name := message.get("function_call_name")):
            arguments = message.get("function_call_arguments_json")
            message["function_call"] = {"name": name, "arguments": arguments}
    return messages


def _pop_list(attributes: Attributes, prefix: str, *path: str) -> list[Json]:
    """Remove a flattened list, and return what each of its items has at `path`."""
    items = pop_flattened(attributes, prefix)
    for key in path:
        items = [item[key] for item in items if isinstance(item, dict) and key in item]
    return items


def _to_operation(kind: str, raw: RawSpan, attributes: Attributes) -> str:
    has_tool_name = "gen_ai.tool.name" in attributes
    # The LangChain instrumentor calls anything with "agent" in its name an agent, tools too.
    if kind == "AGENT" and has_tool_name:
        return "execute_tool"
    # The model's own request names a hand-off better than this span does.
    if kind == "TOOL" and not has_tool_name and raw.name.startswith("handoff"):
        return genai.STRUCTURE
    if raw.name.startswith("execute_tool (merged"):  # ADK's summary of parallel calls
        return genai.STRUCTURE
    return _OPERATIONS.get(kind, genai.STRUCTURE)


def _translate_tool_call(attributes: Attributes, input_value: Json, output_value: Json) -> None:
    call = as_dict(input_value)
    if "sanitize_inputs_outputs" in call:  # smolagents records the Python call
        names = as_dict(attributes.get(SCHEMA))
        positional = dict(zip(names, as_list(call.get("args")), strict=False))
        input_value = {**positional, **as_dict(call.get("kwargs"))}
        if attributes.get("gen_ai.tool.name") == "final_answer":
            attributes[genai.OPERATION] = genai.FINISH
            set_if_known(attributes, "final_result", output_value)
            attributes["gen_ai.agent.name"] = attributes.pop("gen_ai.tool.name")
            return
    set_if_known(attributes, genai.ARGUMENTS, input_value)
    set_if_known(attributes, genai.RESULT, output_value)
