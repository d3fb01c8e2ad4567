from __future__ import annotations

import click

from spangate.cli import options as common


@click.command("show", short_help="Show one run's timeline and where it went wrong.")
@click.argument("source", metavar="SRC", type=click.Path())
@click.argument("run_id", required=False)
@common.suite
@click.option("--all", "whole", is_flag=True, help="Show every step of a long run.")
@click.option("--all-trials", is_flag=True, help="Read its case's other trials, however many.")
@common.output()
def command(
    source: str, run_id: str | None, suite: str | None, whole: bool, all_trials: bool, output: str
) -> int:
    """Show the run RUN_ID in SRC. The start of an id will do, and a lone run needs none."""
    from spangate.report.commands.timeline import build_timeline_json, timeline_lines
    from spangate.results.single_run import grade_single_run
    from spangate.suite import Suite

    rubric = Suite.load(suite) if suite else Suite()
    run, card = grade_single_run([source], run_id, rubric, quick=not all_trials)
    if output == "json":
        common.print_json(build_timeline_json(run, card))
    else:
        common.print_lines(timeline_lines(run, card, whole=whole))
    return 0
