"""Plain lines for a terminal, in which users' text stays text."""

from __future__ import annotations

import os
from collections.abc import Sequence
from unicodedata import east_asian_width

UNKNOWN = "?"
# Ends each colour code of our own. No text of a user's can know it, so none passes for one.
STYLE_MARK = f";{int.from_bytes(os.urandom(8), 'big')}m"


def style(text: str, *, fg: str | None = None, bold: bool | None = None) -> str:
    """Return the text in colour, by the only escapes that a command's output lets through."""
    import click

    codes = click.style("\0", fg=fg, bold=bold)  # noqa: TID251
    before, after = codes.replace("m", STYLE_MARK).split("\0")
    return before + text + after


def escape_controls(text: str) -> str:
    """One line in which escapes and other control characters are shown, not obeyed."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\u3000\xa0" else ascii(c)[1:-1] for c in text)


def width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (east_asian_width(c) in "WF") for c in text)


def clip(text: str, columns: int) -> str:
    """Printable text, cut to fit."""
    text = escape_controls(text[: columns + 1])
    if width(text) <= columns:
        return text
    while width(text) >= columns:
        text = text[:-1]
    return text + "…"


def table(rows: Sequence[Sequence[str]], *, right: Sequence[int] = ()) -> list[str]:
    """Rows as indented lines with aligned columns; those in `right` align right."""
    cells = [[escape_controls(cell) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]

    def pad(column: int, cell: str) -> str:
        gap = " " * (widths[column] - width(cell))
        return gap + cell if column in right else cell + gap

    return ["  " + "  ".join(pad(*cell) for cell in enumerate(row)).rstrip() for row in cells]


def format_percent(rate: float | None) -> str:
    return UNKNOWN if rate is None else f"{rate:.1%}"


def format_dollars(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    return f"${amount:,.2f}" if amount >= 1 or amount == 0 else f"${amount:.4f}"


def format_seconds(duration: float | None) -> str:
    if duration is None:
        return UNKNOWN
    return f"{duration:,.1f} s" if duration >= 1 else f"{duration * 1000:.0f} ms"


def format_number(value: float | None, digits: int = 0) -> str:
    return UNKNOWN if value is None else f"{value:,.{digits}f}"


def points(delta: float) -> str:
    """A change in a rate, in percentage points."""
    return f"{delta * 100:+.1f}"
