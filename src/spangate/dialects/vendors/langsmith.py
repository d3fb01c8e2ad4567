"""The dialect of LangSmith's SDK."""

from __future__ import annotations

from typing import Final

from spangate.dialects import genai, usage
from spangate.dialects.attributes import (
    Attributes,
    as_dict,
    as_list,
    decode_json,
    get_first,
    set_if_known,
)
from spangate.dialects.message_formats import unwrap_langchain
from spangate.dialects.raw_span import RawSpan
from spangate.dialects.registry import Dialect
from spangate.jsonutil import Json

_OPERATIONS: Final = {"llm": "chat", "tool": "execute_tool", "retriever": "retrieval"}
_SESSION_KEYS: Final = tuple(
    f"langsmith.metadata.{key}" for key in ("session_id", "thread_id", "conversation_id")
)


class LangsmithDialect(Dialect):
    """A run's type, with its inputs and outputs whole in `gen_ai.prompt` and `.completion`."""

    name = "langsmith"
    markers = ("langsmith.span.kind",)
    precedence = 15

    def translate(self, raw: RawSpan, attributes: Attributes) -> None:
        """Take the content, and what a model's response says of itself, out of their envelopes."""
        kind = str(attributes.pop("langsmith.span.kind")).lower()
        operation = _OPERATIONS.get(kind, genai.STRUCTURE if raw.parent_id else "invoke_workflow")
        if kind in _OPERATIONS or attributes.get(genai.OPERATION) in (None, kind):
            attributes[genai.OPERATION] = operation
        set_if_known(attributes, "session.id", get_first(attributes, *_SESSION_KEYS))
        inputs = decode_json(attributes.pop("gen_ai.prompt", None))
        outputs = _unwrap(decode_json(attributes.pop("gen_ai.completion", None)), "output")
        if kind == "llm":
            genai.translate_request(attributes, as_dict(inputs))
            inputs, outputs = _find_prompt(inputs), _read_response(outputs, attributes)
        elif kind == "retriever":
            inputs, outputs = _unwrap(inputs, "query"), _unwrap(outputs, "documents")
        elif kind == "tool" and isinstance(as_dict(inputs).get("input"), str):
            inputs = _unwrap(inputs, "input")  # LangChain records the arguments as text
        set_if_known(attributes, genai.INPUT, inputs)
        set_if_known(attributes, genai.OUTPUT, outputs)


def _unwrap(value: Json, key: str) -> Json:
    """Inputs and outputs are objects, so LangSmith puts any other value under a key."""
    return value[key] if isinstance(value, dict) and value.keys() == {key} else value


def _find_prompt(inputs: Json) -> Json:
    prompt = get_first(as_dict(inputs), "messages", "contents", "input", "prompts", "prompt")
    is_batch_of_one = isinstance(prompt, list) and len(prompt) == 1 and type(prompt[0]) is not dict
    return prompt[0] if is_batch_of_one else prompt or inputs or None


def _read_response(outputs: Json, attributes: Attributes) -> Json:
    """Return the reply in a provider's or LangChain's response, and note its model and usage."""
    response = details = as_dict(outputs)
    if generations := as_list(response.get("generations")):
        first = as_dict((as_list(generations[0]) or generations)[0])
        message = unwrap_langchain(as_dict(first.get("message")))
        details = as_dict(response.get("llm_output")) | as_dict(message.get("response_metadata"))
        response = {"token_usage": details.get("token_usage"), **message}
        outputs = first if message else first.get("text")
    if counts := get_first(response, "usage", "usage_metadata", "token_usage"):
        attributes[usage.RESPONSE] = response | {"usage": counts}
    set_if_known(attributes, "gen_ai.response.model", get_first(details, "model_name", "model"))
    if isinstance(details.get("id"), str):
        attributes["gen_ai.response.id"] = details["id"]
    return outputs or None
