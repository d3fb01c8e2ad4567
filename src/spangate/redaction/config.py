"""The redactor that everything uses unless it is given another."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

import msgspec

from spangate.errors import InputError
from spangate.redaction.redactor import Redactor
from spangate.redaction.scanner import users_shape
from spangate.settings import iter_project_tables


class RedactionSettings(msgspec.Struct, forbid_unknown_fields=True):
    patterns: dict[str, str] = {}
    exempt: list[str] = []

    def add_patterns(self, patterns: Mapping[str, str]) -> None:
        """Two patterns of one name both apply."""
        for name, pattern in patterns.items():
            users_shape(name, pattern)  # refuses a bad one, while its source is known
            known = self.patterns.setdefault(name, pattern)
            if known != pattern:
                self.patterns[name] = f"(?:{known})|(?:{pattern})"

    def redactor(self) -> Redactor:
        return Redactor(patterns=self.patterns, exempt=self.exempt)


def load_redaction_settings() -> RedactionSettings:
    """The patterns of every `[tool.spangate.redaction]`, and the nearest one's exemptions."""
    merged = None
    for file, settings in iter_project_tables():
        if "redaction" not in settings:
            continue
        try:
            own = msgspec.convert(settings["redaction"], RedactionSettings)
            merged = merged or RedactionSettings(exempt=own.exempt)
            merged.add_patterns(own.patterns)
        except msgspec.ValidationError as error:
            remedy = (
                "It takes `patterns`, a table of name = 'regex', and `exempt`, a list of fields"
            )
            problem = f"[tool.spangate.redaction] is not valid: {error}"
            raise InputError(problem, file=file, remedy=remedy) from None
        except InputError as error:
            raise InputError(str(error), file=file) from None
    return merged or RedactionSettings()


@cache
def get_default_redactor() -> Redactor:
    """The redactor with the user's key and the project's settings."""
    return load_redaction_settings().redactor()
