from __future__ import annotations

import sys

import click

from spangate.cli import options as common


@click.command("eval", short_help="Grade runs: a card for each, and their summary.")
@common.sources
@common.suite
@click.option(
    "--by", multiple=True, metavar="DIM", help="Slice by a label, day, week or attribute."
)
@click.option("--case-attribute", metavar="NAME", help="The attribute that names a run's case.")
@click.option("--trial-attribute", metavar="NAME", help="The attribute that numbers its trial.")
@click.option("--results", type=click.Path(), metavar="FILE", help="Write a baseline for `gate`.")
@click.option("--min-pass-rate", type=click.FloatRange(0, 1), help="Exit 4 below this share.")
@click.option("--judge", metavar="MODEL", help="Let this model decide what rules cannot.")
@click.option("--judge-url", metavar="URL", help="Its endpoint; by default OPENAI_BASE_URL.")
@click.option("--semantic", is_flag=True, help="Find reworded loops too, with embeddings.")
@click.option("--embedder", metavar="MODEL", help="Do so with this hub model or folder.")
@common.jobs
@click.option("--ray", metavar="ADDRESS", help="Grade on this Ray cluster: HOST:PORT, or auto.")
@common.output()
def command(
    sources: tuple[str, ...],
    suite: str | None,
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

    from spangate.parallel import ProcessPool
    from spangate.report.commands.evaluation import evaluation_lines
    from spangate.results.evaluation import evaluate
    from spangate.scoring.judge import Judge
    from spangate.suite import Suite

    if judge_url and judge is None:
        raise click.UsageError("--judge-url needs --judge MODEL")
    if results:
        from spangate.report.overwrite_guard import guard_output_file

        guard_output_file(results, "results file", [*sources, suite])
    rubric = Suite.load(suite) if suite else Suite()
    rubric = replace(
        rubric,
        case_attribute=case_attribute or rubric.case_attribute,
        trial_attribute=trial_attribute or rubric.trial_attribute,
    )
    workers = click.get_current_context().with_resource(ProcessPool(jobs))
    with common.progress("runs graded") as advance:
        evaluation = evaluate(
            *sources,
            suite=rubric,
            by=by,
            judge=None if judge is None else Judge(judge, judge_url),
            semantic=embedder or semantic,
            jobs=workers,
            ray=ray,
            progress=advance,
        )
    if results:
        from spangate.gating.trials import write_results

        write_results(evaluation, results)

    pass_rate = 0 if min_pass_rate is None else evaluation.newest_pass_rate or 0
    missed = min_pass_rate is not None and pass_rate < min_pass_rate
    if output == "json":
        sys.stdout.buffer.writelines(evaluation.stream_json())
    else:
        verdict = [f"BLOCK: {pass_rate:.1%} passed, under {min_pass_rate:.1%}"] if missed else []
        common.print_lines([*verdict, *evaluation_lines(evaluation)])
    unjudged = evaluation.judge is not None and evaluation.judge.failed_calls > 0
    return common.BLOCK if missed else common.WARNING if unjudged else 0
