"""The dialect of Google's Agent Development Kit (ADK)."""

from __future__ import annotations

from typing import Final

from spangate.dialects import genai, usage
from spangate.dialects.attributes import Attributes, as_dict, set_if_known
from spangate.dialects.raw_span import RawSpan
from spangate.dialects.registry import Dialect
from spangate.jsonutil import Json

_PREFIX: Final = "gcp.vertex.agent."
_PLACEHOLDERS: Final = ("{}", "N/A", "<not serializable>", "<not specified>")


class AdkDialect(Dialect):
    """ADK's summary span for parallel calls, and the content in its older `gcp.vertex.agent.*`."""

    name = "adk"
    markers = (_PREFIX + "event_id", _PREFIX + "invocation_id", _PREFIX + "llm_request")
    precedence = 40

    def translate(self, raw: RawSpan, attributes: Attributes) -> None:
        """Tell the operation from the span's name, and move the content to its GenAI keys."""
        request, response, arguments, result = (
            attributes.pop(_PREFIX + key, None)
            for key in ("llm_request", "llm_response", "tool_call_args", "tool_response")
        )
        attributes.pop(_PREFIX + "data", None)
        if attributes.get("gen_ai.system") == "gcp.vertex.agent":  # not who served the model
            del attributes["gen_ai.system"]
        if raw.name.startswith("execute_tool (merged"):
            attributes[genai.OPERATION] = genai.STRUCTURE
        elif raw.name.startswith("execute_tool"):
            _translate_tool_call(attributes, arguments, result)
        elif raw.name == "call_llm":
            _translate_model_call(attributes, as_dict(request), as_dict(response))


def _translate_tool_call(attributes: Attributes, arguments: Json, result: Json) -> None:
    attributes[genai.OPERATION] = "execute_tool"
    result = None if result in _PLACEHOLDERS else result
    set_if_known(attributes, genai.RESULT, result)
    # Beside a real result, `{}` is not a placeholder but a call without arguments.
    if result or arguments not in _PLACEHOLDERS:
        set_if_known(attributes, genai.ARGUMENTS, arguments)


def _translate_model_call(attributes: Attributes, request: Attributes, reply: Attributes) -> None:
    attributes[genai.OPERATION] = "generate_content"
    set_if_known(attributes, genai.INPUT, request.get("contents"))
    genai.translate_request(attributes, request)
    set_if_known(attributes, genai.OUTPUT, reply.get("content"))
    counts = as_dict(reply.get("usage_metadata"))
    set_if_known(attributes, usage.CACHED_TOKENS, counts.get("cached_content_token_count"))
    set_if_known(attributes, usage.REASONING_TOKENS, counts.get("thoughts_token_count"))
    set_if_known(attributes, usage.TOTAL_TOKENS, counts.get("total_token_count"))
    attributes[usage.RESPONSE] = {"usage_metadata": counts, "candidates": [reply]}
