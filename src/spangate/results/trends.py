"""The overview: each headline metric with its interval, and its trend over time."""

from __future__ import annotations

from collections.abc import Mapping
from math import ceil
from typing import Any, Final

from msgspec import Struct

from spangate.results.dimensions import count_values, to_expression
from spangate.results.estimates import Estimate, estimate_metrics
from spangate.results.metrics import HEADLINE_METRICS, METRICS, Metric
from spangate.results.table import Expression, ResultsTable
from spangate.stats import Z_95

MIN_PERIODS: Final = 4
MAX_PERIODS: Final = 24
MIN_RUNS_PER_PERIOD: Final = 5  # on average

_DAY_S: Final = 86400
_WIDTHS_S: Final = (60, 300, 900, 3600, 3 * 3600, 12 * 3600, _DAY_S, 7 * _DAY_S, 30 * _DAY_S)
_COUNT_NAMES: Final = ("runs", "cases", "passed", "failed", "unknown")
_COUNTS: Final = [metric for metric in METRICS if metric.name in _COUNT_NAMES]


class Periods(Struct, frozen=True):
    """The equal stretches of time that a trend has one point for."""

    start_ns: int
    width_s: int
    count: int

    @property
    def starts_ns(self) -> list[int]:
        """The start of each period."""
        return [self.start_ns + number * self.width_s * 10**9 for number in range(self.count)]


class MetricSeries(Estimate, frozen=True):
    """A metric over all runs, and in each period."""

    trend: list[float | None]


class Overview(Struct, frozen=True):
    """The counts of verdicts, and each headline metric by name."""

    runs: int
    cases: int
    passed: int
    failed: int
    unknown: int
    measures: dict[str, MetricSeries]


def choose_periods(table: ResultsTable) -> Periods | None:
    """Return round periods that hold a few runs each, or None if they are too few for a trend."""
    runs, first_ns, last_ns = table.value("[count(start_ns), min(start_ns), max(start_ns)]")
    max_count = min(MAX_PERIODS, runs // MIN_RUNS_PER_PERIOD)
    if max_count < MIN_PERIODS:
        return None
    first_s, last_s = first_ns // 10**9, last_ns // 10**9
    enough_days = ceil((last_s - first_s) / (max_count - 1) / _DAY_S)
    for width_s in (*_WIDTHS_S, enough_days * _DAY_S):
        if (count := last_s // width_s - first_s // width_s + 1) <= max_count:
            start_ns = first_s // width_s * width_s * 10**9
            return Periods(start_ns, width_s, count) if count > 2 else None
    return None


def build_overview(table: ResultsTable, periods: Periods | None) -> Overview:
    """Return the overview of all these cards."""
    return _build_overviews(table, periods)[None]


def build_overviews_by(
    table: ResultsTable, periods: Periods | None, dimension: str, limit: int
) -> tuple[dict[str, Overview], int]:
    """Return an overview for the commonest values of a dimension, and how many values it has.

    If it has only one, there is nothing to set side by side, and no overview.
    """
    values = list(count_values(table, dimension))
    if len(values) < 2:
        return {}, len(values)
    expression, shown = to_expression(dimension), values[:limit]
    places = ", ".join("?" * len(shown))
    table = table.where(f"{expression.sql} IN ({places})", *expression.values, *shown)
    overviews = _build_overviews(table.slice_by(expression), periods)
    return {value: overviews[value] for value in shown}, len(values)


def _build_overviews(table: ResultsTable, periods: Periods | None) -> dict[Any, Overview]:
    by_period = _estimate_by_period(table, periods) if periods else {}
    intervals = {
        metric.name: _find_percentile_intervals(table, metric, metric.percentile)
        for metric in HEADLINE_METRICS
        if metric.percentile is not None
    }
    overviews = {}
    for key, estimates in estimate_metrics(table, [*_COUNTS, *HEADLINE_METRICS]).items():
        points = [by_period.get((key, number)) for number in range(periods.count if periods else 0)]
        measures = {}
        for name in (metric.name for metric in HEADLINE_METRICS):
            whole = estimates[name]
            interval = intervals[name].get(key) if name in intervals else whole.interval
            trend = [point[name].value if point else None for point in points]
            measures[name] = MetricSeries(whole.value, whole.count, whole.of, interval, trend)
        counts = {name: int(estimates[name].value or 0) for name in _COUNT_NAMES}
        overviews[key] = Overview(**counts, measures=measures)
    return overviews


def _estimate_by_period(
    table: ResultsTable, periods: Periods
) -> Mapping[tuple[Any, int], dict[str, Estimate]]:
    """Return the headline metrics by slice and period number."""
    sql, values = table.slice
    pair = Expression(
        f"row({sql}, (start_ns - ?) // ?)", (*values, periods.start_ns, periods.width_s * 10**9)
    )
    return estimate_metrics(table.slice_by(pair), HEADLINE_METRICS)


def _find_percentile_intervals(
    table: ResultsTable, metric: Metric, share: float
) -> dict[Any, tuple[float, float]]:
    """The interval lies between two order statistics, so it assumes no distribution."""
    sql = f"""
        SELECT slice, amounts[low], amounts[high] FROM (
            SELECT slice, list_sort(list(amount)) AS amounts, count(*) AS n,
                {Z_95} * sqrt(n * {share} * (1 - {share})) AS margin,
                floor(n * {share} - margin)::BIGINT AS low,
                ceil(n * {share} + margin)::BIGINT + 1 AS high
            FROM (SELECT slice, ({metric.sql})::DOUBLE AS amount FROM cards)
            WHERE amount IS NOT NULL GROUP BY slice)
        WHERE 1 <= low AND high <= n
    """
    return {key: (low, high) for key, low, high in table.query(sql)}


# TEMP: all below goes when the report has moved.
from spangate.results.table import as_table  # noqa

SHARES = [metric.name for metric in HEADLINE_METRICS if metric.unit == "rate"]


class Columns:
    def __init__(self, cards: Any) -> None:
        self._table = as_table(cards)
        self.periods = choose_periods(self._table)

    def whole(self) -> Overview:
        return build_overview(self._table, self.periods)

    def by(self, label: str, most: int) -> tuple[dict[str, Overview], int]:
        return build_overviews_by(self._table, self.periods, label, most)
