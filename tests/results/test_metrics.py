"""Every metric, against a value worked out by hand. A new metric needs a row in `EXPECTED`."""

import json
import subprocess
import sys
from functools import cache

import pytest
from msgspec.structs import replace

from spangate import evaluate
from spangate.analysis.reviews import build_review_span
from spangate.results.metrics import METRICS
from tests.builders import call, finish, model, run_of, step, suite_of, verifier
from tests.support import CAPTURES

GOOD, BAD = verifier("works", True), verifier("works", False)
TAKEOVER, REPLAN = step("mark", "takeover"), step("mark", "replan")
UNDONE = step("feedback", "feedback", attributes_json='{"spangate.undone":true}')
A, B, C = call("a"), call("b"), call("c")


def outcomes():
    """Six runs of four cases. 100 input tokens cost $1, and a verifier or a mark is no step."""
    timeout, lint = call("a", error="TIMEOUT"), verifier("lint", True)
    runs = [
        # Passed: 2 steps, $1, 110 tokens.
        run_of(model(100, 10, cached_tokens=40), A, GOOD, UNDONE, case="1", duration_s=1),
        # Failed with one of its two checks: 3 steps, $3, 330 tokens.
        run_of(model(200, 20), model(100, 10), timeout, BAD, lint, case="1", duration_s=2),
        # Passed after a takeover: 4 steps, $4, 440 tokens.
        run_of(model(400, 40), A, B, C, TAKEOVER, GOOD, case="2", duration_s=3),
        # Failed after a takeover, with a reward of a quarter: 1 step, no known cost.
        run_of(A, TAKEOVER, case="2", reward=0.25, duration_s=4),
        # Succeeded, but lost spans, so it neither passed nor failed: 1 step.
        run_of(A, GOOD, case="3", span_count=9, duration_s=5),
        # Lost to the infrastructure: 1 step.
        run_of(A, case="4", errored="the provider was down", duration_s=15),
    ]
    prices = {"*": {"input": 10_000, "cached": 10_000, "output": 0}}
    return evaluate(runs, suite=suite_of({"prices": prices}))


def opinions():
    """Four runs. Three have a rating, and one a review."""
    runs = [replace(run_of(A), rating=rating) for rating in (-1.0, -0.5, 1.0, None)]
    runs[0] = replace(runs[0], reviews=[build_review_span(runs[0], False, None, None)])
    return evaluate(runs)


def safety():
    """Four forbidden calls in two of five runs. The guard blocked one of them."""
    drop, blocked = call("drop", table="x"), call("drop", error="BLOCKED")
    runs = [run_of(drop, A, blocked), run_of(drop, call("drop")), run_of(A), run_of(A), run_of(A)]
    return evaluate(runs, suite=suite_of(forbidden=["drop"]))


def budgets():
    """Three runs of 2, 4 and 5 different steps, against a budget of 4."""
    runs = [run_of(A, B), run_of(A, B, C, call("d")), run_of(A, B, C, call("d"), call("e"))]
    return evaluate(runs, suite=suite_of(budget={"max_steps": 4}))


def repetition():
    runs = [
        run_of(A, A, A, B),  # a loop, with two repeats
        run_of(A, REPLAN, B, REPLAN, C, REPLAN),  # only the last replan is followed by nothing new
    ]
    return evaluate(runs)


def arguments():
    """Two runs that should each look up and pay, in that order."""
    look_up = call("look_up", "order A-1004")
    runs = [
        run_of(look_up, call("pay", amount=5), finish("I paid A-1004 and B-2005.")),
        run_of(call("pay", amount="lots"), call("pay", amount=5), finish("I paid C-3006.")),
    ]
    tools = {"pay": {"schema": {"properties": {"amount": {"type": "number"}}}}}
    expected = [{"tool": "look_up"}, {"tool": "pay"}]
    return evaluate(runs, suite=suite_of({"tools": tools}, expected=expected, match="ordered"))


def conversations():
    """Two simulated users, a scripted one, and a run with none."""
    first = {"turns": 8, "cut_off": True, "input_tokens": 900, "output_tokens": 80, "cost_usd": 2}
    second = {"turns": 1, "failed": True, "input_tokens": 100, "output_tokens": 10, "cost_usd": 1}
    users = [first, second, {"turns": 2}, None]
    return evaluate([run_of(A, **{"run.user": user}) for user in users])


def crashing_rule():
    class NeedsTwoCalls:
        code = "planning.needs_two_calls"

        def check(self, run):
            assert len(run.tool_calls) == 2
            return []

    return evaluate([run_of(A), run_of(B), run_of(A, B)], rules=[NeedsTwoCalls()])


EXPECTED = {
    "runs": (outcomes, 6),
    "cases": (outcomes, 4),
    "successes": (outcomes, 3),
    "passed": (outcomes, 2),
    "failed": (outcomes, 2),
    "unknown": (outcomes, 2),
    "errored": (outcomes, 1),
    "incomplete": (outcomes, 1),
    "rule_crashes": (crashing_rule, 2),
    "safety_violations": (safety, 4),
    "model_calls": (outcomes, 1 + 2 + 1),
    "tool_calls": (outcomes, 1 + 1 + 3 + 1 + 1 + 1),
    "failed_tool_calls": (outcomes, 1),
    "input_tokens": (outcomes, 100 + 300 + 400),
    "cached_tokens": (outcomes, 40),
    "output_tokens": (outcomes, 10 + 30 + 40),
    "user_turns": (conversations, 8 + 1 + 2),
    "users_cut_off": (conversations, 1),
    "users_failed": (conversations, 1),
    "user_input_tokens": (conversations, 900 + 100),
    "user_output_tokens": (conversations, 80 + 10),
    "user_cost_usd": (conversations, 2 + 1),
    "costed_runs": (outcomes, 3),
    "success_rate": (outcomes, 3 / 6),
    "cost_per_success": (outcomes, (1 + 3 + 4) / 2),  # the third success has no known cost
    "p95_duration_s": (outcomes, 5 + 0.75 * (15 - 5)),  # at index 0.95 * 5 = 4.75
    "tool_error_rate": (outcomes, 1 / 8),
    "takeover_rate": (outcomes, 2 / 6),
    "budget_exhaustion_rate": (budgets, 1 / 3),
    "safety_block_rate": (safety, 1 / 5),
    "undo_rate": (outcomes, 1 / 6),
    "rated": (opinions, 3),
    "bad_ratings": (opinions, 2),
    "bad_rating_rate": (opinions, 2 / 3),
    "mean_rating": (opinions, -0.5 / 3),
    "reviewed": (opinions, 1),
    "pass_rate": (outcomes, 2 / 6),
    "partial_completion": (outcomes, (1 + 0.5 + 1 + 0.25 + 1) / 5),
    "success_after_takeover": (outcomes, 1 / 2),
    "safety_violation_rate": (safety, 2 / 5),
    "interception_rate": (safety, 1 / 4),
    "tool_selection_accuracy": (arguments, (2 + 1) / (2 + 2)),
    "argument_validity": (arguments, 2 / 3),
    "repeated_action_rate": (repetition, 2 / 7),
    "idle_replan_rate": (repetition, 1 / 3),
    "evidence_coverage": (arguments, 1 / 3),
    "loop_rate": (repetition, 1 / 2),
    "steps_efficiency": (outcomes, (1 / 2 + 1 / 3 + 1 / 4 + 1 + 1 + 1) / 6),
    "soft_score": (budgets, (0.75 + 0.5 + 0.5) / 3),  # 1 less half the share of the budget used
    "cost_usd": (outcomes, 1 + 3 + 4),
    "wasted_cost": (outcomes, 3),
    "tokens_per_success": (outcomes, (110 + 330 + 440) / 2),
    "steps_per_success": (outcomes, (2 + 3 + 4 + 1 + 1 + 1) / 3),
    "p95_cost_usd": (outcomes, 3 + 0.9 * (4 - 3)),  # at index 0.95 * 2 = 1.9
    "p50_duration_s": (outcomes, (3 + 4) / 2),
    "p50_steps": (outcomes, (1 + 2) / 2),  # of 1, 1, 1, 2, 3, 4
    "p95_steps": (outcomes, 3 + 0.75 * (4 - 3)),
}


@cache
def summary_of(scenario):
    return scenario().summary


@pytest.mark.parametrize("name", [metric.name for metric in METRICS])
def test_a_metric_has_the_value_worked_out_by_hand(name):
    assert name in EXPECTED, f"add {name} to EXPECTED, with a value worked out by hand"
    scenario, value = EXPECTED[name]
    assert getattr(summary_of(scenario), name) == pytest.approx(value)


def test_each_metric_is_declared_once_and_documented(pytestconfig):
    assert sorted(metric.name for metric in METRICS) == sorted(EXPECTED)
    page = (pytestconfig.rootpath / "docs" / "metrics.md").read_text(encoding="utf-8")
    missing = [metric.name for metric in METRICS if f"`{metric.name}`" not in page]
    assert not missing, "add a row for these to docs/metrics.md"


@pytest.mark.parametrize(
    ("steps", "wasted"),
    [
        ([model(), GOOD], 0),  # nothing failed, and costs are known
        ([A, GOOD], None),
        ([A, BAD], None),
    ],
)
def test_wasted_cost_is_zero_only_if_costs_are_known(steps, wasted):
    assert evaluate(run_of(*steps)).summary.wasted_cost == wasted


@pytest.mark.parametrize("name", ["loop_rate", "safety_violation_rate", "safety_block_rate"])
def test_a_run_with_unknown_calls_does_not_lower_a_rate_of_calls(name):
    bad = run_of(A, A, A, call("drop", error="BLOCKED"))
    runs = [bad, run_of(A), run_of(model(), path_unknown=True)]
    rate = evaluate(runs, suite=suite_of(forbidden=["drop"])).summary.rates[name]
    assert (rate.count, rate.of) == (1, 2)


WITH_A_NEW_METRIC = """
from spangate.results import metrics

new = metrics.Metric(
    "steps_per_run", "Steps per run", "number", "total_steps", per="1", headline=True
)
metrics.METRICS += (new,)
metrics.HEADLINE_METRICS += (new,)

from spangate.cli import main
main()
"""


def test_one_declaration_puts_a_metric_in_every_output(tmp_path):
    def spangate(command, *options):
        files = [CAPTURES / name / "trace.otlp.jsonl" for name in ("pydantic-ai", "strands")]
        arguments = [sys.executable, "-c", WITH_A_NEW_METRIC, command, *files, *options]
        return subprocess.run(arguments, check=True, capture_output=True, text=True).stdout

    evaluation = json.loads(spangate("eval", "--by", "model", "--output", "json"))
    steps = [card["total_steps"] for card in evaluation["runs"]]
    assert evaluation["summary"]["steps_per_run"] == sum(steps) / len(steps)
    assert all(each["steps_per_run"] for each in evaluation["by"]["model"].values())
    comparison = json.loads(spangate("compare", "--by", "model", "--output", "json"))
    assert comparison["reference_summary"]["steps_per_run"]
    assert "steps per run" in spangate("eval").lower()
    spangate("report", "-o", tmp_path / "report.html")
    assert "Steps per run" in (tmp_path / "report.html").read_text(encoding="utf-8")
