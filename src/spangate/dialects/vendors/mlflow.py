"""The dialect of MLflow Tracing."""

from __future__ import annotations

from typing import Final

from spangate.dialects import genai, usage
from spangate.dialects.attributes import (
    Attributes,
    as_dict,
    decode_json,
    get_first,
    remove_keys,
    rename_keys,
    set_if_known,
    spread_metadata,
)
from spangate.dialects.raw_span import RawSpan
from spangate.dialects.registry import Dialect

_OPERATIONS: Final = {
    "CHAT_MODEL": "chat",
    "LLM": "chat",
    "TOOL": "execute_tool",
    "AGENT": "invoke_agent",
    "RETRIEVER": "retrieval",
    "EMBEDDING": genai.EMBEDDINGS,
}
_NEW_KEYS: Final = {
    "mlflow.spanInputs": genai.INPUT,
    "mlflow.spanOutputs": genai.OUTPUT,
    "mlflow.llm.model": "gen_ai.request.model",
    "mlflow.llm.provider": "gen_ai.provider.name",
    "tool_call_id": "gen_ai.tool.call.id",
}
_DISCARDED_KEYS: Final = ("mlflow.chat.messages", "mlflow.traceRequestId")


class MlflowDialect(Dialect):
    """MLflow's `mlflow.*` attributes, in which every value is JSON, even a string."""

    name = "mlflow"
    markers = ("mlflow.spanType",)
    precedence = 20

    def translate(self, raw: RawSpan, attributes: Attributes) -> None:
        """Decode every value, and move the type, content, usage and cost to their GenAI keys."""
        remove_keys(attributes, *_DISCARDED_KEYS)
        parameters = attributes.pop("invocation_params", None)
        kind = decode_json(attributes.pop("mlflow.spanType"))
        operation = _OPERATIONS.get(str(kind), genai.STRUCTURE)
        if operation == genai.STRUCTURE and raw.parent_id and not raw.remote_parent:
            remove_keys(attributes, "mlflow.spanInputs", "mlflow.spanOutputs")  # nothing reads them
        definitions = attributes.pop("mlflow.chat.tools", None)  # whose text is a key to a cache
        attributes.update({key: decode_json(value) for key, value in attributes.items()})
        set_if_known(attributes, genai.DEFINITIONS, definitions)
        attributes[genai.OPERATION] = operation
        rename_keys(attributes, _NEW_KEYS)
        for name, tokens in as_dict(attributes.pop("mlflow.chat.tokenUsage", None)).items():
            attributes[f"gen_ai.usage.{name}"] = tokens
        costs = as_dict(attributes.pop("mlflow.llm.cost", None))
        set_if_known(attributes, usage.COST, costs.get("total_cost"))
        spread_metadata(attributes)
        if operation == "chat":
            request = as_dict(attributes.get(genai.INPUT))
            response = as_dict(attributes.get(genai.OUTPUT))
            prompt = get_first(request, "messages", "contents", "input", "prompt")
            set_if_known(attributes, genai.INPUT, prompt)
            genai.translate_request(attributes, as_dict(parameters) | request)
            set_if_known(attributes, "gen_ai.response.model", response.get("model"))
            set_if_known(attributes, "gen_ai.response.id", response.get("id"))
            attributes[usage.RESPONSE] = response
