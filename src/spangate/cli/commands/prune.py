"""`spangate prune`: drop old payloads, erase runs and merge files."""

from __future__ import annotations

import click

from spangate.cli import options
from spangate.errors import ExitCode


@click.command("prune")
@click.argument("store", type=click.Path())
@click.option(
    "--summary-days",
    type=options.NumberRange(min=0),
    metavar="DAYS",
    help="Keep summaries this long; `inf` keeps them.  [default: 30]",
)
@click.option(
    "--full-days",
    type=options.NumberRange(min=0),
    metavar="DAYS",
    help="Keep whole payloads this long; `inf` keeps them.  [default: 7]",
)
@click.option("--run", "runs", multiple=True, metavar="ID", help="Erase every span of this run.")
@click.option(
    "--tenant", "tenants", multiple=True, metavar="NAME", help="Erase every span of this tenant."
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")
@options.output()
def command(
    store: str,
    summary_days: float | None,
    full_days: float | None,
    runs: tuple[str, ...],
    tenants: tuple[str, ...],
    dry_run: bool,
    output: str,
) -> int:
    """Drop old payloads, merge small files, or erase a run or a tenant.

    Names, times, tokens, labels and digests are always kept. When it erases, it applies only
    the retention that you state. A kill part-way loses nothing: run it again.
    """
    from msgspec.structs import asdict

    from spangate.report.commands.prune import describe_prune
    from spangate.report.renderers import render
    from spangate.store import Store, layout
    from spangate.store.retention import prune

    target, erase = Store(store), None
    if runs or tenants:
        from spangate.sources.erasure_plan import plan_erasure

        erase = plan_erasure(target, runs, tenants)
    else:
        summary_days = layout.SUMMARY_DAYS if summary_days is None else summary_days
        full_days = layout.FULL_DAYS if full_days is None else full_days
    with options.progress("spans") as advance:
        result = prune(
            target,
            summary_days=summary_days,
            full_days=full_days,
            erase=erase,
            dry_run=dry_run,
            advance=advance,
        )
    if output == "json":
        options.print_json({"dry_run": dry_run, **asdict(result)})
    else:
        options.print_lines(render(describe_prune(result, dry_run)))
    return ExitCode.OK
