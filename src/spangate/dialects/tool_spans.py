"""Reads a tool call's arguments and result out of their envelopes, and the schemas of tools."""

from __future__ import annotations

from functools import lru_cache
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
from spangate.dialects.message_formats import unwrap_langchain, unwrap_result
from spangate.jsonutil import Json, dump
from spangate.outcomes import find_exit_code, record_logged_result, record_result
from spangate.trajectory import Span

SCHEMA: Final = "gen_ai.tool.json_schema"

_SCHEMA_KEYS: Final = (
    "parameters",
    "input_schema",
    "inputSchema",
    "parameters_json_schema",
    "parametersJsonSchema",
)
_MCP_RESULT_KEYS: Final = frozenset(
    {"content", "isError", "structuredContent", "resultType", "meta", "_meta"}
    | {"is_error", "structured_content", "result_type", "data"}  # as Python's clients spell them
)
_CALL_ID_KEYS: Final = ("tool_call_id", "tool_use_id", "toolUseId")
_METADATA_PREFIXES: Final = ("metadata.", "langfuse.observation.metadata.", "langsmith.metadata.")
_TOOL_PREFIXES: Final = ("", "tool.", "gen_ai.tool.", "mcp.tool.")
_FLAG_NAMES: Final = {
    "is_error": "is_error",
    "isError": "is_error",
    "exit_code": "exit_code",
    "exitCode": "exit_code",
    "returncode": "exit_code",
}
# Attributes that state how a call ended, and their keys for `record_logged_result`. A chain hands
# its metadata down to its tools, so there a vaguer word may be about something else.
_OUTCOME_KEYS: Final = {
    "process.exit.code": "exit_code",
    **{
        p + name: key
        for p in _TOOL_PREFIXES + _METADATA_PREFIXES
        for name, key in _FLAG_NAMES.items()
    },
    **{prefix + key: key for prefix in _TOOL_PREFIXES for key in ("status", "success", "error")},
}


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
        arguments = decode_literal(as_arguments(arguments) if span.kind == "tool" else arguments)
        span.input_json = dump(arguments)
        # A tool that ran was given valid JSON, so a length limit must have cut this since.
        span.input_cut = isinstance(arguments, str) and bool(span.ok) and arguments.startswith('{"')
    stated: Attributes = {}
    if not attributes.keys().isdisjoint(_OUTCOME_KEYS.keys()):
        stated = {
            _OUTCOME_KEYS[key]: decode_json(value)
            for key, value in attributes.items()
            if key in _OUTCOME_KEYS and value is not None
        }
    if result is not None:
        result = unwrap_result(_open_envelope(span, decode_json(result), stated))
        span.output_json = dump(result)
    elif span.ok and span.start_ns and span.end_ns is None:  # it was exported while it ran
        span.ok = None
    if result is not None or stated:
        _record_outcome(span, result, stated)
        attributes.update(span.attributes)  # the exit code
    if SCHEMA in attributes and is_schema(schema := as_dict(attributes.pop(SCHEMA))):
        span.schema_json = dump(_describe(schema, attributes.get("gen_ai.tool.description")))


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
    """Return the tools that a model was offered, as JSON that maps their names to their schemas.

    A schema has its tool's `description`. What is not JSON Schema is kept under `parameters`.
    """
    return _read_schemas(definitions if isinstance(definitions, str) else dump(definitions))


def _open_envelope(span: Span, result: Json, stated: Attributes) -> Json:
    """Return what a tool returned, and add what its envelope says of the call to `stated`."""
    if not isinstance(result, dict):
        return result
    message = unwrap_langchain(result)
    if isinstance(update := message.get("update"), dict):  # LangGraph's `Command`
        last = unwrap_langchain(as_dict((as_list(update.get("messages")) or [None])[-1]))
        message = last if "tool_call_id" in last else message
    flag = get_first(message, "is_error", "isError")
    if "content" in message and not message.keys().isdisjoint(_CALL_ID_KEYS):
        span.call_id = span.call_id or as_name(get_first(message, *_CALL_ID_KEYS))
        # A status of "success" only means that the tool did not raise.
        flag, content = message.get("status") == "error" or flag, message["content"]
        details = message.get("artifact")
    elif isinstance(result.get("content"), list) and result.keys() <= _MCP_RESULT_KEYS:
        content, details = result["content"], None
    elif "raw_output" in result and "tool_name" in result:  # LlamaIndex's `ToolOutput`
        content, details, flag = result["raw_output"], None, flag or None
    else:
        return result
    if flag is not None and not stated.get("is_error"):
        stated["is_error"] = flag
    if isinstance(details, dict) and (exit_code := find_exit_code(details)):
        stated["exit_code"] = exit_code
    return content


def _record_outcome(span: Span, result: Json, stated: Attributes) -> None:
    if span.ok is False:
        if span.error_code == "INTERNAL":  # its status says that it failed; its result may say how
            probe = Span("", "", name=span.name)
            record_logged_result(probe, stated, result)
            span.attributes_json = probe.attributes_json
            if probe.error_code not in (None, "INTERNAL"):
                span.error_code, span.error_message = probe.error_code, probe.error_message
    elif span.ok and not stated:
        record_result(span, result)
    elif span.ok:
        record_logged_result(span, stated, result)
        if result is None and span.ok is not False:  # it was not recorded, so it was not searched
            span.ok, span.result_clean = True, None


@lru_cache(maxsize=64)  # every model call of an agent repeats the same definitions
def _read_schemas(definitions: str) -> str | None:
    schemas = {}
    for entry in map(as_dict, as_list(definitions)):
        group = as_list(get_first(entry, "function_declarations", "functionDeclarations"))
        for tool in map(as_dict, group or [entry.get("function") or entry]):
            schema = as_dict(get_first(tool, *_SCHEMA_KEYS))
            if name := as_name(tool.get("name") or tool.get("type")):  # a provider's own has none
                schema = schema if is_schema(schema) else {"parameters": schema}
                schemas[name] = _describe(schema, tool.get("description"))
    return dump(schemas) if schemas else None


def _describe(schema: Attributes, description: Json) -> Attributes:
    is_given = description and isinstance(description, str)
    return schema | {"description": description} if is_given else schema


def is_schema(schema: Attributes) -> bool:
    """Return whether this is JSON Schema. Gemini's `OBJECT` and smolagents' inputs are not."""
    return schema.get("type") == "object"
