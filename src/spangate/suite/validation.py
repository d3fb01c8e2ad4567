"""A suite or spec file, validated section by section, with errors that name the line and a fix."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import cached_property
from typing import Final, NamedTuple, TypeAlias, TypeVar, get_args

import msgspec

from spangate.errors import InputError
from spangate.files import StrPath
from spangate.jsonutil import Json
from spangate.readers.input_file import read_text
from spangate.suite.sections import ArgsMatch, BuiltInScore, Case, FaultKind, Match, Risk, Section

KeyPath: TypeAlias = Sequence[str | int]  # the keys and list positions that lead to a value

_SectionT = TypeVar("_SectionT", bound=Section)

_SUITE_KEYS: Final = {
    key for section in Section.__subclasses__() for key in section.__struct_encode_fields__
}
_SUITE_HELP: Final = "`spangate schema` prints what is allowed"
_CASE_HELP: Final = f"Put your own values under `data` or `input`; {_SUITE_HELP}"
_CHOICES: Final = {
    "match": get_args(Match),
    "args_match": get_args(ArgsMatch),
    "builtin": get_args(BuiltInScore),
    "kind": get_args(FaultKind),
    "risk": get_args(Risk),
}
_CALLS_EXAMPLE: Final = (
    'List tool calls, such as [{"tool": "search"}]. An answer belongs under `says` or `data`'
)
_REMEDY_BY_KEY: Final = {
    "expected": _CALLS_EXAMPLE,
    "reference": _CALLS_EXAMPLE,
    "data": "Give each value a name, such as {order: A-1004}",
    "judge": "Write {model: MODEL}, with a `url` unless it is OpenAI's",
    "user": 'List the replies in quotes, such as ["Yes."], or write {persona: "..."}',
}
_REMEDY_BY_PROBLEM: Final = {
    r"Expected `array": "Write a list, such as [a, b]",
    r"Expected `str.*got `(int|float|bool)": "Put it in quotes",
    r"Expected `(int|float).*`str": "Write a plain number, such as 0.5",
    r"Expected `bool": "Write true or false",
}


class CaseEntry(NamedTuple):
    """A case that is not yet validated, and where it was written."""

    document: SuiteDocument
    path: KeyPath
    content: Json


class SuiteDocument:
    """A YAML or JSON file that knows the line of each of its values.

    `known_keys` are all that its syntax has, and `help_text` is the remedy when no other applies.
    """

    def __init__(
        self, file: StrPath, known_keys: Collection[str] = _SUITE_KEYS, help_text: str = _SUITE_HELP
    ) -> None:
        self.file = file
        self._known_keys = known_keys
        self._help_text = help_text

    @cached_property
    def _text(self) -> str:
        # Text that was copied from a web page has no-break spaces where YAML needs plain ones.
        text = read_text(self.file)
        layout = r"(?m)^[ \xa0-]*(?:\w+:\xa0)?"
        return re.sub(layout, lambda gap: gap[0].replace("\xa0", " "), text)

    def parse(self) -> Json:
        """Return the file's content. YAML is slow to import, so JSON is tried first."""
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(self._text)
        from spangate.suite.yaml_parser import parse_yaml

        return parse_yaml(self._text, self.file)

    def find_line(self, path: KeyPath) -> int | None:
        """Return the line of the value at `path`."""
        from spangate.suite.yaml_parser import find_line

        return find_line(self._text, path)

    def describe_place(self, path: KeyPath) -> str:
        """Return FILE:LINE for the value at `path`."""
        line = self.find_line(path)
        return f"{self.file}:{line}" if line else str(self.file)

    def make_error(self, path: KeyPath, problem: str, remedy: str | None = None) -> InputError:
        """Return an error that names the line of the value at `path`."""
        return InputError(problem, file=self.file, line=self.find_line(path), remedy=remedy)

    def validate(
        self, path: KeyPath, value: Json, section: type[_SectionT], prefix: str = ""
    ) -> _SectionT:
        """Return the value at `path` as a section, or raise an error that starts with `prefix`."""
        if isinstance(value, dict):
            value = {
                key: item.strip().lower() if key in _CHOICES and isinstance(item, str) else item
                for key, item in value.items()
            }
        try:
            return msgspec.convert(value, section)
        except msgspec.ValidationError as error:
            message, _, inside = str(error).partition(" - at `$")
        parts = [int(part) if part.isdigit() else part for part in re.findall(r"\w+", inside)]
        path = [*path, *parts]
        if unknown := re.search("unknown field `(.*)`", message, re.DOTALL):
            path = [*path, unknown[1]]
            problem = f"unknown key `{unknown[1]}`"
            otherwise = _CASE_HELP if section is Case and not parts else self._help_text
            remedy = self._suggest_key(unknown[1]) or otherwise
        else:
            key = next((part for part in reversed(path) if isinstance(part, str)), "case")
            problem, remedy = self._explain_bad_value(key, message)
        raise self.make_error(path, prefix + problem, remedy)

    def _suggest_key(self, key: str) -> str | None:
        if key in self._known_keys:
            return "It belongs at another level"
        close = get_close_matches(key.lower(), self._known_keys, n=1, cutoff=0.75)
        return f"Did you mean `{close[0]}`?" if close else None

    def _explain_bad_value(self, key: str, message: str) -> tuple[str, str]:
        """Turn a message of msgspec's into a problem and its remedy."""
        if key == "says" and "regex" in message:
            return "`says` has an empty text", "Write what must be said"
        if "regex" in message:
            return f"`{key}` is empty", "Write its text, or leave the key out"
        problem = f"`{key}`: {message[0].lower()}{message[1:]}"
        if key in _CHOICES:
            return problem, f"Use one of: {', '.join(_CHOICES[key])}"
        if key in _REMEDY_BY_KEY:
            return problem, _REMEDY_BY_KEY[key]
        remedies = (text for form, text in _REMEDY_BY_PROBLEM.items() if re.match(form, message))
        return problem, next(remedies, self._help_text)
