import random
from datetime import datetime, timezone

import genai_prices
import pytest
from msgspec.structs import replace

from spangate.results.evaluation import evaluate
from spangate.results.summary import summarize
from tests.builders import call, card_of, model, run_of, step, suite_of, verifier

GOOD, BAD = verifier("works", True), verifier("works", False)


def rate(observations):
    card = card_of(GOOD)
    cards = [replace(card, case_id=str(case), success=bool(won)) for case, won, _ in observations]
    return summarize(cards).rates["success_rate"]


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


def test_runs_without_a_verdict_stay_in_the_denominator():
    runs = [run_of(GOOD), run_of(GOOD), run_of(call("a"), crashed=True), run_of(call("a"))]
    summary = evaluate(runs).summary
    assert (summary.passed, summary.failed, summary.unknown, summary.pass_rate) == (2, 1, 1, 0.5)


def test_what_is_unknown_is_none_and_not_zero():
    summary = evaluate(run_of(call("a"))).summary
    unknown = ["success_rate", "pass_rate", "cost_usd", "wasted_cost", "input_tokens"]
    assert [getattr(summary, name) for name in unknown] == [None] * len(unknown)
    assert summary.pass_at_k == []


def test_pass_curves_stop_where_a_case_has_too_few_trials():
    summary = evaluate([run_of(each) for each in (GOOD, GOOD, BAD, BAD, BAD)]).summary
    assert summary.pass_at_k == pytest.approx([0.4, 0.7, 0.9, 1, 1])
    assert summary.pass_hat_k == pytest.approx([0.4, 0.1, 0, 0, 0])


def test_outcome_and_efficiency():
    prices = suite_of({"prices": {"*": {"input": 1e4, "output": 0}}})
    runs = [
        run_of(model(), step("mark", "takeover"), GOOD, verifier("lint", True)),
        run_of(
            model(), model(), call("a", error="TIMEOUT"), call("b"), BAD, verifier("lint", True)
        ),
    ]
    summary = evaluate(runs, suite=prices).summary
    assert (summary.cost_per_success, summary.wasted_cost) == (3, 2)
    assert (summary.tokens_per_success, summary.steps_per_success) == (330, 5)
    assert (summary.takeover_rate, summary.success_after_takeover) == (0.5, 1)
    assert (summary.partial_completion, summary.tool_error_rate) == (0.75, 0.5)
    assert {name: each.value for name, each in summary.acceptance.items()} == {
        "lint": 1,
        "works": 0.5,
    }


def test_slices_by_label_attribute_and_day():
    runs = [run_of(GOOD, tenant="a", region="eu"), run_of(BAD, tenant="b"), run_of(BAD, tenant="b")]
    slices = evaluate(runs, by=["tenant", "region", "day"]).slices
    sizes = {
        by: {value: each.runs for value, each in values.items()} for by, values in slices.items()
    }
    assert sizes["tenant"] == {"a": 1, "b": 2}
    assert sizes["region"] == {"eu": 1, "(unknown)": 2}
    assert [day[:7] for day in sizes["day"]] == ["2027-01"]


def test_more_trials_of_the_same_cases_do_not_narrow_the_interval():
    once, often = (rate((c, c % 2, 1) for c in range(20) for _ in range(n)) for n in (1, 50))
    assert often.interval == pytest.approx(once.interval)


def test_intervals_cover_the_true_rate_when_trials_are_correlated():
    chance = random.Random(1)
    covered = 0
    for _ in range(400):
        cases = [chance.betavariate(0.7, 0.3) for _ in range(30)]
        trials = [(case, chance.random() < p, 1) for case, p in enumerate(cases) for _ in range(8)]
        low, high = rate(trials).interval
        covered += low <= 0.7 <= high
    assert 0.92 <= covered / 400 <= 0.99


def test_the_first_deviation_is_the_earliest_that_the_run_did_not_get_over():
    timeout = call("lookup", error="TIMEOUT")
    steps = [timeout, call("lookup"), call("pay", amount=9), call("mail", error="UNAVAILABLE")]
    first = card_of(*steps, expected=[{"tool": "pay", "args": {"amount": 5}}]).first_deviation
    assert (first.code, first.step, first.layer) == ("argument.wrong_value", 3, "model")


def test_versions_in_one_store_are_kept_apart():
    old = [run_of(GOOD, invocation="old", side="candidate") for _ in range(3)]
    new = [run_of(BAD, invocation="new", side="candidate") for _ in range(3)]
    evaluation = evaluate(old, new)
    assert (evaluation.summary.runs, evaluation.newest_pass_rate) == (6, 0)
    assert evaluation.summary.pass_hat_k == [0.5, 0.5, 0.5]
    rates = {name: each.pass_rate for name, each in evaluation.slices["version"].items()}
    assert rates == {"new candidate": 0, "old candidate": 1}
