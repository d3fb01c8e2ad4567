"""Google ADK: its summary of parallel calls, and the `gcp.vertex.agent.*` content of old."""

from __future__ import annotations

from typing import Final

from spangate.dialects import genai, usage
from spangate.dialects.attributes import Attributes, as_dict, set_if_known
from spangate.dialects.raw_span import RawSpan
from spangate.jsonutil import Json

_PREFIX: Final = "gcp.vertex.agent."
MARKS: Final = tuple(_PREFIX + key for key in ("event_id", "invocation_id", "llm_request"))
_PLACEHOLDERS: Final = ("{}", "N/A", "<not serializable>", "<not specified>")


def translate(raw: RawSpan, attributes: Attributes) -> None:
    request, response, arguments, result = (
        attributes.pop(_PREFIX + key, None)
        for key in ("llm_request", "llm_response", "tool_call_args", "tool_response")
    )
    attributes.pop(_PREFIX + "data", None)
    if attributes.get("gen_ai.system") == "gcp.vertex.agent":
        del attributes["gen_ai.system"]
    if raw.name.startswith("execute_tool (merged"):
        attributes[genai.OPERATION] = genai.STRUCTURE
    elif raw.name.startswith("execute_tool"):
        attributes[genai.OPERATION] = "execute_tool"
        set_if_known(attributes, genai.RESULT, _content(result))
        # Beside a real result, `{}` is a call without arguments.
        set_if_known(
            attributes, genai.ARGUMENTS, arguments if _content(result) else _content(arguments)
        )
    elif raw.name == "call_llm":
        attributes[genai.OPERATION] = "generate_content"
        sent = as_dict(request)
        set_if_known(attributes, genai.INPUT, sent.get("contents"))
        set_if_known(attributes, genai.DEFINITIONS, as_dict(sent.get("config")).get("tools"))
        set_if_known(attributes, genai.OUTPUT, as_dict(response).get("content"))
        counts = as_dict(as_dict(response).get("usage_metadata"))
        set_if_known(attributes, usage.CACHED_TOKENS, counts.get("cached_content_token_count"))


def _content(value: Json) -> Json:
    return None if value in _PLACEHOLDERS else value
