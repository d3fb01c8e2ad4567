"""MLflow Tracing, which encodes every value as JSON, strings too."""

from __future__ import annotations

from typing import Final

from spangate.dialects import genai, usage
from spangate.dialects.attributes import (
    Attributes,
    as_dict,
    decode_json,
    get_first,
    pop_first,
    rename_keys,
    set_if_known,
)
from spangate.dialects.message_formats import spread_metadata
from spangate.dialects.raw_span import RawSpan

MARKS: Final = ("mlflow.spanType",)
_OPERATIONS: Final = {
    "CHAT_MODEL": "chat",
    "LLM": "chat",
    "TOOL": "execute_tool",
    "AGENT": "invoke_agent",
    "RETRIEVER": "retrieval",
}
_NAMES: Final = {
    "mlflow.spanInputs": genai.INPUT,
    "mlflow.spanOutputs": genai.OUTPUT,
    "mlflow.chat.tools": genai.DEFINITIONS,
    "mlflow.llm.model": "gen_ai.request.model",
    "mlflow.llm.provider": "gen_ai.provider.name",
    "tool_call_id": "gen_ai.tool.call.id",
}


def translate(raw: RawSpan, attributes: Attributes) -> None:
    pop_first(attributes, "invocation_params", "mlflow.chat.messages", "mlflow.traceRequestId")
    attributes.update({key: decode_json(value) for key, value in attributes.items()})
    operation = _OPERATIONS.get(str(attributes.pop("mlflow.spanType")), genai.STRUCTURE)
    attributes[genai.OPERATION] = operation
    rename_keys(attributes, _NAMES)
    for name, tokens in as_dict(attributes.pop("mlflow.chat.tokenUsage", None)).items():
        attributes[f"gen_ai.usage.{name}"] = tokens
    set_if_known(
        attributes, usage.COST, as_dict(attributes.pop("mlflow.llm.cost", None)).get("total_cost")
    )
    spread_metadata(attributes)
    if operation == "chat":
        sent, received = as_dict(attributes.get(genai.INPUT)), as_dict(attributes.get(genai.OUTPUT))
        set_if_known(
            attributes, genai.INPUT, get_first(sent, "messages", "contents", "input", "prompt")
        )
        set_if_known(attributes, "gen_ai.response.model", received.get("model"))
        set_if_known(attributes, "gen_ai.response.id", received.get("id"))
