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

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from random import Random
from typing import Final, Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from spangate.errors import InputError
from spangate.gating.adaptive_thresholds import (
    OPENING_ROUNDS,
    Look,
    RoundKind,
    check_retests,
    is_suspect,
)
from spangate.gating.decision import PairedSides, SuiteCases
from spangate.gating.gate_label import RUN_ID_DIGITS, GateLabel
from spangate.gating.quarantine import check_quarantine
from spangate.gating.retests import MAX_RETESTS, Retests, make_collapse_rule
from spangate.gating.statistics import (
    SuiteStatistics,
    compare_trial_scores,
    compute_statistics,
    pair_cases,
)
from spangate.gating.stored_baseline import FindStored, StoredBaseline
from spangate.gating.thresholds import GatePolicy, find_regressed_critical_cases
from spangate.gating.trial_checks import check_forbidden_actions
from spangate.gating.trials import Trial, group_by_case
from spangate.gating.verdict_types import ModelCalls, Reasons, StoredUse, Verdict
from spangate.text import pluralize

Side: TypeAlias = Literal["baseline", "candidate"]
SIDES: Final[tuple[Side, Side]] = ("baseline", "candidate")

# The default budget.
TRIALS_PER_CASE: Final = 20
SPARE_TRIALS: Final = 100

# A round gives each case one more trial per side.
_MIN_CRITICAL_ROUNDS: Final = 5
_MAX_ROUNDS: Final = 40


class TrialRequest(NamedTuple):
    """A trial to run. Each case's trials are numbered from 1, alike on both sides."""

    case_id: str
    side: Side
    trial: int
    variant: int = 0  # its place among those of `--vary`

    @property
    def partner(self) -> TrialRequest:
        """The other side's trial of the same number."""
        return self._replace(side="baseline" if self.side == "candidate" else "candidate")


_Batches: TypeAlias = Iterator[list[TrialRequest]]


class AdaptiveGate:
    """Asks for trials in batches, and gives the verdict on those recorded so far.

    Args:
        max_trials: The budget, for both sides together.
        shares_replies: Whether the candidate gets the baseline's replies to equal requests.
        find_stored: Returns the baseline's earlier trials, once a fresh round has run.
    """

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
        self._shares_replies, self._find_stored = shares_replies, find_stored
        self._cases = sorted(case_ids)
        quarantine = check_quarantine(self._policy.quarantine, self._critical, self._policy.today)
        self._gated = [name for name in self._cases if name not in quarantine.active]
        if not self._gated:
            raise InputError("no case was evaluated: the suite has none outside quarantine")
        self._max_trials = max_trials or TRIALS_PER_CASE * len(self._cases) + SPARE_TRIALS
        if self._max_trials < (opening := len(self._cases) * len(SIDES) * OPENING_ROUNDS):
            raise InputError(
                f"--max-trials must be {opening:,} or more, as each case first gets "
                f"{OPENING_ROUNDS} trials per side"
            )

        self._trials: dict[TrialRequest, Trial] = {}
        self._surplus: dict[TrialRequest, Trial] = {}  # asked for under another suite or policy
        self._retests: set[TrialRequest] = set()  # chosen for looking bad, so kept out of the rates
        self._last_numbers, self._rounds = Counter[str](), Counter[str]()  # by case
        self._found: StoredBaseline | None = None
        self._found_by_case: dict[str, list[Trial]] = {}
        self._has_drifted = self._has_opened = False
        self._look = Look(OPENING_ROUNDS)  # the latest
        self._suspects, self._critical_retests = Retests(), Retests()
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
        label = GateLabel(self._max_trials, self._shares_replies, request in self._retests)
        if self._found and (request.side, request.trial) == ("candidate", 2):
            stored = self._found_by_case.get(request.case_id, ())
            run_ids = tuple((trial.run_id or "")[:RUN_ID_DIGITS] for trial in stored)
            label = label._replace(age_s=int(self._found.age_s), stored=run_ids)
        return str(label)

    def record(self, request: TrialRequest, trial: Trial) -> None:
        """Record the trial that a pending request asked for. `build_trial` makes one of a card."""
        del self._pending[request]
        if request.case_id in self._critical:
            trial = replace(trial, critical=True)
        self._trials[request] = trial
        partner = self._trials.get(request.partner) if self._shares_replies else None
        if partner and _is_untouched(trial, partner):
            self._trials[request] = replace(trial, untouched=True)
            self._trials[request.partner] = replace(partner, untouched=True)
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
        counted = self._list_counted()
        baseline, candidate = (
            [trial for case_id in self._cases for trial in counted[case_id, side]] for side in SIDES
        )
        uncounted = [
            trial
            for request, trial in sorted((self._trials | self._surplus).items())
            if request.side == "candidate"
            and (request in self._retests or request in self._surplus)
        ]
        sides = PairedSides(baseline, candidate, self._policy)
        if self._pending:
            reasons = self._explain_early_stop(stopped_by)
        else:
            reasons = self._note_trials_run() + sides.check_coverage(suite_cases or {}, left_out_by)
        return replace(
            sides.decide(self._apply_thresholds, reasons + self._note_stored(), uncounted),
            trials_run=self.trials_run,
            max_trials=self._max_trials,
            model_calls=_count_model_calls([*self._trials.values(), *self._surplus.values()]),
            touched_cases=len(self._list_touched()) if self._shares_replies else None,
            stored_baseline=self._describe_stored(),
        )

    # The planners are generators: each resumes once the batch that it yielded is recorded.

    def _plan_until_forbidden(self) -> _Batches:
        for batch in filter(None, self._plan()):
            yield batch
            candidate = (self._trials[each] for each in batch if each.side == "candidate")
            if check_forbidden_actions(candidate).blocks:
                self._suspects = Retests()
                return

    def _plan(self) -> _Batches:
        yield from self._plan_opening()
        statistics = self._compute_statistics()
        if self._take_look(statistics, OPENING_ROUNDS):
            return
        suspects = [pair.case_id for pair in statistics.pairs if is_suspect(pair)]
        self._suspects = Retests(suspects, make_collapse_rule(len(suspects)))
        yield from self._plan_retests(self._suspects)
        if self._suspects.confirmed:
            return
        rounds = OPENING_ROUNDS
        while not self._take_look(statistics, rounds):  # at first again, with the budget now left
            if self._look.is_last or not self._look.is_open(statistics, self._policy):
                yield from self._plan_critical_cases()
                return
            rounds = self._choose_next_look(statistics, rounds)
            yield self._request_rounds(self._list_touched(), rounds)
            statistics = self._compute_statistics()

    def _plan_opening(self) -> _Batches:
        # Cases in quarantine run in the opening too: they may still do something forbidden.
        if self._find_stored:
            yield self._request_rounds(self._cases, 1)
            # Where most pairs are untouched, they leave less noise than stored trials would.
            if self._are_most_touched():
                self._found = found = self._find_stored()
                self._found_by_case = group_by_case(found.trials)
                fresh = [trial for key, trial in self._trials.items() if key.side == "baseline"]
                self._has_drifted = found.differs_from(fresh)
        yield self._request_rounds(self._cases, OPENING_ROUNDS)
        self._has_opened = True

    def _plan_critical_cases(self) -> _Batches:
        critical = [case_id for case_id in self._list_touched() if case_id in self._critical]
        if self._can_afford(self._count_trials(critical, _MIN_CRITICAL_ROUNDS)):
            yield self._request_rounds(critical, _MIN_CRITICAL_ROUNDS)
        regressed = find_regressed_critical_cases(self._compute_statistics()) if critical else []
        self._critical_retests = Retests(pair.case_id for pair in regressed)
        yield from self._plan_retests(self._critical_retests)

    def _plan_retests(self, retests: Retests) -> _Batches:
        """Run fresh pairs of each case, until one is confirmed or all are cleared."""
        for _ in range(MAX_RETESTS):
            cases = retests.undecided
            if retests.confirmed or not cases or not self._can_afford(len(SIDES) * len(cases)):
                return
            batch = self._request_next_trials(dict.fromkeys(cases, SIDES))
            self._retests.update(batch)
            yield batch
            for request in batch:
                if request.side == "baseline":
                    pair = self._trials[request], self._trials[request.partner]
                    retests.record(request.case_id, *pair)

    # Choosing trials

    def _take_look(self, statistics: SuiteStatistics, rounds: int) -> bool:
        """Return whether the pass rate or a score blocks after so many rounds."""
        is_last = self._choose_next_look(statistics, rounds) == rounds
        fresh_kind: RoundKind = "full" if self._are_most_touched() else "few_touched"
        self._look = Look(rounds, is_last, "stored" if self._stored else fresh_kind)
        return bool(self._look.check(statistics, self._policy).blocks)

    def _choose_next_look(self, statistics: SuiteStatistics, rounds: int) -> int:
        """Return after how many rounds to look again. They stay the same if the budget is spent."""
        cases = self._list_touched()
        reserved = len(SIDES) * MAX_RETESTS if find_regressed_critical_cases(statistics) else 0
        # Looks grow rarer, since each is another chance of a false block.
        wanted = min(rounds + max(rounds // 4, 1), _MAX_ROUNDS)
        while wanted > rounds and not self._can_afford(
            self._count_trials(cases, wanted) + reserved
        ):
            wanted -= 1
        return wanted

    def _can_afford(self, trials: int) -> bool:
        return self.trials_run + trials <= self._max_trials

    def _count_trials(self, case_ids: Sequence[str], rounds: int) -> int:
        """Return how many more trials would bring these cases up to so many rounds."""
        return sum(
            len(self._choose_sides(case_id, number))
            for case_id in case_ids
            for number in range(self._rounds[case_id] + 1, rounds + 1)
        )

    def _request_rounds(self, case_ids: Sequence[str], rounds: int) -> list[TrialRequest]:
        """Return the trials that bring these cases up to so many rounds."""
        requests = []
        for number in range(1, rounds + 1):
            due = [case_id for case_id in case_ids if self._rounds[case_id] < number]
            self._rounds.update(due)
            requests += self._request_next_trials({c: self._choose_sides(c, number) for c in due})
        return requests

    def _choose_sides(self, case_id: str, round_number: int) -> Sequence[Side]:
        """After the fresh round, a stored trial stands in for each of the baseline's."""
        has_stored = 1 < round_number <= 1 + len(self._stored.get(case_id, ()))
        return ("candidate",) if has_stored else SIDES

    def _request_next_trials(self, sides: Mapping[str, Sequence[Side]]) -> list[TrialRequest]:
        """Return each case's next trials, shuffled so that drift over time favours neither side."""
        self._last_numbers.update(sides.keys())
        batch = [
            TrialRequest(case_id, side, self._last_numbers[case_id])
            for case_id, own in sides.items()
            for side in own
        ]
        self._random.shuffle(batch)
        return batch

    # What the trials show

    @property
    def _stored(self) -> Mapping[str, list[Trial]]:
        """The stored trials that count, by case."""
        return {} if self._has_drifted else self._found_by_case

    def _list_counted(self) -> Mapping[tuple[str, Side], list[Trial]]:
        """Return the trials that enter the rates, by case and side."""
        trials = defaultdict(list)
        for request in sorted(self._trials.keys() - self._retests):
            trials[request.case_id, request.side].append(self._trials[request])
        for case_id, stored in self._stored.items():
            # They ran at another time, and perhaps on another machine.
            timeless = (replace(trial, duration_s=None) for trial in stored)
            trials[case_id, "baseline"] += sorted(timeless, key=lambda trial: trial.run_id or "")
        return trials

    def _list_touched(self) -> list[str]:
        """Return the gated cases in which the sides have differed. Without sharing, that is all."""
        touched = {
            request.case_id
            for request, trial in self._trials.items()
            if not trial.untouched and request.side == "candidate"
        }
        return [case_id for case_id in self._gated if case_id in touched]

    def _are_most_touched(self) -> bool:
        return 2 * len(self._list_touched()) > len(self._gated)

    def _compute_statistics(self) -> SuiteStatistics:
        trials = self._list_counted()
        cases = {c: (trials[c, "baseline"], trials[c, "candidate"]) for c in self._gated}
        return compute_statistics(pair_cases(cases.values()), compare_trial_scores(cases))

    def _apply_thresholds(self, statistics: SuiteStatistics, policy: GatePolicy) -> Reasons:
        retested = check_retests(statistics, self._suspects, self._critical_retests)
        return self._look.check(statistics, policy) + retested

    def _note_trials_run(self) -> Reasons:
        note = f"decided after {pluralize(self.trials_run, 'trial')}"
        if self._retests:
            note += f", {len(self._retests):,} of them to retest suspects"
        if self._surplus:
            note += f"; {len(self._surplus):,} more were not needed"
        if self._look.is_last and self._look.rounds < _MAX_ROUNDS:
            note += f"; another round would pass the limit of {self._max_trials:,} (--max-trials)"
        return Reasons(notes=[note])

    def _explain_early_stop(self, stopped_by: str) -> Reasons:
        stopped = f"stopped by {stopped_by} after {pluralize(self.trials_run, 'trial')}"
        if not self._has_opened:
            block = f"too few trials: {stopped}, before each case had {OPENING_ROUNDS} per side"
            return Reasons(blocks=[block])
        return Reasons(warnings=[f"{stopped}, with the question still open"])

    def _note_stored(self) -> Reasons:
        if self._has_drifted:
            note = (
                "something besides the change has moved, such as the model: the baseline did not "
                "do as in its stored trials, so only fresh ones were used"
            )
        elif self._find_stored and self._has_opened and not self._found:
            note = "no stored trial was needed, as the change left most cases untouched"
        else:
            return Reasons()
        return Reasons(notes=[note])

    def _describe_stored(self) -> StoredUse | None:
        if not self._find_stored:
            return None
        trials = sum(map(len, self._stored.values()))
        age_s = int(self._found.age_s) if self._found else 0
        return StoredUse(trials, len(self._stored), age_s, self._has_drifted)


def _is_untouched(one: Trial, other: Trial) -> bool:
    """Return whether a pair's requests, verdicts and scores all agree."""
    has_same_requests = one.same_requests or other.same_requests  # only the candidate's knows
    is_equal = (one.passed, one.scores) == (other.passed, other.scores)
    return bool(has_same_requests and is_equal and not (one.errored or other.errored))


def _count_model_calls(trials: Sequence[Trial]) -> ModelCalls | None:
    if all(trial.model_calls is None for trial in trials):
        return None
    shared = sum(trial.shared_model_calls for trial in trials)
    return ModelCalls(sum(trial.model_calls or 0 for trial in trials) - shared, shared)
