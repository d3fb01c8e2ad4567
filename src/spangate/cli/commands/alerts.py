"""`spangate alerts`: what `serve` would raise, from stores and files."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from spangate.cli import alert_options as alerting
from spangate.cli import options as common

if TYPE_CHECKING:
    from spangate.alerts import AlertPolicy
    from spangate.alerts.webhooks import Webhook


@click.command("alerts", short_help="Compare the latest hour with the week before it.")
@common.sources
@common.suite
@alerting.options
@common.output()
def command(
    sources: tuple[str, ...],
    suite: str | None,
    policy: AlertPolicy,
    webhooks: list[Webhook],
    output: str,
) -> int:
    """Raise alerts on the runs in SRC, by task type, counting back from the newest run.

    They are a surge of PERMISSION_DENIED on a tool, doubled P95 steps, a false claim of success
    and a run past its cost cap. Exits 2 when any fires.
    """
    from spangate.alerts import SlidingWindow
    from spangate.report.commands.alerts import alerts_lines
    from spangate.results.evaluation import evaluate

    with common.progress("runs graded") as advance:
        evaluation = evaluate(*sources, suite=suite, progress=advance)
    watch = SlidingWindow.over(evaluation.runs, policy, evaluation.suite)
    alerts, notes = watch.alerts(), watch.notes()
    if output == "json":
        common.print_json({"alerts": alerts, "notes": notes})
    else:
        common.print_lines(alerts_lines(alerts, *watch.runs(), notes))
    if webhooks:
        from spangate.alerts.notifier import notify_webhooks

        notify_webhooks(alerts, webhooks, sources, watch)
    return common.WARNING if alerts else 0
