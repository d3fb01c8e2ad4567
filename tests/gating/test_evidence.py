"""What the gate does with errored trials, and what it says that it did not check."""

import json
from random import Random

import pytest
from msgspec.structs import replace

import spangate
from spangate.errors import InputError
from spangate.gating.decision import decide
from spangate.gating.flakes import find_flakes
from spangate.gating.thresholds import GatePolicy
from spangate.gating.trials import Trial
from spangate.results.slice_comparison import compare
from tests.gating.builders import said, write_rows
from tests.support import cli, cli_json

FORBIDDEN = "policy.forbidden_action"
LIMITED = "rate limited by the provider"
MARKS = {"+": True, "-": False, "?": None, "e": None, "r": True}


def side(*cases, **fields):
    """Each mark is a trial: + passed, - failed, ? unknown, e errored, r passed when retried."""
    return [
        replace(
            Trial(f"c{case}", number, MARKS[mark], **fields),
            **({"errored": LIMITED} if mark == "e" else {}),
            **({"labels": {"retried": "1"}} if mark == "r" else {}),
        )
        for case, marks in enumerate(cases)
        for number, mark in enumerate(marks, 1)
    ]


def gate(before, after):
    return decide(side(*before), side(*after), GatePolicy())


def rows(trials, **more):
    keys = ("case_id", "trial", "passed", "errored")
    return [{key: getattr(trial, key) for key in keys} | more for trial in trials]


def test_errors_on_both_sides_alike_are_left_out_and_named():
    verdict = gate(["e++++"] * 12, ["+e+++"] * 12)
    assert (verdict.verdict, verdict.candidate.trials, verdict.candidate.errored) == (
        "PASS",
        48,
        12,
    )
    assert said(verdict.notes, "12 errored candidate trials left out", LIMITED)


@pytest.mark.parametrize("order", [1, -1])
def test_errors_on_one_side_warn(order):
    verdict = gate(*[["+++"] * 12, ["+e+"] * 12][::order])
    assert verdict.verdict == "WARN" and said(verdict.warnings, "fall on one side", LIMITED)


def test_errors_do_not_excuse_the_failures_that_are_left():
    assert gate(["+++++"] * 12, ["e--++"] * 12).blocked


def test_one_retry_is_only_noted():
    verdict = gate(["+++"] * 12, ["r++"] + ["+++"] * 11)
    assert verdict.verdict == "PASS" and said(verdict.notes, "ran again")


@pytest.mark.parametrize(
    "before, after, problem",
    [
        (["eee"] * 12, ["eee"] * 12, LIMITED),
        (["eee"] * 12, ["---"] * 12, LIMITED),
        (["+++"] * 12, ["e+e"] * 12, "24 of the candidate's 36 trials errored"),
        (["+++"] * 50, ["eee"] * 3 + ["+++"] * 47, "every trial of c0, c1, c2 errored"),
        (["---"] * 12, ["---"] * 12, "neither side passed"),
    ],
)
def test_too_little_evidence_gives_no_verdict_unless_an_action_was_forbidden(
    before, after, problem
):
    with pytest.raises(InputError, match=problem):
        gate(before, after)
    guilty = Trial("new", 1, False, codes={FORBIDDEN: "policy"})
    verdict = decide(side(*before), [*side(*after), guilty], GatePolicy())
    assert verdict.blocked and said(verdict.blocks, "forbidden action")


def test_a_critical_case_that_only_errored_gives_no_verdict():
    with pytest.raises(InputError, match="c0"):
        decide(side(*["+++"] * 20, critical=True), side("eee", *["+++"] * 19), GatePolicy())


@pytest.mark.parametrize("disguise", "er")
@pytest.mark.parametrize("outage, leeway", [(0, 0), (0.05, 0.02)])
def test_failures_that_block_do_not_pass_disguised_as_errors(disguise, outage, leeway):
    """The leeway is for a baseline that happens to lose as many trials in the same cases."""
    random, verdicts = Random(1), []

    def draw(rate):
        marks = ("e" if random.random() < outage else "+-"[random.random() > rate] for _ in "12345")
        return "".join(marks)

    for _ in range(150):
        drop = random.uniform(0, 0.2)
        before, after = ([draw(rate) for _ in range(20)] for rate in (1, 1 - drop))
        if gate(before, after).blocked:
            verdicts.append(gate(before, [each.replace("-", disguise) for each in after]).verdict)
    assert len(verdicts) > 50 and verdicts.count("PASS") <= leeway * len(verdicts)


def test_a_baseline_that_only_crashed_is_no_bar():
    crashes = side(*["---"] * 12, codes={"execution.aborted": "runtime"})
    verdict = decide(crashes, side(*["+--"] * 12), GatePolicy())
    assert said(verdict.warnings, "the baseline crashed in every trial")


def test_flakes_leaves_errored_trials_out():
    flakes = find_flakes(side("+++e", "++-e", "eeee"))
    assert [case.stability for case in flakes.cases] == [
        "STABLE_PASS",
        "FLAKY",
        "INSUFFICIENT_TRIALS",
    ]
    assert said(flakes.notes, "6 errored trials", LIMITED)


@pytest.mark.parametrize(
    "before, after, rates",
    [("+++??", "+++-?", (1, 0.6)), ("++-ee", "+--?e", (0.6667, 0.25)), ("+++++", "+++ee", (1, 1))],
)
def test_gate_and_compare_count_alike(tmp_path, before, after, rates):
    files = [
        write_rows(tmp_path / f"{name}.jsonl", rows(side(*[marks] * 12), side=name))
        for name, marks in (("baseline", before), ("candidate", after))
    ]
    verdict = spangate.gate(*files)
    (contrast,) = compare(spangate.evaluate(*files, by="side").runs, "side").values
    assert (verdict.baseline.pass_rate, verdict.candidate.pass_rate) == rates
    assert (round(contrast.passed.reference, 4), contrast.passed.value) == pytest.approx(rates)
    deltas = {cause.name: cause.delta for cause in contrast.by_code}
    assert deltas == pytest.approx({cause.name: cause.delta for cause in verdict.by_code}, abs=1e-4)
    assert sum(deltas.values()) == pytest.approx(-contrast.passed.delta)


def test_a_pass_names_the_cases_and_the_cost_that_it_did_not_check(tmp_path):
    trials = side(*["+++"] * 12)
    before = write_rows(tmp_path / "before.jsonl", rows(trials, cost_usd=0.01))
    after = write_rows(tmp_path / "after.jsonl", rows(trials))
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
    mixed = [row | {label: f"v{row['trial'] % 2}"} for row in rows(side(*["+++"] * 12))]
    file = write_rows(tmp_path / "results.jsonl", mixed)
    assert said(spangate.gate(file, file).notes, "pooled", f"--candidate-where {label}=")
    assert said(cli_json("flakes", file)["notes"], "pooled", "(v0, v1)")


@pytest.mark.parametrize(
    "calls, more, kinds",
    [
        ([{}], {}, []),
        ([{"error": "timeout"}], {}, ["MISSING"]),
        ([{"result": "Error: declined"}], {}, ["MISSING"]),
        ([{"error": "timeout"}, {}], {}, []),
        ([], {"passed": None, "errored": LIMITED}, ["UNCHECKED"]),
    ],
)
def test_a_spec_and_a_suite_read_a_row_alike(tmp_path, calls, more, kinds):
    call = {"tool": "refund", "args": {"id": 1}}
    row = {"case_id": "a", "passed": True, "trajectory": [call | each for each in calls]} | more
    file = write_rows(tmp_path / "results.jsonl", [row])
    (tmp_path / "spec").write_text(json.dumps({"a": {"expected": [call]}}))
    (tmp_path / "suite").write_text(json.dumps({"cases": [{"id": "a", "expected": [call]}]}))
    for kind in ("spec", "suite"):
        report = cli_json("check", file, f"--{kind}", tmp_path / kind)
        assert list(report["finding_counts"]) == kinds, kind


@pytest.mark.parametrize("expected", [[], [{"tool": "refund"}]])
def test_check_reports_calls_beyond_none_and_a_write_made_twice(tmp_path, expected):
    row = {"case_id": "a", "trajectory": [{"tool": "refund", "args": {"id": 1}}] * 2}
    suite = {"tools": {"refund": {"writes": True}}, "cases": [{"id": "a", "expected": expected}]}
    (tmp_path / "suite").write_text(json.dumps(suite))
    file = write_rows(tmp_path / "results.jsonl", [row])
    assert cli_json("check", file, "--suite", tmp_path / "suite")["finding_counts"] == {"EXTRA": 1}


def test_every_output_copes_with_a_side_that_only_errored(tmp_path):
    lost = write_rows(tmp_path / "lost.jsonl", rows(side(*["eee"] * 12), side="baseline"))
    row = {"case_id": "c0", "passed": True, "trajectory": [{"tool": "drop"}], "side": "candidate"}
    guilty = write_rows(tmp_path / "guilty.jsonl", [row])
    (suite := tmp_path / "suite.json").write_text('{"defaults": {"forbidden": ["drop"]}}')
    sides = ["--baseline", lost, "--suite", suite]
    for output in ("text", "markdown", "junit"):
        assert cli("gate", *sides, "--candidate", guilty, "--output", output).returncode == 4
    assert cli("report", guilty, *sides, "--out", tmp_path / "gated.html").returncode == 0
    assert cli("report", lost, "--out", tmp_path / "lost.html").returncode == 0
    assert cli("compare", lost, guilty, "--by", "side").returncode == 0
    refusal = cli("flakes", lost)
    assert refusal.returncode == 3 and LIMITED in refusal.stderr


@pytest.mark.parametrize("before, after, word", [(10, 0, "WARN"), (1, 0, "PASS"), (9, 9, "PASS")])
def test_a_baseline_that_crashes_markedly_more_is_no_plain_pass(before, after, word):
    def crashing(cases):
        trials = side(*["---"] * cases, *["+++"] * (12 - cases))
        return [
            t if t.passed else replace(t, codes={"execution.aborted": "runtime"}) for t in trials
        ]

    verdict = decide(crashing(before), crashing(after), GatePolicy())
    assert verdict.verdict == word
    assert said(verdict.warnings, "crashed in 30 of 36 trials") == (word == "WARN")


def test_the_same_runs_on_both_sides_are_named():
    def named(*cases):
        return [replace(trial, run_id=trial.name) for trial in side(*cases)]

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
        [t if t.passed else replace(t, codes={code: "model"}) for t in side(*["+++", "---"] * 6)]
        for code in (earlier, later)
    )
    verdict = decide(before, after, GatePolicy())
    assert verdict.verdict == word
    assert said(verdict.warnings, later, "0/36 -> 18/36") == (word == "WARN")


@pytest.mark.parametrize("cost, warnings", [(0, []), (5, ["cost per case rose from $0 to $5"])])
def test_a_cost_that_rises_from_nothing_warns(cost, warnings):
    before, after = (side(*["+++"] * 12, cost_usd=each) for each in (0, cost))
    assert decide(before, after, GatePolicy()).warnings == warnings


def test_the_side_taken_from_an_earlier_comparison_is_named():
    both = [t for s in ("baseline", "candidate") for t in side("+++", labels={"side": s})]
    assert said(spangate.gate(both, side("+++")).notes, "--baseline-where side=candidate")
    chosen = spangate.gate(both, side("+++"), baseline_where={"side": "baseline"})
    assert not said(chosen.notes, "older side")
