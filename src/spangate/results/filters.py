"""The filters of the report and the dashboard: by the value of a label, and by time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Final, TypeAlias

from spangate.results.dimensions import UNKNOWN_VALUE
from spangate.results.table import Expression, ResultsTable
from spangate.stored_names import LABELS, USUAL_LABELS

TIME_FILTER: Final = "time"
TIME_WINDOWS_S: Final = {"hour": 3600, "day": 86400, "week": 7 * 86400, "month": 30 * 86400}
MAX_CHOICES_PER_FILTER: Final = 100
MAX_VALUES_OF_OWN_LABEL: Final = 20  # a label with more is probably an id
MAX_OWN_LABELS: Final = 10
_MAX_CLOCK_SKEW_S: Final = 600  # a run from further in the future has a wrong time

# The usual labels are offered however many values they have. Our other labels never are.
_OUR_LABELS: Final = frozenset({*LABELS, "session"})

Filters: TypeAlias = Mapping[str, str]  # the chosen value, by the name of the filter


class TableFilters:
    """The filters that can narrow one table. A label with a `reserved` name is not among them.

    Time counts back from `now_ns` or, without it, from the newest run, so that an old file reads
    as it did when it was new.
    """

    def __init__(
        self, table: ResultsTable, reserved: Collection[str] = (), now_ns: int | None = None
    ) -> None:
        self._now_ns = now_ns
        self._table, self._reserved = table, {*reserved, TIME_FILTER}

    @cached_property
    def names(self) -> set[str]:
        """The name of every filter that `select` takes, whether or not it is worth offering."""
        return {*USUAL_LABELS, *self._label_values, TIME_FILTER}

    @cached_property
    def choices(self) -> dict[str, list[str]]:
        """The filters worth offering, each with its values, the commonest first.

        They are the usual labels, users' own labels that have few values, and the time windows,
        each only if it would narrow the table.
        """
        varied = {name: values for name, values in self._label_values.items() if len(values) > 1}
        own = [
            name
            for name, values in varied.items()
            if name not in _OUR_LABELS and len(values) <= MAX_VALUES_OF_OWN_LABEL
        ]
        labels = [*filter(varied.get, USUAL_LABELS), *own[:MAX_OWN_LABELS]]
        choices = {name: varied[name] for name in labels}
        oldest_ns, newest_ns = self._time_range_ns
        windows = [
            name
            for name in TIME_WINDOWS_S
            for start_ns, end_ns in [self._get_window_ns(name)]
            if newest_ns and (start_ns > oldest_ns or end_ns < newest_ns)
        ]
        if windows:
            choices[TIME_FILTER] = windows
        return choices

    def select(self, selections: Sequence[Filters]) -> ResultsTable:
        """Return the table with a numbered slice for each selection: the runs that pass it."""
        return self._table.slice_into([self._to_condition(filters) for filters in selections])

    def list_passing_runs(self) -> dict[tuple[str, str], list[int]]:
        """Return the positions of the runs that pass each of `choices`, by name and value."""
        passing: dict[tuple[str, str], list[int]] = {}
        for name, values in self.choices.items():
            slices = self.select([{name: value} for value in values])
            found = dict(slices.query("SELECT slice, list(position) FROM cards GROUP BY slice"))
            passing |= {(name, value): found.get(n, []) for n, value in enumerate(values)}
        return passing

    @cached_property
    def _label_values(self) -> dict[str, list[str]]:
        """The commonest values of each label, with `UNKNOWN_VALUE` for the runs that lack it."""
        sql = """
            SELECT name, sum(runs), list((value, runs) ORDER BY runs DESC, first)[:?]
            FROM (
                SELECT label.key AS name, label.value AS value, count(*) AS runs,
                    min(position) AS first
                FROM (SELECT position, unnest(map_entries(labels)) AS label FROM cards)
                GROUP BY ALL)
            GROUP BY name ORDER BY name
        """
        values = {}
        for name, labeled_runs, commonest in self._table.query(sql, MAX_CHOICES_PER_FILTER):
            runs = Counter(dict(commonest))
            runs += Counter({UNKNOWN_VALUE: len(self._table) - labeled_runs})
            values[name] = [value for value, _ in runs.most_common(MAX_CHOICES_PER_FILTER)]
        return {name: each for name, each in values.items() if name not in self._reserved}

    @cached_property
    def _time_range_ns(self) -> tuple[int, int]:
        oldest_ns, newest_ns = self._table.value("[min(start_ns), max(start_ns)]")
        return oldest_ns or 0, newest_ns or 0

    def _get_window_ns(self, window: str) -> tuple[int, int]:
        now_ns = self._now_ns or self._time_range_ns[1]
        return now_ns - TIME_WINDOWS_S[window] * 10**9, now_ns + _MAX_CLOCK_SKEW_S * 10**9

    def _to_condition(self, filters: Filters) -> Expression:
        parts, values = ["true"], list[object]()
        for name, value in filters.items():
            if name != TIME_FILTER:
                label = select_label(name)
                parts.append(f"{label.sql} = ?")
                values += [*label.values, value]
            elif value in TIME_WINDOWS_S:
                parts.append("start_ns BETWEEN {} AND {}".format(*self._get_window_ns(value)))
            else:
                parts.append("false")
        return Expression(" AND ".join(parts), tuple(values))


def select_label(name: str) -> Expression:
    """Return the SQL for a card's value of exactly this label."""
    return Expression(f"coalesce(labels[?], '{UNKNOWN_VALUE}')", (name,))
