"""What `spangate compare` prints: each slice against the reference, and the causes of a change."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final

from msgspec.structs import asdict

from spangate.report.commands.evaluation import format_rate, format_title, list_other_headlines
from spangate.report.commands.scores import list_unknown_scores
from spangate.report.display import (
    clip,
    format_dollars,
    format_metric,
    format_number,
    format_percent,
    format_rate_change,
    format_score,
    format_score_title,
)
from spangate.report.document import Document, Element, Heading, Paragraph, Table
from spangate.results.comparison import Cause, MeanChange
from spangate.results.slice_comparison import SliceChange, SliceComparison
from spangate.results.summary import Summary
from spangate.text import pluralize

_MAX_CAUSES: Final = 5
_MIN_CAUSE_DELTA: Final = 1e-9  # anything less is float error
# The JSON of `compare` has its own names for the fields that it shares with the gate.
_JSON_KEYS: Final = {"baseline": "reference", "candidate": "value", "run_id": "example"}


def describe_comparison(comparison: SliceComparison) -> Document:
    """Return the reference's size and success rate, then a section for each other slice."""
    reference = comparison.reference_summary
    title = (
        f"By {comparison.by}, against {comparison.reference}: {pluralize(reference.runs, 'run')}"
    )
    if reference.success_rate is not None:
        title += f", success {format_rate(reference.rates['success_rate'])}"
    introduction: list[Element] = [Heading(title)]
    introduction += _describe_unknown_scores(reference)
    if not comparison.values:
        introduction.append(Paragraph("All runs have this value, so there is nothing to compare."))
    return Document(introduction, *(_describe_slice(each, reference) for each in comparison.values))


def build_comparison_json(comparison: SliceComparison) -> dict[str, Any]:
    """Return the value that `compare --output json` prints."""

    def convert(value: object) -> object:
        if isinstance(value, list):
            return [convert(item) for item in value]
        if isinstance(value, dict):
            return {key: convert(item) for key, item in value.items()}
        if isinstance(value, SliceChange | MeanChange | Cause):
            return {_JSON_KEYS.get(key, key): convert(item) for key, item in asdict(value).items()}
        return value

    return asdict(comparison) | {"values": convert(comparison.values)}


def _describe_slice(change: SliceChange, reference: Summary) -> list[Element]:
    runs, cases = pluralize(change.summary.runs, "run"), pluralize(change.paired_cases, "case")
    pairing = f"paired on {cases}" if change.paired_cases else "unpaired"
    means: list[Sequence[str]] = [
        _format_row("success", change.success, format_percent, format_rate_change),
        _format_row("passed", change.passed, format_percent, format_rate_change),
        _format_row("steps", change.steps, lambda mean: format_number(mean, 1), "{:+.1f}".format),
        _format_row("cost", change.cost_usd, format_dollars, "{:+.4f}".format),
    ]
    if (change.success.baseline, change.success.candidate) == (None, None):
        # With no verdicts, as in an agent's own logs, failed calls are the nearest thing.
        rates = (format_percent(each.tool_error_rate) for each in (reference, change.summary))
        is_graded = (change.passed.baseline, change.passed.candidate) != (None, None)
        means = [*means[1 if is_graded else 2 :], ("tool errors", " → ".join(rates), "", "")]
    for metric in list_other_headlines():
        values = [getattr(summary, metric.name) for summary in (reference, change.summary)]
        if values != [None, None]:
            shown = " → ".join(format_metric(value, metric.unit) for value in values)
            means.append((format_title(metric), shown, "", ""))
    for name, score in change.scores.items():
        title = format_score_title(name, score.higher_is_better)
        *cells, interval = _format_row(title, score, format_score, partial(format_score, sign="+"))
        means.append((*cells, f"{interval} {score.change or ''}".strip()))
    section: list[Element] = [
        Heading(f"{clip(change.value, 60)}: {runs}, {pairing}"),
        Table(None, means),
        *_describe_unknown_scores(change.summary),
    ]
    if layers := [
        f"{cause.name} {format_rate_change(cause.delta)}"
        for cause in change.by_layer
        if abs(cause.delta) > _MIN_CAUSE_DELTA
    ]:
        section.append(Paragraph(f"Failures by layer, in points: {', '.join(layers)}", indent=1))
    largest = sorted(change.by_code, key=lambda cause: -abs(cause.delta))[:_MAX_CAUSES]
    codes = [
        (f"  {cause.name}", cause.layer, format_rate_change(cause.delta), cause.run_id or "")
        for cause in largest
        if abs(cause.delta) > _MIN_CAUSE_DELTA
    ]
    return [*section, Table(None, codes, right=[2])]


def _describe_unknown_scores(summary: Summary) -> list[Paragraph]:
    return [Paragraph(sentence, indent=1) for sentence in list_unknown_scores(summary.scores)]


def _format_row(
    title: str,
    change: MeanChange,
    format_mean: Callable[[float | None], str],
    format_delta: Callable[[float], str],
) -> tuple[str, str, str, str]:
    return (
        title,
        f"{format_mean(change.baseline)} → {format_mean(change.candidate)}",
        "" if change.delta is None else format_delta(change.delta),
        f"({' to '.join(map(format_delta, change.interval))})" if change.interval else "",
    )
