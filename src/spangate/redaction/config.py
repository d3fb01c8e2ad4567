"""The project's redaction settings, and the default redactor that follows them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

import msgspec

from spangate.errors import InputError
from spangate.redaction.detectors.user_patterns import make_user_detector
from spangate.redaction.redactor import Redactor
from spangate.settings import iter_project_tables


class RedactionSettings(msgspec.Struct, forbid_unknown_fields=True):
    """The table `[tool.spangate.redaction]`."""

    patterns: dict[str, str] = {}
    exempt: list[str] = []

    def add_patterns(self, patterns: Mapping[str, str]) -> None:
        """Add patterns, or raise `InputError`. Two patterns with the same name both apply."""
        for name, pattern in patterns.items():
            make_user_detector(name, pattern)  # to refuse a bad one while its file is known
            existing = self.patterns.setdefault(name, pattern)
            if existing != pattern:
                self.patterns[name] = f"(?:{existing})|(?:{pattern})"

    def make_redactor(self) -> Redactor:
        """Return a new redactor with these settings and the user's key."""
        return Redactor(patterns=self.patterns, exempt=self.exempt)


def load_redaction_settings() -> RedactionSettings:
    """Return the patterns of every enclosing project, and the exempt fields of the nearest."""
    merged = None
    for file, table in iter_project_tables():
        if "redaction" not in table:
            continue
        try:
            settings = msgspec.convert(table["redaction"], RedactionSettings)
            merged = merged or RedactionSettings(exempt=settings.exempt)
            merged.add_patterns(settings.patterns)
        except msgspec.ValidationError as error:
            raise InputError(
                f"[tool.spangate.redaction] is not valid: {error}",
                file=file,
                remedy="It takes `patterns`, a table of name = 'regex', and `exempt`, a list of "
                "fields",
            ) from None
        except InputError as error:
            raise InputError(str(error), file=file) from None
    return merged or RedactionSettings()


@cache
def get_default_redactor() -> Redactor:
    """Return the process's shared redactor, with the user's key and the project's settings."""
    return load_redaction_settings().make_redactor()
