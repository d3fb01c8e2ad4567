"""The OpenTelemetry GenAI conventions, current and older. Other dialects translate to these."""

from __future__ import annotations

from typing import Final

from spangate.dialects import model_messages as exchange
from spangate.dialects import tool_spans as tools
from spangate.dialects.attributes import (
    Attributes,
    as_count,
    as_list,
    as_name,
    get_first,
    pop_first,
)
from spangate.dialects.model_messages import extract_answer, extract_goal
from spangate.dialects.raw_span import RawSpan
from spangate.dialects.usage import read_usage
from spangate.jsonutil import Json, dump
from spangate.outcomes import classify_error, is_pause, record_pause
from spangate.trajectory import Kind, Span

OPERATION: Final = "gen_ai.operation.name"
INPUT: Final = "gen_ai.input.messages"
OUTPUT: Final = "gen_ai.output.messages"
ARGUMENTS: Final = "gen_ai.tool.call.arguments"
RESULT: Final = "gen_ai.tool.call.result"
DEFINITIONS: Final = "gen_ai.tool.definitions"
QUERY: Final = "gen_ai.retrieval.query.text"
DOCUMENTS: Final = "gen_ai.retrieval.documents"
FINISH_REASONS: Final = "gen_ai.response.finish_reasons"
# Operations of our own, for what the conventions have no word for.
STRUCTURE: Final = "structure"
FINISH: Final = "finish"
# Where a dialect leaves a failure that the span's status may not show.
FAILURE: Final = "error.message"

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
_ASKS_FOR_TOOLS: Final = frozenset(
    {"tool_calls", "tool_call", "tool-calls", "tool_use", "function_call"}
)
# Further copies of content, and an instrumentation's notes to its own back end.
_BULK: Final = frozenset(
    {
        INPUT,
        OUTPUT,
        ARGUMENTS,
        RESULT,
        DEFINITIONS,
        "gen_ai.system_instructions",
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
_SESSIONS: Final = (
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
_DEFERRAL: Final = "pydantic_ai.tool.deferral.name"
_CASES: Final = ("spangate.case_id", "test.case.name")
_IDENTITY: Final = frozenset({*_SESSIONS, *_CASES, "spangate.trial"})


def read(raw: RawSpan, attributes: Attributes, dialect: str) -> Span:
    """Take what has a field out of `attributes`, and keep the rest as they are."""
    operation = as_name(attributes.pop(OPERATION, None)) or _implied_operation(attributes)
    kind = _KINDS.get(operation, "other")
    span = Span(raw.trace_id, raw.span_id, raw.parent_id, kind, raw.name, raw.start_ns, raw.end_ns)
    span.dialect = dialect or ("genai" if operation else "")
    span.scope = raw.scope
    span.remote_parent = raw.remote_parent
    span.dropped = raw.dropped
    if raw.failed or "error.type" in attributes or FAILURE in attributes or _DEFERRAL in attributes:
        _read_failure(span, raw, attributes)
    if kind == "model":
        _read_model(span, attributes)
    elif kind == "tool" or kind == "retrieval":
        arguments = pop_first(attributes, QUERY, ARGUMENTS, INPUT)
        result = pop_first(attributes, DOCUMENTS, RESULT, OUTPUT)
        tools.read(span, attributes, arguments, result)
    elif kind != "other" or (operation and (raw.parent_id is None or raw.remote_parent)):
        _read_task(span, attributes)
    if not _BULK.isdisjoint(attributes):
        for key in _BULK.intersection(attributes):
            del attributes[key]
    if raw.resource:
        attributes = {**raw.resource, **attributes}
    if not _IDENTITY.isdisjoint(attributes):
        _read_identity(span, attributes)
    if attributes:
        span.attributes_json = dump(attributes)
    return span


def _read_identity(span: Span, attributes: Attributes) -> None:
    """These stay among the attributes too, where a suite may look for them by name."""
    span.session = as_name(get_first(attributes, *_SESSIONS))
    span.case_id = as_name(get_first(attributes, *_CASES))
    trial = as_count(attributes.get("spangate.trial"))
    span.trial = trial if trial is not None and trial < 2**31 else None


def _implied_operation(attributes: Attributes) -> str | None:
    """The earliest conventions named no operation."""
    if "gen_ai.tool.name" in attributes:
        return "execute_tool"
    if QUERY in attributes or DOCUMENTS in attributes:
        return "retrieval"
    if "gen_ai.request.model" in attributes or "gen_ai.response.model" in attributes:
        return "chat"
    # pydantic-ai, before it took up `invoke_agent`.
    return "invoke_agent" if "final_result" in attributes else None


def _read_failure(span: Span, raw: RawSpan, attributes: Attributes) -> None:
    thrown = next((e.attributes for e in reversed(raw.events) if e.name == "exception"), {})
    error_type = as_name(attributes.get("error.type")) or as_name(thrown.get("exception.type"))
    told = as_name(attributes.pop(FAILURE, None))
    message = as_name(thrown.get("exception.message")) or raw.status_message or told
    status = as_count(get_first(attributes, "http.response.status_code", "http.status_code"))
    if is_pause(error_type) or is_pause(message) or _DEFERRAL in attributes:
        record_pause(span)
    elif raw.failed or error_type or told:
        span.ok = False
        span.error_code = classify_error(error_type, message, status)
        span.error_message = message or error_type


def _read_model(span: Span, attributes: Attributes) -> None:
    pop = attributes.pop
    requested = pop("gen_ai.request.model", None)
    span.model = as_name(pop("gen_ai.response.model", None) or requested)
    system = pop("gen_ai.system", None)
    span.provider = as_name(pop("gen_ai.provider.name", None) or system)
    span.response_id = as_name(pop("gen_ai.response.id", None))
    read_usage(span, attributes)
    if (messages := pop(INPUT, None) or attributes.get("gen_ai.prompt")) is not None:
        exchange.set_input(span, messages)
    if (messages := pop(OUTPUT, None) or attributes.get("gen_ai.completion")) is not None:
        exchange.set_output(span, messages)
    if (definitions := pop(DEFINITIONS, None)) is not None:
        span.schema_json = tools.read_definitions(definitions)
    reasons = pop(FINISH_REASONS, None)
    blank = not span.asked_ids and '"content"' not in (span.output_json or "")
    if reasons and blank and _asks_for_tools(reasons):
        span.asked_ids = span.asked_names = ("",)


def _asks_for_tools(reasons: Json) -> bool:
    return any(str(reason).lower() in _ASKS_FOR_TOOLS for reason in as_list(reasons) or [reasons])


def _read_task(span: Span, attributes: Attributes) -> None:
    """An agent, or a chain at the top of its trace: what it was asked and what it answered."""
    span.name = (
        as_name(get_first(attributes, "gen_ai.agent.name", "gen_ai.workflow.name")) or span.name
    )
    span.model = as_name(pop_first(attributes, "gen_ai.response.model", "gen_ai.request.model"))
    read_usage(span, attributes)
    if (goal := extract_goal(attributes.get(INPUT))) is not None:
        span.input_json = dump(goal)
    final = attributes.pop("final_result", None)
    answer = extract_answer(attributes.get(OUTPUT)) if final is None else final
    if answer is not None:
        span.output_json = dump(answer)
