"""`spangate run`."""

from __future__ import annotations

import signal
import sys
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from spangate.cli import gating_options, options
from spangate.errors import ExitCode
from spangate.text import escape_controls

if TYPE_CHECKING:
    from spangate.gating.suite_results import SuiteResults


@click.command("run", short_help="Run a suite's trials, and grade or gate them.")
@click.argument("suite_file", metavar="SUITE", type=click.Path())
@click.option("--agent", metavar="MODULE:FUNCTION", help="The function that takes a task.")
@click.option("--command", metavar="TEXT", help="Or a command, with the task in its environment.")
@click.option("--against", metavar="MODULE:FUNCTION", help="Run this baseline too, and gate.")
@click.option(
    "--against-in",
    type=click.Path(exists=True, file_okay=False),
    metavar="DIR",
    help="Import the baseline from this checkout.",
)
@click.option("--reuse-baseline", metavar="AGE", help="Use stored trials up to this age: 7d.")
@click.option(
    "--vary", multiple=True, metavar="NAME=A,B", help="Compare these task.params. Repeatable."
)
@click.option("--trials", type=click.IntRange(1), help="Trials per case and fault.  [default: 3]")
@click.option("--store", default="runs", show_default=True, metavar="DIR", help="Where runs go.")
@click.option("--case", multiple=True, metavar="ID", help="Only this case or glob. Repeatable.")
@click.option("--faults", multiple=True, metavar="KINDS", help="Inject timeout,empty,... or all.")
@click.option("--replay", metavar="SRC[#RUN_ID]", help="Replay tool results from stored runs.")
@click.option("--proxy/--no-proxy", default=None, help="Trace and guard through the model proxy.")
@click.option("--record/--no-record", default=None, help="Keep the proxy's replies.  [default: on]")
@click.option(
    "--share/--no-share", default=None, help="Share the baseline's replies.  [default: on]"
)
@click.option("--replay-model", metavar="SRC[#RUN_ID]", help="Replay the model's recorded replies.")
@click.option("--seed", type=int, help="The source of each trial's seed.  [default: 0]")
@click.option("--clock", metavar="TIME", help="Freeze the agent's clock, as at 2027-01-31T09:00.")
@click.option(
    "--timeout", type=options.POSITIVE, metavar="SECONDS", help="Per trial.  [default: 600]"
)
@click.option("--sandbox", is_flag=True, default=None, help="No network, no writes elsewhere.")
@click.option("--enforce/--no-enforce", default=None, help="Stop forbidden calls.  [default: on]")
@click.option(
    "--max-cost", type=options.POSITIVE, metavar="USD", help="Cap the cost of all trials."
)
@click.option("--quarantine", type=click.Path(), metavar="FILE", help="Cases not to gate for now.")
@click.option(
    "--max-trials",
    type=click.IntRange(1),
    metavar="N",
    help="With --against: the most trials in all.  [default: 20 a case, and 100]",
)
@gating_options.adaptive_thresholds
@options.min_pass_rate
@options.judge
@click.option("--jobs", type=click.IntRange(1, 128), help="Trials at one time.  [default: 4]")
@click.option("--ray", metavar="ADDRESS", help="Run the trials on this Ray cluster.")
@click.option("--resume", is_flag=True, help="Finish the invocation that was interrupted.")
@click.option("--verbose", is_flag=True, help="Show what the agent prints, and the statistics.")
@options.output("markdown", "junit")
def command(suite_file: str, vary: tuple[str, ...], output: str, **given: Any) -> ExitCode:
    """Run each case of SUITE several times, each trial in its own process and folder.

    Exit codes: 0 fine, 2 WARN or stopped by --max-cost, 4 BLOCK, 3 bad input or no verdict.
    """
    from spangate.runner.api import prepare_runner
    from spangate.runner.parent.variants import parse_vary
    from spangate.settings import find_project_file

    context = click.get_current_context()
    if not given["resume"] and (given["agent"] is None) == (given["command"] is None):
        raise click.UsageError("Give either --agent or --command.", context)
    if output == "markdown" and not (given["against"] or vary or given["resume"]):
        raise click.UsageError("--output markdown needs --against or --vary.", context)
    if output == "junit" and not (given["against"] or given["resume"]):
        raise click.UsageError("--output junit needs --against.", context)
    if context.get_parameter_source("case") is ParameterSource.DEFAULT_MAP:
        given["case_source"] = str(find_project_file())
    runner = prepare_runner(suite_file, vary=parse_vary(vary), **given)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with options.progress("trials", runner.count_trials()) as advance:
        try:
            results = runner.run(advance)
        except KeyboardInterrupt:
            _warn("Interrupted. Finished trials are stored; add --resume to run the rest.")
            raise
    _print_results(results, output, given["verbose"])
    return results.exit_code


def _print_results(results: SuiteResults, output: str, verbose: bool) -> None:
    from spangate.report.commands.run import describe_outcome, describe_suite_results, list_notices
    from spangate.report.renderers import render

    if output == "json":
        options.print_json(results.document())
    elif output != "text":  # it is for a job's summary or report, so the notices go to stderr
        for notice in list_notices(results):
            _warn(notice)
        options.print_lines(render(describe_outcome(results, verbose=verbose), output))
    else:
        options.print_lines(render(describe_suite_results(results, verbose=verbose)))
    for error in results.errors:
        _warn(f"error: {error}")


def _warn(line: str) -> None:
    print(escape_controls(line), file=sys.stderr)
