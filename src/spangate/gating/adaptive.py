"""The adaptive gate, which asks for more trials only where they can change the verdict.

It runs nothing itself:

    gate = AdaptiveGate(case_ids, seed=7)
    while batch := gate.pending():
        for request in batch:  # in this order, or in parallel
            gate.record(request, run_somehow(request))
    verdict = gate.verdict()

The same seed and outcomes give the same requests, so an interrupted comparison resumes by
recording again what is already stored. docs/statistics.md describes the procedure.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from random import Random
from typing import Final, Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from spangate.errors import InputError
from spangate.gating.decision import PairedSides, SuiteCases
from spangate.gating.gate_label import GateLabel
from spangate.gating.quarantine import check_quarantine
from spangate.gating.statistics import (
    CasePair,
    SuiteStatistics,
    compare_trial_scores,
    compute_statistics,
    pair_cases,
)
from spangate.gating.stored_baseline import FindStored
from spangate.gating.thresholds import (
    BLOCKING_Z,
    GatePolicy,
    block_for_drop,
    check_critical_cases,
    check_scores,
    check_tolerance,
)
from spangate.gating.trial_checks import check_forbidden_actions
from spangate.gating.trials import Trial
from spangate.gating.verdict_types import Reasons, Verdict, format_names
from spangate.text import pluralize

Side: TypeAlias = Literal["baseline", "candidate"]
SIDES: Final[tuple[Side, Side]] = ("baseline", "candidate")

# A round runs each case once per side.
OPENING_ROUNDS: Final = 3
_MIN_CRITICAL_ROUNDS: Final = 5
_MAX_ROUNDS: Final = 8
_EARLY_BLOCKING_Z: Final = 2.1  # stricter, since each look is another chance of a false block
_MIN_Z_TO_CONTINUE: Final = 0.75  # after the opening; it rises with each further round
_CONTINUE_Z_PER_ROUND: Final = 0.2

# Where pass rates and scores both vary, their tests share the false blocks that are allowed.
_EXTRA_Z_WITH_SCORES: Final = 0.4
_EARLY_BLOCKING_SCORE_P: Final = 0.004
_LAST_BLOCKING_SCORE_P: Final = 0.01
_MAX_SCORE_P_TO_CONTINUE: Final = 0.25  # after the opening; it falls with each further round
_CONTINUE_SCORE_P_PER_ROUND: Final = 0.035

# A suspect is a case that may have collapsed. It is retested, and its e-value tracks the evidence.
_MIN_SUSPECT_DROP: Final = 2  # in passes, after the opening
_MAX_RETESTS: Final = 15
_CONFIRMING_E_VALUE: Final = 200  # times the number of suspects: at most 0.5% false blocks in all
_CLEARING_E_VALUE: Final = 1 / 3

_INVOCATION_ID: Final = r"\d{8}-r[0-9a-f]{8}"  # as the runner makes them


class TrialRequest(NamedTuple):
    """A trial to run. Each case's trials are numbered from 1, alike on both sides."""

    case_id: str
    side: Side
    trial: int
    variant: int = 0  # its place among those of `--vary`


def is_adaptive_run(baseline: Sequence[Trial], candidate: Sequence[Trial]) -> bool:
    """Return whether these are the two sides of one `spangate run --against`."""
    invocation = baseline[0].labels.get("invocation", "") if baseline else ""
    versions = [
        {(trial.labels.get("invocation"), trial.labels.get("side")) for trial in trials}
        for trials in (baseline, candidate)
    ]
    is_from_runner = bool(re.fullmatch(_INVOCATION_ID, invocation))
    return is_from_runner and versions == [{(invocation, side)} for side in SIDES]


def replay_adaptive_run(
    baseline: Sequence[Trial],
    candidate: Sequence[Trial],
    policy: GatePolicy,
    suite_cases: SuiteCases,
) -> Verdict:
    """Return the verdict of a stored `run --against`, for which the fixed tests are not valid."""
    trials = {
        TrialRequest(trial.case_id, side, trial.trial or 0): trial
        for side, own in zip(SIDES, (baseline, candidate), strict=True)
        for trial in own
    }
    critical = {trial.case_id for trial in trials.values() if trial.critical}
    gate = AdaptiveGate({request.case_id for request in trials}, critical=critical, policy=policy)
    gate.replay(trials)
    return gate.verdict("an interruption, a cost cap or another suite", suite_cases)


class AdaptiveGate:
    """Asks for trials in batches, and gives the verdict on those recorded so far."""

    def __init__(
        self,
        case_ids: Iterable[str],
        *,
        critical: Collection[str] = (),
        seed: int = 0,
        policy: GatePolicy | None = None,
        max_trials: int | None = None,
        shares_replies: bool = False,
        find_stored: FindStored | None = None,
    ) -> None:
        self._policy = policy or GatePolicy()
        self._critical = set(critical)
        self._random = Random(seed)
        self._rounds_by_case = dict.fromkeys(sorted(case_ids), 0)
        self._label = GateLabel(max_trials or 20 * len(self._rounds_by_case), shares_replies)
        quarantine = check_quarantine(self._policy.quarantine, self._critical, self._policy.today)
        self._gated = [name for name in self._rounds_by_case if name not in quarantine.active]
        if not self._gated:
            raise InputError("no case was evaluated: the suite has none outside quarantine")

        self._trials: dict[TrialRequest, Trial] = {}
        self._surplus: dict[TrialRequest, Trial] = {}  # asked for under another suite or policy
        self._retests: set[TrialRequest] = set()  # chosen for looking bad, so kept out of the rates
        self._e_values: dict[str, float] = {}  # of the suspects that are not cleared
        self._confirmed: list[str] = []
        self._z_limit_reached: float | None = None
        self._blocking_score_p = _EARLY_BLOCKING_SCORE_P  # at the latest look
        self._batches = self._plan_until_forbidden()
        self._pending = dict.fromkeys(next(self._batches))

    @property
    def trials_run(self) -> int:
        """How many trials have been recorded."""
        return len(self._trials)

    def pending(self) -> list[TrialRequest]:
        """Return the trials to run next. There are none once the verdict is final."""
        return list(self._pending)

    def label(self, request: TrialRequest) -> str:
        """Return the label `gate` of a pending trial, which its run has to keep."""
        return str(self._label._replace(is_retest=request in self._retests))

    def record(self, request: TrialRequest, trial: Trial) -> None:
        """Record the trial that a pending request asked for. `build_trial` makes one of a card."""
        del self._pending[request]
        if request.case_id in self._critical:
            trial = replace(trial, critical=True)
        self._trials[request] = trial
        if not self._pending:
            self._pending = dict.fromkeys(next(self._batches, ()))

    def replay(self, trials: Mapping[TrialRequest, Trial]) -> None:
        """Record finished trials for as long as they are the ones that the gate asks for."""
        while batch := [request for request in self._pending if request in trials]:
            for request in batch:
                self.record(request, trials[request])
        self._surplus = {key: trial for key, trial in trials.items() if key not in self._trials}

    def verdict(
        self,
        stopped_by: str = "an interruption",
        suite_cases: SuiteCases | None = None,
        left_out_by: str | None = None,
    ) -> Verdict:
        """Return the verdict so far. While trials are pending it is never PASS.

        Its reasons name what it was `stopped_by`, and what cases that never ran were `left_out_by`.
        """
        counted: dict[Side, list[Trial]] = {side: [] for side in SIDES}
        uncounted = []
        for request, trial in sorted((self._trials | self._surplus).items()):
            if request not in self._retests and request not in self._surplus:
                counted[request.side].append(trial)
            elif request.side == "candidate":
                uncounted.append(trial)
        sides = PairedSides(counted["baseline"], counted["candidate"], self._policy)
        if self._pending:
            reasons = self._explain_early_stop(stopped_by)
        else:
            reasons = self._note_trials_run() + sides.check_coverage(suite_cases or {}, left_out_by)
        return sides.decide(self._apply_thresholds, reasons, uncounted)

    # The planners are generators: each resumes once the batch that it yielded is recorded.

    def _plan_until_forbidden(self) -> Iterator[list[TrialRequest]]:
        for batch in self._plan_rounds():
            yield batch
            candidate = (self._trials[each] for each in batch if each.side == "candidate")
            if check_forbidden_actions(candidate).blocks:
                self._e_values.clear()
                return

    def _plan_rounds(self) -> Iterator[list[TrialRequest]]:
        # Cases in quarantine run in the opening too: they may still do something forbidden.
        yield self._request_rounds(list(self._rounds_by_case), OPENING_ROUNDS)
        for rounds in range(OPENING_ROUNDS, _MAX_ROUNDS + 1):
            statistics = self._compute_statistics()
            if self._look_for_drop(statistics, is_last=rounds == _MAX_ROUNDS):
                return
            if rounds == OPENING_ROUNDS:
                yield from self._plan_retests(
                    [p.case_id for p in statistics.pairs if _is_suspect(p)]
                )
                if self._confirmed:
                    return
            if rounds == _MAX_ROUNDS or not _is_open(statistics, rounds - OPENING_ROUNDS):
                break
            yield self._request_rounds(self._gated)
        critical = [case_id for case_id in self._gated if case_id in self._critical]
        if batch := self._request_rounds(critical, _MIN_CRITICAL_ROUNDS - rounds):
            yield batch

    def _look_for_drop(self, statistics: SuiteStatistics, *, is_last: bool) -> bool:
        """Return whether the pass rate or a score blocks now, and keep the limits that applied."""
        limit = BLOCKING_Z if is_last else _EARLY_BLOCKING_Z
        if statistics.has_varying_scores:
            limit += _EXTRA_Z_WITH_SCORES
        if statistics.z >= limit:
            self._z_limit_reached = limit
        if is_last:
            self._blocking_score_p = _LAST_BLOCKING_SCORE_P
        scores = check_scores(statistics, self._policy, self._blocking_score_p)
        return statistics.z >= limit or bool(scores.blocks)

    def _plan_retests(self, suspects: Sequence[str]) -> Iterator[list[TrialRequest]]:
        """Run a sequential test on each suspect, until one is confirmed or all are cleared."""
        self._e_values = dict.fromkeys(suspects, 1.0)
        confirming = _CONFIRMING_E_VALUE * len(suspects)
        for _ in range(_MAX_RETESTS):
            if self._confirmed or not self._e_values:
                return
            batch = self._request_rounds(list(self._e_values))
            self._retests.update(batch)
            yield batch
            updated = {case: e * self._weigh_retest(case) for case, e in self._e_values.items()}
            self._e_values = {case: e for case, e in updated.items() if e >= _CLEARING_E_VALUE}
            self._confirmed = [case for case, e in updated.items() if e >= confirming]

    def _weigh_retest(self, case_id: str) -> float:
        """Return the factor by which the latest pair of trials multiplies a suspect's e-value.

        If nothing changed, its expected value is at most 1.
        """
        number = self._rounds_by_case[case_id]
        baseline, candidate = (self._trials[TrialRequest(case_id, side, number)] for side in SIDES)
        if baseline.passed is None or candidate.errored:
            return 1
        if baseline.passed == bool(candidate.passed):
            return 0.5
        return 3 if baseline.passed else 0

    def _request_rounds(self, case_ids: Sequence[str], rounds: int = 1) -> list[TrialRequest]:
        """Return the next rounds, each shuffled so that drift over time favours neither side."""
        requests = []
        for _ in range(rounds):
            batch = []
            for case_id in case_ids:
                number = self._rounds_by_case[case_id] = self._rounds_by_case[case_id] + 1
                batch += [TrialRequest(case_id, side, number) for side in SIDES]
            self._random.shuffle(batch)
            requests += batch
        return requests

    def _compute_statistics(self) -> SuiteStatistics:
        trials: dict[tuple[str, Side], list[Trial]] = {}
        for request, trial in self._trials.items():
            if request not in self._retests:
                trials.setdefault((request.case_id, request.side), []).append(trial)
        cases = {
            case: (trials[case, "baseline"], trials[case, "candidate"]) for case in self._gated
        }
        return compute_statistics(pair_cases(cases.values()), compare_trial_scores(cases))

    def _apply_thresholds(self, statistics: SuiteStatistics, policy: GatePolicy) -> Reasons:
        z, limit = statistics.z, self._z_limit_reached
        if limit is not None and z >= limit:
            reasons = block_for_drop(statistics, f"z = {z:.2f}; {limit:g} blocks")
        else:
            reasons = check_tolerance(statistics, policy)
        if collapsed := [
            p for p in statistics.pairs if p.case_id in self._confirmed and p.delta < 0
        ]:
            reasons.blocks.append(
                f"{pluralize(len(collapsed), 'case')} collapsed, and fresh trials confirmed it: "
                + format_names(collapsed)
            )
        if undecided := [case_id for case_id in self._e_values if case_id not in self._confirmed]:
            reasons.warnings.append(
                "fresh trials neither confirmed nor cleared a collapse of "
                + format_names(undecided)
            )
        reasons += check_critical_cases(statistics)
        return reasons + check_scores(statistics, policy, self._blocking_score_p)

    def _note_trials_run(self) -> Reasons:
        note = f"decided after {pluralize(self.trials_run, 'trial')}"
        if self._retests:
            note += f", {len(self._retests):,} of them to retest suspects"
        if self._surplus:
            note += f"; {len(self._surplus):,} more were not needed"
        return Reasons(notes=[note])

    def _explain_early_stop(self, stopped_by: str) -> Reasons:
        stopped = f"stopped by {stopped_by} after {pluralize(self.trials_run, 'trial')}"
        if self.trials_run < len(self._rounds_by_case) * len(SIDES) * OPENING_ROUNDS:
            block = f"too few trials: {stopped}, before each case had {OPENING_ROUNDS} per side"
            return Reasons(blocks=[block])
        return Reasons(warnings=[f"{stopped}, with the question still open"])


def _is_open(statistics: SuiteStatistics, extra_rounds: int) -> bool:
    """Return whether the pass rate or a score looks worse by enough to be worth another round."""
    min_z = _MIN_Z_TO_CONTINUE + _CONTINUE_Z_PER_ROUND * extra_rounds
    max_p = _MAX_SCORE_P_TO_CONTINUE - _CONTINUE_SCORE_P_PER_ROUND * extra_rounds
    return statistics.z >= min_z or any(s.p_worse <= max_p for s in statistics.scores.values())


def _is_suspect(pair: CasePair) -> bool:
    return pair.baseline_passed - pair.candidate_passed >= _MIN_SUSPECT_DROP
