"""Reads a suite from a file in one of three syntaxes: our own, an ADK eval set, or a spec."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Final, TypeAlias

from msgspec.structs import replace

from spangate.files import StrPath
from spangate.jsonutil import Json
from spangate.readers.input_file import read_json
from spangate.suite.adk import convert_eval_set, is_eval_set
from spangate.suite.check_shorthand import convert_spec_cases
from spangate.suite.patterns import compile_pattern
from spangate.suite.sections import Case, Check, Pattern, Price, Score, Section, SuiteData, Tool
from spangate.suite.validation import KeyPath, SuiteDocument

_CaseEntries: TypeAlias = list[tuple[KeyPath, Json]]

_NAMED_SECTIONS: Final[dict[str, type[Section]]] = {
    "tools": Tool,
    "patterns": Pattern,
    "checks": Check,
    "scores": Score,
    "prices": Price,
}
_KEYS: Final = {
    key for section in Section.__subclasses__() for key in section.__struct_encode_fields__
}


def read_suite(file: Path) -> SuiteData:
    """Read a suite, a lone case, a list of cases or an ADK eval set, in YAML or JSON."""
    document = SuiteDocument(file, _KEYS, "`spangate schema` prints what is allowed")
    content = document.parse()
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
    return replace(
        suite,
        cases=_validate_cases(document, case_entries, defaults),
        folder=str(file.absolute().parent / suite.folder),
    )


def read_spec(file: StrPath) -> SuiteData:
    """Read a spec. Its keys are any case ids, so it cannot be told from a suite by its content."""
    return SuiteData(cases=convert_spec_cases(read_json(file), file))


def _split_cases(document: SuiteDocument, content: Json) -> tuple[dict[str, Json], _CaseEntries]:
    """Return the sections other than `cases`, and each case with its place in the file."""
    if not content or not isinstance(content, dict | list):
        remedy = "Write a case, a list of cases, or `cases:`"
        raise document.make_error([], "this is not a suite", remedy)
    if isinstance(content, list):
        return {}, [([index], case) for index, case in enumerate(content)]
    if "id" in content and "cases" not in content:
        return {}, [([], content)]
    sections = {key: value for key, value in content.items() if value is not None}
    cases = sections.pop("cases", [])
    if not isinstance(cases, list):
        remedy = "Start each case with `- id:`"
        raise document.make_error(["cases"], "`cases` is not a list", remedy)
    return sections, [(["cases", index], case) for index, case in enumerate(cases)]


def _validate_cases(
    document: SuiteDocument, entries: _CaseEntries, defaults: Mapping[str, Json]
) -> tuple[Case, ...]:
    cases: dict[str, Case] = {}
    for path, entry in entries:
        if isinstance(entry, dict):
            entry = _merge_defaults(entry, defaults)
        case = document.validate(path, entry, Case)
        if not case.id:
            raise document.make_error(path, "this case has no `id`", "Give each case its own")
        if case.id in cases:
            problem = f"duplicate case `{case.id}`"
            raise document.make_error([*path, "id"], problem, "Give each case its own id")
        cases[case.id] = case
    return tuple(cases.values())


def _merge_defaults(entry: dict[str, Json], defaults: Mapping[str, Json]) -> dict[str, Json]:
    merged = {**defaults, **entry}
    if isinstance(entry.get("budget"), dict):
        merged["budget"] = {**defaults.get("budget", {}), **entry["budget"]}
    if type(entry.get("id")) is int:
        merged["id"] = str(entry["id"])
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
