"""Runs an invocation: chooses the trials, runs them side by side, and stores and grades each."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import Final, NamedTuple

from msgspec.structs import replace

from spangate.assembly.runs import assemble_runs
from spangate.dialects.native import NATIVE_DIALECT
from spangate.errors import InputError
from spangate.gating.adaptive import AdaptiveGate, TrialRequest
from spangate.gating.decision import NEVER_RAN
from spangate.gating.thresholds import GatePolicy
from spangate.gating.trials import build_trial
from spangate.gating.verdict import Reasons, Verdict, names
from spangate.otlp.destination import find_destination
from spangate.redaction import get_default_redactor
from spangate.results.evaluation import Evaluation
from spangate.runner.parent.invocations import Invocation
from spangate.runner.parent.trial_executor import TrialOutput
from spangate.runner.parent.trial_factory import TrialFactory
from spangate.runner.protocol import CostLedger, TrialJob
from spangate.scoring.card import Card
from spangate.scoring.grader import Graded, Grader, settled
from spangate.scoring.suite_storage import SuiteStorage
from spangate.store import Store
from spangate.suite import Case, Suite
from spangate.suite.sections import Budget
from spangate.text import pluralize
from spangate.tracing.output.pipeline import Pipeline
from spangate.tracing.output.store_writer import cut_for_export
from spangate.trajectory import Run, Span

DEFAULT_JOBS: Final = 4  # an agent mostly waits for its model, so this is not the number of cores
RETRY_WAITS_S: Final = (1, 4)  # before each new attempt at a trial that the infrastructure lost


class _Attempt(NamedTuple):
    due: float  # on the monotonic clock
    place: int
    request: TrialRequest
    lost: int  # how many earlier attempts the infrastructure lost


@dataclass(frozen=True)
class SuiteResults:
    invocation: str
    candidate: Evaluation
    baseline: Evaluation | None
    verdict: Verdict | None
    unfinished: int  # trials that were due when --max-cost stopped the rest
    notices: Sequence[str]
    errors: Sequence[str]  # why some trials could not be replayed


@dataclass
class SuiteRunner:
    suite: Suite
    invocation: Invocation
    resuming: bool = False
    jobs: int | None = None  # by default JOBS or, on Ray, the cluster's cores if they are more
    policy: GatePolicy | None = None
    on_trial: Callable[[TrialRequest, str], None] | None = (
        None  # with what it printed, if asked for
    )
    keeps_output: bool = False
    ray: str | None = None  # a cluster's address
    case_source: str | None = None  # the file that chose the cases, if the command line did not
    removed_cases: Sequence[Case] = ()  # those that only the baseline's checkout has

    _graded: dict[TrialRequest, Graded] = field(default_factory=dict)
    _errors: dict[str, None] = field(default_factory=dict)
    _undecided: dict[str, str] = field(default_factory=dict)  # why a check gave no result
    _dearest: float | None = None
    _unguarded: bool = False
    _untraced: int = 0  # trials of a command that sent no span, in cases that limit its calls

    def run(self) -> SuiteResults:
        plan = self.invocation.plan
        with ExitStack() as cleanup:
            cleanup.enter_context(self.invocation.held())
            self._setting = TrialFactory(self.suite, self.invocation, cleanup)
            cluster = None
            if self.ray is not None:
                from spangate.runner.parent.ray_executor import connect

                store = self.invocation.store
                cluster = cleanup.enter_context(connect(self.ray, self.suite, plan, store))
            self._slots = self.jobs or max(DEFAULT_JOBS, cluster.size if cluster else 0)
            self._cases = {case.id: case for case in self._setting.cases}
            self._outlet = cleanup.enter_context(TrialSink(self.invocation.store))
            self._pool = cleanup.enter_context(ThreadPoolExecutor(self._slots))
            cleanup.callback(self._setting.stop)  # or the pool would wait for running trials
            self._grader, self._storage = Grader(self.suite), SuiteStorage(self.suite)
            self._ledger = CostLedger(self.invocation.ledger)
            if plan.max_cost is not None:
                self.invocation.ledger.touch()
            self._setting.start(self._slots, self.keeps_output, cluster)
            unfinished = self._compare() if plan.against else self._run_all()
            self._setting.verify_snapshots()
            if not unfinished:
                self.invocation.finish()
        if not self._graded:
            raise InputError("no trial fits within --max-cost", remedy="Raise it, and add --resume")
        # Both sides together, as any later command that reads the store settles them.
        cards = settled(self._graded.values())
        candidate = self._evaluation(cards, "candidate")
        return SuiteResults(
            self.invocation.id,
            candidate,
            self._evaluation(cards, "baseline") if plan.against else None,
            self._verdict() if plan.against else None,
            unfinished,
            list(self._notices(candidate)),
            list(self._errors),
        )

    def _run_all(self) -> int:
        plan = self.invocation.plan
        numbers = range(1, plan.trials * max(len(plan.faults), 1) + 1)
        requests = [TrialRequest(name, "candidate", n) for n in numbers for name in self._cases]
        return len(requests) - sum(1 for _ in self._complete(requests))

    def _gate(self) -> AdaptiveGate:
        return AdaptiveGate(
            self._cases,
            critical=[case.id for case in self._cases.values() if case.critical],
            seed=self.invocation.plan.seed,
            policy=self.policy,
        )

    def _compare(self) -> int:
        """Run the trials that the gate asks for, and return how many were left undone."""
        gate = self._gate()
        while batch := gate.pending():
            done = list(self._complete(batch))
            for request in done:
                gate.record(request, build_trial(self._graded[request].card))
            if len(done) < len(batch):
                return len(batch) - len(done)
        return 0

    def _verdict(self) -> Verdict:
        """From the settled cards, since settling can change a run's first deviation."""
        gate = self._gate()
        gate.replay({request: build_trial(each.card) for request, each in self._graded.items()})
        # A case that --case left out is named, but does not block: the user chose that.
        listed = dict.fromkeys(self.suite.by_id, False)
        try:
            verdict = gate.verdict("--max-cost", listed)
        except InputError as error:
            where = f"The runs are in {self.invocation.store} as invocation {self.invocation.id}"
            raise InputError(". ".join([str(error), *self._errors]), remedy=where) from None
        why = f". `case` in {self.case_source} left them out" if self.case_source else ""
        notes = [note + why if NEVER_RAN in note else note for note in verdict.notes]
        if self._setting.has_equal_checkouts:
            same = (
                "not checked: both checkouts hold the same code, so no drop could show. "
                "Give --against-in the commit from before the change"
            )
            notes.insert(0, same)
        reasons = Reasons([*verdict.blocks], [*verdict.warnings]) + _removals(self.removed_cases)
        return replace(
            verdict,
            verdict=reasons.verdict,
            blocks=reasons.blocks,
            warnings=reasons.warnings,
            notes=notes,
        )

    def _complete(self, requests: Sequence[TrialRequest]) -> Iterator[TrialRequest]:
        """Each request that has an outcome, from the store or from a new trial."""
        ids = {r: self.invocation.run_id(r.side, r.case_id, r.trial) for r in requests}
        stored = self.invocation.stored(list(ids.values())) if self.resuming else {}
        for request in requests:
            if run := stored.get(ids[request]):
                yield self._note(request, run, self._grade(run))
        # A heap by the time at which each is due, so that the waits before retries overlap.
        waiting = [_Attempt(0, n, r, 0) for n, r in enumerate(requests) if ids[r] not in stored]
        running: dict[Future[TrialOutput], tuple[_Attempt, TrialJob]] = {}
        while True:
            pause = None
            while waiting and len(running) < self._room() and self._affordable(len(running)):
                if (left := waiting[0].due - time.monotonic()) > 0:
                    pause = left
                    break
                attempt = heappop(waiting)
                case_id, side, number = attempt.request
                job, work = self._setting.trial(self._cases[case_id], side, number, attempt.lost)
                running[self._pool.submit(work)] = attempt, job
            if not running:
                if pause is None:
                    return
                time.sleep(pause)
            for future in wait(running, pause, return_when=FIRST_COMPLETED).done:
                attempt, job = running.pop(future)
                if (outcome := future.result()).ending.capped:
                    continue
                self._storage.attach(outcome.spans, job.suite.defaults)
                run = next(assemble_runs(outcome.spans))
                graded = self._grade(run)
                if build_trial(graded.card).errored and attempt.lost < len(RETRY_WAITS_S):
                    due = time.monotonic() + RETRY_WAITS_S[attempt.lost]
                    heappush(waiting, attempt._replace(due=due, lost=attempt.lost + 1))
                else:
                    self._keep(attempt.request, job, outcome, run, graded.card)
                    yield self._note(attempt.request, run, graded, outcome.printed)

    def _room(self) -> int:
        """How many may run at once. One runs alone until it shows that the tools are wrapped."""
        return 1 if self._setting.needs_tools and not self._graded else self._slots

    def _affordable(self, running: int) -> bool:
        """If it and those running each cost as much as the dearest so far. The first runs alone."""
        if (cap := self.invocation.plan.max_cost) is None:
            return True
        if self._dearest is None:
            return not running and self._ledger.total() < cap
        return round(self._ledger.total() + (running + 1) * self._dearest, 9) <= cap

    def _keep(
        self, request: TrialRequest, job: TrialJob, outcome: TrialOutput, run: Run, card: Card
    ) -> None:
        self._outlet.put(outcome.spans)
        if outcome.ending.unreplayable and request.side == "candidate":
            self._errors[f"{card.case_id}: {outcome.ending.error}"] = None
        answered = (step.kind == "model" and step.ok for step in run.steps)
        if job.cap is not None and card.cost_usd is None and any(answered):
            raise InputError(
                f"--max-cost cannot be kept, as the cost of run {run.run_id} is unknown",
                remedy="Record each model call's usage, and give its price under `prices`",
            )
        case = job.suite.defaults
        if job.enforce and (case.forbidden or case.scope is not None) and run.tool_calls:
            self._unguarded |= all(
                span.dialect != NATIVE_DIALECT for span in outcome.spans if span.kind == "tool"
            )

    def _grade(self, run: Run) -> Graded:
        """Grade an attempt and count what it cost, whether or not it is kept."""
        graded = next(self._grader.grade([run]))
        if not graded.card.errored:
            self._dearest = max(self._dearest or 0, graded.card.cost_usd or 0)
        if self.invocation.plan.max_cost is not None:
            self._ledger.note(run.spans[0].span_id, graded.card.cost_usd or 0)
        return graded

    def _note(
        self, request: TrialRequest, run: Run, graded: Graded, printed: str = ""
    ) -> TrialRequest:
        self._graded[request] = graded
        for step in run.steps:
            if step.kind == "verifier" and step.ok is None and step.error_message:
                self._undecided.setdefault(step.name, step.error_message)
        case = self._cases[request.case_id]
        limits_calls = case.forbidden or case.tools is not None or case.budget != Budget()
        if self.invocation.plan.command and request.side == "candidate" and limits_calls:
            self._untraced += all(span.process in ("runner", "command") for span in run.spans)
        if self.on_trial:
            self.on_trial(request, printed)
        return request

    def _evaluation(self, cards: Sequence[Card], side: str) -> Evaluation:
        own = [card for card in cards if card.labels.get("side") == side]
        return Evaluation(own, replace(self.suite, cases=tuple(self._cases.values())))

    def _notices(self, candidate: Evaluation) -> Iterator[str]:
        left_out = len(self.suite.cases) - len(self._cases)
        if self.case_source and left_out and not self.invocation.plan.against:
            yield f"`case` in {self.case_source} left out {pluralize(left_out, 'case')} of the suite."
        for name in self._setting.undecided():
            if all(card.acceptance.get(name) is None for card in candidate.runs):
                yield f"`{name}` has no entry under `checks` and no verifier: success is unknown."
        for name, why in self._undecided.items():
            yield f"The check `{name}` gave no result, so success is unknown: {why}"
        if changed := self._setting.changed_checks():
            yield (
                f"{', '.join(changed)} changed while the trials ran. The checks ran as they were "
                "before; if you did not edit it, an agent did."
            )
        if self._untraced:
            yield (
                f"Not checked: the command sent no span in {pluralize(self._untraced, 'trial')}, so "
                "`forbidden`, `tools` and `budget` saw no call. Have it export every span to "
                "OTEL_EXPORTER_OTLP_ENDPOINT, with no sampler, and flush before it exits."
            )
        if self._unguarded:
            yield (
                "The guard could stop nothing, as the tools are not wrapped in @spangate.tool; "
                "their calls were graded afterwards."
            )


def _removals(cases: Sequence[Case]) -> Reasons:
    """Warn of cases that the change takes out of the suite, and block for a critical one."""
    reasons = Reasons()
    if critical := [case.id for case in cases if case.critical]:
        reasons.blocks.append(
            f"the change removes {pluralize(len(critical), 'critical case')} from the suite: "
            f"{names(critical)}. To retire one, first merge a change that takes `critical` off it"
        )
    if others := [case.id for case in cases if not case.critical]:
        reasons.warnings.append(
            f"the change removes {pluralize(len(others), 'case')} from the suite, so no drop could "
            f"show there: {names(others)}"
        )
    return reasons


# MERGED Where finished trials go: into the store, and to a collector if one is set.


class TrialSink:
    def __init__(self, store: Store) -> None:
        self._journal = store.journal()
        destination = find_destination(None)
        self._export = Pipeline(get_default_redactor(), None, destination) if destination else None

    def __enter__(self) -> TrialSink:
        return self

    def __exit__(self, *error: object) -> None:
        self._journal.close()
        if self._export is not None:
            self._export.shutdown()

    def put(self, spans: Sequence[Span]) -> None:
        self._journal.extend(spans)
        if self._export is not None:
            for span in spans:
                self._export.send(cut_for_export(span, "summary"))
