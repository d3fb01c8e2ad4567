"""`spangate review`: give a person's verdict on a run, or list the runs to review next."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from spangate.cli import options
from spangate.errors import ExitCode, InputError

if TYPE_CHECKING:
    from spangate.store import Store


@click.command("review", short_help="Give a run your verdict, or list those to review next.")
@click.argument("store", type=click.Path())
@click.argument("run_id", required=False)
@click.option("--pass", "is_pass", is_flag=True, help="The task was done.")
@click.option("--fail", "is_fail", is_flag=True, help="It was not.")
@click.option("--step", type=click.IntRange(1), metavar="N", help="The step where it went wrong.")
@click.option("--note", metavar="TEXT", help="Why. It is redacted.")
@click.option(
    "--limit", type=click.IntRange(1), default=20, show_default=True, help="Of the queue."
)
@options.suite
@options.output()
def command(
    store: str,
    run_id: str | None,
    is_pass: bool,
    is_fail: bool,
    step: int | None,
    note: str | None,
    limit: int,
    suite: str | None,
    output: str,
) -> int:
    """Review the run RUN_ID in STORE. The newest review decides its success, but hides no finding.

    With RUN_ID alone, list its reviews. Without RUN_ID, list the runs to review next, and say how
    far the judge agrees with the reviews so far. Gates ignore reviews.
    """
    from spangate.store import Store, is_store

    has_verdict = is_pass or is_fail
    if (is_pass and is_fail) or (not has_verdict and (step or note is not None)):
        raise click.UsageError("Give either --pass or --fail.", click.get_current_context())
    if has_verdict and not (run_id or "").strip():
        raise click.UsageError("Name the run to review.", click.get_current_context())
    if not is_store(store):
        remedy = "Reviews are kept in one. Make it with: spangate import SRC --into STORE"
        raise InputError("is not a store", file=store, remedy=remedy)
    if run_id is None:
        _list_queue(Store(store), suite, limit, output)
    else:
        _review_run(
            Store(store), run_id, is_pass if has_verdict else None, step, note, suite, output
        )
    return ExitCode.OK


def _list_queue(store: Store, suite: str | None, limit: int, output: str) -> None:
    from spangate.report.commands.review import describe_queue
    from spangate.report.renderers import render
    from spangate.results.agreement import measure_agreement
    from spangate.results.evaluation import evaluate
    from spangate.results.review_queue import build_queue

    with options.progress("runs graded") as advance:
        table = evaluate(store.location, suite=suite, progress=advance).table
    queue, agreement = build_queue(table, store.append, limit), measure_agreement(table)
    if output == "json":
        options.print_json({"queue": queue, "agreement": agreement})
    else:
        options.print_lines(render(describe_queue(queue, agreement, str(store))))


def _review_run(
    store: Store,
    run_id: str,
    passed: bool | None,
    step: int | None,
    note: str | None,
    suite: str | None,
    output: str,
) -> None:
    from msgspec.structs import replace

    from spangate.analysis.reviews import build_review_span, list_reviews
    from spangate.report.commands.review import describe_reviews
    from spangate.report.renderers import render
    from spangate.scoring.grader import Grader
    from spangate.sources.run_loader import find_run
    from spangate.suite import as_suite

    grader, run = Grader(as_suite(suite)), find_run([store.location], run_id)
    grader.load_code()  # so that a mistake in the suite shows before anything is stored
    if passed is not None:
        span = build_review_span(run, passed, step, note)
        store.append([span])
        run = replace(run, reviews=[*run.reviews, span])
    card, reviews = grader.grade_run(run).card, list_reviews(run)
    if output == "json":
        options.print_json({"run_id": run.run_id, "reviews": reviews, "card": card})
    else:
        options.print_lines(render(describe_reviews(card, reviews)))
