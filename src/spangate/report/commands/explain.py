"""What `spangate explain` prints: the rules' docstrings, for a terminal and for the docs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec import Struct

from spangate.report.document import Document, Heading, Paragraph, Table
from spangate.report.renderers import render  # TEMP
from spangate.rules import Rule
from spangate.rules.registry import explain_rule


class RuleExplanation(Struct, frozen=True):
    """A rule's docstring in parts. Its fields are the keys of `explain --output json`."""

    code: str
    category: str
    layer: str
    severity: str
    summary: str
    paragraphs: list[str]


def parse_explanation(rule: Rule) -> RuleExplanation:
    """Split a rule's docstring into its summary and its paragraphs."""
    parts = re.split(r"\n\n|\n(?=(?:Why|Example|Remedy):)", explain_rule(rule))
    summary, *paragraphs = (" ".join(part.split()) for part in parts)
    layer, severity = getattr(rule, "layer", Rule.layer), getattr(rule, "severity", Rule.severity)
    category = rule.code.partition(".")[0]
    return RuleExplanation(rule.code, category, layer, severity, summary, paragraphs)


def describe_rules(rules: Sequence[RuleExplanation]) -> Document:
    """Return the whole explanation of a single rule, or a table of several."""
    if len(rules) != 1:
        return Document(Table(None, [(r.code, r.severity, r.layer, r.summary) for r in rules]))
    (rule,) = rules
    return Document(
        Heading(f"{rule.code} ({rule.severity}; look at the {rule.layer} layer first)"),
        *(Paragraph(text, wrap=True) for text in (rule.summary, *rule.paragraphs)),
    )


def render_codes_page(rules: Sequence[RuleExplanation]) -> Iterator[str]:
    """Yield the lines of docs/codes.md.

    It is not a `Document`, because docstrings are Markdown already and must not be escaped.
    """
    yield "# Failure codes\n"
    yield "<!-- Written by `spangate explain --output markdown` from the rules' docstrings. -->\n"
    yield "An error fails a run whatever its outcome; a warning explains. The layer is where to"
    yield "look first. `spangate explain CODE` prints the same text."
    for category, members in groupby(rules, lambda rule: rule.category):
        yield f"\n## {category}"
        for rule in members:
            yield f"\n### `{rule.code}`\n"
            yield f"**{rule.severity.capitalize()}, {rule.layer} layer.** {rule.summary}\n"
            yield from (f"- {paragraph}" for paragraph in rule.paragraphs)


markdown_lines = render_codes_page  # TEMP


def page_lines(page: RuleExplanation) -> list[str]:  # TEMP
    return render(describe_rules([page]))


def list_lines(pages: Sequence[RuleExplanation]) -> list[str]:  # TEMP
    return render(describe_rules(pages))
