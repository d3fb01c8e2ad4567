"""The text of `spangate compare`."""

from spangate import evaluate
from spangate.report.commands import evaluation
from spangate.report.commands.comparison import describe_comparison
from spangate.report.renderers import render
from spangate.results.metrics import METRICS
from spangate.results.slice_comparison import compare
from tests.builders import call, run_of


def test_a_metric_that_becomes_a_headline_shows_by_its_title_and_unit(monkeypatch):
    runs = [run_of(*[call("a")] * n, side=side) for side, n in (("baseline", 2), ("candidate", 5))]
    comparison = compare(evaluate(runs).runs, "side")
    row = ["tool", "calls", "2", "→", "5"]
    assert row not in [line.split() for line in render(describe_comparison(comparison))]

    headlines = [metric for metric in METRICS if metric.name == "tool_calls"]
    monkeypatch.setattr(evaluation, "HEADLINE_METRICS", headlines)
    rows = [line.split() for line in render(describe_comparison(comparison))]
    assert row in rows
    sliced = render(evaluation.describe_evaluation(evaluate(runs, by="side")))
    assert [line.split()[-1] for line in sliced if "baseline" in line or "candidate" in line] == [
        "2",
        "5",
    ]


def test_without_verdicts_failed_calls_take_the_place_of_success():
    runs = [run_of(call("a"), side="baseline"), run_of(call("a", error="TIMEOUT"), side="new")]
    text = "\n".join(render(describe_comparison(compare(evaluate(runs).runs, "side"))))
    assert "tool errors  0.0% → 100.0%" in text
    assert "success" not in text
