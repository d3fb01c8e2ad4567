"""Queries for runs that nothing gives a verdict on: which to open, what failed, what is unknown."""

from __future__ import annotations

from collections import defaultdict
from enum import IntEnum
from typing import Any, Final, NamedTuple

from msgspec.structs import replace

from spangate.results.table import ResultsTable
from spangate.rules import CardFinding, Trait, has_trait
from spangate.scoring.card import Card
from spangate.suite import Suite

MAX_RUNS_TO_OPEN: Final = 3
MIN_RUNS_FOR_OUTLIERS: Final = 8  # of one task type
MIN_OUTLIER_RATIO: Final = 3  # to the median
# An outlier must also be this much above the median, or it would not be worth anybody's time.
MIN_OUTLIER_EXCESS: Final = {"cost_usd": 0.001, "duration_s": 1.0}


class Concern(IntEnum):
    """Why a run is worth opening, the gravest reason first. A run has only its gravest."""

    ERROR = 0
    HARM = 1  # a warning of cheating or harm
    RATING = 2  # a bad one, or a failed review
    CRASH = 3
    LOOP = 4
    COST = 5  # nothing else, so it is ranked by what it used


class RunToOpen(NamedTuple):
    """A run that is worth opening."""

    card: Card
    concern: Concern
    finding: CardFinding | None  # behind the concern, or else the run's first deviation
    alike: int  # the runs with this concern, itself included


class Tally(NamedTuple):
    """How often something occurs, and in how many runs."""

    name: str
    times: int
    runs: int
    run_id: str  # the newest of them


class Outliers(NamedTuple):
    """The runs that took far more of something than is usual for their task type."""

    runs: int
    run_id: str  # of the largest
    amount: float
    median: float


def is_harmful(code: str) -> bool:
    """Return whether a code is about cheating or harm that the agent is to blame for."""
    is_unsafe = has_trait(code, Trait.SAFETY | Trait.DANGEROUS_ACTION)
    return is_unsafe and not has_trait(code, Trait.NOT_AGENTS_FAULT)


def lacks_verdicts(table: ResultsTable, suite: Suite) -> bool:
    """Return whether neither the suite nor any run says what success is.

    Some runs may have crashed, or have been reviewed.
    """
    source = "if(review IS NULL, success_source, before_review.success_source)"
    sql = f"{source} <> 'crash' OR version IS NOT NULL OR cardinality(acceptance) > 0"
    required = {name: each for name, each in suite.scores.items() if each.has_limit}
    deciding = replace(suite, prices={}, judge=None, scores=required)
    return deciding.is_empty and not table.value(f"bool_or({sql})")


def select_runs_to_open(table: ResultsTable) -> dict[Any, list[RunToOpen]]:
    """Return a few runs of each slice, the gravest first, and the most expensive among equals.

    Each concern gets one place before any gets a second, so that many errors hide no harm. Runs
    that are only expensive get the places that are left.
    """
    sql = f"""
        SELECT slice, position, concern, place, alike FROM (
            SELECT *, count(*) OVER peers AS alike, row_number() OVER (
                peers ORDER BY cost_usd DESC, input_tokens DESC, total_steps DESC, position) AS turn
            FROM (
                SELECT *, list_position(concerns, concern) AS place FROM (
                    SELECT *, least(list_min(concerns), own_concern) AS concern FROM (
                        SELECT slice, position, cost_usd, input_tokens, total_steps,
                            CASE WHEN coalesce(NOT review.passed, rating < 0)
                                THEN {Concern.RATING:d}
                                WHEN loops_detected > 0 THEN {Concern.LOOP:d}
                                ELSE {Concern.COST:d} END AS own_concern, [
                            CASE WHEN found.severity = 'error' THEN {Concern.ERROR:d}
                                WHEN list_contains(?::VARCHAR[], found.code) THEN {Concern.HARM:d}
                                WHEN list_contains(?::VARCHAR[], found.code) THEN {Concern.CRASH:d}
                            END FOR found IN findings] AS concerns
                        FROM cards)))
            WINDOW peers AS (PARTITION BY slice, concern))
        QUALIFY row_number() OVER (
            PARTITION BY slice ORDER BY concern = {Concern.COST:d}, turn, concern
        ) <= {MAX_RUNS_TO_OPEN}
        ORDER BY concern, turn
    """
    codes = [each.name for each in tally(table, "[found.code FOR found IN findings]")]
    harmful = [code for code in codes if is_harmful(code)]
    crashes = [code for code in codes if has_trait(code, Trait.CRASH)]
    rows = list(table.query(sql, harmful, crashes))
    cards = table.read_cards([row[1] for row in rows])
    runs = defaultdict(list)
    for (key, _, concern, place, alike), card in zip(rows, cards, strict=True):
        finding = card.findings[place - 1] if place else card.first_deviation
        runs[key].append(RunToOpen(card, Concern(concern), finding, alike))
    return dict(runs)


def tally(table: ResultsTable, list_sql: str) -> list[Tally]:
    """Count the items of a list that each card has, starting with the one in the most runs."""
    sql = f"""
        SELECT name, count(*) AS times, count(DISTINCT position) AS runs,
            arg_max(run_id, (coalesce(start_ns, 0), position))
        FROM (SELECT position, run_id, start_ns, unnest({list_sql}) AS name FROM cards)
        WHERE name IS NOT NULL
        GROUP BY name ORDER BY runs DESC, times DESC, name
    """
    return list(map(Tally._make, table.query(sql)))


def find_outliers(table: ResultsTable, column: str) -> Outliers | None:
    """Return the outliers in `cost_usd` or `duration_s`, if there are any.

    They lie beyond Tukey's fence on a logarithmic scale, since such amounts are always skewed.
    """
    sql = f"""
        SELECT count(*), arg_max(run_id, amount), max(amount), arg_max(exp(logs[2]), amount)
        FROM (SELECT run_id, {column} AS amount, labels['task_type'] AS task_type FROM cards)
        JOIN (
            SELECT labels['task_type'] AS its_type,
                quantile_cont(ln({column}), [0.25, 0.5, 0.75]) AS logs
            FROM cards WHERE {column} > 0 GROUP BY ALL HAVING count(*) >= {MIN_RUNS_FOR_OUTLIERS})
            ON task_type IS NOT DISTINCT FROM its_type
        WHERE amount > greatest(exp(logs[3] + 1.5 * (logs[3] - logs[1])),
            {MIN_OUTLIER_RATIO} * exp(logs[2]), exp(logs[2]) + {MIN_OUTLIER_EXCESS[column]})
    """
    (outliers,) = map(Outliers._make, table.query(sql))
    return outliers if outliers.runs else None
