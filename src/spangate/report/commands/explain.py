"""The rules' own docstrings, as `explain` pages and as the list of codes in the docs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from textwrap import fill

from msgspec import Struct

from spangate.report.display import table
from spangate.rules import Rule
from spangate.rules.registry import explain_rule


class RuleExplanation(Struct, frozen=True):
    code: str
    category: str
    layer: str
    severity: str
    summary: str
    paragraphs: list[str]


def parse_explanation(rule: Rule) -> RuleExplanation:
    parts = re.split(r"\n\n|\n(?=(?:Why|Example|Remedy):)", explain_rule(rule))
    summary, *paragraphs = (" ".join(part.split()) for part in parts)
    layer, severity = getattr(rule, "layer", Rule.layer), getattr(rule, "severity", Rule.severity)
    return RuleExplanation(
        rule.code, rule.code.partition(".")[0], layer, severity, summary, paragraphs
    )


def page_lines(page: RuleExplanation) -> Iterator[str]:
    yield f"{page.code} ({page.severity}; look at the {page.layer} layer first)"
    for paragraph in (page.summary, *page.paragraphs):
        yield ""
        yield fill(paragraph, 88)


def list_lines(pages: Sequence[RuleExplanation]) -> list[str]:
    return table([(page.code, page.severity, page.layer, page.summary) for page in pages])


def markdown_lines(pages: Sequence[RuleExplanation]) -> Iterator[str]:
    yield "# Failure codes\n"
    yield "<!-- Written by `spangate explain --output markdown` from the rules' docstrings. -->\n"
    yield "An error fails a run whatever its outcome; a warning explains. The layer is where to"
    yield "look first. `spangate explain CODE` prints the same text."
    for category, members in groupby(pages, lambda page: page.category):
        yield f"\n## {category}"
        for page in members:
            yield f"\n### `{page.code}`\n"
            yield f"**{page.severity.capitalize()}, {page.layer} layer.** {page.summary}\n"
            yield from (f"- {paragraph}" for paragraph in page.paragraphs)
