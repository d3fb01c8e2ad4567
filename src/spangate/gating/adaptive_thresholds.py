"""The adaptive gate's thresholds: what blocks at each look, and what is worth more trials.

docs/statistics.md explains them, and gives their simulated error rates.
"""

from __future__ import annotations

from typing import Final, Literal, NamedTuple, TypeAlias

from spangate.gating.retests import Retests
from spangate.gating.statistics import CasePair, SuiteStatistics
from spangate.gating.thresholds import (
    BLOCKING_Z,
    EPSILON,
    GatePolicy,
    block_for_drop,
    check_scores,
    check_tolerance,
    find_regressed_critical_cases,
)
from spangate.gating.verdict_types import Reasons, format_names
from spangate.text import pluralize

RoundKind: TypeAlias = Literal["full", "stored", "few_touched"]

OPENING_ROUNDS: Final = 3

# Stricter than at the end, since each look is another chance of a false block. With few cases
# touched, z is seldom large by chance.
_EARLY_BLOCKING_Z: Final = {"full": 2.35, "stored": 2.35, "few_touched": 2.2}
_BLOCKING_Z_BY_TRIAL: Final = 3.0
_MIN_SUSPECT_DROP: Final = 2 / 3

# The z that is worth another round: after the opening, and its rise with each further round.
# It is lower where a round costs less: with stored trials, or with most cases untouched.
_Z_TO_CONTINUE: Final = {"full": (0.75, 0.15), "stored": (0.0, 0.12), "few_touched": (0.3, 0.1)}
_MAX_Z_TO_CONTINUE: Final = 1.5

# Where pass rates and scores both vary, their tests share the false blocks that are allowed.
_EXTRA_Z_WITH_SCORES: Final = 0.3
_EARLY_BLOCKING_SCORE_P: Final = 0.004
_LAST_BLOCKING_SCORE_P: Final = 0.01
_SCORE_P_TO_CONTINUE: Final = (0.25, -0.035)


class Look(NamedTuple):
    """One look at the statistics, after so many rounds."""

    rounds: int
    is_last: bool = False
    round_kind: RoundKind = "full"

    def check(self, statistics: SuiteStatistics, policy: GatePolicy) -> Reasons:
        """Return what the pass rate and the scores would block for, or warn of."""
        z, by_trial = statistics.z, statistics.z_by_trial
        limit = BLOCKING_Z if self.is_last else _EARLY_BLOCKING_Z[self.round_kind]
        limit += _EXTRA_Z_WITH_SCORES * statistics.has_varying_scores
        if z >= limit - EPSILON:
            reasons = block_for_drop(statistics, f"z = {z:.2f}; {limit:g} blocks")
        elif self.rounds > OPENING_ROUNDS and by_trial >= _BLOCKING_Z_BY_TRIAL:
            evidence = (
                f"z = {by_trial:.2f} by trial, and no case rose; {_BLOCKING_Z_BY_TRIAL:g} blocks"
            )
            reasons = block_for_drop(statistics, evidence)
        else:
            reasons = check_tolerance(statistics, policy)
        p = _LAST_BLOCKING_SCORE_P if self.is_last else _EARLY_BLOCKING_SCORE_P
        return reasons + check_scores(statistics, policy, p)

    def is_open(self, statistics: SuiteStatistics, policy: GatePolicy) -> bool:
        """Return whether the gate would warn, or anything looks worse by enough to go on."""
        min_z, max_p = (
            start + step * (self.rounds - OPENING_ROUNDS)
            for start, step in (_Z_TO_CONTINUE[self.round_kind], _SCORE_P_TO_CONTINUE)
        )
        return (
            max(statistics.z, statistics.z_by_trial) > min(min_z, _MAX_Z_TO_CONTINUE)
            or any(score.p_worse <= max_p for score in statistics.scores.values())
            or bool(self.check(statistics, policy).warnings)
        )


def is_suspect(pair: CasePair) -> bool:
    """Return whether a case fell so far in the opening that it may have collapsed."""
    return -pair.delta >= _MIN_SUSPECT_DROP - EPSILON


def check_retests(statistics: SuiteStatistics, suspects: Retests, critical: Retests) -> Reasons:
    """Block for each drop that fresh trials confirmed, and warn of those that they left open."""
    reasons = Reasons()
    if collapsed := [
        p for p in statistics.pairs if p.case_id in suspects.confirmed and p.delta < 0
    ]:
        reasons.blocks.append(
            f"{pluralize(len(collapsed), 'case')} collapsed, and fresh trials confirmed it: "
            + format_names(collapsed)
        )
    elif suspects.undecided:
        names = format_names(suspects.undecided)
        reasons.warnings.append(f"fresh trials neither confirmed nor cleared a collapse of {names}")
    for pair in find_regressed_critical_cases(statistics):
        retests = critical.pairs.get(pair.case_id, 0)
        fresh = f"{pluralize(retests, 'fresh pair')} of trials"
        if pair.case_id in critical.confirmed:
            reasons.blocks.append(f"critical case regressed, and {fresh} confirmed it: {pair}")
        elif not critical.is_complete(pair.case_id):
            reasons.blocks.append(
                f"critical case regressed, and was not cleared by retests: {pair}"
            )
        elif critical.e_values[pair.case_id] > 1:
            reasons.warnings.append(f"a critical case fell, and did worse in {fresh} too: {pair}")
        else:
            reasons.notes.append(f"a critical case fell, but did no worse in {fresh}: {pair}")
    return reasons
