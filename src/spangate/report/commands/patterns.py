"""What `spangate patterns` prints."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from spangate.report.display import clip, format_percent
from spangate.report.document import Document, Element, Heading, Paragraph
from spangate.text import abbreviate, pluralize

if TYPE_CHECKING:
    from spangate.results.patterns import PatternSearch, RunPattern

_MAX_SHOWN: Final = 8
_MAX_WIDTH: Final = 160
_SUBJECTS: Final = {"failure": "failing runs", "rating": "badly rated runs"}


def describe_patterns(search: PatternSearch) -> Document:
    """Return the strongest patterns with a run to open for each, and what could have been seen."""
    notes = [state_power(search), *search.notes]
    if hidden := len(search.patterns[_MAX_SHOWN:]):
        notes.insert(0, f"And {hidden:,} more, in --output json.")
    if search.patterns:
        notes.append("A pattern need not be the cause. `promote --pattern TEXT` makes cases of it.")
    return Document(
        Heading(state_headline(search)),
        *(_describe_pattern(search, each) for each in search.patterns[:_MAX_SHOWN]),
        [Paragraph(note, wrap=True) for note in notes],
    )


def state_headline(search: PatternSearch) -> str:
    """Return how many patterns were found, and among what."""
    count = pluralize(len(search.patterns), "pattern") if search.patterns else "No pattern"
    subject = _SUBJECTS.get(search.against)
    where = f"in {subject}" if subject else f"by {search.against}"
    return f"{count} {where}, among {pluralize(search.runs, 'run')}"


def state_evidence(search: PatternSearch, pattern: RunPattern) -> str:
    """Return a pattern's counts as a sentence."""
    if search.against not in _SUBJECTS:
        return (
            f"in {format_percent(pattern.share)} of the runs of {pattern.group}, "
            f"against {format_percent(pattern.share_elsewhere)} of the others"
        )
    return (
        f"{pattern.failed:,} of {pluralize(pattern.runs, 'run')} {pattern.group} "
        f"({format_percent(pattern.failed / pattern.runs)}), "
        f"against {format_percent(pattern.failure_rate_without)} of the others"
    )


def state_power(search: PatternSearch) -> str:
    """Return the smallest effect that the search could have seen, as a sentence."""
    tested = (
        f"It tested {pluralize(search.features, 'feature')} on {pluralize(search.cases, 'case')}"
    )
    if search.smallest_effect is None:
        return f"{tested}. That is too little to be sure of finding even a strong pattern."
    points = f"{max(search.smallest_effect * 100, 1):.0f} points"
    effect = {
        "failure": f"raises the failure rate by {points}",
        "rating": f"raises the share of bad ratings by {points}",
    }.get(search.against, f"is {points} commoner with one {search.against}")
    return (
        f"{tested}. One that a fifth of the runs have is found 4 times in 5 if it {effect}; "
        "a smaller effect may be missed."
    )


def _describe_pattern(search: PatternSearch, pattern: RunPattern) -> list[Element]:
    lines = [f"{state_evidence(search, pattern)}; compared {pattern.compared}"]
    if pattern.also:
        lines.append(f"also: {abbreviate(pattern.also, max_items=2)}")
    lines.append(f"such as {', '.join(pattern.run_ids[:2])}")
    return [
        Paragraph(clip(pattern.feature, _MAX_WIDTH), indent=1),
        *(Paragraph(clip(line, _MAX_WIDTH), indent=2) for line in lines),
    ]
