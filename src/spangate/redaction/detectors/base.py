"""The `Detector` type, and the pattern parts and helpers that detectors share.

Detectors work on UTF-8 bytes. Their patterns are in RE2 syntax, so that scanning takes linear time.
Python's `re` is used only around a place that RE2 has found.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable
from typing import Any, Final, NamedTuple, TypeAlias

import re2
from msgspec import Struct

RE2_OPTIONS: Final = re2.Options()
RE2_OPTIONS.log_errors = False  # it would print the pattern, which may spell out a secret
RE2_OPTIONS.max_mem = 32 << 20

# The prefilter reads JSON without parsing it, so these also match the escaped form, such as `\n`.
WORD_START: Final = r"(?:\b|_|\\[bfnrt])"
BLANK: Final = r"(?:[ \t]|\\+t)"
WHITESPACE: Final = r"(?:\s|\\+[nrt])"
QUOTE: Final = r"""(?:\\*["'`])"""

Range: TypeAlias = tuple[int, int]
Re2Pattern: TypeAlias = Any
ValueTest: TypeAlias = Callable[[str], bool]
# Takes the text and the range of a match. Returns where the secret ends, or None if it is none.
Confirm: TypeAlias = Callable[[bytes, int, int], int | None]


class SecretMatch(NamedTuple):
    """The position of a secret in a text, and its kind."""

    start: int
    end: int
    kind: str


class Detector(Struct, frozen=True, eq=False):
    """One way to recognize a secret.

    Attributes:
        kind: The first part of the pseudonym, as in `<email:3fa9c1d2>`.
        pattern: The secret is its first group, or the whole match if it has no group.
        confirm: Checks what a pattern cannot, such as a checksum.
        trigger: What the prefilter looks for, by default `pattern`. It must match every text that
            holds such a secret, also JSON-encoded. A short trigger keeps the prefilter fast.
        search: Replaces the usual search. It takes the compiled pattern, the text and the exempt
            field names.
    """

    kind: str
    pattern: str
    confirm: Confirm | None = None
    trigger: str | None = None
    search: Callable[[Re2Pattern, bytes, Container[str]], Iterable[SecretMatch]] | None = None


def confirm_if(test: ValueTest) -> Confirm:
    """Return a `Detector.confirm` that accepts a whole match if its text passes `test`."""
    return lambda text, start, end: end if test(decode_range(text, start, end)) else None


def decode_range(text: bytes, start: int, end: int) -> str:
    """Return part of a text as a string, even if the range cuts through a character."""
    return text[start:end].decode(errors="replace")


def skip(pattern: re.Pattern[bytes], text: bytes, position: int) -> int:
    """Return the end of the pattern's match at `position`, or `position` if there is no match."""
    match = pattern.match(text, position)
    return match.end() if match else position
