"""The table of variants, and which of their differences count as real."""

from random import Random

import pytest

from spangate.gating.variant_comparison import compare_variants
from tests.builders import scored


def card(variant, case, scores=None, **fields):
    fields = {"cost_usd": None, "duration_s": None, **fields}
    return scored(scores or {}, f"case-{case}", labels={"varied": f"m={variant}"}, **fields)


def real(comparison):
    return {(d.measure, d.better, d.worse) for d in comparison.differences if d.significant}


def test_pairing_finds_a_small_gap_between_very_different_cases():
    cards = [
        card(name, case, {"cost_usd": case + gap, "words": case + gap}, lower_is_better=["words"])
        for name, gap in (("a", 0), ("b", 0.5))
        for case in range(20)
    ]
    comparison = compare_variants(cards)
    assert real(comparison) == {("scores.cost_usd", "m=b", "m=a"), ("scores.words", "m=a", "m=b")}
    text = str(comparison)
    assert "m=a scores better on words than m=b, by 0.500 (0.500 to 0.500)." in text
    assert "Unknown, so not compared: cost, latency." in text
    assert repr(comparison) == "<VariantComparison 2 variants, 2 real differences>"


def test_equal_variants_rarely_differ():
    random, false_findings = Random(1), 0
    for _ in range(40):
        cards = [
            card(
                name,
                case,
                {"s": random.expovariate(1)},
                passed=random.random() < 0.7,
                duration_s=random.lognormvariate(0, 1),
            )
            for name in "abcd"
            for case in range(10)
            for _ in range(2)
        ]
        false_findings += bool(real(compare_variants(cards)))
    assert false_findings <= 4  # at a rate of 5%, 2 are expected


def test_an_unknown_cost_is_not_cheap_and_an_errored_trial_is_no_failure():
    cards = [card("a", case, cost_usd=2.0, model_calls=1) for case in range(12)]
    cards += [card("b", case, model_calls=1, cost_unknown_reason="no price") for case in range(6)]
    cards += [card(m, case, passed=None, errored="HTTP 429") for m in "bc" for case in range(6, 12)]
    comparison = compare_variants(cards)
    assert [
        (v.runs, v.errored, v.pass_rate.mean, v.cost_usd.mean) for v in comparison.variants
    ] == [
        (12, 0, 1, 2),
        (12, 6, 1, None),
        (6, 6, None, None),
    ]
    assert [(d.measure, d.cases, d.significant) for d in comparison.differences] == [
        ("pass_rate", 6, False)
    ]
    assert "6 of 12 runs with m=b have no known cost: no price" in comparison.notes
    assert "No difference is real" in str(comparison)


def test_a_mean_has_students_interval_over_cases():
    cards = [card(m, case, duration_s=10.0 + case) for m in "ab" for case in (0, 0, 1, 1, 2, 2)]
    latency = compare_variants(cards).variants[0].duration_s
    margin = 4.3027 / 3**0.5
    assert (latency.mean, latency.count) == (11, 6)
    assert latency.ci95 == pytest.approx((11 - margin, 11 + margin), abs=1e-3)


def test_many_variants_are_compared_with_the_first_so_that_a_difference_can_show():
    cards = [card(n, case, passed=n != 7) for n in range(12) for case in range(30)]
    comparison = compare_variants(cards)
    assert real(comparison) == {("pass_rate", "m=0", "m=7")}
    assert "only with the first" in comparison.notes[-1]
