"""The review queue: a random sample, mixed with the runs that are most worth a look."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain, islice, zip_longest
from typing import Final, Literal, TypeAlias

from msgspec import Struct

from spangate.analysis.reviews import build_draw_span
from spangate.results.run_lists import NEWEST_FIRST_SQL
from spangate.results.table import ResultsTable
from spangate.scoring.card import Card
from spangate.trajectory import Span

QueueReason: TypeAlias = Literal["random", "bad_rating", "finding", "judge_in_doubt"]

QUEUE_SIZE: Final = 20

_CONDITIONS_SQL: Final[dict[QueueReason, str]] = {
    "bad_rating": "rating < 0 OR undone",
    "finding": "first_deviation IS NOT NULL",
    "judge_in_doubt": "judge_verdict = 'unknown'",
}
# The same in every process, so that two people who open the queue at once draw the same runs.
_RANDOM_ORDER_SQL: Final = "md5(run_id)"


class QueuedRun(Struct, frozen=True):
    """A run that awaits a review."""

    run_id: str
    reason: QueueReason
    random: bool  # its review will count towards the corrected pass rate
    step: int | None  # to look at first
    goal: str | None
    detail: str | None  # the user's comment, the finding, or the judge's reason


def build_queue(
    table: ResultsTable, store_draws: Callable[[list[Span]], object], size: int = QUEUE_SIZE
) -> list[QueuedRun]:
    """Return the runs to review next. Every second one is random, while there are others.

    `store_draws` is given the spans that record new draws, before any of those runs is shown.
    """
    waiting = table.where("review IS NULL")
    sample = _draw_sample(table, store_draws, (size + 1) // 2)
    by_reason = [
        [(reason, card) for card in waiting.where(sql).order_by(NEWEST_FIRST_SQL)[:size]]
        for reason, sql in _CONDITIONS_SQL.items()
    ]
    chosen = (pair for pair in chain.from_iterable(zip_longest(*by_reason)) if pair)
    drawn_ids, queue = {card.run_id for card in sample}, dict[str, QueuedRun]()
    for pair in chain.from_iterable(zip_longest(chosen, (("random", card) for card in sample))):
        if pair and (card := pair[1]).run_id not in queue:
            is_random = card.run_id in drawn_ids or card.drawn_ns is not None
            queue[card.run_id] = _describe(card, pair[0], is_random)
    return list(islice(queue.values(), size))


def _draw_sample(
    table: ResultsTable, store_draws: Callable[[list[Span]], object], size: int
) -> Sequence[Card]:
    """Return so many drawn runs that have no review, and draw more if there are too few.

    Runs that have a review already are drawn too, or the sample would lack the bad ones.
    """
    sample = table.where("drawn_ns IS NOT NULL AND review IS NULL").order_by("drawn_ns")[:size]
    drawn = []
    if len(sample) < size:
        for card in table.where("drawn_ns IS NULL").order_by(_RANDOM_ORDER_SQL):
            drawn.append(build_draw_span(card.run_id))
            sample += [] if card.review else [card]
            if len(sample) == size:
                break
    if drawn:
        store_draws(drawn)
    return sample


def _describe(card: Card, reason: QueueReason, is_random: bool) -> QueuedRun:
    details = {
        "bad_rating": card.comment or ("the user undid its work" if card.undone else None),
        "finding": card.first_deviation.message if card.first_deviation else None,
        "judge_in_doubt": card.judge_reason,
    }
    step = card.find_focus_step()
    return QueuedRun(card.run_id, reason, is_random, step, card.goal, details.get(reason))
