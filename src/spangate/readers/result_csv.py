"""Reads a results file that a spreadsheet saved as CSV, as the JSON records that it stands for."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from itertools import islice
from operator import eq
from pathlib import PurePath
from typing import Final, NamedTuple

import msgspec

from spangate.json_record import MAX_RECORD_BYTES, JsonRecord
from spangate.jsonutil import Json
from spangate.readers.input_file import InputFile
from spangate.stored_names import LABELS
from spangate.text import lazy_regex

MAX_TITLE_LINES: Final = 20

_DELIMITERS: Final = ",;\t"
_TABLE_SUFFIXES: Final = ("", ".csv", ".tsv", ".tab", ".txt")
_EVIDENCE_COLUMNS: Final = frozenset({"trial", "passed", "trajectory"})
_NUMBER_COLUMNS: Final = frozenset(
    {"trial", "cost_usd", "duration_s", "duration_ms", "latency_s", "latency_ms"}
)
_BOOLEAN_COLUMNS: Final = frozenset({"passed", "critical"})
_JSON_COLUMNS: Final = frozenset({"trajectory", "codes", "setup", "faults_hit"})
_TYPED_COLUMNS: Final = _NUMBER_COLUMNS | _BOOLEAN_COLUMNS | _JSON_COLUMNS
_TEXT_COLUMNS: Final = frozenset({"case_id", "run_id", "errored", *LABELS})

_TOTAL_NAMES: Final = ("total", "totals", "grand total", "sum", "average", "mean", "summe")
_UNKNOWN_WORDS: Final = frozenset({"null", "none", "nan", "na", "n/a", "#n/a"})
# A spreadsheet writes TRUE and FALSE in its user's language.
_BOOLEANS: Final = {
    **dict.fromkeys(("true", "yes", "pass", "passed", "1", "1.0"), True),
    **dict.fromkeys(("false", "no", "fail", "failed", "0", "0.0"), False),
    **dict.fromkeys(("wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"), True),
    **dict.fromkeys(("falsch", "faux", "falso", "onwaar"), False),
}
_START_OF_JSON: Final = lazy_regex(rb'\s*(?:\{|\[\s*[\[{"])')
_SPACING: Final = lazy_regex(r"[\s$'’]")  # a currency sign, and what else sets thousands apart
_NUMBER_BY_DECIMAL_MARK: Final = {
    mark: lazy_regex(
        rf"(?:[0-9]{{0,18}}|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}}){{1,5}})"
        rf"(?:[{mark}][0-9]+)?(?<=[0-9])(?:[eE][-+]?[0-9]{{1,2}})?"
    )
    for mark, group in (".,", ",.")
}


class _Header(NamedTuple):
    lines_above: int
    delimiter: str
    names: list[str]


def is_results_csv(file: InputFile) -> bool:
    """Return whether a file's head has the header of a table of results."""
    return _find_header(file) is not None


def read_result_records(file: InputFile) -> Iterator[JsonRecord]:
    """Yield a JSON record for each row of a results file, whether that is JSON or CSV."""
    header = _find_header(file)
    if header is None:
        yield from file.records()
        return
    file.require_utf8()
    rows = list(_split_rows(file, header))
    if not rows:
        raise file.error("there is a header, but no rows", line=header.lines_above + 1)
    mark = _find_decimal_mark(rows, header.delimiter)
    for line, cells in rows:
        row: dict[str, Json] = {"passed": None} if "passed" in header.names else {}
        record = JsonRecord(file.name, line, b"")
        row.update((name, _parse_cell(record, name, text, mark)) for name, text in cells.items())
        record.data = msgspec.json.encode(row)
        yield record


def _find_header(file: InputFile) -> _Header | None:
    if _START_OF_JSON.match(file.head):
        return None
    # Text in another encoding is recognized too, so that it is refused rather than skipped.
    head = file.head.replace(b"\0", b"").decode("ascii", "ignore")
    # Code and prose may quote a header, so only what is named like a table can have a title.
    may_have_title = PurePath(file.name.lower().removesuffix(".gz")).suffix in _TABLE_SUFFIXES
    for above, line in enumerate(islice(io.StringIO(head, newline=None), MAX_TITLE_LINES + 1)):
        for delimiter in _DELIMITERS if "case" in line.lower() else "":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            names = list(map(_name_column, cells))
            if "case_id" in names and not _EVIDENCE_COLUMNS.isdisjoint(names):
                return _Header(above, delimiter, names)
        if line.strip() and not may_have_title:
            break
    return None


def _name_column(heading: str) -> str:
    """Return a heading in lower case, with one such as `Case ID` spelled as its key."""
    name = heading.strip().lstrip("\ufeff").lower()
    key = "_".join(name.replace("-", " ").split())
    return key if key in _TYPED_COLUMNS or key in _TEXT_COLUMNS else name


def _split_rows(file: InputFile, header: _Header) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line of each row that is not empty, and its filled cells by column."""
    text = file.read_text()
    csv.field_size_limit(MAX_RECORD_BYTES)  # a `trajectory` can be long
    lines = islice(io.StringIO(text), header.lines_above, None)
    table = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    line = header.lines_above + 1
    try:
        names = list(map(_name_column, next(table)))
        if len(set(names) - {""}) < len(names) - names.count(""):
            raise file.error("two columns have the same name", "Rename or remove one.", line)
        while True:
            line = header.lines_above + table.line_num + 1
            if (cells := next(table, None)) is None:
                return
            cells = [cell.strip() for cell in cells]
            is_header = all(map(eq, map(_name_column, cells), names))  # where files were joined
            if any(cells) and not is_header:
                yield line, _name_cells(file, line, names, cells)
    except csv.Error as error:
        remedy = 'Close each quoted cell, and write a quote inside it as "".'
        raise file.error(f"not valid CSV: {error}", remedy, line) from None


def _name_cells(file: InputFile, line: int, names: list[str], cells: list[str]) -> dict[str, str]:
    if any(cells[len(names) :]) or not _BOOLEAN_COLUMNS.isdisjoint(names[len(cells) :]):
        problem = f"the header has {len(names)} cells, but this row has {len(cells)}"
        remedy = "Give each column a cell, and put quotes around one that has the separator in it."
        raise file.error(problem, remedy, line)
    filled = {name: cell for name, cell in zip(names, cells, strict=False) if name and cell}
    # It would be read as a case whose verdict is unknown.
    is_unnumbered = "trial" in names and "trial" not in filled
    is_total = filled.get("case_id", "").lower().rstrip(":") in _TOTAL_NAMES
    if (is_unnumbered or is_total) and filled.keys().isdisjoint(("passed", "trajectory")):
        problem = "this row has no verdict, and looks like a note or a total"
        raise file.error(problem, "Remove it, or write null under `passed`.", line)
    return filled


def _find_decimal_mark(rows: list[tuple[int, dict[str, str]]], delimiter: str) -> str | None:
    """Return the decimal mark that the file's numbers show, or None if they leave it open."""
    marks: set[str] = set()
    for text in {text for _, row in rows for name, text in row.items() if name in _NUMBER_COLUMNS}:
        if len(readings := _list_readings(text)) == 1:
            marks.update(readings)
    if len(marks) == 1:
        return marks.pop()
    has_commas = any("," in row.get(name, "") for _, row in rows for name in _NUMBER_COLUMNS)
    return "." if delimiter == "," and not has_commas else None


def _list_readings(text: str) -> dict[str, int | float]:
    """Return the number that a text is with each decimal mark that fits it."""
    text, readings = _SPACING.sub("", text), {}
    for mark, pattern in _NUMBER_BY_DECIMAL_MARK.items():
        if pattern.fullmatch(text):
            plain = text.replace("," if mark == "." else ".", "").replace(",", ".")
            readings[mark] = int(plain) if plain.isdecimal() else float(plain)
    return readings


def _parse_cell(row: JsonRecord, name: str, text: str, mark: str | None) -> Json:
    word = text.lower()
    if name in _TEXT_COLUMNS:
        return None if name == "errored" and word in {"false", *_UNKNOWN_WORDS} else text
    if name not in _TYPED_COLUMNS:
        return _BOOLEANS[word] if word in ("true", "false") else _parse_plain_number(text, mark)
    if word in _UNKNOWN_WORDS:
        return None
    if name in _NUMBER_COLUMNS:
        return _parse_number(row, name, text, mark)
    if name in _BOOLEAN_COLUMNS:
        if word not in _BOOLEANS:
            raise row.error(f"`{name}` must be TRUE, FALSE or empty")
        return _BOOLEANS[word]
    if not text.startswith(("[", "{")):
        raise row.error(f"`{name}` must hold JSON, as it would in a row of JSON lines")
    return JsonRecord(row.file, row.line, text.encode()).value()


def _parse_number(row: JsonRecord, name: str, text: str, mark: str | None) -> int | float:
    readings = _list_readings(text)
    if not readings:
        raise row.error(f"`{name}` must be a number from 0 up")
    if mark in readings:
        return readings[mark]
    if len(numbers := sorted(set(readings.values()))) > 1:
        problem = f"`{name}` is {text}, which may mean {numbers[0]} or {numbers[1]}"
        raise row.error(problem, remedy="Write it without separators, or with one more decimal.")
    return numbers[0]


def _parse_plain_number(text: str, mark: str | None) -> Json:
    """Return a number if the text is nothing more than that. So `007` and `1.10` stay text."""
    number = _list_readings(text).get(mark or ".") if text[0].isdecimal() else None
    return number if number is not None and str(number).replace(".", mark or ".") == text else text
