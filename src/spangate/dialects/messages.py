"""Chat messages in any provider's or framework's form, as GenAI `[{role, parts}]`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from spangate.dialects.decoding import Attributes, decoded, first, literal, mapping, sequence, text
from spangate.dialects.langchain import unwrapped
from spangate.values import Json

_ROLES: Final = {
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
    "agent": "assistant",
    "developer": "system",
    "function": "tool",
    "tool-call": "assistant",
    "tool-response": "tool",
}
_TEXT_BLOCK_KEYS: Final = frozenset(
    {"type", "text", "content", "annotations", "id", "meta", "_meta"}
)
_KNOWN_ROLES: Final = frozenset({*_ROLES, *_ROLES.values()})
# Where requests, responses and graph states keep their messages.
_HOLDERS: Final = ("messages", "contents", "choices", "candidates", "generations", "output")


def to_genai(messages: Json) -> list[Json]:
    """Convert a list of messages, one message, or a request or response that holds some."""
    if isinstance(messages, dict):
        held = first(messages, *_HOLDERS) if "role" not in messages else None
        if isinstance(held, (list, dict)):
            return to_genai(held)
        return [message] if (message := _message(messages)) else []
    if not isinstance(messages, (list, tuple)):
        return []
    if len(messages) == 2 and isinstance(messages[0], str) and messages[0] in _KNOWN_ROLES:
        return to_genai({"role": messages[0], "content": messages[1]})
    return [message for item in messages for message in to_genai(item)]


def as_messages(value: Json, role: str) -> list[Json]:
    """Like `to_genai`, for a payload that may also be the bare content of one message."""
    found = decoded(value)
    if messages := to_genai(found):
        return messages
    blocks = isinstance(found, list) and all(isinstance(block, dict) for block in found)
    parts = _parts(found if blocks or isinstance(found, str) else value)
    return [{"role": role, "parts": parts}] if parts else []


def result_of(content: Json) -> Json:
    """What a tool returned, given the content of the message that carried it."""
    if isinstance(content, list) and content and all(map(_is_plain_block, content)):
        values = [first(block, "text", "json", "content") for block in content]
        joinable = all(isinstance(value, str) for value in values)
        content = "\n".join(values) if joinable else values[0] if len(values) == 1 else values
    elif isinstance(content, dict) and content.keys() == {"type", "value"}:
        kind = content["type"]
        if kind in ("error-text", "error-json"):  # the AI SDK's wrappers
            return {"error": content["value"]}
        if kind in ("text", "json"):
            content = content["value"]
    quoted = isinstance(content, str) and content.startswith('"')
    return literal(decoded(content) if quoted else content)


def _is_plain_block(block: Json) -> bool:
    return isinstance(block, dict) and (
        block.keys() in ({"text"}, {"json"})
        or (block.get("type") == "text" and block.keys() <= _TEXT_BLOCK_KEYS)
    )


def _message(message: Attributes) -> Attributes | None:
    message = unwrapped(message)
    if "role" not in message:
        # A choice, a candidate or a generation around the message.
        for inner in (message.get("message"), message.get("content")):
            if isinstance(inner, dict):
                return _message(inner if "lc" in inner else {"role": "assistant", **inner})
        if item := _response_item(message):
            return item
        if str(message.get("type")).removesuffix("MessageChunk").lower() not in _KNOWN_ROLES:
            return None
    role = str(first(message, "role", "type")).removesuffix("MessageChunk").lower()
    role = _ROLES.get(role, role)
    content = first(message, "parts", "content", "contents")
    if role == "tool" and "parts" not in message:
        return {"role": role, "parts": _tool_message_parts(message, content)}
    parts = _parts(content) or _parts(message.get("refusal"))
    return {"role": role, "parts": parts + _listed_calls(message, parts)}


def _listed_calls(message: Attributes, parts: list[Json]) -> list[Json]:
    """The calls beside a message's content. LangChain gives Anthropic's in both places."""
    listed = sequence(message.get("tool_calls")) or [message.get("function_call")]
    known = {part["id"] for part in parts if part["type"] == "tool_call"} - {None}
    calls = (_call(call) for call in listed if isinstance(call, dict))
    return [call for call in calls if call["id"] not in known]


def _tool_message_parts(message: Attributes, content: Json) -> list[Json]:
    if isinstance(content, list):
        results = [part for part in _parts(content) if part["type"] == "tool_call_response"]
        if results:
            return results
    return [_response(message, content)]


def _response_item(item: Attributes) -> Attributes | None:
    """An item of OpenAI's Responses API, which has no role."""
    kind = str(item.get("type"))
    if kind.endswith("_call_output"):
        return {"role": "tool", "parts": [_response(item, item.get("output"))]}
    if kind in ("function_call", "custom_tool_call"):
        return {"role": "assistant", "parts": [_call(item)]}
    if kind.endswith("_call") and kind != "tool_call":
        call = _call({"name": kind.removesuffix("_call"), "input": item.get("action"), **item})
        # With a `call_id` it is the caller who runs it, and the result comes as another item.
        ran = [] if "call_id" in item else [_response(item, first(item, "output", "status"))]
        return {"role": "assistant", "parts": [call, *ran]}
    return None


def _parts(content: Json) -> list[Json]:
    blocks = content if isinstance(content, (list, tuple)) else [content]
    return [part for block in blocks if (part := _part(block))]


def _part(block: Json) -> Attributes | None:
    if not isinstance(block, dict):
        return None if block in (None, "") else {"type": "text", "content": block}
    for key, convert in _KEYED_BLOCKS.items():
        if isinstance(block.get(key), dict):
            return convert(block[key])
    kind = text(block.get("type"))
    if kind in ("tool_call", "tool-call", "function_call") or str(kind).endswith("tool_use"):
        return _call(block)
    if kind in ("tool_call_response", "tool-result") or str(kind).endswith("tool_result"):
        return _response(block, first(block, "response", "result", "output", "content"))
    words = first(block, "text", "content", "thinking", "refusal")
    if kind in ("thinking", "reasoning") or block.get("thought") is True:
        return {"type": "reasoning", "content": words}
    if kind in ("text", "input_text", "output_text", "refusal") or (not kind and "text" in block):
        return {"type": "text"} if words is None else _part(words)
    # Images, audio and files: their bytes are bulky and nothing reads them.
    if first(block, "inline_data", "inlineData", "image", "document", "video"):
        kind = kind or "blob"
    return {"type": kind} if kind else {"type": "data", "content": block}


def _call(call: Attributes) -> Attributes:
    call = mapping(call.get("tool_call")) or call
    function = call.get("function")
    named = function if isinstance(function, dict) else call
    arguments = first(named, "arguments", "args", "input")
    return {
        "type": "tool_call",
        "id": text(first(call, "call_id", "toolCallId", "toolUseId", "id")),
        "name": text(first(named, "name", "toolName") or function),
        "arguments": {} if arguments == "" else literal(arguments),
    }


def _response(holder: Attributes, content: Json) -> Attributes:
    call_id = first(holder, "tool_call_id", "tool_use_id", "toolUseId", "toolCallId", "call_id")
    part = {
        "type": "tool_call_response",
        "id": text(call_id or holder.get("id")),
        "response": result_of(content),
    }
    if holder.get("is_error") or holder.get("error") or holder.get("status") == "error":
        part["is_error"] = True
    elif holder.get("is_error") is False or holder.get("error") is False:
        part["is_error"] = False  # so what it returned is data, even if that speaks of errors
    return part


def _keyed_response(block: Attributes) -> Attributes:
    return _response(block, first(block, "response", "content"))


# Gemini, Bedrock and OpenInference name a block's type by its key.
_KEYED_BLOCKS: Final[dict[str, Callable[[Attributes], Attributes | None]]] = {
    "function_call": _call,
    "functionCall": _call,
    "toolUse": _call,
    "tool_call": _call,
    "function_response": _keyed_response,
    "functionResponse": _keyed_response,
    "toolResult": _keyed_response,
    "message_content": _part,
}
