"""The Vercel AI SDK's `ai.*` attributes, up to version 6."""

from __future__ import annotations

from typing import Final

from spangate.dialects import genai, usage
from spangate.dialects.attributes import (
    Attributes,
    as_dict,
    get_first,
    pop_first,
    rename_keys,
    set_if_known,
)
from spangate.dialects.raw_span import RawSpan

MARKS: Final = ("ai.operationId",)
_NAMES: Final = {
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


def translate(raw: RawSpan, attributes: Attributes) -> None:
    attributes[genai.OPERATION] = _operation(str(attributes.pop("ai.operationId")))
    rename_keys(attributes, _NAMES)
    if provider := pop_first(attributes, "ai.model.provider", "gen_ai.system"):
        attributes["gen_ai.provider.name"] = str(provider).partition(".")[0]  # `openai.chat`
    if prompt := as_dict(attributes.pop("ai.prompt", None)):
        set_if_known(attributes, genai.INPUT, get_first(prompt, "messages", "prompt"))
    said = pop_first(attributes, "ai.response.text", "ai.response.object", "ai.result.text")
    calls = pop_first(attributes, "ai.response.toolCalls", "ai.result.toolCalls")
    if said or calls:
        attributes[genai.OUTPUT] = {"role": "assistant", "content": said, "tool_calls": calls}
    pop_first(
        attributes,
        "ai.response.reasoning",
        "ai.value",
        "ai.values",
        "ai.embedding",
        "ai.embeddings",
    )


def _operation(operation_id: str) -> str:
    if operation_id == "ai.toolCall":
        return "execute_tool"
    if operation_id.endswith((".doGenerate", ".doStream")):
        return "chat"
    return "invoke_agent" if operation_id.endswith(("Text", "Object")) else genai.STRUCTURE
