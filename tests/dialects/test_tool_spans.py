"""What a tool's span states about its outcome, in each dialect's envelope."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spangate.dialects.attributes import decode_literal
from spangate.dialects.raw_span import RawEvent
from spangate.stored_names import EXIT_CODE
from tests.assembly.spans import rows, span

TEXT = "3 files"  # nothing in it tells of a failure
BLOCKS = [{"type": "text", "text": TEXT}]
MESSAGE = {"type": "tool", "tool_call_id": "c", "content": TEXT}
# For each dialect: what makes a span a tool's, and the keys of its arguments and result.
DIALECTS = {
    "genai": (
        {"gen_ai.operation.name": "execute_tool"},
        "gen_ai.tool.call.arguments",
        "gen_ai.tool.call.result",
    ),
    "openinference": ({"openinference.span.kind": "TOOL"}, "input.value", "output.value"),
    "openllmetry": (
        {"traceloop.span.kind": "tool"},
        "traceloop.entity.input",
        "traceloop.entity.output",
    ),
    "langfuse": (
        {"langfuse.observation.type": "tool"},
        "langfuse.observation.input",
        "langfuse.observation.output",
    ),
    "langsmith": ({"langsmith.span.kind": "tool"}, "gen_ai.prompt", "gen_ai.completion"),
    "mlflow": ({"mlflow.spanType": '"TOOL"'}, "mlflow.spanInputs", "mlflow.spanOutputs"),
    "vercel": ({"ai.operationId": "ai.toolCall"}, "ai.toolCall.args", "ai.toolCall.result"),
}
every_dialect = pytest.mark.parametrize("dialect", DIALECTS)
TEXTS = st.text("a :,'\"\\\n[é", max_size=5)
SCALARS = TEXTS | st.none() | st.booleans() | st.integers(-9, 9)


def read(dialect, result=TEXT, more=(), arguments="{}", **fields):
    marker, arguments_key, result_key = DIALECTS[dialect]
    attributes = marker | {arguments_key: arguments} | dict(more)
    if result is not None:
        attributes[result_key] = json.dumps(result)
    (row,) = rows([span("list_files", "parent", 1, 2, attributes, **fields)])
    return row


@every_dialect
@pytest.mark.parametrize(
    ("failed", "worked"),
    [
        (MESSAGE | {"status": "error"}, MESSAGE | {"status": "success"}),
        (MESSAGE | {"artifact": {"exit_code": 2}}, MESSAGE | {"artifact": {"exit_code": 0}}),
        (
            {"update": {"messages": [MESSAGE | {"status": "error"}]}},
            {"update": {"messages": [MESSAGE]}},
        ),
        ({"content": BLOCKS, "isError": True}, {"content": BLOCKS, "isError": False}),
        (
            {"content": BLOCKS, "structured_content": None, "is_error": True},
            {"content": BLOCKS, "structured_content": None, "is_error": False},
        ),
        (
            {"toolUseId": "c", "content": [{"text": TEXT}], "status": "error"},
            {"toolUseId": "c", "content": [{"text": TEXT}], "status": "success"},
        ),
        (
            {"type": "tool_result", "tool_use_id": "c", "content": TEXT, "is_error": True},
            {"type": "tool_result", "tool_use_id": "c", "content": TEXT},
        ),
        (
            {"tool_name": "t", "raw_input": {}, "raw_output": TEXT, "is_error": True},
            {"tool_name": "t", "raw_input": {}, "raw_output": TEXT, "is_error": False},
        ),
    ],
    ids=[
        "LangChain",
        "artifact",
        "Command",
        "MCP",
        "MCP client",
        "Bedrock",
        "Anthropic",
        "LlamaIndex",
    ],
)
def test_a_flag_around_the_result(dialect, failed, worked):
    found = [read(dialect, result) for result in (failed, worked)]
    assert [(call.ok, call.output) for call in found] == [(False, TEXT), (True, TEXT)]


@every_dialect
@pytest.mark.parametrize("result", [TEXT, None])
@pytest.mark.parametrize(
    ("key", "failed", "worked"),
    [
        ("process.exit.code", 2, 0),
        ("metadata.exit_code", "127", "0"),
        ("tool.is_error", "true", "false"),
        ("gen_ai.tool.status", "error", "success"),
        ("success", False, True),
    ],
)
def test_a_flag_among_the_attributes(dialect, result, key, failed, worked):
    assert [read(dialect, result, {key: value}).ok for value in (failed, worked)] == [False, True]


def test_the_exit_code_is_kept():
    for failed in (False, True):
        call = read("genai", more={"process.exit.code": 2}, failed=failed)
        assert call.attributes[EXIT_CODE] == 2


def test_a_status_in_inherited_metadata_is_not_the_calls():
    assert read("openinference", more={"metadata": '{"status": "rejected"}'}).ok


@every_dialect
def test_an_exception_fails_a_call_unless_a_result_follows(dialect):
    events = [RawEvent("exception", {"exception.type": "TimeoutError"})]
    assert read(dialect, None, events=events).error_code == "TIMEOUT"
    assert read(dialect, events=events).ok


@every_dialect
@pytest.mark.parametrize("blank", ["", " \n"])
def test_blank_text_means_no_arguments(dialect, blank):
    assert read(dialect, arguments=blank).input == {}


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner)))
@settings(derandomize=True, max_examples=300)
def test_arguments_may_be_a_python_repr(value):
    assert decode_literal(repr([value])) == [value]
