"""Estimators and test statistics, against scipy and against brute force."""

from itertools import product
from math import pi, prod, sin

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from spangate.gating.collapsed_cases import score_collapse
from spangate.gating.statistics import CasePair, compute_statistics
from spangate.stats import fisher_p, pass_at_k, pass_hat_k, t_quantile, wilson
from tests.gating.builders import verdict

count = st.integers(1, 6).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n)))
pair = st.tuples(count, count).map(lambda counts: CasePair("case", *counts[0], *counts[1]))


def test_pass_at_k_is_unavailable_with_too_few_trials():
    assert pass_at_k(3, 0, 5) is None
    assert pass_hat_k(3, 3, 5) is None
    assert pass_at_k(5, 2, 2) == pytest.approx(0.7)
    assert pass_hat_k(5, 2, 2) == pytest.approx(0.1)


@given(count)
def test_wilson_agrees_with_scipy(counts):
    interval = stats.binomtest(*counts).proportion_ci(method="wilson")
    assert wilson(*counts) == pytest.approx(tuple(interval), abs=1e-4)


def test_t_quantile_agrees_with_the_table():
    assert [round(t_quantile(0.975, df), 3) for df in (1, 7, 30)] == [12.706, 2.365, 2.042]


@given(pair)
def test_fisher_agrees_with_scipy(p):
    table = [
        [p.baseline_passed, p.baseline_trials - p.baseline_passed],
        [p.candidate_passed, p.candidate_trials - p.candidate_passed],
    ]
    assert p.fisher_p == pytest.approx(stats.fisher_exact(table, "greater").pvalue)


@given(st.lists(pair, min_size=2, max_size=31))
def test_interval_and_mcnemar_agree_with_scipy(pairs):
    statistics, deltas = (
        compute_statistics(pairs),
        [
            p.candidate_passed / p.candidate_trials - p.baseline_passed / p.baseline_trials
            for p in pairs
        ],
    )
    reach = round(stats.t.ppf(0.975, len(pairs) - 1), 3) * stats.sem(deltas)
    mean = sum(deltas) / len(deltas)
    assert statistics.ci95 == pytest.approx((mean - reach, mean + reach), abs=1e-7)
    broke = sum(
        p.baseline_passed / p.baseline_trials >= 0.5 > p.candidate_passed / p.candidate_trials
        for p in pairs
    )
    fixed = sum(
        p.baseline_passed / p.baseline_trials < 0.5 <= p.candidate_passed / p.candidate_trials
        for p in pairs
    )
    assert statistics.mcnemar.p_value == pytest.approx(
        stats.binom.sf(broke - 1, broke + fixed, 0.5)
    )


def test_interval_uses_the_normal_quantile_from_32_cases_and_is_null_for_one():
    # One drop of 1 among n cases has a standard error of 1/n.
    for cases, quantile in ((31, 2.042), (32, 1.96)):
        result = verdict([("5/5", "0/5")] + [("5/5", "5/5")] * (cases - 1))
        assert result.ci95[1] == round((quantile - 1) / cases, 4)
    assert verdict([("5/5", "5/5")]).ci95 is None


def test_known_values_of_z_and_collapse_p():
    first = verdict([("5/5", "5/5")] * 45 + [("5/5", "0/5")] * 3 + [("4/5", "3/5"), ("2/5", "3/5")])
    second = verdict([("3/3", "9/10")] * 6 + [("3/3", "2/10"), ("1/3", "5/10")])
    assert (first.suite_z, first.collapse_p) == (1.7094, 0.0092)
    assert (second.suite_z, second.collapse_p) == (1.4457, 0.0350)


def test_collapse_score_is_exact_at_its_thresholds():
    assert score_collapse(19, 20, 1, 20) == 3  # 0.95 - 0.05 is below 0.9 in floats
    assert score_collapse(4, 4, 1, 4) == 1
    assert score_collapse(5, 5, 2, 5) == 0


def split_weights(p, correlation):
    def chance(passes, trials, rate):
        if not correlation:
            return stats.binom.pmf(passes, trials, rate)
        size = 1 / correlation - 1
        return stats.betabinom.pmf(
            passes, trials, [r * size for r in rate], [(1 - r) * size for r in rate]
        )

    rates = [sin(pi * (k + 0.5) / 100) ** 2 for k in range(50)]
    passes = p.baseline_passed + p.candidate_passed
    weights = {
        b: sum(chance(b, p.baseline_trials, rates) * chance(passes - b, p.candidate_trials, rates))
        for b in range(max(0, passes - p.candidate_trials), min(p.baseline_trials, passes) + 1)
    }
    total = sum(weights.values())
    return {
        b: (w / total, score_collapse(b, p.baseline_trials, passes - b, p.candidate_trials))
        for b, w in weights.items()
    }


@settings(max_examples=15)
@given(st.lists(pair, max_size=3))
def test_collapse_p_agrees_with_enumeration(others):
    pairs = [CasePair("fallen", 4, 4, 1, 5), *others]
    total = sum(
        score_collapse(p.baseline_passed, p.baseline_trials, p.candidate_passed, p.candidate_trials)
        for p in pairs
    )
    tails, likelihoods = [], []
    for correlation in (0, 0.1, 0.2, 0.3, 0.4):
        distributions = [split_weights(p, correlation) for p in pairs]
        worlds = product(*(distribution.values() for distribution in distributions))
        tails.append(sum(prod(w for w, _ in x) for x in worlds if sum(s for _, s in x) >= total))
        likelihoods.append(
            prod(
                distribution[p.baseline_passed][0]
                / sum(w for w, score in distribution.values() if not score)
                for p, distribution in zip(pairs, distributions, strict=True)
                if not distribution[p.baseline_passed][1]
            )
        )
    expected = max(t * x / max(likelihoods) for t, x in zip(tails, likelihoods, strict=True))
    assert compute_statistics(pairs).collapse_p == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
def test_collapse_p_holds_with_thousands_of_trials_or_of_cases():
    long = [CasePair("a", 2000, 2000, 0, 2000), CasePair("b", 1900, 2000, 600, 2000)]
    assert 0 < compute_statistics(long).collapse_p < 0.2
    assert compute_statistics([CasePair("a", 5, 5, 0, 5)] * 5000).collapse_p < 1e-9


def test_a_chance_that_equals_a_threshold_is_not_lost_to_rounding():
    assert fisher_p(3, 3, 0, 3) == 0.05
