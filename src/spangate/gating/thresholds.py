"""The gate's thresholds: which statistics block, which warn, and the sentence for each.

docs/statistics.md explains the tests, and gives their simulated error rates.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from math import ceil, inf
from typing import Final

from msgspec import Struct, field

from spangate.errors import InputError
from spangate.gating.quarantine import QuarantineEntry
from spangate.gating.statistics import SuiteStatistics
from spangate.gating.verdict_types import Reasons, format_names
from spangate.text import format_points, pluralize

DEFAULT_TOLERANCE: Final = 0.02
DEFAULT_MAX_COST_INCREASE: Final = 0.20
DEFAULT_MIN_TRIALS: Final = 3

ALPHA: Final = 0.05
BLOCKING_Z: Final = 1.8
EPSILON: Final = 1e-9  # so that float error never decides a value that equals its limit

_MIN_Z_WITH_MCNEMAR: Final = 1.28  # McNemar's test blocks only if the mean agrees this far
_MIN_CHANGED_CASES: Final = 5  # for the interval to block
_MIN_CASES_TO_PASS: Final = 10
_CONCLUSIVE_Z: Final = 2.8  # for a two-sided test at 5% with 80% power
_BLOCKING_COLLAPSE_P: Final = 0.015
_WARNING_COLLAPSE_P: Final = 0.2
_STRONG_DROP_P: Final = 0.005  # of Fisher's test on one case
_MIN_STRONG_DROPS: Final = 3  # to block whatever the collapse test's p is


class GatePolicy(Struct, frozen=True, kw_only=True):
    """The thresholds that the user can set, and the quarantine."""

    tolerance: float = DEFAULT_TOLERANCE  # the mean drop that warns, though it may be noise
    max_cost_increase: float = DEFAULT_MAX_COST_INCREASE
    min_trials: int = DEFAULT_MIN_TRIALS
    allow_missing: bool = False
    quarantine: Sequence[QuarantineEntry] = ()
    today: date = field(default_factory=date.today)

    def __post_init__(self) -> None:
        # The negations also refuse NaN, which would switch a warning off.
        if not 0 <= self.tolerance <= 1:
            raise InputError("--tolerance must be from 0 to 1", remedy="For 2 points, give 0.02")
        if not self.max_cost_increase > -1:
            raise InputError("--max-cost-increase must be above -1", remedy="For 20%, give 0.2")
        if self.min_trials < 1:
            raise InputError("--min-trials must be 1 or more")


def apply_thresholds(statistics: SuiteStatistics, policy: GatePolicy) -> Reasons:
    """Apply every test, to trials whose number was fixed beforehand."""
    return (
        _check_mean_drop(statistics, policy)
        + _check_collapse(statistics)
        + apply_common_thresholds(statistics, policy)
    )


def apply_common_thresholds(statistics: SuiteStatistics, policy: GatePolicy) -> Reasons:
    """Apply the tests that the adaptive gate shares: critical cases, cost and the suite's size."""
    reasons = _check_critical_cases(statistics) + _check_cost(statistics, policy)
    if (cases := len(statistics.pairs)) < _MIN_CASES_TO_PASS:
        reasons.warnings.append(
            f"only {pluralize(cases, 'gated case')}; "
            f"under {_MIN_CASES_TO_PASS} are too few to call a pass"
        )
    return reasons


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
    if z >= BLOCKING_Z - EPSILON:
        return block_for_drop(statistics, f"z = {z:.2f}; {BLOCKING_Z} blocks")
    if is_interval_negative and changed >= _MIN_CHANGED_CASES:
        return block_for_drop(statistics, "the whole 95% interval is below zero")
    if has_many_flips and z >= _MIN_Z_WITH_MCNEMAR:
        return block_for_drop(statistics, flips)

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
    if p <= _BLOCKING_COLLAPSE_P:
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


def _check_critical_cases(statistics: SuiteStatistics) -> Reasons:
    regressed = [
        pair
        for pair in statistics.pairs
        if pair.critical and pair.delta < 0 and (pair.baseline_rate == 1 or pair.fisher_p <= ALPHA)
    ]
    block = (
        f"critical case regressed: {format_names(regressed)}. This rule is stricter than the 5% "
        "of the other tests: one critical case that is 95% reliable blocks 17.5% of unchanged "
        "runs of 5 trials"
    )
    return Reasons(blocks=[block] if regressed else [])


def _check_cost(statistics: SuiteStatistics, policy: GatePolicy) -> Reasons:
    change, limit = statistics.cost_change, policy.max_cost_increase
    if change is not None:
        warning = f"cost per case rose {change:.1%}, over the {limit:.1%} limit"
        return Reasons(warnings=[warning] if change > limit + EPSILON else [])
    costs = [pair.candidate_cost or 0 for pair in statistics.pairs if pair.baseline_cost == 0]
    if any(costs) and limit < inf:
        return Reasons(warnings=[f"cost per case rose from $0 to ${sum(costs) / len(costs):.4g}"])
    return Reasons()


def _describe_drop(statistics: SuiteStatistics) -> str:
    return f"the pass rate fell {format_points(-statistics.mean_delta)} points"
