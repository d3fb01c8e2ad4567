"""Rows of any values as a table, as JSON and as CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, Final

import msgspec

from spangate.report import display as terminal

Rows = Iterable[Sequence[Any]]

_WIDEST_CELL: Final = 80
_NUMBERS: Final = (int, float, Decimal)
# A spreadsheet runs a cell that starts with one of these, in either width, as a formula.
_FORMULA_STARTS: Final = (*"=+-@＝＋－＠",)
_encode: Final = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


def as_table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[str]:
    """Numbers align right, and long cells are clipped unless they stand alone."""
    numeric = [
        column for column in range(len(columns)) if any(_is_number(row[column]) for row in rows)
    ]

    def cell(value: Any) -> str:
        text = "NULL" if value is None else _text(value)
        return text if len(columns) == 1 else terminal.clip(text, _WIDEST_CELL)

    return terminal.table([columns, *([*map(cell, row)] for row in rows)], right=numeric)


def render_json_rows(columns: Sequence[str], rows: Rows) -> Iterator[str]:
    """The lines of a JSON list with an object for each row."""
    names = _distinct(columns)
    line = "["
    for number, row in enumerate(rows):
        yield line + "," if number else line
        line = "  " + _encode(dict(zip(names, row, strict=True))).decode()
    yield line
    yield "]"


def render_csv_rows(columns: Sequence[str], rows: Rows) -> Iterator[str]:
    """A record at a time, with no line ending."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for some in ([columns], rows):
        for row in some:
            writer.writerow(map(_inert, row))
            yield buffer.getvalue().removesuffix("\r\n")
            buffer.seek(0)
            buffer.truncate()


def _inert(value: Any) -> str:
    text = "" if value is None else _text(value)
    dangerous = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(_FORMULA_STARTS)
    return "'" + text if dangerous and not _is_number(value) else text


def _is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS) and not isinstance(value, bool)


def _text(value: Any) -> str:
    if isinstance(value, bool | list | tuple | dict):
        return _encode(value).decode()
    return value.hex() if isinstance(value, bytes) else str(value)


def _distinct(columns: Sequence[str]) -> list[str]:
    """A query may give two columns one name, and an object has room for only one of them."""
    names: list[str] = []
    for name in columns:
        while name in names:
            name += "_"
        names.append(name)
    return names
