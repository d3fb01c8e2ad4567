"""The full tier of a row group, to an Arrow table and back."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, Final

import pyarrow as pa

from spangate.message_history import History, ThreadSlice
from spangate.store import tiers
from spangate.store.parquet import tables as columns


def _list_of(kind: pa.DataType) -> pa.DataType:
    return pa.list_(pa.field("element", kind))


# The row that first needs a thread holds all of it, in `messages`. A `history` is a list of
# [ROW, START, STOP]: slices of those. Only a row that has one gives its ids, to find it by.
SCHEMA: Final = pa.schema(
    [
        *map(columns.SCHEMA.field, (*tiers.FULL_COLUMNS, "trace_id", "span_id")),
        ("history", _list_of(_list_of(pa.int64()))),
        ("messages", _list_of(pa.dictionary(pa.int64(), pa.string()))),
    ],
    metadata=columns.SCHEMA.metadata,
)
OPTIONS: Final = {
    "compression": "zstd",
    "use_dictionary": ["messages.list.element"],  # so a message in two threads is stored once
    "dictionary_pagesize_limit": 2**30,
    "write_statistics": False,
    "write_page_checksum": True,
}


def blank_table(rows: int) -> pa.Table:
    """Return the table for a row group in which nothing was cut."""
    return pa.Table.from_arrays([pa.nulls(rows, kind) for kind in SCHEMA.types], schema=SCHEMA)


def to_table(rows: Sequence[tiers.Row], first_row: int) -> pa.Table:
    """Return the table for a row group that starts at this row of its file."""
    *texts, histories = zip(*(whole for _, whole in rows), strict=True)
    added: list[list[Any]] = [[None] * len(rows) for _ in range(4)]
    traces, spans, slices, messages = added
    places: dict[int, tuple[int, int]] = {}  # by thread: the row that holds it, and where
    for row, history in enumerate(histories):
        if history is None:
            continue
        traces[row], spans[row] = rows[row][0].trace_id, rows[row][0].span_id
        slices[row], messages[row] = [], []
        for thread, start, stop in history.slices:
            if id(thread) not in places:
                places[id(thread)] = first_row + row, len(messages[row])
                messages[row] += thread
            holder, offset = places[id(thread)]
            slices[row].append((holder, offset + start, offset + stop))
    arrays = map(columns.to_array, [*texts, *added], SCHEMA.types)
    return pa.Table.from_arrays(list(arrays), schema=SCHEMA)


def histories_in(
    table: pa.Table, first_row: int, rows: Sequence[int] | None = None
) -> list[History | None]:
    """Return the history of each row, or of those in `rows`."""
    rows = range(table.num_rows) if rows is None else rows
    if "history" not in table.column_names or table["history"].null_count == table.num_rows:
        return [None] * len(rows)
    all_slices, all_messages = table["history"].to_pylist(), table["messages"].combine_chunks()
    texts: dict[int, str] = {}  # by their number in the row group's dictionary
    size = 0

    @cache
    def thread(row: int) -> list[str]:
        nonlocal size
        listed = all_messages[row - first_row].values
        numbers, dictionary = listed.indices.to_pylist(), listed.dictionary
        for number in set(numbers).difference(texts):
            texts[number] = dictionary[number].as_py()
            size += len(texts[number])
        return list(map(texts.__getitem__, numbers))

    def history(bounds: list[list[int]]) -> History:
        before = size
        slices = [ThreadSlice(thread(row), start, stop) for row, start, stop in bounds]
        return History(slices, size - before)

    return [history(all_slices[row]) if all_slices[row] else None for row in rows]
