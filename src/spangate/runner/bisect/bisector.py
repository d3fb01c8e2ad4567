"""Runs the re-runs that the search asks for, and stores what they show with the failed run.

The re-runs themselves go to a temporary store, so they can never enter a rate or a gate.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import count
from typing import Final

from msgspec.structs import replace

from spangate.analysis.bisection import Bisection, Rerun
from spangate.analysis.evaluations import BISECT, read_evaluations
from spangate.errors import InputError
from spangate.gating.adaptive import TrialRequest
from spangate.results.bisect_report import (
    BisectReport,
    build_example_span,
    build_search_span,
    read_bisect_report,
)
from spangate.runner.bisect.failed_trial import FailedTrial
from spangate.runner.bisect.search import MAX_RERUNS, BisectSearch
from spangate.runner.parent.invocations import Invocation, find_invocation_file
from spangate.runner.parent.plan import RunPlan
from spangate.runner.parent.scheduler import FinishedTrial, TrialScheduler
from spangate.runner.parent.suite_runner import DEFAULT_JOBS
from spangate.runner.parent.trial_executor import make_scratch_folder
from spangate.runner.parent.trial_preparation import PreparedTrial, TrialFactory
from spangate.runner.project_modules import digest_values
from spangate.runner.protocol import Pairing
from spangate.scoring.grader import Grader
from spangate.store import Store
from spangate.stored_names import PROXY_DIALECT, SHARED
from spangate.suite import Suite
from spangate.trajectory import Run, Span, Step

MAX_UNKNOWN_IN_A_ROW: Final = 4

_log = logging.getLogger("spangate")


class _RerunFactory(TrialFactory):
    """Makes trials with the failed one's number, seed and first replies, and ids of their own."""

    def __init__(
        self, suite: Suite, invocation: Invocation, cleanup: ExitStack, failed: FailedTrial
    ) -> None:
        super().__init__(suite, invocation, cleanup)
        self._failed = failed
        self.kept: dict[TrialRequest, int] = {}

    def prepare(
        self, request: TrialRequest, errored_attempts: int, pairing: Pairing | None = None
    ) -> PreparedTrial:
        original = request._replace(trial=self._failed.run.trial or 1)
        pairing = Pairing(recording=self._failed.recording, kept_replies=self.kept[request])
        trial = super().prepare(original, errored_attempts, pairing)
        if (trial.labels["snapshot"] or None) != self._failed.run.labels.get("snapshot"):
            raise InputError(
                "the case's snapshot has changed since the run, so its state cannot be rebuilt",
                remedy="Restore the snapshot, or bisect a newer run",
            )
        run_id = self._invocation.derive_run_id(request)
        return trial._replace(job=replace(trial.job, run_id=run_id))


class Bisector:
    """One `spangate bisect`. With `resume` it goes on from the run's stored search."""

    def __init__(
        self,
        failed: FailedTrial,
        grader: Grader,
        plan: RunPlan,
        *,
        jobs: int | None = None,
        max_reruns: int | None = None,
        resume: bool = False,
    ) -> None:
        self._failed, self._grader, self._plan = failed, grader, plan
        self._jobs, self._max_reruns = jobs or DEFAULT_JOBS, max_reruns or MAX_RERUNS
        stored = read_evaluations(failed.run).get(BISECT) if resume else None
        self._earlier = earlier = stored.bisection if stored else None
        if resume and earlier is None:
            raise InputError("this run has no search to resume", remedy="Leave out --resume")
        self._search = BisectSearch(len(failed.span_ids), earlier.reruns if earlier else ())
        self._earlier_usd = earlier.cost_usd if earlier else 0  # None once a cost is unknown
        self._stored = list(failed.run.evaluations)
        self._setup, self._unknown_in_a_row = "", 0

    def run(self, progress: Callable[[int], None] = lambda _: None) -> BisectReport:
        """Re-run until the answer is sure or a limit is reached, and call `progress(1)` on each."""
        plan = self._plan
        if plan.max_cost is not None:  # the cap is for the whole search
            plan = replace(plan, max_cost=max(plan.max_cost - (self._earlier_usd or 0), 1e-12))
        with ExitStack() as cleanup:
            invocation = Invocation.begin(Store(make_scratch_folder(cleanup), create=True), plan)
            cleanup.enter_context(invocation.lock())
            factory = _RerunFactory(self._grader.suite, invocation, cleanup, self._failed)
            scheduler = TrialScheduler(
                self._grader, invocation, factory, self._jobs, cleanup, exports=False
            )
            factory.start(self._jobs, False, None)
            self._check_setup(invocation)
            journal = cleanup.enter_context(closing(self._failed.store.journal()))
            for kept, trial in self._rerun(factory, scheduler):
                spans = self._record(kept, trial, scheduler.spent_usd)
                journal.extend(spans)
                self._stored += spans
                progress(1)
            factory.verify_snapshots()
        report = read_bisect_report(replace(self._failed.run, evaluations=self._stored))
        if report is None or not self._search.reruns:
            raise InputError("no re-run fits within --max-cost", remedy="Raise it")
        return report

    def _rerun(
        self, factory: _RerunFactory, scheduler: TrialScheduler
    ) -> Iterator[tuple[int, FinishedTrial]]:
        """Yield each re-run that has a verdict, with the number of replies that it kept."""
        (case_id,), numbers, search = self._plan.case, count(1), self._search
        while chosen := search.choose(min(self._jobs, self._max_reruns - len(search.reruns))):
            factory.kept = {TrialRequest(case_id, "candidate", next(numbers)): k for k in chosen}
            finished = 0
            for trial in scheduler.run({request: {} for request in factory.kept}):
                finished += 1
                if self._has_verdict(kept := factory.kept[trial.request], trial):
                    yield kept, trial
            if finished < len(chosen):
                return  # at the cost cap

    def _check_setup(self, invocation: Invocation) -> None:
        """Refuse to mix two versions' re-runs, and say what has changed since the failed run."""
        now, then = find_invocation_file(invocation.store, invocation.id), self._failed.invocation
        assert now is not None
        self._setup = digest_values(now.plan.agent, now.plan.command, now.suite, now.inputs)[:16]
        if self._earlier and self._earlier.setup != self._setup:
            problem = "the agent or the suite has changed since this search began"
            raise InputError(problem, remedy="Leave out --resume")
        changed = [name for name, value in now.inputs.items() if value not in then.inputs.values()]
        agent = then.plan.agents.get(self._failed.run.labels.get("side", "")) or then.plan.command
        changed += ["the agent"] if (now.plan.agent or now.plan.command) != agent else []
        changed += ["the suite"] if now.suite != then.suite else []
        if changed:
            _log.warning(
                "Since the run, %s has changed. The re-runs use it as it is now.", changed[0]
            )

    def _has_verdict(self, kept: int, trial: FinishedTrial) -> bool:
        """Return whether a re-run counts. Raise `InputError` if re-runs cannot tell anything."""
        card = trial.graded.card
        if not (card.errored or any(step.dialect == PROXY_DIALECT for step in trial.run.steps)):
            error = trial.run.spans[0].error_message or "is it the agent that made the run?"
            raise InputError(f"a re-run made no model call through the proxy: {error}")
        refusal = self._find_refusal(kept, trial.run)
        has_verdict = card.passed is not None and not refusal
        self._unknown_in_a_row = 0 if has_verdict else self._unknown_in_a_row + 1
        if self._unknown_in_a_row >= MAX_UNKNOWN_IN_A_ROW:
            why = card.errored or refusal or next((each.message for each in card.unchecked), None)
            raise InputError(
                f"{MAX_UNKNOWN_IN_A_ROW} re-runs in a row had no verdict: "
                f"{why or 'nothing decides whether the case succeeded'}"
            )
        return has_verdict

    def _find_refusal(self, kept: int, rerun: Run) -> str | None:
        """Return the error if the provider would not go on from the kept replies, as it once did.

        A response that it stores may have expired, and that is not the kept replies' doing.
        """
        live, dropped = _list_live_calls(rerun), self._failed.span_ids[kept : kept + 1]
        was_answered = any(step.ok for step in self._failed.run.steps if step.span_id in dropped)
        errors = [call.error_message for call in live if call.error_code != "BLOCKED"]
        is_refused = was_answered and errors and not any(call.ok for call in live)
        return errors[0] if is_refused else None

    def _record(self, kept: int, trial: FinishedTrial, spent_usd: float) -> list[Span]:
        """Weigh a re-run, and return the spans that store the search so far."""
        run, span_ids, card = self._failed.run, self._failed.span_ids, trial.graded.card
        self._search.record(Rerun(kept, bool(card.passed)))
        if card.cost_usd is None:
            self._earlier_usd = None
        cost_usd = None if self._earlier_usd is None else self._earlier_usd + spent_usd
        estimate = self._search.estimate()
        search = Bisection(*estimate, len(span_ids), self._search.reruns, self._setup, cost_usd)
        span_id = span_ids[estimate.reply - 1] if estimate.reply else None
        live = _list_live_calls(trial.run)
        examples = [build_example_span(run, kept, s) for s in live if s.ok] if card.passed else []
        return [*examples[:1], build_search_span(run, search, span_id)]


def _list_live_calls(rerun: Run) -> list[Step]:
    calls = (step for step in rerun.steps if step.kind == "model" and not step.fault)
    return [call for call in calls if not call.attributes.get(SHARED)]
