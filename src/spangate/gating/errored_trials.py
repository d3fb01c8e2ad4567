"""Trials that the infrastructure lost: is enough left to decide on, and could they hide a drop?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TypeAlias

from msgspec.structs import replace

from spangate.gating.statistics import SuiteStatistics, compute_statistics, pair_cases
from spangate.gating.thresholds import ALPHA, EPSILON, GatePolicy, apply_thresholds
from spangate.gating.trial_checks import Trials
from spangate.gating.trials import Trial
from spangate.gating.verdict_types import Reasons, format_names
from spangate.stats import fisher_p
from spangate.text import pluralize

# Takes a case's baseline and candidate trials, and returns them as they might have ended.
Scenario: TypeAlias = Callable[[Trials, Trials], tuple[Trials, Trials]]


def describe_errors(trials: Iterable[Trial]) -> str:
    """List the reasons why these trials errored, the commonest first."""
    reasons = Counter(trial.errored for trial in trials if trial.errored).most_common()
    return format_names([why if len(reasons) == 1 else f"{why} ({n:,})" for why, n in reasons])


def note_errored_trials(trials: Trials, side: str | None = None) -> list[str]:
    """Return the note that names the errored trials that were left out, if there are any."""
    if not (errored := [trial.name for trial in trials if trial.errored]):
        return []
    amount = pluralize(len(errored), f"errored {side} trial" if side else "errored trial")
    return [f"{amount} left out, {describe_errors(trials)}: {format_names(errored)}"]


class ErroredTrials:
    """Checks the errored and retried trials of the cases that a gate compares.

    An agent can raise a provider's error itself, so the gate also asks what the verdict would be
    if those trials had failed.
    """

    def __init__(self, cases: Mapping[str, tuple[Trials, Trials]], policy: GatePolicy) -> None:
        """Take the baseline's and the candidate's trials of each case, errored ones included."""
        self._cases, self._policy = cases, policy
        self._baseline = [trial for trials, _ in cases.values() for trial in trials]
        self._candidate = [trial for _, trials in cases.values() for trial in trials]
        self._sides = {"baseline": self._baseline, "candidate": self._candidate}
        self._lost_cases = [
            case_id
            for case_id, sides in cases.items()
            if any(all(trial.errored for trial in trials) for trials in sides)
        ]

    def count(self, side: str) -> int:
        """Return how many trials of a side errored."""
        return sum(bool(trial.errored) for trial in self._sides[side])

    def explain_too_few(self) -> str | None:
        """Return why too few trials are left for a verdict, or None if there are enough."""
        for side, trials in self._sides.items():
            if 2 * (errored := self.count(side)) > len(trials):
                total = pluralize(len(trials), "trial")
                return f"{errored:,} of the {side}'s {total} errored: {self._describe_errors()}"
        lost = self._lost_cases
        if lost and (
            any(trial.critical for name in lost for side in self._cases[name] for trial in side)
            or 2 * len(lost) > len(self._cases)
            or self._would_block(_fail_lost_cases)
        ):
            return (
                f"every trial of {format_names(lost)} errored on one side or both: "
                + self._describe_errors()
            )
        return None

    def check(self) -> Reasons:
        """Note each side's errored and retried trials, and warn if they may hide a difference."""
        reasons = Reasons()
        for side, trials in self._sides.items():
            reasons.notes += note_errored_trials(trials, side)
            if retried := [trial.name for trial in trials if trial.retried and not trial.errored]:
                amount = pluralize(len(retried), f"{side} trial")
                reasons.notes.append(
                    f"{amount} ran again after a provider's error: {format_names(retried)}"
                )
        if not reasons.notes:
            return reasons
        if self._lost_cases:
            reasons.warnings.append(
                f"not gated, as every trial of a side errored: {format_names(self._lost_cases)}"
            )
        if warning := self._explain_imbalance() or self._explain_hidden_drop():
            reasons.warnings.append(f"{warning}. Run both sides again once the provider recovers")
        return reasons

    def _describe_errors(self) -> str:
        return describe_errors([*self._baseline, *self._candidate])

    def _explain_imbalance(self) -> str | None:
        old_trials, new_trials = len(self._baseline), len(self._candidate)
        old, new = self.count("baseline"), self.count("candidate")
        two_sided_p = 2 * min(
            fisher_p(old, old_trials, new, new_trials), fisher_p(new, new_trials, old, old_trials)
        )
        if bool(old) != bool(new) or two_sided_p <= ALPHA:
            return (
                f"errored trials fall on one side: {new:,} of the candidate's and {old:,} of the "
                f"baseline's ({self._describe_errors()})"
            )
        old, new = _count_disrupted(self._baseline), _count_disrupted(self._candidate)
        if fisher_p(new, new_trials, old, old_trials) <= ALPHA:
            return (
                f"provider errors fall on one side: {new:,} of the candidate's trials and {old:,} "
                "of the baseline's had to be tried again"
            )
        return None

    def _explain_hidden_drop(self) -> str | None:
        drop = -self._simulate(_change_nothing).mean_delta
        worst = -self._simulate(_fail_errored).mean_delta
        grows_to_tolerance = worst > drop + EPSILON and worst >= self._policy.tolerance - EPSILON
        is_shared_outage = _count_disrupted(self._candidate) <= _count_disrupted(self._baseline)
        if grows_to_tolerance or self._would_block(
            partial(_fail_disrupted_candidate, is_shared_outage=is_shared_outage)
        ):
            return "had the trials that met a provider's error failed, the candidate would be worse"
        return None

    def _would_block(self, scenario: Scenario) -> bool:
        """Return whether the gate would block in this scenario, although it does not now."""
        now, then = (
            apply_thresholds(self._simulate(each), self._policy)
            for each in (_change_nothing, scenario)
        )
        return bool(then.blocks and not now.blocks)

    def _simulate(self, scenario: Scenario) -> SuiteStatistics:
        return compute_statistics(pair_cases(scenario(*sides) for sides in self._cases.values()))


def _change_nothing(baseline: Trials, candidate: Trials) -> tuple[Trials, Trials]:
    return baseline, candidate


def _fail_errored(baseline: Trials, candidate: Trials) -> tuple[Trials, Trials]:
    """Count every errored trial as failed, on both sides."""
    old, new = ([_fail(t) if t.errored else t for t in side] for side in (baseline, candidate))
    return old, new


def _fail_lost_cases(baseline: Trials, candidate: Trials) -> tuple[Trials, Trials]:
    """Count the candidate's trials as failed if all of them errored."""
    is_lost = all(trial.errored for trial in candidate)
    return baseline, [*map(_fail, candidate)] if is_lost else candidate


def _fail_disrupted_candidate(
    baseline: Trials, candidate: Trials, *, is_shared_outage: bool
) -> tuple[Trials, Trials]:
    """Count the candidate's errored and retried trials as failed.

    In an outage that both sides shared, as many as the baseline had in this case are excused.
    """
    disrupted = [trial for trial in candidate if _is_disrupted(trial)]
    others = [trial for trial in candidate if not _is_disrupted(trial)]
    excused = _count_disrupted(baseline) if is_shared_outage else 0
    return baseline, [*others, *disrupted[:excused], *map(_fail, disrupted[excused:])]


def _fail(trial: Trial) -> Trial:
    return replace(trial, passed=False, errored=None)


def _is_disrupted(trial: Trial) -> bool:
    return trial.retried or bool(trial.errored)


def _count_disrupted(trials: Trials) -> int:
    return sum(map(_is_disrupted, trials))
