"""`spangate show`: print one run's timeline."""

from __future__ import annotations

import click

from spangate.cli import options
from spangate.errors import ExitCode


@click.command("show", short_help="Show one run's timeline and where it went wrong.")
@click.argument("source", metavar="SRC", type=click.Path())
@click.argument("run_id", required=False)
@options.suite
@options.join_sessions
@click.option("--all", "whole", is_flag=True, help="Show every step of a long run.")
@click.option("--all-trials", is_flag=True, help="Read its case's other trials, however many.")
@options.output()
def command(
    source: str,
    run_id: str | None,
    suite: str | None,
    join_sessions: bool,
    whole: bool,
    all_trials: bool,
    output: str,
) -> int:
    """Show the run RUN_ID in SRC. The start of an id is enough, and a lone run needs none."""
    from spangate.report.commands.timeline import build_timeline_json, describe_run
    from spangate.report.renderers import render
    from spangate.results.single_run import grade_single_run
    from spangate.suite import as_suite

    run, card = grade_single_run(
        [source], run_id, as_suite(suite), quick=not all_trials, join_sessions=join_sessions
    )
    if output == "json":
        options.print_json(build_timeline_json(run, card))
    else:
        options.print_lines(render(describe_run(run, card, whole=whole)))
    return ExitCode.OK
