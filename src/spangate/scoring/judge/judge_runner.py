"""Calls the judge for several runs at a time, caches its replies and writes them to the cards."""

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
from msgspec.structs import replace
from platformdirs import user_cache_path

from spangate.errors import InputError, require_extra
from spangate.files import write_atomically
from spangate.rules import CardFinding
from spangate.scoring.card import Card
from spangate.scoring.grader import GradedRun
from spangate.scoring.judge.call_report import JudgeReport
from spangate.scoring.judge.prompts import (
    JUDGED_RULES,
    PROMPT_VERSION,
    JudgeError,
    JudgePrompt,
    JudgeReply,
    PromptCutError,
    build_cause_prompt,
    build_outcome_prompt,
)
from spangate.scoring.judge_input import JudgeInput
from spangate.suite import Judge

MAX_CONSECUTIVE_FAILURES: Final = 20  # after which the remaining calls are skipped
MAX_PENDING_RUNS: Final = 256  # bounds the memory that their inputs take


class JudgeRunner:
    """Judges the runs of one evaluation. `report` counts its calls and their failures."""

    def __init__(self, judge: Judge) -> None:
        require_extra("judge", "openai")
        from spangate.scoring.judge.client import JudgeClient  # which imports openai

        if not judge.model.strip() or judge.concurrency < 1:
            raise InputError("a judge needs a model's name and a concurrency of at least 1")
        self._concurrency = judge.concurrency
        self._client = JudgeClient(judge)
        self._cache = _ReplyCache(judge.model, self._client.url)
        self._lock = Lock()
        self._consecutive_failures = 0
        self.report = JudgeReport(judge.model, self._client.public_url, PROMPT_VERSION)

    def judge_runs(self, runs: Iterable[GradedRun]) -> Iterator[GradedRun]:
        """Yield the runs in their order, each once the judge has updated its card."""
        pool = ThreadPoolExecutor(self._concurrency, "spangate-judge")
        pending: deque[Future[GradedRun]] = deque()
        try:
            for run in runs:
                pending.append(pool.submit(self._judge_run, run))
                while pending and (pending[0].done() or len(pending) > MAX_PENDING_RUNS):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            self._client.close()
        # Replies come in any order, and the same input must give the same output.
        self.report.errors = dict(sorted(self.report.errors.items()))
        self.report.reasons = dict(sorted(self.report.reasons.items()))

    def _judge_run(self, run: GradedRun) -> GradedRun:
        card, judge_input = run.card, run.judge_input
        if judge_input is None:
            return run
        if judge_input.needs_outcome and (reply := self._ask(build_outcome_prompt(judge_input))):
            self.report.reasons[card.run_id] = reply.reason
            if reply.verdict != "unknown":
                _apply_outcome(card, reply.verdict == "pass")
        needs_cause = card.success is False and judge_input.span_ids
        if needs_cause and (reply := self._ask(build_cause_prompt(judge_input))):
            _apply_cause(card, reply, judge_input)
        card.first_deviation = card.find_first_deviation()
        return replace(run, judge_input=None)  # or the inputs of all runs would stay in memory

    def _ask(self, prompt: JudgePrompt) -> JudgeReply | None:
        """Return the judge's reply, or None if the call fails. The rules' verdict then stands."""
        report, reply = self.report, self._cache.get(prompt)
        with self._lock:
            if reply:
                report.cache_hits += 1
                return reply
            if self._consecutive_failures >= MAX_CONSECUTIVE_FAILURES:
                report.skipped_calls += 1
                return None
            report.calls += 1
        try:
            completion = self._client.complete(prompt.build_messages(), prompt.build_schema())
            self._consecutive_failures = 0
            reply = prompt.parse_reply(completion.text)
        except JudgeError as error:
            with self._lock:
                self._consecutive_failures += not isinstance(error, PromptCutError)
                report.failed_calls += 1
                report.errors[str(error)] = report.errors.get(str(error), 0) + 1
            return None
        self._cache.put(prompt, reply)
        return reply


def _apply_outcome(card: Card, success: bool) -> None:
    card.success, card.success_source, card.completion = success, "judge", float(success)
    card.passed = card.decide_passed()
    if success:
        card.failure_attribution = None


def _apply_cause(card: Card, reply: JudgeReply, judge_input: JudgeInput) -> None:
    assert reply.step is not None
    if rule := JUDGED_RULES.get(reply.verdict):
        span_id = judge_input.span_ids[reply.step]
        finding = CardFinding.from_rule(
            rule, reply.reason, step=reply.step, span_id=span_id, by_model=True
        )
        card.findings = sorted([*card.findings, finding], key=CardFinding.sort_key)
    # Only where the card shows that a model took part, so its guess cannot pass for a rule's.
    if rule or card.success_source == "judge":
        card.failure_attribution = judge_input.stages.get(reply.step, card.failure_attribution)


class _ReplyCache:
    """Keeps each reply in a file of the user's cache folder, which only they can read."""

    def __init__(self, model: str, url: str) -> None:
        self._folder = user_cache_path("spangate") / "judge"
        self._judge_key = (model, url, PROMPT_VERSION)
        self._has_warned = False

    def get(self, prompt: JudgePrompt) -> JudgeReply | None:
        try:
            return msgspec.json.decode(self._find_file(prompt).read_bytes(), type=JudgeReply)
        except (OSError, ValueError, msgspec.DecodeError):
            return None

    def put(self, prompt: JudgePrompt, reply: JudgeReply) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(self._find_file(prompt), msgspec.json.encode(reply), private=True)
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                logging.getLogger("spangate").warning("cannot cache the judge's replies: %s", error)

    def _find_file(self, prompt: JudgePrompt) -> Path:
        key = msgspec.json.encode((self._judge_key, prompt.build_messages()))
        return self._folder / f"{sha256(key).hexdigest()}.json"
