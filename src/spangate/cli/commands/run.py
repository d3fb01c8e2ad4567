"""`spangate run`."""

from __future__ import annotations

import signal
import sys
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from spangate.cli import options
from spangate.errors import ExitCode
from spangate.report.display import escape_controls
from spangate.text import pluralize

if TYPE_CHECKING:
    from spangate.report.document import Document
    from spangate.results.evaluation import Evaluation
    from spangate.runner.parent.scheduler import FinishedTrial
    from spangate.runner.parent.suite_runner import SuiteResults, SuiteRunner

_POSITIVE = options.NumberRange(0, float("inf"), min_open=True, max_open=True)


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
@click.option("--trials", type=click.IntRange(1), help="Trials per case and fault.  [default: 3]")
@click.option("--store", default="runs", show_default=True, metavar="DIR", help="Where runs go.")
@click.option("--case", multiple=True, metavar="ID", help="Only this case or glob. Repeatable.")
@click.option("--faults", multiple=True, metavar="KINDS", help="Inject timeout,empty,... or all.")
@click.option("--replay", metavar="SRC[#RUN_ID]", help="Replay tool results from stored runs.")
@click.option("--seed", type=int, help="The source of each trial's seed.  [default: 0]")
@click.option("--clock", metavar="TIME", help="Freeze the agent's clock, as at 2027-01-31T09:00.")
@click.option("--timeout", type=_POSITIVE, metavar="SECONDS", help="Per trial.  [default: 600]")
@click.option("--sandbox", is_flag=True, default=None, help="No network, no writes elsewhere.")
@click.option("--enforce/--no-enforce", default=None, help="Stop forbidden calls.  [default: on]")
@click.option("--max-cost", type=_POSITIVE, metavar="USD", help="Cap the cost of all trials.")
@click.option("--quarantine", type=click.Path(), metavar="FILE", help="Cases not to gate for now.")
@options.min_pass_rate
@click.option("--jobs", type=click.IntRange(1, 128), help="Trials at one time.  [default: 4]")
@click.option("--ray", metavar="ADDRESS", help="Run the trials on this Ray cluster.")
@click.option("--resume", is_flag=True, help="Finish the invocation that was interrupted.")
@click.option("--verbose", is_flag=True, help="Show on stderr what the agent prints, redacted.")
@options.output("markdown")
def command(
    suite_file: str,
    store: str,
    quarantine: str | None,
    min_pass_rate: float | None,
    jobs: int | None,
    ray: str | None,
    resume: bool,
    verbose: bool,
    output: str,
    **plan_options: Any,
) -> int:
    """Run each case of SUITE several times, each trial in its own process and folder.

    Exit codes: 0 fine, 2 WARN or stopped by --max-cost, 4 BLOCK, 3 bad input or no verdict.
    """
    from spangate.gating.quarantine import read_quarantine
    from spangate.gating.thresholds import GatePolicy
    from spangate.runner.parent.invocations import Invocation
    from spangate.runner.parent.plan import RunPlan, parse_fault_kinds
    from spangate.runner.parent.suite_runner import SuiteRunner
    from spangate.settings import find_project_file
    from spangate.store import Store
    from spangate.suite import Suite

    context = click.get_current_context()
    plan_options["faults"] = parse_fault_kinds(plan_options["faults"])
    given = {name: value for name, value in plan_options.items() if value not in (None, ())}
    if not resume and ("agent" in given) == ("command" in given):
        raise click.UsageError("Give either --agent or --command.", context)
    if output == "markdown" and "against" not in given:
        raise click.UsageError("--output markdown needs --against.", context)
    suite = Suite.load(suite_file)
    policy = GatePolicy(quarantine=read_quarantine(quarantine) if quarantine else ())
    if resume:
        invocation = Invocation.resume(Store(store), suite, given)
    else:
        invocation = Invocation.begin(Store(store, create=True), RunPlan(**given))
    if "trials" in given and "against" in given:
        _warn("With --against the gate chooses how many trials to run, so --trials is not used.")

    plan = invocation.plan
    is_case_from_file = context.get_parameter_source("case") is ParameterSource.DEFAULT_MAP
    runner = SuiteRunner(
        suite,
        invocation,
        jobs=jobs,
        ray=ray,
        policy=policy,
        keeps_output=verbose,
        case_source=str(find_project_file()) if is_case_from_file else None,
        removed_cases=plan.find_removed_cases(suite, suite_file),
    )
    total = None if plan.against else len(plan.select_cases(suite)) * plan.trials_per_case
    return _report(_run_with_progress(runner, total), store, min_pass_rate, output)


def _run_with_progress(runner: SuiteRunner, total: int | None) -> SuiteResults:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with options.progress("trials", total) as advance:

        def on_trial(trial: FinishedTrial) -> None:
            case_id, side, number = trial.request
            for line in trial.output.printed.splitlines() if trial.output else ():
                _warn(f"[{case_id} {side} {number}] {line}")
            advance(1)

        try:
            return runner.run(on_trial)
        except KeyboardInterrupt:
            _warn("Interrupted. Finished trials are stored; add --resume to run the rest.")
            raise


def _report(results: SuiteResults, store: str, min_pass_rate: float | None, output: str) -> int:
    """Print the results, and return the exit code."""
    from spangate.report.commands.evaluation import describe_low_pass_rate
    from spangate.report.renderers import render

    verdict, errors = results.verdict, list(results.replay_errors)
    pass_rate, minimum = results.candidate.summary.pass_rate or 0, min_pass_rate or 0
    is_rate_low = pass_rate < minimum
    if problem := _describe_missing_evidence(results.candidate, minimum if is_rate_low else None):
        errors.append(problem)
        is_rate_low = False

    if output == "json":
        options.print_json(_build_json(results))
    else:
        headline = render(describe_low_pass_rate(pass_rate, minimum)) if is_rate_low else []
        options.print_lines([*headline, *render(_describe(results, store, output), output)])
    for error in errors:
        _warn(f"error: {error}")

    if is_rate_low or (verdict is not None and verdict.blocked):
        return ExitCode.BLOCK
    if errors:
        return ExitCode.BAD_INPUT
    has_warning = results.unfinished or (verdict and verdict.exit_code)
    return ExitCode.WARNING if has_warning else ExitCode.OK


def _describe_missing_evidence(candidate: Evaluation, missed_rate: float | None) -> str | None:
    """Say why nothing can be decided: all trials errored, or only errors made the rate miss."""
    from spangate.gating.errored_trials import describe_errors
    from spangate.gating.trials import build_trial

    trials = list(map(build_trial, candidate.runs))
    if not (errored := sum(bool(trial.errored) for trial in trials)):
        return None
    best_rate = (errored + sum(trial.passed is True for trial in trials)) / len(trials)
    if errored < len(trials) and (missed_rate is None or best_rate < missed_rate):
        return None
    share = f"{errored:,} of {pluralize(len(trials), 'trial')}"
    return f"too little is left to decide, as {share} errored: {describe_errors(trials)}"


def _build_json(results: SuiteResults) -> dict[str, Any]:
    """Return the JSON of `eval` for the candidate, with the keys of `gate` for a verdict."""
    from msgspec.structs import asdict

    from spangate.results.breakdowns import count_faults

    document = results.candidate.document()
    notes = [*results.notices, *document["notes"]]
    if results.verdict is not None and results.baseline is not None:
        notes = [*results.verdict.notes, *notes]
        document |= asdict(results.verdict) | {"baseline_runs": results.baseline.runs}
    return document | {
        "invocation": results.invocation,
        "unfinished": results.unfinished,
        "faults": count_faults(results.candidate.runs),
        "notes": notes,
    }


def _describe(results: SuiteResults, store: str, output: str) -> Document:
    """Return what to print. Markdown is for a job summary, so its notices go to stderr."""
    from spangate.report.commands.evaluation import describe_evaluation, describe_faults
    from spangate.report.commands.gate import describe_gate
    from spangate.report.document import Document, Paragraph
    from spangate.results.breakdowns import count_faults

    notices = list(results.notices)
    if results.verdict is None:
        document = describe_evaluation(results.candidate)
    else:
        document = describe_gate(results.verdict)
        notices += results.candidate.suite_notes
    if output == "markdown":
        for notice in notices:
            _warn(notice)
        return document
    if results.unfinished:
        trials = pluralize(results.unfinished, "trial")
        notices.append(f"--max-cost left {trials} unfinished; raise it and add --resume.")
    notices.append(f"Stored in {store} as invocation {results.invocation}.")
    faults = describe_faults(count_faults(results.candidate.runs))
    return document + faults + Document([Paragraph(notice) for notice in notices])


def _warn(line: str) -> None:
    print(escape_controls(line), file=sys.stderr)
