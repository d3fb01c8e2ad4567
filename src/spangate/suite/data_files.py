"""Reads cases from the rows of a data file, which is CSV, TSV or JSON lines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Final, NamedTuple, TypeAlias

from spangate.errors import InputError
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text, digest_json
from spangate.readers.csv_table import (
    TABLE_SUFFIXES,
    TOTAL_NAMES,
    find_decimal_mark,
    find_header,
    read_table,
)
from spangate.readers.input_file import InputFile, open_input
from spangate.suite.columns import (
    FREE_FORM_KEYS,
    Column,
    convert_value,
    interpret_column,
    normalize_heading,
    parse_cell,
    spell_as_key,
)
from spangate.suite.sections import SuiteData
from spangate.suite.validation import CaseEntry, KeyPath, SuiteDocument
from spangate.text import lazy_regex

_Row: TypeAlias = tuple[JsonRecord, dict[str, Json]]  # its place, and its cells by column

_TASK_KEYS: Final = ("goal", "input", "user", "initial_snapshot")  # what the agent is given
_HEADER_KEY: Final = lazy_regex(r"id|case_id|goal|input|(input|user)\.[^\W_].*")
_START_OF_CALLS: Final = lazy_regex(r"\[|\{\W*(tool|parallel|args)\b")
_NAME_THE_GOAL: Final = "Name the column with the user's request `goal`"


class _Sheet(NamedTuple):
    columns: dict[str, Column]
    rows: list[_Row]
    is_json: bool = False
    decimal_mark: str | None = "."


class _RowDocument(SuiteDocument):
    """A data file, in which a path starts with the line of a row."""

    def find_line(self, path: KeyPath) -> int:
        return int(path[0])

    def make_error(self, path: KeyPath, problem: str, remedy: str | None = None) -> InputError:
        if len(path) > 1 and path[1] != "id" and not problem.startswith(f"`{path[1]}`"):
            problem = f"in the column `{path[1]}`, {problem}"
        return super().make_error(path, problem, remedy)


def is_data_file(file: Path) -> bool:
    """Return whether a file is named as a table or as JSON lines."""
    return _get_suffix(file) in (".csv", ".tsv", ".jsonl", ".ndjson")


def read_data_file(path: Path, suite: SuiteData) -> Iterator[CaseEntry]:
    """Yield a case for each row, to be merged with the `defaults` of `suite` and validated."""
    with open_input(path) as file:
        if file.archive_format:
            raise file.error(f"this is a {file.archive_format} file", "Save it as CSV UTF-8.")
        sheet = _read_csv(file) if _get_suffix(path) in TABLE_SUFFIXES else _read_json(file)
    _move_answers_to_data(sheet, suite)
    cases = [_build_case(sheet, row, cells) for row, cells in sheet.rows]
    needs_goal = not sheet.is_json and "goal" in sheet.columns and suite.defaults.goal is None
    for (row, _), case in zip(sheet.rows, cases, strict=True):
        if case.keys().isdisjoint(_TASK_KEYS):
            _refuse_note(row, case, needs_goal=needs_goal)
    _add_missing_ids(cases)
    help_text = "If the column is for checks and scores, put `data.` before its name"
    document = _RowDocument(path, help_text=help_text)
    for (row, _), case in zip(sheet.rows, cases, strict=True):
        yield CaseEntry(document, [row.line or 1], case)


def _get_suffix(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz").removesuffix(".zst")).suffix


def _read_csv(file: InputFile) -> _Sheet:
    header = find_header(file, _is_header)
    if header is None:
        raise file.error("no column is named `id`, `goal` or `input`", _NAME_THE_GOAL, line=1)
    names, rows = read_table(file, header, normalize_heading)
    place = JsonRecord(file.name, header.line, b"")
    columns = {name: interpret_column(place, name) for name in names if name}
    if line := next((line for line, cells in rows if "" in cells), None):
        remedy = "Name its column, or put quotes around a cell with the separator in it."
        raise file.error("a cell of this row has no heading", remedy, line)
    numeric = [name for name, column in columns.items() if column.holds_numbers]
    numbers = (cells[name] for _, cells in rows for name in numeric if name in cells)
    return _Sheet(
        columns,
        [(JsonRecord(file.name, line, b""), cells) for line, cells in rows],
        decimal_mark=find_decimal_mark(numbers, header.delimiter),
    )


def _is_header(cells: list[str]) -> bool:
    return any(_HEADER_KEY.fullmatch(spell_as_key(cell)) for cell in cells)


def _read_json(file: InputFile) -> _Sheet:
    file.require_utf8()
    sheet = _Sheet({}, [], is_json=True)
    for row in file.records():
        if not isinstance(cells := row.value(), dict):
            raise row.error("this is not a case", 'Write an object, such as {"goal": "..."}')
        for name in cells:
            if name not in sheet.columns:
                sheet.columns[name] = interpret_column(row, name)
        sheet.rows.append((row, cells))
    if not sheet.rows:
        raise file.error("the file is empty", "Write a case on each line.")
    return sheet


def _move_answers_to_data(sheet: _Sheet, suite: SuiteData) -> None:
    """Read `expected` or `reference` as data if it holds answers, as in other tools' data sets."""
    has_reader = suite.scores or any(check.python for check in suite.checks.values())
    for name, column in sheet.columns.items():
        if column.path not in (("expected",), ("reference",)):
            continue
        texts = {as_text(cells.get(name)) for _, cells in sheet.rows} - {""}
        if not texts or any(_START_OF_CALLS.match(text) or text in suite.tools for text in texts):
            continue
        if column.path == ("expected",) and not has_reader:  # the requirement would be lost
            row = next(row for row, cells in sheet.rows if as_text(cells.get(name)))
            raise row.error(
                f"the column `{name}` holds text rather than tool calls, and no score reads it",
                "Name it `says` if the answer must contain that text, or add a score such as "
                "{builtin: exact_match, with: {key: expected}}. "
                'Write tool calls as [{"tool": "search"}]',
            )
        sheet.columns[name] = column._replace(path=("data", *column.path))


def _build_case(sheet: _Sheet, row: JsonRecord, cells: dict[str, Json]) -> dict[str, Json]:
    case: dict[str, Json] = {}
    for name, cell in cells.items():
        column = sheet.columns[name]
        path, value = column.path, _read_cell(sheet, row, column, cell)
        if value is None and not (len(path) > 1 and path[0] in FREE_FORM_KEYS):
            continue
        if path == ("data",) and not isinstance(value, dict):
            path = ("data", "data")
        for key in reversed(path[1:]):
            value = {key: value}
        if not _add_value(case, path[0], value):
            raise row.error(f"the column `{name}` sets what another column has set", "Keep one.")

    if "id" not in case and (case_id := as_text(case.get("data", {}).get("case_id"))):
        case["id"] = case_id
    return case


def _read_cell(sheet: _Sheet, row: JsonRecord, column: Column, cell: Json) -> Json:
    """Return a cell's value, or None if it is empty."""
    if cell is None or (sheet.is_json and column.path[0] in FREE_FORM_KEYS):
        return cell
    if not isinstance(cell, str):
        return convert_value(column, cell)
    return parse_cell(row, column, text, sheet.decimal_mark) if (text := cell.strip()) else None


def _refuse_note(row: JsonRecord, case: dict[str, Json], *, needs_goal: bool) -> None:
    """Raise an error if a row that gives the agent nothing seems not to be a case at all."""
    if "id" not in case:
        remedy = f"{_NAME_THE_GOAL}, and remove any row that is a note or a total"
        raise row.error("this row has no `id`, `goal` or `input`", remedy)
    if needs_goal and (len(case) == 1 or as_text(case["id"]).lower().rstrip(":") in TOTAL_NAMES):
        problem = "this row has no `goal`, and looks like a note or a total"
        raise row.error(problem, "Remove it, or give it a goal.")


def _add_value(mapping: dict[str, Json], key: str, value: Json) -> bool:
    """Add a value, joining it with a mapping that is there. Return False if the two conflict."""
    if key not in mapping:
        mapping[key] = value
        return True
    are_mappings = isinstance(mapping[key], dict) and isinstance(value, dict)
    return are_mappings and all(_add_value(mapping[key], *item) for item in value.items())


def _add_missing_ids(cases: list[dict[str, Json]]) -> None:
    """Name cases by their task, so that neither a new row nor a corrected answer changes an id."""
    unnamed = [case for case in cases if "id" not in case]
    digests = [digest_json([case.get(key) for key in _TASK_KEYS], 6) for case in unnamed]
    counts = Counter(digests)
    for case, digest in zip(unnamed, digests, strict=True):
        case["id"] = f"case-{digest if counts[digest] == 1 else digest_json(case, 6)}"
