"""Cost, steps and latency per case: how far each rose, and whether that is worth a warning."""

from __future__ import annotations

from math import inf
from operator import attrgetter
from typing import Final, NamedTuple

from spangate.gating.statistics import PairedTrials, compute_table_quantile
from spangate.gating.thresholds import ALPHA, EPSILON, GatePolicy
from spangate.gating.verdict_types import Reasons
from spangate.text import format_significant

_MIN_LATENCY_RISE_S: Final = 0.1  # less is more likely the machine than the agent


class Rise(NamedTuple):
    """A mean per case on each side, over the cases in which both sides know it."""

    baseline: float = 0
    candidate: float = 0

    @property
    def relative(self) -> float | None:
        """The rise as a share of the baseline. None if that is 0 or unknown."""
        return self.candidate / self.baseline - 1 if self.baseline > 0 else None

    def exceeds(self, limit: float) -> bool:
        """Return whether it is above a relative limit, as any rise from 0 is."""
        if self.relative is None:
            return self.candidate > 0 and limit < inf
        return self.relative > limit + EPSILON


class UsageChanges:
    """Compares what the gated trials of both sides used."""

    def __init__(self, cases: PairedTrials) -> None:
        self._cases = cases
        self.cost, self.steps, self.latency = map(
            self._measure, ("cost_usd", "total_steps", "duration_s")
        )

    def check(self, policy: GatePolicy) -> Reasons:
        """Warn of each rise above its limit. One in steps or latency must also be significant."""
        reasons, cost, latency = Reasons(), self.cost, self.latency
        if cost.exceeds(limit := policy.max_cost_increase):
            reasons.warnings.append(
                f"cost per case rose from $0 to ${cost.candidate:.4g}"
                if cost.relative is None
                else f"cost per case rose {cost.relative:.1%}, over the {limit:.1%} limit"
            )
        if self.steps.exceeds(limit := policy.max_steps_increase):
            reasons += self._warn_if_significant("total_steps", "steps per case", limit)
        is_noticeable = latency.candidate - latency.baseline >= _MIN_LATENCY_RISE_S - EPSILON
        if is_noticeable and latency.exceeds(limit := policy.max_latency_increase):
            reasons += self._warn_if_significant("duration_s", "latency in seconds", limit)
        return reasons

    def _measure(self, field: str) -> Rise:
        read, before, after, cases = attrgetter(field), 0.0, 0.0, 0
        for sides in self._cases.values():
            old, new = ([each for each in map(read, side) if each is not None] for side in sides)
            if old and new:
                before += sum(old) / len(old)
                after += sum(new) / len(new)
                cases += 1
        return Rise(before / cases, after / cases) if cases else Rise()

    def _warn_if_significant(self, field: str, title: str, limit: float) -> Reasons:
        from spangate.results.score_comparison import compare_scores

        cases = {
            case_id: (
                [{field: getattr(trial, field)} for trial in old],
                [{field: getattr(trial, field)} for trial in new],
            )
            for case_id, (old, new) in self._cases.items()
        }
        change = compare_scores(cases, [field], compute_table_quantile)[field]
        before, after = map(format_significant, (change.baseline, change.candidate))
        warning = f"{title} rose from {before} to {after}, over the {limit:.1%} limit"
        return Reasons(warnings=[warning] if change.p_worse <= ALPHA else [])
