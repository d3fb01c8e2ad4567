"""Traces the tool calls of an MCP client, and reads what MCP's annotations say of a tool."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial, wraps
from typing import Any, Final

from spangate.dialects.message_formats import unwrap_result
from spangate.jsonutil import Json, as_text
from spangate.outcomes import record_result
from spangate.outcomes.failure_signals import normalize_keys
from spangate.redaction import to_jsonable
from spangate.tracing import state
from spangate.tracing.calls.call import ToolCall
from spangate.tracing.calls.signatures import SchemaSignature
from spangate.tracing.decorators import (
    ToolOptions,
    build_tool_step,
    current_step,
    is_traced,
    mark_as_traced,
)
from spangate.trajectory import ACCESSES

Send = Callable[[dict[str, Any]], Awaitable[Any]]

_MAX_PAGES: Final = 100
_RESULT_KEYS: Final = frozenset({"content", "structuredContent", "isError"})


def with_annotations(options: ToolOptions, annotations: object) -> ToolOptions:
    """Add whether a tool reads or writes, if its annotations say so and the options do not."""
    hints = to_jsonable(annotations)
    if not isinstance(hints, dict) or any(map(options.get, ACCESSES)):
        return options
    hints = {key.removesuffix("hint"): value for key, value in normalize_keys(hints).items()}
    if hints.get("readonly") is False or hints.get("destructive") is True:
        return {**options, "writes": True}
    return {**options, "reads": True} if hints.get("readonly") is True else options


def trace_by_schema(
    options: ToolOptions, schema: dict[str, Any], call_type: type[ToolCall] = ToolCall
) -> Callable[..., Awaitable[Any]]:
    """Return `traced(send, **arguments)`, for a tool that has a JSON Schema but no function."""

    async def call(send: Send, /, **arguments: Any) -> Any:
        return await send(arguments)

    return build_tool_step(options, call_type).wrap(call, partial(SchemaSignature, schema))


class _McpCall(ToolCall):
    """A call whose result is a `CallToolResult`, also when it is replayed or a fault changes it."""

    def end_with_result(self, result: Any) -> Any:
        result_type = _get_mcp_types().CallToolResult
        if not hasattr(result, "model_dump"):
            result = result_type.model_validate(_as_mcp_result(result))
        elif not isinstance(result, result_type):  # the server asks for input, or has queued it
            self.row.kind, self.row.ok = "pause", None
            self.end()
            return result
        fields = result.model_dump(mode="json", by_alias=True, exclude_none=True)
        super().end_with_result({key: fields[key] for key in fields if key in _RESULT_KEYS})
        return result

    def read_output(self, result: Any, value: Json) -> None:
        record_result(self.row, unwrap_result(result["content"]), result["isError"])


def _get_mcp_types() -> Any:
    return sys.modules["mcp.client.session"].types  # whoever has a client has imported it


def _as_mcp_result(value: Json) -> Json:
    if isinstance(value, dict) and "content" in value and value.keys() <= _RESULT_KEYS:
        return value
    return {"content": [] if value is None else [{"type": "text", "text": as_text(value)}]}


class McpClientTracer:
    """Replaces a client's `call_tool`, and its `list_tools` to learn schemas and annotations."""

    def __init__(self, client: Any, options: Mapping[str, ToolOptions]) -> None:
        self._client, self._options = client, options
        self._traced: dict[str, Callable[..., Awaitable[Any]]] = {}

    def attach(self) -> None:
        """Trace the client's calls from now on, unless they are traced already."""
        client = self._client
        if is_traced(client.call_tool):
            return
        state.tool_accesses.add(None)  # the agent has wrapped tools, though none is listed yet
        client.call_tool = mark_as_traced(self._wrap_call_tool(client.call_tool))
        client.list_tools = self._wrap_list_tools(client.list_tools)

    def _wrap_list_tools(self, list_tools: Any) -> Any:
        @wraps(list_tools)
        async def observed(*args: Any, **kwargs: Any) -> Any:
            listing = await list_tools(*args, **kwargs)
            for tool in getattr(listing, "tools", listing):
                fields = tool.model_dump(by_alias=True)
                self._add_tool(tool.name, fields["inputSchema"], fields["annotations"])
            return listing

        return observed

    def _wrap_call_tool(self, call_tool: Any) -> Any:
        @wraps(call_tool)
        async def traced(name: Any = None, arguments: Any = None, *args: Any, **kwargs: Any) -> Any:
            name = name or kwargs.pop("tool_name")  # as the OpenAI Agents SDK calls it

            def send(changed: dict[str, Any]) -> Any:
                return call_tool(name, changed or arguments, *args, **kwargs)

            if state.pipeline is None or _is_running(name, arguments or {}):
                return await send(arguments)
            if name not in self._traced:
                await self._find_tool(name)
            return await self._traced[name](send, **(arguments or {}))

        return traced

    def _add_tool(self, name: str, schema: dict[str, Any], annotations: object) -> None:
        options = with_annotations({**self._options.get(name, {}), "name": name}, annotations)
        self._traced[name] = trace_by_schema(options, schema, _McpCall)

    async def _find_tool(self, name: str) -> None:
        """List the server's tools, page by page. Of one that is not there, nothing is known."""
        with suppress(Exception):
            list_tools = self._client.list_tools
            page: dict[str, Any] = {}
            takes_cursor = "cursor" in inspect.signature(list_tools).parameters
            for _ in range(_MAX_PAGES):
                cursor = (await list_tools(**page)).model_dump(by_alias=True)["nextCursor"]
                if cursor is None or name in self._traced:
                    break
                params = _get_mcp_types().PaginatedRequestParams(cursor=cursor)
                page = {"cursor": cursor} if takes_cursor else {"params": params}
        if name not in self._traced:
            self._add_tool(name, {"type": "object"}, None)


def _is_running(name: str, arguments: dict[str, Any]) -> bool:
    """Return whether this call is a step already, as under a framework's tool that sends it."""
    step = current_step()
    return isinstance(step, ToolCall) and (step.row.name, step.row.input) == (name, arguments)
