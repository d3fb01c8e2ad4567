from datetime import datetime, timezone

import genai_prices
import pytest

from spangate import evaluate
from tests.builders import call, card_of, model, run_of, verifier

GOOD, BAD = verifier("works", True), verifier("works", False)


def test_an_incomplete_run_never_passes():
    whole, cut = evaluate(run_of(call("a"), GOOD), run_of(call("a"), GOOD, span_count=3)).runs
    assert (whole.success, whole.complete, whole.passed) == (True, True, True)
    assert (cut.success, cut.complete, cut.passed) == (True, False, None)


def test_the_first_deviation_is_the_earliest_that_the_run_did_not_recover_from():
    timeout = call("lookup", error="TIMEOUT")
    steps = [timeout, call("lookup"), call("pay", amount=9), call("mail", error="UNAVAILABLE")]
    first = card_of(*steps, expected=[{"tool": "pay", "args": {"amount": 5}}]).first_deviation
    assert (first.code, first.step, first.layer) == ("argument.wrong_value", 3, "model")


def test_completion_comes_from_checks_then_the_reward_then_the_expected_calls():
    checked = run_of(call("a"), BAD, verifier("lint", True), reward=0.25)
    rewarded = run_of(call("a"), reward=0.25)
    assert [card.completion for card in evaluate(checked, rewarded).runs] == [0.5, 0.25]
    expected = [{"tool": name} for name in "abcd"]
    assert card_of(call("a"), call("b"), call("c"), expected=expected).completion == 0.75


def test_the_soft_score_falls_with_repeats_and_with_the_tighter_budget():
    steps = [model(100), call("a"), call("a"), call("b")]  # $1, and one repeat in four steps
    prices = {"prices": {"*": {"input": 10_000, "output": 0}}}

    def score(**budget):
        return card_of(*steps, sections=prices, budget=budget).soft_score

    assert score() == 0.75
    assert score(max_steps=8, max_cost=10) == pytest.approx(0.75 * (1 - 0.5 / 2))
    assert score(max_steps=8, max_cost=1.25) == pytest.approx(0.75 * (1 - 0.8 / 2))
    assert score(max_steps=1) == pytest.approx(0.75 / 2)


def test_a_run_is_labeled_with_the_model_that_it_names_or_else_called_first():
    calls = model(name="planner"), model(name="writer")
    cards = evaluate(run_of(*calls), run_of(*calls, model="named")).runs
    assert [card.labels["model"] for card in cards] == ["planner", "named"]


def test_one_unknown_token_count_makes_its_total_unknown():
    card = card_of(model(100, 10, cached_tokens=5), model(50, None))
    assert (card.input_tokens, card.cached_tokens, card.output_tokens) == (150, 5, None)


def test_cached_tokens_are_billed_once():
    prices = {"prices": {"mine": {"input": 2, "cached": 0.2, "output": 8}}}
    card = card_of(model(1000, 0, "mine-2027-01-01", cached_tokens=800), sections=prices)
    assert (card.input_tokens, card.cost_usd) == (1000, pytest.approx(0.00056))


@pytest.mark.parametrize("name", ["gpt-4o-2024-08-06", "claude-sonnet-4-5", "gemini-2.5-pro"])
@pytest.mark.parametrize("tokens", [5000, 200_000, 200_001])
def test_costs_equal_those_of_genai_prices(name, tokens):
    run = run_of(model(tokens, 700, name, cached_tokens=900, cache_write_tokens=300))
    usage = genai_prices.Usage(
        input_tokens=tokens, output_tokens=700, cache_read_tokens=900, cache_write_tokens=300
    )
    when = datetime.fromtimestamp(run.start_ns / 1e9, timezone.utc)
    listed = genai_prices.calc_price(usage, name, genai_request_timestamp=when).total_price
    assert evaluate(run).runs[0].cost_usd == pytest.approx(float(listed))


def test_one_unknown_price_makes_the_cost_unknown():
    assert card_of(model(), model(name="home-made")).cost_usd is None
    assert card_of(model(), model(None, None, ok=False)).cost_usd > 0


@pytest.mark.parametrize(
    ("fact", "counts"),
    [
        ("model_calls_unknown", (None, 1, 0, None, None)),
        ("path_unknown", (1, None, None, None, 100)),
    ],
)
def test_a_count_that_the_log_does_not_give_is_unknown(fact, counts):
    evaluation = evaluate(run_of(model(), call("search"), **{fact: True}))
    (card,) = evaluation.runs
    calls = card.model_calls, card.tool_calls, card.failed_tool_calls
    assert (*calls, card.total_steps, card.input_tokens) == counts
    assert evaluation.summary.loop_rate == (None if card.tool_calls is None else 0)
