"""Small helpers for text: the wording that messages share, and lazily compiled patterns."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, AnyStr, Final, cast

_WIDE_AND_NO_BREAK_SPACES: Final = "\u3000\xa0"  # harmless, though not `isprintable`
_SECONDS_PER_UNIT: Final = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_DURATION: Final = r"(\d{1,6}(?:\.\d+)?) ?([smhdw]|(?:sec|second|min|minute|hr|hour|day|week)s?)"


def pluralize(amount: int, noun: str) -> str:
    """Return a count with its noun: "1 run", "2,000 runs"."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def abbreviate(items: Sequence[object], max_items: int = 3, max_chars: int | None = None) -> str:
    """List the first few items and count the rest: "a, b, c and 4 more".

    Fewer are listed, but at least one, if together they are longer than `max_chars`.
    """
    shown = [str(item) for item in items[:max_items]]
    while max_chars is not None and len(shown) > 1 and sum(map(len, shown)) > max_chars:
        shown.pop()
    rest = len(items) - len(shown)
    return ", ".join(shown) + (f" and {rest:,} more" if rest else "")


def format_points(rate: float, *, signed: bool = False) -> str:
    """Return a difference between two rates in percentage points: "2.5", or "+2.5" if `signed`."""
    return f"{rate * 100:{'+' if signed else ''}.1f}"


def format_significant(value: float, sign: str = "-") -> str:
    """Return a number of any size with about three digits: "0.825", "1,250.0" or "2.00e-05"."""
    if value and not 0.001 <= abs(value) < 1e12:
        return f"{value:{sign}.2e}"
    return f"{value:{sign},.{3 if abs(value) < 10 else 2 if abs(value) < 100 else 1}f}"


def escape_controls(text: str) -> str:
    """Return the text as one line, with control characters written out as `\\n` or `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or char in _WIDE_AND_NO_BREAK_SPACES else ascii(char)[1:-1]
        for char in text
    )


def lazy_regex(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Return a pattern that is compiled on first use, since a command needs few of them."""
    return cast("re.Pattern[AnyStr]", _LazyPattern(source, flags))


class _LazyPattern:
    def __init__(self, source: Any, flags: int) -> None:
        self._arguments = source, flags

    def __getattr__(self, name: str) -> Any:
        member = vars(self)[name] = getattr(re.compile(*self._arguments), name)
        return member


def parse_seconds(text: str) -> float | None:
    """Return the seconds in a duration such as "30m" or "2 days", or None if it is not one."""
    match = re.fullmatch(_DURATION, text.strip().lower())
    return float(match[1]) * _SECONDS_PER_UNIT[match[2][0]] if match else None
