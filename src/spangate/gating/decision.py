"""Makes the gate's verdict from the trials of both sides."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Final, TypeAlias

from msgspec.structs import replace

from spangate.errors import InputError
from spangate.gating import score_checks, trial_checks
from spangate.gating.errored_trials import ErroredTrials
from spangate.gating.quarantine import check_quarantine
from spangate.gating.statistics import (
    UNKNOWN_POLICY,
    CasePair,
    SuiteStatistics,
    compare_trial_scores,
    compute_statistics,
    compute_table_quantile,
    pair_cases,
)
from spangate.gating.thresholds import DEFAULT_TOLERANCE, GatePolicy, apply_thresholds
from spangate.gating.trial_checks import Trials, TrialsByCase
from spangate.gating.trials import Trial, group_by_case, note_pooled_agents
from spangate.gating.usage import UsageChanges
from spangate.gating.verdict_types import (
    CaseChange,
    Power,
    Reasons,
    SideTotals,
    Verdict,
    format_names,
)
from spangate.results.comparison import (
    UNEXPLAINED,
    Cause,
    Failure,
    OutcomeComparison,
    attach_examples,
    compare_outcomes,
    generalize_to_layer,
)
from spangate.text import format_points, pluralize

Thresholds: TypeAlias = Callable[[SuiteStatistics, GatePolicy], Reasons]
SuiteCases: TypeAlias = Mapping[str, bool]  # the suite's case ids, and whether each is critical

_MIN_CASES_TO_PASS: Final = 10


def decide(
    baseline: Iterable[Trial],
    candidate: Iterable[Trial],
    policy: GatePolicy,
    suite_cases: SuiteCases | None = None,
) -> Verdict:
    """Return the verdict on trials whose number was fixed beforehand."""
    sides = PairedSides(baseline, candidate, policy)
    reasons = sides.check_trial_counts() + sides.check_coverage(suite_cases or {})
    return sides.decide(apply_thresholds, reasons)


class PairedSides:
    """The baseline's and the candidate's trials, paired by case.

    The *gated* cases are those outside quarantine that have trials that count on both sides.
    Those in which nothing decides success have no pass rate, and are gated on their scores.
    """

    def __init__(self, baseline: Iterable[Trial], candidate: Iterable[Trial], policy: GatePolicy):
        self._policy = policy
        self._baseline, self._candidate = group_by_case(baseline), group_by_case(candidate)
        critical = {trial.case_id for trial in self._list_all_trials() if trial.critical}
        self._quarantine = check_quarantine(policy.quarantine, critical, policy.today)
        self._missing = [case_id for case_id in self._baseline if case_id not in self._candidate]
        self._shared = {
            case_id: (trials, self._candidate[case_id])
            for case_id, trials in self._baseline.items()
            if case_id in self._candidate
        }
        self._compared = {
            case_id: sides
            for case_id, sides in self._shared.items()
            if case_id not in self._quarantine.active
        }
        self._errored = ErroredTrials(self._compared, policy)
        # From here on, errored trials are left out.
        self._counted = {
            case_id: sides
            for case_id, (old, new) in self._compared.items()
            if all(sides := (_drop_errored(old), _drop_errored(new)))
        }
        self._scored_only = {
            case_id: sides
            for case_id, sides in self._counted.items()
            if score_checks.has_only_scores(*sides)
        }
        self._all_pairs = pair_cases(
            sides for case_id, sides in self._shared.items() if case_id not in self._scored_only
        )
        self._pairs = [pair for pair in self._all_pairs if pair.case_id in self._compared]
        gated = sorted([*self._scored_only, *(pair.case_id for pair in self._pairs)])
        self._gated = {case_id: self._counted[case_id] for case_id in gated}
        self._gated_baseline, self._gated_candidate = (
            {case_id: sides[side] for case_id, sides in self._gated.items()} for side in (0, 1)
        )

    def check_trial_counts(self) -> Reasons:
        """Check that each side has enough trials of the gated cases, and that none is missing."""
        reasons, min_trials = Reasons(), self._policy.min_trials
        if gated := list(self._gated_baseline):
            for side, cases in (("baseline", self._baseline), ("candidate", self._candidate)):
                reasons += trial_checks.check_trial_counts(side, cases, gated, min_trials)
        return reasons

    def check_coverage(self, suite_cases: SuiteCases, left_out_by: str | None = None) -> Reasons:
        """Check for cases that only one side ran, and for the suite's cases that neither ran."""
        reasons = Reasons()
        serious = reasons.notes if self._policy.allow_missing else reasons.blocks
        if self._missing:
            amount = pluralize(len(self._missing), "baseline case")
            serious.append(f"{amount} missing from the candidate: {format_names(self._missing)}")
        if new := [case_id for case_id in self._candidate if case_id not in self._baseline]:
            amount = pluralize(len(new), "new case")
            reasons.notes.append(f"{amount} not gated: {format_names(new)}")
        ran = self._baseline.keys() | self._candidate.keys()
        not_run = [case_id for case_id in suite_cases if case_id not in ran]
        if critical := [case_id for case_id in not_run if suite_cases[case_id]]:
            amount = pluralize(len(critical), "critical case")
            serious.append(f"{amount} never ran: {format_names(critical)}")
        if others := [case_id for case_id in not_run if not suite_cases[case_id]]:
            amount = pluralize(len(others), "case")
            note = f"not checked: {amount} of the suite never ran: {format_names(others)}"
            reasons.notes.append(f"{note}. {left_out_by} left them out" if left_out_by else note)
        return reasons

    def decide(self, thresholds: Thresholds, more: Reasons, uncounted: Trials = ()) -> Verdict:
        """Return the verdict by these `thresholds`, `more` reasons and all the other checks.

        The candidate's `uncounted` trials matter only if they did something forbidden. Too little
        evidence raises `InputError`, unless a forbidden action or a score blocks anyway.
        """
        reasons = trial_checks.check_forbidden_actions([*_flatten(self._candidate), *uncounted])
        statistics = compute_statistics(self._pairs, compare_trial_scores(self._compared))
        usage, too_few = UsageChanges(self._gated), self._errored.explain_too_few()
        tested = Reasons() if too_few else thresholds(statistics, self._policy)
        if problem := self._explain_undecidable(too_few):
            if not (reasons.blocks or tested.blocks):
                raise InputError(problem)
            reasons.warnings.append(problem)
        else:
            tested += usage.check(self._policy) + self._check_size()
        reasons += self._check_quarantine(statistics, is_blocked=bool(tested.blocks)) + more
        is_only_block = tested.blocks and not reasons.blocks
        if is_only_block and self._is_blocked_by_unknown_only(thresholds, statistics):
            tested.blocks.append(
                "unknown trials alone cause this block: without them nothing would. "
                "Fix what kept them from being graded, then gate again"
            )
        reasons += tested + self._errored.check() + self._check_unknown_trials()
        reasons += score_checks.check_scored_only_cases(self._scored_only)
        reasons += score_checks.check_unknown_scores(self._counted, self._policy)
        reasons += self._check_gated_trials(is_blocked=bool(reasons.blocks))
        return self._build_verdict(reasons, statistics, usage)

    def _list_all_trials(self) -> list[Trial]:
        return _flatten(self._baseline) + _flatten(self._candidate)

    def _explain_undecidable(self, too_few: str | None) -> str | None:
        if too_few:
            return f"too little is left to decide, as {too_few}. Fix that, and run again"
        if not self._gated:
            return f"no case was evaluated: {self._explain_no_gated_case()}"
        has_pass = any(pair.baseline_passed or pair.candidate_passed for pair in self._pairs)
        if has_pass or len(self._scored_only) >= len(self._pairs):
            return None
        causes = Counter(
            trial.unknown_reason or next(iter(trial.codes), None)
            for trial in _flatten(self._gated_candidate)
        )
        commonest, _ = causes.most_common(1)[0]
        example = f" (mostly {commonest})" if commonest else ""
        return (
            f"neither side passed any trial{example}, so no pass rate could fall. "
            "Check that the agent can run and that the suite can be passed"
        )

    def _explain_no_gated_case(self) -> str:
        if self._all_pairs:
            return "every case that both sides ran is in quarantine"
        if len(self._missing) < len(self._baseline):
            return "no baseline trial has a known verdict. Give a suite that can grade them"
        return "the baseline and the candidate have no case in common"

    def _check_size(self) -> Reasons:
        warning = (
            f"only {pluralize(len(self._gated), 'gated case')}; "
            f"under {_MIN_CASES_TO_PASS} are too few to call a pass"
        )
        return Reasons(warnings=[warning] if len(self._gated) < _MIN_CASES_TO_PASS else [])

    def _check_quarantine(self, statistics: SuiteStatistics, *, is_blocked: bool) -> Reasons:
        reasons, quarantine = Reasons(), self._quarantine
        if quarantine.problems:
            reasons.blocks.append(f"invalid quarantine: {format_names(quarantine.problems)}")
        if quarantine.expired:
            expired = format_names(quarantine.expired)
            reasons.notes.append(f"quarantine has expired, so these are gated: {expired}")
        hidden = [p for p in self._all_pairs if p.case_id in quarantine.active and p.delta < 0]
        if is_blocked or not quarantine.active or not (hidden or statistics.scores):
            return reasons
        with_all = compute_statistics(self._all_pairs, compare_trial_scores(self._shared))
        if blocks := apply_thresholds(with_all, self._policy).blocks:
            worst = format_names(sorted(hidden, key=lambda pair: pair.delta)) or blocks[0]
            reasons.warnings.append(f"quarantine hides a drop that would block: {worst}")
        return reasons

    def _is_blocked_by_unknown_only(
        self, thresholds: Thresholds, statistics: SuiteStatistics
    ) -> bool:
        """Return whether a block would go if the candidate's unknown trials were dropped."""
        if all(trial.passed is not None for trial in _flatten(self._gated_candidate)):
            return False
        pairs = pair_cases(
            (baseline, [trial for trial in candidate if trial.passed is not None])
            for baseline, candidate in self._compared.values()
        )
        return not thresholds(compute_statistics(pairs, statistics.scores), self._policy).blocks

    def _check_unknown_trials(self) -> Reasons:
        reasons = Reasons()
        treatments = {"failed": "counted as failed", "dropped": "left out"}
        for side, cases, unknown in (
            ("candidate", self._candidate, UNKNOWN_POLICY.candidate),
            ("baseline", self._baseline, UNKNOWN_POLICY.baseline),
        ):
            trials = [
                t for t in _drop_errored(_flatten(cases)) if t.case_id not in self._scored_only
            ]
            reasons += trial_checks.note_unknown_trials(side, trials, treatments[unknown])
        compared_baseline = {
            case_id: _drop_errored(baseline)
            for case_id, (baseline, candidate) in self._compared.items()
            if not all(trial.errored for trial in candidate) and case_id not in self._scored_only
        }
        min_trials = self._policy.min_trials
        return reasons + trial_checks.check_known_baseline(compared_baseline, min_trials)

    def _check_gated_trials(self, *, is_blocked: bool) -> Reasons:
        """Check for what the pass rates of these trials cannot show."""
        baseline, candidate = _flatten(self._gated_baseline), _flatten(self._gated_candidate)
        reasons = (
            trial_checks.check_setups(self._gated_baseline, self._gated_candidate)
            + trial_checks.check_crashes(baseline, candidate)
            + trial_checks.check_shared_runs(baseline, candidate)
            + trial_checks.check_missed_faults(self._gated_baseline, self._gated_candidate)
            + trial_checks.check_misconduct(baseline, candidate)
        )
        if self._pairs and not any(pair.baseline_passed for pair in self._pairs):
            reasons.notes.append("the baseline passed no trial, so no drop could show")
        reasons.notes += note_pooled_agents(baseline, "baseline")
        reasons.notes += note_pooled_agents(candidate, "candidate")
        # Beside a block, that nobody records costs is not worth a line.
        if not is_blocked or any(trial.cost_usd is not None for trial in self._list_all_trials()):
            reasons += trial_checks.note_unknown_costs(baseline, candidate)
        return reasons

    def _build_verdict(
        self, reasons: Reasons, statistics: SuiteStatistics, usage: UsageChanges
    ) -> Verdict:
        baseline, candidate = (
            [self._gated[pair.case_id][side] for pair in self._pairs] for side in (0, 1)
        )
        comparison = compare_outcomes(
            [[trial.outcome for trial in trials] for trials in baseline],
            [[trial.outcome for trial in trials] for trials in candidate],
            UNKNOWN_POLICY,
            quantile=compute_table_quantile,
        )
        rate = comparison.pass_rate
        cost, steps, latency = (
            None if rise.relative is None else _round(rise.relative, 3)
            for rise in (usage.cost, usage.steps, usage.latency)
        )
        by_code, by_layer = _report_causes(comparison, baseline, candidate)
        power = _estimate_power(statistics, self._policy)
        changes = map(_build_case_change, self._pairs, candidate)
        return Verdict(
            verdict=reasons.verdict,
            blocks=reasons.blocks,
            warnings=reasons.warnings,
            notes=[*reasons.notes, power.note] if self._pairs else reasons.notes,
            gated_cases=len(self._gated),
            quarantined=sorted(self._quarantine.active),
            missing_cases=self._missing,
            baseline=self._count_totals("baseline", self._gated_baseline, rate.baseline),
            candidate=self._count_totals("candidate", self._gated_candidate, rate.candidate),
            mean_delta=_round(rate.delta or 0),
            ci95=rate.interval and (_round(rate.interval[0]), _round(rate.interval[1])),
            mcnemar=replace(statistics.mcnemar, p_value=_round(statistics.mcnemar.p_value)),
            suite_z=_round(statistics.z),
            collapse_p=_round(statistics.collapse_p),
            scores=statistics.scores,
            cost_change=cost,
            steps_change=steps,
            latency_change=latency,
            power=power,
            by_code=by_code,
            by_layer=by_layer,
            cases=sorted(changes, key=lambda case: case.delta),
        )

    def _count_totals(self, side: str, cases: TrialsByCase, pass_rate: float | None) -> SideTotals:
        verdicts = Counter(trial.passed for trial in _flatten(cases))
        rate = None if pass_rate is None else _round(pass_rate)
        errored = self._errored.count(side)
        return SideTotals(verdicts.total(), verdicts[True], verdicts[None], rate, errored)


def _report_causes(
    comparison: OutcomeComparison, baseline: Sequence[Trials], candidate: Sequence[Trials]
) -> tuple[list[Cause], list[Cause]]:
    """Return the causes by code and by layer, rounded and with examples.

    Bare results get none, since a split whose only row is "unexplained" says nothing.
    """
    has_codes = any(trial.codes for trials in (*baseline, *candidate) for trial in trials)
    if not has_codes and all(trial.passed is not None for trials in candidate for trial in trials):
        return [], []

    def report(causes: list[Cause], key: Callable[[Failure], Failure]) -> list[Cause]:
        rounded = (
            Cause(c.name, c.layer, _round(c.baseline), _round(c.candidate), _round(c.delta))
            for c in causes
        )
        ranked = sorted(rounded, key=lambda cause: (-cause.delta, cause.name))
        return attach_examples(ranked, _choose_examples(baseline, candidate, key))

    return (
        report(comparison.by_code, lambda failure: failure),
        report(comparison.by_layer, generalize_to_layer),
    )


def _choose_examples(
    baseline: Sequence[Trials], candidate: Sequence[Trials], key: Callable[[Failure], Failure]
) -> dict[Failure, str | None]:
    """Choose a run for each cause, from a case in which it is new if there is one."""
    examples: dict[Failure, str | None] = {}
    for old, new in zip(baseline, candidate, strict=True):
        old_causes = {key(failure) for trial in old if (failure := trial.outcome)}
        for trial in reversed(new):
            if failure := trial.outcome:
                cause = key(failure)
                if cause not in old_causes or cause not in examples:
                    examples[cause] = trial.run_id
    return examples


def _build_case_change(pair: CasePair, candidate: Trials) -> CaseChange:
    code = run_id = None
    if pair.delta < 0:
        failures = [(failure[0], t.run_id) for t in candidate if (failure := t.outcome)]
        times = Counter(code for code, _ in failures)
        code, run_id = max(failures, key=lambda failure: times[failure[0]])
    return CaseChange(
        case_id=pair.case_id,
        baseline=_round(pair.baseline_rate, 3),
        candidate=_round(pair.candidate_rate, 3),
        delta=_round(pair.delta, 3),
        critical=pair.critical,
        baseline_passed=pair.baseline_passed,
        baseline_trials=pair.baseline_trials,
        candidate_passed=pair.candidate_passed,
        candidate_trials=pair.candidate_trials,
        code=None if code == UNEXPLAINED else code,
        run_id=run_id,
    )


def _estimate_power(statistics: SuiteStatistics, policy: GatePolicy) -> Power:
    target = policy.tolerance or DEFAULT_TOLERANCE
    drop, needed = statistics.estimate_power(target)
    found = f"a drop of {format_points(drop)} points" if drop < 1 else "no drop, however large,"
    note = (
        f"power: this suite of {pluralize(len(statistics.pairs), 'case')} finds {found} 80% of "
        f"the time; for {format_points(target)} points it needs about {pluralize(needed, 'case')}"
    )
    if not statistics.pairs:
        note = "power: no case has a pass rate"
    return Power(_round(drop), target, needed, note)


def _flatten(cases: TrialsByCase) -> list[Trial]:
    return [trial for trials in cases.values() for trial in trials]


def _drop_errored(trials: Trials) -> list[Trial]:
    return [trial for trial in trials if not trial.errored]


def _round(value: float, digits: int = 4) -> float:
    return round(value, digits) + 0.0  # the sum turns -0.0 into 0.0
