"""From a file to a `Suite`, or to an error that names the line and the remedy."""

from __future__ import annotations

import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import TypeVar, get_args

import msgspec

from spangate.jsonutil import Json
from spangate.suite import adk
from spangate.suite import sections as model
from spangate.suite.document import Place, SuiteDocument
from spangate.suite.patterns import compile_pattern
from spangate.suite.sections import Case, Section, Suite

S = TypeVar("S", bound=Section)

_NAMED: dict[str, type[Section]] = {
    "tools": model.Tool,
    "patterns": model.Pattern,
    "checks": model.Check,
    "prices": model.Price,
}
_KEYS = {key for section in Section.__subclasses__() for key in section.__struct_fields__}
_CHOICES = {
    "match": get_args(model.Match),
    "args_match": get_args(model.ArgsMatch),
    "kind": get_args(model.FaultKind),
    "risk": ("low", "medium", "high"),
}


def load_suite(file: Path) -> Suite:
    document = SuiteDocument(file)
    content = document.value()
    if adk.is_eval_set(content):
        content = adk.convert_eval_set(content, file)
    if not content or not isinstance(content, dict | list):
        raise document.error([], "this is no suite", "Write a case, a list of cases, or `cases:`")

    sections: dict[str, Json] = {}
    cases: list[tuple[Place, Json]]
    if isinstance(content, list):
        cases = [([index], case) for index, case in enumerate(content)]
    elif "id" in content and "cases" not in content:
        cases = [([], content)]
    else:
        sections = {key: value for key, value in content.items() if value is not None}
        listed = sections.pop("cases", [])
        if not isinstance(listed, list):
            raise document.error(["cases"], "`cases` is no list", "Start each case with `- id:`")
        cases = [(["cases", index], case) for index, case in enumerate(listed)]

    # Converted one by one, as msgspec does not say under which name of a mapping it failed.
    for key, section in _NAMED.items():
        if isinstance(entries := sections.get(key), dict):
            sections[key] = {
                name: _convert(document, [key, name], entry or {}, section)
                for name, entry in entries.items()
            }
    defaults = sections.get("defaults", {})
    sections["defaults"] = _convert(document, ["defaults"], defaults, Case)
    suite = _convert(document, [], sections, Suite)
    _check_patterns(document, suite)
    return msgspec.structs.replace(
        suite,
        cases=_cases(document, cases, defaults),
        folder=str(file.absolute().parent / suite.folder),
    )


def _cases(
    document: SuiteDocument, entries: list[tuple[Place, Json]], defaults: Mapping[str, Json]
) -> tuple[Case, ...]:
    cases: dict[str, Case] = {}
    for place, entry in entries:
        if isinstance(entry, dict):
            entry = _with_defaults(entry, defaults)
        case = _convert(document, place, entry, Case)
        if not case.id:
            raise document.error(place, "this case has no `id`", "Give each case its own")
        if case.id in cases:
            problem = f"the case `{case.id}` stands twice"
            raise document.error([*place, "id"], problem, "Give each case its own id")
        cases[case.id] = case
    return tuple(cases.values())


def _with_defaults(entry: dict[str, Json], defaults: Mapping[str, Json]) -> dict[str, Json]:
    merged = {**defaults, **entry}
    if isinstance(entry.get("budget"), dict):
        merged["budget"] = {**defaults.get("budget", {}), **entry["budget"]}
    if type(entry.get("id")) is int:
        merged["id"] = str(entry["id"])
    return merged


def _check_patterns(document: SuiteDocument, suite: Suite) -> None:
    patterns = {("patterns", name, "args"): each.args for name, each in suite.patterns.items()}
    for name, tool in suite.tools.items():
        patterns |= {("tools", name, k): getattr(tool, k) for k in ("fails_when", "passes_when")}
    for place, pattern in patterns.items():
        try:
            compile_pattern(pattern or "")
        except ValueError as error:
            remedy = "Patterns use RE2 syntax, which has no look-around or back-references"
            raise document.error(place, str(error), remedy) from None


def _convert(document: SuiteDocument, place: Place, entry: Json, section: type[S]) -> S:
    if isinstance(entry, dict):
        entry = {
            key: value.strip().lower() if key in _CHOICES and isinstance(value, str) else value
            for key, value in entry.items()
        }
    try:
        return msgspec.convert(entry, section)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        parts = [int(part) if part.isdigit() else part for part in re.findall(r"\w+", path)]
        raise _explained(document, [*place, *parts], problem) from None


def _explained(document: SuiteDocument, place: Place, problem: str) -> Exception:
    if unknown := re.search("unknown field `(.*)`", problem, re.DOTALL):
        key = unknown[1]
        close = get_close_matches(key.lower(), _KEYS, n=1, cutoff=0.75)
        remedy = (
            "It belongs at another level" if key in _KEYS
            else f"Did you mean `{close[0]}`?" if close
            else "`spangate schema` prints the keys"
        )  # fmt: skip
        return document.error([*place, key], f"unknown key `{key}`", remedy)
    key = next((part for part in reversed(place) if isinstance(part, str)), "case")
    if key == "says" and "regex" in problem:
        return document.error(place, "`says` holds an empty text", "Write what must be said")
    remedy = (
        f"Use one of: {', '.join(_CHOICES[key])}" if key in _CHOICES
        else "Write a list, such as [a, b]" if problem.startswith("Expected `array")
        else "Put it in quotes" if re.match("Expected `str.*got `(int|float|bool)", problem)
        else "Write a plain number, such as 0.5" if re.match("Expected `(int|float).*`str", problem)
        else "Write true or false" if problem.startswith("Expected `bool")
        else "`spangate schema` prints what is allowed"
    )  # fmt: skip
    return document.error(place, f"`{key}`: {problem[0].lower()}{problem[1:]}", remedy)
