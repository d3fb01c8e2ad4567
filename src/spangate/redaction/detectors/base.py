"""What every detector is made of: an RE2 pattern, and a closer look at what it matched.

Each pattern also has to match the JSON-encoded form of what it finds, because the first scan of a
payload does not parse it. The pieces below see to that.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import Any, Final, NamedTuple

START: Final = r"(?:\b|_|\\[bfnrt])"
BLANK: Final = r"(?:[ \t]|\\+t)"
SPACE: Final = r"(?:\s|\\+[nrt])"
QUOTE: Final = r"""(?:\\*["'`])"""

Range = tuple[int, int]


class Detector(NamedTuple):
    kind: str
    pattern: str  # the secret is its first group, or all of it
    # Given the text and group 1's range, where the secret really ends, or None if it is none.
    confirm: Callable[[bytes, int, int], int | None] | None = None
    hint: str | None = None  # for the first scan, where the pattern will not do
    # Given the compiled pattern, the text and the exempt names, finds the secrets in its own way.
    read: Callable[[Any, bytes, Container[str]], Iterable[SecretMatch]] | None = None


class SecretMatch(NamedTuple):
    start: int
    end: int
    kind: str
