"""Spans to Arrow tables and back, a column at a time. The schema derives from `Span`."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice, repeat
from typing import Any, Final

import numpy as np
import pyarrow as pa
from msgspec import NODEFAULT, inspect, structs

from spangate.store.layout import COLUMNS, FORMAT, FORMAT_KEY
from spangate.trajectory import Span


def _arrow_type(python_type: inspect.Type) -> pa.DataType:
    match python_type:
        case inspect.UnionType(types=[known, inspect.NoneType()]):
            return _arrow_type(known)
        case inspect.VarTupleType(item_type=item):
            return pa.list_(pa.field("element", _arrow_type(item)))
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
DEFAULTS: Final = {f.name: None if f.default is NODEFAULT else f.default for f in _FIELDS}
SCHEMA: Final = pa.schema(
    [
        (field.name, _arrow_type(inspect.type_info(field.type)))
        for field in _FIELDS
        if field.name in COLUMNS
    ],
    metadata={FORMAT_KEY: str(FORMAT)},
)


def to_table(spans: Sequence[Span]) -> pa.Table:
    """Return a table with a row for each span."""
    values = dict(zip(DEFAULTS, zip(*map(structs.astuple, spans), strict=True), strict=False))
    arrays = [to_array(values.get(field.name, ()), field.type) for field in SCHEMA]
    return pa.Table.from_arrays(arrays, schema=SCHEMA)


def to_spans(table: pa.Table) -> list[Span]:
    """A span for each row. A column that the table lacks reads as its default."""
    present = set(table.column_names)
    columns = [
        _values(table[name]) if name in present else repeat(default)
        for name, default in DEFAULTS.items()
    ]
    return list(islice(map(Span, *columns), table.num_rows))


def _values(column: pa.ChunkedArray) -> Iterable[Any]:
    # Most columns hold one value throughout, which the spans can then share.
    if len(column) > 1 and (column.null_count == len(column) or column[1:].equals(column[:-1])):
        (value,) = _values(column[:1])
        return repeat(value)
    values: list[Any] = column.to_pylist()
    return [tuple(items or ()) for items in values] if pa.types.is_list(column.type) else values


def to_array(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Like `pa.array`, which imports pandas wherever that is installed: a third of a second.

    A value that does not fit its column becomes null, so that it cannot cost a file of spans.
    """
    try:
        return _from_buffers(values, kind)
    except _UNFIT:
        return _from_buffers(list(_fitting(values, kind)), kind)


_UNFIT: Final = (TypeError, AttributeError, OverflowError, UnicodeError)


def _fitting(values: Iterable[Any], kind: pa.DataType) -> Iterator[Any]:
    for value in values:
        try:
            _from_buffers([value], kind)
        except _UNFIT:
            value = None
        yield value


def _from_buffers(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    nulls = values.count(None) if None in values[:1] or not all(values) else 0
    if nulls == len(values):
        return pa.nulls(nulls, kind)
    if pa.types.is_dictionary(kind):
        numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
        indices = to_array([numbers[value] for value in values], kind.index_type)
        return pa.DictionaryArray.from_arrays(indices, to_array(list(numbers), kind.value_type))
    children = None
    if pa.types.is_string(kind):
        texts = ["" if value is None else value for value in values] if nulls else values
        whole = "".join(texts)
        data = [_offsets(texts if whole.isascii() else map(str.encode, texts)), whole.encode()]
    elif pa.types.is_list(kind):
        lists = [value or () for value in values] if nulls else values
        items = list(chain.from_iterable(filter(None, lists)))
        data = [_offsets(lists) if items else bytes(4 * len(lists) + 4)]
        children = [to_array(items, kind.value_type)]
    elif pa.types.is_boolean(kind):
        data = [_bits(values)]
    else:
        filled = [value or 0 for value in values] if nulls else values
        data = [array("q" if pa.types.is_integer(kind) else "d", filled)]
    valid = pa.py_buffer(_bits([value is not None for value in values])) if nulls else None
    buffers = [valid, *map(pa.py_buffer, data)]
    return pa.Array.from_buffers(kind, len(values), buffers, nulls, children=children)


def _offsets(items: Iterable[Sequence[Any]]) -> Any:
    return array("i", list(accumulate(map(len, items), initial=0)))


def _bits(flags: Sequence[Any]) -> Any:
    return np.packbits(np.frombuffer(bytes(map(bool, flags)), np.uint8), bitorder="little")
