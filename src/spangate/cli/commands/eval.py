"""`spangate eval`: grade runs and summarize them."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from spangate.cli import options
from spangate.errors import ExitCode

if TYPE_CHECKING:
    from spangate.results.evaluation import Evaluation


@click.command("eval", short_help="Grade runs: a card for each, and their summary.")
@options.sources
@options.suite
@options.join_sessions
@click.option(
    "--by", multiple=True, metavar="DIM", help="Slice by a label, day, week or attribute."
)
@click.option("--case-attribute", metavar="NAME", help="The attribute that names a run's case.")
@click.option("--trial-attribute", metavar="NAME", help="The attribute that numbers its trial.")
@click.option("--results", type=click.Path(), metavar="FILE", help="Write a baseline for `gate`.")
@options.min_pass_rate
@options.judge
@click.option("--semantic", is_flag=True, help="Find reworded loops too, with embeddings.")
@click.option("--embedder", metavar="MODEL", help="Do so with this hub model or folder.")
@options.jobs
@click.option("--ray", metavar="ADDRESS", help="Grade on this Ray cluster: HOST:PORT, or auto.")
@options.output()
def command(
    sources: tuple[str, ...],
    suite: str | None,
    join_sessions: bool,
    by: tuple[str, ...],
    case_attribute: str | None,
    trial_attribute: str | None,
    results: str | None,
    min_pass_rate: float | None,
    judge: str | None,
    judge_url: str | None,
    semantic: bool,
    embedder: str | None,
    jobs: int | None,
    ray: str | None,
    output: str,
) -> int:
    """Grade the runs in SRC: any mix of stores, files, folders and globs, or - for stdin."""
    from msgspec.structs import replace

    from spangate.results.evaluation import evaluate
    from spangate.suite import as_suite

    if results:
        from spangate.report.overwrite_guard import guard_output_file

        guard_output_file(results, "results file", [*sources, suite])
    loaded, chosen_judge = options.load_suite_and_judge(suite, judge, judge_url)
    loaded = as_suite(loaded)
    loaded = replace(
        loaded,
        case_attribute=case_attribute or loaded.case_attribute,
        trial_attribute=trial_attribute or loaded.trial_attribute,
    )
    with options.progress("runs graded") as advance:
        evaluation = evaluate(
            *sources,
            suite=loaded,
            by=by,
            join_sessions=join_sessions,
            judge=chosen_judge,
            semantic=embedder or semantic,
            jobs=jobs,
            ray=ray,
            progress=advance,
        )
    if results:
        from spangate.gating.trials import write_results

        write_results(evaluation, results)

    exit_code = ExitCode.OK
    if min_pass_rate and (evaluation.newest_pass_rate or 0) < min_pass_rate:
        exit_code = ExitCode.BLOCK
    elif evaluation.judge and evaluation.judge.failed_calls:
        exit_code = ExitCode.WARNING
    if output == "json":
        sys.stdout.buffer.writelines(evaluation.stream_json())
    else:
        _print_text(evaluation, sources, min_pass_rate if exit_code == ExitCode.BLOCK else None)
    return exit_code


def _print_text(
    evaluation: Evaluation, sources: Sequence[str], missed_pass_rate: float | None
) -> None:
    from spangate.report.commands.evaluation import describe_evaluation, describe_low_pass_rate
    from spangate.report.commands.triage import describe_logs
    from spangate.report.renderers import render

    if evaluation.lacks_verdicts:
        document = describe_logs(evaluation, sources)
    else:
        document = describe_evaluation(evaluation)
    if missed_pass_rate:
        pass_rate = evaluation.newest_pass_rate or 0
        document = describe_low_pass_rate(pass_rate, missed_pass_rate) + document
    options.print_lines(render(document))
