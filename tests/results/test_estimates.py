import random

import pytest
from msgspec.structs import replace

from spangate.results.estimates import estimate_metrics
from spangate.results.metrics import METRICS
from spangate.results.table import Expression, ResultsTable
from spangate.stats import wilson
from tests.builders import card_of, verifier

BY_NAME = {metric.name: metric for metric in METRICS}


def table_of(trials):
    """Return a table of cards with the fields in each of these dicts."""
    card = card_of(verifier("works", True))
    return ResultsTable(replace(card, **fields) for fields in trials)


def estimate(name, trials):
    return estimate_metrics(table_of(trials), [BY_NAME[name]])[None][name]


def success_rate(*cases):
    """Each case is a string of trials, such as "110"."""
    trials = [
        {"case_id": str(number), "success": trial == "1"}
        for number, case in enumerate(cases)
        for trial in case
    ]
    return estimate("success_rate", trials)


def test_the_interval_of_a_rate_rests_on_the_variance_between_cases():
    # The rate is 1/2, so each case expects 2 successes. The squared residuals sum to 4 + 4 + 0.
    # The variance is 8 / 12² * 3 / (3 - 1) = 1/12, and the effective size 1/2 * 1/2 * 12 = 3.
    rate = success_rate("1111", "0000", "1100")
    assert (rate.value, rate.count, rate.of) == (0.5, 6, 12)
    assert rate.interval == pytest.approx(wilson(1.5, 3))


def test_the_effective_size_is_at_most_the_runs_and_at_the_ends_it_is_the_cases():
    assert success_rate("100", "010", "001").interval == pytest.approx(wilson(3, 9))
    assert success_rate("111", "111").interval == pytest.approx(wilson(2, 2))
    assert success_rate("1100").interval == pytest.approx(wilson(0.5, 1))


def test_a_run_with_no_case_is_a_case_of_its_own():
    trials = [{"case_id": None, "success": True}] * 3
    assert estimate("cases", trials).value == 3
    assert estimate("success_rate", trials).interval == pytest.approx(wilson(3, 3))


def test_a_case_with_nothing_to_count_does_not_add_to_the_sample():
    trials = [{"case_id": str(n), "tool_calls": n, "failed_tool_calls": 0} for n in (0, 4, 5)]
    assert estimate("tool_error_rate", trials).interval == pytest.approx(wilson(0, 2))


def test_more_trials_of_the_same_cases_do_not_narrow_the_interval():
    once, often = (success_rate(*["0" * trials, "1" * trials] * 10) for trials in (1, 50))
    assert often.interval == pytest.approx(once.interval)


def test_intervals_cover_the_true_rate_when_trials_are_correlated():
    chance = random.Random(1)
    trials = [
        {"labels": {"sample": str(sample)}, "case_id": str(case), "success": chance.random() < ease}
        for sample in range(400)
        for case, ease in enumerate([chance.betavariate(0.7, 0.3) for _ in range(30)])
        for _ in range(8)
    ]
    samples = table_of(trials).slice_by(Expression("labels['sample']"))
    estimates = estimate_metrics(samples, [BY_NAME["success_rate"]]).values()
    intervals = [each["success_rate"].interval for each in estimates]
    assert 0.92 <= sum(low <= 0.7 <= high for low, high in intervals) / 400 <= 0.99


def test_a_ratio_gets_the_delta_method_s_interval_from_ten_cases_on():
    # $2 per success. Each residual is 1 or -1, so the variance is 10 / 10² * 10 / 9 = 1/9, and
    # the factor is exp(1.96 * (1/3) / 2) = 1.3863.
    trials = [{"case_id": str(n), "cost_usd": 1 + n % 2 * 2.0} for n in range(10)]
    interval = estimate("cost_per_success", trials).interval
    assert interval == pytest.approx((2 / 1.3863, 2 * 1.3863), rel=1e-4)
    assert estimate("cost_per_success", trials[:9]).interval is None
