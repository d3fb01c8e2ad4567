"""Detectors for the patterns that users add in their settings or pass to `Redactor`."""

from __future__ import annotations

import re
from typing import Final

import re2

from spangate.errors import InputError
from spangate.redaction.detectors.base import RE2_OPTIONS, Detector
from spangate.redaction.encodings import ASCII_BY_FULL_WIDTH
from spangate.redaction.replacement_markers import PSEUDONYM_KIND

# A pattern made of only these parts matches a string's JSON just as it matches the string.
_JSON_SAFE_PATTERN: Final = (
    r"(?:[\w ,:;@#/=|(){}?*+-]"  # a literal or an operator
    r"|\\[dwb.+-]"  # `\d`
    r"|\[(?:\w-\w|[\w .:/+=]|\\[dw.-])+-?\])+"  # `[a-z0-9_]`
)


def make_user_detector(name: str, pattern: str) -> Detector:
    """Return the detector for a user's pattern. Raise `InputError` if it or its name is invalid."""
    if not re.fullmatch(PSEUDONYM_KIND, name.lower()):
        raise InputError(
            f"the redaction pattern name {name!r} cannot be used in a pseudonym",
            remedy="Use up to 40 letters, digits, '_' and '-', starting with a letter",
        )
    try:
        matches_empty = re2.compile(pattern, RE2_OPTIONS).fullmatch("")
    except re2.error as error:
        # RE2 quotes the pattern after the colon, and a pattern may spell out a secret.
        problem = error.args[0].decode(errors="replace").partition(":")[0]
        raise InputError(
            f"the redaction pattern {name!r} is not valid ({problem})",
            remedy="Write it in RE2 syntax, which has no lookaround or back-references",
        ) from None
    if matches_empty:
        raise InputError(f"the redaction pattern {name!r} matches the empty string")
    # The scanner turns full-width digits into ASCII before it searches.
    for wide, narrow in ASCII_BY_FULL_WIDTH.items():
        pattern = pattern.replace(wide, re.escape(narrow))
    # The empty trigger always matches, so that every payload is parsed and searched.
    trigger = pattern.replace(r"\b", "") if re2.fullmatch(_JSON_SAFE_PATTERN, pattern) else ""
    return Detector(name.lower(), f"({pattern})", trigger=trigger)
