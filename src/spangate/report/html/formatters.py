"""Formats numbers, times and names for the templates, which know this module as `fmt`.

An unknown figure reads "unknown", and never looks like a number.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from functools import partial
from typing import Any, Final, TypeAlias

from markupsafe import Markup, escape

from spangate.report import display
from spangate.results.estimates import Estimate
from spangate.results.metrics import Metric, Unit
from spangate.results.scores import ScoreSummary
from spangate.scoring.card import Card
from spangate.text import escape_controls, pluralize

Formatter: TypeAlias = Callable[[float | None], str]

UNKNOWN: Final = Markup('<span class="unknown">unknown</span>')
VERDICTS: Final = {True: "passed", False: "failed", None: "unknown"}
TIME_WINDOWS: Final = {
    "hour": "Latest hour",
    "day": "Latest 24 hours",
    "week": "Latest 7 days",
    "month": "Latest 30 days",
}
STEP_DIFFERENCES: Final = {
    "same": "the same",
    "words": "other words",
    "arguments": "other arguments",
    "result": "other result",
    "outcome": "other outcome",
    "extra": "only in this run",
    "missing": "only in the passing trial",
}

_BACKTICKS: Final = re.compile(r"`([^`\n]+)`")
_EPOCH: Final = datetime.fromtimestamp(0, timezone.utc)


def _or_unknown(formatter: Formatter) -> Formatter:
    return lambda value: UNKNOWN if value is None else formatter(value)


format_percent: Final = _or_unknown(display.format_percent)
format_dollars: Final = _or_unknown(display.format_dollars)
format_seconds: Final = _or_unknown(display.format_seconds)
format_number: Final = _or_unknown(display.format_number)
format_decimal: Final = _or_unknown(partial(display.format_number, digits=1))
format_score: Final = _or_unknown(display.format_score)


def format_metric(value: float | None, metric: Metric) -> str:
    """Return a metric's value in its unit."""
    if value is None:
        return UNKNOWN
    is_whole = metric.unit == "number" and metric.percentile is not None
    return display.format_metric(value, "count" if is_whole else metric.unit)


def format_interval(interval: tuple[float, float] | None, unit: Unit) -> str:
    """Return an interval as "40–60%" or "$1.00–$2.00", or "" if there is none."""
    if interval is None:
        return ""
    if unit != "rate":
        return "–".join(display.format_metric(end, unit) for end in interval)
    low, high = interval
    digits = 1 if high - low < 0.05 else 0
    return f"{low * 100:.{digits}f}–{high:.{digits}%}"


def format_score_interval(interval: tuple[float, float] | None) -> str:
    """Return a score's interval as "0.750–0.825" or "-1.200 to 0.400", or "" if there is none."""
    if interval is None:
        return ""
    return (" to " if interval[0] < 0 else "–").join(map(display.format_score, interval))


def format_score_basis(score: ScoreSummary) -> str:
    """Return the runs behind a score's mean, such as "in 38 runs, 2 unknown"."""
    unknown = f", {score.unknown:,} unknown" if score.unknown else ""
    return f"in {pluralize(score.count or score.unknown, 'run')}{unknown if score.count else ''}"


def format_basis(estimate: Estimate, metric: Metric) -> str:
    """Return the counts behind a metric's value, such as "3 of 40" or "$1.20 over 17"."""
    if metric.per and metric.unit != "rate":
        if not (estimate.count or estimate.of):
            return metric.if_unknown
        is_count = metric.unit in ("count", "number") and float(estimate.count).is_integer()
        total = f"{estimate.count:,.0f}" if is_count else format_metric(estimate.count, metric)
        return f"{total} over {estimate.of:,.0f}"
    if not estimate.of:
        return metric.if_unknown
    counts = f"{estimate.count:,.0f} of {estimate.of:,.0f}"
    if metric.per:
        return counts
    if metric.percentile is None:
        return f"in {pluralize(int(estimate.of), 'run')}"
    return f"{counts} {'timed' if metric.unit == 'seconds' else 'known'}"


def format_points(delta: float | None) -> str:
    """Return a change in a rate as percentage points."""
    return format_decimal(delta and delta * 100)


def format_signed(delta: float, formatter: Formatter) -> str:
    """Return a change with its sign, unless it rounds to zero."""
    text = formatter(abs(delta))
    return text if text == formatter(0) else ("+" if delta > 0 else "−") + text


def format_dollar_tick(amount: float) -> str:
    """Return an amount for a chart's axis, without trailing zeros."""
    return "$" + f"{amount:,.6f}".rstrip("0").rstrip(".")


def format_time(time_ns: int | None, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    """Return a time in UTC."""
    if time_ns is None:
        return UNKNOWN
    return (_EPOCH + timedelta(seconds=time_ns // 10**9)).strftime(pattern)


def format_period(width_s: int) -> str:
    """Return a whole number of minutes as "hour" or "3 days"."""
    units = (("day", 86400), ("hour", 3600), ("minute", 60))
    unit, unit_s = next(each for each in units if width_s % each[1] == 0)
    return unit if width_s == unit_s else pluralize(width_s // unit_s, unit)


def format_time_range(first_ns: int, last_ns: int) -> str:
    """Return "2026-05-18 09:00 to 17:30", with the second date only if it is another."""
    first, last = (format_time(each, "%Y-%m-%d %H:%M") for each in (first_ns, last_ns))
    return first if first == last else f"{first} to {last.removeprefix(first[:11])}"


def format_case(case_id: str) -> str:
    """Return a case's id, with "Case" before one that is only a number."""
    return shorten(f"Case {case_id}" if case_id.isdecimal() else case_id, 200)


def shorten(name: str, max_chars: int) -> str:
    """Return a name without its middle, since long names often differ only at one end."""
    half = max_chars // 2
    return escape_controls(name if len(name) <= max_chars else f"{name[:half]}…{name[-half:]}")


def format_line(text: str | None, max_width: int) -> str:
    """Return the start of a text as one line."""
    return display.clip(" ".join((text or "").split()), max_width)


def format_code(text: str) -> Markup:
    """Return one of our messages, with what is between backticks as code."""
    return Markup(_BACKTICKS.sub(r"<code>\1</code>", str(escape(text))))


def format_title(name: str) -> str:
    """Return "Task type" for "task_type"."""
    return name.replace("_", " ").capitalize()


def format_sentence(text: str) -> str:
    """Return the text with a capital first letter, and the rest unchanged."""
    return text[:1].upper() + text[1:]


def find_step_number(card: Card, code: str | None) -> int | None:
    """Return the step at which a run was lost, or else shows this code or its first deviation."""
    findings = [each for each in (card.first_deviation, *card.findings) if each]
    finding = next((each for each in findings if each.code == code), card.first_deviation)
    return card.decisive_step or (finding.step if finding else None)


JINJA_FILTERS: Final[dict[str, Callable[..., Any]]] = {
    "basis": format_basis,
    "case": format_case,
    "clip": display.clip,
    "code": format_code,
    "dollars": format_dollars,
    "interval": format_interval,
    "line": format_line,
    "metric": format_metric,
    "number": format_number,
    "percent": format_percent,
    "period": format_period,
    "pluralize": pluralize,
    "score": format_score,
    "seconds": format_seconds,
    "sentence": format_sentence,
    "shorten": shorten,
    "signed": format_signed,
    "time": format_time,
    "title": format_title,
}
