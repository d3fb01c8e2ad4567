"""A verdict for a terminal: the answer first, and all of it on one screen."""

from __future__ import annotations

from textwrap import TextWrapper

from spangate.report.terminal import printable, style, table
from spangate.report.verdicts.page import Page, Table

COLUMNS = 100
NAME_END = 22  # characters kept at either end of a long id, which often differs only at one
ROWS = 10  # shared by a page's tables
COLOURS = {0: "green", 2: "yellow", 4: "red"}
LABEL_COLOURS = {"block": "red", "warn": "yellow"}


def lines(page: Page) -> list[str]:
    result = [f"{page.title}: {style(page.verdict, fg=COLOURS[page.exit_code], bold=True)}"]
    for label, reason in page.reasons:
        result += _labelled(label, reason)
    if page.facts:
        result += ["", *table(page.facts)]
    tables = [each for each in page.tables if each.rows]
    for each in tables:
        result += ["", *_table(each, ROWS // len(tables))]
    if page.notes:
        result += ["", *(line for note in page.notes for line in _labelled("note", note))]
    return result


def _labelled(label: str, text: str) -> list[str]:
    # Ids and flags stay whole, so that they can be copied.
    wrapper = TextWrapper(COLUMNS - 9, break_long_words=False, break_on_hyphens=False)
    first, *rest = wrapper.wrap(printable(text))
    head = style(label.ljust(5), fg=LABEL_COLOURS.get(label))
    return [f"  {head}  {first}", *(" " * 9 + line for line in rest)]


def _shorten(name: str) -> str:
    return name if len(name) <= 2 * NAME_END + 1 else f"{name[:NAME_END]}…{name[-NAME_END:]}"


def _table(content: Table, limit: int) -> list[str]:
    rows = [[_shorten(name), *rest] for name, *rest in content.rows[:limit]]
    header, *body = table([content.header, *rows], right=content.right)
    hidden = len(content.rows) - limit
    more = [f"  and {hidden:,} more; --output json has them all"] if hidden > 0 else []
    return [style(header, bold=True), *body, *more]
