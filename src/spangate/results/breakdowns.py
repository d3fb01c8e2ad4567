"""Tables that break runs down: by failure code, by layer, by injected fault, and by amount."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from math import floor, log10
from typing import Any, Final, get_args

from msgspec import Struct

from spangate.results.comparison import UNEXPLAINED
from spangate.results.table import ResultsTable, as_table, look_up_by_slice
from spangate.rules import Trait, list_codes
from spangate.scoring.card import Card
from spangate.suite import FaultKind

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


def count_failures_by_slice(table: ResultsTable) -> dict[Any, list[FailureRow]]:
    """Return each slice's failure codes, starting with the commonest first deviation."""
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


def count_layers_by_slice(table: ResultsTable) -> dict[Any, list[LayerRow]]:
    """Return the layers in which each slice's runs first went wrong, the commonest first."""
    sql = f"""
        SELECT slice, {LAYER_SQL} AS layer, count(*), fsum(cost_usd) FILTER (NOT success)
        FROM cards WHERE layer IS NOT NULL
        GROUP BY slice, layer ORDER BY count(*) DESC, min(position)
    """
    layers = defaultdict(list)
    for key, *row in table.query(sql):
        layers[key].append(LayerRow(*row))
    return dict(layers)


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


def build_histograms(table: ResultsTable, column: str) -> dict[int, Histogram]:
    """Return the histogram of a column for each numbered slice in which some run has a value.

    The bins have a round width, which is at least 1 for a column of whole numbers.
    """
    table = table.where(f"{column} IS NOT NULL")
    sql = f"""
        SELECT slice, count(*), max({column}),
            quantile_cont({column}, [0.5, 0.95, {_LAST_BIN_PERCENTILE}])
        FROM cards GROUP BY slice
    """
    rows = list(table.query(sql))
    widths = {
        key: max(_choose_bin_width(top or largest or 1), isinstance(largest, int))
        for key, _, largest, (_, _, top) in rows
    }
    width = look_up_by_slice({key: float(each) for key, each in widths.items()}, "DOUBLE")
    # The 1e-9 keeps 0.3 out of the bin below, as 0.3 / 0.1 falls just short of 3.
    sql = f"""
        SELECT slice, trunc(least({column} / {width.sql} + 1e-9, {MAX_BINS + 1})) AS bin, count(*)
        FROM cards GROUP BY slice, bin
    """
    bins = defaultdict[int, dict[int, int]](dict)
    for key, number, runs in table.query(sql, *width.values):
        bins[key][int(number)] = runs
    histograms = {}
    for key, known, largest, (p50, p95, _) in rows:
        counts = [bins[key].get(number, 0) for number in range(min(max(bins[key]), MAX_BINS))]
        counts.append(known - sum(counts))
        is_open = max(bins[key]) > MAX_BINS
        histograms[key] = Histogram(widths[key], counts, is_open, known, p50, p95, largest)
    return histograms


def _choose_bin_width(top: float) -> float:
    """Return the smallest round width whose bins reach past `top`."""
    unit = 10.0 ** floor(log10(abs(top) / MAX_BINS))
    return next(unit * n for n in (1, 2, 5, 10, 20) if unit * n * MAX_BINS > top)
