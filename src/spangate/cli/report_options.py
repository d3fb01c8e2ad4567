"""The options that `report` and `view` share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

import click

from spangate.cli import gating_options, options

_OPTIONS: Final[list[Callable[..., Any]]] = [
    options.suite,
    options.join_sessions,
    options.judge,
    click.option(
        "--baseline",
        multiple=True,
        metavar="SRC",
        help="Lead with the gate's verdict against this.",
    ),
    gating_options.where("--baseline-where"),
    gating_options.where("--candidate-where"),
    click.option("--quarantine", type=click.Path(), metavar="FILE", help="As for `gate`."),
    gating_options.thresholds,
    click.option("--max-cost", type=options.NumberRange(0), help="As for `alerts`."),
    click.option("--title", help="What to call these runs.  [default: the names of SRC]"),
    options.jobs,
]


def add_report_options(command: Callable[..., int]) -> Callable[..., int]:
    """Add the options to a command."""
    for add_option in reversed(_OPTIONS):
        command = add_option(command)
    return command


def read_report_options(given: dict[str, Any]) -> dict[str, Any]:
    """Return the options as the keywords of `write_report`, with the suite and the judge loaded."""
    chosen = given["suite"], given["judge"], given.pop("judge_url")
    given["suite"], given["judge"] = options.load_suite_and_judge(*chosen)
    return {name: value for name, value in given.items() if value is not None}
