"""`spangate compare`: say what differs between versions or weeks, and why."""

from __future__ import annotations

import click

from spangate.cli import options
from spangate.errors import ExitCode


@click.command("compare", short_help="Say what differs between versions or weeks, and why.")
@options.sources
@click.option(
    "--by", required=True, metavar="DIM", help="A label, day, week, mechanism or attribute."
)
@click.option("--reference", metavar="VALUE", help="What to compare with; by default the oldest.")
@options.suite
@options.join_sessions
@options.jobs
@options.output()
def command(
    sources: tuple[str, ...],
    by: str,
    reference: str | None,
    suite: str | None,
    join_sessions: bool,
    jobs: int | None,
    output: str,
) -> ExitCode:
    """Compare each value of a dimension with a reference, and split the change by cause."""
    from spangate.report.commands.comparison import build_comparison_json, describe_comparison
    from spangate.report.renderers import render
    from spangate.results.api import compare

    with options.progress("runs graded") as advance:
        comparison = compare(
            *sources,
            by=by,
            reference=reference,
            suite=suite,
            join_sessions=join_sessions,
            jobs=jobs,
            progress=advance,
        )
    if output == "json":
        options.print_json(build_comparison_json(comparison))
    else:
        options.print_lines(render(describe_comparison(comparison)))
    return ExitCode.OK
