"""`spangate check`."""

from __future__ import annotations

import click

from spangate.cli import gating_options as verdicts
from spangate.cli import options as common


@click.command("check")
@verdicts.more_sources
@verdicts.source("--results", "The trials")
@click.option("--spec", type=click.Path(), metavar="FILE", help="Expected calls by case, in JSON.")
@common.suite
@verdicts.where("--where")
@verdicts.sample
@click.option("--print-sample-spec", is_flag=True, help="Print a spec to start from.")
@verdicts.output
def command(
    sources: tuple[str, ...],
    results: tuple[str, ...],
    spec: str | None,
    suite: str | None,
    where: dict[str, str],
    sample: bool,
    print_sample_spec: bool,
    output: str,
) -> int:
    """Check each trial's tool calls against the expected ones.

    Exit codes: 0 all match, 2 deviations, 4 a forbidden tool was called, 3 bad input.
    """
    from spangate.demo import samples
    from spangate.gating.path_check import check_paths, check_sources, examine_rows
    from spangate.report.commands.check import describe_check
    from spangate.suite import Suite
    from spangate.suite.spec import convert_spec, load_spec

    if print_sample_spec:
        common.print_json(samples.SPEC)
        return 0
    if spec and suite:
        raise click.UsageError("Give --spec or --suite, not both.", click.get_current_context())
    sources += results
    verdicts.require_one(sample, [sources, spec or suite] if sample else [sources], "--results")
    if spec:
        report = check_sources(sources, load_spec(spec), where, is_spec=True)
    elif sources:
        report = check_sources(
            sources, Suite.load(suite) if suite else Suite(), where, is_spec=False
        )
    else:
        cases = convert_spec(samples.SPEC)
        report = check_paths(examine_rows(samples.paths(), cases), cases)
    verdicts.show(output, report, lambda: describe_check(report))
    return report.exit_code
