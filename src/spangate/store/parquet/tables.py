"""Converts spans to Arrow tables and back, a column at a time. The schemas derive from `Span`."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate, chain, islice, repeat
from typing import Any, Final

import numpy as np
import pyarrow as pa
from msgspec import NODEFAULT, inspect, structs

from spangate.message_history import History, ThreadSlice
from spangate.store.layout import COLUMNS, FORMAT, FORMAT_KEY
from spangate.store.tiers import FULL_COLUMNS, TieredSpan
from spangate.trajectory import Span


def _to_list_type(item: pa.DataType) -> pa.DataType:
    return pa.list_(pa.field("element", item))


def _to_arrow_type(python_type: inspect.Type) -> pa.DataType:
    match python_type:
        case inspect.UnionType(types=[known, inspect.NoneType()]):
            return _to_arrow_type(known)
        case inspect.VarTupleType(item_type=item):
            return _to_list_type(_to_arrow_type(item))
        case inspect.StrType() | inspect.LiteralType():
            return pa.string()
        case inspect.IntType():
            return pa.int64()
        case inspect.FloatType():
            return pa.float64()
        case inspect.BoolType():
            return pa.bool_()
    raise TypeError(f"no column type for {python_type}")


_FIELDS: Final = structs.fields(Span)
_DEFAULTS: Final = {f.name: None if f.default is NODEFAULT else f.default for f in _FIELDS}
_CONVERSION_ERRORS: Final = (TypeError, AttributeError, OverflowError, UnicodeError)

SCHEMA: Final = pa.schema(
    [(f.name, _to_arrow_type(inspect.type_info(f.type))) for f in _FIELDS if f.name in COLUMNS],
    metadata={FORMAT_KEY: str(FORMAT)},
)
# The first row that needs a thread of messages holds all of it, in `messages`. A `history` is a
# list of [ROW, START, STOP]: slices of those. Only a row with a history has its ids filled in.
FULL_SCHEMA: Final = pa.schema(
    [
        *map(SCHEMA.field, (*FULL_COLUMNS, "trace_id", "span_id")),
        ("history", _to_list_type(_to_list_type(pa.int64()))),
        ("messages", _to_list_type(pa.dictionary(pa.int64(), pa.string()))),
    ],
    metadata=SCHEMA.metadata,
)


def to_table(spans: Sequence[Span]) -> pa.Table:
    """Return a table of `SCHEMA` with a row for each span."""
    values = dict(zip(_DEFAULTS, zip(*map(structs.astuple, spans), strict=True), strict=False))
    arrays = [to_array(values.get(field.name, ()), field.type) for field in SCHEMA]
    return pa.Table.from_arrays(arrays, schema=SCHEMA)


def to_spans(table: pa.Table) -> list[Span]:
    """Return a span for each row. A column that the table lacks reads as its default."""
    present = set(table.column_names)
    columns = [
        _to_values(table[name]) if name in present else repeat(default)
        for name, default in _DEFAULTS.items()
    ]
    return list(islice(map(Span, *columns), table.num_rows))


def to_full_table(rows: Sequence[TieredSpan], first_row: int) -> pa.Table:
    """Return the table of `FULL_SCHEMA` for a row group that starts at this row of its file."""
    *texts, histories = zip(*(full for _, full in rows), strict=True)
    extra: list[list[Any]] = [[None] * len(rows) for _ in range(4)]
    trace_ids, span_ids, slices, messages = extra
    locations: dict[int, tuple[int, int]] = {}  # by `id(thread)`: its row, and its offset there
    for row, history in enumerate(histories):
        if history is None:
            continue
        trace_ids[row], span_ids[row] = rows[row][0].trace_id, rows[row][0].span_id
        slices[row], messages[row] = [], []
        for thread, start, stop in history.slices:
            if id(thread) not in locations:
                locations[id(thread)] = first_row + row, len(messages[row])
                messages[row] += thread
            thread_row, offset = locations[id(thread)]
            slices[row].append((thread_row, offset + start, offset + stop))
    arrays = map(to_array, [*texts, *extra], FULL_SCHEMA.types)
    return pa.Table.from_arrays(list(arrays), schema=FULL_SCHEMA)


def to_histories(
    full_table: pa.Table, first_row: int, rows: Sequence[int] | None = None
) -> list[History | None]:
    """Return the history of each row of a full tier's row group, or of those in `rows`."""
    rows = range(full_table.num_rows) if rows is None else rows
    has_column = "history" in full_table.column_names  # format 1 has none
    if not has_column or full_table["history"].null_count == full_table.num_rows:
        return [None] * len(rows)
    all_slices = full_table["history"].to_pylist()
    all_messages = full_table["messages"].combine_chunks()
    texts: dict[int, str] = {}  # by their number in the row group's dictionary
    size = 0

    @cache
    def read_thread(row: int) -> list[str]:
        nonlocal size
        messages = all_messages[row - first_row].values
        numbers, dictionary = messages.indices.to_pylist(), messages.dictionary
        for number in set(numbers).difference(texts):
            texts[number] = dictionary[number].as_py()
            size += len(texts[number])
        return list(map(texts.__getitem__, numbers))

    def read_history(bounds: list[list[int]]) -> History:
        size_before = size
        slices = [ThreadSlice(read_thread(row), start, stop) for row, start, stop in bounds]
        return History(slices, size - size_before)

    return [read_history(all_slices[row]) if all_slices[row] else None for row in rows]


def to_array(values: Sequence[Any], arrow_type: pa.DataType) -> pa.Array:
    """Return an array like `pa.array`, which takes 0.3 s to import pandas if that is installed.

    A value that does not fit the type becomes null, so that it cannot cost a whole file of spans.
    """
    try:
        return _build_array(values, arrow_type)
    except _CONVERSION_ERRORS:
        return _build_array(list(_null_invalid(values, arrow_type)), arrow_type)


def _to_values(column: pa.ChunkedArray) -> Iterable[Any]:
    # Most columns hold one value throughout, which the spans can then share.
    if len(column) > 1 and (column.null_count == len(column) or column[1:].equals(column[:-1])):
        (value,) = _to_values(column[:1])
        return repeat(value)
    values: list[Any] = column.to_pylist()
    return [tuple(items or ()) for items in values] if pa.types.is_list(column.type) else values


def _null_invalid(values: Iterable[Any], arrow_type: pa.DataType) -> Iterator[Any]:
    for value in values:
        try:
            _build_array([value], arrow_type)
        except _CONVERSION_ERRORS:
            value = None
        yield value


def _build_array(values: Sequence[Any], arrow_type: pa.DataType) -> pa.Array:
    """Lay the values out in buffers, as Arrow's columnar format specifies."""
    # `all` is much quicker than `count` on a column of texts, which usually has no nulls.
    nulls = 0 if all(values) else values.count(None)
    if nulls == len(values):
        return pa.nulls(nulls, arrow_type)
    if pa.types.is_dictionary(arrow_type):
        numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
        indices = to_array([numbers[value] for value in values], arrow_type.index_type)
        dictionary = to_array(list(numbers), arrow_type.value_type)
        return pa.DictionaryArray.from_arrays(indices, dictionary)
    children = None
    if pa.types.is_string(arrow_type):
        texts = ["" if value is None else value for value in values] if nulls else values
        joined = "".join(texts)
        data = [
            _pack_offsets(texts if joined.isascii() else map(str.encode, texts)),
            joined.encode(),
        ]
    elif pa.types.is_list(arrow_type):
        lists = [value or () for value in values] if nulls else values
        items = list(chain.from_iterable(filter(None, lists)))
        data = [_pack_offsets(lists) if items else bytes(4 * len(lists) + 4)]
        children = [to_array(items, arrow_type.value_type)]
    elif pa.types.is_boolean(arrow_type):
        data = [_pack_bits(values)]
    else:
        filled = [value or 0 for value in values] if nulls else values
        data = [array("q" if pa.types.is_integer(arrow_type) else "d", filled)]
    validity = pa.py_buffer(_pack_bits([value is not None for value in values])) if nulls else None
    buffers = [validity, *map(pa.py_buffer, data)]
    return pa.Array.from_buffers(arrow_type, len(values), buffers, nulls, children=children)


def _pack_offsets(items: Iterable[Sequence[Any]]) -> Any:
    return array("i", list(accumulate(map(len, items), initial=0)))


def _pack_bits(flags: Sequence[Any]) -> Any:
    return np.packbits(np.frombuffer(bytes(map(bool, flags)), np.uint8), bitorder="little")
