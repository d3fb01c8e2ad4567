"""Each recipe in the docs is part of an example, whose recorded spans give the scripted truth."""

import re
from collections import Counter

import pytest

import spangate
from tests.assembly.spans import models
from tests.dialects.record import EXAMPLES, RECORDINGS
from tests.dialects.scripted import ANSWER, INPUT_TOKENS, QUESTION
from tests.proxy.mock_provider import OUTPUT_TOKENS
from tests.support import ROOT

SECTIONS = (ROOT / "docs" / "frameworks.md").read_text(encoding="utf-8").split("\n### ")
WITHOUT_CACHED_TOKENS = ("openai_agents", "smolagents")


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_recipe_is_taken_from_the_example(name):
    [section] = [text for text in SECTIONS if EXAMPLES[name].name in text]
    recipe = re.search(r"```(?:python|js)\n(.*?)```", section, re.DOTALL)[1]
    example = EXAMPLES[name].read_text(encoding="utf-8")
    assert set(recipe.splitlines()) <= set(example.splitlines())


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_streamed_run_with_a_sub_agent(name):
    [run] = spangate.load(RECORDINGS / f"{name}.otlp.gz")
    assert (run.complete, run.crashed, run.answer) == (True, False, ANSWER)
    assert run.goal.startswith("请帮我订今晚東京的位子 🍣 for four, under <email:")

    tokens = Counter(count for counts in INPUT_TOKENS.values() for count in counts)
    assert Counter(step.input_tokens for step in models(run)) == tokens
    for step in models(run):
        cached = None if name in WITHOUT_CACHED_TOKENS else step.input_tokens // 2
        assert (step.cached_tokens, step.output_tokens) == (cached, OUTPUT_TOKENS)

    calls = {(call.name, call.input.get("hour")): call for call in run.tool_calls}
    assert len(calls) == len(run.tool_calls)
    assert {key: call.ok for key, call in calls.items()} == {
        ("check_weather", None): True,
        ("scout", None): True,
        ("find_restaurant", None): True,
        ("book_table", 19): False,
        ("book_table", 20): True,
    }
    weather, scout = calls["check_weather", None], calls["scout", None]
    assert (weather.input, list(scout.input.values())) == ({"city": "東京"}, [QUESTION])
    assert weather.turn == scout.turn
    assert len({call.turn for call in run.tool_calls}) == 4
