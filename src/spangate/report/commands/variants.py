"""What `spangate run --vary` prints: one table of the variants, and which differences are real."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Final, NamedTuple

from spangate.gating.variant_comparison import (
    SCORE_PREFIX,
    VariantComparison,
    VariantDifference,
    VariantMean,
    VariantSummary,
)
from spangate.report.display import (
    UNKNOWN,
    format_dollars,
    format_percent,
    format_score,
    format_score_title,
    format_seconds,
)
from spangate.report.document import Document, Heading, Paragraph, Remark, Table
from spangate.results.scores import ScoreSummary
from spangate.text import format_points, pluralize
from spangate.varied_label import parse_varied

_MAX_SENTENCES: Final = 5  # for one measure
_MAX_NOTES: Final = 10

_Format = Callable[[float], str]


class VariantMeasure(NamedTuple):
    """A column of the table, and the words for a difference in it."""

    name: str
    title: str
    format: _Format
    format_gap: _Format
    wins: str  # what the better variant does
    gap_unit: str = ""


def describe_variants(comparison: VariantComparison) -> Document:
    """Return the table, a sentence for each real difference, and notes on what is unknown."""
    variants, notes = comparison.variants, comparison.notes
    measures = list(list_measures(variants))
    names = list(variants[0].params)
    rows = [
        [
            *(row.params.get(name, UNKNOWN) for name in names),
            f"{row.runs:,}",
            *(_format_cell(get_mean(row, each.name), each.format) for each in measures),
        ]
        for row in variants
    ]
    header = [*names, "runs", *(each.title for each in measures)]
    if len(notes) > _MAX_NOTES:
        notes = [*notes[:_MAX_NOTES], f"and {len(notes) - _MAX_NOTES:,} more, in --output json"]
    return Document(
        Heading(f"{pluralize(len(variants), 'variant')}: means per run, with 95% intervals"),
        Table(header, rows, right=[len(names)]),
        describe_differences(comparison.differences, measures),
        [Remark("note", note) for note in notes],
    )


def list_measures(variants: Sequence[VariantSummary]) -> Iterator[VariantMeasure]:
    """Yield the pass rate, each score, the cost and the latency."""
    yield VariantMeasure(
        "pass_rate", "pass rate", format_percent, format_points, "passes more often", " points"
    )
    for name, score in {n: s for row in variants for n, s in row.scores.items()}.items():
        title = format_score_title(name, score.higher_is_better)
        yield VariantMeasure(
            SCORE_PREFIX + name, title, format_score, format_score, f"scores better on {name}"
        )
    yield VariantMeasure("cost_usd", "cost", format_dollars, format_dollars, "is cheaper")
    yield VariantMeasure("duration_s", "latency", format_seconds, format_seconds, "is faster")


def get_mean(row: VariantSummary, measure: str) -> VariantMean | ScoreSummary | None:
    """Return a variant's figure for the measure of this name."""
    if measure.startswith(SCORE_PREFIX):
        return row.scores.get(measure.removeprefix(SCORE_PREFIX))
    mean: VariantMean = getattr(row, measure)
    return mean


def _format_cell(value: VariantMean | ScoreSummary | None, format_value: _Format) -> str:
    if value is None or value.mean is None:
        return UNKNOWN
    interval = " ({} to {})".format(*map(format_value, value.ci95)) if value.ci95 else ""
    return format_value(value.mean) + interval


def describe_differences(
    differences: Sequence[VariantDifference], measures: Sequence[VariantMeasure]
) -> list[Paragraph]:
    """Return the real differences, the largest of each measure first, and then what showed none."""
    sentences, uncompared = [], []
    for measure in measures:
        own = [each for each in differences if each.measure == measure.name]
        real = sorted((each for each in own if each.significant), key=lambda each: -abs(each.delta))
        sentences += [_word_difference(each, measure) for each in real[:_MAX_SENTENCES]]
        if hidden := len(real[_MAX_SENTENCES:]):
            sentences.append(f"And {hidden:,} more in {measure.title}, in --output json.")
        if not own:
            uncompared.append(measure.title)
    title = "Real differences" if sentences else "No difference is real"
    section = [
        Paragraph(
            f"{title}, paired by case and corrected for {pluralize(len(differences), 'comparison')}"
            + (":" if sentences else ".")
        ),
        *(Paragraph(sentence, indent=1) for sentence in sentences),
    ]
    if any(not each.significant for each in differences):
        other = "Any other gap" if sentences else "Any gap"
        section.append(Paragraph(f"{other} in the table may be chance; more cases could tell."))
    if uncompared:
        section.append(Paragraph(f"Unknown, so not compared: {', '.join(uncompared)}."))
    return section


def _word_difference(difference: VariantDifference, measure: VariantMeasure) -> str:
    gap = measure.format_gap(abs(difference.delta)) + measure.gap_unit
    if interval := difference.ci95:
        low, high = sorted(end if difference.delta > 0 else -end for end in interval)
        # The test assumes less than the interval does, so the two can disagree at the edge.
        gap += f" ({measure.format_gap(low)} to {measure.format_gap(high)})" if low >= 0 else ""
    better, worse = _name_variant(difference.better), _name_variant(difference.worse)
    return f"{better} {measure.wins} than {worse}, by {gap}."


def _name_variant(label: str) -> str:
    """Return a variant's parameters, such as "model=small prompt=v2"."""
    return " ".join(f"{name}={value}" for name, value in parse_varied(label).items())
