"""Renders the results of the Python API as their commands do, and as HTML for a notebook."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import Final

import click

from spangate.errors import ExitCode
from spangate.gating.suite_results import SuiteResults
from spangate.gating.variant_comparison import VariantComparison
from spangate.gating.verdict_types import Verdict
from spangate.report.commands.comparison import describe_comparison
from spangate.report.commands.evaluation import describe_evaluation
from spangate.report.commands.gate import describe_gate
from spangate.report.commands.run import describe_suite_results
from spangate.report.commands.variants import describe_variants
from spangate.report.document import (
    Document,
    Element,
    Facts,
    Heading,
    Paragraph,
    RankedTable,
    Remark,
    Table,
)
from spangate.report.renderers import render
from spangate.results.evaluation import Evaluation
from spangate.results.slice_comparison import SliceComparison
from spangate.text import escape_controls

_MAX_RANKED_ROWS: Final = 25
# These can be read on a light page and on a dark one.
_VERDICT_COLORS: Final[dict[ExitCode | None, str]] = {
    ExitCode.OK: "#2da44e",
    ExitCode.WARNING: "#bf8700",
    ExitCode.BLOCK: "#e5534b",
}


def render_result(result: object, output: str) -> str:
    """Return a `Displayable` result as `text` without colors, `markdown` or `html`."""
    document = _describe(result)
    if output != "html":
        return click.unstyle("\n".join(render(document, output)))
    body = "\n".join(_html_element(each) for section in document.sections for each in section)
    # Without these classes, Jupyter typesets what lies between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">\n{body}\n</div>'


def _describe(result: object) -> Document:
    match result:
        case SuiteResults():
            errors = [Paragraph(f"error: {error}") for error in result.errors]
            return describe_suite_results(result) + Document(errors)
        case Evaluation():
            return describe_evaluation(result)
        case SliceComparison():
            return describe_comparison(result)
        case VariantComparison():
            return describe_variants(result)
    assert isinstance(result, Verdict)
    return describe_gate(result)


def _html_element(element: Element) -> str:
    match element:
        case Heading():
            color = _VERDICT_COLORS.get(element.exit_code, "inherit")
            return f'<h4 style="color: {color}">{_escape(element.text)}</h4>'
        case Paragraph():
            return f"<p>{_escape(element.text)}</p>"
        case Remark():
            text = f"<p><b>{element.label.capitalize()}:</b> {_escape(element.text)}</p>"
            code = "\n".join(map(_escape, element.code))
            return f"{text}<pre>{code}</pre>" if code else text
        case Facts():
            return _html_table(Table(None, element.rows))
        case Table():
            return _html_table(element)
        case RankedTable():
            rows = element.rows[:_MAX_RANKED_ROWS]
            hidden = len(element.rows) - len(rows)
            more = [Paragraph(f"and {hidden:,} more")] if hidden else []
            return _html_table(Table(element.header, [*rows, *more], element.right))


def _html_table(table: Table) -> str:
    def format_row(row: Sequence[str] | Paragraph, tag: str) -> str:
        if isinstance(row, Paragraph):
            return f'<tr><td colspan="99" style="text-align: left">{_escape(row.text)}</td></tr>'
        sides = ("right" if column in table.right else "left" for column in range(len(row)))
        cells = (
            f'<{tag} style="text-align: {side}">{_escape(cell)}</{tag}>'
            for cell, side in zip(row, sides, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    head = f"<thead>{format_row(table.header, 'th')}</thead>" if table.header else ""
    body = "".join(format_row(row, "td") for row in table.rows)
    return f"<table>{head}<tbody>{body}</tbody></table>" if body else ""


def _escape(text: str) -> str:
    return html.escape(escape_controls(text))
