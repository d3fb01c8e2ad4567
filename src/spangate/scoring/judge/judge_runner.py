"""Keeps the judge's replies, a file each, where only their owner can read them."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path
from threading import Lock
from typing import Final

import msgspec
from platformdirs import user_cache_path

from spangate.errors import InputError, require_extra
from spangate.files import write_atomically
from spangate.scoring import verdicts
from spangate.scoring.card import Card, CardFinding
from spangate.scoring.grader import Graded
from spangate.scoring.judge import prompts as questions
from spangate.scoring.judge.judge_input import JudgeInput
from spangate.scoring.judge.prompts import (
    PROMPT_VERSION,
    JudgeError,
    JudgePrompt,
    JudgeReply,
    PromptCutError,
)
from spangate.scoring.judge.settings import Judge, JudgeReport


class ReplyCache:
    def __init__(self, model: str, url: str) -> None:
        self._folder = user_cache_path("spangate") / "judge"
        self._judge = (model, url, PROMPT_VERSION)
        self._warned = False

    def get(self, question: JudgePrompt) -> JudgeReply | None:
        try:
            return msgspec.json.decode(self._file(question).read_bytes(), type=JudgeReply)
        except (OSError, ValueError, msgspec.DecodeError):
            return None

    def put(self, question: JudgePrompt, reply: JudgeReply) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(self._file(question), msgspec.json.encode(reply), private=True)
        except OSError as error:
            if not self._warned:
                self._warned = True
                logging.getLogger("spangate").warning("cannot cache the judge's replies: %s", error)

    def _file(self, question: JudgePrompt) -> Path:
        key = msgspec.json.encode((self._judge, question.messages()))
        return self._folder / f"{sha256(key).hexdigest()}.json"


# MERGED Puts graded runs before the judge, several at a time, and enters its opinions on their card


_PATIENCE: Final = 20  # calls in a row that the endpoint may fail before it is left alone
_BACKLOG: Final = 256  # dossiers in memory at once


class JudgeRunner:
    def __init__(self, judge: Judge) -> None:
        require_extra("judge", "openai")
        from spangate.scoring.judge.client import JudgeClient

        if not judge.model.strip() or judge.concurrency < 1:
            raise InputError("a judge needs a model's name and a concurrency of at least 1")
        self._concurrency = judge.concurrency
        self._endpoint = JudgeClient(judge)
        self._cache = ReplyCache(judge.model, self._endpoint.url)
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
        card, judge_input = graded.card, graded.judge_input
        if judge_input:
            if judge_input.undecided and (reply := self._ask(questions.outcome(judge_input))):
                self.report.reasons[card.run_id] = reply.reason
                if reply.verdict != "unknown":
                    _enter_outcome(card, reply.verdict == "pass")
            has_cause = card.success is False and judge_input.span_ids
            if has_cause and (reply := self._ask(questions.cause(judge_input))):
                _enter_cause(card, reply, judge_input)
            card.first_deviation = verdicts.find_first_deviation(card)
        return Graded(card, graded.conduct)

    def _ask(self, question: JudgePrompt) -> JudgeReply | None:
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
    card.passed = verdicts.decide_passed(card)
    if success:
        card.failure_attribution = None


def _enter_cause(card: Card, reply: JudgeReply, judge_input: JudgeInput) -> None:
    assert reply.step is not None
    if rule := questions.RULES.get(reply.verdict):
        finding = CardFinding(
            rule.code,
            rule.code.partition(".")[0],
            rule.layer,
            rule.severity,
            reply.step,
            judge_input.span_ids[reply.step],
            reply.reason,
            by_model=True,
        )
        card.findings = sorted([*card.findings, finding], key=verdicts.finding_sort_key)
    # Only where the card shows that a model had a say in it.
    if rule or card.success_source == "judge":
        card.failure_attribution = judge_input.stages.get(reply.step, card.failure_attribution)
