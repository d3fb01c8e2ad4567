"""What `spangate bisect` prints, and what `show` and the report say of a run that it searched."""

from __future__ import annotations

from typing import Final

from spangate.analysis.bisection import PassCount
from spangate.report.display import clip, format_dollars
from spangate.report.document import Element, Facts, Paragraph
from spangate.results.bisect_report import BisectReport
from spangate.text import pluralize

_MAX_REPLY_WIDTH: Final = 200
_COMMON_CHARS_KEPT: Final = 40  # at each end of a long start that two replies have in common


def describe_bisection(report: BisectReport) -> list[Element]:
    """Return the answer, and the evidence for it."""
    return [Paragraph(state_result(report), wrap=True), Facts(list_evidence(report))]


def state_result(report: BisectReport) -> str:
    """Return the answer in a sentence."""
    sure = f"{min(int(100 * report.confidence), 99)}% sure"
    if report.result == "found":
        return f"Lost at step {report.step}, with the model's reply {report.model_call} ({sure})"
    if report.result == "no_fall":
        return f"No step: re-runs pass about as often whichever replies they keep ({sure})"
    if report.result == "fails_from_start":
        how = "hardly ever" if report.passed else "never"
        return f"No step: this case fails from the start, and its re-runs {how} passed ({sure})"
    likeliest = f"step {report.likeliest_step}" if report.likeliest_step else "no step"
    return f"Not decided yet: the likeliest answer is {likeliest} ({sure})"


def list_evidence(report: BisectReport) -> list[tuple[str, str]]:
    """Return the replies and the counts behind the answer, each with its name."""
    reply, instead = _shorten_common_start(report.reply or "", report.instead or "")
    is_there = report.instead_model_call == report.model_call
    other = "instead" if is_there else f"as reply {report.instead_model_call}"
    cost = "" if report.cost_usd is None else f", for {format_dollars(report.cost_usd)}"
    rows = {
        "That reply": clip(reply, _MAX_REPLY_WIDTH),
        f"A passing re-run, {other}": clip(instead, _MAX_REPLY_WIDTH),
        "Without that reply": _format_count(report.before),
        "With it": _format_count(report.after),
        "In all": _format_count(PassCount(report.passed, report.reruns)) + cost,
    }
    return [(name, text) for name, text in rows.items() if text]


def _format_count(count: PassCount | None) -> str:
    return f"{count.passed:,} of {pluralize(count.reruns, 're-run')} passed" if count else ""


def _shorten_common_start(one: str, other: str) -> tuple[str, str]:
    """Cut the middle out of what both start with, or clipping could hide where they differ."""
    common = next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), 0)
    resume_at = common - _COMMON_CHARS_KEPT
    if resume_at <= _COMMON_CHARS_KEPT:
        return one, other
    start = one[:_COMMON_CHARS_KEPT]
    return f"{start}…{one[resume_at:]}", f"{start}…{other[resume_at:]}"
