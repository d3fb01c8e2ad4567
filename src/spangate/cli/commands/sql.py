"""`spangate sql`: ask a store anything."""

from __future__ import annotations

import sys

import click

from spangate.cli import options as common
from spangate.text import pluralize

_MOST_TABLE_ROWS = 1000


@click.command("sql")
@click.argument("store", type=click.Path())
@click.argument("query")
@common.suite
@common.output("csv")
def command(store: str, query: str, suite: str | None, output: str) -> int:
    """Query a store in DuckDB's SQL.

    `spans` has a row for each span, and `runs` has each run's card. For example:

    \b
    spangate sql runs "SELECT name, count(*) FROM spans WHERE NOT ok GROUP BY name"
    """
    from itertools import islice

    from spangate.report.commands import sql as tables
    from spangate.results import sql as querying
    from spangate.store import Store

    opened = Store(store)

    def runs() -> querying.View:
        from spangate.results.evaluation import evaluate
        from spangate.scoring.card import Card

        if not opened.segments() and not opened.unsealed():
            return querying.View(Card, [])
        with common.progress("runs") as advance:
            return querying.View(Card, evaluate(store, suite=suite, progress=advance).runs)

    with querying.run_query(opened, query, runs=runs) as (columns, rows):
        if output == "text":
            shown = list(islice(rows, _MOST_TABLE_ROWS))
            more = next(rows, None) is not None
            total = pluralize(len(shown), "row")
            footer = f"The first {total}; --output csv or json gives all." if more else total
            common.print_lines([*tables.as_table(columns, shown), "", footer])
        else:
            render = tables.render_csv_rows if output == "csv" else tables.render_json_rows
            sys.stdout.buffer.writelines(f"{line}\n".encode() for line in render(columns, rows))
    return 0
