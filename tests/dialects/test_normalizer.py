"""Single spans: what the conventions allow but the captures do not show, and damaged values."""

import json
import random

import msgspec
import pytest
from msgspec.structs import asdict

from spangate.assembly.runs import assemble_runs
from spangate.dialects import normalize_span
from spangate.dialects.raw_span import RawEvent
from spangate.otlp.protobuf_decoder import decode_protobuf_traces
from spangate.trajectory import Span
from tests.assembly.spans import asks, model, rows, says, span, the_run, tool, user
from tests.support import CAPTURES


def read(attributes, **fields):
    return normalize_span(span("s", "p", 0, 1, attributes, **fields))


def usage(**counts):
    return {"gen_ai.operation.name": "chat"} | {f"gen_ai.usage.{k}": v for k, v in counts.items()}


def langfuse(**details):
    return {
        "langfuse.observation.type": "generation",
        "langfuse.observation.usage_details": json.dumps(details),
    }


@pytest.mark.parametrize(
    "attributes",
    [
        usage(input_tokens=1000, output_tokens=50, cache_read_input_tokens=800, total_tokens=1050),
        usage(prompt_tokens="1000", completion_tokens=50.0, cached_tokens="800"),
        usage(
            input_tokens=150,
            output_tokens=50,
            cache_read_input_tokens=800,
            cache_creation_input_tokens=50,
        ),
        usage(
            input_tokens=1000,
            output_tokens=30,
            cached_tokens=800,
            reasoning_tokens=20,
            total_tokens=1050,
        ),
        langfuse(input=200, input_cache_read=800, output=30, output_reasoning=20, total=1050),
        langfuse(input=200, cache_read_input_tokens=800, output=50),
        langfuse(
            prompt_tokens=1000, completion_tokens=50, prompt_tokens_details={"cached_tokens": 800}
        ),
    ],
)
def test_input_includes_the_cache_and_output_the_reasoning(attributes):
    row = read(attributes)
    assert (row.input_tokens, row.cached_tokens, row.output_tokens) == (1000, 800, 50)


def test_a_total_shows_that_a_small_cache_was_counted_apart():
    row = read(usage(input_tokens=900, output_tokens=50, cached_tokens=100, total_tokens=1050))
    assert row.input_tokens == 1000


def test_flattened_lists_are_sorted_as_numbers():
    attributes = {"openinference.span.kind": "LLM"}
    for n in sorted(range(12), key=str):
        attributes[f"llm.input_messages.{n}.message.role"] = "user"
        attributes[f"llm.input_messages.{n}.message.content"] = str(n)
    assert read(attributes).input == [user(str(n)) for n in range(12)]


def test_hidden_content_is_unknown():
    hidden = read(
        {"openinference.span.kind": "TOOL", "tool.name": "a", "input.value": "__REDACTED__"}
    )
    adk = span(
        "execute_tool a",
        "p",
        0,
        1,
        {f"gcp.vertex.agent.{k}": "{}" for k in ("llm_request", "tool_call_args", "tool_response")},
    )
    assert hidden.input_json is normalize_span(adk).input_json is None


def test_a_tool_with_agent_in_its_name_is_a_tool():
    assert read({"openinference.span.kind": "AGENT", "tool.name": "ask_agent"}).kind == "tool"


def test_a_callers_metadata_can_be_found_by_name():
    metadata = json.dumps({"case": "refund", "thread_id": 7})
    row = read({"openinference.span.kind": "CHAIN", "metadata": metadata})
    assert (row.attributes["metadata.case"], row.session) == ("refund", "7")


def test_an_embedding_is_not_a_model_call():
    assert (
        read({"gen_ai.operation.name": "embeddings", "gen_ai.request.model": "e"}).kind == "other"
    )


def test_an_mcp_error_is_unwrapped():
    result = {"content": [{"type": "text", "text": "no such file"}], "isError": True}
    row = normalize_span(tool("t", "p", 0, 1, "read", result=result))
    assert (row.ok, row.error_code, row.output) == (False, "NOT_FOUND", "no such file")


def test_a_pause_for_a_person_is_not_a_failure():
    thrown = RawEvent("exception", {"exception.type": "langgraph.errors.GraphInterrupt"})
    assert normalize_span(tool("t", "p", 0, 1, "pay", failed=True, events=[thrown])).ok is None


def test_content_is_kept_once_and_other_attributes_stay():
    more = {"gen_ai.system_instructions": "Be brief.", "app.plan": "pro"}
    raw = model("m", "p", 0, 1, reads=[user("Hi")], more=more, resource={"service.name": "shop"})
    row = normalize_span(raw)
    assert row.attributes == {"service.name": "shop", "app.plan": "pro"}
    said = [(each["role"], each["parts"][0]["content"]) for each in row.input]
    assert said == [("system", "Be brief."), ("user", "Hi")]


def test_messages_cut_by_a_length_limit_do_not_look_clean():
    def cut(message):
        return the_run(
            model("m", None, 0, 1, more={"gen_ai.output.messages": json.dumps([message])[:70]})
        )

    assert not cut(asks(("c", "pay", {"sum": 5}))).complete
    run = cut(says("A long answer, " * 9))
    assert (run.answer, run.answer_lost) == (None, True)


@pytest.mark.parametrize("encode", [json.dumps, lambda v: json.dumps(v, ensure_ascii=False), list])
def test_half_an_emoji_and_nan_lose_nothing_else(encode):
    reply = asks(("c", "note", {"text": "cut \ud83d", "ratio": float("nan"), "n": 1}))
    run = the_run(model("m", None, 0, 1, more={"gen_ai.output.messages": encode([reply])}))
    assert run.tool_calls[0].input["n"] == 1


def test_half_an_emoji_in_text_that_is_passed_through():
    assert the_run(model("m", None, 0, 1, writes=says("cut \ud83d"))).answer.startswith("cut")


ODD = [
    None,
    "",
    0,
    -1,
    1.5,
    1e300,
    2**70,
    True,
    b"\xff",
    "\ud83d",
    "{",
    "[]",
    "{}",
    "null",
    [[]],
    [1],
    {"a": 1},
]


def damaged(value, chance):
    """The value, with something odd in place of it or of any part of the JSON in it."""
    if chance.random() < 0.08:
        return chance.choice(ODD)
    if isinstance(value, dict):
        return {key: damaged(item, chance) for key, item in value.items()}
    if isinstance(value, list):
        return [damaged(item, chance) for item in value]
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return json.dumps(damaged(json.loads(value), chance), default=repr)
        except ValueError:
            return value[: len(value) // 2]
    return value


@pytest.mark.parametrize("file", sorted(CAPTURES.glob("*/trace.pb")), ids=lambda f: f.parent.name)
def test_values_of_any_type_give_spans_of_the_right_types(file):
    for seed in range(5):
        chance = random.Random(seed)
        raws = list(decode_protobuf_traces(file.read_bytes()))
        for raw in raws:
            raw.attributes = {key: damaged(value, chance) for key, value in raw.attributes.items()}
            raw.events = [
                RawEvent(e.name, {k: damaged(v, chance) for k, v in e.attributes.items()})
                for e in raw.events
            ]
        admitted = rows(raws)
        for row in admitted:
            assert msgspec.convert(asdict(row), Span) == row
            assert isinstance(row.attributes, dict)
            for payload in (row.input_json, row.output_json, row.schema_json):
                msgspec.json.decode(payload or "null")
        for run in assemble_runs(admitted):
            assert all(isinstance(text, str) for text in run.said())
