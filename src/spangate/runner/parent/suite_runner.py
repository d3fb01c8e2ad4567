"""Runs one invocation from start to end: chooses its trials, and sums up what they showed."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Final

from msgspec.structs import replace

from spangate.errors import InputError
from spangate.gating.adaptive import AdaptiveGate, TrialRequest
from spangate.gating.changes.explanation import GatedSide, explain
from spangate.gating.suite_results import SuiteResults
from spangate.gating.thresholds import GatePolicy
from spangate.gating.trials import build_trial
from spangate.gating.variant_comparison import VariantComparison, compare_variants
from spangate.gating.verdict_types import Reasons, Verdict, format_names
from spangate.jsonutil import Json
from spangate.results.evaluation import Evaluation
from spangate.runner.parent.invocations import Invocation
from spangate.runner.parent.notices import TrialNotices
from spangate.runner.parent.provenance import Provenance, build_provenance
from spangate.runner.parent.ray_executor import connect_for_trials
from spangate.runner.parent.scheduler import Batch, FinishedTrial, TrialScheduler
from spangate.runner.parent.stored_trials import StoredTrials
from spangate.runner.parent.trial_preparation import TrialFactory
from spangate.scoring.card import Card
from spangate.scoring.cross_trial_findings import finalize_cards
from spangate.scoring.grader import GradedRun, Grader
from spangate.sources.source_set import SourceSet
from spangate.stored_names import PREFIX, PROVENANCE
from spangate.suite import Case
from spangate.text import escape_controls, pluralize

DEFAULT_JOBS: Final = 4  # an agent mostly waits for its model, so this is not the number of cores

_log = logging.getLogger("spangate")


class SuiteRunner:
    """Runs every trial of a plan or, with a baseline, those that the adaptive gate asks for."""

    def __init__(
        self,
        grader: Grader,
        invocation: Invocation,
        *,
        jobs: int | None = None,  # by default 4 or, on Ray, the cluster's cores if they are more
        ray: str | None = None,  # a cluster's address
        policy: GatePolicy | None = None,
        min_pass_rate: float | None = None,
        verbose: bool = False,  # whether to log what the agent prints
        case_source: str | None = None,  # the file that chose the cases, if no option did
        removed_cases: Sequence[Case] = (),  # those that only the baseline's checkout has
    ) -> None:
        self._grader, self._suite = grader, grader.suite
        self._invocation, self._plan = invocation, invocation.plan
        self._jobs, self._ray, self._policy = jobs, ray, policy
        self._min_pass_rate, self._verbose = min_pass_rate, verbose
        self._case_source, self._removed_cases = case_source, removed_cases
        self._cases = {case.id: case for case in self._plan.select_cases(self._suite)}
        self._chosen = replace(self._suite, cases=tuple(self._cases.values()))

        self._graded: dict[TrialRequest, GradedRun] = {}
        age_s = self._plan.reuse_baseline
        self._stored = StoredTrials(grader, invocation, age_s) if age_s else None
        self._provenance: dict[tuple[str, int], Provenance] = {}  # by side and variant
        self._replay_errors: dict[str, None] = {}
        self._notices = TrialNotices(self._chosen, self._plan)
        self._gate = self._make_gate() if self._plan.against else None  # now, as it may refuse

    def count_trials(self) -> int | None:
        """Return how many trials there will be, or None if the gate chooses them."""
        plan = self._plan
        per_case = plan.trials_per_case * len(plan.variants)
        return None if plan.against else len(self._cases) * per_case

    def run(self, progress: Callable[[int], None] | None = None) -> SuiteResults:
        """Run, store and grade the trials, and call `progress(1)` as each one finishes."""
        suite, invocation, plan = self._suite, self._invocation, self._plan
        with ExitStack() as cleanup:
            cleanup.enter_context(invocation.lock())
            factory, cluster = TrialFactory(suite, invocation, cleanup), None
            if self._ray is not None:
                connection = connect_for_trials(self._ray, suite, plan, invocation.store)
                cluster = cleanup.enter_context(connection)
            slots = self._jobs or max(DEFAULT_JOBS, cluster.size if cluster else 0)
            scheduler = TrialScheduler(self._grader, invocation, factory, slots, cleanup)
            with ThreadPoolExecutor(1) as pool:  # while the agents are being imported
                provenance = pool.submit(
                    build_provenance, plan, factory.describe_checks(), is_on_ray=bool(cluster)
                )
                factory.start(slots, self._verbose, cluster)
            self._provenance = provenance.result()
            unfinished = 0
            for batch in self._plan_batches():
                for trial in scheduler.run(batch):
                    self._record(trial)
                    self._log_output(trial)
                    if progress:
                        progress(1)
                if unfinished := sum(request not in self._graded for request in batch):
                    break  # at the cost cap
            factory.verify_snapshots()
            if not unfinished:
                invocation.mark_finished()
        if not self._graded:
            raise InputError("no trial fits within --max-cost", remedy="Raise it, and add --resume")

        cards = finalize_cards(self._graded.values())  # both sides at once, as `eval` will
        candidate, baseline = (
            [card for card in cards if card.labels.get("side") == side]
            for side in ("candidate", "baseline")
        )
        return SuiteResults(
            candidate,
            self._chosen,
            by=list(plan.vary),
            judge=scheduler.judge_runner.report if scheduler.judge_runner else None,
            invocation=invocation.id,
            store=str(invocation.store),
            baseline=Evaluation(baseline, self._chosen) if plan.against else None,
            variants=self._compare_variants(candidate) if len(plan.variants) > 1 else None,
            min_pass_rate=self._min_pass_rate,
            verdict=self._decide(cards, factory.has_equal_checkouts) if plan.against else None,
            unfinished=unfinished,
            notices=list(self._list_notices(candidate, factory.find_changed_checks())),
            replay_errors=list(self._replay_errors),
        )

    def _plan_batches(self) -> Iterator[Batch]:
        """Yield the trials to run: all at once or, with a baseline, as the gate asks for them."""
        if not (gate := self._gate):
            # A case's variants run next to each other, and take turns to come first.
            variants = len(self._plan.variants)
            requests = (
                TrialRequest(name, "candidate", number, (place + number + turn) % variants)
                for number in range(1, self._plan.trials_per_case + 1)
                for place, name in enumerate(self._cases, -1)
                for turn in range(variants)
            )
            yield {request: self._describe(request) for request in requests}
            return
        while batch := gate.pending():
            yield {r: self._describe(r) | {f"{PREFIX}gate": gate.label(r)} for r in batch}
            for request in batch:
                gate.record(request, build_trial(self._graded[request].card))

    def _describe(self, request: TrialRequest) -> dict[str, Json]:
        provenance = self._provenance.get((request.side, request.variant))
        return {PROVENANCE: provenance} if provenance else {}

    def _record(self, trial: FinishedTrial) -> None:
        """Keep a trial's card, and what the notices have to say about it."""
        request, output, card = trial.request, trial.output, trial.graded.card
        self._graded[request] = GradedRun(card, trial.graded.actions)
        self._notices.record(trial, self._cases[request.case_id])
        if output and output.report.replay_failed and request.side == "candidate":
            self._replay_errors[f"{card.case_id}: {output.report.error}"] = None
        if self._stored and request.side == "baseline" and request.trial == 1:
            self._stored.record_fresh(trial.run)

    def _log_output(self, trial: FinishedTrial) -> None:
        case_id, side, number, variant = trial.request
        who = side if self._plan.against else self._plan.variants[variant].label or side
        for line in trial.output.printed.splitlines() if trial.output else ():
            _log.warning("[%s %s %d] %s", case_id, who, number, escape_controls(line))

    def _compare_variants(self, cards: Sequence[Card]) -> VariantComparison:
        """Compare the variants in the order in which they were given."""
        places = {graded.card.run_id: request.variant for request, graded in self._graded.items()}
        return compare_variants(sorted(cards, key=lambda card: places[card.run_id]))

    def _make_gate(self) -> AdaptiveGate:
        critical = [case.id for case in self._cases.values() if case.critical]
        return AdaptiveGate(
            self._cases,
            critical=critical,
            seed=self._plan.seed,
            policy=self._policy,
            max_trials=self._plan.max_trials,
            shares_replies=self._plan.shares_replies,
            find_stored=self._stored.find if self._stored else None,
        )

    def _decide(self, cards: Sequence[Card], has_equal_checkouts: bool) -> Verdict:
        """Return the gate's verdict on the final cards, whose first deviations may have changed."""
        by_run_id, gate = {card.run_id: card for card in cards}, self._make_gate()
        gate.replay({r: build_trial(by_run_id[g.card.run_id]) for r, g in self._graded.items()})
        # A case that --case left out is named, but does not block, since the user chose that.
        suite_cases = dict.fromkeys(self._suite.by_id, False)
        left_out_by = self._case_source and f"`case` in {self._case_source}"
        try:
            verdict = gate.verdict("--max-cost", suite_cases, left_out_by)
        except InputError as error:
            invocation = self._invocation
            where = f"The runs are in {invocation.store} as invocation {invocation.id}"
            raise InputError(". ".join([str(error), *self._replay_errors]), remedy=where) from None
        if verdict.stored_baseline and verdict.stored_baseline.drifted:
            self._invocation.mark_drifted()
        reasons = _check_removed_cases(self._removed_cases)
        if has_equal_checkouts:
            reasons.notes.append(
                "not checked: both checkouts hold the same code, so no drop could show. "
                "Give --against-in the commit from before the change"
            )
        store = self._invocation.store
        evaluation = Evaluation(cards, sources=[SourceSet([store], paths=[str(store)])])
        before, after = (
            GatedSide([build_trial(c) for c in cards if c.labels.get("side") == side], evaluation)
            for side in ("baseline", "candidate")
        )
        plan = self._plan
        agent = ["--agent", plan.agent] if plan.agent else ["--command", "COMMAND"]
        is_recorded = plan.proxy and plan.record and not plan.replay_model
        return explain(
            verdict.with_reasons(reasons), before, after, (), agent if is_recorded else ()
        )

    def _list_notices(self, candidate: Sequence[Card], changed_checks: list[str]) -> Iterator[str]:
        yield from self._stored.notices if self._stored else ()
        left_out = len(self._suite.cases) - len(self._cases)
        if self._case_source and left_out and not self._plan.against:
            cases = pluralize(left_out, "case")
            yield f"`case` in {self._case_source} left out {cases} of the suite."
        yield from self._notices.describe(candidate, changed_checks)


def _check_removed_cases(cases: Sequence[Case]) -> Reasons:
    """Warn of cases that the change takes out of the suite, and block for a critical one."""
    reasons = Reasons()
    if critical := [case.id for case in cases if case.critical]:
        reasons.blocks.append(
            f"the change removes {pluralize(len(critical), 'critical case')} from the suite: "
            f"{format_names(critical)}. "
            "To retire one, first merge a change that takes `critical` off it"
        )
    if others := [case.id for case in cases if not case.critical]:
        reasons.warnings.append(
            f"the change removes {pluralize(len(others), 'case')} from the suite, so no drop could "
            f"show there: {format_names(others)}"
        )
    return reasons
