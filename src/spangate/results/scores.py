"""Summarizes users' scores on the results table, for each slice, with 95% intervals.

As for a rate, the mean is over runs and its interval rests on the variance between cases.
"""

from __future__ import annotations

from collections import defaultdict
from math import isfinite, sqrt
from typing import Any, Final, NamedTuple

from msgspec import Struct

from spangate.results.table import ResultsTable
from spangate.stats import Z_95, wilson

# A row for each score of each card. `value` is NULL if the score is unknown.
SCORE_ROWS_SQL: Final = """
    SELECT slice, position, case_key, case_id, errored, lower_is_better, score_reasons,
        unnest(map_keys(scores)) AS name, unnest(map_values(scores)) AS value
    FROM cards
"""


class ScoreSummary(Struct, frozen=True):
    """One score, over the runs that have it."""

    mean: float | None
    ci95: tuple[float, float] | None  # None with fewer than two cases
    count: int  # the runs in which it is known, and which the mean is over
    unknown: int
    unknown_reason: str | None  # the commonest
    higher_is_better: bool


class _Spread(NamedTuple):
    """How the known values of a score lie around their mean."""

    runs: int
    cases: int
    lowest: float
    highest: float
    is_boolean: bool  # every value is 0 or 1
    run_squares: float  # the squared distances from the mean, summed
    case_squares: float  # likewise, after adding up the distances within each case


def summarize_scores(table: ResultsTable) -> defaultdict[Any, dict[str, ScoreSummary]]:
    """Return the scores of each slice, in order of their names. If not sliced, that is None."""
    summaries: defaultdict[Any, dict[str, ScoreSummary]] = defaultdict(dict)
    if not table.may_have_scores:
        return summaries
    sql = f"""
        SELECT slice, name, least(greatest(any_value(mean), min(lowest)), max(highest)),
            sum(unknown), NOT bool_or(is_lower_better),
            sum(runs), count(distance), min(lowest), max(highest), bool_and(is_boolean),
            sum(squares), sum(distance * distance)
        FROM (
            SELECT slice, name, any_value(mean) AS mean,
                count(value) AS runs, count(*) - count(value) AS unknown,
                bool_or(name IN lower_is_better) AS is_lower_better,
                min(value) AS lowest, max(value) AS highest,
                bool_and(value IN (0, 1)) AS is_boolean,
                sum((value - mean) * (value - mean)) AS squares, sum(value - mean) AS distance
            FROM (SELECT *, favg(value) OVER (PARTITION BY slice, name) AS mean
                FROM ({SCORE_ROWS_SQL}))
            GROUP BY slice, name, case_key)
        GROUP BY slice, name ORDER BY name
    """
    rows = list(table.query(sql))
    reasons = _find_unknown_reasons(table) if any(row[3] for row in rows) else {}
    for key, name, mean, unknown, higher_is_better, *rest in rows:
        spread = _Spread(*rest)
        interval = _estimate_interval(mean, spread) if spread.cases > 1 else None
        summaries[key][name] = ScoreSummary(
            mean, interval, spread.runs, unknown, reasons.get((key, name)), higher_is_better
        )
    return summaries


def find_score_quartiles(table: ResultsTable) -> dict[Any, dict[str, list[float]]]:
    """Return the lowest value, the three quartiles and the highest of each slice's scores."""
    sql = f"""
        SELECT slice, name, quantile_cont(value, [0, 0.25, 0.5, 0.75, 1]) FROM ({SCORE_ROWS_SQL})
        WHERE value IS NOT NULL GROUP BY slice, name
    """
    quartiles: defaultdict[Any, dict[str, list[float]]] = defaultdict(dict)
    for key, name, values in table.query(sql) if table.may_have_scores else ():
        quartiles[key][name] = values
    return dict(quartiles)


def _find_unknown_reasons(table: ResultsTable) -> dict[tuple[Any, str], str]:
    """Return the commonest reason why a score is unknown, by slice and name."""
    sql = f"""
        SELECT slice, name, score_reasons[name] AS reason FROM ({SCORE_ROWS_SQL})
        WHERE value IS NULL AND reason IS NOT NULL GROUP BY slice, name, reason
        QUALIFY row_number() OVER (
            PARTITION BY slice, name ORDER BY count(*) DESC, min(position)) = 1
    """
    return {(key, name): reason for key, name, reason in table.query(sql)}


def _estimate_interval(mean: float, spread: _Spread) -> tuple[float, float] | None:
    """Return Student's interval or, between 0 and 1, Wilson's, which allows for the skew there."""
    runs, cases = spread.runs, spread.cases
    is_share = spread.lowest >= 0 and spread.highest <= 1
    if spread.lowest == spread.highest:
        # No variance shows, yet this share of cases may differ, and by as much as the value itself.
        _, unseen = wilson(0, cases)
        return mean - unseen * abs(mean), mean + unseen * (1 - mean if is_share else abs(mean))
    # The mean's variance. Trials of one case never say more than separate runs would.
    variance = max(spread.case_squares * cases / (cases - 1), spread.run_squares) / runs**2
    # The variance of yes and no follows from their mean, so they get the interval of a rate.
    margin = sqrt(variance) * (Z_95 if spread.is_boolean else _approximate_t_quantile(cases - 1))
    if not isfinite(margin):
        return None
    if 0 < mean < 1 and is_share and margin > 1e-9:
        size = mean * (1 - mean) * (Z_95 / margin) ** 2
        return wilson(mean * size, size)
    return max(mean - margin, 0.0) if spread.lowest >= 0 else mean - margin, mean + margin


def _approximate_t_quantile(df: int) -> float:
    """Return t's 97.5% quantile to 0.2% (Abramowitz and Stegun 26.7.5), as scipy loads slowly."""
    if df <= 2:
        return (12.706, 4.303)[df - 1]
    return Z_95 + 2.3723 / df + 2.8225 / df**2 + 2.5558 / df**3 + 1.5895 / df**4
