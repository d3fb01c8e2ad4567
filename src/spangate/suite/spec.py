"""The trajectory checker's spec: a suite in brief, with a case under each id."""

from __future__ import annotations

import re
from difflib import get_close_matches
from pathlib import Path
from typing import get_args

import msgspec
from msgspec import Struct

from spangate.errors import InputError
from spangate.jsonutil import Json
from spangate.readers.input_file import File, read_json
from spangate.suite.sections import ArgsMatch, Budget, Case, Count, Expected, Match, Suite

_CHOICES = {"match": get_args(Match), "args_match": get_args(ArgsMatch)}
_EXAMPLE = "`spangate check --print-sample-spec` prints an example"


class SpecCase(Struct, forbid_unknown_fields=True):
    expected: tuple[Expected, ...] = ()
    match: Match = "superset"
    args_match: ArgsMatch = "subset"
    forbidden: tuple[str, ...] = ()
    max_calls: Count | None = None


def load_spec(file: File) -> Suite:
    return convert_spec(read_json(file), file)


def convert_spec(spec: Json, file: File = "the spec") -> Suite:
    if not isinstance(spec, dict) or not spec:
        problem = "no case was evaluated: a spec is an object with a case under each id"
        raise InputError(problem, file=file, remedy=_EXAMPLE)
    return Suite(cases=tuple(_case(case_id, entry, file) for case_id, entry in spec.items()))


def _case(case_id: str, content: Json, file: File) -> Case:
    if isinstance(content, dict):
        content = content | {
            key: content[key].lower() for key in _CHOICES if isinstance(content.get(key), str)
        }
    try:
        entry = msgspec.convert(content, SpecCase)
    except msgspec.ValidationError as error:
        raise _explained(str(error), case_id, file) from None
    # In these modes a spec that lists no call allows any, where a suite would allow none.
    is_open = not entry.expected and entry.match in ("superset", "ordered")
    return Case(
        id=case_id,
        expected=None if is_open else entry.expected,
        match=entry.match,
        args_match=entry.args_match,
        forbidden=entry.forbidden,
        budget=Budget(max_calls=entry.max_calls),
    )


def _explained(error: str, case_id: str, file: File) -> InputError:
    from spangate.suite.document import SuiteDocument  # knows the lines, but loads YAML to do so

    problem, _, path = error.partition(" - at `$")
    place = [int(part) if part.isdigit() else part for part in re.findall(r"\w+", path)]
    problem, remedy = problem[0].lower() + problem[1:], _EXAMPLE
    if unknown := re.search("unknown field `(.*)`", problem):
        place.append(unknown[1])
        keys = SpecCase.__struct_fields__ + Expected.__struct_fields__
        close = get_close_matches(unknown[1].lower(), keys, n=1)
        problem = f"unknown key `{unknown[1]}`"
        remedy = f"Did you mean `{close[0]}`?" if close else remedy
    elif place:
        problem = f"`{place[0]}`: {problem}"
        remedy = f"Use one of: {', '.join(_CHOICES[place[0]])}" if place[0] in _CHOICES else remedy
    return SuiteDocument(Path(file)).error([case_id, *place], f"case {case_id}: {problem}", remedy)
