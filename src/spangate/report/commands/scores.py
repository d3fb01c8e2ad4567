"""What commands print about scores: their values or means, and why any is unknown."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Final

from spangate.report.display import MAX_SCORE_NAME_WIDTH, clip, format_score, format_score_title
from spangate.report.document import Element, Paragraph, Table
from spangate.results.scores import ScoreSummary
from spangate.results.summary import Summary
from spangate.scoring.card import Card
from spangate.text import pluralize

_MAX_REASON_WIDTH: Final = 160
_MAX_RUN_REASON_WIDTH: Final = 1000
_SCORES_PER_TABLE: Final = 3  # of slices, so that a row fits a terminal


def describe_scores(scores: Mapping[str, ScoreSummary]) -> list[Element]:
    """Return a table with a row for each score, or nothing if there is none."""
    rows = [
        (
            format_score_title(name, score.higher_is_better),
            _format_mean(score),
            f"{score.count:,}",
            f"{score.unknown:,}",
        )
        for name, score in scores.items()
    ]
    return [Table(("score", "mean", "runs", "unknown"), rows, right=(2, 3))] if rows else []


def describe_sliced_scores(dimension: str, slices: Mapping[str, Summary]) -> list[list[Element]]:
    """Return tables with a row for each slice and a column for each score."""
    names = sorted({name for summary in slices.values() for name in summary.scores})
    tables: list[list[Element]] = []
    for start in range(0, len(names), _SCORES_PER_TABLE):
        shown = names[start : start + _SCORES_PER_TABLE]
        rows = [
            (
                clip(value, MAX_SCORE_NAME_WIDTH),
                *(_format_cell(summary.scores.get(n)) for n in shown),
            )
            for value, summary in slices.items()
        ]
        tables.append([Table((dimension, *(clip(n, MAX_SCORE_NAME_WIDTH) for n in shown)), rows)])
    return tables


def describe_run_scores(card: Card) -> list[Element]:
    """Return each of a run's scores, with its reason below it."""
    lines: list[Element] = []
    for name, value in card.scores.items():
        title = format_score_title(name, name not in card.lower_is_better)
        lines.append(
            Paragraph(f"Score {title}: {'unknown' if value is None else format_score(value)}")
        )
        if reason := " ".join(card.score_reasons.get(name, "").split()):
            lines.append(Paragraph(clip(reason, _MAX_RUN_REASON_WIDTH), indent=1, wrap=True))
    return lines


def list_unknown_scores(scores: Mapping[str, ScoreSummary]) -> Iterator[str]:
    """Yield a sentence for each score that is unknown in some runs, with the commonest reason."""
    for name, score in scores.items():
        if score.unknown:
            runs = f"{score.unknown:,} of {pluralize(score.count + score.unknown, 'run')}"
            reason = clip(score.unknown_reason or "no reason was given", _MAX_REASON_WIDTH)
            cause = f", most often: {reason}" if score.unknown > 1 else f": {reason}"
            title = clip(name, MAX_SCORE_NAME_WIDTH)
            yield f"Score {title} is unknown in {runs}{cause.rstrip('.')}."


def _format_mean(score: ScoreSummary) -> str:
    interval = f" ({' to '.join(map(format_score, score.ci95))})" if score.ci95 else ""
    return format_score(score.mean) + interval


def _format_cell(score: ScoreSummary | None) -> str:
    if score is None:
        return ""
    is_partial = score.unknown and score.count
    return _format_mean(score) + (f", {score.unknown:,} unknown" if is_partial else "")
