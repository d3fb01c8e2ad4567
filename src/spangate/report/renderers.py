"""A verdict for a terminal: the answer first, and all of it on one screen."""

from __future__ import annotations

import html
import re
from collections.abc import Sequence
from importlib import import_module
from textwrap import TextWrapper
from xml.etree import ElementTree

from spangate.report.display import clip, escape_controls, style, table
from spangate.report.document import Document, JUnitCase, Table

COLUMNS = 100
NAME_END = 22  # characters kept at either end of a long id, which often differs only at one
MAX_TEXT_ROWS = 10  # shared by a page's tables
COLOURS = {0: "green", 2: "yellow", 4: "red"}
LABEL_COLOURS = {"block": "red", "warn": "yellow"}


def render_text(page: Document) -> list[str]:
    result = [f"{page.title}: {style(page.verdict, fg=COLOURS[page.exit_code], bold=True)}"]
    for label, reason in page.reasons:
        result += _labelled(label, reason)
    if page.facts:
        result += ["", *table(page.facts)]
    tables = [each for each in page.tables if each.rows]
    for each in tables:
        result += ["", *_text_table(each, MAX_TEXT_ROWS // len(tables))]
    if page.notes:
        result += ["", *(line for note in page.notes for line in _labelled("note", note))]
    return result


def _labelled(label: str, text: str) -> list[str]:
    # Ids and flags stay whole, so that they can be copied.
    wrapper = TextWrapper(COLUMNS - 9, break_long_words=False, break_on_hyphens=False)
    first, *rest = wrapper.wrap(escape_controls(text))
    head = style(label.ljust(5), fg=LABEL_COLOURS.get(label))
    return [f"  {head}  {first}", *(" " * 9 + line for line in rest)]


def _shorten(name: str) -> str:
    return name if len(name) <= 2 * NAME_END + 1 else f"{name[:NAME_END]}…{name[-NAME_END:]}"


def _text_table(content: Table, limit: int) -> list[str]:
    rows = [[_shorten(name), *rest] for name, *rest in content.rows[:limit]]
    header, *body = table([content.header, *rows], right=content.right)
    hidden = len(content.rows) - limit
    more = [f"  and {hidden:,} more; --output json has them all"] if hidden > 0 else []
    return [style(header, bold=True), *body, *more]


# MERGED A verdict for a pull request or a job summary.


MAX_MARKDOWN_ROWS = (
    25  # with LONGEST, this keeps a page within what a comment on a pull request may hold
)
LONGEST = 600

MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)
# Forges turn @name, #12 and !12 into links after rendering, where escapes no longer help.
REFERENCE = re.compile(r"@(?=[^\W\d])|@(?=\d+[^\W\d])|[#!](?=\d)")
WORD_JOINER = "&#8288;"


def escape(text: str) -> str:
    text = MARKUP.sub(r"\\\g<0>", html.escape(clip(text, LONGEST), quote=False))
    return REFERENCE.sub(rf"\g<0>{WORD_JOINER}", text)


def render_markdown(page: Document) -> list[str]:
    sections = [
        [f"## {page.title}: {page.verdict}"],
        [_item(label, text) for label, text in page.reasons],
        _markdown_table(Table(("Measure", "Value"), page.facts)),
        *map(_markdown_table, page.tables),
        [_item("note", note) for note in page.notes],
    ]
    return [line for section in sections if section for line in ("", *section)][1:]


def _item(label: str, text: str) -> str:
    return f"- **{label.capitalize()}:** {escape(text)}"


def _markdown_table(content: Table) -> list[str]:
    if not content.rows:
        return []
    rule = ["---:" if column in content.right else "---" for column in range(len(content.header))]
    rows = [_row(content.header), _row(rule), *map(_row, content.rows[:MAX_MARKDOWN_ROWS])]
    hidden = len(content.rows) - MAX_MARKDOWN_ROWS
    return [*rows, "", f"And {hidden:,} more."] if hidden > 0 else rows


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(escape, cells))} |"


# MERGED A verdict as JUnit XML, which CI systems list as tests.


BLOCK = 4


def render_junit(page: Document) -> list[str]:
    reasons = [page.verdict, *page.blocks, *page.warnings, *page.notes]
    overall = JUnitCase("verdict", "; ".join(reasons), failed=page.exit_code == BLOCK)
    outcomes = [overall, *page.outcomes]
    name = f"spangate.{page.command}"
    counts = {
        "name": name,
        "tests": str(len(outcomes)),
        "failures": str(sum(outcome.failed for outcome in outcomes)),
        "errors": "0",
        "skipped": str(sum(outcome.skipped for outcome in outcomes)),
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts)
    for outcome in outcomes:
        _add(suite, outcome, name if outcome is overall else f"{name}.cases")
    ElementTree.indent(root)
    return ['<?xml version="1.0" encoding="utf-8"?>', ElementTree.tostring(root, "unicode")]


def _add(suite: ElementTree.Element, outcome: JUnitCase, group: str) -> None:
    # XML has no way to hold most control characters, escaped or not.
    name, detail = escape_controls(outcome.name), escape_controls(outcome.detail)
    case = ElementTree.SubElement(suite, "testcase", classname=group, name=name)
    if outcome.failed:
        ElementTree.SubElement(case, "failure", message=detail).text = detail
    elif outcome.skipped:
        ElementTree.SubElement(case, "skipped", message=detail)
    elif detail:
        ElementTree.SubElement(case, "system-out").text = detail


# MERGED The verdicts of `check`, `flakes` and `gate`: each fills one `Document`, which has three fo


def render(page: Document, output: str) -> list[str]:
    """The lines of a page as `text`, `markdown` or `junit`."""
    lines: list[str] = import_module(f"{__name__}.{output}").lines(page)
    return lines
