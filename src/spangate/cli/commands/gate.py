"""`spangate gate`: say whether a candidate is worse than its baseline."""

from __future__ import annotations

from datetime import date
from typing import Any

import click

from spangate.cli import gating_options, options
from spangate.errors import ExitCode


def _parse_today(_: click.Context, __: click.Parameter, text: str | None) -> date:
    from spangate.gating.quarantine import parse_date

    if (day := date.today() if text is None else parse_date(text)) is None:
        raise click.BadParameter("write it as YYYY-MM-DD")
    return day


@click.command("gate")
@gating_options.source("--baseline", "The version to compare with")
@gating_options.source("--candidate", "The changed version")
@options.suite
@options.join_sessions
@options.judge
@click.option("--quarantine", type=click.Path(), metavar="FILE", help="Cases not to gate for now.")
@gating_options.thresholds
@click.option(
    "--today", metavar="YYYY-MM-DD", callback=_parse_today, help="The date, for quarantine."
)
@gating_options.where("--baseline-where")
@gating_options.where("--candidate-where")
@gating_options.sample
@click.option("--verbose", is_flag=True, help="Add the test statistics, and every change.")
@gating_options.output
def command(
    baseline: tuple[str, ...],
    candidate: tuple[str, ...],
    sample: bool,
    verbose: bool,
    output: str,
    **given: Any,
) -> ExitCode:
    """Say whether a candidate is worse than its baseline.

    Exit codes: 0 PASS, 2 WARN, 4 BLOCK, 3 bad input or nothing to compare.
    """
    from spangate.demo import samples
    from spangate.gating import gate
    from spangate.report.commands.gate import describe_gate

    gating_options.require_input_or_sample(
        sample, [baseline, candidate], "--baseline and --candidate"
    )
    chosen = given["suite"], given["judge"], given.pop("judge_url")
    given["suite"], given["judge"] = options.load_suite_and_judge(*chosen)
    settings = {name: value for name, value in given.items() if value is not None}
    if sample:
        verdict = gate(
            samples.build_trials("baseline"), samples.build_trials("candidate"), **settings
        )
    else:
        verdict = gate(baseline, candidate, **settings)
    gating_options.print_verdict(output, verdict, lambda: describe_gate(verdict, verbose=verbose))
    return verdict.exit_code
