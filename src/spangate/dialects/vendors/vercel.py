"""The dialect of the Vercel AI SDK."""

from __future__ import annotations

from typing import Final

from spangate.dialects import genai, usage
from spangate.dialects.attributes import (
    Attributes,
    as_dict,
    get_first,
    pop_first,
    remove_keys,
    rename_keys,
    set_if_known,
)
from spangate.dialects.raw_span import RawSpan
from spangate.dialects.registry import Dialect

_NEW_KEYS: Final = {
    "ai.toolCall.name": "gen_ai.tool.name",
    "ai.toolCall.id": "gen_ai.tool.call.id",
    "ai.toolCall.args": genai.ARGUMENTS,
    "ai.toolCall.input": genai.ARGUMENTS,
    "ai.toolCall.result": genai.RESULT,
    "ai.toolCall.output": genai.RESULT,
    "ai.model.id": "gen_ai.request.model",
    "ai.response.model": "gen_ai.response.model",
    "ai.response.id": "gen_ai.response.id",
    "ai.response.finishReason": "gen_ai.response.finish_reasons",
    "ai.prompt.messages": genai.INPUT,
    "ai.prompt.tools": genai.DEFINITIONS,
    "ai.usage.inputTokens": usage.INPUT_TOKENS,
    "ai.usage.promptTokens": usage.INPUT_TOKENS,
    "ai.usage.tokens": usage.INPUT_TOKENS,  # of an embedding
    "ai.usage.outputTokens": usage.OUTPUT_TOKENS,
    "ai.usage.completionTokens": usage.OUTPUT_TOKENS,
    "ai.usage.totalTokens": usage.TOTAL_TOKENS,
    "ai.usage.inputTokenDetails.cacheReadTokens": usage.CACHED_TOKENS,
    "ai.usage.cachedInputTokens": usage.CACHED_TOKENS,
    "ai.usage.inputTokenDetails.cacheWriteTokens": usage.WRITTEN_TOKENS,
    "ai.usage.outputTokenDetails.reasoningTokens": usage.REASONING_TOKENS,
    "ai.usage.reasoningTokens": usage.REASONING_TOKENS,
    "ai.telemetry.functionId": "gen_ai.agent.name",
}
_DISCARDED_KEYS: Final = (
    "ai.response.reasoning",
    "ai.value",
    "ai.values",
    "ai.embedding",
    "ai.embeddings",
)


class VercelDialect(Dialect):
    """The `ai.*` attributes of the SDK up to version 6. Later ones follow the conventions."""

    name = "vercel"
    markers = ("ai.operationId",)
    precedence = 30

    def translate(self, raw: RawSpan, attributes: Attributes) -> None:
        """Move the operation, content, provider and usage to their GenAI keys."""
        attributes[genai.OPERATION] = _to_operation(str(attributes.pop("ai.operationId")))
        rename_keys(attributes, _NEW_KEYS)
        if provider := pop_first(attributes, "ai.model.provider", "gen_ai.system"):
            attributes["gen_ai.provider.name"] = str(provider).partition(".")[0]  # `openai.chat`
        if attributes[genai.OPERATION] == "chat":  # each provider's own fields, under its name
            for fields in as_dict(attributes.get("ai.response.providerMetadata")).values():
                attributes.setdefault(usage.RESPONSE, fields)
        if prompt := as_dict(attributes.pop("ai.prompt", None)):
            set_if_known(attributes, genai.INPUT, get_first(prompt, "messages", "prompt"))
        text = pop_first(attributes, "ai.response.text", "ai.response.object", "ai.result.text")
        calls = pop_first(attributes, "ai.response.toolCalls", "ai.result.toolCalls")
        if text or calls:
            attributes[genai.OUTPUT] = {"role": "assistant", "content": text, "tool_calls": calls}
        remove_keys(attributes, *_DISCARDED_KEYS)


def _to_operation(operation_id: str) -> str:
    if operation_id == "ai.toolCall":
        return "execute_tool"
    if operation_id.endswith(".doEmbed"):
        return genai.EMBEDDINGS
    if operation_id.endswith((".doGenerate", ".doStream")):
        return "chat"
    return "invoke_agent" if operation_id.endswith(("Text", "Object")) else genai.STRUCTURE
