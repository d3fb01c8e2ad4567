"""Alerts, in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from spangate.report.display import escape_controls, style
from spangate.text import pluralize

if TYPE_CHECKING:
    from spangate.alerts import Alert

_EXAMPLES: Final = 3


def format_alert(alert: Alert) -> str:
    return escape_controls(
        f"ALERT {alert.code}: {alert.message}. {alert.advice} {_examples(alert)}"
    )


def alerts_lines(
    alerts: Sequence[Alert], recent: int, earlier: int, notes: Sequence[str]
) -> list[str]:
    verdict = f"WARN: {pluralize(len(alerts), 'alert')}" if alerts else "No alerts"
    lines = [
        style(verdict, fg="yellow" if alerts else "green", bold=True)
        + f" on {pluralize(recent, 'run')} in the window, against {earlier:,} in the baseline"
    ]
    for alert in alerts:
        lines += ["", f"{style(alert.code, bold=True)}: {escape_controls(alert.message)}"]
        lines += [f"  {alert.advice}", f"  {escape_controls(_examples(alert))}"]
    if alerts:
        lines += ["", "`spangate show SRC RUN_ID` prints a run's timeline."]
    return lines + [f"Note: {note}" for note in notes]


def _examples(alert: Alert) -> str:
    return f"Example runs: {', '.join(alert.run_ids[:_EXAMPLES])}"
