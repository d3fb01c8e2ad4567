"""The gate on scores, from results files to the verdict."""

import csv
from datetime import date
from random import Random
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

import spangate
from benchmarks.gate_simulation import Scenario, ScoreModel, adaptive, fixed_with_scores
from spangate.errors import InputError
from spangate.gating.adaptive import AdaptiveGate
from spangate.gating.decision import decide
from spangate.gating.quarantine import QuarantineEntry
from spangate.gating.thresholds import GatePolicy
from spangate.gating.trials import Trial, read_trial, write_results
from spangate.readers.result_rows import read_results
from tests.gating.builders import STEADY, said, sides, write_rows
from tests.support import cli, cli_json


def scored(shift=0.0, *, cases=20, trials=3, passed=True, seed=0, **fields):
    """Trials whose `quality` is 0.7 + `shift` on average, and whose `tone` is always 1."""
    noise = Random(seed)
    values = [[noise.uniform(-0.05, 0.05) for _ in range(trials)] for _ in range(cases)]
    mean = sum(map(sum, values)) / (cases * trials)
    return [
        Trial(
            f"c{case}", n, passed, scores={"quality": 0.7 + shift + v - mean, "tone": 1}, **fields
        )
        for case, own in enumerate(values)
        for n, v in enumerate(own, 1)
    ]


def gate(baseline, candidate, **policy):
    return decide(baseline, candidate, GatePolicy(**policy))


def change(trials, where, **fields):
    return [replace(trial, **fields) if where(trial) else trial for trial in trials]


def save(path, trials, *keys):
    keys = ("case_id", "trial", "scores", *keys)
    return write_rows(path, [{key: getattr(trial, key) for key in keys} for trial in trials])


@pytest.mark.parametrize("passed", [True, None])
@pytest.mark.parametrize("cases, trials", [(20, 3), (60, 1), (3, 8), (1, 10)])
def test_a_fall_blocks_by_the_score_alone(cases, trials, passed):
    size = {"cases": cases, "trials": trials, "passed": passed}
    same, worse = (gate(scored(**size), scored(s, seed=1, **size), min_trials=1) for s in (0, -0.1))
    assert (same.verdict, same.gated_cases) == ("PASS" if cases >= 10 else "WARN", cases)
    assert len(worse.blocks) == 1
    assert said(worse.blocks, "score `quality` fell from 0.700 to 0.600: -0.100, 95% interval -0.1")
    assert worse.candidate.pass_rate == (1 if passed else None)


def test_the_direction_decides_what_is_worse():
    baseline = scored(lower_is_better=["quality"])
    assert said(gate(baseline, scored(0.1)).blocks, "`quality` (lower is better) rose")
    better = gate(baseline, scored(-0.1))
    assert better.verdict == "PASS" and said(better.notes, "significant improvement", "fell")


def test_a_fall_below_the_smallest_that_matters_is_a_note():
    small = gate(scored(), scored(-0.1), min_score_drop={"quality": 0.11, "typo": 1})
    assert small.verdict == "PASS" and said(small.notes, "less than the 0.11 that matters")
    assert said(small.notes, "`typo`", "no trial has that score")
    assert gate(scored(), scored(-0.1), min_score_drop={"quality": 0.1}).blocked


def test_a_large_fall_in_a_few_noisy_cases_does_not_pass():
    few = change(
        scored(seed=1, trials=8), lambda t: t.case_id == "c4", scores={"quality": 0, "tone": 1}
    )
    assert said(gate(scored(trials=8), few).warnings, "`quality` fell", "most in c4")


def test_the_verdict_does_not_depend_on_the_order_of_the_trials():
    baseline, candidate = scored(), scored(-0.01, seed=1)
    assert gate(baseline, candidate) == gate(baseline[::-1], candidate[::-1])


def test_scores_that_never_vary_take_no_power_from_the_pass_rate():
    baseline, candidate = sides([("5/5", "3/5")] * 4 + STEADY)  # z = 2
    for value, expected in ((lambda trial: 1, "BLOCK"), (lambda trial: trial.trial, "WARN")):
        both = (
            [replace(t, scores={"a": value(t)}) for t in side] for side in (baseline, candidate)
        )
        assert gate(*both).verdict == expected


def test_errored_trials_do_not_count():
    lost = {"errored": "HTTP 500", "passed": None, "scores": {"quality": -9}}
    baseline = change(scored(trials=4), lambda t: t.trial == 1, **lost | {"scores": {}})
    verdict = gate(baseline, change(scored(trials=4), lambda t: t.trial == 1, **lost))
    assert verdict.scores["quality"].delta == 0 and not said(verdict.notes, "is known in")


@pytest.mark.parametrize(
    "side, where, expected",
    [
        (1, lambda trial: True, "BLOCK"),
        (0, lambda trial: True, "WARN"),
        (1, lambda trial: trial.trial == 1, "WARN"),
        (1, lambda trial: trial.case_id == "c3", "WARN"),
        (1, lambda trial: trial.name == "c3 trial 1", "PASS"),
    ],
)
@pytest.mark.parametrize("scores", [{"tone": 1}, {"tone": 1, "quality": None}])
def test_an_unknown_score_is_never_a_silent_pass(side, where, expected, scores):
    both = [scored(), scored()]
    both[side] = change(both[side], where, scores=scores)
    verdict = gate(*both)
    assert verdict.verdict == expected
    assert said([*verdict.blocks, *verdict.warnings, *verdict.notes], "`quality` is known in")


def test_a_score_may_be_dropped_on_purpose():
    without = change(scored(), bool, scores={"tone": 1})
    assert gate(scored(), without, allow_missing=True).verdict == "PASS"


def test_scores_do_not_stand_in_for_verdicts_that_failed_or_broke():
    broken = {"passed": None, "unknown_reason": "the check `db` gave no result"}
    for fields in ({"passed": False}, broken):
        with pytest.raises(InputError):
            gate(scored(**fields), scored(**fields))
        assert said(gate(scored(**fields), scored(-0.1, **fields)).blocks, "`quality` fell")
    unscored = change(scored(passed=None), bool, scores={"quality": None})
    with pytest.raises(InputError, match="no case was evaluated"):
        gate(unscored, unscored)


def test_more_crashes_block_where_there_are_only_scores():
    crash = {"passed": False, "codes": {"execution.crash": "agent"}}
    candidate = change(scored(passed=None), lambda trial: trial.trial == 1, **crash)
    assert said(gate(scored(passed=None), candidate).blocks, "0/60 -> 20/60", "execution.crash")


def test_quarantine_does_not_hide_a_fall_silently():
    entries = [QuarantineEntry(f"c{n}", "qa", "2030-01-01") for n in range(10)]
    candidate = scored(-0.3)[:30] + scored()[30:]
    verdict = gate(scored(), candidate, quarantine=entries, today=date(2029, 1, 1))
    assert not verdict.blocks and said(verdict.warnings, "quarantine hides", "`quality` fell")


@pytest.mark.parametrize(
    "field, before, after, warning",
    [
        ("total_steps", 10, 13, "steps per case rose from 10.00 to 13.00, over the 20.0% limit"),
        ("total_steps", 10, 12, None),
        ("duration_s", 2, 3, "latency in seconds rose from 2.000 to 3.000, over the 20.0% limit"),
        ("duration_s", 0.002, 0.009, None),
    ],
)
def test_steps_and_latency_warn_if_the_rise_is_large_and_significant(field, before, after, warning):
    baseline = scored(**{field: before})
    assert gate(baseline, scored(**{field: after})).warnings == ([warning] if warning else [])
    outlier = change(baseline, lambda trial: trial.name == "c1 trial 1", **{field: 100 * after})
    assert gate(baseline, outlier).warnings == []
    limits = {"max_steps_increase": 1, "max_latency_increase": 1}
    assert gate(baseline, scored(**{field: after}), **limits).warnings == []


@pytest.mark.parametrize("passed", [True, None])
@pytest.mark.parametrize(
    "shift, expected, rounds",
    [(0, "PASS", [3]), (-0.1, "BLOCK", [3]), (-0.01, "BLOCK", range(4, 9))],
)
def test_the_adaptive_gate_goes_on_while_a_score_is_in_doubt(passed, shift, expected, rounds):
    noise = [0.05, -0.05, 0, 0.02, -0.02, 0, 0.01, -0.01]
    gate = AdaptiveGate(map(str, range(20)))
    while batch := gate.pending():
        for request in batch:
            case, is_new = int(request.case_id), request.side == "candidate"
            luck = (0.025 if case % 2 else -0.025) * (request.trial <= 3)
            value = noise[request.trial - 1] + is_new * (shift + luck)
            gate.record(request, Trial(request.case_id, request.trial, passed, scores={"a": value}))
    assert gate.verdict().verdict == expected and gate.trials_run // 40 in rounds


def test_ten_skewed_scores_rarely_block_an_unchanged_agent_and_a_fall_in_one_does():
    same, worse = (Scenario(20, trials=(3, 3), scores=ScoreModel(10, fall=f)) for f in (0, 1.2))
    assert fixed_with_scores(same, 150)[0] < 0.06 and adaptive(same, 60)[0] < 0.09
    assert fixed_with_scores(worse, 20)[0] > 0.7


def test_every_output_says_which_score_fell(tmp_path):
    old, new = (save(tmp_path / f"{n}.jsonl", scored(-n / 10, seed=n)) for n in (0, 1))
    arguments = ("gate", "--baseline", old, "--candidate", new)
    for output in ("text", "markdown"):
        done = cli(*arguments, "--output", output)
        assert done.returncode == 4 and "fell from 0.700 to 0.600" in done.stdout
        assert "0.0%" not in done.stdout
    tests = ElementTree.fromstring(cli(*arguments, "--output", "junit").stdout).iter("testcase")
    assert [t.get("name") for t in tests if t.find("failure") is not None][1:] == ["score quality"]
    report = cli_json(*arguments, "--min-score-drop", "quality=0.2")
    assert (report["verdict"], list(report["scores"])) == ("PASS", ["quality", "tone"])
    low, high = report["scores"]["quality"]["interval"]
    assert -0.12 < low < -0.1 < high < -0.08
    cli("report", new, "--baseline", old, "-o", tmp_path / "report.html")
    assert "fell from 0.700 to 0.600" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_spreadsheet_has_a_column_for_each_score(tmp_path):
    file = tmp_path / "results.csv"
    file.write_text(
        "Case ID;Score.BLEU;scores.safe;score.wait;lower_is_better\n"
        "a;0,80;TRUE;-1,5;wait\nb;85%;FALSE;;wait\n"
    )
    first, second = map(read_trial, read_results(file))
    assert (first.scores, first.lower_is_better) == (
        {"bleu": 0.8, "safe": 1, "wait": -1.5},
        ["wait"],
    )
    assert second.scores == {"bleu": 0.85, "safe": 0, "wait": None}
    file.write_text("case_id,score.a\nx,0.5\ny,#DIV/0!\n")
    with pytest.raises(InputError, match=r"results.csv:3: .*score\.a"):
        read_results(file)


def test_a_spreadsheet_pairs_with_json_and_the_suite_gives_the_direction(tmp_path):
    old = write_rows(tmp_path / "old.jsonl", [{"case_id": n, "score.WER": 1} for n in range(12)])
    with (new := tmp_path / "new.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("case_id", "score.WER"), *((n, 2) for n in range(12))])
    assert spangate.gate(old, new, min_trials=1).verdict == "PASS"
    suite = tmp_path / "suite.yaml"
    suite.write_text("scores: {WER: {rubric: Count the wrong words., higher_is_better: false}}")
    assert said(spangate.gate(old, new, min_trials=1, suite=suite).blocks, "`WER`", "rose")


def test_scores_survive_grading_a_results_file_and_writing_it_again(tmp_path):
    scores = {"secret_leaks": 2.0, "password": 0.5, "broken": None}
    row = {"case_id": "a", "passed": True, "scores": scores, "lower_is_better": ["secret_leaks"]}
    write_results(
        spangate.evaluate(write_rows(tmp_path / "in.jsonl", [row])), tmp_path / "out.jsonl"
    )
    (again,) = read_results(tmp_path / "out.jsonl")
    assert (again.scores, again.lower_is_better) == (scores, ["secret_leaks"])
