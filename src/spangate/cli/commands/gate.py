"""`spangate gate`."""

from __future__ import annotations

from datetime import date
from typing import Any

import click

from spangate.cli import gating_options as verdicts
from spangate.cli import options as common


def _day(_: click.Context, __: click.Parameter, text: str | None) -> date:
    from spangate.gating.quarantine import parse_day

    if (day := date.today() if text is None else parse_day(text)) is None:
        raise click.BadParameter("write it as YYYY-MM-DD")
    return day


@click.command("gate")
@verdicts.source("--baseline", "The version to keep up with")
@verdicts.source("--candidate", "The changed version")
@common.suite
@click.option("--quarantine", type=click.Path(), metavar="FILE", help="Cases not to gate for now.")
@click.option("--tolerance", type=float, help="Warn from this drop in pass rate.  [default: 0.02]")
@click.option("--max-cost-increase", type=float, help="Warn above this rise.  [default: 0.20]")
@click.option("--min-trials", type=int, help="Block if a case has fewer.  [default: 3]")
@click.option("--allow-missing", is_flag=True, help="Let the candidate lack baseline cases.")
@click.option("--today", metavar="YYYY-MM-DD", callback=_day, help="The day to judge expiry by.")
@verdicts.where("--baseline-where")
@verdicts.where("--candidate-where")
@verdicts.sample
@verdicts.output
def command(
    baseline: tuple[str, ...], candidate: tuple[str, ...], sample: bool, output: str, **given: Any
) -> int:
    """Say whether a candidate is worse than its baseline.

    Exit codes: 0 PASS, 2 WARN, 4 BLOCK, 3 bad input or nothing to compare.
    """
    from spangate.demo import samples
    from spangate.gating import gate
    from spangate.report.commands.gate import describe_gate

    verdicts.require_one(sample, [baseline, candidate], "--baseline and --candidate")
    options = {name: value for name, value in given.items() if value is not None}
    if sample:
        verdict = gate(samples.baseline(), samples.candidate(), **options)
    else:
        verdict = gate(baseline, candidate, **options)
    verdicts.show(output, verdict, lambda: describe_gate(verdict))
    return verdict.exit_code
