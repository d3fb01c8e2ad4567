"""Sums up each variant of `run --vary`, and tests which differences between them are real."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from statistics import fmean, mode
from typing import Final, TypeAlias

from msgspec import Struct

from spangate.displayable import Displayable
from spangate.gating.trials import build_trial
from spangate.results.comparison import estimate_paired_difference
from spangate.results.scores import ScoreSummary
from spangate.results.summary import Summary, summarize, summarize_by
from spangate.results.table import as_table
from spangate.scoring.card import Card
from spangate.text import pluralize
from spangate.varied_label import parse_varied

SCORE_PREFIX: Final = "scores."  # before a score's name, among the measures
MAX_FALSE_DIFFERENCE_RATE: Final = 0.05  # over all pairs and measures together
MAX_PAIRS: Final = 50  # the test's smallest p-value is 0.001, so with more none could be real

_Measures: TypeAlias = dict[str, float | None]  # of one trial


class VariantMean(Struct, frozen=True):
    """One measure of one variant."""

    mean: float | None
    ci95: tuple[float, float] | None
    count: int  # the runs that the mean is over


class VariantSummary(Struct, frozen=True, kw_only=True):
    """One variant's quality, cost and latency per run. Errored trials count in none of them."""

    variant: str  # its label `varied`
    params: dict[str, str]  # as labels
    runs: int
    errored: int
    pass_rate: VariantMean
    scores: dict[str, ScoreSummary]
    cost_usd: VariantMean
    duration_s: VariantMean


class VariantDifference(Struct, frozen=True, kw_only=True):
    """How two variants differ in one measure, over the cases in which both know it."""

    measure: str
    better: str  # the one that did better here, or the first if they did equally well
    worse: str
    delta: float  # the better one's mean less the other's
    ci95: tuple[float, float] | None  # for this difference alone
    cases: int
    p_value: float  # corrected for all pairs and measures
    significant: bool


class VariantComparison(Struct, Displayable, frozen=True):
    """The table that `run --vary` ends in. Its fields are keys of that command's JSON."""

    variants: list[VariantSummary]
    differences: list[VariantDifference]
    notes: list[str]

    def __repr__(self) -> str:
        real = pluralize(sum(each.significant for each in self.differences), "real difference")
        return f"<VariantComparison {pluralize(len(self.variants), 'variant')}, {real}>"


def compare_variants(cards: Sequence[Card]) -> VariantComparison:
    """Compare the variants, in the order of their first cards."""
    groups = defaultdict(list)
    for card in cards:
        groups[card.labels["varied"]].append(card)
    counted = {variant: _drop_errored(own) for variant, own in groups.items()}
    summaries = summarize_by(as_table(_drop_errored(cards)), "varied")
    trials = {variant: _measure_by_case(own) for variant, own in counted.items()}
    rows = [
        _summarize(own, summaries.get(variant) or summarize([]), trials[variant])
        for variant, own in groups.items()
    ]
    notes = [note for row in rows for note in _describe_unknowns(row, counted[row.variant])]
    if len(pairs := list(combinations(groups, 2))) > MAX_PAIRS:
        pairs = pairs[: len(groups) - 1]
        notes.append("with so many variants, each is compared only with the first")
    lower_is_better = {"cost_usd", "duration_s"}
    lower_is_better |= {SCORE_PREFIX + name for card in cards for name in card.lower_is_better}
    return VariantComparison(rows, list(_test_pairs(pairs, trials, lower_is_better)), notes)


def _drop_errored(cards: Iterable[Card]) -> list[Card]:
    return [card for card in cards if not (card.errored and card.passed is None)]


def _measure_by_case(cards: Sequence[Card]) -> dict[str, list[_Measures]]:
    """Return each case's trials. An unknown verdict is no pass, unless all of them are unknown."""
    has_verdicts, cases = any(card.passed is not None for card in cards), defaultdict(list)
    for card in cards:
        measures: _Measures = {
            "pass_rate": float(card.passed is True) if has_verdicts else None,
            **{SCORE_PREFIX + name: value for name, value in card.scores.items()},
            "cost_usd": card.cost_usd,
            "duration_s": card.duration_s,
        }
        cases[card.case_id or ""].append(measures)
    return cases


def _summarize(
    cards: Sequence[Card],
    summary: Summary,
    trials: Mapping[str, Sequence[_Measures]],
) -> VariantSummary:
    variant, rate = cards[0].labels["varied"], summary.rates["pass_rate"]
    return VariantSummary(
        variant=variant,
        params=parse_varied(variant),
        runs=len(cards),
        errored=len(cards) - summary.runs,
        pass_rate=VariantMean(rate.value, rate.interval, int(rate.of)),
        scores=summary.scores,
        cost_usd=_estimate_mean(trials.values(), "cost_usd"),
        duration_s=_estimate_mean(trials.values(), "duration_s"),
    )


def _estimate_mean(cases: Iterable[Sequence[_Measures]], measure: str) -> VariantMean:
    """Return the mean over cases of an amount that is never negative, with Student's interval."""
    known = [[value for each in case if (value := each[measure]) is not None] for case in cases]
    if not (means := [fmean(values) for values in known if values]):
        return VariantMean(None, None, 0)
    mean, _, interval = estimate_paired_difference(means)
    return VariantMean(mean, interval and (max(interval[0], 0), interval[1]), sum(map(len, known)))


def _test_pairs(
    pairs: Sequence[tuple[str, str]],
    trials: Mapping[str, Mapping[str, Sequence[_Measures]]],
    lower_is_better: set[str],
) -> Iterator[VariantDifference]:
    """The test corrects for the measures of a pair, and Bonferroni's factor for the pairs."""
    from spangate.results.score_comparison import compare_scores

    for first, second in pairs:
        cases = {case: (own, trials[second].get(case, ())) for case, own in trials[first].items()}
        for measure, change in compare_scores(cases, lower_is_better).items():
            delta, interval, better, worse = change.delta, change.interval, second, first
            if (delta if change.higher_is_better else -delta) <= 0:
                delta, better, worse = 0.0 - delta, first, second
                interval = interval and (0.0 - interval[1], 0.0 - interval[0])
            if interval and measure == "pass_rate":
                interval = max(interval[0], -1.0), min(interval[1], 1.0)
            p_value = min(1.0, round(change.p_value * len(pairs), 9))
            yield VariantDifference(
                measure=measure,
                better=better,
                worse=worse,
                delta=delta,
                ci95=interval,
                cases=change.cases,
                p_value=p_value,
                significant=p_value <= MAX_FALSE_DIFFERENCE_RATE,
            )


def _describe_unknowns(row: VariantSummary, counted: Sequence[Card]) -> Iterator[str]:
    """Say which of a variant's runs are missing from a figure, or count as not passed, and why."""

    def describe(amount: int, what: str, reason: str | None) -> str:
        why = f": {reason}" if reason else ""
        return f"{amount:,} of {pluralize(row.runs, 'run')} with {row.variant} {what}{why}"

    if row.errored:
        yield describe(row.errored, "errored, and are left out", None)
    if crashed := [card for card in counted if card.success_source == "crash"]:
        first = crashed[0].first_deviation
        example = f"run {crashed[0].run_id[:12]}" + (f", {first.message}" if first else "")
        yield describe(len(crashed), "crashed", example)
    if reasons := [build_trial(card).unknown_reason for card in counted if card.passed is None]:
        what = "have no verdict" + ("" if row.pass_rate.mean is None else ", so did not pass")
        yield describe(len(reasons), what, mode(reasons))
    for name, score in row.scores.items():
        if score.unknown:
            yield describe(score.unknown, f"have no `{name}`", score.unknown_reason)
    # An agent that calls no model that we can see has no cost to miss.
    unpriced = [card for card in counted if card.cost_usd is None]
    if unpriced and (row.cost_usd.count or any(card.model_calls for card in unpriced)):
        reason = mode(card.cost_unknown_reason for card in unpriced)
        yield describe(len(unpriced), "have no known cost", reason)
