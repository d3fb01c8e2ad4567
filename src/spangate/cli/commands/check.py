"""`spangate check`."""

from __future__ import annotations

import click

from spangate.cli import common, verdicts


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
    from spangate.gating import samples
    from spangate.gating.paths import check_paths, check_sources, examine_rows
    from spangate.gating.spec import read_spec, suite_of
    from spangate.report.verdicts.check import check_page
    from spangate.suite import Suite

    if print_sample_spec:
        common.print_json(samples.SPEC)
        return 0
    if spec and suite:
        raise click.UsageError("Give --spec or --suite, not both.", click.get_current_context())
    sources += results
    verdicts.require_one(sample, [sources, spec or suite] if sample else [sources], "--results")
    if spec:
        report = check_sources(sources, read_spec(spec), where, is_spec=True)
    elif sources:
        report = check_sources(
            sources, Suite.load(suite) if suite else Suite(), where, is_spec=False
        )
    else:
        cases = suite_of(samples.SPEC)
        report = check_paths(examine_rows(samples.paths(), cases), cases)
    verdicts.show(output, report, lambda: check_page(report))
    return report.exit_code
