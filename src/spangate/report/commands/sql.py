"""What `spangate sql` prints: rows as a table, as JSON, or as CSV that a spreadsheet can open."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain, islice
from typing import Any, Final, TypeAlias

import msgspec

from spangate.report.display import clip
from spangate.report.document import Document, Paragraph, Table
from spangate.text import pluralize

Rows: TypeAlias = Iterable[Sequence[Any]]

_MAX_TABLE_ROWS: Final = 1000
_MAX_CELL_WIDTH: Final = 80
# A spreadsheet runs a cell as a formula if it starts with one of these, half or full width.
_FORMULA_PREFIXES: Final = (*"=+-@＝＋－＠",)
_encode_json: Final = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


def describe_rows(columns: Sequence[str], rows: Rows) -> Document:
    """Return the first rows as a table. Long cells are clipped, unless there is one column."""
    remaining = iter(rows)
    shown = list(islice(remaining, _MAX_TABLE_ROWS))
    footer = pluralize(len(shown), "row")
    if next(remaining, None) is not None:
        footer = f"The first {footer}; --output csv or json gives all."

    def format_cell(value: Any) -> str:
        text = "NULL" if value is None else _format_value(value)
        return text if len(columns) == 1 else clip(text, _MAX_CELL_WIDTH)

    numeric = [at for at in range(len(columns)) if any(_is_number(row[at]) for row in shown)]
    cells = [[*map(format_cell, row)] for row in shown]
    return Document(Table(columns, cells, right=numeric), Paragraph(footer))


def render_json_rows(columns: Sequence[str], rows: Rows) -> Iterator[str]:
    """Yield the lines of a JSON list that has an object for each row."""
    keys = _make_unique(columns)
    line = "["
    for number, row in enumerate(rows):
        yield line + "," if number else line
        line = "  " + _encode_json(dict(zip(keys, row, strict=True))).decode()
    yield line
    yield "]"


def render_csv_rows(columns: Sequence[str], rows: Rows) -> Iterator[str]:
    """Yield the header and each row as a CSV record, without its line ending."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for row in chain([columns], rows):
        writer.writerow(map(_escape_formula, row))
        yield buffer.getvalue().removesuffix("\r\n")
        buffer.seek(0)
        buffer.truncate()


def _escape_formula(value: Any) -> str:
    text = "" if value is None else _format_value(value)
    is_formula = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(_FORMULA_PREFIXES)
    return "'" + text if is_formula and not _is_number(value) else text


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _format_value(value: Any) -> str:
    if isinstance(value, bool | list | tuple | dict):
        return _encode_json(value).decode()
    return value.hex() if isinstance(value, bytes) else str(value)


def _make_unique(columns: Sequence[str]) -> list[str]:
    """Append "_" to duplicate names, which a query may have but a JSON object may not."""
    names: list[str] = []
    for name in columns:
        while name in names:
            name += "_"
        names.append(name)
    return names
