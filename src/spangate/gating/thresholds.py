"""The gate's thresholds: which statistics block, which warn, and the sentence for each.

docs/statistics.md explains the tests, and gives their simulated error rates.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date
from math import ceil
from typing import Final

from msgspec import Struct, field

from spangate.errors import InputError
from spangate.gating.quarantine import QuarantineEntry
from spangate.gating.statistics import CasePair, SuiteStatistics
from spangate.gating.verdict_types import Reasons, format_names
from spangate.results.comparison import ScoreChange
from spangate.text import format_points, format_significant, pluralize

DEFAULT_TOLERANCE: Final = 0.02
DEFAULT_MAX_INCREASE: Final = 0.20  # in cost, steps or latency
DEFAULT_MIN_TRIALS: Final = 3

ALPHA: Final = 0.05
BLOCKING_Z: Final = 1.8
EPSILON: Final = 1e-9  # so that float error never decides a value that equals its limit

_MIN_Z_WITH_MCNEMAR: Final = 1.28  # McNemar's test blocks only if the mean agrees this far
_MIN_CHANGED_CASES: Final = 5  # for the interval to block
_CONCLUSIVE_Z: Final = 2.8  # for a two-sided test at 5% with 80% power
_BLOCKING_COLLAPSE_P: Final = 0.015
_WARNING_COLLAPSE_P: Final = 0.2
_STRONG_DROP_P: Final = 0.005  # of Fisher's test on one case
_MIN_STRONG_DROPS: Final = 3  # to block whatever the collapse test's p is

# Where pass rates and scores both vary, their tests share the false blocks that are allowed.
_BLOCKING_Z_WITH_SCORES: Final = 2.1
_BLOCKING_COLLAPSE_P_WITH_SCORES: Final = 0.0075
_BLOCKING_SCORE_P: Final = 0.015  # for all scores together
_WARNING_SCORE_P: Final = 0.1
_WARNING_SCORE_P_BY_TRIAL: Final = 0.01


class GatePolicy(Struct, frozen=True, kw_only=True):
    """The thresholds that the user can set, and the quarantine."""

    tolerance: float = DEFAULT_TOLERANCE  # the mean drop that warns, though it may be noise
    min_score_drop: Mapping[str, float] = {}  # by score, the smallest worsening that matters
    max_cost_increase: float = DEFAULT_MAX_INCREASE
    max_steps_increase: float = DEFAULT_MAX_INCREASE
    max_latency_increase: float = DEFAULT_MAX_INCREASE
    min_trials: int = DEFAULT_MIN_TRIALS
    allow_missing: bool = False
    quarantine: Sequence[QuarantineEntry] = ()
    today: date = field(default_factory=date.today)

    def __post_init__(self) -> None:
        # The negations also refuse NaN, which would switch a warning off.
        if not 0 <= self.tolerance <= 1:
            raise InputError("--tolerance must be from 0 to 1", remedy="For 2 points, give 0.02")
        if not all(amount >= 0 for amount in self.min_score_drop.values()):
            raise InputError("--min-score-drop must be 0 or more", remedy="Write it as NAME=0.05")
        for name, limit in (
            ("cost", self.max_cost_increase),
            ("steps", self.max_steps_increase),
            ("latency", self.max_latency_increase),
        ):
            if not limit > -1:
                problem = f"--max-{name}-increase must be above -1"
                raise InputError(problem, remedy="For 20%, give 0.2")
        if self.min_trials < 1:
            raise InputError("--min-trials must be 1 or more")


def apply_thresholds(statistics: SuiteStatistics, policy: GatePolicy) -> Reasons:
    """Apply every test, to trials whose number was fixed beforehand."""
    return (
        _check_mean_drop(statistics, policy)
        + _check_collapse(statistics)
        + _check_critical_cases(statistics)
        + check_scores(statistics, policy, _BLOCKING_SCORE_P)
    )


def block_for_drop(statistics: SuiteStatistics, evidence: str) -> Reasons:
    """Return the block for a significant drop, which `evidence` shows."""
    return Reasons(blocks=[f"significant drop: {_describe_drop(statistics)} ({evidence})"])


def check_tolerance(statistics: SuiteStatistics, policy: GatePolicy) -> Reasons:
    """Warn of a drop that reaches the tolerance."""
    drop = -statistics.mean_delta
    if drop < EPSILON or drop < policy.tolerance - EPSILON:
        return Reasons()
    warning = (
        f"{_describe_drop(statistics)}, which may be noise but reaches the tolerance of "
        f"{format_points(policy.tolerance)} points"
    )
    if (needed := ceil((_CONCLUSIVE_Z * statistics.sd / drop) ** 2)) > len(statistics.pairs):
        warning += f"; about {needed:,} cases would settle it"
    return Reasons(warnings=[warning])


def check_scores(statistics: SuiteStatistics, policy: GatePolicy, blocking_p: float) -> Reasons:
    """Block for each score that got worse at `blocking_p`, and warn of those that may have."""
    if not statistics.has_varying_passes:
        blocking_p *= 2  # the share that the pass rate cannot use
    reasons = Reasons()
    for name, score in statistics.scores.items():
        change, chance = _describe_score(name, score), f"p = {score.p_worse:.4f}"
        cases = f"most in {format_names(score.worst_cases)}"
        if is_in_doubt(score):
            if abs(score.delta) < (smallest := policy.min_score_drop.get(name, 0)) * (1 - EPSILON):
                reasons.notes.append(f"{change}, by less than the {smallest:g} that matters")
            elif score.p_worse <= blocking_p:
                reasons.blocks.append(f"{change} ({chance}; {blocking_p:g} blocks), {cases}")
            else:
                reasons.warnings.append(f"{change}, which may be noise ({chance}), {cases}")
        elif score.p_value <= ALPHA:
            reasons.notes.append(f"significant improvement: {change}")
    return reasons


def is_in_doubt(score: ScoreChange) -> bool:
    """Return whether a score looks too much worse to pass, overall or in a few cases."""
    is_worse = score.delta < 0 if score.higher_is_better else score.delta > 0
    return is_worse and (
        score.p_worse <= _WARNING_SCORE_P or score.p_worse_by_trial <= _WARNING_SCORE_P_BY_TRIAL
    )


def format_score_change(score: ScoreChange) -> str:
    """Return a score's change with its interval: "-0.100, 95% interval -0.150 to -0.050"."""
    delta, *ends = (
        format_significant(each, "+") for each in (score.delta, *(score.interval or ()))
    )
    return f"{delta}, 95% interval {' to '.join(ends)}" if ends else delta


def _check_mean_drop(statistics: SuiteStatistics, policy: GatePolicy) -> Reasons:
    """Look for a small drop in many cases: by z, by the interval and by McNemar's test."""
    z, interval, mcnemar = statistics.z, statistics.ci95, statistics.mcnemar
    is_interval_negative = interval is not None and interval[1] < 0
    changed = sum(pair.delta != 0 for pair in statistics.pairs)
    # With unequal counts a case's majority flips more easily on one side, which biases McNemar.
    has_many_flips = mcnemar.p_value < ALPHA and statistics.has_equal_trials
    flips = (
        f"{mcnemar.pass_to_fail} cases went from passing to failing and "
        f"{mcnemar.fail_to_pass} the other way"
    )
    limit = _BLOCKING_Z_WITH_SCORES if statistics.has_varying_scores else BLOCKING_Z
    evidence = None
    if z >= BLOCKING_Z - EPSILON:
        evidence = f"z = {z:.2f}; {limit} blocks"
    elif is_interval_negative and changed >= _MIN_CHANGED_CASES:
        evidence = "the whole 95% interval is below zero"
    elif has_many_flips and z >= _MIN_Z_WITH_MCNEMAR:
        evidence = flips
    if evidence and statistics.has_varying_scores and z < limit - EPSILON:
        chance = f"z = {z:.2f}; beside scores, {limit} blocks"
        return Reasons(warnings=[f"{_describe_drop(statistics)}, which may be noise ({chance})"])
    if evidence:
        return block_for_drop(statistics, evidence)

    reasons = check_tolerance(statistics, policy)
    if is_interval_negative:
        reasons.warnings.append(
            f"the 95% interval is below zero, but only {pluralize(changed, 'case')} changed"
        )
    if has_many_flips:
        reasons.warnings.append(f"{flips}, though the mean does not show a clear drop")
    if interval and interval[0] > 0 and z <= -BLOCKING_Z:
        rise = format_points(statistics.mean_delta)
        reasons.notes.append(f"significant improvement: the pass rate rose {rise} points")
    return reasons


def _check_collapse(statistics: SuiteStatistics) -> Reasons:
    """Look for a large drop in a few cases."""
    collapsed, p = statistics.collapsed, statistics.collapse_p
    cases, names = pluralize(len(collapsed), "case"), format_names(collapsed)
    chance = "p < 0.0001" if p < 0.0001 else f"p = {p:.4f}"
    is_shared = statistics.has_varying_scores
    if p <= (_BLOCKING_COLLAPSE_P_WITH_SCORES if is_shared else _BLOCKING_COLLAPSE_P):
        return Reasons(blocks=[f"{cases} collapsed ({chance}): {names}"])
    # If no other case varies, a high correlation cannot be ruled out, and it would explain even
    # three cases going from 5/5 to 0/5. But a correlation that high would make some cases rise.
    strong_drops = sum(pair.fisher_p <= _STRONG_DROP_P or pair.is_dead for pair in collapsed)
    if strong_drops >= _MIN_STRONG_DROPS and all(pair.delta <= 0 for pair in statistics.pairs):
        return Reasons(blocks=[f"{cases} collapsed and none rose: {names}"])
    if p <= _WARNING_COLLAPSE_P or any(pair.fisher_p <= _STRONG_DROP_P for pair in collapsed):
        warning = f"{cases} may have collapsed ({chance}). Re-run on both sides: {names}"
        return Reasons(warnings=[warning])
    return Reasons()


def find_regressed_critical_cases(statistics: SuiteStatistics) -> list[CasePair]:
    """Return the critical cases that failed after a perfect baseline, or fell significantly."""
    return [
        pair
        for pair in statistics.pairs
        if pair.critical and pair.delta < 0 and (pair.baseline_rate == 1 or pair.fisher_p <= ALPHA)
    ]


def _check_critical_cases(statistics: SuiteStatistics) -> Reasons:
    regressed = find_regressed_critical_cases(statistics)
    block = (
        f"critical case regressed: {format_names(regressed)}. This rule is stricter than the 5% "
        "of the other tests: one critical case that is 95% reliable blocks 17.5% of unchanged "
        "runs of 5 trials"
    )
    return Reasons(blocks=[block] if regressed else [])


def _describe_score(name: str, score: ScoreChange) -> str:
    before, after = map(format_significant, (score.baseline, score.candidate))
    subject = f"score `{name}`" + ("" if score.higher_is_better else " (lower is better)")
    verb = "fell" if score.delta < 0 else "rose"
    return f"{subject} {verb} from {before} to {after}: {format_score_change(score)}"


def _describe_drop(statistics: SuiteStatistics) -> str:
    return f"the pass rate fell {format_points(-statistics.mean_delta)} points"
