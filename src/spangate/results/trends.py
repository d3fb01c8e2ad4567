"""The overview: each headline metric and score with its interval, and its trend over time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import asdict

from spangate.results.estimates import Estimate, estimate_metrics
from spangate.results.filters import select_label
from spangate.results.metrics import HEADLINE_METRICS, METRICS, Metric
from spangate.results.scores import ScoreSummary, summarize_scores
from spangate.results.table import Expression, ResultsTable, look_up_by_slice
from spangate.stats import Z_95

MIN_PERIODS: Final = 4
MAX_PERIODS: Final = 24
MIN_RUNS_PER_PERIOD: Final = 5  # on average
MAX_TASK_TYPES: Final = 30

_DAY_S: Final = 86400
_WIDTHS_S: Final = (60, 300, 900, 3600, 3 * 3600, 12 * 3600, _DAY_S, 7 * _DAY_S, 30 * _DAY_S)
_RUNS: Final = next(metric for metric in METRICS if metric.name == "runs")

_Group = tuple[int, str | None]  # a slice, and one of its task types or None for all of them


class Periods(Struct, frozen=True):
    """The equal stretches of time that a trend has one point for."""

    start_ns: int  # a multiple of the width
    width_s: int
    count: int

    @property
    def starts_ns(self) -> range:
        """The start of each period."""
        width_ns = self.width_s * 10**9
        return range(self.start_ns, self.start_ns + self.count * width_ns, width_ns)


class MetricSeries(Estimate, frozen=True):
    """A metric over all periods together, and its value in each."""

    trend: list[float | None]


class ScoreSeries(ScoreSummary, frozen=True):
    """A score over all periods together, and its mean in each."""

    trend: list[float | None]


class Headlines(Struct, frozen=True):
    """The headline metrics and the scores of some runs."""

    runs: int
    series: dict[str, MetricSeries]  # by the name of the metric
    scores: dict[str, ScoreSeries]


class LatestPeriod(Struct, frozen=True):
    """The runs of a trend's last period, against all before them."""

    runs: int
    passed: int
    earlier_runs: int
    earlier_passed: int


class Overview(Struct, frozen=True):
    """The headline metrics of all runs and, if there are several task types, of the commonest."""

    periods: Periods | None  # None if there are too few for a trend
    overall: Headlines
    by_task_type: dict[str, Headlines]
    task_type_count: int
    time_range_ns: tuple[int, int] | None  # the first start and the last
    latest: LatestPeriod | None


def build_overviews(table: ResultsTable) -> dict[int, Overview]:
    """Return the overview of each numbered slice that has runs, in one set of queries."""
    sql = "SELECT slice, count(start_ns), min(start_ns), max(start_ns) FROM cards GROUP BY slice"
    times = {key: row for key, *row in table.query(sql) if row[0]}
    periods = {key: found for key, row in times.items() if (found := _choose_periods(*row))}
    task_types, latest = _list_task_types(table), _count_latest(table, periods)
    shown = {key: names[:MAX_TASK_TYPES] for key, names in task_types.items() if len(names) > 1}
    # Each card counts twice: among all the runs of its slice, and under its task type.
    task_type, is_shown = (
        select_label("task_type"),
        look_up_by_slice(shown, "VARCHAR[]", "slice[1]"),
    )
    groups = table.slice_by(
        Expression(f"row(slice, unnest([NULL, {task_type.sql}]))", task_type.values)
    ).where(f"slice[2] IS NULL OR list_contains({is_shown.sql}, slice[2])", *is_shown.values)
    headlines = _estimate_headlines(groups, periods)
    return {
        key: Overview(
            periods.get(key),
            headlines[key, None],
            {name: headlines[key, name] for name in shown.get(key, ())},
            len(names),
            (times[key][1], times[key][2]) if key in times else None,
            latest.get(key),
        )
        for key, names in task_types.items()
    }


def _list_task_types(table: ResultsTable) -> dict[int, list[str]]:
    """Return the task types of each slice, the commonest first."""
    task_type = select_label("task_type")
    sql = f"""
        SELECT slice, {task_type.sql} AS name, count(*) AS runs FROM cards
        GROUP BY slice, name ORDER BY runs DESC, name
    """
    names = defaultdict(list)
    for key, name, _ in table.query(sql, *task_type.values):
        names[key].append(name)
    return names


def _count_latest(table: ResultsTable, periods: Mapping[int, Periods]) -> dict[int, LatestPeriod]:
    start = look_up_by_slice({key: each.starts_ns[-1] for key, each in periods.items()}, "BIGINT")
    sql = f"""
        SELECT slice, count(*) FILTER (is_latest), count(*) FILTER (is_latest AND passed),
            count(*) FILTER (NOT is_latest), count(*) FILTER (NOT is_latest AND passed)
        FROM (SELECT slice, passed, start_ns >= {start.sql} AS is_latest FROM cards)
        WHERE is_latest IS NOT NULL GROUP BY slice
    """
    rows = table.query(sql, *start.values) if periods else ()
    return {key: LatestPeriod(*counts) for key, *counts in rows}


def _choose_periods(runs: int, first_ns: int, last_ns: int) -> Periods | None:
    """Return round periods that hold a few runs each, or None if they are too few for a trend."""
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


def _estimate_headlines(
    groups: ResultsTable, periods: Mapping[int, Periods]
) -> dict[_Group, Headlines]:
    points = _slice_by_period(groups, periods)
    metrics_by_period = estimate_metrics(points, HEADLINE_METRICS) if periods else {}
    scores, scores_by_period = summarize_scores(groups), summarize_scores(points)
    intervals = {
        metric.name: _find_percentile_intervals(groups, metric, metric.percentile)
        for metric in HEADLINE_METRICS
        if metric.percentile is not None
    }
    headlines = {}
    for group, estimates in estimate_metrics(groups, [_RUNS, *HEADLINE_METRICS]).items():
        starts_ns = periods[group[0]].starts_ns if group[0] in periods else ()
        by_period = [metrics_by_period.get((group, start_ns)) for start_ns in starts_ns]
        series = {}
        for name in (metric.name for metric in HEADLINE_METRICS):
            whole = estimates[name]
            interval = intervals[name].get(group) if name in intervals else whole.interval
            trend = [point[name].value if point else None for point in by_period]
            series[name] = MetricSeries(whole.value, whole.count, whole.of, interval, trend)
        trends = _add_trends(scores[group], [scores_by_period[group, each] for each in starts_ns])
        headlines[group] = Headlines(int(estimates[_RUNS.name].value or 0), series, trends)
    return headlines


def _add_trends(
    scores: Mapping[str, ScoreSummary], by_period: Sequence[Mapping[str, ScoreSummary]]
) -> dict[str, ScoreSeries]:
    return {
        name: ScoreSeries(
            **asdict(whole), trend=[each[name].mean if name in each else None for each in by_period]
        )
        for name, whole in scores.items()
    }


def _slice_by_period(groups: ResultsTable, periods: Mapping[int, Periods]) -> ResultsTable:
    """Return the cards that have a period, sliced by their group and the period's start."""
    widths_ns = {key: each.width_s * 10**9 for key, each in periods.items()}
    width = look_up_by_slice(widths_ns, "BIGINT", "slice[1]")
    by_period = groups.slice_by(
        Expression(f"row(slice, start_ns - start_ns % {width.sql})", width.values)
    )
    return by_period.where("slice[2] IS NOT NULL")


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
