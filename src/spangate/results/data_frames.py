"""Turns cards into an Arrow table or a pandas data frame, with one row for each run."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Final

import pyarrow as pa

from spangate.errors import require_extra
from spangate.results.database import derive_columns
from spangate.scoring.card import Card

_CARDS_PER_BATCH: Final = 20_000
_ARROW_TYPES: Final = {
    "VARCHAR": pa.string(),
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "BOOLEAN": pa.bool_(),
    "VARCHAR[]": pa.list_(pa.string()),
}
# The fields of a card that are columns as they are.
_PLAIN_FIELDS: Final = {
    name: _ARROW_TYPES[sql]
    for name, sql in derive_columns(Card, with_optional=False).items()
    if sql in _ARROW_TYPES
}
# The fields that get a column for each of their keys, named FIELD.KEY.
_MAPPINGS: Final = {
    "scores": pa.float64(),
    "labels": pa.string(),
    "acceptance": pa.bool_(),
    "score_reasons": pa.string(),
}
_FIRST_COLUMNS: Final = ("run_id", "case_id", "trial", "passed")


def build_arrow_table(cards: Sequence[Card]) -> pa.Table:
    """Return the cards as a table. A score or label is under its own name, unless that is taken."""
    starts = range(0, len(cards) or 1, _CARDS_PER_BATCH)
    batches = (_convert(cards[start : start + _CARDS_PER_BATCH]) for start in starts)
    table = pa.concat_tables(batches, promote_options="default")
    names = table.column_names
    columns = {name: table[name] for name in _FIRST_COLUMNS}
    for prefix in ("scores.", "labels."):
        for name in sorted(name for name in names if name.startswith(prefix)):
            short = name.removeprefix(prefix)
            columns[name if short in names or short in columns else short] = table[name]
    rest = (name for name in names if not name.startswith(("scores.", "labels.")))
    return pa.table(columns | {name: table[name] for name in rest})


def build_data_frame(cards: Sequence[Card]) -> Any:
    """Return that table in pandas, where counts and verdicts keep their types despite nulls."""
    require_extra("pandas", "pandas")
    import pandas as pd

    types = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    return build_arrow_table(cards).to_pandas(types_mapper=types.get)


def _convert(cards: Sequence[Card]) -> pa.Table:
    columns = {
        name: pa.array(list(map(attrgetter(name), cards)), arrow_type)
        for name, arrow_type in _PLAIN_FIELDS.items()
    }
    columns["start"] = columns["start_ns"].cast(pa.timestamp("ns", "UTC"))
    firsts = [card.first_deviation for card in cards]
    columns["first_deviation"] = pa.array([each and each.code for each in firsts], pa.string())
    columns["first_deviation_step"] = pa.array([each and each.step for each in firsts], pa.int64())
    codes = [[finding.code for finding in card.findings] for card in cards]
    columns["findings"] = pa.array(codes, pa.list_(pa.string()))
    for field, arrow_type in _MAPPINGS.items():
        mappings = list(map(attrgetter(field), cards))
        for key in sorted(set().union(*mappings)):
            values = [mapping.get(key) for mapping in mappings]
            if field == "score_reasons":  # a user's text may hold half a surrogate pair
                values = [value and value.encode(errors="replace") for value in values]
            columns[f"{field}.{key}"] = pa.array(values, arrow_type)
    return pa.table(columns)
