import pytest

from spangate import evaluate
from spangate.results.summary import summarize
from tests.builders import call, model, run_of, suite_of, verifier
from tests.support import CAPTURES

GOOD, BAD = verifier("works", True), verifier("works", False)


def test_runs_without_a_verdict_stay_in_the_denominator():
    runs = [run_of(GOOD), run_of(GOOD), run_of(call("a"), crashed=True), run_of(call("a"))]
    summary = evaluate(runs).summary
    assert (summary.passed, summary.failed, summary.unknown, summary.pass_rate) == (2, 1, 1, 0.5)


def test_what_is_unknown_is_none_and_not_zero():
    summary = evaluate(run_of(call("a"))).summary
    unknown = ["success_rate", "pass_rate", "cost_usd", "wasted_cost", "input_tokens"]
    assert [getattr(summary, name) for name in unknown] == [None] * len(unknown)
    assert summary.pass_at_k == []


def test_a_rate_that_the_source_cannot_record_is_unknown():
    foreign = evaluate(CAPTURES / "pydantic-ai" / "trace.otlp.jsonl").summary
    ours = evaluate(run_of(call("a"))).summary
    assert (foreign.takeover_rate, foreign.undo_rate) == (None, None)
    assert (ours.takeover_rate, ours.undo_rate) == (0, 0)


def test_no_cards_have_counts_of_zero_and_no_rates():
    summary = summarize([])
    assert (summary.runs, summary.cases, summary.rule_crashes, summary.failures) == (0, 0, 0, [])
    assert (summary.pass_rate, summary.p50_steps, summary.rates["loop_rate"].of) == (None, None, 0)


def test_pass_curves_stop_where_a_case_has_too_few_trials():
    runs = [run_of(each) for each in (GOOD, GOOD, BAD, BAD, BAD)]
    summary = evaluate(runs).summary
    assert summary.pass_at_k == pytest.approx([0.4, 0.7, 0.9, 1, 1])
    assert summary.pass_hat_k == pytest.approx([0.4, 0.1, 0, 0, 0])
    summary = evaluate(runs, run_of(GOOD, case="other"), run_of(GOOD, case="other")).summary
    assert summary.pass_hat_k == pytest.approx([(0.4 + 1) / 2, (0.1 + 1) / 2])


def test_each_acceptance_item_has_a_rate_out_of_the_runs_that_list_or_ran_it():
    runs = [run_of(GOOD, verifier("lint", True)), run_of(BAD), run_of(call("a"))]
    rates = evaluate(runs, suite=suite_of(acceptance=["works"])).summary.acceptance
    assert [(name, each.count, each.of) for name, each in rates.items()] == [
        ("lint", 1, 1),
        ("works", 1, 3),
    ]


def test_a_failure_counts_each_run_once_and_names_one_that_began_with_it():
    timeout, refused = call("a", error="TIMEOUT"), call("b", error="UNAVAILABLE")
    later = run_of(model(100), refused, timeout, BAD)
    first = run_of(model(200), timeout, call("c", error="TIMEOUT"), BAD)
    prices = suite_of({"prices": {"*": {"input": 10_000, "output": 0}}})
    failures = {each.code: each for each in evaluate(later, first, suite=prices).summary.failures}
    row = failures["execution.timeout"]
    assert (row.runs, row.first_in, row.wasted_cost, row.example) == (2, 1, 2, first.run_id)
