"""Puts graded runs before the judge, several at a time, and enters its opinions on their cards."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock
from typing import Final

from spangate.errors import InputError, require_extra
from spangate.scoring import verdicts
from spangate.scoring.cards import Card, Diagnosis
from spangate.scoring.grading import Graded
from spangate.scoring.judge import questions
from spangate.scoring.judge.cache import Cache
from spangate.scoring.judge.dossier import Dossier
from spangate.scoring.judge.questions import JudgeError, PromptCutError, Question, Reply
from spangate.scoring.judge.settings import Judge, JudgeReport

_PATIENCE: Final = 20  # calls in a row that the endpoint may fail before it is left alone
_BACKLOG: Final = 256  # dossiers in memory at once


class Hearing:
    def __init__(self, judge: Judge) -> None:
        require_extra("judge", "openai")
        from spangate.scoring.judge.endpoint import Endpoint

        if not judge.model.strip() or judge.concurrency < 1:
            raise InputError("a judge needs a model's name and a concurrency of at least 1")
        self._concurrency = judge.concurrency
        self._endpoint = Endpoint(judge)
        self._cache = Cache(judge.model, self._endpoint.url)
        self._lock = Lock()
        self._failures_in_a_row = 0
        self.report = JudgeReport(judge.model, self._endpoint.name, questions.PROMPT_VERSION)

    def judged(self, graded: Iterable[Graded]) -> Iterator[Graded]:
        pool = ThreadPoolExecutor(self._concurrency, "spangate-judge")
        pending: deque[Future[Graded]] = deque()
        try:
            for each in graded:
                pending.append(pool.submit(self._hear, each))
                while pending and (pending[0].done() or len(pending) > _BACKLOG):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            self._endpoint.close()
        # Replies come in any order, and the same input must give the same output.
        self.report.errors = dict(sorted(self.report.errors.items()))
        self.report.reasons = dict(sorted(self.report.reasons.items()))

    def _hear(self, graded: Graded) -> Graded:
        card, dossier = graded.card, graded.dossier
        if dossier:
            if dossier.undecided and (reply := self._ask(questions.outcome(dossier))):
                self.report.reasons[card.run_id] = reply.reason
                if reply.verdict != "unknown":
                    _enter_outcome(card, reply.verdict == "pass")
            has_cause = card.success is False and dossier.span_ids
            if has_cause and (reply := self._ask(questions.cause(dossier))):
                _enter_cause(card, reply, dossier)
            card.first_deviation = verdicts.first_deviation(card)
        return Graded(card, graded.conduct)

    def _ask(self, question: Question) -> Reply | None:
        """None if the call fails, which leaves the card as the rules made it."""
        report, reply = self.report, self._cache.get(question)
        with self._lock:
            if reply:
                report.cache_hits += 1
                return reply
            if self._failures_in_a_row >= _PATIENCE:
                report.skipped_calls += 1
                return None
            report.calls += 1
        try:
            text = self._endpoint.complete(question)
            self._failures_in_a_row = 0
            reply = question.read(text)
        except JudgeError as error:
            with self._lock:
                self._failures_in_a_row += not isinstance(error, PromptCutError)
                report.failed_calls += 1
                report.errors[str(error)] = report.errors.get(str(error), 0) + 1
            return None
        self._cache.put(question, reply)
        return reply


def _enter_outcome(card: Card, success: bool) -> None:
    card.success, card.success_source, card.completion = success, "judge", float(success)
    card.passed = verdicts.passed_of(card)
    if success:
        card.failure_attribution = None


def _enter_cause(card: Card, reply: Reply, dossier: Dossier) -> None:
    assert reply.step is not None
    if rule := questions.RULES.get(reply.verdict):
        finding = Diagnosis(
            rule.code,
            rule.code.partition(".")[0],
            rule.layer,
            rule.severity,
            reply.step,
            dossier.span_ids[reply.step],
            reply.reason,
            by_model=True,
        )
        card.findings = sorted([*card.findings, finding], key=verdicts.place)
    # Only where the card shows that a model had a say in it.
    if rule or card.success_source == "judge":
        card.failure_attribution = dossier.stages.get(reply.step, card.failure_attribution)
