"""Passes graded runs through the judge, and keeps what was paid for in their own stores."""

from __future__ import annotations

import logging
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Final

from spangate.errors import InputError
from spangate.scoring.grader import GradedRun, Grader
from spangate.sources.lookup import RunLookup
from spangate.store import Store
from spangate.trajectory import Span

if TYPE_CHECKING:
    from spangate.scoring.judge.judge_runner import JudgeRunner

_EVALUATIONS_PER_LOOKUP: Final = 2000


def make_judge_runner(grader: Grader, where: Mapping[str, str] | None = None) -> JudgeRunner | None:
    """Return the runner of the grader's judge, or None if it has none."""
    if grader.acting_judge is None:
        return None
    from spangate.scoring.judge.judge_runner import JudgeRunner

    runner = JudgeRunner(grader.acting_judge, grader, where)
    if grader.judge:  # a suite's judge needs no endpoint while all its answers are stored
        runner.connect()
    return runner


def judge_and_store(
    graded: Iterable[GradedRun], judge_runner: JudgeRunner | None, stores: Sequence[Store]
) -> Generator[GradedRun, None, None]:
    """Yield the judged runs, and store their new evaluations at the end, even after an error."""
    evaluations: list[Span] = []
    try:
        for each in judge_runner.judge_runs(graded) if judge_runner else graded:
            if each.to_store and stores:
                evaluations += each.to_store
            yield each
    finally:
        for store in stores if evaluations else ():
            try:
                if own := select_own_evaluations(evaluations, store):
                    store.add(own)
            except (OSError, InputError) as error:
                logging.getLogger("spangate").warning(
                    "cannot keep the new scores and verdicts in %s: %s", store, error
                )


def select_own_evaluations(evaluations: Sequence[Span], store: Store) -> list[Span]:
    """Return those whose run is in this store. Others came from elsewhere, or were just erased."""
    lookup, own = RunLookup(store), list[Span]()
    for start in range(0, len(evaluations), _EVALUATIONS_PER_LOOKUP):
        batch = evaluations[start : start + _EVALUATIONS_PER_LOOKUP]
        stored = {(s.trace_id, s.span_id) for s in lookup.find_spans(e.trace_id for e in batch)}
        own += (each for each in batch if (each.trace_id, each.parent_id) in stored)
    return own
