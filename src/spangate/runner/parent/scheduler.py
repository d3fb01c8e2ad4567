"""Runs trials side by side, retries those that errored, keeps to `--max-cost` and stores each.

A trial is graded in the thread that ran it, as a score may be slow. It is stored before the judge
sees it, so that an interruption loses no trial and the next one need not wait. With shared replies,
a candidate's trial takes no slot until the baseline's has ended, and then goes first.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from heapq import heappop, heappush
from typing import Any, Final, NamedTuple, TypeAlias

from spangate.assembly.runs import assemble_runs
from spangate.errors import InputError
from spangate.gating.adaptive import TrialRequest
from spangate.gating.trials import build_trial
from spangate.jsonutil import Json, dump
from spangate.otlp.destination import find_destination
from spangate.redaction import get_default_redactor
from spangate.results.judging import make_judge_runner
from spangate.runner.parent.invocations import Invocation
from spangate.runner.parent.pairs import TrialPairs
from spangate.runner.parent.trial_executor import TrialOutput
from spangate.runner.parent.trial_preparation import TrialFactory
from spangate.runner.protocol import CostLedger, Pairing
from spangate.scoring.card import Card
from spangate.scoring.grader import GradedRun, Grader
from spangate.scoring.suite_storage import SuiteStorage
from spangate.store.recording_files import write_recording_file
from spangate.tracing import state
from spangate.tracing.output.pipeline import Pipeline
from spangate.tracing.output.store_writer import cut_for_export, cut_for_store
from spangate.trajectory import Run, Span

RETRY_WAITS_S: Final = (1, 4)  # before each further attempt at a trial that errored


class FinishedTrial(NamedTuple):
    """A trial that is graded and in the store."""

    request: TrialRequest
    run: Run
    graded: GradedRun
    output: TrialOutput | None = None  # None if it ran before a `--resume`


class _Attempt(NamedTuple):
    """An entry in the heap of waiting trials. It sorts by time, so that waits overlap."""

    due: float  # on the monotonic clock
    position: int
    request: TrialRequest
    errored_attempts: int = 0


# The trials to run, in order, each with attributes that its root is to get.
Batch: TypeAlias = Mapping[TrialRequest, Mapping[str, Json]]
_Running: TypeAlias = dict[Future[FinishedTrial | None], _Attempt]


class TrialScheduler:
    """Runs batches of trials in up to `slots` threads. `cleanup` ends them and closes the store."""

    def __init__(
        self,
        grader: Grader,
        invocation: Invocation,
        factory: TrialFactory,
        slots: int,
        cleanup: ExitStack,
        *,
        exports: bool = True,  # whether trials also go to the OTLP endpoint that is configured
    ) -> None:
        self._invocation, self._factory, self._slots = invocation, factory, slots
        self._grader = grader
        self._suite_storage = SuiteStorage(grader.suite, grader.scorers.by_name.values())
        plan = invocation.plan
        # One trial runs alone until it has shown that the agent's tools are wrapped.
        self._runs_alone = any(map(plan.find_tool_feature, factory.cases.values()))
        self._pairs = TrialPairs(invocation.store) if plan.shares_replies else None
        self._batch: Batch = {}
        self._held: set[TrialRequest] = set()  # the candidate's trials that wait for the baseline's
        self._max_cost, self._ledger = plan.max_cost, CostLedger(invocation.ledger_file)
        self._max_trial_cost: float | None = None  # so far
        self._spent: dict[str, float] = {}  # by attempt
        if plan.max_cost is not None:
            invocation.ledger_file.touch()

        self._exporter = None
        if exports and (destination := find_destination(None)):
            self._exporter = Pipeline(get_default_redactor(), None, destination)
            cleanup.callback(self._exporter.shutdown)
        self._journal = invocation.store.journal()
        cleanup.callback(self._journal.close)
        self.judge_runner = make_judge_runner(grader)
        self._judging: dict[Future[GradedRun], FinishedTrial] = {}
        if self.judge_runner:
            self.judge_runner.connect()  # before any trial is paid for
            cleanup.callback(self.judge_runner.close)
        self._pool = cleanup.enter_context(ThreadPoolExecutor(slots))
        cleanup.callback(factory.stop)  # or the pool would wait for the running trials

    @property
    def spent_usd(self) -> float:
        """What the finished attempts are known to have cost, without their shared replies."""
        return sum(self._spent.values())

    def run(self, batch: Batch) -> Iterator[FinishedTrial]:
        """Yield each trial as it finishes, stored ones first. The cost cap may leave some out."""
        self._batch, requests = batch, list(batch)
        run_ids = list(map(self._invocation.derive_run_id, requests))
        stored, waiting = self._invocation.load_finished_runs(run_ids), []
        for position, (request, run_id) in enumerate(zip(requests, run_ids, strict=True)):
            if run := stored.get(run_id):
                self._runs_alone = False
                trial = FinishedTrial(request, run, self._grader.grade_run(run))
                self._count_cost(trial)
                yield from self._store_and_judge(trial)
            else:
                waiting.append(_Attempt(0, position, request))
        if self._pairs:
            due = {each.request for each in waiting}
            self._held = {each for each in due if each.side == "candidate" and each.partner in due}
            waiting = [each for each in waiting if each.request not in self._held]

        running: _Running = {}
        while True:
            pause_s = self._start_due_attempts(waiting, running)
            unfinished: list[Future[Any]] = [*running, *self._judging]
            if not unfinished:
                if pause_s is None:
                    return
                time.sleep(pause_s)
            for future in wait(unfinished, pause_s, return_when=FIRST_COMPLETED).done:
                if future in self._judging:
                    yield self._finish_judging(self._judging.pop(future), future.result())
                else:
                    yield from self._finish_attempt(running.pop(future), future.result(), waiting)

    def _start_due_attempts(self, waiting: list[_Attempt], running: _Running) -> float | None:
        """Start as many attempts as fit. If a retry is not due yet, return the seconds to wait."""
        slots = 1 if self._runs_alone else self._slots
        while waiting and len(running) < slots and self._can_afford_another(len(running)):
            if (remaining_s := waiting[0].due - time.monotonic()) > 0:
                return remaining_s
            attempt = heappop(waiting)
            pairing = self._find_pairing(attempt.request)
            trial = self._factory.prepare(attempt.request, attempt.errored_attempts, pairing)
            running[self._pool.submit(self._run_and_grade, attempt.request, trial.run)] = attempt
        return None

    def _find_pairing(self, request: TrialRequest) -> Pairing | None:
        is_timed = self._factory.cases[request.case_id].budget.max_duration_s is not None
        return self._pairs.find_pairing(request, has_time_limit=is_timed) if self._pairs else None

    def _run_and_grade(
        self, request: TrialRequest, run_trial: Callable[[], TrialOutput]
    ) -> FinishedTrial | None:
        """Return the graded attempt, or None if the cost cap stopped it."""
        output = run_trial()
        if output.report.hit_cost_cap:
            return None
        output = output._replace(spans=_apply_callers_settings(output.spans))
        root = output.spans[-1]
        root.attributes_json = dump({**root.attributes, **self._batch[request]})
        self._suite_storage.attach(output.spans, self._factory.cases[request.case_id])
        run = next(assemble_runs(output.spans))
        return FinishedTrial(request, run, self._grader.grade_run(run, output.scores), output)

    def _can_afford_another(self, running: int) -> bool:
        """Return whether the cap holds if each trial costs as much as the most expensive so far."""
        if self._max_cost is None:
            return True
        spent, running = self._ledger.read_total(), running + len(self._judging)
        if self._max_trial_cost is None:  # so the first trial runs alone
            return not running and spent < self._max_cost
        return round(spent + (running + 1) * self._max_trial_cost, 9) <= self._max_cost

    def _finish_attempt(
        self, attempt: _Attempt, trial: FinishedTrial | None, waiting: list[_Attempt]
    ) -> Iterator[FinishedTrial]:
        """Store an attempt, unless the cost cap stopped it or it is put back to be retried."""
        if trial is None:
            return
        self._count_cost(trial)
        errored = attempt.errored_attempts
        if build_trial(trial.graded.card).errored and errored < len(RETRY_WAITS_S):
            due = time.monotonic() + RETRY_WAITS_S[errored]
            heappush(waiting, attempt._replace(due=due, errored_attempts=errored + 1))
            return
        self._runs_alone = False
        if trial.output and (recording := trial.output.recording):
            folder, run = self._invocation.store.folder, trial.run
            write_recording_file(folder, run.run_id, run.start_ns, recording)
        if (partner := attempt.request.partner) in self._held:
            self._held.remove(partner)
            heappush(waiting, _Attempt(0, -1, partner))
        yield from self._store_and_judge(trial)

    def _store_and_judge(self, trial: FinishedTrial) -> Iterator[FinishedTrial]:
        """Store what is new of a trial, and yield it unless it has to wait for the judge."""
        spans = trial.output.spans if trial.output else []
        if self._pairs and not build_trial(trial.graded.card).errored:
            self._pairs.record(trial.request, trial.run, trial.output and trial.output.offer)
        if new := [*trial.graded.to_store, *spans]:  # the root stays last
            self._journal.extend(new)
        if self._exporter is not None:
            for span in spans:
                self._exporter.send(cut_for_export(span, "summary"))
        if spans:
            self._require_known_cost(trial.run, trial.graded.card)
        if self.judge_runner:
            self._judging[self.judge_runner.submit(trial.graded)] = trial
        else:
            yield trial

    def _finish_judging(self, trial: FinishedTrial, judged: GradedRun) -> FinishedTrial:
        answers = [span for span in judged.to_store if span not in trial.graded.to_store]
        if answers:
            self._journal.extend(answers)
            self._count_cost(trial, answers)
        return trial._replace(graded=judged)

    def _count_cost(self, trial: FinishedTrial, answers: Sequence[Span] = ()) -> None:
        """Count what was paid for an attempt, its user and its judge, even if it is not stored."""
        card, evaluations = trial.graded.card, (*trial.run.evaluations, *answers)
        costs = (card.cost_usd, card.user_cost_usd, *(span.cost_usd for span in evaluations))
        cost = sum(filter(None, costs))
        if not card.errored:
            self._max_trial_cost = max(self._max_trial_cost or 0, cost)
        attempt_id = trial.run.spans[0].span_id
        self._spent[attempt_id] = max(cost - card.shared_cost_usd, 0)
        if self._max_cost is not None:
            self._ledger.record(attempt_id, self._spent[attempt_id])

    def _require_known_cost(self, run: Run, card: Card) -> None:
        if self._max_cost is None or card.cost_usd is not None:
            return
        if any(step.kind == "model" and step.ok for step in run.steps):
            raise InputError(
                f"--max-cost cannot be enforced, as the cost of run {run.run_id} is unknown",
                remedy="Record each model call's usage, and give its price under `prices`",
            )


def _apply_callers_settings(spans: list[Span]) -> list[Span]:
    """Redact and cut as a `configure` around `run_suite` says, which no trial's process saw."""
    if (pipeline := state.pipeline) is None:
        return spans
    if pipeline.redactor is not get_default_redactor():
        pipeline.redactor.spans(spans)
    return [cut_for_store(span, pipeline.store.tier) for span in spans] if pipeline.store else spans
