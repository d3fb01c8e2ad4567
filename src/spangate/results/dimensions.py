"""What runs can be sliced by: a label, a period, a mechanism, a rating, a case or a version."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Final, TypeVar

from spangate.results.table import Expression, ResultsTable, as_table
from spangate.scoring.card import Card

T = TypeVar("T")

UNKNOWN_VALUE: Final = "(unknown)"  # of the runs that have no value for a dimension
MECHANISMS: Final = ("memory_recall", "reflection", "conflict_correction", "code_execution")

_START_SQL: Final = "make_timestamp(start_ns // 1000)"
_BUILT_IN_SQL: Final = {
    "case": "case_id",
    "case_id": "case_id",
    "trial": "trial::VARCHAR",
    "version": "version",
    "rating": "CASE sign(rating) WHEN -1 THEN 'bad' WHEN 0 THEN 'neutral' WHEN 1 THEN 'good' END",
    "hour": f"strftime({_START_SQL}, '%Y-%m-%d %H:00')",
    "day": f"strftime({_START_SQL}, '%Y-%m-%d')",
    "week": f"strftime({_START_SQL}, '%G-W%V')",
    **{
        name: f"CASE has_{name} WHEN true THEN 'on' WHEN false THEN 'off' END"
        for name in MECHANISMS
    },
}
BY_VERSION: Final = Expression("coalesce(version, ?)", (UNKNOWN_VALUE,))


def to_expression(dimension: str) -> Expression:
    """Return the SQL for a card's value of a dimension. A label wins over a built-in name."""
    name = dimension.lower().replace("-", "_").removeprefix("has_")
    sql = f"coalesce(labels[?], labels[?], {_BUILT_IN_SQL.get(name, 'NULL')}, ?)"
    return Expression(sql, (dimension, name, UNKNOWN_VALUE))


def order_slices(slices: Mapping[str, T]) -> dict[str, T]:
    """Return the slices in order of their values, with the unknown one last."""
    return dict(sorted(slices.items(), key=lambda item: (item[0] == UNKNOWN_VALUE, item[0])))


def list_varied_mechanisms(table: ResultsTable) -> list[str]:
    """Return the mechanisms that are not the same, on, off or unknown, in all runs."""
    columns = ", ".join(f"has_{name}" for name in MECHANISMS)
    rows = list(table.query(f"SELECT DISTINCT {columns} FROM cards"))
    return [name for n, name in enumerate(MECHANISMS) if len({row[n] for row in rows}) > 1]


def select_newest_version(cards: Iterable[Card]) -> ResultsTable:
    """Return the newest candidate's cards if any case ran under several versions, or else all.

    The variants of one `run --vary` are equally new.
    """
    table = as_table(cards)
    if table.value("count(DISTINCT [case_id, version]) = count(DISTINCT [case_id])"):
        return table
    origin = "concat_ws(' ', labels['invocation'], labels['side'])"
    ((newest,),) = table.query(f"""
        SELECT {origin} FROM cards
        ORDER BY labels['side'] IS NOT DISTINCT FROM 'baseline',
            coalesce(start_ns, 0) DESC, position
        LIMIT 1
    """)
    return table.where(f"{origin} = ?", newest)
