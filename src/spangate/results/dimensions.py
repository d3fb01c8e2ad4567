"""What runs can be sliced and filtered by: a label, a period, a mechanism, a case or a version."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Final, TypeVar

from spangate.conventions import LABELS
from spangate.results.table import Expression, ResultsTable, as_table
from spangate.scoring.card import Card

T = TypeVar("T")

UNKNOWN_VALUE: Final = "(unknown)"  # of the runs that have no value for a dimension
MECHANISMS: Final = ("memory_recall", "reflection", "conflict_correction", "code_execution")

TIME: Final = "time"  # the filter whose values are these windows
TIME_WINDOWS_S: Final = {"hour": 3600, "day": 86400, "week": 7 * 86400, "month": 30 * 86400}
MAX_VALUES_OF_USER_FILTER: Final = 20  # a label with more is likely an id
_USUAL_FILTERS: Final = (
    "task_type",
    "model",
    "prompt_version",
    "tool_version",
    "tenant",
    "difficulty",
)
# Our other labels, and the names that a page's address uses for something else.
_NO_FILTERS: Final = frozenset(
    {*LABELS, "session", TIME, "case", "code", "layer", "verdict", "page", "sort", "id", "step"}
)

_START_SQL: Final = "make_timestamp(start_ns // 1000)"
_BUILT_IN_SQL: Final = {
    "case": "case_id",
    "case_id": "case_id",
    "trial": "trial::VARCHAR",
    "version": "version",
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


def where_dimension(table: ResultsTable, dimension: str, value: str) -> ResultsTable:
    """Return the cards that have this value of a dimension."""
    sql, values = to_expression(dimension)
    return table.where(f"{sql} = ?", *values, value)


def count_values(table: ResultsTable, dimension: str) -> dict[str, int]:
    """Return the number of runs with each value of a dimension, the commonest first."""
    sql = "SELECT slice, count(*) FROM cards GROUP BY slice ORDER BY count(*) DESC, slice"
    return dict(table.slice_by(to_expression(dimension)).query(sql))


def split_by(cards: Iterable[Card], dimension: str) -> dict[str, ResultsTable]:
    """Return the cards that have each value of a dimension, in order of the values."""
    table = as_table(cards)
    values = count_values(table, dimension)
    return order_slices({value: where_dimension(table, dimension, value) for value in values})


def order_slices(slices: Mapping[str, T]) -> dict[str, T]:
    """Return the slices in order of their values, with the unknown one last."""
    return dict(sorted(slices.items(), key=lambda item: (item[0] == UNKNOWN_VALUE, item[0])))


def select_newest_version(cards: Iterable[Card]) -> ResultsTable:
    """Return the newest candidate's cards if any case ran under several versions, or else all."""
    table = as_table(cards)
    if table.value("count(DISTINCT [case_id, version]) = count(DISTINCT [case_id])"):
        return table
    ((newest,),) = table.query("""
        SELECT version FROM cards
        ORDER BY labels['side'] IS NOT DISTINCT FROM 'baseline',
            coalesce(start_ns, 0) DESC, position
        LIMIT 1
    """)
    return table.where("version IS NOT DISTINCT FROM ?", newest)


def list_filter_choices(table: ResultsTable) -> dict[str, list[str]]:
    """Return the filters that would narrow the cards, each with its values, the commonest first.

    These are the usual labels, users' own labels that have few values, and the time windows.
    """
    sql = """
        SELECT label.key, count(DISTINCT label.value)
        FROM (SELECT unnest(map_entries(labels)) AS label FROM cards) GROUP BY ALL ORDER BY ALL
    """
    sizes = dict(table.query(sql))
    names = [name for name in _USUAL_FILTERS if name in sizes] + [
        name
        for name, size in sizes.items()
        if name not in _NO_FILTERS and size <= MAX_VALUES_OF_USER_FILTER
    ]
    sql = "SELECT slice FROM cards GROUP BY slice ORDER BY count(*) DESC, min(position)"
    choices = {}
    for name in names:
        values = [value for (value,) in table.slice_by(to_expression(name)).query(sql)]
        if len(values) > 1:
            choices[name] = values
    extent_ns = table.value("max(start_ns) - min(start_ns)") or 0
    if windows := [name for name, width in TIME_WINDOWS_S.items() if width * 10**9 < extent_ns]:
        choices[TIME] = windows
    return choices


def apply_filters(table: ResultsTable, filters: Mapping[str, str]) -> ResultsTable:
    """Return the cards that pass every filter.

    Time counts back from the newest run, so that an old file reads as it did when it was new.
    """
    selection = table
    for name, value in filters.items():
        if name != TIME:
            selection = where_dimension(selection, name, value)
        elif value in TIME_WINDOWS_S:
            since_ns = (table.value("max(start_ns)") or 0) - TIME_WINDOWS_S[value] * 10**9
            selection = selection.where("start_ns >= ?", since_ns)
        else:
            selection = selection.where("false")
    return selection


# TEMP: all below goes when the report, the gate and compare have moved.
from collections.abc import Iterator, Sequence  # noqa

sliced, newest_version, FILTERS = split_by, select_newest_version, (*_USUAL_FILTERS, TIME)


class Selector:
    def __init__(self, cards: Sequence[Card]) -> None:
        self._table = as_table(cards)

    @property
    def choices(self) -> dict[str, list[str]]:
        return {k: v for k, v in list_filter_choices(self._table).items() if k in FILTERS}

    @property
    def span_ns(self) -> tuple[int, int] | None:
        first, last = self._table.value("[min(start_ns), max(start_ns)]")
        return None if first is None else (first, last)

    def select(self, filters: Mapping[str, str]) -> Sequence[Card]:
        return apply_filters(self._table, filters)

    def split(
        self, cards: Sequence[Card], name: str, values: Sequence[str]
    ) -> Iterator[tuple[int, str, Sequence[Card]]]:
        own = set(map(id, cards))
        for place, value in enumerate(values):
            if found := [card for card in self.select({name: value}) if id(card) in own]:
                yield place, value, found
