import numpy as np
import pytest
from scipy import stats

from spangate.results.score_comparison import compare_scores


def pair(old, new):
    """Cases from two arrays that are indexed [case, trial] or [case, trial, score]."""

    def as_trials(case):
        return [{f"s{n}": v for n, v in enumerate(np.atleast_1d(trial).tolist())} for trial in case]

    return {
        f"c{n}": (as_trials(a), as_trials(b)) for n, (a, b) in enumerate(zip(old, new, strict=True))
    }


def test_many_cases_get_the_paired_t_interval_and_about_its_p():
    old, new = np.random.default_rng(1).normal([[[0.3]], [[0]]], 1, (2, 40, 1))
    change = compare_scores(pair(old, new))["s0"]
    expected = stats.ttest_rel(new[:, 0], old[:, 0])
    assert (change.baseline, change.candidate) == pytest.approx((old.mean(), new.mean()))
    assert change.interval == pytest.approx(tuple(expected.confidence_interval()))
    assert change.p_value == pytest.approx(expected.pvalue, abs=0.03)
    assert change.worst_cases == [f"c{n}" for n in np.argsort((new - old)[:, 0])[:3]]


@pytest.mark.parametrize("trials", [30, 600])
def test_one_case_gets_the_two_sample_interval_and_about_its_p(trials):
    old, new = np.random.default_rng(2).normal([[[2 / trials**0.5]], [[0]]], 1, (2, 1, trials))
    change = compare_scores(pair(old, new))["s0"]
    expected = stats.ttest_ind(new[0], old[0])
    assert change.interval == pytest.approx(tuple(expected.confidence_interval()))
    assert change.p_value == pytest.approx(expected.pvalue, abs=0.03)


def test_the_p_of_a_tiny_sample_is_that_of_all_its_splits():
    change = compare_scores(pair([[4, 5, 6]], [[1, 2, 3]]))["s0"]
    assert (change.p_worse, change.p_better) == (pytest.approx(1 / 20, abs=0.012), 1)


def test_lower_is_better_turns_the_test_but_not_the_figures():
    change = compare_scores(pair([[1]] * 12, [[3]] * 12), ["s0"])["s0"]
    assert (change.baseline, change.candidate, change.delta, change.interval) == (1, 3, 2, (2, 2))
    assert change.p_worse < 0.002 and not change.higher_is_better


def test_copies_of_a_score_cost_nothing_and_other_scores_do():
    values = np.random.default_rng(3).normal(size=(2, 30, 3, 10))
    values[1, :, :, 0] += (values[0] - values[1])[:, :, 0].mean() - 0.3
    alone, copied, among_others = (
        compare_scores(pair(*values[..., columns]))["s0"].p_worse
        for columns in ([0], [0] * 10, range(10))
    )
    assert alone == copied and among_others > 4 * alone


def test_a_clear_fall_is_found_among_200_scores():
    values = np.random.default_rng(4).normal(size=(2, 30, 1, 200))
    values[1, :, :, 7] -= 4
    assert compare_scores(pair(*values))["s7"].p_worse < 0.002


def test_only_cases_that_both_sides_know_are_compared():
    cases = {
        "both": ([{"a": 1, "b": 1}, {"a": None}], [{"a": 0.5}, {"a": float("nan")}]),
        "one": ([{"a": 100}], [{}]),
        "empty": ([{"a": 100}], []),
    }
    (name, change), *others = compare_scores(cases).items()
    assert (name, change.cases, change.delta, change.interval, others) == ("a", 1, -0.5, None, [])
    assert compare_scores({}) == {}


@pytest.mark.parametrize("size", [1e-300, 1, 1e300])
def test_the_size_of_a_score_does_not_matter_and_float_error_is_no_change(size):
    assert compare_scores(pair([[2 * size]] * 20, [[size]] * 20))["s0"].p_worse < 0.002
    same = compare_scores(pair([[(0.1 + 0.2) * size]] * 20, [[0.3 * size]] * 20))["s0"]
    assert (same.delta, same.p_worse, same.worst_cases) == (0, 1, [])
