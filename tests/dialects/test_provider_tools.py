"""Tools that a provider runs within its response are calls like any other."""

import pytest

import spangate
from spangate.assembly.runs import assemble_runs
from spangate.jsonutil import dump
from spangate.store import Store, tiers
from spangate.tracing import lifecycle
from tests.assembly.spans import agent, calls, model, the_run, user

QUERY = {"query": "q"}
PATCH = {"type": "delete_file", "path": "a.py"}
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": QUERY}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s", "content": "a page"}
CODE = {"code": "1/0", "language": "PYTHON"}


def response(*items, **fields):
    return {"object": "response", "output": list(items), **fields}


def item(kind, **fields):
    return {"type": kind, "id": "i", "status": "completed", **fields}


def message(*blocks):
    return {"type": "message", "role": "assistant", "stop_reason": None, "content": list(blocks)}


def candidate(*parts, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **fields}]}


def block(event, index, **fields):
    return {"type": f"content_block_{event}", "index": index, **fields}


def streamed(call, *later):
    return [
        {"type": "message_start", "message": message()},
        block("start", 0, content_block=call | {"input": {}}),
        block("delta", 0, delta={"type": "input_json_delta", "partial_json": '{"query":'}),
        block("delta", 0, delta={"type": "input_json_delta", "partial_json": '"q"}'}),
        *(block("start", 1, content_block=each) for each in later),
    ]


def langchain(*blocks):
    return [{"type": "AIMessageChunk", "content": [b], "response_metadata": {}} for b in blocks]


# What a model returns, or a list of what it streams; and the calls in that.
RAN = {
    "web search": (response(item("web_search_call", action=QUERY)), [("web_search", QUERY, True)]),
    "file search": (
        response(item("file_search_call", queries=["q"], results=None, status="failed")),
        [("file_search", {"queries": ["q"]}, False)],
    ),
    "code interpreter": (
        response(item("code_interpreter_call", code="1", outputs=[], status="incomplete")),
        [("code_interpreter", {"code": "1"}, True)],
    ),
    "image": (
        response(item("image_generation_call", action="edit", result="AAAA", status="generating")),
        [("image_generation", {"action": "edit"}, None)],
    ),
    "OpenAI's MCP": (
        response(item("mcp_call", name="ask", arguments='{"query":"q"}', error="it is down")),
        [("ask", QUERY, False)],
    ),
    "hosted shell": (
        response(
            item("shell_call", call_id="c", action={"commands": ["ls"]}),
            item("shell_call_output", call_id="c", output=[{"stdout": "a"}]),
        ),
        [("shell", {"commands": ["ls"]}, True)],
    ),
    "tool search": (
        response(item("tool_search_call", call_id=None, execution="server", arguments=QUERY)),
        [("tool_search", QUERY, True)],
    ),
    "program": (
        response(
            {"type": "program", "id": "p", "call_id": "c", "code": "1", "fingerprint": "f"},
            item("program_output", call_id="c", result="1"),
        ),
        [("program", {"code": "1"}, True)],
    ),
    "a Responses stream that breaks off": (
        [{"type": "response.output_item.done", "item": item("web_search_call", action=QUERY)}],
        [("web_search", QUERY, True)],
    ),
    "Anthropic's search": (message(SEARCH, FOUND), [("web_search", QUERY, True)]),
    "Anthropic's paused turn": (message(SEARCH), [("web_search", QUERY, None)]),
    "Anthropic's error": (
        message(SEARCH, FOUND | {"content": {"type": "web_search_tool_result_error"}}),
        [("web_search", QUERY, False)],
    ),
    "Anthropic's stream": (streamed(SEARCH, FOUND), [("web_search", QUERY, True)]),
    "Anthropic's MCP stream": (
        streamed(SEARCH | {"type": "mcp_tool_use", "name": "ask"}),
        [("ask", QUERY, None)],
    ),
    "Gemini's code": (
        candidate(
            {"executableCode": CODE},
            {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "division by zero"}},
            {"executable_code": CODE | {"code": "1"}},
            {"code_execution_result": {"outcome": "OUTCOME_OK"}},
        ),
        [("code_execution", CODE, False), ("code_execution", CODE | {"code": "1"}, True)],
    ),
    "Gemini's grounding": (
        candidate({"text": "Hi"}, groundingMetadata={"webSearchQueries": ["q"]}),
        [("google_search", {"queries": ["q"]}, True)],
    ),
    "Gemini's search, told twice": (
        candidate(
            {"toolCall": {"id": "s", "toolType": "GOOGLE_SEARCH_WEB", "args": QUERY}},
            {"toolResponse": {"id": "s", "response": {"hits": 1}}},
            groundingMetadata={"webSearchQueries": ["q"]},
        ),
        [("google_search", QUERY, True)],
    ),
    "Gemini's stream": (
        [
            candidate({"executableCode": CODE}),
            candidate(urlContextMetadata={"urlMetadata": [{"retrievedUrl": "u"}]}),
        ],
        [("url_context", {"urls": ["u"]}, True), ("code_execution", CODE, None)],
    ),
    "LangChain's message": (
        {"type": "ai", "content": [item("web_search_call", action=QUERY)]},
        [("web_search", QUERY, True)],
    ),
    "LangChain's stream": (
        langchain(
            SEARCH | {"input": {}, "index": 0},
            {"type": "input_json_delta", "partial_json": '{"query":"q"}', "index": 0},
            FOUND | {"index": 1},
        ),
        [("web_search", QUERY, True)],
    ),
}


@pytest.fixture
def trace(tmp_path):
    """Return the spans of a run that has a decorated tool, and then a model's reply."""

    def trace(reply):
        spangate.configure(tmp_path, otlp=False)
        with spangate.run("case"):
            spangate.tool("own")(lambda: "done")()
            if isinstance(reply, list):
                list(spangate.model("m")(lambda prompt: iter(reply))("Go"))
            else:
                spangate.model("m")(lambda prompt: reply)("Go")
        return list(Store(tmp_path).spans())

    yield trace
    lifecycle.shutdown()


@pytest.mark.parametrize(("reply", "expected"), RAN.values(), ids=RAN)
def test_a_providers_call_is_seen_beside_decorated_tools_even_without_payloads(
    trace, reply, expected
):
    spans = trace(reply)
    (run,) = assemble_runs(spans)
    assert calls(run)[1:] == expected
    (bare,) = assemble_runs(map(tiers.keep_meta, spans))
    assert calls(bare)[1:] == [(name, None, ok) for name, _, ok in expected]


def test_a_forbidden_one_fails_the_run(trace, tmp_path):
    trace(streamed(SEARCH, FOUND))
    suite = tmp_path / "suite.yaml"
    suite.write_text("cases: [{id: case, forbidden: [web_search]}]", encoding="utf-8")
    (card,) = spangate.evaluate(tmp_path, suite=suite).runs
    assert card.passed is False
    assert "policy.forbidden_action" in [finding.code for finding in card.findings]


def test_a_call_that_was_left_to_the_agent_and_never_run_is_not_a_step(trace):
    (run,) = assemble_runs(trace(response(item("apply_patch_call", call_id="c", operation=PATCH))))
    assert [call.name for call in run.tool_calls] == ["own"]


def foreign(reply):
    return the_run(agent("a", None, 0, 9), model("m", "a", 1, 2, reads=[user("Go")], writes=reply))


def test_the_genai_part_for_a_server_tool():
    details = {"type": "web_search", **QUERY}
    parts = [
        {"type": "server_tool_call", "id": "s", "name": "web_search", "server_tool_call": details},
        {"type": "server_tool_call_response", "id": "s", "server_tool_call_response": {"hits": 1}},
        {"type": "text", "content": "Found it."},
    ]
    run = foreign({"role": "assistant", "parts": parts})
    assert (calls(run), run.answer) == ([("web_search", details, True)], "Found it.")
    assert run.tool_calls[0].output == {"hits": 1}


def test_a_patch_has_its_operation_as_arguments():
    run = foreign(item("apply_patch_call", call_id="c", operation=PATCH))
    assert calls(run) == [("apply_patch", PATCH, None)]


CUSTOM = {"index": 0, "id": "c", "type": "custom", "custom": {"name": "sh", "input": "ls"}}


@pytest.mark.parametrize(
    "reply",
    [
        {"choices": [{"message": {"role": "assistant", "tool_calls": [CUSTOM]}}]},
        [{"choices": [{"delta": {"tool_calls": [CUSTOM]}}]}],
    ],
)
def test_a_custom_tool_has_its_name_and_input(trace, reply):
    (span,) = [span for span in trace(reply) if span.kind == "model"]
    call = {"type": "tool_call", "id": "c", "name": "sh", "arguments": "ls"}
    assert span.output == [{"role": "assistant", "parts": [call]}]


ERROR = {"code": "rate_limit_exceeded", "message": "Slow down"}
FAILED = response(status="failed", error=ERROR)


@pytest.mark.parametrize(
    "reply",
    [
        FAILED,
        [{"type": "response.failed", "response": FAILED}],
        [{"type": "response.created", "response": response()}, {"type": "error", **ERROR}],
        [{"choices": [], "error": ERROR}],
    ],
)
def test_a_response_that_failed_is_a_failed_call(trace, reply):
    (span,) = [span for span in trace(reply) if span.kind == "model"]
    assert (span.ok, span.error_code) == (False, "RATE_LIMITED")
    assert "Slow down" in span.error_message


def test_a_failed_response_that_another_library_recorded_is_a_failed_call():
    run = the_run(model("m", None, 1, 2, more={"gen_ai.output.messages": dump(FAILED)}))
    assert (run.steps[0].ok, run.steps[0].error_code) == (False, "RATE_LIMITED")


def test_a_response_that_is_still_running_has_not_failed(trace):
    assert all(span.ok for span in trace(response(status="queued", error=None)))
