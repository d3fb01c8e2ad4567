"""Converts chat messages from any provider's or framework's form to GenAI's `[{role, parts}]`.

It knows the forms of OpenAI (Chat Completions and Responses), Anthropic, Gemini, Bedrock,
LangChain, pydantic-ai and the Vercel AI SDK. A message's `content` is a list of *blocks*, each of
which becomes a *part*. The Responses API also has *items*, which are calls and results that stand
outside any message.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Final

from spangate.dialects.attributes import (
    Attributes,
    as_arguments,
    as_dict,
    as_list,
    as_name,
    decode_json,
    decode_literal,
    get_first,
)
from spangate.jsonutil import Json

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
# Items of OpenAI's Responses API that are tool calls or results, but are not named like one.
_ITEM_KINDS: Final = {
    "program": "program_call",
    "program_output": "program_call_output",
    "tool_search_output": "tool_search_call_output",
}
# The fields of such a call that are not its arguments.
_ITEM_ENVELOPE_KEYS: Final = frozenset(
    {"type", "id", "call_id", "status", "execution", "caller", "created_by", "fingerprint"}
    | {"output", "outputs", "result", "results", "error"}
)
_CALL_ID_KEYS: Final = ("tool_call_id", "tool_use_id", "toolUseId", "toolCallId", "call_id")
# Where requests, responses and graph states keep their messages.
_CONTAINER_KEYS: Final = ("messages", "contents", "choices", "candidates", "generations", "output")
_LANGCHAIN_REPLIES: Final = ("ai", "AIMessageChunk")
_PYDANTIC_AI_ROLES: Final = {"request": "user", "response": "assistant"}
# Before its results had an `outcome`, pydantic-ai answered a call that it did not run with these.
_NOT_RUN_RESULTS: Final = {
    "The tool call was denied.": "denied",
    "Tool not executed - a final result was already processed.": "skipped",
}


def to_genai(messages: Json) -> list[Json]:
    """Convert a list of messages, one message, or a request or response that holds some."""
    if isinstance(messages, dict):
        # A tool's call or result has an `output` too, which holds no messages.
        is_message = "role" in messages or "_call" in str(messages.get("type"))
        contained = None if is_message else get_first(messages, *_CONTAINER_KEYS)
        if isinstance(contained, (list, dict)):
            return to_genai(contained)
        return [message] if (message := _convert_message(messages)) else []
    if not isinstance(messages, (list, tuple)):
        return []
    if len(messages) == 2 and isinstance(messages[0], str) and messages[0] in _KNOWN_ROLES:
        return to_genai({"role": messages[0], "content": messages[1]})
    return [message for item in messages for message in to_genai(item)]


def as_messages(value: Json, role: str) -> list[Json]:
    """Like `to_genai`, for a payload that may also be the bare content of one message."""
    found = decode_json(value)
    if messages := to_genai(found):
        return messages
    is_blocks = isinstance(found, list) and all(isinstance(block, dict) for block in found)
    parts = _convert_content(found if is_blocks or isinstance(found, str) else value)
    return [{"role": role, "parts": parts}] if parts else []


def unwrap_result(content: Json) -> Json:
    """Return what a tool returned, given the content of the message that carried it."""
    if isinstance(content, dict):
        if "value" not in content or content.keys() != {"type", "value"}:
            return content
        # The Vercel AI SDK wraps a result with its type.
        if content["type"] in ("error-text", "error-json"):
            return {"error": content["value"]}
        if content["type"] in ("text", "json"):
            content = content["value"]
    elif isinstance(content, list) and content and all(map(_is_plain_block, content)):
        values = [get_first(block, "text", "json", "content") for block in content]
        all_text = all(isinstance(value, str) for value in values)
        content = "\n".join(values) if all_text else values[0] if len(values) == 1 else values
    is_quoted = isinstance(content, str) and content.startswith('"')
    return decode_literal(decode_json(content) if is_quoted else content)


def unwrap_langchain(message: Attributes) -> Attributes:
    """Return a message without the envelope that LangChain's serializers add."""
    if "lc" in message and isinstance(message.get("kwargs"), dict):
        name = str((as_list(message.get("id")) or [""])[-1])
        return {"type": name.partition("Message")[0].lower(), **message["kwargs"]}
    data = message.get("data")
    if "type" in message and isinstance(data, dict):
        is_stored = "content" in data and message["type"] in ("human", "ai", "tool", "system")
        if is_stored or len(message) == 2:
            return {"type": message["type"], **data}
    return message


def flatten_message(message: Json) -> Json:
    """Return a logged message with its `usage`, `model` and the like as keys of its own.

    LangChain and pydantic-ai keep those elsewhere. Any other message is returned as it is.
    """
    if not isinstance(message, dict) or "role" in message:
        return message
    if _is_pydantic_ai(message):
        return _flatten_pydantic_ai(message)
    message = unwrap_langchain(message)
    return _flatten_langchain(message) if message.get("type") in _LANGCHAIN_REPLIES else message


def _flatten_langchain(message: Attributes) -> Attributes:
    details, extra = (as_dict(message.get(k)) for k in ("response_metadata", "additional_kwargs"))
    # A call whose arguments did not parse is listed apart, and old versions list none at all.
    calls = [*as_list(message.get("tool_calls")), *as_list(message.get("invalid_tool_calls"))]
    found = {
        "tool_calls": calls or extra.get("tool_calls"),
        "function_call": extra.get("function_call"),
        "usage": message.get("usage_metadata") or get_first(details, "token_usage", "usage"),
        "model": get_first(details, "model_name", "model", "model_id"),
        "provider": details.get("model_provider"),
        "service_tier": details.get("service_tier"),
    }
    return message | {key: value for key, value in found.items() if value}


def _is_pydantic_ai(message: Attributes) -> bool:
    return message.get("kind") in ("request", "response") and isinstance(message.get("parts"), list)


def _flatten_pydantic_ai(message: Attributes) -> Attributes:
    usage = as_dict(message.get("usage"))
    details = as_dict(get_first(message, "provider_details", "vendor_details"))
    last_part = as_dict(message["parts"][-1]) if message["parts"] else {}
    return {
        "role": _PYDANTIC_AI_ROLES[message["kind"]],
        "parts": message["parts"],
        "timestamp": message.get("timestamp") or last_part.get("timestamp"),
        # Zeros are its defaults, for a provider that gave no usage.
        "usage": usage if usage.get("input_tokens") or usage.get("request_tokens") else None,
        "cost": usage.get("cost"),
        "model": message.get("model_name"),
        "provider": message.get("provider_name"),
        "service_tier": details.get("service_tier"),
    }


def _is_plain_block(block: Json) -> bool:
    return isinstance(block, dict) and (
        block.keys() in ({"text"}, {"json"})
        or (block.get("type") == "text" and block.keys() <= _TEXT_BLOCK_KEYS)
    )


def _convert_message(message: Attributes) -> Attributes | None:
    """Return one message in GenAI form, or None if this is not a message."""
    message = unwrap_langchain(message)
    if "role" not in message:
        if _is_pydantic_ai(message):
            return _convert_message(_flatten_pydantic_ai(message))
        if message.keys() == {"parts"}:  # Gemini takes that for the user's
            return _convert_message({"role": "user", **message})
        # It may be a choice, a candidate or a generation that wraps the message.
        for inner in (message.get("message"), message.get("content")):
            if isinstance(inner, dict):
                found = _convert_message(inner if "lc" in inner else {"role": "assistant", **inner})
                return found and _add_grounding(found, message)
        if item := _convert_item(message):
            return item
        if searches := _convert_grounding(message):
            return {"role": "assistant", "parts": searches}
        if str(message.get("type")).removesuffix("MessageChunk").lower() not in _KNOWN_ROLES:
            return None
    role = str(get_first(message, "role", "type")).removesuffix("MessageChunk").lower()
    role = _ROLES.get(role, role)
    content = get_first(message, "parts", "content", "contents")
    if role == "tool" and "parts" not in message:
        return {"role": role, "parts": _convert_tool_message(message, content)}
    parts = _convert_content(content) or _convert_content(message.get("refusal"))
    return {"role": role, "parts": parts + _convert_listed_calls(message, parts)}


def _add_grounding(message: Attributes, candidate: Attributes) -> Attributes:
    """Return a message with the grounding calls that its candidate reports and it lacks."""
    known_names = {part["name"] for part in message["parts"] if part["type"] == "tool_call"}
    return message | {"parts": _convert_grounding(candidate, known_names) + message["parts"]}


def _convert_grounding(candidate: Attributes, known_names: Container[str] = ()) -> list[Json]:
    """Return the searches and fetches that Gemini lists on a candidate, as calls and results."""
    grounding = as_dict(get_first(candidate, "grounding_metadata", "groundingMetadata"))
    context = as_dict(get_first(candidate, "url_context_metadata", "urlContextMetadata"))
    if not (grounding or context):
        return []
    sources = as_list(get_first(grounding, "grounding_chunks", "groundingChunks"))
    kinds = {kind for source in sources for kind, value in as_dict(source).items() if value}
    queries = [
        *as_list(get_first(grounding, "web_search_queries", "webSearchQueries")),
        *as_list(get_first(grounding, "image_search_queries", "imageSearchQueries")),
    ]
    retrievals = as_list(get_first(grounding, "retrieval_queries", "retrievalQueries"))
    pages = as_list(get_first(context, "url_metadata", "urlMetadata"))
    urls = [get_first(as_dict(page), "retrieved_url", "retrievedUrl") for page in pages]
    retrieved = retrievals or kinds & {"retrieved_context", "retrievedContext"}
    tools: tuple[tuple[str, object, Json, Json], ...] = (
        ("google_search", queries or ("web" in kinds and not urls), {"queries": queries}, sources),
        ("google_maps", "maps" in kinds, {}, sources),
        ("file_search", retrieved and "maps" not in kinds, {"queries": retrievals}, sources),
        ("url_context", urls, {"urls": urls}, pages),
    )
    parts = []
    for name, ran, arguments, result in tools:
        if ran and name not in known_names:
            parts.append(_convert_provider_call({"name": name, "args": arguments}))
            parts.append(_convert_result({}, result))
    return parts


def _convert_listed_calls(message: Attributes, parts: list[Json]) -> list[Json]:
    """Return the calls listed beside the content, except those that LangChain puts in both."""
    listed = as_list(message.get("tool_calls")) or [message.get("function_call")]
    known = {part["id"] for part in parts if part["type"] == "tool_call"} - {None}
    calls = (_convert_call(call) for call in listed if isinstance(call, dict))
    return [call for call in calls if call["id"] not in known]


def _convert_tool_message(message: Attributes, content: Json) -> list[Json]:
    """Return the results that a tool message lists, or else its content as one result."""
    parts = _convert_content(content) if isinstance(content, list) else []
    results = [part for part in parts if part["type"] == "tool_call_response"]
    return results or [_convert_result(message, content)]


def _convert_item(item: Attributes) -> Attributes | None:
    """Return an item of OpenAI's Responses API as a message, or None if this is not one."""
    kind = str(item.get("type"))
    kind = _ITEM_KINDS.get(kind, kind)
    if kind.endswith("_call_output"):
        return {"role": "tool", "parts": [_convert_item_result(item)]}
    if kind in ("function_call", "custom_tool_call"):
        return {"role": "assistant", "parts": [_convert_call(item)]}
    if kind == "item_reference":  # to what the model said before, which the provider keeps
        return {"role": "assistant", "parts": [{"type": kind}]}
    if kind.startswith("server_tool_call"):
        return {"role": "assistant", "parts": [_convert_block(item)]}
    if kind.endswith("_call") and kind != "tool_call":
        return {"role": "assistant", "parts": _convert_builtin_item(item, kind)}
    return None


def _convert_builtin_item(item: Attributes, kind: str) -> list[Json]:
    """Return the parts for a call of one of OpenAI's own tools, such as a `web_search_call`."""
    arguments = get_first(item, "arguments", "input", "operation") or as_dict(item.get("action"))
    arguments = arguments or {
        key: value
        for key, value in item.items()
        if key not in _ITEM_ENVELOPE_KEYS and value is not None
    }
    call = item | {"name": item.get("name") or kind.removesuffix("_call"), "arguments": arguments}
    if item.get("call_id") is None:  # the provider ran it, and the result is in the same item
        return [_convert_provider_call(call), _convert_item_result(item)]
    is_hosted = (
        item.get("execution") == "server"
        or kind == "program_call"
        or as_dict(item.get("environment")).get("type") == "container_reference"
    )
    return [_convert_provider_call(call) if is_hosted else _convert_call(call)]


def _convert_item_result(item: Attributes) -> Attributes:
    """Return an item's result: its content, or else its status if the call has ended."""
    status = item.get("status")
    content = item.get("error") or get_first(item, "output", "outputs", "results", "tools")
    if content is None and item.get("type") == "program_output":  # for others, `result` is an image
        content = item.get("result")
    if content is None and status in ("completed", "failed"):
        content = status
    return _convert_result(item | {"is_error": status == "failed" or None}, content)


def _convert_content(content: Json) -> list[Json]:
    blocks = content if isinstance(content, (list, tuple)) else [content]
    parts = []
    for block in blocks:
        part = _convert_block(block)
        # LangChain passes on the items of OpenAI's own tools as blocks of a message.
        if part and len(part) == 1 and (item := _convert_item(block)):
            parts += item["parts"]
        elif part:
            parts.append(part)
    return parts


def _convert_block(block: Json) -> Attributes | None:
    """Return a content block as a part. A block of an unknown type keeps only that type."""
    if not isinstance(block, dict):
        return None if block in (None, "") else {"type": "text", "content": block}
    for key, convert in _KEYED_BLOCKS.items():
        if key in block and isinstance(block[key], dict):
            return convert(block[key])
    kind = as_name(block.get("type"))
    if kind is None and "part_kind" in block:
        return _convert_pydantic_ai_part(block)
    if kind in ("server_tool_call", "server_tool_use", "mcp_tool_use"):
        return _convert_provider_call(block)
    if kind == "server_tool_call_response":
        return _convert_result(block, get_first(block, kind, "response"))
    if kind in ("tool_call", "tool-call", "function_call") or str(kind).endswith("tool_use"):
        return _convert_call(block)
    if kind in ("tool_call_response", "tool-result") or str(kind).endswith("tool_result"):
        return _convert_result(block, get_first(block, "response", "result", "output", "content"))
    text = get_first(block, "text", "content", "thinking", "refusal")
    if kind in ("thinking", "reasoning") or block.get("thought") is True:
        return {"type": "reasoning", "content": text}
    if kind in ("text", "input_text", "output_text", "refusal") or (not kind and "text" in block):
        return {"type": "text"} if text is None else _convert_block(text)
    # Images, audio and files: their bytes are bulky and nothing reads them.
    if get_first(block, "inline_data", "inlineData", "image", "document", "video"):
        kind = kind or "blob"
    return {"type": kind} if kind else {"type": "data", "content": block}


def _convert_pydantic_ai_part(block: Attributes) -> Attributes | None:
    kind, content = str(block["part_kind"]), block.get("content")
    if kind.endswith("tool-call") or "args" in block:
        call = {"id": block.get("tool_call_id"), "name": block.get("tool_name")}
        call |= {"args": block.get("args") or {}, "builtin": kind.startswith("builtin")}
        return _convert_call(call)
    if kind.endswith("tool-return") or (kind == "retry-prompt" and block.get("tool_name")):
        outcome = "failed" if kind == "retry-prompt" else block.get("outcome")
        if outcome in (None, "success") and isinstance(content, str):
            outcome = _NOT_RUN_RESULTS.get(content)
        # "success" only says that the tool returned, so its result is still read.
        failure = {} if outcome in (None, "success") else {"is_error": True, "outcome": outcome}
        return _convert_result(block, content) | failure
    if kind == "thinking":
        return {"type": "reasoning", "content": content}
    if kind == "user-prompt" and isinstance(content, list):  # texts among images and files
        texts = (item.get("content") if isinstance(item, dict) else item for item in content)
        content = "\n".join(text for text in texts if isinstance(text, str))
    is_said = kind in ("text", "user-prompt", "speech")
    return _convert_block(content or block.get("transcript")) if is_said else {"type": kind}


def _convert_call(call: Attributes) -> Attributes:
    call = as_dict(call.get("tool_call")) or call
    function = get_first(call, "function", "custom")
    named = function if isinstance(function, dict) else call
    arguments = get_first(named, "arguments", "args", "input", "server_tool_call")
    part: Attributes = {
        "type": "tool_call",
        "id": as_name(get_first(call, "call_id", "toolCallId", "toolUseId", "id", "tool_use_id")),
        "name": as_name(get_first(named, "name", "toolName") or function),
        "arguments": decode_literal(as_arguments(arguments)),
    }
    is_flagged = get_first(call, "builtin", "providerExecuted") is True
    if is_flagged or call.get("type") == "server_tool_use":
        part["builtin"] = True
    return part


def _convert_provider_call(call: Attributes) -> Attributes:
    """Return the part for a tool that the provider runs itself, within the response."""
    return _convert_call(call) | {"builtin": True}


def _convert_keyed_call(call: Attributes) -> Attributes:
    """Return the part for a `tool_call` block: OpenInference's, or Gemini's for its own tools."""
    kind = as_name(get_first(call, "tool_type", "toolType"))
    if kind is None:
        return _convert_call(call)
    name = "google_search" if kind.startswith("GOOGLE_SEARCH") else kind.lower()
    return _convert_provider_call(call | {"name": name})


def _convert_code_call(code: Attributes) -> Attributes:
    arguments = {"code": code.get("code"), "language": code.get("language")}
    call = {"id": code.get("id"), "name": "code_execution", "args": arguments}
    return _convert_provider_call(call)


def _convert_code_result(result: Attributes) -> Attributes:
    outcome = result.get("outcome")
    failed = outcome in ("OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED")
    return _convert_result(result | {"is_error": failed or None}, result.get("output") or outcome)


def _convert_result(envelope: Attributes, content: Json) -> Attributes:
    """Return the part for a tool's result. `envelope` is the message or block that carries it."""
    part = {
        "type": "tool_call_response",
        "id": as_name(get_first(envelope, *_CALL_ID_KEYS) or envelope.get("id")),
        "response": unwrap_result(content),
    }
    # Anthropic's own tools fail with a block such as `web_search_tool_result_error`.
    block_type = str(content.get("type")) if isinstance(content, dict) else ""
    flag, error, status = envelope.get("is_error"), envelope.get("error"), envelope.get("status")
    if flag or error or status == "error" or block_type.endswith("_tool_result_error"):
        part["is_error"] = True
    elif flag is False or error is False:
        part["is_error"] = False  # then the content is data, even if it mentions errors
    return part


def _convert_keyed_result(block: Attributes) -> Attributes:
    return _convert_result(block, get_first(block, "response", "content"))


# Gemini, Bedrock and OpenInference name a block's type by its key.
_KEYED_BLOCKS: Final[dict[str, Callable[[Attributes], Attributes | None]]] = {
    "function_call": _convert_call,
    "functionCall": _convert_call,
    "toolUse": _convert_call,
    "tool_call": _convert_keyed_call,
    "toolCall": _convert_keyed_call,
    "executable_code": _convert_code_call,
    "executableCode": _convert_code_call,
    "code_execution_result": _convert_code_result,
    "codeExecutionResult": _convert_code_result,
    "tool_response": _convert_keyed_result,
    "toolResponse": _convert_keyed_result,
    "function_response": _convert_keyed_result,
    "functionResponse": _convert_keyed_result,
    "toolResult": _convert_keyed_result,
    "message_content": _convert_block,
}
