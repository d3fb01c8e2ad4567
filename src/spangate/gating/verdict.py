"""The decision on counts: which measures block, which warn, and in what words."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, inf
from typing import Final, Literal

from msgspec import Struct

from spangate.gating.statistics import McNemar, SuiteStatistics
from spangate.gating.thresholds import GatePolicy
from spangate.text import pluralize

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


def apply_thresholds(measures: SuiteStatistics, policy: GatePolicy) -> Reasons:
    """Decide on trials whose number was fixed beforehand."""
    reasons = _suite_test(measures, policy) + _collapse_test(measures)
    return reasons + standing_reasons(measures, policy)


def standing_reasons(measures: SuiteStatistics, policy: GatePolicy) -> Reasons:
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
            f"only {pluralize(len(measures.pairs), 'gated case')}; "
            f"under {ENOUGH_CASES} are too few to call a pass"
        )
    return reasons


def significant_drop(measures: SuiteStatistics, evidence: str) -> Reasons:
    return Reasons(blocks=[f"significant drop: {_fall(measures)} ({evidence})"])


def tolerance_warning(measures: SuiteStatistics, policy: GatePolicy) -> Reasons:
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


def _suite_test(measures: SuiteStatistics, policy: GatePolicy) -> Reasons:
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
            f"the 95% interval is below zero, but only {pluralize(changed, 'case')} changed"
        )
    if flipped:
        reasons.warnings.append(f"{flips}, though the mean does not show a clear drop")
    if measures.ci95 and measures.ci95[0] > 0 and measures.z <= -BLOCKING_Z:
        reasons.notes.append(
            f"significant improvement: the pass rate rose {points(measures.mean_delta)}"
        )
    return reasons


def _collapse_test(measures: SuiteStatistics) -> Reasons:
    # Where no other case varies, nothing speaks against a high correlation, and that would
    # excuse even three cases going from 5/5 to 0/5. But luck that strong lifts cases too.
    stark = sum(pair.fisher_p <= STARK_P for pair in measures.fallen)
    unambiguous = sum(pair.fisher_p <= STARK_P or pair.died for pair in measures.fallen)
    one_way = unambiguous >= STARK_CASES and all(pair.delta <= 0 for pair in measures.pairs)
    if measures.collapse_p > WARNING_COLLAPSE_P and not stark and not one_way:
        return Reasons()
    cases, p = pluralize(len(measures.fallen), "case"), measures.collapse_p
    chance = "p < 0.0001" if p < 0.0001 else f"p = {p:.4f}"
    if p <= BLOCKING_COLLAPSE_P:
        return Reasons(blocks=[f"{cases} collapsed ({chance}): {names(measures.fallen)}"])
    if one_way:
        return Reasons(blocks=[f"{cases} collapsed and none rose: {names(measures.fallen)}"])
    advice = f"Re-run on both sides: {names(measures.fallen)}"
    return Reasons(warnings=[f"{cases} may have collapsed ({chance}). {advice}"])


def _fall(measures: SuiteStatistics) -> str:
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


# MERGED The gate's answer. Its fields are the keys of `spangate gate --output json`.


EXIT_CODES = {"PASS": 0, "WARN": 2, "BLOCK": 4}


class CaseChange(Struct, frozen=True, kw_only=True):
    case_id: str
    baseline: float
    candidate: float
    delta: float
    critical: bool
    baseline_passed: int
    baseline_trials: int
    candidate_passed: int
    candidate_trials: int
    code: str | None  # for a case that fell, the failure that it most often shows now
    run_id: str | None  # a candidate run that shows it


class Cause(Struct, frozen=True):
    """The share of trials that failed first with one code, or in one layer, on either side."""

    name: str
    layer: str
    baseline: float
    candidate: float
    delta: float
    run_id: str | None  # a candidate run that shows it


class SideTotals(Struct, frozen=True):
    """One side's trials of the gated cases."""

    trials: int
    passed: int
    unknown: int
    pass_rate: float  # the mean over cases
    errored: int = 0  # left out, so not among `trials`


class Power(Struct, frozen=True):
    """What the suite could have seen, 80% of the time."""

    detectable_drop: float
    target_drop: float
    cases_needed: int
    note: str


class Verdict(Struct, frozen=True, kw_only=True):
    verdict: Word
    blocks: Sequence[str]
    warnings: Sequence[str]
    notes: Sequence[str]
    gated_cases: int
    quarantined: Sequence[str]
    missing_cases: Sequence[str]
    baseline: SideTotals
    candidate: SideTotals
    mean_delta: float
    ci95: tuple[float, float] | None
    mcnemar: McNemar
    suite_z: float
    collapse_p: float
    cost_change: float | None
    power: Power
    by_code: Sequence[Cause]  # their deltas add up to the fall in the pass rate
    by_layer: Sequence[Cause]
    cases: Sequence[CaseChange]  # worst first

    @property
    def blocked(self) -> bool:
        return self.verdict == "BLOCK"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    def __bool__(self) -> bool:
        """False for a block, so that `assert gate(...)` cannot pass by accident."""
        return not self.blocked

    def __repr__(self) -> str:
        """The reasons, which are what a failed `assert` should show."""
        return f"<Verdict {'; '.join([self.verdict, *self.blocks, *self.warnings])}>"


def rounded(value: float, digits: int) -> float:
    return round(value, digits) + 0.0  # never -0.0
