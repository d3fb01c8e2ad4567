"""Reads a suite from a file in one of three syntaxes: our own, an ADK eval set, or a spec."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final, TypeAlias

from msgspec.structs import replace

from spangate.files import StrPath
from spangate.jsonutil import Json
from spangate.readers.input_file import read_json
from spangate.suite.adk import convert_eval_set, is_eval_set
from spangate.suite.check_shorthand import convert_spec_cases
from spangate.suite.data_files import is_data_file, read_data_file
from spangate.suite.patterns import compile_pattern
from spangate.suite.sections import Case, Check, Pattern, Price, Score, Section, SuiteData, Tool
from spangate.suite.validation import CaseEntry, KeyPath, SuiteDocument

_CaseEntries: TypeAlias = list[tuple[KeyPath, Json]]

_NAMED_SECTIONS: Final[dict[str, type[Section]]] = {
    "tools": Tool,
    "patterns": Pattern,
    "checks": Check,
    "scores": Score,
    "prices": Price,
}
_MERGED_KEYS: Final = ("budget", "data", "input", "user")


def read_suite(file: Path) -> tuple[SuiteData, list[Path]]:
    """Read a suite, a lone case, a list of cases, an ADK eval set or a data file of cases.

    Return it with all the files that were read.
    """
    document = SuiteDocument(file)
    content = [file.name] if is_data_file(file) else document.parse()
    if is_eval_set(content):
        content = convert_eval_set(content, file)
    sections, case_entries = _split_cases(document, content)

    # Validated one by one, as msgspec does not say under which key of a mapping it failed.
    for key, section in _NAMED_SECTIONS.items():
        if isinstance(entries := sections.get(key), dict):
            sections[key] = {
                name: document.validate([key, name], entry or {}, section)
                for name, entry in entries.items()
            }
    defaults = sections.get("defaults", {})
    sections["defaults"] = document.validate(["defaults"], defaults, Case)
    suite = document.validate([], sections, SuiteData)
    _validate_patterns(document, suite)
    folder = file.parent / suite.folder
    cases = _validate_cases(_expand_data_files(document, case_entries, folder, suite), defaults)
    files = [file, *(folder / entry for _, entry in case_entries if isinstance(entry, str))]
    return replace(suite, cases=cases, folder=str(folder.absolute())), files


def read_spec(file: StrPath) -> SuiteData:
    """Read a spec. Its keys are any case ids, so it cannot be told from a suite by its content."""
    return SuiteData(cases=convert_spec_cases(read_json(file), file))


def _split_cases(document: SuiteDocument, content: Json) -> tuple[dict[str, Json], _CaseEntries]:
    """Return the sections other than `cases`, and each case or path with its place in the file."""
    if not content or not isinstance(content, dict | list):
        remedy = "Write a case, a list of cases, or `cases:`"
        raise document.make_error([], "this is not a suite", remedy)
    if isinstance(content, list):
        return {}, [([index], case) for index, case in enumerate(content)]
    if "id" in content and "cases" not in content:
        return {}, [([], content)]
    sections = {key: value for key, value in content.items() if value is not None}
    cases = sections.pop("cases", [])
    if isinstance(cases, str):
        return sections, [(["cases"], cases)]
    if not isinstance(cases, list):
        remedy = "Start each case with `- id:`, or give the path of a .csv or .jsonl file"
        raise document.make_error(["cases"], "`cases` is not a list", remedy)
    return sections, [(["cases", index], case) for index, case in enumerate(cases)]


def _expand_data_files(
    document: SuiteDocument, entries: _CaseEntries, folder: Path, suite: SuiteData
) -> Iterator[CaseEntry]:
    """Yield the inline cases, and in place of each path the cases of that file."""
    for path, entry in entries:
        if not isinstance(entry, str):
            yield CaseEntry(document, path, entry)
        elif not is_data_file(file := folder / entry) and file.suffix != ".json":
            problem = f"`{entry}` is neither a case nor a .csv, .tsv or .jsonl file"
            remedy = "Start a case with `- id:`, and save a spreadsheet as CSV UTF-8"
            raise document.make_error(path, problem, remedy)
        elif not os.path.isfile(file):  # noqa: PTH113 - `Path` raises on a name that is too long
            remedy = "A path is relative to the suite's folder"
            raise document.make_error(path, f"there is no file {file}", remedy)
        else:
            yield from read_data_file(file, suite)


def _validate_cases(entries: Iterator[CaseEntry], defaults: Mapping[str, Json]) -> tuple[Case, ...]:
    cases: list[Case] = []
    places: dict[str, tuple[SuiteDocument, KeyPath]] = {}
    for document, path, content in entries:
        if isinstance(content, dict):
            content = _merge_defaults(content, defaults)
        case = document.validate(path, content, Case)
        if not case.id:
            raise document.make_error(path, "this case has no `id`", "Give each case its own")
        if case.id in places:
            first, first_path = places[case.id]
            problem = f"duplicate case `{case.id}`, first at {first.describe_place(first_path)}"
            raise document.make_error([*path, "id"], problem, "Give each case its own id")
        places[case.id] = document, path
        cases.append(case)
    return tuple(cases)


def _merge_defaults(entry: dict[str, Json], defaults: Mapping[str, Json]) -> dict[str, Json]:
    merged = {**defaults, **entry}
    for key in _MERGED_KEYS:
        if isinstance(entry.get(key), dict) and isinstance(defaults.get(key), dict):
            merged[key] = defaults[key] | entry[key]
    if type(entry.get("id")) is int:
        merged["id"] = str(entry["id"])
    if merged.get("goal") is None and isinstance(merged.get("input"), str):
        merged["goal"] = merged["input"]  # other tools' data sets call the prompt `input`
    return merged


def _validate_patterns(document: SuiteDocument, suite: SuiteData) -> None:
    patterns = {("patterns", name, "args"): each.args for name, each in suite.patterns.items()}
    for name, tool in suite.tools.items():
        for key in ("fails_when", "passes_when", "reads_when", "writes_when", "checks_when"):
            patterns["tools", name, key] = getattr(tool, key)
    for path, pattern in patterns.items():
        try:
            compile_pattern(pattern or "")
        except ValueError as error:
            remedy = "Patterns use RE2 syntax, which has no look-around or back-references"
            raise document.make_error(path, str(error), remedy) from None
