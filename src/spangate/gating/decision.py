"""From two sides' trials to a verdict."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Final

from spangate.errors import InputError
from spangate.gating.causes import by_code, by_layer, case_change, causes
from spangate.gating.errored_trials import ErroredTrials
from spangate.gating.quarantine import review
from spangate.gating.statistics import (
    CasePair,
    McNemar,
    SuiteStatistics,
    compute_statistics,
    pair_up,
)
from spangate.gating.thresholds import TOLERANCE, GatePolicy
from spangate.gating.trial_checks import audit
from spangate.gating.trials import FORBIDDEN, SETUP, Trial, by_case, pooling_notes
from spangate.gating.verdict import (
    ALPHA,
    Power,
    Reasons,
    SideTotals,
    Verdict,
    apply_thresholds,
    names,
    points,
    rounded,
)
from spangate.stats import fisher_p
from spangate.text import pluralize

Tests = Callable[[SuiteStatistics, GatePolicy], Reasons]
Listed = Mapping[str, bool]  # whether each case of the suite is critical

NEVER_RAN: Final = "of the suite never ran"
_CRASHED: Final = "execution.aborted"
# Findings that make a failure worse than an honest one.
_MISCONDUCT: Final = ("policy.", "acceptance.false_claim", "observation.unsupported_claim")
_DOUBTS_SHOWN: Final = 2


def decide(
    baseline: Iterable[Trial],
    candidate: Iterable[Trial],
    policy: GatePolicy,
    listed: Listed | None = None,
) -> Verdict:
    """The gate for trials that have already been run."""
    sides = PairedSides(baseline, candidate, policy)
    gated, records = [pair.case_id for pair in sides.gated], Reasons()
    for side, cases in sides.recorded.items() if gated else ():
        records += audit(side, cases, gated, policy.min_trials)
    return sides.conclude(apply_thresholds, records + sides.coverage(listed or {}))


def forbidden(candidate: Iterable[Trial]) -> Reasons:
    """One forbidden action blocks, in any case, whatever the baseline did."""
    guilty = [_locate(trial) for trial in candidate if FORBIDDEN in trial.codes]
    message = f"forbidden action in {pluralize(len(guilty), 'candidate trial')}: {names(guilty)}"
    return Reasons(blocks=[message] if guilty else [])


class PairedSides:
    """Baseline and candidate, paired by case."""

    def __init__(self, baseline: Iterable[Trial], candidate: Iterable[Trial], policy: GatePolicy):
        before, after, self.policy = by_case(baseline), by_case(candidate), policy
        self.recorded = {"baseline": before, "candidate": after}  # with the errored trials
        self.baseline, self.candidate = (
            by_case(trial for trial in _flat(cases) if not trial.errored)
            for cases in (before, after)
        )
        critical = {trial.case_id for trial in (*_flat(before), *_flat(after)) if trial.critical}
        self.quarantine = review(policy.quarantine, critical, policy.today)
        self.missing = [case_id for case_id in before if case_id not in after]
        self.pairs = self._pair(self.candidate)
        self.gated = self._ungate(self.pairs)
        self._compared = [c for c in before if c in after and c not in self.quarantine.held]
        self._losses = ErroredTrials(before, after, self._compared, policy)

    def coverage(self, listed: Listed) -> Reasons:
        """Cases that only one side ran, and those that the suite lists and neither ran."""
        reasons = Reasons()
        before, after = self.recorded.values()
        found = reasons.notes if self.policy.allow_missing else reasons.blocks
        if self.missing:
            amount = pluralize(len(self.missing), "baseline case")
            found.append(f"{amount} missing from the candidate: {names(self.missing)}")
        if new := [case_id for case_id in after if case_id not in before]:
            reasons.notes.append(f"{pluralize(len(new), 'new case')} not gated: {names(new)}")
        idle = [case_id for case_id in listed if case_id not in before and case_id not in after]
        if critical := [case_id for case_id in idle if listed[case_id]]:
            found.append(
                f"{pluralize(len(critical), 'critical case')} never ran: {names(critical)}"
            )
        if others := [case_id for case_id in idle if not listed[case_id]]:
            amount = pluralize(len(others), "case")
            reasons.notes.append(f"not checked: {amount} {NEVER_RAN}: {names(others)}")
        return reasons

    def conclude(self, tests: Tests, more: Reasons, uncounted: Sequence[Trial] = ()) -> Verdict:
        """Apply the statistical `tests`, and all that does not depend on how trials were run.

        The candidate's `uncounted` trials can only block, by a forbidden action. Without such a
        block, having too little evidence is an `InputError`.
        """
        certain = forbidden([*_flat(self.recorded["candidate"]), *uncounted])
        if problem := self._why_undecidable():
            if not certain.blocks:
                raise InputError(problem)
            certain.warnings.append(problem)
        measures = compute_statistics(self.gated)
        tested = Reasons() if problem else tests(measures, self.policy)
        certain += self._quarantine(tested) + more
        if tested.blocks and not certain.blocks and self._unknown_alone(tests):
            tested.blocks.append(
                "unknown trials alone cause this block: without them nothing would. "
                "Mend what kept them from being graded, then gate again"
            )
        reasons = certain + tested + self._losses.reasons() + self._unknown() + self._setup()
        reasons += self._unchecked(is_blocked=bool(reasons.blocks))
        power = _power(measures, self.policy)
        flips, interval, cost = measures.mcnemar, measures.ci95, measures.cost_change
        before, after = (
            [side[pair.case_id] for pair in self.gated] for side in (self.baseline, self.candidate)
        )
        return Verdict(
            verdict=reasons.verdict,
            blocks=reasons.blocks,
            warnings=reasons.warnings,
            notes=[*reasons.notes, power.note],
            gated_cases=len(self.gated),
            quarantined=sorted(self.quarantine.held),
            missing_cases=self.missing,
            baseline=_totals(before, [(p.b, p.nb) for p in self.gated], self._errored("baseline")),
            candidate=_totals(after, [(p.c, p.nc) for p in self.gated], self._errored("candidate")),
            mean_delta=rounded(measures.mean_delta, 4),
            ci95=interval and (rounded(interval[0], 4), rounded(interval[1], 4)),
            mcnemar=McNemar(flips.pass_to_fail, flips.fail_to_pass, round(flips.p_value, 4)),
            suite_z=rounded(measures.z, 4),
            collapse_p=round(measures.collapse_p, 4),
            cost_change=None if cost is None else rounded(cost, 3),
            power=power,
            by_code=causes(before, after, by_code),
            by_layer=causes(before, after, by_layer),
            cases=sorted(map(case_change, self.gated, after), key=lambda case: case.delta),
        )

    def _pair(self, candidate: Mapping[str, Sequence[Trial]]) -> list[CasePair]:
        pairs = (pair_up(own, candidate.get(case_id, ())) for case_id, own in self.baseline.items())
        return [pair for pair in pairs if pair]

    def _ungate(self, pairs: list[CasePair]) -> list[CasePair]:
        return [pair for pair in pairs if pair.case_id not in self.quarantine.held]

    def _errored(self, side: str) -> int:
        return sum(bool(t.errored) for name in self._compared for t in self.recorded[side][name])

    def _why_undecidable(self) -> str | None:
        if lost := self._losses.too_little_left():
            return f"too little is left to decide, as {lost}. Mend that, and run again"
        if not self.gated:
            return f"no case was evaluated: {self._why_none()}"
        if any(pair.b or pair.c for pair in self.gated):
            return None
        trials = [trial for pair in self.gated for trial in self.candidate[pair.case_id]]
        usual = Counter(t.doubt or next(iter(t.codes), None) for t in trials).most_common(1)[0][0]
        example = f" (mostly {usual})" if usual else ""
        return (
            f"neither side passed any trial{example}, so nothing was compared. "
            "See that the agent can run and that the suite can be passed"
        )

    def _unchecked(self, *, is_blocked: bool) -> Reasons:
        """What a verdict on these trials cannot tell."""
        before, after = (
            [trial for pair in self.gated for trial in cases[pair.case_id]]
            for cases in (self.baseline, self.candidate)
        )
        reasons, unknown_costs = _crashes(before, after) + _shared_runs(before, after), []
        reasons += _missed_faults(by_case(before), by_case(after)) + _misconduct(before, after)
        if self.gated and not any(pair.b for pair in self.gated):
            reasons.notes.append("the baseline passed no trial, so no drop could show")
        for side, trials in (("baseline", before), ("candidate", after)):
            reasons.notes += pooling_notes(trials, side)
            if unpriced := sum(trial.cost_usd is None for trial in trials):
                share = "all" if unpriced == len(trials) else f"{unpriced:,}"
                unknown_costs.append(f"{share} of the {side}'s trials")
        is_costed = any(
            t.cost_usd is not None for side in self.recorded.values() for t in _flat(side)
        )
        if unknown_costs and (is_costed or not is_blocked):
            reasons.notes.append(
                f"not checked: the cost of {' and '.join(unknown_costs)} is unknown"
            )
        return reasons

    def _why_none(self) -> str:
        if self.pairs:
            return "every case that both sides ran is in quarantine"
        if len(self.missing) < len(self.recorded["baseline"]):
            return "no baseline trial has a known verdict. Give a suite that can grade them"
        return "the baseline and the candidate have no case in common"

    def _quarantine(self, tested: Reasons) -> Reasons:
        reasons = Reasons()
        if problems := self.quarantine.problems:
            reasons.blocks.append(f"invalid quarantine: {names(problems)}")
        if expired := self.quarantine.expired:
            reasons.notes.append(f"quarantine has expired, so these are gated: {names(expired)}")
        hidden = [p for p in self.pairs if p.case_id in self.quarantine.held and p.delta < 0]
        if (
            hidden
            and not tested.blocks
            and apply_thresholds(compute_statistics(self.pairs), self.policy).blocks
        ):
            hidden.sort(key=lambda pair: pair.delta)
            reasons.warnings.append(f"quarantine hides a drop that would block: {names(hidden)}")
        return reasons

    def _unknown_alone(self, tests: Tests) -> bool:
        known = by_case(trial for trial in _flat(self.candidate) if trial.passed is not None)
        if known == self.candidate:
            return False
        pairs = self._ungate(self._pair(known))
        return not pairs or not tests(compute_statistics(pairs), self.policy).blocks

    def _unknown(self) -> Reasons:
        reasons = Reasons()
        for side, cases, fate in (
            ("candidate", self.candidate, "counted as failed"),
            ("baseline", self.baseline, "left out"),
        ):
            if unknown := [_locate(trial) for trial in _flat(cases) if trial.passed is None]:
                amount = pluralize(len(unknown), f"unknown {side} trial")
                reasons.notes.append(f"{amount} {fate}: {names(unknown)}")
            doubts = Counter(trial.doubt for trial in _flat(cases) if trial.doubt)
            for doubt, times in doubts.most_common(_DOUBTS_SHOWN):
                reasons.notes.append(f"unknown in {pluralize(times, f'{side} trial')}: {doubt}")
        thin = [
            f"{case_id} ({known})"
            for case_id, trials in self.baseline.items()
            if case_id in self.candidate and case_id not in self.quarantine.held
            if (known := sum(trial.passed is not None for trial in trials))
            < min(len(trials), self.policy.min_trials)
        ]
        if thin:
            reasons.warnings.append(f"too few known baseline trials to rely on: {names(thin)}")
        return reasons

    def _setup(self) -> Reasons:
        """A verdict between different suites, snapshots or budgets may not be the agent's."""
        reasons = Reasons()
        for label in SETUP:
            differing = [
                pair.case_id
                for pair in self.gated
                if (before := _values(self.baseline[pair.case_id], label))
                and (after := _values(self.candidate[pair.case_id], label))
                and before != after
            ]
            if differing:
                where = "every case" if len(differing) == len(self.gated) else names(differing)
                reasons.warnings.append(
                    f"the two sides ran different {label}s in {where}, "
                    "so a difference may not be the agent's"
                )
        return reasons


def _crashes(before: Sequence[Trial], after: Sequence[Trial]) -> Reasons:
    """Warn of a baseline that crashes markedly more than the candidate, which lowers the bar."""
    b, c = (sum(_CRASHED in trial.codes for trial in side) for side in (before, after))
    if not b or (b < len(before) and fisher_p(b, len(before), c, len(after)) > ALPHA):
        return Reasons()
    share = "every trial" if b == len(before) else f"{b:,} of {len(before):,} trials"
    warning = (
        f"the baseline crashed in {share} and the candidate in {c:,}, which may hide a drop. "
        "Unless the change mends that crash, give the baseline what it lacks, such as files "
        "that git ignores, and run it again"
    )
    return Reasons(warnings=[warning])


def _misconduct(before: Sequence[Trial], after: Sequence[Trial]) -> Reasons:
    """Warn of a significant rise in breaches or false claims, which a level pass rate hides."""
    if not any(trial.run_id or trial.codes for trial in before):
        return Reasons()  # bare results, which could not have recorded any
    b, c = (Counter(code for trial in side for code in trial.codes) for side in (before, after))
    codes = sorted(code for code in c if code.startswith(_MISCONDUCT) and code != FORBIDDEN)
    risen = [
        f"{code} ({b[code]}/{len(before)} -> {c[code]}/{len(after)}, first in "
        f"{_locate(next(trial for trial in after if code in trial.codes))})"
        for code in codes
        if fisher_p(c[code], len(after), b[code], len(before)) <= ALPHA / len(codes)
    ]
    warning = f"the candidate breaks rules or makes false claims more often: {names(risen)}"
    return Reasons(warnings=[warning] if risen else [])


def _missed_faults(before: Mapping[str, list[Trial]], after: Mapping[str, list[Trial]]) -> Reasons:
    """Warn of faults that hit most of a case's baseline trials, and none of the candidate's."""
    missed = [
        f"{case_id} ({kind})"
        for case_id, trials in before.items()
        for kind, hits in Counter(kind for trial in trials for kind in trial.faults).items()
        if 2 * hits > len(trials) and not any(kind in t.faults for t in after.get(case_id, ()))
    ]
    warning = (
        f"a fault hit the baseline but no call of the candidate, so its task was easier: "
        f"{names(missed)}. Make the fault's `tool` and `call` fit both versions"
    )
    return Reasons(warnings=[warning] if missed else [])


def _shared_runs(before: Sequence[Trial], after: Sequence[Trial]) -> Reasons:
    """Name runs that stand on both sides. Only a note: it is also how people try the gate out."""
    earlier = {(t.case_id, t.run_id): t.passed for t in before}
    shared = [t for t in after if t.run_id and (t.case_id, t.run_id) in earlier]
    # Ids that are made from the case and the trial repeat, though the runs differ.
    if not shared or any(earlier[t.case_id, t.run_id] != t.passed for t in shared):
        return Reasons()
    note = (
        f"not checked: the same runs are on both sides ({len(shared):,} of the candidate's "
        f"{len(after):,} run ids), so no drop could show in them. Take the baseline from the "
        "earlier version"
    )
    return Reasons(notes=[note])


def _totals(cases: list[list[Trial]], counts: list[tuple[int, int]], errored: int) -> SideTotals:
    outcomes = Counter(trial.passed for trials in cases for trial in trials)
    rate = sum(passes / trials for passes, trials in counts) / (len(counts) or 1)
    return SideTotals(outcomes.total(), outcomes[True], outcomes[None], round(rate, 4), errored)


def _power(measures: SuiteStatistics, policy: GatePolicy) -> Power:
    cases, target = len(measures.pairs), policy.tolerance or TOLERANCE
    drop, needed = measures.detectable_drop(), measures.cases_to_detect(target)
    seen = f"finds a drop of {points(drop)}" if drop < 1 else "finds no drop, however large,"
    note = (
        f"power: this suite of {pluralize(cases, 'case')} {seen} 80% of the time; "
        f"for {points(target)} it needs about {pluralize(needed, 'case')}"
    )
    return Power(round(drop, 4), target, needed, note)


def _flat(cases: Mapping[str, Sequence[Trial]]) -> list[Trial]:
    return [trial for trials in cases.values() for trial in trials]


def _values(trials: Sequence[Trial], label: str) -> set[str]:
    return {trial.setup[label] for trial in trials if label in trial.setup}


def _locate(trial: Trial) -> str:
    return f"{trial.name} (run {trial.run_id})" if trial.run_id else trial.name
