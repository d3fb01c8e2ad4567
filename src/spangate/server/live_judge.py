"""Has the judge grade a sample of the runs that arrive, and stores its answers with them.

The live grader then finds the new spans, and grades those runs again like any that has grown.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from itertools import islice
from typing import Final

from spangate.jsonutil import digest_json
from spangate.results.judging import select_own_evaluations
from spangate.scoring.grader import GradedRun, Grader
from spangate.scoring.judge import JudgeReport
from spangate.scoring.judge.judge_runner import JudgeRunner
from spangate.store import Store
from spangate.store.journal import Journal
from spangate.trajectory import Span

MAX_WAITING_RUNS: Final = 2000
_RUNS_PER_SLOT: Final = 8  # in one batch

_log: Final = logging.getLogger("spangate")


class LiveJudge:
    """The grading thread calls `offer`, and a thread of its own calls `step`."""

    def __init__(self, grader: Grader, store: Store, sample_rate: float = 1.0) -> None:
        self._grader, self._store, self._sample_rate = grader, store, sample_rate
        self._lock = threading.Lock()
        self._waiting: dict[str, GradedRun] = {}  # by run id, the oldest first
        self._unwritten: list[Span] = []
        self._dropped = 0
        self._runner = self._make_runner()
        if self._runner:
            self._runner.connect()  # so that a missing endpoint stops the server from starting

    def offer(self, graded: GradedRun, *, is_new: bool) -> None:
        """Take a run's new evaluations to store and, if it is new and sampled, its questions."""
        run_id = graded.card.run_id
        with self._lock:
            self._unwritten += graded.to_store
            self._waiting.pop(run_id, None)
            if is_new and graded.judge_job and self._is_sampled(run_id):
                self._waiting[run_id] = graded
            if len(self._waiting) > MAX_WAITING_RUNS:
                del self._waiting[next(iter(self._waiting))]
                self._dropped += 1

    def step(self, journal: Journal, on_report: Callable[[JudgeReport], None]) -> bool:
        """Judge one batch and store all that is new. Return whether more runs are waiting."""
        judge = self._grader.acting_judge
        with self._lock:
            run_ids = list(
                islice(self._waiting, judge.concurrency * _RUNS_PER_SLOT if judge else 0)
            )
            batch = [self._waiting.pop(run_id) for run_id in run_ids]
            dropped, self._dropped = self._dropped, 0
        if dropped:
            _log.warning("the judge left out %d runs; lower --judge-sample-rate", dropped)
        answers = self._judge(batch, on_report) if batch else []
        with self._lock:
            self._unwritten += answers
            unwritten = list(self._unwritten)
        if own := select_own_evaluations(unwritten, self._store):
            journal.extend(own)
        with self._lock:  # only now, so that a failed write is tried again
            del self._unwritten[: len(unwritten)]
        return bool(self._waiting)

    def close(self) -> None:
        """Give up the calls that have not started."""
        if self._runner:
            self._runner.close()

    def _judge(
        self, batch: list[GradedRun], on_report: Callable[[JudgeReport], None]
    ) -> list[Span]:
        """Each batch has a runner of its own, so an endpoint that was down is tried again."""
        runner = self._runner = self._make_runner()
        assert runner is not None
        offered = {span.span_id for each in batch for span in each.to_store}
        spans = [span for each in runner.judge_runs(batch) for span in each.to_store]
        on_report(runner.report)
        for failure in runner.report.describe_failures():
            _log.warning("%s", failure)
        return [span for span in spans if span.span_id not in offered]

    def _make_runner(self) -> JudgeRunner | None:
        judge = self._grader.acting_judge
        return JudgeRunner(judge, self._grader, caches=False) if judge else None

    def _is_sampled(self, run_id: str) -> bool:
        """The id decides, so a run is in the sample or not, however often it is graded."""
        return int(digest_json(run_id, 4), 16) < self._sample_rate * 2**32
