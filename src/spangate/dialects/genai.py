"""Reads a span in the OpenTelemetry GenAI conventions, current or older, into a `Span`.

Every other dialect translates to these conventions, using the attribute keys named here.
"""

from __future__ import annotations

from typing import Final

from spangate.dialects.attributes import (
    Attributes,
    as_count,
    as_dict,
    as_list,
    as_name,
    get_first,
    pop_first,
)
from spangate.dialects.model_messages import (
    extract_answer,
    extract_goal,
    prepend_instructions,
    set_input,
    set_output,
)
from spangate.dialects.model_settings import read_settings
from spangate.dialects.raw_span import RawSpan
from spangate.dialects.tool_spans import read_definitions, read_tool_call
from spangate.dialects.usage import EMBEDDING, read_usage
from spangate.jsonutil import Json, dump
from spangate.outcomes import classify_error, is_pause, record_pause
from spangate.stored_names import MAX_TRIAL
from spangate.trajectory import Kind, Span

OPERATION: Final = "gen_ai.operation.name"
INPUT: Final = "gen_ai.input.messages"
OUTPUT: Final = "gen_ai.output.messages"
INSTRUCTIONS: Final = "gen_ai.system_instructions"
ARGUMENTS: Final = "gen_ai.tool.call.arguments"
RESULT: Final = "gen_ai.tool.call.result"
DEFINITIONS: Final = "gen_ai.tool.definitions"
QUERY: Final = "gen_ai.retrieval.query.text"
DOCUMENTS: Final = "gen_ai.retrieval.documents"
FINISH_REASONS: Final = "gen_ai.response.finish_reasons"
FAILURE: Final = "error.message"  # for a failure that the span's status may not show

EMBEDDINGS: Final = "embeddings"
# Operations of our own, which the conventions have no name for.
STRUCTURE: Final = "structure"  # a span that only groups others
FINISH: Final = "finish"  # the agent gives its final answer

_KINDS: Final[dict[str | None, Kind]] = {
    "chat": "model",
    "generate_content": "model",
    "text_completion": "model",
    "execute_tool": "tool",
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
    "retrieval": "retrieval",
    FINISH: "finish",
}
_TOOL_FINISH_REASONS: Final = frozenset(
    {"tool_calls", "tool_call", "tool-calls", "tool_use", "function_call"}
)
# Not kept: further copies of the content, and what an instrumentation tells its own back end.
_DISCARDED_KEYS: Final = frozenset(
    {
        INPUT,
        OUTPUT,
        ARGUMENTS,
        RESULT,
        DEFINITIONS,
        INSTRUCTIONS,
        "gen_ai.tool.description",
        "gen_ai.prompt",
        "gen_ai.completion",
        "gen_ai.task.input",
        "gen_ai.task.output",
        "pydantic_ai.all_messages",
        "pydantic_ai.capabilities",
        "pydantic_ai.instructions",
        "pydantic_ai.toolsets",
        "all_messages_events",
        "model_request_parameters",
        "logfire.json_schema",
    }
)
_SESSION_KEYS: Final = (
    "gen_ai.conversation.id",
    "session.id",
    "ai.telemetry.metadata.sessionId",
    "gcp.vertex.agent.session_id",
    "langfuse.session.id",
    "metadata.thread_id",
    "mlflow.trace.session",
    "traceloop.association.properties.session_id",
    "traceloop.association.properties.thread_id",
)
_CASE_KEYS: Final = ("spangate.case_id", "test.case.name")
_IDENTITY_KEYS: Final = frozenset({*_SESSION_KEYS, *_CASE_KEYS, "spangate.trial"})
_DEFERRAL: Final = "pydantic_ai.tool.deferral.name"


def read_span(raw: RawSpan, attributes: Attributes, dialect: str) -> Span:
    """Return a `Span` with the attributes that have a field in it, and the rest as JSON.

    `attributes` are the span's after translation, and are used up.
    """
    operation = as_name(attributes.pop(OPERATION, None)) or _infer_operation(attributes)
    kind = _KINDS.get(operation, "other")
    span = Span(raw.trace_id, raw.span_id, raw.parent_id, kind, raw.name, raw.start_ns, raw.end_ns)
    span.dialect = dialect or ("genai" if operation else "")
    span.scope = raw.scope
    span.remote_parent = raw.remote_parent
    span.dropped = raw.dropped
    if raw.failed or "error.type" in attributes or FAILURE in attributes or _DEFERRAL in attributes:
        _read_failure(span, raw, attributes)
    if kind == "model":
        _read_model_call(span, attributes)
    elif kind == "tool" or kind == "retrieval":
        arguments = pop_first(attributes, QUERY, ARGUMENTS, INPUT)
        result = pop_first(attributes, DOCUMENTS, RESULT, OUTPUT)
        read_tool_call(span, attributes, arguments, result)
    elif operation == EMBEDDINGS:
        _read_model_usage(span, attributes)
        span.billing = EMBEDDING
    elif kind != "other" or (operation and (raw.parent_id is None or raw.remote_parent)):
        _read_agent(span, attributes)
    if not _DISCARDED_KEYS.isdisjoint(attributes):
        for key in _DISCARDED_KEYS.intersection(attributes):
            del attributes[key]
    if raw.resource:
        attributes = {**raw.resource, **attributes}
    if not _IDENTITY_KEYS.isdisjoint(attributes):
        _read_identity(span, attributes)
    if attributes:
        span.attributes_json = dump(attributes)
    return span


def translate_request(attributes: Attributes, request: Attributes) -> None:
    """Add the settings, system prompt and tools in a provider's request, unless they are known."""
    fields = as_dict(request.get("config")) | request
    found = read_settings(request) | {
        INSTRUCTIONS: get_first(fields, "system", "instructions", "system_instruction"),
        DEFINITIONS: fields.get("tools"),
    }
    for key, value in found.items():
        if value is not None:
            attributes.setdefault(key, value)


def _infer_operation(attributes: Attributes) -> str | None:
    """Return the operation of a span in the earliest conventions, which named none."""
    if "gen_ai.tool.name" in attributes:
        return "execute_tool"
    if QUERY in attributes or DOCUMENTS in attributes:
        return "retrieval"
    if "gen_ai.request.model" in attributes or "gen_ai.response.model" in attributes:
        return "chat"
    # pydantic-ai, before it adopted `invoke_agent`.
    return "invoke_agent" if "final_result" in attributes else None


def _read_failure(span: Span, raw: RawSpan, attributes: Attributes) -> None:
    exception = next((e.attributes for e in reversed(raw.events) if e.name == "exception"), {})
    error_type = as_name(attributes.get("error.type")) or as_name(exception.get("exception.type"))
    reported = as_name(attributes.pop(FAILURE, None))
    message = as_name(exception.get("exception.message")) or raw.status_message or reported
    status = as_count(get_first(attributes, "http.response.status_code", "http.status_code"))
    if is_pause(error_type) or is_pause(message) or _DEFERRAL in attributes:
        record_pause(span)
    elif raw.failed or error_type or reported:
        span.ok = False
        span.error_code = classify_error(error_type, message, status)
        span.error_message = message or error_type


def _read_model_usage(span: Span, attributes: Attributes) -> None:
    requested_model = attributes.pop("gen_ai.request.model", None)
    span.model = as_name(attributes.pop("gen_ai.response.model", None) or requested_model)
    system = attributes.pop("gen_ai.system", None)
    span.provider = as_name(attributes.pop("gen_ai.provider.name", None) or system)
    span.response_id = as_name(attributes.pop("gen_ai.response.id", None))
    read_usage(span, attributes)


def _read_model_call(span: Span, attributes: Attributes) -> None:
    _read_model_usage(span, attributes)
    if (prompt := attributes.pop(INPUT, None) or attributes.get("gen_ai.prompt")) is not None:
        set_input(span, prompt)
        if instructions := attributes.get(INSTRUCTIONS):
            prepend_instructions(span, instructions)
    if (reply := attributes.pop(OUTPUT, None) or attributes.get("gen_ai.completion")) is not None:
        set_output(span, reply)
    if (definitions := attributes.pop(DEFINITIONS, None)) is not None:
        span.schema_json = read_definitions(definitions)
    if reasons := attributes.pop(FINISH_REASONS, None):
        is_blank = not span.asked_ids and '"content"' not in (span.output_json or "")
        if is_blank and _stopped_for_tools(reasons):  # it asked for calls that were not recorded
            span.asked_ids = span.asked_names = ("",)


def _stopped_for_tools(finish_reasons: Json) -> bool:
    reasons = as_list(finish_reasons) or [finish_reasons]
    return any(str(reason).lower() in _TOOL_FINISH_REASONS for reason in reasons)


def _read_agent(span: Span, attributes: Attributes) -> None:
    """Read the goal and the answer of an agent, or of a chain at the top of its trace."""
    name = get_first(attributes, "gen_ai.agent.name", "gen_ai.workflow.name")
    span.name = as_name(name) or span.name
    span.model = as_name(pop_first(attributes, "gen_ai.response.model", "gen_ai.request.model"))
    read_usage(span, attributes)
    if span.input_tokens is not None:  # its totals are priced
        span.provider = as_name(get_first(attributes, "gen_ai.provider.name", "gen_ai.system"))
    if (goal := extract_goal(attributes.get(INPUT))) is not None:
        span.input_json = dump(goal)
    final = attributes.pop("final_result", None)
    answer = extract_answer(attributes.get(OUTPUT)) if final is None else final
    if answer is not None:
        span.output_json = dump(answer)


def _read_identity(span: Span, attributes: Attributes) -> None:
    """Read the session, case and trial. They stay attributes too, since a suite may name them."""
    span.session = as_name(get_first(attributes, *_SESSION_KEYS))
    span.case_id = as_name(get_first(attributes, *_CASE_KEYS))
    trial = as_count(attributes.get("spangate.trial"))
    span.trial = trial if trial is not None and trial <= MAX_TRIAL else None
