"""Renders a `Document` as terminal text, Markdown or JUnit XML, with users' text escaped."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from textwrap import wrap
from typing import Final

from spangate.errors import ExitCode
from spangate.report.display import clip, measure_width, style
from spangate.report.document import (
    Document,
    Element,
    Facts,
    Heading,
    JUnitCase,
    Paragraph,
    RankedTable,
    Remark,
    Table,
)
from spangate.text import escape_controls, lazy_regex


def render(document: Document, output: str = "text") -> list[str]:
    """Return the document's lines in the format `text`, `markdown` or `junit`."""
    renderers = {"text": _render_text, "markdown": _render_markdown, "junit": _render_junit}
    return renderers[output](document)


def _join_with_blank_lines(groups: Iterable[Iterable[str]]) -> list[str]:
    return [line for group in groups for line in ("", *group)][1:]


# Text

_MAX_REMARK_WIDTH: Final = 100
_MAX_PARAGRAPH_WIDTH: Final = 88
_MAX_TEXT_ROWS: Final = 10  # shared by the ranked tables, so that a verdict fits one screen
_ID_END_CHARS: Final = 22  # kept at both ends of a long id, as ids often differ at only one
_INDENT: Final = "  "
_VERDICT_COLORS: Final[dict[ExitCode | None, str]] = {
    ExitCode.OK: "green",
    ExitCode.WARNING: "yellow",
    ExitCode.BLOCK: "red",
}
_LABEL_COLORS: Final = {"block": "red", "warn": "yellow"}
_DIFF_COLORS: Final = {"- ": "red", "+ ": "green"}


def _render_text(document: Document) -> list[str]:
    ranked = sum(isinstance(each, RankedTable) for section in document.sections for each in section)
    max_rows = _MAX_TEXT_ROWS // (ranked or 1)
    return _join_with_blank_lines(_text_section(section, max_rows) for section in document.sections)


def _text_section(section: Sequence[Element], max_rows: int) -> list[str]:
    labels = ["block", *(each.label for each in section if isinstance(each, Remark))]
    label_width = max(map(len, labels))
    return [line for element in section for line in _text_element(element, max_rows, label_width)]


def _text_element(element: Element, max_rows: int, label_width: int) -> Iterable[str]:
    match element:
        case Heading():
            return [_text_heading(element)]
        case Paragraph():
            return _text_paragraph(element)
        case Remark():
            return _text_remark(element, label_width)
        case Facts():
            return _text_table(Table(None, element.rows))
        case Table():
            return _text_table(element)
        case RankedTable():
            return _text_ranked_table(element, max_rows)


def _text_heading(heading: Heading) -> str:
    text, verdict = escape_controls(heading.text), escape_controls(heading.verdict)
    if not verdict:
        return text
    color = _VERDICT_COLORS.get(heading.exit_code)
    return text.replace(verdict, style(verdict, fg=color, bold=True), 1)


def _text_paragraph(paragraph: Paragraph) -> list[str]:
    text = escape_controls(paragraph.text)
    lines = wrap(text, _MAX_PARAGRAPH_WIDTH) if paragraph.wrap else [text]
    return [_INDENT * paragraph.indent + line for line in lines]


def _text_remark(remark: Remark, label_width: int) -> list[str]:
    label = remark.label.ljust(label_width)
    margin = len(_INDENT + label + _INDENT)
    lines = wrap(
        escape_controls(remark.text),
        _MAX_REMARK_WIDTH - margin,
        break_long_words=False,  # ids and flags stay whole, so that they can be copied
        break_on_hyphens=False,
    )
    for line in map(escape_controls, remark.code):
        color = _DIFF_COLORS.get(line[:2])
        lines.append(style(line, fg=color) if color else line)
    first, *rest = lines
    head = _INDENT + style(label, fg=_LABEL_COLORS.get(remark.label)) + _INDENT
    return [head + first, *(" " * margin + line for line in rest)]


def _text_table(table: Table) -> Iterator[str]:
    rows = [table.header, *table.rows] if table.header else table.rows
    cells = [[*map(escape_controls, row)] for row in rows if not isinstance(row, Paragraph)]
    widths = [max(map(measure_width, column)) for column in zip(*cells, strict=True)]

    def pad(column: int, cell: str) -> str:
        gap = " " * (widths[column] - measure_width(cell))
        return gap + cell if column in table.right else cell + gap

    aligned = (_INDENT + "  ".join(pad(*each) for each in enumerate(row)).rstrip() for row in cells)
    for row in rows:
        if isinstance(row, Paragraph):
            yield from _text_paragraph(row)
        else:
            yield clip(next(aligned), table.max_width) if table.max_width else next(aligned)


def _text_ranked_table(table: RankedTable, max_rows: int) -> list[str]:
    rows = [[_shorten_id(first), *rest] for first, *rest in table.rows[:max_rows]]
    header, *lines = _text_table(Table(table.header, rows, table.right))
    if hidden := len(table.rows) - len(rows):
        lines.append(f"{_INDENT}and {hidden:,} more; --output json has them all")
    return [style(header, bold=True), *lines]


def _shorten_id(name: str) -> str:
    if len(name) <= 2 * _ID_END_CHARS + 1:
        return name
    return f"{name[:_ID_END_CHARS]}…{name[-_ID_END_CHARS:]}"


# Markdown

# Together these keep a verdict within the size limit of a comment on a pull request.
_MAX_MARKDOWN_ROWS: Final = 25
_MAX_MARKDOWN_CHARS: Final = 600

_MARKUP: Final = lazy_regex(
    r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE
)
# GitHub and GitLab turn @name, #12 and !12 into links after rendering, so escapes do not help.
_MENTION: Final = lazy_regex(r"@(?=[^\W\d])|@(?=\d+[^\W\d])|[#!](?=\d)")
_WORD_JOINER: Final = "&#8288;"


def _render_markdown(document: Document) -> list[str]:
    groups: list[list[str]] = []
    for section in document.sections:
        for is_list, elements in groupby(section, lambda each: isinstance(each, Remark)):
            rendered = [*map(_markdown_element, elements)]
            groups += [[line for lines in rendered for line in lines]] if is_list else rendered
    return _join_with_blank_lines(filter(None, groups))


def _markdown_element(element: Element) -> list[str]:
    match element:
        case Heading():
            return [f"## {_escape_markdown(element.text)}"]
        case Paragraph():
            return [_escape_markdown(element.text.strip())]
        case Remark():
            return _markdown_remark(element)
        case Facts():
            return _markdown_table(Table(("Measure", "Value"), element.rows))
        case Table():
            return _markdown_table(element)
        case RankedTable():
            rows = element.rows[:_MAX_MARKDOWN_ROWS]
            lines = _markdown_table(Table(element.header, rows, element.right))
            hidden = len(element.rows) - len(rows)
            return [*lines, "", f"And {hidden:,} more."] if hidden else lines


def _markdown_remark(remark: Remark) -> list[str]:
    item = f"- **{remark.label.capitalize()}:** {_escape_markdown(remark.text)}".rstrip()
    if not (code := [*map(escape_controls, remark.code)]):
        return [item]
    fence = "```" + max(re.findall("`+", " ".join(code)), key=len, default="")  # longer than any
    return [item, *(_INDENT + line for line in (fence + remark.language, *code, fence))]


def _markdown_table(table: Table) -> list[str]:
    if not table.rows:
        return []
    rows = [["", row.text.strip()] if isinstance(row, Paragraph) else row for row in table.rows]
    header = table.header or [""] * max(map(len, rows))
    alignment = ["---:" if column in table.right else "---" for column in range(len(header))]
    return [_markdown_row(row) for row in (header, alignment, *rows)]


def _markdown_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escape_markdown, cells))} |"


def _escape_markdown(text: str) -> str:
    text = _MARKUP.sub(r"\\\g<0>", html.escape(clip(text, _MAX_MARKDOWN_CHARS), quote=False))
    return _MENTION.sub(rf"\g<0>{_WORD_JOINER}", text)


# JUnit


def _render_junit(document: Document) -> list[str]:
    from xml.etree import ElementTree

    tests = document.tests
    assert tests is not None, "only commands that give a verdict offer --output junit"
    name, cases = f"spangate.{tests.command}", [tests.verdict, *tests.cases]
    totals = {
        "name": name,
        "tests": str(len(cases)),
        "failures": str(sum(case.failed for case in cases)),
        "errors": "0",
        "skipped": str(sum(case.skipped for case in cases)),
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals)

    def add(case: JUnitCase, group: str) -> None:
        # XML cannot hold most control characters, even as entities.
        title, detail = escape_controls(case.name), escape_controls(case.detail)
        element = ElementTree.SubElement(suite, "testcase", classname=group, name=title)
        if case.failed:
            ElementTree.SubElement(element, "failure", message=detail).text = detail
        elif case.skipped:
            ElementTree.SubElement(element, "skipped", message=detail)
        elif detail:
            ElementTree.SubElement(element, "system-out").text = detail

    add(tests.verdict, name)
    for case in tests.cases:
        add(case, f"{name}.cases")
    ElementTree.indent(root)
    return ['<?xml version="1.0" encoding="utf-8"?>', ElementTree.tostring(root, "unicode")]
