"""The OpenTelemetry GenAI conventions, current and older. Other dialects translate to these."""

from __future__ import annotations

from typing import Final

from spangate.dialects import exchange, tools
from spangate.dialects.decoding import Attributes, count, first, sequence, take, text
from spangate.dialects.raw import RawSpan
from spangate.dialects.tasks import answer_in, goal_in
from spangate.dialects.usage import read_usage
from spangate.outcomes import classify, is_pause, record_pause
from spangate.trajectory import Kind, Span
from spangate.values import Json, dump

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
    operation = text(attributes.pop(OPERATION, None)) or _implied_operation(attributes)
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
        arguments = take(attributes, QUERY, ARGUMENTS, INPUT)
        result = take(attributes, DOCUMENTS, RESULT, OUTPUT)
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
    span.session = text(first(attributes, *_SESSIONS))
    span.case_id = text(first(attributes, *_CASES))
    trial = count(attributes.get("spangate.trial"))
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
    error_type = text(attributes.get("error.type")) or text(thrown.get("exception.type"))
    told = text(attributes.pop(FAILURE, None))
    message = text(thrown.get("exception.message")) or raw.status_message or told
    status = count(first(attributes, "http.response.status_code", "http.status_code"))
    if is_pause(error_type) or is_pause(message) or _DEFERRAL in attributes:
        record_pause(span)
    elif raw.failed or error_type or told:
        span.ok = False
        span.error_code = classify(error_type, message, status)
        span.error_message = message or error_type


def _read_model(span: Span, attributes: Attributes) -> None:
    pop = attributes.pop
    requested = pop("gen_ai.request.model", None)
    span.model = text(pop("gen_ai.response.model", None) or requested)
    system = pop("gen_ai.system", None)
    span.provider = text(pop("gen_ai.provider.name", None) or system)
    span.response_id = text(pop("gen_ai.response.id", None))
    read_usage(span, attributes)
    if (messages := pop(INPUT, None) or attributes.get("gen_ai.prompt")) is not None:
        exchange.set_input(span, messages)
    if (messages := pop(OUTPUT, None) or attributes.get("gen_ai.completion")) is not None:
        exchange.set_output(span, messages)
    if (definitions := pop(DEFINITIONS, None)) is not None:
        span.schema_json = tools.offered(definitions)
    reasons = pop(FINISH_REASONS, None)
    blank = not span.asked_ids and '"content"' not in (span.output_json or "")
    if reasons and blank and _asks_for_tools(reasons):
        span.asked_ids = span.asked_names = ("",)


def _asks_for_tools(reasons: Json) -> bool:
    return any(str(reason).lower() in _ASKS_FOR_TOOLS for reason in sequence(reasons) or [reasons])


def _read_task(span: Span, attributes: Attributes) -> None:
    """An agent, or a chain at the top of its trace: what it was asked and what it answered."""
    span.name = text(first(attributes, "gen_ai.agent.name", "gen_ai.workflow.name")) or span.name
    span.model = text(take(attributes, "gen_ai.response.model", "gen_ai.request.model"))
    read_usage(span, attributes)
    if (goal := goal_in(attributes.get(INPUT))) is not None:
        span.input_json = dump(goal)
    final = attributes.pop("final_result", None)
    answer = answer_in(attributes.get(OUTPUT)) if final is None else final
    if answer is not None:
        span.output_json = dump(answer)
