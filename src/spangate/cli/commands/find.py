"""`spangate find`: search runs for a text."""

from __future__ import annotations

import click

from spangate.cli import options
from spangate.errors import ExitCode


@click.command("find", short_help="Find the runs that hold a text, such as an order number.")
@options.sources
@click.argument("text")
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True, help="Of runs.")
@options.output()
def command(sources: tuple[str, ...], text: str, limit: int, output: str) -> int:
    """List the runs in SRC whose goal, answer, ids or payloads hold TEXT, in any letter case.

    A secret, such as an email address, is found by its pseudonym.
    """
    from spangate.parallel import ProcessPool
    from spangate.report.commands.find import describe_search
    from spangate.report.renderers import render
    from spangate.sources.source_set import open_sources
    from spangate.sources.text_search import TextQuery, find_text

    query = TextQuery(text)
    with ProcessPool() as workers, open_sources(sources, workers) as source_set:
        search = find_text(source_set, query, limit)
    if output == "json":
        options.print_json(search)
    else:
        options.print_lines(render(describe_search(search)))
    return ExitCode.OK
