"""Holds the judge against people's reviews, and corrects the pass rate by the random ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final, NamedTuple

from msgspec import Struct

from spangate.results.estimates import UNKNOWN_ESTIMATE, Estimate
from spangate.results.table import ResultsTable
from spangate.stats import wilson

MIN_RANDOM_REVIEWS: Final = 10

_JEFFREYS_PRIOR: Final = 0.5
_AUTOMATIC_SQL: Final = "if(review IS NULL, passed, before_review.passed)"


class Disagreement(Struct, frozen=True):
    """A run on which the judge and the newest review differ."""

    run_id: str
    review_passed: bool
    step: int | None
    note: str | None
    judge_reason: str | None


class CorrectedRate(Struct, frozen=True):
    """The share of all runs that would pass if a person reviewed each."""

    value: float
    interval: tuple[float, float]  # 95%


class Agreement(Struct, frozen=True, kw_only=True):
    """How far the judge agrees with the reviews."""

    reviews: int
    random_reviews: int  # that the corrected pass rate rests on
    on_passes: Estimate  # of the runs that a person passed, the share that the judge passed too
    on_failures: Estimate
    disagreements: list[Disagreement]  # the newest review first
    pass_rate: float | None  # without any review
    corrected_pass_rate: CorrectedRate | None  # None with too few random reviews


class Stratum(NamedTuple):
    """The runs that got one verdict before any review."""

    verdict: bool | None
    runs: int
    reviewed: int  # at random
    passed: int  # of those, with their review


def measure_agreement(table: ResultsTable) -> Agreement:
    """Return the agreement over all reviewed runs, and the pass rate that the random ones imply."""
    reviewed = table.where("review IS NOT NULL").order_by("review.time_ns DESC")
    judged = [
        (card, card.review)
        for card in reviewed
        if card.review and card.judge_verdict in ("pass", "fail")
    ]

    def estimate(passed: bool) -> Estimate:
        same = [
            (c.judge_verdict == "pass") == passed for c, each in judged if each.passed == passed
        ]
        count, of = sum(same), len(same)
        return Estimate(count / of, count, of, wilson(count, of)) if of else UNKNOWN_ESTIMATE

    strata = _count_strata(table)
    random_reviews = sum(each.reviewed for each in strata)
    passes = sum(each.runs for each in strata if each.verdict)
    has_verdicts = any(each.verdict is not None for each in strata)
    return Agreement(
        reviews=len(reviewed),
        random_reviews=random_reviews,
        on_passes=estimate(True),
        on_failures=estimate(False),
        disagreements=[
            Disagreement(card.run_id, review.passed, review.step, review.note, card.judge_reason)
            for card, review in judged
            if review.passed != (card.judge_verdict == "pass")
        ],
        pass_rate=passes / len(table) if has_verdicts else None,
        corrected_pass_rate=correct_rate(strata) if random_reviews >= MIN_RANDOM_REVIEWS else None,
    )


def correct_rate(strata: Sequence[Stratum]) -> CorrectedRate:
    """Return the pass rate by prediction-powered inference (Angelopoulos et al. 2023).

    For a verdict of few values, that weighs the reviewed pass rate under each verdict by the
    share of all runs that got it. The interval is the Beta distribution's that has the posterior's
    mean and variance, as a normal one is too narrow where few reviews disagree.
    """
    from scipy.special import betaincinv

    runs, reviewed = sum(s.runs for s in strata), sum(s.reviewed for s in strata)
    overall = sum(each.passed for each in strata) / reviewed
    value = mean = variance = mean_square = 0.0
    for each in strata:
        weight = each.runs / runs
        if each.reviewed:
            value += weight * each.passed / each.reviewed
        else:
            value += weight * (overall if each.verdict is None else each.verdict)
        size = each.reviewed + 2 * _JEFFREYS_PRIOR
        rate = (each.passed + _JEFFREYS_PRIOR) / size
        mean += weight * rate
        mean_square += weight * rate**2
        variance += weight**2 * rate * (1 - rate) / (size + 1)
    variance += (mean_square - mean**2) / runs  # the weights are estimates too
    size = mean * (1 - mean) / variance - 1
    low, high = betaincinv(mean * size, (1 - mean) * size, [0.025, 0.975])
    return CorrectedRate(value, (min(float(low), value), max(float(high), value)))


def _count_strata(table: ResultsTable) -> list[Stratum]:
    # A run that was reviewed before it was drawn is more likely a bad one. It counts only once
    # the draws before it have their reviews, or the sample would lean its way until then.
    first_waiting_ns = table.value("min(drawn_ns) FILTER (review IS NULL)") or 2**63 - 1
    counts = f"review.time_ns >= drawn_ns OR (review IS NOT NULL AND drawn_ns < {first_waiting_ns})"
    sql = f"""
        SELECT {_AUTOMATIC_SQL} AS verdict, count(*), count(*) FILTER ({counts}),
            count(*) FILTER (({counts}) AND passed)
        FROM cards GROUP BY verdict ORDER BY verdict
    """
    return list(map(Stratum._make, table.query(sql)))
