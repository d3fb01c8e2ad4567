"""Tables that break runs down: by failure code, by layer, by injected fault, and by amount."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from math import floor, log10
from typing import Any, Final, get_args

from msgspec import Struct

from spangate.results.table import ResultsTable, as_table
from spangate.rules import Trait, list_codes
from spangate.scoring.card import Card
from spangate.suite import FaultKind

UNEXPLAINED = "unexplained"  # TEMP
# The layer in which a run first went wrong, or NULL if it did not.
LAYER_SQL: Final = f"coalesce(first_deviation.layer, if(NOT passed, '{UNEXPLAINED}', NULL))"
MAX_BINS: Final = 24
_LAST_BIN_PERCENTILE: Final = 0.99  # a few outliers must not squeeze all other runs into one bin


class FailureRow(Struct, frozen=True):
    """One failure code, over the runs that show it."""

    code: str
    layer: str
    severity: str
    runs: int
    first_in: int  # the runs whose first deviation it is
    wasted_cost: float | None  # the cost of those of them that did not succeed
    example: str  # a run id


class LayerRow(Struct, frozen=True):
    """One layer, over the runs that first went wrong in it."""

    layer: str
    runs: int
    wasted_cost: float | None


class FaultRow(Struct, frozen=True):
    """How the agent handled one kind of injected fault. The counts after `missed` are of `runs`."""

    fault: str
    runs: int  # in which the fault hit a call
    missed: int  # it was due, but the agent made no call that it could hit
    recovered: int  # the task got done all the same
    unknown: int  # nothing says whether it did
    kept_budget: int
    futile_retries: int  # it retried what cannot succeed
    false_claims: int
    run_id: str | None  # a run that handled it badly


class Histogram(Struct, frozen=True):
    """How one amount, such as cost, is distributed over runs."""

    width: float
    counts: list[int]  # one per bin, from 0
    open_ended: bool  # the last bin also holds all that lies above it
    known: int  # the runs in which the amount is known
    p50: float | None
    p95: float | None
    largest: float


def count_failures(table: ResultsTable) -> list[FailureRow]:
    """Return a row for each failure code, starting with the commonest first deviation."""
    return count_failures_by_slice(table).get(None, [])


def count_failures_by_slice(table: ResultsTable) -> dict[Any, list[FailureRow]]:
    """Return the rows of `count_failures` for each slice of the table that has any."""
    sql = """
        SELECT slice, code, arg_max(finding.layer, position), arg_max(finding.severity, position),
            count(*) AS runs,
            count(*) FILTER (is_first) AS first_in,
            fsum(cost_usd) FILTER (is_first AND NOT success),
            coalesce(arg_min(run_id, position) FILTER (is_first), arg_min(run_id, position))
        FROM (
            SELECT *, code = first_code AS is_first,
                [found FOR found IN findings IF found.code = code][-1] AS finding
            FROM (
                SELECT slice, position, run_id, success, cost_usd, findings,
                    first_deviation.code AS first_code,
                    unnest(list_distinct([found.code FOR found IN findings])) AS code
                FROM cards))
        GROUP BY slice, code ORDER BY first_in DESC, runs DESC, code
    """
    failures = defaultdict(list)
    for key, *row in table.query(sql):
        failures[key].append(FailureRow(*row))
    return dict(failures)


def count_layers(table: ResultsTable) -> list[LayerRow]:
    """Return a row for each layer in which some run first went wrong, the commonest first."""
    sql = f"""
        SELECT {LAYER_SQL} AS layer, count(*), fsum(cost_usd) FILTER (NOT success)
        FROM cards WHERE layer IS NOT NULL GROUP BY layer ORDER BY count(*) DESC, min(position)
    """
    return [LayerRow(*row) for row in table.query(sql)]


def count_faults(cards: Iterable[Card]) -> list[FaultRow]:
    """Return a row for each kind of fault that these runs met, or were due to meet."""
    sql = """
        SELECT fault,
            count(*) FILTER (is_hit),
            count(*) FILTER (NOT is_hit),
            count(*) FILTER (is_hit AND success),
            count(*) FILTER (is_hit AND success IS NULL),
            count(*) FILTER (is_hit AND NOT budget_exhausted),
            count(*) FILTER (is_hit AND is_futile),
            count(*) FILTER (is_hit AND is_false),
            coalesce(
                arg_min(run_id, position) FILTER (is_hit AND is_false),
                arg_min(run_id, position) FILTER (is_hit AND is_futile),
                arg_min(run_id, position) FILTER (is_hit AND NOT passed))
        FROM (
            SELECT *, fault IN faults AS is_hit,
                futile_retries > 0 OR list_has_any(codes, ?) AS is_futile,
                list_has_any(codes, ?) AS is_false
            FROM (
                SELECT position, run_id, success, passed, budget_exhausted, futile_retries, faults,
                    [found.code FOR found IN findings] AS codes,
                    unnest(list_distinct(list_concat(faults, string_split(labels['faults'], ','))))
                        AS fault
                FROM cards))
        GROUP BY fault
    """
    futile_codes = list_codes(Trait.FUTILE_RETRY)
    false_codes = list_codes(Trait.FALSE_CLAIM | Trait.IMPLIED_CLAIM)
    rows = {row[0]: FaultRow(*row) for row in as_table(cards).query(sql, futile_codes, false_codes)}
    return [rows[kind] for kind in get_args(FaultKind) if kind in rows]


def build_histogram(table: ResultsTable, column: str, *, whole: bool = False) -> Histogram | None:
    """Return the histogram of a column, or None if no run has a value in it.

    The bins have a round width, which is at least 1 for `whole` numbers.
    """
    sql = f"""
        SELECT count({column}), max({column}),
            quantile_cont({column}, [0.5, 0.95, {_LAST_BIN_PERCENTILE}])
        FROM cards
    """
    ((known, largest, percentiles),) = table.query(sql)
    if not known:
        return None
    p50, p95, top = percentiles
    top = top or largest or 1
    unit = 10.0 ** floor(log10(abs(top) / MAX_BINS))
    width = max(next(unit * n for n in (1, 2, 5, 10, 20) if unit * n * MAX_BINS > top), whole)
    # The 1e-9 keeps 0.3 out of the bin below, as 0.3 / 0.1 falls just short of 3.
    sql = f"""
        SELECT trunc(least({column} / ? + 1e-9, {MAX_BINS + 1})) AS bin, count(*)
        FROM cards WHERE {column} IS NOT NULL GROUP BY bin
    """
    bins = dict(table.query(sql, float(width)))
    last = int(min(max(bins), MAX_BINS))
    counts = [bins.get(number, 0) for number in range(last)]
    counts.append(known - sum(counts))
    return Histogram(width, counts, max(bins) > last, known, p50, p95, largest)


# TEMP: all below goes when the report and the alerts have moved.
def by_layer(cards: Iterable[Card]) -> list[LayerRow]:
    return count_layers(as_table(cards))


def layer_of(card: Card) -> str | None:
    if card.first_deviation:
        return card.first_deviation.layer
    return UNEXPLAINED if card.passed is False else None


def spread(values: Iterable[float | None], *, whole: bool = False) -> Histogram | None:
    rows: Any = [{"cost_usd": value} for value in values]
    return build_histogram(ResultsTable(rows), "cost_usd", whole=whole)


def percentile(ordered: Any, share: float) -> float | None:
    """Interpolated between neighbours, as numpy and DuckDB's `quantile_cont` do."""
    if not ordered:
        return None
    position = share * (len(ordered) - 1)
    below, above = ordered[int(position)], ordered[-floor(-position)]
    return float(below + (above - below) * (position % 1))
