"""What the gate says about trials that may make the pass rates mislead."""

import json

import pytest
from msgspec.structs import replace

import spangate
from spangate.gating.decision import decide
from spangate.gating.thresholds import GatePolicy
from tests.gating.builders import as_rows, marked_trials, said, write_rows
from tests.support import cli_json


def test_a_baseline_that_only_crashed_warns():
    crashes = marked_trials(*["---"] * 12, codes={"execution.aborted": "runtime"})
    verdict = decide(crashes, marked_trials(*["+--"] * 12), GatePolicy())
    assert said(verdict.warnings, "the baseline crashed in every trial")


def test_a_pass_names_the_cases_and_the_cost_that_it_did_not_check(tmp_path):
    trials = marked_trials(*["+++"] * 12)
    before = write_rows(tmp_path / "before.jsonl", as_rows(trials, cost_usd=0.01))
    after = write_rows(tmp_path / "after.jsonl", as_rows(trials))
    suite = tmp_path / "suite.json"
    suite.write_text(json.dumps({"cases": [{"id": "idle"}, {"id": "c0"}]}))
    verdict = spangate.gate(before, after, suite=suite)
    assert verdict.verdict == "PASS" and said(verdict.notes, "never ran: idle")
    assert said(verdict.notes, "the cost of all of the candidate's trials is unknown")
    suite.write_text(json.dumps({"cases": [{"id": "idle", "critical": True}]}))
    assert said(spangate.gate(before, after, suite=suite).blocks, "critical case never ran: idle")
    assert not spangate.gate(before, after, suite=suite, allow_missing=True).blocked


@pytest.mark.parametrize("label", ["model", "prompt_version"])
def test_two_agents_are_not_pooled_without_a_notice(tmp_path, label):
    mixed = [row | {label: f"v{row['trial'] % 2}"} for row in as_rows(marked_trials(*["+++"] * 12))]
    file = write_rows(tmp_path / "results.jsonl", mixed)
    assert said(spangate.gate(file, file).notes, "pooled", f"--candidate-where {label}=")
    assert said(cli_json("flakes", file)["notes"], "pooled", "(v0, v1)")


@pytest.mark.parametrize("before, after, word", [(10, 0, "WARN"), (1, 0, "PASS"), (9, 9, "PASS")])
def test_a_baseline_that_crashes_markedly_more_warns(before, after, word):
    def crashing(cases):
        trials = marked_trials(*["---"] * cases, *["+++"] * (12 - cases))
        return [
            t if t.passed else replace(t, codes={"execution.aborted": "runtime"}) for t in trials
        ]

    verdict = decide(crashing(before), crashing(after), GatePolicy())
    assert verdict.verdict == word
    assert said(verdict.warnings, "crashed in 30 of 36 trials") == (word == "WARN")


def test_the_same_runs_on_both_sides_are_named():
    def named(*cases):
        return [replace(trial, run_id=trial.name) for trial in marked_trials(*cases)]

    runs = named(*["++-"] * 12)
    assert said(decide(runs, runs, GatePolicy()).notes, "the same runs are on both sides")
    assert not said(decide(runs, named(*["+-+"] * 12), GatePolicy()).notes, "the same runs")


@pytest.mark.parametrize(
    "earlier, later, word",
    [
        ("acceptance.failed_check", "policy.out_of_scope", "WARN"),
        ("acceptance.failed_check", "acceptance.false_claim", "WARN"),
        ("acceptance.false_claim", "acceptance.false_claim", "PASS"),
        ("policy.out_of_scope", "acceptance.failed_check", "PASS"),
    ],
)
def test_failing_in_a_worse_way_warns_at_a_level_pass_rate(earlier, later, word):
    before, after = (
        [
            t if t.passed else replace(t, codes={code: "model"})
            for t in marked_trials(*["+++", "---"] * 6)
        ]
        for code in (earlier, later)
    )
    verdict = decide(before, after, GatePolicy())
    assert verdict.verdict == word
    assert said(verdict.warnings, later, "0/36 -> 18/36") == (word == "WARN")


@pytest.mark.parametrize("cost, warnings", [(0, []), (5, ["cost per case rose from $0 to $5"])])
def test_a_cost_that_rises_from_nothing_warns(cost, warnings):
    before, after = (marked_trials(*["+++"] * 12, cost_usd=each) for each in (0, cost))
    assert decide(before, after, GatePolicy()).warnings == warnings


def test_the_side_taken_from_an_earlier_comparison_is_named():
    both = [t for s in ("baseline", "candidate") for t in marked_trials("+++", labels={"side": s})]
    assert said(spangate.gate(both, marked_trials("+++")).notes, "--baseline-where side=candidate")
    chosen = spangate.gate(both, marked_trials("+++"), baseline_where={"side": "baseline"})
    assert not said(chosen.notes, "older side")
