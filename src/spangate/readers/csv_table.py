"""Reads a CSV or TSV file as a spreadsheet saves it: its header, rows, numbers and booleans."""

from __future__ import annotations

import csv
import io
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from operator import eq
from typing import Final, NamedTuple

from spangate.json_record import MAX_RECORD_BYTES, JsonRecord
from spangate.readers.input_file import InputFile
from spangate.text import lazy_regex

MAX_TITLE_LINES: Final = 20

TABLE_SUFFIXES: Final = (".csv", ".tsv", ".tab", ".txt")
TOTAL_NAMES: Final = ("total", "totals", "grand total", "sum", "average", "mean", "summe")
# A spreadsheet writes TRUE and FALSE in its user's language.
TRANSLATED_BOOLEANS: Final = {
    **dict.fromkeys(("WAHR", "VRAI", "VERDADERO", "VERDADEIRO", "VERO", "WAAR"), True),
    **dict.fromkeys(("FALSCH", "FAUX", "FALSO", "ONWAAR"), False),
}
_BOOLEANS: Final = {
    **dict.fromkeys(("TRUE", "YES", "PASS", "PASSED", "1", "1.0"), True),
    **dict.fromkeys(("FALSE", "NO", "FAIL", "FAILED", "0", "0.0"), False),
    **TRANSLATED_BOOLEANS,
}
_DELIMITERS: Final = "\t,;"  # a single column is split at tabs, so that its commas stay
_SPACING: Final = lazy_regex(r"[\s$'’]")  # a currency sign, and what else sets thousands apart
_NUMBER_BY_DECIMAL_MARK: Final = {
    mark: lazy_regex(
        rf"-?(?:[0-9]{{0,18}}|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}}){{1,5}})"
        rf"(?:[{mark}][0-9]+)?(?<=[0-9])(?:[eE][-+]?[0-9]{{1,2}})?"
    )
    for mark, group in (".,", ",.")
}


class CsvHeader(NamedTuple):
    """Where a table starts, and how its lines are split."""

    line: int
    delimiter: str


class CsvTable(NamedTuple):
    """The names of a table's columns, and the line and the filled cells of each row.

    A cell with no heading has the name "". Those left of all headings number the rows, and are
    left out.
    """

    names: list[str]
    rows: list[tuple[int, dict[str, str]]]


def find_header(
    file: InputFile, is_header: Callable[[list[str]], bool], *, may_have_title: bool = True
) -> CsvHeader | None:
    """Return the first line of a file's head whose cells `is_header` accepts."""
    # Text in another encoding is recognized too, so that it is refused rather than skipped.
    head = file.head.replace(b"\0", b"").decode("ascii", "ignore")
    lines = islice(io.StringIO(head, newline=None), MAX_TITLE_LINES + 1)
    for number, line in enumerate(lines, 1):
        splits = {
            delimiter: next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            for delimiter in _DELIMITERS
        }
        if widths := {key: len(cells) for key, cells in splits.items() if is_header(cells)}:
            return CsvHeader(number, max(widths, key=widths.__getitem__))
        if line.strip() and not may_have_title:
            break
    return None


def read_table(
    file: InputFile,
    header: CsvHeader,
    name_column: Callable[[str], str],
    required: Collection[str] = (),
) -> CsvTable:
    """Read the rows that are not empty. A row may end early, but not before a `required` column."""
    file.require_utf8()
    lines = _split_lines(file, header)
    names = list(map(name_column, next(lines)[1]))
    if repeated := next(
        (name for name, count in Counter(names).items() if name and count > 1), None
    ):
        problem = f"two columns have the same name, `{repeated}`"
        raise file.error(problem, "Rename or remove one.", header.line)
    start = next((index for index, name in enumerate(names) if name), 0)
    rows = []
    for line, cells in lines:
        is_header = all(map(eq, map(name_column, cells), names))  # where files were joined
        if is_header or not any(cells[start:]):
            continue
        if any(cells[len(names) :]) or any(name in required for name in names[len(cells) :]):
            problem = f"the header has {len(names)} cells, but this row has {len(cells)}"
            remedy = "Give each column a cell, and put quotes around one with the separator in it."
            raise file.error(problem, remedy, line)
        named = zip(names[start:], cells[start:], strict=False)
        rows.append((line, {name: cell for name, cell in named if cell}))
    if not rows:
        raise file.error("there is a header, but no rows", line=header.line)
    return CsvTable(names, rows)


def _split_lines(file: InputFile, header: CsvHeader) -> Iterator[tuple[int, list[str]]]:
    """Yield the line on which each row starts, and its cells, from the header on."""
    csv.field_size_limit(MAX_RECORD_BYTES)  # a cell may hold a whole trajectory or document
    lines = islice(io.StringIO(file.read_text()), header.line - 1, None)
    table = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    line = header.line
    try:
        for cells in table:
            yield line, [cell.strip() for cell in cells]
            line = header.line + table.line_num
    except csv.Error as error:
        remedy = 'Close each quoted cell, and write a quote inside it as "".'
        raise file.error(f"not valid CSV: {error}", remedy, line) from None


def parse_boolean(row: JsonRecord, name: str, text: str) -> bool:
    """Return the yes or no in a row's cell."""
    if (value := _BOOLEANS.get(text.upper())) is None:
        raise row.error(f"`{name}` must be TRUE, FALSE or empty")
    return value


def parse_number(row: JsonRecord, name: str, text: str, mark: str | None) -> int | float:
    """Return the number in a row's cell. `mark` is the file's decimal mark, if that is known."""
    readings = list_readings(text)
    if not readings:
        raise row.error(f"`{name}` must be a number")
    if mark in readings:
        return readings[mark]
    if len(numbers := sorted(set(readings.values()))) > 1:
        problem = f"`{name}` is {text}, which may mean {numbers[0]} or {numbers[1]}"
        raise row.error(problem, remedy="Write it without separators, or with one more decimal.")
    return numbers[0]


def find_decimal_mark(numbers: Iterable[str], delimiter: str) -> str | None:
    """Return the decimal mark that a file's numbers show, or None if they leave it open."""
    texts, marks = set(numbers), set[str]()
    for text in texts:
        if len(readings := list_readings(text)) == 1:
            marks.update(readings)
    if len(marks) == 1:
        return marks.pop()
    return "." if delimiter == "," and not any("," in text for text in texts) else None


def list_readings(text: str) -> dict[str, int | float]:
    """Return the number that a text is with each decimal mark that fits it."""
    text, readings = _SPACING.sub("", text), {}
    for mark, pattern in _NUMBER_BY_DECIMAL_MARK.items():
        if pattern.fullmatch(text):
            plain = text.replace("," if mark == "." else ".", "").replace(",", ".")
            readings[mark] = int(plain) if plain.lstrip("-").isdecimal() else float(plain)
    return readings
