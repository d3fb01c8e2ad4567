"""Lists of runs for the report: all of them, or those of one case, code, layer or verdict.

A list holds positions in the table, so that only the cards on one page of it need to be read.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, Final, NamedTuple

from spangate.results.breakdowns import LAYER_SQL
from spangate.results.table import ResultsTable

NEWEST_FIRST_SQL: Final = "coalesce(start_ns, 0) DESC"


class _ListKind(NamedTuple):
    name_sql: str  # which lists a card is in; NULL for none
    order_sql: str = NEWEST_FIRST_SQL


_KINDS: Final = {
    "all": _ListKind("''"),
    "case": _ListKind("nullif(case_id, '')", "position"),
    "verdict": _ListKind("if(passed, 'passed', if(NOT passed, 'failed', 'unknown'))"),
    "layer": _ListKind(LAYER_SQL),
    # The runs that first went wrong with a code come before those that only show it.
    "code": _ListKind(
        "unnest(list_distinct([finding.code FOR finding IN findings]))",
        f"first_deviation.code IS DISTINCT FROM name, {NEWEST_FIRST_SQL}",
    ),
}


class TrialOutcome(NamedTuple):
    """What it takes to tell whether a case is flaky, about one of its trials."""

    case_id: str
    trial: int | None
    passed: bool | None
    critical: bool


def list_runs(table: ResultsTable, kind: str) -> dict[Any, dict[str, Sequence[int]]]:
    """Return the positions in each list of one kind, by slice and by the name of the list.

    `kind` is "case", "code", "layer", "verdict" or "all", whose one list has the name "".
    """
    name_sql, order_sql = _KINDS[kind]
    sql = f"""
        SELECT slice, name, position
        FROM (SELECT slice, position, start_ns, first_deviation, {name_sql} AS name FROM cards)
        WHERE name IS NOT NULL ORDER BY slice, name, {order_sql}, position
    """
    lists: defaultdict[Any, dict[str, Sequence[int]]] = defaultdict(dict)
    for (key, name), rows in groupby(table.query(sql), itemgetter(0, 1)):
        lists[key][name] = array("I", map(itemgetter(2), rows))
    return dict(lists)


def list_trials(table: ResultsTable) -> dict[Any, list[TrialOutcome]]:
    """Return the outcome of every run that has a case, by slice, in order of case and trial."""
    sql = """
        SELECT slice, case_id, trial, passed, critical FROM cards
        WHERE case_id <> '' ORDER BY slice, position
    """
    return {
        key: [TrialOutcome(*row[1:]) for row in rows]
        for key, rows in groupby(table.query(sql), itemgetter(0))
    }


def index_runs(table: ResultsTable) -> dict[str, int]:
    """Return the position of each run, by its id."""
    return dict(table.query("SELECT run_id, position FROM cards ORDER BY position"))


def interleave_failures(table: ResultsTable) -> ResultsTable:
    """Return the cards with bisected runs first, passes last, and each first deviation in turn.

    However few are taken from the front, they show as many kinds of failure as they can.
    """
    turn_sql = f"""
        row_number() OVER (
            PARTITION BY passed, first_deviation.code ORDER BY {NEWEST_FIRST_SQL}, position)
    """
    return table.order_by(f"decisive_step IS NULL, passed IS TRUE, {turn_sql}, {NEWEST_FIRST_SQL}")
