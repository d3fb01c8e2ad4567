"""`spangate patterns`: say what failing runs, or one version's runs, have in common."""

from __future__ import annotations

import click

from spangate.cli import options
from spangate.errors import ExitCode


@click.command("patterns", short_help="Say what failing runs have in common.")
@options.sources
@click.option("--by", metavar="DIM", help="Compare a label's values instead, or use `rating`.")
@options.suite
@options.join_sessions
@options.jobs
@options.output()
def command(
    sources: tuple[str, ...],
    by: str | None,
    suite: str | None,
    join_sessions: bool,
    jobs: int | None,
    output: str,
) -> int:
    """Find the calls, errors and arguments that go with failure, bad ratings or one version.

    Where no verdicts are known, it searches against bad ratings.
    """
    from spangate.report.commands.patterns import describe_patterns
    from spangate.report.renderers import render
    from spangate.results.patterns import search_sources
    from spangate.suite import as_suite

    with options.progress("runs graded") as advance:
        search = search_sources(
            sources, as_suite(suite), by, join_sessions=join_sessions, jobs=jobs, progress=advance
        )
    if output == "json":
        options.print_json(search)
    else:
        options.print_lines(render(describe_patterns(search)))
    return ExitCode.OK
