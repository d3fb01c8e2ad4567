"""What `spangate review` prints: the queue with the judge's agreement, or one run's reviews."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Final

from spangate.analysis.reviews import Review
from spangate.report.commands.evaluation import format_rate
from spangate.report.display import clip, format_percent
from spangate.report.document import Document, Element, Facts, Heading, Paragraph, Table
from spangate.results.agreement import MIN_RANDOM_REVIEWS, Agreement
from spangate.results.review_queue import QueuedRun
from spangate.scoring.card import Card
from spangate.sources.commands import format_command
from spangate.text import pluralize

QUEUE_REASONS: Final = {
    "random": "random",
    "bad_rating": "bad rating",
    "finding": "finding",
    "judge_in_doubt": "judge in doubt",
}
_MAX_WIDTH: Final = 120
_MAX_DISAGREEMENTS: Final = 5


def describe_queue(queue: Sequence[QueuedRun], agreement: Agreement, store: str) -> Document:
    """Return the runs to review, how to review the first, and what the reviews say so far."""
    rows = [
        (QUEUE_REASONS[run.reason], run.run_id, " ".join((run.detail or run.goal or "").split()))
        for run in queue
    ]
    waiting: list[Element] = [Table(None, rows, max_width=_MAX_WIDTH)] if rows else []
    hints = [
        Paragraph(format_command(name, store, run.run_id, options), indent=1)
        for run in queue[:1]
        for name, options in (("show", ()), ("review", ("--fail", "--step", "N", "--note", "WHY")))
    ]
    disagreements = [
        Paragraph(format_command("show", store, each.run_id), indent=1)
        for each in agreement.disagreements[:_MAX_DISAGREEMENTS]
    ]
    count = pluralize(len(agreement.disagreements), "run")
    return Document(
        Heading(f"{pluralize(len(queue), 'run')} to review" if queue else "Every run has a review"),
        waiting,
        [Paragraph("Read one, and give it --pass or --fail:"), *hints] if hints else [],
        Facts(list(list_agreement(agreement))),
        [Paragraph(f"The judge and the reviews differ on {count}:"), *disagreements]
        if disagreements
        else [],
    )


def list_agreement(agreement: Agreement) -> Iterator[tuple[str, str]]:
    """Yield the figures on the reviews, each with its name."""
    yield "reviews", f"{agreement.reviews:,}, of which {agreement.random_reviews:,} are random"
    for name, share in (("passes", agreement.on_passes), ("failures", agreement.on_failures)):
        if share.of:
            yield f"agrees on {name}", f"{share.count:,} of {share.of:,}, {format_rate(share)}"
    if agreement.pass_rate is not None:
        yield "pass rate", f"{format_percent(agreement.pass_rate)} without reviews"
    if corrected := agreement.corrected_pass_rate:
        low, high = corrected.interval
        yield "corrected", f"{format_percent(corrected.value)} ({low:.0%} to {high:.0%})"
    else:
        yield "corrected", f"unknown until {MIN_RANDOM_REVIEWS} random runs have a review"


def describe_reviews(card: Card, reviews: Sequence[Review]) -> Document:
    """Return a run's verdict, and its reviews with the newest last."""
    verdict = {True: "PASSED", False: "FAILED", None: "UNKNOWN"}[card.passed]
    lines = [format_review(review) for review in reviews] or ["It has no review."]
    if card.review and card.review.passed and not card.passed:
        errors = (
            f"{each.code}: {each.message}" for each in card.findings if each.severity == "error"
        )
        unknown = [*card.gaps, *(each.message for each in card.unchecked), "its record fails it"]
        lines.append(f"Its task counts as done, but it does not pass: {next(errors, unknown[0])}.")
    return Document([Heading(f"{verdict}: run {card.run_id}"), *map(Paragraph, lines)])


def format_review(review: Review) -> str:
    """Return a review in one line."""
    when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime((review.time_ns or 0) // 10**9))
    step = f" at step {review.step}" if review.step else ""
    note = f": {clip(' '.join(review.note.split()), 400)}" if review.note else ""
    return f"Reviewed {when}, {'pass' if review.passed else 'fail'}{step}{note}"
