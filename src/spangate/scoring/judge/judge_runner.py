"""Asks the judge about several runs at a time, and has each graded again with its answers."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from threading import Lock
from typing import TYPE_CHECKING, Final, TypeVar

from msgspec.structs import replace

from spangate.analysis.context import RunContext
from spangate.analysis.evaluations import CAUSE, OUTCOME, ScoreResult, StoredEvaluation
from spangate.errors import InputError, require_extra
from spangate.scoring.card import Card
from spangate.scoring.grader import GradedRun, Grader, JudgeJob
from spangate.scoring.judge import run_record
from spangate.scoring.judge.call_report import JudgeReport
from spangate.scoring.judge.prompts import (
    PROMPT_VERSION,
    JudgeError,
    JudgePrompt,
    JudgeReply,
    PromptCutError,
    build_cause_prompt,
    build_outcome_prompt,
    build_rubric_prompt,
)
from spangate.scoring.judge.reply_cache import ReplyCache
from spangate.scoring.scores import Scorer
from spangate.scoring.scores.scorer_set import make_score_evaluation
from spangate.suite import Judge
from spangate.trajectory import Span

if TYPE_CHECKING:
    from spangate.scoring.judge.client import JudgeClient

N = TypeVar("N", int, float)

MAX_CONSECUTIVE_FAILURES: Final = 20  # after which the remaining calls are skipped
MAX_PENDING_RUNS: Final = 256  # bounds the memory that they take


class JudgeRunner:
    """Judges the runs of one evaluation. `report` counts its calls, their cost and their failures.

    Args:
        where: The labels of the runs to judge. By default, all are.
        caches: Whether to keep replies in the user's cache folder too.
    """

    def __init__(
        self,
        judge: Judge,
        grader: Grader,
        where: Mapping[str, str] | None = None,
        *,
        caches: bool = True,
    ) -> None:
        if not judge.model.strip() or judge.concurrency < 1:
            raise InputError("a judge needs a model's name and a concurrency of at least 1")
        self._judge, self._grader, self._where, self._caches = judge, grader, where or {}, caches
        self._client: JudgeClient | None = None
        self._cache: ReplyCache | None = None
        self._pool = ThreadPoolExecutor(judge.concurrency, "spangate-judge")
        self._lock = Lock()
        self._consecutive_failures = 0
        self.report = JudgeReport(judge.model, None, PROMPT_VERSION)

    def connect(self) -> JudgeClient:
        """Return the client, or raise `InputError` if there is no endpoint. This sends nothing."""
        with self._lock:
            if self._client is None:
                require_extra("judge", "openai")
                from spangate.scoring.judge.client import JudgeClient  # openai is slow to import

                self._client = JudgeClient(self._judge)
                self.report.endpoint = self._client.public_url
                if self._caches:
                    self._cache = ReplyCache(self._judge.model, self._client.url)
            return self._client

    def close(self) -> None:
        """Stop the calls that are waiting, and finish the report."""
        self._pool.shutdown(wait=False, cancel_futures=True)
        if self._client:
            self._client.close()
        with self._lock:  # replies come in any order, and the same input must give the same output
            self.report.errors = dict(sorted(self.report.errors.items()))
            self.report.reasons = dict(sorted(self.report.reasons.items()))
            self.report.cost_usd = self.report.cost_usd and round(self.report.cost_usd, 9)

    def judge_runs(self, runs: Iterable[GradedRun]) -> Iterator[GradedRun]:
        """Yield the runs, each once the judge is done with it, and then close."""
        pending: deque[Future[GradedRun]] = deque()
        try:
            for run in runs:
                if run.judge_job:
                    pending.append(self.submit(run))
                else:
                    yield self._judge_run(run)
                while pending and (pending[0].done() or len(pending) > MAX_PENDING_RUNS):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            self.close()

    def submit(self, graded: GradedRun) -> Future[GradedRun]:
        """Have a run graded with the judge's answers, which are added to its `to_store`."""
        return self._pool.submit(self._judge_run, graded)

    def _judge_run(self, graded: GradedRun) -> GradedRun:
        with self._lock:
            self.report.cache_hits += graded.stored_answers
        if graded.judge_job and self._where.items() <= graded.card.labels.items():
            graded = self._answer_questions(graded, graded.judge_job)
        if (reason := graded.card.judge_reason) is not None:
            with self._lock:
                self.report.reasons[graded.card.run_id] = reason
        return replace(graded, judge_job=None)  # or all runs would stay in memory

    def _answer_questions(self, graded: GradedRun, job: JudgeJob) -> GradedRun:
        run = RunContext.build(job.run, self._grader.suite)
        scorers, scores, spans = (
            self._grader.scorers.find_scorers(run),
            {**job.scores},
            [*graded.to_store],
        )

        def grade_again() -> GradedRun:
            judged = replace(job.run, evaluations=[*job.run.evaluations, *spans])
            return replace(self._grader.grade_run(judged, scores), to_store=spans)

        record = run_record.format_record(run, with_prompts=True) if job.rubrics else ""
        for name in job.rubrics:
            scores[name], new = self._grade_rubric(run, record, scorers[name])
            spans += new
        if job.needs_outcome:
            spans += self._decide(OUTCOME, run, build_outcome_prompt(run_record.format_record(run)))
        if job.rubrics or job.needs_outcome:  # the cause is asked for only if the run has failed
            graded = grade_again()
        if graded.judge_job and graded.judge_job.needs_cause:
            spans += self._decide(
                CAUSE, run, _build_cause_prompt(run, graded.card.without_review())
            )
            graded = grade_again()
        return graded

    def _grade_rubric(
        self, run: RunContext, record: str, scorer: Scorer
    ) -> tuple[ScoreResult, list[Span]]:
        """Return a rubric's result and, unless the call failed, the span that stores it."""
        assert scorer.rubric is not None
        if scorer.score.rubric:  # ours are about what the agent knew, which `data` is not
            record += run_record.format_case_data(run)
        try:
            reply, usage = self._ask(build_rubric_prompt(record, scorer.rubric), run)
        except JudgeError as error:
            return scorer.unknown(f"the judge's call failed: {error}"), []
        value = reply.score if isinstance(reply.score, float) else None
        result = scorer.make_result(value, reply.reason or None)
        evaluation = make_score_evaluation(scorer, run, result, self._judge.model)
        return result, [_add_usage(evaluation.to_span(run), usage)]

    def _decide(self, question: str, run: RunContext, prompt: JudgePrompt) -> list[Span]:
        """Return the span with a decision, or none if the call fails. The rules' verdict stands."""
        try:
            reply, usage = self._ask(prompt, run)
        except JudgeError:
            return []
        at_span = next((step.span_id for step in run.steps if step.number == reply.step), None)
        decision = StoredEvaluation(
            question,
            verdict=reply.verdict,
            at_span=at_span,
            judge=self._judge.model,
            reason=reply.reason,
        )
        return [_add_usage(decision.to_span(run), usage)]

    def _ask(self, prompt: JudgePrompt, run: RunContext) -> tuple[JudgeReply, Span | None]:
        """Return the reply, and the call if one was paid for. Raise `JudgeError` if it fails."""
        client = self.connect()
        with self._cache.lock(prompt) if self._cache else nullcontext():
            return self._look_up_or_call(client, prompt, run)

    def _look_up_or_call(
        self, client: JudgeClient, prompt: JudgePrompt, run: RunContext
    ) -> tuple[JudgeReply, Span | None]:
        report = self.report
        reply = self._cache.get(prompt) if self._cache else None
        with self._lock:
            if reply:
                report.cache_hits += 1
                return reply, None
            if self._consecutive_failures >= MAX_CONSECUTIVE_FAILURES:
                report.skipped_calls += 1
                raise JudgeError("it was skipped, as the endpoint kept failing")
            report.calls += 1
        try:
            messages, schema = prompt.build_messages(), prompt.build_schema()
            completion = client.complete(messages, schema, run.suite.prices)
            self._consecutive_failures = 0
            call = completion.call
            with self._lock:
                report.input_tokens = _add_if_known(report.input_tokens, call.input_tokens)
                report.output_tokens = _add_if_known(report.output_tokens, call.output_tokens)
                report.cost_usd = _add_if_known(report.cost_usd, call.cost_usd)
            reply = prompt.parse_reply(completion.text)
        except JudgeError as error:
            with self._lock:
                self._consecutive_failures += not isinstance(error, PromptCutError)
                report.failed_calls += 1
                report.errors[str(error)] = report.errors.get(str(error), 0) + 1
            raise
        if self._cache:
            self._cache.put(prompt, reply)
        return reply, call


def _build_cause_prompt(run: RunContext, card: Card) -> JudgePrompt:
    steps = [step.number for step in run_record.select_shown_steps(run)]
    return build_cause_prompt(
        run_record.format_record(run), run_record.format_findings(card), steps
    )


def _add_usage(span: Span, call: Span | None) -> Span:
    for field in (
        ("model", "input_tokens", "cached_tokens", "output_tokens", "cost_usd") if call else ()
    ):
        setattr(span, field, getattr(call, field))
    return span


def _add_if_known(total: N | None, amount: N | None) -> N | None:
    return None if total is None or amount is None else total + amount
