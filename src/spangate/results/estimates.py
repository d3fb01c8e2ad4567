"""Computes metrics on the results table, for each slice, with 95% intervals.

Trials of one case resemble each other and so say less than separate runs would. The intervals of
ratios therefore rest on the variance between cases.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import exp, sqrt
from typing import Any, Final, NamedTuple

from msgspec import Struct

from spangate.results.metrics import Metric
from spangate.results.table import ResultsTable
from spangate.stats import Z_95, wilson

MIN_CASES_FOR_RATIO_INTERVAL: Final = 10  # with fewer, a normal interval is far too narrow


class Estimate(Struct, frozen=True):
    """A metric's value, and what it rests on."""

    value: float | None
    count: float  # a ratio's numerator, or the runs in which a percentile's amount is known
    of: float  # a ratio's denominator, or else all runs
    interval: tuple[float, float] | None  # 95%


UNKNOWN_ESTIMATE: Final = Estimate(None, 0, 0, None)


class CaseSums(NamedTuple):
    """Sums over cases, where `n` and `d` are the numerator and denominator of one case."""

    cases: int
    n: float
    d: float
    nn: float
    nd: float
    dd: float

    def compute_variance(self) -> float:
        """Return the variance of n / d that the differences between two or more cases imply."""
        ratio = self.n / self.d
        squared_residuals = max(self.nn - 2 * ratio * self.nd + ratio**2 * self.dd, 0)
        return squared_residuals / self.d**2 * self.cases / (self.cases - 1)


def estimate_metrics(
    table: ResultsTable, metrics: Sequence[Metric]
) -> dict[Any, dict[str, Estimate]]:
    """Return the metrics by slice and name, in two queries. If not sliced, the slice is None."""
    ratios = [metric for metric in metrics if metric.per]
    case_sums = {
        (key, ratios[number].name): sums
        for (key, number), sums in sum_by_case(table, _unnest_ratios(ratios)).items()
    }
    plans = [(metric, *_list_aggregates(metric)) for metric in metrics]
    aggregates = list(dict.fromkeys(["count(*)", *(sql for plan in plans for sql in plan[1:])]))
    grouping = "GROUP BY slice" if table.is_sliced else ""  # an empty table must get a row too
    sql = f"SELECT any_value(slice), {', '.join(aggregates)} FROM cards {grouping}"
    estimates: dict[Any, dict[str, Estimate]] = {}
    for key, *row in table.query(sql):
        found = dict(zip(aggregates, row, strict=True))
        estimates[key] = {}
        for metric, is_known, value, count in plans:
            if not found[is_known]:
                estimate = UNKNOWN_ESTIMATE
            elif metric.per is None:
                estimate = Estimate(found[value], found[count], found["count(*)"], None)
            elif sums := case_sums.get((key, metric.name)):
                estimate = estimate_rate(sums) if metric.unit == "rate" else _estimate_ratio(sums)
            else:
                estimate = UNKNOWN_ESTIMATE
            estimates[key][metric.name] = estimate
    return estimates


def sum_by_case(table: ResultsTable, amounts_sql: str) -> dict[tuple[Any, Any], CaseSums]:
    """Return sums by slice and item. `amounts_sql` selects each card's `item`, `n` and `d`."""
    sql = f"""
        SELECT slice, item, count(*), fsum(n), fsum(d), sum(n * n), sum(n * d), sum(d * d)
        FROM (
            SELECT slice, item, fsum(n::DOUBLE) AS n, fsum(d::DOUBLE) AS d
            FROM (SELECT slice, case_key, {amounts_sql} FROM cards)
            WHERE n IS NOT NULL AND d IS NOT NULL
            GROUP BY slice, item, case_key)
        GROUP BY slice, item
    """
    return {(key, item): CaseSums(*sums) for key, item, *sums in table.query(sql)}


def estimate_rate(sums: CaseSums) -> Estimate:
    """Return a rate with Wilson's interval on its effective sample size (Korn and Graubard 1998).

    At 0% and 100%, where no variance can show, each case counts once.
    """
    rate, size = sums.n / sums.d, float(sums.cases)
    if sums.cases > 1 and 0 < rate < 1:
        variance = sums.compute_variance()
        size = min(rate * (1 - rate) / variance, sums.d) if variance else sums.d
    return Estimate(rate, _int_if_whole(sums.n), _int_if_whole(sums.d), wilson(rate * size, size))


def _estimate_ratio(sums: CaseSums) -> Estimate:
    """The interval is the delta method's, on the logarithm of the ratio."""
    ratio, interval = sums.n / sums.d if sums.d else None, None
    if ratio and sums.cases >= MIN_CASES_FOR_RATIO_INTERVAL:
        factor = exp(Z_95 * sqrt(sums.compute_variance()) / ratio)
        interval = ratio / factor, ratio * factor
    return Estimate(ratio, sums.n, _int_if_whole(sums.d), interval)


def _list_aggregates(metric: Metric) -> tuple[str, str, str]:
    """Return SQL for whether a metric is known and, unless it is a ratio, its value and count."""
    is_known = f"bool_or({metric.needs})" if metric.needs else "true"
    if metric.per:
        return is_known, "NULL", "NULL"
    if metric.percentile is None:
        return is_known, metric.sql, "count(*)"
    return is_known, f"quantile_cont({metric.sql}, {metric.percentile})", f"count({metric.sql})"


def _unnest_ratios(ratios: Sequence[Metric]) -> str:
    """Return SQL that turns a card into one row per ratio. A rate skips a run that is 0 of 0."""
    numerators = ", ".join(f"({each.sql})::DOUBLE" for each in ratios)
    denominators = ", ".join(
        f"nullif(({each.per})::DOUBLE, 0)" if each.unit == "rate" else f"({each.per})::DOUBLE"
        for each in ratios
    )
    return f"""
        unnest(range({len(ratios)})) AS item,
        unnest([{numerators}]) AS n,
        unnest([{denominators}]) AS d
    """


def _int_if_whole(amount: float) -> float:
    return int(amount) if amount.is_integer() else amount
