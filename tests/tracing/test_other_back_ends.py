"""What we export, as Phoenix's own conversion of the GenAI conventions reads it."""

import json
import os
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest
from opentelemetry import trace

import spangate
from spangate.dialects import normalize_span
from spangate.otlp.protobuf_decoder import decode_protobuf_traces

HISTORY = [
    {"role": ("user", "assistant")[turn % 2], "content": f"Turn {turn}. " + "word " * 100}
    for turn in range(61)
]


@pytest.fixture
def phoenix(monkeypatch):
    """Its conversion alone, which needs next to none of Phoenix's dependencies."""
    folder = Path(os.environ.get("PHOENIX_PATH", "absent"))
    if not (folder / "phoenix").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PHOENIX_PATH has no Phoenix")
    monkeypatch.syspath_prepend(folder)
    for name in ("phoenix", "phoenix.trace"):
        package = ModuleType(name)
        package.__path__ = [str(folder.joinpath(*name.split(".")))]
        monkeypatch.setitem(sys.modules, name, package)
    return import_module("phoenix.trace.gen_ai.conversion").get_openinference_attributes


@pytest.fixture
def exported(collector):
    """Flush, and give what the collector has by the name of each span."""
    spangate.configure(otlp=collector.listen().url)

    def spans():
        assert spangate.flush()
        return {raw.name: raw for raw in decode_protobuf_traces(collector.content())}

    return spans


def contents(shown, side):
    return [v for k, v in shown.items() if k.startswith(f"llm.{side}_m") and k.endswith(".content")]


def test_the_goal_and_the_answer(phoenix, exported):
    with spangate.run(goal="Where is my parcel?") as run:
        run.finish("It arrives on Monday.")
    root, finish = exported()["run"].attributes, exported()["run.finish"].attributes
    assert phoenix(root)["openinference.span.kind"] == "AGENT"
    assert contents(phoenix(root), "input") == [root["input.value"]] == ["Where is my parcel?"]
    for span in (root, finish):
        assert contents(phoenix(span), "output") == [span["output.value"]]
        assert span["output.value"] == "It arrives on Monday."
    assert "openinference.span.kind" not in phoenix(finish)  # or it would count as a model call


def test_a_long_prompt_and_its_reply(phoenix, exported):
    call = {"id": "c", "function": {"name": "track", "arguments": '{"order": 7}'}}
    with spangate.model("m", model="gpt", input=HISTORY) as step:
        step.set_output({"role": "assistant", "content": "Let me look.", "tool_calls": [call]})
    shown = phoenix(exported()["model.m"].attributes)
    first, *between, last = contents(shown, "input")
    assert (first[:7], last[:8]) == ("Turn 0.", "Turn 60.")
    assert sum("items]" in text for text in between) == 1
    assert contents(shown, "output") == ["Let me look."]
    assert shown["llm.output_messages.0.message.tool_calls.0.tool_call.function.name"] == "track"
    assert shown["llm.output_messages.0.message.finish_reason"] == "tool_call"


@pytest.mark.parametrize(
    ("found", "score"),
    [
        (["Returns take 30 days."], 0),
        ("Returns take 30 days.", 0),
        ([{"id": 7, "text": "Returns take 30 days.", "score": 0.5}], 0.5),
        ([({"page_content": "Returns take 30 days.", "metadata": {"page": 2}}, 0.5)], 0.5),
        ({"results": [{"content": "Returns take 30 days.", "score": 1}] * 500}, 1),
    ],
)
def test_a_retrieval(phoenix, exported, found, score):
    spangate.retrieval("search")(lambda words, limit: found)("return policy", 3)
    (span,) = exported().values()
    shown = phoenix(span.attributes)
    assert shown["input.value"] == "return policy"
    assert shown["retrieval.documents.0.document.content"] == "Returns take 30 days."
    assert shown["retrieval.documents.0.document.score"] == score


def test_another_instrumentations_long_prompt_is_still_valid_once_cut(phoenix, exported):
    parts = [{"type": "text", "content": message["content"]} for message in HISTORY]
    messages = [{"role": m["role"], "parts": [p]} for m, p in zip(HISTORY, parts, strict=True)]
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.system_instructions": json.dumps(parts),
        "gen_ai.input.messages": json.dumps(messages),
        "gen_ai.output.messages": json.dumps(
            [{"role": "assistant", "parts": parts, "finish_reason": "length"}]
        ),
    }
    trace.get_tracer("framework").start_span("chat", attributes=attributes).end()
    shown = phoenix(exported()["chat"].attributes)
    assert shown["llm.input_messages.0.message.role"] == "system"
    assert contents(shown, "input")[-1].startswith("Turn 60.")
    assert shown["llm.output_messages.0.message.finish_reason"] == "length"


def test_a_steps_cost_is_where_langfuse_looks_and_reads_back_once(exported):
    with spangate.run(), spangate.model("m") as step:
        step.set_usage(cost_usd=0.25)
    span = exported()["model.m"]
    assert span.attributes["gen_ai.usage.cost"] == normalize_span(span).cost_usd == 0.25
    assert "gen_ai.usage.cost" not in normalize_span(span).attributes
