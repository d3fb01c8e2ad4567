"""What differs between the four model APIs, beyond the messages that the dialects read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Final, NamedTuple

from spangate.dialects.attributes import as_dict, as_list, as_name, get_first
from spangate.dialects.message_formats import unwrap_result
from spangate.jsonutil import Json, as_text, dump


class ModelApi(Enum):
    """An API that the proxy understands. Its value matches the end of its path."""

    CHAT_COMPLETIONS = r"/chat/completions"
    RESPONSES = r"/responses"
    MESSAGES = r"(?:^|/v1)/messages"  # and not those of a thread
    GENERATE_CONTENT = r"/(?P<model>[^/:]*):(?:stream)?generateContent"


_ROUTES: Final = {api: re.compile(f"{api.value}/*$", re.IGNORECASE) for api in ModelApi}
# By HTTP status, what Anthropic and what Gemini call an error.
_ERROR_NAMES: Final = {
    403: ("permission_error", "PERMISSION_DENIED"),
    404: ("not_found_error", "NOT_FOUND"),
    413: ("request_too_large", "INVALID_ARGUMENT"),
    429: ("rate_limit_error", "RESOURCE_EXHAUSTED"),
    500: ("api_error", "INTERNAL"),
    502: ("api_error", "UNAVAILABLE"),
    504: ("timeout_error", "DEADLINE_EXCEEDED"),
}


def find_api(path: str) -> tuple[ModelApi | None, str | None]:
    """Return the API that a decoded path belongs to, if any, and the model if the path names it."""
    path = re.sub("//+", "/", path)
    for api, route in _ROUTES.items():
        if found := route.search(path):
            return api, found.groupdict().get("model")
    return None, None


@dataclass
class ProxyError(Exception):
    """An error that the proxy answers with, in place of the provider's reply.

    The proxy refuses with 403, which no client tries again by itself.
    """

    status: int
    message: str

    def encode(self, api: ModelApi | None) -> bytes:
        """Return the error as a body that the API's clients understand."""
        kind, state = _ERROR_NAMES[self.status]
        message = f"spangate: {self.message}"
        if api is ModelApi.GENERATE_CONTENT:
            error = {"code": self.status, "message": message, "status": state}
            return dump({"error": error}).encode()
        error = {"type": kind, "code": kind, "message": message, "param": None}
        return dump({"error": error, **error, "type": "error", "sequence_number": 0}).encode()

    def encode_event(self, api: ModelApi | None) -> bytes:
        """Return the error as the last event of a stream that has begun."""
        name = b"event: error\n" if api in (ModelApi.RESPONSES, ModelApi.MESSAGES) else b""
        return b"%bdata: %b\n\n" % (name, self.encode(api))


class ResultField(NamedTuple):
    """Where a request's body holds a tool's result: at `holder[key]`."""

    holder: dict[str, Json]
    key: str
    call_id: str | None
    name: str | None = None

    def read(self) -> Json:
        """Return what the tool returned."""
        return unwrap_result(self.holder.get(self.key))

    def write(self, result: Json, *, is_error: bool) -> None:
        """Put another result in its place. An error is a message."""
        if self.key == "response":  # Gemini takes only an object
            self.holder[self.key] = {"error": result} if is_error else result or {}
            return
        self.holder[self.key] = f"Error: {result}" if is_error else as_text(result)
        if self.holder.get("type") == "tool_result" and (is_error or "is_error" in self.holder):
            self.holder["is_error"] = is_error


def iter_result_fields(body: dict[str, Json]) -> Iterator[ResultField]:
    """Yield the results of the agent's tools in a request of any of the APIs, in order."""
    for item in map(as_dict, as_list(get_first(body, "messages", "contents", "input"))):
        if item.get("role") in ("tool", "function"):
            call_id, name = as_name(item.get("tool_call_id")), as_name(item.get("name"))
            yield ResultField(item, "content", call_id, name)
        elif item.get("type") in ("function_call_output", "custom_tool_call_output"):
            yield ResultField(item, "output", as_name(item.get("call_id")))
        elif isinstance(blocks := get_first(item, "content", "parts"), list):
            yield from filter(None, (_find_result_in_block(as_dict(each)) for each in blocks))


def _find_result_in_block(block: dict[str, Json]) -> ResultField | None:
    if block.get("type") == "tool_result":
        return ResultField(block, "content", as_name(block.get("tool_use_id")))
    if part := as_dict(get_first(block, "functionResponse", "function_response")):
        return ResultField(part, "response", as_name(part.get("id")), as_name(part.get("name")))
    return None
