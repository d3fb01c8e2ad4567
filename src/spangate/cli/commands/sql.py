"""`spangate sql`: query a store."""

from __future__ import annotations

import sys
from itertools import chain

import click

from spangate.cli import options
from spangate.errors import ExitCode


@click.command("sql")
@click.argument("location", metavar="STORE", type=click.Path())
@click.argument("query")
@options.suite
@options.join_sessions
@options.output("csv")
def command(location: str, query: str, suite: str | None, join_sessions: bool, output: str) -> int:
    """Query a store in DuckDB's SQL.

    `spans` has a row for each span, and `runs` has each run's card, with its whole goal and
    answer. Both have `run_id`. For example:

    \b
    spangate sql runs "SELECT name, count(*) FROM spans WHERE NOT ok GROUP BY name"
    """
    from spangate.assembly.session_grouping import SessionGrouping
    from spangate.report.commands.sql import describe_rows, render_csv_rows, render_json_rows
    from spangate.report.renderers import render
    from spangate.results.sql import RunsTable, run_query
    from spangate.store import Store

    store = Store(location)

    def grade_runs() -> RunsTable:
        from spangate.results.evaluation import evaluate_with
        from spangate.scoring.card import Card
        from spangate.scoring.grader import Grader
        from spangate.suite import as_suite

        if not store.segments() and not store.unsealed():
            return RunsTable(Card, [])
        grader = Grader(as_suite(suite), max_text_chars=sys.maxsize)
        with options.progress("runs") as advance:
            graded = evaluate_with(grader, location, join_sessions=join_sessions, progress=advance)
        return RunsTable(Card, chain.from_iterable(graded.table.read_json()))

    grouping = SessionGrouping()
    if join_sessions:
        from spangate.suite import as_suite

        grouping = as_suite(suite).group_sessions(join=True)
    with run_query(store, query, grade_runs, grouping) as (columns, rows):
        if output == "text":
            options.print_lines(render(describe_rows(columns, rows)))
        else:
            lines = (render_csv_rows if output == "csv" else render_json_rows)(columns, rows)
            sys.stdout.buffer.writelines(f"{line}\n".encode() for line in lines)
    return ExitCode.OK
