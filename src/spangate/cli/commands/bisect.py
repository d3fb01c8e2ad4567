"""`spangate bisect`."""

from __future__ import annotations

import signal
import sys
from typing import TYPE_CHECKING, Any

import click

from spangate.cli import options
from spangate.errors import ExitCode, InputError
from spangate.text import abbreviate, escape_controls

if TYPE_CHECKING:
    from spangate.trajectory import Run


@click.command("bisect", short_help="Find by re-running at which reply a run was lost.")
@click.argument("store", metavar="STORE")
@click.argument("run_id")
@click.option("--agent", metavar="MODULE:FUNCTION", help="The function that made the run.")
@click.option("--command", metavar="TEXT", help="Or the command that made it.")
@click.option("--suite", type=click.Path(), metavar="FILE", help="Its suite, if that has moved.")
@click.option("--sandbox", is_flag=True, default=None, help="No network, no writes elsewhere.")
@click.option("--yes", is_flag=True, help="Repeat the run's actions outside the sandbox, unasked.")
@click.option("--max-cost", type=options.POSITIVE, metavar="USD", help="Cap the search's cost.")
@click.option("--max-reruns", type=click.IntRange(1), metavar="N", help="[default: 150]")
@click.option("--timeout", type=options.POSITIVE, metavar="SECONDS", help="[default: the run's]")
@options.judge
@click.option("--jobs", type=click.IntRange(1, 128), help="Re-runs at one time.  [default: 4]")
@click.option("--resume", is_flag=True, help="Go on with the search that was stopped.")
@options.output()
def command(store: str, run_id: str, output: str, **given: Any) -> ExitCode:
    """Re-run the failed trial RUN_ID with more or fewer of its replies, to find the decisive one.

    The trial must be of `spangate run --proxy`. Its tools run again for real.

    Exit codes: 0 there is an answer, 2 stopped by a limit before that, 3 bad input.
    """
    from spangate.report.commands.bisect import describe_bisection
    from spangate.report.document import Document
    from spangate.report.renderers import render
    from spangate.runner.api import build_grader
    from spangate.runner.bisect.bisector import Bisector
    from spangate.runner.bisect.failed_trial import FailedTrial
    from spangate.store import Store

    if (given["agent"] is None) == (given["command"] is None):
        raise click.UsageError("Give either --agent or --command.", click.get_current_context())
    failed = FailedTrial.find(Store(store), run_id)
    suite = given.pop("suite") or failed.find_suite_file()
    grader = build_grader(suite, (), given.pop("judge"), given.pop("judge_url"))
    limits = {name: given.pop(name) for name in ("jobs", "max_reruns", "resume")}
    is_allowed = given.pop("yes")
    plan = failed.plan_reruns(failed.find_case(grader.suite), **given)
    bisector = Bisector(failed, grader, plan, **limits)
    if not (plan.sandbox or is_allowed):
        _ask_to_repeat(failed.run)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with options.progress("re-runs") as advance:
        try:
            report = bisector.run(advance)
        except KeyboardInterrupt:
            click.echo("Interrupted. Finished re-runs are stored; add --resume to go on.", err=True)
            raise
    if output == "json":
        options.print_json(report)
    else:
        options.print_lines(render(Document(describe_bisection(report))))
    if report.result != "undecided":
        return ExitCode.OK
    click.echo("To go on, raise --max-cost or --max-reruns, and add --resume.", err=True)
    return ExitCode.WARNING


def _ask_to_repeat(run: Run) -> None:
    tools = escape_controls(abbreviate([*dict.fromkeys(call.name for call in run.tool_calls)], 8))
    warning = f"each re-run repeats this run's actions for real{f' ({tools})' if tools else ''}"
    if not sys.stdin.isatty():
        raise InputError(warning, remedy="Add --sandbox, or --yes if that is safe")
    click.confirm(f"Without --sandbox, {warning}. Go on?", abort=True, err=True)
