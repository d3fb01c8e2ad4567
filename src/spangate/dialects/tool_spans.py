"""Reads a tool call's arguments and result out of their envelopes, and the schemas of tools."""

from __future__ import annotations

from functools import lru_cache
from typing import Final

from spangate.dialects.attributes import (
    Attributes,
    as_dict,
    as_list,
    as_name,
    decode_json,
    decode_literal,
    get_first,
)
from spangate.dialects.message_formats import unwrap_langchain, unwrap_result
from spangate.jsonutil import Json, dump
from spangate.outcomes import record_result
from spangate.trajectory import Span

SCHEMA: Final = "gen_ai.tool.json_schema"

_SCHEMA_KEYS: Final = (
    "parameters",
    "input_schema",
    "inputSchema",
    "parameters_json_schema",
    "parametersJsonSchema",
)
_MCP_RESULT_KEYS: Final = frozenset({"content", "isError", "structuredContent", "meta", "_meta"})


def read_tool_call(span: Span, attributes: Attributes, arguments: Json, result: Json) -> None:
    """Fill in a tool span's name, id, payloads, outcome and schema."""
    name = as_name(attributes.pop("gen_ai.tool.name", None))
    span.name = name or span.name.removeprefix("execute_tool ")
    span.call_id = as_name(attributes.pop("gen_ai.tool.call.id", None))
    # Early releases of pydantic-ai had their own keys for these.
    if arguments is None:
        arguments = attributes.pop("tool_arguments", None)
    if result is None:
        result = attributes.pop("tool_response", None)
    if arguments is not None:
        arguments = decode_literal(arguments)
        span.input_json = dump(arguments)
        # A tool that ran was given valid JSON, so a length limit must have cut this since.
        span.input_cut = isinstance(arguments, str) and bool(span.ok) and arguments.startswith('{"')
    if result is not None:
        _read_result(span, decode_json(result))
    if SCHEMA in attributes and _is_schema(schema := as_dict(attributes.pop(SCHEMA))):
        span.schema_json = dump(schema)


def unwrap_arguments(recorded: Json) -> Json:
    """Return arguments without the `{"args", "kwargs"}` in which a decorator records a call."""
    envelope = as_dict(recorded)
    if envelope.keys() != {"args", "kwargs"}:
        return recorded
    positional, named = as_list(envelope["args"]), as_dict(envelope["kwargs"])
    if not positional:
        return named
    return positional[0] if len(positional) == 1 and not named else [*positional, *named.values()]


def read_definitions(definitions: Json) -> str | None:
    """Return the tools that a model was offered, as JSON that maps their names to their schemas."""
    return _read_schemas(definitions if isinstance(definitions, str) else dump(definitions))


def _read_result(span: Span, result: Json) -> None:
    is_error = None
    if isinstance(result, dict):
        message = unwrap_langchain(result)
        if "tool_call_id" in message and "content" in message:
            span.call_id = span.call_id or as_name(message["tool_call_id"])
            # LangChain's "success" only means that the tool did not raise.
            result, is_error = message["content"], message.get("status") == "error" or None
        elif isinstance(result.get("content"), list) and result.keys() <= _MCP_RESULT_KEYS:
            result, is_error = result["content"], result.get("isError")
    result = unwrap_result(result)
    span.output_json = dump(result)
    if span.ok:
        record_result(span, result, is_error)
    elif span.error_code == "INTERNAL":  # its status says that it failed; its result may say how
        probe = Span("", "", name=span.name)
        record_result(probe, result, is_error)
        if probe.error_code not in (None, "INTERNAL"):
            span.error_code, span.error_message = probe.error_code, probe.error_message


@lru_cache(maxsize=64)  # every model call of an agent repeats the same definitions
def _read_schemas(definitions: str) -> str | None:
    schemas = {}
    for entry in map(as_dict, as_list(definitions)):
        group = as_list(get_first(entry, "function_declarations", "functionDeclarations"))
        for tool in map(as_dict, group or [entry.get("function") or entry]):
            schema = as_dict(get_first(tool, *_SCHEMA_KEYS))
            if (name := as_name(tool.get("name"))) and _is_schema(schema):
                schemas[name] = schema
    return dump(schemas) if schemas else None


def _is_schema(schema: Attributes) -> bool:
    """Return whether this is JSON Schema. Gemini's `OBJECT` and smolagents' inputs are not."""
    return schema.get("type") == "object"
