"""Reads a results file that a spreadsheet saved as CSV, as the JSON records that it stands for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Final

import msgspec

from spangate.errors import InputError
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json
from spangate.readers.csv_table import (
    TABLE_SUFFIXES,
    TOTAL_NAMES,
    CsvHeader,
    find_decimal_mark,
    find_header,
    list_readings,
    parse_boolean,
    parse_number,
    read_table,
)
from spangate.readers.input_file import InputFile
from spangate.stored_names import LABELS
from spangate.text import lazy_regex

SCORE_PREFIXES: Final = ("score.", "scores.")  # of a column or key that holds one score

_EVIDENCE_COLUMNS: Final = frozenset({"trial", "passed", "trajectory"})
_NUMBER_COLUMNS: Final = frozenset(
    {"trial", "cost_usd", "total_steps", "duration_s", "duration_ms", "latency_s", "latency_ms"}
)
_BOOLEAN_COLUMNS: Final = frozenset({"passed", "critical"})
_JSON_COLUMNS: Final = frozenset({"trajectory", "codes", "setup", "faults_hit"})
_TYPED_COLUMNS: Final = _NUMBER_COLUMNS | _BOOLEAN_COLUMNS | _JSON_COLUMNS
_TEXT_COLUMNS: Final = frozenset({"case_id", "run_id", "errored", "lower_is_better", *LABELS})

_UNKNOWN_WORDS: Final = frozenset({"null", "none", "nan", "na", "n/a", "#n/a"})
_START_OF_JSON: Final = lazy_regex(rb'\s*(?:\{|\[\s*[\[{"])')


def is_results_csv(file: InputFile) -> bool:
    """Return whether a file's head has the header of a table of results."""
    return _find_header(file) is not None


def read_result_records(file: InputFile) -> Iterator[JsonRecord]:
    """Yield a JSON record for each row of a results file, whether that is JSON or CSV."""
    header = _find_header(file)
    if header is None:
        yield from file.records()
        return
    names, rows = read_table(file, header, _name_column, required=_BOOLEAN_COLUMNS)
    numbers = (text for _, row in rows for name, text in row.items() if _is_numeric(name))
    mark = find_decimal_mark(numbers, header.delimiter)
    unknown_if_empty = [name for name in names if name == "passed" or _is_score(name)]
    for line, cells in rows:
        record = JsonRecord(file.name, line, b"")
        if _is_note_or_total(names, cells):  # it would be a case whose verdict is unknown
            problem = "this row has no verdict, and looks like a note or a total"
            raise record.error(problem, "Remove it, or write null under `passed`.")
        row: dict[str, Json] = dict.fromkeys(unknown_if_empty)
        row |= {name: _parse_cell(record, name, text, mark) for name, text in cells.items() if name}
        record.data = msgspec.json.encode(row)
        yield record


def _find_header(file: InputFile) -> CsvHeader | None:
    if _START_OF_JSON.match(file.head):
        return None
    # Code and prose may quote a header, so only what is named like a table can have a title.
    suffix = PurePath(file.name.lower().removesuffix(".gz")).suffix
    return find_header(file, _is_header, may_have_title=suffix in ("", *TABLE_SUFFIXES))


def _is_header(cells: list[str]) -> bool:
    names = set(map(_name_column, cells))
    return "case_id" in names and any(
        name in _EVIDENCE_COLUMNS or _is_score(name) for name in names
    )


def _is_score(name: str) -> bool:
    return name.startswith(SCORE_PREFIXES)


def _is_numeric(name: str) -> bool:
    return name in _NUMBER_COLUMNS or _is_score(name)


def _name_column(heading: str) -> str:
    """Return a heading in lower case, with one such as `Case ID` spelled as its key."""
    name = heading.strip().lstrip("\ufeff").lower()
    key = "_".join(name.replace("-", " ").split())
    return key if key in _TYPED_COLUMNS or key in _TEXT_COLUMNS else name


def _is_note_or_total(names: list[str], cells: dict[str, str]) -> bool:
    is_unnumbered = "trial" in names and "trial" not in cells
    is_total = cells.get("case_id", "").lower().rstrip(":") in TOTAL_NAMES
    return (is_unnumbered or is_total) and cells.keys().isdisjoint(("passed", "trajectory"))


def _parse_cell(row: JsonRecord, name: str, text: str, mark: str | None) -> Json:
    word = text.lower()
    if _is_score(name):
        return None if word in _UNKNOWN_WORDS else _parse_score(row, name, text, mark)
    if name in ("scores", "lower_is_better") and text.startswith(("[", "{")):
        return JsonRecord(row.file, row.line, text.encode()).value()
    if name in _TEXT_COLUMNS:
        return None if name == "errored" and word in {"false", *_UNKNOWN_WORDS} else text
    if name not in _TYPED_COLUMNS:
        return word == "true" if word in ("true", "false") else _parse_plain_number(text, mark)
    if word in _UNKNOWN_WORDS:
        return None
    if name in _NUMBER_COLUMNS:
        if (number := parse_number(row, name, text, mark)) < 0:
            raise row.error(f"`{name}` must be a number from 0 up")
        return number
    if name in _BOOLEAN_COLUMNS:
        return parse_boolean(row, name, text)
    if not text.startswith(("[", "{")):
        raise row.error(f"`{name}` must hold JSON, as it would in a row of JSON lines")
    return JsonRecord(row.file, row.line, text.encode()).value()


def _parse_score(row: JsonRecord, name: str, text: str, mark: str | None) -> float:
    with suppress(InputError):
        return float(parse_boolean(row, name, text))
    number = parse_number(row, name, text.removesuffix("%"), mark)
    return number / 100 if text.endswith("%") else number


def _parse_plain_number(text: str, mark: str | None) -> Json:
    """Return a number if the text is nothing more than that. So `007` and `1.10` stay text."""
    number = list_readings(text).get(mark or ".") if text[0].isdecimal() else None
    return number if number is not None and str(number).replace(".", mark or ".") == text else text
