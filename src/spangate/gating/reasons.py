"""The decision on counts: which measures block, which warn, and in what words."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, inf
from typing import Final, Literal

from msgspec import Struct

from spangate.gating.measures import Measures
from spangate.gating.policy import Policy
from spangate.words import count

Word = Literal["PASS", "WARN", "BLOCK"]

BLOCKING_Z: Final = 1.8
AGREEING_Z: Final = 1.28
BLOCKING_COLLAPSE_P: Final = 0.015
WARNING_COLLAPSE_P: Final = 0.2
STARK_P: Final = 0.005
STARK_CASES: Final = 3
ALPHA: Final = 0.05
CHANGED_FOR_INTERVAL: Final = 5
ENOUGH_CASES: Final = 10
SLACK: Final = 1e-9  # so that float error never decides a value that equals its limit
NAMED: Final = 5
NAMES_WIDTH: Final = 240


class Reasons(Struct):
    blocks: list[str] = []
    warnings: list[str] = []
    notes: list[str] = []

    def __add__(self, other: Reasons) -> Reasons:
        return Reasons(
            self.blocks + other.blocks, self.warnings + other.warnings, self.notes + other.notes
        )

    @property
    def verdict(self) -> Word:
        return "BLOCK" if self.blocks else "WARN" if self.warnings else "PASS"


def judge(measures: Measures, policy: Policy) -> Reasons:
    """Decide on trials whose number was fixed beforehand."""
    reasons = _suite_test(measures, policy) + _collapse_test(measures)
    return reasons + standing_reasons(measures, policy)


def standing_reasons(measures: Measures, policy: Policy) -> Reasons:
    """What holds however the number of trials was chosen: critical cases, cost and size."""
    reasons = Reasons()
    critical = [
        pair
        for pair in measures.pairs
        if pair.critical and pair.delta < 0 and (pair.b == pair.nb or pair.fisher_p <= ALPHA)
    ]
    if critical:
        reasons.blocks.append(
            f"critical case regressed: {names(critical)}. This rule is stricter than the 5% of "
            "the other tests: one critical case that is 95% reliable blocks 17.5% of unchanged "
            "runs of 5 trials"
        )
    change = measures.cost_change
    if change is not None and change > policy.max_cost_increase + SLACK:
        reasons.warnings.append(
            f"cost per case rose {change:.1%}, over the {policy.max_cost_increase:.1%} limit"
        )
    costs = [p.candidate_cost or 0 for p in measures.pairs if p.baseline_cost == 0]
    if change is None and any(costs) and policy.max_cost_increase < inf:
        reasons.warnings.append(f"cost per case rose from $0 to ${sum(costs) / len(costs):.4g}")
    if len(measures.pairs) < ENOUGH_CASES:
        reasons.warnings.append(
            f"only {count(len(measures.pairs), 'gated case')}; "
            f"under {ENOUGH_CASES} are too few to call a pass"
        )
    return reasons


def significant_drop(measures: Measures, evidence: str) -> Reasons:
    return Reasons(blocks=[f"significant drop: {_fall(measures)} ({evidence})"])


def tolerance_warning(measures: Measures, policy: Policy) -> Reasons:
    drop = -measures.mean_delta
    if drop < SLACK or drop < policy.tolerance - SLACK:
        return Reasons()
    needed = ceil((2.8 * measures.sd / drop) ** 2)
    advice = f"; about {needed:,} cases would settle it" if needed > len(measures.pairs) else ""
    return Reasons(
        warnings=[
            f"{_fall(measures)}, which may be noise but reaches the tolerance of "
            f"{points(policy.tolerance)}{advice}"
        ]
    )


def _suite_test(measures: Measures, policy: Policy) -> Reasons:
    interval_below = measures.ci95 is not None and measures.ci95[1] < 0
    changed = sum(pair.delta != 0 for pair in measures.pairs)
    # With unequal counts a case's majority flips more easily on one side, which biases McNemar.
    flipped = measures.mcnemar.p_value < ALPHA and measures.equal_trials
    flips = (
        f"{measures.mcnemar.pass_to_fail} cases went from passing to failing and "
        f"{measures.mcnemar.fail_to_pass} the other way"
    )
    if measures.z >= BLOCKING_Z - SLACK:
        return significant_drop(measures, f"z = {measures.z:.2f}; {BLOCKING_Z} blocks")
    if interval_below and changed >= CHANGED_FOR_INTERVAL:
        return significant_drop(measures, "the whole 95% interval is below zero")
    if flipped and measures.z >= AGREEING_Z:
        return significant_drop(measures, flips)
    reasons = tolerance_warning(measures, policy)
    if interval_below:
        reasons.warnings.append(
            f"the 95% interval is below zero, but only {count(changed, 'case')} changed"
        )
    if flipped:
        reasons.warnings.append(f"{flips}, though the mean does not show a clear drop")
    if measures.ci95 and measures.ci95[0] > 0 and measures.z <= -BLOCKING_Z:
        reasons.notes.append(
            f"significant improvement: the pass rate rose {points(measures.mean_delta)}"
        )
    return reasons


def _collapse_test(measures: Measures) -> Reasons:
    # Where no other case varies, nothing speaks against a high correlation, and that would
    # excuse even three cases going from 5/5 to 0/5. But luck that strong lifts cases too.
    stark = sum(pair.fisher_p <= STARK_P for pair in measures.fallen)
    unambiguous = sum(pair.fisher_p <= STARK_P or pair.died for pair in measures.fallen)
    one_way = unambiguous >= STARK_CASES and all(pair.delta <= 0 for pair in measures.pairs)
    if measures.collapse_p > WARNING_COLLAPSE_P and not stark and not one_way:
        return Reasons()
    cases, p = count(len(measures.fallen), "case"), measures.collapse_p
    chance = "p < 0.0001" if p < 0.0001 else f"p = {p:.4f}"
    if p <= BLOCKING_COLLAPSE_P:
        return Reasons(blocks=[f"{cases} collapsed ({chance}): {names(measures.fallen)}"])
    if one_way:
        return Reasons(blocks=[f"{cases} collapsed and none rose: {names(measures.fallen)}"])
    advice = f"Re-run on both sides: {names(measures.fallen)}"
    return Reasons(warnings=[f"{cases} may have collapsed ({chance}). {advice}"])


def _fall(measures: Measures) -> str:
    return f"the pass rate fell {points(-measures.mean_delta)}"


def points(rate: float) -> str:
    return f"{rate * 100:.1f} points"


def names(items: Sequence[object]) -> str:
    """The first few, so that a verdict fits a screen."""
    shown = [str(item) for item in items[:NAMED]]
    while len(shown) > 1 and sum(map(len, shown)) > NAMES_WIDTH:
        shown.pop()
    more = f" and {len(items) - len(shown):,} more" if len(items) > len(shown) else ""
    return ", ".join(shown) + more
