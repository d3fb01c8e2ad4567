import json
import random

import pytest
from scipy import stats

from spangate.report.commands.evaluation import describe_evaluation
from spangate.report.renderers import render
from spangate.results.evaluation import Evaluation
from spangate.results.summary import summarize
from spangate.results.table import collect_cards
from spangate.scoring.grader import GradedRun
from tests.builders import scored

ODD_NAMES = ["", "a'b\"c", "?", "A", "a", "得分", "x\n\x1b[31m", "nul\0", "$.a[0]", "{k=v}"]


def summarize_values(values, cases=None):
    cases = cases or [None] * len(values)
    cards = [scored({"s": value}, case) for value, case in zip(values, cases, strict=True)]
    return summarize(cards).scores["s"]


def print_eval(cards, output="text", by=()):
    return "\n".join(render(describe_evaluation(Evaluation(cards, by=by)), output))


def test_unknown_values_are_counted_apart_and_runs_without_the_score_not_at_all():
    cards = [scored({"s": 2}), scored({"s": 4}), scored({"s": None, "t": None}), scored({})]
    scores = json.loads(b"".join(Evaluation(cards).stream_json()))["summary"]["scores"]
    assert [scores["s"][key] for key in ("mean", "count", "unknown")] == [3, 2, 1]
    assert [scores["t"][key] for key in ("mean", "ci95", "count", "unknown")] == [None, None, 0, 1]


def test_runs_without_scores_show_nothing_new():
    assert summarize([scored({})]).scores == summarize([]).scores == {}
    assert "score" not in print_eval([scored({})], by=["model"])


@pytest.mark.parametrize("size", [2, 3, 4, 10, 200])
@pytest.mark.parametrize("offset", [-50, 1e9])
def test_the_interval_is_students_at_any_scale(size, offset):
    generator = random.Random(size)
    values = [offset + generator.gauss(0, 3) for _ in range(size)]
    score = summarize_values(values)
    margin = stats.t.ppf(0.975, size - 1) * stats.sem(values)
    assert [end - score.mean for end in score.ci95] == pytest.approx([-margin, margin], rel=0.002)


def test_repeating_each_case_does_not_narrow_the_interval():
    values, cases = [12, 15, 11, 19, 14], list("abcde")
    assert summarize_values(values * 8, cases * 8).ci95 == pytest.approx(
        summarize_values(values, cases).ci95
    )


def test_one_case_gives_no_interval():
    assert summarize_values([0.5]).ci95 is None
    assert summarize_values([0.5, 0.7, None], ["a", "a", "b"]).ci95 is None


@pytest.mark.parametrize("outcomes", ["111111", "000000", "110100", "101010", "111100"])
def test_yes_and_no_get_the_interval_of_a_rate(outcomes):
    cards = [
        scored({"s": float(each)}, case, success=each == "1")
        for each, case in zip(outcomes, "aabbcc", strict=True)
    ]
    summary = summarize(cards)
    assert summary.scores["s"].ci95 == pytest.approx(summary.rates["success_rate"].interval)


@pytest.mark.parametrize("value", [0.1, 0.8, 42, -3])
def test_a_constant_is_not_certain(value):
    few, many = summarize_values([value] * 3), summarize_values([value] * 30)
    assert few.mean == many.mean == value
    assert few.ci95[0] < many.ci95[0] < value < many.ci95[1] < few.ci95[1]


def test_values_too_large_to_square_give_a_mean_and_no_interval():
    score = summarize_values([1e200, 3e200])
    assert (score.mean, score.ci95) == (2e200, None)


def test_the_interval_covers_the_mean_of_a_skewed_score_with_correlated_trials():
    generator, cards = random.Random(1), []
    for sample in range(200):
        for case in range(15):
            level = generator.betavariate(4, 0.5)
            values = [level ** (generator.random() < 0.9) for _ in range(2)]
            cards += [scored({"s": each}, str(case), labels={"n": str(sample)}) for each in values]
    intervals = [each.scores["s"].ci95 for each in Evaluation(cards, by=["n"]).slices["n"].values()]
    assert all(0 <= low < high <= 1 for low, high in intervals)
    assert sum(low <= 0.9 * 4 / 4.5 + 0.1 <= high for low, high in intervals) >= 180


def test_any_name_is_kept_also_on_disk(few_in_memory):
    scores = {name: float(number) for number, name in enumerate(ODD_NAMES)}
    cards = [scored(scores, lower_is_better=["a"]) for _ in range(8)]
    for table in (cards, collect_cards(GradedRun(card, None) for card in cards)):
        found = summarize(table).scores
        assert {name: each.mean for name, each in found.items()} == scores
        assert [name for name, each in found.items() if not each.higher_is_better] == ["a"]
    assert "\x1b" not in print_eval(cards, by=["model"])


def test_the_text_names_an_unknown_score_and_its_commonest_reason():
    reasons = ["it gave NaN", "KeyError: 'order'", "KeyError: 'order'"]
    cards = [scored({"tone": None}, score_reasons={"tone": reason}) for reason in reasons]
    cards += [scored({"tone": 1}, score_reasons={"tone": "polite"}) for _ in range(4)]
    text = print_eval(cards)
    assert "tone   1.000 (0.510 to 1.000)     4        3" in text
    assert "Score tone is unknown in 3 of 7 runs, most often: KeyError: 'order'." in text


def test_each_slice_shows_its_scores():
    cards = [
        scored({"a|b": value}, labels={"model": model}, lower_is_better=["a|b"])
        for model, value in [("big", 12), ("small", 30), ("small", None)]
    ]
    text = print_eval(cards, "markdown", by=["model"])
    assert r"| a\|b (lower is better) | 21.00 (0.000 to 135.4) | 2 | 1 |" in text
    assert "| big | 12.00 |\n| small | 30.00, 1 unknown |" in text
