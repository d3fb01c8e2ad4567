"""The comparison that `gate` and `compare` share, on values worked out by hand."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spangate.results.comparison import (
    AGAINST_CANDIDATE,
    KNOWN_ONLY,
    UNKNOWN_OUTCOME,
    MeanChange,
    UnknownPolicy,
    classify_trial,
    compare_means,
    compare_outcomes,
)

MARKS = {
    "+": None,
    "?": UNKNOWN_OUTCOME,
    "-": classify_trial(False),
    "t": ("execution.timeout", "tool"),
    "u": ("execution.unavailable", "tool"),
}
ALL_FAILED = UnknownPolicy("failed", "failed")


def cases(*marks):
    return [[MARKS[mark] for mark in case] for case in marks]


def deltas(causes):
    return {cause.name: cause.delta for cause in causes}


@pytest.mark.parametrize(
    "policy, rates, causes",
    [
        (AGAINST_CANDIDATE, (1, 0.6), {"unexplained": 0.2, "unknown": 0.2}),
        (KNOWN_ONLY, (1, 0.75), {"unexplained": 0.25}),
        (ALL_FAILED, (0.6, 0.6), {"unexplained": 0.2, "unknown": -0.2}),
    ],
)
def test_the_policy_decides_how_unknown_trials_count(policy, rates, causes):
    result = compare_outcomes(cases("+++??", "+++??"), cases("+++-?", "+++-?"), policy)
    assert (result.pass_rate.baseline, result.pass_rate.candidate) == pytest.approx(rates)
    assert deltas(result.by_code) == pytest.approx(causes)


def test_every_case_weighs_the_same_and_layers_add_up_their_codes():
    result = compare_outcomes(cases("+", "+"), cases("t", "+++u"), AGAINST_CANDIDATE)
    assert result.pass_rate.candidate == 0.375
    assert deltas(result.by_code) == {"execution.timeout": 0.5, "execution.unavailable": 0.125}
    assert deltas(result.by_layer) == {"tool": 0.625}


def test_a_case_with_no_known_baseline_is_left_out_of_both_sides():
    result = compare_outcomes(cases("??", "++"), cases("tt", "+u"), AGAINST_CANDIDATE)
    assert (result.candidate_cases, result.pass_rate.delta) == ([1], -0.5)
    assert deltas(result.by_code) == {"execution.unavailable": 0.5}


case = st.text("+?-tu", min_size=1, max_size=5)


@given(
    st.lists(st.tuples(case, case), min_size=1, max_size=6),
    st.sampled_from([AGAINST_CANDIDATE, KNOWN_ONLY, ALL_FAILED]),
    st.booleans(),
)
def test_the_causes_add_up_to_the_drop(pairs, policy, paired):
    baseline, candidate = (cases("+", *side) for side in zip(*pairs, strict=True))
    result = compare_outcomes(baseline, candidate, policy, paired=paired)
    for causes in (result.by_code, result.by_layer):
        total = sum(cause.delta for cause in causes)
        assert total == pytest.approx(-result.pass_rate.delta, abs=1e-9)


def test_the_paired_interval():
    # The differences 1, 2 and 3 have a standard deviation of 1, and t is 4.303 at 2 degrees.
    change = compare_means([1, 5, None, 9], [2, 7, 100, 12])
    assert (change.baseline, change.candidate, change.delta) == (5, 7, 2)
    assert change.interval == pytest.approx((2 - 4.303 / 3**0.5, 2 + 4.303 / 3**0.5), abs=1e-3)


def test_what_cannot_be_estimated_is_none():
    assert compare_means([1], [3]) == MeanChange(1, 3, 2, None)
    assert compare_means([None], [3]) == MeanChange(None, 3, None, None)
