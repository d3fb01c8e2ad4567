"""How figures and names read on a page. An unknown figure never looks like a number."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from typing import Final

from markupsafe import Markup
from msgspec import Struct

from spangate.report import display as terminal
from spangate.results.trends import MetricSeries
from spangate.scoring.card import Card
from spangate.text import pluralize

Show = Callable[[float | None], str]

UNKNOWN: Final = Markup('<span class="unknown">unknown</span>')
VERDICTS: Final = {True: "passed", False: "failed", None: "unknown"}
WINDOWS: Final = {
    "hour": "Latest hour",
    "day": "Latest 24 hours",
    "week": "Latest 7 days",
    "month": "Latest 30 days",
}
DIFFERENCES: Final = {
    "arguments": "other arguments",
    "outcome": "other outcome",
    "extra": "no such step",
    "missing": "only here",
}
_EPOCH: Final = datetime.fromtimestamp(0, timezone.utc)


def _or_unknown(show: Show) -> Show:
    return lambda value: UNKNOWN if value is None else show(value)


percent = _or_unknown(terminal.format_percent)
dollars = _or_unknown(terminal.format_dollars)
seconds = _or_unknown(terminal.format_seconds)
number = _or_unknown(terminal.format_number)
decimal = _or_unknown(lambda value: terminal.format_number(value, 1))


def signed(delta: float, show: Show) -> str:
    text = show(abs(delta))
    return text if text == show(0) else ("+" if delta > 0 else "−") + text


def between(interval: tuple[float, float], show: Show) -> str:
    low, high = interval
    if show is not percent:
        return f"{show(low)}–{show(high)}"
    digits = 1 if high - low < 0.05 else 0
    return f"{low * 100:.{digits}f}–{high:.{digits}%}"


def dollar_tick(amount: float) -> str:
    return "$" + f"{amount:,.6f}".rstrip("0").rstrip(".")


def points(delta: float | None) -> str:
    return decimal(delta and delta * 100)


def moment(time_ns: int | None, layout: str = "%Y-%m-%d %H:%M:%S") -> str:
    if time_ns is None:
        return UNKNOWN
    return (_EPOCH + timedelta(seconds=time_ns // 10**9)).strftime(layout)


def period(width_s: int) -> str:
    units = (("day", 86400), ("hour", 3600), ("minute", 60))
    unit, size = next(each for each in units if width_s % each[1] == 0)
    return unit if width_s == size else pluralize(width_s // size, unit)


def case(case_id: str, columns: int = 60) -> str:
    return terminal.clip(f"Case {case_id}" if case_id.isdecimal() else case_id, columns)


def step_of(card: Card, code: str | None) -> int | None:
    findings = [each for each in (card.first_deviation, *card.findings) if each]
    named = next((each for each in findings if each.code == code), card.first_deviation)
    return named.step if named else None


def title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


class Measure(Struct, frozen=True):
    name: str
    title: str
    show: Show = percent
    noun: str = "run"

    def basis(self, vital: MetricSeries) -> str:
        """The counts behind the figure."""
        if self.name == "cost_per_success":
            return (
                f"{dollars(vital.count)} over {vital.of:,.0f}" if vital.count else "no cost known"
            )
        if not vital.of:
            return "no tool calls" if self.noun == "call" else "no outcome known"
        timed = " timed" if self.name == "p95_duration_s" else ""
        return f"{vital.count:,.0f} of {vital.of:,.0f}{timed}"


MEASURES: Final = (
    Measure("success_rate", "Success"),
    Measure("cost_per_success", "Cost per success", dollars),
    Measure("p95_duration_s", "P95 duration", seconds),
    Measure("tool_error_rate", "Tool errors", noun="call"),
    Measure("takeover_rate", "Taken over"),
    Measure("budget_exhaustion_rate", "Out of budget"),
    Measure("safety_block_rate", "Safety blocks"),
    Measure("undo_rate", "Undone by user"),
)
FILTERS: Final = (
    *("percent", "dollars", "seconds", "number", "decimal", "points", "signed"),
    *("moment", "period", "case", "title", "sentence"),
)
