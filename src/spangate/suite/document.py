"""A YAML or JSON document that can say on which line each of its values stands."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from spangate.errors import InputError
from spangate.jsonutil import Json
from spangate.readers.input_file import read_text

Place = Sequence[str | int]

_LAYOUT_SPACE = re.compile(r"^[ \xa0-]*(?:\w+:\xa0)?", re.MULTILINE)


class SuiteDocument:
    def __init__(self, file: Path) -> None:
        self.file = file
        # Text that was copied from a page has no-break spaces where YAML needs plain ones.
        self.text = _LAYOUT_SPACE.sub(lambda gap: gap[0].replace("\xa0", " "), read_text(file))

    def value(self) -> Json:
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(self.text)
        from spangate.suite.yaml_parser import parse_yaml

        return parse_yaml(self.text, self.file)

    def error(self, place: Place, problem: str, remedy: str | None = None) -> InputError:
        from spangate.suite.yaml_parser import find_line

        return InputError(problem, file=self.file, line=find_line(self.text, place), remedy=remedy)
