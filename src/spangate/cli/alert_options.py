"""The options that `alerts` and `serve` share."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import wraps
from typing import Any, Final

import click

_UNITS_S: Final = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_DURATION: Final = re.compile(
    r"(\d{1,6}(?:\.\d+)?) ?([smhdw]|(?:sec|second|min|minute|hr|hour|day|week)s?)"
)


def duration(context: click.Context, option: click.Parameter, text: str) -> float:
    match = _DURATION.fullmatch(text.strip().lower())
    if not match or (seconds := float(match[1]) * _UNITS_S[match[2][0]]) < 1:
        raise click.BadParameter("give a second or more with its unit, such as 90s, 30m, 6h or 7d")
    return seconds


def amount(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and (math.isnan(value) or value < 0):
        raise click.BadParameter("give a number that is not negative")
    return value


def options(command: Callable[..., int]) -> Callable[..., int]:
    """The command gets them as `policy` and `webhooks`."""

    @click.option(
        "--window",
        default="1h",
        show_default=True,
        callback=duration,
        metavar="TIME",
        help="The latest stretch, which alerts are about.",
    )
    @click.option(
        "--baseline",
        default="7d",
        show_default=True,
        callback=duration,
        metavar="TIME",
        help="The stretch before it, which it is compared with.",
    )
    @click.option(
        "--max-cost", type=float, callback=amount, metavar="USD", help="The cost cap of one run."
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
        help="Unless given, slack for Slack's URLs and json for others.",
    )
    @wraps(command)
    def with_options(
        window: float,
        baseline: float,
        max_cost: float | None,
        webhook: tuple[str, ...],
        webhook_format: str | None,
        **others: Any,
    ) -> int:
        from spangate.alerts import AlertPolicy

        webhooks = []
        if urls := [url for url in dict.fromkeys(webhook) if url]:
            from spangate.alerts.webhooks import Webhook

            webhooks = [Webhook(url, webhook_format) for url in urls]
        policy = AlertPolicy(window_s=window, baseline_s=baseline, max_cost=max_cost)
        return command(policy=policy, webhooks=webhooks, **others)

    return with_options
