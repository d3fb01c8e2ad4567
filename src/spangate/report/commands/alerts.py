"""What `spangate alerts` prints, and an alert as a line of the server's log."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from spangate.errors import ExitCode
from spangate.report.document import Document, Element, Heading, Paragraph
from spangate.text import escape_controls, pluralize

if TYPE_CHECKING:
    from spangate.alerts import Alert


def describe_alerts(
    alerts: Sequence[Alert], window_runs: int, baseline_runs: int, notes: Sequence[str]
) -> Document:
    """Return the alerts that fire, each with its advice and example runs."""
    verdict = f"WARN: {pluralize(len(alerts), 'alert')}" if alerts else "No alerts"
    heading = Heading(
        f"{verdict} on {pluralize(window_runs, 'run')} in the window, "
        f"against {baseline_runs:,} in the baseline",
        verdict,
        ExitCode.WARNING if alerts else ExitCode.OK,
    )
    footer = [Paragraph(f"Note: {note}") for note in notes]
    if not alerts:
        return Document([heading, *footer])
    hint = Paragraph("`spangate show SRC RUN_ID` prints a run's timeline.")
    return Document(heading, *map(_describe_alert, alerts), [hint, *footer])


def format_alert(alert: Alert) -> str:
    """Return an alert as one escaped line, for a log."""
    line = f"ALERT {alert.code}: {alert.message}. {alert.advice} {alert.format_examples()}"
    return escape_controls(line)


def _describe_alert(alert: Alert) -> list[Element]:
    return [
        Heading(f"{alert.code}: {alert.message}", alert.code),
        Paragraph(alert.advice, indent=1),
        Paragraph(alert.format_examples(), indent=1),
    ]
