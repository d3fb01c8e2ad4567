"""Alerts, in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from spangate.report.terminal import printable, style
from spangate.words import count

if TYPE_CHECKING:
    from spangate.alerts import Alert

_EXAMPLES: Final = 3


def alert_line(alert: Alert) -> str:
    return printable(f"ALERT {alert.code}: {alert.message}. {alert.advice} {_examples(alert)}")


def alerts_lines(
    alerts: Sequence[Alert], recent: int, earlier: int, notes: Sequence[str]
) -> list[str]:
    verdict = f"WARN: {count(len(alerts), 'alert')}" if alerts else "No alerts"
    lines = [
        style(verdict, fg="yellow" if alerts else "green", bold=True)
        + f" on {count(recent, 'run')} in the window, against {earlier:,} in the baseline"
    ]
    for alert in alerts:
        lines += ["", f"{style(alert.code, bold=True)}: {printable(alert.message)}"]
        lines += [f"  {alert.advice}", f"  {printable(_examples(alert))}"]
    if alerts:
        lines += ["", "`spangate show SRC RUN_ID` prints a run's timeline."]
    return lines + [f"Note: {note}" for note in notes]


def _examples(alert: Alert) -> str:
    return f"Example runs: {', '.join(alert.run_ids[:_EXAMPLES])}"
