"""`spangate alerts`: find in stores and files the alerts that `serve` would raise."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from spangate.cli import options
from spangate.cli.alert_options import add_alert_options
from spangate.errors import ExitCode

if TYPE_CHECKING:
    from spangate.alerts import AlertPolicy
    from spangate.alerts.webhooks import Webhook


@click.command("alerts", short_help="Compare the latest hour with the week before it.")
@options.sources
@options.suite
@options.join_sessions
@add_alert_options
@options.output()
def command(
    sources: tuple[str, ...],
    suite: str | None,
    join_sessions: bool,
    policy: AlertPolicy,
    webhooks: list[Webhook],
    output: str,
) -> int:
    """Raise alerts on the runs in SRC, per task type, counting back from the newest run.

    One fires for a forbidden, unapproved or out-of-scope action, a false claim of success, a run
    over its cost cap, a surge of PERMISSION_DENIED on a tool, doubled P95 steps, and a fall in
    success, a score or ratings. Exits 2 when any does.
    """
    from spangate.alerts import SlidingWindow
    from spangate.report.commands.alerts import describe_alerts
    from spangate.report.renderers import render
    from spangate.results.evaluation import evaluate

    with options.progress("runs graded") as advance:
        evaluation = evaluate(*sources, suite=suite, join_sessions=join_sessions, progress=advance)
    window = SlidingWindow.from_cards(evaluation.runs, policy, evaluation.suite)
    alerts, notes = window.find_alerts(), window.list_notes()
    if output == "json":
        options.print_json({"alerts": alerts, "notes": notes})
    else:
        options.print_lines(render(describe_alerts(alerts, *window.count_runs(), notes)))
    if webhooks:
        from spangate.alerts.notifier import notify_webhooks

        notify_webhooks(alerts, webhooks, sources, window)
    return ExitCode.WARNING if alerts else ExitCode.OK
