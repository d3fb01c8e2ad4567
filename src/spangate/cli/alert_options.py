"""The options that `alerts` and `serve` share."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from spangate.cli.options import NumberRange
from spangate.text import parse_seconds


def parse_duration(context: click.Context, option: click.Parameter, text: str) -> float:
    """Return the seconds in a duration such as "30m"."""
    if (seconds := parse_seconds(text) or 0) < 1:
        raise click.BadParameter("give at least a second, with its unit: 90s, 30m, 6h or 7d")
    return seconds


def add_alert_options(command: Callable[..., int]) -> Callable[..., int]:
    """Add the alert options to a command, which receives them as `policy` and `webhooks`."""

    @click.option(
        "--window",
        default="1h",
        show_default=True,
        callback=parse_duration,
        metavar="TIME",
        help="The latest period, which alerts are about.",
    )
    @click.option(
        "--baseline",
        default="7d",
        show_default=True,
        callback=parse_duration,
        metavar="TIME",
        help="The period before the window, to compare it with.",
    )
    @click.option(
        "--max-cost",
        type=NumberRange(0),
        metavar="USD",
        help="The cost cap per run.",
    )
    @click.option(
        "--webhook",
        multiple=True,
        envvar="SPANGATE_WEBHOOK",
        show_envvar=True,
        metavar="URL",
        help="Post each new alert here.",
    )
    @click.option(
        "--webhook-format",
        type=click.Choice(["json", "slack"], case_sensitive=False),
        help="By default, slack for Slack's URLs and json for others.",
    )
    @wraps(command)
    def run_command(
        window: float,
        baseline: float,
        max_cost: float | None,
        webhook: tuple[str, ...],
        webhook_format: str | None,
        **other_options: Any,
    ) -> int:
        from spangate.alerts import AlertPolicy

        webhooks = []
        if urls := [url for url in dict.fromkeys(webhook) if url]:
            from spangate.alerts.webhooks import Webhook

            webhooks = [Webhook(url, webhook_format) for url in urls]
        policy = AlertPolicy(window_s=window, baseline_s=baseline, max_cost=max_cost)
        return command(policy=policy, webhooks=webhooks, **other_options)

    return run_command
