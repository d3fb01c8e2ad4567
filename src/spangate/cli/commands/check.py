"""`spangate check`: compare each trial's tool calls with the expected ones."""

from __future__ import annotations

import click

from spangate.cli import gating_options, options
from spangate.errors import ExitCode


@click.command("check")
@gating_options.optional_sources
@gating_options.source("--results", "The trials")
@click.option("--spec", type=click.Path(), metavar="FILE", help="Expected calls by case, in JSON.")
@options.suite
@options.join_sessions
@gating_options.where("--where")
@gating_options.sample
@click.option("--print-sample-spec", is_flag=True, help="Print a spec to start from.")
@gating_options.output
def command(
    sources: tuple[str, ...],
    results: tuple[str, ...],
    spec: str | None,
    suite: str | None,
    join_sessions: bool,
    where: dict[str, str],
    sample: bool,
    print_sample_spec: bool,
    output: str,
) -> ExitCode:
    """Check each trial's tool calls against the expected ones.

    Exit codes: 0 all match, 2 deviations, 4 a forbidden tool was called, 3 bad input.
    """
    from spangate.demo import samples
    from spangate.gating.path_check import build_row_contexts, check_paths, check_sources
    from spangate.report.commands.check import describe_check
    from spangate.suite import as_suite, convert_spec, load_spec

    if print_sample_spec:
        options.print_json(samples.SPEC)
        return ExitCode.OK
    if spec and suite:
        raise click.UsageError("Give --spec or --suite, not both.", click.get_current_context())
    sources += results
    gating_options.require_input_or_sample(
        sample, [sources, spec or suite] if sample else [sources], "--results"
    )
    if spec:
        report = check_sources(
            sources, load_spec(spec), where, is_spec=True, join_sessions=join_sessions
        )
    elif sources:
        report = check_sources(
            sources, as_suite(suite or None), where, is_spec=False, join_sessions=join_sessions
        )
    else:
        sample_spec = convert_spec(samples.SPEC)
        report = check_paths(build_row_contexts(samples.build_rows(), sample_spec), sample_spec)
    gating_options.print_verdict(output, report, lambda: describe_check(report))
    return report.exit_code
