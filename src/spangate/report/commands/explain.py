"""What `spangate explain` prints: the rules' docstrings, for a terminal and for the docs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from spangate.report.document import Document, Heading, Paragraph, Table
from spangate.rules.registry import RuleDoc


def describe_rules(rules: Sequence[RuleDoc]) -> Document:
    """Return the whole explanation of a single rule, or a table of several."""
    if len(rules) != 1:
        return Document(Table(None, [(r.code, r.severity, r.layer, r.summary) for r in rules]))
    (rule,) = rules
    return Document(
        Heading(f"{rule.code} ({rule.severity}; look at the {rule.layer} layer first)"),
        *(Paragraph(text, wrap=True) for text in (rule.summary, *rule.paragraphs)),
    )


def render_codes_page(rules: Sequence[RuleDoc]) -> Iterator[str]:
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
