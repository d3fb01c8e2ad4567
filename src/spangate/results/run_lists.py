"""Lists of runs for the report, and their search and sorting.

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


# What each column of a list sorts by. Cases are in their natural order in the table.
SORT_SQL: Final = {
    "verdict": "CASE passed WHEN false THEN 0 WHEN true THEN 2 ELSE 1 END",
    "run": "if(case_id IS NULL, lower(coalesce(goal, run_id)), format(' {:010d}', position))",
    "deviation": "first_deviation.code",
    "model": "models[1]",
    "rating": "rating",
    "steps": "total_steps",
    "cost": "cost_usd",
    "duration": "duration_s",
    "start": "start_ns",
}
_SEARCHED_TEXT_SQL: Final = """
    lower(concat_ws(' ', run_id, case_id, goal, answer, comment, review.note, source_file,
        first_deviation.code, first_deviation.message, array_to_string(models, ' '),
        array_to_string(map_keys(calls_by_tool), ' '),
        array_to_string([l.value FOR l IN map_entries(labels) IF l.key <> 'fingerprints'], ' ')))
"""
# A trial of `spangate run` is a whole conversation, and two tenants may use one id.
_SESSION_SQL: Final = "if(version IS NULL, labels['session'], NULL)"
_SESSION_KEY_SQL: Final = f"{_SESSION_SQL} || chr(9) || coalesce(labels['tenant'], '')"
_BY_SESSION_SQL: Final = f"""
    coalesce(if(session IS NULL, start_ns, max(start_ns) OVER (PARTITION BY slice, session)), 0)
        DESC, session, {NEWEST_FIRST_SQL}
"""


class _ListKind(NamedTuple):
    name_sql: str  # which lists a card is in; NULL for none
    order_sql: str = _BY_SESSION_SQL


LIST_KINDS: Final = {
    "all": _ListKind("''"),
    "case": _ListKind("nullif(case_id, '')", "position"),
    "turns": _ListKind(_SESSION_SQL, "session, start_ns"),
    "verdict": _ListKind("if(passed, 'passed', if(NOT passed, 'failed', 'unknown'))"),
    "rated": _ListKind("CASE WHEN rating < 0 THEN 'bad' WHEN rating > 0 THEN 'good' END"),
    "layer": _ListKind(LAYER_SQL),
    "first": _ListKind("first_deviation.code"),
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

    `kind` is one of `LIST_KINDS`. The one list of the kind "all" has the name "".
    """
    name_sql, order_sql = LIST_KINDS[kind]
    sql = f"""
        SELECT slice, name, position
        FROM (
            SELECT slice, position, start_ns, first_deviation, {_SESSION_KEY_SQL} AS session,
                {name_sql} AS name
            FROM cards)
        WHERE name IS NOT NULL ORDER BY slice, name, {order_sql}, position
    """
    lists: defaultdict[Any, dict[str, Sequence[int]]] = defaultdict(dict)
    for (key, name), rows in groupby(table.query(sql), itemgetter(0, 1)):
        lists[key][name] = array("I", map(itemgetter(2), rows))
    return dict(lists)


def read_searched_texts(table: ResultsTable) -> dict[int, str]:
    """Return what a search looks at in each run, in lower case, by position."""
    return dict(table.query(f"SELECT position, {_SEARCHED_TEXT_SQL} FROM cards"))


def search_runs(table: ResultsTable, text: str) -> set[int]:
    """Return the positions of the runs whose cards hold every word of a text."""
    sql = f"""
        SELECT position FROM (SELECT position, {_SEARCHED_TEXT_SQL} AS text FROM cards)
        WHERE {" AND ".join(["true", *["contains(text, lower(?))"] * len(text.split())])}
    """
    return {position for (position,) in table.query(sql, *text.split())}


def rank_runs(table: ResultsTable, column: str) -> dict[int, int]:
    """Return each run's rank in one of `SORT_SQL`, by position. An unknown value has none."""
    sql = f"""
        SELECT position, dense_rank() OVER (ORDER BY value)
        FROM (SELECT position, {SORT_SQL[column]} AS value FROM cards) WHERE value IS NOT NULL
    """
    return dict(table.query(sql))


def list_sessions(table: ResultsTable) -> list[list[str]]:
    """Return the run ids of each session that has several turns, the oldest turn first."""
    sql = f"""
        SELECT list(run_id ORDER BY start_ns, position)
        FROM (SELECT *, {_SESSION_KEY_SQL} AS session FROM cards)
        WHERE session IS NOT NULL GROUP BY session HAVING count(*) > 1
    """
    return [run_ids for (run_ids,) in table.query(sql)]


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
