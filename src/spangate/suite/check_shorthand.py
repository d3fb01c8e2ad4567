"""The spec syntax of `spangate check`: a short form of a suite, with a case under each id."""

from __future__ import annotations

from typing import Final

from spangate.errors import InputError
from spangate.files import StrPath
from spangate.jsonutil import Json
from spangate.suite.sections import ArgsMatch, Budget, Case, Count, Expected, Match, Section
from spangate.suite.validation import SuiteDocument

_HELP: Final = "`spangate check --print-sample-spec` prints an example"


class _SpecCase(Section, frozen=True):
    expected: tuple[Expected, ...] = ()
    match: Match = "superset"
    args_match: ArgsMatch = "subset"
    forbidden: tuple[str, ...] = ()
    max_calls: Count | None = None


def convert_spec_cases(spec: Json, file: StrPath) -> tuple[Case, ...]:
    """Return the cases of a spec that was read from `file`."""
    if not isinstance(spec, dict) or not spec:
        problem = "no case was evaluated: a spec is an object with a case under each id"
        raise InputError(problem, file=file, remedy=_HELP)
    document = SuiteDocument(file, _SpecCase.__struct_fields__ + Expected.__struct_fields__, _HELP)
    return tuple(
        _convert_case(case_id, document.validate([case_id], entry, _SpecCase, f"case {case_id}: "))
        for case_id, entry in spec.items()
    )


def _convert_case(case_id: str, entry: _SpecCase) -> Case:
    # In these modes a spec that lists no call allows any, where a suite would allow none.
    allows_any = not entry.expected and entry.match in ("superset", "ordered")
    return Case(
        id=case_id,
        expected=None if allows_any else entry.expected,
        match=entry.match,
        args_match=entry.args_match,
        forbidden=entry.forbidden,
        budget=Budget(max_calls=entry.max_calls),
    )
