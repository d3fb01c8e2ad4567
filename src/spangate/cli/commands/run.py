"""`spangate run`."""

from __future__ import annotations

import signal
import sys
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from spangate.cli import BAD_INPUT
from spangate.cli import options as common
from spangate.report.display import escape_controls
from spangate.text import pluralize

if TYPE_CHECKING:
    from spangate.gating.adaptive import TrialRequest
    from spangate.runner.parent.suite_runner import SuiteResults, SuiteRunner

_POSITIVE = click.FloatRange(0, float("inf"), min_open=True, max_open=True)


@click.command("run", short_help="Run a suite's trials, and grade or gate them.")
@click.argument("suite_file", metavar="SUITE", type=click.Path())
@click.option("--agent", metavar="MODULE:FUNCTION", help="The function that takes a task.")
@click.option("--command", metavar="TEXT", help="Or a command, with the task in its environment.")
@click.option("--against", metavar="MODULE:FUNCTION", help="Run this baseline too, and gate.")
@click.option(
    "--against-in",
    type=click.Path(exists=True, file_okay=False),
    metavar="DIR",
    help="Import the baseline there, as from another checkout.",
)
@click.option("--trials", type=click.IntRange(1), help="For each case and fault.  [default: 3]")
@click.option("--store", default="runs", show_default=True, metavar="DIR", help="For the runs.")
@click.option("--case", multiple=True, metavar="ID", help="Only this case or glob. Repeatable.")
@click.option("--faults", multiple=True, metavar="KINDS", help="Such as timeout,empty; or all.")
@click.option("--replay", metavar="SRC[#RUN_ID]", help="Serve tool results from stored runs.")
@click.option("--seed", type=int, help="From which each trial's is drawn.  [default: 0]")
@click.option("--clock", metavar="TIME", help="Freeze the agent's clock, as at 2027-01-31T09:00.")
@click.option("--timeout", type=_POSITIVE, metavar="SECONDS", help="A trial's.  [default: 600]")
@click.option("--sandbox", is_flag=True, default=None, help="No network, no writes elsewhere.")
@click.option("--enforce/--no-enforce", default=None, help="The guard.  [default: on]")
@click.option("--max-cost", type=_POSITIVE, metavar="USD", help="For all trials together.")
@click.option("--quarantine", type=click.Path(), metavar="FILE", help="Cases not to gate for now.")
@click.option("--min-pass-rate", type=click.FloatRange(0, 1), help="Exit 4 below this share.")
@click.option("--jobs", type=click.IntRange(1, 128), help="Trials at one time.  [default: 4]")
@click.option("--ray", metavar="ADDRESS", help="Run the trials on this Ray cluster.")
@click.option("--resume", is_flag=True, help="Finish the invocation that was interrupted.")
@click.option("--verbose", is_flag=True, help="Show on stderr what the agent prints, redacted.")
@common.output("markdown")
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
    **options: Any,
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

    options["faults"] = parse_fault_kinds(options["faults"])
    given = {name: value for name, value in options.items() if value not in (None, ())}
    if not resume and ("agent" in given) == ("command" in given):
        raise click.UsageError("Give either --agent or --command.", click.get_current_context())
    if output == "markdown" and "against" not in given:
        raise click.UsageError("--output markdown needs --against.", click.get_current_context())
    suite = Suite.load(suite_file)
    policy = GatePolicy(quarantine=read_quarantine(quarantine) if quarantine else ())
    if resume:
        invocation = Invocation.resume(Store(store), suite, given)
    else:
        invocation = Invocation.begin(Store(store, create=True), RunPlan(**given))
    if "trials" in given and "against" in given:
        _tell("With --against the gate chooses how many trials to run, so --trials is not used.")
    driver = SuiteRunner(suite, invocation, resume, jobs, policy, keeps_output=verbose, ray=ray)
    driver.removed_cases = invocation.plan.removed_cases(suite, suite_file)
    if click.get_current_context().get_parameter_source("case") is ParameterSource.DEFAULT_MAP:
        driver.case_source = str(find_project_file())
    return _report(_drive(driver), store, min_pass_rate, output)


def _drive(driver: SuiteRunner) -> SuiteResults:
    plan = driver.invocation.plan
    due = len(plan.cases(driver.suite)) * plan.trials * max(len(plan.faults), 1)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with common.progress("trials", None if plan.against else due) as advance:

        def on_trial(request: TrialRequest, printed: str) -> None:
            for line in printed.splitlines():
                _tell(f"[{request.case_id} {request.side} {request.trial}] {line}")
            advance(1)

        driver.on_trial = on_trial
        try:
            return driver.run()
        except KeyboardInterrupt:
            _tell("Interrupted. Finished trials are stored; add --resume to run the rest.")
            raise


def _report(results: SuiteResults, store: str, min_pass_rate: float | None, output: str) -> int:
    from spangate.gating.errored_trials import describe_errors
    from spangate.gating.trials import build_trial

    verdict, pass_rate = results.verdict, results.candidate.summary.pass_rate or 0
    trials = list(map(build_trial, results.candidate.runs))
    lost, errors = sum(bool(trial.errored) for trial in trials), list(results.errors)
    missed = min_pass_rate is not None and pass_rate < min_pass_rate
    at_best = (lost + sum(trial.passed is True for trial in trials)) / (len(trials) or 1)
    if lost and (lost == len(trials) or (missed and at_best >= (min_pass_rate or 0))):
        missed = False
        errors.append(
            f"too little is left to decide, as {lost:,} of {pluralize(len(trials), 'trial')} errored: "
            + describe_errors(trials)
        )
    if output == "json":
        common.print_json(_document(results))
    else:
        block = [f"BLOCK: {pass_rate:.1%} passed, under {min_pass_rate:.1%}"] if missed else []
        common.print_lines([*block, *_lines(results, store, output)])
    for error in errors:
        _tell(f"error: {error}")
    if missed or (verdict is not None and verdict.blocked):
        return common.BLOCK
    if errors:
        return BAD_INPUT
    return common.WARNING if results.unfinished or (verdict and verdict.exit_code) else 0


def _document(results: SuiteResults) -> dict[str, Any]:
    """That of `eval` for the candidate, with that of `gate` laid over it."""
    from msgspec.structs import asdict

    from spangate.results.fault_table import count_faults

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


def _lines(results: SuiteResults, store: str, output: str) -> list[str]:
    from spangate.report.commands.evaluation import evaluation_lines, fault_lines
    from spangate.results.fault_table import count_faults

    notes = list(results.notices)
    if results.verdict is None:
        lines = list(evaluation_lines(results.candidate))
    else:
        from spangate.report.commands.gate import describe_gate
        from spangate.report.renderers import render

        lines = render(describe_gate(results.verdict), output)
        notes += results.candidate.suite_notes
    if output == "markdown":
        for notice in notes:
            _tell(notice)
        return lines
    if rows := count_faults(results.candidate.runs):
        lines += ["", *fault_lines(rows)]
    if results.unfinished:
        notes.append(
            f"--max-cost left {pluralize(results.unfinished, 'trial')} undone; "
            "raise it and add --resume to go on."
        )
    notes.append(f"Stored in {store} as invocation {results.invocation}.")
    return [*lines, "", *map(escape_controls, notes)]


def _tell(line: str) -> None:
    print(escape_controls(line), file=sys.stderr)
