"""The messages that pydantic-ai and LangChain save. Both wrote these, with scripted models."""

import json
from pathlib import Path

import pytest
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

import spangate
from tests.readers.samples import lines, save

FORMS = json.loads((Path(__file__).parent / "produced" / "langchain-1.7.1.json").read_bytes())
MESSAGES = FORMS["model_dump"]
WRAPPINGS = {
    **FORMS,
    "lines": lines(FORMS["dumpd"]),
    "record": {"case_id": "a", "messages": FORMS["messages_to_dict"]},
    "state": {"state": {"messages": FORMS["dumpd"]}},
    "threads": [{"thread_id": "0", "values": None}, {"values": {"messages": MESSAGES}}],
    "table rows": [{"session": 1, **message} for message in FORMS["messages_to_dict"]],
}


@pytest.fixture
def run(tmp_path):
    def load(content):
        (only,) = spangate.load(save(tmp_path, content))
        return only

    return load


def count_tokens(run):
    return [(s.input_tokens, s.cached_tokens, s.output_tokens) for s in run.steps if s.model]


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_langchain_in_every_wrapping(run, wrapping):
    read = run(WRAPPINGS[wrapping])
    assert [(c.input["order"], c.ok) for c in read.tool_calls] == [("A-0", False), ("A-1", True)]
    assert count_tokens(read) == [(100, 40, 10)] * 2
    assert (read.goal, read.answer) == ("Where is my parcel?", "It was shipped.")
    assert read.complete and read.path_known


@pytest.mark.parametrize(
    "fields",
    [
        {"invalid_tool_calls": [{"id": "a", "name": "rm", "args": "{"}]},
        {"additional_kwargs": {"tool_calls": [{"id": "a", "function": {"name": "rm"}}]}},
        {"additional_kwargs": {"function_call": {"name": "rm", "arguments": " "}}},
    ],
)
def test_langchain_calls_outside_tool_calls(run, fields):
    read = run([MESSAGES[0], {"type": "ai", "content": "", "tool_calls": [], **fields}])
    assert [call.name for call in read.tool_calls] == ["rm"]


def test_a_thread_that_grew_is_one_run(tmp_path):
    for length, status in ((2, "busy"), (5, "idle")):
        thread = {"thread_id": "1", "status": status, "values": {"messages": MESSAGES[:length]}}
        save(tmp_path, thread, f"{status}.json")
    (early,), (whole,) = spangate.load(tmp_path / "busy.json"), spangate.load(tmp_path)
    assert (early.complete, whole.complete, len(whole.steps)) == (False, True, 5)


def test_a_thread_that_failed_has_crashed(run):
    assert run({"status": "error", "values": {"messages": MESSAGES}}).crashed


def test_pydantic_ai_with_a_retry_and_a_structured_answer(run):
    calls = [("lookup", '{"order": "A-0"}'), ("lookup", {"order": "A-1"})]
    script = iter([*calls, ("final_result", {"response": 3})])

    def respond(messages, info):
        usage = RequestUsage(input_tokens=100, cache_read_tokens=40, output_tokens=10)
        return ModelResponse([ToolCallPart(*next(script))], usage=usage)

    def lookup(order: str):
        if order == "A-0":
            raise ModelRetry("Try another.")
        return "3 days"

    agent = Agent(FunctionModel(respond), output_type=int, tools=[lookup], system_prompt="Help.")
    saved = agent.run_sync(["When?", "Be quick."]).all_messages_json()
    for content in (saved, {"case_id": "a", "messages": json.loads(saved)}):
        read = run(content)
        assert [call.ok for call in read.tool_calls] == [False, True, True]
        assert count_tokens(read) == [(100, 40, 10)] * 3
        assert (read.goal, read.answer) == ("When?\nBe quick.", '{"response":3}')
        assert read.path_known


def history(*parts, usage=None):
    call = {"part_kind": "tool-call", "tool_name": "pay", "tool_call_id": "a", "args": None}
    response = {"kind": "response", "parts": [call], "model_name": "m", "usage": usage}
    return [response, {"kind": "request", "parts": parts}]


@pytest.mark.parametrize(
    ("fields", "ok"),
    [
        ({"outcome": "success"}, True),
        ({"outcome": "failed"}, False),
        ({"outcome": "denied"}, False),
        ({"outcome": "skipped"}, False),
        ({"content": "The tool call was denied."}, False),
        ({"outcome": "success", "content": "Error: no funds"}, False),
    ],
)
def test_pydantic_ai_outcomes(run, fields, ok):
    result = {"part_kind": "tool-return", "tool_name": "pay", "tool_call_id": "a", "content": "ok"}
    (call,) = run(history(result | fields)).tool_calls
    assert (call.input, call.ok) == ({}, ok)


def test_pydantic_ai_usage_of_old_versions_and_of_zeros(run):
    old = {"request_tokens": 5, "response_tokens": 2}
    assert count_tokens(run(history(usage=old))) == [(5, None, 2)]
    assert count_tokens(run(history(usage={"input_tokens": 0, "output_tokens": 0}))) == [
        (None,) * 3
    ]
