"""The results table: one row per card, in DuckDB. Every figure on many runs is a query on it."""

from __future__ import annotations

import json
import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import chain, count, islice
from tempfile import TemporaryFile
from threading import Lock
from typing import Any, Final, NamedTuple, overload

import msgspec

from spangate.results.database import Database, derive_columns, encode_row
from spangate.scoring.card import Card
from spangate.scoring.cross_trial_findings import (
    TrialEntry,
    finalize_cards,
    finalize_entries,
    make_entries,
)
from spangate.scoring.grader import GradedRun
from spangate.stored_names import VERSION_LABELS

MAX_CARDS_IN_MEMORY: Final = 50_000  # about 100 MB
CARDS_PER_READ: Final = 2000

_ORIGIN_SQL: Final = ", ".join(f"labels['{label}']" for label in VERSION_LABELS)
# A card's features are only a column, so one table serves those who need them and those who do not.
_COLUMNS_SQL: Final = f"""
    * REPLACE (
        if(ends_with(json, ']}}'), split_part(json, ',"features":[', 1) || '}}', json) AS json),
    coalesce('case ' || case_id, 'run ' || position) AS case_key,
    nullif(concat_ws(' ', {_ORIGIN_SQL}), '') AS version
"""


class Expression(NamedTuple):
    """A piece of our own SQL, and the value of each `?` in it."""

    sql: str
    values: tuple[object, ...] = ()


_ALL_CARDS: Final = Expression("SELECT *, NULL AS slice FROM all_cards")
_table_numbers: Final = count()


class ResultsTable(Sequence[Card]):
    """A sequence of cards that SQL can filter, order and aggregate. Any thread may use it.

    There is a column for each field of `Card`, and these:

    - `position`: the card's place in the whole table, from 0.
    - `case_key`: equal for the trials of one case. A run with no case is a case of its own.
    - `version`: the runner's invocation, side and variant, or NULL.
    - `slice`: what `slice_by` or `slice_into` has grouped the card under, or else NULL.

    Each `sql` argument must be our own text. Users' text goes in `values`, one for each `?`.
    """

    def __init__(self, cards: Iterable[Card] | _Rows) -> None:
        """Hold these cards in memory. DuckDB does not start until the first query."""
        self._rows = cards if isinstance(cards, _Rows) else _Rows(list(cards))
        self._source = _ALL_CARDS  # the SELECT that gives these cards
        self._order = Expression("position")
        self.is_sliced = False
        self._known_positions: Sequence[int] | None = range(self._rows.count)

    @property
    def may_have_scores(self) -> bool:
        """Whether some card of the whole table has a score. If not, no query need look for one."""
        return self._rows.has_scores

    @classmethod
    def from_parquet(cls, content: bytes | memoryview) -> ResultsTable:
        """Return the table that `to_parquet` wrote, without loading its rows."""
        database = Database(spills=True)
        database.attach_parquet("all_cards", content)
        return cls(_Rows(None, database))

    def to_parquet(self) -> bytes:
        """Return all cards of the whole table as a file."""
        return self._rows.database.write_parquet("all_cards")

    def with_cards(self, cards: Sequence[Card]) -> ResultsTable:
        """Return a table of other cards, quickly if most of them are in this one.

        It takes over this table's database, so no other thread may be querying this one.
        """
        return ResultsTable(self._rows.hand_over(cards))

    def where(self, sql: str, *values: object) -> ResultsTable:
        """Return the cards that meet a condition. No query runs until they are needed."""
        selection = copy(self)
        source = self._source
        selection._source = Expression(
            f"SELECT * FROM ({source.sql}) WHERE {sql}", (*source.values, *values)
        )
        selection._known_positions = None
        return selection

    def order_by(self, sql: str, *values: object) -> ResultsTable:
        """Return the cards in another order. Ties keep the order that they have now."""
        selection = copy(self)
        selection._order = Expression(f"{sql}, {self._order.sql}", (*values, *self._order.values))
        selection._known_positions = None
        return selection

    def slice_by(self, expression: Expression) -> ResultsTable:
        """Return the same cards with `expression` in the column `slice`, to group them by.

        It may read the present `slice`, to divide that further. With `unnest`, it puts a card in
        several slices.
        """
        selection, source = copy(self), self._source
        selection._source = Expression(
            f"SELECT * EXCLUDE (slice), {expression.sql} AS slice FROM ({source.sql})",
            (*expression.values, *source.values),
        )
        selection.is_sliced = True
        return selection

    def slice_into(self, conditions: Sequence[Expression]) -> ResultsTable:
        """Return numbered slices that may overlap: slice 0 meets the first condition, and so on.

        Planning a query costs more than running it on a few thousand cards, so this is the quick
        way to figures on many selections.
        """
        if len(conditions) == 1:
            return self.where(conditions[0].sql, *conditions[0].values).slice_by(Expression("0"))
        # The conditions are evaluated once, into a table, and not again by every query.
        members = f"members_{next(_table_numbers)}"
        numbers = ", ".join(f"if({each.sql}, {n}, NULL)" for n, each in enumerate(conditions))
        select = f"SELECT position, unnest(list_distinct([{numbers}])) AS slice FROM cards"
        sql, values = self._bind(select, [value for each in conditions for value in each.values])
        list(self._rows.database.query(f"CREATE TABLE {members} AS {sql}", values))
        selection = copy(self)
        selection._source = Expression(f"SELECT * FROM all_cards JOIN {members} USING (position)")
        selection.is_sliced, selection._known_positions = True, None
        return selection

    def query(self, sql: str, *values: object) -> Iterator[tuple[Any, ...]]:
        """Yield the rows of a SELECT, in which these cards are the table `cards`."""
        return self._rows.database.query(*self._bind(sql, values))

    def value(self, sql: str, *values: object) -> Any:
        """Return one aggregate of these cards, such as `max(start_ns)`."""
        ((value,),) = self.query(f"SELECT {sql} FROM cards", *values)
        return value

    def list_positions(self) -> Sequence[int]:
        """Return the `position` of each of these cards, in their order."""
        if self._known_positions is None:
            sql, values = self._order
            rows = self.query(f"SELECT position FROM cards ORDER BY {sql}", *values)
            self._known_positions = array("I", chain.from_iterable(rows))
        return self._known_positions

    def read_cards(self, positions: Sequence[int]) -> list[Card]:
        """Return the cards that have these values of `position`."""
        return self._rows.read_cards(positions)

    def read_json(self) -> Iterator[list[str]]:
        """Yield each card as JSON, in batches, without encoding it again."""
        return map(self._rows.read_json, self._split_positions())

    def __len__(self) -> int:
        return len(self.list_positions())

    @overload
    def __getitem__(self, index: int) -> Card: ...
    @overload
    def __getitem__(self, index: slice) -> list[Card]: ...
    def __getitem__(self, index: int | slice) -> Card | list[Card]:
        positions = self.list_positions()
        if isinstance(index, slice):
            return self._rows.read_cards(positions[index])
        return self._rows.read_cards([positions[index]])[0]

    def __iter__(self) -> Iterator[Card]:
        return chain.from_iterable(map(self._rows.read_cards, self._split_positions()))

    def __reversed__(self) -> Iterator[Card]:
        for positions in reversed(self._split_positions()):
            yield from reversed(self._rows.read_cards(positions))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ResultsTable | list):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __copy__(self) -> ResultsTable:
        duplicate = ResultsTable(self._rows)
        vars(duplicate).update(vars(self))
        return duplicate

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the cards alone, as a database cannot be pickled."""
        return ResultsTable, (list(self),)

    def _bind(self, sql: str, values: Iterable[object]) -> Expression:
        """Put the definition of `cards` before a SELECT, and number the parameters of both."""
        numbers = count(1)
        whole = f"WITH cards AS NOT MATERIALIZED ({self._source.sql}) {sql}"
        numbered = re.sub(r"\?", lambda _: f"${next(numbers)}", whole)
        return Expression(numbered, (*self._source.values, *values))

    def _split_positions(self) -> list[Sequence[int]]:
        positions = self.list_positions()
        starts = range(0, len(positions), CARDS_PER_READ)
        return [positions[start : start + CARDS_PER_READ] for start in starts]


def as_table(cards: Iterable[Card]) -> ResultsTable:
    """Return the cards as a table, unless they are one already."""
    return cards if isinstance(cards, ResultsTable) else ResultsTable(cards)


def look_up_by_slice(values: Mapping[int, object], sql_type: str, key: str = "slice") -> Expression:
    """Return SQL for the value that belongs to a card's numbered slice, or NULL if none does."""
    listed = [values.get(number) for number in range(max(values, default=-1) + 1)]
    return Expression(f"(?::JSON::{sql_type}[])[{key} + 1]", (json.dumps(listed),))


def collect_cards(graded: Iterable[GradedRun], *, on_disk: bool = False) -> Sequence[Card]:
    """Return the finalized cards of runs that come in any order.

    Up to `MAX_CARDS_IN_MEMORY` are a list. More are sorted by DuckDB, and are a table on disk,
    as any number are with `on_disk`.
    """
    remaining = iter(graded)
    first = list(islice(remaining, MAX_CARDS_IN_MEMORY + 1))
    cards: Iterable[Card]
    if len(first) > MAX_CARDS_IN_MEMORY:
        entries = make_entries(chain((first.pop() for _ in range(len(first))), remaining))
        cards = finalize_entries(_sort_on_disk(entries))
    elif on_disk:
        cards = finalize_cards(first)
    else:
        return finalize_cards(first)
    database = Database(spills=True)
    _load_cards(cards, database)
    return ResultsTable(_Rows(None, database))


def _sort_on_disk(entries: Iterable[TrialEntry]) -> Iterator[TrialEntry]:
    """Sort the keys in DuckDB while the entries wait in a file.

    DuckDB cannot sort whole cards in little memory, as it merges 100,000 rows at a time.
    """
    database, decode = Database(spills=True), msgspec.json.Decoder(TrialEntry).decode
    columns = {"key": derive_columns(TrialEntry)["key"], "start": "BIGINT", "size": "BIGINT"}
    with TemporaryFile(prefix="spangate-") as file:
        rows = (
            {"key": entry.key, "start": file.tell(), "size": file.write(encode_row(entry))}
            for entry in entries
        )
        database.load("entries", columns, rows, "key, start, size")
        for start, size in database.query("SELECT start, size FROM entries ORDER BY key, start"):
            file.seek(start)
            yield decode(file.read(size))


class _Rows:
    """The cards that a table shares with every selection from it."""

    def __init__(self, cards: list[Card] | None, database: Database | None = None) -> None:
        """Take cards that are in a list, or else in a database."""
        self._cards, self._database, self._lock = cards, database, Lock()
        self.count: int = len(cards or ())
        if database:
            ((self.count,),) = database.query("SELECT count(*) FROM all_cards")

    @property
    def database(self) -> Database:
        """The database that holds the cards. A list is loaded into one on first use."""
        with self._lock:
            if self._database is None:
                database = Database(spills=False)
                _load_cards(self._cards or (), database)
                self._database = database
            return self._database

    @cached_property
    def has_scores(self) -> bool:
        """Whether some card has a score, known or not."""
        if self._cards is None:
            return any(
                self.database.query("SELECT 1 FROM all_cards WHERE cardinality(scores) > 0 LIMIT 1")
            )
        return any(card.scores for card in self._cards)

    def hand_over(self, cards: Sequence[Card]) -> _Rows:
        """Return rows for other cards, which reuse this database and the cards loaded into it."""
        rows = _Rows(list(cards))
        if self._cards is not None and self._database is not None:
            database, self._database = self._database, None
            _reload_cards(self._cards, cards, database)
            rows._database = database
        return rows

    def read_cards(self, positions: Sequence[int]) -> list[Card]:
        """Return the cards at these positions."""
        if self._cards is None:
            return list(map(msgspec.json.Decoder(Card).decode, self.read_json(positions)))
        return [self._cards[position] for position in positions]

    def read_json(self, positions: Sequence[int]) -> list[str]:
        """Return the JSON of the cards at these positions."""
        if not positions:
            return []
        # The range lets DuckDB skip whole blocks.
        sql = """
            SELECT position, json FROM all_cards
            WHERE position BETWEEN $1 AND $2 AND position IN (SELECT unnest($3::JSON::BIGINT[]))
        """
        listed = str(list(positions))
        found = dict(self.database.query(sql, [min(positions), max(positions), listed]))
        return [found[position] for position in positions]


def _load_cards(cards: Iterable[Card], database: Database) -> None:
    database.load("all_cards", derive_columns(Card), cards, _COLUMNS_SQL)


def _reload_cards(old: Sequence[Card], new: Sequence[Card], database: Database) -> None:
    """Replace the old cards by the new. Copying a row is far quicker than loading it again."""
    old_positions = {card.run_id: position for position, card in enumerate(old)}
    added: list[Card] = []
    sources = []  # for each new card, its position among the old cards followed by the added ones
    for card in new:
        source = old_positions.get(card.run_id)
        if source is None or old[source] != card:
            source = len(old) + len(added)
            added.append(card)
        sources.append(source)
    database.load(
        "added", derive_columns(Card), added, f"* REPLACE (position + {len(old)} AS position)"
    )
    sql = f"""
        CREATE OR REPLACE TABLE all_cards AS SELECT {_COLUMNS_SQL} FROM (
            SELECT card.* REPLACE (move.target AS position)
            FROM (SELECT * EXCLUDE (case_key, version) FROM all_cards UNION ALL FROM added) AS card
            JOIN (SELECT unnest($1::JSON::BIGINT[]) AS source, unnest(range($2)) AS target) AS move
                ON card.position = move.source)
    """
    list(database.query(sql, [str(sources), len(sources)]))
    database.drop("added")
