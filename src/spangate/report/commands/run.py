"""What `spangate run` prints: a verdict, the table of variants, or else an evaluation."""

from __future__ import annotations

from spangate.gating.suite_results import SuiteResults
from spangate.report.commands.evaluation import (
    describe_evaluation,
    describe_faults,
    describe_low_pass_rate,
)
from spangate.report.commands.gate import describe_gate
from spangate.report.commands.variants import describe_variants
from spangate.report.document import Document, Paragraph
from spangate.results.breakdowns import count_faults
from spangate.text import pluralize


def describe_suite_results(results: SuiteResults, *, verbose: bool = False) -> Document:
    """Return the outcome, then how faults were handled, the notices and where the runs are."""
    notices = [
        *list_notices(results),
        f"Stored in {results.store} as invocation {results.invocation}.",
    ]
    faults = describe_faults(count_faults(results.table))
    return (
        describe_outcome(results, verbose=verbose) + faults + Document([*map(Paragraph, notices)])
    )


def describe_outcome(results: SuiteResults, *, verbose: bool = False) -> Document:
    """Return the part that suits a job summary, led by any pass rate that is too low."""
    document = Document()
    for variant, rate in results.low_pass_rates.items():
        document += describe_low_pass_rate(rate, results.min_pass_rate or 0, variant)
    if results.verdict is not None:
        return document + describe_gate(results.verdict, verbose=verbose)
    if results.variants is not None:
        return document + describe_variants(results.variants)
    return document + describe_evaluation(results)


def list_notices(results: SuiteResults) -> list[str]:
    """Return the warnings that the outcome does not hold."""
    notices = list(results.notices)
    if results.verdict is not None or results.variants is not None:
        notices += results.suite_notes
        notices += results.judge.describe() if results.judge else ()
    if results.unfinished:
        trials = pluralize(results.unfinished, "trial")
        notices.append(f"--max-cost left {trials} unfinished; raise it and add --resume.")
    return notices
