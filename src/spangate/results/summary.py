"""The summary of a set of runs: every metric, pass@k curves, acceptance, scores and failures."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Final, NamedTuple

from msgspec import defstruct

from spangate.results.breakdowns import FailureRow, count_failures_by_slice
from spangate.results.dimensions import order_slices, to_expression
from spangate.results.estimates import Estimate, estimate_metrics, estimate_rate, sum_by_case
from spangate.results.metrics import METRICS
from spangate.results.scores import ScoreSummary, summarize_scores
from spangate.results.table import ResultsTable, as_table
from spangate.scoring.card import Card
from spangate.stats import pass_at_k, pass_hat_k

MAX_K: Final = 100

_MetricValues: Any = defstruct(
    "_MetricValues", [(metric.name, float | None) for metric in METRICS], frozen=True, kw_only=True
)


class Summary(_MetricValues, frozen=True, kw_only=True):  # type: ignore[misc, call-arg]
    """An attribute for each of `METRICS`, and the figures that are more than one number."""

    pass_at_k: list[float]  # for k = 1, 2, ...
    pass_hat_k: list[float]
    rates: dict[str, Estimate]  # each rate again, with its counts and interval
    acceptance: dict[str, Estimate]  # the pass rate of each acceptance item
    scores: dict[str, ScoreSummary]
    failures: list[FailureRow]


class _CaseOutcome(NamedTuple):
    """How many cases had this many successes in this many trials."""

    successes: int
    trials: int
    cases: int


def summarize(cards: Iterable[Card]) -> Summary:
    """Return the summary of all these cards."""
    return summarize_slices(as_table(cards))[None]


def summarize_by(table: ResultsTable, dimension: str) -> dict[str, Summary]:
    """Return a summary for each value of a dimension, in order of the values."""
    return order_slices(summarize_slices(table.slice_by(to_expression(dimension))))


def summarize_slices(table: ResultsTable) -> dict[Any, Summary]:
    """Return a summary for each slice of the table. The queries are the same for any number."""
    outcomes, acceptance = _count_case_outcomes(table), _estimate_acceptance(table)
    failures, scores = count_failures_by_slice(table), summarize_scores(table)
    summaries = {}
    for key, estimates in estimate_metrics(table, METRICS).items():
        known = outcomes[key] if estimates["success_rate"].value is not None else []
        summaries[key] = Summary(
            **{name: estimate.value for name, estimate in estimates.items()},
            pass_at_k=_compute_curve(pass_at_k, known),
            pass_hat_k=_compute_curve(pass_hat_k, known),
            rates={m.name: estimates[m.name] for m in METRICS if m.per and m.unit == "rate"},
            acceptance=dict(sorted(acceptance[key].items())),
            scores=scores[key],
            failures=failures.get(key, []),
        )
    return summaries


def _count_case_outcomes(table: ResultsTable) -> defaultdict[Any, list[_CaseOutcome]]:
    """Count the cases of each slice by their successes and trials.

    k trials of a case must be k trials of one agent. So where a slice has several versions, a case
    counts once for each, and runs of no version are left out.
    """
    sql = """
        SELECT slice, successes, trials, count(*) FROM (
            SELECT slice, sum(successes) AS successes, sum(trials) AS trials FROM (
                SELECT slice, case_key, version,
                    count(*) FILTER (success) AS successes, count(*) AS trials
                FROM cards GROUP BY ALL)
            JOIN (SELECT slice AS its_slice, count(DISTINCT version) > 1 AS has_versions
                FROM cards GROUP BY ALL) ON slice IS NOT DISTINCT FROM its_slice
            WHERE version IS NOT NULL OR NOT has_versions
            GROUP BY slice, case_key, if(has_versions, version, NULL))
        GROUP BY ALL ORDER BY successes, trials
    """
    outcomes = defaultdict(list)
    for key, *outcome in table.query(sql):
        outcomes[key].append(_CaseOutcome(*outcome))
    return outcomes


def _compute_curve(
    estimate: Callable[[int, int, int], float | None], outcomes: list[_CaseOutcome]
) -> list[float]:
    """Return the mean over cases for each k that every case has enough trials for."""
    cases = sum(each.cases for each in outcomes)
    last_k = min(MAX_K, min((each.trials for each in outcomes), default=0))
    return [
        sum((estimate(each.trials, each.successes, k) or 0) * each.cases for each in outcomes)
        / cases
        for k in range(1, last_k + 1)
    ]


def _estimate_acceptance(table: ResultsTable) -> defaultdict[Any, dict[str, Estimate]]:
    amounts_sql = """
        unnest(map_keys(acceptance)) AS item, unnest(map_values(acceptance)) IS TRUE AS n, 1 AS d
    """
    rates: defaultdict[Any, dict[str, Estimate]] = defaultdict(dict)
    for (key, item), sums in sum_by_case(table, amounts_sql).items():
        rates[key][item] = estimate_rate(sums)
    return rates
