"""Formats single values for display: untrusted text, colours and numbers."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Final
from unicodedata import east_asian_width

from spangate.text import escape_controls, format_points, format_significant

if TYPE_CHECKING:
    from spangate.results.metrics import Unit

UNKNOWN: Final = "?"
# Ends each of our own colour codes. It is random, so users' text cannot imitate one.
STYLE_MARK: Final = f";{int.from_bytes(os.urandom(8), 'big')}m"

MAX_SCORE_NAME_WIDTH: Final = 36


def style(text: str, *, fg: str | None = None, bold: bool | None = None) -> str:
    """Return the text in colour, using the only escapes that a command's output lets through."""
    import click

    codes = click.style("\0", fg=fg, bold=bold)  # noqa: TID251
    before, after = codes.replace("m", STYLE_MARK).split("\0")
    return before + text + after


def measure_width(text: str) -> int:
    """Return how many terminal columns the text takes."""
    if text.isascii():
        return len(text)
    return sum(2 if east_asian_width(char) in "WF" else 1 for char in text)


def clip(text: str, columns: int) -> str:
    """Escape the text and cut it to this many columns, ending in "…" if anything was cut."""
    text = escape_controls(text[: columns + 1])
    if measure_width(text) <= columns:
        return text
    while measure_width(text) >= columns:
        text = text[:-1]
    return text + "…"


def format_percent(rate: float | None) -> str:
    """Return a rate as "12.5%"."""
    return UNKNOWN if rate is None else f"{rate:.1%}"


def format_rate_change(delta: float) -> str:
    """Return a change in a rate as signed percentage points, such as "+2.5"."""
    return format_points(delta, signed=True)


def format_dollars(amount: float | None) -> str:
    """Return an amount as "$1.50", or as "$0.0150" below a dollar. Only 0 reads as 0."""
    if amount is None:
        return UNKNOWN
    if 0 < amount < 0.00005:
        return "<$0.0001"
    return f"${amount:,.2f}" if amount >= 1 or amount == 0 else f"${amount:.4f}"


def format_seconds(duration: float | None) -> str:
    """Return a duration as "1.5 s", or as "150 ms" below a second."""
    if duration is None:
        return UNKNOWN
    return f"{duration:,.1f} s" if duration >= 1 else f"{duration * 1000:.0f} ms"


def format_number(value: float | None, digits: int = 0) -> str:
    """Return a number with thousands separators and this many decimals."""
    return UNKNOWN if value is None else f"{value:,.{digits}f}"


def format_score(value: float | None, sign: str = "-") -> str:
    """Return a score, whose scale is the user's, as "0.825" or "1,250.0". `sign` may be "+"."""
    return UNKNOWN if value is None else format_significant(value, sign)


def format_score_title(name: str, higher_is_better: bool) -> str:
    """Return a score's name for a table, with its direction if that is the unusual one."""
    return clip(name, MAX_SCORE_NAME_WIDTH) + ("" if higher_is_better else " (lower is better)")


def format_metric(value: float | None, unit: Unit) -> str:
    """Return a metric's value as its unit calls for."""
    if unit in ("count", "number"):
        return format_number(value, 2 if unit == "number" else 0)
    return {"rate": format_percent, "usd": format_dollars, "seconds": format_seconds}[unit](value)
