"""The gate that chooses its own trials, and spends them only where they can change the verdict.

It runs nothing itself:

    gate = AdaptiveGate(case_ids, seed=7)
    while batch := gate.pending():
        for request in batch:  # in this order, or in parallel
            gate.record(request, run_somehow(request))
    verdict = gate.verdict()

The same seed and outcomes give the same requests, so an interrupted comparison resumes by
recording again what is already stored.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from random import Random
from typing import Final, Literal, NamedTuple

from msgspec.structs import replace

from spangate.errors import InputError
from spangate.gating.decision import Listed, PairedSides, forbidden
from spangate.gating.quarantine import review
from spangate.gating.statistics import CasePair, SuiteStatistics, pair_up, suite_z
from spangate.gating.thresholds import GatePolicy
from spangate.gating.trials import Trial
from spangate.gating.verdict import (
    BLOCKING_Z,
    Reasons,
    Verdict,
    names,
    significant_drop,
    standing_reasons,
    tolerance_warning,
)
from spangate.text import pluralize

Side = Literal["baseline", "candidate"]
SIDES: Final[tuple[Side, Side]] = ("baseline", "candidate")

OPENING_ROUNDS: Final = 3
CRITICAL_ROUNDS: Final = 5
LAST_ROUND: Final = 8
EARLY_BLOCKING_Z: Final = 2.1  # stricter, since each look is another chance of a false block

SUSPECT_LEAD: Final = 2
MOST_RETESTS: Final = 15
CONFIRMING_STAKE: Final = 200  # times the number of suspects: at most 0.5% false blocks in all
CLEARING_STAKE: Final = 1 / 3

_INVOCATION: Final = r"\d{8}-r[0-9a-f]{8}"  # as the runner names them


class TrialRequest(NamedTuple):
    """A trial to run. Each case's trials are numbered from 1, alike on both sides."""

    case_id: str
    side: Side
    trial: int


Batches = Generator[list[TrialRequest], None, None]


def is_one_comparison(baseline: Sequence[Trial], candidate: Sequence[Trial]) -> bool:
    """Whether these are the two sides of one `spangate run --against`."""
    origins = [
        {(trial.labels.get("invocation"), trial.labels.get("side")) for trial in trials}
        for trials in (baseline, candidate)
    ]
    name = baseline[0].labels.get("invocation", "") if baseline else ""
    return origins == [{(name, side)} for side in SIDES] and bool(re.fullmatch(_INVOCATION, name))


def decide_again(
    baseline: Sequence[Trial], candidate: Sequence[Trial], policy: GatePolicy, listed: Listed
) -> Verdict:
    """The verdict of a stored `run --against`, whose trials the fixed tests would misjudge."""
    outcomes = {
        TrialRequest(trial.case_id, side, trial.trial or 0): trial
        for side, trials in zip(SIDES, (baseline, candidate), strict=True)
        for trial in trials
    }
    critical = {trial.case_id for trial in outcomes.values() if trial.critical}
    gate = AdaptiveGate({request.case_id for request in outcomes}, critical=critical, policy=policy)
    gate.replay(outcomes)
    return gate.verdict("an interruption, a cost cap or another suite", listed)


class AdaptiveGate:
    def __init__(
        self,
        case_ids: Iterable[str],
        *,
        critical: Collection[str] = (),
        seed: int = 0,
        policy: GatePolicy | None = None,
    ) -> None:
        self._policy = policy or GatePolicy()
        self._critical = set(critical)
        self._random = Random(seed)
        self._asked = dict.fromkeys(sorted(case_ids), 0)
        held = review(self._policy.quarantine, self._critical, self._policy.today).held
        self._gated = [case_id for case_id in self._asked if case_id not in held]
        if not self._gated:
            raise InputError("no case was evaluated: the suite has none outside quarantine")

        self._outcomes: dict[TrialRequest, Trial] = {}
        self._unasked: dict[
            TrialRequest, Trial
        ] = {}  # replayed, but run under another suite or policy
        self._retests: set[TrialRequest] = set()  # chosen for looking bad, so kept out of the rates
        self._stakes: dict[str, float] = {}  # of the suspects that are not cleared
        self._confirmed: list[str] = []
        self._passed_z: float | None = None  # the limit that the suite's z reached
        self._batches = self._procedure()
        self._pending = dict.fromkeys(next(self._batches))

    @property
    def trials_run(self) -> int:
        return len(self._outcomes)

    def pending(self) -> list[TrialRequest]:
        """What must be run before more can be decided. Empty once the verdict is final."""
        return list(self._pending)

    def record(self, request: TrialRequest, outcome: Trial) -> None:
        """Take the outcome of a pending request. `trial_of` makes one from a card."""
        del self._pending[request]
        if request.case_id in self._critical:
            outcome = replace(outcome, critical=True)
        self._outcomes[request] = outcome
        if not self._pending:
            self._pending = dict.fromkeys(next(self._batches, ()))

    def replay(self, outcomes: Mapping[TrialRequest, Trial]) -> None:
        """Record finished trials for as long as they are the ones that the gate asks for."""
        while batch := [request for request in self._pending if request in outcomes]:
            for request in batch:
                self.record(request, outcomes[request])
        self._unasked = {r: trial for r, trial in outcomes.items() if r not in self._outcomes}

    def verdict(self, stopped_by: str = "an interruption", listed: Listed | None = None) -> Verdict:
        """The verdict so far. With requests still pending it names `stopped_by`, and is no PASS."""
        counted_trials: dict[Side, list[Trial]] = {side: [] for side in SIDES}
        uncounted = []
        for request, outcome in sorted((self._outcomes | self._unasked).items()):
            if request not in self._retests and request not in self._unasked:
                counted_trials[request.side].append(outcome)
            elif request.side == "candidate":
                uncounted.append(outcome)
        sides = PairedSides(counted_trials["baseline"], counted_trials["candidate"], self._policy)
        reasons = self._progress(stopped_by)
        if not self._pending:
            reasons += sides.coverage(listed or {})
        return sides.conclude(self._tests, reasons, uncounted)

    def _procedure(self) -> Batches:
        for batch in self._rounds():
            yield batch
            candidate = (self._outcomes[asked] for asked in batch if asked.side == "candidate")
            if forbidden(candidate).blocks:
                self._stakes.clear()
                return

    def _rounds(self) -> Batches:
        # Cases in quarantine run in the opening too: they may still do what is forbidden.
        yield [request for _ in range(OPENING_ROUNDS) for request in self._round(self._asked)]
        for rounds in range(OPENING_ROUNDS, LAST_ROUND + 1):
            pairs = self._pairs()
            z, limit = suite_z(pairs), BLOCKING_Z if rounds == LAST_ROUND else EARLY_BLOCKING_Z
            if z >= limit:
                self._passed_z = limit
                return
            if rounds == OPENING_ROUNDS:
                yield from self._retest([p.case_id for p in pairs if p.b - p.c >= SUSPECT_LEAD])
                if self._confirmed:
                    return
            if rounds == LAST_ROUND or z < 0.75 + 0.2 * (rounds - OPENING_ROUNDS):
                break
            yield self._round(self._gated)
        critical = [case_id for case_id in self._gated if case_id in self._critical]
        if extra := [r for _ in range(rounds, CRITICAL_ROUNDS) for r in self._round(critical)]:
            yield extra

    def _retest(self, suspects: Sequence[str]) -> Batches:
        """Bet on each suspect's having collapsed. With no change, no stake can expect to grow."""
        self._stakes = dict.fromkeys(suspects, 1.0)
        goal = CONFIRMING_STAKE * len(suspects)
        for _ in range(MOST_RETESTS):
            if self._confirmed or not self._stakes:
                return
            batch = self._round(self._stakes)
            self._retests.update(batch)
            yield batch
            raised = {case: stake * self._winnings(case) for case, stake in self._stakes.items()}
            self._stakes = {
                case: stake for case, stake in raised.items() if stake >= CLEARING_STAKE
            }
            self._confirmed = [case for case, stake in raised.items() if stake >= goal]

    def _winnings(self, case_id: str) -> float:
        before, after = (
            self._outcomes[TrialRequest(case_id, side, self._asked[case_id])] for side in SIDES
        )
        if before.passed is None or after.errored:
            return 1
        return 0.5 if before.passed == bool(after.passed) else 3 if before.passed else 0

    def _round(self, case_ids: Iterable[str]) -> list[TrialRequest]:
        """Each case once a side, shuffled so that drift over time favours neither."""
        batch = []
        for case_id in list(case_ids):
            self._asked[case_id] += 1
            batch += [TrialRequest(case_id, side, self._asked[case_id]) for side in SIDES]
        self._random.shuffle(batch)
        return batch

    def _pairs(self) -> list[CasePair]:
        trials: dict[tuple[str, Side], list[Trial]] = {}
        for request, outcome in self._outcomes.items():
            if request not in self._retests:
                trials.setdefault((request.case_id, request.side), []).append(outcome)
        pairs = (pair_up(*(trials[case_id, side] for side in SIDES)) for case_id in self._gated)
        return [pair for pair in pairs if pair]

    def _tests(self, measures: SuiteStatistics, policy: GatePolicy) -> Reasons:
        if self._passed_z is not None and measures.z >= self._passed_z:
            reasons = significant_drop(measures, f"z = {measures.z:.2f}; {self._passed_z} blocks")
        else:
            reasons = tolerance_warning(measures, policy)
        fallen = [pair for pair in measures.pairs if pair.delta < 0]
        if collapsed := [pair for pair in fallen if pair.case_id in self._confirmed]:
            reasons.blocks.append(
                f"{pluralize(len(collapsed), 'case')} collapsed, and fresh trials confirmed it: "
                + names(collapsed)
            )
        if undecided := [case_id for case_id in self._stakes if case_id not in self._confirmed]:
            reasons.warnings.append(
                f"fresh trials neither confirmed nor cleared a collapse of {names(undecided)}"
            )
        return reasons + standing_reasons(measures, policy)

    def _progress(self, stopped_by: str) -> Reasons:
        ran = pluralize(self.trials_run, "trial")
        if not self._pending:
            retests = (
                f", {len(self._retests):,} of them to retest suspects" if self._retests else ""
            )
            unused = f"; {len(self._unasked):,} more were not needed" if self._unasked else ""
            return Reasons(notes=[f"decided after {ran}{retests}{unused}"])
        stopped = f"stopped by {stopped_by} after {ran}"
        if self.trials_run < len(self._asked) * len(SIDES) * OPENING_ROUNDS:
            return Reasons(
                blocks=[f"too few trials: {stopped}, before each case had {OPENING_ROUNDS} a side"]
            )
        return Reasons(warnings=[f"{stopped}, with the question still open"])
