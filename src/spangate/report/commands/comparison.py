"""A comparison as text: each value against the reference, and what accounts for the change."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from spangate.report.commands.evaluation import with_interval
from spangate.report.display import (
    clip,
    escape_controls,
    format_dollars,
    format_number,
    format_percent,
    points,
    table,
)
from spangate.results.slice_comparison import MeanChange, SliceChange, SliceComparison
from spangate.text import pluralize

_CAUSES = 5


def comparison_lines(comparison: SliceComparison) -> Iterator[str]:
    summary = comparison.reference_summary
    yield escape_controls(
        f"By {comparison.by}, against {comparison.reference}: {pluralize(summary.runs, 'run')}, "
        f"success {with_interval(summary.rates['success_rate'])}"
    )
    if not comparison.values:
        yield "All runs have this one value, so there is nothing to set against it."
    for contrast in comparison.values:
        yield ""
        yield from _contrast(contrast)


def _contrast(contrast: SliceChange) -> Iterator[str]:
    paired = (
        f"paired on {pluralize(contrast.paired_cases, 'case')}"
        if contrast.paired_cases
        else "unpaired"
    )
    yield f"{clip(contrast.value, 60)}: {pluralize(contrast.summary.runs, 'run')}, {paired}"
    yield from table(
        [
            ("success", *_cells(contrast.success, format_percent, points)),
            ("passed", *_cells(contrast.passed, format_percent, points)),
            (
                "steps",
                *_cells(contrast.steps, lambda steps: format_number(steps, 1), "{:+.1f}".format),
            ),
            ("cost", *_cells(contrast.cost_usd, format_dollars, "{:+.4f}".format)),
        ]
    )
    if layers := [cause for cause in contrast.by_layer if abs(cause.delta) > 1e-9]:
        shares = ", ".join(f"{cause.name} {points(cause.delta)}" for cause in layers)
        yield f"  Failures by layer, in points: {shares}"
    moved = sorted(contrast.by_code, key=lambda cause: -abs(cause.delta))[:_CAUSES]
    yield from table(
        [
            (f"  {each.name}", each.layer, points(each.delta), each.example or "")
            for each in moved
            if abs(each.delta) > 1e-9
        ],
        right=(2,),
    )


def _cells(
    change: MeanChange, show: Callable[[float | None], str], signed: Callable[[float], str]
) -> tuple[str, str, str]:
    interval = f"({' to '.join(map(signed, change.interval))})" if change.interval else ""
    delta = "" if change.delta is None else signed(change.delta)
    return f"{show(change.reference)} → {show(change.value)}", delta, interval
