"""Traces that other projects published, against their reference facts."""

import pytest

import spangate
from tests.assembly.spans import models
from tests.support import public_data

TOOLS = {
    "pydantic_ai_live": "get_weather",
    "autogen_live": "calculate",
    "openai_agents_genai_live": "ask_research_specialist lookup_stock_price ask_math_specialist"
    " multiply_numbers multiply_numbers",
    "openai_agents_genai_adot": "multiply_numbers",
    "openai_agents_openinference_live": "ask_math_specialist multiply_numbers divide_numbers"
    " divide_numbers",
    "claude_live": "Agent Agent Bash Bash Agent Bash",
    "smolagents_live": "web_search",
}


@pytest.mark.parametrize("name", TOOLS)
def test_framework_spans(name):
    [run] = spangate.load(public_data(f"framework-spans/{name}_spans.json"))
    assert [call.name for call in run.tool_calls] == TOOLS[name].split()
    assert run.complete
    assert bool(run.goal and run.answer) is (name != "autogen_live")


@pytest.mark.parametrize(
    ("name", "model_calls", "tools"),
    [
        ("helm", 2, ["helm_list_releases"]),
        ("helm_3", 2, ["helm_list_releases"]),
        ("k8s", 1, []),
        ("tempo_export_with_batches", 2, ["helm_list_releases"]),
    ],
)
def test_agents_among_unrelated_spans(name, model_calls, tools):
    [run] = spangate.load(public_data(f"agentevals-samples/{name}.json.gz"))
    assert len(models(run)) == model_calls
    assert [call.name for call in run.tool_calls] == tools
    assert run.complete
    assert "helm releases" in run.goal.lower()
    assert run.answer
